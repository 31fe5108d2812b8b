//! A running program and its descendants.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use parking_lot::Mutex;
use sengi_base::linux;
use sengi_engine::Keeper;
use sengi_proto::JobId;

use super::cgroups::Controller;
use super::isolation::Enclosure;

/// They are killed when this is dropped, or when the TaskTracker dies.
pub struct ProcessTree {
    keeper: Arc<Keeper>,
    keeper_pid: u32,
    /// Present in secure mode.
    enclosure: Option<Enclosure>,
    /// The one that it serves, or last served.
    job: Mutex<JobId>,
}

impl ProcessTree {
    pub(super) fn new(
        keeper: Keeper,
        keeper_pid: u32,
        enclosure: Option<Enclosure>,
        job: JobId,
    ) -> Self {
        Self {
            keeper: Arc::new(keeper),
            keeper_pid,
            enclosure,
            job: Mutex::new(job),
        }
    }

    pub fn job(&self) -> JobId {
        *self.job.lock()
    }

    pub fn set_job(&self, job: JobId) {
        *self.job.lock() = job;
    }

    pub fn temporary_folder(&self) -> Option<PathBuf> {
        self.enclosure.as_ref().map(Enclosure::temporary)
    }
}

/// All of these block.
impl ProcessTree {
    /// Kills them all, waits until they are gone, and returns how the program ended.
    pub fn finish(&self) -> Option<ExitStatus> {
        let status = self.keeper.finish();
        if let Some(enclosure) = &self.enclosure {
            enclosure.clear();
        }
        status
    }

    /// With the program itself.
    pub fn processes(&self) -> Vec<u32> {
        linux::descendants(self.keeper_pid)
    }

    /// What they hold, if that is over the limit. Pages that a fork shares count once.
    pub fn memory_over(&self, limit: u64) -> Option<u64> {
        let processes = self.processes();
        let sum_of =
            |measure: fn(u32) -> u64| processes.iter().map(|&pid| measure(pid)).sum::<u64>();
        if sum_of(linux::resident_memory) <= limit {
            return None;
        }
        let used = sum_of(linux::proportional_memory);
        (used > limit).then_some(used)
    }

    pub fn limit_that_was_met(&self) -> Option<Controller> {
        self.enclosure.as_ref()?.cgroup.limit_that_was_met()
    }
}

impl Drop for ProcessTree {
    /// An enclosure must outlast the processes in it, and the runtime must not wait for those.
    fn drop(&mut self) {
        let Some(enclosure) = self.enclosure.take() else {
            return;
        };
        let keeper = self.keeper.clone();
        let clear = move || {
            keeper.finish();
            enclosure.clear();
        };
        if let Err(error) = std::thread::Builder::new().spawn(clear) {
            tracing::warn!("a task's temporary files stay until the next start: {error}");
        }
    }
}

pub fn describe_exit(status: Option<ExitStatus>) -> String {
    match status {
        Some(status) => status.to_string(),
        None => "no result".to_owned(),
    }
}
