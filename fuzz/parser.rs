//! Fuzzes the parser that `PARSER` names.

#![no_main]

#[path = "../integration/src/parsers.rs"]
mod parsers;

use std::sync::LazyLock;

static CHOSEN: LazyLock<parsers::Parser> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    parsers::ALL.iter().find(|parser| parser.0 == name).expect("PARSER names a folder of fuzz/cases").1
});

// libFuzzer's own hook ends the process at any panic, even one of the Parquet library that its reader
// turns into an error. One that gets out of a parser is still a crash.
libfuzzer_sys::fuzz_target!(
    init: drop(std::panic::take_hook()),
    |bytes: &[u8]| CHOSEN(bytes)
);
