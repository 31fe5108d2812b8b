//! The Hadoop RPC front: `ClientProtocol`, translated to the requests that the leader knows.

mod changes;
mod describe;
mod locations;
mod queries;
mod writers;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use prost::Message;
use sengi_base::clock::Backoff;
use sengi_base::{Error, ErrorKind, Result};
use sengi_net::rpc::Caller;
use sengi_server::audit;
use sengi_server::hadoop::{Exception, Service};

use crate::leader::Leader;
use crate::permissions::User;
use crate::server::NameNode;

/// Hadoop's clients give up on conditions that pass within seconds here, so the server waits for
/// them.
const RETRY_LIMIT: Duration = Duration::from_secs(20);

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

    async fn read<Request, Reply>(
        self,
        handler: fn(&Leader, &User, Request) -> Result<Reply>,
    ) -> Result<Vec<u8>, Exception>
    where
        Request: Message + Default + Clone + Debug,
        Reply: Message,
    {
        let whole = move |leader: &mut Leader, user: &User, request: &Request, (): &mut ()| {
            handler(leader, user, request.clone()).map(Some)
        };
        self.answer_in_slices(whole).await
    }

    async fn read_in_slices<Request, Progress, Reply>(
        self,
        handler: fn(&Leader, &User, &Request, &mut Progress) -> Result<Option<Reply>>,
    ) -> Result<Vec<u8>, Exception>
    where
        Request: Message + Default + Debug,
        Progress: Default,
        Reply: Message,
    {
        let slice =
            move |leader: &mut Leader, user: &User, request: &Request, progress: &mut Progress| {
                handler(leader, user, request, progress)
            };
        self.answer_in_slices(slice).await
    }

    async fn answer<Request, Reply>(
        self,
        handler: fn(&mut Leader, &User, Request) -> Result<Reply>,
    ) -> Result<Vec<u8>, Exception>
    where
        Request: Message + Default + Clone + Debug,
        Reply: Message,
    {
        let whole = move |leader: &mut Leader, user: &User, request: &Request, (): &mut ()| {
            handler(leader, user, request.clone()).map(Some)
        };
        self.answer_in_slices(whole).await
    }

    async fn answer_in_slices<Request, Progress, Reply>(
        self,
        handler: impl Fn(&mut Leader, &User, &Request, &mut Progress) -> Result<Option<Reply>>,
    ) -> Result<Vec<u8>, Exception>
    where
        Request: Message + Default + Debug,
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
            let slice = |leader: &mut Leader, user: &User, progress: &mut Progress| {
                is_passing = leader.safe_mode().is_passing();
                handler(leader, user, &request, progress)
            };
            let outcome = self
                .namenode
                .serve_in_slices(self.caller.clone(), slice)
                .await;
            entry.finish(outcome.as_ref().err());
            let passes = match outcome.as_ref().err().map(Error::kind) {
                Some(ErrorKind::Unavailable | ErrorKind::Recovering) => true,
                Some(ErrorKind::SafeMode) => is_passing,
                _ => false,
            };
            if !passes || started.elapsed() > RETRY_LIMIT {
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
            "getFileInfo" | "getFileLinkInfo" => call.read(queries::status).await,
            "getLocatedFileInfo" => call.read_in_slices(locations::located_status).await,
            "getListing" => call.read_in_slices(locations::listing).await,
            "getBlockLocations" => call.read_in_slices(locations::locations).await,
            "getServerDefaults" => call.read(queries::server_defaults).await,
            "getContentSummary" => call.read_in_slices(queries::content_summary).await,
            "getQuotaUsage" => call.read_in_slices(queries::quota_usage).await,
            "getFsStats" => call.read_in_slices(queries::stats).await,
            "getPreferredBlockSize" => call.read(queries::block_size).await,
            "isFileClosed" => call.read(queries::is_closed).await,
            "checkAccess" => call.read(queries::check_access).await,
            "msync" | "getEZForPath" | "getErasureCodingPolicy" | "getDelegationToken" => {
                call.read(queries::nothing).await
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
