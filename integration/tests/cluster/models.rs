//! The example of each model beside an independent answer: locally, and on a cluster that loses workers and its
//! active JobTracker meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use rustix::process::{Pid, Signal};
use sengi_client::{AttemptState, Jobs, TaskKind};
use sengi_integration::{Cluster, Run, data, example, is_alive, wait_until};

/// A quick example may end before the faults come.
const TRIES: usize = 10;

/// Calls `check` with what each run has printed, or else has written to `out`.
fn check_example(name: &str, words: &str, files: &[(&str, &str)], check: impl Fn(&str)) {
    let cluster = Cluster::start(
        "--masters 3 -Ddfs.blocksize=1m -Dsengi.node.timeout=2s -Dmapreduce.tasktracker.map.tasks.maximum=2",
    );
    for (name, content) in files {
        std::fs::write(cluster.local(name), content).unwrap();
        cluster.fs.write(name, content.as_bytes()).unwrap();
    }
    let program = example(name);
    let run = |mode: &str| {
        let mut command = cluster.sengi(&format!("run {mode}"));
        command
            .arg(&program)
            .args(words.split(' '))
            .env("TMPDIR", cluster.home.path());
        command
    };
    let check_run = |printed: String, output: &str| match printed.as_str() {
        "" => check(
            &cluster
                .sengi("fs -text")
                .arg(format!("{output}/part-*"))
                .ok(),
        ),
        printed => check(printed),
    };
    check_run(
        run("--local").ok(),
        &format!("file://{}", cluster.local("out").display()),
    );

    for earlier_tries in 0..TRIES {
        let jobtracker = cluster.active("jobtracker");
        let daemons = cluster.daemons();
        let jobs = Jobs::of(&cluster.fs).unwrap();
        let earlier_jobs = jobs.list().unwrap().len();
        let driver = run("--overwrite").start();
        let job = cluster.job(earlier_jobs + 1);
        wait_until("tasks are running", || {
            let status = job.status().unwrap();
            status.is_finished()
                || status
                    .graph
                    .unwrap()
                    .functions
                    .iter()
                    .any(|function| function.running > 0)
        });
        let mut workers = job.attempts().unwrap();
        workers.retain(|attempt| {
            attempt.kind == TaskKind::Map && attempt.state == AttemptState::Running
        });
        // One worker may hold no work, and the same one may come first in each run.
        let is_first_try = earlier_tries == 0;
        if is_first_try {
            workers.truncate(1);
        }
        let mut victims = BTreeSet::from([jobtracker]);
        for worker in workers {
            victims.insert(worker.node.replace("node", "tasktracker"));
        }
        let mut killed = Vec::new();
        for daemon in &daemons {
            if victims.contains(daemon["name"].as_str().unwrap()) {
                let pid = daemon["pid"].as_u64().unwrap() as u32;
                let process = Pid::from_raw(pid as i32).unwrap();
                rustix::process::kill_process(process, Signal::KILL).unwrap();
                killed.push(pid);
            }
        }
        // A daemon that is still dying holds its folder's lock, and would not be started again.
        wait_until("they are dead", || !killed.iter().copied().any(is_alive));
        if !is_first_try {
            cluster.restart();
        }
        check_run(driver.finish().succeeded().text(), "out");
        if job
            .status()
            .unwrap()
            .graph
            .unwrap()
            .functions
            .iter()
            .any(|function| function.reruns > 0)
        {
            return;
        }
        cluster.restart();
    }
    panic!("no fault has hit a task of {name}");
}

#[track_caller]
fn assert_close(found: &str, expected: &[f64]) {
    let numbers = found
        .split(['\n', '\t', ','])
        .filter_map(|word| word.parse().ok());
    let numbers: Vec<f64> = numbers.collect();
    assert_eq!(numbers.len(), expected.len(), "{found}");
    for (number, expected) in numbers.iter().zip(expected) {
        assert!(
            (number - expected).abs() < 1e-5,
            "{number} is not {expected}"
        );
    }
}

fn lines<K: std::fmt::Display, V: std::fmt::Display>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> String {
    pairs
        .into_iter()
        .map(|(key, value)| format!("{key}\t{value}\n"))
        .collect()
}

fn random_edges(count: usize, nodes: usize) -> (Vec<(usize, usize)>, String) {
    let mut random = fastrand::Rng::with_seed(1);
    let edges: Vec<_> = (0..count)
        .map(|_| (random.usize(..nodes), random.usize(..nodes)))
        .collect();
    let text = edges
        .iter()
        .map(|(one, other)| format!("{one} {other}\n"))
        .collect();
    (edges, text)
}

#[test]
fn quadrature() {
    // cos(1/x) is an antiderivative.
    let expected = 1_f64.cos() - 200_f64.cos();
    check_example("quadrature", "0.005 1 0.0000001", &[], |found| {
        assert_close(found, &[expected])
    });
}

#[test]
fn smith_waterman() {
    let mut random = fastrand::Rng::with_seed(1);
    let down: Vec<u8> = (0..14_000).map(|_| b"ACGT"[random.usize(..4)]).collect();
    // A mutated copy, so that the best path crosses many tiles.
    let mut across = down[1000..].to_vec();
    across.retain(|_| random.usize(..10) > 0);
    across.splice(5000..5000, *b"ACACACACACGT");
    let mut best = 0;
    let mut above = vec![0; across.len() + 1];
    for a in &down {
        let mut row = vec![0];
        for (j, b) in across.iter().enumerate() {
            let scores = [
                0,
                above[j] + if a == b { 2 } else { -1 },
                above[j + 1] - 2,
                row[j] - 2,
            ];
            row.push(scores.into_iter().max().unwrap());
            best = best.max(row[j + 1]);
        }
        above = row;
    }
    let text = format!(
        "{}\n{}\n",
        str::from_utf8(&down).unwrap(),
        str::from_utf8(&across).unwrap()
    );
    check_example("smith_waterman", "in 1500", &[("in", &text)], |found| {
        assert_eq!(found, format!("{best}\n"))
    });
}

fn check_join(words: &str) {
    let mut random = fastrand::Rng::with_seed(1);
    let customers: String = (0..100_000)
        .map(|customer| format!("{customer},country-{}\n", customer % 997))
        .collect();
    let mut orders = String::new();
    let mut totals: BTreeMap<String, u64> = BTreeMap::new();
    for _ in 0..1_500_000 {
        let customer = random.u64(..110_000);
        let amount = random.u64(..1000);
        writeln!(orders, "{customer},{amount}").unwrap();
        if customer < 100_000 {
            *totals
                .entry(format!("country-{}", customer % 997))
                .or_default() += amount;
        }
    }
    let files = [("customers", customers.as_str()), ("orders", &orders)];
    check_example("streamed_join", words, &files, |found| {
        assert!(found == lines(&totals), "{found}")
    });
}

#[test]
fn a_join_by_streams() {
    check_join("customers orders");
}

#[test]
fn a_join_by_files() {
    check_join("customers orders --files");
}

#[test]
fn connected_components() {
    let (edges, text) = random_edges(50_000, 60_000);
    let mut least: Vec<usize> = (0..60_000).collect();
    let root = |least: &mut [usize], mut node: usize| {
        while least[node] != node {
            least[node] = least[least[node]];
            node = least[node];
        }
        node
    };
    for &(one, other) in &edges {
        let roots = [root(&mut least, one), root(&mut least, other)];
        least[roots[0].max(roots[1])] = roots[0].min(roots[1]);
    }
    let nodes: BTreeSet<usize> = edges
        .iter()
        .flat_map(|&(one, other)| [one, other])
        .collect();
    let expected = lines(nodes.into_iter().map(|node| (node, root(&mut least, node))));
    check_example("pregel", "in out", &[("in", &text)], |found| {
        assert!(data::sorted_lines(found.as_bytes()) == data::sorted_lines(expected.as_bytes()));
    });
}

#[test]
fn all_pairs() {
    let mut random = fastrand::Rng::with_seed(1);
    let sets: Vec<u32> = (0..1500).map(|_| random.u32(..) & random.u32(..)).collect();
    let mut text = String::new();
    let mut pairs: BTreeMap<u32, u64> = BTreeMap::new();
    for (index, set) in sets.iter().enumerate() {
        for word in (0..32).filter(|word| set >> word & 1 == 1) {
            write!(text, "w{word} ").unwrap();
        }
        text += "\n";
        for other in &sets[..index] {
            *pairs.entry((set & other).count_ones()).or_default() += 1;
        }
    }
    let words = "in -Dmapreduce.input.fileinputformat.split.maxsize=8k";
    check_example("pairs_in_a_ring", words, &[("in", &text)], |found| {
        assert_eq!(found, lines(&pairs))
    });
}

#[test]
fn triangles_past_the_ranks_memory() {
    let (edges, text) = random_edges(40_000, 1500);
    let mut is_edge = vec![[false; 1500]; 1500];
    for &(one, other) in &edges {
        is_edge[one.min(other)][one.max(other)] = one != other;
    }
    let mut expected = 0;
    for low in &is_edge {
        for middle in (0..1500).filter(|&middle| low[middle]) {
            expected += (0..1500)
                .filter(|&high| low[high] && is_edge[middle][high])
                .count();
        }
    }
    let words =
        "in -Dmapreduce.task.io.sort.mb=1 -Dmapreduce.input.fileinputformat.split.maxsize=64k";
    check_example("triangles", words, &[("in", &text)], |found| {
        assert_eq!(found, format!("{expected}\n"))
    });
}

#[test]
fn kmeans() {
    let mut random = fastrand::Rng::with_seed(1);
    let points: Vec<[f64; 3]> = (0..400_000)
        .map(|_| [(); 3].map(|()| f64::from(random.u16(..1000))))
        .collect();
    let text: String = points
        .iter()
        .map(|[x, y, z]| format!("{x},{y},{z}\n"))
        .collect();
    let mut centres = [[0.0, 0.0, 1.0], [500.0, 100.0, 3.0], [900.0, 900.0, 907.0]];
    for _ in 0..30 {
        let mut sums = [[0.0; 4]; 3];
        for point in &points {
            let distances = centres.map(|centre| {
                (0..3)
                    .map(|axis| (centre[axis] - point[axis]).powi(2))
                    .sum::<f64>()
            });
            let nearest = (0..3)
                .min_by(|&a, &b| distances[a].total_cmp(&distances[b]))
                .unwrap();
            for (sum, addend) in sums[nearest].iter_mut().zip(point.iter().chain(&[1.0])) {
                *sum += addend;
            }
        }
        centres = sums.map(|[x, y, z, count]| [x / count, y / count, z / count]);
    }
    let words = "in 30 0,0,1 500,100,3 900,900,907";
    check_example("kmeans_rounds", words, &[("in", &text)], |found| {
        assert_close(found, centres.as_flattened())
    });
}

#[test]
fn histogram() {
    let piece = String::from_utf8(data::text(1, 1 << 20)).unwrap();
    let mut counts: BTreeMap<u8, u64> = BTreeMap::new();
    for byte in piece.bytes() {
        *counts.entry(byte).or_default() += 8;
    }
    let words = "in -Dmapreduce.input.fileinputformat.split.maxsize=4k";
    check_example("histogram", words, &[("in", &piece.repeat(8))], |found| {
        assert_eq!(found, lines(&counts))
    });
}

#[test]
fn regression() {
    let mut text = String::new();
    for x in 0..200_000 {
        for (series, slope, intercept) in [("a", 2, 5), ("b", -3, 40)] {
            // The two errors cancel, so the best line is the one that the points are made from.
            for error in [-7, 7] {
                writeln!(
                    text,
                    "{series},{},{}",
                    x % 100,
                    slope * (x % 100) + intercept + error
                )
                .unwrap();
            }
        }
    }
    let words = "in -Dmapreduce.input.fileinputformat.split.maxsize=8k";
    check_example("regression", words, &[("in", &text)], |found| {
        assert_close(found, &[2.0, 5.0, -3.0, 40.0])
    });
}
