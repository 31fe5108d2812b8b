//! The JobTracker's own settings, parsed once. A job brings its own.

use std::time::Duration;

use sengi_base::settings::{self, Configure, Policy, Speculation};
use sengi_base::{Settings, clock};

#[derive(Clone)]
pub struct Config {
    /// The account that the daemons run as. It may act on anybody's job.
    pub superuser: String,
    pub node_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub locality_delay: Duration,
    pub speculation: Speculation,
    pub policy: Policy,
    pub history_jobs: usize,
}

impl Config {
    pub fn new(settings: &Settings, superuser: String) -> Self {
        let node_timeout = settings.get(&settings::NODE_TIMEOUT);
        Self {
            superuser,
            node_timeout,
            heartbeat_interval: clock::heartbeat_interval(node_timeout),
            locality_delay: settings.get(&settings::LOCALITY_DELAY),
            speculation: settings.get(&settings::SPECULATION),
            policy: settings.get(&settings::POLICY),
            history_jobs: settings.get(&settings::HISTORY_JOBS) as usize,
        }
    }
}
