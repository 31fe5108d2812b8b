//! `ls`, `stat` and `test`.

use jiff::tz::TimeZone;
use sengi_base::text::{binary_size, mode_letters};
use sengi_base::{ErrorKind, Result};
use sengi_client::FileStatus;
use sengi_dfs::{Internals, Location};
use sengi_proto::fs::CheckAccessRequest;

use super::item::Item;
use super::options::Arguments;
use super::{Outcome, Shell, Stop};
use crate::terminal::format_time;

/// In a recursive listing, Hadoop widens its columns for this many entries at a time.
const GROUP: usize = 100;

struct Lister<'a> {
    arguments: &'a Arguments,
    zone: TimeZone,
    /// Of replication, owner, group and size. They never shrink.
    widths: [usize; 4],
    hides_controls: bool,
}

impl Lister<'_> {
    fn time(&self, status: &FileStatus) -> u64 {
        if self.arguments.has("u") {
            status.accessed_ms
        } else {
            status.modified_ms
        }
    }

    fn list_folder(&mut self, shell: &mut Shell, folder: &Item) -> Result<()> {
        let Some(mut items) = shell.tolerate(folder.children())? else {
            return Ok(());
        };
        let has = |option| self.arguments.has(option);
        if has("R") {
            return items
                .chunks(GROUP)
                .try_for_each(|group| self.list(shell, group));
        }
        if !has("C") && !items.is_empty() {
            shell.say(format_args!("Found {} items", items.len()))?;
        }
        items.sort_by(|Item { status: a, .. }, Item { status: b, .. }| {
            let order = match (has("t"), has("S")) {
                (true, _) => self.time(b).cmp(&self.time(a)),
                (false, true) => b.length.cmp(&a.length),
                (false, false) => a.path.cmp(&b.path),
            };
            if has("r") { order.reverse() } else { order }
        });
        self.list(shell, &items)
    }

    fn list(&mut self, shell: &mut Shell, items: &[Item]) -> Result<()> {
        for Item { status, .. } in items {
            let needed = [
                status.replication.to_string().len(),
                status.owner.chars().count(),
                status.group.chars().count(),
                status.length.to_string().len(),
            ];
            self.widths = std::array::from_fn(|column| self.widths[column].max(needed[column]));
        }
        for item in items {
            shell.say(self.line(item))?;
            if item.status.is_directory && self.arguments.has("R") && !self.arguments.has("d") {
                self.list_folder(shell, item)?;
            }
        }
        Ok(())
    }

    fn line(&self, Item { status, shown, .. }: &Item) -> String {
        let shown = if self.hides_controls {
            shown.replace(char::is_control, "?")
        } else {
            shown.clone()
        };
        if self.arguments.has("C") {
            return shown;
        }
        let FileStatus {
            is_directory,
            length,
            owner,
            group,
            ..
        } = status;
        let replication = if *is_directory {
            "-".to_owned()
        } else {
            status.replication.to_string()
        };
        let size = if self.arguments.has("h") {
            binary_size(*length)
        } else {
            length.to_string()
        };
        let (mode, time) = (
            mode_letters(*is_directory, status.mode),
            format_time(self.time(status), &self.zone, "%Y-%m-%d %H:%M"),
        );
        let [a, b, c, d] = self.widths;
        format!("{mode} {replication:>a$} {owner:b$} {group:c$} {size:>d$} {time} {shown}")
    }
}

pub fn ls(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let hides_controls = arguments.has("q") || shell.is_on_terminal;
    let mut lister = Lister {
        arguments: &arguments,
        zone: TimeZone::system(),
        widths: [3, 0, 0, 10],
        hides_controls,
    };
    Ok(
        shell.for_each(&arguments.operands_or("."), false, |shell, item| {
            if item.status.is_directory && !arguments.has("d") {
                lister.list_folder(shell, item)
            } else {
                lister.list(shell, std::slice::from_ref(item))
            }
        })?,
    )
}

fn describe(format: &str, status: &FileStatus) -> String {
    let time = |epoch_ms| format_time(epoch_ms, &TimeZone::UTC, "%Y-%m-%d %H:%M:%S");
    let (mut text, mut letters) = (String::new(), format.chars());
    while let Some(letter) = letters.next() {
        text += &match (letter == '%').then(|| letters.next()).flatten() {
            None => letter.to_string(),
            Some('a') => format!("{:o}", status.mode),
            Some('A') => mode_letters(false, status.mode)[1..].to_owned(),
            Some('b') => status.length.to_string(),
            Some('F') => if status.is_directory {
                "directory"
            } else {
                "regular file"
            }
            .to_owned(),
            Some('g') => status.group.clone(),
            Some('n') => status.name().to_owned(),
            Some('o') => status.block_size.to_string(),
            Some('r') => status.replication.to_string(),
            Some('u') => status.owner.clone(),
            Some('x') => time(status.accessed_ms),
            Some('X') => status.accessed_ms.to_string(),
            Some('y') => time(status.modified_ms),
            Some('Y') => status.modified_ms.to_string(),
            Some(other) => other.to_string(),
        };
    }
    text
}

pub fn stat(shell: &mut Shell, Arguments { operands, .. }: Arguments) -> Outcome {
    let (format, paths) = match &operands[..] {
        [format, paths @ ..] if format.contains('%') && !paths.is_empty() => {
            (format.as_str(), paths)
        }
        paths => ("%y", paths),
    };
    Ok(shell.for_each(paths, false, |shell, item| {
        shell.say(describe(format, &item.status))
    })?)
}

fn may(item: &Item, access: rustix::fs::Access) -> Result<bool> {
    let Ok(cluster) = item.fs.cluster() else {
        return Ok(rustix::fs::access(item.path(), access).is_ok());
    };
    match cluster.namenode().call(CheckAccessRequest {
        path: item.path().to_owned(),
        access: access.bits(),
    }) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(false),
        checked => checked.map(|_| true),
    }
}

pub fn test(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let [flag] = ["d", "e", "f", "s", "z", "w", "r"]
        .into_iter()
        .filter(|flag| arguments.has(flag))
        .collect::<Vec<_>>()[..]
    else {
        return Err(Stop::Misuse("exactly one test flag is needed".to_owned()));
    };
    let items = match shell.expand_in(&arguments.operands[0], Location::Unspecified) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        items => items?,
    };
    shell.has_failed = items.is_empty();
    for item in items {
        shell.has_failed |= !match flag {
            "d" => item.status.is_directory,
            "f" => !item.status.is_directory,
            "s" => item.status.length > 0,
            "z" => item.status.length == 0,
            "w" => may(&item, rustix::fs::Access::WRITE_OK)?,
            "r" => may(&item, rustix::fs::Access::READ_OK)?,
            _ => true,
        };
    }
    Ok(())
}
