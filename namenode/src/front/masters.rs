//! The calls about the masters themselves, and about the feature level that they share.

use std::sync::Arc;
use std::time::Duration;

use sengi_base::{Context, Error, Result, fail};
use sengi_net::rpc::{Caller, Link};
use sengi_proto::fs::Done;
use sengi_proto::log;
use sengi_proto::masters::{
    AddMasterReply, AddMasterRequest, AwaitActiveReply, AwaitActiveRequest, FinalizeUpgradeRequest,
    GetRoleRequest, ListMastersRequest, MasterList, RemoveMasterRequest, Role, TransferReply,
    TransferRequest,
};

use crate::server::NameNode;
use crate::state::{Edit, LEVEL};

const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub async fn answer_peer(
    namenode: Arc<NameNode>,
    _: Caller,
    link: Link<log::Request, log::Reply>,
) -> Result<()> {
    namenode.consensus().answer_peer(link).await
}

pub async fn get_role(namenode: Arc<NameNode>, _: Caller, _: GetRoleRequest) -> Result<Role> {
    let consensus = namenode.consensus();
    Ok(Role {
        id: consensus.id(),
        address: consensus.address().to_owned(),
        is_active: namenode.core().standing().is_active,
        founder: consensus.founder(),
        known_level: LEVEL,
        superuser: namenode.config().superuser.clone(),
    })
}

pub async fn await_active(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: AwaitActiveRequest,
) -> Result<AwaitActiveReply> {
    let limit = Duration::from_millis(request.wait_ms).min(LONGEST_WAIT);
    let promotion = namenode.core().wait_until(|standing| standing.is_active);
    if tokio::time::timeout(limit, promotion).await.is_err() {
        namenode.consensus().find_active(Duration::ZERO).await?;
        return Ok(AwaitActiveReply { is_active: false });
    }
    // It may have been deposed without knowing.
    namenode
        .serve(caller, |_, _| Ok(AwaitActiveReply { is_active: true }))
        .await
}

pub async fn list(
    namenode: Arc<NameNode>,
    caller: Caller,
    _: ListMastersRequest,
) -> Result<MasterList> {
    let level = namenode
        .serve(caller, |leader, _| Ok(leader.state().level()))
        .await?;
    Ok(MasterList {
        masters: namenode.consensus().list_masters(),
        term: namenode.consensus().term(),
        level,
        known_level: LEVEL,
    })
}

/// A change of the masters goes on if its caller hangs up, since it would be left half way.
async fn despite_hang_up<T: Send + 'static>(
    change: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(change).await.map_err(Error::other)?
}

pub async fn add(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: AddMasterRequest,
) -> Result<AddMasterReply> {
    namenode.check_superuser(caller).await?;
    let level = namenode.step(|leader| leader.state().level())?;
    if level == 0 {
        fail!(
            InvalidInput,
            "sengi 0.1.0 has only one master, so there can be no more until `sengi admin upgrade finalize`"
        );
    }
    let votes = despite_hang_up(async move {
        namenode
            .consensus()
            .add_master(&request.address, level)
            .await
    })
    .await?;
    Ok(AddMasterReply { votes })
}

pub async fn remove(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: RemoveMasterRequest,
) -> Result<Done> {
    namenode.check_superuser(caller).await?;
    despite_hang_up(async move { namenode.consensus().remove_master(&request.address).await })
        .await?;
    Ok(Done {})
}

pub async fn transfer(
    namenode: Arc<NameNode>,
    caller: Caller,
    request: TransferRequest,
) -> Result<TransferReply> {
    namenode.check_superuser(caller).await?;
    let address = namenode
        .consensus()
        .transfer(request.address.as_deref())
        .await?;
    Ok(TransferReply { address })
}

/// A master of an earlier release could not apply the edits that the new level allows.
pub async fn finalize_upgrade(
    namenode: Arc<NameNode>,
    caller: Caller,
    _: FinalizeUpgradeRequest,
) -> Result<Done> {
    namenode.check_superuser(caller.clone()).await?;
    for address in namenode.masters() {
        let role = namenode.consensus().role_at(&address).await;
        if role.context("every master must answer")?.known_level < LEVEL {
            fail!(
                InvalidInput,
                "the master at {address} is of an earlier release; upgrade it first"
            );
        }
    }
    namenode
        .serve(caller, |leader, _| {
            leader.safe_mode().check_no_lost_edits()?;
            if leader.state().level() < LEVEL {
                leader.begin().commit(Edit::RaiseLevel { level: LEVEL });
            }
            Ok(Done {})
        })
        .await
}
