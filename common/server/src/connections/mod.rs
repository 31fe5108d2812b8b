//! How many connections a daemon keeps, and which of them it gives up.
//!
//! Each connection costs descriptors, and the daemon needs some for its own files. So a connection
//! must have a [`Place`] in a [`Table`] before it is served. When the table is full, a newcomer
//! takes the place of a client that is keeping the daemon waiting. If there is none, the newcomer
//! waits, and those behind it stay in the kernel's backlog. A connection on which the daemon is at
//! work is never cut. But clients that long-poll call again and again, and may be waiting for the
//! very newcomer. So once it has waited a while, they are asked to queue up again after their
//! present calls.

pub(crate) mod http;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::Resource;
use tokio::sync::Notify;

use sengi_net::activity::{Activity, State};

/// A client that has just connected, or has just had an answer, gets this long to begin a request.
const IDLE_GRACE: Duration = Duration::from_millis(250);
/// Hanging up within a request fails it, so that waits for longer. Workers' heartbeats are well
/// within this.
const STALL_GRACE: Duration = Duration::from_secs(5);
/// How long a newcomer waits before it makes room again, or has busy clients take turns with it.
const TURN: Duration = Duration::from_secs(1);
/// How often a newcomer to a full table looks again for a client to give up.
const RECHECK: Duration = Duration::from_millis(50);

/// The most that one connection to a daemon costs, and the most connections that are worth keeping.
#[derive(Clone, Copy)]
pub struct Cost {
    descriptors: u64,
    ceiling: u64,
}

impl Cost {
    /// At a master: the socket, and for WebHDFS another to a DataNode.
    pub const MASTER: Self = Self {
        descriptors: 2,
        ceiling: 32_768,
    };
    /// At a worker: a thread, the socket, a replica's two files and the socket to the next
    /// DataNode.
    pub const WORKER: Self = Self {
        descriptors: 4,
        ceiling: 4096,
    };

    /// How many such connections fit this process's limit on descriptors, once the daemon has kept
    /// its own.
    pub fn capacity(self) -> usize {
        let limit = rustix::process::getrlimit(Resource::Nofile)
            .current
            .unwrap_or(u64::MAX);
        let reserved = (limit / 4).max(64).min(limit / 2);
        let fitting = (limit - reserved) / self.descriptors;
        fitting.clamp(1, self.ceiling) as usize
    }
}

#[derive(Default)]
pub struct Table {
    members: Mutex<Members>,
    /// Newcomers make room one at a time.
    queue: tokio::sync::Mutex<()>,
    has_room: Notify,
}

#[derive(Default)]
struct Members {
    by_number: HashMap<u64, Arc<Activity>>,
    next_number: u64,
}

impl Table {
    /// Waits for one of `capacity` places, and makes room if it can.
    pub async fn enter(self: &Arc<Self>, activity: Arc<Activity>, capacity: usize) -> Place {
        let _turn = self.queue.lock().await;
        let arrived = Instant::now();
        let mut last_dismissal: Option<Instant> = None;
        loop {
            let has_room = self.has_room.notified();
            if let Some(place) = self.try_enter(&activity, capacity) {
                return place;
            }
            let may_dismiss = last_dismissal.is_none_or(|time| time.elapsed() >= TURN);
            if may_dismiss && self.make_room() {
                last_dismissal = Some(Instant::now());
            }
            if arrived.elapsed() >= TURN {
                self.retire_the_busy();
            }
            let _ = tokio::time::timeout(RECHECK, has_room).await;
        }
    }

    fn try_enter(self: &Arc<Self>, activity: &Arc<Activity>, capacity: usize) -> Option<Place> {
        let mut members = self.members.lock();
        if members.by_number.len() >= capacity {
            return None;
        }
        let number = members.next_number;
        members.next_number += 1;
        members.by_number.insert(number, activity.clone());
        // The wait for a place was not the client's silence.
        activity.note_progress();
        Some(Place {
            table: self.clone(),
            number,
        })
    }

    /// Returns whether a client has been given up.
    pub(crate) fn make_room(&self) -> bool {
        let members = self.members.lock();
        let staying = members
            .by_number
            .values()
            .filter(|activity| !activity.is_dismissed())
            .map(|activity| (activity, activity.state()));
        let Some(activity) = choose_whom_to_drop(staying) else {
            return false;
        };
        activity.dismiss();
        true
    }

    fn retire_the_busy(&self) {
        for activity in self.members.lock().by_number.values() {
            if activity.state() == State::Busy {
                activity.retire();
            }
        }
    }
}

/// Picks the connection that a full table gives up.
///
/// | The table holds             | Outcome                                                   |
/// |-----------------------------|-----------------------------------------------------------|
/// | An idle one, past its grace | The longest idle. Its client only has to connect again    |
/// | Many idle ones, all new     | None yet: they are the crowd, and their grace ends soon   |
/// | A stalled one, past grace   | The longest stalled. Its request fails                    |
/// | Nothing of the kind         | None                                                      |
fn choose_whom_to_drop<T>(connections: impl Iterator<Item = (T, State)>) -> Option<T> {
    let mut longest_idle = None;
    let mut idle_for = IDLE_GRACE;
    let mut longest_stalled = None;
    let mut stalled_for = STALL_GRACE;
    let mut idle_count = 0;
    let mut count = 0;
    for (connection, state) in connections {
        count += 1;
        match state {
            State::Idle(silence) => {
                idle_count += 1;
                if silence >= idle_for {
                    longest_idle = Some(connection);
                    idle_for = silence;
                }
            }
            State::Stalled(silence) if silence >= stalled_for => {
                longest_stalled = Some(connection);
                stalled_for = silence;
            }
            State::Stalled(_) | State::Busy => {}
        }
    }
    let many_are_idle = idle_count * 8 >= count;
    if longest_idle.is_some() || many_are_idle {
        longest_idle
    } else {
        longest_stalled
    }
}

/// A place in a table, which is free again when this is dropped.
pub struct Place {
    table: Arc<Table>,
    number: u64,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.table.members.lock().by_number.remove(&self.number);
        self.table.has_room.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::State::{Busy, Idle, Stalled};
    use super::*;

    const JUST_NOW: Duration = Duration::ZERO;
    const A_WHILE: Duration = Duration::from_secs(10);
    const LONG: Duration = Duration::from_secs(50);

    fn choose(states: &[State]) -> Option<usize> {
        choose_whom_to_drop(states.iter().copied().enumerate())
    }

    #[test]
    fn the_longest_idle_goes_before_any_that_is_stalled() {
        assert_eq!(
            choose(&[Stalled(LONG * 2), Idle(A_WHILE), Idle(LONG), Busy]),
            Some(2)
        );
    }

    #[test]
    fn a_paused_writer_is_not_dropped_for_a_crowd_that_has_just_come() {
        assert_eq!(
            choose(&[Stalled(LONG), Idle(JUST_NOW), Idle(JUST_NOW)]),
            None
        );
    }

    #[test]
    fn a_crowd_of_stalled_clients_gives_way_to_a_new_one() {
        let mut states = vec![Idle(JUST_NOW), Stalled(LONG)];
        states.extend([Stalled(A_WHILE); 20]);
        assert_eq!(choose(&states), Some(1));
    }

    #[test]
    fn requests_that_are_moving_are_kept() {
        assert_eq!(choose(&[Busy, Stalled(Duration::from_secs(1))]), None);
    }
}
