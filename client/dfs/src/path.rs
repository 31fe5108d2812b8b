//! Paths and URIs as text. Nothing is percent-decoded: a name is the characters that it is written
//! with.

use sengi_base::{Result, fail};

/// Which file system a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location<'a> {
    Unspecified,
    Local,
    /// An empty address means the default cluster.
    Cluster(&'a str),
}

impl<'a> Location<'a> {
    /// Splits off a `file:` or `hdfs:` prefix. Any other colon is part of a name, unless `//`
    /// follows it.
    pub fn split(text: &'a str) -> Result<(Self, &'a str)> {
        let Some((scheme, rest)) = text.split_once(':') else {
            return Ok((Self::Unspecified, text));
        };
        let is_scheme = !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric());
        if !is_scheme || !rest.starts_with('/') {
            return Ok((Self::Unspecified, text));
        }
        let (address, path) = match rest.strip_prefix("//") {
            Some(rest) => match rest.find('/') {
                Some(slash) => rest.split_at(slash),
                None => (rest, "/"),
            },
            None => ("", rest),
        };
        match (scheme, address) {
            ("hdfs", _) => Ok((Self::Cluster(address), path)),
            ("file", "" | "localhost") => Ok((Self::Local, path)),
            _ if !rest.starts_with("//") => Ok((Self::Unspecified, text)),
            _ => fail!(
                Unsupported,
                "{text}: only hdfs://HOST:PORT/PATH and file:///PATH are understood"
            ),
        }
    }
}

/// The path of an entry in a listing. A file is listed as itself, without a name.
pub fn of_entry(listed: &str, name: &str) -> String {
    if name.is_empty() {
        listed.to_owned()
    } else {
        join(listed, name)
    }
}

/// Makes a path absolute, without `.`, `..` or doubled slashes.
pub fn normalize(base: &str, path: &str) -> Result<String> {
    if path.is_empty() {
        fail!(InvalidInput, "a path cannot be empty");
    }
    let start = if path.starts_with('/') { "" } else { base };
    let mut names = Vec::new();
    for name in start.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => {
                names.pop();
            }
            name => names.push(name),
        }
    }
    Ok(format!("/{}", names.join("/")))
}

pub fn join(folder: &str, name: &str) -> String {
    [folder.trim_end_matches('/'), "/", name].concat()
}

pub fn base_name(path: &str) -> &str {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default()
}

/// The folder that holds an absolute path. The root holds itself.
pub fn parent(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit_once('/') {
        Some((above, _)) if !above.is_empty() => above,
        _ => "/",
    }
}

/// A path that leads to one inode of a cluster wherever it is moved, and to nothing once it is
/// deleted.
pub fn by_inode(id: u64) -> String {
    format!("/.reserved/.inodes/{id}")
}

/// The name of the trash in a home folder.
pub const TRASH: &str = ".Trash";

/// Whether a path is this folder, or lies below it.
pub fn is_within(path: &str, folder: &str) -> bool {
    std::path::Path::new(path).starts_with(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_schemes_are_split_off() {
        let split = |text| Location::split(text).unwrap();
        assert_eq!(
            split("hdfs://h:1/a%20b"),
            (Location::Cluster("h:1"), "/a%20b")
        );
        assert_eq!(split("hdfs://h:1"), (Location::Cluster("h:1"), "/"));
        assert_eq!(split("hdfs:///a"), (Location::Cluster(""), "/a"));
        assert_eq!(split("file:/a"), (Location::Local, "/a"));
        assert_eq!(split("12:30.log"), (Location::Unspecified, "12:30.log"));
        assert_eq!(split("a:/b"), (Location::Unspecified, "a:/b"));
        assert!(Location::split("s3a://bucket/key").is_err());
    }

    #[test]
    fn dots_cannot_climb_above_the_root() {
        assert_eq!(normalize("/user/u", "../v//./f/").unwrap(), "/user/v/f");
        assert_eq!(normalize("/user/u", "/../..").unwrap(), "/");
    }
}
