//! Reads every replica now and then, so that corruption is found while other replicas are still
//! sound. HDFS calls this the block scanner.

use std::thread;
use std::time::Duration;

use crate::config::Config;
use crate::store::{LocalDisk, Store};

/// The pause between looks for replicas that are due.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub fn scrub_for_ever(store: &Store<LocalDisk>, config: &Config) {
    let period = config.scrub_period;
    let bytes_per_second = config.scrub_bytes_per_second;
    if period.is_zero() || bytes_per_second == 0 {
        return;
    }
    let throttle = |bytes: u64| {
        let seconds = bytes as f64 / bytes_per_second as f64;
        thread::sleep(Duration::from_secs_f64(seconds));
    };
    loop {
        thread::sleep(period.min(LONGEST_PAUSE));
        // In random order, so that a node that restarts often still gets to each replica.
        let mut replicas = store.all();
        fastrand::shuffle(&mut replicas);
        for replica in replicas {
            let state = replica.state();
            let is_due = state
                .last_verified
                .is_none_or(|time| time.elapsed() >= period);
            if is_due && state.is_finalized() && !state.is_corrupt() {
                store.verify(&replica, throttle);
            }
        }
    }
}
