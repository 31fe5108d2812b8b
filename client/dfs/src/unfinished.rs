//! The temporary files of copies, which an interrupt removes.

use parking_lot::Mutex;
use sengi_base::{Result, fail};

use crate::filesystem::{FileSystem, Internals};
use crate::path;

const UNFINISHED_SUFFIX: &str = "._COPYING_";
/// Leaves room for the suffix within the 255 bytes that local file systems allow a name.
const UNFINISHED_STEM_LIMIT: usize = 200;

/// The temporary files of this process's copies. Absent once it has been interrupted.
static UNFINISHED: Mutex<Option<Vec<(FileSystem, String)>>> = Mutex::new(Some(Vec::new()));

/// Removes the temporary files of all copies under way, and lets no more start. The process should
/// then exit.
pub fn interrupt_copies() {
    let unfinished = UNFINISHED.lock().take();
    // Each call to a cluster that is away waits for it anew.
    let mut is_cluster_away = false;
    for (fs, path) in unfinished.into_iter().flatten() {
        if fs.is_local() || !is_cluster_away {
            is_cluster_away |= fs.remove_all(&path).is_err_and(|error| error.is_outage());
        }
    }
}

/// The same, when the cluster is about to be deleted whole.
pub fn interrupt_local_copies() {
    if let Some(unfinished) = &mut *UNFINISHED.lock() {
        unfinished.retain(|(fs, _)| fs.is_local());
    }
    interrupt_copies();
}

/// A hidden name beside `target`. Each copy has its own, so that two at once cannot publish each
/// other's halves.
pub fn unfinished_name(target: &str) -> String {
    hidden_name(
        target,
        &format!("{:08x}{UNFINISHED_SUFFIX}", fastrand::u32(..)),
    )
}

/// `.NAME.SUFFIX` beside `target`.
pub fn hidden_name(target: &str, suffix: &str) -> String {
    let name = path::base_name(target);
    let stem = &name[..name.floor_char_boundary(UNFINISHED_STEM_LIMIT)];
    path::join(path::parent(target), &format!(".{stem}.{suffix}"))
}

pub(crate) fn is_unfinished_name(path: &str) -> bool {
    path.ends_with(UNFINISHED_SUFFIX)
}

/// Makes a new folder in `/tmp` that only its user can enter, and returns its path.
pub fn private_folder(fs: &FileSystem, purpose: &str) -> Result<String> {
    let path = format!("/tmp/sengi-{purpose}-{:016x}", fastrand::u64(..));
    fs.create_dir(&path)?;
    fs.set_mode(&path, 0o700)?;
    Ok(path)
}

pub fn check_not_interrupted() -> Result<()> {
    if UNFINISHED.lock().is_none() {
        fail!(Other, "interrupted");
    }
    Ok(())
}

/// Removes a temporary path if `work` fails or the process is interrupted during it.
pub fn guarding(fs: &FileSystem, temporary: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    if let Some(unfinished) = &mut *UNFINISHED.lock() {
        unfinished.push((fs.clone(), temporary.to_owned()));
    }
    let outcome = check_not_interrupted().and_then(|()| work());
    if outcome.is_err() {
        let _ = fs.remove_all(temporary);
    }
    if let Some(unfinished) = &mut *UNFINISHED.lock() {
        unfinished.retain(|(_, path)| path != temporary);
    }
    outcome
}
