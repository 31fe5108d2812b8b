//! What tells a retry from a new request: the key of the retry cache.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

/// The same for every try of one call. As in Hadoop, it is a client's random id and the number of
/// the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId(pub [u8; 16]);

impl CallId {
    /// The lowest 32 bits of `client` are not used.
    pub fn new(client: u128, number: u32) -> Self {
        let client_bits = client & !u128::from(u32::MAX);
        Self((client_bits | u128::from(number)).to_le_bytes())
    }

    /// One for a new call of this process.
    pub fn next() -> Self {
        static CLIENT: LazyLock<u128> =
            LazyLock::new(|| fastrand::u128(..) ^ (u128::from(std::process::id()) << 96));
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let count = CALLS.fetch_add(1, Ordering::Relaxed);
        // When the number wraps around, the high bits of the count make this another client.
        Self::new(*CLIENT ^ u128::from(count), count as u32)
    }

    pub fn join(client: [u8; 12], number: u32) -> Self {
        let mut bytes = [0; 16];
        bytes[..4].copy_from_slice(&number.to_le_bytes());
        bytes[4..].copy_from_slice(&client);
        Self(bytes)
    }

    /// The client and the number.
    pub fn split(self) -> ([u8; 12], u32) {
        let [a, b, c, d, client @ ..] = self.0;
        (client, u32::from_le_bytes([a, b, c, d]))
    }
}
