//! Rival JobTrackers and an operator who revokes tokens, before the NameNode's records of live jobs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use sengi_base::Result;
use sengi_namenode::{Leader, User, live_jobs, to_the_end, tokens};
use sengi_net::security::{Claims, Scope};
use sengi_proto::JobId;
use sengi_proto::fs::{Done, IssueTokenRequest, RevokeTokensRequest};
use sengi_proto::live_jobs::{
    AcceptJobRequest, AcquireLeaseRequest, EndJobRequest, Lease, MakeStagingFolderRequest,
    RecordVerdictRequest,
};

use super::Storage;
use crate::world::{CLIENTS, FAULTS_END_MS, MASTERS, World};

/// Only the first of them has tokens revoked.
const USERS: [&str; 2] = ["leaver", "stayer"];

/// What JobTrackers have been told of a job.
#[derive(Clone, Default)]
struct Promise {
    user: &'static str,
    is_accepted: bool,
    verdict: Option<Vec<u8>>,
    may_have_ended: bool,
    has_ended: bool,
}

#[derive(Clone)]
struct Rivals {
    storage: Storage,
    promises: Rc<RefCell<BTreeMap<JobId, Promise>>>,
    revoked: Rc<RefCell<Vec<Claims>>>,
}

fn end_job(leader: &mut Leader, user: &User, request: EndJobRequest) -> Result<Done> {
    to_the_end(|check| live_jobs::end_job(leader, user, &request, check).transpose())
}

fn issue_token(leader: &mut Leader, user: &User, request: IssueTokenRequest) -> Result<Claims> {
    tokens::new_claims(leader, user, &request)
}

impl Rivals {
    fn promise(&self, job: JobId, change: impl FnOnce(&mut Promise)) {
        change(self.promises.borrow_mut().get_mut(&job).unwrap());
    }

    async fn keep_leading(self, host: usize) {
        let world = &self.storage.world;
        while world.now() < FAULTS_END_MS {
            let error = self.lead(host).await;
            world.note(|| format!("host {host} stands by: {error:?}"));
            world.sleep(world.below(2000)).await;
        }
    }

    /// Takes the lease, finishes the jobs that are live, and runs new ones until a call fails.
    async fn lead(&self, host: usize) -> Result<()> {
        let storage = &self.storage;
        let promised = self.promises.borrow().clone();
        let request = AcquireLeaseRequest {
            address: format!("host-{host}"),
            store: host as u64,
            least_start_ms: 0,
        };
        let lease = storage
            .call(host, live_jobs::acquire_lease, request)
            .await?;
        self.check_lease(&lease, &promised);
        for live in &lease.jobs {
            self.finish(host, lease.epoch, live.job, live.verdict.is_some())
                .await?;
        }
        let mut number = 0;
        while storage.world.now() < FAULTS_END_MS {
            number += 1;
            let job = JobId {
                start_ms: lease.start_ms,
                number,
            };
            self.accept(host, lease.epoch, job).await?;
            // At times for so long that a rival takes over.
            storage.world.sleep(storage.world.below(6000)).await;
            self.finish(host, lease.epoch, job, false).await?;
            storage
                .call(host, live_jobs::renew_lease, lease.epoch)
                .await?;
        }
        Ok(())
    }

    async fn accept(&self, host: usize, epoch: u64, job: JobId) -> Result<()> {
        let storage = &self.storage;
        let user = USERS[storage.world.below(2) as usize];
        let request = MakeStagingFolderRequest {
            epoch,
            job,
            user: user.to_owned(),
        };
        storage
            .call(host, live_jobs::make_staging_folder, request)
            .await?;
        // Entered now, since a rival may end the job before the answer is here.
        let unanswered = Promise {
            user,
            ..Promise::default()
        };
        let earlier = self.promises.borrow_mut().insert(job, unanswered);
        assert!(earlier.is_none(), "two leases have issued {job}");
        let request = AcceptJobRequest {
            epoch,
            job,
            user: user.to_owned(),
            ..AcceptJobRequest::default()
        };
        storage.call(host, live_jobs::accept_job, request).await?;
        self.promise(job, |promise| promise.is_accepted = true);
        Ok(())
    }

    async fn finish(&self, host: usize, epoch: u64, job: JobId, has_verdict: bool) -> Result<()> {
        let storage = &self.storage;
        if !has_verdict {
            let verdict = epoch.to_be_bytes().to_vec();
            let request = RecordVerdictRequest {
                epoch,
                job,
                verdict: verdict.clone(),
            };
            let recorded = storage
                .call(host, live_jobs::record_verdict, request)
                .await?;
            if !recorded.is_revoked {
                // Checker: a JobTracker that has been replaced decides nothing.
                self.promise(job, |promise| {
                    let earlier = promise.verdict.replace(verdict);
                    assert_eq!(earlier, None, "{job} has two verdicts");
                });
            }
        }
        self.promise(job, |promise| promise.may_have_ended = true);
        let request = EndJobRequest {
            epoch,
            job,
            was_accepted: true,
        };
        storage.call(host, end_job, request).await?;
        self.promise(job, |promise| promise.has_ended = true);
        Ok(())
    }

    /// Checker: a new lease lists each job, with its verdict, from its acceptance to its end.
    fn check_lease(&self, lease: &Lease, promised_before: &BTreeMap<JobId, Promise>) {
        for (job, promise) in promised_before {
            match lease.jobs.iter().find(|live| live.job == *job) {
                Some(live) => {
                    assert!(!promise.has_ended, "{job} is back");
                    assert!(
                        promise.verdict.is_none() || live.verdict == promise.verdict,
                        "{job} has lost its verdict"
                    );
                }
                None => assert!(
                    !promise.is_accepted || self.promises.borrow()[job].may_have_ended,
                    "{job} is lost"
                ),
            }
        }
    }

    async fn keep_revoking(self) {
        let storage = &self.storage;
        let host = CLIENTS.start;
        while storage.world.now() < FAULTS_END_MS {
            storage.world.sleep(storage.world.below(8000)).await;
            let request = IssueTokenRequest {
                user: USERS[0].to_owned(),
                lifetime_ms: u64::MAX,
            };
            let Ok(claims) = storage.call(host, issue_token, request).await else {
                continue;
            };
            let mut request = RevokeTokensRequest::default();
            if storage.world.below(2) == 0 {
                request.id = Some(claims.id);
            } else {
                request.user = Some(claims.user.clone());
            }
            if storage
                .call(host, tokens::revoke_tokens, request)
                .await
                .is_ok()
            {
                self.revoked.borrow_mut().push(claims);
            }
        }
    }

    /// Checker: a revoked token never holds again, and a job's holds from its acceptance to its end.
    async fn keep_checking_tokens(self) {
        loop {
            self.storage.world.sleep(1000).await;
            let agreed = self.storage.agreed.borrow();
            let holds =
                |claims: &Claims| tokens::check_token(&agreed.committed.state, claims).is_ok();
            for claims in self.revoked.borrow().iter() {
                assert!(!holds(claims), "{claims:?} holds again");
            }
            for (&job, promise) in self.promises.borrow().iter() {
                let claims = Claims::new(promise.user, Scope::job(job), 0, u64::MAX);
                if promise.has_ended {
                    assert!(!holds(&claims), "the token of {job} outlives it");
                } else if promise.is_accepted && !promise.may_have_ended && promise.user != USERS[0]
                {
                    assert!(holds(&claims), "the token of {job} is refused");
                }
            }
        }
    }
}

pub fn simulate(world: &World) {
    let rivals = Rivals {
        storage: Storage::new(world),
        promises: Rc::default(),
        revoked: Rc::default(),
    };
    let booted = rivals.clone();
    world.disturb(&MASTERS, move |host| {
        if MASTERS.contains(&host) {
            booted.storage.boot_master(host);
        } else if CLIENTS.contains(&host) {
            booted
                .storage
                .world
                .spawn(Some(host), booted.clone().keep_leading(host));
        }
    });
    world.spawn(None, rivals.clone().keep_revoking());
    world.spawn(None, rivals.keep_checking_tokens());
    world.run(|| None);
}
