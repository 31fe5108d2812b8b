//! Hadoop Streaming's options, in any order and in their old spellings too.

use sengi_base::settings::{self, Configure};
use sengi_base::{Result, Settings, fail};

use super::java::STREAMS;
use super::key_options::KeyOptions;

pub const USAGE: &str = "\
Usage: sengi run [--local | --mini-cluster] streaming OPTIONS
  -input PATH...       Files, folders or patterns. Required
  -output FOLDER       A folder that does not exist yet. Required
  -mapper COMMAND      Quoted as in a shell, and run without one
  -combiner COMMAND
  -reducer COMMAND     Or aggregate, or NONE
  -numReduceTasks N
  -files A,B#NAME      Shipped to each task's folder. -file takes them one by one
  -archives A,B#NAME   Shipped and unpacked
  -libjars A,B         Jars with the Java classes that the job names. It then needs Hadoop's jars
  -cmdenv NAME=VALUE   For the commands' environment
  -inputformat CLASS   TextInputFormat, CombineTextInputFormat, KeyValueTextInputFormat, NLineInputFormat,
                       FixedLengthInputFormat, WholeFileInputFormat, SequenceFileInputFormat or
                       SequenceFileAsTextInputFormat. With parquet, avro, csv or json, the mapper gets one JSON
                       object on each line
  -outputformat CLASS  TextOutputFormat, SequenceFileOutputFormat or NullOutputFormat, or parquet, csv or json
                       for lines of JSON
  --partition-by N,M   The fields of a mapper's line that choose its reducer, from 1
  --sort-by N,M        The fields that sort the lines after those. 2n is a number, and 2r or 2nr reversed
  --overwrite          Replace the output folder, on success only
  -partitioner CLASS   HashPartitioner or KeyFieldBasedPartitioner
  -io ID               text or keyonlytext
  -lazyOutput          Leave no empty part files
  -background          Submit the job and return
  -D NAME=VALUE, -conf XML, -fs URI, -jt local";

/// An option may have any number of dashes before its name.
fn option_name(word: &str) -> Option<&str> {
    let name = word.strip_prefix('-')?;
    Some(name.trim_start_matches('-'))
}

/// Gives the old spellings of the generic options their current ones.
pub fn modernise(word: String) -> String {
    match option_name(&word) {
        Some("jobconf") => "-D".to_owned(),
        Some("dfs" | "fs") => "-fs".to_owned(),
        Some("additionalconfspec" | "conf") => "-conf".to_owned(),
        _ => word,
    }
}

/// Cuts at the commas that are not inside braces.
fn split_paths(list: &str) -> Vec<String> {
    let mut depth = 0;
    let paths = list.split(|character| {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        character == ',' && depth <= 0
    });
    paths
        .filter(|path| !path.is_empty())
        .map(str::to_owned)
        .collect()
}

fn add_to_list(settings: &mut Settings, name: &str, item: &str) -> Result<()> {
    let list = match settings.text(name) {
        Some(earlier) => format!("{earlier},{item}"),
        None => item.to_owned(),
    };
    settings.set(name, list)
}

#[derive(Default)]
pub struct Invocation {
    pub inputs: Vec<String>,
    pub output: String,
    pub mapper: Option<String>,
    pub combiner: Option<String>,
    pub reducer: Option<String>,
    pub files: Vec<String>,
    pub archives: Vec<String>,
    pub jars: Vec<String>,
    pub reader: Option<String>,
    pub variables: Vec<(String, String)>,
    pub is_background: bool,
    pub wants_help: bool,
    key_fields: KeyOptions,
}

impl Invocation {
    /// The words hold no generic options. Those options that stand for settings go into `settings`.
    pub fn parse(words: Vec<String>, settings: &mut Settings) -> Result<Self> {
        let mut parsed = Self::default();
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let Some(option) = option_name(&word) else {
                fail!(
                    InvalidInput,
                    "{word:?} belongs to no option; quote a command that has arguments"
                );
            };
            match option {
                "lazyOutput" => settings.set(settings::LAZY_OUTPUT.name, true)?,
                "background" => parsed.is_background = true,
                "help" | "h" | "info" => parsed.wants_help = true,
                "overwrite" => settings.set(settings::OVERWRITE.name, true)?,
                "verbose" | "debug" => {}
                _ => {
                    let (option, value) = match option.split_once('=') {
                        Some((option, value)) => (option, Some(value.to_owned())),
                        None => (option, words.next()),
                    };
                    parsed.take(option, value, settings)?;
                    if matches!(option, "input" | "file") {
                        while let Some(more) = words.next_if(|word| !word.starts_with('-')) {
                            parsed.take(option, Some(more), settings)?;
                        }
                    }
                }
            }
        }

        if parsed.reducer.as_deref() == Some("NONE") {
            parsed.reducer = None;
            settings.set(settings::REDUCES.name, 0)?;
        }
        parsed
            .key_fields
            .apply(parsed.mapper.as_deref(), settings)?;
        if !parsed.wants_help && (parsed.inputs.is_empty() || parsed.output.is_empty()) {
            fail!(
                InvalidInput,
                "-input and -output are required; -help lists the options"
            );
        }
        Ok(parsed)
    }

    fn take(&mut self, option: &str, value: Option<String>, settings: &mut Settings) -> Result<()> {
        let Some(value) = value else {
            fail!(
                InvalidInput,
                "-{option} is no option, or needs a value; -help lists them"
            );
        };
        match option {
            "input" => self.inputs.extend(split_paths(&value)),
            "output" => self.output = value,
            "mapper" => self.mapper = Some(value),
            "combiner" => self.combiner = Some(value),
            "reducer" => self.reducer = Some(value),
            "file" => self.files.push(value),
            "cacheFile" => add_to_list(settings, settings::CACHE_FILES.name, &value)?,
            "cacheArchive" => add_to_list(settings, settings::CACHE_ARCHIVES.name, &value)?,
            "files" => self.files.extend(split_paths(&value)),
            "archives" => self.archives.extend(split_paths(&value)),
            "cmdenv" => match value.split_once('=') {
                Some((name, value)) if !name.is_empty() => {
                    self.variables.push((name.to_owned(), value.to_owned()))
                }
                _ => fail!(
                    InvalidInput,
                    "bad -cmdenv {value:?}: write it as NAME=VALUE"
                ),
            },
            "numReduceTasks" => settings.assign(&format!("{}={value}", settings::REDUCES.name))?,
            "inputformat" => settings.set(settings::INPUT_FORMAT.name, value)?,
            "outputformat" => settings.set(settings::OUTPUT_FORMAT.name, value)?,
            "partitioner" => settings.set(settings::PARTITIONER.name, value)?,
            "partition-by" => self.key_fields.partition_by(&value)?,
            "sort-by" => self.key_fields.sort_by(&value)?,
            "io" => {
                for stream in STREAMS {
                    settings.set(stream, &value)?;
                }
            }
            // The NameNode knows where the JobTracker is.
            "jt" => settings.set(
                settings::FRAMEWORK.name,
                if value == "local" { "local" } else { "yarn" },
            )?,
            "libjars" => self.jars.extend(split_paths(&value)),
            "inputreader" => self.reader = Some(value),
            "tokenCacheFile" => fail!(
                Unsupported,
                "-{option} is not supported: a job's tasks get a token of their own"
            ),
            "mapdebug" | "reducedebug" => {
                fail!(
                    Unsupported,
                    "-{option} is not supported: a failed command's stderr is shown, and kept for `sengi job logs`"
                )
            }
            _ => fail!(InvalidInput, "unknown option -{option}; -help lists them"),
        }
        Ok(())
    }
}
