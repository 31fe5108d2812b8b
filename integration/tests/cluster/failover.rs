//! Three masters, of which the active one is killed, paused or lost with its disk.

use std::io::{Read, Write};

use rustix::process::Signal;
use sengi_base::linux::account_name;
use sengi_base::{CallId, ErrorKind};
use sengi_client::{AttemptState, FileSystem, JobState, Settings};
use sengi_dfs::Internals;
use sengi_integration::hadoop_rpc::Client;
use sengi_integration::workload::{Writer, check_all, while_writing};
use sengi_integration::{Cluster, Run, data, http, wait_until};
use sengi_net::rpc;
use sengi_proto::fs::MakeDirectoryRequest;
use sengi_proto::hadoop::{Flag, RenameRequest};

use crate::store_input;
use crate::takeover::{open_gate, start_gated_job};

/// The master that a daemon such as `namenode-2` is part of.
pub fn master_of(daemon: &str) -> String {
    format!("master-{}", daemon.rsplit('-').next().unwrap())
}

/// The names of the NameNodes that are not the active one.
pub fn standbys(cluster: &Cluster) -> Vec<String> {
    let active = cluster.active("namenode");
    let all = (1..=cluster.masters.len()).map(|number| format!("namenode-{number}"));
    all.filter(|name| *name != active).collect()
}

#[test]
fn nothing_acknowledged_is_lost_when_leaders_die_or_pause() {
    let cluster = Cluster::start("--masters 3");
    let mut writers = [Writer::new(1), Writer::new(2)];
    let connect = || cluster.connect("dfs.blocksize=64k");
    while_writing(&mut writers, connect, |progress| {
        for _ in 0..2 {
            progress.wait_for_more(10);
            cluster.kill(&cluster.active("namenode"));
            progress.wait_for_more(10);
            cluster.restart();

            let paused = cluster.active("namenode");
            cluster.signal(&paused, Signal::STOP);
            progress.wait_for_more(10);
            cluster.signal(&paused, Signal::CONT);
        }
    });
    check_all(&mut writers, &cluster.fs);
    cluster.wait_for_replication();
}

#[test]
fn a_writer_and_a_reader_carry_on_through_a_failover() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let bytes = data::random_bytes(1, 200_000);
    let (first, rest) = bytes.split_at(5000);
    let fs = cluster.connect("dfs.blocksize=4k");
    fs.write("/read", &bytes).unwrap();
    let mut reader = fs.open("/read").unwrap();
    let mut read = vec![0; first.len()];
    reader.read_exact(&mut read).unwrap();
    let mut writer = fs.create("/written").unwrap();
    writer.write_all(first).unwrap();
    writer.sync().unwrap();

    cluster.lose(&master_of(&cluster.active("namenode")));
    let other_writer = cluster.fs.append("/written").map(drop);
    assert_eq!(other_writer.unwrap_err().kind(), ErrorKind::Busy);
    writer.write_all(rest).unwrap();
    writer.close().unwrap();
    reader.read_to_end(&mut read).unwrap();
    assert!(read == bytes);
    assert!(cluster.fs.read("/written").unwrap() == bytes);
}

#[test]
fn a_call_that_is_repeated_at_the_next_leader_takes_effect_once() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let request = RenameRequest {
        from: "/a".to_owned(),
        to: "/b".to_owned(),
        overwrite: None,
        move_to_trash: None,
    };
    let rename = |daemon: &str, call| {
        let mut client = Client::connect(&cluster.address_of(daemon), &account_name(), 7);
        let reply = client.call::<Flag>(call, "rename", &request);
        reply.map(|flag| flag.value)
    };
    cluster.fs.create_dir("/a").unwrap();
    let refusal = rename(&standbys(&cluster)[0], 1).unwrap_err();
    assert_eq!(refusal, "org.apache.hadoop.ipc.StandbyException");

    let first = cluster.active("namenode");
    assert_eq!(rename(&first, 1), Ok(true));
    cluster.kill(&first);
    let second = cluster.active("namenode");
    assert_eq!(rename(&second, 1), Ok(true));
    assert_eq!(rename(&second, 2), Ok(false));
}

#[test]
fn a_repeated_mkdir_succeeds_though_the_folder_has_been_deleted_since() {
    let cluster = Cluster::start("--nodes 1");
    let namenode = cluster.fs.cluster().unwrap().namenode();
    let request = MakeDirectoryRequest {
        path: "/made".to_owned(),
        ..MakeDirectoryRequest::default()
    };
    let call = CallId::next();
    let limit = std::time::Duration::from_secs(120);
    let mkdir = || rpc::block_on(namenode.try_once(request.clone(), call, limit));
    mkdir().unwrap();
    cluster.fs.remove_all("/made").unwrap();
    mkdir().unwrap();
    assert_eq!(cluster.fs.find("/made").unwrap(), None);
}

#[test]
fn a_deposed_leader_that_wakes_up_serves_no_stale_read() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    cluster.fs.create_dir("/old").unwrap();
    let others = standbys(&cluster);
    let deposed = cluster.active("namenode");
    let address = cluster.address_of(&deposed);
    let mut settings = Settings::default();
    settings.set("sengi.client.wait", "2s").unwrap();
    let its_client = FileSystem::connect_as(&address, "reader", &settings).unwrap();
    assert!(its_client.find("/old").unwrap().is_some());

    cluster.signal(&deposed, Signal::STOP);
    cluster.fs.rename("/old", "/new").unwrap();
    // Now nobody can tell it that it has been deposed.
    for other in &others {
        cluster.kill(other);
    }
    cluster.signal(&deposed, Signal::CONT);
    let refusal = its_client.find("/old").unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);

    cluster.restart();
    assert_eq!(its_client.find("/old").unwrap(), None);
}

#[test]
fn without_a_majority_clients_wait_and_are_told_who_is_missing() {
    let cluster = Cluster::start("--masters 5 --nodes 1");
    let leader = cluster.address_of(&cluster.active("namenode"));
    // The standby that is left goes on hearing from the leader.
    let missing = &standbys(&cluster)[1..];
    for name in missing {
        cluster.kill(name);
    }
    wait_until("the leader is not ready", || {
        http::request(&leader, "GET /readyz", &[], b"").status == 503
    });
    cluster
        .sengi("fs -Dsengi.client.wait=4s -mkdir /refused")
        .outcome()
        .failed_with(&[
            "majority",
            &cluster.address_of(&missing[0]),
            &cluster.address_of(&missing[1]),
            &cluster.address_of(&missing[2]),
        ]);

    let waiting = cluster.sengi("fs -mkdir /made").start();
    cluster.restart();
    waiting.finish().succeeded();
    assert_eq!(cluster.fs.find("/refused").unwrap(), None);
}

#[test]
fn the_address_of_any_master_is_enough() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let expected = store_input(&cluster, 2);
    let standby = cluster.address_of(&standbys(&cluster)[0]);
    let mut job = cluster.sengi("run wordcount /in /out");
    job.env("SENGI_CLUSTER", &standby).ok();
    assert!(cluster.parts("/out") == [expected]);

    let get = |path: &str| http::request(&standby, &format!("GET {path}"), &[], b"");
    let user = account_name();
    let put = format!("PUT /webhdfs/v1/folder?op=MKDIRS&user.name={user}");
    assert_eq!(http::request(&standby, &put, &[], b"").status, 200);
    let status = get("/webhdfs/v1/folder?op=GETFILESTATUS").json();
    assert_eq!(status["FileStatus"]["type"], "DIRECTORY");
    let console = get("/").text();
    for address in &cluster.masters {
        assert!(console.contains(address), "{console}");
    }

    for (words, expected) in [
        ("hdfs haadmin -getAllServiceState", ""),
        (
            "sengi admin hadoop-home home; cat home/etc/hadoop/core-site.xml",
            "hdfs://sengi",
        ),
    ] {
        let alone =
            format!("unset SENGI_MASTERS HADOOP_CONF_DIR HADOOP_HOME; SENGI_CLUSTER={standby}");
        let printed = cluster.script(&format!("{alone}; {words}")).ok();
        assert!(printed.contains(expected), "{printed}");
        assert!(
            cluster.masters.iter().all(|it| printed.contains(it)),
            "{printed}"
        );
    }

    // One address was enough to learn the others.
    let fs = FileSystem::connect_as(&standby, &user, &Settings::default()).unwrap();
    fs.list("/").unwrap();
    cluster.kill(&standbys(&cluster)[0]);
    assert!(fs.find("/folder").unwrap().is_some());
}

#[test]
fn roles_are_shown_wherever_operators_look() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let active = cluster.active("namenode");
    let all_states = cluster.script("hdfs haadmin -getAllServiceState").ok();
    let report = cluster.report();
    for (index, address) in cluster.masters.iter().enumerate() {
        let is_active = active == format!("namenode-{}", index + 1);
        let role = if is_active { "active" } else { "standby" };
        let get = |path: &str| http::request(address, &format!("GET {path}"), &[], b"");

        // For its charts, a standby asks the active one.
        wait_until("the console has a sample", || {
            get("/").text().contains(" B stored")
        });
        assert!(get("/readyz").text().contains(role));
        let gauge = format!("sengi_active {}", u8::from(is_active));
        assert!(get("/metrics").text().lines().any(|line| line == gauge));
        let beans = get("/jmx?qry=Hadoop:service=NameNode,name=NameNodeStatus").json();
        assert_eq!(beans["beans"][0]["State"], role);

        let masters = report["masters"].as_array().unwrap();
        let reported = masters.iter().find(|it| it["address"] == **address);
        assert_eq!(reported.unwrap()["role"], role);
        let state = format!("hdfs haadmin -getServiceState nn{}", index + 1);
        assert_eq!(cluster.script(&state).ok().trim(), role);
        let line = all_states.lines().nth(index).unwrap();
        assert!(line.split_whitespace().eq([address, role]), "{line}");
    }

    let active = cluster.active("jobtracker");
    for name in ["jobtracker-1", "jobtracker-2", "jobtracker-3"] {
        let role = if name == active { "active" } else { "standby" };
        wait_until("the JobTracker is ready", || {
            let reply = http::request(&cluster.address_of(name), "GET /readyz", &[], b"");
            reply.status == 200 && reply.text().contains(role)
        });
    }
}

#[test]
fn a_standby_jobtracker_takes_over_history_and_running_attempts() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let expected = store_input(&cluster, 3);
    let (client, job) = start_gated_job(&cluster, "");
    cluster.sengi("run wordcount /in /finished").ok();
    let attempts_of = |number| {
        let attempts = cluster.job(number).attempts().unwrap();
        Vec::from_iter(attempts.into_iter().map(|it| (it.id, it.state)))
    };
    let running = attempts_of(1);
    let finished = attempts_of(2);

    let first = cluster.active("jobtracker");
    cluster.lose(&master_of(&first));
    wait_until("another JobTracker is active", || {
        cluster.active("jobtracker") != first
    });
    assert_eq!(attempts_of(2), finished);
    open_gate(&cluster);
    client.finish().succeeded();
    assert!(cluster.parts("/out") == [expected]);
    assert_eq!(job.wait().unwrap().state, JobState::Succeeded);

    // Only the job's cleanup is new.
    let afterwards = attempts_of(1);
    assert_eq!(afterwards.len(), running.len() + 1, "{afterwards:?}");
    for (id, _) in running {
        assert!(afterwards.contains(&(id, AttemptState::Succeeded)));
    }
}

#[test]
fn a_streaming_job_outlasts_the_loss_of_every_master_with_its_disk() {
    let cluster = Cluster::start("--masters 3 --nodes 2");
    store_input(&cluster, 6);
    let gates = cluster.home.path().display();
    let mapper = format!(
        "until [ -e {gates}/gate-$((mapreduce_task_partition / 2 + 1)) ]; do sleep 0.05; done; cat"
    );
    std::fs::write(cluster.local("map.sh"), mapper).unwrap();
    let client = cluster
        .script("mapred streaming -files map.sh -input /in -output /out -mapper 'sh map.sh' -reducer cat")
        .start();
    let job = cluster.job(1);
    for number in 1..=3 {
        cluster.lose(&format!("master-{number}"));
        std::fs::write(cluster.local(&format!("gate-{number}")), "").unwrap();
        cluster.restart();
        wait_until("more maps have finished", || {
            let attempts = job.attempts().unwrap();
            let finished = attempts
                .iter()
                .filter(|it| it.state == AttemptState::Succeeded);
            finished.count() > 2 * number
        });
    }
    client.finish().succeeded();
    let input = cluster.fs.read("/in").unwrap();
    let mut output = cluster.parts("/out").concat();
    output.retain(|&byte| byte != b'\t');
    assert!(data::word_counts(&output) == data::word_counts(&input));
}

#[test]
fn a_secure_cluster_fails_over() {
    let cluster = Cluster::start("--masters 3 --nodes 1 --secure");
    cluster.script("sengi fs -mkdir /kept").ok();
    cluster.lose(&master_of(&cluster.active("namenode")));
    cluster.script("sengi fs -ls /kept").ok();
    cluster.restart();
    let masters = cluster.script("sengi admin masters list").ok();
    assert_eq!(masters.matches("standby").count(), 2, "{masters}");
}

#[test]
fn a_name_service_of_the_clients_own_works_in_paths() {
    let cluster = Cluster::start("--nodes 1");
    let mut settings = Settings::default();
    settings.set("dfs.ha.namenodes.own.invalid", "a").unwrap();
    settings
        .set("dfs.namenode.rpc-address.own.invalid.a", &cluster.address)
        .unwrap();
    let fs = FileSystem::connect("own.invalid", &settings).unwrap();
    fs.write("hdfs://own.invalid/f", b"here").unwrap();
    assert_eq!(cluster.fs.read("/f").unwrap(), b"here");
}

#[test]
fn jobs_take_and_give_uris_of_the_name_service() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    cluster.fs.write("/in", b"line\n").unwrap();
    let script = r#"hadoop distcp hdfs://sengi/in hdfs://sengi/copy
        echo 'echo $mapreduce_map_input_file; hadoop fs -cat $mapreduce_map_input_file' >map.sh
        mapred streaming -files map.sh -input hdfs://sengi/copy -output /out -mapper 'sh map.sh' -reducer NONE"#;
    cluster.script(script).ok();
    let output = String::from_utf8(cluster.parts("/out").concat()).unwrap();
    assert!(output.starts_with("hdfs://sengi/copy"), "{output}");
    assert!(output.contains("line"), "{output}");
    cluster.sengi("fs -ls hdfs://sengi/out").ok();
}
