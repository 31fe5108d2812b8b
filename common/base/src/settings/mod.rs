//! Settings: text under Hadoop's names or `sengi.*`, checked when set and typed when read.

mod files;
mod known;
pub mod parse;
mod setting;
mod values;

pub use files::{load_toml, load_xml};
pub use known::*;
pub use setting::{Description, Setting};
pub use values::{Configure, Settings};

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
