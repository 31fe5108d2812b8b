//! The log on one master's disk: how the replicated state outlives the process.
//!
//! The log is a sequence of **entries**, which the masters agree on ([`crate::consensus`]). Most hold
//! a batch of edits. The **journal** holds the entries in segments, and a **checkpoint** the whole
//! state after one of them. A start loads the newest checkpoint and replays the rest:
//!
//! ```text
//! current/identity          which master this is
//! current/checkpoint-1      kept as a spare, with the journal since then
//! current/journal-1
//! current/checkpoint-900    loaded
//! current/journal-2         replayed, and then appended to
//! ```
//!
//! - The journal is only ever appended to. Each sync adds one record, which says what the log holds
//!   from some index on. So dropping entries that were never committed is a record too ([`journal`]).
//! - A record has checksums, and counts whole or not at all. Only the last can be torn, and it is
//!   dropped. Damage before a sound record stops the start ([`segment`]). So does damage within the last
//!   one, where other masters have the log.
//! - A failed write or sync ends the process, since nobody then knows what the disk holds.
//! - A child process builds each checkpoint from the one before and the sealed segments. So clients
//!   never wait for it, and it never holds an edit that is not committed.
//! - A restore, a recovery and the migration from [version 1](version_1) each put a whole new
//!   `current` in place ([`home`]).
//!
//! Left out: more than one folder for each master.

pub mod checkpoint;
pub mod entry;
mod files;
pub mod folder;
pub mod home;
pub mod journal;
pub mod replay;
pub mod segment;
pub mod version_1;
