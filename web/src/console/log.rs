//! One attempt: what it was, its log a part at a time from the end, and its counters.

use maud::{Markup, html};
use sengi_base::text::{byte_size, count, span};
use sengi_base::{Result, error, fail};
use sengi_dfs::{JobTracker, gather_counters, tracker_for_logs};
use sengi_proto::jobs::{
    Attempt, AttemptState, FindAttemptsRequest, GetJobRequest, JobKind, ReadLogRequest,
};
use sengi_spec::counters::OTHER_MAPS;

use super::layout::{self, Page, Pages, Section};
use super::visit::Visit;
use super::{attempts, job, links};

const PART_SIZE: u64 = 64 << 10;

struct Part {
    start: u64,
    bytes: Vec<u8>,
    /// Of the whole log.
    length: u64,
}

/// Without a start, it is the log's last part.
fn read_part(jobtracker: &JobTracker, attempt: &Attempt, start: Option<u64>) -> Result<Part> {
    let tracker = tracker_for_logs(jobtracker, attempt.id.job, &attempt.tracker_address)?;
    let read = |offset| {
        tracker.call(ReadLogRequest {
            attempt: attempt.id,
            offset,
        })
    };
    let length = read(u64::MAX)?.length();
    let start = start.unwrap_or(length.saturating_sub(PART_SIZE));
    let mut bytes = Vec::new();
    while (bytes.len() as u64) < PART_SIZE {
        let chunk = read(start.saturating_add(bytes.len() as u64))?.data;
        if chunk.is_empty() {
            break;
        }
        bytes.extend(chunk);
    }
    bytes.truncate(PART_SIZE as usize);
    Ok(Part {
        start,
        bytes,
        length,
    })
}

fn draw_part(attempt: &Attempt, part: &Part) -> Markup {
    let end = links::log(attempt.id);
    let from = |start: u64| end.with("from", start);
    let pages = Pages {
        passed: part.start,
        shown: part.bytes.len() as u64,
        total: part.length,
    };
    let previous = from(part.start.saturating_sub(PART_SIZE));
    let next = from(part.start.saturating_add(PART_SIZE));
    let steps = pages.draw([from(0), previous, next, end.clone()]);
    html! {
        div { (steps) }
        @if part.length == 0 {
            p.quiet { "It has written nothing." }
        } @else {
            // The box shows its end first, unless the visitor has asked for another part.
            div.log role="region" aria-label="Log" tabindex="0" { pre { "\n" (String::from_utf8_lossy(&part.bytes)) } }
        }
    }
}

fn facts(attempt: &Attempt, is_graph: bool) -> Markup {
    html! {
        dl #facts .facts {
            div { dt { "State" } dd { (layout::state(attempt.state().as_str_name())) } }
            div { dt { "Node" } dd { (layout::name(&attempt.node)) } }
            div { dt { "Time" } dd { (span(attempts::duration_ms(attempt))) } }
            div { dt { "Started" } dd { (layout::time(attempt.start_ms)) } }
            @if let Some(locality) = attempts::locality(attempt, is_graph) {
                div { dt { "Locality" } dd { (attempts::locality_in_words(locality)) } }
            }
            @if let Some(split) = &attempt.split {
                div { dt { "Split" } dd { (attempts::split(attempt)) span.quiet { ", " (byte_size(split.length)) } } }
            }
            @if let Some(bytes) = attempt.peak_memory { div { dt { "Peak memory" } dd { (byte_size(bytes)) } } }
        }
    }
}

pub fn page(visit: &Visit) -> Result<Page> {
    let job = visit.job()?;
    let id = visit.parameters.required("attempt")?;
    let id = id.parse().map_err(|why| error!(InvalidInput, "{why}"))?;
    let jobtracker = JobTracker::of(&visit.fs)?;
    let is_graph = jobtracker.call(GetJobRequest { job, wait_ms: 0 })?.kind() == JobKind::Graph;
    let request = FindAttemptsRequest {
        job,
        id: Some(id),
        limit: 1,
        ..FindAttemptsRequest::default()
    };
    let Some(attempt) = jobtracker.call(request)?.attempts.pop() else {
        fail!(NotFound, "{job} has no attempt {id}");
    };
    let start = visit.parameters.number("from")?;
    let mut counters = attempt.counters.clone();
    if attempts::locality(&attempt, is_graph).is_none() {
        counters.retain(|counter| (counter.group.as_str(), counter.name.as_str()) != OTHER_MAPS);
    }
    let body = html! {
        p { (attempts::task_name(&attempt, is_graph)) " of " a href=(links::job(job)) { (job) } }
        (facts(&attempt, is_graph))
        @if !attempt.message.is_empty() { pre #message { (attempt.message) } }
        @if !attempt.heavy_keys.is_empty() {
            section #keys {
                h2 { "Heaviest keys" }
                ul { @for heavy in &attempt.heavy_keys { li { (layout::name(&heavy.key)) ": " (count(heavy.records, "record")) } } }
            }
        }
        section #log .from-end[start.is_none()] {
            h2 { "Log" }
            @match read_part(&jobtracker, &attempt, start) {
                Ok(part) => (draw_part(&attempt, &part)),
                Err(error) => p.alert { (error) },
            }
        }
        section #counters { h2 { "Counters" } (job::counters(&gather_counters(counters))) }
    };
    Ok(Page {
        section: Section::Jobs,
        is_live: attempt.state() == AttemptState::Running,
        title: id.to_string(),
        body,
    })
}
