//! Settings from files: sengi's TOML and Hadoop's XML.

use std::path::Path;

use super::Settings;
use crate::{Context, Result, error, fail};

fn read_text(file: &Path) -> Result<String> {
    Ok(encoding_rs::UTF_8
        .decode(&std::fs::read(file).context(file.display())?)
        .0
        .into_owned())
}

/// Tables and dotted keys spell the names.
pub fn load_toml(settings: &mut Settings, file: &Path) -> Result<()> {
    let text = read_text(file)?;
    let table = text.parse::<toml::Table>().map_err(|error| {
        let line = error.span().map_or(0, |span| {
            text.as_bytes()[..span.start].split(|&b| b == b'\n').count()
        });
        error!(
            InvalidInput,
            "{}, line {line}: {}",
            file.display(),
            error.message()
        )
    })?;
    table
        .iter()
        .try_for_each(|(name, value)| set_toml(settings, name, value))
        .context(file.display())
}

fn set_toml(settings: &mut Settings, name: &str, value: &toml::Value) -> Result<()> {
    let text = |value: &toml::Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    match value {
        toml::Value::Table(table) => table
            .iter()
            .try_for_each(|(key, value)| set_toml(settings, &format!("{name}.{key}"), value)),
        toml::Value::Array(items) => {
            settings.set(name, items.iter().map(text).collect::<Vec<_>>().join(","))
        }
        value => settings.set(name, text(value)),
    }
}

/// As in Hadoop, a property without a value is passed over.
pub fn load_xml(settings: &mut Settings, file: &Path) -> Result<()> {
    let (text, options) = (
        read_text(file)?,
        roxmltree::ParsingOptions {
            allow_dtd: true,
            ..Default::default()
        },
    );
    let document = roxmltree::Document::parse_with_options(&text, options);
    let document = document.map_err(|error| error!(InvalidInput, "{}: {error}", file.display()))?;
    if !document.root_element().has_tag_name("configuration") {
        fail!(
            InvalidInput,
            "{}: the outer element is not <configuration>",
            file.display()
        );
    }
    if document
        .descendants()
        .any(|node| node.has_tag_name("include"))
    {
        fail!(
            Unsupported,
            "{}: includes are not followed; give each file with its own -conf",
            file.display()
        );
    }
    for property in document
        .descendants()
        .filter(|node| node.has_tag_name("property"))
    {
        let field = |name| {
            property
                .attribute(name)
                .or_else(|| property.children().find(|it| it.has_tag_name(name))?.text())
        };
        if let Some((name, value)) = field("name").zip(field("value")) {
            settings.set(name.trim(), value).context(file.display())?;
        }
    }
    Ok(())
}
