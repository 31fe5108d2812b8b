//! Connections to DataNodes that have served a read or a write and can serve another, which small
//! files need for speed.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sengi_net::Stream;

const KEPT: usize = 64;
/// Well under the time after which a DataNode hangs up.
const FRESH_FOR: Duration = Duration::from_secs(5);

struct IdleSocket {
    address: String,
    stream: Stream,
    since: Instant,
}

/// The oldest first.
#[derive(Default)]
pub struct IdleSockets(Mutex<Vec<IdleSocket>>);

impl IdleSockets {
    pub fn take(&self, address: &str) -> Option<Stream> {
        let mut idle = self.0.lock();
        idle.retain(|socket| socket.since.elapsed() < FRESH_FOR);
        let position = idle.iter().rposition(|socket| socket.address == address)?;
        Some(idle.remove(position).stream)
    }

    pub fn keep(&self, address: String, stream: Stream) {
        let mut idle = self.0.lock();
        if idle.len() == KEPT {
            idle.remove(0);
        }
        idle.push(IdleSocket {
            address,
            stream,
            since: Instant::now(),
        });
    }
}
