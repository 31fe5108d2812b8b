//! `sengi fs`: the commands of `hadoop fs`, with its output and exit status.

mod attributes;
mod commands;
mod content;
mod copies;
mod find;
mod item;
mod listing;
mod mode;
mod names;
mod options;
mod remove;
mod space;

use std::io::{BufWriter, IsTerminal, Stdout, Write};
use std::process::ExitCode;

use options::Arguments;
use sengi_base::{Error, ErrorKind, Result, Settings};
use sengi_client::FileSystem;

use crate::generic::Generic;
use crate::terminal;

/// What Hadoop's shell exits with when it does not understand its arguments.
const MISUSE: u8 = 255;

enum Stop {
    /// The arguments make no sense.
    Misuse(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

type Outcome = Result<(), Stop>;

struct Shell {
    command: &'static str,
    /// An address, or a `file:` URI.
    default_fs: String,
    settings: Settings,
    /// By address. A cluster is connected to only when a path needs it.
    connected: Vec<(String, FileSystem)>,
    out: BufWriter<Stdout>,
    is_on_terminal: bool,
    has_failed: bool,
}

impl Shell {
    fn say(&mut self, line: impl std::fmt::Display) -> Result<()> {
        self.print(format_args!("{line}\n"))
    }

    /// Other users' file names must not steer a terminal.
    fn print(&mut self, text: impl std::fmt::Display) -> Result<()> {
        if !self.is_on_terminal {
            return Ok(write!(self.out, "{text}")?);
        }
        let steers = |letter: char| letter.is_control() && !matches!(letter, '\t' | '\n' | '\0');
        Ok(self
            .out
            .write_all(text.to_string().replace(steers, "?").as_bytes())?)
    }

    /// Reports the failure of one path, so that the command can go on with the next.
    fn tolerate<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::BrokenPipe || error.is_outage() => Err(error),
            Err(error) => {
                self.out.flush()?;
                terminal::fail(self.command, &error);
                self.has_failed = true;
                Ok(None)
            }
        }
    }
}

pub fn run(mut generic: Generic, words: Vec<String>) -> ExitCode {
    let words = match generic.take(words) {
        Ok(words) => words,
        Err(error) => {
            terminal::fail("fs", &error);
            return ExitCode::from(MISUSE);
        }
    };
    let Some((name, words)) = words.split_first() else {
        commands::usages().for_each(|line| terminal::note(&line));
        return ExitCode::from(MISUSE);
    };
    let name = if matches!(name.as_str(), "--help" | "-h") {
        "-help"
    } else {
        name
    };
    let (default_fs, settings) = (generic.default_fs(), generic.settings);
    let Some(command) = commands::find(name).filter(|_| name.starts_with('-')) else {
        let hint = commands::find(name).map_or("`sengi fs -help` lists them".to_owned(), |_| {
            format!("did you mean -{name}?")
        });
        terminal::note(&format!("{name}: Unknown command; {hint}"));
        return ExitCode::from(MISUSE);
    };
    let (out, is_on_terminal) = (
        BufWriter::with_capacity(64 << 10, std::io::stdout()),
        std::io::stdout().is_terminal(),
    );
    let mut shell = Shell {
        command: command.name,
        default_fs,
        settings,
        connected: Vec::new(),
        out,
        is_on_terminal,
        has_failed: false,
    };
    let outcome =
        Arguments::parse(command, words).and_then(|arguments| (command.run)(&mut shell, arguments));
    let flushed = shell.out.flush();
    match outcome.and(flushed.map_err(Stop::from)) {
        Ok(()) => ExitCode::from(u8::from(shell.has_failed)),
        Err(Stop::Failed(error)) => terminal::fail(command.name, &error),
        Err(Stop::Misuse(why)) => {
            terminal::note(&format!(
                "{name}: {why}; usage: sengi fs {}",
                command.usage()
            ));
            ExitCode::from(MISUSE)
        }
    }
}
