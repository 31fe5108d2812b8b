//! The JobTracker's lease, and the record of each job that is not over.
//!
//! Only one JobTracker may act on jobs. It takes a lease here before it does anything, and renews it for as long as it
//! runs. Each lease has a higher epoch than the last, and every request names the epoch that it is made under. So a
//! JobTracker that has been replaced, and does not know it yet, can accept, decide and end nothing.
//!
//! A job is live from when the JobTracker has checked it until its end:
//!
//! ```text
//! staging folder made -> accepted -> verdict recorded -> ended
//!                           |               |              ^
//!                           +--> revoked <--+              |
//!                                   +----------------------+
//! ```
//!
//! The record is what makes the job's tokens hold, and what tells the next JobTracker which jobs there are. Nothing
//! that a user can write stands for either. Nothing is published or removed before the verdict is recorded, so whoever
//! finishes a job does it in the same way.

use std::time::Duration;

use sengi_base::text::check_name;
use sengi_base::{Result, error, fail};
use sengi_proto::fs::Done;
use sengi_proto::live_jobs::{self as wire, Storage};
use sengi_proto::{InodeId, JobId, STAGING_ROOT};

use super::{Core, SubtreeCheck, User};
use crate::namespace::{Attributes, Edit, JobTrackerLease, LiveJob, LiveJobs, Ownership, ROOT};

/// What a JobTracker of format version 1 left in a staging folder each time that it took the job up.
const RUN_MARK: &str = "accepted-";
const STAGING_ROOT_MODE: u16 = 0o755;
/// All their records go to a new JobTracker in one message.
const LIVE_JOB_LIMIT: usize = 10_000;

/// What this run of the NameNode has seen of the lease's holder.
#[derive(Default)]
pub struct Presence {
    last_heard: Duration,
    /// It has called, and its latest call has not been cut.
    is_connected: bool,
}

impl Core {
    /// Only edits that lead to no deletion are made here, so safe mode need not have ended.
    pub fn acquire_jobtracker_lease(
        &mut self,
        user: &User,
        request: wire::AcquireLeaseRequest,
    ) -> Result<wire::Lease> {
        self.check_superuser(user)?;
        if self.behind.is_some() {
            self.check_writable()?;
        }
        let mut start_ms = request.least_start_ms.max(self.now.wall_ms);
        match &self.namespace.live_jobs().lease {
            Some(lease) => {
                self.check_holder_is_gone(lease, &request)?;
                start_ms = start_ms.max(lease.start_ms.saturating_add(1));
            }
            None => self.adopt_marked_jobs()?,
        }
        if self.find(user, STAGING_ROOT).is_ok() {
            self.claim_staging_root(user)?;
        }
        let epoch = self.last_edit() + 1;
        tracing::info!(
            address = request.address,
            epoch,
            "a JobTracker has taken the lease"
        );
        let lease = JobTrackerLease {
            epoch,
            address: request.address,
            store: request.store,
            start_ms,
        };
        self.commit(Edit::GrantJobTrackerLease(lease));
        self.jobtracker = Presence {
            last_heard: self.now.uptime,
            is_connected: true,
        };
        let jobs = self
            .namespace
            .live_jobs()
            .jobs
            .iter()
            .map(|(&job, record)| wire::LiveJob {
                job,
                user: record.user.to_string(),
                outline: record.outline.clone(),
                earlier_runs: record.earlier_runs,
                verdict: record.verdict.clone(),
            });
        Ok(wire::Lease {
            epoch,
            start_ms,
            jobs: jobs.collect(),
            news: self.jobtracker_news(),
        })
    }

    /// The holder's own successor need not wait. Any other JobTracker lacks the job store, so it gives the holder as
    /// long to come back as a worker would get.
    fn check_holder_is_gone(
        &self,
        lease: &JobTrackerLease,
        claim: &wire::AcquireLeaseRequest,
    ) -> Result<()> {
        let has_its_port = claim.address == lease.address;
        let silence = self.now.uptime.saturating_sub(self.jobtracker.last_heard);
        let is_answering = self.jobtracker.is_connected
            && silence < 4 * sengi_base::clock::heartbeat_interval(self.rules.node_timeout);
        let has_its_store = claim.store == lease.store && !is_answering;
        let has_expired = silence >= self.rules.node_timeout;
        if !(has_its_port || has_its_store || has_expired) {
            fail!(Busy, "the JobTracker at {} holds the lease", lease.address);
        }
        Ok(())
    }

    /// Makes records for the jobs that format version 1 has accepted. Only the superuser's marks count.
    fn adopt_marked_jobs(&mut self) -> Result<()> {
        let Ok(root) = self.find(&self.superuser(), STAGING_ROOT) else {
            return Ok(());
        };
        let tree = self.namespace.tree();
        let mut edits = Vec::new();
        for (id, folder) in tree.entries(root) {
            let Ok(job) = folder.name.parse::<JobId>() else {
                continue;
            };
            let marks = tree.entries(id).filter(|(mark, entry)| {
                entry.name.starts_with(RUN_MARK) && self.is_superusers(*mark)
            });
            let Some(earlier_runs) = (marks.count() as u32).checked_sub(1) else {
                continue;
            };
            let user = tree.ownership(folder).owner.clone();
            let is_revoked = self
                .namespace
                .guard()
                .revoked_users
                .get(&user)
                .is_some_and(|&until| until > folder.modified_ms);
            if !self.namespace.live_jobs().jobs.contains_key(&job) {
                let record = LiveJob {
                    user,
                    outline: Vec::new(),
                    token: None,
                    earlier_runs,
                    verdict: None,
                    is_revoked,
                };
                edits.push(Edit::AcceptJob { job, record });
            }
        }
        for edit in edits {
            self.commit(edit);
        }
        Ok(())
    }

    fn superuser(&self) -> User {
        User {
            name: self.rules.superuser.clone(),
            groups: Default::default(),
            call: None,
        }
    }

    fn is_superusers(&self, id: InodeId) -> bool {
        let tree = self.namespace.tree();
        tree.get(id)
            .is_ok_and(|inode| tree.ownership(inode).owner == self.rules.superuser)
    }

    /// Sees to it that the staging root is a folder that only the superuser can change, whoever has made it.
    fn claim_staging_root(&mut self, user: &User) -> Result<InodeId> {
        if let Ok(found) = self.find(user, STAGING_ROOT) {
            // A user who has made it may have put folders there under the ids of jobs to come.
            let is_planted =
                !self.is_superusers(found) && self.namespace.live_jobs().jobs.is_empty();
            if is_planted || !self.namespace.tree().is_folder(found) {
                self.set_aside(found)?;
            }
        }
        let superuser = self.superuser();
        let target = self.resolve(&superuser, STAGING_ROOT)?;
        self.check_creatable(&superuser, &target, target.missing.len(), true)?;
        let root =
            self.make_folders(&superuser, &target, target.missing.len(), STAGING_ROOT_MODE)?;
        let inode = self.namespace.tree().get(root)?;
        let ownership = self.namespace.tree().ownership(inode);
        if ownership.owner != superuser.name || inode.mode != STAGING_ROOT_MODE {
            let ownership = Some(Ownership {
                owner: superuser.name.into(),
                group: ownership.group.clone(),
            });
            let attributes = Attributes {
                ownership,
                mode: Some(STAGING_ROOT_MODE),
                ..Attributes::default()
            };
            self.commit(Edit::SetAttributes {
                inode: root,
                attributes,
            });
        }
        Ok(root)
    }

    fn check_epoch(&self, user: &User, epoch: u64) -> Result<()> {
        self.check_superuser(user)?;
        match &self.namespace.live_jobs().lease {
            Some(lease) if lease.epoch == epoch => Ok(()),
            Some(lease) => fail!(
                LeaseLost,
                "the JobTracker at {} has taken the lease",
                lease.address
            ),
            None => fail!(
                LeaseLost,
                "the NameNode has no record of this JobTracker's lease"
            ),
        }
    }

    pub fn renew_jobtracker_lease(&mut self, user: &User, epoch: u64) -> Result<wire::News> {
        self.check_epoch(user, epoch)?;
        self.jobtracker = Presence {
            last_heard: self.now.uptime,
            is_connected: true,
        };
        Ok(self.jobtracker_news())
    }

    /// The call that renews the lease is cut when the JobTracker's process dies.
    pub fn note_jobtracker_cut(&mut self, epoch: u64) {
        if self
            .namespace
            .live_jobs()
            .lease
            .as_ref()
            .is_some_and(|lease| lease.epoch == epoch)
        {
            self.jobtracker.is_connected = false;
        }
    }

    pub fn storage(&self) -> Storage {
        if self.safe_mode().is_some() {
            Storage::Unavailable
        } else if self.nodes.iter().any(|node| self.is_responsive(node)) {
            Storage::Available
        } else {
            Storage::NoDataNodes
        }
    }

    fn jobtracker_news(&self) -> wire::News {
        let revoked = self
            .namespace
            .live_jobs()
            .jobs
            .iter()
            .filter(|(_, record)| record.is_revoked);
        wire::News {
            storage: self.storage().into(),
            revoked: revoked.map(|(&job, _)| job).collect(),
        }
    }

    /// Makes a folder that only the job's user can enter.
    pub fn make_staging_folder(
        &mut self,
        user: &User,
        request: wire::MakeStagingFolderRequest,
    ) -> Result<Done> {
        self.check_epoch(user, request.epoch)?;
        check_name("user", &request.user)?;
        self.at_most_once(user, |core| {
            let root = core.claim_staging_root(user)?;
            let name = request.job.to_string();
            if core.namespace.tree().child(root, &name).is_some() {
                fail!(AlreadyExists, "{STAGING_ROOT}/{name}: File exists");
            }
            core.commit(Edit::MakeDirectory(core.new_inode(
                root,
                &name,
                &request.user,
                0o700,
            )?));
            Ok(())
        })
    }

    pub fn accept_job(&mut self, user: &User, request: wire::AcceptJobRequest) -> Result<Done> {
        let wire::AcceptJobRequest {
            epoch,
            job,
            user: owner,
            outline,
            submitter,
        } = request;
        self.check_epoch(user, epoch)?;
        self.at_most_once(user, |core| {
            // The JobTracker has taken a while to read the job since it saw the token.
            if let Some(submitter) = submitter {
                core.check_not_revoked(&owner, submitter.token, submitter.issued_ms)?;
            }
            // The folder goes when the job ends, so a job that has ended cannot be accepted again.
            core.find(user, &format!("{STAGING_ROOT}/{job}"))?;
            let LiveJobs { lease, jobs } = core.namespace.live_jobs();
            let is_issued = lease
                .as_ref()
                .is_some_and(|lease| job.start_ms <= lease.start_ms);
            if !is_issued || !core.is_superusers(core.find(user, STAGING_ROOT)?) {
                fail!(
                    PermissionDenied,
                    "Permission denied: no JobTracker has made the staging folder of {job}"
                );
            }
            if jobs.len() >= LIVE_JOB_LIMIT {
                fail!(
                    Busy,
                    "the cluster has {LIVE_JOB_LIMIT} unfinished jobs, and takes no more"
                );
            }
            if !core.namespace.live_jobs().jobs.contains_key(&job) {
                let token = submitter.map(|submitter| submitter.token);
                let record = LiveJob {
                    user: owner.into(),
                    outline,
                    token,
                    earlier_runs: 0,
                    verdict: None,
                    is_revoked: false,
                };
                core.commit(Edit::AcceptJob { job, record });
            }
            Ok(())
        })
    }

    pub fn record_verdict(
        &mut self,
        user: &User,
        request: wire::RecordVerdictRequest,
    ) -> Result<wire::RecordedVerdict> {
        let wire::RecordVerdictRequest {
            epoch,
            job,
            verdict,
        } = request;
        self.check_epoch(user, epoch)?;
        let record = self
            .namespace
            .live_jobs()
            .jobs
            .get(&job)
            .ok_or_else(|| error!(NotFound, "{job} has ended"))?;
        let is_revoked = record.is_revoked;
        if !is_revoked {
            self.at_most_once(user, |core| {
                core.commit(Edit::RecordVerdict { job, verdict });
                Ok(())
            })?;
        }
        Ok(wire::RecordedVerdict { is_revoked })
    }

    /// The record goes first, so that nothing which a user does to the folder keeps the job's tokens alive.
    pub fn end_job(
        &mut self,
        user: &User,
        request: &wire::EndJobRequest,
        check: &mut SubtreeCheck,
    ) -> Result<Option<Done>> {
        let &wire::EndJobRequest {
            epoch,
            job,
            was_accepted,
        } = request;
        self.check_epoch(user, epoch)?;
        self.check_writable()?;
        if self.namespace.live_jobs().jobs.contains_key(&job) {
            if !was_accepted {
                fail!(Unavailable, "{job} has only just been submitted");
            }
            self.commit(Edit::EndJob { job });
        }
        let Ok(folder) = self.find(user, &format!("{STAGING_ROOT}/{job}")) else {
            return Ok(Some(Done {}));
        };

        // A user may be able to move another's folder and not to empty it. The superuser must not do that for them.
        let tree = self.namespace.tree();
        let owner = &tree.ownership(tree.get(folder)?).owner;
        let is_checked = self.check_subtree(folder, check, |id, inode| {
            if inode.child_count() > 0 && tree.ownership(inode).owner != owner {
                fail!(PermissionDenied, "{} is another user's", tree.path(id));
            }
            Ok(())
        });
        match is_checked {
            Ok(false) => return Ok(None),
            Ok(true) => self.remove(folder)?,
            Err(error) => {
                tracing::warn!(%job, "its staging folder is renamed and not deleted: {:?}", error.to_string());
                self.set_aside(folder)?;
            }
        }
        Ok(Some(Done {}))
    }

    /// Frees a name, and loses nothing that was under it.
    fn set_aside(&mut self, inode: InodeId) -> Result<()> {
        let tree = self.namespace.tree();
        let parent = tree.parent(inode).unwrap_or(ROOT);
        let name = format!("{}.{:x}", tree.get(inode)?.name, self.random.u64(..)).into();
        self.commit(Edit::Rename {
            inode,
            parent,
            name,
            time_ms: self.now.wall_ms,
        });
        Ok(())
    }
}
