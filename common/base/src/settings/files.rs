//! Settings from files: sengi's TOML and Hadoop's XML.

use std::path::Path;

use roxmltree::{Document, Node, ParsingOptions};

use super::values::Settings;
use crate::{Context, Result, error, fail};

/// Drops a byte order mark, as editors on Windows write one.
fn read_text(file: &Path) -> Result<String> {
    let bytes = std::fs::read(file).context(file.display())?;
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

/// Tables and dotted keys spell the names.
pub fn load_toml(settings: &mut Settings, file: &Path) -> Result<()> {
    let text = read_text(file)?;
    let table = text.parse::<toml::Table>().map_err(|error| {
        let line = error.span().map_or(0, |span| line_at(&text, span.start));
        error!(
            InvalidInput,
            "{}, line {line}: {}",
            file.display(),
            error.message()
        )
    })?;
    for (name, value) in &table {
        set_toml(settings, name, value).context(file.display())?;
    }
    Ok(())
}

/// Lines count from 1.
fn line_at(text: &str, offset: usize) -> usize {
    let before = &text.as_bytes()[..offset];
    before.split(|&byte| byte == b'\n').count()
}

fn set_toml(settings: &mut Settings, name: &str, value: &toml::Value) -> Result<()> {
    match value {
        toml::Value::Table(table) => {
            for (key, value) in table {
                set_toml(settings, &format!("{name}.{key}"), value)?;
            }
            Ok(())
        }
        toml::Value::Array(items) => {
            let items: Vec<String> = items.iter().map(unquoted).collect();
            settings.set(name, items.join(","))
        }
        value => settings.set(name, unquoted(value)),
    }
}

fn unquoted(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// As in Hadoop, a property without a value is passed over.
pub fn load_xml(settings: &mut Settings, file: &Path) -> Result<()> {
    let text = read_text(file)?;
    let options = ParsingOptions {
        allow_dtd: true,
        ..Default::default()
    };
    let document = Document::parse_with_options(&text, options)
        .map_err(|error| error!(InvalidInput, "{}: {error}", file.display()))?;
    if !document.root_element().has_tag_name("configuration") {
        fail!(
            InvalidInput,
            "{}: the outer element is not <configuration>",
            file.display()
        );
    }
    let has_includes = document
        .descendants()
        .any(|node| node.has_tag_name("include"));
    if has_includes {
        fail!(
            Unsupported,
            "{}: includes are not followed; give each file with its own -conf",
            file.display()
        );
    }
    for node in document.descendants() {
        if node.has_tag_name("property")
            && let Some(name) = field(node, "name")
            && let Some(value) = field(node, "value")
        {
            settings.set(name.trim(), value).context(file.display())?;
        }
    }
    Ok(())
}

/// Hadoop takes a property's name and value as attributes or as elements.
fn field<'a>(property: Node<'a, '_>, name: &str) -> Option<&'a str> {
    if let Some(attribute) = property.attribute(name) {
        return Some(attribute);
    }
    let element = property.children().find(|child| child.has_tag_name(name))?;
    element.text()
}
