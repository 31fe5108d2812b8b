//! Submitting a job. A [`Plan`] checks it and cuts its input into splits, which changes nothing. It
//! is then either run locally, or written to a staging folder and handed to the JobTracker by its
//! id.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;
use std::sync::Arc;

use prost::Message;
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, ErrorKind, error, linux, parallel};
use sengi_dfs::{
    Copier, FileSystem, Internals, JobHandle, JobTracker, Settings, is_within, job_handle, join,
    pour,
};
use sengi_proto::jobs::shipped_file::Role;
use sengi_proto::jobs::{
    GetJobRequest, JobKind, JobSpec, KillJobRequest, NewJobReply, NewJobRequest, ShippedFile,
    SplitMeta, SplitMetaList, SubmitJobRequest,
};
use sengi_proto::{InodeId, JobId};
use sengi_spec::{MAP_LIMIT, SPEC_LIMIT, Staging, TEMPORARY};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::formats::output_codec;
use crate::side_files::{self, SideFile};
use crate::stage::{Loader, RawSplit, Stage};
use crate::{Planner, Request, Result, Split, detached};

/// How many of a job's files are written at once.
const PARALLEL_UPLOADS: usize = 4;

/// A job that has been checked and has its splits.
pub(crate) struct Plan {
    pub spec: JobSpec,
    pub meta: SplitMetaList,
    /// The content of `job.split`.
    raw: Vec<u8>,
    /// Each raw split in words.
    pub descriptions: Vec<String>,
    pub loader: Loader,
    pub side_files: Vec<SideFile>,
}

/// A plan on its way to another process of the same program.
#[derive(Serialize, Deserialize)]
pub struct PortablePlan {
    spec: ByteBuf,
    meta: ByteBuf,
    raw: ByteBuf,
    /// The source and the link of each. Archives have no place here.
    side_files: Vec<(String, String)>,
}

impl Plan {
    /// Its side files must all be on the cluster.
    pub fn into_portable(self, fs: &FileSystem) -> Result<PortablePlan> {
        let mut side_files = Vec::new();
        for file in self.side_files {
            // The other process may know the master by another name.
            let source = format!("hdfs://{}", fs.resolve(&file.source)?);
            side_files.push((source, file.link));
        }
        Ok(PortablePlan {
            spec: self.spec.encode_to_vec().into(),
            meta: self.meta.encode_to_vec().into(),
            raw: self.raw.into(),
            side_files,
        })
    }

    pub fn from_portable(portable: PortablePlan, loader: Loader) -> Result<Self> {
        let side_file = |(source, link)| SideFile {
            role: Role::File,
            source,
            link,
        };
        Ok(Self {
            spec: JobSpec::decode(&portable.spec[..])?,
            meta: SplitMetaList::decode(&portable.meta[..])?,
            raw: portable.raw.into_vec(),
            descriptions: Vec::new(),
            loader,
            side_files: portable.side_files.into_iter().map(side_file).collect(),
        })
    }

    pub fn new(request: Request, fs: &FileSystem, defaults: &Settings) -> Result<Self> {
        Self::with_splits(request, fs, defaults, |stage, planner| {
            stage.splits(planner)
        })
    }

    pub fn with_splits(
        request: Request,
        fs: &FileSystem,
        defaults: &Settings,
        make_splits: impl FnOnce(&dyn Stage, &Planner) -> Result<Vec<Split<RawSplit>>>,
    ) -> Result<Self> {
        let settings = request.settings.over(defaults);
        let output = fs.resolve(&request.output)?;
        let has_own_committer = request.stage.has_own_committer();
        if !has_own_committer {
            check_output(fs, &output, &settings)?;
        }
        if settings.get(&settings::OVERWRITE) {
            let side_files = request.side_files.iter().map(|file| &file.source);
            check_keeps_inputs(
                fs,
                &output,
                request.inputs.iter().flatten().chain(side_files),
            )?;
        }
        output_codec(&settings)?;
        request.stage.check(&settings)?;
        side_files::check_all(&request.side_files, fs)?;
        let planner = Planner {
            fs,
            settings: &settings,
            paths: &request.inputs,
        };
        let mut splits = make_splits(&*request.stage, &planner)?;
        if splits.len() > MAP_LIMIT {
            return Err(error!(
                InvalidInput,
                "the input makes {} splits, and the limit is {MAP_LIMIT}",
                splits.len()
            )
            .into());
        }
        splits.sort_by_key(|split| Reverse(split.length));
        let input_bytes = splits
            .iter()
            .fold(0, |sum, split| split.length.saturating_add(sum));
        let spec = JobSpec {
            name: settings
                .get(&settings::JOB_NAME)
                .unwrap_or_else(|| request.stage.name().to_owned()),
            stage: request.stage.name().to_owned(),
            parameters: request.stage.parameters()?,
            settings: settings.values().clone(),
            maps: splits.len() as u32,
            reduces: request.stage.reducers(&settings, input_bytes),
            output,
            program_fails_over: Some(true),
            kind: Some(request.stage.kind().into()),
            has_own_committer: has_own_committer.then_some(true),
            ..JobSpec::default()
        };
        if spec.encoded_len() > SPEC_LIMIT {
            return Err(error!(
                InvalidInput,
                "a job's parameters and settings may take 16 MiB; put the rest in a file"
            )
            .into());
        }
        let mut plan = Self {
            spec,
            meta: SplitMetaList::default(),
            raw: Staging::raw_header(),
            descriptions: Vec::new(),
            loader: request.stage.loader(),
            side_files: request.side_files,
        };
        for split in splits {
            plan.add(split);
        }
        Ok(plan)
    }

    fn add(&mut self, split: Split<RawSplit>) {
        let (hosts, racks) = split.places.into_iter().unzip();
        self.meta.splits.push(SplitMeta {
            length: split.length,
            hosts,
            racks,
            raw_offset: self.raw.len() as u64,
            raw_length: split.raw.bytes.len() as u64,
            identity: None,
        });
        self.raw.extend(split.raw.bytes);
        self.descriptions.push(split.raw.description);
    }

    pub fn raw_split(&self, index: usize) -> &[u8] {
        let SplitMeta {
            raw_offset,
            raw_length,
            ..
        } = self.meta.splits[index];
        &self.raw[raw_offset as usize..][..raw_length as usize]
    }

    /// Unless the job is given a program, here or among its files, TaskTrackers run it with their
    /// own executable. `announce` hears the ids of the job and of its output folder before the job
    /// can run.
    pub fn submit(
        self,
        fs: &FileSystem,
        ships_program: bool,
        announce: impl FnOnce(JobId, InodeId) -> Result<()>,
    ) -> Result<JobHandle> {
        let jobtracker = JobTracker::of(fs)?;
        let new = jobtracker.call(NewJobRequest {})?;
        let job = new.job;
        self.submit_as(fs, &jobtracker, new, ships_program, announce)?;
        Ok(job_handle(Arc::new(jobtracker), job))
    }

    /// As [`Self::submit`], for a job that has its id already.
    pub fn submit_as(
        mut self,
        fs: &FileSystem,
        jobtracker: &JobTracker,
        new: NewJobReply,
        ships_program: bool,
        announce: impl FnOnce(JobId, InodeId) -> Result<()>,
    ) -> Result<()> {
        let knows_job_kinds = new.knows_job_kinds();
        let staging = Staging { path: new.staging };
        let staged = if self.spec.kind() == JobKind::MapReduce || knows_job_kinds {
            self.stage(&for_staging(fs)?, &staging, ships_program)
        } else {
            Err(error!(
                Unsupported,
                "the cluster is too old for graphs, detached drivers and Java jobs; upgrade it"
            )
            .into())
        };
        let staged = staged.and_then(|()| announce(new.job, self.spec.output_inode));
        // Killing a job that has not been submitted deletes its staging folder.
        let abandon = || {
            drop(
                jobtracker
                    .connection()
                    .call(KillJobRequest { job: new.job }),
            )
        };
        if let Err(error) = staged {
            abandon();
            return Err(error);
        }
        let submitted = jobtracker.call(SubmitJobRequest {
            job: new.job,
            driver: detached::own_attempt(),
        });
        if let Err(error) = submitted {
            // After any other error, the job may be running.
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::PermissionDenied
            ) {
                abandon();
            }
            return Err(error.into());
        }
        self.warn_if_oversized(jobtracker, new.job);
        Ok(())
    }

    fn warn_if_oversized(&self, jobtracker: &JobTracker, job: JobId) {
        let resources = [
            settings::MAP_MEMORY_MB.name,
            settings::REDUCE_MEMORY_MB.name,
            settings::MAP_CORES.name,
            settings::REDUCE_CORES.name,
        ];
        if resources
            .iter()
            .any(|&name| self.spec.settings.contains_key(name))
            && let Ok(status) = jobtracker.call(GetJobRequest { job, wait_ms: 0 })
            && let Some(warning) = status.warning
        {
            tracing::warn!("{job}: {warning}");
        }
    }

    fn stage(&mut self, fs: &FileSystem, staging: &Staging, ships_program: bool) -> Result<()> {
        self.spec.output_inode = InodeId(fs.create_dir(&staging.output())?.id);
        if ships_program {
            self.spec
                .files
                .push(upload_program(fs, join(&staging.path, "program"))?);
        }
        let numbered = self.side_files.iter().enumerate().collect();
        let shipped = parallel::map(numbered, PARALLEL_UPLOADS, |(number, file)| {
            ship(fs, file, &join(&staging.path, &format!("file-{number}")))
        });
        for file in shipped {
            self.spec.files.push(file?);
        }
        let write_spec = || staging.write_spec(fs, &self.spec);
        let write_meta = || staging.write_meta(fs, &self.meta);
        let write_raw = || staging.write_raw(fs, &self.raw);
        let make_temporary = || fs.create_dir(&join(&staging.output(), TEMPORARY)).map(drop);
        let steps: Vec<&(dyn Fn() -> sengi_base::Result<()> + Sync)> =
            vec![&write_spec, &write_meta, &write_raw, &make_temporary];
        for outcome in parallel::map(steps, PARALLEL_UPLOADS, |step| step()) {
            outcome?;
        }
        Ok(())
    }
}

/// The output must be free, or be a folder that the job is to replace.
pub(crate) fn check_output(fs: &FileSystem, output: &str, settings: &Settings) -> Result<()> {
    let Some(existing) = fs.find(output)? else {
        return Ok(());
    };
    let refusal = if !settings.get(&settings::OVERWRITE) {
        error!(
            AlreadyExists,
            "Output directory {output} already exists; remove it or choose another, or pass --overwrite"
        )
    } else if !existing.is_directory {
        error!(
            NotADirectory,
            "{output} is a file, and only a folder is overwritten"
        )
    } else if is_within(&fs.resolve(".")?, output) {
        error!(
            InvalidInput,
            "{output} holds the working folder, so it is not overwritten"
        )
    } else {
        return Ok(());
    };
    Err(refusal.into())
}

/// A job may replace the very folder that it reads, but not one of which it reads only a part.
pub(crate) fn check_keeps_inputs<'a>(
    fs: &FileSystem,
    output: &str,
    inputs: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    if fs.find(output)?.is_none() {
        return Ok(());
    }
    for pattern in inputs {
        // An input that cannot be listed is refused with its splits.
        for input in fs.glob(pattern).unwrap_or_default() {
            if input.path != output && is_within(&input.path, output) {
                let input = input.path;
                return Err(error!(
                    InvalidInput,
                    "{output} holds the input {input}, so it is not overwritten"
                )
                .into());
            }
        }
    }
    Ok(())
}

/// A job's own block size and replication are for its output.
pub(crate) fn for_staging(fs: &FileSystem) -> Result<FileSystem> {
    let cluster = fs.cluster()?;
    let mut settings = Settings::default();
    settings.set(settings::BLOCK_SIZE.name, "128m")?;
    settings.set(
        settings::REPLICATION.name,
        cluster.settings().get(&settings::REPLICATION).max(3),
    )?;
    Ok(cluster.with_settings(&settings).into())
}

pub(crate) fn upload_program(fs: &FileSystem, path: String) -> Result<ShippedFile> {
    let fingerprint = upload(fs, linux::own_executable(), &path)?;
    Ok(shipped_program(path, fingerprint))
}

pub(crate) fn shipped_program(path: String, fingerprint: String) -> ShippedFile {
    ShippedFile {
        role: Role::Program.into(),
        path,
        link: "program".to_owned(),
        fingerprint,
    }
}

/// A file that is on the cluster already is used where it lies. Any other is copied into `folder`,
/// under its own name, by which Java jobs look for it.
fn ship(fs: &FileSystem, file: &SideFile, folder: &str) -> Result<ShippedFile> {
    let holder = file.holder(fs)?;
    let source = holder.status(&file.source)?;
    let mut path = join(folder, source.name());
    let mut fingerprint = String::new();
    if holder.cluster().is_ok() {
        path = source.path;
    } else if source.is_directory {
        fs.create_dir(folder)?;
        Copier {
            direct: true,
            ..Copier::new(&holder, fs)
        }
        .copy(source, &path)?;
    } else {
        fingerprint = upload(fs, Path::new(&source.path), &path)?;
    }
    Ok(ShippedFile {
        role: file.role.into(),
        path,
        link: file.link.clone(),
        fingerprint,
    })
}

/// Copies a local file, and returns the hash of its content.
fn upload(fs: &FileSystem, local: &Path, path: &str) -> Result<String> {
    let mut target = fs.create(path)?;
    let fingerprint = copy_and_hash(local, &mut target)?;
    target.close()?;
    Ok(fingerprint)
}

pub(crate) fn copy_and_hash(local: &Path, target: &mut dyn Write) -> Result<String> {
    let file = File::open(local).context(local.display())?;
    let mut source = BufReader::with_capacity(1 << 20, file);
    let mut digest = blake3::Hasher::new();
    pour(&mut source, target, |bytes| _ = digest.update(bytes)).context(local.display())?;
    Ok(digest.finalize().to_string())
}
