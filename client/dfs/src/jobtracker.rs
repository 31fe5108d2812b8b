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

pub struct JobTracker {
    namenode: Connection,
    current: Mutex<Connection>,
    /// How long a call is retried while the JobTracker is away.
    retry_limit: Duration,
}

impl JobTracker {
    pub fn of(fs: &FileSystem) -> Result<Self> {
        let cluster = fs.cluster()?;
        let namenode = cluster.namenode().clone();
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            if let Some(address) = namenode.call(DescribeRequest {})?.jobtracker {
                let current = Mutex::new(namenode.beside("JobTracker", &address)?);
                return Ok(Self {
                    namenode,
                    current,
                    retry_limit: cluster.settings().get(&settings::CLIENT_WAIT),
                });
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

    /// Its last known address. Calls on this connection do not wait for a restart.
    pub fn connection(&self) -> Connection {
        self.current.lock().clone()
    }

    /// Waits out a restart, which may bring the JobTracker up at another address.
    pub fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        let call = CallId::next();
        let mut waiting = Waiting::for_at_most(self.retry_limit);
        rpc::block_on(async {
            loop {
                let connection = self.connection();
                match connection.try_once(request.clone(), call, DEADLINE).await {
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
