//! Keeping tasks out of a secure cluster's folder.
//!
//! Tasks run under another account. They have to pass through the folder to reach their
//! TaskTracker's, the `hadoop` commands and `keys/ca.pem`, so it cannot be closed outright. Instead
//! it cannot be listed, and each other thing in it is closed. That is done at every start, for
//! folders that were made open. Daemons close their own folders.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sengi_base::lock::LOCK_FILE;
use sengi_base::{Context, Result, durable};
use sengi_net::security::CERTIFICATE_FILE;

use super::layout::Layout;

/// The bits that group and others lose.
const ALL_ACCESS: u32 = 0o077;
const ALL_BUT_PASSAGE: u32 = 0o066;
const STICKY: u32 = 0o1000;

pub fn close_to_tasks(layout: &Layout) -> Result<()> {
    durable::create_folder(&layout.logs()).context(layout.logs().display())?;
    take_away(ALL_ACCESS, &layout.logs())?;
    // Whoever can read this file can lock it, and so keep the cluster from starting.
    take_away(ALL_ACCESS, &layout.folder.join(LOCK_FILE))?;
    take_away(ALL_BUT_PASSAGE, &layout.own_keys())?;
    take_away(ALL_ACCESS, &layout.own_keys().join(CERTIFICATE_FILE))?;
    take_away(ALL_BUT_PASSAGE, &layout.folder)
}

fn take_away(bits: u32, path: &Path) -> Result<()> {
    let mode = match fs::metadata(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        metadata => metadata.context(path.display())?.permissions().mode(),
    };
    // A folder such as /tmp is not the cluster's alone.
    if mode & bits == 0 || mode & STICKY != 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & !bits)).context(path.display())
}
