//! `-rm` and `-expunge`.

use sengi_base::settings::{Configure, SAFE_DELETE_LIMIT};
use sengi_base::{Error, ErrorKind, Result};
use sengi_dfs::{Internals, Location, is_in_snapshot};

use super::context::Shell;
use super::item::Item;
use super::options::Arguments;
use super::outcome::Outcome;
use crate::terminal;
use crate::trash::{self, Trash};

fn is_confirmed(shell: &Shell, item: &Item) -> Result<bool> {
    let settings = match item.fs.cluster() {
        Ok(cluster) => cluster.settings(),
        Err(_) => shell.settings(),
    };
    let limit = settings.get(&SAFE_DELETE_LIMIT);
    let files = item.fs.summarize(item.path())?.files;
    if limit == 0 || files <= limit {
        return Ok(true);
    }
    terminal::note(&format!("Proceed deleting {files} files? (Y or N)"));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Returns false if there is no trash, or the item is in it already.
fn move_to_trash(shell: &Shell, item: &Item) -> Result<bool> {
    if trash::interval(&item.fs, shell.settings())?.is_zero() {
        return Ok(false);
    }
    let trash = Trash::of(&item.fs)?;
    // What is in a snapshot cannot be deleted either, and that refusal leaves nothing behind.
    if trash.holds(item.path()) || is_in_snapshot(&item.fs, item.path())? {
        return Ok(false);
    }
    let advise = |error: Error| {
        let advice = match error.kind() {
            ErrorKind::Snapshot => "-deleteSnapshot deletes them",
            _ => "Consider using -skipTrash option",
        };
        error.reworded(|cause| format!("{cause}. {advice}"))
    };
    let moved = trash.move_in(item.path()).map_err(advise)?;
    terminal::note(&format!(
        "Moved: '{}' to trash at: {}",
        item.fs.uri(item.path())?,
        item.fs.uri(&moved)?
    ));
    Ok(true)
}

fn remove(shell: &mut Shell, item: &Item, arguments: &Arguments) -> Result<()> {
    if !arguments.has("r") && !arguments.has("R") {
        item.require_file()?;
    }
    if !arguments.has("skipTrash") && move_to_trash(shell, item)? {
        return Ok(());
    }
    if arguments.has("safely") && !is_confirmed(shell, item)? {
        return shell.say("Delete aborted at user request.");
    }
    item.fs.remove_all(item.path())?;
    shell.say(format_args!("Deleted {}", item.shown))
}

pub fn rm(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let is_excused = |error: &Error| error.kind() == ErrorKind::NotFound && arguments.has("f");
    for operand in &arguments.operands {
        let items = match shell.expand_in(operand, Location::Unspecified) {
            Ok(items) => items,
            Err(error) if is_excused(&error) => continue,
            Err(error) => {
                shell.report(error)?;
                continue;
            }
        };
        for item in items {
            if let Err(error) = remove(shell, &item, &arguments)
                && !is_excused(&error)
            {
                shell.report(error)?;
            }
        }
    }
    Ok(())
}

pub fn expunge(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let fs = shell.place("/")?.fs;
    let trash = Trash::of(&fs)?;
    if arguments.has("immediate") {
        return Ok(trash.empty()?);
    }
    let interval = trash::interval(&fs, shell.settings())?;
    Ok(trash.expunge(interval)?)
}
