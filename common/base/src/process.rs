//! Starting other processes, and ending this one on an error or an interruption.

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{Error, ErrorKind, Result, linux, text};

/// The status of a process that the shell finds killed by SIGPIPE.
const CLOSED_PIPE: u8 = 141;
const BUSY_RETRIES: u32 = 200;

/// Held from an interruption until the process ends.
static ENDING: Mutex<()> = Mutex::new(());

/// Starts a program that this process may just have written. The kernel refuses that for a moment
/// if another child was being started while the file was open.
pub fn spawn_new_program(command: &mut Command) -> io::Result<Child> {
    retry_while_busy(|| command.spawn())
}

/// As [`spawn_new_program`], in place of this process.
pub fn become_new_program(command: &mut Command) -> io::Result<Infallible> {
    retry_while_busy(|| Err(command.exec()))
}

fn retry_while_busy<T>(mut start: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..BUSY_RETRIES {
        match start() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(5))
            }
            started => return started,
        }
    }
    start()
}

/// Kills and reaps all descendants of this process, apart from the `spared` children and theirs.
///
/// Only children are signalled, since the id of a child cannot pass to another process before it is
/// reaped. Their orphans become children in turn, until none is left.
pub fn kill_descendants(spared: &[u32]) {
    let _ = linux::adopt_orphans();
    loop {
        let mut killed = Vec::new();
        for child in linux::children(std::process::id()) {
            if !spared.contains(&child)
                && let Some(pid) = Pid::from_raw(child as i32)
                && is_own_child(pid)
                && rustix::process::kill_process(pid, Signal::KILL).is_ok()
            {
                killed.push(pid);
            }
        }
        if killed.is_empty() {
            return;
        }
        for pid in killed {
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        }
    }
}

/// The ids in `/proc` mean other processes if it was mounted for another PID namespace.
fn is_own_child(pid: Pid) -> bool {
    let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::Pid(pid), only_look).is_ok()
}

/// Has `clean_up` run if the process is interrupted. The process then ends as the signal would have
/// ended it.
pub fn on_interrupt(clean_up: impl FnOnce() + Send + 'static) -> Result<()> {
    on_signals(&[SIGINT, SIGTERM, SIGHUP], clean_up)
}

/// As [`on_interrupt`], for Ctrl-C alone. It does nothing in a process that ignores or handles that.
pub fn on_ctrl_c(last_words: impl FnOnce() + Send + 'static) -> Result<()> {
    if linux::is_caught(SIGINT) {
        return Ok(());
    }
    on_signals(&[SIGINT], last_words)
}

fn on_signals(signals: &[i32], clean_up: impl FnOnce() + Send + 'static) -> Result<()> {
    let heeded = linux::without_ignored(signals);
    let mut signals = signal_hook::iterator::Signals::new(heeded)?;
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            let _ending = ENDING.lock();
            clean_up();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

/// Does not return after an interruption, so that the errors which that causes are not reported.
fn yield_to_interrupt() {
    drop(ENDING.lock());
}

/// Writes one line to stderr. Unlike `eprintln!`, it does not panic if that fails.
pub fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text::one_line(line));
}

/// Reports an error in one line. A closed pipe, as after `| head`, is not reported.
pub fn fail(program: &str, error: &Error) -> ExitCode {
    yield_to_interrupt();
    if error.kind() == ErrorKind::BrokenPipe {
        return ExitCode::from(CLOSED_PIPE);
    }
    note(&format!("{program}: {error}"));
    ExitCode::FAILURE
}
