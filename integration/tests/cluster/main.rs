//! Tests of real clusters that need nothing but Rust.

mod acls;
mod admin;
mod async_client;
mod bad_input;
mod collections;
mod connections;
mod console;
mod crashes;
mod detached;
mod disks;
mod distcp;
mod examples;
mod failover;
mod findings;
mod formats;
mod graphs;
mod hadoop_rpc;
mod healing;
mod job_failures;
mod job_recovery;
mod jobs;
mod local_drivers;
mod manual;
mod manual_code;
mod membership;
mod models;
mod monitoring;
mod namespace;
mod partitions;
mod pipelines;
mod quotas;
mod resuming;
mod scheduling;
mod sequence_files;
mod sharing;
mod shell;
mod shim;
mod shipped_files;
mod shortcuts;
mod site_settings;
mod snapshots;
mod spawning;
mod staging;
mod streaming;
mod tables;
mod takeover;
mod task_logs;
mod task_processes;
mod text_files;
mod trash;
mod upgrades;
mod waiting;
mod webhdfs;
mod webhdfs_callers;
mod writers;

use std::process::Command;

use sengi_integration::{Cluster, data, program};

/// Stores text that makes this many splits of 4 KiB as `/in`, and returns its word counts.
fn store_input(cluster: &Cluster, splits: usize) -> Vec<u8> {
    let text = data::text(1, splits * 4096 - 100);
    cluster
        .connect("dfs.blocksize=4k")
        .write("/in", &text)
        .unwrap();
    data::word_counts(&text)
}

/// Runs the word count whose attempts misbehave as the settings say.
fn troubled(cluster: &Cluster, words: &str) -> Command {
    let mut command = cluster.sengi("run");
    command
        .arg(program("troubled-job"))
        .args(words.split_whitespace());
    command
}
