//! The `hadoop`, `hdfs`, `mapred` and `yarn` commands.

use sengi_integration::{Cluster, Run};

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
        hdfs fsck -D dfs.replication=1 / | tail -1"#;
    let outcome = cluster.script(script).outcome().succeeded();
    let expected = "Hadoop 3.3.6\na\t1\nb\t2\nx & y\t\nJob state: SUCCEEDED\n3\nThe filesystem under path '/' is HEALTHY\n";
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
        .refused(&["own.jar", "no Java jars", "wordcount"]);
    cluster
        .script("hadoop jar hadoop-examples.jar pi 1 1")
        .refused(&["pi is not provided"]);
    cluster
        .script("hadoop fs -ls /missing")
        .refused(&["ls: ", "No such file"]);
}
