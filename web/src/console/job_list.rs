//! All jobs, searched and filtered, the newest first.

use maud::{Markup, html};
use sengi_base::text::span;
use sengi_base::{Result, clock};
use sengi_dfs::{JobKind, JobState, JobStatus, Jobs, TaskCounts};

use super::layout::{self, Page, Pages, Section};
use super::links::{self, Link};
use super::visit::Visit;
use crate::parameters::Parameters;

const PAGE_JOBS: usize = 100;
const FILTERS: [&str; 4] = ["find", "state", "user", "queue"];
const STATES: [&str; 5] = ["prep", "running", "succeeded", "failed", "killed"];

fn tasks(job: &JobStatus, total: u32, counts: Option<TaskCounts>) -> Markup {
    let finished = match counts {
        Some(counts) => counts.finished,
        None if job.state == JobState::Succeeded => total,
        // sengi 0.1.0 kept no counts.
        None => return html! { (total) },
    };
    html! {
        @match counts {
            _ if total == 0 => span.quiet { "none" },
            Some(counts) if !job.is_finished() && finished < total => {
                progress value=(finished) max=(total) aria-label="Finished" {} br; (counts)
            }
            _ if finished < total => { (finished) " of " (total) " finished" }
            _ => { (finished) " finished" }
        }
    }
}

/// Other kinds of job have no maps to count.
pub fn maps(job: &JobStatus) -> Markup {
    html! {
        @match job.kind {
            JobKind::MapReduce | JobKind::Java => (tasks(job, job.maps, job.map_counts)),
            JobKind::Graph => { progress value=(job.map_progress) aria-label="Finished" {} " graph" },
            other => span.quiet { (other) },
        }
    }
}

pub fn reduces(job: &JobStatus) -> Markup {
    tasks(job, job.reduces, job.reduce_counts)
}

pub fn elapsed(job: &JobStatus) -> String {
    let end_ms = job.finish_ms.unwrap_or_else(clock::wall_ms);
    span(end_ms.saturating_sub(job.start_ms))
}

pub fn table(jobs: &[&JobStatus]) -> Markup {
    let table = html! {
        table {
            tr {
                th { "Job" } th { "State" } th { "Maps" } th { "Reduces" }
                th { "User" } th { "Queue" } th { "Started" } th.number { "Time" }
            }
            @for job in jobs {
                tr id=(job.id) {
                    td { a href=(links::job(&job.id)) { (layout::name(title(job))) } br; span.quiet { (job.id) } }
                    td { (layout::state(&job.state.to_string())) }
                    td { (maps(job)) }
                    td { (reduces(job)) }
                    td { (layout::name(&job.user)) }
                    td { (layout::name(&job.queue)) }
                    td.quiet { (layout::time(job.start_ms)) }
                    td.number { (elapsed(job)) }
                }
            }
        }
    };
    layout::wide("Jobs", table)
}

/// A blank name would make a link that nobody can follow.
pub fn title(job: &JobStatus) -> &str {
    if job.name.trim().is_empty() {
        &job.id
    } else {
        &job.name
    }
}

fn fits(job: &JobStatus, parameters: &Parameters) -> bool {
    let is_found = parameters.text("find").is_none_or(|wanted| {
        let wanted = wanted.trim().to_lowercase();
        [&job.name, &job.id, &job.output]
            .iter()
            .any(|text| text.to_lowercase().contains(&wanted))
    });
    is_found
        && parameters
            .text("state")
            .is_none_or(|state| state.eq_ignore_ascii_case(&job.state.to_string()))
        && parameters.text("user").is_none_or(|user| user == job.user)
        && parameters
            .text("queue")
            .is_none_or(|queue| queue == job.queue)
}

/// The values that a filter offers, with the one that is chosen.
fn options<'a>(values: impl Iterator<Item = &'a str>, chosen: Option<&'a str>) -> Vec<&'a str> {
    let mut options: Vec<&str> = values.chain(chosen).collect();
    options.sort_unstable();
    options.dedup();
    options
}

pub fn page(visit: &Visit) -> Result<Page> {
    let parameters = &visit.parameters;
    let all = Jobs::of(&visit.fs)?.list()?;
    let fitting: Vec<&JobStatus> = all
        .iter()
        .rev()
        .filter(|job| fits(job, parameters))
        .collect();
    let skip = parameters.number("skip")?.unwrap_or(0);
    let shown: Vec<&JobStatus> = fitting.iter().copied().skip(skip).take(PAGE_JOBS).collect();
    let pages = Pages {
        passed: skip as u64,
        shown: shown.len() as u64,
        total: fitting.len() as u64,
    };
    let steps = pages.draw_by_skip(
        &Link::to("/jobs").keeping(parameters, &FILTERS),
        PAGE_JOBS as u64,
    );
    let user = parameters.text("user");
    let queue = parameters.text("queue");
    let body = html! {
        form #filters .filters action="/jobs" {
            label { "Name, id or output " input type="search" name="find" value=[parameters.text("find")]; }
            (layout::choice("State", "state", &STATES, parameters.text("state")))
            (layout::choice("User", "user", &options(all.iter().map(|job| job.user.as_str()), user), user))
            (layout::choice("Queue", "queue", &options(all.iter().map(|job| job.queue.as_str()), queue), queue))
            button { "Find" }
        }
        div #steps { (steps) }
        div #jobs {
            @if all.is_empty() {
                p.quiet { "No job has run yet. Try " code { "sengi run wordcount IN OUT" } "." }
            } @else if fitting.is_empty() {
                p.quiet { "No job fits that." }
            } @else {
                (table(&shown))
            }
        }
    };
    Ok(Page {
        section: Section::Jobs,
        title: "Jobs".to_owned(),
        is_live: true,
        body,
    })
}
