//! The jobs of a driver, each recorded with what it was made from, so that a rerun skips those that
//! have finished.
//!
//! The [driver's folder](super::folder) holds:
//!
//! | Name                    | What it is                                                           |
//! |-------------------------|----------------------------------------------------------------------|
//! | `temporary-N-NAME`      | A temporary output                                                   |
//! | `KEY.json`              | The record of the job whose output has this key                      |
//! | `KEY.reads-ATTEMPT`     | [What else](crate::reads) one of that job's attempts has read        |
//! | `program-HASH`          | The program, for all jobs                                            |
//!
//! A record that cannot be read counts as absent, which costs only the stage's work.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::OnceLock;

use sengi_base::settings::{Configure, OVERWRITE};
use sengi_base::{ErrorKind, error, linux, tolerating};
use sengi_dfs::{
    CreateOptions, FileSystem, JobHandle, JobState, JobStatus, Jobs, Settings, is_within, join,
};
use sengi_proto::jobs::ShippedFile;
use sengi_proto::{InodeId, JobId};
use serde::{Deserialize, Serialize};

use super::claims::Claim;
use super::folder::{DriverFolder, Owner, hash};
use crate::formats::describe_tree;
use crate::request::{Role, VALUE_PREFIX};
use crate::submit::{copy_and_hash, for_staging, shipped_program, upload_program};
use crate::value::serialise;
use crate::{Request, Result, reads};

pub(crate) const TEMPORARY_PREFIX: &str = "temporary-";
const RECORD_SUFFIX: &str = ".json";

/// A stage: its output, and the hash of all that it is made from.
pub struct Ticket {
    output: String,
    hash: String,
    /// What the names of its record and its reads start with.
    key: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    hash: String,
    /// The ids of the job that a cluster was given for it, and of that job's output folder.
    submitted: Option<(String, u64)>,
    /// The job, and a hash of its output's listing.
    finished: Option<(JobStatus, String)>,
    /// The hash of the listing of this driver's earlier output, while a job runs that is to replace it.
    #[serde(default)]
    replaces: Option<String>,
    /// The detached driver that has run the stage.
    #[serde(default)]
    driver: Option<String>,
}

/// What an earlier run has left of a stage.
pub enum Earlier {
    Nothing,
    Submitted(JobHandle),
    Finished(Box<JobStatus>),
}

pub struct Stages {
    fs: FileSystem,
    pub folder: DriverFolder,
    arguments: Vec<String>,
    /// With `--fresh`, nothing of an earlier run is used. A detached driver discards that instead.
    is_fresh: bool,
    /// Why there is no folder, though a temporary has been asked for.
    failure: Option<sengi_base::Error>,
    temporaries: HashSet<String>,
    temporaries_made: usize,
    /// The outputs of this run's jobs. Their records are not those of an earlier run.
    written: HashSet<String>,
    /// The hash of the job that makes each temporary of a collection. Later jobs go by that and not by the
    /// files, so they can be recognised after those have been released.
    lineage: HashMap<String, String>,
    program: Option<ShippedFile>,
}

pub fn program_hash() -> Result<&'static str> {
    static HASH: OnceLock<String> = OnceLock::new();
    if let Some(known) = HASH.get() {
        return Ok(known);
    }
    let hash = copy_and_hash(linux::own_executable(), &mut std::io::sink())?;
    Ok(HASH.get_or_init(|| hash))
}

impl Stages {
    pub fn new(fs: &FileSystem, arguments: &[String], owner: Owner, is_fresh: bool) -> Self {
        let folder = DriverFolder::new(fs, arguments, owner);
        let is_detached = folder.detached_job().is_some();
        Self {
            fs: fs.clone(),
            folder,
            arguments: arguments.to_vec(),
            is_fresh: is_fresh && !is_detached,
            failure: None,
            temporaries: HashSet::new(),
            temporaries_made: 0,
            written: HashSet::new(),
            lineage: HashMap::new(),
            program: None,
        }
    }

    fn own_folder(&self) -> String {
        self.folder
            .claimed()
            .map_or_else(|| self.folder.unclaimed(), str::to_owned)
    }

    /// Paths as they are in any of this driver's folders.
    fn relative(&self, text: &str) -> String {
        text.replace(&self.own_folder(), "")
    }

    fn key_of(&self, output: &str) -> String {
        hash(self.relative(output))
    }

    fn record_path(&self, key: &str) -> String {
        join(&self.own_folder(), &format!("{key}{RECORD_SUFFIX}"))
    }

    fn read_record(&self, path: &str) -> Option<Record> {
        serde_json::from_slice(&self.fs.read(path).ok()?).ok()
    }

    fn has_record(&self, output: &str) -> bool {
        self.read_record(&self.record_path(&self.key_of(output)))
            .is_some()
    }

    pub fn new_temporary(&mut self, name: &str) -> String {
        if let Err(error) = self.folder.claim() {
            self.failure.get_or_insert(error);
        }
        let name = name.replace(|letter: char| !letter.is_alphanumeric(), "-");
        let name = format!("{TEMPORARY_PREFIX}{}-{name}", self.temporaries_made);
        let path = join(&self.own_folder(), &name);
        self.temporaries_made += 1;
        // What a dead run's own code has put there is in the way of this run's.
        if self.folder.has_predecessor && !self.has_record(&path) {
            let _ = self.fs.remove_all(&path);
        }
        self.temporaries.insert(path.clone());
        path
    }

    pub fn is_temporary(&self, path: &str) -> bool {
        self.temporaries.contains(path)
    }

    /// The temporary that a path lies in.
    pub fn temporary_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        let mut ancestors = std::path::Path::new(path).ancestors();
        ancestors.find_map(|above| above.to_str().filter(|it| self.is_temporary(it)))
    }

    /// Whether the job reads or writes a temporary path.
    pub fn is_involved(&self, request: &Request) -> bool {
        let sources = request.side_files.iter().map(|file| &file.source);
        let mut paths = request
            .inputs
            .iter()
            .flatten()
            .chain(sources)
            .chain([&request.output]);
        paths.any(|path| self.temporary_of(path).is_some())
    }

    /// Refuses a temporary that holds nothing, or only what an earlier run has left.
    pub fn check_is_written(&self, path: &str) -> Result<()> {
        if let Some(temporary) = self.temporary_of(path)
            && !self.written.contains(temporary)
            && (self.has_record(temporary) || self.fs.find(temporary)?.is_none())
        {
            return Err(error!(NotFound, "no job has written {temporary}").into());
        }
        Ok(())
    }

    /// Checks a job's temporary inputs, and marks those that are side files as not local.
    pub fn prepare_inputs(&self, request: &mut Request) -> Result<()> {
        for input in request.inputs.iter().flatten() {
            self.check_is_written(input)?;
        }
        for file in &mut request.side_files {
            self.check_is_written(&file.source)?;
            if self.temporary_of(&file.source).is_some() {
                file.source = self.fs.uri(&file.source)?;
            }
        }
        Ok(())
    }

    fn describe(&self, holder: &FileSystem, path: &str) -> Result<String> {
        if let Some(hash) = self.lineage.get(path) {
            return Ok(hash.clone());
        }
        let is_temporary = self.temporary_of(path).is_some();
        let files = describe_tree(if is_temporary { &self.fs } else { holder }, path)?;
        Ok(hash(self.relative(&format!("{path}\n{files}"))))
    }

    /// Hashes all that a job's output is made from.
    fn fingerprint(&self, request: &Request, output: &str, defaults: &Settings) -> Result<String> {
        let mut inputs = Vec::new();
        for paths in &request.inputs {
            // A job that replaces its own input would never be recognised by that.
            let is_output = |path: &&String| {
                !self.is_temporary(path) && self.fs.resolve(path).is_ok_and(|it| it == output)
            };
            let others = paths.iter().filter(|path| !is_output(path));
            let described = others.map(|path| self.describe(&self.fs, path));
            inputs.push(described.collect::<Result<Vec<_>>>()?);
        }
        let mut files = Vec::new();
        for file in &request.side_files {
            if request.role != Role::Job && file.link.starts_with(VALUE_PREFIX) {
                continue;
            }
            files.push((
                &file.link,
                self.describe(&file.holder(&self.fs)?, &file.source)?,
            ));
        }
        let mut settings = request.settings.over(defaults).values().clone();
        settings.remove(OVERWRITE.name);
        let job = (
            request.stage.name(),
            hash(request.stage.parameters()?),
            settings,
        );
        let everything = (program_hash()?, &self.arguments, job, inputs, files);
        Ok(hash(serialise(&everything)?))
    }

    pub fn ticket(&mut self, request: &Request, defaults: &Settings) -> Result<Ticket> {
        if let Some(error) = &self.failure {
            return Err(error.clone().into());
        }
        self.folder.claim()?;
        let output = self.fs.resolve(&request.output)?;
        let hash = self.fingerprint(request, &output, defaults)?;
        self.lineage.remove(&output);
        if request.role != Role::Job && self.is_temporary(&output) {
            self.lineage.insert(output.clone(), hash.clone());
        }
        let key = self.key_of(&output);
        let ticket = Ticket { output, hash, key };
        // The hashes of the jobs that follow from this one do not show what its tasks have read.
        if request.role != Role::Job && self.folder.has_predecessor && !self.reads_hold(&ticket)? {
            self.is_fresh = true;
        }
        Ok(ticket)
    }

    /// Whether a run that did not end well had started to write this output.
    pub fn knows(&mut self, output: &str) -> bool {
        let has_other_runs =
            self.folder.has_predecessor || self.folder.others().is_ok_and(|it| !it.is_empty());
        if self.is_fresh
            || self.written.contains(output)
            || !has_other_runs
            || self.folder.claim().is_err()
        {
            return false;
        }
        let name = format!("{}{RECORD_SUFFIX}", self.key_of(output));
        let is_in = |folder: &String| self.read_record(&join(folder, &name)).is_some();
        match self.folder.owner {
            Owner::Library => self
                .folder
                .others()
                .is_ok_and(|others| others.iter().any(is_in)),
            _ => self.has_record(output),
        }
    }

    /// For a library: moves the stage here from the folder of a driver that has failed.
    fn adopt(&self, ticket: &Ticket) -> Result<()> {
        for other in self.folder.others()? {
            let record = join(&other, &format!("{}{RECORD_SUFFIX}", ticket.key));
            let fits = || {
                self.read_record(&record)
                    .is_some_and(|found| found.hash == ticket.hash)
            };
            if fits()
                && let Some(_claim) = Claim::take(&self.fs, &other)?
                && fits()
            {
                for entry in self.fs.list(&other)? {
                    let target = join(&self.own_folder(), entry.name());
                    if entry.name().starts_with(&ticket.key) || target == ticket.output {
                        self.fs.rename_over(&entry.path, &target)?;
                    }
                }
                let _ = self.fs.remove(&other);
                break;
            }
        }
        Ok(())
    }

    fn files_of(&self, key: &str) -> Result<Vec<String>> {
        let entries = self.fs.list(&self.own_folder())?.into_iter();
        let own = entries.filter(|entry| entry.name().starts_with(key));
        Ok(own.map(|entry| entry.path).collect())
    }

    pub fn reads_prefix(&self, ticket: &Ticket) -> String {
        join(&self.own_folder(), &format!("{}.reads-", ticket.key))
    }

    fn listing(&self, output: &str) -> Result<String> {
        Ok(hash(self.relative(&describe_tree(&self.fs, output)?)))
    }

    /// Whether a finished job's output, and all that its tasks have read, are as they were.
    fn still_holds(&self, ticket: &Ticket, listing: &str) -> Result<bool> {
        if self.fs.find(&ticket.output)?.is_none() || listing != self.listing(&ticket.output)? {
            return Ok(false);
        }
        self.reads_hold(ticket)
    }

    fn reads_hold(&self, ticket: &Ticket) -> Result<bool> {
        for path in self.files_of(&ticket.key)? {
            if path.starts_with(&self.reads_prefix(ticket))
                && !reads::are_unchanged(&self.fs, &path)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Changes nothing that the stage's job would see.
    pub fn look_up(&self, ticket: &Ticket) -> Result<Earlier> {
        if !self.folder.has_predecessor || self.is_fresh || self.written.contains(&ticket.output) {
            return Ok(Earlier::Nothing);
        }
        let path = self.record_path(&ticket.key);
        if self.folder.owner == Owner::Library && self.read_record(&path).is_none() {
            self.adopt(ticket)?;
        }
        let Some(record) = self.read_record(&path).filter(|it| it.hash == ticket.hash) else {
            return Ok(Earlier::Nothing);
        };
        if let Some((status, listing)) = record.finished
            && self.still_holds(ticket, &listing)?
        {
            return Ok(Earlier::Finished(Box::new(status)));
        }
        // A cluster goes on with a job whose driver has died.
        if let Some((id, output)) = record.submitted
            && let Some((job, state)) = self.find_job(&id)?
        {
            let is_its_own = self
                .fs
                .find(&ticket.output)?
                .is_some_and(|it| it.id == output);
            if !state.is_finished() || (is_its_own && state.state == JobState::Succeeded) {
                return Ok(Earlier::Submitted(job));
            }
        }
        Ok(Earlier::Nothing)
    }

    fn find_job(&self, id: &str) -> Result<Option<(JobHandle, JobStatus)>> {
        let jobs = Jobs::of(&self.fs)?;
        match jobs.list()?.into_iter().find(|job| job.id == id) {
            Some(status) => Ok(Some((jobs.get(id)?, status))),
            None => Ok(None),
        }
    }

    fn running_job(&self, record: &str) -> Result<Option<JobHandle>> {
        let Some((id, _)) = self.read_record(record).and_then(|record| record.submitted) else {
            return Ok(None);
        };
        let running = self
            .find_job(&id)?
            .filter(|(_, status)| !status.is_finished());
        Ok(running.map(|(job, _)| job))
    }

    /// Whether the output is one that an unfinished run has written, and that this run cannot skip.
    pub fn has_been_replaced(&self, ticket: &Ticket) -> Result<bool> {
        if self.is_fresh || self.written.contains(&ticket.output) {
            return Ok(false);
        }
        let Some(record) = self.read_record(&self.record_path(&ticket.key)) else {
            return Ok(false);
        };
        if record.replaces.is_some() && record.replaces == Some(self.listing(&ticket.output)?) {
            return Ok(true);
        }
        Ok(match (record.finished, record.submitted) {
            (Some((_, listing)), _) => listing == self.listing(&ticket.output)?,
            (_, Some((_, id))) => self.fs.find(&ticket.output)?.is_some_and(|it| it.id == id),
            _ => false,
        })
    }

    fn detached_driver(&self) -> Option<String> {
        self.folder.detached_job().map(|job| job.to_string())
    }

    /// Whether the output is one that an earlier attempt of this detached driver has written.
    pub fn is_of_earlier_attempt(&self, ticket: &Ticket) -> Result<bool> {
        let Some(driver) = self.detached_driver() else {
            return Ok(false);
        };
        let record = self.read_record(&self.record_path(&ticket.key));
        let is_own = record.is_some_and(|record| record.driver == Some(driver));
        Ok(is_own && self.has_been_replaced(ticket)?)
    }

    /// A detached driver starts afresh by removing what other runs have left, so that its next attempt can use
    /// all that it finds.
    pub fn discard_dead_runs(&self, driver: JobId) -> sengi_base::Result<()> {
        self.folder.prepare_root()?;
        for other in self.folder.others()? {
            if self.folder.is_used_by(&other, driver)? {
                continue;
            }
            let Some(claim) = Claim::take(&self.fs, &other)? else {
                continue;
            };
            for entry in self.fs.list(&other)? {
                if entry.path.ends_with(RECORD_SUFFIX)
                    && let Some(job) = self.running_job(&entry.path)?
                {
                    job.kill()?;
                    job.wait()?;
                }
            }
            self.folder.remove(claim);
        }
        Ok(())
    }

    /// Clears what an earlier job has left, before the stage runs.
    pub fn clear(&self, ticket: &Ticket, request: &mut Request, defaults: &Settings) -> Result<()> {
        let is_temporary = self.is_temporary(&ticket.output);
        let is_written = self.written.contains(&ticket.output);
        if is_temporary {
            // A job may read the temporary that it replaces.
            request.settings.set(OVERWRITE.name, is_written)?;
        }
        if !self.folder.has_predecessor || is_written {
            return Ok(());
        }
        let overwrites = request.settings.over(defaults).get(&OVERWRITE);
        let is_replaced = is_temporary || overwrites || self.fs.find(&ticket.output)?.is_none();
        if is_replaced && let Some(job) = self.running_job(&self.record_path(&ticket.key))? {
            job.kill()?;
            job.wait()?;
        }
        for path in self.files_of(&ticket.key)? {
            if path.starts_with(&self.reads_prefix(ticket)) {
                self.fs.remove(&path)?;
            }
        }
        if is_temporary {
            tolerating(ErrorKind::NotFound, self.fs.remove_all(&ticket.output))?;
        }
        Ok(())
    }

    pub fn record_start(&self, ticket: &Ticket, job: JobId, output: InodeId) -> Result<()> {
        let mut replaces = None;
        if self.folder.has_predecessor && self.has_been_replaced(ticket)? {
            replaces = Some(self.listing(&ticket.output)?);
        }
        let record = Record {
            hash: ticket.hash.clone(),
            submitted: Some((job.to_string(), output.0)),
            finished: None,
            replaces,
            driver: self.detached_driver(),
        };
        self.write_record(ticket, record)
    }

    pub fn record_end(&self, ticket: &Ticket, status: &JobStatus) -> Result<()> {
        let record = Record {
            hash: ticket.hash.clone(),
            submitted: None,
            finished: Some((status.clone(), self.listing(&ticket.output)?)),
            replaces: None,
            driver: self.detached_driver(),
        };
        self.write_record(ticket, record)
    }

    /// From now on this run counts the output as its own.
    pub fn accept(&mut self, ticket: Ticket) {
        self.written.insert(ticket.output);
    }

    fn write_record(&self, ticket: &Ticket, record: Record) -> Result<()> {
        // The record before it stays until this one is whole.
        let path = self.record_path(&ticket.key);
        let unfinished = format!("{path}.new");
        let options = CreateOptions::default().overwrite(true);
        let mut file = self.fs.create_with(&unfinished, &options)?;
        file.write_all(&serde_json::to_vec(&record)?)?;
        file.close()?;
        Ok(self.fs.rename_over(&unfinished, &path)?)
    }

    /// Deletes a temporary that nothing will read again.
    pub fn release(&mut self, temporary: &str) {
        // What cannot be deleted now goes with the folder.
        let _ = self.fs.remove_all(temporary);
        let _ = self.fs.remove(&self.record_path(&self.key_of(temporary)));
    }

    /// Uploads the program, unless this run or the one that it has taken over from has.
    pub fn program(&mut self) -> Result<ShippedFile> {
        if let Some(program) = &self.program {
            return Ok(program.clone());
        }
        let path = join(
            &self.folder.claim()?,
            &format!("program-{}", program_hash()?),
        );
        if !self.folder.has_predecessor || self.fs.find(&path)?.is_none() {
            let unfinished = format!("{path}.{:08x}", fastrand::u32(..));
            upload_program(&for_staging(&self.fs)?, unfinished.clone())?;
            self.fs.rename(&unfinished, &path)?;
        }
        Ok(self
            .program
            .insert(shipped_program(path, program_hash()?.to_owned()))
            .clone())
    }

    fn has_running_job(&self, folder: &str) -> bool {
        let entries = self.fs.list(folder).unwrap_or_default();
        let mut records = entries.iter().filter(|it| it.path.ends_with(RECORD_SUFFIX));
        records.any(|record| !matches!(self.running_job(&record.path), Ok(None)))
    }

    /// For a driver that has ended well.
    pub fn remove_all(&mut self) {
        if self.folder.owner == Owner::Program && self.folder.has_predecessor {
            for other in self.folder.others().unwrap_or_default() {
                if let Ok(Some(claim)) = Claim::take(&self.fs, &other)
                    && !self.has_running_job(&other)
                {
                    self.folder.remove(claim);
                }
            }
        }
        self.folder.remove_own();
    }

    /// For one that has ended well, but leaves jobs running. A rerun must not take its outputs for
    /// those of an unfinished run.
    pub fn forget_real_outputs(&self) {
        for output in &self.written {
            if !is_within(output, &self.own_folder()) {
                let _ = self.fs.remove(&self.record_path(&self.key_of(output)));
            }
        }
    }
}
