//! Tests against Apache's Hadoop and other real clients. The first run installs them.

mod clients;
mod console;
mod distcp;
mod failover;
mod jars;
mod java;
mod manual;
mod mapreduce;
mod reports;
mod sequence_files;
mod shell;
// The client of these two is the `hadoop` command itself, so the README's tests have them too.
#[path = "../cluster/shim.rs"]
mod shim;
mod site_files;
#[path = "../cluster/site_settings.rs"]
mod site_settings;
mod streaming;
mod tables;
mod tokens;
mod tutorial;
