//! Reads every replica now and then, so that damage is found while other replicas are still sound.

use std::time::Duration;

use crate::store::Store;

/// The pause between looks for replicas that are due.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub fn scrub_for_ever(store: &Store, period: Duration, bytes_per_second: u64) {
    if period.is_zero() || bytes_per_second == 0 {
        return;
    }
    loop {
        std::thread::sleep(period.min(LONGEST_PAUSE));
        // In random order, so that a node that restarts often still gets to each replica.
        let mut replicas = store.all();
        fastrand::shuffle(&mut replicas);
        for replica in replicas {
            let state = replica.state();
            let is_due = state
                .last_verified
                .is_none_or(|time| time.elapsed() >= period);
            if is_due && state.header.finalized && !state.header.damaged {
                store.verify(&replica, |bytes| {
                    std::thread::sleep(Duration::from_secs_f64(
                        bytes as f64 / bytes_per_second as f64,
                    ))
                });
            }
        }
    }
}
