//! `getfacl` and `setfacl`.

use sengi_base::{Result, error};
use sengi_proto::acls::{
    AclEntry, AclStatus, Change, Kind, Mode, Scope, parse_entries, permission_letters,
};

use super::context::Shell;
use super::item::Item;
use super::options::Arguments;
use super::outcome::{Outcome, Stop};

const STICKY: u32 = 0o1000;
const CHANGES: [(&str, Change); 5] = [
    ("m", Change::Modify),
    ("x", Change::RemoveEntries),
    ("-set", Change::Set),
    ("b", Change::RemoveAll),
    ("k", Change::RemoveDefault),
];

fn entries_of(item: &Item) -> Result<Vec<AclEntry>> {
    if item.status.has_acl {
        return parse_entries(&item.fs.acl(item.path())?, Change::Set)
            .map_err(|why| error!(InvalidAcl, "{why}"));
    }
    let status = AclStatus {
        mode: Some(Mode {
            bits: item.status.mode,
        }),
        ..AclStatus::default()
    };
    Ok(status.all_entries())
}

/// What the mask leaves of an entry's permissions.
fn effective(entry: &AclEntry, all: &[AclEntry]) -> u32 {
    let is_masked = entry.name.is_some() || entry.kind() == Kind::Group;
    let mask = all
        .iter()
        .find(|other| other.kind() == Kind::Mask && other.scope == entry.scope);
    match mask {
        Some(mask) if is_masked => entry.permission & mask.permission,
        _ => entry.permission,
    }
}

pub fn getfacl(shell: &mut Shell, arguments: Arguments) -> Outcome {
    shell.visit(&arguments.operands, arguments.depth(), |shell, item| {
        let Item { status, shown, .. } = item;
        let entries = entries_of(item)?;
        shell.say(format_args!(
            "# file: {shown}\n# owner: {}\n# group: {}",
            status.owner, status.group
        ))?;
        if status.mode & STICKY != 0 {
            let flag = if status.mode & 1 != 0 { 't' } else { 'T' };
            shell.say(format_args!("# flags: --{flag}"))?;
        }
        for entry in &entries {
            let left = effective(entry, &entries);
            if left == entry.permission {
                shell.say(entry)?;
            } else {
                shell.say(format_args!(
                    "{entry}\t#effective:{}",
                    permission_letters(left)
                ))?;
            }
        }
        shell.say("")
    })?;
    Ok(())
}

pub fn setfacl(shell: &mut Shell, mut arguments: Arguments) -> Outcome {
    let mut chosen = CHANGES.to_vec();
    chosen.retain(|(option, _)| arguments.has(option));
    let [(_, change)] = chosen[..] else {
        return Err(Stop::Misuse(
            "exactly one of -m, -x, --set, -b and -k is needed".to_owned(),
        ));
    };
    let path = arguments.take_last_operand();
    let spec = arguments.operands.pop().unwrap_or_default();
    let entries = parse_entries(&spec, change).map_err(Stop::Misuse)?;
    if entries.is_empty() != matches!(change, Change::RemoveAll | Change::RemoveDefault) {
        return Err(Stop::Misuse(
            "-m, -x and --set take entries, and -b and -k take none".to_owned(),
        ));
    }
    // Below a folder, the files get those that a file can have.
    let mut for_files = spec.clone();
    if arguments.has("R") {
        let texts = spec
            .split(',')
            .filter(|text| !text.trim().is_empty())
            .zip(&entries);
        let access = texts.filter(|(_, entry)| entry.scope() == Scope::Access);
        for_files = access.map(|(text, _)| text).collect::<Vec<_>>().join(",");
    }
    shell.visit(&[path], arguments.depth(), |_, item| {
        let Item { fs, status, .. } = item;
        let spec = if status.is_directory {
            &spec
        } else {
            &for_files
        };
        match change {
            Change::RemoveAll => fs.remove_acl(item.path()),
            Change::RemoveDefault => fs.remove_default_acl(item.path()),
            _ if spec.is_empty() => Ok(()),
            Change::Modify => fs.modify_acl(item.path(), spec),
            Change::RemoveEntries => fs.remove_acl_entries(item.path(), spec),
            Change::Set => fs.set_acl(item.path(), spec),
        }
    })?;
    Ok(())
}
