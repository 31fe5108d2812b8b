//! A TaskTracker's local files. Only logs outlive the process.
//!
//! In secure mode, a task can reach the folders of its own user's jobs and the copy of the cluster's
//! certificate, and nothing else.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::Mode;
use sengi_base::lock::{FolderLock, LOCK_FILE};
use sengi_base::{Context, Result};
use sengi_net::security::{AUTHORITY_FILE, Security};
use sengi_proto::{AttemptId, JobId};

use crate::removal::remove;
use crate::sandbox::is_open_to_all;

/// How long a shipped file stays in the cache after its last use.
const CACHE_RETENTION: Duration = Duration::from_secs(3600);

pub struct Folders {
    root: PathBuf,
}

/// For a folder that tasks cannot enter, as in root's home: a temporary one, which a link
/// remembers.
fn elsewhere(folder: &Path) -> Result<PathBuf> {
    let link = folder.join("elsewhere");
    if let Ok(known) = link.read_link()
        && let Ok(metadata) = known.symlink_metadata()
        && metadata.is_dir()
        && metadata.uid() == 0
    {
        return Ok(known);
    }
    let made = tempfile::Builder::new()
        .prefix("sengi-tasks-")
        .permissions(fs::Permissions::from_mode(0o755))
        .tempdir()?
        .keep();
    tracing::warn!(
        "tasks cannot reach {}, and work in {}",
        folder.display(),
        made.display()
    );
    remove(&link);
    symlink(&made, &link).context(link.display())?;
    Ok(made)
}

/// Leaves a stopped TaskTracker's folder as sengi 0.1.0 needs it, whose tasks open their logs by name.
/// Returns whether it is a TaskTracker's.
pub fn roll_back(folder: &Path) -> Result<bool> {
    let _lock = FolderLock::acquire(folder)?;
    let mut is_a_tasktrackers = false;
    for root in [folder.to_owned(), folder.join("elsewhere")] {
        if root.join("cache").exists() {
            let logs = root.join("logs");
            fs::set_permissions(&logs, fs::Permissions::from_mode(0o711))
                .context(logs.display())?;
            is_a_tasktrackers = true;
        }
    }
    Ok(is_a_tasktrackers)
}

impl Folders {
    pub fn open(folder: &Path, security: &Security) -> Result<Self> {
        let mut root = folder.canonicalize().context(folder.display())?;
        if security.is_secure() && rustix::process::geteuid().is_root() {
            // Tasks must be able to enter the TaskTracker's folders, and must not be able to put links
            // into them.
            rustix::process::umask(Mode::from_raw_mode(0o022));
            if !is_open_to_all(&root) {
                root = elsewhere(&root)?;
            }
        }
        let folders = Self { root };
        if let Security::Secure(keys) = security {
            let certificate = fs::read(&keys.trust.file)?;
            let copy = folders.authority();
            fs::write(&copy, certificate).context(copy.display())?;
        }
        for unlisted in [folders.root.join("jobs"), folders.processes()] {
            remove(&unlisted);
            if security.is_secure() {
                fs::create_dir_all(&unlisted).context(unlisted.display())?;
                fs::set_permissions(&unlisted, fs::Permissions::from_mode(0o711))
                    .context(unlisted.display())?;
            }
        }
        remove(&folders.cache());
        // The daemon's own logs stay in `folder` when tasks work elsewhere.
        for private in [
            folder.join("logs"),
            folders.root.join("logs"),
            folders.cache(),
        ] {
            fs::create_dir_all(&private).context(private.display())?;
            security.keep_private(&private)?;
        }
        // A task that could open the lock could hold it, and keep the next TaskTracker from
        // starting.
        let lock = folder.join(LOCK_FILE);
        if security.is_secure() {
            fs::set_permissions(&lock, fs::Permissions::from_mode(0o600))
                .context(lock.display())?;
        }
        Ok(folders)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    /// The cache is kept by user. Otherwise a file's hash would be enough to get another's file.
    pub fn cached(&self, user: &str, fingerprint: &str) -> PathBuf {
        let owner = blake3::hash(user.as_bytes());
        self.cache().join(format!("{owner}-{fingerprint}"))
    }

    /// In secure mode, holds a folder for each task process.
    pub fn processes(&self) -> PathBuf {
        self.root.join("processes")
    }

    pub fn job(&self, job: JobId) -> PathBuf {
        self.root.join("jobs").join(job.to_string())
    }

    pub fn side_files(&self, job: JobId) -> PathBuf {
        self.job(job).join("files")
    }

    /// Scratch space that a Java job's tasks share.
    pub fn shared(&self, job: JobId) -> PathBuf {
        self.job(job).join("shared")
    }

    /// Deleted when the attempt ends.
    pub fn attempt(&self, attempt: AttemptId) -> PathBuf {
        self.job(attempt.job).join(attempt.to_string())
    }

    /// The task's working folder.
    pub fn work(&self, attempt: AttemptId) -> PathBuf {
        self.attempt(attempt).join("work")
    }

    /// Where the shuffle finds a map's output, until the job is purged.
    pub fn map_output(&self, attempt: AttemptId) -> PathBuf {
        self.attempt(attempt).with_added_extension("out")
    }

    /// Where a map writes its output.
    pub fn unfinished_map_output(&self, attempt: AttemptId) -> PathBuf {
        self.attempt(attempt).join("map-output")
    }

    /// A copy of the cluster's certificate that tasks can read.
    pub fn authority(&self) -> PathBuf {
        self.root.join(AUTHORITY_FILE)
    }

    pub fn logs(&self, job: JobId) -> PathBuf {
        self.root.join("logs").join(job.to_string())
    }

    pub fn log(&self, attempt: AttemptId) -> PathBuf {
        self.logs(attempt.job).join(format!("{attempt}.log"))
    }

    /// Deletes jobs' old logs, and cached files. Jobs hold the cached files that they use by hard
    /// links.
    pub fn sweep(&self, log_retention: Duration, is_running: impl Fn(JobId) -> bool) {
        let all_logs = self.root.join("logs");
        // A job's logs age from its end, however long ago its last attempt began.
        for entry in fs::read_dir(&all_logs).into_iter().flatten().flatten() {
            if job_of(&entry.path()).is_some_and(&is_running) {
                let _ =
                    fs::File::open(entry.path()).and_then(|it| it.set_modified(SystemTime::now()));
            }
        }
        for logs in older_than(&all_logs, log_retention) {
            if job_of(&logs).is_some_and(|job| !is_running(job)) {
                remove(&logs);
            }
        }
        for cached in older_than(&self.cache(), CACHE_RETENTION) {
            remove(&cached);
        }
    }
}

/// The daemon's own log and its audit log lie among the jobs' logs, and are kept by their number.
fn job_of(logs: &Path) -> Option<JobId> {
    logs.file_name()?.to_str()?.parse().ok()
}

fn older_than(folder: &Path, limit: Duration) -> Vec<PathBuf> {
    let mut old = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let modified = entry.metadata().and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > limit)) {
            old.push(entry.path());
        }
    }
    old
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sweep_deletes_a_finished_jobs_logs_and_leaves_the_audit_log() {
        let root = tempfile::tempdir().unwrap();
        let folders = Folders {
            root: root.path().to_owned(),
        };
        let job_logs = folders.logs(JobId::default());
        let audit_log = root.path().join("logs/audit.2026-01-01.log");
        fs::create_dir_all(&job_logs).unwrap();
        fs::write(&audit_log, "").unwrap();
        let folder = fs::File::open(&job_logs).unwrap();
        folder.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        for is_running in [true, false] {
            folders.sweep(Duration::from_secs(3600), |_| is_running);
            assert!(job_logs.exists());
        }
        folders.sweep(Duration::ZERO, |_| false);
        assert!(!job_logs.exists() && audit_log.exists());
    }
}
