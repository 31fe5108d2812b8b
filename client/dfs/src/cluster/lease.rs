//! Keeping a client's right to write, for as long as it has files open.
//!
//! One lease covers all of a client's files. It is renewed by a call that the NameNode leaves open
//! for a while, and that is made again as soon as it returns. So the NameNode notices at once when
//! a writer's connection is cut.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::clock::Backoff;
use sengi_net::rpc::{self, Connection};
use sengi_proto::fs::HoldLeaseRequest;

#[derive(Default)]
struct Usage {
    writers: usize,
    is_renewing: bool,
}

pub struct Leases {
    holder: String,
    namenode: Connection,
    usage: Mutex<Usage>,
}

impl Leases {
    pub fn new(namenode: Connection) -> Arc<Self> {
        let holder = format!(
            "{}{}-{:016x}",
            sengi_proto::HOLDER_PREFIX,
            std::process::id(),
            fastrand::u64(..)
        );
        Arc::new(Self {
            holder,
            namenode: namenode.with_patience(Duration::ZERO),
            usage: Mutex::default(),
        })
    }

    pub fn acquire(self: &Arc<Self>) -> LeaseGuard {
        let mut usage = self.usage.lock();
        usage.writers += 1;
        if !usage.is_renewing {
            usage.is_renewing = true;
            rpc::runtime().spawn(self.clone().renew());
        }
        LeaseGuard(self.clone())
    }

    async fn renew(self: Arc<Self>) {
        let mut backoff = Backoff::default();
        loop {
            let request = HoldLeaseRequest {
                holder: self.holder.clone(),
            };
            if self.namenode.send(request).await.is_err() {
                tokio::time::sleep(backoff.next_pause()).await;
            }
            let mut usage = self.usage.lock();
            if usage.writers == 0 {
                usage.is_renewing = false;
                return;
            }
        }
    }
}

pub struct LeaseGuard(Arc<Leases>);

impl LeaseGuard {
    pub fn holder(&self) -> &str {
        &self.0.holder
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.0.usage.lock().writers -= 1;
    }
}
