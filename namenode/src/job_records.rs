//! The JobTracker's requests about its records of jobs and attempts. They spare its successor the work
//! that is done, and hold the history. Which jobs there are, and how they end, is for [`crate::live_jobs`].

use std::ops::Bound;

use sengi_base::Result;
use sengi_proto::fs::Done;
use sengi_proto::live_jobs::record_change::Change;
use sengi_proto::live_jobs::{self as wire, AttemptRecord, JobRecord};

use crate::leader::Leader;
use crate::live_jobs::check_epoch;
use crate::permissions::User;
use crate::state::{Edit, JobChange};

/// A page ends with the record that takes it past this many bytes.
const PAGE_SIZE: usize = 1 << 20;

/// It deletes no block, so safe mode need not have ended.
pub fn save(
    leader: &mut Leader,
    user: &User,
    request: wire::SaveJobRecordsRequest,
) -> Result<Done> {
    let wire::SaveJobRecordsRequest {
        epoch,
        serial,
        changes,
    } = request;
    check_epoch(leader, user, epoch)?;
    leader.safe_mode().check_no_lost_edits()?;
    if (epoch, serial) <= leader.state().job_records().last_request {
        return Ok(Done {});
    }
    let tx = &mut leader.begin();
    for change in changes.into_iter().filter_map(|change| change.change) {
        tx.commit(Edit::ChangeJobRecords(match change {
            Change::Job(JobRecord {
                job,
                record,
                has_ended,
            }) => JobChange::SaveJob {
                job,
                record,
                has_ended,
            },
            Change::Attempt(AttemptRecord {
                job,
                sequence,
                record,
            }) => JobChange::SaveAttempt {
                job,
                sequence,
                record,
            },
            Change::Forget(job) => JobChange::Forget(job),
        }));
    }
    tx.commit(Edit::NoteJobRequest { epoch, serial });
    Ok(Done {})
}

pub fn save_scheduler_settings(
    leader: &mut Leader,
    user: &User,
    request: wire::SaveSchedulerSettingsRequest,
) -> Result<Done> {
    check_epoch(leader, user, request.epoch)?;
    leader.safe_mode().check_no_lost_edits()?;
    leader.at_most_once(user, |tx| {
        let change = JobChange::SaveSchedulerSettings(request.record);
        tx.commit(Edit::ChangeJobRecords(change));
        Ok(())
    })
}

fn after<K>(key: Option<K>) -> (Bound<K>, Bound<K>) {
    (
        key.map_or(Bound::Unbounded, Bound::Excluded),
        Bound::Unbounded,
    )
}

pub fn list_jobs(
    leader: &mut Leader,
    user: &User,
    request: wire::ListJobRecordsRequest,
) -> Result<wire::JobRecordPage> {
    check_epoch(leader, user, request.epoch)?;
    let mut page = wire::JobRecordPage::default();
    let mut size = 0;
    for (&job, saved) in leader
        .state()
        .job_records()
        .jobs()
        .range(after(request.after))
    {
        if size > PAGE_SIZE {
            break;
        }
        size += saved.record.len();
        page.jobs.push(JobRecord {
            job,
            record: saved.record.clone(),
            has_ended: saved.has_ended,
        });
    }
    Ok(page)
}

pub fn list_attempts(
    leader: &mut Leader,
    user: &User,
    request: wire::ListAttemptRecordsRequest,
) -> Result<wire::AttemptRecordPage> {
    check_epoch(leader, user, request.epoch)?;
    let job = request.job;
    let mut page = wire::AttemptRecordPage::default();
    let Some(saved) = leader.state().job_records().jobs().get(&job) else {
        return Ok(page);
    };
    let mut size = 0;
    for (&sequence, record) in saved.attempts.range(after(request.after)) {
        if size > PAGE_SIZE {
            break;
        }
        size += record.len();
        let record = record.clone();
        page.attempts.push(AttemptRecord {
            job,
            sequence,
            record,
        });
    }
    Ok(page)
}
