//! What one connection is doing, as far as it takes to tell who is waiting for whom.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The daemon is at work on a request, so the client has good reason to be silent.
    Busy,
    /// For this long, the client has begun no request.
    Idle(Duration),
    /// For this long, the client has neither sent nor read the rest of a request that it began.
    Stalled(Duration),
}

/// The code that serves a connection writes this, and the code that may hang up on it reads it.
pub struct Activity {
    opened: Instant,
    /// Counted from `opened`.
    last_progress_ms: AtomicU64,
    /// Requests that have begun and not ended.
    requests: AtomicIsize,
    /// Pieces of work that the daemon has in hand, less those that are waiting for the client.
    working: AtomicIsize,
    is_dismissed: AtomicBool,
    dismissal: Notify,
    retirement: Notify,
}

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            opened: Instant::now(),
            last_progress_ms: AtomicU64::new(0),
            requests: AtomicIsize::new(0),
            working: AtomicIsize::new(0),
            is_dismissed: AtomicBool::new(false),
            dismissal: Notify::new(),
            retirement: Notify::new(),
        })
    }

    pub fn note_progress(&self) {
        let now_ms = self.opened.elapsed().as_millis() as u64;
        self.last_progress_ms.store(now_ms, Relaxed);
    }

    /// A request is under way until the result is dropped.
    pub fn begin_request(self: &Arc<Self>) -> Request {
        self.requests.fetch_add(1, Relaxed);
        Request(self.clone())
    }

    /// For a protocol that has one request at a time.
    pub fn set_in_request(&self, is_in_request: bool) {
        self.requests.store(is_in_request.into(), Relaxed);
    }

    /// It is the daemon's turn until the result is dropped.
    pub fn work(self: &Arc<Self>) -> Turn {
        Turn::begin(self, 1)
    }

    /// Within a piece of [`Self::work`], it is the client's turn until the result is dropped.
    pub fn wait_for_client(self: &Arc<Self>) -> Turn {
        Turn::begin(self, -1)
    }

    pub fn state(&self) -> State {
        if self.working.load(Relaxed) > 0 {
            return State::Busy;
        }
        let last_progress = Duration::from_millis(self.last_progress_ms.load(Relaxed));
        let silence = self.opened.elapsed().saturating_sub(last_progress);
        if self.requests.load(Relaxed) > 0 {
            State::Stalled(silence)
        } else {
            State::Idle(silence)
        }
    }

    /// Returns once the client has kept the daemon waiting for `limit`.
    pub async fn silent_for(&self, limit: Duration) {
        loop {
            let silence = match self.state() {
                State::Busy => Duration::ZERO,
                State::Idle(silence) | State::Stalled(silence) => silence,
            };
            if silence >= limit {
                return;
            }
            tokio::time::sleep(limit - silence).await;
        }
    }

    /// Has the connection closed, to make room for another.
    pub fn dismiss(&self) {
        self.is_dismissed.store(true, Relaxed);
        self.dismissal.notify_one();
    }

    /// Has the connection closed once its present requests have ended, if its protocol can do that.
    pub fn retire(&self) {
        self.retirement.notify_one();
    }

    pub async fn retired(&self) {
        self.retirement.notified().await
    }

    pub fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(Relaxed)
    }

    /// Only the task that serves the connection may wait for this.
    pub async fn dismissed(&self) {
        self.dismissal.notified().await
    }
}

pub struct Request(Arc<Activity>);

impl Drop for Request {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

/// Silence is counted anew whenever a turn begins or ends.
pub struct Turn {
    activity: Arc<Activity>,
    /// What this turn has added to [`Activity::working`]: 1 for the daemon's, -1 for the client's.
    work: isize,
}

impl Turn {
    fn begin(activity: &Arc<Activity>, work: isize) -> Self {
        activity.note_progress();
        activity.working.fetch_add(work, Relaxed);
        Self {
            activity: activity.clone(),
            work,
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.activity.note_progress();
        self.activity.working.fetch_sub(self.work, Relaxed);
    }
}
