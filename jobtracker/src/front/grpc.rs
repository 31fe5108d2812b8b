//! The gRPC front, for clients, reducers and TaskTrackers.

use std::sync::Arc;
use std::time::Duration;

use sengi_base::settings::{Configure, QUEUE_NAME};
use sengi_base::{Error, ErrorKind, Result, Settings, error, fail};
use sengi_net::rpc::{Caller, Link};
use sengi_net::security::Scope;
use sengi_proto::fs::{Done, GetGroupsRequest};
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::live_jobs::{
    AcceptJobRequest, EndJobRequest, MakeStagingFolderRequest, Submitter,
};
use sengi_proto::{Call, JobId, jobs};
use sengi_server::authentication::{registrant, wait_until_revoked};
use sengi_server::daemon;
use sengi_server::{Authenticator, Routes};
use sengi_spec::Staging;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use crate::core::{Core, unknown};
use crate::job::Submission;
use crate::paging::{ATTEMPT_PAGE, page_of, unpack};
use crate::server::JobTracker;
use crate::store::JobStore;
use crate::trackers::Session;
use crate::{inspection, loaded_settings, recovery};

type Server = Arc<JobTracker>;

const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A reducer shows life each time that it is answered, so this is well under any sensible task
/// timeout.
const OUTPUT_WAIT: Duration = Duration::from_millis(300);

trait ActiveRoutes {
    /// A call that only the holder of the lease answers.
    fn while_active<C: Call, F>(self, handler: fn(Server, Caller, C) -> F) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static;
}

impl ActiveRoutes for Routes<JobTracker> {
    fn while_active<C: Call, F>(self, handler: fn(Server, Caller, C) -> F) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        self.call(move |server: Server, caller, request| async move {
            let epoch = server.epoch()?;
            let reply = handler(server.clone(), caller, request).await;
            // A core that has been emptied meanwhile would say that there is no such job.
            let is_refused = reply
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::LeaseLost);
            if is_refused || server.epoch()? != epoch {
                fail!(Unavailable, "this JobTracker has lost its lease");
            }
            reply
        })
    }
}

pub fn routes(jobtracker: Server) -> Routes<JobTracker> {
    Routes::new(jobtracker)
        .monitored()
        .while_active(new_job)
        .while_active(submit_job)
        .while_active(get_job)
        .while_active(list_attempts)
        .while_active(find_attempts)
        .while_active(inspect_job)
        .while_active(map_outputs)
        .while_active(list_jobs)
        .while_active(list_trackers)
        .while_active(forget_tracker)
        .while_active(kill_job)
        .while_active(kill_attempt)
        .while_active(set_priority)
        .while_active(set_limits)
        .while_active(get_scheduler)
        .while_active(configure_scheduler)
        .while_active(report_fetch_failure)
        .while_active(can_commit)
        .while_active(steer_graph)
        .while_active(end_graph)
        .duplex(heartbeats)
}

/// Only users and detached drivers submit jobs. Gives the driver that the caller's token is for.
fn check_may_submit(server: &Server, caller: &Caller) -> Result<Option<JobId>> {
    let Some(Scope::Job { start_ms, number }) = caller.claims().map(|claims| claims.scope) else {
        caller.require(Scope::User)?;
        return Ok(None);
    };
    let driver = JobId { start_ms, number };
    server.read(|core| core.check_driver(&caller.user, driver, None))?;
    Ok(Some(driver))
}

/// A driver's token is for its own graphs alone.
fn check_may_steer(server: &Server, caller: &Caller, graph: JobId) -> Result<()> {
    if let Some(driver) = check_may_submit(server, caller)?
        && server.read(|core| core.status(graph))?.driver != Some(driver)
    {
        fail!(
            PermissionDenied,
            "Permission denied: {driver} has not submitted {graph}"
        );
    }
    Ok(())
}

async fn new_job(
    server: Server,
    caller: Caller,
    _: jobs::NewJobRequest,
) -> Result<jobs::NewJobReply> {
    check_may_submit(&server, &caller)?;
    let (epoch, job) = server.issue_job_id()?;
    let request = MakeStagingFolderRequest {
        epoch,
        job,
        user: caller.user,
    };
    server.namenode().send(request).await?;
    Ok(jobs::NewJobReply {
        job,
        staging: Staging::of(job).path,
        knows_job_kinds: Some(true),
    })
}

async fn submit_job(
    server: Server,
    caller: Caller,
    request: jobs::SubmitJobRequest,
) -> Result<Done> {
    let named_driver = request.driver.map(|attempt| attempt.job);
    let driver = check_may_submit(&server, &caller)?.or(named_driver);
    let user = caller.user.clone();
    if let Some(driver) = driver {
        server.read(|core| core.check_driver(&user, driver, request.driver))?;
    }
    if !server.read(|core| core.knows(request.job)) {
        let turn = server.turn_to_submit().await?;
        // It goes on if the client hangs up, or the NameNode would have a job that the core does
        // not.
        let accepting = tokio::spawn(accept(server.clone(), caller, request.job, driver, turn));
        let outcome = accepting.await.map_err(Error::other)?;
        // An earlier try of the same call may have been accepted meanwhile, and have moved the
        // staged output.
        if !server.read(|core| core.knows(request.job)) {
            outcome?;
        }
    }
    server.read(|core| core.check_owner(&user, request.job))?;
    Ok(Done {})
}

async fn accept(
    server: Server,
    caller: Caller,
    job: JobId,
    driver: Option<JobId>,
    _turn: OwnedSemaphorePermit,
) -> Result<()> {
    let epoch = server.epoch()?;
    let submitter = caller.claims().map(|claims| Submitter {
        token: claims.id,
        issued_ms: claims.issued_ms,
    });
    let reader = server.clone();
    let mut submission =
        daemon::unblock(move || reader.staging().read_new(job, &caller.user)).await?;
    submission.spec.driver = driver;
    check_queue(&server, &submission).await?;
    let request = AcceptJobRequest {
        epoch,
        job,
        user: submission.user.clone(),
        outline: recovery::outline(&submission.spec),
        submitter,
    };
    server.call_until_answered(epoch, request).await?;
    server.step_in(epoch, |core| core.submit(submission));
    Ok(())
}

async fn check_queue(server: &Server, submission: &Submission) -> Result<()> {
    let user = &submission.user;
    let queue = Settings::from_checked(submission.spec.settings.clone()).get(&QUEUE_NAME);
    let mut groups = Vec::new();
    if server.read(|core| core.restricts(&queue)) {
        let request = GetGroupsRequest { user: user.clone() };
        groups = server.namenode().send(request).await?.groups;
    }
    server.read(|core| core.check_queue(user, &groups, &queue))
}

async fn kill_job(
    server: Server,
    caller: Caller,
    jobs::KillJobRequest { job }: jobs::KillJobRequest,
) -> Result<Done> {
    if !server.read(|core| core.knows(job)) {
        return abandon(server, caller, job).await;
    }
    server.step(|core| core.kill(&caller.user, job))?;
    let is_recorded = |core: &Core| core.has_durable_verdict(job);
    if !server.wait_for(LONGEST_WAIT, is_recorded).await {
        fail!(
            Unavailable,
            "the kill of {job} cannot be recorded at the NameNode yet"
        );
    }
    Ok(Done {})
}

/// Deletes the staging folder of a job that its user will not submit after all.
async fn abandon(server: Server, caller: Caller, job: JobId) -> Result<Done> {
    let epoch = server.epoch()?;
    let reader = server.clone();
    match daemon::unblock(move || reader.staging().check_owner(job, &caller.user)).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(unknown(job)),
        Err(error) => Err(error),
        Ok(()) => {
            let request = EndJobRequest {
                epoch,
                job,
                was_accepted: false,
            };
            server.namenode().send(request).await
        }
    }
}

async fn kill_attempt(
    server: Server,
    caller: Caller,
    request: jobs::KillAttemptRequest,
) -> Result<Done> {
    server.step(|core| core.kill_attempt(&caller.user, request))?;
    Ok(Done {})
}

async fn set_priority(
    server: Server,
    caller: Caller,
    request: jobs::SetPriorityRequest,
) -> Result<Done> {
    server.step(|core| core.set_priority(&caller.user, request.job, request.priority()))?;
    server.flush().await?;
    Ok(Done {})
}

async fn set_limits(
    server: Server,
    caller: Caller,
    request: jobs::SetLimitsRequest,
) -> Result<Done> {
    server.step(|core| core.set_limits(&caller.user, request))?;
    server.flush().await?;
    Ok(Done {})
}

async fn get_scheduler(
    server: Server,
    _: Caller,
    _: jobs::GetSchedulerRequest,
) -> Result<jobs::SchedulerStatus> {
    Ok(server.read(Core::scheduler_status))
}

async fn configure_scheduler(
    server: Server,
    caller: Caller,
    request: jobs::ConfigureSchedulerRequest,
) -> Result<jobs::SchedulerStatus> {
    caller.require(Scope::User)?;
    // It goes on if the client hangs up, or the NameNode would have settings that the core does not.
    let changing = tokio::spawn(async move {
        loaded_settings::change(&server, &caller.user, &request.settings).await?;
        Ok(server.read(Core::scheduler_status))
    });
    changing.await.map_err(Error::other)?
}

async fn report_fetch_failure(
    server: Server,
    caller: Caller,
    request: jobs::FetchFailureRequest,
) -> Result<Done> {
    server.step(|core| core.report_fetch_failure(&caller.user, request))?;
    Ok(Done {})
}

async fn can_commit(
    server: Server,
    caller: Caller,
    request: jobs::CanCommitRequest,
) -> Result<jobs::CanCommitReply> {
    let is_granted = server.step(|core| core.can_commit(&caller.user, request.attempt))?;
    if is_granted {
        // The twin's end must be stored, or the next JobTracker would adopt it.
        server.flush().await?;
    }
    Ok(jobs::CanCommitReply { is_granted })
}

async fn steer_graph(
    server: Server,
    caller: Caller,
    request: jobs::SteerGraphRequest,
) -> Result<jobs::GraphWorkers> {
    let job = request.job;
    check_may_steer(&server, &caller, job)?;
    // The first call comes right after the submission.
    server
        .wait_for(OUTPUT_WAIT, |core| !core.is_being_set_up(job))
        .await;
    let mut workers = server.step(|core| core.steer_graph(&caller.user, request))?;
    if workers.failure.is_none() {
        let token = server.security().job_token(&caller.user, job);
        workers.token = token.map(|token| token.reveal().to_owned());
    }
    Ok(workers)
}

async fn end_graph(server: Server, caller: Caller, request: jobs::EndGraphRequest) -> Result<Done> {
    let job = request.job;
    check_may_steer(&server, &caller, job)?;
    server.step(|core| core.end_graph(&caller.user, request))?;
    if !server
        .wait_for(LONGEST_WAIT, |core| core.has_durable_verdict(job))
        .await
    {
        fail!(
            Unavailable,
            "the end of {job} cannot be recorded at the NameNode yet"
        );
    }
    Ok(Done {})
}

async fn list_trackers(
    server: Server,
    _: Caller,
    _: jobs::ListTrackersRequest,
) -> Result<jobs::TrackerList> {
    Ok(jobs::TrackerList {
        trackers: server.read(Core::list_trackers),
        lost: server.read(Core::lost_trackers),
    })
}

async fn forget_tracker(
    server: Server,
    caller: Caller,
    request: jobs::ForgetTrackerRequest,
) -> Result<Done> {
    caller.require(Scope::User)?;
    server.step(|core| core.forget_tracker(&caller.user, &request.node))?;
    Ok(Done {})
}

/// In open mode everybody sees every job.
fn check_visible(core: &Core, caller: &Caller, job: JobId) -> Result<()> {
    if caller.claims().is_none() {
        return Ok(());
    }
    core.check_owner(&caller.user, job)
}

async fn list_jobs(
    server: Server,
    caller: Caller,
    _: jobs::ListJobsRequest,
) -> Result<jobs::JobList> {
    let visible = server.read(|core| {
        let mut statuses = core.list_jobs();
        statuses.retain(|status| check_visible(core, &caller, status.job).is_ok());
        statuses
    });
    Ok(jobs::JobList {
        jobs: visible,
        damage: server.store().damage(),
    })
}

async fn get_job(
    server: Server,
    caller: Caller,
    request: jobs::GetJobRequest,
) -> Result<jobs::JobStatus> {
    server.read(|core| check_visible(core, &caller, request.job))?;
    if request.wait_ms > 0 {
        let limit = Duration::from_millis(request.wait_ms).min(LONGEST_WAIT);
        server
            .wait_for(limit, |core| core.has_ended(request.job))
            .await;
    }
    server.read(|core| core.status(request.job))
}

async fn list_attempts(
    server: Server,
    caller: Caller,
    request: jobs::ListAttemptsRequest,
) -> Result<jobs::AttemptList> {
    server.read(|core| check_visible(core, &caller, request.job))?;
    let log_token = server.security().token_for_logs(request.job);
    let page = read_attempts(server, request).await?;
    Ok(jobs::AttemptList { log_token, ..page })
}

async fn read_attempts(
    server: Server,
    request: jobs::ListAttemptsRequest,
) -> Result<jobs::AttemptList> {
    if let Some(page) = server.read(|core| core.list_attempts(&request))? {
        return Ok(page);
    }
    daemon::unblock(move || {
        let stored = server
            .store()
            .attempts(request.job, request.first, ATTEMPT_PAGE + 1)?;
        Ok(page_of(stored.into_iter().map(unpack), &request))
    })
    .await
}

async fn find_attempts(
    server: Server,
    caller: Caller,
    request: jobs::FindAttemptsRequest,
) -> Result<jobs::FoundAttempts> {
    server.read(|core| check_visible(core, &caller, request.job))?;
    let turn = server.turn_to_inspect().await?;
    daemon::unblock(move || {
        let _turn = turn;
        inspection::find_attempts(&server, &request)
    })
    .await
}

async fn inspect_job(
    server: Server,
    caller: Caller,
    request: jobs::InspectJobRequest,
) -> Result<jobs::Inspection> {
    server.read(|core| check_visible(core, &caller, request.job))?;
    let turn = server.turn_to_inspect().await?;
    daemon::unblock(move || {
        let _turn = turn;
        inspection::inspect(&server, &request)
    })
    .await
}

async fn map_outputs(
    server: Server,
    caller: Caller,
    request: jobs::MapOutputsRequest,
) -> Result<jobs::MapOutputList> {
    server
        .wait_for(OUTPUT_WAIT, |core| core.has_map_outputs(&request))
        .await;
    server.read(|core| core.map_outputs(&caller.user, &request))
}

async fn heartbeats(
    server: Server,
    caller: Caller,
    mut link: Link<jobs::TrackerHeartbeat, jobs::TrackerOrders>,
) -> Result<()> {
    let Some(registration) = link.receive().await?.registration else {
        fail!(InvalidInput, "a TaskTracker must register first");
    };
    let registrant = registrant(&caller, &registration.tracker.node)?;
    let registered = server.step_in(server.epoch()?, |core| {
        core.register(&registrant.user, registration)
    });
    let session =
        registered.ok_or_else(|| error!(Unavailable, "this JobTracker has lost its lease"))??;
    let has_orders = server.add_stream(session);
    let outcome = tokio::select! {
        outcome = exchange(&server, session, &has_orders, link) => outcome,
        refusal = wait_until_revoked(&*server, &caller) => Err(refusal),
    };
    server.remove_stream(session);
    server.step(|core| core.disconnect(session));
    outcome
}

/// Takes heartbeats and sends orders, until the stream or the session ends.
async fn exchange(
    server: &JobTracker,
    session: Session,
    has_orders: &Notify,
    mut link: Link<jobs::TrackerHeartbeat, jobs::TrackerOrders>,
) -> Result<()> {
    loop {
        tokio::select! {
            heartbeat = link.receive() => {
                let reports = heartbeat?.reports;
                server.step(|core| core.heartbeat(session, reports))?;
            }
            () = has_orders.notified() => {
                let mut orders = server.step(|core| core.take_orders(session))?;
                add_job_tokens(server, &mut orders);
                let heartbeat_ms = server.heartbeat_interval().as_millis() as u64;
                link.send(jobs::TrackerOrders { heartbeat_ms, orders }).await?;
            }
        }
    }
}

/// A TaskTracker can make no token, and so can act only for the jobs that it is given.
fn add_job_tokens(server: &JobTracker, orders: &mut [jobs::TrackerOrder]) {
    for order in orders {
        if let Some(Order::Launch(launch)) = &mut order.order {
            let token = server
                .security()
                .job_token(&launch.user, launch.attempt.job);
            launch.token = token.map(|token| token.reveal().to_owned());
        }
    }
}
