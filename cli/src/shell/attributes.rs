//! Commands that change a file in place: mode, owner, replication, times and length.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use sengi_base::settings::MAX_REPLICATION;
use sengi_base::{ErrorKind, Result, clock, fail};
use sengi_client::CreateOptions;
use sengi_dfs::{Internals, Listing, Location};
use sengi_proto::fs::{DescribeRequest, LocatedBlock};

use super::context::{Depth, Shell};
use super::item::{Item, Place};
use super::mode;
use super::options::{Arguments, number};
use super::outcome::{Outcome, Stop};

const REPLICA_POLL: Duration = Duration::from_millis(100);

pub fn chmod(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let text = &arguments.operands[0];
    if !mode::is_valid(text) {
        return Err(Stop::Misuse(format!(
            "mode '{text}' does not match the expected pattern"
        )));
    }
    shell.visit(&arguments.operands[1..], arguments.depth(), |_, item| {
        let old = item.status.mode;
        let new = mode::apply(text, old, item.status.is_directory).expect("the mode is valid");
        if new != old {
            item.fs.set_mode(item.path(), new)?;
        }
        Ok(())
    })?;
    Ok(())
}

fn set_owner(shell: &mut Shell, arguments: &Arguments, owner: &str, group: &str) -> Outcome {
    if owner.is_empty() && group.is_empty() {
        return Err(Stop::Misuse("an owner or a group is needed".to_owned()));
    }
    shell.visit(&arguments.operands[1..], arguments.depth(), |_, item| {
        let new_owner = changed_name(owner, &item.status.owner);
        let new_group = changed_name(group, &item.status.group);
        if new_owner.is_some() || new_group.is_some() {
            item.fs.set_owner(item.path(), new_owner, new_group)?;
        }
        Ok(())
    })?;
    Ok(())
}

/// An empty name asks for no change.
fn changed_name<'a>(wanted: &'a str, current: &str) -> Option<&'a str> {
    if wanted.is_empty() || wanted == current {
        None
    } else {
        Some(wanted)
    }
}

pub fn chown(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let names = &arguments.operands[0];
    let (owner, group) = names.split_once(':').unwrap_or((names, ""));
    set_owner(shell, &arguments, owner, group)
}

pub fn chgrp(shell: &mut Shell, arguments: Arguments) -> Outcome {
    set_owner(shell, &arguments, "", &arguments.operands[0])
}

pub fn setrep(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let wanted = number("REPLICAS", &arguments.operands[0])?;
    let Ok(replication @ 1..=MAX_REPLICATION) = u32::try_from(wanted) else {
        return Err(Stop::Misuse(format!(
            "replication must be from 1 to {MAX_REPLICATION}"
        )));
    };
    let mut awaited = Vec::new();
    shell.visit(&arguments.operands[1..], Depth::Recursive, |shell, item| {
        if item.status.is_directory {
            return Ok(());
        }
        item.fs.set_replication(item.path(), replication)?;
        if arguments.has("w") {
            awaited.push(item.clone());
        }
        shell.say(format_args!(
            "Replication {replication} set: {}",
            item.shown
        ))
    })?;
    for item in awaited {
        shell.print(format_args!("Waiting for {} ...", item.shown))?;
        shell.flush()?;
        let waited = wait_for_replicas(&item, replication as usize);
        shell.say(if waited.is_ok() { " done" } else { "" })?;
        shell.tolerate(waited)?;
    }
    Ok(())
}

fn wait_for_replicas(item: &Item, wanted: usize) -> Result<()> {
    loop {
        // Only a sengi cluster tells of replicas.
        let Ok(cluster) = item.fs.cluster() else {
            return Ok(());
        };
        let files = cluster.entries(item.path(), Listing::WithBlocks)?;
        let blocks = || files.iter().flat_map(|file| &file.blocks);
        // A snapshot may keep more.
        let most = |block: &LocatedBlock| wanted.max(block.replication() as usize);
        if blocks().all(|block| (wanted..=most(block)).contains(&block.nodes.len())) {
            return Ok(());
        }
        let nodes = cluster
            .namenode()
            .call(DescribeRequest {})?
            .connected_nodes
            .len();
        if nodes < wanted {
            fail!(
                NoSpace,
                "{}: {wanted} replicas need {wanted} DataNodes, and {nodes} are up",
                item.shown
            );
        }
        if blocks().any(|block| block.nodes.is_empty()) {
            fail!(
                Damaged,
                "{}: a block has no sound replica to copy; see `sengi fsck`",
                item.shown
            );
        }
        std::thread::sleep(REPLICA_POLL);
    }
}

/// Calls `existing` on what an argument names, or else `missing` on its path.
fn existing_or_new(
    shell: &mut Shell,
    operands: &[String],
    existing: impl Fn(&Item) -> Result<()>,
    missing: impl Fn(&Place) -> Result<()>,
) -> Outcome {
    for operand in operands {
        let outcome = match shell.expand_in(operand, Location::Unspecified) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                shell.place(operand).and_then(|place| missing(&place))
            }
            Err(error) => Err(error),
            Ok(items) => items.iter().try_for_each(&existing),
        };
        shell.tolerate(outcome)?;
    }
    Ok(())
}

fn create_empty(place: &Place) -> Result<()> {
    place
        .fs
        .create_with(&place.path, &CreateOptions::default().parents(false))?
        .close()
}

pub fn touchz(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let refresh = |item: &Item| {
        item.require_file()?;
        if item.status.length > 0 {
            fail!(InvalidInput, "`{}': Not a zero-length file", item.shown);
        }
        item.fs
            .set_times(item.path(), Some(clock::wall_ms()), Some(clock::wall_ms()))
    };
    existing_or_new(shell, &arguments.operands, refresh, create_empty)
}

/// A local time, in milliseconds since the epoch.
fn parse_time(text: &str) -> Option<u64> {
    let civil = DateTime::strptime("%Y%m%d:%H%M%S", text).ok()?;
    let zoned = civil.to_zoned(TimeZone::system()).ok()?;
    u64::try_from(zoned.timestamp().as_millisecond()).ok()
}

pub fn touch(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let time = match arguments.value("t") {
        Some(text) => parse_time(text).ok_or_else(|| {
            Stop::Misuse(format!(
                "the time {text} is not of the form yyyyMMdd:HHmmss, from 1970 on"
            ))
        })?,
        None => clock::wall_ms(),
    };
    let only_accessed = arguments.has("a") && !arguments.has("m");
    let only_modified = arguments.has("m") && !arguments.has("a");
    let modified = if only_accessed { None } else { Some(time) };
    let accessed = if only_modified { None } else { Some(time) };
    let refresh = |item: &Item| item.fs.set_times(item.path(), modified, accessed);
    let create = |place: &Place| {
        if arguments.has("c") {
            return Ok(());
        }
        create_empty(place)?;
        place.fs.set_times(&place.path, modified, accessed)
    };
    existing_or_new(shell, &arguments.operands, refresh, create)
}

/// Unlike Hadoop's, it waits for the replicas even without `-w`.
pub fn truncate(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let length = number("LENGTH", &arguments.operands[0])?;
    let items = shell.expand_all(&arguments.operands[1..], Location::Unspecified)?;
    for Item { status, shown, .. } in &items {
        if !status.is_directory && status.length < length {
            return Err(Stop::Misuse(format!(
                "Cannot truncate {shown} of {} bytes to a larger size",
                status.length
            )));
        }
    }
    for item in &items {
        let Item { fs, status, shown } = item;
        let truncated = item
            .require_file()
            .and_then(|()| fs.truncate(item.path(), length));
        if let Err(error) = truncated {
            shell.report(error)?;
            continue;
        }
        // Hadoop has to wait, and says so, only when the cut falls inside a block.
        if arguments.has("w")
            && length != status.length
            && !length.is_multiple_of(status.block_size)
        {
            shell.say(format_args!("Waiting for {shown} ..."))?;
        }
        shell.say(format_args!("Truncated {shown} to length: {length}"))?;
    }
    Ok(())
}
