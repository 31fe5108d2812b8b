//! Hadoop Streaming's options, in any order and in their old spellings too.

use sengi_base::settings::{self, Configure};
use sengi_base::{Result, Settings, error, fail};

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
  -cmdenv NAME=VALUE   For the commands' environment
  -inputformat CLASS   TextInputFormat, CombineTextInputFormat, KeyValueTextInputFormat, NLineInputFormat,
                       FixedLengthInputFormat or WholeFileInputFormat
  -outputformat CLASS  TextOutputFormat or NullOutputFormat
  -partitioner CLASS   HashPartitioner or KeyFieldBasedPartitioner
  -io ID               text or keyonlytext
  -lazyOutput          Leave no empty part files
  -background          Submit the job and return
  -D NAME=VALUE, -conf XML, -fs URI, -jt local";

/// Gives the old spellings of the generic options their current ones.
pub fn modernise(word: String) -> String {
    match word
        .strip_prefix('-')
        .map(|name| name.trim_start_matches('-'))
    {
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
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth <= 0
    });
    paths
        .filter(|path| !path.is_empty())
        .map(str::to_owned)
        .collect()
}

#[derive(Default)]
pub struct Invocation {
    pub inputs: Vec<String>,
    pub output: String,
    /// The mapper, the combiner and the reducer.
    pub steps: [Option<String>; 3],
    pub files: Vec<String>,
    pub archives: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub is_background: bool,
    pub is_local: bool,
    pub wants_help: bool,
}

impl Invocation {
    /// The words hold no generic options. Those options that stand for settings go into `settings`.
    pub fn parse(words: Vec<String>, settings: &mut Settings) -> Result<Self> {
        let (mut parsed, mut words) = (Self::default(), words.into_iter().peekable());
        while let Some(word) = words.next() {
            let Some(option) = word
                .strip_prefix('-')
                .map(|name| name.trim_start_matches('-'))
            else {
                fail!(
                    InvalidInput,
                    "{word:?} belongs to no option; quote a command that has arguments"
                );
            };
            match option {
                "lazyOutput" => settings.set(settings::LAZY_OUTPUT.name, true)?,
                "background" => parsed.is_background = true,
                "help" | "h" | "info" => parsed.wants_help = true,
                "verbose" | "debug" => {}
                _ => {
                    let (option, attached) = option
                        .split_once('=')
                        .map_or((option, None), |it| (it.0, Some(it.1.to_owned())));
                    parsed.take(option, attached.or_else(|| words.next()), settings)?;
                    while let Some(more) = words
                        .next_if(|it| matches!(option, "input" | "file") && !it.starts_with('-'))
                    {
                        parsed.take(option, Some(more), settings)?;
                    }
                }
            }
        }
        let listed = |names: [&str; 2]| {
            names
                .iter()
                .filter_map(|it| settings.text(it))
                .flat_map(split_paths)
                .collect::<Vec<_>>()
        };
        parsed
            .files
            .extend(listed(["mapreduce.job.cache.files", "mapred.cache.files"]));
        parsed.archives.extend(listed([
            "mapreduce.job.cache.archives",
            "mapred.cache.archives",
        ]));
        if parsed.steps[2]
            .take_if(|reducer| reducer == "NONE")
            .is_some()
        {
            settings.set(settings::REDUCES.name, 0)?;
        }
        if !parsed.wants_help && (parsed.inputs.is_empty() || parsed.output.is_empty()) {
            fail!(
                InvalidInput,
                "-input and -output are required; -help lists the options"
            );
        }
        Ok(parsed)
    }

    fn take(&mut self, option: &str, value: Option<String>, settings: &mut Settings) -> Result<()> {
        let value = value.ok_or_else(|| {
            error!(
                InvalidInput,
                "-{option} is no option, or needs a value; -help lists them"
            )
        })?;
        match option {
            "input" => self.inputs.extend(split_paths(&value)),
            "output" => self.output = value,
            "mapper" => self.steps[0] = Some(value),
            "combiner" => self.steps[1] = Some(value),
            "reducer" => self.steps[2] = Some(value),
            "file" => self.files.push(value),
            "files" | "cacheFile" => self.files.extend(split_paths(&value)),
            "archives" | "cacheArchive" => self.archives.extend(split_paths(&value)),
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
            "io" => {
                for stream in [
                    "stream.map.input",
                    "stream.map.output",
                    "stream.reduce.input",
                    "stream.reduce.output",
                ] {
                    settings.set(stream, &value)?;
                }
            }
            // The NameNode knows where the JobTracker is.
            "jt" => self.is_local = value == "local",
            "libjars" | "inputreader" => fail!(
                Unsupported,
                "-{option} {value}: sengi runs no Java jars or classes"
            ),
            "tokenCacheFile" => fail!(
                Unsupported,
                "-{option} is not supported: sengi has no delegation tokens"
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
