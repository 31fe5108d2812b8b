//! The examples in Rust, on a cluster and with `--local`, against plain answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use sengi_client::Jobs;
use sengi_integration::{Cluster, Run, cargo, data, example, repository};

/// A cluster that has these files, as its commands' working folder does.
fn cluster_with(files: &[(&str, &str)]) -> Cluster {
    let cluster = Cluster::start("-Ddfs.blocksize=8k -Dmapred.max.split.size=8k");
    for (name, content) in files {
        std::fs::write(cluster.local(name), content).unwrap();
        cluster.fs.write(name, content.as_bytes()).unwrap();
    }
    cluster
}

/// For each way of running, what the example prints itself and then its output files.
fn run(cluster: &Cluster, name: &str, words: &str) -> [String; 2] {
    [
        ("", cluster.fs.clone(), "out/*".to_owned()),
        (
            "--local",
            sengi_client::FileSystem::local().unwrap(),
            format!("{}/*", cluster.local("out").display()),
        ),
    ]
    .map(|(mode, fs, pattern)| {
        let printed = cluster
            .sengi("run")
            .arg(example(name))
            .args(format!("{mode} {words}").split_whitespace())
            .env("TMPDIR", cluster.home.path())
            .ok();
        let own = printed
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("job_"))
            .map(str::to_owned);
        own.chain(
            fs.glob(&pattern)
                .unwrap()
                .iter()
                .map(|file| String::from_utf8(fs.read(&file.path).unwrap()).unwrap()),
        )
        .collect()
    })
}

#[track_caller]
fn assert_lines(results: [String; 2], expected: &str) {
    for result in results {
        assert!(
            !expected.is_empty()
                && data::sorted_lines(result.as_bytes()) == data::sorted_lines(expected.as_bytes()),
            "{result}"
        );
    }
}

#[track_caller]
fn assert_near(results: impl IntoIterator<Item = String>, expected: &[f64], tolerance: f64) {
    for result in results {
        let numbers: Vec<f64> = result
            .split([',', '\t', '\n'])
            .filter_map(|number| number.parse().ok())
            .collect();
        assert!(
            numbers.len() == expected.len()
                && numbers
                    .iter()
                    .zip(expected)
                    .all(|(a, b)| (a - b).abs() < tolerance),
            "{result}"
        );
    }
}

fn lines<T>(items: impl IntoIterator<Item = T>, mut line: impl FnMut(T) -> String) -> String {
    items.into_iter().map(|item| line(item) + "\n").collect()
}

/// Pairs of a small number and a larger one.
fn rows(count: usize) -> Vec<(usize, usize)> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count)
        .map(|_| (random.usize(..12), random.usize(..1000)))
        .collect()
}

fn grouped(rows: &[(usize, usize)]) -> BTreeMap<usize, Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter()
        .for_each(|&(key, value)| groups.entry(key).or_default().push(value));
    groups
}

#[test]
fn provinces() {
    let rows = rows(3000);
    let cluster = cluster_with(&[(
        "sales",
        &lines(&rows, |(city, amount)| {
            format!("p{},c{city:02},{amount}", city % 3)
        }),
    )]);
    let part = |province, prefix: &str| {
        let cities = grouped(&rows)
            .into_iter()
            .filter(|(city, _)| city % 3 == province);
        lines(cities, |(city, amounts)| {
            format!("{prefix}c{city:02}\t{}", amounts.iter().sum::<usize>())
        })
    };
    let expected = [part(1, "p1,"), part(2, ""), part(0, "")];
    assert_eq!(
        run(&cluster, "provinces", "sales out p2 p0"),
        [expected.concat(), expected.concat()]
    );
    assert_eq!(
        cluster.parts("out"),
        [expected[1].as_bytes(), expected[2].as_bytes()]
    );
}

#[test]
fn average() {
    let rows = rows(5000);
    let cluster = cluster_with(&[(
        "in",
        &lines(&rows, |(key, number)| format!("{key}\t{number}")),
    )]);
    let mean = |(key, all): (usize, Vec<usize>)| {
        format!(
            "{key}\t{}",
            all.iter().sum::<usize>() as f64 / all.len() as f64
        )
    };
    assert_lines(
        run(&cluster, "average", "in out"),
        &lines(grouped(&rows), mean),
    );
}

#[test]
fn join() {
    let rows = rows(4000);
    let products = lines(1..20, |id| format!("{id}\tname {id}"));
    let cluster = cluster_with(&[
        ("products", &products),
        (
            "sales",
            &lines(&rows, |(id, amount)| format!("{id},{amount}")),
        ),
    ]);
    let joined = |&(id, amount): &(usize, usize)| {
        format!(
            "{} {id}\t{amount}",
            if id == 0 { "unknown product" } else { "name" }
        )
    };
    assert_lines(
        run(
            &cluster,
            "join",
            "products sales out -Dmapreduce.job.reduces=3",
        ),
        &lines(&rows, joined),
    );
}

fn texts(length: usize) -> [(&'static str, String); 2] {
    [("a", 1), ("b", 2)]
        .map(|(name, seed)| (name, String::from_utf8(data::text(seed, length)).unwrap()))
}

#[test]
fn inverted_index() {
    let (texts, mut index) = (
        texts(20_000),
        BTreeMap::<&str, BTreeSet<(&str, usize)>>::new(),
    );
    for (name, text) in &texts {
        for (line, number) in text.lines().zip(1..) {
            line.split(' ')
                .for_each(|word| _ = index.entry(word).or_default().insert((name, number)));
        }
    }
    let entry = |(word, places): (&str, BTreeSet<_>)| {
        format!(
            "{word}\t{}",
            places
                .iter()
                .map(|(name, line)| format!("{name}:{line}"))
                .collect::<Vec<_>>()
                .join(" ")
        )
    };
    index.remove("");
    let cluster = cluster_with(&texts.each_ref().map(|(name, text)| (*name, text.as_str())));
    assert_lines(
        run(&cluster, "inverted_index", "a b out"),
        &lines(index, entry),
    );
}

#[test]
fn all_pairs() {
    let texts = texts(3000);
    let mut expected = String::new();
    for (left, right) in texts[0]
        .1
        .lines()
        .flat_map(|left| texts[1].1.lines().map(move |right| (left, right)))
    {
        let words: BTreeSet<&str> = right.split_whitespace().collect();
        if let shared @ 1.. = left
            .split_whitespace()
            .filter(|word| words.contains(word))
            .count()
        {
            writeln!(expected, "{left}\t{right}\t{shared}").unwrap();
        }
    }
    let cluster = cluster_with(&texts.each_ref().map(|(name, text)| (*name, text.as_str())));
    assert_lines(
        run(
            &cluster,
            "all_pairs",
            "a b out -Dmapred.max.split.size=1000",
        ),
        &expected,
    );
    assert_eq!(cluster.job(1).status().unwrap().maps, 9);
}

#[test]
fn pagerank() {
    let links = grouped(
        &rows(40)
            .into_iter()
            .map(|(from, to)| (from, to % 12))
            .collect::<Vec<_>>(),
    );
    let mut ranks = [1.0; 12];
    for _ in 0..200 {
        let before = std::mem::replace(&mut ranks, [0.15; 12]);
        links.iter().for_each(|(&from, all)| {
            all.iter()
                .for_each(|&to| ranks[to] += 0.85 * before[from] / all.len() as f64)
        });
    }
    let line = |page| {
        links
            .get(&page)
            .into_iter()
            .flatten()
            .fold(page.to_string(), |line, to| format!("{line} {to}"))
    };
    let expected: Vec<f64> = ranks
        .into_iter()
        .zip(0..)
        .flat_map(|(rank, page)| [f64::from(page), rank])
        .collect();
    assert_near(
        run(
            &cluster_with(&[("links", &lines(0..12, line))]),
            "pagerank",
            "links",
        ),
        &expected,
        0.005,
    );
}

#[test]
fn kmeans_parses_its_points_once_and_outlives_a_node() {
    const WORDS: &str = "points 12 0,0,0 1,0,0 0,1,0";
    let mut random = fastrand::Rng::with_seed(1);
    let points: Vec<[f64; 3]> = (0..800).map(|_| [(); 3].map(|()| random.f64())).collect();
    let mut centres = [[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]];
    for _ in 0..12 {
        let distance = |point: &[f64; 3], centre: usize| {
            (0..3)
                .map(|it| (point[it] - centres[centre][it]).powi(2))
                .sum::<f64>()
        };
        let nearest = |point| {
            (0..3)
                .min_by(|&a, &b| distance(point, a).total_cmp(&distance(point, b)))
                .unwrap()
        };
        let members = [0, 1, 2].map(|centre| {
            points
                .iter()
                .filter(|point| nearest(point) == centre)
                .collect::<Vec<_>>()
        });
        centres = members.map(|all| {
            [0, 1, 2]
                .map(|axis| all.iter().map(|point| point[axis]).sum::<f64>() / all.len() as f64)
        });
    }
    let cluster = cluster_with(&[(
        "points",
        &lines(&points, |[x, y, z]| format!("{x},{y},{z}")),
    )]);
    assert_near(run(&cluster, "kmeans", WORDS), centres.as_flattened(), 1e-6);
    let second = cluster.job(2).status().unwrap();
    assert!(
        second.maps > 3
            && second.counter("sengi", "Splits read from memory") == i64::from(second.maps),
        "{second:?}"
    );

    let rounds = Jobs::of(&cluster.fs).unwrap().list().unwrap().len();
    let driver = cluster
        .sengi("run")
        .arg(example("kmeans"))
        .args(WORDS.split(' '))
        .start();
    let second = cluster.job(rounds + 2);
    second.wait().unwrap();
    cluster.kill(&second.attempts().unwrap()[1].node);
    let printed = driver.finish().succeeded().text();
    let own: String = printed
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("job_"))
        .collect();
    assert_near([own], centres.as_flattened(), 1e-6);
}

/// Cargo sets the level of optimisation for a whole package, and so for its examples too.
#[test]
fn a_release_build_optimises_the_examples_fully() {
    let metadata = cargo()
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(repository())
        .ok();
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let manifest = std::fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    let mut examples = 0;
    for package in metadata["packages"].as_array().unwrap() {
        let name = package["name"].as_str().unwrap();
        for target in package["targets"].as_array().unwrap() {
            if target["kind"][0] == "example" {
                examples += 1;
                let lowered = format!("\n{name}.opt-level");
                assert!(
                    !manifest.contains(&lowered),
                    "{name} has a level of its own"
                );
            }
        }
    }
    assert!(examples > 0);
}
