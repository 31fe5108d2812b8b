//! `createSnapshot`, `renameSnapshot` and `deleteSnapshot`.

use sengi_base::{ErrorKind, Result, fail};
use sengi_dfs::Location;

use super::context::Shell;
use super::item::{Item, problem};
use super::options::Arguments;
use super::outcome::Outcome;

fn one_folder(shell: &mut Shell, pattern: &str) -> Result<Item> {
    let mut found = shell.expand_in(pattern, Location::Unspecified)?;
    let folder = found.remove(0);
    if !found.is_empty() {
        fail!(
            InvalidInput,
            "`{pattern}': it matches several paths, and has to name one folder"
        );
    }
    if !folder.status.is_directory {
        return Err(problem(ErrorKind::NotADirectory, &folder.shown));
    }
    Ok(folder)
}

pub fn create(shell: &mut Shell, Arguments { operands, .. }: Arguments) -> Outcome {
    let folder = one_folder(shell, &operands[0])?;
    let name = operands.get(1).map(String::as_str);
    let path = folder.fs.create_snapshot(folder.path(), name)?;
    Ok(shell.say(format_args!("Created snapshot {path}"))?)
}

pub fn rename(shell: &mut Shell, Arguments { operands, .. }: Arguments) -> Outcome {
    let folder = one_folder(shell, &operands[0])?;
    let (old, new) = (&operands[1], &operands[2]);
    folder.fs.rename_snapshot(folder.path(), old, new)?;
    let uri = folder.fs.uri(folder.path())?;
    Ok(shell.say(format_args!("Renamed snapshot {old} to {new} under {uri}"))?)
}

pub fn delete(shell: &mut Shell, Arguments { operands, .. }: Arguments) -> Outcome {
    let folder = one_folder(shell, &operands[0])?;
    let name = &operands[1];
    folder.fs.delete_snapshot(folder.path(), name)?;
    let uri = folder.fs.uri(folder.path())?;
    Ok(shell.say(format_args!("Deleted snapshot {name} under {uri}"))?)
}
