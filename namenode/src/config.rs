//! The NameNode's settings, parsed once.

use std::collections::BTreeMap;
use std::time::Duration;

use sengi_base::Settings;
use sengi_base::clock::heartbeat_interval;
use sengi_base::settings::{self, Configure};
use sengi_net::security::Security;
use sengi_proto::ChecksumKind;

/// A peer that has missed this many heartbeats is stale: not dead yet, but no longer relied on.
const STALE_HEARTBEATS: u32 = 4;

pub struct Config {
    /// Only for messages.
    pub folder: String,
    pub superuser: String,
    pub supergroup: String,
    pub check_permissions: bool,
    /// The static mapping of users to groups, as it was written.
    pub group_mapping: String,
    /// Only the fronts use it, to sign tokens.
    pub security: Security,
    /// Whether a new file system starts with private home folders.
    pub has_private_homes: bool,
    pub home_mode: Option<u16>,
    /// For the folders that no client has asked for by name.
    pub umask: u32,

    pub heartbeat_interval: Duration,
    pub stale_interval: Duration,
    pub node_timeout: Duration,
    pub lease_soft_limit: Duration,
    pub lease_hard_limit: Duration,
    pub retry_cache_expiry: Duration,

    /// How many copies a DataNode sends at once, and how many it receives.
    pub repair_streams: u32,
    pub checkpoint_edits: Option<u64>,

    pub client_defaults: ClientDefaults,
    /// The settings as they were given. sengi's own clients take them as their defaults.
    pub values: BTreeMap<String, String>,
}

/// What Hadoop's clients are told to use.
pub struct ClientDefaults {
    pub block_size: u64,
    pub replication: u32,
    pub trash_interval: Duration,
    pub checksum: ChecksumKind,
}

impl Config {
    pub fn new(settings: &Settings, superuser: String, security: Security) -> Self {
        let node_timeout = settings.get(&settings::NODE_TIMEOUT);
        let heartbeat_interval = heartbeat_interval(node_timeout);
        Self {
            folder: String::new(),
            superuser,
            supergroup: settings.get(&settings::SUPERGROUP),
            check_permissions: settings.get(&settings::PERMISSIONS),
            group_mapping: settings
                .text(settings::STATIC_GROUPS.name)
                .unwrap_or_default()
                .to_owned(),
            security,
            has_private_homes: settings.get(&settings::KEYS).is_some(),
            umask: settings.get(&settings::UMASK),
            home_mode: settings.get(&settings::HOME_MODE).map(|mode| mode as u16),
            heartbeat_interval,
            stale_interval: STALE_HEARTBEATS * heartbeat_interval,
            node_timeout,
            lease_soft_limit: settings.get(&settings::LEASE_SOFT_LIMIT),
            lease_hard_limit: settings.get(&settings::LEASE_HARD_LIMIT),
            retry_cache_expiry: settings.get(&settings::RETRY_CACHE_EXPIRY),
            repair_streams: settings.get(&settings::REPAIR_STREAMS),
            checkpoint_edits: settings.get(&settings::CHECKPOINT_EDITS),
            client_defaults: ClientDefaults {
                block_size: settings.get(&settings::BLOCK_SIZE),
                replication: settings.get(&settings::REPLICATION),
                trash_interval: settings.get(&settings::TRASH_INTERVAL),
                checksum: settings.get(&settings::CHECKSUM),
            },
            values: settings.values().clone(),
        }
    }
}
