//! sengi beside its peers, on the same input in the same run. Arguments pick rows by name.

mod capped;
mod collections;
mod console;
mod figures;
mod footprint;
mod graphs;
mod java;
mod jobs;
mod limits;
mod locality;
mod masters;
mod metadata;
mod scale;
mod small_files;
mod stalls;
mod storage;
mod synthetic;
mod variants;

/// A name, whether it runs by default, and the code.
const ROWS: &[(&str, bool, fn())] = &[
    ("wordcount", true, jobs::wordcount),
    ("sort", true, jobs::sort),
    ("group", true, jobs::group),
    ("python", true, jobs::python),
    ("java-wordcount", true, java::word_count),
    ("java-comparator", true, java::comparator),
    ("java-maps", true, java::tiny_maps),
    ("collections", true, collections::beside_built_in),
    ("tpch", true, collections::tpch),
    ("tasks", true, graphs::tasks),
    ("stream", true, graphs::stream),
    ("histogram", true, graphs::histogram),
    ("quick-jobs", true, graphs::quick_jobs),
    ("tiny", true, jobs::tiny),
    ("transfer", true, storage::transfer),
    ("metadata", true, metadata::through_java),
    ("own-metadata", true, metadata::through_own_clients),
    ("objects", true, small_files::objects),
    ("tree", true, small_files::tree),
    ("distcp", true, storage::distcp),
    ("start", true, footprint::start),
    ("inodes", true, footprint::inodes),
    ("streaming", true, variants::streaming),
    ("small-files", true, variants::small_files),
    ("kmeans", true, variants::kmeans),
    ("capped-sort", false, capped::sort),
    ("many-bytes", false, scale::bytes),
    ("many-tasks", false, scale::tasks),
    ("many-files", false, scale::files),
    ("stalls", false, stalls::stalls),
    ("console", false, console::pages),
    ("replication", false, masters::replication),
    ("failover", false, masters::failover),
    ("quiet-hour", false, masters::quiet_hour),
    ("locality", false, locality::locality),
];

fn main() {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let names: Vec<&str> = ROWS.iter().map(|row| row.0).collect();
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the rows are {names:?}"
    );
    println!("| Work | sengi | Beside | Its figure | Ratio |\n|---|---:|---|---:|---:|");
    for (name, is_default, run) in ROWS {
        if wanted.iter().any(|it| it == name) || (wanted.is_empty() && *is_default) {
            run();
        }
    }
}
