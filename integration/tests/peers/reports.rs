//! What Apache's tools and monitors are told about the cluster.

use std::process::Command;

use sengi_integration::peers::{installed, peer};
use sengi_integration::{Cluster, Run, data, wait_until};

#[test]
fn dfsadmin_reports_the_nodes() {
    let cluster = Cluster::start("--nodes 2");
    let report = peer("hadoop-dfsadmin")
        .args(["-fs", &cluster.url(), "-report"])
        .ok();
    for line in [
        "Live datanodes (2):",
        "Missing blocks: 0",
        "Decommission Status : Normal",
    ] {
        assert!(report.contains(line), "{line:?} is not in {report}");
    }
}

#[test]
fn javas_client_lists_what_is_corrupt_or_open_and_renames_over_webhdfs() {
    let cluster = Cluster::start("--nodes 1");
    for path in ["/from", "/to", "/damaged"] {
        cluster.fs.write(path, path.as_bytes()).unwrap();
    }
    data::flip_a_bit(&cluster.replica_files(&cluster.blocks("/damaged")[0])[0], 1);
    cluster.fs.read("/damaged").unwrap_err();
    cluster.wait_for_missing_blocks(1);
    let _writer = cluster.fs.create("/unfinished").unwrap();
    assert_eq!(
        peer("hadoop-class")
            .args(["Reports", &cluster.address])
            .ok(),
        "live 1\ndead 0\nmissing 1\ncorrupt /damaged\nopen /unfinished\npolicy HOT\nzones false\n"
    );
    assert_eq!(cluster.fs.read("/to").unwrap(), b"/from");
}

#[test]
fn collectd_reads_the_beans() {
    let cluster = Cluster::start("--nodes 2");
    let root = installed("collectd");
    let configuration = format!(
        r#"Hostname "host"
        Interval 0.2
        BaseDir "."
        PluginDir "{root}/usr/lib/collectd"
        TypesDB "{root}/usr/share/collectd/types.db"
        LoadPlugin csv
        LoadPlugin curl_json
        <Plugin csv>
            DataDir stderr
        </Plugin>
        <Plugin curl_json>
            <URL "http://{address}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState">
                <Key "beans/0/NumLiveDataNodes">
                    Type gauge
                    Instance "live"
                </Key>
            </URL>
        </Plugin>
        "#,
        root = root.display(),
        address = cluster.address
    );
    std::fs::write(cluster.local("collectd.conf"), configuration).unwrap();
    let libraries = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let collectd = Command::new(root.join("usr/sbin/collectd"))
        .args(["-f", "-C", "collectd.conf"])
        .env_clear()
        .env("LD_LIBRARY_PATH", root.join(libraries))
        .current_dir(&cluster.home)
        .start();
    wait_until("collectd has the number of live DataNodes", || {
        let is_reading = |line: &str| line.contains("gauge-live") && line.ends_with(":2.000000");
        collectd.stderr_so_far().lines().any(is_reading)
    });
}
