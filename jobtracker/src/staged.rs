//! Reading and checking what a client has staged.
//!
//! The files are the user's, who may have written them by hand and may change them at any time. So
//! they are read with the user's rights alone, and checked each time.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::time::Duration;

use sengi_base::settings::{CLIENT_WAIT, MAX_REDUCES};
use sengi_base::text::{abridge, check_name};
use sengi_base::{Context, ErrorKind, Result, Settings, clock, fail, tolerating};
use sengi_dfs::{Cluster, FileStatus, FileSystem, Internals, by_inode, join, parent};
use sengi_net::rpc::Connection;
use sengi_proto::fs::CheckAccessRequest;
use sengi_proto::jobs::shipped_file::Role;
use sengi_proto::jobs::{JobKind, JobSpec, SplitMeta};
use sengi_proto::{JobId, STAGING_ROOT};
use sengi_spec::graph::WORKER_LIMIT;
use sengi_spec::{MAP_LIMIT, Staging, TEMPORARY, check_link};

use crate::job::Submission;
use crate::recovery::StagedFiles;

/// How long a client may take between asking for a job id and submitting the job.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 3600);
/// Every listing of jobs holds each job's name and output path.
const TEXT_LIMIT: usize = 32 << 10;
/// The most nodes and racks that one job may name.
const NAME_LIMIT: usize = 50_000;
const WRITE_ACCESS: u32 = 2;

pub struct StagingArea {
    namenode: Connection,
    /// Made on first use, since the NameNode may start later.
    superuser: OnceLock<FileSystem>,
}

impl StagingArea {
    pub fn new(namenode: Connection) -> Self {
        Self {
            namenode,
            superuser: OnceLock::new(),
        }
    }

    /// It does not wait out an outage. Whoever needs it tries again.
    fn as_superuser(&self) -> Result<&FileSystem> {
        if let Some(fs) = self.superuser.get() {
            return Ok(fs);
        }
        let mut settings = Settings::default();
        settings.set(CLIENT_WAIT.name, 0)?;
        let fs = Cluster::over(self.namenode.clone(), &settings)?.into();
        Ok(self.superuser.get_or_init(|| fs))
    }

    pub fn as_user(&self, user: &str) -> Result<FileSystem> {
        let cluster = self.as_superuser()?.cluster()?;
        Ok(cluster.as_caller(|namenode| namenode.as_user(user)).into())
    }

    pub fn check_owner(&self, id: JobId, user: &str) -> Result<()> {
        if self.as_superuser()?.status(&Staging::of(id).path)?.owner != user {
            fail!(
                PermissionDenied,
                "Permission denied: {id} was not staged by {user}"
            );
        }
        Ok(())
    }

    /// Reads a job that its user has just submitted.
    pub fn read_new(&self, id: JobId, user: &str) -> Result<Submission> {
        self.check_owner(id, user)?;
        let spec = self.read_spec(id, user)?;
        let splits = self.read_splits(id, user, &spec)?;
        self.hand_down_to_output(id, user, &spec)?;
        Ok(Submission {
            id,
            user: user.to_owned(),
            spec,
            splits,
            earlier_runs: 0,
        })
    }

    /// The output folder is made in the staging folder, but gets the group and the default ACL of the
    /// folder that it moves to. Only the superuser can give any group, so this gives no more than the user
    /// would get by making a folder there.
    fn hand_down_to_output(&self, id: JobId, user: &str, spec: &JobSpec) -> Result<()> {
        let output = self.as_superuser()?.status(&Staging::of(id).output())?;
        if output.id != spec.output_inode.0 || output.owner != user || !output.is_directory {
            fail!(
                InvalidInput,
                "{id}: its output folder is not the one in its staging folder"
            );
        }
        let as_user = self.as_user(user)?;
        let mut path = parent(&spec.output);
        let destination = loop {
            match as_user.find(path) {
                Ok(Some(found)) => break found,
                Ok(None) => path = parent(path),
                // The setup task meets the same refusal, and reports it.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
                Err(error) => return Err(error),
            }
        };
        let hands_down = destination.group != output.group || destination.has_acl;
        if !hands_down || !destination.is_directory {
            return Ok(());
        }
        let request = CheckAccessRequest {
            path: by_inode(destination.id),
            access: WRITE_ACCESS,
        };
        match as_user.cluster()?.namenode().call(request) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
            checked => checked?,
        };
        let temporary = self
            .as_superuser()?
            .status(&join(&by_inode(output.id), TEMPORARY))?;
        let acl = inherited_acl(&as_user, &destination)?;
        for folder in [output, temporary] {
            if folder.owner == user {
                if !acl.is_empty() {
                    as_user.set_acl(&by_inode(folder.id), &acl)?;
                }
                self.as_superuser()?.set_owner(
                    &by_inode(folder.id),
                    None,
                    Some(&destination.group),
                )?;
            }
        }
        Ok(())
    }

    /// The jobs whose staging folders have not changed for a long time.
    pub fn stale_folders(&self) -> Result<Vec<JobId>> {
        let now_ms = clock::wall_ms();
        let mut stale = Vec::new();
        for folder in tolerating(ErrorKind::NotFound, self.as_superuser()?.list(STAGING_ROOT))? {
            let age = Duration::from_millis(now_ms.saturating_sub(folder.modified_ms));
            if age > ABANDONED_AFTER
                && let Ok(job) = folder.name().parse::<JobId>()
            {
                stale.push(job);
            }
        }
        Ok(stale)
    }
}

impl StagedFiles for StagingArea {
    fn read_spec(&self, id: JobId, user: &str) -> Result<JobSpec> {
        let spec = Staging::of(id).read_spec(&self.as_user(user)?)?;
        check_spec(&spec).context(id)?;
        Ok(spec)
    }

    fn read_splits(&self, id: JobId, user: &str, spec: &JobSpec) -> Result<Vec<SplitMeta>> {
        let splits = Staging::of(id).read_meta(&self.as_user(user)?, spec.maps)?;
        check_places(&splits).context(id)?;
        Ok(splits)
    }
}

/// The ACL that a new folder in this one starts with. It is empty if there are no default entries.
fn inherited_acl(fs: &FileSystem, folder: &FileStatus) -> Result<String> {
    if !folder.has_acl {
        return Ok(String::new());
    }
    let mut entries = Vec::new();
    let acl = fs.acl(&by_inode(folder.id))?;
    for entry in acl.split(',') {
        if let Some(access_entry) = entry.strip_prefix("default:") {
            entries.extend([access_entry, entry]);
        }
    }
    Ok(entries.join(","))
}

fn check_spec(spec: &JobSpec) -> Result<()> {
    if spec.maps as usize > MAP_LIMIT || spec.reduces > MAX_REDUCES {
        fail!(
            InvalidInput,
            "a job has at most {MAP_LIMIT} maps and {MAX_REDUCES} reducers"
        );
    }
    let fits_its_kind = match spec.kind() {
        JobKind::MapReduce | JobKind::Java => true,
        JobKind::Graph => spec.maps <= WORKER_LIMIT && spec.reduces == 0,
        JobKind::Driver => spec.maps == 0 && spec.reduces == 0,
    };
    if !fits_its_kind {
        fail!(InvalidInput, "it has more tasks than a job of its kind can");
    }
    if spec
        .pipeline
        .as_ref()
        .is_some_and(|pipeline| pipeline.after.len() > sengi_spec::PREDECESSOR_LIMIT)
    {
        fail!(InvalidInput, "it names too many jobs that come before it");
    }
    let texts = [&spec.name, &spec.stage, &spec.output];
    if texts.iter().any(|text| text.len() > TEXT_LIMIT) {
        fail!(
            InvalidInput,
            "a job's name and its output path have at most {TEXT_LIMIT} bytes each"
        );
    }
    // A URI would have a daemon connect to a host of the user's choice.
    let shipped = spec.files.iter().map(|file| &file.path);
    for path in shipped.chain([&spec.output]) {
        if !path.starts_with('/') {
            fail!(
                InvalidInput,
                "{:?} is not an absolute path",
                abridge(path, 200)
            );
        }
    }
    let mut settings = Settings::default();
    for (name, value) in &spec.settings {
        settings.set(name, value)?;
    }
    let mut links = HashSet::new();
    for file in &spec.files {
        check_link(&file.link)?;
        let is_program = file.role() == Role::Program;
        if !links.insert((is_program, &file.link)) {
            fail!(
                InvalidInput,
                "two shipped files are both called {:?}",
                file.link
            );
        }
    }
    Ok(())
}

fn check_places(splits: &[SplitMeta]) -> Result<()> {
    let mut names = HashSet::new();
    for name in splits
        .iter()
        .flat_map(|split| split.hosts.iter().chain(&split.racks))
    {
        if names.insert(name) {
            check_name("node or rack", name)?;
        }
        if names.len() > NAME_LIMIT {
            fail!(
                InvalidInput,
                "its splits name more than {NAME_LIMIT} nodes and racks"
            );
        }
    }
    Ok(())
}
