//! Site files: Apache's own lists of defaults, and one that Apache's shell reads beside ours.

use sengi_integration::peers::{installed, peer};
use sengi_integration::{Cluster, Run};

/// Copies the lists out of the client's jar, and runs a job with each as a `-conf`.
const JOB: &str = r#"
    jar xf "$JARS"/hadoop-client-api-*.jar core-default.xml mapred-default.xml
    jar xf "$SERVER_JARS"/hadoop-hdfs-2*.jar hdfs-default.xml
    mapred streaming -conf core-default.xml -conf hdfs-default.xml -conf mapred-default.xml \
        -fs "hdfs://$SENGI_CLUSTER" -input /in -output /out -mapper cat"#;

#[test]
fn every_stock_setting_is_taken_without_a_warning() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/in", b"a\tb\n").unwrap();
    let outcome = cluster
        .script(JOB)
        .env("JARS", installed("jars"))
        .env("SERVER_JARS", installed("hdfs-server"))
        .outcome()
        .succeeded();
    assert!(!outcome.stderr.contains("no effect"), "{}", outcome.stderr);
    assert_eq!(cluster.parts("/out"), [b"a\tb\n"]);
}

#[test]
fn both_shells_read_a_site_file_alike() {
    let cluster = Cluster::start("--nodes 1");
    let included =
        "<configuration><property><name>copies</name><value>2</value></property></configuration>";
    let site = b"<?xml version='1.0' encoding='ISO-8859-1'?>
        <configuration xmlns:xi='http://www.w3.org/2001/XInclude'>
        <xi:include href='included.xml'/>
        <property><name>city</name><value>Z\xfcrich</value></property>
        <property><name>dfs.replication</name><value>${copies}</value></property>
        <property><name>fs.permissions.umask-mode</name><value>u=rwx,g=rx,o=</value></property>
        <property><name>fs.trash.interval</name><value>0</value></property>
        <property><name>mapreduce.job.reduces</name><value>many</value></property>
        </configuration>";
    std::fs::write(cluster.local("included.xml"), included).unwrap();
    std::fs::write(cluster.local("site.xml"), site).unwrap();
    peer("hadoop-fs")
        .args([
            "-fs",
            &cluster.url(),
            "-conf",
            "site.xml",
            "-touchz",
            "/theirs",
        ])
        .current_dir(&cluster.home)
        .ok();
    let script = "hadoop fs -conf site.xml -touchz /ours; hadoop fs -stat %r,%a /theirs /ours";
    assert_eq!(cluster.script(script).ok(), "2,640\n2,640\n");
}
