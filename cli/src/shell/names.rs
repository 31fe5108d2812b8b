//! Commands that make and move names, and delete empty folders.

use sengi_base::{ErrorKind, Result, fail};
use sengi_dfs::Location;

use super::item::{Place, problem};
use super::options::Arguments;
use super::{Outcome, Shell};

pub fn mkdir(shell: &mut Shell, arguments: Arguments) -> Outcome {
    for operand in &arguments.operands {
        let outcome = shell.place(operand).and_then(|Place { fs, path, shown }| {
            let made = if arguments.has("p") {
                fs.create_dir_all(&path)
            } else {
                fs.create_dir(&path)
            };
            made.map_err(|error| {
                if error.kind() == ErrorKind::AlreadyExists {
                    problem(error.kind(), &shown)
                } else {
                    error
                }
            })
        });
        shell.tolerate(outcome)?;
    }
    Ok(())
}

pub fn rmdir(shell: &mut Shell, arguments: Arguments) -> Outcome {
    Ok(shell.for_each(&arguments.operands, false, |_, item| {
        if !item.status.is_directory {
            return Err(problem(ErrorKind::NotADirectory, &item.shown));
        }
        match item.fs.remove(item.path()) {
            Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => Err(error),
            Err(error) if !arguments.has("-ignore-fail-on-non-empty") => {
                Err(problem(error.kind(), &item.shown))
            }
            _ => Ok(()),
        }
    })?)
}

/// The last argument of a command that copies or moves.
pub struct Destination {
    pub place: Place,
    is_folder: bool,
}

impl Destination {
    /// Several sources need a folder that exists.
    pub fn of(
        shell: &mut Shell,
        argument: &str,
        otherwise: Location,
        sources: usize,
    ) -> Result<Self> {
        let mut place = shell.place_in(argument, otherwise)?;
        let mut found = place.find()?;
        if found.is_none() && place.path.contains(['*', '?', '[', '{']) {
            match &place.fs.glob(&place.path)?[..] {
                [] => {}
                [only] => (place.path, found) = (only.path.clone(), Some(only.clone())),
                _ => fail!(InvalidInput, "`{argument}': Too many matches"),
            }
        }
        match found.map(|status| status.is_directory) {
            None if sources > 1 => Err(problem(ErrorKind::NotFound, argument)),
            Some(false) if sources > 1 => Err(problem(ErrorKind::NotADirectory, argument)),
            is_folder => Ok(Self {
                place,
                is_folder: is_folder == Some(true),
            }),
        }
    }

    pub fn for_name(&self, name: &str) -> Place {
        if self.is_folder {
            self.place.child(name)
        } else {
            self.place.clone()
        }
    }
}

pub fn mv(shell: &mut Shell, Arguments { mut operands, .. }: Arguments) -> Outcome {
    let last = operands.pop().unwrap_or_default();
    let sources = shell.expand_all(&operands, Location::Unspecified)?;
    let destination = Destination::of(shell, &last, Location::Unspecified, sources.len())?;
    for source in sources {
        let target = destination.for_name(source.status.name());
        let moved = target
            .fs
            .uri(&target.path)
            .and_then(|uri| source.fs.rename(source.path(), &uri));
        shell.tolerate(moved.map_err(|it| {
            if it.kind() == ErrorKind::AlreadyExists {
                problem(it.kind(), &target.shown)
            } else {
                it
            }
        }))?;
    }
    Ok(())
}
