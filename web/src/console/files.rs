//! The file browser.

use std::collections::BTreeSet;
use std::io::Read;

use maud::{Markup, html};
use sengi_base::{Result, text};
use sengi_dfs::{FileStatus, Replica, base_name, join};
use sengi_proto::fs::ListRequest;

use super::layout::{self, Page, Section, size};
use super::links::{self, encode};
use super::visit::Visit;

const PREVIEW_SIZE: u64 = 16 << 10;
const MAPPED_BLOCKS: usize = 256;

fn folder(visit: &Visit, path: &str) -> Result<Markup> {
    let start_after = visit
        .parameters
        .text("after")
        .unwrap_or_default()
        .to_owned();
    let listing = visit.cluster.namenode().call(ListRequest {
        path: path.to_owned(),
        start_after,
        with_blocks: false,
    })?;
    Ok(html! {
        table {
            tr {
                th { "Name" } th.number { "Size" } th.number { "Replicas" }
                th { "Mode" } th { "Owner" } th { "Changed" }
            }
            @for entry in &listing.entries {
                tr {
                    td {
                        a href=(links::file(&join(path, &entry.name))) {
                            (text::one_line(&entry.name)) @if entry.is_directory { "/" }
                        }
                    }
                    td.number { @if !entry.is_directory { (size(entry.length)) } }
                    td.number { @if !entry.is_directory { (entry.replication) } }
                    td { code { (text::mode_letters(entry.is_directory, entry.mode)) } }
                    td { (entry.owner) ":" (entry.group) }
                    td.quiet { (layout::time(entry.modified_ms)) }
                }
            }
        }
        @match listing.entries.last() {
            None => p.quiet { "This folder is empty." },
            Some(last) if listing.remaining > 0 => p {
                a href={ (links::file(path)) "&after=" (encode(&last.name)) } {
                    (listing.remaining) " more"
                }
            },
            Some(_) => {}
        }
    })
}

fn is_on(node: &str, replicas: &[Replica]) -> bool {
    replicas.iter().any(|replica| replica.node == node)
}

/// A row for each node and a column for each block.
fn block_map(file: &FileStatus) -> Markup {
    let blocks = &file.blocks[..file.blocks.len().min(MAPPED_BLOCKS)];
    let holders = blocks
        .iter()
        .flat_map(|block| block.replicas.iter().chain(&block.damaged));
    // By the name's length first, so that node-10 follows node-9.
    let nodes: BTreeSet<_> = holders
        .map(|replica| (&replica.rack, replica.node.len(), &replica.node))
        .collect();
    html! {
        @if blocks.len() < file.blocks.len() {
            p.quiet { "The first " (blocks.len()) " are shown. sengi fsck --blocks lists all." }
        }
        @if !file.is_open && file.blocks.iter().any(|block| block.replicas.is_empty()) {
            p.alert { "A block has no sound replica." }
        }
        div.wide { table.blocks {
            @for (rack, _, node) in nodes {
                tr {
                    th { (node) " " span.quiet { (rack) } }
                    @for block in blocks {
                        td.held[is_on(node, &block.replicas)].damaged[is_on(node, &block.damaged)]
                            title={
                                "blk_" (block.id) ": " (size(block.length))
                                " from byte " (block.offset)
                            } {}
                    }
                }
            }
        } }
    }
}

fn preview(visit: &Visit, path: &str) -> Result<String> {
    let mut reader = visit.fs.open(path)?;
    let mut start = Vec::new();
    reader.expect_end(PREVIEW_SIZE);
    reader.take(PREVIEW_SIZE).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

fn file(visit: &Visit, file: &FileStatus) -> Markup {
    let changed = if file.is_open {
        "being written".to_owned()
    } else {
        layout::time(file.modified_ms)
    };
    html! {
        (layout::facts(&[
            ("Size", size(file.length)),
            ("Blocks", format!("{} of up to {}", file.blocks.len(), size(file.block_size))),
            ("Replicas", file.replication.to_string()),
            ("Owner", format!("{}:{}", file.owner, file.group)),
            ("Mode", text::mode_letters(false, file.mode)),
            ("Changed", changed),
        ]))
        p { a.button href={ "/download?path=" (encode(&file.path)) } { "Download" } }
        h2 { "Where its blocks are" }
        (block_map(file))
        h2 {
            @if file.length > PREVIEW_SIZE { "Its first " (size(PREVIEW_SIZE)) } @else { "Content" }
        }
        @match preview(visit, &file.path) {
            Ok(text) => pre { (text) },
            Err(error) => p.alert { (error) },
        }
    }
}

/// The folders above a path, from the root down.
fn ancestors(path: &str) -> Vec<&str> {
    if path == "/" {
        return Vec::new();
    }
    path.match_indices('/')
        .map(|(at, _)| &path[..at.max(1)])
        .collect()
}

pub fn page(visit: &Visit) -> Result<Page> {
    let status = visit.fs.status(&visit.path())?;
    let path = &status.path;
    let title = if path == "/" { "/" } else { status.name() };
    let body = html! {
        p.crumbs {
            @for folder in ancestors(path) {
                a href=(links::file(folder)) { (base_name(folder)) "/" }
            }
        }
        @if status.is_directory {
            (folder(visit, path)?)
        } @else {
            @for located in visit.fs.list_with_blocks(path)? { (file(visit, &located)) }
        }
    };
    Ok(Page {
        section: Section::Files,
        title: title.to_owned(),
        is_live: false,
        body,
    })
}
