//! Copying files and trees between file systems, so that a file appears under its name only when it
//! is whole.

use std::io::{BufRead, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use parking_lot::Mutex;
use sengi_base::{Error, ErrorKind, Result, fail, parallel};

use crate::backend::{Attributes, CreateOptions, IfExists};
use crate::files::check_room;
use crate::filesystem::{FileSystem, Internals};
use crate::path;
use crate::status::FileStatus;
use crate::unfinished::{check_not_interrupted, guarding, unfinished_name};
use crate::xattrs::xattrs_if_any;

/// Copies a stream through its own buffer, shows each part to `watch`, and returns the length.
pub fn pour(
    reader: &mut dyn BufRead,
    writer: &mut dyn Write,
    mut watch: impl FnMut(&[u8]),
) -> Result<u64> {
    let mut total = 0;
    loop {
        let bytes = reader.fill_buf()?;
        if bytes.is_empty() {
            return Ok(total);
        }
        writer.write_all(bytes)?;
        watch(bytes);
        let count = bytes.len();
        reader.consume(count);
        total += count as u64;
    }
}

/// What a copy keeps of its source.
#[derive(Clone, Copy, Default)]
pub struct Preserve {
    pub times: bool,
    pub ownership: bool,
    pub mode: bool,
    pub acl: bool,
    pub xattrs: bool,
}

pub struct Copier<'a> {
    pub from: &'a FileSystem,
    pub to: &'a FileSystem,
    pub overwrite: bool,
    pub preserve: Preserve,
    /// Write under the final name from the start.
    pub direct: bool,
    pub replication: Option<u32>,
    /// By default, as many as suit the files' size.
    pub threads: Option<usize>,
    /// Told how many more bytes have been copied.
    pub progress: &'a (dyn Fn(u64) + Sync),
    /// Told of each source folder, and of each source file once its copy is whole.
    pub copied: &'a (dyn Fn(FileStatus) + Sync),
}

/// The files and folders of a copy, each with its destination.
#[derive(Default)]
pub struct Plan {
    folders: Vec<(FileStatus, String)>,
    files: Vec<(FileStatus, String)>,
    pub errors: Vec<Error>,
}

impl Plan {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(file, _)| file.length).sum()
    }

    /// A small file's time goes on round trips and syncs, which many can share. Large ones would only
    /// compete for the disks, and each takes memory.
    fn suitable_threads(&self) -> usize {
        const SMALL: u64 = 512 << 10;
        let all_are_small = self.files.iter().all(|(file, _)| file.length <= SMALL);
        if all_are_small { 48 } else { 8 }
    }
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a FileSystem, to: &'a FileSystem) -> Self {
        Self {
            from,
            to,
            overwrite: false,
            preserve: Preserve::default(),
            direct: false,
            replication: None,
            threads: None,
            progress: &drop,
            copied: &drop,
        }
    }

    /// Makes the destination's folders, and lists the files to copy.
    pub fn plan(&self, sources: Vec<(FileStatus, String)>) -> Plan {
        let mut plan = Plan::default();
        // A stack, so whatever is to come first goes on last.
        let mut pending = sources;
        pending.reverse();
        while let Some((source, target)) = pending.pop() {
            if !source.is_directory {
                plan.files.push((source, target));
                continue;
            }
            match self.enter_folder(&source, &target) {
                Ok(entries) => {
                    for entry in entries.into_iter().rev() {
                        let entry_target = path::join(&target, entry.name());
                        pending.push((entry, entry_target));
                    }
                    plan.folders.push((source, target));
                }
                Err(error) => plan.errors.push(error),
            }
        }
        plan
    }

    /// Lists a source folder, and makes its counterpart.
    fn enter_folder(&self, source: &FileStatus, target: &str) -> Result<Vec<FileStatus>> {
        let entries = self.from.list(&source.path)?;
        self.to.create_dir_all(target)?;
        Ok(entries)
    }

    /// Copies all that it can, and returns what went wrong.
    pub fn run(&self, plan: Plan) -> Vec<Error> {
        let threads = self.threads.unwrap_or(plan.suitable_threads());
        let Plan {
            folders,
            files,
            mut errors,
        } = plan;
        // Once the cluster is gone or full, each further file would only wait to fail in the same
        // way.
        let is_hopeless = Mutex::new(false);
        let outcomes = parallel::map(files, threads, |(source, target)| {
            if *is_hopeless.lock() {
                return Ok(());
            }
            let outcome = self.copy_file(&source, &target);
            match &outcome {
                Ok(()) => (self.copied)(source),
                Err(error) if error.kind() == ErrorKind::NoSpace || error.is_outage() => {
                    *is_hopeless.lock() = true;
                }
                Err(_) => {}
            }
            outcome
        });
        errors.extend(outcomes.into_iter().filter_map(Result::err));
        // Inner folders come first, since a folder's new mode may shut the caller out of it.
        for (source, target) in folders.iter().rev() {
            if let Err(error) = self.copy_attributes(source, target) {
                errors.push(error);
            }
        }
        for (source, _) in folders {
            (self.copied)(source);
        }
        errors
    }

    fn copy_file(&self, source: &FileStatus, target: &str) -> Result<()> {
        let mut reader = self.from.open(&source.path)?;
        self.write(&mut reader, Some(source), target)
    }

    /// Copies one tree, and fails at the end if any part did.
    pub fn copy(&self, source: FileStatus, target: &str) -> Result<()> {
        let plan = self.plan(vec![(source, target.to_owned())]);
        match self.run(plan).into_iter().next() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Writes a stream to a file.
    pub fn write(
        &self,
        reader: &mut dyn BufRead,
        source: Option<&FileStatus>,
        target: &str,
    ) -> Result<()> {
        match self.to.find(target)? {
            Some(existing) if existing.is_directory => {
                fail!(IsADirectory, "{target}: Is a directory")
            }
            Some(_) if !self.overwrite => fail!(AlreadyExists, "{target}: File exists"),
            _ => {}
        }
        if source.is_some_and(|source| self.is_same_local_file(&source.path, target)) {
            fail!(
                InvalidInput,
                "{target}: it is the source of the copy under another name"
            );
        }
        // A rename would put a plain file in the place of a device, a pipe or a link.
        let is_special =
            || std::fs::symlink_metadata(target).is_ok_and(|metadata| !metadata.is_file());
        if self.direct || (self.to.is_local() && is_special()) {
            let if_exists = if self.overwrite {
                IfExists::Overwrite
            } else {
                IfExists::Fail
            };
            return self.fill(reader, source, target, if_exists);
        }
        let temporary = unfinished_name(target);
        let outcome = guarding(self.to, &temporary, || {
            self.fill(reader, source, &temporary, IfExists::Fail)?;
            if self.overwrite {
                self.to.rename_over(&temporary, target)
            } else {
                self.to.rename(&temporary, target)
            }
        });
        outcome.map_err(|error| error.reworded(|message| message.replace(&temporary, target)))
    }

    fn is_same_local_file(&self, source: &str, target: &str) -> bool {
        if !self.from.is_local() || !self.to.is_local() {
            return false;
        }
        match (std::fs::metadata(source), std::fs::metadata(target)) {
            (Ok(source), Ok(target)) => {
                source.dev() == target.dev() && source.ino() == target.ino()
            }
            _ => false,
        }
    }

    fn fill(
        &self,
        reader: &mut dyn BufRead,
        source: Option<&FileStatus>,
        path: &str,
        if_exists: IfExists,
    ) -> Result<()> {
        let options = CreateOptions {
            overwrite: if_exists == IfExists::Overwrite,
            parents: false,
            replication: self.replication,
            ..CreateOptions::default()
        };
        let mut writer = self.to.create_with(path, &options)?;
        check_not_interrupted()?;
        check_room(&writer, source.map_or(0, |source| source.length))?;
        pour(reader, &mut writer, |bytes| {
            (self.progress)(bytes.len() as u64)
        })?;
        writer.close()?;
        let is_device = self.to.is_local() && !Path::new(path).is_file();
        if !is_device && let Some(source) = source {
            self.copy_attributes(source, path)?;
        }
        Ok(())
    }

    fn copy_attributes(&self, source: &FileStatus, target: &str) -> Result<()> {
        let preserve = self.preserve;
        // These come first, since the new mode may not let the caller write them.
        if preserve.xattrs {
            for (name, value) in xattrs_if_any(self.from, &source.path)? {
                self.to.set_xattr(target, &name, &value)?;
            }
        }
        let mut attributes = Attributes::default();
        if preserve.mode {
            attributes.mode = Some(source.mode);
        }
        if preserve.times {
            attributes.modified_ms = Some(source.modified_ms);
            attributes.accessed_ms = Some(source.accessed_ms);
        }
        if attributes != Attributes::default() {
            self.to.set_attributes(target, attributes)?;
        }
        if preserve.acl && source.has_acl {
            self.to.set_acl(target, &self.from.acl(&source.path)?)?;
        }
        if !preserve.ownership {
            return Ok(());
        }
        // As with `cp -p`, an owner that the caller may not give, or that does not exist there, is
        // left.
        let outcome = self
            .to
            .set_owner(target, Some(&source.owner), Some(&source.group));
        if let Err(error) = &outcome
            && matches!(
                error.kind(),
                ErrorKind::PermissionDenied | ErrorKind::InvalidInput
            )
        {
            return Ok(());
        }
        outcome
    }
}
