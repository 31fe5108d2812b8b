//! Starting other processes, and ending this one on an error or an interruption.

use std::io::{self, Write};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{Error, ErrorKind, Result, text};

/// The status of a process that the shell finds killed by SIGPIPE.
const CLOSED_PIPE: u8 = 141;
const BUSY_RETRIES: u32 = 200;

/// Held from an interruption until the process ends.
static ENDING: Mutex<()> = Mutex::new(());

/// Starts a program that this process may just have written. The kernel refuses that for a moment if another child
/// was being started while the file was open.
pub fn spawn_new_program(command: &mut Command) -> io::Result<Child> {
    for _ in 0..BUSY_RETRIES {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(5))
            }
            started => return started,
        }
    }
    command.spawn()
}

/// Has `clean_up` run if the process is interrupted. The process then ends as the signal would have ended it.
pub fn on_interrupt(clean_up: impl FnOnce() + Send + 'static) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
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

pub fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text::one_line(line));
}

/// Reports an error in one line. A closed pipe is no news to the user.
pub fn fail(program: &str, error: &Error) -> ExitCode {
    yield_to_interrupt();
    if error.kind() == ErrorKind::BrokenPipe {
        return ExitCode::from(CLOSED_PIPE);
    }
    note(&format!("{program}: {error}"));
    ExitCode::FAILURE
}
