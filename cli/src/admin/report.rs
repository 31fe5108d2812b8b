//! `sengi admin report`.

use sengi_base::Result;
use sengi_base::text::{binary_size, count, one_line};
use sengi_proto::fs::{ClusterReport, NodeReport};
use sengi_proto::masters::MasterList;
use serde_json::{Value, json};

use super::masters;
use crate::terminal::{self, say};

fn state(node: &NodeReport) -> String {
    node.state().as_str_name().to_lowercase()
}

fn node_json(datanode: &NodeReport) -> Value {
    json!({
        "node": datanode.node.name,
        "rack": datanode.node.rack,
        "address": datanode.node.address,
        "state": state(datanode),
        "capacity": datanode.space.capacity,
        "used": datanode.used,
        "free": datanode.space.free,
        "replicas": datanode.replicas,
        "silent_ms": datanode.silent_ms,
        "failed_folders": datanode.space.failed_folders,
    })
}

pub fn print_json(report: &ClusterReport, list: &MasterList) -> Result<()> {
    let nodes: Vec<Value> = report.nodes.iter().map(node_json).collect();
    terminal::print_json(&json!({
        "safe_mode": report.safe_mode,
        "inodes": report.inodes,
        "open_files": report.open_files,
        "blocks": report.blocks,
        "under_replicated": report.under_replicated,
        "missing": report.missing,
        "orphans": report.orphans,
        "refusals": report.refusals,
        "nodes": nodes,
        "masters": masters::to_json(list),
    }))
}

fn node_row(datanode: &NodeReport) -> [String; 8] {
    [
        datanode.node.name.clone(),
        datanode.node.rack.clone(),
        datanode.node.address.clone(),
        state(datanode),
        datanode.replicas.to_string(),
        binary_size(datanode.used),
        binary_size(datanode.space.free),
        binary_size(datanode.space.capacity),
    ]
}

pub fn print(report: &ClusterReport, list: &MasterList) -> Result<()> {
    if let Some(reason) = &report.safe_mode {
        say!("Safe mode is ON: {reason}")?;
    }
    say!(
        "Files and folders: {}, {} being written",
        report.inodes,
        report.open_files
    )?;
    say!(
        "Blocks: {}, {} under-replicated, {} missing",
        report.blocks,
        report.under_replicated,
        report.missing
    )?;
    if report.orphans > 0 {
        say!(
            "No file owns {}; `sengi admin recover-orphans` makes files of them, and `delete-orphans` frees them",
            count(report.orphans, "block")
        )?;
    }
    let rows = report.nodes.iter().map(node_row);
    terminal::print_table(
        [
            "NODE", "RACK", "ADDRESS", "STATE", "REPLICAS", "USED", "FREE", "CAPACITY",
        ],
        rows.collect(),
    )?;
    for datanode in &report.nodes {
        for fault in &datanode.space.failed_folders {
            say!(
                "{} has a folder out of service: {}",
                datanode.node.name,
                one_line(fault)
            )?;
        }
    }
    for refusal in &report.refusals {
        say!("Refused {refusal}")?;
    }
    if list.masters.len() > 1 {
        masters::print(list)?;
    }
    Ok(())
}
