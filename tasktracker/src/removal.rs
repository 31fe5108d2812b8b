//! Deleting a tree that a task has made, and that another task may still be changing.
//!
//! Every step is relative to an open folder, and no link is followed. The standard library does
//! that too, but with a stack frame and a descriptor for each level, and a task can make a tree
//! deeper than either allows.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

/// A folder below this depth is moved to the top of the tree, and emptied from there.
const DEEPEST: usize = 32;

/// Deletes a file or folder if it exists, even one that a task has made read-only.
pub fn remove(path: &Path) {
    match remove_tree(path) {
        Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => {}
        Err(error) => tracing::warn!("cannot delete {}: {error}", path.display()),
    }
}

fn remove_tree(path: &Path) -> Result<()> {
    match rustix::fs::unlink(path) {
        Err(Errno::ISDIR) => {}
        outcome => return outcome,
    }
    let top = open_folder(CWD, path)?;
    let mut has_moved_any = true;
    while has_moved_any {
        has_moved_any = empty(&top, &top, 0)?;
    }
    rustix::fs::rmdir(path)
}

fn open_folder(parent: impl AsFd, name: impl Arg + Copy) -> Result<OwnedFd> {
    // This would follow a link that a task slips in. Root needs no such help, and any other account
    // is the task's own.
    if !rustix::process::geteuid().is_root() {
        let _ = rustix::fs::chmodat(&parent, name, Mode::RWXU, AtFlags::empty());
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(&parent, name, flags, Mode::empty())
}

/// Returns whether any folder was moved to `top`.
fn empty(top: &OwnedFd, folder: &OwnedFd, depth: usize) -> Result<bool> {
    let mut has_moved_any = false;
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => continue,
            Err(Errno::ISDIR) => {}
            Err(error) => return Err(error),
        }
        let inner = open_folder(folder, name)?;
        if depth < DEEPEST {
            has_moved_any |= empty(top, &inner, depth + 1)?;
            rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?;
        } else {
            let new_name = format!("deep-{:016x}", fastrand::u64(..));
            rustix::fs::renameat(folder, name, top, new_name)?;
            has_moved_any = true;
        }
    }
    Ok(has_moved_any)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_tree_goes_whatever_its_depth_and_modes_and_no_link_is_followed() {
        let home = tempfile::tempdir().unwrap();
        let tree = home.path().join("tree");
        let kept = home.path().join("kept");
        for folder in [&kept, &tree.join("closed")] {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join("file"), "").unwrap();
        }
        fs::set_permissions(tree.join("closed"), fs::Permissions::from_mode(0o000)).unwrap();
        std::os::unix::fs::symlink(&kept, tree.join("link")).unwrap();
        let mut deepest = open_folder(CWD, tree.as_path()).unwrap();
        for _ in 0..3000 {
            rustix::fs::mkdirat(&deepest, "d", Mode::RWXU).unwrap();
            deepest = open_folder(&deepest, "d").unwrap();
        }
        drop(deepest);

        // A small stack stands for a deeper tree.
        let to_remove = tree.clone();
        std::thread::Builder::new()
            .stack_size(128 << 10)
            .spawn(move || remove(&to_remove))
            .unwrap()
            .join()
            .unwrap();
        assert!(!tree.exists());
        assert!(kept.join("file").exists());
    }
}
