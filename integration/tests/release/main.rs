//! The promises to users of the release: its programs work with today's daemons, and its clusters start under them.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sengi_integration::release::RELEASE;
use sengi_integration::{Cluster, Run, data, own_loopback_address, program, wait_until};
use tempfile::TempDir;

fn today() -> PathBuf {
    program("sengi-under-test")
}

/// A cluster in `cluster/`, beside the local file `text`.
struct Site {
    home: TempDir,
    text: Vec<u8>,
}

impl Site {
    fn start(sengi: &Path, options: &str) -> Self {
        let home = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o755))
            .tempdir()
            .unwrap();
        let site = Self {
            home,
            text: data::text(1, 300_000),
        };
        std::fs::write(site.home.path().join("text"), &site.text).unwrap();
        let address = own_loopback_address();
        site.manage(
            sengi,
            &format!("start --nodes 2 --port 0 --bind {address} -Ddfs.blocksize=64k {options}"),
        )
        .ok();
        site
    }

    fn manage(&self, sengi: &Path, words: &str) -> Command {
        let mut command = Command::new(sengi);
        command
            .arg("cluster")
            .args(words.split_whitespace())
            .args(["--dir", "cluster"])
            .current_dir(&self.home);
        command
    }

    /// Runs a program as the cluster's owner, in the environment that `cluster env` of this `sengi` gives.
    fn run(&self, sengi: &Path, program: &Path, words: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args([
                "-ec",
                r#"eval "$("$0" cluster env --dir cluster)"; exec "$@""#,
            ])
            .arg(sengi)
            .arg(program);
        command
            .args(words.split_whitespace())
            .current_dir(&self.home)
            .env_remove("HADOOP_USER_NAME");
        command
    }

    fn check_counts(&self, reader: &Path, output: &str) {
        let counts = self
            .run(&today(), reader, &format!("fs -cat {output}/part-*"))
            .ok();
        assert!(
            counts.as_bytes() == data::word_counts(&self.text),
            "{output}"
        );
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.manage(&today(), "stop").outcome();
    }
}

fn check_the_releases_programs_work(options: &str) {
    let old = &RELEASE.sengi;
    let site = Site::start(&today(), options);
    let run = |program: &Path, words: &str| site.run(&today(), program, words).ok();

    run(old, "fs -put text");
    for reader in [old, &today()] {
        assert!(run(reader, "fs -cat text").as_bytes() == site.text);
    }

    run(old, "run wordcount text built-in");
    site.check_counts(old, "built-in");
    run(
        old,
        "run streaming -input text -output streamed -mapper cat -reducer NONE",
    );
    assert_eq!(
        run(old, "fs -cat streamed/part-*").lines().count(),
        site.text.split(|&it| it == b'\n').count() - 1
    );

    // The program is both the job's client and its tasks.
    run(&RELEASE.wordcount, "text compiled");
    site.check_counts(old, "compiled");
    run(
        &today(),
        &format!("run {} text launched", RELEASE.wordcount.display()),
    );
    site.check_counts(&today(), "launched");
}

#[test]
fn the_releases_programs_work_on_an_open_cluster() {
    check_the_releases_programs_work("");
}

#[test]
fn the_releases_programs_work_on_a_secure_cluster() {
    check_the_releases_programs_work("--secure");
}

#[test]
fn a_secure_cluster_of_the_release_starts_and_finishes_its_jobs() {
    let old = &RELEASE.sengi;
    // The release takes this for the name of a folder in the DataNode's own, so that each node has its own.
    let site = Site::start(old, "--secure -Ddfs.datanode.data.dir=[DISK]disk");
    site.run(old, old, "fs -put text").ok();
    site.manage(old, "stop tasktracker-1 tasktracker-2").ok();
    let clients = [
        site.run(old, old, "run wordcount text built-in").start(),
        site.run(old, &RELEASE.wordcount, "text compiled").start(),
    ];
    let jobs = |sengi: &Path| site.run(sengi, sengi, "job list").ok();
    wait_until("both jobs are accepted", || {
        jobs(old).matches("job_").count() == 2
    });
    drop(clients);
    site.manage(old, "stop").ok();

    site.manage(&today(), "start").ok();
    wait_until("both jobs have ended", || {
        let listing = jobs(&today());
        assert!(
            !listing.contains("FAILED") && !listing.contains("KILLED"),
            "{listing}"
        );
        listing.matches("SUCCEEDED").count() == 2
    });
    site.check_counts(&today(), "built-in");
    site.check_counts(&today(), "compiled");
    for private in ["cluster.json", "logs", "datanode-1"] {
        let mode = site
            .home
            .path()
            .join("cluster")
            .join(private)
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o077, 0, "{private}");
    }
}

#[test]
fn a_busy_secure_cluster_upgrades_by_the_manuals_steps() {
    let old = &RELEASE.sengi;
    let new = &today();
    let site = Site::start(old, "--secure");
    site.run(old, old, "fs -put text").ok();
    // One writer goes on afterwards, and the other never comes back.
    let [mut writer, vanishing] = ["open", "abandoned"].map(|name| {
        let words = format!("fs -appendToFile - {name}");
        let mut writer = site.run(old, old, &words).stdin(Stdio::piped()).start();
        writer
            .child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(&site.text)
            .unwrap();
        writer
    });
    let length = |name: &str| {
        let printed = site
            .run(old, old, &format!("fs -stat %b {name}"))
            .outcome()
            .text();
        printed.trim().parse().unwrap_or(0)
    };
    let whole_blocks = 3 << 16;
    wait_until("both have written some blocks", || {
        length("open") >= whole_blocks && length("abandoned") >= whole_blocks
    });
    let words = "run streaming -Dmapreduce.job.maps=1 -Dmapreduce.map.speculative=false -Dmapred.min.split.size=1m \
        -input text -output streamed -reducer NONE -mapper";
    let first_attempt_hangs =
        "sh -c 'case $mapreduce_task_attempt_id in *_0) echo hanging >&2; sleep 1000;; esac; cat'";
    let client = site.run(old, old, words).arg(first_attempt_hangs).start();
    wait_until("the map runs", || {
        let listing = site.run(old, old, "job list").ok();
        let id = listing
            .split_whitespace()
            .find(|word| word.starts_with("job_"));
        id.is_some_and(|id| {
            site.run(old, old, &format!("job logs {id}"))
                .outcome()
                .text()
                .contains("hanging")
        })
    });

    site.run(old, old, "admin backup names.backup").ok();
    site.manage(old, "stop").ok();
    drop(vanishing);
    site.manage(new, "start").ok();
    site.run(new, new, "admin upgrade finalize").ok();

    let mut input = writer.child.stdin.take().unwrap();
    input.write_all(&site.text).unwrap();
    drop(input);
    writer.finish().succeeded();
    client.finish().succeeded();
    let read = |path: &str| {
        site.run(new, new, &format!("fs -cat {path}"))
            .outcome()
            .succeeded()
            .stdout
    };
    assert!(read("open") == site.text.repeat(2));
    let abandoned = read("abandoned");
    assert!(abandoned.len() >= whole_blocks && site.text.starts_with(&abandoned));
    assert!(data::word_counts(&read("streamed/part-*")) == data::word_counts(&site.text));
    site.run(new, new, "admin snapshot allow /user").ok();
}

#[test]
fn the_releases_programs_go_through_a_standby_and_outlast_failovers() {
    let cluster = Cluster::start("--masters 3 --nodes 2");
    let text = data::text(1, 300_000);
    std::fs::write(cluster.local("text"), &text).unwrap();
    cluster
        .sengi("admin masters transfer")
        .arg(&cluster.masters[1])
        .ok();
    let old = |program: &Path, words: &str| {
        let mut command = Command::new(program);
        command
            .args(words.split_whitespace())
            .env("SENGI_CLUSTER", &cluster.masters[0])
            .env_remove("HADOOP_USER_NAME")
            .current_dir(&cluster.home);
        command
    };
    old(&RELEASE.sengi, "fs -put text /text").ok();
    old(&RELEASE.wordcount, "/text /compiled").ok();
    assert!(cluster.parts("/compiled") == [data::word_counts(&text)]);

    // Its tasks are the release's program, which has to start again at a takeover.
    let mut job = old(
        &RELEASE.sengi,
        "run streaming -input /text -output /streamed -reducer NONE -Dmapreduce.map.maxattempts=1 -mapper",
    );
    let gate = cluster.local("gate");
    let mapper = format!(
        "sh -c 'until [ -e {} ]; do sleep 0.05; done; cat'",
        gate.display()
    );
    let _client = job.arg(mapper).start();
    let job = cluster.job(2);
    wait_until("a map runs", || job.attempts().unwrap().len() > 1);
    let jobtracker = cluster.active("jobtracker");
    cluster.kill(&jobtracker);
    cluster.kill("namenode-2");
    // This one meets the election.
    assert!(old(&RELEASE.sengi, "fs -cat /text").ok().as_bytes() == text);
    std::fs::write(gate, "").unwrap();
    assert_eq!(job.wait().unwrap().state, sengi_client::JobState::Succeeded);
    let output = cluster.parts("/streamed").concat();
    assert!(data::word_counts(&output) == data::word_counts(&text));
}

#[test]
fn the_release_starts_again_after_a_rollback_with_every_file_and_revocation() {
    let old = &RELEASE.sengi;
    let site = Site::start(old, "--secure");
    site.run(old, old, "fs -put text before").ok();
    let token = site
        .run(old, old, "admin token issue analyst --keys cluster/keys")
        .ok();
    let as_analyst = |sengi: &Path| {
        let words = format!("SENGI_TOKEN={} {} fs -ls /", token.trim(), sengi.display());
        site.run(sengi, Path::new("env"), &words).outcome()
    };
    as_analyst(old).succeeded();
    site.manage(old, "stop").ok();

    let new = &today();
    site.manage(new, "start").ok();
    site.run(new, new, "fs -put text since").ok();
    site.run(new, new, "admin token revoke --user analyst").ok();
    site.run(new, new, "run wordcount since counts").ok();
    site.manage(new, "stop").ok();
    site.manage(old, "start")
        .outcome()
        .failed_with(&["version"]);
    site.run(new, new, "admin upgrade rollback --dir cluster")
        .ok();

    site.manage(old, "start").ok();
    for name in ["before", "since"] {
        let read = site.run(old, old, &format!("fs -cat {name}")).ok();
        assert!(read.as_bytes() == site.text);
    }
    site.check_counts(old, "counts");
    assert!(site.run(old, old, "job list").ok().contains("SUCCEEDED"));
    as_analyst(old).failed_with(&["revoked"]);
    site.run(old, old, "run wordcount before again").ok();
    site.check_counts(old, "again");
}
