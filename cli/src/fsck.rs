//! `sengi fsck`: which blocks have which replicas, and what to do about those that have none.

use std::process::ExitCode;

use clap::Args;
use sengi_base::text::{count, one_line};
use sengi_base::{Result, tolerating};
use sengi_client::{BlockLocation, ErrorKind, FileStatus};
use sengi_dfs::{by_inode, join};
use serde::Serialize;

use crate::SettingOptions;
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

#[derive(Default)]
struct Tally {
    files: u64,
    open_files: u64,
    blocks: u64,
    under_replicated: u64,
    unreadable_files: u64,
}

fn nodes(replicas: &[sengi_client::Replica]) -> String {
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
    for BlockLocation {
        id,
        offset,
        length,
        replicas,
        damaged,
        ..
    } in &file.blocks
    {
        let block = format!("blk_{id} (bytes {offset} to {})", offset + length);
        match (&replicas[..], &damaged[..]) {
            ([], []) if !file.open => say!("{path}: MISSING {block}: no live DataNode has it")?,
            ([], _) if !file.open => say!(
                "{path}: DAMAGED {block}: every replica fails its checksums, on {}",
                nodes(damaged)
            )?,
            _ if with_blocks => say!("  {block}: {}", nodes(replicas))?,
            _ => {}
        }
    }
    Ok(())
}

pub fn run(cluster: Option<String>, arguments: Arguments) -> Result<ExitCode> {
    let fs = arguments.settings.connect(cluster)?;
    let (mut pending, mut tally, mut files) = (
        fs.list_with_blocks(&arguments.path)?,
        Tally::default(),
        Vec::new(),
    );
    pending.reverse();
    while let Some(FileStatus {
        path,
        id,
        is_directory,
        length,
        replication,
        is_open: open,
        blocks,
        ..
    }) = pending.pop()
    {
        if is_directory {
            // By its inode, a folder can be listed however deep it lies.
            for mut entry in tolerating(ErrorKind::NotFound, fs.list_with_blocks(&by_inode(id)))?
                .into_iter()
                .rev()
            {
                entry.path = join(&path, entry.name());
                pending.push(entry);
            }
            continue;
        }
        tally.files += 1;
        tally.open_files += u64::from(open);
        tally.blocks += blocks.len() as u64;
        tally.under_replicated += blocks
            .iter()
            .filter(|it| (1..replication as usize).contains(&it.replicas.len()))
            .count() as u64;
        tally.unreadable_files +=
            u64::from(!open && blocks.iter().any(|block| block.replicas.is_empty()));
        let file = CheckedFile {
            path,
            length,
            replication,
            open,
            blocks,
        };
        if arguments.json {
            files.push(file)
        } else {
            describe(&file, arguments.blocks)?
        }
    }
    let healthy = tally.unreadable_files == 0;
    if arguments.json {
        #[derive(Serialize)]
        struct Report {
            healthy: bool,
            files: Vec<CheckedFile>,
        }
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
