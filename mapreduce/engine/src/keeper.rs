//! The keeper: a small process that starts a task's program, and sees to it that nothing of the
//! task is left behind.
//!
//! Killing a process group is not enough, since `setsid`, `timeout` and daemons leave theirs. So
//! the keeper is a subreaper: the kernel makes it the parent of each orphan below it, and all that
//! the program starts stays among its descendants. It talks to its owner, a TaskTracker or a local
//! job, over the socket that is its stdin:
//!
//! | From   | What                                                                               |
//! |--------|------------------------------------------------------------------------------------|
//! | Owner  | The descriptor for the program's stdin. Its stdout and stderr are the keeper's own |
//! | Keeper | 0 once the program has started, or else the error's number                         |
//! | Keeper | The program's wait status, when it ends                                            |
//! | Owner  | The end of the stream, which the kernel also sends if the owner is killed          |
//! | Keeper | The end of the stream, once it has killed and reaped all its descendants           |
//!
//! The program needs to know nothing of this, so it may have been built against any release.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use sengi_base::{linux, process};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// The first argument with which the `sengi` program becomes a keeper.
pub const KEEPER_ARGUMENT: &str = "--sengi-keeper";

/// How a keeper starts its program.
#[derive(Default, Serialize, Deserialize)]
pub struct KeeperOptions {
    /// What the program is called in a list of processes, if not by its path.
    pub name: Option<String>,
    pub leads_group: bool,
}

/// The owner's end. Dropping it ends the program and its descendants too, but does not wait for
/// that.
pub struct Keeper {
    control: UnixStream,
}

impl Keeper {
    /// A command for [`Self::start`]. Its further arguments, environment, folder, stdout and stderr
    /// are the program's.
    pub fn command(program: &OsStr, options: &KeeperOptions) -> io::Result<Command> {
        let mut command = Command::new(linux::own_executable());
        command
            .arg0("sengi-keeper")
            .arg(KEEPER_ARGUMENT)
            .arg(serde_json::to_string(options)?)
            .arg(program);
        Ok(command)
    }

    /// Also returns the keeper's process, which the caller reaps. An error is that of starting the
    /// program.
    pub fn start(mut command: Command, stdin: OwnedFd) -> io::Result<(Self, Child)> {
        let (control, theirs) = UnixStream::pair()?;
        linux::send_descriptor(&control, Some(stdin.as_fd()))?;
        drop(stdin);
        let mut process = command.stdin(OwnedFd::from(theirs)).spawn()?;
        // The command holds copies of the keeper's descriptors, which would hide its end.
        drop(command);
        let keeper = Self { control };
        let error = match keeper.read_number() {
            Ok(0) => return Ok((keeper, process)),
            Ok(number) => io::Error::from_raw_os_error(number),
            Err(error) => error,
        };
        drop(keeper);
        let _ = process.wait();
        Err(error)
    }

    fn read_number(&self) -> io::Result<i32> {
        let mut bytes = [0; 4];
        (&self.control)
            .read_exact(&mut bytes)
            .map_err(|_| io::Error::other("the task's keeper was killed"))?;
        Ok(i32::from_le_bytes(bytes))
    }

    /// Waits for the program's own end.
    pub fn wait(&self) -> io::Result<ExitStatus> {
        self.read_number().map(ExitStatus::from_raw)
    }

    /// Kills all that is left, and waits until it is gone. Returns how the program ended, unless
    /// [`Self::wait`] has.
    pub fn finish(&self) -> Option<ExitStatus> {
        let _ = self.control.shutdown(Shutdown::Write);
        let status = self.wait().ok();
        let _ = io::copy(&mut &self.control, &mut io::sink());
        status
    }
}

/// The whole `main` of a keeper. `arguments` are those after [`KEEPER_ARGUMENT`].
pub fn run_keeper(arguments: &[OsString]) -> ExitCode {
    let outcome = keep(arguments);
    process::kill_descendants(&[]);
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    process::note(&format!(
        "{KEEPER_ARGUMENT} is for sengi's own use: {error}"
    ));
    ExitCode::FAILURE
}

/// A failure means that the owner is gone, which the listening thread deals with.
fn tell_owner(mut control: &UnixStream, number: i32) {
    let _ = control.write_all(&number.to_le_bytes());
}

/// Returns when it is time to kill what is left.
fn keep(arguments: &[OsString]) -> io::Result<()> {
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Some(stdin) = linux::receive_descriptor(&control)? else {
        return Err(io::Error::other("no descriptor was sent"));
    };
    linux::adopt_orphans()?;
    let mut heeded = linux::without_ignored(&[SIGTERM, SIGINT, SIGHUP]);
    heeded.push(SIGCHLD);
    let mut signals = Signals::new(heeded)?;
    let program = match start_program(arguments, stdin) {
        Ok(program) => Pid::from_child(&program),
        Err(error) => {
            tell_owner(
                &control,
                error.raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()),
            );
            return Ok(());
        }
    };
    tell_owner(&control, 0);

    // Whoever reads the program's output must see it end when the program's side is closed.
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;

    let signal_loop = signals.handle();
    std::thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        signal_loop.close();
    })?;

    let mut is_running = true;
    for signal in signals.forever() {
        if signal != SIGCHLD {
            break;
        }
        while let Ok(Some((child, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if is_running && child == program {
                tell_owner(&control, status.as_raw());
                is_running = false;
            }
        }
    }
    if is_running {
        let _ = rustix::process::kill_process_group(program, Signal::KILL);
        rustix::process::kill_process(program, Signal::KILL)?;
        if let Some((_, status)) = rustix::process::waitpid(Some(program), WaitOptions::empty())? {
            tell_owner(&control, status.as_raw());
        }
    }
    Ok(())
}

fn start_program(arguments: &[OsString], stdin: OwnedFd) -> io::Result<Child> {
    let [options, program, program_arguments @ ..] = arguments else {
        return Err(Errno::INVAL.into());
    };
    let options: KeeperOptions = serde_json::from_slice(options.as_encoded_bytes())?;
    let mut command = Command::new(program);
    command.args(program_arguments).stdin(stdin);
    if let Some(name) = options.name {
        command.arg0(name);
    }
    if options.leads_group {
        command.process_group(0);
    }
    process::spawn_new_program(&mut command)
}
