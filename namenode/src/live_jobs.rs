//! The JobTracker's requests: its lease, and the record of each job that is not over.
//!
//! Only one JobTracker may act on jobs. It takes a lease here before it does anything, and renews
//! it for as long as it runs. Each lease has a higher epoch than the last, and every request names
//! the epoch that it is made under. So a JobTracker that has been replaced, and does not know it
//! yet, can accept, decide and end nothing.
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
//! The record is what makes the job's tokens hold, and what tells the next JobTracker which jobs
//! there are. Nothing that a user can write stands for either. Nothing is published or removed
//! before the verdict is recorded, so whoever finishes a job does it in the same way.

use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_proto::fs::Done;
use sengi_proto::live_jobs::{self as wire, Storage};
use sengi_proto::{InodeId, JobId, STAGING_ROOT};

use crate::fs::creation::{FolderMode, Mode, Parents, check_creatable, make_folders, new_inode};
use crate::fs::paths::{find, resolve};
use crate::fs::removal::{SubtreeCheck, remove};
use crate::leader::{Leader, Transaction};
use crate::permissions::User;
use crate::state::{Attributes, Edit, JobTrackerLease, LiveJob, LiveJobs, Ownership};
use crate::tokens::check_not_revoked;

/// What a JobTracker of format version 1 left in a staging folder each time it took the job up.
const RUN_MARK: &str = "accepted-";
const STAGING_ROOT_MODE: u16 = 0o755;
/// All their records go to a new JobTracker in one message.
const LIVE_JOB_LIMIT: usize = 10_000;

/// Only edits that lead to no deletion are made here, so safe mode need not have ended.
pub fn acquire_lease(
    leader: &mut Leader,
    user: &User,
    request: wire::AcquireLeaseRequest,
) -> Result<wire::Lease> {
    leader.access(user).check_superuser()?;
    leader.safe_mode().check_no_lost_edits()?;
    let now = leader.now();
    let tx = &mut leader.begin();
    let mut start_ms = request.least_start_ms.max(now.wall_ms);
    match &tx.state().live_jobs().lease {
        Some(lease) => {
            tx.jobtracker()
                .check_holder_is_gone(lease, &request, tx.config(), now.uptime)?;
            start_ms = start_ms.max(lease.start_ms.saturating_add(1));
        }
        None => adopt_marked_jobs(tx),
    }
    if find(tx.access(user), STAGING_ROOT).is_ok() {
        claim_staging_root(tx, user)?;
    }
    let epoch = tx.last_edit() + 1;
    tracing::info!(
        address = request.address,
        epoch,
        "a JobTracker has taken the lease"
    );
    tx.commit(Edit::GrantJobTrackerLease(JobTrackerLease {
        epoch,
        address: request.address,
        store: request.store,
        start_ms,
    }));
    leader.note_jobtracker_call();

    let mut jobs = Vec::new();
    for (&job, record) in &leader.state().live_jobs().jobs {
        jobs.push(wire::LiveJob {
            job,
            user: record.user.to_string(),
            outline: record.outline.clone(),
            earlier_runs: record.earlier_runs,
            verdict: record.verdict.clone(),
        });
    }
    Ok(wire::Lease {
        epoch,
        start_ms,
        jobs,
        conditions: conditions(leader),
        scheduler_settings: Some(leader.state().job_records().scheduler_settings().to_vec()),
    })
}

pub fn renew_lease(leader: &mut Leader, user: &User, epoch: u64) -> Result<wire::Conditions> {
    check_epoch(leader, user, epoch)?;
    leader.note_jobtracker_call();
    Ok(conditions(leader))
}

pub fn find_jobtracker(
    leader: &Leader,
    _: &User,
    _: wire::FindJobTrackerRequest,
) -> Result<wire::LeaseHolder> {
    let lease = leader.state().live_jobs().lease.as_ref();
    Ok(wire::LeaseHolder {
        address: lease.map(|lease| lease.address.clone()),
        is_answering: leader
            .jobtracker()
            .is_answering(leader.config(), leader.now().uptime),
    })
}

pub(crate) fn check_epoch(leader: &Leader, user: &User, epoch: u64) -> Result<()> {
    leader.access(user).check_superuser()?;
    match &leader.state().live_jobs().lease {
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

/// Whether a task could write a file now.
pub fn storage(leader: &Leader) -> Storage {
    if leader.safe_mode().is_on() {
        Storage::Unavailable
    } else if leader.cluster().responsive_nodes().next().is_some() {
        Storage::Available
    } else {
        Storage::NoDataNodes
    }
}

fn conditions(leader: &Leader) -> wire::Conditions {
    let jobs = &leader.state().live_jobs().jobs;
    let revoked = jobs.iter().filter(|(_, record)| record.is_revoked);
    wire::Conditions {
        storage: storage(leader).into(),
        revoked: revoked.map(|(&job, _)| job).collect(),
        masters: Vec::new(),
    }
}

/// Makes a folder that only the job's user can enter.
pub fn make_staging_folder(
    leader: &mut Leader,
    user: &User,
    request: wire::MakeStagingFolderRequest,
) -> Result<Done> {
    check_epoch(leader, user, request.epoch)?;
    check_name("user", &request.user)?;
    leader.at_most_once(user, |tx| {
        let root = claim_staging_root(tx, user)?;
        let name = request.job.to_string();
        if tx.state().tree().child(root, &name).is_some() {
            fail!(AlreadyExists, "{STAGING_ROOT}/{name}: File exists");
        }
        let folder = new_inode(tx, root, &name, &request.user, 0o700)?;
        tx.commit(Edit::MakeDirectory(folder));
        Ok(())
    })
}

pub fn accept_job(
    leader: &mut Leader,
    user: &User,
    request: wire::AcceptJobRequest,
) -> Result<Done> {
    let wire::AcceptJobRequest {
        epoch,
        job,
        user: owner,
        outline,
        submitter,
    } = request;
    check_epoch(leader, user, epoch)?;
    leader.at_most_once(user, |tx| {
        // The JobTracker has taken a while to read the job since it saw the token.
        if let Some(submitter) = submitter {
            check_not_revoked(tx.state(), &owner, submitter.token, submitter.issued_ms)?;
        }
        // The folder goes when the job ends, so a job that has ended cannot be accepted again.
        let access = tx.access(user);
        find(access, &format!("{STAGING_ROOT}/{job}"))?;
        let LiveJobs { lease, jobs } = tx.state().live_jobs();
        let is_issued = lease
            .as_ref()
            .is_some_and(|lease| job.start_ms <= lease.start_ms);
        if !is_issued || !is_superusers(tx, find(access, STAGING_ROOT)?) {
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
        if !jobs.contains_key(&job) {
            let record = LiveJob {
                user: owner.into(),
                outline,
                token: submitter.map(|submitter| submitter.token),
                earlier_runs: 0,
                verdict: None,
                is_revoked: false,
            };
            tx.commit(Edit::AcceptJob { job, record });
        }
        Ok(())
    })
}

pub fn record_verdict(
    leader: &mut Leader,
    user: &User,
    request: wire::RecordVerdictRequest,
) -> Result<wire::RecordedVerdict> {
    let wire::RecordVerdictRequest {
        epoch,
        job,
        verdict,
    } = request;
    check_epoch(leader, user, epoch)?;
    let Some(record) = leader.state().live_jobs().jobs.get(&job) else {
        fail!(NotFound, "{job} has ended");
    };
    let is_revoked = record.is_revoked;
    if !is_revoked {
        leader.at_most_once(user, |tx| {
            tx.commit(Edit::RecordVerdict { job, verdict });
            Ok(())
        })?;
    }
    Ok(wire::RecordedVerdict { is_revoked })
}

/// The record goes first, so that nothing that a user does to the folder keeps the tokens alive.
pub fn end_job(
    leader: &mut Leader,
    user: &User,
    request: &wire::EndJobRequest,
    check: &mut SubtreeCheck,
) -> Result<Option<Done>> {
    let job = request.job;
    check_epoch(leader, user, request.epoch)?;
    leader.safe_mode().check_writable()?;
    let tx = &mut leader.begin();
    if tx.state().live_jobs().jobs.contains_key(&job) {
        if !request.was_accepted {
            fail!(Unavailable, "{job} has only just been submitted");
        }
        tx.commit(Edit::EndJob { job });
    }
    let Ok(folder) = find(tx.access(user), &format!("{STAGING_ROOT}/{job}")) else {
        return Ok(Some(Done {}));
    };

    // A user may be able to move another's folder and not to empty it. The superuser must not do
    // that for them.
    let tree = tx.state().tree();
    let owner = &tree.ownership(tree.get(folder)?).owner;
    let is_checked = check.advance(tx, folder, |view| {
        if view.child_count() > 0 && view.ownership().owner != owner {
            fail!(PermissionDenied, "{} is another user's", view.path());
        }
        Ok(())
    });
    let removed = match is_checked {
        Ok(false) => return Ok(None),
        Ok(true) => remove(tx, folder),
        Err(error) => Err(error),
    };
    if let Err(error) = removed {
        tracing::warn!(%job, "its staging folder is renamed and not deleted: {:?}", error.to_string());
        set_aside(tx, folder)?;
    }
    Ok(Some(Done {}))
}

/// Makes records for the jobs that format version 1 has accepted. Only the superuser's marks count.
fn adopt_marked_jobs(tx: &mut Transaction) {
    let Ok(root) = find(tx.access(&superuser(tx)), STAGING_ROOT) else {
        return;
    };
    let state = tx.state();
    let tree = state.tree();
    let mut edits = Vec::new();
    for (id, folder) in tree.entries(root) {
        let Ok(job) = folder.name.parse::<JobId>() else {
            continue;
        };
        let marks = tree
            .entries(id)
            .filter(|(mark, entry)| entry.name.starts_with(RUN_MARK) && is_superusers(tx, *mark));
        let runs = marks.count() as u32;
        if runs == 0 || state.live_jobs().jobs.contains_key(&job) {
            continue;
        }
        let user = tree.ownership(folder).owner.clone();
        let revoked_until = state.guard().revoked_users.get(&user);
        let is_revoked = revoked_until.is_some_and(|&until| until > folder.modified_ms);
        let record = LiveJob {
            user,
            outline: Vec::new(),
            token: None,
            earlier_runs: runs - 1,
            verdict: None,
            is_revoked,
        };
        edits.push(Edit::AcceptJob { job, record });
    }
    for edit in edits {
        tx.commit(edit);
    }
}

/// Sees to it that the staging root is a folder that only the superuser can change, whoever has
/// made it.
fn claim_staging_root(tx: &mut Transaction, user: &User) -> Result<InodeId> {
    if let Ok(found) = find(tx.access(user), STAGING_ROOT) {
        // A user who has made it may have put folders there under the ids of jobs to come.
        let is_planted = !is_superusers(tx, found) && tx.state().live_jobs().jobs.is_empty();
        if is_planted || !tx.state().tree().is_folder(found) {
            set_aside(tx, found)?;
        }
    }
    let superuser = superuser(tx);
    let target = resolve(tx.access(&superuser), STAGING_ROOT)?;
    let folders = target.missing.len();
    check_creatable(tx.access(&superuser), &target, folders, Parents::Any)?;
    let root = make_folders(
        tx,
        &superuser,
        &target,
        folders,
        FolderMode::Asked(Mode::exactly(STAGING_ROOT_MODE)),
    )?;

    let tree = tx.state().tree();
    let inode = tree.get(root)?;
    let ownership = tree.ownership(inode);
    if ownership.owner != superuser.name || inode.mode != STAGING_ROOT_MODE {
        let ownership = Ownership {
            owner: superuser.name.into(),
            group: ownership.group.clone(),
        };
        let attributes = Attributes {
            ownership: Some(ownership),
            mode: Some(STAGING_ROOT_MODE),
            ..Attributes::default()
        };
        tx.commit(Edit::SetAttributes {
            inode: root,
            attributes,
        });
    }
    Ok(root)
}

/// Frees a name, and loses nothing that was under it.
fn set_aside(tx: &mut Transaction, inode: InodeId) -> Result<()> {
    let tree = tx.state().tree();
    let parent = tree.parent(inode).expect("the root is never set aside");
    let name = format!("{}.{:x}", tree.get(inode)?.name, tx.random_number()).into();
    let time_ms = tx.now().wall_ms;
    tx.commit(Edit::Rename {
        inode,
        parent,
        name,
        time_ms,
    });
    Ok(())
}

fn superuser(leader: &Leader) -> User {
    User {
        name: leader.config().superuser.clone(),
        groups: Default::default(),
        call: None,
    }
}

fn is_superusers(leader: &Leader, id: InodeId) -> bool {
    let tree = leader.state().tree();
    tree.get(id)
        .is_ok_and(|inode| tree.ownership(inode).owner == leader.config().superuser)
}
