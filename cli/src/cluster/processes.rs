//! Starting and stopping a local cluster's processes.

use std::env;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use sengi_base::linux::{has_been_killed, has_ended};
use sengi_base::settings::MASTERS;
use sengi_base::{Context, ErrorKind, Result, durable, fail};
use sengi_net::rpc::Connection;
use sengi_proto::fs::{DescribeRequest, ReportRequest};
use sengi_proto::jobs::ListTrackersRequest;
use sengi_proto::masters::{AddMasterRequest, FinalizeUpgradeRequest, ListMastersRequest};

use super::layout::{History, Layout, Member, Role};
use crate::terminal;

const POLL: Duration = Duration::from_millis(3);
const SLOWEST_POLL: Duration = Duration::from_millis(200);
/// Long enough for a NameNode to load tens of millions of files.
const START_LIMIT: Duration = Duration::from_secs(300);
/// A wait shorter than this is not worth a message.
const QUIET_WAIT: Duration = Duration::from_secs(15);
/// Until then, the refusal of a node may be from before its folder was put right.
const REFUSAL_WAIT: Duration = Duration::from_secs(3);
/// How long a killed daemon may take to give back its memory, which it does before it gives up its
/// folder.
const DYING_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(5);
/// How long a port may stay taken after its daemon has been killed, while the kernel closes its
/// files.
const PORT_LINGER: Duration = Duration::from_secs(1);

/// Takes the ports of the daemons that are down, so that a clash shows before anything is changed
/// or started. Each socket comes with its member's index.
pub fn bind(layout: &mut Layout, history: History) -> Result<Vec<(usize, TcpListener)>> {
    wait_for_the_dying(layout);
    let timeout = match history {
        History::New => Duration::ZERO,
        History::HasRun => PORT_LINGER,
    };
    let mut listeners = Vec::new();
    for index in 0..layout.members.len() {
        if let Some(listener) = bind_if_down(layout, &layout.members[index], timeout)? {
            layout.members[index].port = listener.local_addr()?.port();
            listeners.push((index, listener));
        }
    }
    Ok(listeners)
}

fn bind_if_down(
    layout: &Layout,
    member: &Member,
    timeout: Duration,
) -> Result<Option<TcpListener>> {
    let started = Instant::now();
    while layout.pid_of(member).is_none() {
        match layout.network.listen(member.port, &layout.settings()) {
            Ok(listener) => return Ok(Some(listener)),
            Err(error) if started.elapsed() >= timeout => return Err(error),
            Err(_) => sleep(POLL),
        }
    }
    Ok(None)
}

/// A daemon that has just been killed still holds its folder, and would be taken for one that is
/// up.
fn wait_for_the_dying(layout: &Layout) {
    let started = Instant::now();
    for member in &layout.members {
        while layout.pid_of(member).is_some_and(has_been_killed) && started.elapsed() < DYING_LIMIT
        {
            sleep(POLL);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// The daemons end when the thread that started them does, however that happens.
    Tied,
    Detached,
}

fn daemon_command(program: &Path, layout: &Layout, member: &Member, lifetime: Lifetime) -> Command {
    let masters = layout.namenodes().join(",");
    let mut command = Command::new(program);
    command.arg(member.role.command());
    command.arg("--dir").arg(layout.folder_of(member));
    command.arg("--listen-on-stdin");
    command.arg("--cluster").arg(&masters);
    command.args(layout.network.as_arguments());
    if member.role == Role::NameNode && layout.masters() > 1 {
        command.arg(format!("-D{}={masters}", MASTERS.name));
    }
    if let Some(node) = &member.node
        && !member.role.is_master()
    {
        command.arg("--node").arg(node);
    }
    if let Some(rack) = &member.rack {
        command.arg("--rack").arg(rack);
    }
    for (name, value) in &layout.settings {
        command.arg(format!("-D{name}={value}"));
    }
    if lifetime == Lifetime::Tied {
        command.arg(format!("--parent={}", std::process::id()));
    }

    // Scripts in tasks call `hadoop`.
    let mut folders = vec![layout.hadoop_home().join("bin")];
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    if let Ok(path) = env::join_paths(folders) {
        command.env("PATH", path);
    }
    // In a group of its own, Ctrl-C in the terminal that started it does not reach it.
    command.process_group(0).current_dir("/");
    command
}

/// The daemons that one command has started.
pub struct Started {
    daemons: Vec<(Member, Child)>,
    lifetime: Lifetime,
}

impl Started {
    pub fn spawn(
        layout: &Layout,
        listeners: Vec<(usize, TcpListener)>,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let mut started = Self {
            daemons: Vec::new(),
            lifetime,
        };
        started.spawn_more(layout, listeners)?;
        Ok(started)
    }

    pub fn count(&self) -> usize {
        self.daemons.len()
    }

    pub fn spawn_more(
        &mut self,
        layout: &Layout,
        listeners: Vec<(usize, TcpListener)>,
    ) -> Result<()> {
        let program = env::current_exe()?;
        durable::create_folder(&layout.logs()).context(layout.folder.display())?;
        for (index, listener) in listeners {
            let member = &layout.members[index];
            let log_path = layout.log_of(member);
            let log = File::options()
                .append(true)
                .create(true)
                .open(&log_path)
                .context(log_path.display())?;
            let mut command = daemon_command(&program, layout, member, self.lifetime);
            command
                .stdin(OwnedFd::from(listener))
                .stdout(log.try_clone()?)
                .stderr(log);
            let child = command.spawn().context(program.display())?;
            self.daemons.push((member.clone(), child));
        }
        Ok(())
    }

    /// Starts the daemons that were up when this command began, and have ended since.
    fn replace_the_ended(&mut self, layout: &Layout) -> Result<()> {
        for (index, member) in layout.members.iter().enumerate() {
            let is_ours = self
                .daemons
                .iter()
                .any(|(started, _)| layout.folder_of(started) == layout.folder_of(member));
            if !is_ours && let Some(listener) = bind_if_down(layout, member, PORT_LINGER)? {
                self.spawn_more(layout, vec![(index, listener)])?;
            }
        }
        Ok(())
    }

    /// Fails if one of them has ended.
    fn check(&mut self, layout: &Layout) -> Result<()> {
        for (member, child) in &mut self.daemons {
            if let Some(status) = child.try_wait()? {
                let log = fs::read_to_string(layout.log_of(member)).unwrap_or_default();
                let cause = match log.lines().last() {
                    Some(line) => line.trim_start_matches("sengi: ").to_owned(),
                    None => status.to_string(),
                };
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

    /// Waits until the cluster takes writes and jobs, on all its nodes, and every master votes.
    pub fn wait_until_ready(&mut self, layout: &Layout) -> Result<()> {
        let namenode = layout.connect()?;
        let started = Instant::now();
        let mut has_explained = false;
        loop {
            self.check(layout)?;
            self.replace_the_ended(layout)?;
            let enlisted = enlist_masters(layout, &namenode);
            match enlisted.and_then(|()| readiness(layout, &namenode, started.elapsed())) {
                Ok(()) => return Ok(()),
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    return Err(error);
                }
                Err(error) if started.elapsed() > START_LIMIT => {
                    return Err(error).context("the cluster is not ready");
                }
                Err(error) if started.elapsed() > QUIET_WAIT && !has_explained => {
                    terminal::note(&format!("waiting: {error}"));
                    has_explained = true;
                }
                Err(_) => sleep((started.elapsed() / 20).clamp(POLL, SLOWEST_POLL)),
            }
        }
    }

    pub fn reap(self) {
        for (_, mut child) in self.daemons {
            let _ = child.wait();
        }
    }

    pub fn kill(mut self) {
        for (_, child) in &mut self.daemons {
            let _ = child.kill();
        }
        self.reap();
    }
}

/// The first of the layout's nodes that is not among those given.
fn missing_node<'a>(layout: &'a Layout, present: &[String]) -> Option<&'a String> {
    let mut nodes = layout
        .with_role(Role::DataNode)
        .filter_map(|member| member.node.as_ref());
    nodes.find(|node| !present.contains(node))
}

/// Each master asks to join by itself. This also brings back one that was removed, and shows a refusal.
fn enlist_masters(layout: &Layout, namenode: &Connection) -> Result<()> {
    if layout.masters() == 1 {
        return Ok(());
    }
    // A backup from before the cluster grew has been restored.
    if namenode.call(ListMastersRequest {})?.level == 0 {
        namenode.call(FinalizeUpgradeRequest {})?;
    }
    for address in layout.namenodes() {
        let request = AddMasterRequest {
            address: address.clone(),
        };
        if !namenode.call(request)?.votes {
            fail!(Unavailable, "the master at {address} is catching up");
        }
    }
    Ok(())
}

/// Says what the cluster still lacks. Only an `Unavailable` error is worth waiting out.
fn readiness(layout: &Layout, namenode: &Connection, waited: Duration) -> Result<()> {
    let cluster = namenode.call(DescribeRequest {})?;
    if let Some(node) = missing_node(layout, &cluster.connected_nodes) {
        if waited > REFUSAL_WAIT {
            let refusals = namenode.call(ReportRequest {})?.refusals;
            let prefix = format!("{node}: ");
            if let Some(refusal) = refusals.iter().find(|it| it.starts_with(&prefix)) {
                fail!(InvalidInput, "the NameNode refuses {refusal}");
            }
        }
        fail!(Unavailable, "the DataNode of {node} has not registered");
    }
    match cluster.safe_mode {
        Some(reason) if cluster.safe_mode_is_passing => fail!(Unavailable, "{reason}"),
        Some(reason) => fail!(SafeMode, "the NameNode is read-only: {reason}"),
        None => {}
    }
    let Some(address) = cluster.jobtracker else {
        fail!(Unavailable, "the JobTracker has not announced itself");
    };
    let jobtracker = namenode.beside("JobTracker", &address)?;
    let trackers = jobtracker.call(ListTrackersRequest {})?.trackers;
    let nodes: Vec<String> = trackers.into_iter().map(|tracker| tracker.node).collect();
    if let Some(node) = missing_node(layout, &nodes) {
        fail!(Unavailable, "the TaskTracker of {node} has not registered");
    }
    Ok(())
}

pub fn stop_all(layout: &Layout) -> Result<usize> {
    let members: Vec<&Member> = layout.members.iter().collect();
    stop(layout, &members)
}

/// Asks daemons to stop, kills those that do not, and returns how many were running. It waits for
/// the processes to end, since one gives up its folder before its port and its data folders.
pub fn stop(layout: &Layout, members: &[&Member]) -> Result<usize> {
    // Masters go first, so that they do not take the workers' going for failures.
    let mut in_order = members.to_vec();
    in_order.sort_by_key(|member| !member.role.is_master());
    let mut running: Vec<u32> = in_order
        .iter()
        .filter_map(|member| layout.pid_of(member))
        .collect();
    let count = running.len();

    let mut signal_and_wait = |signals: &[Signal]| {
        for &pid in &running {
            send(pid, signals);
        }
        let started = Instant::now();
        while !running.is_empty() && started.elapsed() < STOP_LIMIT {
            sleep(POLL);
            running.retain(|&pid| !has_ended(pid));
        }
    };
    // A suspended process acts on SIGTERM only once it is continued.
    signal_and_wait(&[Signal::TERM, Signal::CONT]);
    signal_and_wait(&[Signal::KILL]);
    if let Some(pid) = running.first() {
        fail!(Busy, "process {pid} does not stop");
    }
    Ok(count)
}

/// Stops at the first signal that cannot be sent, as when the process has just ended.
fn send(pid: u32, signals: &[Signal]) {
    let Some(pid) = Pid::from_raw(pid as i32) else {
        return;
    };
    for &signal in signals {
        if kill_process(pid, signal).is_err() {
            return;
        }
    }
}
