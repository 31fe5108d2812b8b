//! A request's path and query, decoded once.

use std::collections::HashMap;
use std::str::FromStr;

use axum::http::Uri;
use percent_encoding::percent_decode_str;
use sengi_base::text::abridge;
use sengi_base::{Error, Result, error, fail};

/// What follows `prefix`, as an absolute path. A plus stays a plus.
pub fn path_after(prefix: &str, uri: &Uri) -> Result<String> {
    let encoded = uri
        .path()
        .strip_prefix(prefix)
        .unwrap_or_default()
        .trim_matches('/');
    let Ok(path) = percent_decode_str(encoded).decode_utf8() else {
        fail!(InvalidInput, "the path is not UTF-8");
    };
    Ok(format!("/{path}"))
}

/// Names are in lower case. Of a repeated name the first counts, and an empty value is none.
pub struct Parameters(HashMap<String, String>);

impl Parameters {
    pub fn parse(query: &[u8]) -> Self {
        let mut values = HashMap::new();
        for (name, value) in form_urlencoded::parse(query).filter(|(_, value)| !value.is_empty()) {
            values
                .entry(name.to_lowercase())
                .or_insert(value.into_owned());
        }
        Self(values)
    }

    pub fn of(uri: &Uri) -> Self {
        Self::parse(uri.query().unwrap_or_default().as_bytes())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name)
            .ok_or_else(|| error!(InvalidInput, "the parameter {name} is missing"))
    }

    fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(text) = self.text(name) else {
            return Ok(None);
        };
        match parse(text) {
            Some(value) => Ok(Some(value)),
            None => Err(invalid(name, text)),
        }
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.parsed(name, |text| text.parse().ok())
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.parsed(name, |text| text.to_lowercase().parse().ok())
    }

    pub fn mode(&self) -> Result<Option<u32>> {
        self.parsed("permission", |text| u32::from_str_radix(text, 8).ok())
    }

    pub fn unmasked_mode(&self) -> Result<Option<u32>> {
        self.parsed("unmaskedpermission", |text| {
            u32::from_str_radix(text, 8).ok()
        })
    }
}

/// In Hadoop's words, which its client searches for.
pub fn invalid(name: &str, value: &str) -> Error {
    error!(
        InvalidInput,
        "Invalid value for webhdfs parameter \"{name}\": {}",
        abridge(value, 100)
    )
}
