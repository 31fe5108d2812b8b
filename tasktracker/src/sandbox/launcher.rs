//! The launcher: what a keeper starts in secure mode. It gives up the TaskTracker's rights, and then
//! becomes the task's program.
//!
//! It is this program, started afresh, so it has one thread and may do anything between its start and
//! its `exec`. The keeper stays outside of all that it sets up, where the task can neither kill it nor
//! starve it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::process::{Gid, Uid};
use rustix::thread::UnshareFlags;
use sengi_base::{Context, Error, Result, fail, linux, process};
use serde::{Deserialize, Serialize};

/// The first argument with which the `sengi` program becomes a launcher.
pub const LAUNCHER_ARGUMENT: &str = "--sengi-launcher";
/// What a task's program is called in a list of processes.
pub const TASK_NAME: &str = "sengi-task";
pub const CANNOT_START: &str =
    "cannot start the job's program, which must be built for this node's platform";

const SHARED_MEMORY: &str = "/dev/shm";
/// The host's folders that any account may write to, and of which a task has its own.
pub const PRIVATE_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", SHARED_MEMORY];
pub const ACCOUNTS_FILE: &str = "/etc/passwd";

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// The `cgroup.procs` of each group to join.
    pub cgroups: Vec<PathBuf>,
    pub mounts: Option<Mounts>,
    /// The user and group ids to switch to.
    pub account: Option<(u32, u32)>,
}

#[derive(Serialize, Deserialize)]
pub struct Mounts {
    /// Becomes `/tmp` and `/var/tmp`. No task may be able to reach it yet.
    pub temporary: PathBuf,
    /// Whether `/dev/shm` is in memory, which only a cgroup counts. Otherwise it is `temporary` too.
    pub has_shared_memory: bool,
    /// What lies in the host's own such folders, and stays in sight. None lies in another.
    pub kept: Vec<PathBuf>,
    /// Takes the place of the host's list of accounts.
    pub accounts: Option<PathBuf>,
    /// Whether `/proc` leaves out other accounts' processes.
    pub hides_processes: bool,
}

impl Plan {
    /// Those that come before the program and its own.
    pub fn arguments(&self) -> Result<[String; 2]> {
        let plan = serde_json::to_string(self).map_err(Error::other)?;
        Ok([LAUNCHER_ARGUMENT.to_owned(), plan])
    }

    /// Finds out whether the host allows it.
    pub fn rehearse(&self) -> Result<()> {
        let outcome = Command::new(linux::own_executable())
            .args(self.arguments()?)
            .output()?;
        if !outcome.status.success() {
            let cause = String::from_utf8_lossy(&outcome.stderr);
            fail!(
                Unsupported,
                "{}",
                cause.trim().trim_start_matches("sengi: ")
            );
        }
        Ok(())
    }

    fn carry_out(&self) -> Result<()> {
        // Otherwise the task would have the TaskTracker's terminal, and could send SIGCONT to any other.
        rustix::process::setsid().map_err(io::Error::from)?;
        for file in &self.cgroups {
            fs::write(file, std::process::id().to_string()).context(file.display())?;
        }
        if let Some(mounts) = &self.mounts {
            mounts.make().context("cannot make mounts")?;
        }
        rustix::thread::set_no_new_privs(true).map_err(io::Error::from)?;
        if let Some((uid, gid)) = self.account {
            switch_account(uid, gid).context(format!("cannot switch to the id {uid}"))?;
        }
        Ok(())
    }
}

impl Mounts {
    fn make(&self) -> io::Result<()> {
        #[expect(deprecated, reason = "it is unsafe only with the flag for descriptors")]
        rustix::thread::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC)?;
        // The host's later mounts come in, and none of these go out.
        rustix::mount::mount_change(
            "/",
            MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
        )?;
        if let Some(accounts) = &self.accounts {
            rustix::mount::mount_bind(accounts, ACCOUNTS_FILE)?;
        }

        // These are opened first, since the mounts may hide their paths.
        let temporary = pin(&self.temporary)?;
        let mut kept = Vec::new();
        for path in &self.kept {
            if let Ok(source) = pin(path) {
                kept.push((path, source));
            }
        }
        for folder in PRIVATE_FOLDERS {
            if folder == SHARED_MEMORY && self.has_shared_memory && Path::new(folder).is_dir() {
                rustix::mount::mount(
                    "tmpfs",
                    folder,
                    "tmpfs",
                    MountFlags::NOSUID | MountFlags::NODEV,
                    None,
                )?;
            } else if Path::new(folder).is_dir() {
                rustix::mount::mount_bind(linux::path_through(&temporary), folder)?;
            }
        }
        for (path, source) in kept {
            make_mount_point(path, &source)?;
            rustix::mount::mount_bind_recursive(linux::path_through(&source), path)?;
        }

        if self.hides_processes {
            // A kernel that would apply this to the host's own `/proc` too does not know the word.
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            rustix::mount::mount("proc", "/proc", "proc", flags, c"hidepid=invisible")?;
        }
        Ok(())
    }
}

fn pin(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn make_mount_point(path: &Path, source: &File) -> io::Result<()> {
    if source.metadata()?.is_dir() {
        return fs::create_dir_all(path);
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    if !path.exists() {
        File::create_new(path)?;
    }
    Ok(())
}

fn switch_account(uid: u32, gid: u32) -> io::Result<()> {
    let uid = Uid::from_raw(uid);
    let gid = Gid::from_raw(gid);
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
}

/// The whole `main` of a launcher. `arguments` are those after [`LAUNCHER_ARGUMENT`].
pub fn run_launcher(arguments: &[OsString]) -> ExitCode {
    match launch(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => process::fail("sengi", &error),
    }
}

fn launch(arguments: &[OsString]) -> Result<()> {
    let Some((plan, command_line)) = arguments.split_first() else {
        fail!(InvalidInput, "{LAUNCHER_ARGUMENT} is for TaskTrackers");
    };
    let plan: Plan = serde_json::from_slice(plan.as_encoded_bytes()).map_err(Error::other)?;
    plan.carry_out()?;
    // A rehearsal has no program.
    if let [program, arguments @ ..] = command_line {
        let mut command = Command::new(program);
        command.arg0(TASK_NAME).args(arguments);
        process::become_new_program(&mut command).context(CANNOT_START)?;
    }
    Ok(())
}
