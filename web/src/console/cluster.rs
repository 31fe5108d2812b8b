//! The cluster by rack.

use std::collections::BTreeMap;

use maud::{Markup, html};
use sengi_base::{Result, text};
use sengi_proto::fs::{NodeReport, ReportRequest};
use sengi_proto::jobs::{ListTrackersRequest, Tracker};

use super::Visit;
use super::layout::{self, Page, Section, size};

#[derive(Default)]
struct Node<'a> {
    storage: Option<&'a NodeReport>,
    tracker: Option<&'a Tracker>,
}

fn card(name: &str, Node { storage, tracker }: &Node) -> Markup {
    html! {
        article {
            h3 { (name) " " @if let Some(it) = storage { (layout::state(it.state().as_str_name())) } }
            @if let Some(it) = storage {
                meter max=(it.space.capacity) value=(it.space.capacity.saturating_sub(it.space.free))
                    aria-label="Disk in use" {}
                p { (size(it.space.free)) " free of " (size(it.space.capacity)) }
                p { (text::count(it.replicas, "replica")) ", " (size(it.used)) }
                @if it.sending + it.receiving > 0 {
                    p.busy { "Repair: sending " (it.sending) ", receiving " (it.receiving) }
                }
                @for fault in &it.space.failed_folders { p.alert { (fault) } }
            } @else { p.quiet { "No DataNode" } }
            p.quiet {
                @if let Some(it) = tracker {
                    (it.map_slots) " map and " (it.reduce_slots) " reduce slots"
                } @else {
                    "No TaskTracker"
                }
            }
        }
    }
}

pub fn page(visit: &Visit) -> Result<Page> {
    let report = visit.cluster.namenode().call(ReportRequest {})?;
    let trackers = sengi_dfs::JobTracker::of(&visit.fs)
        .and_then(|it| it.connection().call(ListTrackersRequest {}));
    // By length first, so that node-10 follows node-9.
    let mut racks = BTreeMap::<&str, BTreeMap<(usize, &str), Node>>::new();
    for it in &report.nodes {
        racks
            .entry(&it.node.rack)
            .or_default()
            .entry((it.node.name.len(), &it.node.name))
            .or_default()
            .storage = Some(it);
    }
    for it in trackers.iter().flat_map(|list| &list.trackers) {
        racks
            .entry(&it.rack)
            .or_default()
            .entry((it.node.len(), &it.node))
            .or_default()
            .tracker = Some(it);
    }
    let (capacity, used, free) = report.totals();
    let body = html! {
        @if let Some(reason) = &report.safe_mode { p.alert { "Safe mode: " (reason) } }
        @if report.missing > 0 {
            p.alert {
                "No sound replica is left of " (text::count(report.missing, "block")) ". sengi fsck names the files."
            }
        }
        @if let Err(error) = &trackers { p.alert { (error) } }
        @for refusal in &report.refusals { p.alert { "Refused " (refusal) } }
        (layout::facts(&[
            ("Stored", size(used)),
            ("Free", size(free)),
            ("Capacity", size(capacity)),
            ("Files and folders", report.inodes.to_string()),
            ("Blocks", report.blocks.to_string()),
            ("Under-replicated", report.under_replicated.to_string()),
            ("Being copied", report.copies.to_string()),
        ]))
        @for (rack, nodes) in &racks {
            h2 { (rack) }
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
