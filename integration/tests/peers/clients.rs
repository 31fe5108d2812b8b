//! Spark, and the clients in Python and Go.

use std::process::Command;

use sengi_base::linux::account_name;
use sengi_integration::peers::{installed, peer};
use sengi_integration::{Cluster, Run, data, repository};

fn run_script(cluster: &Cluster, name: &str) {
    let script = repository().join("integration/tests/peers").join(name);
    peer("python")
        .arg(script)
        .args([&cluster.address, &account_name()])
        .current_dir(&cluster.home)
        .ok();
}

#[test]
fn python_clients_use_files_and_read_each_others_and_ours() {
    let cluster = Cluster::start("-Ddfs.blocksize=1m");
    let content = data::random_bytes(1, 2_500_123);
    cluster.fs.write("/ours", &content).unwrap();
    std::fs::write(cluster.local("expected"), &content).unwrap();
    run_script(&cluster, "python_clients.py");
    let written = cluster.fs.glob("/*/kept é+%20 =").unwrap();
    assert_eq!(written.len(), 3);
    written.iter().for_each(|file| {
        assert!(
            cluster.fs.read(&file.path).unwrap() == content,
            "{}",
            file.path
        )
    });
    assert_eq!(cluster.report()["open_files"], 0);
}

#[test]
fn spark_writes_overwrites_and_reads_a_partitioned_table() {
    let cluster = Cluster::start("");
    run_script(&cluster, "spark_table.py");
    let names: Vec<String> = cluster
        .fs
        .list("/table")
        .unwrap()
        .iter()
        .map(|entry| entry.name().to_owned())
        .collect();
    assert_eq!(names, ["_SUCCESS", "part=0", "part=1", "part=2"]);
}

#[test]
fn structured_streaming_resumes_from_its_checkpoint() {
    run_script(&Cluster::start("--nodes 1"), "spark_stream.py");
}

#[test]
fn data_frame_libraries_and_pyhdfs_need_no_jvm() {
    run_script(&Cluster::start("-Ddfs.blocksize=1m"), "data_frames.py");
}

#[test]
fn hdfs_native_is_told_why_a_secure_cluster_refuses_it() {
    let cluster = Cluster::start("--secure --nodes 1");
    let program = format!(
        "import hdfs_native; hdfs_native.Client('{}').get_file_info('/')",
        cluster.url()
    );
    peer("python")
        .args(["-c", &program])
        .start()
        .finish()
        .failed_with(&["secure"]);
}

/// Its `mkdir` sends Go's own flag for a folder among the mode's bits.
#[test]
fn gos_client_makes_folders_and_changes_only_the_owner() {
    let cluster = Cluster::start("--nodes 1");
    for words in ["mkdir -p /a/b", "chown other: /a/b"] {
        Command::new(installed("go-client/usr/bin/hdfs"))
            .args(words.split(' '))
            .env("HADOOP_NAMENODE", &cluster.address)
            .env("HADOOP_USER_NAME", account_name())
            .ok();
    }
    let folder = cluster.fs.status("/a/b").unwrap();
    assert_eq!(
        (folder.mode, &*folder.owner, &*folder.group),
        (0o755, "other", "supergroup")
    );
}

#[test]
fn rclone_syncs_a_folder_and_reads_it_back() {
    let cluster = Cluster::start("");
    let content = data::random_bytes(1, 2_500_123);
    std::fs::create_dir_all(cluster.local("tree/sub")).unwrap();
    std::fs::write(cluster.local("tree/sub/file"), &content).unwrap();
    cluster.fs.write("/copy/extra", b"x").unwrap();
    let remote = format!(
        ":hdfs,namenode='{}',username={}:/copy",
        cluster.address,
        account_name()
    );
    for command in [&["sync"][..], &["check", "--download"]] {
        Command::new(installed("rclone/bin/rclone"))
            .args(command)
            .args(["--config", "", "tree", &remote])
            .current_dir(&cluster.home)
            .ok();
    }
    assert!(cluster.fs.read("/copy/sub/file").unwrap() == content);
    assert_eq!(cluster.fs.find("/copy/extra").unwrap(), None);
}

#[test]
fn a_proxy_in_python_acts_for_its_user_and_for_no_other() {
    let cluster = Cluster::start(
        "--nodes 1 -Dhadoop.proxyuser.hue.users=analyst -Dhadoop.proxyuser.hue.hosts=*",
    );
    let write_as = |user: &str| {
        let client = format!(
            "hdfs.InsecureClient('http://{}', user='hue', proxy='{user}')",
            cluster.address
        );
        peer("python")
            .args([
                "-c",
                &format!("import hdfs; {client}.write('/tmp/{user}', b'x')"),
            ])
            .outcome()
    };
    write_as("analyst").succeeded();
    write_as("other").failed_with(&["not allowed to impersonate"]);
    assert_eq!(cluster.fs.status("/tmp/analyst").unwrap().owner, "analyst");
}

/// The `webhdfs` gem sends its requests by `Net::HTTP`, and takes only a redirect for these.
#[test]
fn rubys_http_client_is_redirected_to_a_files_bytes_and_checksum() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/f", b"content").unwrap();
    let fetch = |operation: &str| {
        let program = "first = Net::HTTP.get_response(URI(ARGV[0]))
            print first.code, ' ', Net::HTTP.get(URI(first['location']))";
        Command::new(installed("ruby/bin/ruby"))
            .args(["-rnet/http", "-e", program])
            .arg(format!(
                "http://{}/webhdfs/v1/f?op={operation}",
                cluster.address
            ))
            .env_clear()
            .ok()
    };
    assert_eq!(fetch("OPEN"), "307 content");
    assert!(fetch("GETFILECHECKSUM").starts_with("307 {\"FileChecksum\""));
}
