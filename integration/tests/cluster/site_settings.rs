//! Settings as Hadoop's users write them.

use sengi_integration::{Cluster, Run};

#[test]
fn a_site_file_is_read_as_hadoop_reads_it() {
    let cluster = Cluster::start("--nodes 1");
    let site = r#"<configuration>
        <property><name>copies</name><value>2</value></property>
        <property><name>dfs.replication</name><value>${copies}</value></property>
        <property><name>fs.permissions.umask-mode</name><value>u=rwx,g=rx,o=</value></property>
        <property><name>fs.trash.interval</name><value>-1</value></property>
        <property><name>mapreduce.job.reduces</name><value>many</value></property>
        </configuration>"#;
    std::fs::write(cluster.local("site.xml"), site).unwrap();
    let script = "hadoop fs -conf site.xml -touchz /f; hadoop fs -stat %r,%a /f";
    let outcome = cluster.script(script).outcome().succeeded();
    assert_eq!((&*outcome.text(), &*outcome.stderr), ("2,640\n", ""));
    cluster
        .script("mapred streaming -conf site.xml -input /f -output /out")
        .outcome()
        .failed_with(&["site.xml", "mapreduce.job.reduces"]);
}

#[test]
fn site_files_name_the_cluster_only_if_the_command_chose_them() {
    let usual = Cluster::start("--nodes 1");
    let other = Cluster::start("--nodes 1");
    let site = format!(
        "<configuration><property><name>fs.defaultFS</name><value>{}</value></property></configuration>",
        other.url()
    );
    std::fs::create_dir(usual.local("other")).unwrap();
    std::fs::write(usual.local("other/core-site.xml"), site).unwrap();
    let script = "HADOOP_CONF_DIR=other hadoop fs -touchz /by-variable
        hadoop --config other fs -touchz /by-option";
    usual.script(script).ok();
    usual.fs.status("/by-variable").unwrap();
    other.fs.status("/by-option").unwrap();
}

#[test]
fn tasks_get_the_variables_and_archives_that_settings_name() {
    let cluster = Cluster::start("--nodes 1");
    let script = r#"
        echo line | hadoop fs -put - /in
        echo packed > word; tar czf words.tgz word; hadoop fs -put words.tgz /
        echo 'echo $A $B $mapreduce_job_user_name $(cat lib/word) ${mapreduce_job_cache_local_archives##*/}' > m.sh
        mapred streaming -D mapred.map.tasks=1 -D 'mapreduce.map.env=A=1,B=$A:2' -D mapred.child.env=A=child \
            -D mapreduce.job.cache.archives=/words.tgz#lib -D mapreduce.job.priority=4 -D mapreduce.job.reduce=3 \
            -files m.sh -input /in -output /out -mapper 'sh m.sh' -reducer 'sh -c "cat; echo $A"'"#;
    let outcome = cluster.script(script).outcome().succeeded();
    let expected = format!(
        "1 1:2 {} packed lib\t\nchild\t\n",
        sengi_base::linux::account_name()
    );
    assert_eq!(
        String::from_utf8_lossy(&cluster.parts("/out").concat()),
        expected
    );
    assert_eq!(
        outcome
            .stderr
            .matches("did you mean mapreduce.job.reduces?")
            .count(),
        1,
        "{}",
        outcome.stderr
    );
}

#[test]
fn the_local_framework_follows_the_default_file_system_and_a_cluster_takes_local_files() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("in", b"cluster\n").unwrap();
    std::fs::write(cluster.local("in"), "local\n").unwrap();
    let script = r#"
        mapred streaming -D mapreduce.framework.name=local -input in -output out -mapper cat
        mapred job -list all | head -1
        mapred streaming -input "file://$PWD/in" -output brought -mapper cat
        mapred streaming -input in -output "file://$PWD/taken" -mapper cat
        hadoop fs -cat 'out/part-*' 'brought/part-*'; cat taken/part-*"#;
    assert_eq!(
        cluster.script(script).ok(),
        "Total jobs:0\ncluster\t\nlocal\t\ncluster\t\n"
    );
    assert!(!cluster.local("out").exists());
    assert_eq!(cluster.fs.glob("/tmp/sengi-local-files-*").unwrap(), []);

    // Nothing can be made in /proc.
    let unwritable = "mapred streaming -input in -output file:///proc/out -mapper cat";
    cluster
        .script(unwritable)
        .outcome()
        .failed_with(&["the output stays on the cluster"]);
    assert_eq!(
        cluster.parts("/tmp/sengi-local-files-*/proc/out").concat(),
        b"cluster\t\n"
    );

    cluster.manage("stop").ok();
    cluster.script(r#"mapred streaming -jt local -input "file://$PWD/in" -output "file://$PWD/out" -mapper cat"#).ok();
    assert_eq!(
        std::fs::read(cluster.local("out/part-00000")).unwrap(),
        b"local\t\n"
    );
}

#[test]
fn a_job_that_the_local_framework_does_not_cover_says_so() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/in", b"word\n").unwrap();
    let script =
        "hadoop jar hadoop-examples.jar wordcount -D mapreduce.framework.name=local /in /out";
    let stderr = cluster.script(script).outcome().succeeded().stderr;
    assert!(stderr.contains("this job runs on the cluster"), "{stderr}");
}
