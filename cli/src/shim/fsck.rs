//! `hdfs fsck`, with Hadoop's options and in the words that scripts search for.

use std::collections::HashSet;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::ExitCode;
use std::time::Instant;

use sengi_base::settings::{Configure, REPLICATION};
use sengi_base::text::one_line;
use sengi_base::{ErrorKind, Result, clock, fail, tolerating};
use sengi_client::{CreateOptions, FileSystem};
use sengi_dfs::{Cluster, Internals, Listing, by_inode, join, of_entry, pour};
use sengi_proto::InodeId;
use sengi_proto::fs::{Entry, LocatedBlock, Node, NodeState, ReportRequest};
use sengi_proto::snapshots::DOT_SNAPSHOT;

use super::java;
use crate::generic::Generic;
use crate::terminal::say;

const LOST_AND_FOUND: &str = "/lost+found";

#[derive(Default)]
struct Options {
    files: bool,
    blocks: bool,
    locations: bool,
    racks: bool,
    open_for_write: bool,
    lists_corrupt: bool,
    moves: bool,
    deletes: bool,
    snapshots: bool,
}

#[derive(Default)]
struct Totals {
    folders: u64,
    files: u64,
    bytes: u64,
    open_files: u64,
    open_bytes: u64,
    blocks: u64,
    replicas: u64,
    wanted_replicas: u64,
    lacking_replicas: u64,
    over_replicated: u64,
    under_replicated: u64,
    corrupt_files: u64,
    missing_blocks: u64,
    missing_bytes: u64,
    corrupt_blocks: u64,
}

struct Check<'a> {
    cluster: &'a Cluster,
    options: Options,
    totals: Totals,
    /// The files that have a block with no sound replica, with their paths.
    corrupt: Vec<(String, Entry)>,
}

fn is_lost(located: &LocatedBlock) -> bool {
    located.nodes.is_empty() && !located.being_written
}

/// Replicas that are damaged in different places still give the whole block between them.
fn is_unreadable(fs: &FileSystem, file: &Entry, located: &LocatedBlock) -> bool {
    let read = || -> Result<u64> {
        let mut reader = fs.open(&by_inode(file.id.0))?;
        reader.seek(SeekFrom::Start(located.offset))?;
        pour(
            &mut reader.take(located.block.length),
            &mut io::sink(),
            |_| {},
        )
    };
    is_lost(located) && (located.damaged.is_empty() || read().is_err())
}

pub fn run(generic: &Generic, words: &[&str]) -> Result<ExitCode> {
    let mut options = Options::default();
    let mut path = None;
    for &word in words {
        match word {
            "-files" => options.files = true,
            "-blocks" => options.blocks = true,
            "-locations" => options.locations = true,
            "-racks" => options.racks = true,
            "-openforwrite" => options.open_for_write = true,
            "-list-corruptfileblocks" => options.lists_corrupt = true,
            "-move" => options.moves = true,
            "-delete" => options.deletes = true,
            "-includeSnapshots" => options.snapshots = true,
            "-showprogress" => {}
            _ if path.is_none() && !word.starts_with('-') => path = Some(word),
            _ => fail!(
                InvalidInput,
                "usage: hdfs fsck PATH [-list-corruptfileblocks | [-move] [-delete] [-openforwrite] [-includeSnapshots] [-files [-blocks [-locations | -racks]]]]"
            ),
        }
    }
    let fs = generic.connect()?;
    let path = fs.resolve(path.unwrap_or("/"))?;
    let mut check = Check {
        cluster: fs.cluster()?,
        options,
        totals: Totals::default(),
        corrupt: Vec::new(),
    };
    let is_healthy = if check.options.lists_corrupt {
        check.list_corrupt(&fs, &path)?
    } else {
        check.report(&fs, &path)?
    };
    Ok(if is_healthy {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Visits a file, or a folder and all below it, in the order of their paths.
fn walk(
    fs: &FileSystem,
    top: &str,
    with_snapshots: bool,
    mut visit: impl FnMut(&str, Entry) -> Result<()>,
) -> Result<()> {
    let cluster = fs.cluster()?;
    let status = fs.status(top)?;
    let first = Entry {
        id: InodeId(status.id),
        is_directory: true,
        is_snapshottable: Some(status.is_snapshottable),
        ..Entry::default()
    };
    let mut pending = if status.is_directory {
        vec![first]
    } else {
        cluster.entries(top, Listing::WithBlocks)?
    };
    for entry in &mut pending {
        entry.name = top.to_owned();
    }
    // A stack of entries with their whole paths as names. They go on in reverse to come off in order.
    while let Some(entry) = pending.pop() {
        let path = entry.name.clone();
        if with_snapshots && entry.is_snapshottable() {
            let listed =
                cluster.entries(&join(&by_inode(entry.id.0), DOT_SNAPSHOT), Listing::Plain);
            for mut snapshot in tolerating(ErrorKind::NotFound, listed)?.into_iter().rev() {
                snapshot.name = join(&join(&path, DOT_SNAPSHOT), &snapshot.name);
                pending.push(snapshot);
            }
        }
        if entry.is_directory {
            // By its inode, a folder can be listed however deep it lies.
            let listed = cluster.entries(&by_inode(entry.id.0), Listing::WithBlocks);
            for mut below in tolerating(ErrorKind::NotFound, listed)?.into_iter().rev() {
                below.name = of_entry(&path, &below.name);
                pending.push(below);
            }
        }
        visit(&path, entry)?;
    }
    Ok(())
}

impl Check<'_> {
    fn list_corrupt(&self, fs: &FileSystem, top: &str) -> Result<bool> {
        let mut count = 0;
        walk(fs, top, self.options.snapshots, |path, entry| {
            for located in entry.blocks.iter().filter(|located| is_lost(located)) {
                if count == 0 {
                    say!(
                        "The list of corrupt files under path '{}' are:",
                        one_line(top)
                    )?;
                }
                count += 1;
                say!("{}\t{}", located.block.id, one_line(path))?;
            }
            Ok(())
        })?;
        say!(
            "The filesystem under path '{}' has {count} CORRUPT files",
            one_line(top)
        )?;
        Ok(count == 0)
    }

    fn report(&mut self, fs: &FileSystem, top: &str) -> Result<bool> {
        let started = Instant::now();
        let user = self.cluster.namenode().user();
        say!(
            "FSCK started by {user} for path {} at {}\n",
            one_line(top),
            java::date(clock::wall_ms())
        )?;
        walk(fs, top, self.options.snapshots, |path, entry| {
            self.check(path, entry)
        })?;
        for (path, file) in &self.corrupt {
            if self.options.moves {
                salvage(fs, path, file)?;
            }
            if !self.options.deletes {
                continue;
            }
            if file
                .blocks
                .iter()
                .any(|located| is_unreadable(fs, file, located))
            {
                match fs.remove(&by_inode(file.id.0)) {
                    Err(error) if error.kind() == ErrorKind::ReadOnly => say!(
                        "{}: kept, since it goes only with its snapshot",
                        one_line(path)
                    )?,
                    removed => removed?,
                }
            } else {
                say!(
                    "{}: kept, since it can still be read whole; copy it",
                    one_line(path)
                )?;
            }
        }
        let is_healthy = self.totals.corrupt_files == 0;
        let verdict = if is_healthy { "HEALTHY" } else { "CORRUPT" };
        say!("\nStatus: {verdict}")?;
        self.print_totals()?;
        say!(
            "FSCK ended at {} in {} milliseconds\n\n",
            java::date(clock::wall_ms()),
            started.elapsed().as_millis()
        )?;
        say!("The filesystem under path '{}' is {verdict}", one_line(top))?;
        Ok(is_healthy)
    }

    fn check(&mut self, path: &str, entry: Entry) -> Result<()> {
        let shown = one_line(path);
        let Options {
            files,
            open_for_write,
            ..
        } = self.options;
        if entry.is_directory {
            self.totals.folders += 1;
            return if files { say!("{shown} <dir>") } else { Ok(()) };
        }
        if entry.is_open && !open_for_write {
            self.totals.open_files += 1;
            self.totals.open_bytes += entry.length;
            return Ok(());
        }
        let faults = self.count(&shown, &entry);
        let state = if entry.is_open { ", OPENFORWRITE" } else { "" };
        if files || entry.is_open {
            let verdict = if faults.is_empty() { " OK" } else { "" };
            say!(
                "{shown} {} bytes, replicated: replication={}, {} block(s){state}: {verdict}",
                entry.length,
                entry.replication,
                entry.blocks.len()
            )?;
        }
        for fault in &faults {
            say!("{fault}")?;
        }
        if files && self.options.blocks {
            for (index, located) in entry.blocks.iter().enumerate() {
                say!("{index}. {}", self.describe(located))?;
            }
            say!("")?;
        }
        // A file that is being written is never taken from its writer.
        if entry.blocks.iter().any(is_lost) && !entry.is_open {
            self.corrupt.push((path.to_owned(), entry));
        }
        Ok(())
    }

    fn name_of(&self, located: &LocatedBlock) -> String {
        format!(
            "{}:{}_{}",
            self.cluster.id(),
            located.block.id,
            located.block.stamp.0
        )
    }

    /// Adds a file to the totals, and returns a line for each thing that is wrong with it.
    fn count(&mut self, path: &str, file: &Entry) -> Vec<String> {
        let mut faults = Vec::new();
        let mut missing_blocks = 0;
        let mut missing_bytes = 0;
        for located in file.blocks.iter().filter(|located| !located.being_written) {
            let wanted = u64::from(located.replication.unwrap_or(file.replication));
            let name = self.name_of(located);
            let live = located.nodes.len() as u64;
            let totals = &mut self.totals;
            totals.blocks += 1;
            totals.replicas += live;
            totals.wanted_replicas += wanted;
            if live == 0 && located.damaged.is_empty() {
                missing_blocks += 1;
                missing_bytes += located.block.length;
            } else if live == 0 {
                totals.corrupt_blocks += 1;
                faults.push(format!(
                    "{path}: CORRUPT blockpool {} block {}",
                    self.cluster.id(),
                    located.block.id
                ));
            } else if live < wanted {
                totals.under_replicated += 1;
                totals.lacking_replicas += wanted - live;
                faults.push(format!("{path}:  Under replicated {name}. Target Replicas is {wanted} but found {live} live replica(s)."));
            } else if live > wanted {
                totals.over_replicated += 1;
            }
        }
        if missing_blocks > 0 {
            faults.push(format!(
                "{path}: MISSING {missing_blocks} blocks of total size {missing_bytes} B."
            ));
        }
        self.totals.files += 1;
        self.totals.bytes += file.length;
        self.totals.missing_blocks += missing_blocks;
        self.totals.missing_bytes += missing_bytes;
        self.totals.corrupt_files += u64::from(file.blocks.iter().any(is_lost));
        faults
    }

    fn describe(&self, located: &LocatedBlock) -> String {
        let mut line = format!("{} len={}", self.name_of(located), located.block.length);
        if is_lost(located) {
            return line + " MISSING!";
        }
        line += &format!(" Live_repl={}", located.nodes.len());
        let place = |node: &Node| {
            if self.options.racks {
                format!("{}/{}", node.rack, node.address)
            } else {
                format!("DatanodeInfoWithStorage[{},{},DISK]", node.address, node.id)
            }
        };
        if self.options.locations || self.options.racks {
            let places: Vec<String> = located.nodes.iter().map(place).collect();
            line += &format!("  [{}]", places.join(", "));
        }
        line
    }

    fn print_totals(&self) -> Result<()> {
        let totals = &self.totals;
        let mut nodes = self.cluster.namenode().call(ReportRequest {})?.nodes;
        nodes.retain(|node| node.state() != NodeState::Dead);
        let racks: HashSet<&str> = nodes.iter().map(|node| node.node.rack.as_str()).collect();
        say!(
            " Number of data-nodes:\t{}\n Number of racks:\t\t{}",
            nodes.len(),
            racks.len()
        )?;
        say!(
            " Total dirs:\t\t\t{}\n Total symlinks:\t\t0\n\nReplicated Blocks:",
            totals.folders
        )?;
        if totals.open_files > 0 {
            say!(
                " Total size:\t{} B (Total open files size: {} B)",
                totals.bytes,
                totals.open_bytes
            )?;
            say!(
                " Total files:\t{} (Files currently being written: {})",
                totals.files,
                totals.open_files
            )?;
        } else {
            say!(
                " Total size:\t{} B\n Total files:\t{}",
                totals.bytes,
                totals.files
            )?;
        }
        say!(
            " Total blocks (validated):\t{} (avg. block size {} B)",
            totals.blocks,
            totals.bytes / totals.blocks.max(1)
        )?;
        if totals.corrupt_files > 0 {
            say!("  {}", "*".repeat(32))?;
            say!(
                "  CORRUPT FILES:\t{}\n  MISSING BLOCKS:\t{}",
                totals.corrupt_files,
                totals.missing_blocks
            )?;
            say!(
                "  MISSING SIZE:\t\t{} B\n  CORRUPT BLOCKS: \t{}",
                totals.missing_bytes,
                totals.corrupt_blocks
            )?;
            say!("  {}", "*".repeat(32))?;
        }
        let of_blocks = |count: u64| {
            format!(
                "{count} ({:?} %)",
                java::percent(count, totals.blocks) as f32
            )
        };
        let readable = totals.blocks - totals.missing_blocks - totals.corrupt_blocks;
        say!(" Minimally replicated blocks:\t{}", of_blocks(readable))?;
        say!(
            " Over-replicated blocks:\t{}",
            of_blocks(totals.over_replicated)
        )?;
        say!(
            " Under-replicated blocks:\t{}",
            of_blocks(totals.under_replicated)
        )?;
        say!(
            " Default replication factor:\t{}",
            self.cluster.settings().get(&REPLICATION)
        )?;
        say!(
            " Average block replication:\t{:?}",
            totals.replicas as f32 / totals.blocks.max(1) as f32
        )?;
        say!(
            " Missing blocks:\t\t{}\n Corrupt blocks:\t\t{}",
            totals.missing_blocks,
            totals.corrupt_blocks
        )?;
        let lacking = java::percent(totals.lacking_replicas, totals.wanted_replicas) as f32;
        say!(
            " Missing replicas:\t\t{} ({lacking:?} %)",
            totals.lacking_replicas
        )
    }
}

/// Copies each run of readable blocks to a file of its own under `/lost+found`, numbered from 0.
fn salvage(fs: &FileSystem, path: &str, file: &Entry) -> Result<()> {
    let mut reader = fs.open(&by_inode(file.id.0))?;
    let runs = file
        .blocks
        .split(|located| is_unreadable(fs, file, located))
        .filter(|run| !run.is_empty());
    for (number, run) in runs.enumerate() {
        let length: u64 = run.iter().map(|located| located.block.length).sum();
        reader.seek(SeekFrom::Start(run[0].offset))?;
        let options = CreateOptions::default().overwrite(true).mode(0o600);
        let mut writer = fs.create_with(&format!("{LOST_AND_FOUND}{path}/{number}"), &options)?;
        pour(&mut reader.by_ref().take(length), &mut writer, |_| {})?;
        writer.close()?;
    }
    Ok(())
}
