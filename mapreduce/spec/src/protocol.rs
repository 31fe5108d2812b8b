//! How a task's process is started, and how a reducer opens a connection for map outputs.

use sengi_net::stream::SHUFFLE;
use sengi_proto::PROTOCOL_VERSION;

/// The one argument with which a TaskTracker starts a job's program.
pub const TASK_ARGUMENT: &str = "--sengi-task";

pub const SHUFFLE_OPENING: [u8; 2] = [SHUFFLE, PROTOCOL_VERSION as u8];
