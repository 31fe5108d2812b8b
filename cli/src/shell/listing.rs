//! `ls`, `stat` and `test`.

use jiff::tz::TimeZone;
use rustix::fs::Access;
use sengi_base::text::{binary_size, mode_letters};
use sengi_base::{ErrorKind, Result};
use sengi_client::FileStatus;
use sengi_dfs::{Internals, Location};
use sengi_proto::fs::CheckAccessRequest;

use super::context::{Depth, Shell};
use super::item::Item;
use super::options::Arguments;
use super::outcome::{Outcome, Stop};
use crate::terminal::format_time;

/// In a recursive listing, Hadoop widens its columns for this many entries at a time.
const GROUP: usize = 100;

/// The widths of a listing's columns. They never shrink.
struct Widths {
    replication: usize,
    owner: usize,
    group: usize,
    size: usize,
}

impl Widths {
    const NARROWEST: Self = Self {
        replication: 3,
        owner: 0,
        group: 0,
        size: 10,
    };

    fn fit(&mut self, status: &FileStatus) {
        self.replication = self.replication.max(status.replication.to_string().len());
        self.owner = self.owner.max(status.owner.chars().count());
        self.group = self.group.max(status.group.chars().count());
        self.size = self.size.max(status.length.to_string().len());
    }
}

struct Lister<'a> {
    arguments: &'a Arguments,
    zone: TimeZone,
    widths: Widths,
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
            for group in items.chunks(GROUP) {
                self.list(shell, group)?;
            }
            return Ok(());
        }
        if !has("C") && !items.is_empty() {
            shell.say(format_args!("Found {} items", items.len()))?;
        }
        items.sort_by(|Item { status: a, .. }, Item { status: b, .. }| {
            let order = if has("t") {
                self.time(b).cmp(&self.time(a))
            } else if has("S") {
                b.length.cmp(&a.length)
            } else {
                a.path.cmp(&b.path)
            };
            if has("r") { order.reverse() } else { order }
        });
        self.list(shell, &items)
    }

    fn list(&mut self, shell: &mut Shell, items: &[Item]) -> Result<()> {
        for item in items {
            self.widths.fit(&item.status);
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
        let mode = mode_letters(*is_directory, status.mode);
        let acl_mark = if status.has_acl { '+' } else { ' ' };
        let time = format_time(self.time(status), &self.zone, "%Y-%m-%d %H:%M");
        let Widths {
            replication: replication_width,
            owner: owner_width,
            group: group_width,
            size: size_width,
        } = self.widths;
        format!(
            "{mode}{acl_mark}{replication:>replication_width$} {owner:owner_width$} {group:group_width$} \
             {size:>size_width$} {time} {shown}"
        )
    }
}

pub fn ls(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let hides_controls = arguments.has("q") || shell.is_on_terminal();
    let mut lister = Lister {
        arguments: &arguments,
        zone: TimeZone::system(),
        widths: Widths::NARROWEST,
        hides_controls,
    };
    shell.visit(&arguments.operands_or("."), Depth::Named, |shell, item| {
        if item.status.is_directory && !arguments.has("d") {
            lister.list_folder(shell, item)
        } else {
            lister.list(shell, std::slice::from_ref(item))
        }
    })?;
    Ok(())
}

fn describe(format: &str, status: &FileStatus) -> String {
    let mut text = String::new();
    let mut letters = format.chars();
    while let Some(letter) = letters.next() {
        if letter == '%'
            && let Some(specifier) = letters.next()
        {
            text += &field(specifier, status);
        } else {
            text.push(letter);
        }
    }
    text
}

/// What `stat` prints for the letter after a `%`.
fn field(specifier: char, status: &FileStatus) -> String {
    let time = |epoch_ms| format_time(epoch_ms, &TimeZone::UTC, "%Y-%m-%d %H:%M:%S");
    match specifier {
        'a' => format!("{:o}", status.mode),
        'A' => mode_letters(false, status.mode)[1..].to_owned(),
        'b' => status.length.to_string(),
        'F' if status.is_directory => "directory".to_owned(),
        'F' => "regular file".to_owned(),
        'g' => status.group.clone(),
        'n' => status.name().to_owned(),
        'o' => status.block_size.to_string(),
        'r' => status.replication.to_string(),
        'u' => status.owner.clone(),
        'x' => time(status.accessed_ms),
        'X' => status.accessed_ms.to_string(),
        'y' => time(status.modified_ms),
        'Y' => status.modified_ms.to_string(),
        other => other.to_string(),
    }
}

pub fn stat(shell: &mut Shell, Arguments { operands, .. }: Arguments) -> Outcome {
    let (format, paths) = match &operands[..] {
        [format, paths @ ..] if format.contains('%') && !paths.is_empty() => {
            (format.as_str(), paths)
        }
        paths => ("%y", paths),
    };
    shell.visit(paths, Depth::Named, |shell, item| {
        shell.say(describe(format, &item.status))
    })?;
    Ok(())
}

fn may(item: &Item, access: Access) -> Result<bool> {
    if item.fs.is_local() {
        return Ok(rustix::fs::access(item.path(), access).is_ok());
    }
    let checked = if let Some(hdfs) = item.fs.hdfs() {
        hdfs.check_access(item.path(), access.bits())
    } else {
        let request = CheckAccessRequest {
            path: item.path().to_owned(),
            access: access.bits(),
        };
        item.fs.cluster()?.namenode().call(request).map(drop)
    };
    match checked {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(false),
        Err(error) => Err(error),
    }
}

pub fn test(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let mut flags = vec!["d", "e", "f", "s", "z", "w", "r"];
    flags.retain(|flag| arguments.has(flag));
    let [flag] = flags[..] else {
        return Err(Stop::Misuse("exactly one test flag is needed".to_owned()));
    };
    let items = match shell.expand_in(&arguments.operands[0], Location::Unspecified) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        items => items?,
    };
    if items.is_empty() {
        shell.fail_silently();
    }
    for item in items {
        let holds = match flag {
            "d" => item.status.is_directory,
            "f" => !item.status.is_directory,
            "s" => item.status.length > 0,
            "z" => item.status.length == 0,
            "w" => may(&item, Access::WRITE_OK)?,
            "r" => may(&item, Access::READ_OK)?,
            "e" => true,
            _ => unreachable!("-{flag} is not a test"),
        };
        if !holds {
            shell.fail_silently();
        }
    }
    Ok(())
}
