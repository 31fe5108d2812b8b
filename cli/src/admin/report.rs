//! `sengi admin report`.

use sengi_base::Result;
use sengi_base::text::{binary_size, count, one_line};
use sengi_proto::fs::{ClusterReport, NodeReport};
use serde_json::json;

use crate::terminal::{self, say};

fn state(node: &NodeReport) -> String {
    node.state().as_str_name().to_lowercase()
}

pub fn print(report: &ClusterReport, as_json: bool) -> Result<()> {
    if as_json {
        let nodes = report.nodes.iter().map(|it| {
            json!({
                "node": it.node.name, "rack": it.node.rack, "address": it.node.address, "state": state(it),
                "capacity": it.space.capacity, "used": it.used, "free": it.space.free, "replicas": it.replicas,
                "silent_ms": it.silent_ms, "failed_folders": it.space.failed_folders,
            })
        });
        return terminal::print_json(&json!({
            "safe_mode": report.safe_mode, "inodes": report.inodes, "open_files": report.open_files,
            "blocks": report.blocks, "under_replicated": report.under_replicated, "missing": report.missing,
            "orphans": report.orphans, "refusals": report.refusals, "nodes": nodes.collect::<Vec<_>>(),
        }));
    }
    report
        .safe_mode
        .iter()
        .try_for_each(|reason| say!("Safe mode is ON: {reason}"))?;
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
            "No file owns {}; `sengi admin delete-orphans` frees them",
            count(report.orphans, "block")
        )?;
    }
    let rows = report.nodes.iter().map(|it| {
        let [used, free, capacity] = [it.used, it.space.free, it.space.capacity].map(binary_size);
        [
            it.node.name.clone(),
            it.node.rack.clone(),
            it.node.address.clone(),
            state(it),
            it.replicas.to_string(),
            used,
            free,
            capacity,
        ]
    });
    terminal::print_table(
        [
            "NODE", "RACK", "ADDRESS", "STATE", "REPLICAS", "USED", "FREE", "CAPACITY",
        ],
        rows.collect(),
    )?;
    for node in &report.nodes {
        node.space.failed_folders.iter().try_for_each(|fault| {
            say!(
                "{} has a folder out of service: {}",
                node.node.name,
                one_line(fault)
            )
        })?;
    }
    report
        .refusals
        .iter()
        .try_for_each(|refusal| say!("Refused {refusal}"))
}
