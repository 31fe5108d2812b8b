//! The console in headless Chromium. `SCREENSHOTS` names a folder in which to keep its pictures.

use sengi_client::{AttemptState, TaskKind};
use sengi_integration::peers::{installed, peer};
use sengi_integration::{Cluster, Run, data, program, repository, wait_until};

#[test]
fn the_console_shows_the_cluster_files_and_a_running_job() {
    let cluster = Cluster::start(
        "--nodes 4 -Ddfs.replication=2 -Ddfs.blocksize=64k -Dsengi.scheduler.delay=100ms",
    );
    let markup = "<img src=x onerror=alert(1)>&\"'?#%41";
    cluster
        .fs
        .write("/logs/day-1", &data::text(1, 3 << 20))
        .unwrap();
    cluster
        .fs
        .write(&format!("/odd/{markup}"), markup.as_bytes())
        .unwrap();
    let long_name = "a-very-long-name-".repeat(12);
    for name in ["two  spaces", "two spaces", " leading", &long_name] {
        cluster
            .fs
            .write(&format!("/odd-names/{name}"), b"")
            .unwrap();
    }
    let trouble = "-Dtest.map.*.*=sleep:450 -Dtest.map.9.0=sleep:60000 -Dtest.reduce.*.*=sleep:700 -Dmapreduce.job.reduces=3";
    let run = |words: &str| {
        let mut command = cluster.sengi("run");
        command.arg(program("troubled-job")).args(words.split(' '));
        command
    };
    run(&format!(
        "/logs /counts {trouble} -Dmapreduce.job.name=daily-counts"
    ))
    .arg("-Dtest.map.20.0=error:a bad record")
    .ok();
    run("/odd /diamond -Dtest.graph=diamond").ok();
    let mut waiting = run(&format!(
        "/odd /waiting -Dtest.reduce.*.*=wait-for:{}",
        cluster.local("gate").display()
    ));
    let _client = waiting
        .args([
            format!("-Dmapreduce.job.name={markup}"),
            format!("-Dtest.map.0.0=exit:{markup}"),
        ])
        .start();
    wait_until("its map has failed once", || {
        cluster
            .job(5)
            .attempts()
            .unwrap()
            .iter()
            .any(|it| it.kind == TaskKind::Map && it.state == AttemptState::Failed)
    });
    let pictures = std::env::var_os("SCREENSHOTS").map_or(cluster.local("pictures"), Into::into);
    let script = repository().join("integration/tests/peers/console.py");
    peer("python")
        .arg(script)
        .args([&cluster.address, markup])
        .arg(pictures)
        .args([
            installed("axe/axe_playwright_python/axe.min.js"),
            program("sengi-under-test"),
        ])
        .current_dir(&cluster.home)
        .ok();
}

#[test]
fn signing_in_returns_to_a_deep_link() {
    let cluster = Cluster::start("--secure --nodes 1");
    let token = cluster.script("sengi admin token issue ann").ok();
    let script = repository().join("integration/tests/peers/console_sign_in.py");
    let table = r#"
        export SENGI_TOKEN=$1
        echo '{"word": "seen"}' >rows; sengi fs -put rows
        sengi run streaming -input rows -output table -mapper cat -reducer NONE -io keyonlytext \
            -outputformat parquet -Dsengi.output.schema='word string' -Dmapreduce.job.maps=1
        sengi fs -mv 'table/part-*' 'my table'"#;
    cluster.script(table).arg(token.trim()).ok();
    peer("python")
        .arg(script)
        .args([&cluster.address, token.trim()])
        .ok();
}
