//! A disk on a loop device, whose power can be cut. This needs root.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::{Run, repository, wait_until};

pub struct Disk {
    pub mount: PathBuf,
    folder: tempfile::TempDir,
}

impl Disk {
    pub fn make(size: &str) -> Self {
        let folder = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o755))
            .tempdir()
            .unwrap();
        // A task with mounts of its own would otherwise keep its copy of the disk's through a restore.
        Command::new("mount")
            .args(["--bind", "--make-shared"])
            .args([folder.path(); 2])
            .ok();
        let disk = Self {
            mount: folder.path().join("disk"),
            folder,
        };
        disk.command("make").arg(size).ok();
        disk
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(repository().join("integration/tools/power-disk"));
        command.arg(action).arg(&self.mount);
        command
    }

    pub fn cut(&self) {
        self.command("cut").ok();
    }

    /// The processes that used it must have been told to end.
    pub fn restore(&self) {
        wait_until("the disk is free to be mounted again", || {
            self.command("restore").outcome().code == Some(0)
        });
    }

    /// Returns the file that takes all its room.
    pub fn fill(&self) -> PathBuf {
        let filler = self.mount.join("filler");
        let room = rustix::fs::statvfs(&self.mount).unwrap();
        Command::new("fallocate")
            .arg(format!("-l{}", room.f_bavail * room.f_frsize))
            .arg(&filler)
            .outcome();
        Command::new("dd")
            .args([
                "if=/dev/zero",
                "bs=1k",
                "oflag=append",
                "conv=fsync,notrunc",
            ])
            .arg(format!("of={}", filler.display()))
            .outcome();
        filler
    }

    pub fn used(&self) -> u64 {
        let room = rustix::fs::statvfs(&self.mount).unwrap();
        (room.f_blocks - room.f_bfree) * room.f_frsize
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        wait_until("the disk is removed", || {
            !self.mount.exists() || self.command("remove").outcome().code == Some(0)
        });
        Command::new("umount")
            .arg("--lazy")
            .arg(self.folder.path())
            .ok();
    }
}
