//! The first page: a verdict, the problems, the last hour, and the masters and nodes.

use std::collections::BTreeMap;

use maud::{Markup, html};
use sengi_base::text::byte_size;
use sengi_base::{Result, text};
use sengi_proto::fs::{NodeReport, NodeState};
use sengi_proto::jobs::Tracker;
use sengi_proto::masters::MasterState;

use super::charts;
use super::health::{self, Problem, Severity};
use super::layout::{self, Page, Section, number};
use super::overview::Overview;
use super::visit::Visit;

#[derive(Default)]
struct Node<'a> {
    storage: Option<&'a NodeReport>,
    tracker: Option<&'a Tracker>,
}

/// Keyed by the name's length first, so that node-10 follows node-9.
type Rack<'a> = BTreeMap<(usize, &'a str), Node<'a>>;

fn by_rack<'a>(
    datanodes: &'a [NodeReport],
    trackers: &'a [Tracker],
) -> BTreeMap<&'a str, Rack<'a>> {
    let mut racks = BTreeMap::<&str, Rack>::new();
    for datanode in datanodes {
        let name = &datanode.node.name;
        let rack = racks.entry(&datanode.node.rack).or_default();
        rack.entry((name.len(), name)).or_default().storage = Some(datanode);
    }
    for tracker in trackers {
        let name = &tracker.node;
        let rack = racks.entry(&tracker.rack).or_default();
        rack.entry((name.len(), name)).or_default().tracker = Some(tracker);
    }
    racks
}

fn card(name: &str, node: &Node) -> Markup {
    html! {
        article {
            h4 {
                (layout::name(name)) " "
                @if let Some(storage) = node.storage {
                    (layout::state(storage.state().as_str_name()))
                }
            }
            @if let Some(storage) = node.storage.filter(|storage| storage.state() == NodeState::Dead) {
                p { "Not heard from for at least " (text::span(storage.silent_ms)) }
            } @else if let Some(storage) = node.storage {
                @let space = &storage.space;
                meter max=(space.capacity) value=(space.capacity.saturating_sub(space.free))
                    aria-label="Disk in use" {}
                p { (byte_size(space.free)) " free of " (byte_size(space.capacity)) }
                p { (text::count(storage.replicas, "replica")) ", " (byte_size(storage.used)) }
                @if storage.sending + storage.receiving > 0 {
                    p.busy {
                        "Repair: sending " (storage.sending) ", receiving " (storage.receiving)
                    }
                }
                @for fault in &space.failed_folders { p.alert { (fault) } }
            } @else {
                p.quiet { "No DataNode" }
            }
            p.quiet {
                @if let Some(tracker) = node.tracker {
                    (tracker.map_slots) " map and " (tracker.reduce_slots) " reduce slots"
                } @else {
                    "No TaskTracker"
                }
            }
        }
    }
}

fn verdict(problems: &[Problem]) -> Markup {
    let (class, words) = match problems.first().map(|worst| worst.severity) {
        None => ("good", "Healthy"),
        Some(Severity::Warning) => ("warning", "Needs attention"),
        Some(Severity::Critical) => ("critical", "Unhealthy"),
    };
    html! {
        section #health class={ "verdict " (class) } {
            h2 { (words) }
            @for problem in problems {
                p id=(problem.alert) { strong { (problem.what) } " " (layout::prose(problem.advice)) }
            }
        }
    }
}

fn totals(overview: &Overview) -> Markup {
    let report = &overview.report;
    let (capacity, used, free) = report.totals();
    layout::facts(&[
        ("Live nodes", overview.live_nodes().len().to_string()),
        (
            "Dead nodes",
            overview.nodes_in(&[NodeState::Dead]).len().to_string(),
        ),
        ("Stored", byte_size(used)),
        ("Free", byte_size(free)),
        ("Capacity", byte_size(capacity)),
        ("Files and folders", number(report.inodes)),
        ("Blocks", number(report.blocks)),
        ("Being copied", number(report.copies)),
    ])
}

fn masters(overview: &Overview) -> Markup {
    html! {
        ul.masters aria-label="Masters" {
            @for master in &overview.masters {
                li {
                    "NameNode " (master.address) " " (layout::state(master.state().as_str_name()))
                    @if master.state() != MasterState::Active && master.lag > 0 {
                        span.quiet { " " (number(master.lag)) " behind" }
                    }
                }
            }
            @if let Ok(compute) = &overview.compute {
                li { "JobTracker " (compute.address) " " (layout::state("active")) }
            }
        }
    }
}

pub fn page(visit: &Visit) -> Result<Page> {
    let overview = Overview::ask(visit.cluster.namenode())?;
    let trackers: &[Tracker] = match &overview.compute {
        Ok(compute) => &compute.trackers.trackers,
        Err(_) => &[],
    };
    let body = html! {
        (verdict(&health::problems(&overview)))
        (totals(&overview))
        (masters(&overview))
        (charts::draw(&visit.console.history.samples()))
        h2 { "Nodes" }
        @for (rack, nodes) in &by_rack(&overview.report.nodes, trackers) {
            h3 { (layout::name(rack)) }
            div.cards { @for ((_, name), node) in nodes { (card(name, node)) } }
        }
    };
    Ok(Page {
        section: Section::Cluster,
        title: "Cluster".to_owned(),
        is_live: true,
        body,
    })
}
