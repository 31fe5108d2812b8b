//! Ten times the size. A ratio of 1 means that the cost grows as the work does.

use std::sync::atomic::{AtomicBool, Ordering};

use sengi_integration::hadoop_rpc::Client;
use sengi_integration::{Cluster, Run, data};
use sengi_proto::hadoop::{CompleteRequest, CreateRequest, Empty, Permission};

use crate::figures::{Figure, compare, corpus, seconds};
use crate::footprint::memory_of;
use crate::jobs::time_job;

const CAPPED: &str = "-Ddfs.replication=1 -Dmapreduce.map.memory.mb=170 -Dmapreduce.reduce.memory.mb=170 -Dmapreduce.job.reduces=2";

fn compare_sizes(work: &str, unit: &'static str, [small, large]: [f64; 2]) {
    compare(
        work,
        Figure::of(unit, [large]),
        "At a tenth of the size",
        Figure::of(unit, [small]),
    );
}

pub fn bytes() {
    let sorts = [1, 10].map(|gigabytes| {
        let cluster = Cluster::start(CAPPED);
        cluster
            .sengi(&format!("run teragen {gigabytes}0m /in"))
            .ok();
        let time = time_job(&cluster, 1, cluster.sengi("run terasort /in /out")).median;
        cluster.sengi("run teravalidate /out /report").ok();
        assert_eq!(
            cluster.fs.summarize("/out").unwrap().length,
            gigabytes * 1_000_000_000
        );
        time / gigabytes as f64
    });
    compare_sizes("Sort, 10 GB, for each GB", " s", sorts);
    let counts = [1, 10].map(|copies| {
        let cluster = Cluster::start(CAPPED);
        cluster.fs.create_dir("/in").unwrap();
        (0..copies).for_each(|copy| {
            drop(
                cluster
                    .sengi("fs -put")
                    .arg(corpus("1024"))
                    .arg(format!("/in/{copy}"))
                    .ok(),
            )
        });
        time_job(&cluster, 1, cluster.sengi("run wordcount /in /out")).median / f64::from(copies)
    });
    compare_sizes("Word count, 10 GiB, for each GiB", " s", counts);
}

pub fn tasks() {
    let times = [1000, 10_000].map(|maps| {
        let cluster = Cluster::start("");
        let text = data::text(1, maps * 10_000);
        cluster.fs.write("/in", &text).unwrap();
        let command = cluster.sengi(
            "run wordcount /in /out -Dmapred.max.split.size=10000 -Dmapreduce.job.reduces=200",
        );
        let time = time_job(&cluster, 1, command).median;
        assert!(
            data::sorted_lines(&cluster.parts("/out").concat())
                == data::sorted_lines(&data::word_counts(&text))
        );
        time * 1000.0 / maps as f64
    });
    compare_sizes("10,000 maps and 200 reducers, for each map", " ms", times);
}

/// Makes empty files in no order of their names, with many calls in flight.
fn fill(cluster: &Cluster, folder: &str, files: u32) {
    const BATCH: u32 = 500;
    sengi_base::parallel::map(vec![0, 1], 2, |half| {
        let mut client = Client::connect(
            &cluster.address,
            &sengi_base::linux::account_name(),
            fastrand::u128(..),
        );
        for first in (half * BATCH..files).step_by(2 * BATCH as usize) {
            for is_closing in [false, true] {
                for number in first..first + BATCH {
                    let path = format!("{folder}/file-{:010}", number.wrapping_mul(0x9e37_79b9));
                    let holder = "bench".to_owned();
                    if is_closing {
                        client.send(
                            2 * number as i32 + 1,
                            "complete",
                            &CompleteRequest {
                                path,
                                client: holder,
                                last: None,
                                file_id: None,
                            },
                        );
                    } else {
                        let masked = Permission { mode: 0o644 };
                        let request = CreateRequest {
                            unmasked: None,
                            path,
                            masked,
                            client: holder,
                            flags: 1,
                            create_parent: true,
                            replication: 3,
                            block_size: 1 << 27,
                        };
                        client.send(2 * number as i32, "create", &request);
                    }
                }
                (0..BATCH).for_each(|_| {
                    assert_eq!(client.receive::<Empty>().unwrap().0.error_message, None)
                });
            }
        }
    });
}

fn longest_pause_during_a_checkpoint(cluster: &Cluster) -> f64 {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            is_done.store(
                !cluster.sengi("admin backup saved").ok().is_empty(),
                Ordering::Relaxed,
            )
        });
        let changes =
            std::iter::repeat_with(|| seconds(|| cluster.fs.set_mode("/0", 0o755).unwrap()));
        changes
            .take_while(|_| !is_done.load(Ordering::Relaxed))
            .fold(0.0, f64::max)
    })
}

/// Ten folders of a million files each, and of a tenth of that.
pub fn files() {
    let figures = [100_000, 1_000_000].map(|per_folder| {
        let cluster = Cluster::start("--nodes 1");
        let files = 10.0 * f64::from(per_folder);
        let create = seconds(|| {
            (0..10).for_each(|folder| fill(&cluster, &format!("/{folder}"), per_folder))
        });
        let memory = memory_of(cluster.pids("namenode")[0], "Rss:");
        let list =
            seconds(|| assert_eq!(cluster.fs.list("/0").unwrap().len(), per_folder as usize));
        let pause = longest_pause_during_a_checkpoint(&cluster);
        cluster.kill("namenode");
        let restart = seconds(|| cluster.restart());
        assert_eq!(cluster.fs.summarize("/").unwrap().files as f64, files);
        [
            create * 1e6 / files,
            memory / files,
            restart * 1e6 / files,
            pause * 1e3,
            list * 1e7 / files,
        ]
    });
    let rows = [
        ("10 million files: making each", " µs"),
        ("10 million files: memory for each", " bytes"),
        ("10 million files: restart, for each million", " s"),
        (
            "10 million files: longest change during a checkpoint",
            " ms",
        ),
        ("Listing a folder of a million, for each entry", " µs"),
    ];
    rows.into_iter()
        .enumerate()
        .for_each(|(row, (work, unit))| compare_sizes(work, unit, figures.map(|all| all[row])));
}
