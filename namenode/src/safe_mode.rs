//! Safe mode: the times when the namespace is read-only, and no replica is copied or trimmed.
//!
//! Where replicas are is never stored. A NameNode that has just started knows every block and no
//! replica, so all blocks look lost. It has to wait for block reports, and does so in two stages:
//!
//! ```text
//!          every block is reported           reports have ceased
//! start -----------------------------> . -------------------------> normal service
//!          safe mode: no changes           changes, no replication
//! ```
//!
//! The second stage keeps it from copying blocks whose other replicas are about to be reported. A
//! block that nobody reports holds up the first stage for the node timeout, and is then missing.
//!
//! A standby that has heard from its DataNodes starts at the second stage once promoted, so a
//! failover does not wait for block reports.
//!
//! There are two more reasons for safe mode, and neither passes by itself. An operator can turn it
//! on. And a DataNode may have seen a later edit than this NameNode has, which shows that the
//! NameNode runs on an old copy of its folder. It then stays read-only for as long as it leads.
//!
//! Left out: HDFS's threshold, which lets a share of the blocks stay unreported, and its safe mode
//! for a disk that is nearly full.

use std::time::Duration;

use sengi_base::{Result, fail, text};
use sengi_proto::BlockId;
use sengi_proto::fs::Block;

use crate::state::{BlockInfo, State};

/// How long after the last block report a starting NameNode still waits for more DataNodes.
const STARTUP_GRACE: Duration = Duration::from_secs(5);

pub struct SafeMode {
    startup: Option<Startup>,
    is_manual: bool,
    /// How this NameNode is known to have lost edits.
    lost_edits: Option<String>,
}

struct Startup {
    unreported: foldhash::HashSet<BlockId>,
    last_report: Duration,
    /// Otherwise some blocks may be unreported that are not in the set.
    has_counted: bool,
}

impl SafeMode {
    /// `is_located` says of a block that a replica is known already.
    pub fn new(state: &State, is_located: impl Fn(Block) -> bool) -> Self {
        let mut startup = None;
        if state.header().edit > 0 {
            // An empty block may never have reached a DataNode, nor one that is still being copied.
            let expected = state.blocks().iter().filter(|&(&id, info)| {
                let BlockInfo { stamp, length, .. } = *info;
                length > 0
                    && state.source_of(id).is_none()
                    && !is_located(Block { id, stamp, length })
            });
            startup = Some(Startup {
                unreported: expected.map(|(&id, _)| id).collect(),
                last_report: Duration::ZERO,
                has_counted: true,
            });
        }
        Self {
            startup,
            is_manual: false,
            lost_edits: None,
        }
    }

    /// Starts at the second stage.
    pub fn after_failover() -> Self {
        let startup = Startup {
            unreported: Default::default(),
            last_report: Duration::ZERO,
            has_counted: false,
        };
        Self {
            startup: Some(startup),
            is_manual: false,
            lost_edits: None,
        }
    }

    /// Whether a block that has no replica on record may only be waiting for its report.
    pub fn may_lack_reports(&self) -> bool {
        self.startup
            .as_ref()
            .is_some_and(|startup| !startup.has_counted)
    }

    pub fn is_on(&self) -> bool {
        !self.is_passing() || self.unreported_count() > 0
    }

    /// Whether safe mode, if it is on, ends by itself.
    pub fn is_passing(&self) -> bool {
        self.lost_edits.is_none() && !self.is_manual
    }

    /// Whether DataNodes are still reporting in. That goes on a little longer than safe mode does.
    pub fn is_starting(&self) -> bool {
        self.startup.is_some()
    }

    pub fn has_lost_edits(&self) -> bool {
        self.lost_edits.is_some()
    }

    /// For an edit that touches no block, and so need not wait for the DataNodes' reports.
    pub fn check_no_lost_edits(&self) -> Result<()> {
        if self.has_lost_edits() {
            self.check_writable()?;
        }
        Ok(())
    }

    pub fn is_waiting_for(&self, block: BlockId) -> bool {
        self.startup
            .as_ref()
            .is_some_and(|startup| startup.unreported.contains(&block))
    }

    pub fn unreported_count(&self) -> usize {
        self.startup
            .as_ref()
            .map_or(0, |startup| startup.unreported.len())
    }

    /// Why the namespace is read-only, if it is.
    pub fn reason(&self) -> Option<String> {
        if self.lost_edits.is_some() {
            self.lost_edits.clone()
        } else if self.is_manual {
            Some("an operator turned it on; `sengi admin safemode leave` ends it".to_owned())
        } else if self.unreported_count() > 0 {
            let blocks = text::count(self.unreported_count(), "block");
            Some(format!("DataNodes have yet to report {blocks}"))
        } else {
            None
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        match self.reason() {
            Some(reason) => fail!(SafeMode, "the NameNode is in safe mode: {reason}"),
            None => Ok(()),
        }
    }

    pub fn enter(&mut self) {
        self.is_manual = true;
    }

    /// An operator's order. It also gives up on the blocks that have not been reported.
    pub fn leave(&mut self) -> Result<()> {
        if let Some(reason) = &self.lost_edits {
            fail!(InvalidInput, "the NameNode must stay read-only: {reason}");
        }
        self.is_manual = false;
        if let Some(startup) = &mut self.startup {
            startup.unreported.clear();
        }
        Ok(())
    }

    pub fn note_lost_edits(&mut self, reason: String) {
        self.lost_edits = Some(reason);
    }

    /// Notes a message that is part of a full block report.
    pub fn note_block_report(&mut self, now: Duration) {
        if let Some(startup) = &mut self.startup {
            startup.last_report = now;
        }
    }

    /// Notes that a DataNode has a replica of the block that is not stale.
    pub fn note_reported(&mut self, block: BlockId) {
        if let Some(startup) = &mut self.startup {
            startup.unreported.remove(&block);
        }
    }

    /// Returns whether the startup has ended with this call.
    pub fn end_startup_if_due(&mut self, now: Duration, node_timeout: Duration) -> bool {
        let Some(startup) = &self.startup else {
            return false;
        };
        let reports_have_ceased = now >= startup.last_report + STARTUP_GRACE.min(node_timeout);
        // After a power cut the masters are usually up first. So the DataNodes of an unreported
        // block get as long as they would get before counting as dead.
        let is_due = reports_have_ceased && (startup.unreported.is_empty() || now >= node_timeout);
        if is_due {
            self.startup = None;
        }
        is_due
    }

    pub fn check_invariants(&self, state: &State) {
        let Some(startup) = &self.startup else {
            return;
        };
        for block in &startup.unreported {
            assert!(
                state.blocks().contains_key(block),
                "safe mode waits for {block}, which no file has"
            );
        }
    }
}
