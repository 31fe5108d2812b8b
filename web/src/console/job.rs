//! One job: how far it is, what has held it up, and its attempts.

use maud::{Markup, html};
use sengi_base::Result;
use sengi_dfs::{Counters, JobKind, JobState, JobStatus, JobTracker, job_status};
use sengi_proto::JobId;
use sengi_proto::jobs::find_attempts_request::Order;
use sengi_proto::jobs::{
    self as wire, AttemptState, FindAttemptsRequest, GetJobRequest, InspectJobRequest,
    ListJobsRequest,
};

use super::layout::{self, Page, Section, number};
use super::visit::Visit;
use super::{attempts, graph, job_list, links, pipeline, timeline};

const LONGEST_SHOWN: u32 = 10;
const FAILURES_SHOWN: u32 = 100;
const OWN_JOBS_SHOWN: usize = 100;

pub fn counters(counters: &Counters) -> Markup {
    html! {
        div.columns {
            @for (group, values) in counters {
                table.counters {
                    tr { th colspan="2" { (layout::name(group.trim_end())) } }
                    @for (name, &value) in values {
                        tr { td { (layout::name(name.trim_end())) } td.number { (number(value)) } }
                    }
                }
            }
        }
    }
}

/// A job that has failed has removed its output, and that of any other may have been moved since.
fn output(visit: &Visit, job: &JobStatus) -> Markup {
    let may_be_there = matches!(job.state, JobState::Running | JobState::Succeeded);
    let is_there = may_be_there && matches!(visit.fs.find(&job.output), Ok(Some(_)));
    html! {
        @if is_there {
            a href=(links::file(&job.output)) { (layout::name(&job.output)) }
        } @else {
            (layout::name(&job.output))
            @if job.is_finished() { span.quiet { @if may_be_there { ", since gone" } @else { ", not written" } } }
        }
    }
}

fn facts(visit: &Visit, job: &JobStatus) -> Markup {
    html! {
        dl #facts .facts {
            div { dt { "State" } dd { (layout::state(&job.state.to_string())) } }
            div { dt { "Maps" } dd { (job_list::maps(job)) } }
            div { dt { "Reduces" } dd { (job_list::reduces(job)) } }
            div { dt { "Time" } dd { (job_list::elapsed(job)) } }
            div { dt { "User" } dd { (layout::name(&job.user)) } }
            div { dt { "Queue" } dd { (layout::name(&job.queue)) } }
            div { dt { "Started" } dd { (layout::time(job.start_ms)) } }
            div { dt { "Output" } dd { (output(visit, job)) } }
            @if let Some(driver) = &job.driver {
                div { dt { "Driver" } dd { a href=(links::job(driver)) { (driver) } } }
            }
        }
    }
}

fn failures(jobtracker: &JobTracker, job: JobId) -> Result<Markup> {
    let failed = jobtracker.call(FindAttemptsRequest {
        job,
        state: Some(AttemptState::Failed.into()),
        limit: FAILURES_SHOWN,
        ..FindAttemptsRequest::default()
    })?;
    Ok(html! {
        section #failures {
            h2 { "Failed attempts" }
            @for attempt in &failed.attempts {
                p { a href=(links::log(attempt.id)) { (attempt.id) } " on " (layout::name(&attempt.node)) }
                pre { (attempt.message) }
            }
            @if failed.total > FAILURES_SHOWN {
                p { a href=(links::attempts(job).with("state", "failed")) { "All " (number(failed.total)) " failed attempts" } }
            }
        }
    })
}

/// The jobs of its pipeline, or those that it has submitted as a detached driver.
fn relatives(jobtracker: &JobTracker, job: &wire::JobStatus) -> Result<Markup> {
    if job.kind() == wire::JobKind::Driver {
        let mut own = jobtracker.call(ListJobsRequest {})?.jobs;
        own.retain(|other| other.driver == Some(job.job));
        let latest: Vec<JobStatus> = own
            .iter()
            .rev()
            .take(OWN_JOBS_SHOWN)
            .cloned()
            .map(job_status)
            .collect();
        return Ok(html! {
            (pipeline::draw(&own, job.job))
            @if !own.is_empty() { section #own-jobs { h2 { "Its jobs" } (job_list::table(&Vec::from_iter(&latest))) } }
        });
    }
    let Some(own) = &job.pipeline else {
        return Ok(html! {});
    };
    let mut stages = jobtracker.call(ListJobsRequest {})?.jobs;
    stages.retain(|other| {
        other.user == job.user
            && other
                .pipeline
                .as_ref()
                .is_some_and(|theirs| theirs.id == own.id)
    });
    Ok(pipeline::draw(&stages, job.job))
}

pub fn page(visit: &Visit) -> Result<Page> {
    let id = visit.job()?;
    let jobtracker = JobTracker::of(&visit.fs)?;
    let status = jobtracker.call(GetJobRequest {
        job: id,
        wait_ms: 0,
    })?;
    let relatives = relatives(&jobtracker, &status)?;
    let job = job_status(status);
    let inspection = jobtracker.call(InspectJobRequest {
        job: id,
        bars: timeline::BAR_LIMIT,
    })?;
    let longest = jobtracker.call(FindAttemptsRequest {
        job: id,
        order: Order::Time.into(),
        is_descending: true,
        limit: LONGEST_SHOWN,
        ..FindAttemptsRequest::default()
    })?;
    let is_graph = job.kind == JobKind::Graph;
    let has_findings =
        job.waiting.is_some() || job.warning.is_some() || !inspection.findings.is_empty();
    let body = html! {
        p.quiet { (job.id) }
        (facts(visit, &job))
        @if let Some(cause) = &job.failure { pre #cause .alert { (cause) } }
        section #findings .verdict .warning[has_findings] {
            h2 { @if job.is_finished() { "What held it up" } @else { "What holds it up" } }
            @if let Some(reason) = &job.waiting { p { "Its next task waits, since " (reason) "." } }
            @if let Some(warning) = &job.warning { p { "Note that " (warning) "." } }
            @for finding in &inspection.findings { p.finding { (finding) } }
            @if !has_findings { p.quiet { "No skew, slow node, straggler, spills, small files or wait for slots stands out." } }
        }
        (relatives)
        @if let Some(tasks) = &job.graph { section #graph { h2 { "Graph" } (graph::draw(tasks)) } }
        section #timeline { h2 { "Attempts by node" } (timeline::draw(&job, &inspection)) }
        section #longest {
            h2 { "Longest attempts" }
            (attempts::table(&longest.attempts, is_graph, None))
            p { a href=(links::attempts(id)) { "All attempts" } }
        }
        @if job.failed_attempts > 0 { (failures(&jobtracker, id)?) }
        section #counters { h2 { "Counters" } (counters(&job.counters)) }
    };
    Ok(Page {
        section: Section::Jobs,
        is_live: !job.is_finished(),
        title: job_list::title(&job).to_owned(),
        body,
    })
}
