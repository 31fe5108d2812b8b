//! A bounded queue of blocking work, with threads of its own.

use std::collections::{HashSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

type Work = Box<dyn FnOnce() + Send>;

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Queued,
    /// Work with the same key is waiting, and will do for both.
    Merged,
    Full,
}

pub struct Queue<Key> {
    most_threads: usize,
    most_waiting: usize,
    state: Mutex<State<Key>>,
}

struct State<Key> {
    waiting: VecDeque<(Key, Work)>,
    waiting_keys: HashSet<Key>,
    threads: usize,
}

impl<Key: Copy + Eq + Hash + Send + 'static> Queue<Key> {
    /// Threads start as they are needed, and end when nothing waits.
    pub fn new(most_threads: usize, most_waiting: usize) -> Arc<Self> {
        let state = State {
            waiting: VecDeque::new(),
            waiting_keys: HashSet::new(),
            threads: 0,
        };
        Arc::new(Self {
            most_threads,
            most_waiting,
            state: Mutex::new(state),
        })
    }

    /// Work that has begun is never merged with, since it may be past the point that the new work
    /// is about.
    pub fn push(self: &Arc<Self>, key: Key, work: impl FnOnce() + Send + 'static) -> Admission {
        let mut state = self.state.lock();
        if state.waiting_keys.contains(&key) {
            return Admission::Merged;
        }
        if state.waiting.len() >= self.most_waiting {
            return Admission::Full;
        }
        state.waiting_keys.insert(key);
        state.waiting.push_back((key, Box::new(work)));
        if state.threads < self.most_threads {
            state.threads += 1;
            drop(state);
            self.start_thread();
        }
        Admission::Queued
    }

    fn start_thread(self: &Arc<Self>) {
        let queue = self.clone();
        let started = std::thread::Builder::new().spawn(move || {
            while let Some(work) = queue.take_or_retire() {
                work();
            }
        });
        if let Err(error) = started {
            // The work stays queued, for another thread or the one that the next push starts.
            self.state.lock().threads -= 1;
            tracing::warn!("cannot start a thread: {error}");
        }
    }

    fn take_or_retire(&self) -> Option<Work> {
        let mut state = self.state.lock();
        let Some((key, work)) = state.waiting.pop_front() else {
            state.threads -= 1;
            return None;
        };
        state.waiting_keys.remove(&key);
        Some(work)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn work_that_waits_is_merged_and_bounded() {
        let queue = Queue::new(1, 2);
        let (report, reports) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let has_begun = report.clone();
        queue.push('a', move || {
            has_begun.send('a').unwrap();
            let _ = released.recv();
        });
        assert_eq!(reports.recv(), Ok('a'));

        let admissions = ['a', 'a', 'b', 'c'].map(|key| {
            let report = report.clone();
            queue.push(key, move || report.send(key).unwrap())
        });
        assert_eq!(
            admissions,
            [
                Admission::Queued,
                Admission::Merged,
                Admission::Queued,
                Admission::Full
            ]
        );

        drop(release);
        drop(report);
        assert_eq!(String::from_iter(reports), "ab");
    }
}
