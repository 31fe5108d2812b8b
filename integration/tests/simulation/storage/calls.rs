//! How simulated DataNodes and clients reach the NameNode. They use its leader nowhere else.

use sengi_base::Result;
use sengi_namenode::fs::{changes, opening, removal, writes};
use sengi_namenode::{Leader, User, admin, to_the_end};
use sengi_proto::BlockId;
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::{Heartbeat, Order, Registration};
use sengi_proto::fs::{self, Block};

use super::Storage;
use super::master::superuser;
use crate::world::MASTER;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Account {
    #[default]
    Superuser,
    Guest,
}

pub trait Request: Clone + 'static {
    type Reply: 'static;
    const HANDLER: fn(&mut Leader, &User, Self) -> Result<Self::Reply>;
}

macro_rules! requests {
    ($($request:ident -> $reply:ident: $handler:expr;)*) => {$(
        impl Request for fs::$request {
            type Reply = fs::$reply;
            const HANDLER: fn(&mut Leader, &User, Self) -> Result<fs::$reply> = $handler;
        }
    )*};
}

requests! {
    AbandonBlockRequest -> Done: writes::abandon_block;
    AddBlockRequest -> LocatedBlock: writes::add_block;
    AppendRequest -> Entry: opening::append;
    CompleteRequest -> Done: writes::complete;
    ConcatRequest -> Done: changes::concat;
    CreateRequest -> Entry: opening::create;
    DecommissionRequest -> Done: admin::decommission;
    DeleteRequest -> Done: delete;
    NewStampRequest -> LocatedBlock: writes::new_stamp;
    RecordLengthRequest -> Done: writes::record_length;
    RenameRequest -> Done: changes::rename;
    SetAttributesRequest -> Done: changes::set_attributes;
    TruncateRequest -> Closed: opening::truncate;
    UpdatePipelineRequest -> Done: writes::update_pipeline;
}

fn delete(leader: &mut Leader, user: &User, request: fs::DeleteRequest) -> Result<fs::Done> {
    to_the_end(|check| removal::delete(leader, user, &request, check).transpose())
}

fn handle<R: Request>(
    leader: &mut Leader,
    caller: &User,
    (account, request): (Account, R),
) -> Result<R::Reply> {
    let mut user = caller.clone();
    if account == Account::Guest {
        user.name = "guest".to_owned();
    }
    R::HANDLER(leader, &user, request)
}

/// A DataNode's stream to one life of the NameNode.
#[derive(Clone, Copy)]
pub struct Session {
    host: usize,
    life: u64,
    id: sengi_namenode::Session,
}

impl Storage {
    /// A client's call, with its retries.
    pub async fn ask<R: Request>(
        &self,
        host: usize,
        account: Account,
        request: R,
    ) -> Result<R::Reply> {
        self.call(host, handle::<R>, (account, request)).await
    }

    pub async fn register(&self, host: usize, registration: Registration) -> Option<Session> {
        let life = self.world.life(MASTER);
        let answer = self.exchange(host, life, |leader| {
            leader.register(&superuser(None), registration)
        });
        let id = answer.await?.unwrap();
        Some(Session { host, life, id })
    }

    /// Returns the node's orders and the NameNode's last edit, unless the stream has broken.
    pub async fn heartbeat(
        &self,
        session: Session,
        heartbeat: Heartbeat,
    ) -> Option<(Vec<Order>, u64)> {
        let Session { host, life, id } = session;
        let mut named = Vec::new();
        for change in &heartbeat.changes {
            if let Some(Change::Stored(replica)) = &change.change {
                named.push(replica.block.id);
            }
        }
        let answer = self.exchange(host, life, |leader| -> Result<_> {
            for change in &heartbeat.changes {
                self.world.note(|| format!("host {host} says {change:?}"));
            }
            for block in &named {
                self.unreported.borrow_mut().remove(block);
            }
            leader.heartbeat(id, heartbeat)?;
            Ok((leader.take_orders(id, usize::MAX)?, leader.last_edit()))
        });
        answer.await?.ok()
    }

    pub async fn disconnect(&self, Session { host, life, id }: Session) -> Option<()> {
        self.exchange(host, life, |leader| leader.disconnect(id))
            .await
    }

    /// A look behind the scenes: the block, unless it is under construction or of no file.
    pub fn complete_block(&self, id: BlockId) -> Option<Block> {
        self.master.borrow().leader.state().complete_block(id)
    }
}
