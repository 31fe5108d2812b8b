//! Settings as Hadoop's command lines and site files give them, before they are checked.
//!
//! A value may name another, as in `${hadoop.tmp.dir}/name`, so none can be checked until all are
//! there. And site files are shared by every command and daemon, so a value is checked only by those
//! that use it.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use super::setting::Reader;
use super::values::{Configure, Settings, current_name, describe, split_assignment};
use super::xml_file;
use crate::{Context, Result, linux};

/// Hadoop's limit on the references in one value, which also ends a circle of them.
const SUBSTITUTION_LIMIT: usize = 20;

#[derive(Clone)]
struct Value {
    text: String,
    file: Option<PathBuf>,
    is_final: bool,
}

#[derive(Clone, Default)]
pub struct RawSettings(BTreeMap<String, Value>);

impl RawSettings {
    pub fn load_xml(&mut self, file: &Path) -> Result<()> {
        for property in xml_file::read(file)? {
            let name = current_name(&property.name).to_owned();
            if self.0.get(&name).is_some_and(|earlier| earlier.is_final) {
                continue;
            }
            let value = Value {
                text: property.value,
                file: Some(file.to_owned()),
                is_final: property.is_final,
            };
            self.0.insert(name, value);
        }
        Ok(())
    }

    /// Sets `name=value`, even if a file has made it final.
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        let (name, text) = split_assignment(assignment)?;
        self.set(name, text);
        Ok(())
    }

    pub fn extend(&mut self, settings: &Settings) {
        for (name, text) in settings.values() {
            self.set(name, text);
        }
    }

    fn set(&mut self, name: &str, text: &str) {
        let value = Value {
            text: text.to_owned(),
            file: None,
            is_final: false,
        };
        self.0.insert(current_name(name).to_owned(), value);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// The value or its default, with its references filled in.
    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.expand(self.unexpanded(name)?))
    }

    fn unexpanded(&self, name: &str) -> Option<&str> {
        if let Some(value) = self.0.get(current_name(name)) {
            return Some(&value.text);
        }
        match describe(name) {
            Some(known) if !known.default.is_empty() => Some(known.default),
            None if name == "hadoop.tmp.dir" => Some("/tmp/hadoop-${user.name}"),
            _ => None,
        }
    }

    /// As in Hadoop, it stops at a reference that names nothing, and leaves that as it is.
    fn expand(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for _ in 0..SUBSTITUTION_LIMIT {
            let Some((before, name, after)) = innermost_reference(&text) else {
                break;
            };
            let Some(value) = self.look_up(name) else {
                break;
            };
            text = format!("{before}{value}{after}");
        }
        text
    }

    /// A reference names a variable of the environment, a property of Java's, or a setting.
    fn look_up(&self, name: &str) -> Option<String> {
        if let Some(variable) = name.strip_prefix("env.") {
            return from_environment(variable);
        }
        let text_of = |path: PathBuf| path.display().to_string();
        match name {
            "user.name" => Some(linux::account_name()),
            "user.home" => env::home_dir().map(text_of),
            "user.dir" => env::current_dir().ok().map(text_of),
            "java.io.tmpdir" => Some("/tmp".to_owned()),
            _ => self.unexpanded(name).map(str::to_owned),
        }
    }

    /// Fails for a bad value that one of the `readers` uses. Other bad values are left out.
    pub fn check(&self, readers: &[Reader]) -> Result<Settings> {
        let mut settings = Settings::default();
        for (name, value) in &self.0 {
            let outcome = settings.set(name, self.expand(&value.text));
            let is_used = match describe(name) {
                Some(known) => readers.contains(&known.reader),
                None => name.starts_with("sengi."),
            };
            if !is_used {
                continue;
            }
            match &value.file {
                Some(file) => outcome.context(file.display())?,
                None => outcome?,
            }
        }
        Ok(settings)
    }
}

/// What comes before the first `${name}` that holds no other, the name, and what comes after.
fn innermost_reference(text: &str) -> Option<(&str, &str, &str)> {
    let first_opening = text.find("${")?;
    let end = first_opening + text[first_opening..].find('}')?;
    let start = text[..end].rfind("${")?;
    Some((&text[..start], &text[start + 2..end], &text[end + 1..]))
}

/// Takes `NAME`, `NAME-default` for an unset variable, or `NAME:-default` for an empty one too.
fn from_environment(reference: &str) -> Option<String> {
    let Some((name, default)) = reference.split_once('-') else {
        return env::var(reference).ok();
    };
    let value = match name.strip_suffix(':') {
        Some(name) => env::var(name).ok().filter(|value| !value.is_empty()),
        None => env::var(name).ok(),
    };
    Some(value.unwrap_or_else(|| default.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::{REDUCES, REPLICATION};

    fn load(files: &[(&str, &[u8])]) -> Result<RawSettings> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        let mut raw = RawSettings::default();
        raw.load_xml(&folder.path().join(files[0].0))?;
        Ok(raw)
    }

    #[test]
    fn references_are_filled_in_wherever_their_values_come_from() {
        let mut raw = RawSettings::default();
        for assignment in [
            "dfs.replication=${copies.${size}}",
            "size=small",
            "copies.small=${env.SENGI_NO_SUCH_VARIABLE:-2}",
            "kept=${HOME} ${size}",
            "circle=x${circle}",
        ] {
            raw.assign(assignment).unwrap();
        }
        let settings = raw.check(&[Reader::Client]).unwrap();
        assert_eq!(settings.get(&REPLICATION), 2);
        assert_eq!(settings.text("kept"), Some("${HOME} ${size}"));
        assert!(settings.text("circle").unwrap().ends_with("x${circle}"));
    }

    #[test]
    fn a_bad_value_stops_only_those_who_use_it() {
        let mut raw = RawSettings::default();
        raw.assign("mapred.reduce.tasks=many").unwrap();
        assert_eq!(
            raw.check(&[Reader::Client]).unwrap().text(REDUCES.name),
            None
        );
        assert!(raw.check(&[Reader::Client, Reader::Job]).is_err());
    }

    #[test]
    fn includes_fallbacks_and_final_values_are_followed() {
        let site = br#"<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
            <xi:include href="part.xml"/>
            <xi:include href="none.xml"><xi:fallback><property name="b" value="2"/></xi:fallback></xi:include>
            <property><name>a</name><value>later</value></property></configuration>"#;
        let part = b"<configuration><property><name>a</name><value>1</value><final>true</final></property></configuration>";
        let raw = load(&[("site.xml", site), ("part.xml", part)]).unwrap();
        assert_eq!(raw.text("a").unwrap() + &raw.text("b").unwrap(), "12");

        let missing = load(&[("site.xml", site)]).err().unwrap().to_string();
        assert!(
            missing.contains("includes") && missing.contains("part.xml"),
            "{missing}"
        );
        let circle = load(&[("part.xml", site)]).err().unwrap().to_string();
        assert!(circle.contains("include itself"), "{circle}");
    }

    #[test]
    fn what_the_parser_would_misread_is_refused() {
        let refusal = |content: &[u8]| load(&[("site.xml", content)]).err().unwrap().to_string();
        let entity = br#"<!DOCTYPE configuration [<!ENTITY more SYSTEM "more.xml">]><configuration>&more;</configuration>"#;
        assert!(refusal(entity).contains("xi:include"));
        let chinese =
            b"<?xml version='1.0' encoding='GBK'?><configuration><property><name>a</name>\
            <value>\xd6\xd0</value></property></configuration>";
        assert!(refusal(chinese).contains("GBK"));
    }

    #[test]
    fn a_file_is_read_in_the_encoding_that_it_declares() {
        let text = |encoding| {
            format!(
                "<?xml version='1.0' encoding='{encoding}'?>\r\n<configuration><property name='a' value='é'/></configuration>"
            )
        };
        let latin_1: Vec<u8> = text("ISO-8859-1")
            .chars()
            .map(|letter| letter as u8)
            .collect();
        let marked = format!("\u{feff}{}", text("UTF-8"));
        let utf_16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [&latin_1, marked.as_bytes(), &utf_16] {
            assert_eq!(
                load(&[("site.xml", bytes)]).unwrap().text("a").unwrap(),
                "é"
            );
        }
    }
}
