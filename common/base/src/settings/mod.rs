//! Settings: text under Hadoop's names or `sengi.*`, checked when set and typed when read.

mod files;
mod known;
pub mod parse;

use std::collections::BTreeMap;

pub use files::{load_toml, load_xml};
pub use known::*;

use crate::{Result, error, fail};

/// What is known of a setting, apart from its type.
pub struct Description {
    pub name: &'static str,
    pub old_names: &'static [&'static str],
    pub default: &'static str,
    pub about: &'static str,
    check: fn(&str) -> Result<(), String>,
}

pub struct Setting<T> {
    pub name: &'static str,
    default: &'static str,
    parse: fn(&str) -> Result<T, String>,
}

fn describe(name: &str) -> Option<&'static Description> {
    ALL.iter()
        .find(|known| known.name == name || known.old_names.contains(&name))
}

/// Values by name. Names that sengi does not know are kept for tasks to read, unless they start with `sengi.`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Sets a value, or says why it is not valid. An old Hadoop name stands for the new one.
    pub fn set(&mut self, name: &str, value: impl ToString) -> Result<()> {
        let value = value.to_string();
        let known = describe(name);
        match known {
            Some(known) => {
                (known.check)(value.trim())
                    .map_err(|why| error!(InvalidInput, "bad setting {name}={value}: {why}"))?;
            }
            None if name.starts_with("sengi.") => {
                let nearest = ALL
                    .iter()
                    .map(|known| known.name)
                    .min_by_key(|known| strsim::levenshtein(known, name));
                fail!(
                    InvalidInput,
                    "unknown setting {name}; did you mean {}?",
                    nearest.unwrap_or_default()
                );
            }
            None => {}
        }
        self.0
            .insert(known.map_or(name, |known| known.name).to_owned(), value);
        Ok(())
    }

    /// The value that was set under this name or its old or new twin.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0
            .get(describe(name).map_or(name, |known| known.name))
            .map(String::as_str)
    }
}

/// The parts of [`Settings`] that are for sengi's own crates.
pub trait Configure {
    /// Takes values that another sengi process has checked.
    fn from_checked(values: BTreeMap<String, String>) -> Self;
    fn values(&self) -> &BTreeMap<String, String>;
    fn get<T>(&self, setting: &Setting<T>) -> T;
    fn verbatim(&self, setting: &Setting<parse::Verbatim>) -> &str;

    /// Sets `name=value`.
    fn assign(&mut self, assignment: &str) -> Result<()>;
    /// These settings, with `defaults` for what they leave out.
    fn over(&self, defaults: &Self) -> Self;
}

impl Configure for Settings {
    fn from_checked(values: BTreeMap<String, String>) -> Self {
        Self(values)
    }

    fn values(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    fn get<T>(&self, setting: &Setting<T>) -> T {
        let value = self
            .0
            .get(setting.name)
            .and_then(|text| (setting.parse)(text.trim()).ok());
        value.unwrap_or_else(|| (setting.parse)(setting.default).expect("every default is valid"))
    }

    fn assign(&mut self, assignment: &str) -> Result<()> {
        match assignment.split_once('=') {
            Some((name, value)) if !name.trim().is_empty() => self.set(name.trim(), value),
            _ => fail!(
                InvalidInput,
                "bad setting {assignment:?}: write it as name=value"
            ),
        }
    }

    fn verbatim(&self, setting: &Setting<parse::Verbatim>) -> &str {
        self.0
            .get(setting.name)
            .map_or(setting.default, String::as_str)
    }

    fn over(&self, defaults: &Self) -> Self {
        Self(
            defaults
                .0
                .clone()
                .into_iter()
                .chain(self.0.clone())
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_default_is_valid() {
        for known in ALL {
            assert_eq!((known.check)(known.default), Ok(()), "{}", known.name);
        }
    }

    #[test]
    fn old_names_and_suffixes_are_understood() {
        let mut settings = Settings::default();
        for assignment in [
            "dfs.block.size=1m",
            "sengi.node.timeout=3s",
            "mapred.task.timeout=1500",
            "my.own=a=b",
        ] {
            settings.assign(assignment).unwrap();
        }
        assert_eq!(settings.get(&BLOCK_SIZE), 1 << 20);
        assert_eq!(settings.get(&NODE_TIMEOUT), Duration::from_secs(3));
        assert_eq!(settings.get(&TASK_TIMEOUT), Duration::from_millis(1500));
        assert_eq!(settings.text("my.own"), Some("a=b"));
    }

    #[test]
    fn a_bad_value_or_a_misspelt_name_is_refused_by_name() {
        let refusal = |assignment| {
            Settings::default()
                .assign(assignment)
                .unwrap_err()
                .to_string()
        };
        assert!(refusal("dfs.blocksize=big").starts_with("bad setting dfs.blocksize=big: "));
        assert!(refusal("dfs.blocksize=1000").contains("multiple of 512"));
        assert!(refusal("dfs.replication=0").contains("1 to 512"));
        assert!(refusal("sengi.node.timout=1s").ends_with("did you mean sengi.node.timeout?"));
    }

    #[test]
    fn a_toml_file_spells_names_with_tables_or_dots() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            "\u{feff}'io.sort.mb' = 7\r\n[dfs]\r\nreplication = 2\r\n",
        )
        .unwrap();
        let mut settings = Settings::default();
        load_toml(&mut settings, file.path()).unwrap();
        assert_eq!((settings.get(&SORT_MB), settings.get(&REPLICATION)), (7, 2));
    }
}
