//! Running programs, and waiting for what they bring about.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use sengi_base::linux;

/// Long enough for a machine that runs all tests at once.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One of this package's binaries, which Cargo builds beside the folder of the running test.
pub fn program(name: &str) -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .join(name)
}

pub fn cargo() -> Command {
    outside_cargo(env!("CARGO"))
}

/// For a program that builds. Cargo describes the running test's package in the environment, and
/// ring's build script watches those variables: it and all its users would be built again.
pub fn outside_cargo(program: &str) -> Command {
    let mut command = Command::new(program);
    for (variable, _) in std::env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&variable);
        }
    }
    command
}

/// One of the programs in `examples/rust`, built as the running test or benchmark was.
pub fn example(name: &str) -> PathBuf {
    let profile = if cfg!(debug_assertions) {
        "--profile=test"
    } else {
        "--profile=bench"
    };
    cargo()
        .args(["build", "--workspace", profile, "--example", name])
        .current_dir(repository())
        .ok();
    program("examples").join(name)
}

pub fn sengi<S: AsRef<std::ffi::OsStr>>(arguments: impl IntoIterator<Item = S>) -> Command {
    let mut command = Command::new(program("sengi-under-test"));
    command
        .args(arguments)
        .env_remove("HADOOP_USER_NAME")
        .env_remove("SENGI_CLUSTER")
        .env_remove("SENGI_MASTERS")
        .env_remove("HADOOP_CONF_DIR");
    command.env_remove("SENGI_TOKEN").env_remove("SENGI_CA");
    command
}

/// The command under `env` with this option, such as `--default-signal=INT`. Tests that are run in the
/// background would pass on that SIGINT is ignored.
pub fn under_env(option: &str, command: &Command) -> Command {
    let mut wrapped = Command::new("env");
    wrapped.arg(option).arg(command.get_program());
    wrapped.args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapped.env(name, value),
            None => wrapped.env_remove(name),
        };
    }
    wrapped.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    wrapped
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10).max(started.elapsed() / 50));
    }
}

/// A process that has ended and is not yet reaped is not alive.
pub fn is_alive(pid: u32) -> bool {
    !linux::has_ended(pid)
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout)
            .unwrap_or_else(|_| panic!("no JSON in {:?}\n{}", self.text(), self.stderr))
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}\n{}", self.text(), self.stderr);
        self
    }

    /// Asserts a failure whose stderr holds each of the words.
    #[track_caller]
    pub fn failed_with(self, words: &[&str]) -> Self {
        assert!(
            self.code.is_some_and(|code| code != 0),
            "it ended with {:?}: {}",
            self.code,
            self.stderr
        );
        words.iter().for_each(|word| {
            assert!(
                self.stderr.contains(word),
                "{word:?} is not in: {}",
                self.stderr
            )
        });
        self
    }
}

/// A process that is killed when this is dropped.
pub struct Running {
    pub child: Child,
    outputs: [std::fs::File; 2],
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stderr_so_far(&self) -> String {
        let path = format!(
            "/proc/self/fd/{}",
            std::os::fd::AsRawFd::as_raw_fd(&self.outputs[1])
        );
        String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(!self.has_ended(), "it ended: {}", self.stderr_so_far());
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        wait_until("the process ends", || self.has_ended());
        self.collect()
    }

    fn collect(&mut self) -> Outcome {
        let code = self.child.wait().unwrap().code();
        let mut stdout = Vec::new();
        self.outputs[0]
            .rewind()
            .and_then(|()| self.outputs[0].read_to_end(&mut stdout))
            .unwrap();
        Outcome {
            code,
            stdout,
            stderr: self.stderr_so_far(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub trait Run {
    fn start(&mut self) -> Running;

    fn outcome(&mut self) -> Outcome {
        self.start().collect()
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    fn ok(&mut self) -> String {
        self.outcome().succeeded().text()
    }

    /// Asserts a failure with one line of stderr, which holds each of the words.
    #[track_caller]
    fn refused(&mut self, words: &[&str]) -> Outcome {
        let outcome = self.outcome().failed_with(words);
        assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
        outcome
    }
}

impl Run for Command {
    /// Output goes to files, since daemons that a command leaves running would hold a pipe open.
    fn start(&mut self) -> Running {
        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(outputs[0].try_clone().unwrap())
            .stderr(outputs[1].try_clone().unwrap());
        Running {
            child: self
                .spawn()
                .unwrap_or_else(|error| panic!("{self:?}: {error}")),
            outputs,
        }
    }
}
