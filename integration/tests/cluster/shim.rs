//! The `hadoop`, `hdfs`, `mapred` and `yarn` commands.

use rustix::process::Signal;
use sengi_client::AttemptState;
use sengi_integration::{Cluster, Run, data, wait_until};

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
}

#[test]
fn a_hadoop_script_runs_with_only_its_path_changed() {
    let cluster = Cluster::start("--nodes 2");
    let script = r#"
        hadoop version | cut -d' ' -f1,2
        echo 'b a b' | hdfs dfs -put - hdfs:///in
        echo '<configuration><property><name>my.word</name><value>x &amp; y</value></property></configuration>' > site.xml
        hadoop jar $HADOOP_HOME/share/hadoop/tools/lib/hadoop-streaming*.jar -conf site.xml -D mapred.map.tasks=1 \
            -input /in -output /streamed -mapper 'printenv my_word'
        yarn jar $HADOOP_HOME/share/hadoop/mapreduce/hadoop-mapreduce-examples-*.jar wordcount /in /counted
        env -u SENGI_CLUSTER -u HADOOP_CONF_DIR hadoop fs -cat '/{counted,streamed}/part-*'
        id=$(mapred job -list all | tail -1 | cut -f1)
        hadoop job -status $id | grep 'Job state'
        mapred job -counter $id 'Map-Reduce Framework' 'Map output records'
        mapred job -counter $id org.apache.hadoop.mapreduce.TaskCounter MAP_OUTPUT_RECORDS
        hdfs fsck -files / -blocks --json >/dev/null
        hadoop fs -chmod -x /in
        hdfs fsck -D dfs.replication=1 / | tail -1"#;
    let outcome = cluster.script(script).outcome().succeeded();
    let expected = "Hadoop 3.3.6\na\t1\nb\t2\nx & y\t\nJob state: SUCCEEDED\n3\n3\nThe filesystem under path '/' is HEALTHY\n";
    assert_eq!(outcome.text(), expected);
    for record in [
        "INFO mapreduce.Job: Running job: job_",
        " map 100% reduce 100%",
        "Counters: ",
        "Output directory: hdfs://",
    ] {
        assert!(
            outcome.stderr.contains(record),
            "{record:?} is not in {}",
            outcome.stderr
        );
    }
    cluster
        .script("hadoop jar own.jar Main")
        .refused(&["does not exist", "own.jar"]);
    cluster
        .script("touch own.jar; hadoop jar own.jar Main")
        .env_remove("SENGI_HADOOP_CLASSPATH")
        .refused(&["SENGI_HADOOP_CLASSPATH", "pip install pyspark"]);
    cluster
        .script("hadoop jar hadoop-examples.jar sudoku 1")
        .refused(&["sudoku is not provided"]);
    cluster
        .script("hadoop fs -ls /missing")
        .refused(&["ls: ", "No such file"]);
}

#[test]
fn the_small_commands_answer_as_hadoops_do() {
    let cluster = Cluster::start("--nodes 2 -Ddfs.blocksize=1m");
    let script = r#"
        echo a | hadoop fs -put - /d/a; echo b | hadoop fs -put - /d/b
        hadoop fs -concat /d/a /d/b
        hadoop distcp /d /copy
        hadoop fs -cat /copy/a
        hadoop fs -dus /d | cut -d' ' -f1
        hadoop fs -lsr /d | wc -l
        hadoop fs -rmr /d
        test "$(hadoop classpath)" = "$HADOOP_CONF_DIR"
        test "$(hdfs getconf -confKey fs.defaultFS)" = "hdfs://$SENGI_CLUSTER"
        hdfs getconf -confKey dfs.blocksize
        hdfs getconf -confKey no.such.key || echo $?
        hdfs groups no-such-user
        hdfs balancer -threshold 5 | grep Exiting
        hdfs dfsadmin -report | grep datanodes
        yarn node -list | head -1
        hadoop jar hadoop-examples.jar pi 10 100 | tail -1"#;
    cluster.fs.create_dir("/d").unwrap();
    assert_eq!(
        cluster.script(script).ok(),
        "a\nb\n4\n1\nDeleted /d\n1048576\n255\nno-such-user :\nThe cluster is balanced. Exiting...\n\
         Live datanodes (2):\nTotal Nodes:2\nEstimated value of Pi is 3.14800000000000000000\n"
    );
    for (command, substitute) in [
        ("hdfs namenode -format", "sengi cluster start"),
        ("hadoop archive", "tar"),
        ("hdfs dfsadmin -fetchImage x", "sengi admin backup"),
    ] {
        cluster.script(command).refused(&[substitute]);
    }
}

#[test]
fn operators_see_racks_and_snapshots_and_switch_safe_mode() {
    let cluster = Cluster::start("--nodes 2");
    cluster.fs.write("/d/f", b"content").unwrap();
    cluster.fs.allow_snapshots("/d").unwrap();
    cluster.fs.create_snapshot("/d", Some("first")).unwrap();
    let printed_by = |script: &str| cluster.script(script).ok();
    let datanode = cluster.address_of("datanode-2");
    let tasktracker = cluster.address_of("tasktracker-2");

    assert_has(
        &printed_by("hdfs fsck /d -files -blocks -racks"),
        &[&format!("/rack-2/{datanode}")],
    );
    assert_has(
        &printed_by("hdfs dfsadmin -printTopology"),
        &[&format!("Rack: /rack-2\n   {datanode} (node-2)\n")],
    );
    assert_has(
        &printed_by("mapred job -list-active-trackers"),
        &[&format!("tracker_node-2:{tasktracker}\n")],
    );
    assert_has(
        &printed_by("hdfs lsSnapshot /d"),
        &[" ACTIVE /d/.snapshot/first\n"],
    );
    let report = cluster.script("hdfs dfsadmin -report --json").outcome();
    assert_eq!(report.json()["blocks"], 1);

    let switch = "for action in enter get leave wait; do hdfs dfsadmin -safemode $action; done";
    assert_eq!(
        printed_by(switch),
        "Safe mode is ON\nSafe mode is ON\nSafe mode is OFF\nSafe mode is OFF\n"
    );
    cluster
        .script("hdfs dfsadmin -setSpaceQuota 1g -storageType DISK /d")
        .refused(&["no quotas by storage type"]);
}

#[test]
fn mapred_lists_raises_and_kills_a_running_job() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/in", b"line\n").unwrap();
    let script = "exec sengi run streaming -input /in -output /out -mapper 'sleep 600'";
    let driver = cluster.script(script).start();
    let job = cluster.job(1);
    let id = job.id();
    let printed_by = |script: &str| cluster.script(script).ok();

    printed_by(&format!("mapred job -set-priority {id} HIGH"));
    for listing in ["mapred job -list", "mapred queue -info default -showJobs"] {
        assert_has(&printed_by(listing), &["Total jobs:1\n", &id, "\tHIGH\n"]);
    }
    printed_by(&format!("mapred job -kill {id}"));
    driver.finish().failed_with(&["killed"]);
    assert_has(&printed_by("mapred job -list"), &["Total jobs:0\n"]);
}

#[test]
fn refreshing_nodes_follows_the_file_of_excluded_hosts() {
    let cluster = Cluster::start("--nodes 2");
    let statuses_with = |excluded: &str| {
        std::fs::write(cluster.local("excluded"), excluded).unwrap();
        let script =
            "hdfs dfsadmin -D dfs.hosts.exclude=excluded -refreshNodes; hdfs dfsadmin -report";
        cluster
            .script(script)
            .ok()
            .matches("Decommission Status : Normal")
            .count()
    };
    assert_eq!(statuses_with("\u{feff}node-2 # old\r\n"), 1);
    assert_eq!(statuses_with(""), 2);
}

#[test]
fn fsck_lists_salvages_and_deletes_a_corrupt_file() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.blocksize=4k -Ddfs.replication=1");
    let content = data::random_bytes(1, 10_000);
    cluster.fs.write("/d/bad", &content).unwrap();
    cluster.fs.write("/d/good", b"good").unwrap();
    let _writer = cluster.fs.create("/d/open").unwrap();
    let sound = cluster
        .script("hdfs fsck /d -files -blocks -locations -openforwrite")
        .ok();
    assert_has(
        &sound,
        &[
            "/d/bad 10000 bytes",
            "len=1808 Live_repl=1  [Datanode",
            "OPENFORWRITE",
            "Status: HEALTHY",
        ],
    );

    let lost = &cluster.blocks("/d/bad")[1];
    data::flip_a_bit(&cluster.replica_files(lost)[0], 1);
    cluster.fs.read("/d/bad").unwrap_err();
    cluster.wait_for_missing_blocks(1);
    let listed = cluster
        .script("hdfs fsck / -list-corruptfileblocks")
        .outcome()
        .failed_with(&[]);
    assert_has(
        &listed.text(),
        &[&format!("blk_{}\t/d/bad\n", lost.id), "has 1 CORRUPT files"],
    );

    cluster
        .script("hdfs fsck /d -move -delete")
        .outcome()
        .failed_with(&[]);
    assert!(cluster.fs.read("/lost+found/d/bad/0").unwrap() == content[..4096]);
    assert!(cluster.fs.read("/lost+found/d/bad/1").unwrap() == content[8192..]);
    assert_eq!(
        cluster.script("hadoop fs -ls -C /d").ok(),
        "/d/good\n/d/open\n"
    );
}

#[test]
fn an_interrupted_commands_job_is_found_and_ended_through_yarn_and_mapred() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/in", b"line\n").unwrap();
    std::fs::write(cluster.local("wait.sh"), "echo waiting >&2; exec sleep 600").unwrap();
    // Tests that a shell runs in the background inherit an ignored SIGINT.
    let script = "exec env --default-signal=INT sengi run streaming -Dmapred.map.tasks=1 \
        -input /in -output /out -files wait.sh -mapper 'sh wait.sh'";
    let running = cluster.script(script).start();
    let job = cluster.job(1);
    let id = job.id();
    let application = id.replace("job_", "application_");
    let running_map = || {
        let mut listed = String::new();
        wait_until("a map runs", || {
            listed = cluster
                .script(&format!("mapred job -list-attempt-ids {id} MAP running"))
                .ok();
            !listed.is_empty()
        });
        listed.trim().to_owned()
    };
    let first = running_map();
    wait_until("the command follows its job", || {
        running.stderr_so_far().contains(&id)
    });
    running.signal(Signal::INT);
    assert_has(&running.finish().stderr, &[&format!("sengi job kill {id}")]);

    cluster
        .script(&format!(
            "HADOOP_USER_NAME=other mapred job -kill-task {first}"
        ))
        .outcome()
        .failed_with(&["other"]);
    cluster
        .script(&format!("mapred job -kill-task {first}"))
        .ok();
    let second = running_map();
    cluster
        .script(&format!("mapred job -fail-task {second}"))
        .ok();
    let attempts = job.attempts().unwrap();
    let state = |id: &str| {
        attempts
            .iter()
            .find(|attempt| attempt.id == id)
            .unwrap()
            .state
    };
    assert_eq!(
        [state(&first), state(&second)],
        [AttemptState::Killed, AttemptState::Failed]
    );

    wait_until("a map has written to its log", || {
        let logs = cluster
            .script(&format!("yarn logs -applicationId {application}"))
            .outcome();
        logs.text().contains("waiting\n")
    });
    assert_has(
        &cluster.script("yarn application -list").ok(),
        &[&application, "RUNNING"],
    );
    let ended =
        format!("yarn application -kill {application}; yarn application -status {application}");
    assert_has(&cluster.script(&ended).ok(), &["\tFinal-State : KILLED\n"]);
}

#[test]
fn fsck_keeps_a_file_that_its_damaged_replicas_still_give_whole() {
    let cluster = Cluster::start("--nodes 2 -Ddfs.replication=2");
    let content = data::random_bytes(1, 3 << 20);
    cluster.fs.write("/f", &content).unwrap();
    let replicas = cluster.replica_files(&cluster.blocks("/f")[0]);
    cluster.manage("stop").ok();
    data::flip_a_bit(&replicas[0], 1);
    data::flip_a_bit(&replicas[1], 2 << 20);
    cluster.restart();
    for node in ["node-1", "node-2"] {
        cluster
            .connect(&format!("sengi.client.node={node}"))
            .read("/f")
            .unwrap();
    }
    cluster.script("hdfs fsck / -delete").outcome();
    assert!(cluster.fs.read("/f").unwrap() == content);
}
