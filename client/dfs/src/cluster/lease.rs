//! Keeping a client's right to write, for as long as it has files open.
//!
//! One lease covers all of a client's files. It is renewed by a call that the NameNode leaves open
//! for a while, and that is made again as soon as it returns. So the NameNode notices at once when
//! a writer's connection is cut.
//!
//! The renewal would also keep open a file that the client has lost track of, because a call to open
//! it or to give it up got no answer. So after such a call the client takes a new name, and gives
//! the old one up once its last writer has finished.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::clock::Backoff;
use sengi_base::{ErrorKind, Result};
use sengi_net::rpc::{self, Connection};
use sengi_proto::fs::HoldLeaseRequest;

#[derive(Default)]
struct Usage {
    writers: usize,
    is_renewing: bool,
    has_stray_files: bool,
}

struct Holder {
    name: String,
    namenode: Connection,
    usage: Mutex<Usage>,
}

pub struct Leases {
    current: Mutex<Arc<Holder>>,
}

impl Leases {
    pub fn new(namenode: Connection) -> Arc<Self> {
        Arc::new(Self {
            current: Mutex::new(Holder::new(namenode)),
        })
    }

    pub fn acquire(&self) -> LeaseGuard {
        let mut holder = self.current.lock();
        if holder.usage.lock().has_stray_files {
            *holder = Holder::new(holder.namenode.clone());
        }
        let mut usage = holder.usage.lock();
        usage.writers += 1;
        if !usage.is_renewing {
            usage.is_renewing = true;
            rpc::runtime().spawn(holder.clone().renew());
        }
        LeaseGuard(holder.clone())
    }
}

impl Holder {
    fn new(namenode: Connection) -> Arc<Self> {
        let name = format!(
            "{}{}-{:016x}",
            sengi_proto::HOLDER_PREFIX,
            std::process::id(),
            fastrand::u64(..)
        );
        Arc::new(Self {
            name,
            namenode: namenode.with_wait_limit(Duration::ZERO),
            usage: Mutex::default(),
        })
    }

    async fn renew(self: Arc<Self>) {
        let mut backoff = Backoff::default();
        let has_stray_files = loop {
            let request = HoldLeaseRequest {
                holder: self.name.clone(),
                gives_up: None,
            };
            if self.namenode.send(request).await.is_err() {
                tokio::time::sleep(backoff.next_pause()).await;
            }
            let mut usage = self.usage.lock();
            if usage.writers == 0 {
                usage.is_renewing = false;
                break usage.has_stray_files;
            }
        };
        let request = HoldLeaseRequest {
            holder: self.name.clone(),
            gives_up: Some(true),
        };
        while has_stray_files && is_unanswered(&self.namenode.send(request.clone()).await) {
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }
}

fn is_unanswered<T>(outcome: &Result<T>) -> bool {
    outcome
        .as_ref()
        .is_err_and(|error| error.kind() == ErrorKind::Unavailable || error.is_outage())
}

pub struct LeaseGuard(Arc<Holder>);

impl LeaseGuard {
    pub fn holder(&self) -> &str {
        &self.0.name
    }

    /// Takes the outcome of a call that opens a file, which may have taken effect even if it got no answer.
    pub fn note_opening<T>(&self, outcome: Result<T>) -> Result<T> {
        if is_unanswered(&outcome) {
            self.note_stray_file();
        }
        outcome
    }

    pub fn note_stray_file(&self) {
        self.0.usage.lock().has_stray_files = true;
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.0.usage.lock().writers -= 1;
    }
}
