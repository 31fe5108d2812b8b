//! Talking to a command: lines go to its stdin, and come from its stdout and stderr. One thread
//! does all three.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sengi_base::settings::{Configure, EXIT_IS_FAILURE, LINE_LIMIT, REPORTER_PREFIX};
use sengi_base::{linux, text};

use super::output::{BATCH, CommandOutput, LONG_LINE, is_transient};
use super::process::CommandProcess;
use crate::{Result, Task};

/// A longer line of stderr is no order to the reporter, and goes to the log in pieces.
const LONGEST_NOTE: usize = 1 << 20;
const STOP_CHECK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

/// Well under the time in which a command fills its pipe by small writes.
const GATHERING: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 1_000_000,
};

/// Widens a pipe, and makes it non-blocking.
fn prepare(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Option<File>> {
    let Some(pipe) = pipe else {
        return Ok(None);
    };
    let pipe: OwnedFd = pipe.into();
    linux::widen_pipe(&pipe, BATCH);
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(Some(File::from(pipe)))
}

/// Takes `GROUP,NAME,AMOUNT`.
fn parse_counter(text: &str) -> Option<(&str, &str, i64)> {
    let fields: Vec<_> = text.trim().split(',').collect();
    let [group, name, amount] = fields[..] else {
        return None;
    };
    Some((group, name, amount.trim().parse().ok()?))
}

/// Acts on a line of stderr, or passes it to the task's log.
fn note(task: &Task, line: &[u8]) {
    let decoded = String::from_utf8_lossy(line);
    let order = decoded.strip_prefix(task.settings().verbatim(&REPORTER_PREFIX));
    let Some((kind, argument)) = order.and_then(|order| order.split_once(':')) else {
        let _ = io::stderr().write_all(&[line, b"\n"].concat());
        return;
    };
    if kind == "status" {
        task.set_status(argument.trim());
    } else if kind == "counter"
        && let Some((group, name, amount)) = parse_counter(argument)
    {
        task.counter(group, name).add(amount);
    } else {
        tracing::warn!(
            "cannot parse the reporter line {:?}",
            text::abridge(&decoded, 300)
        );
    }
}

/// How long [`Pipe::pump`] goes on.
#[derive(Clone, Copy, PartialEq)]
enum Until {
    InputIsSent,
    /// Stdin is closed once the input is sent, and stdout and stderr are read to their ends.
    OutputEnds,
}

pub struct Pipe {
    /// Such as "the mapper cat".
    name: String,
    process: CommandProcess,
    /// Absent once it is closed, or the command has stopped reading.
    stdin: Option<File>,
    stdout: CommandOutput,
    stderr: CommandOutput,
    pending: Vec<u8>,
    task: Task,
}

impl Pipe {
    pub fn new(name: String, mut process: CommandProcess, task: &Task) -> Result<Self> {
        let stdout = CommandOutput::new(
            prepare(process.child.stdout.take())?,
            task.setting(&LINE_LIMIT),
        );
        let stderr = CommandOutput::new(prepare(process.child.stderr.take())?, u64::MAX);
        Ok(Self {
            name,
            stdin: prepare(process.stdin.take())?,
            process,
            stdout,
            stderr,
            pending: Vec::new(),
            task: task.clone(),
        })
    }

    /// Gives the command more input. Whatever lines it has written meanwhile go to `each`.
    #[inline]
    pub fn send(&mut self, parts: &[&[u8]], each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if length > BATCH {
            return self.send_in_pieces(parts, length, each);
        }
        for part in parts {
            self.pending.extend_from_slice(part);
        }
        if self.pending.len() >= BATCH / 2 {
            self.pump(Until::InputIsSent, each)
        } else {
            Ok(())
        }
    }

    /// Sends a large record without making a copy of it.
    #[cold]
    fn send_in_pieces(
        &mut self,
        parts: &[&[u8]],
        length: usize,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if length > LONG_LINE {
            self.stdout.start_spooling(&self.task)?;
        }
        for piece in parts.iter().flat_map(|part| part.chunks(BATCH)) {
            self.pending.extend_from_slice(piece);
            self.pump(Until::InputIsSent, &mut each)?;
        }
        Ok(())
    }

    /// Returns whether anything happened.
    fn read_stdout(&mut self, each: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let has_moved = self.stdout.read(each)?;
        if self.stdout.unfinished_length() > LONG_LINE {
            self.stdout.start_spooling(&self.task)?;
        }
        Ok(has_moved)
    }

    /// Returns whether anything happened.
    fn read_stderr(&mut self) -> Result<bool> {
        let has_moved = self.stderr.read(|line| {
            note(&self.task, line);
            Ok(())
        })?;
        if self.stderr.unfinished_length() > LONGEST_NOTE {
            let _ = io::stderr().write_all(self.stderr.take_unfinished());
        }
        Ok(has_moved)
    }

    /// Writes what stdin takes of the pending input after `sent`. Returns whether anything
    /// happened.
    fn write_stdin(&mut self, sent: &mut usize) -> Result<bool> {
        let Some(stdin) = &mut self.stdin else {
            return Ok(false);
        };
        match stdin.write(&self.pending[*sent..]) {
            Ok(count) => *sent += count,
            // A command such as `head` need not read all its input.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.stdin = None,
            Err(error) if is_transient(&error) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// Serves all three pipes in turn, so that a command which is stuck on a full one is always
    /// freed.
    #[inline(never)]
    fn pump(&mut self, until: Until, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut sent = 0;
        loop {
            self.task.check_not_stopped()?;
            let mut has_moved = self.write_stdin(&mut sent)?;
            has_moved |= self.read_stdout(&mut each)?;
            has_moved |= self.read_stderr()?;
            if sent == self.pending.len() || self.stdin.is_none() {
                if until == Until::InputIsSent {
                    break;
                }
                self.stdin = None;
                if self.stdout.pipe.is_none() && self.stderr.pipe.is_none() {
                    break;
                }
            }
            if has_moved {
                self.task.keep_alive();
            }
            if self.stdout.has_trickled() {
                self.wait_while_output_gathers()?;
            } else if !has_moved {
                self.wait()?;
            }
        }
        self.pending.clear();
        Ok(())
    }

    fn wait(&self) -> io::Result<()> {
        self.wait_for(PollFlags::IN, STOP_CHECK)
    }

    /// A command that writes each line by itself, as Python does with `PYTHONUNBUFFERED`, would spend
    /// most of its time on waking this thread. The end of its output is still noticed at once.
    fn wait_while_output_gathers(&self) -> io::Result<()> {
        self.wait_for(PollFlags::empty(), GATHERING)
    }

    fn wait_for(&self, from_stdout: PollFlags, limit: Timespec) -> io::Result<()> {
        let pipes = [
            (&self.stdin, PollFlags::OUT),
            (&self.stdout.pipe, from_stdout),
            (&self.stderr.pipe, PollFlags::IN),
        ];
        let mut open: Vec<_> = pipes
            .iter()
            .filter_map(|(pipe, flags)| Some(PollFd::new(pipe.as_ref()?, *flags)))
            .collect();
        match poll(&mut open, Some(&limit)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Ends the input, takes the rest of the output, and checks how the command ended.
    pub fn finish(mut self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.pump(Until::OutputEnds, &mut each)?;
        let status = self.process.wait()?;
        if status.success() || !self.task.setting(&EXIT_IS_FAILURE) {
            return self.stdout.read_spool(&self.task, each);
        }
        // Scripts and people search for Hadoop's words, in which a signal counts as it does in a
        // shell.
        let code = status
            .code()
            .unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        Err(format!("{}: subprocess failed with code {code}", self.name).into())
    }
}
