//! The core with the other masters around it: what every front calls.

use std::sync::Arc;

use sengi_base::{Result, fail};
use sengi_net::rpc::Caller;
use sengi_net::security::{Scope, Security};
use sengi_server::{Authenticator, BoxFuture, Trusted};

use crate::config::Config;
use crate::consensus::{Active, Consensus};
use crate::core::{Core, not_active};
use crate::groups::Groups;
use crate::leader::Leader;
use crate::permissions::User;
use crate::shared_core::SharedCore;
use crate::tokens;

/// One step of a request. It says whether it was the last.
type Slice<'a> = dyn FnMut(&mut Leader, &User) -> Result<bool> + Send + 'a;

pub struct NameNode {
    config: Arc<Config>,
    core: Arc<SharedCore>,
    consensus: Arc<Consensus>,
    groups: Groups,
    trusted: Arc<Trusted>,
}

impl NameNode {
    pub fn new(core: Arc<SharedCore>, consensus: Arc<Consensus>, trusted: Arc<Trusted>) -> Self {
        Self {
            config: core.step(|core| core.config().clone()),
            core,
            consensus,
            groups: Groups::default(),
            trusted,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn core(&self) -> &SharedCore {
        &self.core
    }

    pub fn consensus(&self) -> &Arc<Consensus> {
        &self.consensus
    }

    /// The masters' addresses, the active one first. A master that is alone gives none, since it may
    /// be known by another.
    pub fn masters(&self) -> Vec<String> {
        if self.core.standing().masters.len() < 2 {
            return Vec::new();
        }
        let mut masters = self.core.standing().masters.clone();
        let active = self.consensus.active();
        let active = match &active {
            Some(Active::Here) => Some(self.consensus.address()),
            Some(Active::At(address)) => Some(address.as_str()),
            None => None,
        };
        masters.sort_by_key(|address| Some(address.as_str()) != active);
        masters
    }

    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// Runs a step of the leader whose outcome no caller may rely on.
    pub fn step<T>(&self, step: impl FnOnce(&mut Leader) -> T) -> Result<T> {
        self.core.step(|core| core.leader().map(step))
    }

    /// Runs a step in either role. A leader then waits until all that it made or saw is committed.
    pub async fn durably<T>(&self, step: impl FnOnce(&mut Core) -> Result<T>) -> Result<T> {
        let ((outcome, round), tenure) = self
            .core
            .step_in_tenure(|core| (step(core), core.round_to_await()));
        if round.is_some() {
            tenure.wait_for(round).await?;
        }
        outcome
    }

    /// Serves a request in one step.
    pub async fn serve<T: Send>(
        &self,
        caller: Caller,
        request: impl FnOnce(&mut Leader, &User) -> Result<T> + Send,
    ) -> Result<T> {
        let mut request = Some(request);
        let only_slice = |leader: &mut Leader, user: &User, (): &mut ()| {
            let request = request.take().expect("the first slice is the last");
            request(leader, user).map(Some)
        };
        self.serve_in_slices(caller, only_slice).await
    }

    /// Serves a request that takes many steps, and lets other callers in between them.
    pub async fn serve_in_slices<Progress: Default + Send, T: Send>(
        &self,
        caller: Caller,
        mut slice: impl FnMut(&mut Leader, &User, &mut Progress) -> Result<Option<T>> + Send,
    ) -> Result<T> {
        let mut progress = Progress::default();
        let mut answer = None;
        let mut untyped = |leader: &mut Leader, user: &User| {
            answer = slice(leader, user, &mut progress)?;
            Ok(answer.is_some())
        };
        self.run_slices(caller, &mut untyped).await?;
        Ok(answer.expect("the last slice has left the answer"))
    }

    /// Not generic, and boxed, so that it is compiled once for all types of request.
    fn run_slices<'a>(&'a self, caller: Caller, slice: &'a mut Slice) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let lacks_tls = self.config.security.is_secure() && caller.is_hadoop_rpc;
            let user = self.groups.identify(caller).await?;
            let mut first_generation = None;
            loop {
                let (last, tenure) = self.core.step_in_tenure(|core| {
                    // What the earlier slices have seen may never have been committed.
                    if *first_generation.get_or_insert(core.generation()) != core.generation() {
                        return Err(not_active());
                    }
                    let leader = core.leader()?;
                    let user = leader.static_groups().apply_to(&user);
                    if lacks_tls {
                        tokens::check_without_tls(leader, &user)?;
                    }
                    match slice(leader, &user) {
                        Ok(false) => Ok(None),
                        outcome => Ok(Some((outcome, core.round_to_await()))),
                    }
                });
                if let Some((outcome, round)) = last? {
                    tenure.wait_for(round).await?;
                    return outcome.map(drop);
                }
                tokio::task::yield_now().await;
            }
        })
    }

    /// Fails unless the caller is the superuser, and this NameNode is the active one.
    pub async fn check_superuser(&self, caller: Caller) -> Result<()> {
        self.serve(caller, |leader, user| leader.access(user).check_superuser())
            .await
    }

    /// A host that was trusted when it connected may have joined the cluster since.
    pub fn check_still_trusted(&self, caller: &Caller) -> Result<()> {
        if self.security().is_secure()
            && caller.claims().is_none()
            && let Some(peer) = caller.peer
            && !self.trusted.holds(peer)
        {
            fail!(
                PermissionDenied,
                "{peer} is now one of the cluster's hosts, which need a token"
            );
        }
        Ok(())
    }

    /// Notes where a caller with a daemon's key is.
    fn note_member(&self, caller: &Caller) {
        if let Some(peer) = caller.peer
            && caller
                .claims()
                .is_some_and(|claims| matches!(claims.scope, Scope::Daemon | Scope::Worker))
        {
            self.trusted.exclude([peer]);
            // A daemon that calls a standby calls the active NameNode too.
            let _ = self.step(|leader| tokens::add_member(leader, peer));
        }
    }
}

impl Authenticator for NameNode {
    fn security(&self) -> &Security {
        &self.config.security
    }

    /// A deposed leader may miss a revocation here. It then fails the request itself, for want of a round.
    fn vet<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.note_member(caller);
            let Some(claims) = caller.claims().filter(|it| it.scope != Scope::Daemon) else {
                return Ok(());
            };
            let check = |core: &mut Core| tokens::check_token(core.state()?, claims);
            if self.core.step(check).is_ok() {
                return Ok(());
            }
            // A refusal is final, so it must not come from a deposed leader that misses a new job.
            self.durably(check).await
        })
    }
}
