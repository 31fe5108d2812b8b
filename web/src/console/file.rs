//! One file: where its blocks are, and how it starts.

use std::collections::BTreeSet;

use maud::{Markup, html};
use sengi_base::text::{self, byte_size};
use sengi_dfs::{FileStatus, Replica};

use super::layout;
use super::links::Link;
use super::preview;
use super::visit::Visit;

const MAPPED_BLOCKS: usize = 256;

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
        div.wide role="region" aria-label="Blocks by node" tabindex="0" { table.blocks {
            @for (rack, _, node) in nodes {
                tr {
                    th scope="row" { (layout::name(node)) " " span.quiet { (rack) } }
                    @for block in blocks {
                        td.held[is_on(node, &block.replicas)].damaged[is_on(node, &block.damaged)]
                            title={
                                "blk_" (block.id) ": " (byte_size(block.length))
                                " from byte " (block.offset)
                            } {}
                    }
                }
            }
        } }
        p.legend {
            span { "A column for each block." }
            span { i.held {} "a sound replica" }
            span { i.damaged {} "a damaged one" }
            span { i {} "none on that node" }
        }
    }
}

pub fn draw(visit: &Visit, file: &FileStatus) -> Markup {
    let changed = if file.is_open {
        "being written".to_owned()
    } else {
        layout::time(file.modified_ms)
    };
    html! {
        (layout::facts(&[
            ("Size", byte_size(file.length)),
            ("Blocks", format!("{} of up to {}", file.blocks.len(), byte_size(file.block_size))),
            ("Replicas", file.replication.to_string()),
            ("Owner", format!("{}:{}", file.owner, file.group)),
            ("Mode", text::mode_letters(false, file.mode)),
            ("Changed", changed),
        ]))
        p { a.button href=(Link::to("/download").with("path", &file.path)) { "Download" } }
        @if !file.blocks.is_empty() {
            h2 { "Where its blocks are" }
            (block_map(file))
        }
        h2 { "Content" }
        @match preview::draw(visit, file) {
            Ok(content) => (content),
            Err(error) => p.alert { (error) },
        }
    }
}
