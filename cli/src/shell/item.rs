//! From an argument to the files that it names, each shown as the user wrote it.

use sengi_base::{Error, ErrorKind, Result};
use sengi_client::{FileStatus, FileSystem};
use sengi_dfs::{Internals, Location, join};

use super::Shell;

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
        match self.fs.find(&self.path)? {
            None if self.fs.cluster().is_ok()
                && (self.path == "/tmp" || self.path == self.fs.resolve(".")?) =>
            {
                self.fs.create_dir_all(&self.path).map(Some)
            }
            found => Ok(found),
        }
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
    let (path, base) = (names(path), names(base));
    let common = path.iter().zip(&base).take_while(|(a, b)| a == b).count();
    let steps = [&vec![".."; base.len() - common][..], &path[common..]].concat();
    if steps.is_empty() {
        ".".to_owned()
    } else {
        steps.join("/")
    }
}

impl Shell {
    fn file_system(&mut self, location: Location) -> Result<FileSystem> {
        let address = match location {
            Location::Local => return FileSystem::local(),
            Location::Unspecified if self.default_fs.starts_with("file:") => {
                return FileSystem::local();
            }
            Location::Unspecified | Location::Cluster("") => self.default_fs.clone(),
            Location::Cluster(address) => address.to_owned(),
        };
        if let Some((_, fs)) = self.connected.iter().find(|(known, _)| *known == address) {
            return Ok(fs.clone());
        }
        let fs = FileSystem::connect(&address, &self.settings)?;
        self.connected.push((address, fs.clone()));
        Ok(fs)
    }

    /// `otherwise` is where a path without a scheme lies.
    pub(super) fn place_in(&mut self, argument: &str, otherwise: Location) -> Result<Place> {
        let (location, plain) = Location::split(argument)?;
        let fs = self.file_system(if location == Location::Unspecified {
            otherwise
        } else {
            location
        })?;
        let path = fs.resolve(plain)?;
        Ok(Place {
            shown: Self::show(argument, &fs, &path)?,
            fs,
            path,
        })
    }

    pub(super) fn place(&mut self, argument: &str) -> Result<Place> {
        self.place_in(argument, Location::Unspecified)
    }

    fn show(argument: &str, fs: &FileSystem, path: &str) -> Result<String> {
        Ok(match Location::split(argument)? {
            (Location::Unspecified, plain) if !plain.starts_with('/') => {
                relative(path, &fs.resolve(".")?)
            }
            (_, plain) => format!("{}{path}", argument.strip_suffix(plain).unwrap_or(argument)),
        })
    }

    /// Never empty.
    pub(super) fn expand_in(&mut self, argument: &str, otherwise: Location) -> Result<Vec<Item>> {
        let place = self.place_in(argument, otherwise)?;
        // The user's own shell has expanded local patterns already, so what is left is a name if it exists.
        let literal = if otherwise == Location::Local {
            place.fs.find(&place.path)?
        } else {
            None
        };
        let mut found = literal.map_or_else(|| place.fs.glob(&place.path), |it| Ok(vec![it]))?;
        if found.is_empty() && place.shown == "." {
            found.extend(place.find()?);
        }
        if found.is_empty() {
            return Err(problem(ErrorKind::NotFound, argument));
        }
        let item = |status: FileStatus| {
            Ok(Item {
                shown: Self::show(argument, &place.fs, &status.path)?,
                fs: place.fs.clone(),
                status,
            })
        };
        found.into_iter().map(item).collect()
    }

    /// Reports the arguments that name nothing.
    pub(super) fn expand_all(
        &mut self,
        arguments: &[String],
        otherwise: Location,
    ) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for argument in arguments {
            let expanded = self.expand_in(argument, otherwise);
            items.extend(self.tolerate(expanded)?.into_iter().flatten());
        }
        Ok(items)
    }

    /// Calls `action` on all that the arguments name, and if `recursive` on all below that, folders first.
    pub(super) fn for_each(
        &mut self,
        arguments: &[String],
        recursive: bool,
        mut action: impl FnMut(&mut Self, &Item) -> Result<()>,
    ) -> Result<()> {
        let mut pending = self.expand_all(arguments, Location::Unspecified)?;
        pending.reverse();
        while let Some(item) = pending.pop() {
            let outcome = action(self, &item);
            self.tolerate(outcome)?;
            if recursive && item.status.is_directory {
                pending.extend(self.tolerate(item.children())?.into_iter().flatten().rev());
            }
        }
        Ok(())
    }
}
