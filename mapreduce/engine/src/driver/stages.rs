//! The stages of a graph, named by what they are made from, so that a rerun skips those that have
//! finished.
//!
//! Each has a record beside the temporary outputs. A record that cannot be read counts as absent,
//! which costs only the stage's work.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::time::Duration;

use sengi_base::settings::Configure;
use sengi_base::{Context, clock, error, linux, parallel};
use sengi_dfs::{
    CreateOptions, FileSystem, Internals, JobHandle, JobState, JobStatus, Jobs, Settings, join,
};
use sengi_proto::{InodeId, JobId};
use serde::{Deserialize, Serialize};

use super::claims::Claims;
use super::options::Options;
use crate::formats::describe_tree;
use crate::submit::{check_output_is_free, copy_and_hash};
use crate::value::serialise;
use crate::{Request, Result};

/// How long the stages of a run that failed wait for the next.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

fn hash(bytes: impl AsRef<[u8]>) -> String {
    blake3::hash(bytes.as_ref()).to_hex()[..32].to_owned()
}

/// A stage: its output, and the hash of all that it is made from.
pub struct Ticket {
    output: String,
    hash: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    hash: String,
    /// The ids of the job that a cluster was given for it, and of that job's output folder.
    submitted: Option<(String, u64)>,
    /// The job, and a hash of its output's listing.
    finished: Option<(JobStatus, String)>,
}

/// What an earlier run has left of a stage.
pub enum Earlier {
    Nothing,
    Submitted(JobHandle),
    Finished(Box<JobStatus>),
}

pub struct Stages {
    fs: FileSystem,
    user: String,
    root: String,
    is_root_ready: bool,
    arguments: Vec<String>,
    program: Option<String>,
    /// Each has its real path once its job has been named.
    placeholders: HashMap<String, Option<String>>,
    /// What is deleted when the driver ends well.
    used: BTreeSet<String>,
    /// On a cluster a second driver joins the first one's jobs. A local one cannot, and needs
    /// folders of its own.
    needs_own_folders: bool,
    claims: Option<Claims>,
}

impl Stages {
    pub fn new(fs: &FileSystem, options: &Options) -> Self {
        let (user, temporary) = match fs.cluster() {
            Ok(cluster) => (cluster.namenode().user().to_owned(), "/tmp".to_owned()),
            Err(_) => (
                linux::account_name(),
                std::env::temp_dir().to_string_lossy().into_owned(),
            ),
        };
        let root = join(
            &temporary,
            &format!("sengi-stages-{}", user.replace('/', "_")),
        );
        let root = fs.resolve(&root).unwrap_or(root);
        Self {
            fs: fs.clone(),
            user,
            root,
            is_root_ready: false,
            arguments: options.arguments.clone(),
            program: None,
            placeholders: HashMap::new(),
            used: BTreeSet::new(),
            needs_own_folders: fs.cluster().is_err() && !options.explain,
            claims: None,
        }
    }

    pub fn new_placeholder(&mut self, name: &str) -> String {
        let name = name.replace(|letter: char| !letter.is_alphanumeric(), "-");
        let placeholder = join(
            &self.root,
            &format!("temporary-{}-{name}", self.placeholders.len()),
        );
        self.placeholders.insert(placeholder.clone(), None);
        placeholder
    }

    pub fn is_placeholder(&self, path: &str) -> bool {
        self.placeholders.contains_key(path)
    }

    /// The placeholder that a path starts with, and the rest.
    fn split<'a>(&self, path: &'a str) -> Option<(&'a str, &'a str)> {
        let name = path
            .strip_prefix(&self.root)?
            .strip_prefix('/')?
            .split('/')
            .next()?;
        let (start, rest) = path.split_at(self.root.len() + 1 + name.len());
        if self.is_placeholder(start) {
            Some((start, rest))
        } else {
            None
        }
    }

    /// Whether the job reads or writes a temporary path.
    pub fn is_involved(&self, request: &Request) -> bool {
        let sources = request.side_files.iter().map(|file| &file.source);
        request
            .inputs
            .iter()
            .flatten()
            .chain(sources)
            .chain([&request.output])
            .any(|path| self.split(path).is_some())
    }

    pub fn real_path(&self, path: &str) -> Result<String> {
        let Some((placeholder, rest)) = self.split(path) else {
            return Ok(path.to_owned());
        };
        match &self.placeholders[placeholder] {
            Some(real) => Ok(format!("{real}{rest}")),
            None => Err(error!(NotFound, "no job has written {placeholder}").into()),
        }
    }

    pub fn resolve_inputs(&self, request: &mut Request) -> Result<()> {
        for input in request.inputs.iter_mut().flatten() {
            *input = self.real_path(input)?;
        }
        for file in &mut request.side_files {
            if self.split(&file.source).is_some() {
                file.source = self.fs.uri(&self.real_path(&file.source)?)?;
            }
        }
        Ok(())
    }

    /// Hashes all that a job's output is made from.
    fn fingerprint(&mut self, request: &Request, defaults: &Settings) -> Result<String> {
        if self.program.is_none() {
            self.program = Some(copy_and_hash(
                linux::own_executable(),
                &mut std::io::sink(),
            )?);
        }
        let mut inputs = Vec::new();
        for paths in &request.inputs {
            let mut described = Vec::new();
            for path in paths {
                described.push((path, describe_tree(&self.fs, path)?));
            }
            inputs.push(described);
        }
        let mut files = Vec::new();
        for file in &request.side_files {
            let holder = file.holder(&self.fs)?;
            files.push((&file.link, describe_tree(&holder, &file.source)?));
        }
        let settings = request.settings.over(defaults);
        let job = (
            request.stage.name(),
            hash(request.stage.parameters()?),
            settings.values(),
        );
        let everything = (&self.program, &self.arguments, job, inputs, files);
        Ok(hash(serialise(&everything)?))
    }

    /// Gives a request its real paths.
    pub fn name(&mut self, request: &mut Request, defaults: &Settings) -> Result<Ticket> {
        self.resolve_inputs(request)?;
        let mut hash = self.fingerprint(request, defaults)?;
        if self.is_placeholder(&request.output) {
            // Twins within one run get outputs of their own.
            while self
                .placeholders
                .values()
                .flatten()
                .any(|real| real.ends_with(&hash))
            {
                hash = self::hash(hash);
            }
            let folder = self.claim(join(&self.root, &hash))?;
            let placeholder = std::mem::replace(&mut request.output, folder);
            self.placeholders
                .insert(placeholder, Some(request.output.clone()));
            self.used.insert(request.output.clone());
        }
        let output = self.fs.resolve(&request.output)?;
        self.used.insert(self.record_path(&output));
        Ok(Ticket { output, hash })
    }

    /// The folder that this driver uses for a stage that belongs in `wanted`.
    fn claim(&mut self, wanted: String) -> Result<String> {
        if !self.needs_own_folders {
            return Ok(wanted);
        }
        self.prepare_root()?;
        let claims = match self.claims.take() {
            Some(claims) => claims,
            None => Claims::new(&self.root).context(&self.root)?,
        };
        let claims = self.claims.insert(claims);
        Ok(claims.claim(&wanted).context(&self.root)?)
    }

    fn record_path(&self, output: &str) -> String {
        join(&self.root, &format!("{}.json", hash(output)))
    }

    /// Makes the folder, or checks that it is this user's, and clears out what old runs have left.
    fn prepare_root(&mut self) -> Result<()> {
        let root = self.fs.create_dir_all(&self.root)?;
        if root.owner != self.user {
            return Err(error!(
                PermissionDenied,
                "{} belongs to {}; remove it", self.root, root.owner
            )
            .into());
        }
        if root.mode != 0o700 {
            self.fs.set_mode(&self.root, 0o700)?;
        }
        if !self.is_root_ready {
            self.is_root_ready = true;
            let oldest = clock::wall_ms().saturating_sub(KEPT_FOR.as_millis() as u64);
            for entry in self.fs.list(&self.root)? {
                if entry.modified_ms < oldest {
                    let _ = self.fs.remove_all(&entry.path);
                }
            }
        }
        Ok(())
    }

    /// A new path for a file that is needed only while the driver runs.
    pub fn scratch_path(&mut self) -> Result<String> {
        self.prepare_root()?;
        let path = join(&self.root, &format!("scratch-{:016x}", fastrand::u64(..)));
        self.used.insert(path.clone());
        Ok(path)
    }

    fn read_record(&self, output: &str) -> Option<Record> {
        let bytes = self.fs.read(&self.record_path(output)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// Whether a run that did not end well had started to write this output.
    pub fn knows(&self, output: &str) -> bool {
        self.read_record(output).is_some()
    }

    pub fn look_up(&mut self, ticket: &Ticket) -> Result<Earlier> {
        self.prepare_root()?;
        let found = self.fs.find(&ticket.output)?;
        let exists = found.is_some();
        match self
            .read_record(&ticket.output)
            .filter(|record| record.hash == ticket.hash)
        {
            Some(Record {
                finished: Some((status, listing)),
                ..
            }) if exists && listing == hash(describe_tree(&self.fs, &ticket.output)?) => {
                return Ok(Earlier::Finished(Box::new(status)));
            }
            // A cluster goes on with a job whose driver has died.
            Some(Record {
                submitted: Some((id, output)),
                ..
            }) => {
                let jobs = Jobs::of(&self.fs)?;
                let known = jobs.list()?.into_iter().find(|job| job.id == id);
                let is_its_own = found.is_some_and(|found| found.id == output);
                if known.is_some_and(|job| {
                    !job.is_finished() || (is_its_own && job.state == JobState::Succeeded)
                }) {
                    return Ok(Earlier::Submitted(jobs.get(&id)?));
                }
            }
            _ => {}
        }
        if exists && self.used.contains(&ticket.output) {
            self.fs.remove_all(&ticket.output)?;
        }
        check_output_is_free(&self.fs, &ticket.output)?;
        Ok(Earlier::Nothing)
    }

    pub fn record_start(&self, ticket: &Ticket, job: Option<(JobId, InodeId)>) -> Result<()> {
        let submitted = job.map(|(job, output)| (job.to_string(), output.0));
        self.write_record(
            ticket,
            Record {
                hash: ticket.hash.clone(),
                submitted,
                finished: None,
            },
        )
    }

    pub fn record_end(&self, ticket: &Ticket, status: &JobStatus) -> Result<()> {
        let listing = hash(describe_tree(&self.fs, &ticket.output)?);
        let finished = Some((status.clone(), listing));
        self.write_record(
            ticket,
            Record {
                hash: ticket.hash.clone(),
                submitted: None,
                finished,
            },
        )
    }

    fn write_record(&self, ticket: &Ticket, record: Record) -> Result<()> {
        // The record before it stays until this one is whole.
        let path = self.record_path(&ticket.output);
        let unfinished = format!("{path}.new");
        let mut file = self
            .fs
            .create_with(&unfinished, &CreateOptions::default().overwrite(true))?;
        file.write_all(&serde_json::to_vec(&record)?)?;
        file.close()?;
        Ok(self.fs.rename_over(&unfinished, &path)?)
    }

    pub fn remove_all(&mut self) {
        if self.is_root_ready {
            parallel::map(self.used.iter().collect(), 8, |path| {
                self.fs.remove_all(path)
            });
        }
    }
}
