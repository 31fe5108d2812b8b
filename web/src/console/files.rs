//! The file browser: what a path's page has, whether it is a file or a folder.

use maud::{Markup, html};
use sengi_base::Result;
use sengi_base::settings::{Configure, TRASH_INTERVAL};
use sengi_base::text::{self, byte_size};
use sengi_dfs::{FileStatus, TRASH, base_name, is_in_snapshot, join};
use sengi_proto::snapshots::{DOT_SNAPSHOT, ListSnapshottableRequest, Snapshottable};

use super::layout::{self, Page, Section, number};
use super::visit::Visit;
use super::{file, folder, links};

/// How many of the folders with snapshots the root's page lists.
const LISTED_SNAPSHOTTABLE: usize = 50;

/// The folders above a path, from the root down.
fn ancestors(path: &str) -> Vec<&str> {
    if path == "/" {
        return Vec::new();
    }
    path.match_indices('/')
        .map(|(at, _)| &path[..at.max(1)])
        .collect()
}

/// Says so if the path is in a snapshot or in the trash.
fn whereabouts(visit: &Visit, path: &str) -> Markup {
    let names: Vec<&str> = path.split('/').collect();
    if let Some(position) = names.iter().position(|name| *name == DOT_SNAPSHOT)
        && matches!(is_in_snapshot(&visit.fs, path), Ok(true))
    {
        let folder = format!("/{}", names[1..position].join("/"));
        return html! {
            p.note {
                @match names.get(position + 1) {
                    Some(snapshot) => { "This is in the snapshot " (layout::name(snapshot)) " of " }
                    None => "These are the snapshots of ",
                }
                a href=(links::file(&folder)) { (layout::name(&folder)) } ". Nothing in a snapshot can change."
            }
        };
    }
    let ["", "user", user, TRASH, in_trash @ ..] = &names[..] else {
        return html! {};
    };
    let interval = visit.cluster.settings().get(&TRASH_INTERVAL);
    html! {
        p.note {
            "This is the trash of " (layout::name(user)) "."
            @if in_trash.len() > 1 { " It was at " (layout::name(&format!("/{}", in_trash[1..].join("/")))) "." }
            @if !interval.is_zero() { " What is here is kept for at least " (text::span(interval.as_millis() as u64)) "." }
            " " code { "sengi fs -mv" } " gets it back."
        }
    }
}

fn snapshots_of(folder: &Snapshottable) -> Markup {
    html! {
        a href=(links::file(&join(&folder.path, DOT_SNAPSHOT))) { (text::count(folder.snapshots, "snapshot")) }
        @if let Some(schedule) = &folder.schedule {
            ", one every " (text::span(schedule.every_ms)) ", of which " (schedule.keep) " are kept"
        }
    }
}

/// The visitor's trash, and the folders with snapshots that they may list.
fn ways_back(visit: &Visit) -> Result<Markup> {
    let trash = format!("/user/{}/{TRASH}", visit.cluster.namenode().user());
    let folders = visit
        .cluster
        .namenode()
        .call(ListSnapshottableRequest {})?
        .folders;
    Ok(html! {
        @if let Ok(Some(_)) = visit.fs.find(&trash) { p { a href=(links::file(&trash)) { "Your trash" } } }
        @if !folders.is_empty() {
            h2 { "Folders with snapshots" }
            ul {
                @for folder in folders.iter().take(LISTED_SNAPSHOTTABLE) {
                    li { (layout::name(&folder.path)) ": " (snapshots_of(folder)) }
                }
                @if folders.len() > LISTED_SNAPSHOTTABLE { li { code { "hdfs lsSnapshottableDir" } " lists the rest." } }
            }
        }
    })
}

fn folder_facts(visit: &Visit, folder: &FileStatus) -> Result<Markup> {
    let mut listed = Vec::new();
    if folder.is_snapshottable {
        listed = visit
            .cluster
            .namenode()
            .call(ListSnapshottableRequest {})?
            .folders;
    }
    // In a snapshot, the usage could only be had by a walk.
    let usage = if is_in_snapshot(&visit.fs, &folder.path)? {
        None
    } else {
        visit.fs.quota_usage(&folder.path).ok()
    };
    Ok(html! {
        dl.facts {
            div { dt { "Owner" } dd { (layout::name(&format!("{}:{}", folder.owner, folder.group))) } }
            div { dt { "Mode" } dd { (text::mode_letters(true, folder.mode)) } }
            @if let Some(usage) = usage {
                // The root's quota on names is only Hadoop's way of having none.
                @let name_quota = usage.name_quota.filter(|&quota| quota < i64::MAX as u64);
                (amount("Files and folders", usage.names, name_quota, number))
                (amount("Space with replicas", usage.space, usage.space_quota, byte_size))
            }
            @if folder.is_snapshottable {
                div {
                    dt { "Snapshots" }
                    dd {
                        @match listed.iter().find(|listed| listed.path == folder.path) {
                            Some(listed) => (snapshots_of(listed)),
                            None => a href=(links::file(&join(&folder.path, DOT_SNAPSHOT))) { "Show them" },
                        }
                    }
                }
            }
        }
    })
}

fn amount(title: &str, used: u64, quota: Option<u64>, words: fn(u64) -> String) -> Markup {
    html! {
        div {
            dt { (title) }
            dd {
                (words(used))
                @if let Some(quota) = quota {
                    " of a quota of " (words(quota))
                    meter value=(used) max=(quota) high=(quota / 10 * 9) optimum="0" aria-label=(title) {}
                }
            }
        }
    }
}

pub fn page(visit: &Visit) -> Result<Page> {
    let status = visit.fs.status(&visit.path())?;
    let path = &status.path;
    let title = if path == "/" { "/" } else { status.name() };
    let body = html! {
        p.crumbs {
            @for folder in ancestors(path) {
                a href=(links::file(folder)) { (layout::name(&format!("{}/", base_name(folder)))) }
            }
        }
        (whereabouts(visit, path))
        @if status.has_acl {
            p.acl { "ACL: " @for entry in visit.fs.acl(path)?.split(',') { code { (layout::name(entry)) } " " } }
        }
        @if status.is_directory {
            (folder_facts(visit, &status)?)
            (folder::draw(visit, path)?)
            @if path == "/" { (ways_back(visit)?) }
        } @else {
            @for located in visit.fs.list_with_blocks(path)? { (file::draw(visit, &located)) }
        }
    };
    Ok(Page {
        section: Section::Files,
        title: title.to_owned(),
        is_live: false,
        body,
    })
}
