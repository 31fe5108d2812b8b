//! A private cluster that lasts for one command.

use sengi_base::process::on_interrupt;
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, Result, Settings};
use sengi_dfs::interrupt_local_copies;

use super::layout::{DEFAULT_NODES, DEFAULT_RACKS, History, Layout};
use super::processes::{self, Lifetime, Started};
use crate::hadoop_home;
use crate::network::Network;

/// Runs `work` with the cluster's address. Its processes and files go afterwards, and on an
/// interruption.
pub fn with_mini_cluster<T>(
    settings: &Settings,
    work: impl FnOnce(String) -> Result<T>,
) -> Result<T> {
    let folder = tempfile::Builder::new()
        .prefix("sengi-mini-")
        .tempdir()
        .context("the temporary folder")?;
    let mut layout = Layout::new(
        folder.path().to_owned(),
        Network::default(),
        DEFAULT_RACKS,
        0,
    )?;
    layout.grow_to(DEFAULT_NODES)?;
    // The data is a copy that ends with the command, so syncing it would buy nothing. With two
    // replicas on three nodes, where a map runs still matters.
    let mut defaults = Settings::default();
    defaults.set(settings::SYNC_ON_CLOSE.name, false)?;
    defaults.set(settings::REPLICATION.name, 2)?;
    layout.settings = settings.over(&defaults).values().clone();
    let listeners = processes::bind(&mut layout, History::New)?;
    hadoop_home::install(&layout.hadoop_home(), &layout.namenodes())?;

    let interrupted = layout.clone();
    on_interrupt(move || {
        interrupt_local_copies();
        dismantle(&interrupted);
    })?;
    let mut started = Started::spawn(&layout, listeners, Lifetime::Tied)?;
    let outcome = started
        .wait_until_ready(&layout)
        .and_then(|()| work(layout.namenode()));
    dismantle(&layout);
    started.kill();
    outcome
}

fn dismantle(layout: &Layout) {
    // A daemon that is only just starting has no lock yet, and may make its folder after the first
    // try.
    for _ in 0..100 {
        let _ = processes::stop_all(layout);
        if std::fs::remove_dir_all(&layout.folder).is_ok() || !layout.folder.exists() {
            return;
        }
    }
}
