//! What clients ask of one folder, and the model that their answers must fit.

use std::collections::BTreeMap;

use fastrand::Rng;
use sengi_client::{ErrorKind, FileSystem, Result};

/// Few, so that the clients get in each other's way.
const NAMES: [&str; 4] = ["/a", "/b", "/c", "/d"];

/// The inode id under each path.
pub type Listing = BTreeMap<String, u64>;

/// A call, with its answer.
#[derive(Clone, Debug)]
pub enum Call {
    /// Stands first in a history, with what the one before it left.
    Start(Listing),
    List(Listing),
    Mkdir {
        path: &'static str,
        made: Option<u64>,
    },
    Delete {
        path: &'static str,
        succeeded: bool,
    },
    Rename {
        from: &'static str,
        to: &'static str,
        succeeded: bool,
    },
}

pub fn list(fs: &FileSystem) -> Listing {
    let files = fs.list("/").unwrap();
    files.into_iter().map(|file| (file.path, file.id)).collect()
}

/// Clients outwait every fault, so each call ends with a definite answer.
fn answer<T>(outcome: Result<T>) -> Option<T> {
    match outcome {
        Ok(value) => Some(value),
        Err(error) if [ErrorKind::NotFound, ErrorKind::AlreadyExists].contains(&error.kind()) => {
            None
        }
        Err(error) => panic!("{error}"),
    }
}

pub fn change(fs: &FileSystem, random: &mut Rng) -> Call {
    let mut names = NAMES;
    random.shuffle(&mut names);
    let [path, other, ..] = names;
    match random.u8(..3) {
        0 => Call::Mkdir {
            path,
            made: answer(fs.create_dir(path)).map(|folder| folder.id),
        },
        1 => Call::Delete {
            path,
            succeeded: answer(fs.remove(path)).is_some(),
        },
        _ => Call::Rename {
            from: path,
            to: other,
            succeeded: answer(fs.rename(path, other)).is_some(),
        },
    }
}

#[derive(Clone)]
pub struct Folder;

impl porcupine_rs::Model for Folder {
    type State = Listing;
    type Op = Call;
    type Metadata = ();

    fn init() -> Listing {
        Listing::new()
    }

    fn step(before: &Listing, call: &Call) -> (bool, Listing) {
        let mut after = before.clone();
        let fits = match *call {
            Call::Start(ref listing) => return (true, listing.clone()),
            Call::List(ref listing) => listing == before,
            Call::Mkdir { path, made: None } => before.contains_key(path),
            Call::Mkdir {
                path,
                made: Some(id),
            } => after.insert(path.to_owned(), id).is_none(),
            Call::Delete { path, succeeded } => after.remove(path).is_some() == succeeded,
            Call::Rename {
                from,
                to,
                succeeded,
            } => {
                let is_possible = before.contains_key(from) && !before.contains_key(to);
                if is_possible {
                    after.remove(from);
                    after.insert(to.to_owned(), before[from]);
                }
                is_possible == succeeded
            }
        };
        (fits, after)
    }
}
