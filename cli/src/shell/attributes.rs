//! Commands that change a file in place: mode, owner, replication, times and length.

use std::io::Write;
use std::time::Duration;

use jiff::tz::TimeZone;
use sengi_base::settings::MAX_REPLICATION;
use sengi_base::{ErrorKind, Result, clock, fail};
use sengi_client::CreateOptions;
use sengi_dfs::{Internals, Location};
use sengi_proto::fs::DescribeRequest;

use super::item::{Item, Place};
use super::options::{Arguments, number};
use super::{Outcome, Shell, Stop, mode};

const REPLICA_POLL: Duration = Duration::from_millis(100);

pub fn chmod(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let text = &arguments.operands[0];
    mode::apply(text, 0, false).ok_or_else(|| {
        Stop::Misuse(format!("mode '{text}' does not match the expected pattern"))
    })?;
    Ok(shell.for_each(
        &arguments.operands[1..],
        arguments.has("R"),
        |_, Item { fs, status, .. }| {
            let new = mode::apply(text, status.mode, status.is_directory)
                .filter(|&new| new != status.mode);
            new.map_or(Ok(()), |new| fs.set_mode(&status.path, new))
        },
    )?)
}

fn set_owner(shell: &mut Shell, arguments: &Arguments, owner: &str, group: &str) -> Outcome {
    if owner.is_empty() && group.is_empty() {
        return Err(Stop::Misuse("an owner or a group is needed".to_owned()));
    }
    let [owner, group] = [owner, group].map(|name| Some(name).filter(|name| !name.is_empty()));
    Ok(shell.for_each(
        &arguments.operands[1..],
        arguments.has("R"),
        |_, Item { fs, status, .. }| match (
            owner.filter(|name| *name != status.owner),
            group.filter(|name| *name != status.group),
        ) {
            (None, None) => Ok(()),
            (owner, group) => fs.set_owner(&status.path, owner, group),
        },
    )?)
}

pub fn chown(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let (owner, group) = arguments.operands[0]
        .split_once(':')
        .unwrap_or((&arguments.operands[0], ""));
    set_owner(shell, &arguments, owner, group)
}

pub fn chgrp(shell: &mut Shell, arguments: Arguments) -> Outcome {
    set_owner(shell, &arguments, "", &arguments.operands[0])
}

pub fn setrep(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let replication = u32::try_from(number("REPLICAS", &arguments.operands[0])?)
        .ok()
        .filter(|it| (1..=MAX_REPLICATION).contains(it));
    let replication = replication
        .ok_or_else(|| Stop::Misuse(format!("replication must be from 1 to {MAX_REPLICATION}")))?;
    let mut changed = Vec::new();
    shell.for_each(&arguments.operands[1..], true, |shell, item| {
        if !item.status.is_directory {
            item.fs.set_replication(item.path(), replication)?;
            changed.extend(arguments.has("w").then(|| item.clone()));
            shell.say(format_args!(
                "Replication {replication} set: {}",
                item.shown
            ))?;
        }
        Ok(())
    })?;
    for item in changed {
        shell.print(format_args!("Waiting for {} ...", item.shown))?;
        shell.out.flush()?;
        let waited = wait_for_replicas(&item, replication as usize);
        shell.say(if waited.is_ok() { " done" } else { "" })?;
        shell.tolerate(waited)?;
    }
    Ok(())
}

fn wait_for_replicas(item: &Item, wanted: usize) -> Result<()> {
    loop {
        let files = item.fs.list_with_blocks(item.path())?;
        let counts = || {
            files
                .iter()
                .flat_map(|file| &file.blocks)
                .map(|block| block.replicas.len())
        };
        if counts().all(|count| count == wanted) {
            return Ok(());
        }
        let nodes = item
            .fs
            .cluster()?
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
        if counts().any(|count| count == 0) {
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
            items => items.and_then(|items| items.iter().try_for_each(&existing)),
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

pub fn touch(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let parse = |text: &str| {
        let time = jiff::civil::DateTime::strptime("%Y%m%d:%H%M%S", text)
            .and_then(|it| it.to_zoned(TimeZone::system()));
        let time = time
            .ok()
            .and_then(|time| u64::try_from(time.timestamp().as_millisecond()).ok());
        time.ok_or_else(|| {
            Stop::Misuse(format!(
                "the time {text} is not of the form yyyyMMdd:HHmmss, from 1970 on"
            ))
        })
    };
    let time = arguments
        .value("t")
        .map_or_else(|| Ok(clock::wall_ms()), parse)?;
    let both = arguments.has("a") == arguments.has("m");
    let [modified, accessed] =
        ["m", "a"].map(|option| (both || arguments.has(option)).then_some(time));
    let create = |place: &Place| match arguments.has("c") {
        true => Ok(()),
        false => {
            create_empty(place).and_then(|()| place.fs.set_times(&place.path, modified, accessed))
        }
    };
    existing_or_new(
        shell,
        &arguments.operands,
        |item| item.fs.set_times(item.path(), modified, accessed),
        create,
    )
}

/// Unlike Hadoop's, it waits for the replicas even without `-w`.
pub fn truncate(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let length = number("LENGTH", &arguments.operands[0])?;
    let items = shell.expand_all(&arguments.operands[1..], Location::Unspecified)?;
    if let Some(Item { status, shown, .. }) = items
        .iter()
        .find(|it| !it.status.is_directory && it.status.length < length)
    {
        return Err(Stop::Misuse(format!(
            "Cannot truncate {shown} of {} bytes to a larger size",
            status.length
        )));
    }
    for item @ Item { status, shown, .. } in &items {
        if shell
            .tolerate(
                item.require_file()
                    .and_then(|()| item.fs.truncate(item.path(), length)),
            )?
            .is_some()
        {
            if arguments.has("w")
                && length != status.length
                && !length.is_multiple_of(status.block_size)
            {
                shell.say(format_args!("Waiting for {shown} ..."))?;
            }
            shell.say(format_args!("Truncated {shown} to length: {length}"))?;
        }
    }
    Ok(())
}
