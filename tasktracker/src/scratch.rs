//! The limit on the disk space that one job holds on this node.
//!
//! Few file systems have a quota for a folder, so the space is measured, about once a second. It is that
//! of the job's folder, its processes' temporary folders, and the deleted files that they keep open. While
//! it is over the limit, the job's attempts here fail, which frees most of it.

use std::collections::HashSet;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::path::Arg;
use sengi_base::settings::SCRATCH_LIMIT;
use sengi_base::{Context, Error, Result, fail};
use sengi_proto::JobId;
use tokio::sync::watch;

use crate::jobs::Jobs;
use crate::node::Node;

const INTERVAL: Duration = Duration::from_secs(1);
/// A job that has been purged is not measured again.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// With very many files, it rests this many times as long as it has worked.
const REST: u32 = 4;
/// Each level takes a descriptor and a stack frame.
const DEEPEST: usize = 128;
const BLOCK_SIZE: u64 = 512;

/// What the latest measurement of one job has found.
pub struct Verdict(watch::Sender<Result<()>>);

impl Default for Verdict {
    fn default() -> Self {
        Self(watch::Sender::new(Ok(())))
    }
}

impl Verdict {
    pub fn check(&self) -> Result<()> {
        self.0.borrow().clone()
    }

    /// For a new attempt. The one before it may have freed the space by failing.
    pub async fn check_afresh(&self) -> Result<()> {
        let mut verdicts = self.0.subscribe();
        if self.check().is_err() {
            let _ = tokio::time::timeout(LONGEST_WAIT, verdicts.changed()).await;
        }
        self.check()
    }

    pub async fn wait_for_excess(&self) -> Error {
        let mut verdicts = self.0.subscribe();
        loop {
            if let Err(excess) = self.check() {
                return excess;
            }
            verdicts.changed().await.expect("this holds the sender");
        }
    }
}

pub fn start_watching(node: Arc<Node>, jobs: Arc<Jobs>) -> Result<()> {
    let root = node.folders.root();
    let disk = rustix::fs::statvfs(root)
        .map_err(std::io::Error::from)
        .context(root.display())?;
    let limit = node
        .config
        .scratch_limit
        .unwrap_or(disk.f_blocks * disk.f_frsize / 2);
    let device = root.metadata().context(root.display())?.dev();
    std::thread::spawn(move || {
        loop {
            let started = Instant::now();
            for (id, job) in jobs.all() {
                let verdict = check(&node, id, device, limit);
                job.scratch().0.send_modify(|latest| *latest = verdict);
            }
            std::thread::sleep(INTERVAL.max(REST * started.elapsed()));
        }
    });
    Ok(())
}

fn check(node: &Node, job: JobId, device: u64, limit: u64) -> Result<()> {
    let mut usage = Usage::default();
    usage.add_tree(&node.folders.job(job))?;
    for tree in node.sandbox.trees_of(job) {
        if let Some(temporary) = tree.temporary_folder() {
            usage.add_tree(&temporary)?;
        }
        for process in tree.processes() {
            usage.add_deleted_files(process, device);
        }
    }
    if usage.bytes > limit {
        fail!(
            Other,
            "its job held {} MiB of scratch space on {}, over the {} MiB that {} allows",
            usage.bytes >> 20,
            node.info.node,
            limit >> 20,
            SCRATCH_LIMIT.name
        );
    }
    Ok(())
}

#[derive(Default)]
struct Usage {
    bytes: u64,
    /// The inodes that could be met twice.
    seen: HashSet<u64>,
}

impl Usage {
    fn add_tree(&mut self, path: &Path) -> Result<()> {
        match open_folder(CWD, path) {
            Some(folder) => self.add_folder(&folder, 0),
            None => Ok(()),
        }
    }

    /// Tasks change the tree meanwhile, so whatever has gone is passed over, and no link is followed.
    fn add_folder(&mut self, folder: &OwnedFd, depth: usize) -> Result<()> {
        if depth > DEEPEST {
            fail!(
                Other,
                "its job's scratch space cannot be measured, since it is over {DEEPEST} folders deep"
            );
        }
        for entry in Dir::read_from(folder)
            .into_iter()
            .flatten()
            .map_while(|entry| entry.ok())
        {
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let Ok(status) = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            if status.st_nlink == 1 || self.seen.insert(status.st_ino) {
                self.bytes += status.st_blocks as u64 * BLOCK_SIZE;
            }
            if FileType::from_raw_mode(status.st_mode).is_dir()
                && let Some(inner) = open_folder(folder, name)
            {
                self.add_folder(&inner, depth + 1)?;
            }
        }
        Ok(())
    }

    fn add_deleted_files(&mut self, process: u32, device: u64) {
        let descriptors = fs::read_dir(format!("/proc/{process}/fd"));
        for descriptor in descriptors.into_iter().flatten().flatten() {
            if let Ok(file) = descriptor.path().metadata()
                && file.nlink() == 0
                && file.dev() == device
                && self.seen.insert(file.ino())
            {
                self.bytes += file.blocks() * BLOCK_SIZE;
            }
        }
    }
}

fn open_folder(parent: impl AsFd, name: impl Arg) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty()).ok()
}
