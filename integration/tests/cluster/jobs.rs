//! Jobs on a healthy cluster.

use std::collections::BTreeSet;
use std::process::Command;

use rustix::process::Signal;
use sengi_integration::{
    Cluster, Run, data, is_alive, program, repository, sengi, under_env, wait_until,
};

use crate::{store_input, troubled};

/// The processes that have this text in their environment, which children inherit.
fn processes_marked(mark: &str) -> Vec<u32> {
    let pids = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_marked = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|it| String::from_utf8_lossy(&it).contains(mark))
    };
    pids.filter(is_marked)
        .filter(|&pid| is_alive(pid))
        .collect()
}

#[test]
fn the_readme_command_counts_words_and_leaves_nothing_behind() {
    let home = tempfile::tempdir().unwrap();
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let temporary = tempfile::tempdir().unwrap();
    let words = readme
        .lines()
        .find_map(|it| it.strip_prefix("cargo run --release -- "));
    std::fs::write(home.path().join("README.md"), &readme).unwrap();
    let printed = sengi(words.unwrap().split(' '))
        .current_dir(&home)
        .env("TMPDIR", temporary.path())
        .ok();
    assert!(printed.contains("1 of 1 map node-local"), "{printed}");
    assert_eq!(
        std::fs::read(home.path().join("out/part-r-00000")).unwrap(),
        data::word_counts(readme.as_bytes())
    );
    assert!(home.path().join("out/_SUCCESS").exists());
    assert_eq!(
        processes_marked(temporary.path().to_str().unwrap()),
        [0u32; 0]
    );
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn an_interrupted_mini_cluster_cleans_up() {
    let home = tempfile::tempdir().unwrap();
    let temporary = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("in"), "a\n").unwrap();
    let pids = home.path().join("pids");
    let mut command = sengi(["run", "--mini-cluster"]);
    command.arg(program("troubled-job")).args([
        "in",
        "out",
        &format!("-Dtest.map.0.0=hang:{}", pids.display()),
    ]);
    command.current_dir(&home).env("TMPDIR", temporary.path());
    let running = under_env("--default-signal=INT", &command).start();
    wait_until("the map hangs", || pids.exists());
    running.signal(Signal::INT);
    assert_ne!(running.finish().code, Some(0));
    wait_until("its processes have gone", || {
        processes_marked(temporary.path().to_str().unwrap()).is_empty()
    });
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
    assert!(!home.path().join("out").exists());
}

#[test]
fn maps_run_where_fsck_says_their_blocks_are() {
    let cluster = Cluster::start("--nodes 6 --racks 3 -Ddfs.replication=2");
    let expected = store_input(&cluster, 100);
    let job = cluster
        .sengi("run --json wordcount /in /out")
        .outcome()
        .succeeded()
        .json();
    assert_eq!(cluster.parts("/out"), [expected]);

    let fsck = cluster
        .sengi("fsck /in --json")
        .outcome()
        .succeeded()
        .json();
    let blocks = fsck["files"][0]["blocks"].as_array().unwrap();
    assert_eq!(blocks.len(), 100);
    let mut local = 0;
    for block in blocks {
        let replicas = block["replicas"].as_array().unwrap();
        assert_eq!(
            replicas
                .iter()
                .map(|it| it["rack"].as_str())
                .collect::<BTreeSet<_>>()
                .len(),
            2,
            "{block}"
        );
        let mut attempts = job["attempts"].as_array().unwrap().iter();
        let map = attempts
            .find(|it| it["split"]["start"] == block["offset"] && it["state"] == "SUCCEEDED")
            .unwrap();
        let is_local = replicas
            .iter()
            .any(|replica| replica["node"] == map["node"]);
        assert_eq!(is_local, map["locality"] == "node");
        local += u32::from(is_local);
    }
    assert!(local >= 95, "{local} of 100");
    assert_eq!(
        job["counters"]["Job Counters "]["Data-local map tasks"],
        local
    );
}

#[test]
fn only_tasks_open_the_raw_split_file() {
    let cluster = Cluster::start("-Dsengi.audit=all");
    store_input(&cluster, 5);
    cluster.sengi("run wordcount /in /out").ok();
    cluster.manage("stop").ok();
    let log = cluster.audit_log("namenode");
    let openers = |file: &str| -> BTreeSet<&str> {
        let opens = log
            .lines()
            .filter(|line| line.contains("LocateRequest") && line.contains(&format!("/{file}\"")));
        opens
            .filter_map(|line| line.split("program=\"").nth(1)?.split('"').next())
            .collect()
    };
    assert_eq!(openers("job.split"), ["task"].into());
    assert_eq!(openers("job.splitmetainfo"), ["jobtracker"].into());
}

#[test]
fn explain_shows_the_splits_largest_first_and_runs_nothing() {
    let cluster = Cluster::start("");
    cluster
        .connect("dfs.blocksize=1k")
        .write("/in", &[b'a'; 2100])
        .unwrap();
    let printed = cluster.sengi("run --explain wordcount /in /out").ok();
    let raw: Vec<&str> = printed
        .lines()
        .filter(|line| line.contains("node-"))
        .filter_map(|it| it.split("| ").nth(1))
        .collect();
    assert_eq!(raw, ["/in:1024+1076", "/in:0+1024"]);
    assert_eq!(
        cluster.sengi("job list --json").outcome().json()["jobs"],
        serde_json::json!([])
    );
    assert!(cluster.fs.find("/out").unwrap().is_none());
}

#[test]
fn awkward_text_and_names_count_correctly_at_any_split_size() {
    let cluster = Cluster::start("-Ddfs.blocksize=1k");
    let long_line = [&b"long "[..], &[b'x'; 5000], b" line"].concat();
    let files: [(&str, &[u8]); 6] = [
        ("empty", b""),
        ("with space", b"a b\r\nb c\r\n"),
        ("12:30%20+.log", b"c\rd\re"),
        ("日本語", b"\xEF\xBB\xBFa bom\n"),
        ("latin", b"caf\xe9 \xff\xfe\n"),
        ("long", &long_line),
    ];
    files
        .iter()
        .for_each(|(name, content)| cluster.fs.write(&format!("/in/{name}"), content).unwrap());
    let whole = files
        .map(|(_, content)| content.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(content))
        .join(&b'\n');
    for size in [97, 1024] {
        cluster
            .sengi(&format!(
                "run wordcount /in /out{size} -Dmapred.max.split.size={size}"
            ))
            .ok();
        assert_eq!(
            cluster.parts(&format!("/out{size}")),
            [data::word_counts(&whole)]
        );
    }
}

#[test]
fn a_small_buffer_spills_and_merges_within_its_memory() {
    let cluster = Cluster::start("--nodes 2 -Ddfs.replication=1");
    let text = data::text(2, 90 << 20);
    cluster.fs.write("/in", &text).unwrap();
    let expected = data::word_counts(&text);
    let options = "--json -Dio.sort.mb=1 -Dio.sort.factor=5 -Dmapreduce.job.reduces=3 /in";
    for (output, mut command) in [
        (
            "/folded",
            cluster.sengi(&format!("run wordcount {options}")),
        ),
        ("/sorted", troubled(&cluster, options)),
    ] {
        let job = command.arg(output).outcome().succeeded().json();
        assert!(
            data::sorted_lines(&cluster.parts(output).concat()) == data::sorted_lines(&expected)
        );
        let count = |name: &str| {
            job["counters"]["Map-Reduce Framework"][name]
                .as_u64()
                .unwrap()
        };
        assert!(count("Spilled Records") > 2 * count("Reduce input records"));
        for attempt in job["attempts"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["state"] == "SUCCEEDED")
        {
            assert!(
                attempt["peak_memory"].as_u64().unwrap() < (1 + 64) << 20,
                "{attempt}"
            );
        }
    }
}

#[test]
fn a_key_larger_than_the_buffer_needs_only_its_own_size_more() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.replication=1");
    let huge = vec![b'k'; 80 << 20];
    let text = [&b"a b\n"[..], &huge, b"\nb\n", &huge, b"\n"].concat();
    cluster.fs.write("/in", &text).unwrap();
    let job = cluster
        .sengi("run wordcount --json -Dio.sort.mb=1 -Dmapred.min.split.size=1g /in /out")
        .outcome()
        .succeeded()
        .json();
    assert!(cluster.parts("/out") == [data::word_counts(&text)]);
    for attempt in job["attempts"].as_array().unwrap() {
        assert!(
            attempt["peak_memory"].as_u64().unwrap() < (1 + 80 + 64) << 20,
            "{attempt}"
        );
    }
}

#[test]
fn thousands_of_map_outputs_need_few_open_files() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.replication=1");
    cluster.manage("stop tasktracker-1").ok();
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", "ulimit -n 1024 && exec \"$@\"", "sh"])
        .arg(program("sengi-under-test"));
    limited
        .args(["cluster", "start", "--dir"])
        .arg(&cluster.folder)
        .ok();
    let text = data::text(3, 2500 * 40);
    cluster.fs.write("/in", &text).unwrap();
    cluster
        .sengi("run wordcount -Dmapred.max.split.size=40 /in /out")
        .ok();
    assert_eq!(cluster.parts("/out"), [data::word_counts(&text)]);
}

#[test]
fn terasort_orders_what_teragen_wrote_and_teravalidate_can_tell() {
    let cluster = Cluster::start("-Ddfs.blocksize=1m -Ddfs.replication=1");
    cluster
        .sengi("run teragen 50000 /rows -Dmapreduce.job.maps=3")
        .ok();
    cluster
        .sengi("run terasort /rows /sorted -Dmapreduce.job.reduces=4 -Dio.sort.mb=1")
        .ok();
    let rows = cluster.parts("/rows").concat();
    let parts = cluster.parts("/sorted");
    let mut expected: Vec<&[u8]> = rows.chunks(100).collect();
    expected.sort_unstable();
    assert!(expected.len() == 50_000 && parts.concat() == expected.concat());
    assert!(parts.len() == 4 && parts.iter().all(|part| part.len() > rows.len() / 5));
    cluster.sengi("run teravalidate /sorted /report").ok();
    assert!(cluster.parts("/report")[0].starts_with(b"checksum\t"));
    cluster
        .sengi("run teravalidate /rows /bad")
        .outcome()
        .failed_with(&["not sorted"]);
}

#[test]
fn grep_lists_matches_the_commonest_first() {
    let cluster = Cluster::start("");
    cluster
        .fs
        .write("/in", b"dfs.a dfs.b\nx dfs.b dfs.c dfs.b\ndfs.c\n")
        .unwrap();
    cluster.sengi(r"run grep /in /out dfs\.[a-z]").ok();
    assert_eq!(cluster.parts("/out"), [b"3\tdfs.b\n2\tdfs.c\n1\tdfs.a\n"]);
    cluster.sengi(r"run grep /in /group dfs\.([a-z]) 1").ok();
    assert_eq!(cluster.parts("/group"), [b"3\tb\n2\tc\n1\ta\n"]);
}

#[test]
fn pi_has_hadoops_digits() {
    let cluster = Cluster::start("--nodes 1");
    let printed = cluster.sengi("run pi 10 100").ok();
    assert!(
        printed.ends_with("Estimated value of Pi is 3.14800000000000000000\n"),
        "{printed}"
    );
}

#[test]
fn options_name_the_cluster_and_a_file_of_settings() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 1);
    let settings = "mapreduce.job.reduces = 3\ndfs.replication = 2\n";
    std::fs::write(cluster.local("own.toml"), settings).unwrap();
    let options = format!("--cluster {} --config own.toml", cluster.address);
    let run = |program_name: &str, words: &str| {
        Command::new(program(program_name))
            .args(words.replace("OPTIONS", &options).split(' '))
            .env_remove("SENGI_CLUSTER")
            .env_remove("HADOOP_USER_NAME")
            .current_dir(&cluster.home)
            .ok()
    };
    run("troubled-job", "OPTIONS /in /own");
    assert_eq!(cluster.parts("/own").len(), 3);
    run("sengi-under-test", "run OPTIONS wordcount /in /built-in");
    assert_eq!(cluster.parts("/built-in").len(), 3);
    run("sengi-under-test", "fs OPTIONS -touchz /f");
    assert_eq!(cluster.sengi("fs -stat %r /f").ok(), "2\n");
}

#[test]
fn a_new_handle_waits_for_a_long_job() {
    let cluster = Cluster::start("--nodes 1");
    crate::store_input(&cluster, 1);
    let _driver = crate::troubled(&cluster, "/in /out -Dtest.map.*.*=sleep:2500").start();
    let id = cluster.job(1).id();
    let status = sengi_client::Jobs::of(&cluster.fs)
        .unwrap()
        .get(&id)
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!(status.state, sengi_client::JobState::Succeeded);
}
