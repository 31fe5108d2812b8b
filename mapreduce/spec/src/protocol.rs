//! How a task's process is started, and how connections are opened for map outputs and to a graph's
//! workers.

use sengi_net::stream::SHUFFLE;
use sengi_proto::PROTOCOL_VERSION;

/// The one argument with which a TaskTracker starts a job's program.
pub const TASK_ARGUMENT: &str = "--sengi-task";

pub const SHUFFLE_OPENING: [u8; 2] = [SHUFFLE, PROTOCOL_VERSION as u8];

/// The second byte is no version of the shuffle.
pub const CHANNEL_OPENING: [u8; 2] = [SHUFFLE, 0x80 | PROTOCOL_VERSION as u8];

/// In its attempt's folder, where a graph's worker listens. Each connection starts with one byte. If a
/// descriptor comes with that, it takes the connection's place.
pub const WORKER_SOCKET: &str = "worker.socket";

/// The most counters that are reported and kept of an attempt that has not succeeded.
pub const UNFINISHED_COUNTERS: usize = 200;
/// How many of a reducer's keys are reported, and the most bytes of each.
pub const HEAVY_KEYS: usize = 3;
pub const HEAVY_KEY_LENGTH: usize = 100;
/// The most jobs that a stage of a pipeline names as coming before it.
pub const PREDECESSOR_LIMIT: usize = 100;
