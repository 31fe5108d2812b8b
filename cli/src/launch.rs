//! Where a job runs. `sengi run`, Streaming and the `hadoop` commands all start theirs from here.

use sengi_base::Result;
use sengi_engine::{Options, drive};
use sengi_mapreduce::{Driver, Registry};

use crate::cluster::with_mini_cluster;
use crate::distcp::DistCp;

#[derive(Clone, Copy)]
pub enum Target {
    /// The cluster that the options or the environment name, or none with `--local`.
    Configured,
    /// A private cluster for this one job. Its input and output are copied from and to local files.
    MiniCluster,
}

/// The jobs whose code is in this program.
pub fn registry() -> Registry {
    sengi_builtin::registry().with::<DistCp>()
}

/// Runs the driver of a job whose code is in this program.
pub fn run_builtin(
    cluster: Option<String>,
    options: Options,
    target: Target,
    work: impl FnOnce(&mut Driver) -> sengi_mapreduce::Result<()>,
) -> Result<()> {
    on_target(cluster, options, target, |cluster, options| {
        let ships_program = false;
        drive(cluster, options, registry(), ships_program, work)
    })
}

/// Calls `execute` with the cluster and the options that lead to the target.
pub fn on_target<T>(
    cluster: Option<String>,
    mut options: Options,
    target: Target,
    execute: impl FnOnce(Option<String>, Options) -> Result<T>,
) -> Result<T> {
    let settings = options.parse_settings()?;
    match target {
        Target::Configured => execute(cluster, options),
        Target::MiniCluster => {
            options.mirror = true;
            with_mini_cluster(&settings, |address| execute(Some(address), options))
        }
    }
}
