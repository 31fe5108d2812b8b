//! The life of a replica, as a state machine without I/O.
//!
//! ```text
//!                             finalize, or finish a block recovery
//!   create --> BeingWritten --------------------------------------> Finalized
//!                |    ^    <--------------------------------------      ^
//!     a restart, |    |       reopen: append or pipeline recovery       |
//!    or a failed |    | reopen                                          |
//!           sync v    |                                                 |
//!         WaitingToBeRecovered -----------------------------------------+
//!                                       finish a block recovery
//! ```
//!
//! These are HDFS's RBW, RWR and FINALIZED. Its other two states lie across them:
//!
//! - A replica is *under recovery* (RUR) once a block recovery has set its `recovery_stamp`, which
//!   shuts out writers with an older generation stamp. It keeps its phase, because the NameNode
//!   needs that to choose the block's length.
//! - A copy from another DataNode is *temporary* until the store installs it. Meanwhile it goes
//!   through the same phases, outside the store's index.
//!
//! In any phase a replica may be found corrupt, and then stays so until it is replaced or deleted.

use std::time::Instant;

use sengi_proto::{ChecksumKind, Stamp};

use super::header::{Extent, Header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// This process has opened it for writing, and holds every byte that it has acknowledged.
    BeingWritten,
    /// It is unfinished, and may lack acknowledged bytes that were never synced.
    WaitingToBeRecovered,
    Finalized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integrity {
    /// Nothing is known against it.
    Sound,
    Corrupt,
    /// The disk refused its files at the start. It counts as corrupt, but may hold anything.
    Unreadable,
}

#[derive(Clone, Copy, Debug)]
pub struct State {
    pub phase: Phase,
    pub integrity: Integrity,
    pub checksum_kind: ChecksumKind,
    /// The generation stamp.
    pub stamp: Stamp,
    /// The generation stamp of the latest block recovery that has begun, or 0.
    pub recovery_stamp: Stamp,
    /// What the header on the disk vouches for.
    pub synced: Extent,
    /// What the files hold, synced or not.
    pub written: Extent,
    /// The length that every node down the pipeline has acknowledged.
    pub visible: u64,
    pub last_verified: Option<Instant>,
}

impl State {
    /// A replica as it is found on the disk.
    pub(super) fn loaded(header: Header, written: Extent) -> Self {
        Self {
            phase: if header.finalized {
                Phase::Finalized
            } else {
                Phase::WaitingToBeRecovered
            },
            integrity: if header.corrupt {
                Integrity::Corrupt
            } else {
                Integrity::Sound
            },
            checksum_kind: header.kind,
            stamp: header.stamp,
            recovery_stamp: Stamp(0),
            synced: header.synced,
            written,
            visible: written.length,
            last_verified: None,
        }
    }

    /// A replica that has no files yet.
    pub(super) fn empty(kind: ChecksumKind, stamp: Stamp) -> Self {
        Self::loaded(Header::new(kind, stamp), Extent::default())
    }

    /// A replica of whose files not even the header is known.
    pub(super) fn without_header(integrity: Integrity) -> Self {
        Self {
            integrity,
            ..Self::empty(ChecksumKind::Crc32c, Stamp(0))
        }
    }

    pub fn is_finalized(&self) -> bool {
        self.phase == Phase::Finalized
    }

    pub fn is_corrupt(&self) -> bool {
        self.integrity != Integrity::Sound
    }

    /// The part of the state that outlives the process.
    pub(super) fn header(&self) -> Header {
        Header {
            kind: self.checksum_kind,
            finalized: self.is_finalized(),
            corrupt: self.is_corrupt(),
            stamp: self.stamp,
            synced: self.synced,
        }
    }

    /// A writer has created or reopened the files, under this generation stamp.
    pub(super) fn begin_writing(&mut self, stamp: Stamp) {
        self.phase = Phase::BeingWritten;
        self.stamp = stamp;
    }

    /// The nodes down the pipeline have acknowledged the bytes up to `end`.
    pub(super) fn acknowledge(&mut self, end: u64) {
        self.visible = self.visible.max(end.min(self.written.length));
    }

    /// This header is now in the file. Corruption that was found meanwhile is not forgotten.
    pub(super) fn commit(&mut self, header: Header) {
        self.stamp = header.stamp;
        self.synced = header.synced;
        if header.finalized {
            self.phase = Phase::Finalized;
            self.written = header.synced;
            self.visible = header.synced.length;
        }
    }

    /// A sync has failed. The visible length stays, so that readers go to another replica and do
    /// not take the file for shorter.
    pub(super) fn lose_unsynced(&mut self) {
        self.written = self.synced;
        if self.phase == Phase::BeingWritten {
            self.phase = Phase::WaitingToBeRecovered;
        }
    }

    pub(super) fn begin_recovery(&mut self, recovery_stamp: Stamp) {
        self.recovery_stamp = self.recovery_stamp.max(recovery_stamp);
    }

    /// Returns whether it counted as sound until now.
    pub(super) fn mark_corrupt(&mut self) -> bool {
        let was_sound = self.integrity == Integrity::Sound;
        if was_sound {
            self.integrity = Integrity::Corrupt;
        }
        was_sound
    }

    pub(super) fn check_invariants(&self) {
        assert!(
            self.synced.length <= self.written.length,
            "more is synced than written: {self:?}"
        );
        if self.integrity == Integrity::Unreadable {
            assert!(
                self.phase != Phase::BeingWritten && self.written.length == 0,
                "an unreadable replica has been written: {self:?}"
            );
        }
    }
}
