//! Real clients fail over at `hdfs://sengi`, from the site files that `cluster env` names.

use std::process::Command;

use sengi_integration::peers::peer;
use sengi_integration::{Cluster, Run, Running, repository, wait_until};

/// A peer's script in the cluster's environment.
fn in_environment(cluster: &Cluster, script: &str) -> Command {
    let mut command = cluster.script(r#"exec "$@""#);
    command.arg(peer(script).get_program());
    command
}

fn start_python(cluster: &Cluster, name: &str) -> Running {
    let script = repository().join("integration/tests/peers").join(name);
    in_environment(cluster, "python").arg(script).start()
}

/// Each time that the client makes the file `at-N`, master N is lost with its disk while it is the
/// active one. The file `go-N` lets the client go on.
fn lose_each_master_in_turn(cluster: &Cluster, mut client: Running) {
    for (index, address) in cluster.masters.iter().enumerate() {
        let number = index + 1;
        cluster.sengi("admin masters transfer").arg(address).ok();
        wait_until("the client has got that far", || {
            client.assert_running();
            cluster.local(&format!("at-{number}")).exists()
        });
        cluster.lose(&format!("master-{number}"));
        std::fs::write(cluster.local(&format!("go-{number}")), "").unwrap();
        cluster.restart();
    }
    client.finish().succeeded();
}

#[test]
fn a_spark_job_outlasts_the_loss_of_every_master() {
    let cluster = Cluster::start("--masters 3");
    lose_each_master_in_turn(&cluster, start_python(&cluster, "spark_failover.py"));
    assert!(cluster.fs.find("/table/_SUCCESS").unwrap().is_some());
}

#[test]
fn hdfs_native_outlasts_the_loss_of_every_master() {
    let cluster = Cluster::start("--masters 3");
    lose_each_master_in_turn(&cluster, start_python(&cluster, "native_failover.py"));
    assert_eq!(cluster.fs.read("/written").unwrap(), b"123");
}

#[test]
fn apaches_shell_finds_the_active_namenode() {
    let cluster = Cluster::start("--masters 3");
    let site = cluster.folder.join("hadoop/etc/hadoop/core-site.xml");
    let shell = |words: &str| {
        let mut command = peer("hadoop-fs");
        command.arg("-conf").arg(&site).args(words.split(' ')).ok()
    };
    cluster
        .sengi("admin masters transfer")
        .arg(&cluster.masters[2])
        .ok();
    shell("-put Cargo.toml hdfs://sengi/file");
    cluster.kill("namenode-3");
    let expected = std::fs::read_to_string("Cargo.toml").unwrap();
    assert_eq!(shell("-cat /file webhdfs://sengi/file"), expected.repeat(2));
}
