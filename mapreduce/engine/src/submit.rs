//! Submitting a job: checks, splits, staging.

use std::path::Path;
use std::sync::Arc;

use sengi_base::settings::{self, Configure};
use sengi_base::{Context, error, linux, parallel};
use sengi_dfs::{self, Copier, Internals, join};
use sengi_dfs::{FileSystem, JobHandle, Settings};
use sengi_proto::jobs::shipped_file::Role;
use sengi_proto::jobs::{
    JobSpec, KillJobRequest, NewJobRequest, ShippedFile, SplitMeta, SplitMetaList, SubmitJobRequest,
};
use sengi_proto::{InodeId, JobId};

use crate::formats::output_codec;
use crate::side_files::{self, SideFile};
use crate::stage::{Loader, RawSplit, Stage};
use crate::{Planner, Request, Result, Split};
use sengi_spec::{MAP_LIMIT, SPEC_LIMIT, Staging, TEMPORARY};

impl Request {
    /// Checks the job and cuts its input into splits. This changes nothing.
    pub(crate) fn plan(self, fs: &FileSystem, defaults: &Settings) -> Result<Plan> {
        self.plan_with(fs, defaults, |stage, planner| stage.splits(planner))
    }

    pub(crate) fn plan_with(
        self,
        fs: &FileSystem,
        defaults: &Settings,
        make_splits: impl FnOnce(&dyn Stage, &Planner) -> Result<Vec<Split<RawSplit>>>,
    ) -> Result<Plan> {
        let (settings, output) = (self.settings.over(defaults), fs.resolve(&self.output)?);
        check_output_is_free(fs, &output)?;
        output_codec(&settings)?;
        side_files::check_all(&self.side_files, fs)?;
        let mut splits = make_splits(
            &*self.stage,
            &Planner {
                fs,
                settings: &settings,
                paths: &self.inputs,
            },
        )?;
        if splits.len() > MAP_LIMIT {
            return Err(error!(
                InvalidInput,
                "the input makes {} splits, and the limit is {MAP_LIMIT}",
                splits.len()
            )
            .into());
        }
        splits.sort_by_key(|split| std::cmp::Reverse(split.length));
        let spec = JobSpec {
            name: settings
                .get(&settings::JOB_NAME)
                .unwrap_or_else(|| self.stage.name().to_owned()),
            stage: self.stage.name().to_owned(),
            parameters: self.stage.parameters()?,
            settings: settings.values().clone(),
            maps: splits.len() as u32,
            reduces: settings.get(&settings::REDUCES),
            output,
            ..JobSpec::default()
        };
        if prost::Message::encoded_len(&spec) > SPEC_LIMIT {
            return Err(error!(
                InvalidInput,
                "a job's parameters and settings may take 16 MiB; put the rest in a file"
            )
            .into());
        }
        let (meta, descriptions) = Default::default();
        let (loader, side_files) = (self.stage.loader(), self.side_files);
        let mut plan = Plan {
            spec,
            meta,
            raw: Staging::raw_header(),
            descriptions,
            loader,
            side_files,
        };
        splits.into_iter().for_each(|split| plan.add(split));
        Ok(plan)
    }
}

pub(crate) fn check_output_is_free(fs: &FileSystem, output: &str) -> Result<()> {
    match fs.find(output)? {
        Some(_) => Err(error!(
            AlreadyExists,
            "Output directory {output} already exists; remove it or choose another"
        )
        .into()),
        None => Ok(()),
    }
}

pub(crate) struct Plan {
    pub spec: JobSpec,
    pub meta: SplitMetaList,
    raw: Vec<u8>,
    /// Each raw split in words.
    pub descriptions: Vec<String>,
    pub loader: Loader,
    pub side_files: Vec<SideFile>,
}

impl Plan {
    fn add(
        &mut self,
        Split {
            raw,
            length,
            places,
        }: Split<RawSplit>,
    ) {
        let (hosts, racks) = places.into_iter().unzip();
        let (raw_offset, raw_length) = (self.raw.len() as u64, raw.bytes.len() as u64);
        self.meta.splits.push(SplitMeta {
            length,
            hosts,
            racks,
            raw_offset,
            raw_length,
            identity: None,
        });
        self.raw.extend(raw.bytes);
        self.descriptions.push(raw.description);
    }

    pub fn raw_split(&self, index: usize) -> &[u8] {
        let SplitMeta {
            raw_offset,
            raw_length,
            ..
        } = self.meta.splits[index];
        &self.raw[raw_offset as usize..][..raw_length as usize]
    }

    /// Unless the job is given a program, here or among its files, TaskTrackers run it with their own executable.
    /// `announce` hears the ids of the job and of its output folder before the job can run.
    pub fn submit(
        mut self,
        fs: &FileSystem,
        ships_program: bool,
        announce: impl FnOnce(JobId, InodeId) -> Result<()>,
    ) -> Result<JobHandle> {
        let jobtracker = sengi_dfs::JobTracker::of(fs)?;
        let new = jobtracker.call(NewJobRequest {})?;
        let staging = Staging { path: new.staging };
        let staged = self.stage(&for_staging(fs)?, &staging, ships_program);
        let staged = staged.and_then(|()| announce(new.job, self.spec.output_inode));
        // That deletes the staging folder.
        staged.inspect_err(|_| {
            drop(
                jobtracker
                    .connection()
                    .call(KillJobRequest { job: new.job }),
            )
        })?;
        jobtracker.call(SubmitJobRequest { job: new.job })?;
        Ok(sengi_dfs::job_handle(Arc::new(jobtracker), new.job))
    }

    fn stage(&mut self, fs: &FileSystem, staging: &Staging, ships_program: bool) -> Result<()> {
        self.spec.output_inode = InodeId(fs.create_dir(&staging.output())?.id);
        if ships_program {
            self.spec
                .files
                .push(upload_program(fs, join(&staging.path, "program"))?);
        }
        let shipped = parallel::map(
            self.side_files.iter().enumerate().collect(),
            4,
            |(number, file)| ship(fs, file, &join(&staging.path, &format!("file-{number}-"))),
        );
        self.spec
            .files
            .extend(shipped.into_iter().collect::<Result<Vec<_>>>()?);
        let (spec, meta, raw) = (
            || staging.write_spec(fs, &self.spec),
            || staging.write_meta(fs, &self.meta),
            || staging.write_raw(fs, &self.raw),
        );
        let temporary = || fs.create_dir(&join(&staging.output(), TEMPORARY)).map(drop);
        let steps: Vec<&(dyn Fn() -> sengi_base::Result<()> + Sync)> =
            vec![&spec, &meta, &raw, &temporary];
        Ok(parallel::map(steps, 4, |step| step())
            .into_iter()
            .collect::<sengi_base::Result<()>>()?)
    }
}

/// A job's own block size and replication are for its output.
pub(crate) fn for_staging(fs: &FileSystem) -> Result<FileSystem> {
    let (cluster, mut settings) = (fs.cluster()?, Settings::default());
    settings.set(settings::BLOCK_SIZE.name, "128m")?;
    settings.set(
        settings::REPLICATION.name,
        cluster.settings().get(&settings::REPLICATION).max(3),
    )?;
    Ok(cluster.with_settings(&settings).into())
}

pub(crate) fn upload_program(fs: &FileSystem, path: String) -> Result<ShippedFile> {
    let fingerprint = upload(fs, linux::own_executable(), &path)?;
    Ok(ShippedFile {
        role: Role::Program.into(),
        path,
        link: "program".to_owned(),
        fingerprint,
    })
}

/// A file that is on the cluster already is used where it lies.
fn ship(fs: &FileSystem, file: &SideFile, prefix: &str) -> Result<ShippedFile> {
    let holder = file.holder(fs)?;
    let source = holder.status(&file.source)?;
    let (mut path, mut fingerprint) = (format!("{prefix}{}", source.name()), String::new());
    if holder.cluster().is_ok() {
        path = source.path;
    } else if source.is_directory {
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

pub(crate) fn copy_and_hash(local: &Path, target: &mut dyn std::io::Write) -> Result<String> {
    let mut source = std::io::BufReader::with_capacity(
        1 << 20,
        std::fs::File::open(local).context(local.display())?,
    );
    let mut digest = blake3::Hasher::new();
    sengi_dfs::pour(&mut source, target, |bytes| _ = digest.update(bytes))
        .context(local.display())?;
    Ok(digest.finalize().to_string())
}
