//! Every route of every daemon, with tokens that must not open it. Each daemon lists its routes in `/metrics`.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use sengi_base::ErrorKind;
use sengi_integration::hadoop_rpc::Client;
use sengi_integration::{Cluster, Run, http};
use sengi_net::Stream;
use sengi_net::rpc::{Connection, block_on};
use sengi_net::security::{self, Claims, Scope, Token};
use sengi_proto::transfer::{self, BaseHeader, BlockOpResponse, ClientOperationHeader, Operation};
use sengi_proto::{
    AttemptId, BlockId, Call, Duplex, JobId, datanode, fs, jobs, live_jobs, read_message,
    write_message,
};

const FILE: &str = "/user/owner/private";

/// Who gets in, besides the superuser.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Public,
    AnyUser,
    Owner,
}

/// Tries a route at an address with a token, and returns whether it was refused.
type Try = Box<dyn Fn(&str, Option<&Token>) -> bool>;
type Route = (&'static str, Access, Try);

fn connect(address: &str, token: Option<&Token>) -> Connection {
    let user = token
        .map(|token| token.claims().user.as_str())
        .filter(|user| !user.is_empty());
    Connection::new("daemon", address, user.unwrap_or("owner"))
        .unwrap()
        .with_token(token.cloned())
}

fn is_refusal<T>(outcome: sengi_base::Result<T>) -> bool {
    outcome.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

fn call<C: Call>(access: Access, request: C) -> Route {
    let attempt = move |address: &str, token: Option<&Token>| {
        is_refusal(connect(address, token).call(request.clone()))
    };
    (C::PATH, access, Box::new(attempt))
}

fn duplex<D: Duplex>() -> Route {
    let attempt = |address: &str, token: Option<&Token>| {
        is_refusal(block_on(connect(address, token).open(D::default())))
    };
    (D::PATH, Access::Owner, Box::new(attempt))
}

fn https(address: &str, line: &str, token: Option<&Token>) -> http::Reply {
    let header = token.map(|token| format!("Authorization: Bearer {}", token.reveal()));
    http::secure_request(address, line, header.as_deref().as_slice())
}

fn page(route: &'static str, access: Access, line: String) -> Route {
    (
        route,
        access,
        Box::new(move |address, token| https(address, &line, token).status == 403),
    )
}

fn stream(address: &str) -> Stream {
    Stream::connect(address, Duration::from_secs(60)).unwrap()
}

fn block_operation<O: Operation>(
    name: &'static str,
    make: impl Fn(Option<&str>) -> O + 'static,
) -> Route {
    let attempt = move |address: &str, token: Option<&Token>| {
        let mut stream = stream(address);
        make(token.map(Token::reveal)).send(&mut stream).unwrap();
        read_message::<BlockOpResponse>(&mut stream, 1 << 16)
            .unwrap()
            .status()
            == transfer::Status::ErrorAccessToken
    };
    (name, Access::Owner, Box::new(attempt))
}

fn shuffle(map: AttemptId) -> Route {
    let attempt = move |address: &str, token: Option<&Token>| {
        let (mut stream, token) = (
            stream(address),
            token.map(|token| token.reveal().to_owned()),
        );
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
    let attempt = |address: &str, _: Option<&Token>| {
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
    let (path, lease, holder) = (|| FILE.to_owned(), || lease.clone(), || "writer".to_owned());
    let attempt = AttemptId::new(job, jobs::TaskKind::Map, 0, 0);
    let header = move |token: Option<&str>| ClientOperationHeader::new("", block, token, "");
    vec![
        call(AnyUser, fs::DescribeRequest {}),
        call(AnyUser, fs::ReportRequest {}),
        call(AnyUser, fs::CheckTokenRequest {}),
        call(AnyUser, fs::LocateManyRequest::default()),
        call(AnyUser, fs::ReportDamageRequest::default()),
        call(AnyUser, fs::HoldLeaseRequest::default()),
        call(Owner, fs::StatRequest { path: path() }),
        call(Owner, fs::ListRequest { path: path(), ..Default::default() }),
        call(Owner, fs::LocateRequest { path: path(), ..Default::default() }),
        call(Owner, fs::SummarizeRequest { path: path() }),
        call(Owner, fs::CheckAccessRequest { path: path(), access: 4 }),
        call(Owner, fs::MakeDirectoryRequest { path: path(), ..Default::default() }),
        call(Owner, fs::RenameRequest { from: path(), to: "/tmp/taken".to_owned(), ..Default::default() }),
        call(Owner, fs::MoveToTrashRequest { rename: fs::RenameRequest { from: path(), ..Default::default() } }),
        call(Owner, fs::ConcatRequest { target: path(), ..Default::default() }),
        call(Owner, fs::DeleteRequest { path: path(), recursive: true }),
        call(Owner, fs::SetAttributesRequest { path: path(), mode: Some(0o777), ..Default::default() }),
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
        call(Owner, fs::SetSafeModeRequest::default()),
        call(Owner, fs::DecommissionRequest::default()),
        call(Owner, fs::BalanceRequest::default()),
        call(Owner, fs::DeleteOrphansRequest {}),
        call(Owner, fs::CheckpointRequest {}),
        call(Owner, fs::ReadCheckpointRequest::default()),
        duplex::<datanode::Heartbeat>(),
        call(Owner, datanode::VisibleLengthRequest { block }),
        block_operation("read-block", move |token| transfer::OpReadBlock { header: header(token), ..Default::default() }),
        block_operation("write-block", move |token| transfer::OpWriteBlock { header: header(token), ..Default::default() }),
        block_operation("transfer-block", move |token| transfer::OpTransferBlock { header: header(token), targets: Vec::new() }),
        block_operation("block-checksum", move |token| transfer::OpBlockChecksum { header: BaseHeader::new("", block, token), options: None }),
        call(AnyUser, jobs::NewJobRequest {}),
        call(AnyUser, jobs::ListJobsRequest {}),
        call(AnyUser, jobs::ListTrackersRequest {}),
        call(Owner, jobs::SubmitJobRequest { job }),
        call(Owner, jobs::GetJobRequest { job, wait_ms: 0 }),
        call(Owner, jobs::ListAttemptsRequest { job, ..Default::default() }),
        call(Owner, jobs::KillJobRequest { job }),
        call(Owner, jobs::SetPriorityRequest { job, priority: 0 }),
        call(Owner, jobs::MapOutputsRequest { job, skip: 0 }),
        call(Owner, jobs::FetchFailureRequest { reduce: attempt, ..Default::default() }),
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
        page("/jobs", AnyUser, "GET /jobs".to_owned()),
        page("/files", Owner, format!("GET /files?path={FILE}")),
        page("/download", Owner, format!("GET /download?path={FILE}")),
        page("/job", Owner, format!("GET /job?id={job}")),
        page("/log", Owner, format!("GET /log?id={job}&attempt={attempt}")),
        page("/webhdfs/v1", AnyUser, "GET /webhdfs/v1?op=GETHOMEDIRECTORY".to_owned()),
        page("/webhdfs/v1/", AnyUser, "GET /webhdfs/v1/?op=LISTSTATUS".to_owned()),
        page("/webhdfs/v1/{*path}", Owner, format!("GET /webhdfs/v1{FILE}?op=OPEN&user.name=owner")),
    ]
}

pub fn every_route_refuses_bad_tokens(cluster: &Cluster, owner: &str, other: &str) {
    let ([owner, other], keys) = (
        [owner, other].map(|text| Token::parse(text).unwrap()),
        security::keys().unwrap(),
    );
    let (job, block) = (
        cluster.job(1).id().parse().unwrap(),
        BlockId(cluster.blocks(FILE)[0].id),
    );
    let request = fs::AppendRequest {
        path: FILE.to_owned(),
        holder: "writer".to_owned(),
        new_block: false,
    };
    let file = connect(&cluster.address, Some(&owner))
        .call(request)
        .unwrap()
        .id;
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
    let expired = keys.sign(&Claims::new("owner", Scope::Daemon, 0, 1));
    let text = keys
        .sign(&Claims::new("owner", Scope::Daemon, 0, u64::MAX))
        .reveal()
        .to_owned();
    let altered = Token::parse(&format!(
        "{}AAAAAAAA{}",
        &text[..text.len() - 12],
        &text[text.len() - 4..]
    ))
    .unwrap();
    let other_block =
        Token::parse(&security::block_token(BlockId(block.0 + 1), true).unwrap()).unwrap();
    let other_job = security::job_token("other", JobId { number: 999, ..job }).unwrap();

    let mut served = BTreeSet::new();
    for daemon in cluster.daemons().iter().take(4) {
        let address = daemon["address"].as_str().unwrap();
        let metrics = https(address, "GET /metrics", Some(&owner)).text();
        for name in metrics.lines().filter_map(|line| {
            line.strip_prefix("sengi_requests_total{route=\"")?
                .split('"')
                .next()
        }) {
            let (name, access, is_refused) = table
                .iter()
                .find(|it| it.0 == name)
                .unwrap_or_else(|| panic!("classify {name}"));
            for token in [
                None,
                Some(&expired),
                Some(&altered),
                Some(&other_block),
                Some(&other_job),
            ] {
                assert_eq!(
                    is_refused(address, token),
                    *access != Access::Public,
                    "{name} with {:?}",
                    token.map(Token::claims)
                );
            }
            assert_eq!(
                is_refused(address, Some(&other)),
                *access == Access::Owner,
                "{name} for another user"
            );
            served.insert(*name);
        }
        assert_eq!(http::request(address, "GET /healthz", &[], b"").status, 403);
    }
    assert_eq!(served, table.iter().map(|route| route.0).collect());
    assert!(is_refusal(
        connect(&cluster.address, Some(&other))
            .as_user("owner")
            .call(fs::DescribeRequest {})
    ));
    let oversized = fs::StatRequest {
        path: "/".repeat(2 << 20),
    };
    let refusal = |token| {
        connect(&cluster.address, token)
            .call(oversized.clone())
            .unwrap_err()
    };
    assert_eq!(
        refusal(None).kind(),
        ErrorKind::PermissionDenied,
        "the token is checked first"
    );
    assert!(refusal(Some(&owner)).to_string().contains("1048576"));
    let both = [&owner, &other].map(|token| {
        connect(&cluster.address, Some(token)).call(fs::LocateManyRequest {
            paths: vec![FILE.to_owned()],
            reader_node: None,
        })
    });
    assert_eq!(both.map(|found| found.unwrap().entries.len()), [1, 0]);
    let download = https(
        &cluster.address,
        &format!(
            "GET /webhdfs/v1{FILE}?op=OPEN&delegation={}",
            owner.reveal()
        ),
        None,
    );
    assert!(
        download.body
            == crate::as_holder(cluster, owner.reveal(), "fs -cat private")
                .ok()
                .as_bytes()
    );
}
