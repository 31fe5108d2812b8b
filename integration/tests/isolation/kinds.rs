//! Rust and Java tasks run inside the fences, as Streaming's do in the other tests.

use std::os::unix::fs::PermissionsExt;

use sengi_integration::java::Hadoop;
use sengi_integration::{Run, data, program};

use crate::node::{Node, PLAINLY, WITHOUT_MOUNTS};

#[test]
fn rust_and_java_jobs_run_with_and_without_mounts() {
    // Tasks can neither enter this account's home, nor see a folder in `/tmp` that nothing names.
    let jars = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap();
    for jar in std::fs::read_dir(Hadoop::Three.jars()).unwrap() {
        let jar = jar.unwrap();
        if jar.path().is_file() {
            std::fs::copy(jar.path(), jars.path().join(jar.file_name())).unwrap();
        }
    }
    let text = data::text(1, 8 << 20);
    for prefix in [PLAINLY, WITHOUT_MOUNTS] {
        let prefix = format!(
            "export SENGI_HADOOP_CLASSPATH={}; {prefix}",
            jars.path().display()
        );
        let node = Node::start("--secure -Dsengi.security.hadoop-tokens=true", &prefix, "");
        node.cluster.fs.write("/text", &text).unwrap();
        let script = r#"
            sengi run "$1" /text rust >&2
            hadoop jar $JOBS WordCount /text java >&2
            sengi run "$2" gang 2"#;
        let mut jobs = node.as_user("ann", script);
        Hadoop::Three.set_environment(&mut jobs);
        jobs.args([program("plain-wordcount"), program("graph-jobs")]);
        assert_eq!(jobs.ok(), "1\n");
        for output in ["/user/ann/rust", "/user/ann/java"] {
            assert!(
                node.cluster.parts(output) == [data::word_counts(&text)],
                "{output}"
            );
        }
    }
}
