//! An attempt's log: all that its processes write to stdout and stderr, up to a limit.
//!
//! Tasks never open a log. A task process writes to a pipe, and while it runs an attempt, the
//! TaskTracker copies from the pipe to that attempt's [files](stored). So the limit holds for any
//! program, and the folder of logs can be closed to tasks.

mod stored;

use std::io::{self, PipeReader};
use std::sync::Arc;

use rustix::io::Errno;
use sengi_base::Result;
use sengi_server::daemon;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub use self::stored::{LogReader, LogWriter};

/// What a task process is told to open as the log of each attempt: the pipe that it already has.
pub const LOG_PATH_FOR_TASKS: &str = "/proc/self/fd/2";
const READ_SIZE: usize = 64 << 10;

/// The TaskTracker's end of a process's stdout and stderr.
#[derive(Clone)]
pub struct OutputPipe(Arc<pipe::Receiver>);

impl OutputPipe {
    pub fn new(pipe: PipeReader) -> io::Result<Self> {
        let receiver = pipe::Receiver::from_owned_fd(pipe.into())?;
        Ok(Self(Arc::new(receiver)))
    }

    /// Takes what is in the pipe now, even if the runtime has not yet noticed it.
    fn take_waiting(&self) -> io::Result<Vec<u8>> {
        let waiting = rustix::io::ioctl_fionread(&self.0)?;
        let mut bytes = vec![0; waiting as usize];
        let count = match rustix::io::read(&self.0, &mut bytes[..]) {
            Err(Errno::AGAIN) => 0,
            count => count?,
        };
        bytes.truncate(count);
        Ok(bytes)
    }

    /// Waits for some bytes. There are none once every writer has gone. Nothing is lost if the wait
    /// is cancelled.
    async fn next_bytes(&self) -> io::Result<Vec<u8>> {
        loop {
            self.0.readable().await?;
            let mut bytes = Vec::with_capacity(READ_SIZE);
            match self.0.try_read_buf(&mut bytes) {
                Ok(_) => return Ok(bytes),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Copies from a process's pipe to one attempt's log.
pub struct LogCopier {
    /// Dropping it ends the copying.
    stop: oneshot::Sender<()>,
    copying: JoinHandle<Result<()>>,
}

impl LogCopier {
    pub fn start(output: OutputPipe, log: LogWriter) -> Self {
        let (stop, stopped) = oneshot::channel();
        Self {
            stop,
            copying: tokio::spawn(copy(output, log, stopped)),
        }
    }

    /// Returns once the log holds all that was written before this call.
    pub async fn finish(self) {
        drop(self.stop);
        if let Ok(Err(error)) = self.copying.await {
            tracing::warn!("cannot read a task's output: {error}");
        }
    }
}

async fn copy(
    output: OutputPipe,
    mut log: LogWriter,
    mut stopped: oneshot::Receiver<()>,
) -> Result<()> {
    loop {
        let (bytes, is_last) = tokio::select! {
            biased;
            _ = &mut stopped => (output.take_waiting()?, true),
            bytes = output.next_bytes() => (bytes?, false),
        };
        if bytes.is_empty() {
            return Ok(());
        }
        log = daemon::unblock(move || {
            log.append(&bytes);
            Ok(log)
        })
        .await?;
        if is_last {
            return Ok(());
        }
    }
}
