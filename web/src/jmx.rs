//! `/jmx`: the NameNode's beans, which Hadoop's monitoring scripts and load balancers read.
//!
//! There is no JVM, so there are only four beans, with only the attributes that are true of sengi.
//! A standby gives its own role, and the active NameNode's figures.

use std::sync::Arc;

use axum::extract::State;
use axum::http::request::Parts;
use axum::response::Response;
use sengi_base::{Result, linux};
use sengi_dfs::{Cluster, matches};
use sengi_proto::fs::{ClusterReport, NodeReport, NodeState, ReportRequest};
use sengi_proto::masters::Role;
use serde_json::{Map, Value, json};

use crate::gateway::Gateway;
use crate::parameters::{self, Parameters};
use crate::webhdfs::operation::json_reply;
use crate::webhdfs::refusal;

const DOMAIN: &str = "Hadoop:service=NameNode,name=";
const PATTERN_LIMIT: usize = 256;

type Describe = fn(&Cluster, &Role, &ClusterReport) -> Value;

const BEANS: [(&str, Describe); 4] = [
    ("NameNodeStatus", status),
    ("FSNamesystem", namesystem),
    ("FSNamesystemState", namesystem_state),
    ("NameNodeInfo", info),
];

pub async fn serve(State(gateway): State<Arc<Gateway>>, head: Parts) -> Response {
    answer(&gateway, &head).await.unwrap_or_else(refusal)
}

/// `qry=PATTERN` picks beans by name, and `get=NAME::ATTRIBUTE` one attribute.
async fn answer(gateway: &Gateway, head: &Parts) -> Result<Response> {
    let cluster = gateway.admit(head, None, &linux::account_name()).await?;
    let parameters = Parameters::of(&head.uri);
    let (pattern, attribute) = match parameters.text("get") {
        Some(get) => {
            let (name, attribute) = get
                .split_once("::")
                .ok_or_else(|| parameters::invalid("get", get))?;
            (name, Some(attribute))
        }
        None => (parameters.text("qry").unwrap_or("*:*"), None),
    };
    // Braces mean nothing to JMX, and to a glob they can spell out much.
    if pattern.len() > PATTERN_LIMIT || pattern.contains('{') {
        return Err(parameters::invalid("qry", pattern));
    }
    let report = cluster.namenode().send(ReportRequest {}).await?;
    let role = gateway.own_role().await?;
    let mut beans = Vec::new();
    for (name, describe) in BEANS {
        if !is_selected(pattern, name) {
            continue;
        }
        let mut bean = describe(&cluster, &role, &report);
        if let Some(attribute) = attribute {
            bean = json!({attribute: bean[attribute]});
        }
        bean["name"] = json!(format!("{DOMAIN}{name}"));
        beans.push(bean);
    }
    Ok(json_reply(json!({"beans": beans})))
}

/// A pattern is a domain and properties in any order, each with `*` and `?`.
fn is_selected(pattern: &str, bean: &str) -> bool {
    let Some((domain, properties)) = pattern.split_once(':') else {
        return false;
    };
    let own = ["service=NameNode".to_owned(), format!("name={bean}")];
    let fits = |pattern: &str, text: &str| matches(pattern, text).unwrap_or(false);
    fits(domain, "Hadoop")
        && properties
            .split(',')
            .all(|wanted| own.iter().any(|property| fits(wanted, property)))
}

fn count(report: &ClusterReport, states: &[NodeState]) -> usize {
    let nodes = report.nodes.iter();
    nodes.filter(|node| states.contains(&node.state())).count()
}

fn non_dfs_used(report: &ClusterReport) -> u64 {
    let live = report
        .nodes
        .iter()
        .filter(|node| node.state() != NodeState::Dead);
    live.map(NodeReport::used_by_others).sum()
}

fn ha_state(role: &Role) -> &'static str {
    if role.is_active { "active" } else { "standby" }
}

fn status(cluster: &Cluster, role: &Role, _: &ClusterReport) -> Value {
    json!({
        "NNRole": "NameNode",
        "State": ha_state(role),
        "HostAndPort": role.address,
        "SecurityEnabled": cluster.namenode().token().is_some(),
        "LastHATransitionTime": 0,
    })
}

fn namesystem(_: &Cluster, role: &Role, report: &ClusterReport) -> Value {
    let (capacity, used, remaining) = report.totals();
    let gibibytes = |bytes: u64| (bytes as f64 / f64::from(1 << 30)).round();
    json!({
        "tag.Context": "dfs",
        "tag.HAState": ha_state(role),
        "CapacityTotal": capacity,
        "CapacityTotalGB": gibibytes(capacity),
        "CapacityUsed": used,
        "CapacityUsedGB": gibibytes(used),
        "CapacityRemaining": remaining,
        "CapacityRemainingGB": gibibytes(remaining),
        "CapacityUsedNonDFS": non_dfs_used(report),
        "BlocksTotal": report.blocks,
        "FilesTotal": report.inodes,
        "NumFilesUnderConstruction": report.open_files,
        "MissingBlocks": report.missing,
        "MissingReplOneBlocks": report.missing_with_replication_one(),
        "CorruptBlocks": report.corrupt(),
        "UnderReplicatedBlocks": report.under_replicated,
        "LowRedundancyBlocks": report.under_replicated,
        "PendingReplicationBlocks": report.copies,
        "StaleDataNodes": count(report, &[NodeState::Unreachable]),
    })
}

fn namesystem_state(_: &Cluster, _: &Role, report: &ClusterReport) -> Value {
    let (capacity, used, remaining) = report.totals();
    let dead = count(report, &[NodeState::Dead]);
    let failed_folders: usize = report
        .nodes
        .iter()
        .map(|node| node.space.failed_folders.len())
        .sum();
    json!({
        "FSState": if report.safe_mode.is_some() { "safeMode" } else { "Operational" },
        "CapacityTotal": capacity,
        "CapacityUsed": used,
        "CapacityRemaining": remaining,
        "BlocksTotal": report.blocks,
        "FilesTotal": report.inodes,
        "UnderReplicatedBlocks": report.under_replicated,
        "PendingReplicationBlocks": report.copies,
        "NumLiveDataNodes": report.nodes.len() - dead,
        "NumDeadDataNodes": dead,
        "NumStaleDataNodes": count(report, &[NodeState::Unreachable]),
        "NumDecommissioningDataNodes": count(report, &[NodeState::Decommissioning]),
        "NumDecomLiveDataNodes": count(report, &[NodeState::Decommissioned]),
        "VolumeFailuresTotal": failed_folders,
    })
}

/// Hadoop gives each list of nodes as a string that holds JSON.
fn node_list(report: &ClusterReport, is_listed: impl Fn(NodeState) -> bool) -> String {
    let mut nodes = Map::new();
    for node in report.nodes.iter().filter(|node| is_listed(node.state())) {
        let description = json!({
            "xferaddr": node.node.address,
            "location": node.node.rack,
            "lastContact": node.silent_ms / 1000,
            "adminState": match node.state() {
                NodeState::Decommissioning => "Decommission In Progress",
                NodeState::Decommissioned => "Decommissioned",
                NodeState::Live | NodeState::Unreachable | NodeState::Dead => "In Service",
            },
            "capacity": node.space.capacity,
            "used": node.used,
            "usedSpace": node.used,
            "nonDfsUsedSpace": node.used_by_others(),
            "remaining": node.space.free,
            "numBlocks": node.replicas,
            "volfails": node.space.failed_folders.len(),
        });
        nodes.insert(node.node.address.clone(), description);
    }
    Value::Object(nodes).to_string()
}

fn info(cluster: &Cluster, _: &Role, report: &ClusterReport) -> Value {
    let (capacity, used, remaining) = report.totals();
    let percent = |bytes: u64| 100.0 * bytes as f64 / capacity.max(1) as f64;
    let safe_mode = match &report.safe_mode {
        Some(reason) => format!("Safe mode is ON. {reason}"),
        None => String::new(),
    };
    json!({
        "ClusterId": cluster.id(),
        "BlockPoolId": cluster.id(),
        "Version": concat!("sengi ", env!("CARGO_PKG_VERSION")),
        "Safemode": safe_mode,
        "Total": capacity,
        "Used": used,
        "Free": remaining,
        "NonDfsUsedSpace": non_dfs_used(report),
        "PercentUsed": percent(used),
        "PercentRemaining": percent(remaining),
        "TotalBlocks": report.blocks,
        "TotalFiles": report.inodes,
        "NumberOfMissingBlocks": report.missing,
        "LiveNodes": node_list(report, |state| state != NodeState::Dead),
        "DeadNodes": node_list(report, |state| state == NodeState::Dead),
        "DecomNodes": node_list(report, |state| state == NodeState::Decommissioning),
    })
}
