//! The Hadoop RPC front: `ClientProtocol`, translated to the requests that the core knows.

mod changes;
mod describe;
mod locations;
mod queries;
mod writers;

use std::time::{Duration, Instant};

use prost::Message;
use sengi_base::clock::Backoff;
use sengi_base::{ErrorKind, Result};
use sengi_net::rpc::Caller;
use sengi_server::audit;
use sengi_server::hadoop::{Exception, Service};

use crate::core::{Core, User};
use crate::server::NameNode;

/// Hadoop's clients give up on conditions that pass within seconds here, so the server waits for them.
const PATIENCE: Duration = Duration::from_secs(20);

struct Call<'a> {
    namenode: &'a NameNode,
    caller: Caller,
    method: &'a str,
    request: &'a [u8],
}

impl Call<'_> {
    fn reads_only(&self) -> bool {
        ["get", "is", "check", "msync", "renewLease"]
            .iter()
            .any(|start| self.method.starts_with(start))
            && self.method != "getAdditionalDatanode"
    }

    async fn answer<Request, Reply>(
        self,
        handler: fn(&mut Core, &User, Request) -> Result<Reply>,
    ) -> Result<Vec<u8>, Exception>
    where
        Request: Message + Default + Clone + std::fmt::Debug,
        Reply: Message,
    {
        let whole = move |core: &mut Core, user: &User, request: &Request, (): &mut ()| {
            handler(core, user, request.clone()).map(Some)
        };
        self.answer_in_slices(whole).await
    }

    async fn answer_in_slices<Request, Progress, Reply>(
        self,
        handler: impl Fn(&mut Core, &User, &Request, &mut Progress) -> Result<Option<Reply>>,
    ) -> Result<Vec<u8>, Exception>
    where
        Request: Message + Default + std::fmt::Debug,
        Progress: Default,
        Reply: Message,
    {
        let request = Request::decode_length_delimited(self.request)?;
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let mut is_passing = false;
            let mut entry =
                audit::Entry::new(&self.caller, &(self.method, &request), self.reads_only());
            let slice = |core: &mut Core, user: &User, progress: &mut Progress| {
                is_passing = core.safe_mode_is_passing();
                handler(core, user, &request, progress)
            };
            let outcome = self
                .namenode
                .serve_in_slices(self.caller.clone(), slice)
                .await;
            entry.finish(outcome.as_ref().err());
            let passes = match outcome.as_ref().err().map(sengi_base::Error::kind) {
                Some(ErrorKind::Unavailable | ErrorKind::Recovering) => true,
                kind => kind == Some(ErrorKind::SafeMode) && is_passing,
            };
            if !passes || started.elapsed() > PATIENCE {
                return Ok(outcome?.encode_length_delimited_to_vec());
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }
}

impl Service for NameNode {
    const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";

    async fn call(
        &self,
        caller: Caller,
        method: &str,
        request: &[u8],
    ) -> Result<Vec<u8>, Exception> {
        let call = Call {
            namenode: self,
            caller,
            method,
            request,
        };
        match method {
            "getFileInfo" | "getFileLinkInfo" => call.answer(queries::status).await,
            "getLocatedFileInfo" => call.answer_in_slices(locations::located_status).await,
            "getListing" => call.answer_in_slices(locations::listing).await,
            "getBlockLocations" => call.answer_in_slices(locations::locations).await,
            "getServerDefaults" => call.answer(queries::server_defaults).await,
            "getContentSummary" => call.answer_in_slices(queries::content_summary).await,
            "getQuotaUsage" => call.answer_in_slices(queries::quota_usage).await,
            "getFsStats" => call.answer_in_slices(queries::stats).await,
            "getPreferredBlockSize" => call.answer(queries::block_size).await,
            "isFileClosed" => call.answer(queries::is_closed).await,
            "checkAccess" => call.answer(queries::check_access).await,
            "msync" | "getEZForPath" | "getErasureCodingPolicy" | "getDelegationToken" => {
                call.answer(queries::nothing).await
            }
            "mkdirs" => call.answer(changes::make_directories).await,
            "rename" => call.answer(changes::rename).await,
            "rename2" => call.answer_in_slices(changes::rename_strictly).await,
            "delete" => call.answer_in_slices(changes::delete).await,
            "concat" => call.answer(changes::concat).await,
            "truncate" => call.answer(changes::truncate).await,
            "setPermission" => call.answer(changes::set_permission).await,
            "setOwner" => call.answer(changes::set_owner).await,
            "setTimes" => call.answer(changes::set_times).await,
            "setReplication" => call.answer(changes::set_replication).await,
            "setSafeMode" => call.answer(changes::safe_mode).await,
            "reportBadBlocks" => call.answer(changes::report_bad_blocks).await,
            "create" => call.answer(writers::create).await,
            "append" => call.answer(writers::append).await,
            "addBlock" => call.answer(writers::add_block).await,
            "abandonBlock" => call.answer(writers::abandon_block).await,
            "getAdditionalDatanode" => call.answer(writers::additional_nodes).await,
            "updateBlockForPipeline" => call.answer(writers::new_stamp).await,
            "updatePipeline" => call.answer(writers::update_pipeline).await,
            "fsync" => call.answer(writers::record_length).await,
            "complete" => call.answer(writers::complete).await,
            "renewLease" => call.answer(writers::renew_lease).await,
            "recoverLease" => call.answer(writers::recover_lease).await,
            _ => Err(Exception::no_such_method(method)),
        }
    }
}
