//! `hdfs dfsadmin`, in the words that scripts search for. Its other words are those of `sengi admin`.

use std::collections::{BTreeMap, HashSet};
use std::net::ToSocketAddrs;
use std::process::ExitCode;

use clap::ValueEnum;
use sengi_base::settings::{Configure, EXCLUDED_HOSTS, STATIC_GROUPS};
use sengi_base::text::host_of;
use sengi_base::{Context, Result, clock, fail};
use sengi_dfs::{Cluster, Internals};
use sengi_net::rpc::Connection;
use sengi_proto::fs::{
    CheckpointRequest, ClusterReport, DecommissionRequest, NodeReport, NodeState,
    RefreshGroupsRequest, ReportRequest,
};

use super::{java, quotas, snapshots};
use crate::admin::{self, SafeModeAction};
use crate::generic::Generic;
use crate::terminal::{self, say};

/// What Hadoop's commands on folders exit with when they fail.
const FAILURE: u8 = 255;

const PROVIDED: [&str; 12] = [
    "-allowSnapshot",
    "-disallowSnapshot",
    "-setQuota",
    "-clrQuota",
    "-setSpaceQuota",
    "-clrSpaceQuota",
    "-refreshUserToGroupsMappings",
    "-report",
    "-safemode",
    "-refreshNodes",
    "-saveNamespace",
    "-printTopology",
];

/// What to do in place of a command that only Hadoop has.
fn substitute(command: &str) -> Option<&'static str> {
    Some(match command {
        "-fetchImage" | "-metasave" => "use `sengi admin backup FILE`",
        "-listOpenFiles" => "use `hdfs fsck / -openforwrite`",
        "-rollEdits" => "use -saveNamespace",
        "-finalizeUpgrade" => "use `sengi admin upgrade finalize`",
        "-rollingUpgrade" | "-upgrade" => "use `sengi admin upgrade status`, and then `finalize`",
        "-setBalancerBandwidth" | "-getBalancerBandwidth" => {
            "set dfs.namenode.replication.max-streams"
        }
        "-shutdownDatanode" => "send it SIGTERM, or use `sengi cluster stop NODE`",
        "-triggerBlockReport" => "DataNodes report each change at once",
        "-reconfig" | "-refreshSuperUserGroupsConfiguration" | "-refreshServiceAcl" => {
            "restart the NameNode"
        }
        _ => return None,
    })
}

pub fn takes(words: &[&str]) -> bool {
    words
        .first()
        .is_some_and(|first| PROVIDED.contains(first) || substitute(first).is_some())
}

pub fn run(generic: &Generic, words: &[&str]) -> Result<ExitCode> {
    let (command, operands) = (words[0], &words[1..]);
    let outcome = match command {
        "-allowSnapshot" | "-disallowSnapshot" => {
            snapshots::allow_or_disallow(generic, command, operands)
        }
        "-setQuota" | "-clrQuota" | "-setSpaceQuota" | "-clrSpaceQuota" => {
            quotas::run(generic, command, operands)
        }
        _ => return run_on_cluster(generic, words).map(|()| ExitCode::SUCCESS),
    };
    if let Err(error) = outcome {
        terminal::fail(&command[1..], &error);
        return Ok(ExitCode::from(FAILURE));
    }
    Ok(ExitCode::SUCCESS)
}

fn run_on_cluster(generic: &Generic, words: &[&str]) -> Result<()> {
    if let Some(advice) = substitute(words[0]) {
        fail!(Unsupported, "{} is not provided: {advice}", words[0]);
    }
    let fs = generic.connect()?;
    let cluster = fs.cluster()?;
    let namenode = cluster.namenode();
    match *words {
        ["-report", ref lists @ ..] => report(&namenode.call(ReportRequest {})?, lists),
        ["-safemode"] => safe_mode(namenode, "get"),
        ["-safemode", action] => safe_mode(namenode, action),
        ["-refreshNodes"] => refresh_nodes(cluster),
        ["-printTopology"] => topology(&namenode.call(ReportRequest {})?),
        ["-refreshUserToGroupsMappings"] => {
            // Hadoop's NameNode reads its site files again, and here this command does.
            let mapping = generic
                .raw
                .text(STATIC_GROUPS.name)
                .filter(|text| !text.trim().is_empty());
            if mapping.is_none() {
                terminal::note(&format!(
                    "{} is not set here, so the static mapping stays",
                    STATIC_GROUPS.name
                ));
            }
            namenode.call(RefreshGroupsRequest { mapping })?;
            say!("Refresh user to groups mapping successful")
        }
        ["-saveNamespace"] => {
            namenode.call(CheckpointRequest {})?;
            say!("Save namespace successful")
        }
        _ => fail!(
            InvalidInput,
            "usage: hdfs dfsadmin -report [-live] [-dead] [-decommissioning] | -safemode get|enter|leave|wait | -refreshNodes | -saveNamespace | -printTopology"
        ),
    }
}

fn safe_mode(namenode: &Connection, action: &str) -> Result<()> {
    let action = if action == "forceExit" {
        "leave"
    } else {
        action
    };
    let Ok(action) = SafeModeAction::from_str(action, true) else {
        fail!(
            InvalidInput,
            "-safemode takes get, enter, leave or wait, not {action}"
        );
    };
    match admin::safe_mode(namenode, action)? {
        None => say!("Safe mode is OFF"),
        Some(reason) => {
            terminal::note(&reason);
            say!("Safe mode is ON")
        }
    }
}

fn bytes(label: &str, bytes: u64) -> Result<()> {
    say!("{label}: {bytes} ({})", java::size(bytes))
}

fn report(report: &ClusterReport, wanted: &[&str]) -> Result<()> {
    type IsListed = fn(NodeState) -> bool;
    const LISTS: [(&str, &str, IsListed); 3] = [
        ("-live", "Live", |state| state != NodeState::Dead),
        ("-dead", "Dead", |state| state == NodeState::Dead),
        ("-decommissioning", "Decommissioning", |state| {
            state == NodeState::Decommissioning
        }),
    ];
    if let Some(unknown) = wanted
        .iter()
        .find(|word| LISTS.iter().all(|(option, _, _)| option != *word))
    {
        fail!(
            InvalidInput,
            "-report takes -live, -dead and -decommissioning, not {unknown}"
        );
    }
    if report.safe_mode.is_some() {
        say!("Safe mode is ON")?;
    }
    let (capacity, used, remaining) = report.totals();
    bytes("Configured Capacity", capacity)?;
    bytes("Present Capacity", used + remaining)?;
    bytes("DFS Remaining", remaining)?;
    bytes("DFS Used", used)?;
    say!("DFS Used%: {:.2}%", java::percent(used, used + remaining))?;
    say!("Replicated Blocks:")?;
    say!("\tUnder replicated blocks: {}", report.under_replicated)?;
    say!("\tBlocks with corrupt replicas: {}", report.corrupt())?;
    say!("\tMissing blocks: {}", report.missing)?;
    say!(
        "\tMissing blocks (with replication factor 1): {}",
        report.missing_with_replication_one()
    )?;
    say!("\n{}", "-".repeat(49))?;
    for (option, title, is_listed) in LISTS {
        let nodes: Vec<&NodeReport> = report
            .nodes
            .iter()
            .filter(|node| is_listed(node.state()))
            .collect();
        if wanted.contains(&option) || (wanted.is_empty() && !nodes.is_empty()) {
            say!("{title} datanodes ({}):\n", nodes.len())?;
            for node in nodes {
                describe(node)?;
            }
        }
    }
    Ok(())
}

fn describe(report: &NodeReport) -> Result<()> {
    let NodeReport { node, space, .. } = report;
    let status = match report.state() {
        NodeState::Decommissioning => "Decommission in progress",
        NodeState::Decommissioned => "Decommissioned",
        NodeState::Live | NodeState::Unreachable | NodeState::Dead => "Normal",
    };
    say!(
        "Name: {} ({})\nHostname: {}\nRack: {}",
        node.address,
        node.name,
        node.name,
        node.rack
    )?;
    say!("Decommission Status : {status}")?;
    bytes("Configured Capacity", space.capacity)?;
    bytes("DFS Used", report.used)?;
    bytes("Non DFS Used", report.used_by_others())?;
    bytes("DFS Remaining", space.free)?;
    say!(
        "DFS Used%: {:.2}%",
        java::percent(report.used, space.capacity)
    )?;
    say!(
        "DFS Remaining%: {:.2}%",
        java::percent(space.free, space.capacity)
    )?;
    say!(
        "Last contact: {}",
        java::date(clock::wall_ms().saturating_sub(report.silent_ms))
    )?;
    say!("Num of Blocks: {}\n\n", report.replicas)
}

fn topology(report: &ClusterReport) -> Result<()> {
    let mut racks: BTreeMap<&str, String> = BTreeMap::new();
    for NodeReport { node, .. } in report
        .nodes
        .iter()
        .filter(|node| node.state() != NodeState::Dead)
    {
        *racks.entry(&node.rack).or_default() += &format!("   {} ({})\n", node.address, node.name);
    }
    for (rack, nodes) in racks {
        say!("Rack: {rack}\n{nodes}")?;
    }
    Ok(())
}

/// Decommissions the DataNodes that `dfs.hosts.exclude` names, and takes all others back. Hadoop's
/// NameNode reads that file, and here this command does.
fn refresh_nodes(cluster: &Cluster) -> Result<()> {
    if let Some(file) = cluster.settings().get(&EXCLUDED_HOSTS) {
        let text = std::fs::read_to_string(&file).context(file.display())?;
        let mut entries = HashSet::new();
        for line in text.trim_start_matches('\u{feff}').lines() {
            let before_comment = line.split('#').next().unwrap_or_default();
            entries.extend(before_comment.split_whitespace());
        }
        set_excluded(cluster.namenode(), &entries)?;
    } else {
        terminal::note(
            "dfs.hosts.exclude is not set, so no node changes; see `sengi admin decommission`",
        );
    }
    say!("Refresh nodes successful")
}

fn set_excluded(namenode: &Connection, entries: &HashSet<&str>) -> Result<()> {
    let nodes = namenode.call(ReportRequest {})?.nodes;
    let mut excluded = HashSet::new();
    for entry in entries {
        let named = named_by(entry, &nodes);
        if named.is_empty() {
            terminal::note(&format!("{entry} is none of the DataNodes"));
        }
        excluded.extend(named.iter().map(|node| &node.node.name));
    }
    // Nodes come back first, since the others may need them.
    for NodeReport { node, .. } in nodes.iter().filter(|node| {
        matches!(
            node.state(),
            NodeState::Decommissioning | NodeState::Decommissioned
        )
    }) {
        if !excluded.contains(&node.name) {
            namenode.call(DecommissionRequest {
                node: node.name.clone(),
                cancel: true,
            })?;
        }
    }
    for name in excluded {
        namenode.call(DecommissionRequest {
            node: name.clone(),
            cancel: false,
        })?;
    }
    Ok(())
}

/// An entry is a node's name, its `HOST:PORT`, its host, or failing those another name of its host.
fn named_by<'a>(entry: &str, nodes: &'a [NodeReport]) -> Vec<&'a NodeReport> {
    let with = |name: &str| -> Vec<&NodeReport> {
        let fits = |NodeReport { node, .. }: &&NodeReport| {
            [&node.name, &node.address, host_of(&node.address)].contains(&name)
        };
        nodes.iter().filter(fits).collect()
    };
    let named = with(entry);
    if !named.is_empty() {
        return named;
    }
    let addresses = (entry, 0).to_socket_addrs().into_iter().flatten();
    addresses
        .flat_map(|address| with(&address.ip().to_string()))
        .collect()
}
