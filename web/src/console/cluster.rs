//! The cluster by rack.

use std::collections::BTreeMap;

use maud::{Markup, html};
use sengi_base::{Result, text};
use sengi_dfs::JobTracker;
use sengi_proto::fs::{NodeReport, ReportRequest};
use sengi_proto::jobs::{ListTrackersRequest, Tracker};
use sengi_proto::masters::{ListMastersRequest, Master};

use super::layout::{self, Page, Section, size};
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
            h3 {
                (name) " "
                @if let Some(storage) = node.storage {
                    (layout::state(storage.state().as_str_name()))
                }
            }
            @if let Some(storage) = node.storage {
                @let space = &storage.space;
                meter max=(space.capacity) value=(space.capacity.saturating_sub(space.free))
                    aria-label="Disk in use" {}
                p { (size(space.free)) " free of " (size(space.capacity)) }
                p { (text::count(storage.replicas, "replica")) ", " (size(storage.used)) }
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

fn master_card(master: &Master) -> Markup {
    html! {
        article {
            h3 { (master.address) " " (layout::state(master.state().as_str_name())) }
            p.quiet { "Log entries behind: " (master.lag) }
        }
    }
}

pub fn page(visit: &Visit) -> Result<Page> {
    let report = visit.cluster.namenode().call(ReportRequest {})?;
    let masters = visit
        .cluster
        .namenode()
        .call(ListMastersRequest {})?
        .masters;
    // Without the JobTracker, the page still shows the DataNodes.
    let listed = JobTracker::of(&visit.fs)
        .and_then(|jobtracker| jobtracker.connection().call(ListTrackersRequest {}));
    let trackers: &[Tracker] = match &listed {
        Ok(list) => &list.trackers,
        Err(_) => &[],
    };
    let racks = by_rack(&report.nodes, trackers);
    let (capacity, used, free) = report.totals();
    let body = html! {
        @if let Some(reason) = &report.safe_mode { p.alert { "Safe mode: " (reason) } }
        @if report.missing > 0 {
            p.alert {
                "No sound replica is left of " (text::count(report.missing, "block"))
                ". sengi fsck names the files."
            }
        }
        @if let Err(error) = &listed { p.alert { (error) } }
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
        @if masters.len() > 1 {
            h2 { "Masters" }
            div.cards { @for master in &masters { (master_card(master)) } }
        }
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
