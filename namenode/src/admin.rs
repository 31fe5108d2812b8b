//! Requests about the cluster as a whole, most of them an operator's.

use sengi_base::{Result, fail};
use sengi_proto::fs::{self, Done};

use crate::blocks::Survey;
use crate::leader::Leader;
use crate::permissions::User;
use crate::state::Edit;

pub fn describe(leader: &Leader, _: &User, _: fs::DescribeRequest) -> Result<fs::Cluster> {
    let cluster = leader.cluster();
    let jobtracker = leader.state().live_jobs().lease.as_ref();
    Ok(fs::Cluster {
        id: leader.cluster_id().to_owned(),
        settings: leader.config().values.clone(),
        jobtracker: jobtracker.map(|lease| lease.address.clone()),
        safe_mode: leader.safe_mode().reason(),
        safe_mode_is_passing: leader.safe_mode().is_passing(),
        connected_nodes: cluster
            .responsive_nodes()
            .map(|node| node.info.name.clone())
            .collect(),
    })
}

pub fn set_safe_mode(
    leader: &mut Leader,
    user: &User,
    request: fs::SetSafeModeRequest,
) -> Result<Done> {
    leader.access(user).check_superuser()?;
    if request.on {
        leader.enter_safe_mode();
    } else {
        leader.leave_safe_mode()?;
    }
    Ok(Done {})
}

pub fn decommission(
    leader: &mut Leader,
    user: &User,
    request: fs::DecommissionRequest,
) -> Result<Done> {
    leader.access(user).check_superuser()?;
    leader.at_most_once(user, |tx| {
        let name = request.node.as_str();
        let cluster = tx.cluster();
        let is_registered = cluster.nodes.iter().any(|node| node.info.name == name);
        let state = tx.state();
        let is_known =
            state.known_nodes().contains_key(name) || state.header().decommissioning.contains(name);
        if !is_registered && !is_known {
            fail!(
                NotFound,
                "no DataNode is called {name}; `sengi admin report` lists them"
            );
        }
        if !request.cancel
            && cluster
                .nodes_in_service()
                .all(|node| node.info.name == name)
        {
            fail!(
                InvalidInput,
                "{name} cannot be decommissioned: no other DataNode could take its blocks"
            );
        }
        tx.commit(Edit::SetDecommissioning {
            node: name.into(),
            decommissioning: !request.cancel,
        });
        Ok(())
    })
}

/// Only a dead node is removed, since its replicas have been made up for as far as they can be.
pub fn remove_node(
    leader: &mut Leader,
    user: &User,
    request: fs::RemoveNodeRequest,
) -> Result<Done> {
    leader.access(user).check_superuser()?;
    leader.check_finalized("record of its nodes")?;
    leader.safe_mode().check_no_lost_edits()?;
    leader.at_most_once(user, |tx| {
        let name = request.node.as_str();
        let mut is_known = tx.state().known_nodes().contains_key(name);
        for node in tx
            .cluster()
            .nodes
            .iter()
            .filter(|node| node.info.name == name)
        {
            if !node.dead {
                fail!(
                    InvalidInput,
                    "{name} is not dead; decommission it, stop it, and wait until it counts as dead"
                );
            }
            is_known = true;
        }
        if !is_known {
            fail!(
                NotFound,
                "no DataNode is called {name}; `sengi admin report` lists them"
            );
        }
        tx.commit(Edit::RemoveNode { name: name.into() });
        Ok(())
    })
}

/// Starts a round of the balancer's moves.
pub fn balance(
    leader: &mut Leader,
    user: &User,
    request: fs::BalanceRequest,
) -> Result<fs::BalanceReply> {
    leader.access(user).check_superuser()?;
    leader.safe_mode().check_writable()?;
    Ok(leader.balance(request.threshold_percent / 100.0))
}

pub fn delete_orphans(
    leader: &mut Leader,
    user: &User,
    _: &fs::DeleteOrphansRequest,
    survey: &mut Survey,
) -> Result<Option<fs::Count>> {
    leader.access(user).check_superuser()?;
    let Some(orphans) = survey.count_orphans(leader.cluster().nodes) else {
        return Ok(None);
    };
    leader.at_most_once(user, |tx| {
        tx.disown_orphans();
        Ok(())
    })?;
    Ok(Some(fs::Count { value: orphans }))
}

/// A reader's word is not taken: the bytes may have gone wrong on the way. The holder checks for
/// itself.
pub fn report_damage(
    leader: &mut Leader,
    _: &User,
    request: fs::ReportDamageRequest,
) -> Result<Done> {
    leader.note_suspect_replica(request.block, request.node);
    Ok(Done {})
}
