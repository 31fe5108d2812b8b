//! Calling the JobTracker, wherever the NameNode says that it is now.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sengi_base::clock::Backoff;
use sengi_base::settings::{self, Configure};
use sengi_base::{CallId, Result, fail};
use sengi_net::rpc::{self, Connection, Waiting};
use sengi_proto::Call;
use sengi_proto::fs::DescribeRequest;

use crate::filesystem::{FileSystem, Internals};

/// How long a new cluster's NameNode may take to hear from its first JobTracker.
const ANNOUNCEMENT_WAIT: Duration = Duration::from_millis(1500);
/// How long one try may take. Calls that wait for a job's end answer well within it.
const DEADLINE: Duration = Duration::from_secs(30);

/// How often a call that is waiting looks whether another JobTracker has taken over.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);

pub struct JobTracker {
    namenode: Connection,
    current: Mutex<Connection>,
    /// How long a call is retried while the JobTracker is away.
    retry_limit: Duration,
}

impl JobTracker {
    pub fn of(fs: &FileSystem) -> Result<Self> {
        let namenode = fs.cluster()?.namenode();
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            if let Some(address) = namenode.call(DescribeRequest {})?.jobtracker {
                return Self::at(fs, &address);
            }
            if started.elapsed() > ANNOUNCEMENT_WAIT {
                fail!(
                    Unavailable,
                    "the cluster at {} has no JobTracker; start one",
                    namenode.address()
                );
            }
            backoff.sleep();
        }
    }

    /// For a caller that has been told where it is.
    pub fn at(fs: &FileSystem, address: &str) -> Result<Self> {
        let cluster = fs.cluster()?;
        Ok(Self {
            namenode: cluster.namenode().clone(),
            current: Mutex::new(cluster.namenode().beside("JobTracker", address)?),
            retry_limit: cluster.settings().get(&settings::CLIENT_WAIT),
        })
    }

    /// Its last known address. Calls on this connection do not wait for a restart.
    pub fn connection(&self) -> Connection {
        self.current.lock().clone()
    }

    /// Waits out a restart or a takeover, which may bring the JobTracker up at another address.
    pub fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        let call = CallId::next();
        let mut waiting = Waiting::for_at_most(self.retry_limit);
        rpc::block_on(async {
            loop {
                let connection = self.connection();
                let outcome = tokio::select! {
                    biased;
                    outcome = connection.try_once(request.clone(), call, DEADLINE) => outcome,
                    replaced = self.namenode.wait_for_other_jobtracker(connection.address(), WATCH_INTERVAL) => Err(replaced),
                };
                match outcome {
                    Ok(reply) => return Ok(reply),
                    Err(error) => waiting.after(error).await?,
                }
                self.look_up_again().await?;
            }
        })
    }

    /// While the NameNode is away, the last known address serves.
    async fn look_up_again(&self) -> Result<()> {
        let described = self
            .namenode
            .try_once(DescribeRequest {}, CallId::next(), ANNOUNCEMENT_WAIT)
            .await;
        if let Ok(cluster) = described
            && let Some(address) = cluster.jobtracker
            && address != self.connection().address()
        {
            *self.current.lock() = self.namenode.beside("JobTracker", &address)?;
        }
        Ok(())
    }
}
