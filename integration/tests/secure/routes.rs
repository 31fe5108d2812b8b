//! Every route of every daemon, with tokens that must not open it. Each daemon lists its routes in `/metrics`.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use sengi_base::ErrorKind;
use sengi_integration::hadoop_rpc::Client;
use sengi_integration::{Cluster, Run, http};
use sengi_net::Stream;
use sengi_net::rpc::{Connection, block_on, codec};
use sengi_net::security::{Claims, Credentials, Scope, Security, Token, worker_user};
use sengi_proto::transfer::{self, BaseHeader, BlockOpResponse, ClientOperationHeader, Operation};
use sengi_proto::{
    AttemptId, BlockId, Call, Duplex, JobId, acls, batch, datanode, fs, jobs, live_jobs, log,
    masters, quotas, read_message, snapshots, write_message, xattrs,
};

const FILE: &str = "/user/owner/private";

const FOR_WORKERS: [&str; 6] = [
    fs::DescribeRequest::PATH,
    fs::CheckTokenRequest::PATH,
    live_jobs::FindJobTrackerRequest::PATH,
    masters::AwaitActiveRequest::PATH,
    datanode::Heartbeat::PATH,
    jobs::TrackerHeartbeat::PATH,
];

/// Who gets in, besides the superuser.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Public,
    AnyUser,
    Owner,
}

/// Tries a route at an address, and returns whether it was refused.
type Try = Box<dyn Fn(&str, &Credentials) -> bool>;
type Route = (&'static str, Access, Try);

fn connect(address: &str, credentials: &Credentials) -> Connection {
    let user = credentials
        .token()
        .map(|token| token.claims().user.as_str())
        .filter(|user| !user.is_empty());
    Connection::new("daemon", address, credentials.clone())
        .unwrap()
        .as_user(user.unwrap_or("owner"))
}

/// Spoils the hash, and the signature before it if there is one.
fn forge(token: &Token) -> String {
    let mut text = token.reveal().to_owned();
    let end = text.len();
    let has_signature = !matches!(token.claims().scope, Scope::Daemon | Scope::User);
    let start = if has_signature { end - 80 } else { end - 12 };
    text.replace_range(start..start + 8, "AAAAAAAA");
    text
}

fn is_refusal<T>(outcome: sengi_base::Result<T>) -> bool {
    outcome.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

fn call<C: Call>(access: Access, request: C) -> Route {
    let attempt = move |address: &str, credentials: &Credentials| {
        is_refusal(connect(address, credentials).call(request.clone()))
    };
    (C::PATH, access, Box::new(attempt))
}

/// A batch has no more rights than its calls would have by themselves.
fn batch_of_stat() -> Route {
    let attempt = |address: &str, credentials: &Credentials| {
        let stat = fs::StatRequest {
            path: FILE.to_owned(),
        };
        let calls = vec![batch::BatchedCall {
            path: fs::StatRequest::PATH.to_owned(),
            id: Vec::new(),
            request: codec::encode(&stat),
        }];
        match connect(address, credentials).call(batch::BatchRequest { calls }) {
            Ok(reply) => reply
                .failure
                .is_some_and(|it| it.kind == "PermissionDenied"),
            outcome => is_refusal(outcome),
        }
    };
    (batch::BatchRequest::PATH, Access::Owner, Box::new(attempt))
}

/// A user's own token is needed later, so one that it gets is cancelled in its place.
fn cancel_token() -> Route {
    let attempt = |address: &str, credentials: &Credentials| {
        let mut credentials = credentials.clone();
        if let Ok(delegated) = connect(address, &credentials).call(fs::DelegateRequest {}) {
            credentials = credentials.with_token(Token::parse(delegated.token()).ok());
        }
        is_refusal(connect(address, &credentials).call(fs::CancelTokenRequest {}))
    };
    (
        fs::CancelTokenRequest::PATH,
        Access::AnyUser,
        Box::new(attempt),
    )
}

fn duplex<D: Duplex>() -> Route {
    let attempt = |address: &str, credentials: &Credentials| {
        is_refusal(block_on(connect(address, credentials).open(D::default())))
    };
    (D::PATH, Access::Owner, Box::new(attempt))
}

fn https(address: &str, line: &str, credentials: &Credentials) -> http::Reply {
    let header = credentials
        .token()
        .map(|token| format!("Authorization: Bearer {}", token.reveal()));
    http::secure_request(address, credentials, line, header.as_deref().as_slice())
}

fn page(route: &'static str, access: Access, line: String) -> Route {
    (
        route,
        access,
        Box::new(move |address, credentials| https(address, &line, credentials).status == 403),
    )
}

fn stream(address: &str, credentials: &Credentials) -> Stream {
    Stream::connect(address, credentials, Duration::from_secs(60)).unwrap()
}

fn block_operation<O: Operation>(
    name: &'static str,
    make: impl Fn(Option<&str>) -> O + 'static,
) -> Route {
    let attempt = move |address: &str, credentials: &Credentials| {
        let mut stream = stream(address, credentials);
        make(credentials.token().map(Token::reveal))
            .send(&mut stream)
            .unwrap();
        read_message::<BlockOpResponse>(&mut stream, 1 << 16)
            .unwrap()
            .status()
            == transfer::Status::ErrorAccessToken
    };
    (name, Access::Owner, Box::new(attempt))
}

fn shuffle(map: AttemptId) -> Route {
    let attempt = move |address: &str, credentials: &Credentials| {
        let mut stream = stream(address, credentials);
        let token = credentials.token().map(|token| token.reveal().to_owned());
        stream.write_all(&sengi_spec::SHUFFLE_OPENING).unwrap();
        write_message(
            &mut stream,
            &jobs::ShuffleRequest {
                partition: 0,
                maps: vec![map],
                token,
                takes_paths: None,
            },
        )
        .unwrap();
        read_message::<jobs::ShuffleHeader>(&mut stream, 1 << 16)
            .unwrap()
            .error()
            .to_lowercase()
            .contains("token")
    };
    ("shuffle", Access::Owner, Box::new(attempt))
}

/// It takes no token, and is refused to this address.
fn hadoop_rpc() -> Route {
    let attempt = |address: &str, _: &Credentials| {
        let outcome = Client::connect(address, "owner", 1).call::<fs::Done>(
            1,
            "getServerDefaults",
            &fs::Done {},
        );
        outcome.is_err_and(|class| class.ends_with("AccessControlException"))
    };
    ("hadoop-rpc", Access::Owner, Box::new(attempt))
}

/// Each request is about the owner's file or job, or about the cluster as a whole.
#[rustfmt::skip]
fn table(job: JobId, lease: fs::Lease, block: fs::Block) -> Vec<Route> {
    use Access::{AnyUser, Owner, Public};
    let path = || FILE.to_owned();
    let lease = || lease.clone();
    let holder = || "writer".to_owned();
    let xattr = || xattrs::Xattr::named("user.a").unwrap();
    let attempt = AttemptId::new(job, jobs::TaskKind::Map, 0, 0);
    let header = move |token: Option<&str>| ClientOperationHeader::new("", block, token, "");
    vec![
        call(AnyUser, fs::DescribeRequest {}),
        call(AnyUser, fs::ReportRequest {}),
        call(AnyUser, fs::GetGroupsRequest { user: "owner".to_owned() }),
        call(AnyUser, fs::CheckTokenRequest {}),
        call(AnyUser, fs::LocateManyRequest::default()),
        call(AnyUser, fs::ReportDamageRequest::default()),
        call(AnyUser, fs::HoldLeaseRequest::default()),
        batch_of_stat(),
        call(Owner, fs::StatRequest { path: path() }),
        call(Owner, fs::ListRequest { path: path(), ..Default::default() }),
        call(Owner, fs::BrowseRequest { path: "/user/owner".to_owned(), ..Default::default() }),
        call(Owner, fs::LocateRequest { path: path(), ..Default::default() }),
        call(Owner, fs::SummarizeRequest { path: path() }),
        call(Owner, fs::CheckAccessRequest { path: path(), access: 4 }),
        call(Owner, fs::MakeDirectoryRequest { path: path(), ..Default::default() }),
        call(Owner, fs::RenameRequest { from: path(), to: "/tmp/taken".to_owned(), ..Default::default() }),
        call(Owner, fs::MoveToTrashRequest { rename: fs::RenameRequest { from: path(), ..Default::default() } }),
        call(Owner, fs::ExchangeRequest { path: path(), other: path(), ..Default::default() }),
        call(Owner, fs::ConcatRequest { target: path(), sources: vec![path()] }),
        call(Owner, fs::DeleteRequest { path: path(), recursive: true }),
        call(Owner, fs::SetAttributesRequest { path: path(), mode: Some(0o777), ..Default::default() }),
        call(Owner, acls::GetAclRequest { path: path() }),
        call(Owner, acls::ChangeAclRequest { path: path(), ..Default::default() }),
        call(Owner, xattrs::GetXattrsRequest { path: path(), wanted: Vec::new() }),
        call(Owner, xattrs::ListXattrsRequest { path: path() }),
        call(Owner, xattrs::SetXattrRequest { path: path(), xattr: xattr(), flags: xattrs::CREATE }),
        call(Owner, xattrs::RemoveXattrRequest { path: path(), xattr: xattr() }),
        call(Owner, quotas::GetQuotaUsageRequest { path: path() }),
        call(Owner, quotas::SetQuotaRequest::default()),
        call(Owner, snapshots::AllowSnapshotRequest::default()),
        call(Owner, snapshots::DisallowSnapshotRequest::default()),
        call(Owner, snapshots::ScheduleSnapshotsRequest::default()),
        call(Owner, snapshots::CreateSnapshotRequest { folder: path(), name: None }),
        call(Owner, snapshots::RenameSnapshotRequest { folder: path(), ..Default::default() }),
        call(Owner, snapshots::DeleteSnapshotRequest { folder: path(), ..Default::default() }),
        call(Owner, snapshots::ListSnapshotsRequest { folder: path() }),
        call(Owner, snapshots::DiffRequest { folder: path(), ..Default::default() }),
        call(AnyUser, snapshots::ListSnapshottableRequest {}),
        call(Owner, fs::CreateRequest { path: path(), holder: holder(), replication: 1, block_size: 512, ..Default::default() }),
        call(Owner, fs::AppendRequest { path: path(), holder: holder(), new_block: false }),
        call(Owner, fs::TruncateRequest { path: path(), length: 0 }),
        call(Owner, fs::RecoverLeaseRequest { path: path(), holder: None }),
        call(Owner, fs::AddBlockRequest { lease: lease(), ..Default::default() }),
        call(Owner, fs::AbandonBlockRequest { lease: lease(), block: block.id }),
        call(Owner, fs::NewStampRequest { lease: lease() }),
        call(Owner, fs::UpdatePipelineRequest { lease: lease(), ..Default::default() }),
        call(Owner, fs::RecordLengthRequest { lease: lease(), last_block_length: 1 }),
        call(Owner, fs::CompleteRequest { lease: lease(), last: None }),
        call(Owner, live_jobs::AcquireLeaseRequest::default()),
        call(Owner, live_jobs::RenewLeaseRequest::default()),
        call(Owner, live_jobs::MakeStagingFolderRequest::default()),
        call(Owner, live_jobs::AcceptJobRequest::default()),
        call(Owner, live_jobs::RecordVerdictRequest::default()),
        call(Owner, live_jobs::EndJobRequest::default()),
        call(Owner, fs::IssueTokenRequest { user: "owner".to_owned(), lifetime_ms: 1 }),
        call(Owner, fs::RevokeTokensRequest::default()),
        call(AnyUser, fs::DelegateRequest {}),
        cancel_token(),
        call(Owner, fs::SetSafeModeRequest::default()),
        call(Owner, fs::DecommissionRequest::default()),
        call(Owner, fs::RemoveNodeRequest::default()),
        call(Owner, fs::BalanceRequest::default()),
        call(Owner, fs::DeleteOrphansRequest {}),
        call(Owner, fs::RecoverOrphansRequest {}),
        call(Owner, fs::RefreshGroupsRequest::default()),
        call(Owner, fs::ListTokensRequest {}),
        call(Owner, fs::CheckpointRequest {}),
        call(Owner, fs::ReadCheckpointRequest::default()),
        call(AnyUser, live_jobs::FindJobTrackerRequest {}),
        call(Owner, live_jobs::SaveJobRecordsRequest::default()),
        call(Owner, live_jobs::SaveSchedulerSettingsRequest::default()),
        call(Owner, live_jobs::ListJobRecordsRequest::default()),
        call(Owner, live_jobs::ListAttemptRecordsRequest::default()),
        call(AnyUser, masters::GetRoleRequest {}),
        call(AnyUser, masters::AwaitActiveRequest { wait_ms: 0 }),
        call(AnyUser, masters::ListMastersRequest {}),
        call(Owner, masters::AddMasterRequest::default()),
        call(Owner, masters::RemoveMasterRequest::default()),
        call(Owner, masters::TransferRequest::default()),
        call(Owner, masters::FinalizeUpgradeRequest {}),
        duplex::<log::Request>(),
        duplex::<datanode::Heartbeat>(),
        call(Owner, datanode::VisibleLengthRequest { block }),
        block_operation("read-block", move |token| transfer::OpReadBlock { header: header(token), ..Default::default() }),
        block_operation("write-block", move |token| transfer::OpWriteBlock { header: header(token), ..Default::default() }),
        block_operation("transfer-block", move |token| transfer::OpTransferBlock { header: header(token), targets: Vec::new() }),
        block_operation("block-checksum", move |token| transfer::OpBlockChecksum { header: BaseHeader::new("", block, token), options: None }),
        call(AnyUser, jobs::NewJobRequest {}),
        call(AnyUser, jobs::ListJobsRequest {}),
        call(AnyUser, jobs::ListTrackersRequest {}),
        call(Owner, jobs::SubmitJobRequest { job, driver: None }),
        call(Owner, jobs::GetJobRequest { job, wait_ms: 0 }),
        call(Owner, jobs::ListAttemptsRequest { job, ..Default::default() }),
        call(Owner, jobs::FindAttemptsRequest { job, ..Default::default() }),
        call(Owner, jobs::InspectJobRequest { job, bars: 0 }),
        call(Owner, jobs::KillJobRequest { job }),
        call(Owner, jobs::KillAttemptRequest { attempt, counts_as_failure: false }),
        call(Owner, jobs::SetPriorityRequest { job, priority: 0 }),
        call(Owner, jobs::SetLimitsRequest { job, maps: None, reduces: None }),
        call(AnyUser, jobs::GetSchedulerRequest {}),
        call(Owner, jobs::ConfigureSchedulerRequest::default()),
        call(Owner, jobs::ForgetTrackerRequest::default()),
        call(Owner, jobs::MapOutputsRequest { job, skip: 0, run: None }),
        call(Owner, jobs::FetchFailureRequest { reduce: attempt, ..Default::default() }),
        call(Owner, jobs::CanCommitRequest { attempt }),
        call(Owner, jobs::SteerGraphRequest { job, ..Default::default() }),
        call(Owner, jobs::EndGraphRequest { job, ..Default::default() }),
        duplex::<jobs::TrackerHeartbeat>(),
        call(Owner, jobs::ReadLogRequest { attempt, offset: 0 }),
        shuffle(attempt),
        hadoop_rpc(),
        page("/healthz", Public, "GET /healthz".to_owned()),
        page("/readyz", Public, "GET /readyz".to_owned()),
        page("/console.css", Public, "GET /console.css".to_owned()),
        page("/console.js", Public, "GET /console.js".to_owned()),
        page("/sign-out", Public, "POST /sign-out".to_owned()),
        page("/sign-in", AnyUser, "POST /sign-in".to_owned()),
        page("/metrics", AnyUser, "GET /metrics".to_owned()),
        page("/", AnyUser, "GET /".to_owned()),
        page("/jmx", AnyUser, "GET /jmx".to_owned()),
        page("/jobs", AnyUser, "GET /jobs".to_owned()),
        page("/files", Owner, format!("GET /files?path={FILE}")),
        page("/download", Owner, format!("GET /download?path={FILE}")),
        page("/job", Owner, format!("GET /job?id={job}")),
        page("/attempts", Owner, format!("GET /attempts?id={job}")),
        page("/log", Owner, format!("GET /log?id={job}&attempt={attempt}")),
        page("/webhdfs/v1", AnyUser, "GET /webhdfs/v1?op=GETHOMEDIRECTORY".to_owned()),
        page("/webhdfs/v1/", AnyUser, "GET /webhdfs/v1/?op=LISTSTATUS".to_owned()),
        page("/webhdfs/v1/{*path}", Owner, format!("GET /webhdfs/v1{FILE}?op=OPEN&user.name=owner")),
    ]
}

/// `addresses` has a daemon of each kind.
pub fn every_route_refuses_bad_tokens(
    cluster: &Cluster,
    addresses: &[String],
    owner: &str,
    other: &str,
) {
    let Security::Secure(keys) = &cluster.security else {
        panic!("the cluster is open");
    };
    let nobody = cluster.security.anonymous_credentials();
    let holding = |text: &str| nobody.clone().with_token(Some(Token::parse(text).unwrap()));
    let owners_token = owner;
    let owner = holding(owners_token);
    let other = holding(other);
    let job = cluster.job(1).id().parse().unwrap();
    let block = BlockId(cluster.blocks(FILE)[0].id);
    let request = fs::AppendRequest {
        path: FILE.to_owned(),
        holder: "writer".to_owned(),
        new_block: false,
    };
    let file = connect(&cluster.address, &owner).call(request).unwrap().id;
    let table = table(
        job,
        fs::Lease {
            file,
            holder: "writer".to_owned(),
        },
        fs::Block {
            id: block,
            ..Default::default()
        },
    );

    // These would open every route, but for their date or their signature.
    let sign = |user, scope, lifetime_ms| {
        keys.sign(&Claims::new(user, scope, 0, lifetime_ms))
            .unwrap()
    };
    let expired = holding(sign("owner", Scope::Daemon, 1).reveal());
    let scopes = [
        Scope::Daemon,
        Scope::User,
        Scope::job(job),
        Scope::writing(block),
        Scope::logs(job),
    ];
    let mut useless = vec![nobody.clone(), expired];
    for scope in scopes {
        useless.push(holding(&forge(&sign("owner", scope, u64::MAX))));
    }
    let other_logs = Scope::logs(JobId { number: 999, ..job });
    useless.push(holding(sign("", other_logs, u64::MAX).reveal()));
    let worker = holding(sign(&worker_user("stray"), Scope::Worker, u64::MAX).reveal());
    let other_block = holding(
        &cluster
            .security
            .token_to_write(BlockId(block.0 + 1))
            .unwrap(),
    );
    let other_job = cluster
        .security
        .job_token("other", JobId { number: 999, ..job });
    useless.extend([other_block, nobody.clone().with_token(other_job)]);

    let mut served = BTreeSet::new();
    for address in addresses {
        let metrics = https(address, "GET /metrics", &owner).text();
        for name in metrics.lines().filter_map(|line| {
            line.strip_prefix("sengi_requests_total{route=\"")?
                .split('"')
                .next()
        }) {
            let (name, access, is_refused) = table
                .iter()
                .find(|it| it.0 == name)
                .unwrap_or_else(|| panic!("classify {name}"));
            for credentials in &useless {
                assert_eq!(
                    is_refused(address, credentials),
                    *access != Access::Public,
                    "{name} with {:?}",
                    credentials.token().map(Token::claims)
                );
            }
            assert_eq!(
                is_refused(address, &other),
                *access == Access::Owner,
                "{name} for another user"
            );
            assert_eq!(
                is_refused(address, &worker),
                *access != Access::Public && !FOR_WORKERS.contains(name),
                "{name} for a worker"
            );
            served.insert(*name);
        }
        assert_eq!(http::request(address, "GET /healthz", &[], b"").status, 403);
    }
    assert_eq!(served, table.iter().map(|route| route.0).collect());
    assert!(is_refusal(
        connect(&cluster.address, &other)
            .as_user("owner")
            .call(fs::DescribeRequest {})
    ));
    let oversized = fs::StatRequest {
        path: "/".repeat(2 << 20),
    };
    let refusal = |credentials| {
        connect(&cluster.address, credentials)
            .call(oversized.clone())
            .unwrap_err()
    };
    assert_eq!(
        refusal(&nobody).kind(),
        ErrorKind::PermissionDenied,
        "the token is checked first"
    );
    assert!(refusal(&owner).to_string().contains("1048576"));
    let both = [&owner, &other].map(|credentials| {
        connect(&cluster.address, credentials).call(fs::LocateManyRequest {
            paths: vec![FILE.to_owned()],
            reader_node: None,
        })
    });
    assert_eq!(both.map(|found| found.unwrap().entries.len()), [1, 0]);
    let download = https(
        &cluster.address,
        &format!("GET /webhdfs/v1{FILE}?op=OPEN&delegation={owners_token}"),
        &nobody,
    );
    assert!(
        download.body
            == crate::as_holder(cluster, owners_token, "fs -cat private")
                .ok()
                .as_bytes()
    );
}
