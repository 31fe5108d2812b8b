//! `sengi distcp`: copying trees between clusters with a job, as Hadoop's DistCp does.
//!
//! 1. The driver lists the sources, or with `-diff` what has changed, and makes the target's folders.
//! 2. Each map copies its share of the files. A file is written in a work folder, compared with the
//!    bytes that were read by its checksum, and only then renamed into place. So whatever dies, the
//!    target holds only whole files, and a rerun with `-update` copies just the rest.
//! 3. Once the job has succeeded, the driver deletes what `-delete` asks for, and gives the folders
//!    their attributes, which the renames would have changed.
//!
//! Left out: a file is never split among maps, and there is no atomic commit of the whole copy.

mod copier;
mod diff;
mod end;
mod job;
mod listing;
mod options;

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use sengi_base::settings::{self, Configure};
use sengi_base::{Error, ErrorKind, Result, Settings, error, fail, parallel, text, tolerating};
use sengi_client::{FileStatus, FileSystem};
use sengi_dfs::{
    Internals, Location, base_name, is_in_snapshot, is_within, join, parent, private_folder,
    unfinished_name,
};
use sengi_engine::{Options, Style};
use sengi_mapreduce::{Driver, Request};

use self::copier::{COUNTER_GROUP, FILES_COPIED, FILES_FAILED, FILES_SKIPPED};
use self::end::End;
pub use self::job::DistCp;
use self::listing::{Item, WORK_PREFIX};
use self::options::{Invocation, Preserve};
use crate::generic::{FOR_JOBS, Generic};
use crate::launch::{self, Target};
use crate::terminal::{self, say};
use crate::trash::{self, Trash};

const PARALLEL_FOLDERS: usize = 8;

pub fn run(mut generic: Generic, words: Vec<String>, style: Style) -> Result<()> {
    let invocation = Invocation::parse(generic.take(words, FOR_JOBS)?)?;
    if invocation.wants_help {
        return say!("{}", options::USAGE);
    }
    let given = generic.settings;
    let options = Options {
        base: given.clone(),
        style,
        has_own_summary: true,
        ..Options::default()
    };
    launch::run_builtin(generic.cluster, options, Target::Configured, |driver| {
        let Tally {
            copied, skipped, ..
        } = drive(driver, invocation, &given)?;
        // Hadoop's form has the counters on stderr, and nothing on stdout.
        if style == Style::Plain {
            say!(
                "copied {} and skipped {skipped}",
                text::count(copied, "file")
            )?;
        }
        Ok(())
    })
}

fn drive(
    driver: &mut Driver,
    invocation: Invocation,
    given: &Settings,
) -> sengi_mapreduce::Result<Tally> {
    let own = driver.fs().clone();
    let (source_end, source, sources) = find_sources(&invocation, &own, given)?;
    let (target_end, target_path) = End::of(&invocation.target, &own)?;
    let target = target_end.connect(&own, given)?;
    let target_path = target.resolve(target_path)?;

    let mut rules = invocation.rules;
    let roots = listing::roots(
        sources,
        &target_path,
        target.find(&target_path)?.as_ref(),
        rules.existing,
    )?;
    if source_end == target_end || is_seen_through(&source, &target, &target_path)? {
        check_apart(&target, &roots, &target_path, invocation.deletes)?;
    }
    let is_one_file =
        matches!(&roots[..], [root] if !root.is_directory && root.target == target_path);

    // As in Hadoop 3, block sizes are kept unless one is given, so that checksums can be compared.
    rules.preserve.block_size |= given.text(settings::BLOCK_SIZE.name).is_none();
    if source.is_local() || target.is_local() {
        rules.preserve.block_size = false;
        if (rules.preserve.acls || rules.preserve.xattrs) && !rules.preserve.is_all {
            return Err(error!(Unsupported, "-pa and -px need a cluster at both ends").into());
        }
        rules.preserve.replication = false;
        rules.preserve.acls = false;
        rules.preserve.xattrs = false;
    }
    let items = match &invocation.diff {
        Some([old, new]) => diff::catch_up(&source, &target, &roots, old, new)?,
        None => listing::walk(&source, roots)?,
    };
    let (folders, files): (Vec<Item>, Vec<Item>) =
        items.into_iter().partition(|item| item.is_directory);
    let top = if is_one_file {
        parent(&target_path)
    } else {
        &target_path
    };
    target.create_dir_all(top)?;
    for made in parallel::map(folders.iter().collect(), PARALLEL_FOLDERS, |folder| {
        target.create_dir_all(&folder.target)
    }) {
        made?;
    }

    let scratch = private_folder(&own, "distcp")?;
    let work_folder = join(top, &format!("{WORK_PREFIX}{}", base_name(&scratch)));
    let preserve = rules.preserve;
    let job = DistCp {
        source: source_end,
        target: target_end,
        given: given.values().clone(),
        work_folder: work_folder.clone(),
        rules,
    };
    let outcome = copy_files(driver, job, &target, &files, &scratch, invocation.maps);
    let removals = [target.remove_all(&work_folder), own.remove_all(&scratch)];
    let tally = outcome?;
    for removal in removals {
        tolerating(ErrorKind::NotFound, removal)?;
    }
    if tally.failed > 0 {
        terminal::note(&format!(
            "{} could not be copied; `sengi job logs` says why",
            text::count(tally.failed, "file")
        ));
    }

    if invocation.deletes && !is_one_file {
        let wanted = folders
            .iter()
            .chain(&files)
            .map(|item| item.target.as_str());
        delete_extras(&target, top, &wanted.collect(), given)?;
    }
    preserve_folders(&source, &target, &folders, preserve)?;
    Ok(tally)
}

/// Expands the patterns, which have to be on one file system.
fn find_sources(
    invocation: &Invocation,
    own: &FileSystem,
    given: &Settings,
) -> Result<(End, FileSystem, Vec<FileStatus>)> {
    let mut patterns = invocation.sources.clone();
    if let Some(list) = &invocation.source_list {
        let (end, path) = End::of(list, own)?;
        let content = end.connect(own, given)?.read(path)?;
        let content = String::from_utf8_lossy(&content);
        let lines = content.trim_start_matches('\u{feff}').lines();
        patterns.extend(
            lines
                .filter(|line| !line.trim().is_empty())
                .map(str::to_owned),
        );
    }
    let Some(first) = patterns.first() else {
        fail!(InvalidInput, "the list of sources is empty");
    };
    let (end, _) = End::of(first, own)?;
    let fs = end.connect(own, given)?;
    let (first_location, _) = Location::split(first)?;
    let mut sources = Vec::new();
    for pattern in &patterns {
        let (location, path) = Location::split(pattern)?;
        if location != first_location && End::of(pattern, own)?.0 != end {
            fail!(
                InvalidInput,
                "{first} and {pattern} are on different file systems; copy from one at a time"
            );
        }
        let found = fs.glob(path)?;
        if found.is_empty() {
            fail!(NotFound, "{pattern}: No such file or directory");
        }
        sources.extend(found);
    }
    Ok((end, fs, sources))
}

/// Whether two addresses lead to one file system, as far as it matters: only a target that exists
/// can hold the source.
fn is_seen_through(source: &FileSystem, target: &FileSystem, path: &str) -> Result<bool> {
    if source.is_local() || target.is_local() {
        return Ok(false);
    }
    let Some(own_view) = target.find(path)? else {
        return Ok(false);
    };
    // A source that refuses this path is another file system.
    let other_view = source.find(path).ok().flatten();
    let is_alike = other_view.is_some_and(|other| other.id == own_view.id);
    if !is_alike || !own_view.is_directory {
        return Ok(false);
    }
    let probe = unfinished_name(&join(path, "distcp"));
    target.create_dir(&probe)?;
    let seen = source.find(&probe);
    target.remove_all(&probe)?;
    Ok(matches!(seen, Ok(Some(_))))
}

/// A copy into its own source would never be complete, and `-delete` could remove the source.
fn check_apart(fs: &FileSystem, roots: &[Item], target: &str, deletes: bool) -> Result<()> {
    let without_links = |path: &str| {
        if fs.is_local()
            && let Ok(real) = std::fs::canonicalize(path)
        {
            return real.display().to_string();
        }
        path.to_owned()
    };
    let target = without_links(target);
    for root in roots {
        // That is how a folder is rolled back.
        if is_in_snapshot(fs, &root.source)? {
            continue;
        }
        let from = without_links(&root.source);
        let to = without_links(&root.target);
        let would_be_deleted = deletes && is_within(&from, &target);
        if is_within(&to, &from) || is_within(&from, &to) || would_be_deleted {
            fail!(
                InvalidInput,
                "{} cannot be copied to {}, since one lies within the other",
                root.source,
                root.target
            );
        }
    }
    Ok(())
}

/// How many files have come to which end.
#[derive(Default)]
struct Tally {
    copied: i64,
    skipped: i64,
    failed: i64,
}

/// Runs the job.
fn copy_files(
    driver: &mut Driver,
    job: DistCp,
    target: &FileSystem,
    files: &[Item],
    scratch: &str,
    maps: u32,
) -> sengi_mapreduce::Result<Tally> {
    if files.is_empty() {
        return Ok(Tally::default());
    }
    let list = join(scratch, "files");
    let mut writer = driver.fs().create(&list)?;
    for file in files {
        writeln!(
            writer,
            "{}",
            serde_json::to_string(file).map_err(Error::other)?
        )?;
    }
    writer.close()?;
    // What is in it may be meant for nobody but its owner.
    target.create_dir(&job.work_folder)?;
    target.set_mode(&job.work_folder, 0o700)?;
    let request = Request::new(job, [list], join(scratch, "output"))
        .set(settings::MAPS.name, maps)?
        .set(settings::REDUCES.name, 0)?
        .set(settings::MAP_SPECULATIVE.name, false)?
        .set(settings::MAP_FAILURES.name, 0)?
        .set(settings::LAZY_OUTPUT.name, true)?;
    let status = driver.run(request)?;
    Ok(Tally {
        copied: status.counter(COUNTER_GROUP, FILES_COPIED),
        skipped: status.counter(COUNTER_GROUP, FILES_SKIPPED),
        failed: status.counter(COUNTER_GROUP, FILES_FAILED),
    })
}

/// Deletes all below `top` that is not wanted, into the trash if there is one.
fn delete_extras(
    target: &FileSystem,
    top: &str,
    wanted: &HashSet<&str>,
    given: &Settings,
) -> Result<()> {
    let trash = Trash::of(target)?;
    let has_trash = !trash::interval(target, given)?.is_zero();
    let mut deleted = 0;
    let mut pending = target.list(top)?;
    while let Some(entry) = pending.pop() {
        if wanted.contains(entry.path.as_str()) {
            // What a local link leads to lies outside the target.
            let is_link = target.is_local() && Path::new(&entry.path).is_symlink();
            if entry.is_directory && !is_link {
                pending.extend(target.list(&entry.path)?);
            }
            continue;
        }
        if !has_trash {
            target.remove_all(&entry.path)?;
        } else if !trash.holds(&entry.path) {
            trash.move_in(&entry.path)?;
        }
        deleted += 1;
    }
    terminal::note(&format!(
        "deleted {} that the source lacks",
        text::count(deleted, "path")
    ));
    Ok(())
}

/// Inner folders come first, since a folder's new mode may shut the caller out of it.
fn preserve_folders(
    source: &FileSystem,
    target: &FileSystem,
    folders: &[Item],
    preserve: Preserve,
) -> Result<()> {
    for folder in folders.iter().rev() {
        folder.preserve(source, target, &target.status(&folder.target)?, preserve)?;
    }
    Ok(())
}
