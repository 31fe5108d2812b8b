//! Where a copy or a move puts each of its sources.

use sengi_base::{ErrorKind, Result, fail};
use sengi_dfs::Location;

use super::context::Shell;
use super::item::{Place, problem};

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
                [only] => {
                    place.path = only.path.clone();
                    found = Some(only.clone());
                }
                _ => fail!(InvalidInput, "`{argument}': Too many matches"),
            }
        }
        let is_folder = found.as_ref().is_some_and(|status| status.is_directory);
        if sources > 1 && !is_folder {
            let kind = match found {
                Some(_) => ErrorKind::NotADirectory,
                None => ErrorKind::NotFound,
            };
            return Err(problem(kind, argument));
        }
        Ok(Self { place, is_folder })
    }

    pub fn for_name(&self, name: &str) -> Place {
        if self.is_folder {
            self.place.child(name)
        } else {
            self.place.clone()
        }
    }
}
