//! Localising a job: copying its shipped files to this node, once for all its attempts here.
//!
//! The TaskTracker may be root, and all that it knows of the files comes from the job's submitter.
//! So it checks their names itself, and leaves whatever reads the cluster or follows a name in an
//! archive to a [`localizer`], which has a task's rights. The TaskTracker only creates plain files
//! and renames, in folders that no task can write to:
//!
//! | In the job's folder | Belongs to      | Holds                                                 |
//! |---------------------|-----------------|-------------------------------------------------------|
//! | `originals/N`       | The TaskTracker | The Nth file or archive, perhaps linked to the cache  |
//! | `program`           | The TaskTracker | The same for the job's program                        |
//! | `unpacking/N`       | The tasks       | A folder that the localizer is making                 |
//! | `files/LINK`        | The TaskTracker | What tasks see: copies of originals, finished folders |
//!
//! Files that the client has uploaded are cached by the hash of their content, so that the same
//! user's later job with the same files needs no localizer.

mod copies;
pub mod localizer;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sengi_base::settings::ARCHIVE_LIMIT;
use sengi_base::{Context, Error, ErrorKind, Result, fail, linux, text};
use sengi_proto::jobs::ShippedFile;
use sengi_proto::jobs::shipped_file::Role;
use sengi_spec::check_link;

use self::copies::{JobCopy, READ_AND_RUN};
use self::localizer::{Fetched, JobToLocalize, Localizer};
use crate::config::JobLimits;
use crate::node::Node;
use crate::removal;
use crate::sandbox::Account;

pub struct Localized {
    /// What runs the job's maps and reduces.
    pub program: PathBuf,
    /// The hash of that program, unless it is this TaskTracker's own.
    pub fingerprint: String,
    /// For the log of each attempt.
    pub warning: Option<String>,
    copies: Vec<JobCopy>,
}

impl Default for Localized {
    fn default() -> Self {
        Self {
            program: linux::own_executable().to_owned(),
            fingerprint: String::new(),
            warning: None,
            copies: Vec::new(),
        }
    }
}

impl Localized {
    /// Undoes what earlier attempts have done to the shipped files. `scratch` is a folder on the
    /// same disk.
    pub fn restore_changed_files(&self, scratch: &Path) -> Result<()> {
        for copy in &self.copies {
            copy.restore_if_changed(scratch)?;
        }
        Ok(())
    }
}

/// A staged job need not come from sengi's own client, which checks the same.
fn check_files(files: &[ShippedFile]) -> Result<()> {
    // The program has no link, and is listed under none.
    let mut paths_by_link = HashMap::new();
    for file in files {
        let is_program = file.role() == Role::Program;
        let needs_hash = is_program || !file.fingerprint.is_empty();
        if needs_hash && blake3::Hash::from_hex(&file.fingerprint).is_err() {
            fail!(
                InvalidInput,
                "{}: {:?} is not a hash",
                file.path,
                text::abridge(&file.fingerprint, 100)
            );
        }
        check_link(&file.link)?;
        let link = if is_program { None } else { Some(&file.link) };
        if let Some(other) = paths_by_link.insert(link, &file.path) {
            fail!(
                InvalidInput,
                "{other} and {} would both be called {}",
                file.path,
                file.link
            );
        }
    }
    Ok(())
}

/// An error of the kind `Unsupported` would be the same on every node and in every attempt.
pub fn localize(node: &Node, job: JobToLocalize) -> Result<Localized> {
    if job.spec.files.is_empty() {
        return Ok(Localized::default());
    }
    check_files(&job.spec.files)
        .map_err(|error| Error::new(ErrorKind::Unsupported, error.to_string()))?;
    let id = job.launch.attempt.job;
    let folder = node.folders.job(id);
    let mut localization = Localization {
        node,
        limits: job.limits,
        user: &job.launch.user,
        account: job.account,
        localizer: Localizer::new(node, job),
        program: folder.join("program"),
        originals: folder.join("originals"),
        unpacking: folder.join("unpacking"),
        side_files: node.folders.side_files(id),
        localized: Localized::default(),
    };
    localization.make_folders()?;
    for (number, file) in job.spec.files.iter().enumerate() {
        localization.add(&number.to_string(), file)?;
    }
    Ok(localization.localized)
}

struct Localization<'a> {
    node: &'a Node,
    limits: &'a JobLimits,
    user: &'a str,
    account: &'a Account,
    localizer: Localizer<'a>,
    program: PathBuf,
    originals: PathBuf,
    unpacking: PathBuf,
    side_files: PathBuf,
    localized: Localized,
}

impl Localization<'_> {
    /// Starts afresh, since an earlier try may have failed half way.
    fn make_folders(&self) -> Result<()> {
        removal::remove(&self.program);
        for folder in [&self.originals, &self.unpacking, &self.side_files] {
            removal::remove(folder);
            fs::create_dir(folder).context(folder.display())?;
        }
        self.account.give(&self.unpacking)
    }

    fn add(&mut self, number: &str, file: &ShippedFile) -> Result<()> {
        let original = if file.role() == Role::Program {
            self.program.clone()
        } else {
            self.originals.join(number)
        };
        let made_folder = self.unpacking.join(number);
        let target = self.side_files.join(&file.link);
        let fetched = self.fetch(file, &original, &made_folder)?;
        match (file.role(), fetched) {
            (Role::Program, Fetched::File) => {
                self.localized.program = original;
                self.localized.fingerprint = file.fingerprint.clone();
                Ok(())
            }
            (Role::File, Fetched::File) => self.share_file(original, target),
            (Role::File, Fetched::Folder) => move_to_new_name(&made_folder, &target),
            (Role::Archive, Fetched::File) => {
                self.unpack(file, &original, &made_folder)?;
                removal::remove(&original);
                move_to_new_name(&made_folder, &target)
            }
            (Role::Program | Role::Archive, Fetched::Folder) => {
                fail!(
                    Unsupported,
                    "{} is a folder, and so neither a program nor an archive",
                    file.path
                )
            }
        }
    }

    /// Puts a plain file at `original`, or has the localizer put a folder at `made_folder`.
    fn fetch(
        &mut self,
        file: &ShippedFile,
        original: &Path,
        made_folder: &Path,
    ) -> Result<Fetched> {
        let is_cacheable = !file.fingerprint.is_empty();
        let cached = self.node.folders.cached(self.user, &file.fingerprint);
        if is_cacheable && fs::hard_link(&cached, original).is_ok() {
            // The sweep goes by the time of the last use.
            let _ = File::open(original).and_then(|used| used.set_modified(SystemTime::now()));
            return Ok(Fetched::File);
        }
        let mut local = File::create_new(original).context(original.display())?;
        let mut digest = blake3::Hasher::new();
        let fetched = self.localizer.fetch(&file.path, made_folder, |bytes| {
            digest.update(bytes);
            local.write_all(bytes).context(original.display())
        })?;
        local
            .set_permissions(fs::Permissions::from_mode(READ_AND_RUN))
            .context(original.display())?;
        if is_cacheable {
            // The hash is taken here, since later jobs will trust the cache.
            if digest.finalize().to_string() != file.fingerprint {
                fail!(
                    Damaged,
                    "{} has changed since the job was submitted",
                    file.path
                );
            }
            // The cache only saves time, and another job may have filled it meanwhile.
            let _ = fs::hard_link(original, &cached);
        }
        Ok(fetched)
    }

    /// Tasks under the TaskTracker's own account can write to any of its files, so they never see
    /// the original.
    fn share_file(&mut self, original: PathBuf, target: PathBuf) -> Result<()> {
        match self.account {
            Account::Same => self.localized.copies.push(JobCopy::new(original, target)?),
            Account::Named { .. } | Account::Leased(_) => {
                fs::hard_link(&original, &target).context(target.display())?
            }
        }
        Ok(())
    }

    /// A job may lower the limit on an archive's size, and not raise it.
    fn unpack(&mut self, file: &ShippedFile, archive: &Path, folder: &Path) -> Result<()> {
        let allowed = self.node.config.archive_limit;
        let wanted = self.limits.wanted_archive_limit;
        let outcome = self
            .localizer
            .unpack(archive, &file.path, folder, wanted.min(allowed));
        if wanted <= allowed {
            return outcome;
        }
        let warning = format!(
            "the job sets {} to {wanted} bytes, but cannot raise it above the {allowed} of the TaskTracker on {}",
            ARCHIVE_LIMIT.name, self.node.info.node
        );
        self.localized.warning = Some(warning.clone());
        outcome.map_err(|error| error.reworded(|message| format!("{message}; {warning}")))
    }
}

/// A rename follows no link at its source, whatever a task may have put there.
fn move_to_new_name(source: &Path, target: &Path) -> Result<()> {
    if target.symlink_metadata().is_ok() {
        return Err(io::Error::from(io::ErrorKind::AlreadyExists)).context(target.display());
    }
    fs::rename(source, target).context(target.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shipped(role: Role, link: &str, fingerprint: &str) -> ShippedFile {
        let path = format!("/{}", role.as_str_name());
        ShippedFile {
            role: role.into(),
            path,
            link: link.to_owned(),
            fingerprint: fingerprint.to_owned(),
        }
    }

    #[test]
    fn names_that_clash_or_lead_elsewhere_are_refused() {
        let hash = blake3::hash(b"").to_string();
        let program = shipped(Role::Program, "program", &hash);
        check_files(&[
            program.clone(),
            shipped(Role::File, "program", ""),
            shipped(Role::Archive, "x", &hash),
        ])
        .unwrap();
        for (files, cause) in [
            (
                vec![
                    shipped(Role::Archive, "x", ""),
                    shipped(Role::File, "x", ""),
                ],
                "would both be called x",
            ),
            (
                vec![program.clone(), program],
                "would both be called program",
            ),
            (vec![shipped(Role::File, "../x", "")], "is not a name"),
            (vec![shipped(Role::File, "x", "../lock")], "is not a hash"),
            (vec![shipped(Role::Program, "program", "")], "is not a hash"),
        ] {
            let error = check_files(&files).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
