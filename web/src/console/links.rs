//! The addresses by which pages lead to each other.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub fn file(path: &str) -> String {
    format!("/files?path={}", encode(path))
}

pub fn log(job: &str, attempt: &str) -> String {
    format!("/log?id={job}&attempt={attempt}")
}
