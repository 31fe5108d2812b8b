//! Commands that copy: within a cluster, to it and from it.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use sengi_base::process::on_interrupt;
use sengi_base::{Error, ErrorKind, Result, error, fail};
use sengi_client::{CreateOptions, FileStatus, FileSystem};
use sengi_dfs::{Copier, Internals, Location, check_room, interrupt_copies, parent, pour};

use super::item::{Item, Place, problem};
use super::names::Destination;
use super::options::Arguments;
use super::{Outcome, Shell, Stop};

const MOST_THREADS: u64 = 256;

fn stdin() -> impl BufRead {
    BufReader::with_capacity(256 << 10, std::io::stdin())
}

fn progress_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(
        "{bar:30.green} {bytes} of {total_bytes}  {bytes_per_sec}  {eta} left",
    );
    let bar = if std::io::stderr().is_terminal() {
        ProgressBar::new(0)
    } else {
        ProgressBar::hidden()
    };
    Ok(bar.with_style(style.map_err(Error::other)?))
}

fn is_same_file_system(a: &FileSystem, b: &FileSystem) -> bool {
    a.cluster().ok().map(|cluster| cluster.id()) == b.cluster().ok().map(|cluster| cluster.id())
}

/// The checks that come before anything is written.
fn check(source: &Item, target: &Place, overwrite: bool) -> Result<()> {
    if is_same_file_system(&source.fs, &target.fs) {
        if target.path == source.path() {
            fail!(
                InvalidInput,
                "`{}' to `{}': are identical",
                source.shown,
                target.shown
            );
        }
        if source.status.is_directory
            && target
                .path
                .starts_with(&format!("{}/", source.path().trim_end_matches('/')))
        {
            fail!(
                InvalidInput,
                "`{}' to `{}': is a subdirectory of itself",
                source.shown,
                target.shown
            );
        }
    }
    match (
        target
            .fs
            .find(&target.path)?
            .map(|existing| existing.is_directory),
        source.status.is_directory,
    ) {
        (Some(false), false) if !overwrite => Err(problem(ErrorKind::AlreadyExists, &target.shown)),
        (Some(false), true) => Err(problem(ErrorKind::NotADirectory, &target.shown)),
        (None, true) => {
            let above = Place {
                path: parent(&target.path).to_owned(),
                ..target.clone()
            };
            above
                .find()?
                .map(drop)
                .ok_or_else(|| problem(ErrorKind::NotFound, &target.shown))
        }
        _ => Ok(()),
    }
}

/// Returns the sources. A move has `moved`, which is told of each thing in them that has been stored.
fn copy(
    shell: &mut Shell,
    arguments: &Arguments,
    from: Location,
    to: Location,
    moved: Option<&(dyn Fn(FileStatus) + Sync)>,
) -> Result<Vec<Item>, Stop> {
    let (last, operands) = match &arguments.operands[..] {
        [operands @ .., last] if !operands.is_empty() => (last.as_str(), operands),
        operands => (".", operands),
    };
    let threads = arguments
        .number("t")?
        .map(|threads| threads.clamp(1, MOST_THREADS) as usize);
    let (overwrite, preserve, direct) =
        (arguments.has("f"), arguments.has("p"), arguments.has("d"));
    let replication = arguments.has("l").then_some(1);
    on_interrupt(interrupt_copies)?;
    if from == Location::Local && operands == ["-"] {
        let Place { fs, path, .. } = Destination::of(shell, last, to, 1)?.for_name("-");
        Copier {
            overwrite,
            direct,
            replication,
            ..Copier::new(&fs, &fs)
        }
        .write(&mut stdin(), None, &path)?;
        return Ok(Vec::new());
    }
    let sources = shell.expand_all(operands, from)?;
    let (destination, bar) = (
        Destination::of(shell, last, to, sources.len())?,
        progress_bar()?,
    );
    let mut names = HashSet::new();
    for same in sources.chunk_by(|a, b| is_same_file_system(&a.fs, &b.fs)) {
        let mut pairs = Vec::new();
        for source in same {
            let target = destination.for_name(source.status.name());
            let checked = match moved.is_some() && overwrite && !names.insert(source.status.name())
            {
                true => Err(error!(
                    AlreadyExists,
                    "`{}': another source has the same name, so it stays", source.shown
                )),
                false => check(source, &target, overwrite),
            };
            pairs.extend(
                shell
                    .tolerate(checked)?
                    .map(|()| (source.status.clone(), target.path)),
            );
        }
        let (plain, progress) = (Copier::new(&same[0].fs, &destination.place.fs), |bytes| {
            bar.inc(bytes)
        });
        let copier = Copier {
            overwrite,
            preserve,
            direct,
            replication,
            threads: threads.unwrap_or(plain.threads),
            progress: &progress,
            copied: moved.unwrap_or(plain.copied),
            ..plain
        };
        let plan = copier.plan(pairs);
        bar.inc_length(plan.bytes());
        let errors = copier.run(plan);
        bar.finish_and_clear();
        errors
            .into_iter()
            .try_for_each(|error| shell.tolerate::<()>(Err(error)).map(drop))?;
    }
    Ok(sources)
}

pub fn put(shell: &mut Shell, arguments: Arguments) -> Outcome {
    copy(
        shell,
        &arguments,
        Location::Local,
        Location::Unspecified,
        None,
    )
    .map(drop)
}

pub fn get(shell: &mut Shell, arguments: Arguments) -> Outcome {
    copy(
        shell,
        &arguments,
        Location::Unspecified,
        Location::Local,
        None,
    )
    .map(drop)
}

pub fn cp(shell: &mut Shell, arguments: Arguments) -> Outcome {
    copy(
        shell,
        &arguments,
        Location::Unspecified,
        Location::Unspecified,
        None,
    )
    .map(drop)
}

/// What has appeared or changed in a source since it was listed stays there.
pub fn move_from_local(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let copied = Mutex::new(HashMap::new());
    let note = |file: FileStatus| {
        _ = copied
            .lock()
            .insert(file.path, (file.length, file.modified_ms))
    };
    let mut pending = copy(
        shell,
        &arguments,
        Location::Local,
        Location::Unspecified,
        Some(&note),
    )?;
    let (copied, is_whole) = (copied.into_inner(), !shell.has_failed);
    let is_link = |item: &Item| item.fs.cluster().is_err() && Path::new(item.path()).is_symlink();
    let is_stored = |item: &Item| -> Result<bool> {
        let then = copied.get(item.path());
        let is_same =
            |now: FileStatus| now.is_directory || then == Some(&(now.length, now.modified_ms));
        Ok(then.is_some() && item.fs.find(item.path())?.is_some_and(is_same))
    };
    let stays = |item: &Item| {
        Err(error!(
            Busy,
            "`{}': changed while it was moved, and stays", item.shown
        ))
    };
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    // Nothing is deleted before all is compared, since one file may be a link to another.
    while let Some(item) = pending.pop() {
        if !is_stored(&item)? {
            shell.tolerate(if is_whole { stays(&item) } else { Ok(()) })?;
        } else if item.status.is_directory {
            // What a link leads to is not the source's own.
            pending.extend(if is_link(&item) {
                Vec::new()
            } else {
                item.children()?
            });
            folders.push(item);
        } else {
            files.push(item);
        }
    }
    if !shell.has_failed {
        files.extend(folders.into_iter().rev());
    }
    for item in &files {
        // In a large tree, the first comparison is long past.
        shell.tolerate(if is_link(item) || is_stored(item)? {
            item.fs.remove(item.path())
        } else {
            stays(item)
        })?;
    }
    Ok(())
}

pub fn append(shell: &mut Shell, Arguments { mut operands, .. }: Arguments) -> Outcome {
    let target = shell.place(&operands.pop().unwrap_or_default())?;
    let sources = if operands == ["-"] {
        Vec::new()
    } else {
        shell.expand_all(&operands, Location::Local)?
    };
    sources.iter().try_for_each(Item::require_file)?;
    if shell.has_failed {
        return Ok(());
    }
    let mut writer = match target.fs.find(&target.path)? {
        Some(_) => target.fs.append(&target.path)?,
        None => target
            .fs
            .create_with(&target.path, &CreateOptions::default())?,
    };
    check_room(
        &writer,
        sources.iter().map(|source| source.status.length).sum(),
    )?;
    if sources.is_empty() {
        pour(&mut stdin(), &mut writer, |_| {})?;
    }
    sources.iter().try_for_each(|source| {
        pour(&mut source.fs.open(source.path())?, &mut writer, |_| {}).map(drop)
    })?;
    Ok(writer.close()?)
}

/// Reads files one after another, opening each when its turn comes.
struct Joined {
    files: std::vec::IntoIter<Item>,
    current: Box<dyn Read>,
    separator: &'static [u8],
}

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let count = self.current.read(buffer)?;
            let Some(next) = (count == 0).then(|| self.files.next()).flatten() else {
                return Ok(count);
            };
            self.current = Box::new(next.fs.open(next.path())?.chain(self.separator));
        }
    }
}

pub fn getmerge(shell: &mut Shell, mut arguments: Arguments) -> Outcome {
    let Place { fs, path, .. } = shell.place_in(
        &arguments.operands.pop().unwrap_or_default(),
        Location::Local,
    )?;
    let mut files = Vec::new();
    for item in shell.expand_all(&arguments.operands, Location::Unspecified)? {
        files.extend(if item.status.is_directory {
            item.children()?
        } else {
            vec![item]
        });
    }
    if shell.has_failed {
        return Ok(());
    }
    files.retain(|file| {
        !file.status.is_directory && (file.status.length > 0 || !arguments.has("skip-empty-file"))
    });
    let separator: &[u8] = if arguments.has("nl") { b"\n" } else { b"" };
    let joined = Joined {
        files: files.into_iter(),
        current: Box::new(std::io::empty()),
        separator,
    };
    on_interrupt(interrupt_copies)?;
    fs.create_dir_all(parent(&path))?;
    Ok(Copier {
        overwrite: true,
        ..Copier::new(&fs, &fs)
    }
    .write(
        &mut BufReader::with_capacity(256 << 10, joined),
        None,
        &path,
    )?)
}
