//! The paths and files that arguments name, each shown as the user wrote it.

use sengi_base::{Error, ErrorKind, Result};
use sengi_client::{FileStatus, FileSystem};
use sengi_dfs::{Internals, Location, join};

/// A path that need not exist.
#[derive(Clone)]
pub struct Place {
    pub fs: FileSystem,
    pub path: String,
    pub shown: String,
}

#[derive(Clone)]
pub struct Item {
    pub fs: FileSystem,
    pub status: FileStatus,
    pub shown: String,
}

/// An error in the shell's own form, which scripts match.
pub fn problem(kind: ErrorKind, shown: &str) -> Error {
    let cause = match kind {
        ErrorKind::NotFound => "No such file or directory",
        ErrorKind::AlreadyExists => "File exists",
        ErrorKind::IsADirectory => "Is a directory",
        ErrorKind::NotADirectory => "Is not a directory",
        ErrorKind::DirectoryNotEmpty => "Directory is not empty",
        _ => "Operation not supported",
    };
    Error::new(kind, format!("`{shown}': {cause}"))
}

/// Puts an error that says the target exists into the shell's own form.
pub fn reword_if_exists(error: Error, shown: &str) -> Error {
    if error.kind() == ErrorKind::AlreadyExists {
        problem(error.kind(), shown)
    } else {
        error
    }
}

/// How to show a path that `argument` led to: with the same scheme, and relative if that was.
pub fn show(argument: &str, fs: &FileSystem, path: &str) -> Result<String> {
    let (location, plain) = Location::split(argument)?;
    if location == Location::Unspecified && !plain.starts_with('/') {
        return Ok(relative(path, &fs.resolve(".")?));
    }
    let prefix = argument.strip_suffix(plain).unwrap_or(argument);
    Ok(format!("{prefix}{path}"))
}

fn shown_below(folder: &str, name: &str) -> String {
    if folder == "." {
        name.to_owned()
    } else {
        join(folder, name)
    }
}

impl Place {
    pub fn child(&self, name: &str) -> Self {
        Self {
            fs: self.fs.clone(),
            path: join(&self.path, name),
            shown: shown_below(&self.shown, name),
        }
    }

    /// The home folder and `/tmp` are made when they are first wanted.
    pub fn find(&self) -> Result<Option<FileStatus>> {
        if let Some(status) = self.fs.find(&self.path)? {
            return Ok(Some(status));
        }
        let is_on_cluster = self.fs.cluster().is_ok();
        if is_on_cluster && (self.path == "/tmp" || self.path == self.fs.resolve(".")?) {
            return Ok(Some(self.fs.create_dir_all(&self.path)?));
        }
        Ok(None)
    }
}

impl Item {
    pub fn path(&self) -> &str {
        &self.status.path
    }

    pub fn children(&self) -> Result<Vec<Self>> {
        let child = |status: FileStatus| Self {
            fs: self.fs.clone(),
            shown: shown_below(&self.shown, status.name()),
            status,
        };
        Ok(self.fs.list(self.path())?.into_iter().map(child).collect())
    }

    pub fn require_file(&self) -> Result<()> {
        if self.status.is_directory {
            Err(problem(ErrorKind::IsADirectory, &self.shown))
        } else {
            Ok(())
        }
    }
}

/// The way from one folder to a path, both absolute.
fn relative(path: &str, base: &str) -> String {
    let names = |path| {
        str::split(path, '/')
            .filter(|name| !name.is_empty())
            .collect::<Vec<_>>()
    };
    let path = names(path);
    let base = names(base);
    let common = path.iter().zip(&base).take_while(|(a, b)| a == b).count();
    let mut steps = vec![".."; base.len() - common];
    steps.extend(&path[common..]);
    if steps.is_empty() {
        ".".to_owned()
    } else {
        steps.join("/")
    }
}
