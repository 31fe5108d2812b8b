//! distcp's command line, which is Hadoop's.

use sengi_base::{Result, error, fail};
use serde::{Deserialize, Serialize};

pub const USAGE: &str = "\
Usage: sengi distcp [OPTIONS] SOURCE... TARGET
A path is on this cluster, or is hdfs://HOST:PORT/PATH on another sengi or a real HDFS.
  -update        Copy what is missing or differs. A source folder's entries go into TARGET
  -overwrite     Copy everything. A source folder's entries go into TARGET
  -delete        With either of those, delete from TARGET what the sources do not have
  -diff OLD NEW  With -update, copy only what has changed between two snapshots of SOURCE
  -p[rbugpctax]  Keep replication, block size, user, group, permissions, times, ACLs and extended
                 attributes. -p keeps all
  -bandwidth N   At most N MiB a second for each map
  -m N           At most N maps [default: 20]
  -i             Go on when a file cannot be copied
  -skipcrccheck  Compare lengths only
  -f FILE        Read the sources from this file, one on each line";

const DEFAULT_MAPS: u32 = 20;

/// What to do where the target has a file already.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Existing {
    #[default]
    Skip,
    Update,
    Overwrite,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Preserve {
    pub replication: bool,
    pub block_size: bool,
    pub user: bool,
    pub group: bool,
    pub permissions: bool,
    pub times: bool,
    pub acls: bool,
    pub xattrs: bool,
    /// No letters were given, so what one of the file systems lacks is left out.
    pub is_all: bool,
}

impl Preserve {
    fn parse(letters: &str) -> Result<Self> {
        let is_all = letters.is_empty();
        let letters = if is_all { "rbugpctax" } else { letters };
        let mut preserve = Self {
            is_all,
            ..Self::default()
        };
        for letter in letters.chars() {
            match letter.to_ascii_lowercase() {
                'r' => preserve.replication = true,
                'b' => preserve.block_size = true,
                'u' => preserve.user = true,
                'g' => preserve.group = true,
                'p' => preserve.permissions = true,
                't' => preserve.times = true,
                // Hadoop needs the same kind of checksum to compare files, and sengi does not.
                'c' => {}
                'a' => {
                    preserve.acls = true;
                    preserve.permissions = true;
                }
                'x' => preserve.xattrs = true,
                'e' => fail!(Unsupported, "-p{letter}: sengi has no erasure coding"),
                _ => fail!(InvalidInput, "-p takes the letters rbugpctax, not {letter}"),
            }
        }
        Ok(preserve)
    }
}

/// How each file is copied.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub existing: Existing,
    pub preserve: Preserve,
    pub bytes_per_second: Option<f64>,
    pub ignores_failures: bool,
    pub skips_checksums: bool,
}

#[derive(Default)]
pub struct Invocation {
    pub sources: Vec<String>,
    pub source_list: Option<String>,
    pub target: String,
    pub rules: Rules,
    pub deletes: bool,
    /// The snapshots of `-diff`.
    pub diff: Option<[String; 2]>,
    pub maps: u32,
    pub wants_help: bool,
}

impl Invocation {
    pub fn parse(words: Vec<String>) -> Result<Self> {
        let mut parsed = Self {
            maps: DEFAULT_MAPS,
            ..Self::default()
        };
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            if word == "--" {
                parsed.sources.extend(words.by_ref());
            } else if word.starts_with('-') {
                let value = || {
                    words
                        .next()
                        .ok_or_else(|| error!(InvalidInput, "{word} needs a value"))
                };
                parsed.take(word.trim_start_matches('-'), value)?;
            } else {
                parsed.sources.push(word);
            }
        }
        if parsed.wants_help {
            return Ok(parsed);
        }
        match parsed.sources.pop() {
            Some(target) if !parsed.sources.is_empty() || parsed.source_list.is_some() => {
                parsed.target = target
            }
            _ => fail!(
                InvalidInput,
                "distcp needs a source and a target; -help lists its options"
            ),
        }
        if parsed.deletes && parsed.rules.existing == Existing::Skip {
            fail!(InvalidInput, "-delete goes only with -update or -overwrite");
        }
        if parsed.diff.is_some() && (parsed.rules.existing != Existing::Update || parsed.deletes) {
            fail!(InvalidInput, "-diff goes with -update, and without -delete");
        }
        Ok(parsed)
    }

    fn take(&mut self, option: &str, mut value: impl FnMut() -> Result<String>) -> Result<()> {
        match option {
            "update" => self.choose(Existing::Update)?,
            "overwrite" => self.choose(Existing::Overwrite)?,
            "delete" => self.deletes = true,
            "i" => self.rules.ignores_failures = true,
            "skipcrccheck" => self.rules.skips_checksums = true,
            "f" => self.source_list = Some(value()?),
            "diff" => self.diff = Some([value()?, value()?]),
            "help" | "h" => self.wants_help = true,
            "m" => match value()?.parse::<u32>() {
                Ok(maps) => self.maps = maps.max(1),
                Err(_) => fail!(InvalidInput, "-m takes a number of maps"),
            },
            "bandwidth" => match value()?.parse::<f64>() {
                Ok(mebibytes) if mebibytes >= 0.001 => {
                    self.rules.bytes_per_second = Some(mebibytes * f64::from(1 << 20))
                }
                _ => fail!(
                    InvalidInput,
                    "-bandwidth takes MiB a second, at least 0.001"
                ),
            },
            // These only tune Hadoop's way of copying.
            "strategy" | "numListstatusThreads" | "copybuffersize" | "blocksperchunk" => {
                drop(value()?)
            }
            "direct" | "useiterator" | "v" => {}
            "atomic" | "tmp" => fail!(
                Unsupported,
                "-{option} is not supported; copy to another name, and then use `fs -mv`"
            ),
            "rdiff" => fail!(
                Unsupported,
                "-rdiff is not supported; copy FOLDER/.snapshot/NAME to FOLDER with -update -delete"
            ),
            "append" => fail!(
                Unsupported,
                "-append is not supported; -update copies whole the files that differ"
            ),
            "filters" => fail!(
                Unsupported,
                "-filters is not supported; pick the sources with patterns, or with -f"
            ),
            "log" => fail!(
                Unsupported,
                "-log is not supported; `sengi job logs` shows what each map did"
            ),
            "async" => fail!(
                Unsupported,
                "-async is not supported; run the command in the background"
            ),
            _ => match option.strip_prefix('p') {
                Some(letters) => self.rules.preserve = Preserve::parse(letters)?,
                None => fail!(InvalidInput, "unknown option -{option}; -help lists them"),
            },
        }
        Ok(())
    }

    fn choose(&mut self, existing: Existing) -> Result<()> {
        if ![Existing::Skip, existing].contains(&self.rules.existing) {
            fail!(InvalidInput, "-update and -overwrite do not go together");
        }
        self.rules.existing = existing;
        Ok(())
    }
}
