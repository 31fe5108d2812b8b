//! Starting and stopping a local cluster's processes.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use sengi_base::{Context, Result, durable, error, fail};
use sengi_net::rpc::Connection;
use sengi_proto::fs::{DescribeRequest, ReportRequest};
use sengi_proto::jobs::ListTrackersRequest;

use super::layout::{Layout, Member, Role};
use crate::terminal;

const POLL: Duration = Duration::from_millis(3);
/// Long enough for a NameNode to load tens of millions of files.
const START_LIMIT: Duration = Duration::from_secs(300);
/// A wait shorter than this is not worth a message.
const QUIET_WAIT: Duration = Duration::from_secs(15);
/// How long a killed daemon may take to give back its memory, which it does before it gives up its folder.
const DYING_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(5);
/// How long a port may stay taken after its daemon has been killed, while the kernel closes its files.
const PORT_LINGER: Duration = Duration::from_secs(1);

/// Takes the ports of the daemons that are down, so that a clash shows before anything is changed or started.
pub fn bind(layout: &mut Layout, is_new: bool) -> Result<Vec<(usize, TcpListener)>> {
    wait_for_the_dying(layout);
    let patience = if is_new { Duration::ZERO } else { PORT_LINGER };
    let mut listeners = Vec::new();
    for index in 0..layout.members.len() {
        if let Some(listener) = bind_if_down(layout, &layout.members[index], patience)? {
            layout.members[index].port = listener.local_addr()?.port();
            listeners.push((index, listener));
        }
    }
    Ok(listeners)
}

fn bind_if_down(
    layout: &Layout,
    member: &Member,
    patience: Duration,
) -> Result<Option<TcpListener>> {
    let started = Instant::now();
    while layout.pid_of(member).is_none() {
        match layout.network.listen(member.port, &layout.settings()) {
            Ok(listener) => return Ok(Some(listener)),
            Err(error) if started.elapsed() >= patience => return Err(error),
            Err(_) => std::thread::sleep(POLL),
        }
    }
    Ok(None)
}

/// A daemon that has just been killed still holds its folder, and would be taken for one that is up.
fn wait_for_the_dying(layout: &Layout) {
    let started = Instant::now();
    for member in &layout.members {
        while layout.pid_of(member).is_some_and(has_been_killed) && started.elapsed() < DYING_LIMIT
        {
            std::thread::sleep(POLL);
        }
    }
}

/// SIGKILL stays among a process's pending signals until the process is gone.
fn has_been_killed(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let Some(pending) = status.lines().find_map(|line| line.strip_prefix("ShdPnd:")) else {
        return false;
    };
    let pending = u64::from_str_radix(pending.trim(), 16).unwrap_or(0);
    pending & (1 << (Signal::KILL.as_raw() - 1)) != 0
}

/// The daemons that one command has started.
pub struct Started {
    daemons: Vec<(Member, Child)>,
    is_tied: bool,
}

impl Started {
    /// With `is_tied`, the daemons end when this thread does, however that happens.
    pub fn spawn(
        layout: &Layout,
        listeners: Vec<(usize, TcpListener)>,
        is_tied: bool,
    ) -> Result<Self> {
        let mut started = Self {
            daemons: Vec::new(),
            is_tied,
        };
        started.spawn_more(layout, listeners)?;
        Ok(started)
    }

    pub fn count(&self) -> usize {
        self.daemons.len()
    }

    fn spawn_more(&mut self, layout: &Layout, listeners: Vec<(usize, TcpListener)>) -> Result<()> {
        let program = std::env::current_exe()?;
        durable::create_folder(&layout.logs()).context(layout.folder.display())?;
        for (index, listener) in listeners {
            let member = &layout.members[index];
            let log = File::options()
                .append(true)
                .create(true)
                .open(layout.log_of(member));
            let log = log.with_context(|| layout.log_of(member).display().to_string())?;
            let mut command = Command::new(&program);
            command
                .arg(member.role.command())
                .arg("--dir")
                .arg(layout.folder_of(member))
                .arg("--listen-on-stdin");
            command
                .args(["--cluster", &layout.namenode()])
                .args(layout.network.as_arguments());
            command
                .args(member.node.iter().flat_map(|node| ["--node", node]))
                .args(member.rack.iter().flat_map(|rack| ["--rack", rack]));
            command.args(
                layout
                    .settings
                    .iter()
                    .map(|(name, value)| format!("-D{name}={value}")),
            );
            command.args(
                self.is_tied
                    .then(|| format!("--parent={}", std::process::id())),
            );
            // Scripts in tasks call `hadoop`.
            let path = std::env::var_os("PATH").unwrap_or_default();
            let folders = [layout.hadoop_home().join("bin")]
                .into_iter()
                .chain(std::env::split_paths(&path));
            command.envs(
                std::env::join_paths(folders)
                    .ok()
                    .map(|path| ("PATH", path)),
            );
            // In a group of its own, Ctrl-C in the terminal that started it does not reach it.
            command
                .process_group(0)
                .current_dir("/")
                .stdin(OwnedFd::from(listener))
                .stdout(log.try_clone()?)
                .stderr(log);
            self.daemons
                .push((member.clone(), command.spawn().context(program.display())?));
        }
        Ok(())
    }

    /// Starts the daemons that were up when this command began, and have ended since.
    fn replace_the_ended(&mut self, layout: &Layout) -> Result<()> {
        for (index, member) in layout.members.iter().enumerate() {
            let is_ours = self
                .daemons
                .iter()
                .any(|(started, _)| started.name == member.name);
            if !is_ours && let Some(listener) = bind_if_down(layout, member, PORT_LINGER)? {
                self.spawn_more(layout, vec![(index, listener)])?;
            }
        }
        Ok(())
    }

    /// Fails if one of them has ended.
    pub fn check(&mut self, layout: &Layout) -> Result<()> {
        for (member, child) in &mut self.daemons {
            if let Some(status) = child.try_wait()? {
                let log = std::fs::read_to_string(layout.log_of(member)).unwrap_or_default();
                let cause = log.lines().last().map_or(status.to_string(), |line| {
                    line.trim_start_matches("sengi: ").to_owned()
                });
                fail!(
                    Other,
                    "{} has stopped: {cause} (its log is {})",
                    member.name,
                    layout.log_of(member).display()
                );
            }
        }
        Ok(())
    }

    /// Waits until the cluster takes writes and jobs, on all its nodes.
    pub fn wait_until_ready(&mut self, layout: &Layout) -> Result<()> {
        let connect = |role, member| {
            Connection::new(
                role,
                &layout.address(member),
                &sengi_net::security::own_user(),
            )
        };
        let (namenode, jobtracker) = (
            connect("NameNode", &layout.members[0])?,
            connect("JobTracker", &layout.members[1])?,
        );
        let started = Instant::now();
        let mut has_explained = false;
        loop {
            self.check(layout)?;
            self.replace_the_ended(layout)?;
            match readiness(layout, &namenode, &jobtracker) {
                Ok(()) => return Ok(()),
                Err(error) if error.kind() != sengi_base::ErrorKind::Unavailable => {
                    return Err(error);
                }
                Err(error) if started.elapsed() > START_LIMIT => {
                    return Err(error).context("the cluster is not ready");
                }
                Err(error) if started.elapsed() > QUIET_WAIT && !has_explained => {
                    terminal::note(&format!("waiting: {error}"));
                    has_explained = true;
                }
                Err(_) => std::thread::sleep(
                    POLL.max(started.elapsed() / 20)
                        .min(Duration::from_millis(200)),
                ),
            }
        }
    }

    pub fn reap(self) {
        self.daemons
            .into_iter()
            .for_each(|(_, mut child)| drop(child.wait()));
    }

    pub fn kill(mut self) {
        self.daemons
            .iter_mut()
            .for_each(|(_, child)| drop(child.kill()));
        self.reap();
    }
}

fn readiness(layout: &Layout, namenode: &Connection, jobtracker: &Connection) -> Result<()> {
    let absentee = |present: &[String]| {
        layout
            .members
            .iter()
            .filter_map(|it| it.node.as_ref())
            .find(|it| !present.contains(it))
            .cloned()
    };
    let cluster = namenode.call(DescribeRequest {})?;
    if let Some(node) = absentee(&cluster.connected_nodes) {
        return Err(match namenode.call(ReportRequest {})?.refusals.first() {
            Some(refusal) => error!(InvalidInput, "the NameNode refuses {refusal}"),
            None => error!(Unavailable, "the DataNode of {node} has not registered"),
        });
    }
    match cluster.safe_mode {
        Some(reason) if cluster.safe_mode_is_passing => fail!(Unavailable, "{reason}"),
        Some(reason) => fail!(SafeMode, "the NameNode is read-only: {reason}"),
        None if cluster.jobtracker.is_none() => {
            fail!(Unavailable, "the JobTracker has not announced itself")
        }
        None => {}
    }
    let trackers: Vec<String> = jobtracker
        .call(ListTrackersRequest {})?
        .trackers
        .into_iter()
        .map(|it| it.node)
        .collect();
    absentee(&trackers).map_or(Ok(()), |node| {
        Err(error!(
            Unavailable,
            "the TaskTracker of {node} has not registered"
        ))
    })
}

/// Asks daemons to stop, kills those that do not, and returns how many were running.
pub fn stop(layout: &Layout, members: &[&Member]) -> Result<usize> {
    let running = || members.iter().filter_map(|member| layout.pid_of(member));
    let count = running().count();
    // Masters go first, so that they do not take the workers' going for failures.
    let mut in_order = members.to_vec();
    in_order.sort_by_key(|member| member.role != Role::JobTracker && member.role != Role::NameNode);
    for signals in [&[Signal::TERM, Signal::CONT][..], &[Signal::KILL]] {
        for pid in in_order
            .iter()
            .filter_map(|member| Pid::from_raw(layout.pid_of(member)? as i32))
        {
            let _ = signals
                .iter()
                .try_for_each(|&signal| rustix::process::kill_process(pid, signal));
        }
        let started = Instant::now();
        while running().next().is_some() && started.elapsed() < STOP_LIMIT {
            std::thread::sleep(POLL);
        }
    }
    running().next().map_or(Ok(count), |pid| {
        Err(error!(Busy, "process {pid} does not stop"))
    })
}
