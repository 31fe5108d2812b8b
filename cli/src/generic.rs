//! Hadoop's generic options, which may stand anywhere among a command's words.

use sengi_base::settings::{self, Configure};
use sengi_base::{Result, Settings, error};
use sengi_dfs::choose_cluster;

#[derive(Clone, Default)]
pub struct Generic {
    /// An address or a URI, if one was named.
    pub cluster: Option<String>,
    pub settings: Settings,
}

impl Generic {
    /// Adds the generic options among the words, and returns the others.
    pub fn take(&mut self, words: Vec<String>) -> Result<Vec<String>> {
        // Kept apart, since `-D` overrides a file wherever the two stand.
        let mut assigned = Settings::default();
        let mut rest = Vec::new();
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let (name, attached) = match word.split_once('=') {
                Some((name @ ("--cluster" | "--config"), value)) => (name, Some(value)),
                Some(_) if word.starts_with("-D") => ("-D", Some(&word[2..])),
                _ => (word.as_str(), None),
            };
            let mut value = || {
                attached
                    .map(str::to_owned)
                    .or_else(|| words.next())
                    .ok_or_else(|| error!(InvalidInput, "{name} needs a value"))
            };
            match name {
                "-D" => assigned.assign(&value()?)?,
                "--cluster" | "-fs" => self.cluster = Some(value()?),
                "--config" => settings::load_toml(&mut self.settings, value()?.as_ref())?,
                "-conf" => settings::load_xml(&mut self.settings, value()?.as_ref())?,
                "--" => {
                    rest.push(word);
                    rest.extend(words.by_ref());
                }
                _ => rest.push(word),
            }
        }
        self.settings = assigned.over(&self.settings);
        Ok(rest)
    }

    pub fn default_fs(&self) -> String {
        choose_cluster(self.cluster.clone(), &self.settings)
    }
}
