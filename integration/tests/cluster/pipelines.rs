//! Whole programs of collections: locally, on a cluster, and through faults.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use sengi_client::{FileSystem, JobKind, JobState, Jobs};
use sengi_integration::{Cluster, Run, data, example, program, wait_until};

fn cluster_with(files: &[(&str, &str)]) -> Cluster {
    let cluster = Cluster::start("-Ddfs.blocksize=16k -Dsengi.node.timeout=2s");
    for (name, content) in files {
        std::fs::write(cluster.local(name), content).unwrap();
        cluster.fs.write(name, content.as_bytes()).unwrap();
    }
    cluster
}

fn run(cluster: &Cluster, program: &Path, words: &str) -> Command {
    let mut command = cluster.sengi("run");
    command.arg(program).args(words.split_whitespace());
    command.env("TMPDIR", cluster.home.path());
    command
}

/// What an example prints and then writes to `out`: locally, and on a cluster that loses a node and its
/// JobTracker meanwhile.
fn results(cluster: &Cluster, name: &str, words: &str) -> [String; 2] {
    let program = example(name);
    let local = run(cluster, &program, &format!("--local {words}")).ok();
    let driver = run(
        cluster,
        &program,
        &format!("{words} -Dmapreduce.job.reduces=3"),
    )
    .start();
    cluster.job(1);
    cluster.kill("node-2");
    cluster.kill("jobtracker");
    cluster.manage("start").ok();
    let on_cluster = driver.finish().succeeded().text();
    assert_eq!(cluster.fs.glob("/tmp/sengi-stages-*/*").unwrap(), []);
    let local_output = format!("file://{}", cluster.local("out").display());
    [(local, local_output.as_str()), (on_cluster, "out")].map(|(printed, output)| {
        if !printed.is_empty() {
            return printed;
        }
        cluster
            .sengi("fs -text")
            .arg(format!("{output}/part-*"))
            .ok()
    })
}

#[track_caller]
fn assert_lines(results: [String; 2], expected: &str) {
    assert!(expected.lines().count() > 10, "{expected}");
    for result in results {
        assert!(
            data::sorted_lines(result.as_bytes()) == data::sorted_lines(expected.as_bytes()),
            "{result}"
        );
    }
}

#[test]
fn tfidf() {
    let text = String::from_utf8(data::text(1, 60_000)).unwrap();
    let documents: Vec<Vec<&str>> = text
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    let mut input = String::new();
    let mut expected = String::new();
    for (number, words) in documents.iter().enumerate() {
        writeln!(input, "doc {number}\t{}", words.join(" ")).unwrap();
        for word in BTreeSet::from_iter(words) {
            let share = words.iter().filter(|it| *it == word).count() as f64 / words.len() as f64;
            let spread = documents
                .iter()
                .filter(|other| other.contains(word))
                .count();
            let score = share * (documents.len() as f64 / spread as f64).ln();
            writeln!(expected, "doc {number}\t{word}\t{score}").unwrap();
        }
    }
    assert_lines(
        results(&cluster_with(&[("in", &input)]), "tfidf", "in out"),
        &expected,
    );
}

#[test]
fn shortest_paths() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut edge = || (random.usize(..300), random.usize(..320), random.u64(5..20));
    let edges: Vec<_> = (0..4000).map(|_| edge()).collect();
    let input: String = edges
        .iter()
        .map(|(a, b, weight)| format!("{a}\t{b}\t{weight}\n"))
        .collect();
    // Dijkstra's way.
    let mut distances = BTreeMap::new();
    let mut frontier = BTreeSet::from([(0, 7)]);
    while let Some((far, node)) = frontier.pop_first() {
        if *distances.entry(node).or_insert(far) == far {
            let onward = edges
                .iter()
                .filter(|(from, to, _)| *from == node && !distances.contains_key(to));
            frontier.extend(onward.map(|(_, to, weight)| (far + weight, *to)));
        }
    }
    let expected: String = distances
        .iter()
        .map(|(node, far)| format!("{node}\t{far}\n"))
        .collect();
    let cluster = cluster_with(&[("in", &input)]);
    assert_lines(
        results(
            &cluster,
            "shortest_paths",
            "in --from 7 out -Dsengi.loop.quick-job=0",
        ),
        &expected,
    );
    let jobs = Jobs::of(&cluster.fs).unwrap();
    let from_memory = |id: &str| {
        jobs.get(id)
            .unwrap()
            .status()
            .unwrap()
            .counter("sengi", "Splits read from memory")
    };
    assert!(
        jobs.list()
            .unwrap()
            .iter()
            .any(|job| from_memory(&job.id) > 0)
    );
}

/// A chain of this many edges, and the distances along it.
fn chain(edges: usize) -> (String, String) {
    let input = (0..edges).map(|node| format!("{node}\t{}\t3\n", node + 1));
    let distances = (0..=edges).map(|node| format!("{node}\t{}\n", 3 * node));
    (input.collect(), distances.collect())
}

#[test]
fn the_quick_jobs_of_a_loop_are_tasks_of_one_graph() {
    let (input, expected) = chain(60);
    let cluster = cluster_with(&[("in", &input)]);
    let driver = run(
        &cluster,
        &example("shortest_paths"),
        "in --from 0 out -Dsengi.loop.quick-job=1h",
    )
    .start();
    let jobs = Jobs::of(&cluster.fs).unwrap();
    let graph = || {
        jobs.list()
            .unwrap()
            .into_iter()
            .find(|job| job.kind == JobKind::Graph)
    };
    wait_until("the graph has workers", || {
        graph().is_some_and(|job| jobs.get(&job.id).unwrap().attempts().unwrap().len() > 1)
    });
    let id = graph().unwrap().id;
    cluster.kill(&jobs.get(&id).unwrap().attempts().unwrap()[1].node);
    cluster.kill("jobtracker");
    cluster.restart();
    driver.finish().succeeded();
    assert!(
        data::sorted_lines(&cluster.parts("out").concat())
            == data::sorted_lines(expected.as_bytes())
    );
    let status = graph().unwrap();
    assert_eq!(status.state, JobState::Succeeded);
    assert!(status.graph.unwrap().functions[0].finished >= 120);
    assert!(jobs.list().unwrap().len() < 10);
    assert_eq!(cluster.fs.glob("/tmp/sengi-stages-*/*").unwrap(), []);
}

#[test]
fn a_loop_gives_the_same_whether_or_not_its_jobs_are_quick() {
    let cluster = cluster_with(&[("side", "ab")]);
    let cached = "--side side -Dmapreduce.job.cache.files=side";
    for (options, sum, graphs) in [(cached, 65, 0), ("", 45, 2)] {
        let words = format!("rounds --json -Dsengi.loop.quick-job=1h {options}");
        let outcome = run(&cluster, &program("collection-jobs"), &words)
            .outcome()
            .succeeded();
        for round in 1..=3 {
            assert!(outcome.stderr.contains(&format!("round {round}: {sum} 10")));
        }
        let jobs = Jobs::of(&cluster.fs).unwrap().list().unwrap();
        assert_eq!(
            jobs.iter().filter(|job| job.kind == JobKind::Graph).count(),
            graphs
        );
        assert_eq!(outcome.json()["id"], jobs.last().unwrap().id);
    }
}

#[test]
fn apriori() {
    let mut random = fastrand::Rng::with_seed(1);
    let baskets: Vec<u8> = (0..5000)
        .map(|_| random.u8(..) & (random.u8(..) | 7))
        .collect();
    let names = |set: u8| {
        let items = (0..8).filter(|item| set >> item & 1 == 1);
        items
            .map(|item| format!("item{item}"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let input: String = baskets.iter().map(|&basket| names(basket) + "\n").collect();
    let mut expected = String::new();
    for set in 1..=u8::MAX {
        let count = baskets
            .iter()
            .filter(|&&basket| basket & set == set)
            .count();
        if count >= 150 {
            writeln!(expected, "{}\t{count}", names(set)).unwrap();
        }
    }
    assert_lines(
        results(
            &cluster_with(&[("in", &input)]),
            "apriori",
            "in --support 150",
        ),
        &expected,
    );
}

#[test]
fn sessions() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut csv = "page,user,time\r\n".to_owned();
    let mut json = String::new();
    let mut times = BTreeMap::<u8, Vec<i64>>::new();
    for _ in 0..4000 {
        let (user, time) = (random.u8(..40), random.i64(0..200) * 900);
        times.entry(user).or_default().push(time);
        if random.bool() {
            write!(csv, "\"a,\n\"\"b\"\"\",u{user},{time}\r\n").unwrap();
        } else {
            writeln!(
                json,
                r#"{{"time": {time}, "user": "u{user}", "page": null}}"#
            )
            .unwrap();
        }
    }
    let mut expected = String::new();
    for (user, mut times) in times {
        times.sort();
        let sessions: Vec<&[i64]> = times.chunk_by(|a, b| b - a < 1800).collect();
        let seconds: i64 = sessions.iter().map(|it| it[it.len() - 1] - it[0]).sum();
        let (sessions, clicks) = (sessions.len(), times.len());
        let line = format!(
            r#""user":"u{user}","sessions":{sessions},"clicks":{clicks},"seconds":{seconds}"#
        );
        writeln!(expected, "{{{line}}}").unwrap();
    }
    let cluster = cluster_with(&[("csv", &csv), ("json", &json)]);
    assert_lines(results(&cluster, "sessions", "csv json out"), &expected);
}

#[test]
fn total_sort() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut person = |number| {
        (
            ["", "a", "b c"][random.usize(..3)],
            random.i32(-50..50),
            format!("n{number}"),
        )
    };
    let mut staff: Vec<_> = (0..5000).map(&mut person).collect();
    let table = |staff: &[(&str, i32, String)]| -> String {
        staff
            .iter()
            .map(|(department, pay, name)| format!("{name},{department},{pay}.5\n"))
            .collect()
    };
    const HEADER: &str = "name,department,pay\n";
    let cluster = cluster_with(&[("in", &(HEADER.to_owned() + &table(&staff)))]);
    staff.sort_by_key(|(department, pay, name)| (*department, -pay, name.clone()));
    for result in results(&cluster, "total_sort", "--parts 5 in out") {
        let parts: Vec<&str> = result.split(HEADER).skip(1).collect();
        assert!(parts.len() == 5 && parts.iter().all(|part| part.lines().count() > 800));
        assert!(parts.concat() == table(&staff));
    }
}

/// Each of the program's bars, as `fs -text` and the names of the folders give them.
fn bars(fs: &FileSystem, output: &str) -> BTreeSet<String> {
    let files = fs.glob(&format!("{output}/*/part-*")).unwrap();
    let bar = |path: &str| {
        let content = String::from_utf8(fs.read(path).unwrap()).unwrap();
        format!("{} {content}", path.rsplit('/').nth(1).unwrap())
    };
    files.iter().map(|file| bar(&file.path)).collect()
}

const WORDS: &str = "a b a c d a d\n";

fn expected_bars() -> BTreeSet<String> {
    [(1, 2), (2, 1), (3, 1)]
        .map(|(count, words)| format!("count={count} {{\"words\":{words}}}\n"))
        .into()
}

#[test]
fn the_driver_runs_once_uploads_once_and_releases_what_has_been_read() {
    let cluster = cluster_with(&[("in", WORDS)]);
    let gate = cluster.local("gate");
    let words = format!("histogram in out --gate {}", gate.display());
    let driver = run(&cluster, &program("collection-jobs"), &words).start();
    cluster.job(3);
    let count = |pattern: &str| cluster.fs.glob(pattern).unwrap().len();
    assert_eq!(count("/tmp/sengi-stages-*/*/program-*"), 1);
    assert_eq!(count("/tmp/sengi-staging/*/program"), 0);
    assert_eq!(count("/tmp/sengi-stages-*/*/temporary-*"), 1);

    // The first job's output is gone, and a rerun does not miss it.
    drop(driver);
    let driver = run(&cluster, &program("collection-jobs"), &words).start();
    wait_until("the rerun has joined the last job", || {
        driver.stderr_so_far().contains("Running job")
    });
    std::fs::write(gate, "").unwrap();
    let shown = driver.finish().succeeded().stderr;
    assert!(shown.contains("Wrote 3 records to /user/"), "{shown}");
    assert!(
        shown.contains("group_by_key > map > map_with > to_json (main.rs:"),
        "{shown}"
    );
    assert_eq!(Jobs::of(&cluster.fs).unwrap().list().unwrap().len(), 3);
    assert_eq!(bars(&cluster.fs, "out"), expected_bars());
    assert_eq!(count("/tmp/sengi-stages-*/*"), 0);
    assert_eq!(std::fs::read(cluster.local("runs")).unwrap(), b"\n\n");
    assert_eq!(cluster.find_files(|name| name == "runs"), [] as [&Path; 0]);
}

#[test]
fn a_plan_is_explained_and_runs_on_a_private_cluster() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("in"), WORDS).unwrap();
    std::os::unix::fs::symlink(program("sengi-under-test"), home.path().join("sengi")).unwrap();
    let run = |words: &str| {
        let mut command = Command::new(program("collection-jobs"));
        command
            .args(words.split(' '))
            .current_dir(&home)
            .env("PATH", home.path());
        command
    };
    let plan = run("histogram in out --local --explain").ok();
    let jobs: Vec<&str> = plan
        .lines()
        .filter(|line| line.starts_with("Job"))
        .collect();
    assert!(
        jobs.len() == 3 && jobs[0].starts_with("Job 1: read > map_reduce > map ("),
        "{plan}"
    );
    let output = home.path().join("out");
    assert!(!output.exists());

    std::fs::create_dir_all(output.join("count=9")).unwrap();
    run("histogram in out --local").refused(&["already exists", "--overwrite"]);
    run("histogram in out --local --explain").ok();
    run("--mini-cluster histogram in out --overwrite").ok();
    assert!(!output.join("count=9").exists());
    assert_eq!(
        bars(&FileSystem::local().unwrap(), output.to_str().unwrap()),
        expected_bars()
    );
}

#[test]
fn a_join_on_one_heavy_key_and_a_fold_of_large_totals_stay_within_their_memory() {
    const ROWS: u64 = 4_000_000;
    let cluster = Cluster::start("--nodes 1 -Ddfs.replication=1");
    let limits = "-Dio.sort.mb=8 -Dmapreduce.map.memory.mb=40 -Dmapreduce.reduce.memory.mb=40 \
                  -Dmapreduce.map.maxattempts=1 -Dmapreduce.reduce.maxattempts=1";
    for side in ["", "--heavy-side-is-right"] {
        let printed = run(
            &cluster,
            &program("collection-jobs"),
            &format!("skewed-join {ROWS} {side} {limits}"),
        )
        .ok();
        assert_eq!(
            printed,
            format!("{} {}\n", 2 * ROWS, 3 * ROWS * (ROWS - 1) / 2)
        );
    }
    let printed = run(
        &cluster,
        &program("collection-jobs"),
        &format!("wide-fold 10000 {limits}"),
    )
    .ok();
    assert_eq!(printed, "10000\n");
}

#[test]
fn a_detached_sort_sets_bad_records_aside_where_they_stay() {
    let cluster = Cluster::start("--nodes 1");
    let lines = format!("bad\n\"{}\"\n", "x".repeat(3_000_000));
    for name in ["/in/a", "/in/b", "/in/c"] {
        cluster.fs.write(name, lines.as_bytes()).unwrap();
    }
    let words = "--detach lengths /in -Dsengi.input.bad-records=1 -Dmapreduce.job.reduces=2";
    let id = run(&cluster, &program("collection-jobs"), words).ok();
    let printed = cluster.sengi(&format!("job wait {id}")).ok();
    assert_eq!(printed, "[3000000, 3000000, 3000000]\n");
    let kept = cluster.sengi("fs -cat bad-records-*").ok();
    assert_eq!(kept.lines().count(), 3, "{kept}");
}

#[test]
fn a_local_source_that_changes_is_copied_in_again() {
    let home = tempfile::tempdir().unwrap();
    let mut command = sengi_integration::sengi(["run", "--mini-cluster"]);
    command
        .arg(program("collection-jobs"))
        .args(["reread", "state"]);
    let printed = command.current_dir(&home).ok();
    assert_eq!(printed, "[\"first\"]\n[\"the second\"]\n");
}
