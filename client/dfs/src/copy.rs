//! Copying files and trees between file systems, so that a file appears under its name only when it is whole.

use std::io::{BufRead, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use parking_lot::Mutex;
use sengi_base::{Error, ErrorKind, Result, fail, parallel};

use crate::backend::Attributes;
use crate::filesystem::Internals;
use crate::unfinished::{check_not_interrupted, guarding, unfinished_name};
use crate::{CreateOptions, FileStatus, FileSystem, path};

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

pub struct Copier<'a> {
    pub from: &'a FileSystem,
    pub to: &'a FileSystem,
    pub overwrite: bool,
    /// Keep times, owner and mode.
    pub preserve: bool,
    /// Write under the final name from the start.
    pub direct: bool,
    pub replication: Option<u32>,
    pub threads: usize,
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
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a FileSystem, to: &'a FileSystem) -> Self {
        Self {
            from,
            to,
            overwrite: false,
            preserve: false,
            direct: false,
            replication: None,
            threads: 8,
            progress: &drop,
            copied: &drop,
        }
    }

    /// Makes the destination's folders, and lists the files to copy.
    pub fn plan(&self, sources: Vec<(FileStatus, String)>) -> Plan {
        let (mut plan, mut pending) = (Plan::default(), sources);
        pending.reverse();
        while let Some((source, target)) = pending.pop() {
            if !source.is_directory {
                plan.files.push((source, target));
                continue;
            }
            match self
                .from
                .list(&source.path)
                .and_then(|entries| self.to.create_dir_all(&target).map(|_| entries))
            {
                Ok(entries) => {
                    pending.extend(entries.into_iter().rev().map(|entry| {
                        let target = path::join(&target, entry.name());
                        (entry, target)
                    }));
                    plan.folders.push((source, target));
                }
                Err(error) => plan.errors.push(error),
            }
        }
        plan
    }

    /// Copies all that it can, and returns what went wrong.
    pub fn run(
        &self,
        Plan {
            folders,
            files,
            mut errors,
        }: Plan,
    ) -> Vec<Error> {
        // Once the cluster is gone or full, each further file would only wait to fail in the same way.
        let is_hopeless = Mutex::new(false);
        let outcomes = parallel::map(files, self.threads, |(source, target)| {
            if *is_hopeless.lock() {
                return Ok(());
            }
            let outcome = self
                .from
                .open(&source.path)
                .and_then(|mut reader| self.write(&mut reader, Some(&source), &target));
            let outcome = outcome.map(|()| (self.copied)(source));
            outcome.inspect_err(|error| {
                *is_hopeless.lock() |= error.kind() == ErrorKind::NoSpace || error.is_outage()
            })
        });
        errors.extend(outcomes.into_iter().filter_map(Result::err));
        errors.extend(
            folders
                .iter()
                .rev()
                .filter_map(|(source, target)| self.copy_attributes(Some(source), target).err()),
        );
        folders
            .into_iter()
            .for_each(|(source, _)| (self.copied)(source));
        errors
    }

    /// Copies one tree, and fails at the end if any part did.
    pub fn copy(&self, source: FileStatus, target: &str) -> Result<()> {
        self.run(self.plan(vec![(source, target.to_owned())]))
            .into_iter()
            .next()
            .map_or(Ok(()), Err)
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
        let is_special = || std::fs::symlink_metadata(target).is_ok_and(|it| !it.is_file());
        if self.direct || (self.to.cluster().is_err() && is_special()) {
            return self.fill(reader, source, target, self.overwrite);
        }
        let temporary = unfinished_name(target);
        let outcome = guarding(self.to, &temporary, || {
            self.fill(reader, source, &temporary, false)?;
            if self.overwrite {
                self.to.rename_over(&temporary, target)
            } else {
                self.to.rename(&temporary, target)
            }
        });
        outcome.map_err(|error| error.reworded(|message| message.replace(&temporary, target)))
    }

    fn is_same_local_file(&self, source: &str, target: &str) -> bool {
        let identity = |fs: &FileSystem, path| {
            fs.cluster()
                .err()
                .and_then(|_| std::fs::metadata(path).ok())
                .map(|it| (it.dev(), it.ino()))
        };
        identity(self.from, source).is_some_and(|source| identity(self.to, target) == Some(source))
    }

    fn fill(
        &self,
        reader: &mut dyn BufRead,
        source: Option<&FileStatus>,
        path: &str,
        overwrite: bool,
    ) -> Result<()> {
        let options = CreateOptions {
            overwrite,
            parents: false,
            replication: self.replication,
            ..CreateOptions::default()
        };
        let mut writer = self.to.create_with(path, &options)?;
        check_not_interrupted()?;
        crate::files::check_room(&writer, source.map_or(0, |source| source.length))?;
        pour(reader, &mut writer, |bytes| {
            (self.progress)(bytes.len() as u64)
        })?;
        writer.close()?;
        let is_device = self.to.cluster().is_err() && !Path::new(path).is_file();
        self.copy_attributes(source.filter(|_| !is_device), path)
    }

    fn copy_attributes(&self, source: Option<&FileStatus>, target: &str) -> Result<()> {
        let Some(source) = source.filter(|_| self.preserve) else {
            return Ok(());
        };
        let (modified_ms, accessed_ms) = (Some(source.modified_ms), Some(source.accessed_ms));
        self.to.set_attributes(
            target,
            Attributes {
                mode: Some(source.mode),
                modified_ms,
                accessed_ms,
                ..Attributes::default()
            },
        )?;
        // As with `cp -p`, an owner that the caller may not give, or that does not exist there, is left.
        match self
            .to
            .set_owner(target, Some(&source.owner), Some(&source.group))
        {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::InvalidInput
                ) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }
}
