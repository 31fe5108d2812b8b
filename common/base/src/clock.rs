//! Time, which the masters' cores are told and never look up.

use std::time::{Duration, Instant, SystemTime};

pub fn wall_ms() -> u64 {
    epoch_ms(SystemTime::now())
}

pub fn epoch_ms(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For the record: milliseconds since 1970.
    pub wall_ms: u64,
    /// For timeouts: how long this process has been running.
    pub uptime: Duration,
}

/// A clock whose uptime leaves out pauses, so that a master that wakes up does not blame its
/// workers for the silence. It has to be read at least once a second.
pub struct Clock {
    last_read: Instant,
    uptime: Duration,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            last_read: Instant::now(),
            uptime: Duration::ZERO,
        }
    }
}

impl Clock {
    pub fn now(&mut self) -> Now {
        let previous = std::mem::replace(&mut self.last_read, Instant::now());
        self.uptime += (self.last_read - previous).min(Duration::from_secs(1));
        Now {
            wall_ms: wall_ms(),
            uptime: self.uptime,
        }
    }
}

/// How often a worker proves that it lives, given how long its master waits for that.
pub fn heartbeat_interval(timeout: Duration) -> Duration {
    (timeout / 5).min(Duration::from_secs(1))
}

/// Pauses between retries: short at first, for a quick recovery, and at most a quarter of a second.
#[derive(Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.tries += 1;
        // The jitter keeps clients that failed together from trying again together.
        let longest_ms = 1 << self.tries.min(8);
        let jitter_ms = fastrand::u64(..longest_ms / 2);
        Duration::from_millis(longest_ms - jitter_ms)
    }

    pub fn sleep(&mut self) {
        std::thread::sleep(self.next_pause());
    }
}
