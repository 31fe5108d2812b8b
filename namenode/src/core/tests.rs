//! The core on its own, where a test must set the clock or the order of events.

use std::time::Duration;

use sengi_base::CallId;
use sengi_base::clock::Now;
use sengi_base::settings::Configure;
use sengi_base::{ErrorKind, Settings};
use sengi_net::security::{Claims, Scope};
use sengi_proto::datanode::change::Change;
use sengi_proto::{JobId, NodeId, PROTOCOL_VERSION, STAGING_ROOT, datanode, fs, live_jobs};

use super::{Core, SLICE, Session, SubtreeCheck, Summarizing, User, to_the_end};
use crate::namespace::{Edit, Namespace, Ownership};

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

fn start(namespace: Namespace) -> Core {
    let mut core = Core::new(namespace, Settings::default(), "root".to_owned(), 1);
    core.set_time(Now {
        wall_ms: START_MS,
        uptime: Duration::ZERO,
    });
    core
}

fn new_core() -> Core {
    let ownership = Ownership {
        owner: "root".into(),
        group: "supergroup".into(),
    };
    start(Namespace::new("cluster".to_owned(), &ownership, 0).unwrap())
}

/// Lets time pass, with a tick each second.
fn pass(core: &mut Core, seconds: u64) {
    for _ in 0..seconds {
        core.set_time(Now {
            wall_ms: core.now.wall_ms + 1000,
            uptime: core.now.uptime + Duration::from_secs(1),
        });
        core.tick();
    }
}

fn mkdir(core: &mut Core, user: &User, path: &str) -> fs::Entry {
    core.make_directory(
        user,
        fs::MakeDirectoryRequest {
            path: path.to_owned(),
            mode: 0o777,
            parents: true,
        },
    )
    .unwrap()
}

fn stat(core: &mut Core, path: &str) -> Option<fs::Entry> {
    core.stat(
        &user("root"),
        fs::StatRequest {
            path: path.to_owned(),
        },
    )
    .unwrap()
    .entry
}

fn chmod(core: &mut Core, user: &User, path: &str, mode: u32) {
    let request = fs::SetAttributesRequest {
        path: path.to_owned(),
        mode: Some(mode),
        ..Default::default()
    };
    core.set_attributes(user, request).unwrap();
}

/// Registers a DataNode that holds these blocks.
fn register(core: &mut Core, number: u64, blocks: &[fs::Block]) -> Session {
    let name = format!("node-{number}");
    let node = fs::Node {
        id: NodeId(number),
        name: name.clone(),
        rack: "/rack".to_owned(),
        address: name,
    };
    let registration = datanode::Registration {
        node,
        protocol: PROTOCOL_VERSION,
        ..Default::default()
    };
    let session = core.register(&user("root"), registration).unwrap();
    report(core, session, blocks);
    session
}

fn report(core: &mut Core, session: Session, blocks: &[fs::Block]) {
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
            failed_folders: Vec::new(),
        },
        changes: blocks
            .iter()
            .map(|block| datanode::Change {
                change: Some(stored(block)),
            })
            .collect(),
        ends_full_report: true,
    };
    core.heartbeat(session, heartbeat).unwrap();
}

/// Starts a file, and its first block.
fn create(core: &mut Core, path: &str, length: u64) -> (fs::Lease, fs::Block) {
    let request = fs::CreateRequest {
        path: path.to_owned(),
        holder: "writer".to_owned(),
        replication: 1,
        block_size: 512,
        parents: true,
        ..Default::default()
    };
    let lease = fs::Lease {
        file: core.create(&user("root"), request).unwrap().id,
        holder: "writer".to_owned(),
    };
    let added = core.add_block(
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

fn write(core: &mut Core, path: &str, length: u64) -> fs::Block {
    let (lease, block) = create(core, path, length);
    core.complete(
        &user("root"),
        fs::CompleteRequest {
            lease,
            last: Some(block),
        },
    )
    .unwrap();
    block
}

fn restart(core: Core) -> Core {
    let mut namespace = Namespace::default();
    core.namespace
        .records()
        .for_each(|record| namespace.load(record).unwrap());
    start(namespace)
}

#[test]
fn safe_mode_waits_for_the_blocks_or_the_node_timeout() {
    let mut core = new_core();
    register(&mut core, 1, &[]);
    let block = write(&mut core, "/f", 10);

    let mut core = restart(core);
    pass(&mut core, 59);
    assert!(core.safe_mode().is_some());
    register(&mut core, 1, &[block]);
    assert_eq!(core.safe_mode(), None);

    let mut core = restart(core);
    pass(&mut core, 60);
    assert_eq!(core.safe_mode(), None);
}

#[test]
fn abandoning_an_appended_block_keeps_its_one_byte() {
    let mut core = new_core();
    register(&mut core, 1, &[]);
    let block = write(&mut core, "/f", 1);
    let request = fs::AppendRequest {
        path: "/f".to_owned(),
        holder: "writer".to_owned(),
        new_block: false,
    };
    let lease = fs::Lease {
        file: core.append(&user("root"), request).unwrap().id,
        holder: "writer".to_owned(),
    };
    core.abandon_block(
        &user("root"),
        fs::AbandonBlockRequest {
            lease,
            block: block.id,
        },
    )
    .unwrap();
    assert_eq!(stat(&mut core, "/f").unwrap().length, 1);
}

#[test]
fn many_reports_of_one_bad_replica_make_one_order() {
    let mut core = new_core();
    let session = register(&mut core, 1, &[]);
    let block = write(&mut core, "/f", 10);
    for _ in 0..100 {
        core.report_damage(
            &user("bob"),
            fs::ReportDamageRequest {
                block: block.id,
                node: session.node,
            },
        )
        .unwrap();
    }
    assert_eq!(core.take_orders(session, 1000).unwrap().len(), 1);
}

#[test]
fn a_retry_is_known_whatever_the_clock_does_until_its_time_is_up() {
    let mut core = new_core();
    mkdir(&mut core, &user("root"), "/d");
    chmod(&mut core, &calling("root", 1), "/d", 0o777);
    core.now.wall_ms += 86_400_000;
    chmod(&mut core, &calling("root", 2), "/d", 0o700);
    pass(&mut core, 600);
    chmod(&mut core, &calling("root", 1), "/d", 0o777);
    assert_eq!(stat(&mut core, "/d").unwrap().mode, 0o700);
    pass(&mut core, 60);
    assert!(core.namespace.retry_cache().is_empty());
}

#[test]
fn one_users_call_id_does_not_stand_for_anothers() {
    let mut core = new_core();
    mkdir(&mut core, &calling("alice", 1), "/tmp/secret");
    assert_eq!(mkdir(&mut core, &calling("bob", 1), "/tmp/own").name, "own");
}

fn finish_backlog(core: &mut Core) {
    while core.has_backlog() {
        core.work_off_backlog();
    }
}

fn survey(core: &Core) -> fs::ClusterReport {
    to_the_end(|survey| core.survey(survey))
}

/// Files of one block each, in two folders.
fn write_many(core: &mut Core, count: usize) -> Vec<fs::Block> {
    (0..count)
        .map(|number| write(core, &format!("/top/{}/{number}", number % 2), 10))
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
    let mut core = new_core();
    register(&mut core, 1, &[]);
    write_many(&mut core, 12 * SLICE);
    let request = fs::SummarizeRequest {
        path: "/top".to_owned(),
    };
    assert_eq!(
        core.summarize(&user("root"), &request, &mut Summarizing::default())
            .unwrap(),
        None
    );
    let summary = to_the_end(|progress| core.summarize(&user("root"), &request, progress).unwrap());
    assert_eq!(
        (summary.directories, summary.files, summary.length),
        (3, 12_000, 120_000)
    );
}

#[test]
fn a_large_subtree_vanishes_at_once_and_is_freed_in_slices_across_a_restart() {
    let mut core = new_core();
    register(&mut core, 1, &[]);
    let (lease, _) = create(&mut core, "/top/0/-open", 0);
    let blocks = write_many(&mut core, 3 * SLICE);
    core.delete(
        &user("root"),
        &delete_all("/top"),
        &mut SubtreeCheck::default(),
    )
    .unwrap()
    .unwrap();
    assert!(core.namespace.blocks().len() > 2 * SLICE);
    assert_eq!(
        stat(&mut core, &format!("/.reserved/.inodes/{}", lease.file)),
        None
    );
    let refusal = core
        .new_stamp(&user("root"), fs::NewStampRequest { lease })
        .unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::LeaseLost);

    let mut core = restart(core);
    let session = register(&mut core, 1, &blocks);
    finish_backlog(&mut core);
    let report = survey(&core);
    assert_eq!((report.inodes, report.blocks, report.open_files), (1, 0, 0));
    assert_eq!(
        core.take_orders(session, usize::MAX).unwrap().len(),
        blocks.len()
    );
}

#[test]
fn a_folder_that_is_slipped_in_behind_the_check_stops_the_deletion() {
    let mut core = new_core();
    for number in 0..3 * SLICE {
        mkdir(&mut core, &user("bob"), &format!("/tmp/bob/{number}"));
    }
    mkdir(&mut core, &user("bob"), "/tmp/shared");
    mkdir(&mut core, &user("alice"), "/tmp/shared/hers/work");
    chmod(&mut core, &user("alice"), "/tmp/shared/hers", 0o700);

    let mut check = SubtreeCheck::default();
    assert_eq!(
        core.delete(&user("bob"), &delete_all("/tmp/bob"), &mut check)
            .unwrap(),
        None
    );
    let request = fs::RenameRequest {
        from: "/tmp/shared/hers".to_owned(),
        to: "/tmp/bob/-".to_owned(),
        ..Default::default()
    };
    core.rename(&user("bob"), request).unwrap();
    let outcome = to_the_end(|(): &mut ()| {
        core.delete(&user("bob"), &delete_all("/tmp/bob"), &mut check)
            .transpose()
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[test]
fn a_dead_nodes_replicas_are_forgotten_in_slices_and_a_new_report_sets_them_right() {
    let mut core = new_core();
    register(&mut core, 1, &[]);
    let blocks = write_many(&mut core, 3 * SLICE);
    pass(&mut core, 60);
    assert_eq!(survey(&core).missing, SLICE as u64);
    register(&mut core, 1, &blocks[..blocks.len() - 7]);
    finish_backlog(&mut core);
    assert_eq!(survey(&core).missing, 7);
    assert_eq!(survey(&core).nodes[0].state(), fs::NodeState::Live);
}

#[test]
fn a_node_counts_as_drained_only_when_its_very_last_block_is_elsewhere() {
    let mut core = new_core();
    register(&mut core, 1, &[]);
    let blocks = write_many(&mut core, 3 * SLICE);
    let (last, others) = blocks.split_last().unwrap();
    core.commit(Edit::SetDraining {
        node: "node-1".into(),
        draining: true,
    });
    register(&mut core, 2, others);
    finish_backlog(&mut core);
    assert_eq!(
        survey(&core).nodes[0].state(),
        fs::NodeState::Decommissioning
    );
    register(&mut core, 2, &[others, &[*last]].concat());
    finish_backlog(&mut core);
    assert_eq!(core.survey(&mut Default::default()), None);
    assert_eq!(
        survey(&core).nodes[0].state(),
        fs::NodeState::Decommissioned
    );
}

#[test]
fn a_clock_that_is_set_back_undoes_no_revocation() {
    let mut core = new_core();
    let issue = |core: &mut Core| {
        let request = fs::IssueTokenRequest {
            user: "bob".to_owned(),
            lifetime_ms: 1000,
        };
        core.new_claims(&user("root"), &request).unwrap()
    };
    let revoke = |core: &mut Core| {
        core.now.wall_ms -= 3_600_000;
        core.revoke_tokens(
            &user("root"),
            fs::RevokeTokensRequest {
                id: None,
                user: Some("bob".to_owned()),
            },
        )
        .unwrap();
    };
    let first = issue(&mut core);
    let mut core = restart(core);
    revoke(&mut core);
    assert!(core.check_token(&first).is_err());
    let second = issue(&mut core);
    assert!(core.check_token(&second).is_ok());
    revoke(&mut core);
    assert!(core.check_token(&first).is_err() && core.check_token(&second).is_err());
}

#[test]
fn a_tree_that_is_already_too_deep_can_be_read_and_moved_up_but_not_down() {
    let mut core = new_core();
    let root = user("root");
    let upper = "/a".repeat(900);
    let parent = mkdir(&mut core, &root, &upper).id;
    mkdir(&mut core, &root, &"/b".repeat(1000));
    let inode = stat(&mut core, "/b").unwrap().id;
    core.commit(Edit::Rename {
        inode,
        parent,
        name: "b".into(),
        time_ms: 0,
    });

    let mut core = restart(core);
    assert!(stat(&mut core, &(upper + &"/b".repeat(1000))).is_some());
    let mut rename = |from: &str, to: &str| {
        core.rename(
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
    let home_mode = |namespace, assignments: &[&str]| {
        let mut settings = Settings::default();
        assignments
            .iter()
            .for_each(|assignment| settings.assign(assignment).unwrap());
        let mut core = Core::new(namespace, settings, "root".to_owned(), 1);
        mkdir(&mut core, &user("alice"), "/user/alice/work");
        let mut core = restart(core);
        mkdir(&mut core, &user("root"), "/user/bob");
        ["/user/alice", "/user/bob"].map(|home| stat(&mut core, home).unwrap().mode)
    };
    let secure = "sengi.security.keys=/keys";
    assert_eq!(home_mode(new_core().namespace, &[secure]), [0o700, 0o700]);
    assert_eq!(
        home_mode(new_core().namespace, &[secure, "sengi.home.mode=750"])[0],
        0o750
    );
    let mut older = new_core();
    mkdir(&mut older, &user("root"), "/data");
    assert_eq!(home_mode(older.namespace, &[secure]), [0o777, 0o777]);
}

fn acquire(core: &mut Core) -> live_jobs::Lease {
    core.acquire_jobtracker_lease(&user("root"), live_jobs::AcquireLeaseRequest::default())
        .unwrap()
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
    let mut core = new_core();
    let (real, real_folder) = staging_folder(1);
    let (_, forged_folder) = staging_folder(2);
    mkdir(&mut core, &user("bob"), &real_folder);
    mkdir(
        &mut core,
        &user("root"),
        &format!("{real_folder}/accepted-0"),
    );
    mkdir(
        &mut core,
        &user("bob"),
        &format!("{forged_folder}/accepted-0"),
    );
    let jobs = acquire(&mut core).jobs;
    assert_eq!(
        jobs.iter()
            .map(|job| (job.job, &job.user[..], job.earlier_runs))
            .collect::<Vec<_>>(),
        [(real, "bob", 1)]
    );
    let root = stat(&mut core, STAGING_ROOT).unwrap();
    assert_eq!(
        (&root.owner[..], root.mode, root.children),
        ("root", 0o755, 2)
    );
}

#[test]
fn a_job_in_a_staging_root_that_a_user_has_made_is_refused() {
    let mut core = new_core();
    let epoch = acquire(&mut core).epoch;
    let (job, folder) = staging_folder(1);
    mkdir(&mut core, &user("bob"), &folder);
    let request = live_jobs::AcceptJobRequest {
        epoch,
        job,
        user: "bob".to_owned(),
        ..Default::default()
    };
    assert_eq!(
        core.accept_job(&user("root"), request).unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
    core.make_staging_folder(
        &user("root"),
        live_jobs::MakeStagingFolderRequest {
            epoch,
            job,
            user: "alice".to_owned(),
        },
    )
    .unwrap();
}

#[test]
fn a_jobs_token_ends_at_a_revocation_or_at_its_end_whatever_its_user_does() {
    let mut core = new_core();
    let root = user("root");
    let epoch = acquire(&mut core).epoch;
    let mut start = |number| {
        let (job, _) = staging_folder(number);
        let user = "bob".to_owned();
        core.make_staging_folder(
            &root,
            live_jobs::MakeStagingFolderRequest {
                epoch,
                job,
                user: user.clone(),
            },
        )
        .unwrap();
        core.accept_job(
            &root,
            live_jobs::AcceptJobRequest {
                epoch,
                job,
                user,
                ..Default::default()
            },
        )
        .unwrap();
        core.record_verdict(
            &root,
            live_jobs::RecordVerdictRequest {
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
        mkdir(&mut core, &user("bob"), &format!("{folder}/{number}"));
    }
    to_the_end(|check| {
        let done = core
            .end_job(
                &root,
                &live_jobs::EndJobRequest {
                    epoch,
                    job,
                    was_accepted: true,
                },
                check,
            )
            .unwrap();
        assert!(core.check_token(&ended).is_err());
        if done.is_none() {
            chmod(&mut core, &user("bob"), &folder, 0o700);
        }
        done
    });

    assert!(core.check_token(&revoked).is_ok());
    core.revoke_tokens(
        &root,
        fs::RevokeTokensRequest {
            id: None,
            user: Some("bob".to_owned()),
        },
    )
    .unwrap();
    assert!(core.check_token(&revoked).is_err());
}
