//! The file browser.

use std::collections::BTreeSet;
use std::io::Read;

use maud::{Markup, html};
use sengi_base::{Result, text};
use sengi_dfs::FileStatus;
use sengi_dfs::{base_name, join};
use sengi_proto::fs::ListRequest;

use super::Visit;
use super::layout::{self, Page, Section, encode, size};

const PREVIEW_SIZE: u64 = 16 << 10;
const MAPPED_BLOCKS: usize = 256;

pub fn link(path: &str) -> String {
    format!("/files?path={}", encode(path))
}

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
                th { "Name" } th.number { "Size" } th.number { "Replicas" } th { "Mode" } th { "Owner" }
                th { "Changed" }
            }
            @for entry in &listing.entries {
                tr {
                    td {
                        a href=(link(&join(path, &entry.name))) {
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
                a href={ (link(path)) "&after=" (encode(&last.name)) } { (listing.remaining) " more" }
            },
            Some(_) => {}
        }
    })
}

fn block_map(file: &FileStatus) -> Markup {
    let blocks = &file.blocks[..file.blocks.len().min(MAPPED_BLOCKS)];
    let holders = blocks
        .iter()
        .flat_map(|block| block.replicas.iter().chain(&block.damaged));
    let nodes: BTreeSet<_> = holders
        .map(|it| (&it.rack, it.node.len(), &it.node))
        .collect();
    html! {
        @if blocks.len() < file.blocks.len() {
            p.quiet { "The first " (blocks.len()) " are shown. sengi fsck --blocks lists all." }
        }
        @if !file.is_open && file.blocks.iter().any(|it| it.replicas.is_empty()) {
            p.alert { "A block has no sound replica." }
        }
        div.wide { table.blocks {
            @for (rack, _, node) in nodes {
                tr {
                    th { (node) " " span.quiet { (rack) } }
                    @for block in blocks {
                        @let is_in = |replicas: &[sengi_dfs::Replica]| replicas.iter().any(|it| it.node == *node);
                        td.held[is_in(&block.replicas)].damaged[is_in(&block.damaged)]
                            title={ "blk_" (block.id) ": " (size(block.length)) " from byte " (block.offset) } {}
                    }
                }
            }
        } }
    }
}

fn preview(visit: &Visit, path: &str) -> Result<String> {
    let (mut reader, mut start) = (visit.fs.open(path)?, Vec::new());
    reader.expect_end(PREVIEW_SIZE);
    reader.take(PREVIEW_SIZE).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

fn file(visit: &Visit, file: &FileStatus) -> Markup {
    html! {
        (layout::facts(&[
            ("Size", size(file.length)),
            ("Blocks", format!("{} of up to {}", file.blocks.len(), size(file.block_size))),
            ("Replicas", file.replication.to_string()),
            ("Owner", format!("{}:{}", file.owner, file.group)),
            ("Mode", text::mode_letters(false, file.mode)),
            ("Changed", if file.is_open { "being written".to_owned() } else { layout::time(file.modified_ms) }),
        ]))
        p { a.button href={ "/download?path=" (encode(&file.path)) } { "Download" } }
        h2 { "Where its blocks are" }
        (block_map(file))
        h2 { @if file.length > PREVIEW_SIZE { "Its first " (size(PREVIEW_SIZE)) } @else { "Content" } }
        @match preview(visit, &file.path) {
            Ok(text) => pre { (text) },
            Err(error) => p.alert { (error) },
        }
    }
}

pub fn page(visit: &Visit) -> Result<Page> {
    let status = visit.fs.status(&visit.path())?;
    let path = &status.path;
    let above = path
        .match_indices('/')
        .map(|(at, _)| &path[..at.max(1)])
        .filter(|_| path != "/");
    let body = html! {
        p.crumbs { @for folder in above { a href=(link(folder)) { (base_name(folder)) "/" } } }
        @if status.is_directory {
            (folder(visit, path)?)
        } @else {
            @for it in visit.fs.list_with_blocks(path)? { (file(visit, &it)) }
        }
    };
    Ok(Page {
        section: Section::Files,
        title: if path == "/" { "/" } else { status.name() }.to_owned(),
        is_live: false,
        body,
    })
}
