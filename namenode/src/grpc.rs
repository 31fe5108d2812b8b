//! The gRPC front, for sengi's own clients and DataNodes.

use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use sengi_base::text::check_name;
use sengi_base::{Context, Result, fail};
use sengi_net::rpc::{Caller, Link};
use sengi_net::security::{self, Scope};
use sengi_proto::Call;
use sengi_proto::datanode::{Heartbeat, Orders};
use sengi_proto::fs::{self, Done};
use sengi_proto::live_jobs::{EndJobRequest, News, RenewLeaseRequest};
use sengi_server::Routes;
use sengi_server::{audit, daemon};
use tokio::sync::Notify;

use crate::core::{Core, SLICE, Session, User};
use crate::server::NameNode;

/// How long a call that only shows presence stays open.
const HOLD: Duration = Duration::from_secs(10);
const ORDERS_PER_MESSAGE: usize = 10_000;
const CHECKPOINT_CHUNK: u64 = 4 << 20;

trait CoreRoutes {
    /// A call that the core answers alone.
    fn core<C: Call>(
        self,
        handler: impl Fn(&mut Core, &User, C) -> Result<C::Reply> + Copy + Send + Sync + 'static,
    ) -> Self;

    /// As [`Self::core`], for a call that takes the cluster key.
    fn for_daemons<C: Call>(self, handler: fn(&mut Core, &User, C) -> Result<C::Reply>) -> Self;

    /// As [`Self::core`], for a call that the core answers in slices.
    fn sliced<C: Call, Progress: Default + Send + 'static>(
        self,
        handler: SliceHandler<C, Progress>,
    ) -> Self;
}

type SliceHandler<C, Progress> =
    fn(&mut Core, &User, &C, &mut Progress) -> Result<Option<<C as Call>::Reply>>;

impl CoreRoutes for Routes<NameNode> {
    fn core<C: Call>(
        self,
        handler: impl Fn(&mut Core, &User, C) -> Result<C::Reply> + Copy + Send + Sync + 'static,
    ) -> Self {
        self.call(move |namenode: Arc<NameNode>, caller, request| async move {
            namenode
                .serve(caller, |core, user| handler(core, user, request))
                .await
        })
    }

    fn for_daemons<C: Call>(self, handler: fn(&mut Core, &User, C) -> Result<C::Reply>) -> Self {
        self.call(
            move |namenode: Arc<NameNode>, caller: Caller, request| async move {
                caller.require(Scope::Daemon)?;
                namenode
                    .serve(caller, |core, user| handler(core, user, request))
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
                    .serve_in_slices(caller, |core, user, progress| {
                        handler(core, user, &request, progress)
                    })
                    .await
            },
        )
    }
}

fn for_writing(located: fs::LocatedBlock) -> fs::LocatedBlock {
    fs::LocatedBlock {
        token: security::block_token(located.block.id, true),
        ..located
    }
}

/// Only the blocks of a file that is located come with tokens, since a listing needs no right to the file.
fn with_read_tokens(mut entry: fs::Entry) -> fs::Entry {
    entry
        .blocks
        .iter_mut()
        .for_each(|located| located.token = security::block_token(located.block.id, false));
    entry
}

async fn issue_token(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: fs::IssueTokenRequest,
) -> Result<fs::IssuedToken> {
    let Some(keys) = security::keys() else {
        fail!(
            Unsupported,
            "the cluster is not in secure mode, and has no tokens"
        )
    };
    caller.require(Scope::User)?;
    let claims = namenode
        .serve(caller, |core, user| core.new_claims(user, &request))
        .await?;
    tracing::info!(target: audit::TARGET, "issued token={:016x} to={:?}", claims.id, claims.user);
    Ok(fs::IssuedToken {
        token: keys.sign(&claims).reveal().to_owned(),
    })
}

pub fn routes(namenode: Arc<NameNode>) -> Routes<NameNode> {
    Routes::new(namenode)
        .monitored()
        .core(Core::describe)
        .core(Core::stat)
        .core(Core::test_access)
        .core(Core::list)
        .core(|core, user, request| core.locate(user, request).map(with_read_tokens))
        .core(|core, user, request| {
            Ok(fs::Listing {
                entries: core
                    .locate_many(user, request)
                    .into_iter()
                    .map(with_read_tokens)
                    .collect(),
                remaining: 0,
            })
        })
        .sliced(Core::summarize)
        .core(Core::make_directory)
        .core(Core::rename)
        .sliced(Core::move_to_trash)
        .core(Core::concat)
        .sliced(Core::delete)
        .core(Core::set_attributes)
        .core(Core::create)
        .core(Core::append)
        .core(|core, user, request| core.add_block(user, request).map(for_writing))
        .core(Core::abandon_block)
        .core(|core, user, request| core.new_stamp(user, request).map(for_writing))
        .core(Core::update_pipeline)
        .core(Core::record_length)
        .core(Core::complete)
        .core(Core::recover_lease)
        .core(Core::truncate)
        .core(Core::report_damage)
        .sliced(Core::report)
        .core(Core::set_safe_mode)
        .core(Core::decommission)
        .core(Core::balance)
        .sliced(Core::delete_orphans)
        .core(Core::revoke_tokens)
        .core(|_, _, _: fs::CheckTokenRequest| Ok(Done {}))
        .call(issue_token)
        .for_daemons(Core::acquire_jobtracker_lease)
        .call(renew_jobtracker_lease)
        .for_daemons(Core::make_staging_folder)
        .for_daemons(Core::accept_job)
        .for_daemons(Core::record_verdict)
        .call(end_job)
        .call(hold_lease)
        .call(checkpoint)
        .call(read_checkpoint)
        .duplex(heartbeats)
}

async fn renew_jobtracker_lease(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: RenewLeaseRequest,
) -> Result<News> {
    struct Hold<'a> {
        namenode: &'a NameNode,
        epoch: u64,
        is_finished: bool,
    }
    impl Drop for Hold<'_> {
        fn drop(&mut self) {
            if !self.is_finished {
                self.namenode
                    .step(|core| core.note_jobtracker_cut(self.epoch));
            }
        }
    }
    caller.require(Scope::Daemon)?;
    let renew = |core: &mut Core, user: &User| core.renew_jobtracker_lease(user, request.epoch);
    let mut storage = namenode.storage.subscribe();
    let news = namenode.serve(caller.clone(), renew).await?;
    if request.known.as_ref() != Some(&news) {
        return Ok(news);
    }
    let mut hold = Hold {
        namenode: &namenode,
        epoch: request.epoch,
        is_finished: false,
    };
    let _ = tokio::time::timeout(namenode.heartbeat_interval, storage.changed()).await;
    let news = namenode.serve(caller, renew).await;
    hold.is_finished = true;
    news
}

async fn end_job(namenode: Arc<NameNode>, caller: Caller, request: EndJobRequest) -> Result<Done> {
    caller.require(Scope::Daemon)?;
    namenode
        .serve_in_slices(caller, |core, user, check| {
            core.end_job(user, &request, check)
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
        holder: &'a str,
        is_finished: bool,
    }
    impl Drop for Hold<'_> {
        fn drop(&mut self) {
            self.namenode
                .step(|core| core.end_hold(self.holder, !self.is_finished));
        }
    }
    check_name("client", &request.holder)?;
    let (interval, _) = namenode.step(|core| core.begin_hold(&request.holder));
    let hold = &mut Hold {
        namenode: &namenode,
        holder: &request.holder,
        is_finished: false,
    };
    tokio::time::sleep(HOLD.min(interval)).await;
    hold.is_finished = true;
    Ok(Done {})
}

async fn checkpoint(
    namenode: Arc<NameNode>,
    caller: Caller,
    _: fs::CheckpointRequest,
) -> Result<fs::Count> {
    namenode
        .serve(caller, |core, user| core.check_superuser(user))
        .await?;
    Ok(fs::Count {
        value: namenode
            .checkpointer
            .checkpoint_now(&namenode.journal)
            .await?,
    })
}

async fn read_checkpoint(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: fs::ReadCheckpointRequest,
) -> Result<fs::Chunk> {
    namenode
        .serve(caller, |core, user| core.check_superuser(user))
        .await?;
    let path = namenode.folder.checkpoint_path(request.edit);
    daemon::unblock(move || {
        let (mut file, mut data) = (
            std::fs::File::open(&path).context(path.display())?,
            Vec::new(),
        );
        file.seek(SeekFrom::Start(request.offset))?;
        file.take(CHECKPOINT_CHUNK).read_to_end(&mut data)?;
        Ok(fs::Chunk { data })
    })
    .await
}

async fn heartbeats(
    namenode: Arc<NameNode>,
    caller: Caller,
    mut link: Link<Heartbeat, Orders>,
) -> Result<()> {
    namenode.note_member(&caller);
    let mut first = link.receive().await?;
    let Some(registration) = first.registration.take() else {
        fail!(InvalidInput, "a DataNode must register first")
    };
    let session = namenode
        .serve(caller, |core, user| core.register(user, registration))
        .await?;
    let bell = Arc::new(Notify::new());
    namenode
        .guarded
        .lock()
        .bells
        .insert(session.node, bell.clone());
    let outcome = converse(&namenode, session, &bell, first, link).await;
    namenode.step(|core| core.disconnect(session));
    outcome
}

/// A message may hold a great many changes, so the core is given them a slice at a time.
async fn take_in(namenode: &NameNode, session: Session, mut heartbeat: Heartbeat) -> Result<()> {
    let mut changes = std::mem::take(&mut heartbeat.changes).into_iter();
    while changes.len() > SLICE {
        let slice = Heartbeat {
            changes: changes.by_ref().take(SLICE).collect(),
            ends_full_report: false,
            ..heartbeat.clone()
        };
        namenode.step(|core| core.heartbeat(session, slice)).0?;
        tokio::task::yield_now().await;
    }
    namenode
        .step(|core| {
            core.heartbeat(
                session,
                Heartbeat {
                    changes: changes.collect(),
                    ..heartbeat
                },
            )
        })
        .0
}

async fn converse(
    namenode: &NameNode,
    session: Session,
    bell: &Notify,
    first: Heartbeat,
    mut link: Link<Heartbeat, Orders>,
) -> Result<()> {
    let (mut heard, mut members_sent) = (Some(first), 0);
    loop {
        // Routine reports of finished blocks need no answer, and there is one for every replica written.
        let wants_answer = heard
            .as_ref()
            .is_none_or(|heartbeat| heartbeat.changes.is_empty() || heartbeat.ends_full_report);
        if let Some(heartbeat) = heard {
            take_in(namenode, session, heartbeat).await?;
        }
        if wants_answer {
            let heartbeat_ms = namenode.heartbeat_interval.as_millis() as u64;
            let orders = namenode.durably(|core| {
                let orders = core.take_orders(session, ORDERS_PER_MESSAGE)?;
                let is_news =
                    std::mem::replace(&mut members_sent, core.members().len()) != members_sent;
                let members = core
                    .members()
                    .take_while(|_| is_news)
                    .map(|address| address.to_string())
                    .collect();
                Ok(Orders {
                    members,
                    cluster_id: core.cluster_id().to_owned(),
                    durable_edit: core.last_edit(),
                    heartbeat_ms,
                    orders,
                })
            });
            let orders = orders.await?;
            if orders.orders.len() == ORDERS_PER_MESSAGE {
                bell.notify_one();
            }
            link.send(orders).await?;
        }
        heard = tokio::select! {
            heartbeat = link.receive() => Some(heartbeat?),
            () = bell.notified() => None,
        };
    }
}
