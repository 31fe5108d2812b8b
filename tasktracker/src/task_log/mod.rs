//! An attempt's log: all that its processes write to stdout and stderr, up to a limit.
//!
//! Tasks never open a log. A task process writes to a pipe, and while it runs an attempt, a thread of the TaskTracker
//! copies from the pipe to that attempt's [files](stored). So the limit holds for any program, and the folder of
//! logs can be closed to tasks.

mod stored;

use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use sengi_common::settings::{Configure, TASK_LOG_LIMIT_KB};
use sengi_common::{Result, Settings};
use tokio::sync::oneshot;

pub use self::stored::{LogReader, LogWriter};

/// What a task process is told to open as the log of each attempt: the pipe that it already has.
pub const LOG_PATH_FOR_TASKS: &str = "/proc/self/fd/2";
const BUFFER_SIZE: usize = 64 << 10;

/// The most bytes that are kept of one attempt's log. A job may lower the TaskTracker's limit, and not raise it.
pub fn size_limit(tracker: &Settings, job: &Settings) -> u64 {
    let limit_in = |settings: &Settings| match settings.get(&TASK_LOG_LIMIT_KB) {
        0 => u64::MAX,
        kibibytes => u64::from(kibibytes) << 10,
    };
    if job.text(TASK_LOG_LIMIT_KB.name).is_none() {
        return limit_in(tracker);
    }
    limit_in(tracker).min(limit_in(job))
}

/// The thread that copies from a process's pipe to one attempt's log.
pub struct LogCopier {
    /// Closing it asks the thread to stop.
    stop: PipeWriter,
    stopped: oneshot::Receiver<()>,
}

impl LogCopier {
    pub fn start(output: Arc<PipeReader>, mut log: LogWriter) -> Result<Self> {
        let (stop_signal, stop) = io::pipe()?;
        let (announce_stop, stopped) = oneshot::channel();
        std::thread::Builder::new().name("task-log".to_owned()).spawn(move || {
            if let Err(error) = copy(&output, &stop_signal, &mut log) {
                tracing::warn!("cannot read a task's output: {error}");
            }
            let _ = announce_stop.send(());
        })?;
        Ok(Self { stop, stopped })
    }

    /// Returns once the log holds all that was written before this call.
    pub async fn finish(self) {
        drop(self.stop);
        let _ = self.stopped.await;
    }
}

fn copy(mut output: &PipeReader, stop_signal: &PipeReader, log: &mut LogWriter) -> io::Result<()> {
    let mut buffer = Vec::new();
    loop {
        let mut watched = [PollFd::new(output, PollFlags::IN), PollFd::new(stop_signal, PollFlags::IN)];
        match poll(&mut watched, None) {
            Err(Errno::INTR) => continue,
            outcome => outcome?,
        };
        let is_last_round = watched[0].revents().contains(PollFlags::HUP) || !watched[1].revents().is_empty();
        // Only what is there now, since a process that goes on writing must not hold up the stop.
        let mut waiting = rustix::io::ioctl_fionread(output)? as usize;
        while waiting > 0 {
            buffer.resize(waiting.min(BUFFER_SIZE), 0);
            let count = match output.read(&mut buffer) {
                Ok(count) if count > 0 => count,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => break,
            };
            log.append(&buffer[..count]);
            waiting -= count;
        }
        if is_last_round {
            return Ok(());
        }
    }
}
