//! What the TaskTracker answers over gRPC and HTTP: attempts' logs, its health and its gauges.

use std::sync::Arc;

use sengi_base::{Context, Result};
use sengi_net::rpc::Caller;
use sengi_net::security::{Scope, Security};
use sengi_proto::jobs::{AttemptState, GetJobRequest, LogChunk, ReadLogRequest};
use sengi_server::daemon;
use sengi_server::metrics::Gauges;
use sengi_server::monitoring::Monitored;
use sengi_server::{Authenticator, BoxFuture};

use crate::heartbeat::Heartbeat;
use crate::jobs::Jobs;
use crate::node::Node;
use crate::task_log::LogReader;

/// The most bytes of a log in one reply.
const LOG_CHUNK: u64 = 1 << 20;

pub struct Service {
    node: Arc<Node>,
    jobs: Arc<Jobs>,
    heartbeat: Arc<Heartbeat>,
}

impl Service {
    pub fn new(node: Arc<Node>, jobs: Arc<Jobs>, heartbeat: Arc<Heartbeat>) -> Self {
        Self {
            node,
            jobs,
            heartbeat,
        }
    }

    pub async fn read_log(
        self: Arc<Self>,
        caller: Caller,
        request: ReadLogRequest,
    ) -> Result<LogChunk> {
        if is_for_logs(&caller) {
            caller.require(Scope::logs(request.attempt.job))?;
        } else if caller.token.is_some() {
            // Only the JobTracker knows whose job it is, so the caller must be able to see it
            // there.
            let jobtracker = self.heartbeat.jobtracker()?.as_caller(&caller);
            let get_job = GetJobRequest {
                job: request.attempt.job,
                wait_ms: 0,
            };
            jobtracker.send(get_job).await?;
        }
        daemon::unblock(move || {
            let path = self.node.folders.log(request.attempt);
            let log = LogReader::open(&path)
                .with_context(|| format!("the log on {}", self.node.info.node))?;
            let data = log.read_at(request.offset, LOG_CHUNK)?;
            Ok(LogChunk {
                data,
                length: Some(log.length()),
            })
        })
        .await
    }
}

fn is_for_logs(caller: &Caller) -> bool {
    let scope = caller.claims().map(|claims| claims.scope);
    matches!(scope, Some(Scope::Logs { .. }))
}

impl Monitored for Service {
    fn readiness(&self) -> Result<()> {
        self.heartbeat.jobtracker()?;
        Ok(())
    }

    fn measure(&self, gauges: &mut Gauges) {
        let reports = self.jobs.inventory().reports;
        let running = reports
            .iter()
            .filter(|report| report.state() == AttemptState::Running)
            .count();
        gauges.set("sengi_running_attempts", "Running attempts", running as u64);
    }
}

impl Authenticator for Service {
    fn security(&self) -> &Security {
        &self.node.security
    }

    fn vet<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            // These only expire.
            if is_for_logs(caller) {
                return Ok(());
            }
            caller.check_may_touch_jobs()?;
            self.node.namenode.vet(caller).await
        })
    }
}
