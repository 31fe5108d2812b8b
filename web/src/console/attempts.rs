//! A job's attempts as a table, which the JobTracker sorts and filters.

use maud::{Markup, html};
use sengi_base::text::{abridge, byte_size, span};
use sengi_base::{Result, clock};
use sengi_dfs::{JobKind, JobTracker, job_status};
use sengi_proto::jobs::find_attempts_request::Order;
use sengi_proto::jobs::{
    Attempt, AttemptState, FindAttemptsRequest, GetJobRequest, Locality, TaskKind,
};
use sengi_spec::amounts::Amounts;

use super::job_list;
use super::layout::{self, Page, Pages, Section, number};
use super::links::{self, Link};
use super::visit::Visit;
use crate::parameters::{Parameters, invalid};

const PAGE_ATTEMPTS: u32 = 100;
const MESSAGE_LENGTH: usize = 120;
const FILTERS: [&str; 3] = ["kind", "state", "node"];
const KINDS: [&str; 5] = ["map", "reduce", "setup", "cleanup", "driver"];
const STATES: [&str; 4] = ["running", "succeeded", "failed", "killed"];
const NUMBERS: [(Order, &str); 5] = [
    (Order::Time, "Time"),
    (Order::RecordsIn, "Records in"),
    (Order::RecordsOut, "Records out"),
    (Order::BytesIn, "Bytes in"),
    (Order::BytesOut, "Bytes out"),
];

/// How a table is sorted, and the address of the same table without that.
pub struct Sorting {
    order: Order,
    is_descending: bool,
    unsorted: Link,
}

fn head(title: &str, class: &str, order: Order, sorting: Option<&Sorting>) -> Markup {
    let Some(sorting) = sorting else {
        return html! { th class=(class) { (title) } };
    };
    let now = (sorting.order == order).then_some(sorting.is_descending);
    let next = now.map_or(order != Order::Start, |is_descending| !is_descending);
    let link = sorting
        .unsorted
        .with("sort", order.as_str_name().to_lowercase())
        .with("descending", next);
    layout::sorting_head(title, class, link, now)
}

pub fn duration_ms(attempt: &Attempt) -> u64 {
    let end_ms = attempt.finish_ms.unwrap_or_else(clock::wall_ms);
    end_ms.saturating_sub(attempt.start_ms)
}

/// Only a map with a block has one. A graph's workers are listed as maps, and have none.
pub fn locality(attempt: &Attempt, is_graph: bool) -> Option<Locality> {
    let has_one = attempt.locality.is_some() && attempt.has_blocks() && !is_graph;
    has_one.then(|| attempt.locality())
}

pub fn locality_in_words(locality: Locality) -> &'static str {
    match locality {
        Locality::Node => "on its node",
        Locality::Rack => "in its rack",
        Locality::Off => "elsewhere",
    }
}

pub fn task_name(attempt: &Attempt, is_graph: bool) -> String {
    match attempt.id.kind() {
        TaskKind::Map if is_graph => format!("worker {}", attempt.id.index),
        TaskKind::Map => format!("map {}", attempt.id.index),
        TaskKind::Reduce => format!("reduce {}", attempt.id.index),
        other => other.as_str_name().to_lowercase(),
    }
}

pub fn split(attempt: &Attempt) -> Markup {
    html! {
        @if let Some(split) = &attempt.split {
            (layout::name(&split.path)) span.quiet { " from " (number(split.start)) }
        }
    }
}

fn row(attempt: &Attempt, is_graph: bool) -> Markup {
    let amounts = Amounts::of(attempt.id.kind(), attempt.input_length(), &attempt.counters);
    let unless_zero = |value, words: fn(u64) -> String| {
        if value > 0 {
            words(value)
        } else {
            String::new()
        }
    };
    let headline = attempt.message.lines().next().unwrap_or_default();
    html! {
        tr id=(attempt.id) {
            td {
                a href=(links::log(attempt.id)) { (task_name(attempt, is_graph)) }
                @if attempt.speculative { " " span.tag { "backup" } }
            }
            td { (layout::state(attempt.state().as_str_name())) }
            td { (layout::name(&attempt.node)) }
            td.number { (span(duration_ms(attempt))) }
            td.number { (unless_zero(amounts.records_in, number)) }
            td.number { (unless_zero(amounts.records_out, number)) }
            td.number { (unless_zero(amounts.bytes_in, byte_size)) }
            td.number { (unless_zero(amounts.bytes_out, byte_size)) }
            td { @if let Some(locality) = locality(attempt, is_graph) { (locality_in_words(locality)) } }
            td {
                (split(attempt))
                @if !headline.is_empty() { div.quiet { (layout::name(&abridge(headline, MESSAGE_LENGTH))) } }
            }
        }
    }
}

pub fn table(attempts: &[Attempt], is_graph: bool, sorting: Option<&Sorting>) -> Markup {
    let table = html! {
        table.attempts {
            tr {
                (head("Attempt", "", Order::Start, sorting)) th { "State" } th { "Node" }
                @for (order, title) in NUMBERS { (head(title, "number", order, sorting)) }
                th { "Locality" } th { "Split, message" }
            }
            @for attempt in attempts { (row(attempt, is_graph)) }
        }
    };
    layout::wide("Attempts", table)
}

/// The number of one of the protocol's enums, from the lower-case end of its name.
fn chosen<E: Into<i32>>(
    parameters: &Parameters,
    field: &str,
    prefix: &str,
    parse: fn(&str) -> Option<E>,
) -> Result<Option<i32>> {
    let Some(text) = parameters.text(field) else {
        return Ok(None);
    };
    let value =
        parse(&format!("{prefix}{}", text.to_uppercase())).ok_or_else(|| invalid(field, text))?;
    Ok(Some(value.into()))
}

pub fn page(visit: &Visit) -> Result<Page> {
    let parameters = &visit.parameters;
    let id = visit.job()?;
    let request = FindAttemptsRequest {
        job: id,
        id: None,
        kind: chosen(parameters, "kind", "", TaskKind::from_str_name)?,
        state: chosen(
            parameters,
            "state",
            "ATTEMPT_STATE_",
            AttemptState::from_str_name,
        )?,
        node: parameters.text("node").map(str::to_owned),
        order: chosen(parameters, "sort", "", Order::from_str_name)?.unwrap_or(Order::Time.into()),
        is_descending: parameters.flag("descending")?.unwrap_or(true),
        skip: parameters.number("skip")?.unwrap_or(0),
        limit: PAGE_ATTEMPTS,
    };
    let sorting = Sorting {
        order: request.order(),
        is_descending: request.is_descending,
        unsorted: links::attempts(id).keeping(parameters, &FILTERS),
    };
    let jobtracker = JobTracker::of(&visit.fs)?;
    let job = job_status(jobtracker.call(GetJobRequest {
        job: id,
        wait_ms: 0,
    })?);
    let passed = request.skip.into();
    let found = jobtracker.call(request)?;
    let pages = Pages {
        passed,
        shown: found.attempts.len() as u64,
        total: found.total.into(),
    };
    let sorted = sorting
        .unsorted
        .keeping(parameters, &["sort", "descending"]);
    let body = html! {
        p { "Of " a href=(links::job(id)) { (layout::name(job_list::title(&job))) } " " span.quiet { (id) } }
        form #filters .filters action="/attempts" {
            @for kept in ["id", "sort", "descending"] {
                @if let Some(value) = parameters.text(kept) { input type="hidden" name=(kept) value=(value); }
            }
            (layout::choice("Kind", "kind", &KINDS, parameters.text("kind")))
            (layout::choice("State", "state", &STATES, parameters.text("state")))
            label { "Node " input type="search" name="node" value=[parameters.text("node")]; }
            button { "Find" }
        }
        div #steps { (pages.draw_by_skip(&sorted, PAGE_ATTEMPTS.into())) }
        div #attempts {
            @if found.total == 0 {
                p.quiet { "No attempt fits that." }
            } @else {
                (table(&found.attempts, job.kind == JobKind::Graph, Some(&sorting)))
            }
        }
    };
    Ok(Page {
        section: Section::Jobs,
        title: "Attempts".to_owned(),
        is_live: !job.is_finished(),
        body,
    })
}
