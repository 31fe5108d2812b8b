//! The gRPC front, for clients, reducers and TaskTrackers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sengi_common::rpc::{Caller, Link, Routes};
use sengi_common::security::Scope;
use sengi_common::{Result, daemon, fail};
use sengi_proto::fs::Done;
use sengi_proto::{JobId, jobs};
use tokio::sync::Notify;

use crate::core::{ATTEMPT_PAGE, Core, Session, page_of};
use crate::server::JobTracker;

type Server = Arc<JobTracker>;

const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A reducer shows life each time that it is answered, so this is well under any sensible task timeout.
const OUTPUT_WAIT: Duration = Duration::from_millis(300);

pub fn routes(jobtracker: Server) -> Routes<JobTracker> {
    Routes::new(jobtracker)
        .monitored()
        .call(new_job)
        .call(submit_job)
        .call(get_job)
        .call(list_attempts)
        .call(map_outputs)
        .call(list_jobs)
        .call(async |server: Server, _, _: jobs::ListTrackersRequest| {
            Ok(jobs::TrackerList { trackers: server.step(|core| core.list_trackers()) })
        })
        .call(async |server: Server, caller: Caller, request: jobs::KillJobRequest| {
            server.step(|core| core.kill(&caller.user, request.job)).map(|()| Done {})
        })
        .call(async |server: Server, caller: Caller, request: jobs::SetPriorityRequest| {
            server.step(|core| core.set_priority(&caller.user, request.job, request.priority())).map(|()| Done {})
        })
        .call(async |server: Server, caller: Caller, request: jobs::FetchFailureRequest| {
            server.step(|core| core.report_fetch_failure(&caller.user, request)).map(|()| Done {})
        })
        .duplex(heartbeats)
}

async fn new_job(server: Server, caller: Caller, _: jobs::NewJobRequest) -> Result<jobs::NewJobReply> {
    caller.require(Scope::User)?;
    let job = JobId { start_ms: server.start_ms, number: server.issued_jobs.fetch_add(1, Ordering::Relaxed) + 1 };
    daemon::unblock(move || Ok(jobs::NewJobReply { job, staging: server.staging.create(job, &caller.user)? })).await
}

async fn submit_job(server: Server, caller: Caller, request: jobs::SubmitJobRequest) -> Result<Done> {
    caller.require(Scope::User)?;
    daemon::unblock(move || {
        if !server.step(|core| core.knows(request.job)) {
            let submission = server.staging.accept(request.job, &caller.user)?;
            server.step(|core| core.submit(submission));
        }
        server.step(|core| core.check_owner(&caller.user, request.job)).map(|()| Done {})
    })
    .await
}

/// In open mode everybody sees every job.
fn check_visible(core: &Core, caller: &Caller, job: JobId) -> Result<()> {
    caller.claims().map_or(Ok(()), |_| core.check_owner(&caller.user, job))
}

async fn list_jobs(server: Server, caller: Caller, _: jobs::ListJobsRequest) -> Result<jobs::JobList> {
    let visible = |core: &mut Core| {
        core.list_jobs().into_iter().filter(|it| check_visible(core, &caller, it.job).is_ok()).collect()
    };
    Ok(jobs::JobList { jobs: server.step(visible) })
}

async fn get_job(server: Server, caller: Caller, request: jobs::GetJobRequest) -> Result<jobs::JobStatus> {
    server.step(|core| check_visible(core, &caller, request.job))?;
    if request.wait_ms > 0 {
        server
            .wait_for(Duration::from_millis(request.wait_ms).min(LONGEST_WAIT), |core| core.has_ended(request.job))
            .await;
    }
    server.step(|core| core.status(request.job))
}

async fn list_attempts(
    server: Server,
    caller: Caller,
    request: jobs::ListAttemptsRequest,
) -> Result<jobs::AttemptList> {
    server.step(|core| check_visible(core, &caller, request.job))?;
    if let Some(page) = server.step(|core| core.list_attempts(&request))? {
        return Ok(page);
    }
    daemon::unblock(move || {
        let stored = server.store.attempts(request.job, request.first, ATTEMPT_PAGE + 1)?;
        Ok(page_of(stored.into_iter().map(|stored| (stored.sequence, stored.attempt)), &request))
    })
    .await
}

async fn map_outputs(server: Server, caller: Caller, request: jobs::MapOutputsRequest) -> Result<jobs::MapOutputList> {
    let jobs::MapOutputsRequest { job, skip } = request;
    server.wait_for(OUTPUT_WAIT, |core| core.has_map_news(job, skip)).await;
    server.step(|core| core.map_outputs(&caller.user, job, skip))
}

async fn heartbeats(
    server: Server,
    caller: Caller,
    mut link: Link<jobs::TrackerHeartbeat, jobs::TrackerOrders>,
) -> Result<()> {
    let Some(registration) = link.receive().await?.registration else {
        fail!(InvalidInput, "a TaskTracker must register first");
    };
    let (session, bell) = (server.step(|core| core.register(&caller.user, registration))?, Arc::new(Notify::new()));
    server.guarded.lock().bells.insert(session, bell.clone());
    bell.notify_one();
    let outcome = converse(&server, session, &bell, link).await;
    server.guarded.lock().bells.remove(&session);
    server.step(|core| core.disconnect(session));
    outcome
}

async fn converse(
    server: &JobTracker,
    session: Session,
    bell: &Notify,
    mut link: Link<jobs::TrackerHeartbeat, jobs::TrackerOrders>,
) -> Result<()> {
    loop {
        tokio::select! {
            heartbeat = link.receive() => {
                let reports = heartbeat?.reports;
                server.step(|core| core.heartbeat(session, reports))?;
            }
            () = bell.notified() => {
                let orders = server.step(|core| core.take_orders(session))?;
                let heartbeat_ms = server.heartbeat_interval.as_millis() as u64;
                link.send(jobs::TrackerOrders { heartbeat_ms, orders }).await?;
            }
        }
    }
}
