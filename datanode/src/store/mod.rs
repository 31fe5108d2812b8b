//! The replicas of one DataNode, on any [`Disk`]. Nothing here talks to another node.
//!
//! | To learn                                     | Read                                  |
//! |----------------------------------------------|---------------------------------------|
//! | The states of a replica                      | `state.rs`                            |
//! | What is synced when, and why                 | `writer.rs`, `header.rs`              |
//! | Creation, copies, recovery, block reports    | `replicas.rs`                         |
//! | What a write request does to a replica       | `receiver.rs`                         |
//! | Where replicas lie                           | `volume.rs`, `volumes.rs`             |
//! | How the real folders are found at a start    | `folders.rs`, `roster.rs`             |

mod files;
mod folders;
mod header;
mod identity;
mod location;
mod receiver;
mod replica;
mod replicas;
mod reports;
mod roster;
mod state;
mod volume;
mod volumes;
mod writeback;
mod writer;

#[cfg(test)]
mod tests;

pub use files::{Files, pieces};
pub use folders::{DataFolders, OpenedFolders};
pub use header::{Extent, chunk_start};
pub use identity::Identity;
pub use receiver::BlockReceiver;
pub use replica::{Claim, Replica};
pub use replicas::Store;
pub use reports::IncrementalReport;
pub use sengi_server::disk::{Disk, DiskFile, LocalDisk};
pub use state::{Integrity, Phase, State};
pub use volume::{Service, Volume};
pub use volumes::Volumes;
pub use writer::Durability;
