//! Java jobs give the bytes of Hadoop's LocalJobRunner, and keep doing so when things fail.

use std::collections::BTreeMap;

use sengi_client::{AttemptState, JobKind, JobState, JobStatus, Jobs, TaskKind};
use sengi_integration::java::{self, Hadoop, QUICK_START, local_tree, tree};
use sengi_integration::manual::blocks;
use sengi_integration::{Cluster, Run, data, repository, wait_until};

const BLOCK_SIZE: &str = "131072";

/// Few slots, since each takes a JVM. `in` is there both locally and on the cluster, in five splits.
fn cluster_with_input(options: &str) -> Cluster {
    let slots =
        "-Dmapred.tasktracker.map.tasks.maximum=1 -Dmapred.tasktracker.reduce.tasks.maximum=1";
    // Hadoop's classes would refuse these in this form.
    let times = "-Ddfs.client.socket-timeout=60s -Dmapreduce.task.timeout=10m";
    let cluster = Cluster::start(&format!(
        "{options} {slots} {times} -Ddfs.blocksize={BLOCK_SIZE} -Dmapred.child.java.opts={QUICK_START}"
    ));
    std::fs::create_dir(cluster.local("in")).unwrap();
    std::fs::write(cluster.local("in/long"), data::text(1, 500_000)).unwrap();
    std::fs::write(
        cluster.local("in/short"),
        format!("{} é日\n", "x".repeat(300)).repeat(3),
    )
    .unwrap();
    cluster.sengi("fs -put in").ok();
    java::write_site(cluster.home.path(), &[("fs.local.block.size", BLOCK_SIZE)]);
    cluster
}

fn all_jobs(cluster: &Cluster) -> Vec<JobStatus> {
    let jobs = Jobs::of(&cluster.fs).unwrap();
    let listed = jobs.list().unwrap();
    let whole = |job: &JobStatus| jobs.get(&job.id).unwrap().status().unwrap();
    listed.iter().map(whole).collect()
}

#[track_caller]
fn assert_same_files(ours: &BTreeMap<String, Vec<u8>>, hadoops: &BTreeMap<String, Vec<u8>>) {
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(hadoops.keys()));
    for (name, content) in ours {
        assert!(*content == hadoops[name], "{name} differs");
    }
}

/// Runs a script in both ways, and compares what it prints and what it leaves in `out`.
#[track_caller]
fn compare(cluster: &Cluster, hadoop: Hadoop, script: &str) -> String {
    let expected = hadoop.local_script(cluster.home.path(), script).ok();
    let printed = hadoop.script(cluster, script).ok();
    assert_eq!(printed, expected);
    let ours = tree(&cluster.fs, "out");
    assert!(ours.values().any(|content| !content.is_empty()));
    assert_same_files(&ours, &local_tree(&cluster.local("out")));
    for job in all_jobs(cluster) {
        assert_eq!(job.kind, JobKind::Java);
        assert!(
            job.counter("sengi", "JVMs started") > 0,
            "no JVM ran {}",
            job.name
        );
        assert_eq!(job.failed_attempts, 0, "{}", job.name);
    }
    printed
}

fn own_jobs_give_hadoops_bytes(hadoop: Hadoop) {
    let cluster = cluster_with_input("--nodes 1");
    let names = "plain,old-api,map-only,combine-once,combine-spilled,secondary-sort,formats,committer,multiple-outputs,job-control";
    let printed = compare(
        &cluster,
        hadoop,
        &format!("hadoop jar $JOBS Jobs {names} in out"),
    );
    assert!(printed.contains("old-api short 3\n"), "{printed}");

    let plain = &all_jobs(&cluster)[0];
    assert_eq!(plain.maps, 5);
    assert!(
        plain.counter("sengi", "JVMs started") <= 2,
        "JVMs were not reused"
    );
    assert_eq!(
        plain.counter("Jobs$Seen", "FIRST_LINES"),
        5,
        "a static field was carried over"
    );
    let read = plain.counter("File System Counters", "HDFS: Number of bytes read");
    // Each map may read a buffer past its split. Counts that were carried over would triple the sum.
    let most = 500_000 + 5 * (64 << 10);
    assert!((500_000..most).contains(&read), "{read} bytes were counted");
}

#[test]
fn jobs_on_hadoop_3_give_its_bytes() {
    own_jobs_give_hadoops_bytes(Hadoop::Three);
}

#[test]
fn jobs_on_hadoop_2_give_its_bytes() {
    own_jobs_give_hadoops_bytes(Hadoop::Two);
}

#[test]
fn apaches_examples_give_hadoops_bytes() {
    let cluster = cluster_with_input("--nodes 1");
    let script = "
        hadoop jar $EXAMPLES wordcount in out/wordcount
        hadoop jar $EXAMPLES multifilewc in out/multifilewc
        hadoop jar $EXAMPLES wordmean in out/wordmean
        hadoop jar $EXAMPLES grep in out/grep 'e[a-z]'
        hadoop jar $EXAMPLES teragen -Dmapreduce.job.maps=1 3000 out/teragen
        hadoop jar $EXAMPLES pi 3 1000 | tail -1";
    let printed = compare(&cluster, Hadoop::Three, script);
    assert!(
        printed.contains("Estimated value of Pi is 3.14"),
        "{printed}"
    );
}

/// These need a call that Hadoop 3 has removed.
#[test]
fn apaches_terasort_gives_hadoops_bytes() {
    let cluster = cluster_with_input("--nodes 1");
    let script = "
        hadoop jar $EXAMPLES teragen -Dmapreduce.job.maps=1 5000 out/rows
        hadoop jar $EXAMPLES terasort out/rows out/sorted > /dev/null
        hadoop jar $EXAMPLES teravalidate out/sorted out/report > /dev/null";
    compare(&cluster, Hadoop::Two, script);
}

/// What `randomwriter` writes differs on each run, so both sort the one that ran on the cluster.
#[test]
fn apaches_sort_of_random_records_gives_hadoops_records() {
    let cluster = cluster_with_input("--nodes 1");
    let sort = "hadoop jar $EXAMPLES sort -r 2 random sorted";
    let script = format!(
        "hadoop jar $EXAMPLES randomwriter -Dmapreduce.randomwriter.bytespermap=200000 \
            -Dmapreduce.randomwriter.mapsperhost=2 random
        {sort}
        hadoop fs -get random"
    );
    Hadoop::Three.script(&cluster, &script).ok();
    Hadoop::Three.local_script(cluster.home.path(), sort).ok();
    // Each SequenceFile has a random marker.
    let local = format!(
        "fs -text file://{}/part-*",
        cluster.local("sorted").display()
    );
    let expected = cluster.sengi(&local).ok();
    assert!(expected.lines().count() > 20);
    assert!(cluster.sengi("fs -text sorted/part-*").ok() == expected);
    assert!(
        all_jobs(&cluster)
            .iter()
            .all(|job| job.counter("sengi", "JVMs started") > 0)
    );
}

#[test]
fn the_distributed_cache_and_libjars_reach_tasks() {
    for hadoop in [Hadoop::Two, Hadoop::Three] {
        let cluster = cluster_with_input("--nodes 1");
        let script = "
            echo 'a local file' > 'local.txt'; echo 'in an archive' > inner.txt; tar czf pack.tgz inner.txt
            echo 'on the cluster' | hadoop fs -put - /shared.txt
            hadoop jar $JOBS Jobs -files local.txt#renamed -archives pack.tgz#unpacked -libjars $LIBRARY \
                -Dreducers=1 cache in/short one
            mkdir lib; cp $LIBRARY lib; cp $JOBS whole.jar; jar uf whole.jar lib
            hadoop jar whole.jar Jobs -Dmapreduce.job.jvm.numtasks=1 -Dmapreduce.job.cache.files=/shared.txt#renamed -archives pack.tgz#unpacked \
                -Dreducers=1 cache in/short two";
        hadoop.script(&cluster, script).ok();
        for (output, found) in [
            (
                "one",
                [
                    "a local file",
                    "files on hdfs",
                    "from the library",
                    "in an archive",
                    "local.txt of 13",
                    "sesame",
                ],
            ),
            (
                "two",
                [
                    "files on hdfs",
                    "from the library",
                    "in an archive",
                    "on the cluster",
                    "sesame",
                    "shared.txt of 15",
                ],
            ),
        ] {
            let expected = found.map(|text| format!("{text}\t1\n")).concat();
            let parts = cluster.parts(&format!("{output}/cache")).concat();
            assert_eq!(String::from_utf8_lossy(&parts), expected, "{hadoop:?}");
        }
    }
}

/// The job `troubled`, whose gates and ledger are files in the cluster's home.
fn troubled(options: &str) -> String {
    format!(
        "hadoop jar $JOBS Jobs -Dgate=$PWD/gate -Dledger.file=$PWD/ledger {options} troubled in out"
    )
}

fn ledger(cluster: &Cluster) -> Vec<String> {
    let text = std::fs::read_to_string(cluster.local("ledger")).unwrap();
    text.lines().map(str::to_owned).collect()
}

#[test]
fn an_exception_reaches_the_terminal_with_its_input_file() {
    let cluster = cluster_with_input("--nodes 1");
    let script = troubled("-Dtrouble=throw -Dmapreduce.map.maxattempts=1");
    let cause = "java.lang.IllegalStateException: a sour record (reading hdfs://";
    Hadoop::Three
        .script(&cluster, &script)
        .outcome()
        .failed_with(&[cause, "/in/long:0+131072"]);
    assert_eq!(cluster.fs.find("out/troubled").unwrap(), None);

    let script =
        troubled("-Dtrouble=throw -Dmapreduce.map.maxattempts=2 -Dverbose=true -Dledger=true");
    let words = [
        "Status : FAILED",
        "at Jobs$Troubled.setup(",
        "failed with state FAILED due to",
    ];
    Hadoop::Two
        .script(&cluster, &script)
        .outcome()
        .failed_with(&words);
    let calls = ledger(&cluster);
    assert!(calls[1].starts_with("abortTask attempt_"), "{calls:?}");
    assert_eq!(calls.last().unwrap(), "abortJob FAILED");
    let logs = cluster.sengi("job logs").arg(cluster.job(2).id()).ok();
    assert!(logs.contains("_m_000000_0 in Java 1.8"), "{logs}");
}

#[test]
fn a_task_that_exits_is_tried_again() {
    let cluster = cluster_with_input("--nodes 1");
    Hadoop::Two
        .script(&cluster, &troubled("-Dtrouble=exit"))
        .ok();
    let failed = cluster.job(1).failed_attempts().unwrap();
    assert_eq!(failed.len(), 1);
    assert!(
        failed[0]
            .message
            .contains("exit status: 0 before its task was done"),
        "{}",
        failed[0].message
    );
}

#[test]
fn a_slow_map_gets_a_twin_and_each_task_commits_once() {
    let cluster = cluster_with_input("--nodes 2");
    let script = troubled("-Dtrouble=lag -Dledger=true -Dmapreduce.reduce.speculative=false");
    Hadoop::Two.script(&cluster, &script).ok();
    let attempts = cluster.job(1).attempts().unwrap();
    assert!(
        attempts
            .iter()
            .any(|it| it.speculative && it.state == AttemptState::Succeeded)
    );
    let status = cluster.job(1).status().unwrap();
    assert_eq!(status.counter("Job Counters ", "Data-local map tasks"), 5);
    let calls = ledger(&cluster);
    let count = |call: &str| calls.iter().filter(|line| line.starts_with(call)).count();
    assert_eq!(
        [count("setupJob"), count("commitTask"), count("commitJob")],
        [1, 2, 1],
        "{calls:?}"
    );
    assert!(
        calls
            .iter()
            .any(|call| call.starts_with("abortTask") && call.ends_with("_m_000000_0")),
        "{calls:?}"
    );
}

#[test]
fn a_job_whose_output_is_moved_away_does_not_succeed_without_its_files() {
    let cluster = cluster_with_input("--nodes 1");
    let running = Hadoop::Two
        .script(
            &cluster,
            &troubled("-Dtrouble=gate -Dmapreduce.reduce.maxattempts=1"),
        )
        .start();
    wait_until("a map runs", || cluster.local("gate.reached").exists());
    cluster.fs.rename("out/troubled", "elsewhere").unwrap();
    std::fs::write(cluster.local("gate"), "").unwrap();
    running.finish().failed_with(&["No such file or directory"]);
}

#[test]
fn a_driver_kills_its_job() {
    let cluster = cluster_with_input("--nodes 1");
    let script = troubled("-Dtrouble=gate -Dledger=true").replace("troubled", "killed");
    assert_eq!(Hadoop::Three.script(&cluster, &script).ok(), "KILLED\n");
    assert_eq!(cluster.job(1).status().unwrap().state, JobState::Killed);
    assert_eq!(ledger(&cluster).last().unwrap(), "abortJob KILLED");
    assert!(tree(&cluster.fs, "out").is_empty());
}

#[test]
fn a_commit_that_is_cut_off_is_not_made_twice() {
    let cluster = cluster_with_input("--nodes 1");
    let script =
        "hadoop jar $JOBS Jobs -Dledger.file=$PWD/ledger -Dledger.dies=true committer in/short out";
    let outcome = Hadoop::Three.script(&cluster, script).outcome();
    outcome.failed_with(&["Ledger was cut off in commitJob, and cannot repeat it"]);
    let calls = ledger(&cluster);
    assert_eq!(calls[calls.len() - 2..], ["commitJob", "abortJob FAILED"]);
    assert!(tree(&cluster.fs, "out").is_empty());
}

fn output_is_exact_while_daemons_die(
    cluster_options: &str,
    job_options: &str,
    master: impl Fn(&Cluster) -> String,
) {
    let cluster = cluster_with_input(&format!("{cluster_options} -Dsengi.node.timeout=5s"));
    let script = troubled(&format!(
        "-Dtrouble=gate -Dreduce.gate=$PWD/reduce-gate {job_options}"
    ));
    let running = Hadoop::Three.script(&cluster, &script).start();
    let job = cluster.job(1);
    for (gate, kind) in [("gate", TaskKind::Map), ("reduce-gate", TaskKind::Reduce)] {
        wait_until("a task has reached the gate", || {
            cluster.local(gate).with_extension("reached").exists()
        });
        let attempts = job.attempts().unwrap();
        let victim = attempts
            .iter()
            .find(|it| it.kind == kind && it.state == AttemptState::Running);
        cluster.kill(&victim.unwrap().node);
        cluster.kill(&master(&cluster));
        cluster.restart();
        std::fs::write(cluster.local(gate), "").unwrap();
    }
    let printed = running.finish().succeeded().text();
    assert!(
        job.attempts()
            .unwrap()
            .iter()
            .any(|it| it.state == AttemptState::Killed)
    );
    assert!(job.status().unwrap().counter("sengi", "JVMs started") > 0);
    assert_eq!(
        printed,
        Hadoop::Three
            .local_script(cluster.home.path(), &script)
            .ok()
    );
    assert_same_files(
        &tree(&cluster.fs, "out"),
        &local_tree(&cluster.local("out")),
    );
}

#[test]
fn output_is_exact_while_a_worker_and_the_jobtracker_are_killed() {
    output_is_exact_while_daemons_die("--nodes 3", "-Dledger=true", |_| "jobtracker".to_owned());
}

#[test]
fn output_is_exact_through_a_failover() {
    let active_master =
        |cluster: &Cluster| cluster.active("namenode").replace("namenode", "master");
    output_is_exact_while_daemons_die("--nodes 3 --masters 3", "", active_master);
}

#[test]
fn the_manuals_word_count_runs_and_any_jvm_submits_it() {
    let cluster = cluster_with_input("--nodes 1");
    let text = data::text(2, 20_000);
    std::fs::write(cluster.local("book.txt"), &text).unwrap();
    std::fs::copy(
        repository().join("examples/java/WordCount.java"),
        cluster.local("WordCount.java"),
    )
    .unwrap();
    let commands = blocks("docs/java.md", "sh");
    // The first block installs the jars, and starts a cluster.
    let printed = Hadoop::Three.script(&cluster, &commands[1]).ok();
    assert!(printed.as_bytes() == data::word_counts(&text));
    Hadoop::Three.script(&cluster, &commands[2]).ok();
    assert!(cluster.parts("counts-2") == [data::word_counts(&text)]);
    let by_class = "HADOOP_CLASSPATH=wc.jar hadoop WordCount book.txt counts-3";
    Hadoop::Three.script(&cluster, by_class).ok();
    assert!(cluster.parts("counts-3") == [data::word_counts(&text)]);
    assert_eq!(all_jobs(&cluster).len(), 3);
}

/// No peer brings Hadoop's own Streaming jar. This one has the class by which sengi knows it.
#[test]
fn hadoops_streaming_jar_is_given_the_options_that_need_it() {
    let cluster = cluster_with_input("--nodes 1");
    let source = r#"package org.apache.hadoop.streaming;
        public class StreamJob {
            public static void main(String[] words) { System.out.print(String.join(" ", words)); }
        }"#;
    std::fs::write(cluster.local("StreamJob.java"), source).unwrap();
    let make_jar = "javac -Xlint:all -Werror -d classes StreamJob.java
        jar cfe hadoop-streaming.jar org.apache.hadoop.streaming.StreamJob -C classes .";
    cluster.script(make_jar).ok();
    for option in [
        "-inputreader StreamXmlRecordReader,begin=a",
        "-io typedbytes -outputformat Own",
    ] {
        let words = format!("-input in -output out -mapper cat {option}");
        let script = format!("hadoop jar hadoop-streaming.jar {words}");
        assert_eq!(Hadoop::Three.script(&cluster, &script).ok(), words);
    }
}

#[test]
fn streaming_takes_java_classes() {
    let cluster = cluster_with_input("--nodes 1");
    let script = r#"
        printf '#!/bin/sh\necho "reporter:counter:own,$GREETING,1" >&2; tr " " "\\n"' > words.sh
        printf 'to be or\nnot to be\n' | hadoop fs -put - hamlet
        hadoop jar $HADOOP_HOME/share/hadoop/tools/lib/hadoop-streaming.jar -libjars $LIBRARY -files words.sh \
            -input hamlet -output out -mapper words.sh -reducer 'uniq -c' -outputformat 'Library$ByLength' \
            -cmdenv GREETING=hello -D mapreduce.job.maps=1
        mapred streaming -input hamlet -output inverse -mapper org.apache.hadoop.mapred.lib.InverseMapper -numReduceTasks 0 \
            -D mapreduce.job.maps=1
        mapred streaming -input hamlet -output tokens -mapper org.apache.hadoop.mapred.lib.TokenCountMapper -reducer 'wc -l' \
            -D mapreduce.map.output.value.class=org.apache.hadoop.io.LongWritable"#;
    Hadoop::Three.script(&cluster, script).ok();
    let files = tree(&cluster.fs, "out");
    let text = |name: &str| String::from_utf8_lossy(&files[name]).into_owned();
    assert_eq!(
        text("10/part-00000"),
        "      2 be\t\n      1 or\t\n      2 to\t\n"
    );
    assert_eq!(text("11/part-00000"), "      1 not\t\n");
    assert_eq!(all_jobs(&cluster)[0].counter("own", "hello"), 1);
    assert_eq!(cluster.parts("tokens"), [b"6\t\n"]);
    assert_eq!(cluster.parts("inverse"), [b"to be or\t0\nnot to be\t9\n"]);
}

#[test]
fn what_is_missing_is_named() {
    let cluster = Cluster::start("--nodes 1");
    let run = |change: &str| {
        Hadoop::Three.script(
            &cluster,
            &format!("{change} hadoop jar $JOBS WordCount in out"),
        )
    };
    run("SENGI_HADOOP_CLASSPATH=$LIBRARY").refused(&["must hold the jars of Hadoop 2.7 or later"]);
    run("JAVA_HOME=/nowhere").refused(&["JAVA_HOME is /nowhere"]);
    run("PATH=$HADOOP_HOME/bin JAVA_HOME=").refused(&["install a JDK"]);
    let old_java = sengi_integration::peers::installed("jdk8");
    run(&format!("JAVA_HOME={}", old_java.display())).refused(&["need a later Java"]);
}

#[test]
fn a_java_client_sees_the_queues() {
    let cluster = Cluster::start("--nodes 1 -Dsengi.scheduler.queues=etl=3");
    let listed = Hadoop::Two
        .script(&cluster, "hadoop jar $JOBS Jobs queues in out")
        .ok();
    assert_eq!(listed, "default\netl\n");
}
