//! The gRPC front, for sengi's own clients and DataNodes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, middleware};
use sengi_base::text::check_name;
use sengi_base::{Context, Result, fail};
use sengi_net::rpc::Caller;
use sengi_net::security::{Scope, Security};
use sengi_proto::Call;
use sengi_proto::fs::{self, Done};
use sengi_proto::live_jobs::{
    AcquireLeaseRequest, Conditions, EndJobRequest, Lease, RenewLeaseRequest,
};
use sengi_server::{Authenticator, Routes, audit, daemon};

use super::{heartbeats, masters, routing};
use crate::front::delegation;
use crate::fs::{
    acls, browsing, changes, diff, opening, quotas, reads, removal, snapshots, writes, xattrs,
};
use crate::leader::Leader;
use crate::leases::HoldEnd;
use crate::permissions::User;
use crate::server::NameNode;
use crate::{admin, groups, job_records, live_jobs, lost_and_found, tokens};

/// How long a call that only shows presence stays open.
const HOLD: Duration = Duration::from_secs(10);
const CHECKPOINT_CHUNK: u64 = 4 << 20;

trait LeaderRoutes {
    /// A call that changes nothing.
    fn read<C: Call>(self, handler: fn(&Leader, &User, C) -> Result<C::Reply>) -> Self;

    /// A call that the leader answers in one step.
    fn step<C: Call>(
        self,
        handler: impl Fn(&mut Leader, &User, C) -> Result<C::Reply> + Copy + Send + Sync + 'static,
    ) -> Self;

    /// As [`Self::step`], for a call that takes the cluster key.
    fn for_daemons<C: Call>(self, handler: fn(&mut Leader, &User, C) -> Result<C::Reply>) -> Self;

    /// As [`Self::step`], for a call that the leader answers in slices.
    fn sliced<C: Call, Progress: Default + Send + 'static>(
        self,
        handler: SliceHandler<C, Progress>,
    ) -> Self;
}

type SliceHandler<C, Progress> =
    fn(&mut Leader, &User, &C, &mut Progress) -> Result<Option<<C as Call>::Reply>>;

impl LeaderRoutes for Routes<NameNode> {
    fn read<C: Call>(self, handler: fn(&Leader, &User, C) -> Result<C::Reply>) -> Self {
        self.step(move |leader, user, request| handler(leader, user, request))
    }

    fn step<C: Call>(
        self,
        handler: impl Fn(&mut Leader, &User, C) -> Result<C::Reply> + Copy + Send + Sync + 'static,
    ) -> Self {
        self.call(move |namenode: Arc<NameNode>, caller, request| async move {
            namenode
                .serve(caller, |leader, user| handler(leader, user, request))
                .await
        })
    }

    fn for_daemons<C: Call>(self, handler: fn(&mut Leader, &User, C) -> Result<C::Reply>) -> Self {
        self.call(
            move |namenode: Arc<NameNode>, caller: Caller, request| async move {
                caller.require(Scope::Daemon)?;
                namenode
                    .serve(caller, |leader, user| handler(leader, user, request))
                    .await
            },
        )
    }

    fn sliced<C: Call, Progress: Default + Send + 'static>(
        self,
        handler: SliceHandler<C, Progress>,
    ) -> Self {
        self.call(
            move |namenode: Arc<NameNode>, caller, request: C| async move {
                namenode
                    .serve_in_slices(caller, |leader, user, progress| {
                        handler(leader, user, &request, progress)
                    })
                    .await
            },
        )
    }
}

fn add_block(
    leader: &mut Leader,
    user: &User,
    request: fs::AddBlockRequest,
) -> Result<fs::LocatedBlock> {
    let mut located = writes::add_block(leader, user, request)?;
    located.token = leader.config().security.token_to_write(located.block.id);
    Ok(located)
}

fn new_stamp(
    leader: &mut Leader,
    user: &User,
    request: fs::NewStampRequest,
) -> Result<fs::LocatedBlock> {
    let mut located = writes::new_stamp(leader, user, request)?;
    located.token = leader.config().security.token_to_write(located.block.id);
    Ok(located)
}

/// Only the blocks of a file that is located come with tokens, since a listing needs no right to
/// the file. Each takes a signature, so neither the core nor the runtime's thread is held for them all.
async fn add_read_tokens(namenode: &NameNode, entry: &mut fs::Entry) {
    for located in &mut entry.blocks {
        located.token = namenode.security().token_to_read(located.block.id);
        if located.token.is_some() {
            tokio::task::consume_budget().await;
        }
    }
}

async fn locate(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: fs::LocateRequest,
) -> Result<fs::Entry> {
    let mut entry = namenode
        .serve(caller, |leader, user| reads::locate(leader, user, request))
        .await?;
    add_read_tokens(&namenode, &mut entry).await;
    Ok(entry)
}

async fn locate_many(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: fs::LocateManyRequest,
) -> Result<fs::Listing> {
    let mut entries = namenode
        .serve(caller, |leader, user| {
            Ok(reads::locate_many(leader, user, request))
        })
        .await?;
    for entry in &mut entries {
        add_read_tokens(&namenode, entry).await;
    }
    Ok(fs::Listing {
        entries,
        remaining: 0,
    })
}

async fn issue_token(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: fs::IssueTokenRequest,
) -> Result<fs::IssuedToken> {
    let Security::Secure(keys) = namenode.security() else {
        fail!(
            Unsupported,
            "the cluster is not in secure mode, and has no tokens"
        )
    };
    caller.require(Scope::User)?;
    let claims = namenode
        .serve(caller, |leader, user| {
            tokens::new_claims(leader, user, &request)
        })
        .await?;
    tracing::info!(target: audit::TARGET, "issued token={:016x} to={:?}", claims.id, claims.user);
    Ok(fs::IssuedToken {
        token: keys.sign(&claims)?.reveal().to_owned(),
    })
}

async fn delegate(
    namenode: Arc<NameNode>,
    caller: Caller,
    _: fs::DelegateRequest,
) -> Result<fs::DelegationToken> {
    let token = delegation::issue(&namenode, &caller).await?;
    Ok(fs::DelegationToken {
        token: token.map(|token| token.reveal().to_owned()),
    })
}

async fn cancel_token(
    namenode: Arc<NameNode>,
    caller: Caller,
    _: fs::CancelTokenRequest,
) -> Result<fs::Done> {
    delegation::cancel(&namenode, caller).await
}

async fn get_groups(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: fs::GetGroupsRequest,
) -> Result<fs::GroupList> {
    check_name("user", &request.user)?;
    let on_host = User {
        groups: namenode.groups().of(&request.user).await?,
        name: request.user,
        call: None,
    };
    let look_up = |leader: &mut Leader, _: &User| {
        let groups = leader.static_groups().apply_to(&on_host).groups.to_vec();
        Ok(fs::GroupList { groups })
    };
    namenode.serve(caller, look_up).await
}

async fn refresh_groups(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: fs::RefreshGroupsRequest,
) -> Result<Done> {
    let load = |leader: &mut Leader, user: &User| groups::load_mapping(leader, user, request);
    namenode.serve(caller, load).await?;
    namenode.groups().forget_all();
    Ok(Done {})
}

pub fn routes(namenode: Arc<NameNode>) -> Router {
    let for_any_role = Routes::new(namenode.clone())
        .monitored()
        .call(masters::get_role)
        .call(masters::await_active)
        .duplex(masters::answer_peer)
        .duplex(heartbeats::serve);
    let routing = middleware::from_fn_with_state(namenode.clone(), routing::route_to_active);
    Router::from(routes_of_active(namenode))
        .route_layer(routing)
        .merge(for_any_role)
}

fn routes_of_active(namenode: Arc<NameNode>) -> Routes<NameNode> {
    Routes::new(namenode)
        .read(admin::describe)
        .read(reads::stat)
        .read(reads::check_access)
        .sliced(|leader, user, request, progress| reads::list(leader, user, request, progress))
        .sliced(|leader, user, request, progress| browsing::browse(leader, user, request, progress))
        .call(locate)
        .call(locate_many)
        .sliced(|leader, user, request, progress| reads::summarize(leader, user, request, progress))
        .step(changes::make_directory)
        .step(changes::rename)
        .sliced(changes::move_to_trash)
        .step(changes::exchange)
        .step(changes::concat)
        .sliced(removal::delete)
        .step(changes::set_attributes)
        .read(acls::get_acl)
        .step(acls::change_acl)
        .read(xattrs::get_xattrs)
        .read(xattrs::list_xattrs)
        .step(xattrs::set_xattr)
        .step(xattrs::remove_xattr)
        .sliced(|leader, user, request, progress| quotas::usage(leader, user, request, progress))
        .step(quotas::set_quota)
        .step(snapshots::allow)
        .step(snapshots::disallow)
        .step(snapshots::schedule)
        .step(snapshots::create)
        .step(snapshots::rename)
        .step(snapshots::delete)
        .read(snapshots::list_snapshottable)
        .read(snapshots::list)
        .sliced(|leader, user, request, progress| diff::diff(leader, user, request, progress))
        .step(opening::create)
        .step(opening::append)
        .step(add_block)
        .step(writes::abandon_block)
        .step(new_stamp)
        .step(writes::update_pipeline)
        .step(writes::record_length)
        .step(writes::complete)
        .step(opening::recover_lease)
        .step(opening::truncate)
        .step(admin::report_damage)
        .sliced(|leader, _, _: &fs::ReportRequest, survey| Ok(leader.survey(survey)))
        .step(admin::set_safe_mode)
        .step(admin::decommission)
        .step(admin::remove_node)
        .step(admin::balance)
        .sliced(admin::delete_orphans)
        .sliced(lost_and_found::recover_orphans)
        .read(tokens::list_tokens)
        .step(tokens::revoke_tokens)
        .read(|_, _, _: fs::CheckTokenRequest| Ok(Done {}))
        .call(issue_token)
        .call(delegate)
        .call(cancel_token)
        .call(get_groups)
        .call(refresh_groups)
        .read(live_jobs::find_jobtracker)
        .call(acquire_jobtracker_lease)
        .call(renew_jobtracker_lease)
        .for_daemons(live_jobs::make_staging_folder)
        .for_daemons(live_jobs::accept_job)
        .for_daemons(live_jobs::record_verdict)
        .for_daemons(job_records::save)
        .for_daemons(job_records::save_scheduler_settings)
        .for_daemons(job_records::list_jobs)
        .for_daemons(job_records::list_attempts)
        .call(end_job)
        .call(hold_lease)
        .call(checkpoint)
        .call(read_checkpoint)
        .call(masters::list)
        .call(masters::add)
        .call(masters::remove)
        .call(masters::transfer)
        .call(masters::finalize_upgrade)
        .batches()
}

async fn acquire_jobtracker_lease(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: AcquireLeaseRequest,
) -> Result<Lease> {
    caller.require(Scope::Daemon)?;
    let mut lease = namenode
        .serve(caller, |leader, user| {
            live_jobs::acquire_lease(leader, user, request)
        })
        .await?;
    lease.conditions.masters = namenode.masters();
    Ok(lease)
}

async fn renew_jobtracker_lease(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: RenewLeaseRequest,
) -> Result<Conditions> {
    struct Hold<'a> {
        namenode: &'a NameNode,
        epoch: u64,
        is_finished: bool,
    }
    impl Drop for Hold<'_> {
        fn drop(&mut self) {
            if !self.is_finished {
                let _ = self
                    .namenode
                    .step(|leader| leader.note_jobtracker_cut(self.epoch));
            }
        }
    }
    caller.require(Scope::Daemon)?;
    let masters = namenode.masters();
    let renew = |leader: &mut Leader, user: &User| {
        let conditions = live_jobs::renew_lease(leader, user, request.epoch)?;
        Ok(Conditions {
            masters: masters.clone(),
            ..conditions
        })
    };
    let mut storage = namenode.core().watch_storage();
    let conditions = namenode.serve(caller.clone(), renew).await?;
    if request.known.as_ref() != Some(&conditions) {
        return Ok(conditions);
    }
    let mut hold = Hold {
        namenode: &namenode,
        epoch: request.epoch,
        is_finished: false,
    };
    let _ = tokio::time::timeout(namenode.config().heartbeat_interval, storage.changed()).await;
    let conditions = namenode.serve(caller, renew).await;
    hold.is_finished = true;
    conditions
}

async fn end_job(namenode: Arc<NameNode>, caller: Caller, request: EndJobRequest) -> Result<Done> {
    caller.require(Scope::Daemon)?;
    namenode
        .serve_in_slices(caller, |leader, user, check| {
            live_jobs::end_job(leader, user, &request, check)
        })
        .await
}

async fn hold_lease(
    namenode: Arc<NameNode>,
    _: Caller,
    request: fs::HoldLeaseRequest,
) -> Result<Done> {
    struct Hold<'a> {
        namenode: &'a NameNode,
        generation: u64,
        holder: &'a str,
        end: HoldEnd,
    }
    impl Drop for Hold<'_> {
        fn drop(&mut self) {
            self.namenode.core().step(|core| {
                if core.generation() == self.generation
                    && let Ok(leader) = core.leader()
                {
                    leader.end_hold(self.holder, self.end);
                }
            });
        }
    }
    check_name("client", &request.holder)?;
    let (interval, generation) = namenode.core().step(|core| -> Result<_> {
        Ok((
            core.leader()?.begin_hold(&request.holder),
            core.generation(),
        ))
    })?;
    let hold = &mut Hold {
        namenode: &namenode,
        generation,
        holder: &request.holder,
        end: HoldEnd::Cut,
    };
    if !request.gives_up() {
        // Its writer has to go to the next leader at once.
        let deposed = namenode.core().wait_until(|standing| !standing.is_active);
        let _ = tokio::time::timeout(HOLD.min(interval), deposed).await;
        hold.end = HoldEnd::Finished;
    }
    Ok(Done {})
}

async fn checkpoint(
    namenode: Arc<NameNode>,
    caller: Caller,
    _: fs::CheckpointRequest,
) -> Result<fs::Count> {
    namenode.check_superuser(caller).await?;
    let index = namenode.consensus().checkpoint_now().await?;
    Ok(fs::Count {
        value: toggle_name(&namenode, index),
    })
}

/// Turns a checkpoint's index into the name that a client reads it by, and back. Another master's file
/// has other bytes, so a backup must fail at a failover rather than go on with that.
fn toggle_name(namenode: &NameNode, number: u64) -> u64 {
    number ^ namenode.consensus().id().0
}

async fn read_checkpoint(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: fs::ReadCheckpointRequest,
) -> Result<fs::Chunk> {
    namenode.check_superuser(caller).await?;
    let path = namenode
        .consensus()
        .checkpoint_path(toggle_name(&namenode, request.edit));
    daemon::unblock(move || {
        let mut file = File::open(&path)
            .context("the checkpoint has been replaced, or another NameNode is active now")?;
        let mut data = Vec::new();
        file.seek(SeekFrom::Start(request.offset))?;
        file.take(CHECKPOINT_CHUNK).read_to_end(&mut data)?;
        Ok(fs::Chunk { data })
    })
    .await
}
