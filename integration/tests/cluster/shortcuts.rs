//! Batched calls, short-circuit reads and kept connections give what the plain ways give.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rustix::process::Signal;
use sengi_base::{ErrorKind, parallel};
use sengi_client::FileSystem;
use sengi_dfs::Internals;
use sengi_integration::data::{flip_a_bit, random_bytes};
use sengi_integration::{Cluster, wait_until};
use sengi_proto::Call;
use sengi_proto::batch::{BatchRequest, BatchedCall, MOST_CALLS};
use sengi_proto::fs::HoldLeaseRequest;

#[test]
fn each_call_of_a_batch_has_its_own_user_and_answer() {
    let cluster = Cluster::start("--nodes 1");
    let users = ["ann", "bob"].map(|user| {
        cluster.fs.create_dir(&format!("/{user}")).unwrap();
        let home = format!("/{user}");
        cluster.fs.set_owner(&home, Some(user), None).unwrap();
        // Both share one connection, as the users of WebHDFS do.
        let shared = cluster.fs.cluster().unwrap();
        let fs = FileSystem::from(shared.as_caller(|namenode| namenode.as_user(user)));
        (user, fs)
    });
    parallel::map((0..2000).collect(), 32, |number: usize| {
        let (user, fs) = &users[number % 2];
        let (other, _) = &users[(number + 1) % 2];
        let path = format!("/{user}/{number}");
        fs.write(&path, b"").unwrap();
        assert_eq!(fs.status(&path).unwrap().owner, *user);
        let refusal = fs.create_dir(&format!("/{other}/{number}")).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
        assert!(refusal.to_string().contains(user), "{refusal}");
    });
    assert!(cluster.requests("namenode", BatchRequest::PATH) > 0);
}

#[test]
fn a_batch_takes_only_so_many_calls_and_only_short_ones() {
    let cluster = Cluster::start("--nodes 1");
    let send = |count: usize| {
        let call = BatchedCall {
            path: HoldLeaseRequest::PATH.to_owned(),
            ..BatchedCall::default()
        };
        let calls = vec![call; count];
        let namenode = cluster.fs.cluster().unwrap().namenode();
        namenode.call(BatchRequest { calls })
    };
    assert_eq!(send(1).unwrap().failure.unwrap().kind, "Unsupported");
    let refusal = send(MOST_CALLS + 1).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
}

#[test]
fn batched_changes_take_effect_once_through_failovers() {
    const THREADS: usize = 16;
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let fs = &cluster.fs;
    let renames = AtomicUsize::new(0);
    let is_done = AtomicBool::new(false);
    // A rename that was made twice, or was lost, would fail the next.
    let keep_renaming = |thread: usize| {
        let name = |step: usize| format!("/{thread}-{step}");
        fs.create_dir(&name(0)).unwrap();
        let mut step = 0;
        while !is_done.load(Relaxed) {
            fs.rename(&name(step), &name(step + 1)).unwrap();
            renames.fetch_add(1, Relaxed);
            step += 1;
        }
    };
    let wait_for_batches = || {
        let before = renames.load(Relaxed);
        wait_until("renames go on", || renames.load(Relaxed) > before + 500);
        assert!(cluster.requests(&cluster.active("namenode"), BatchRequest::PATH) > 0);
    };
    let disturb = || {
        wait_for_batches();
        cluster.kill(&cluster.active("namenode"));
        wait_for_batches();
        cluster.restart();
        let paused = cluster.active("namenode");
        cluster.signal(&paused, Signal::STOP);
        let before = renames.load(Relaxed);
        wait_until("renames go on", || renames.load(Relaxed) > before + 500);
        cluster.signal(&paused, Signal::CONT);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| parallel::map((0..THREADS).collect(), THREADS, keep_renaming));
        let outcome = scope.spawn(disturb).join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    let names = fs.glob("/*-*").unwrap();
    let steps = names.iter().map(|it| it.name().split_once('-').unwrap().1);
    let total: usize = steps.map(|step| step.parse::<usize>().unwrap()).sum();
    assert_eq!((names.len(), total), (THREADS, renames.into_inner()));
}

#[test]
fn a_short_circuit_read_is_verified_and_reports_damage() {
    let cluster = Cluster::start("--nodes 1");
    let content = random_bytes(1, (3 << 20) + 77);
    cluster.fs.write("/f", &content).unwrap();
    assert!(cluster.fs.read("/f").unwrap() == content);
    let plain = cluster.connect("dfs.client.read.shortcircuit=false");
    assert!(plain.read("/f").unwrap() == content);
    let name = "sengi_datanode_short_circuit_reads_total";
    assert_eq!(cluster.metric("datanode-1", name), 1);

    flip_a_bit(&cluster.replica_files(&cluster.blocks("/f")[0])[0], 2 << 20);
    let refusal = cluster.fs.read("/f").unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Damaged, "{refusal}");
    wait_until("the NameNode knows of the damage", || {
        cluster.blocks("/f")[0].damaged.len() == 1
    });
}

#[test]
fn a_kept_connection_that_has_closed_costs_a_writer_no_node() {
    let cluster = Cluster::start("--nodes 1");
    for number in 0..3 {
        cluster.fs.write(&format!("/{number}"), b"content").unwrap();
        cluster.kill("datanode-1");
        cluster.restart();
    }
    assert_eq!(cluster.fs.read("/2").unwrap(), b"content");
}
