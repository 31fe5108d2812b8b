//! `-diff OLD NEW`: bringing a copy from one snapshot of its source to the next.
//!
//! The target has to be as the source was at OLD. As in Hadoop, that is taken for so if the target has
//! a snapshot of that name too, and has not changed since. The diff's deletions and renames are then
//! made on the target, which moves no bytes, and only what is new or modified is left to copy.

use std::collections::{BTreeMap, HashSet};

use sengi_base::{Context, ErrorKind, Result, fail, tolerating};
use sengi_client::{Difference, FileSystem};
use sengi_dfs::{join, of_entry, parent};
use sengi_proto::snapshots::DOT_SNAPSHOT;

use super::listing::{self, Item, WORK_PREFIX};

/// By their paths in OLD: where each has been moved to, or nothing for one that is deleted.
type Moves<'a> = BTreeMap<&'a str, Option<&'a str>>;

/// Returns what is to be copied, each folder before its entries.
pub fn catch_up(
    source: &FileSystem,
    target: &FileSystem,
    roots: &[Item],
    old: &str,
    new: &str,
) -> Result<Vec<Item>> {
    let [root] = roots else {
        fail!(InvalidInput, "-diff takes one source folder");
    };
    let snapshot = |name| join(&join(&root.source, DOT_SNAPSHOT), name);
    let (new, top) = match new {
        "." => ("", root.source.clone()),
        name => (name, snapshot(name)),
    };
    let differences = source.snapshot_diff(&root.source, old, new)?;
    if !new.is_empty()
        && source.status(&top)?.modified_ms < source.status(&snapshot(old))?.modified_ms
    {
        fail!(
            InvalidInput,
            "-diff: the snapshot {new} is older than {old}"
        );
    }
    let changes = target
        .snapshot_diff(&root.target, old, "")
        .context("-diff needs the old snapshot on the target too")?;
    if !changes.is_empty() {
        fail!(
            InvalidInput,
            "{} has changed since its snapshot {old}; copy {top} to it with -update -delete",
            root.target
        );
    }

    // A snapshot may have caught another copy at work in the source, which no listing includes.
    let is_work = |path: &str| path.split('/').any(|name| name.starts_with(WORK_PREFIX));
    let mut moves = Moves::new();
    let mut created = Vec::new();
    for difference in &differences {
        match difference {
            Difference::Renamed(from, to) if is_work(from) => created.push(to.clone()),
            Difference::Renamed(from, to) if !is_work(to) => {
                moves.insert(from, Some(to));
            }
            Difference::Renamed(path, _) | Difference::Deleted(path) if !is_work(path) => {
                moves.insert(path, None);
            }
            _ => {}
        }
    }
    // All is read first, so that a source that cannot be read leaves the target as it is.
    let item = |path: &str| -> Result<Item> {
        let status = source.status(&of_entry(&top, path))?;
        Ok(Item::new(status, of_entry(&root.target, path)))
    };
    let mut items = vec![item("")?];
    for difference in &differences {
        match difference {
            Difference::Modified(path) if !is_work(path) => {
                let path = later_path(&moves, path);
                let mut modified = item(&path)?;
                modified.is_modified = true;
                // Replacing a file changes its folder's time.
                if !modified.is_directory {
                    items.push(item(
                        path.rsplit_once('/').map_or("", |(folder, _)| folder),
                    )?);
                }
                items.push(modified);
            }
            Difference::Created(path) => {
                // Whatever had its name in OLD is another inode, so only its folder may have moved.
                let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
                let path = format!("{}/{name}", later_path(&moves, folder));
                created.push(path.trim_start_matches('/').to_owned());
            }
            _ => {}
        }
    }
    for path in created.into_iter().filter(|path| !is_work(path)) {
        items.extend(listing::walk(source, vec![item(&path)?])?);
    }
    // What has been moved into a new folder is met there again.
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.target.clone()));
    items.sort_by(|a, b| a.target.cmp(&b.target));

    replay(target, &root.target, &moves)?;
    Ok(items)
}

/// Where something that had this path in OLD is in NEW.
fn later_path(moves: &Moves, path: &str) -> String {
    let mut top = path;
    loop {
        if let Some(Some(moved_to)) = moves.get(top) {
            return format!("{moved_to}{}", &path[top.len()..]);
        }
        match top.rsplit_once('/') {
            Some((above, _)) => top = above,
            None => return path.to_owned(),
        }
    }
}

/// Names may have been swapped, so all that moves is first set aside.
fn replay(target: &FileSystem, top: &str, moves: &Moves) -> Result<()> {
    if moves.is_empty() {
        return Ok(());
    }
    let aside = join(top, &format!("{WORK_PREFIX}diff"));
    target.create_dir(&aside)?;
    target.set_mode(&aside, 0o700)?;
    let mut arrivals = BTreeMap::new();
    // Entries come before their folders here, and after them below.
    for (number, (from, to)) in moves.iter().rev().enumerate() {
        let from = join(top, from);
        let Some(to) = to else {
            tolerating(ErrorKind::NotFound, target.remove_all(&from))?;
            continue;
        };
        let waiting = join(&aside, &number.to_string());
        target.rename(&from, &waiting)?;
        arrivals.insert(join(top, to), waiting);
    }
    for (to, waiting) in arrivals {
        target.create_dir_all(parent(&to))?;
        target.rename(&waiting, &to)?;
    }
    target.remove(&aside)
}
