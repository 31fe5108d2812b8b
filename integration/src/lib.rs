//! What the multi-process tests and the benchmarks share.

mod cluster;
mod commands;
pub mod data;
pub mod disk;
pub mod hadoop_rpc;
pub mod hosts;
pub mod http;
pub mod java;
pub mod manual;
pub mod parsers;
pub mod peers;
pub mod release;
pub mod simulator;
pub mod workload;

pub use cluster::{Cluster, own_loopback_address};
pub use commands::{
    Outcome, PATIENCE, Run, Running, cargo, example, is_alive, outside_cargo, program, repository,
    sengi, under_env, wait_until,
};
