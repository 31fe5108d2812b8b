//! The Hadoop RPC front: `ClientProtocol`, translated to the requests that the leader knows.

mod call;
mod changes;
mod describe;
mod first_use;
mod locations;
mod queries;
mod reports;
mod standby;
mod tokens;
mod writers;

use std::time::{Duration, Instant};

use sengi_base::clock::Backoff;
use sengi_base::{ErrorKind, is_passing};
use sengi_net::rpc::Caller;
use sengi_proto::acls::Change;
use sengi_server::hadoop::{Exception, Service};
use sengi_server::{Authenticator, audit};

use self::call::{Call, Received};
use crate::fs::{acls, diff, quotas, snapshots, xattrs};
use crate::leader::Leader;
use crate::permissions::User;
use crate::server::NameNode;

/// Hadoop's clients give up on conditions that pass within seconds here, so the server waits for
/// them.
const RETRY_LIMIT: Duration = Duration::from_secs(20);

impl Service for NameNode {
    const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";

    async fn call(
        &self,
        caller: Caller,
        method: &str,
        request: &[u8],
    ) -> Result<Vec<u8>, Exception> {
        if method == "getHAServiceState" {
            return Ok(standby::state(self));
        }
        let received = Received {
            caller: &caller,
            method,
            request,
        };
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            standby::wait_to_be_active(self, started + RETRY_LIMIT).await?;
            let vetted = self.vet(&caller).await;
            if let Err(error) = vetted.and_then(|()| self.check_still_trusted(&caller)) {
                audit::refusal(caller.peer, "Hadoop RPC", &error);
                return Err(error.into());
            }
            match method {
                "getDelegationToken" => return tokens::get(self, &caller, request).await,
                "renewDelegationToken" => return tokens::renew(self, &caller, request).await,
                "cancelDelegationToken" => return tokens::cancel(self, &caller, request).await,
                "getFileInfo" => first_use::make_standard_folder(self, &caller, request).await,
                _ => {}
            }
            let mut call = route(&received)?;
            let mut does_safe_mode_pass = false;
            let slice = |leader: &mut Leader, user: &User, (): &mut ()| {
                does_safe_mode_pass = leader.safe_mode().is_passing();
                (call.next_slice)(leader, user)
            };
            let outcome = self.serve_in_slices(caller.clone(), slice).await;
            call.audit_entry.finish(outcome.as_ref().err());
            let error = match outcome {
                Ok(encode) => return Ok(encode()),
                Err(error) => error,
            };
            let is_worth_waiting = match error.kind() {
                ErrorKind::SafeMode => does_safe_mode_pass,
                _ => is_passing(&error),
            };
            if !is_worth_waiting || started.elapsed() > RETRY_LIMIT {
                return Err(error.into());
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }
}

fn route(call: &Received) -> Result<Call, Exception> {
    match call.method {
        "getFileInfo" | "getFileLinkInfo" => call.read(queries::status),
        "getLocatedFileInfo" => call.read_in_slices(locations::located_status),
        "getListing" => call.read_in_slices(locations::listing),
        "getBlockLocations" => call.read_in_slices(locations::locations),
        "getServerDefaults" => call.read(queries::server_defaults),
        "getContentSummary" => call.read_in_slices(queries::content_summary),
        "getQuotaUsage" => call.read_in_slices(quotas::usage),
        "getAclStatus" => call.read(acls::get_acl),
        "getXAttrs" => call.read(xattrs::get_xattrs),
        "listXAttrs" => call.read(xattrs::list_xattrs),
        "getSnapshottableDirListing" => call.read(queries::snapshottable_folders),
        "getSnapshotListing" => call.read(queries::snapshots_of),
        "getSnapshotDiffReport" => call.read_in_slices(diff::diff),
        "getFsStats" => call.read_in_slices(reports::stats),
        "getFsReplicatedBlockStats" => call.read_in_slices(reports::replicated_stats),
        "getFsECBlockGroupStats" => call.read(reports::erasure_coded_stats),
        "getDatanodeReport" => call.read_in_slices(reports::datanodes),
        "listCorruptFileBlocks" => call.read_in_slices(reports::corrupt_files),
        "listOpenFiles" => call.read(reports::open_files),
        "getStoragePolicies" => call.read(reports::storage_policies),
        "getStoragePolicy" => call.read(reports::storage_policy),
        "listEncryptionZones" => call.read(reports::empty_page),
        "getPreferredBlockSize" => call.read(queries::block_size),
        "isFileClosed" => call.read(queries::is_closed),
        "checkAccess" => call.read(queries::check_access),
        "msync"
        | "getSlowDatanodeReport"
        | "getErasureCodingPolicies"
        | "getEZForPath"
        | "getErasureCodingPolicy" => call.read(queries::nothing),
        "mkdirs" => call.change(changes::make_directories),
        "rename" => call.change(changes::rename),
        "rename2" => call.change_in_slices(changes::rename_strictly),
        "delete" => call.change_in_slices(changes::delete),
        "concat" => call.change(changes::concat),
        "truncate" => call.change(changes::truncate),
        "setPermission" => call.change(changes::set_permission),
        "setOwner" => call.change(changes::set_owner),
        "setTimes" => call.change(changes::set_times),
        "setReplication" => call.change(changes::set_replication),
        "setAcl" => call.change(changes::acl::<{ Change::Set as i32 }>),
        "modifyAclEntries" => call.change(changes::acl::<{ Change::Modify as i32 }>),
        "removeAclEntries" => call.change(changes::acl::<{ Change::RemoveEntries as i32 }>),
        "removeDefaultAcl" => call.change(changes::acl::<{ Change::RemoveDefault as i32 }>),
        "removeAcl" => call.change(changes::acl::<{ Change::RemoveAll as i32 }>),
        "setXAttr" => call.change(xattrs::set_xattr),
        "removeXAttr" => call.change(xattrs::remove_xattr),
        "setQuota" => call.change(quotas::set_quota),
        "allowSnapshot" => call.change(snapshots::allow),
        "disallowSnapshot" => call.change(snapshots::disallow),
        "createSnapshot" => call.change(snapshots::create),
        "renameSnapshot" => call.change(snapshots::rename),
        "deleteSnapshot" => call.change(snapshots::delete),
        "setSafeMode" => call.change(changes::safe_mode),
        "reportBadBlocks" => call.change(changes::report_bad_blocks),
        "create" => call.change(writers::create),
        "append" => call.change(writers::append),
        "addBlock" => call.change(writers::add_block),
        "abandonBlock" => call.change(writers::abandon_block),
        "getAdditionalDatanode" => call.change(writers::additional_nodes),
        "updateBlockForPipeline" => call.change(writers::new_stamp),
        "updatePipeline" => call.change(writers::update_pipeline),
        "fsync" => call.change(writers::record_length),
        "complete" => call.change(writers::complete),
        "renewLease" => call.note(writers::renew_lease),
        "recoverLease" => call.change(writers::recover_lease),
        _ => Err(Exception::no_such_method(call.method)),
    }
}
