//! Commands that copy: within a cluster, to it and from it.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use sengi_base::process::on_interrupt;
use sengi_base::{Error, ErrorKind, Result, error, fail};
use sengi_client::{CreateOptions, FileStatus, FileSystem};
use sengi_dfs::{
    Copier, Internals, Location, Preserve, check_room, interrupt_copies, parent, pour,
};

use super::context::Shell;
use super::destination::Destination;
use super::item::{Item, Place, problem};
use super::options::Arguments;
use super::outcome::{Outcome, Stop};

const MOST_THREADS: u64 = 256;
const BUFFER_SIZE: usize = 256 << 10;

fn stdin() -> impl BufRead {
    BufReader::with_capacity(BUFFER_SIZE, io::stdin())
}

fn progress_bar() -> Result<ProgressBar> {
    let template = "{bar:30.green} {bytes} of {total_bytes}  {bytes_per_sec}  {eta} left";
    let style = ProgressStyle::with_template(template).map_err(Error::other)?;
    let bar = if io::stderr().is_terminal() {
        ProgressBar::new(0)
    } else {
        ProgressBar::hidden()
    };
    Ok(bar.with_style(style))
}

fn is_same_file_system(a: &FileSystem, b: &FileSystem) -> bool {
    if let (Ok(a), Ok(b)) = (a.cluster(), b.cluster()) {
        return a.id() == b.id();
    }
    if let (Some(a), Some(b)) = (a.hdfs(), b.hdfs()) {
        return a.address() == b.address();
    }
    a.is_local() && b.is_local()
}

/// The checks that come before anything is written.
fn check(source: &Item, target: &Place, overwrite: bool) -> Result<()> {
    let is_folder = source.status.is_directory;
    if is_same_file_system(&source.fs, &target.fs) {
        if target.path == source.path() {
            fail!(
                InvalidInput,
                "`{}' to `{}': are identical",
                source.shown,
                target.shown
            );
        }
        let inside_source = format!("{}/", source.path().trim_end_matches('/'));
        if is_folder && target.path.starts_with(&inside_source) {
            fail!(
                InvalidInput,
                "`{}' to `{}': is a subdirectory of itself",
                source.shown,
                target.shown
            );
        }
    }
    match target.fs.find(&target.path)? {
        Some(existing) if existing.is_directory => Ok(()),
        Some(_) if is_folder => Err(problem(ErrorKind::NotADirectory, &target.shown)),
        Some(_) if !overwrite => Err(problem(ErrorKind::AlreadyExists, &target.shown)),
        None if is_folder => {
            let above = Place {
                path: parent(&target.path).to_owned(),
                ..target.clone()
            };
            match above.find()? {
                Some(_) => Ok(()),
                None => Err(problem(ErrorKind::NotFound, &target.shown)),
            }
        }
        _ => Ok(()),
    }
}

/// A bare `-p` keeps all that both file systems have.
fn preserve(arguments: &Arguments, from: &FileSystem, to: &FileSystem) -> Result<Preserve, Stop> {
    let are_clusters = !from.is_local() && !to.is_local();
    let letters = match arguments.value("p") {
        None => "",
        Some("") if are_clusters => "topax",
        Some("") => "top",
        Some(letters) => letters,
    };
    if let Some(unknown) = letters.chars().find(|&letter| !"topax".contains(letter)) {
        return Err(Stop::Misuse(format!(
            "-p takes the letters topax, not {unknown}"
        )));
    }
    Ok(Preserve {
        times: letters.contains('t'),
        ownership: letters.contains('o'),
        mode: letters.contains(['p', 'a']),
        acl: letters.contains('a'),
        xattrs: letters.contains('x'),
    })
}

#[derive(Clone, Copy)]
enum Purpose<'a> {
    Copy,
    /// The function is told of each file and folder in the sources that has been stored.
    Move(&'a (dyn Fn(FileStatus) + Sync)),
}

/// Returns the sources. `from` and `to` are where paths without a scheme lie.
fn copy(
    shell: &mut Shell,
    arguments: &Arguments,
    from: Location,
    to: Location,
    purpose: Purpose,
) -> Result<Vec<Item>, Stop> {
    let (last, operands) = match &arguments.operands[..] {
        [operands @ .., last] if !operands.is_empty() => (last.as_str(), operands),
        operands => (".", operands),
    };
    let threads = arguments
        .number("t")?
        .map(|threads| threads.clamp(1, MOST_THREADS) as usize);
    let overwrite = arguments.has("f");
    let direct = arguments.has("d");
    let replication = if arguments.has("l") { Some(1) } else { None };
    on_interrupt(interrupt_copies)?;

    if from == Location::Local && operands == ["-"] {
        let Place { fs, path, .. } = Destination::of(shell, last, to, 1)?.for_name("-");
        let copier = Copier {
            overwrite,
            direct,
            replication,
            ..Copier::new(&fs, &fs)
        };
        copier.write(&mut stdin(), None, &path)?;
        return Ok(Vec::new());
    }

    let sources = shell.expand_all(operands, from)?;
    let destination = Destination::of(shell, last, to, sources.len())?;
    let bar = progress_bar()?;
    let progress = |bytes| bar.inc(bytes);
    // If one source replaced another of its name, a move would delete both and keep only one.
    let needs_distinct_names = matches!(purpose, Purpose::Move(_)) && overwrite;
    let mut names = HashSet::new();
    // A copier reads from one file system.
    for group in sources.chunk_by(|a, b| is_same_file_system(&a.fs, &b.fs)) {
        let mut pairs = Vec::new();
        for source in group {
            let target = destination.for_name(source.status.name());
            if needs_distinct_names && !names.insert(source.status.name()) {
                shell.report(error!(
                    AlreadyExists,
                    "`{}': another source has the same name, so it stays", source.shown
                ))?;
                continue;
            }
            match check(source, &target, overwrite) {
                Ok(()) => pairs.push((source.status.clone(), target.path)),
                Err(error) => shell.report(error)?,
            }
        }
        let mut copier = Copier {
            overwrite,
            preserve: preserve(arguments, &group[0].fs, &destination.place.fs)?,
            direct,
            replication,
            threads,
            progress: &progress,
            ..Copier::new(&group[0].fs, &destination.place.fs)
        };
        if let Purpose::Move(on_stored) = purpose {
            copier.copied = on_stored;
        }
        let plan = copier.plan(pairs);
        bar.inc_length(plan.bytes());
        let errors = copier.run(plan);
        bar.finish_and_clear();
        for error in errors {
            shell.report(error)?;
        }
    }
    Ok(sources)
}

pub fn put(shell: &mut Shell, arguments: Arguments) -> Outcome {
    copy(
        shell,
        &arguments,
        Location::Local,
        Location::Unspecified,
        Purpose::Copy,
    )?;
    Ok(())
}

pub fn get(shell: &mut Shell, arguments: Arguments) -> Outcome {
    copy(
        shell,
        &arguments,
        Location::Unspecified,
        Location::Local,
        Purpose::Copy,
    )?;
    Ok(())
}

pub fn cp(shell: &mut Shell, arguments: Arguments) -> Outcome {
    copy(
        shell,
        &arguments,
        Location::Unspecified,
        Location::Unspecified,
        Purpose::Copy,
    )?;
    Ok(())
}

/// What a move has stored: by source path, the length and modification time that it had then.
#[derive(Default)]
struct Stored(HashMap<String, (u64, u64)>);

impl Stored {
    fn add(&mut self, status: FileStatus) {
        self.0
            .insert(status.path, (status.length, status.modified_ms));
    }

    /// Whether the item was stored, and is still as it was then.
    fn has_unchanged(&self, item: &Item) -> Result<bool> {
        let Some(&(length, modified_ms)) = self.0.get(item.path()) else {
            return Ok(false);
        };
        let Some(now) = item.fs.find(item.path())? else {
            return Ok(false);
        };
        Ok(now.is_directory || (now.length == length && now.modified_ms == modified_ms))
    }
}

/// A status describes what a link leads to, so it cannot tell.
fn is_local_link(item: &Item) -> bool {
    item.fs.is_local() && Path::new(item.path()).is_symlink()
}

fn changed_while_moved(item: &Item) -> Error {
    error!(
        Busy,
        "`{}': changed while it was moved, and stays", item.shown
    )
}

/// What has appeared or changed in a source since it was listed stays there.
pub fn move_from_local(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let stored = Mutex::new(Stored::default());
    let on_stored = |status: FileStatus| stored.lock().add(status);
    let purpose = Purpose::Move(&on_stored);
    let sources = copy(
        shell,
        &arguments,
        Location::Local,
        Location::Unspecified,
        purpose,
    )?;
    let stored = stored.into_inner();

    // Nothing is deleted before all is compared, since one file may be a link to another.
    for item in &deletable(shell, sources, &stored)? {
        // In a large tree, the first comparison is long past.
        if is_local_link(item) || stored.has_unchanged(item)? {
            shell.tolerate(item.fs.remove(item.path()))?;
        } else {
            shell.report(changed_while_moved(item))?;
        }
    }
    Ok(())
}

/// What a move may delete, in order: the files that are stored, and then, if nothing has failed,
/// the folders, each before its parent.
fn deletable(shell: &mut Shell, sources: Vec<Item>, stored: &Stored) -> Result<Vec<Item>> {
    // A copy that failed has said why already.
    let has_copied_all = !shell.has_failed();
    let mut pending = sources;
    let mut files = Vec::new();
    let mut folders = Vec::new();
    while let Some(item) = pending.pop() {
        if !stored.has_unchanged(&item)? {
            if has_copied_all {
                shell.report(changed_while_moved(&item))?;
            }
        } else if item.status.is_directory {
            // What a link leads to is not the source's own.
            if !is_local_link(&item) {
                pending.extend(item.children()?);
            }
            folders.push(item);
        } else {
            files.push(item);
        }
    }
    if !shell.has_failed() {
        files.extend(folders.into_iter().rev());
    }
    Ok(files)
}

pub fn append(shell: &mut Shell, mut arguments: Arguments) -> Outcome {
    let target = shell.place(&arguments.take_last_operand())?;
    let sources = if arguments.operands == ["-"] {
        Vec::new()
    } else {
        shell.expand_all(&arguments.operands, Location::Local)?
    };
    for source in &sources {
        source.require_file()?;
    }
    if shell.has_failed() {
        return Ok(());
    }
    let mut writer = match target.fs.find(&target.path)? {
        Some(_) => target.fs.append(&target.path)?,
        None => target
            .fs
            .create_with(&target.path, &CreateOptions::default())?,
    };
    let length = sources.iter().map(|source| source.status.length).sum();
    check_room(&writer, length)?;
    if sources.is_empty() {
        pour(&mut stdin(), &mut writer, |_| {})?;
    }
    for source in &sources {
        pour(&mut source.fs.open(source.path())?, &mut writer, |_| {})?;
    }
    Ok(writer.close()?)
}

/// Reads files one after another, opening each when its turn comes.
struct Joined {
    files: std::vec::IntoIter<Item>,
    current: Box<dyn Read>,
    separator: &'static [u8],
}

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.current.read(buffer)?;
            if count > 0 {
                return Ok(count);
            }
            let Some(next) = self.files.next() else {
                return Ok(0);
            };
            self.current = Box::new(next.fs.open(next.path())?.chain(self.separator));
        }
    }
}

pub fn getmerge(shell: &mut Shell, mut arguments: Arguments) -> Outcome {
    let Place { fs, path, .. } = shell.place_in(&arguments.take_last_operand(), Location::Local)?;
    let mut files = Vec::new();
    for item in shell.expand_all(&arguments.operands, Location::Unspecified)? {
        if item.status.is_directory {
            files.extend(item.children()?);
        } else {
            files.push(item);
        }
    }
    if shell.has_failed() {
        return Ok(());
    }
    files.retain(|file| !file.status.is_directory);
    if arguments.has("skip-empty-file") {
        files.retain(|file| file.status.length > 0);
    }
    let separator: &[u8] = if arguments.has("nl") { b"\n" } else { b"" };
    let joined = Joined {
        files: files.into_iter(),
        current: Box::new(io::empty()),
        separator,
    };
    on_interrupt(interrupt_copies)?;
    fs.create_dir_all(parent(&path))?;
    let copier = Copier {
        overwrite: true,
        ..Copier::new(&fs, &fs)
    };
    copier.write(
        &mut BufReader::with_capacity(BUFFER_SIZE, joined),
        None,
        &path,
    )?;
    Ok(())
}
