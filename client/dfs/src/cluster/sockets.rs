//! Connections to DataNodes that have served a read and can serve another, which small files need for speed.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sengi_net::Stream;

const KEPT: usize = 16;
/// Well under the time after which a DataNode hangs up.
const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct IdleSockets(Mutex<Vec<(String, Stream, Instant)>>);

impl IdleSockets {
    pub fn take(&self, address: &str) -> Option<Stream> {
        let mut idle = self.0.lock();
        idle.retain(|(_, _, since)| since.elapsed() < FRESH_FOR);
        let position = idle.iter().rposition(|(to, _, _)| to == address)?;
        Some(idle.remove(position).1)
    }

    pub fn keep(&self, address: String, stream: Stream) {
        let mut idle = self.0.lock();
        if idle.len() == KEPT {
            idle.remove(0);
        }
        idle.push((address, stream, Instant::now()));
    }
}
