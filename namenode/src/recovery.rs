//! Block recovery: closing a file whose writer is gone.
//!
//! The writer may have stopped at any point, so the replicas of the last block can differ in
//! length, and the NameNode's recorded length is only a lower bound. The writer may also be alive
//! and cut off. Recovery fences it, and leaves the replicas equal:
//!
//! ```text
//! NameNode                                     each DataNode with a replica
//!   revokes the lease
//!   issues a generation stamp
//!   |-- init recovery, under that stamp ------>| stops the writer's stream
//!   |<-------------- its stamp and its length -|
//!   decides on a length: see `decide_length`
//!   |-- finish recovery, at that length ------>| cuts, takes the stamp, finalizes
//!   |<------------------------------ finalized |
//!   records stamp and length, closes the file
//! ```
//!
//! Each step waits until every node has answered or disconnected, or until its time is up. One
//! finalized replica is enough: those that missed the new stamp are stale, and replication replaces
//! them. An attempt that cannot finish pauses, and the next starts over with a higher stamp. The
//! same happens after a restart, so nothing here is stored. Truncation is a recovery whose length
//! is given. If a snapshot has the block, the file gets a new one, and the first order has each
//! node copy the old one's first bytes into it.
//!
//! The two orders are HDFS's `initReplicaRecovery` and `updateReplicaUnderRecovery`. Left out: its
//! primary DataNode. The NameNode runs the exchange itself.

use std::collections::BTreeMap;
use std::time::Duration;

use sengi_proto::datanode::RecoveryInfo;
use sengi_proto::fs::Block;
use sengi_proto::{BlockId, InodeId, NodeId, Stamp};

use crate::state::{OpenFile, State};

/// How long each step waits for DataNodes, and the pause after an attempt that could not finish.
const STEP_LIMIT: Duration = Duration::from_secs(10);

/// What a DataNode said when it had put its replica under recovery.
pub struct Answer {
    pub node: NodeId,
    pub info: RecoveryInfo,
}

/// The nodes of the pipeline that have not answered.
#[derive(Clone, Copy, PartialEq)]
pub enum Absent {
    Nobody,
    AllDead,
    SomeMayReturn,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Finalize {
        length: u64,
        nodes: Vec<NodeId>,
    },
    WaitForAbsentNodes,
    /// A better replica may be on a disk that no node can show at present.
    WaitForDisk,
    DropBlock,
}

/// A replica that is not stale.
struct Candidate {
    node: NodeId,
    length: u64,
    is_corrupt: bool,
    /// Its node has not restarted since it was written, so it holds all that was acknowledged.
    is_intact: bool,
}

/// Decides which bytes of a file's last block survive.
///
/// A replica is sound if it is neither stale nor corrupt, and reaches the recorded length.
///
/// | The replicas that answered                 | The length                                      |
/// |--------------------------------------------|-------------------------------------------------|
/// | Some are sound and intact                  | The shortest of those: it has all acknowledged  |
/// | Some are sound, but their nodes restarted  | The longest of those: any may have lost its end |
/// | None is sound, and no other can turn up    | The longest that is not stale                   |
/// | None is sound, and another may turn up     | None yet                                        |
///
/// A block whose length comes to zero is dropped, unless it is known to have been on disk.
pub fn decide_length(
    block: Block,
    open: &OpenFile,
    answers: &[Answer],
    absent: Absent,
) -> Decision {
    let mut candidates = Vec::new();
    for Answer { node, info } in answers {
        if let Some(replica) = info.replica
            && replica.block.stamp >= block.stamp
        {
            candidates.push(Candidate {
                node: *node,
                length: replica.block.length,
                is_corrupt: replica.damaged,
                is_intact: info.intact,
            });
        }
    }

    let sound = candidates
        .iter()
        .filter(|replica| !replica.is_corrupt && replica.length >= block.length);
    let shortest_intact = sound
        .clone()
        .filter(|replica| replica.is_intact)
        .map(|replica| replica.length)
        .min();
    let longest_sound = sound.map(|replica| replica.length).max();
    let sound_length = shortest_intact.or(longest_sound);
    let longest = candidates.iter().map(|replica| replica.length).max();

    // A dead node is given up only if no byte of the block was ever recorded.
    let is_all_there_is =
        absent == Absent::Nobody || (absent == Absent::AllDead && block.length == 0);
    let mut length = match sound_length {
        Some(length) if length > 0 => length,
        _ if is_all_there_is => longest.unwrap_or(0),
        Some(_) => 0,
        None => return Decision::WaitForAbsentNodes,
    };
    if open.is_truncating {
        length = length.min(block.length);
    }

    // Giving the block up, or finalizing a worse replica, would have the unseen one deleted.
    let is_disk_missing = answers.iter().any(|answer| answer.info.unsure);
    let may_lie_unseen =
        (sound_length.is_none() && is_disk_missing) || (length == 0 && open.was_complete);
    if block.length > 0 && may_lie_unseen {
        return Decision::WaitForDisk;
    }
    if length == 0 {
        return Decision::DropBlock;
    }

    candidates.retain(|replica| replica.length >= length);
    // Were a corrupt replica the only one to be finalized, it would make the others stale.
    if candidates.iter().any(|replica| !replica.is_corrupt) {
        candidates.retain(|replica| !replica.is_corrupt);
    }
    let nodes = candidates.iter().map(|replica| replica.node).collect();
    Decision::Finalize { length, nodes }
}

/// One attempt at one file.
struct Recovery {
    block: BlockId,
    stamp: Stamp,
    deadline: Duration,
    waiting: Vec<NodeId>,
    step: Step,
}

enum Step {
    Asking { answers: Vec<Answer> },
    Finalizing { length: u64, any_finalized: bool },
    Pausing,
}

/// What the leader is to do for a file.
pub enum Next {
    InitRecovery,
    Decide(Vec<Answer>),
    Close { stamp: Stamp, length: u64 },
    Wait,
}

/// The attempts that are under way or pausing.
#[derive(Default)]
pub struct Recoveries {
    by_file: BTreeMap<InodeId, Recovery>,
}

impl Recoveries {
    /// Ends the file's present step, if that is due. The attempt then pauses unless it is taken on.
    pub fn advance(
        &mut self,
        file: InodeId,
        now: Duration,
        is_connected: impl Fn(NodeId) -> bool,
    ) -> Next {
        let Some(recovery) = self.by_file.get_mut(&file) else {
            return Next::InitRecovery;
        };
        recovery.waiting.retain(|&node| is_connected(node));
        let is_waiting = !recovery.waiting.is_empty() || matches!(recovery.step, Step::Pausing);
        if is_waiting && now < recovery.deadline {
            return Next::Wait;
        }
        recovery.deadline = now + STEP_LIMIT;
        match std::mem::replace(&mut recovery.step, Step::Pausing) {
            Step::Asking { answers } => Next::Decide(answers),
            Step::Finalizing {
                length,
                any_finalized: true,
            } => Next::Close {
                stamp: recovery.stamp,
                length,
            },
            Step::Finalizing {
                any_finalized: false,
                ..
            } => Next::Wait,
            Step::Pausing => {
                self.by_file.remove(&file);
                Next::Wait
            }
        }
    }

    pub fn start_asking(
        &mut self,
        file: InodeId,
        block: BlockId,
        stamp: Stamp,
        nodes: Vec<NodeId>,
        now: Duration,
    ) {
        let recovery = Recovery {
            block,
            stamp,
            deadline: now + STEP_LIMIT,
            waiting: nodes,
            step: Step::Asking {
                answers: Vec::new(),
            },
        };
        self.by_file.insert(file, recovery);
    }

    /// Returns the block as the nodes are to finalize it.
    pub fn start_finalizing(&mut self, file: InodeId, length: u64, nodes: Vec<NodeId>) -> Block {
        let recovery = self
            .by_file
            .get_mut(&file)
            .expect("a length comes from the answers to the first order");
        recovery.waiting = nodes;
        recovery.step = Step::Finalizing {
            length,
            any_finalized: false,
        };
        Block {
            id: recovery.block,
            stamp: recovery.stamp,
            length,
        }
    }

    /// Returns whether an attempt was waiting for such an answer.
    pub fn note_answer(&mut self, file: InodeId, node: NodeId, info: RecoveryInfo) -> bool {
        let Some(recovery) = self.attempt(file, info.block, info.recovery) else {
            return false;
        };
        let Step::Asking { answers } = &mut recovery.step else {
            return false;
        };
        answers.push(Answer { node, info });
        recovery.waiting.retain(|&awaited| awaited != node);
        true
    }

    /// Returns whether an attempt was waiting for such a report.
    pub fn note_finalized(&mut self, file: InodeId, node: NodeId, block: Block) -> bool {
        let Some(recovery) = self.attempt(file, block.id, block.stamp) else {
            return false;
        };
        let Step::Finalizing {
            length,
            any_finalized,
        } = &mut recovery.step
        else {
            return false;
        };
        *any_finalized |= *length == block.length;
        recovery.waiting.retain(|&awaited| awaited != node);
        true
    }

    /// The stamp tells an answer to this attempt from a late one to an earlier attempt.
    fn attempt(&mut self, file: InodeId, block: BlockId, stamp: Stamp) -> Option<&mut Recovery> {
        self.by_file
            .get_mut(&file)
            .filter(|recovery| recovery.block == block && recovery.stamp == stamp)
    }

    pub fn finish(&mut self, file: InodeId) {
        self.by_file.remove(&file);
    }

    pub fn forget_deleted_files(&mut self, state: &State) {
        self.by_file
            .retain(|file, _| state.open_files().contains_key(file));
    }

    /// Lets paused recoveries try again at once, since a node that they need may be back.
    pub fn end_pauses(&mut self) {
        self.by_file
            .retain(|_, recovery| !matches!(recovery.step, Step::Pausing));
    }

    pub fn check_invariants(&self, state: &State) {
        for (&file, recovery) in &self.by_file {
            // A file that was deleted is forgotten at the next tick.
            let Some(open) = state.open_files().get(&file) else {
                continue;
            };
            assert!(
                open.holder.is_none(),
                "inode {file} is recovered under its writer"
            );
            let last = state
                .last_block(file)
                .expect("a file in recovery has a block");
            assert_eq!(last.id, recovery.block, "only a last block is recovered");
            assert!(
                last.stamp < recovery.stamp,
                "{} is recovered under an old stamp",
                last.id
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use sengi_proto::datanode::Replica;

    use super::*;

    const RECORDED: Block = Block {
        id: BlockId(1),
        stamp: Stamp(5),
        length: 100,
    };

    /// Each replica is a length and words. Its node is its place in the list, from 1.
    fn decide(open: &OpenFile, replicas: &[(u64, &str)], absent: Absent) -> Decision {
        let mut answers = Vec::new();
        for (node, &(length, words)) in (1..).zip(replicas) {
            let stamp = Stamp(if words.contains("stale") { 4 } else { 5 });
            let replica = Replica {
                block: Block {
                    stamp,
                    length,
                    ..RECORDED
                },
                finalized: false,
                damaged: words.contains("corrupt"),
            };
            let info = RecoveryInfo {
                block: RECORDED.id,
                recovery: Stamp(6),
                replica: Some(replica),
                intact: !words.contains("restarted"),
                unsure: words.contains("lost a disk"),
            };
            answers.push(Answer {
                node: NodeId(node),
                info,
            });
        }
        decide_length(RECORDED, open, &answers, absent)
    }

    fn finalize(length: u64, nodes: &[u64]) -> Decision {
        let nodes = nodes.iter().copied().map(NodeId).collect();
        Decision::Finalize { length, nodes }
    }

    #[test]
    fn each_kind_of_answer_leads_to_its_length() {
        use Absent::{AllDead, Nobody, SomeMayReturn};
        let check = |replicas: &[(u64, &str)], absent, expected| {
            assert_eq!(
                decide(&OpenFile::default(), replicas, absent),
                expected,
                "{replicas:?}"
            );
        };
        check(
            &[(300, ""), (200, ""), (150, "restarted")],
            SomeMayReturn,
            finalize(200, &[1, 2]),
        );
        check(
            &[(300, "restarted"), (200, "restarted")],
            SomeMayReturn,
            finalize(300, &[1]),
        );
        check(
            &[(300, "corrupt"), (200, ""), (400, "stale")],
            Nobody,
            finalize(200, &[2]),
        );
        check(
            &[(50, "restarted"), (70, "corrupt")],
            Nobody,
            finalize(70, &[2]),
        );
        check(&[(50, "restarted")], AllDead, Decision::WaitForAbsentNodes);
        check(&[(50, "lost a disk")], Nobody, Decision::WaitForDisk);
        check(&[(400, "stale")], Nobody, Decision::DropBlock);
    }

    #[test]
    fn a_truncation_has_its_length_and_never_drops_the_block() {
        let mut open = OpenFile::default();
        open.is_truncating = true;
        open.was_complete = true;
        assert_eq!(
            decide(&open, &[(300, "")], Absent::Nobody),
            finalize(100, &[1])
        );
        assert_eq!(
            decide(&open, &[(300, "stale")], Absent::Nobody),
            Decision::WaitForDisk
        );
    }
}
