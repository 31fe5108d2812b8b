//! `sengi fsck`: which blocks have which replicas, and what to do about those that have none.

use std::collections::HashSet;
use std::process::ExitCode;

use clap::Args;
use sengi_base::text::{count, one_line};
use sengi_base::{Result, tolerating};
use sengi_client::{BlockLocation, ErrorKind, Replica};
use sengi_dfs::{by_inode, join};
use sengi_proto::snapshots::DOT_SNAPSHOT;
use serde::Serialize;

use crate::setting_options::SettingOptions;
use crate::terminal::{self, say};

#[derive(Args)]
pub struct Arguments {
    /// A file or a folder
    #[arg(default_value = "/")]
    path: String,
    /// Print every file's blocks and replicas as JSON
    #[arg(long)]
    json: bool,
    /// List every file's blocks and replicas
    #[arg(long)]
    blocks: bool,
    /// Check the files of snapshots too
    #[arg(long)]
    snapshots: bool,
    #[command(flatten)]
    settings: SettingOptions,
}

#[derive(Serialize)]
struct CheckedFile {
    path: String,
    length: u64,
    replication: u32,
    open: bool,
    blocks: Vec<BlockLocation>,
}

#[derive(Serialize)]
struct Report {
    healthy: bool,
    files: Vec<CheckedFile>,
}

#[derive(Default)]
struct Tally {
    files: u64,
    open_files: u64,
    blocks: u64,
    under_replicated: u64,
    unreadable_files: u64,
    /// With snapshots, many files have the same block.
    counted_blocks: Option<HashSet<u64>>,
}

impl Tally {
    fn add(&mut self, file: &CheckedFile) {
        self.files += 1;
        for block in &file.blocks {
            if let Some(counted) = &mut self.counted_blocks
                && !counted.insert(block.id)
            {
                continue;
            }
            self.blocks += 1;
            // A block with no replica is missing, which is counted by file.
            if !block.replicas.is_empty() && block.replicas.len() < file.replication as usize {
                self.under_replicated += 1;
            }
        }
        if file.open {
            self.open_files += 1;
        } else if file.blocks.iter().any(|block| block.replicas.is_empty()) {
            self.unreadable_files += 1;
        }
    }
}

fn nodes(replicas: &[Replica]) -> String {
    replicas
        .iter()
        .map(|replica| format!("{}/{}", replica.rack, replica.node))
        .collect::<Vec<_>>()
        .join(", ")
}

fn describe(file: &CheckedFile, with_blocks: bool) -> Result<()> {
    let path = one_line(&file.path);
    if with_blocks {
        say!(
            "{path}: {}, {}{}",
            count(file.length, "byte"),
            count(file.blocks.len(), "block"),
            if file.open { ", being written" } else { "" }
        )?;
    }
    for block in &file.blocks {
        let end = block.offset + block.length;
        let name = format!("blk_{} (bytes {} to {end})", block.id, block.offset);
        let is_unreadable = block.replicas.is_empty() && !file.open;
        if is_unreadable && block.damaged.is_empty() {
            say!("{path}: MISSING {name}: no live DataNode has it")?;
        } else if is_unreadable {
            say!(
                "{path}: DAMAGED {name}: every replica fails its checksums, on {}",
                nodes(&block.damaged)
            )?;
        } else if with_blocks {
            say!("  {name}: {}", nodes(&block.replicas))?;
        }
    }
    Ok(())
}

pub fn run(cluster: Option<String>, arguments: Arguments) -> Result<ExitCode> {
    let fs = arguments.settings.connect(cluster)?;
    let mut tally = Tally {
        counted_blocks: arguments.snapshots.then(HashSet::new),
        ..Tally::default()
    };
    let mut files = Vec::new();
    // A stack, so entries go on in reverse to come off in order.
    let top = fs.status(&arguments.path)?;
    let mut pending = if top.is_directory {
        vec![top]
    } else {
        fs.list_with_blocks(&top.path)?
    };
    while let Some(status) = pending.pop() {
        if arguments.snapshots && status.is_snapshottable {
            pending.extend(fs.find(&join(&status.path, DOT_SNAPSHOT))?);
        }
        if status.is_directory {
            // By its inode, a folder can be listed however deep it lies.
            let listed = fs.list_with_blocks(&by_inode(status.id));
            for mut entry in tolerating(ErrorKind::NotFound, listed)?.into_iter().rev() {
                entry.path = join(&status.path, entry.name());
                pending.push(entry);
            }
            continue;
        }
        let file = CheckedFile {
            path: status.path,
            length: status.length,
            replication: status.replication,
            open: status.is_open,
            blocks: status.blocks,
        };
        tally.add(&file);
        if arguments.json {
            files.push(file);
        } else {
            describe(&file, arguments.blocks)?;
        }
    }
    let healthy = tally.unreadable_files == 0;
    if arguments.json {
        terminal::print_json(&Report { healthy, files })?;
    } else {
        summarize(&one_line(&arguments.path), &tally)?;
    }
    Ok(if healthy {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn summarize(path: &str, tally: &Tally) -> Result<()> {
    say!(
        "{} ({} being written), {}",
        count(tally.files, "file"),
        tally.open_files,
        count(tally.blocks, "block")
    )?;
    if tally.under_replicated > 0 {
        say!(
            "Under-replicated: {}. They are copied as soon as other nodes can take them.",
            count(tally.under_replicated, "block")
        )?;
    }
    if tally.unreadable_files == 0 {
        return say!("The filesystem under path '{path}' is HEALTHY");
    }
    say!(
        "{} cannot be read whole.",
        count(tally.unreadable_files, "file")
    )?;
    say!(
        "For MISSING blocks, start the DataNodes that are down: `sengi admin report` shows them."
    )?;
    say!(
        "For DAMAGED ones, try `sengi fs -get`, which joins the sound parts of all replicas, and put the file back."
    )?;
    say!("If neither helps, replace the file from its source, or remove it with `sengi fs -rm`.")?;
    say!("The filesystem under path '{path}' is CORRUPT")
}
