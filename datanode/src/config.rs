//! The settings that a DataNode reads, parsed once at its start.

use std::time::Duration;

use sengi_base::Settings;
use sengi_base::settings::{self, Configure};

use crate::store::Durability;

pub struct Config {
    /// The entries of `dfs.datanode.data.dir`.
    pub data_folders: Vec<String>,
    /// How much of each disk is to stay free.
    pub reserved_bytes: u64,
    pub socket_timeout: Duration,
    /// Whether a replica is synced when its block ends.
    pub on_close: Durability,
    pub scrub_period: Duration,
    pub scrub_bytes_per_second: u64,
}

impl Config {
    pub fn new(settings: &Settings) -> Self {
        Self {
            data_folders: settings.get(&settings::DATA_FOLDERS),
            reserved_bytes: settings.get(&settings::RESERVED_SPACE),
            socket_timeout: settings.get(&settings::SOCKET_TIMEOUT),
            on_close: if settings.get(&settings::SYNC_ON_CLOSE) {
                Durability::Synced
            } else {
                Durability::Cached
            },
            scrub_period: settings.get(&settings::SCRUB_PERIOD),
            scrub_bytes_per_second: settings.get(&settings::SCRUB_RATE),
        }
    }
}
