//! The jobs that come with sengi. They use only the public job API.
//!
//! Their record loops are compiled here, so this crate is fully optimised and the command line need
//! not be.

mod grep;
mod pi;
mod reducers;
mod teragen;
mod terasort;
mod teravalidate;
mod wordcount;

use std::ops::RangeInclusive;

use sengi_base::fail;
use sengi_mapreduce::{Driver, Registry, Result};

pub struct Builtin {
    name: &'static str,
    usage: &'static str,
    about: &'static str,
    arguments: RangeInclusive<usize>,
    pub drive: fn(&mut Driver) -> Result<()>,
}

static ALL: [Builtin; 6] = [
    Builtin {
        name: "wordcount",
        usage: "IN... OUT",
        about: "Count each word",
        arguments: 2..=usize::MAX,
        drive: wordcount::drive,
    },
    Builtin {
        name: "grep",
        usage: "IN OUT REGEX [GROUP]",
        about: "Count each match, the commonest first",
        arguments: 3..=4,
        drive: grep::drive,
    },
    Builtin {
        name: "teragen",
        usage: "ROWS OUT",
        about: "Write records of 100 bytes with random keys",
        arguments: 2..=2,
        drive: teragen::drive,
    },
    Builtin {
        name: "terasort",
        usage: "IN OUT",
        about: "Sort such records across all part files",
        arguments: 2..=2,
        drive: terasort::drive,
    },
    Builtin {
        name: "teravalidate",
        usage: "IN OUT",
        about: "Check their order and sum their checksums",
        arguments: 2..=2,
        drive: teravalidate::drive,
    },
    Builtin {
        name: "pi",
        usage: "MAPS SAMPLES",
        about: "Estimate π from so many points in each map",
        arguments: 2..=2,
        drive: pi::drive,
    },
];

pub fn registry() -> Registry {
    Registry::new()
        .with::<wordcount::WordCount>()
        .with::<grep::Search>()
        .with::<grep::Rank>()
        .with::<teragen::TeraGen>()
        .with::<terasort::TeraSort>()
        .with::<teravalidate::TeraValidate>()
        .with::<pi::Pi>()
        .with::<sengi_engine::Streaming>()
}

/// The job of this name, if there is one. It fails if the job does not take that many arguments.
pub fn find(name: &str, arguments: usize) -> sengi_base::Result<Option<&'static Builtin>> {
    match ALL.iter().find(|builtin| builtin.name == name) {
        Some(builtin) if !builtin.arguments.contains(&arguments) => {
            fail!(InvalidInput, "usage: sengi run {name} {}", builtin.usage)
        }
        found => Ok(found),
    }
}

pub fn names() -> String {
    ALL.iter()
        .map(|builtin| builtin.name)
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn help() -> String {
    let line = |call: &str, about: &str| format!("\n  {call:28}{about}");
    let mut help = "Built-in jobs:".to_owned();
    for builtin in &ALL {
        help += &line(
            &format!("{} {}", builtin.name, builtin.usage),
            builtin.about,
        );
    }
    help += &line(
        "streaming OPTIONS",
        "Run commands as mapper and reducer; `streaming -help` says how",
    );
    help
}
