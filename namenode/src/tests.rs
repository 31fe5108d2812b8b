//! The leader on its own, where a test must set the clock or the order of events.

use std::time::Duration;

use sengi_base::CallId;
use sengi_base::clock::Now;
use sengi_base::settings::Configure;
use sengi_base::{ErrorKind, Settings};
use sengi_net::security::{Claims, Scope, Security};
use sengi_proto::datanode::change::Change;
use sengi_proto::snapshots::{
    AllowSnapshotRequest, CreateSnapshotRequest, DeleteSnapshotRequest, DiffRequest,
};
use sengi_proto::{JobId, NodeId, PROTOCOL_VERSION, STAGING_ROOT, datanode, fs, live_jobs as wire};

use crate::config::Config;
use crate::fs::reads::{self, Summarizing};
use crate::fs::removal::{self, SubtreeCheck};
use crate::fs::{changes, diff, opening, snapshots, writes};
use crate::slices::{SLICE, to_the_end};
use crate::state::{Edit, Ownership, State};
use crate::{Leader, Session, User, admin, groups, live_jobs, tokens};

const START_MS: u64 = 1_000_000_000;

fn user(name: &str) -> User {
    User {
        name: name.to_owned(),
        groups: Default::default(),
        call: None,
    }
}

fn calling(name: &str, number: u32) -> User {
    User {
        call: Some(CallId::new(1 << 64, number)),
        ..user(name)
    }
}

fn start(state: State) -> Leader {
    let mut leader = Leader::new(
        state,
        Config::new(&Settings::default(), "root".to_owned(), Security::Open),
        1,
    );
    leader.set_time(Now {
        wall_ms: START_MS,
        uptime: Duration::ZERO,
    });
    leader
}

fn new_leader() -> Leader {
    let ownership = Ownership {
        owner: "root".into(),
        group: "supergroup".into(),
    };
    start(State::new("cluster".to_owned(), &ownership, 0).unwrap())
}

/// Lets time pass, with a tick each second.
fn pass(leader: &mut Leader, seconds: u64) {
    for _ in 0..seconds {
        leader.set_time(Now {
            wall_ms: leader.now().wall_ms + 1000,
            uptime: leader.now().uptime + Duration::from_secs(1),
        });
        leader.tick();
    }
}

fn shift_clock(leader: &mut Leader, by_ms: i64) {
    let mut now = leader.now();
    now.wall_ms = now.wall_ms.saturating_add_signed(by_ms);
    leader.set_time(now);
}

fn mkdir(leader: &mut Leader, user: &User, path: &str) -> fs::Entry {
    changes::make_directory(
        leader,
        user,
        fs::MakeDirectoryRequest {
            path: path.to_owned(),
            mode: 0o777,
            unmasked_mode: None,
            parents: true,
        },
    )
    .unwrap()
}

fn stat(leader: &Leader, path: &str) -> Option<fs::Entry> {
    reads::stat(
        leader,
        &user("root"),
        fs::StatRequest {
            path: path.to_owned(),
        },
    )
    .unwrap()
    .entry
}

fn chmod(leader: &mut Leader, user: &User, path: &str, mode: u32) {
    let request = fs::SetAttributesRequest {
        path: path.to_owned(),
        mode: Some(mode),
        ..Default::default()
    };
    changes::set_attributes(leader, user, request).unwrap();
}

fn registration(number: u64) -> datanode::Registration {
    let name = format!("node-{number}");
    let node = fs::Node {
        id: NodeId(number),
        name: name.clone(),
        rack: "/rack".to_owned(),
        address: name,
    };
    datanode::Registration {
        node,
        protocol: PROTOCOL_VERSION,
        ..Default::default()
    }
}

/// Registers a DataNode that holds these blocks.
fn register(leader: &mut Leader, number: u64, blocks: &[fs::Block]) -> Session {
    let session = leader
        .register(&user("root"), registration(number))
        .unwrap();
    report(leader, session, blocks);
    session
}

fn report(leader: &mut Leader, session: Session, blocks: &[fs::Block]) {
    let stored = |&block| {
        Change::Stored(datanode::Replica {
            block,
            finalized: true,
            damaged: false,
        })
    };
    let heartbeat = datanode::Heartbeat {
        registration: None,
        space: fs::Space {
            capacity: 1 << 40,
            free: 1 << 40,
            ..Default::default()
        },
        changes: blocks
            .iter()
            .map(|block| datanode::Change {
                change: Some(stored(block)),
            })
            .collect(),
        ends_full_report: true,
    };
    leader.heartbeat(session, heartbeat).unwrap();
}

/// Starts a file, and its first block.
fn create(leader: &mut Leader, path: &str, length: u64) -> (fs::Lease, fs::Block) {
    let request = fs::CreateRequest {
        path: path.to_owned(),
        holder: "writer".to_owned(),
        replication: 1,
        block_size: 512,
        parents: true,
        ..Default::default()
    };
    let lease = fs::Lease {
        file: opening::create(leader, &user("root"), request).unwrap().id,
        holder: "writer".to_owned(),
    };
    let added = writes::add_block(
        leader,
        &user("root"),
        fs::AddBlockRequest {
            lease: lease.clone(),
            ..Default::default()
        },
    );
    (
        lease,
        fs::Block {
            length,
            ..added.unwrap().block
        },
    )
}

fn write(leader: &mut Leader, path: &str, length: u64) -> fs::Block {
    let (lease, block) = create(leader, path, length);
    writes::complete(
        leader,
        &user("root"),
        fs::CompleteRequest {
            lease,
            last: Some(block),
        },
    )
    .unwrap();
    block
}

fn stored_state(leader: Leader) -> State {
    leader.check_invariants();
    let mut state = State::default();
    for record in leader.state().records() {
        state.load(record).unwrap();
    }
    state
}

fn restart(leader: Leader) -> Leader {
    start(stored_state(leader))
}

#[test]
fn safe_mode_waits_for_the_blocks_or_the_node_timeout() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    let block = write(&mut leader, "/f", 10);

    let mut leader = restart(leader);
    pass(&mut leader, 59);
    assert!(leader.safe_mode().reason().is_some());
    register(&mut leader, 1, &[block]);
    assert_eq!(leader.safe_mode().reason(), None);

    let mut leader = restart(leader);
    pass(&mut leader, 60);
    assert_eq!(leader.safe_mode().reason(), None);
}

#[test]
fn abandoning_an_appended_block_keeps_its_one_byte() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    let block = write(&mut leader, "/f", 1);
    let request = fs::AppendRequest {
        path: "/f".to_owned(),
        holder: "writer".to_owned(),
        new_block: false,
    };
    let lease = fs::Lease {
        file: opening::append(&mut leader, &user("root"), request)
            .unwrap()
            .id,
        holder: "writer".to_owned(),
    };
    writes::abandon_block(
        &mut leader,
        &user("root"),
        fs::AbandonBlockRequest {
            lease,
            block: block.id,
        },
    )
    .unwrap();
    assert_eq!(stat(&leader, "/f").unwrap().length, 1);
}

#[test]
fn many_reports_of_one_bad_replica_make_one_order() {
    let mut leader = new_leader();
    let session = register(&mut leader, 1, &[]);
    let block = write(&mut leader, "/f", 10);
    for _ in 0..100 {
        admin::report_damage(
            &mut leader,
            &user("bob"),
            fs::ReportDamageRequest {
                block: block.id,
                node: session.node,
            },
        )
        .unwrap();
    }
    assert_eq!(leader.take_orders(session, 1000).unwrap().len(), 1);
}

#[test]
fn a_retry_is_known_whatever_the_clock_does_until_its_time_is_up() {
    let mut leader = new_leader();
    mkdir(&mut leader, &user("root"), "/d");
    chmod(&mut leader, &calling("root", 1), "/d", 0o777);
    shift_clock(&mut leader, 86_400_000);
    chmod(&mut leader, &calling("root", 2), "/d", 0o700);
    pass(&mut leader, 600);
    chmod(&mut leader, &calling("root", 1), "/d", 0o777);
    assert_eq!(stat(&leader, "/d").unwrap().mode, 0o700);
    pass(&mut leader, 60);
    assert!(leader.state().retry_cache().is_empty());
}

#[test]
fn a_late_copy_of_a_truncation_that_cut_nothing_spares_what_was_appended() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    write(&mut leader, "/f", 512);
    let truncate = |leader: &mut Leader| {
        let request = fs::TruncateRequest {
            path: "/f".to_owned(),
            length: 512,
        };
        opening::truncate(leader, &calling("root", 1), request).unwrap();
    };
    truncate(&mut leader);
    write(&mut leader, "/more", 512);
    let request = fs::ConcatRequest {
        target: "/f".to_owned(),
        sources: vec!["/more".to_owned()],
    };
    changes::concat(&mut leader, &user("root"), request).unwrap();
    truncate(&mut leader);
    assert_eq!(stat(&leader, "/f").unwrap().length, 1024);
}

#[test]
fn a_late_copy_of_a_refused_call_is_refused_too_even_after_a_restart() {
    let rename = fs::RenameRequest {
        from: "/d".to_owned(),
        to: "/elsewhere".to_owned(),
        ..Default::default()
    };
    let trash = fs::MoveToTrashRequest {
        rename: rename.clone(),
    };
    let expect_refusals = |leader: &mut Leader| {
        let check = &mut SubtreeCheck::default();
        let errors = [
            removal::delete(leader, &calling("root", 1), &delete_all("/d"), check).err(),
            changes::rename(leader, &calling("root", 2), rename.clone()).err(),
            changes::move_to_trash(leader, &calling("root", 3), &trash, check).err(),
        ];
        for error in errors {
            assert_eq!(error.unwrap().kind(), ErrorKind::NotFound);
        }
    };
    let mut leader = new_leader();
    expect_refusals(&mut leader);
    mkdir(&mut leader, &user("root"), "/d");
    let mut leader = restart(leader);
    expect_refusals(&mut leader);
    assert!(stat(&leader, "/d").is_some());
}

#[test]
fn a_late_copy_of_a_lease_recovery_leaves_the_next_writer_alone() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    write(&mut leader, "/f", 512);
    let recover = |leader: &mut Leader| {
        let request = fs::RecoverLeaseRequest {
            path: "/f".to_owned(),
            holder: None,
        };
        opening::recover_lease(leader, &calling("root", 1), request).unwrap();
    };
    recover(&mut leader);
    let request = fs::AppendRequest {
        path: "/f".to_owned(),
        holder: "next".to_owned(),
        new_block: true,
    };
    let file = opening::append(&mut leader, &user("root"), request).unwrap();
    recover(&mut leader);
    assert_eq!(leader.state().writer(file.id), Some("next"));
}

#[test]
fn safe_mode_refuses_only_a_lease_recovery_that_has_something_to_take() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    write(&mut leader, "/closed", 512);
    create(&mut leader, "/open", 512);
    leader.enter_safe_mode();
    let mut recover = |path: &str, holder: Option<&str>| {
        let request = fs::RecoverLeaseRequest {
            path: path.to_owned(),
            holder: holder.map(str::to_owned),
        };
        match opening::recover_lease(&mut leader, &user("root"), request) {
            Ok(outcome) => Ok(outcome.closed),
            Err(error) => Err(error.kind()),
        }
    };
    assert_eq!(recover("/closed", None), Ok(true));
    assert_eq!(recover("/open", Some("another")), Ok(false));
    assert_eq!(recover("/open", Some("writer")), Err(ErrorKind::SafeMode));
    assert_eq!(recover("/open", None), Err(ErrorKind::SafeMode));
}

#[test]
fn a_late_copy_of_a_sync_does_not_lengthen_the_next_block() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    let (lease, first) = create(&mut leader, "/f", 512);
    let sync = fs::RecordLengthRequest {
        lease: lease.clone(),
        last_block_length: 500,
    };
    writes::record_length(&mut leader, &calling("root", 1), sync.clone()).unwrap();
    let request = fs::AddBlockRequest {
        lease,
        previous: Some(first),
        ..Default::default()
    };
    writes::add_block(&mut leader, &user("root"), request).unwrap();
    writes::record_length(&mut leader, &calling("root", 1), sync).unwrap();
    assert_eq!(stat(&leader, "/f").unwrap().length, 512);
}

#[test]
fn one_users_call_id_does_not_stand_for_anothers() {
    let mut leader = new_leader();
    mkdir(&mut leader, &calling("alice", 1), "/tmp/secret");
    assert_eq!(
        mkdir(&mut leader, &calling("bob", 1), "/tmp/own").name,
        "own"
    );
}

fn finish_backlog(leader: &mut Leader) {
    while leader.has_backlog() {
        leader.work_off_backlog();
    }
}

fn survey(leader: &Leader) -> fs::ClusterReport {
    leader.check_invariants();
    to_the_end(|survey| leader.survey(survey))
}

/// Files of one block each, in two folders.
fn write_many(leader: &mut Leader, count: usize) -> Vec<fs::Block> {
    (0..count)
        .map(|number| write(leader, &format!("/top/{}/{number}", number % 2), 10))
        .collect()
}

fn delete_all(path: &str) -> fs::DeleteRequest {
    fs::DeleteRequest {
        path: path.to_owned(),
        recursive: true,
    }
}

#[test]
fn a_large_summary_takes_several_steps_and_is_exact() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    write_many(&mut leader, 12 * SLICE);
    let request = fs::SummarizeRequest {
        path: "/top".to_owned(),
    };
    assert_eq!(
        reads::summarize(
            &leader,
            &user("root"),
            &request,
            &mut Summarizing::default()
        )
        .unwrap(),
        None
    );
    let summary = to_the_end(|progress| {
        reads::summarize(&leader, &user("root"), &request, progress).unwrap()
    });
    assert_eq!(
        (summary.directories, summary.files, summary.length),
        (3, 12_000, 120_000)
    );
}

#[test]
fn a_large_subtree_vanishes_at_once_and_is_freed_in_slices_across_a_restart() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    let (lease, _) = create(&mut leader, "/top/0/-open", 0);
    let blocks = write_many(&mut leader, 3 * SLICE);
    removal::delete(
        &mut leader,
        &user("root"),
        &delete_all("/top"),
        &mut SubtreeCheck::default(),
    )
    .unwrap()
    .unwrap();
    assert!(leader.state().blocks().len() > 2 * SLICE);
    assert_eq!(
        stat(&leader, &format!("/.reserved/.inodes/{}", lease.file)),
        None
    );
    let refusal =
        writes::new_stamp(&mut leader, &user("root"), fs::NewStampRequest { lease }).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::LeaseLost);

    let mut leader = restart(leader);
    let session = register(&mut leader, 1, &blocks);
    finish_backlog(&mut leader);
    let report = survey(&leader);
    assert_eq!((report.inodes, report.blocks, report.open_files), (1, 0, 0));
    assert_eq!(
        leader.take_orders(session, usize::MAX).unwrap().len(),
        blocks.len()
    );
}

#[test]
fn a_folder_that_is_slipped_in_behind_the_check_stops_the_deletion() {
    let mut leader = new_leader();
    for number in 0..3 * SLICE {
        mkdir(&mut leader, &user("bob"), &format!("/tmp/bob/{number}"));
    }
    mkdir(&mut leader, &user("bob"), "/tmp/shared");
    mkdir(&mut leader, &user("alice"), "/tmp/shared/hers/work");
    chmod(&mut leader, &user("alice"), "/tmp/shared/hers", 0o700);

    let mut check = SubtreeCheck::default();
    assert_eq!(
        removal::delete(
            &mut leader,
            &user("bob"),
            &delete_all("/tmp/bob"),
            &mut check
        )
        .unwrap(),
        None
    );
    let request = fs::RenameRequest {
        from: "/tmp/shared/hers".to_owned(),
        to: "/tmp/bob/-".to_owned(),
        ..Default::default()
    };
    changes::rename(&mut leader, &user("bob"), request).unwrap();
    let outcome = to_the_end(|(): &mut ()| {
        removal::delete(
            &mut leader,
            &user("bob"),
            &delete_all("/tmp/bob"),
            &mut check,
        )
        .transpose()
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[test]
fn a_dead_nodes_replicas_are_forgotten_in_slices_and_a_new_report_sets_them_right() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    let blocks = write_many(&mut leader, 3 * SLICE);
    pass(&mut leader, 60);
    assert_eq!(survey(&leader).missing, SLICE as u64);
    register(&mut leader, 1, &blocks[..blocks.len() - 7]);
    finish_backlog(&mut leader);
    assert_eq!(survey(&leader).missing, 7);
    assert_eq!(survey(&leader).nodes[0].state(), fs::NodeState::Live);
}

#[test]
fn a_node_counts_as_drained_only_when_its_very_last_block_is_elsewhere() {
    let mut leader = new_leader();
    register(&mut leader, 1, &[]);
    let blocks = write_many(&mut leader, 3 * SLICE);
    let (last, others) = blocks.split_last().unwrap();
    leader.begin().commit(Edit::SetDecommissioning {
        node: "node-1".into(),
        decommissioning: true,
    });
    register(&mut leader, 2, others);
    finish_backlog(&mut leader);
    assert_eq!(
        survey(&leader).nodes[0].state(),
        fs::NodeState::Decommissioning
    );
    register(&mut leader, 2, &[others, &[*last]].concat());
    finish_backlog(&mut leader);
    assert_eq!(leader.survey(&mut Default::default()), None);
    assert_eq!(
        survey(&leader).nodes[0].state(),
        fs::NodeState::Decommissioned
    );
}

#[test]
fn a_clock_that_is_set_back_undoes_no_revocation() {
    let mut leader = new_leader();
    let issue = |leader: &mut Leader| {
        let request = fs::IssueTokenRequest {
            user: "bob".to_owned(),
            lifetime_ms: 1000,
        };
        tokens::new_claims(leader, &user("root"), &request).unwrap()
    };
    let revoke = |leader: &mut Leader| {
        shift_clock(leader, -3_600_000);
        tokens::revoke_tokens(
            leader,
            &user("root"),
            fs::RevokeTokensRequest {
                id: None,
                user: Some("bob".to_owned()),
            },
        )
        .unwrap();
    };
    let first = issue(&mut leader);
    let mut leader = restart(leader);
    revoke(&mut leader);
    assert!(tokens::check_token(leader.state(), &first).is_err());
    let second = issue(&mut leader);
    assert!(tokens::check_token(leader.state(), &second).is_ok());
    revoke(&mut leader);
    assert!(
        tokens::check_token(leader.state(), &first).is_err()
            && tokens::check_token(leader.state(), &second).is_err()
    );
}

#[test]
fn a_tree_that_is_already_too_deep_can_be_read_and_moved_up_but_not_down() {
    let mut leader = new_leader();
    let root = user("root");
    let upper = "/a".repeat(900);
    let parent = mkdir(&mut leader, &root, &upper).id;
    mkdir(&mut leader, &root, &"/b".repeat(1000));
    let inode = stat(&leader, "/b").unwrap().id;
    leader.begin().commit(Edit::Rename {
        inode,
        parent,
        name: "b".into(),
        time_ms: 0,
    });

    let mut leader = restart(leader);
    assert!(stat(&leader, &(upper + &"/b".repeat(1000))).is_some());
    let mut rename = |from: &str, to: &str| {
        changes::rename(
            &mut leader,
            &root,
            fs::RenameRequest {
                from: from.to_owned(),
                to: to.to_owned(),
                ..Default::default()
            },
        )
    };
    rename("/a/a", "/c").unwrap();
    assert_eq!(
        rename("/c", "/a/c").unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[test]
fn homes_are_private_only_in_a_cluster_that_was_made_secure_unless_a_setting_says() {
    let home_mode = |state, assignments: &[&str]| {
        let mut settings = Settings::default();
        assignments
            .iter()
            .for_each(|assignment| settings.assign(assignment).unwrap());
        let mut leader = Leader::new(
            state,
            Config::new(&settings, "root".to_owned(), Security::Open),
            1,
        );
        mkdir(&mut leader, &user("alice"), "/user/alice/work");
        let mut leader = restart(leader);
        mkdir(&mut leader, &user("root"), "/user/bob");
        ["/user/alice", "/user/bob"].map(|home| stat(&leader, home).unwrap().mode)
    };
    let secure = "sengi.security.keys=/keys";
    assert_eq!(
        home_mode(stored_state(new_leader()), &[secure]),
        [0o700, 0o700]
    );
    assert_eq!(
        home_mode(stored_state(new_leader()), &[secure, "sengi.home.mode=750"])[0],
        0o750
    );
    let mut older = new_leader();
    mkdir(&mut older, &user("root"), "/data");
    assert_eq!(home_mode(stored_state(older), &[secure]), [0o777, 0o777]);
}

fn acquire(leader: &mut Leader) -> wire::Lease {
    live_jobs::acquire_lease(leader, &user("root"), wire::AcquireLeaseRequest::default()).unwrap()
}

fn staging_folder(number: u32) -> (JobId, String) {
    let job = JobId {
        start_ms: 1,
        number,
    };
    (job, format!("{STAGING_ROOT}/{job}"))
}

#[test]
fn the_first_lease_adopts_the_jobs_that_the_superuser_has_marked_and_takes_the_staging_root() {
    let mut leader = new_leader();
    let (real, real_folder) = staging_folder(1);
    let (_, forged_folder) = staging_folder(2);
    mkdir(&mut leader, &user("bob"), &real_folder);
    mkdir(
        &mut leader,
        &user("root"),
        &format!("{real_folder}/accepted-0"),
    );
    mkdir(
        &mut leader,
        &user("bob"),
        &format!("{forged_folder}/accepted-0"),
    );
    let jobs = acquire(&mut leader).jobs;
    assert_eq!(
        jobs.iter()
            .map(|job| (job.job, &job.user[..], job.earlier_runs))
            .collect::<Vec<_>>(),
        [(real, "bob", 1)]
    );
    let root = stat(&leader, STAGING_ROOT).unwrap();
    assert_eq!(
        (&root.owner[..], root.mode, root.children),
        ("root", 0o755, 2)
    );
}

#[test]
fn a_job_in_a_staging_root_that_a_user_has_made_is_refused() {
    let mut leader = new_leader();
    let epoch = acquire(&mut leader).epoch;
    let (job, folder) = staging_folder(1);
    mkdir(&mut leader, &user("bob"), &folder);
    let request = wire::AcceptJobRequest {
        epoch,
        job,
        user: "bob".to_owned(),
        ..Default::default()
    };
    assert_eq!(
        live_jobs::accept_job(&mut leader, &user("root"), request)
            .unwrap_err()
            .kind(),
        ErrorKind::PermissionDenied
    );
    live_jobs::make_staging_folder(
        &mut leader,
        &user("root"),
        wire::MakeStagingFolderRequest {
            epoch,
            job,
            user: "alice".to_owned(),
        },
    )
    .unwrap();
}

#[test]
fn a_jobs_token_ends_at_a_revocation_or_at_its_end_whatever_its_user_does() {
    let mut leader = new_leader();
    let root = user("root");
    let epoch = acquire(&mut leader).epoch;
    let mut start = |number| {
        let (job, _) = staging_folder(number);
        let user = "bob".to_owned();
        live_jobs::make_staging_folder(
            &mut leader,
            &root,
            wire::MakeStagingFolderRequest {
                epoch,
                job,
                user: user.clone(),
            },
        )
        .unwrap();
        live_jobs::accept_job(
            &mut leader,
            &root,
            wire::AcceptJobRequest {
                epoch,
                job,
                user,
                ..Default::default()
            },
        )
        .unwrap();
        live_jobs::record_verdict(
            &mut leader,
            &root,
            wire::RecordVerdictRequest {
                epoch,
                job,
                verdict: Vec::new(),
            },
        )
        .unwrap();
        Claims::new("bob", Scope::job(job), u64::MAX, 1)
    };
    let [ended, revoked] = [start(1), start(2)];

    let (job, folder) = staging_folder(1);
    for number in 0..3 * SLICE {
        mkdir(&mut leader, &user("bob"), &format!("{folder}/{number}"));
    }
    to_the_end(|check| {
        let done = live_jobs::end_job(
            &mut leader,
            &root,
            &wire::EndJobRequest {
                epoch,
                job,
                was_accepted: true,
            },
            check,
        )
        .unwrap();
        assert!(tokens::check_token(leader.state(), &ended).is_err());
        if done.is_none() {
            chmod(&mut leader, &user("bob"), &folder, 0o700);
        }
        done
    });

    assert!(tokens::check_token(leader.state(), &revoked).is_ok());
    tokens::revoke_tokens(
        &mut leader,
        &root,
        fs::RevokeTokensRequest {
            id: None,
            user: Some("bob".to_owned()),
        },
    )
    .unwrap();
    assert!(tokens::check_token(leader.state(), &revoked).is_err());
}

#[test]
fn a_large_folder_is_listed_compared_and_swept_in_slices() {
    let mut leader = new_leader();
    let root = &user("root");
    let folder = || "/top".to_owned();
    mkdir(&mut leader, root, "/top/z");
    snapshots::allow(&mut leader, root, AllowSnapshotRequest { folder: folder() }).unwrap();
    let name = Some("s".to_owned());
    snapshots::create(
        &mut leader,
        root,
        CreateSnapshotRequest {
            folder: folder(),
            name,
        },
    )
    .unwrap();
    for number in 0..3 * SLICE {
        mkdir(&mut leader, root, &format!("/top/{number}"));
    }

    let request = fs::ListRequest {
        path: "/top/.snapshot/s".to_owned(),
        ..Default::default()
    };
    let mut slices = 0;
    let listing = to_the_end(|progress| {
        slices += 1;
        reads::list(&leader, root, &request, progress).unwrap()
    });
    assert_eq!(
        (slices, listing.entries.len(), listing.remaining),
        (4, 1, 0)
    );

    let request = DiffRequest {
        folder: folder(),
        from: "s".to_owned(),
        to: String::new(),
    };
    assert!(
        diff::diff(&leader, root, &request, &mut Default::default())
            .unwrap()
            .is_none()
    );
    let reply = to_the_end(|progress| diff::diff(&leader, root, &request, progress).unwrap());
    assert_eq!(reply.report.entries.len(), 1 + 3 * SLICE);

    let name = "s".to_owned();
    snapshots::delete(
        &mut leader,
        root,
        DeleteSnapshotRequest {
            folder: folder(),
            name,
        },
    )
    .unwrap();
    assert!(leader.has_backlog());
    let mut leader = restart(leader);
    finish_backlog(&mut leader);
    assert!(leader.state().history().is_empty());
}

#[test]
fn a_datanode_is_a_superuser_by_the_static_mapping() {
    let mut leader = new_leader();
    let registration = registration(1);
    assert!(
        leader
            .register(&user("worker"), registration.clone())
            .is_err()
    );
    let mapping = Some("worker=supergroup".to_owned());
    groups::load_mapping(
        &mut leader,
        &user("root"),
        fs::RefreshGroupsRequest { mapping },
    )
    .unwrap();
    leader.register(&user("worker"), registration).unwrap();
}

#[test]
fn a_worker_that_claims_later_edits_can_be_revoked_and_nobody_else() {
    let mut leader = new_leader();
    let registration = datanode::Registration {
        highest_edit: 1000,
        ..registration(1)
    };
    leader.register(&user("root"), registration).unwrap();
    let mut revoke = |name: String| {
        let request = fs::RevokeTokensRequest {
            id: None,
            user: Some(name),
        };
        tokens::revoke_tokens(&mut leader, &user("root"), request)
    };
    assert!(revoke("ann".to_owned()).is_err());
    revoke(sengi_net::security::worker_user("node-1")).unwrap();
}
