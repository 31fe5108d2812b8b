//! `sengi fs`: the commands of `hadoop fs`, with its output and exit status.
//!
//! `commands` is the table of commands, and `options` checks the words against a command's entry.
//! The command is then a function of its arguments and a `Shell` (`context`), which turns patterns
//! into files and does the printing. As in Hadoop, a command reports a path that fails, goes on
//! with the next, and exits with 1 at the end. Misuse ends it at once, with 255.

mod acls;
mod attributes;
mod commands;
mod content;
mod context;
mod copies;
mod destination;
mod find;
mod item;
mod listing;
mod mode;
mod names;
mod options;
mod outcome;
mod remove;
mod snapshots;
mod space;
mod xattrs;

use std::process::ExitCode;

use self::context::Shell;
use self::options::Arguments;
use self::outcome::Stop;
use crate::generic::{FOR_FILES, Generic};
use crate::terminal;

/// What Hadoop's shell exits with when it does not understand its arguments.
const MISUSE: u8 = 255;

fn misuse(message: &str) -> ExitCode {
    terminal::note(message);
    ExitCode::from(MISUSE)
}

pub fn run(mut generic: Generic, words: Vec<String>) -> ExitCode {
    let words = match generic.take(words, FOR_FILES) {
        Ok(words) => words,
        Err(error) => {
            terminal::fail("fs", &error);
            return ExitCode::from(MISUSE);
        }
    };
    let Some((name, words)) = words.split_first() else {
        for line in commands::usages() {
            terminal::note(&line);
        }
        return ExitCode::from(MISUSE);
    };
    let name = match name.as_str() {
        "--help" | "-h" => "-help",
        name => name,
    };
    let Some(command) = commands::find(name) else {
        let advice = commands::substitute(name).unwrap_or("`sengi fs -help` lists them");
        return misuse(&format!("{name}: Unknown command; {advice}"));
    };
    if !name.starts_with('-') {
        return misuse(&format!("{name}: Unknown command; did you mean -{name}?"));
    }

    let syntax = &command.syntax;
    let mut shell = Shell::new(syntax.name, generic.default_fs(), generic.settings);
    let outcome =
        Arguments::parse(syntax, words).and_then(|arguments| (command.run)(&mut shell, arguments));
    let flushed = shell.flush().map_err(Stop::Failed);
    match outcome.and(flushed) {
        Ok(()) if shell.has_failed() => ExitCode::FAILURE,
        Ok(()) => ExitCode::SUCCESS,
        Err(Stop::Failed(error)) => terminal::fail(syntax.name, &error),
        Err(Stop::Misuse(why)) => misuse(&format!(
            "{name}: {why}; usage: sengi fs {}",
            syntax.usage()
        )),
    }
}
