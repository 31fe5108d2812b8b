//! The scheduler's speed, and what its policies achieve in the simulator. Arguments choose sections.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use sengi_base::Settings;
use sengi_integration::simulator::{self, SUPERUSER, Workload, simulate};
use sengi_jobtracker::{Config, Core};
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{AttemptReport, AttemptState};

const NODES: usize = 1000;
const MEASURED_HEARTBEATS: usize = 20_000;

/// Each heartbeat reports one finished map and is answered with the next. At least `waiting` maps
/// wait throughout.
fn assignments_per_second(waiting: usize, jobs: usize) -> f64 {
    let settings = Settings::default();
    let mut random = fastrand::Rng::with_seed(1);
    let mut core = Core::new(Config::new(&settings, SUPERUSER.to_owned()).unwrap());
    let sessions: Vec<_> = (0..NODES)
        .map(|node| {
            core.register(SUPERUSER, simulator::registration(node, NODES, 1))
                .unwrap()
        })
        .collect();
    let maps = (waiting + 2 * MEASURED_HEARTBEATS + NODES * simulator::MAP_SLOTS as usize) / jobs;
    for number in 0..jobs {
        let blocks: Vec<_> = (0..maps)
            .map(|_| simulator::place_block(&mut random, NODES))
            .collect();
        core.submit(simulator::submission(
            number as u32,
            "user".to_owned(),
            &blocks,
            NODES,
            0,
            &settings,
        ));
    }
    let mut running = VecDeque::new();
    let mut exchange = |core: &mut Core| {
        let before = running.len();
        for session in core.take_ordered() {
            let launches = core
                .take_orders(session)
                .unwrap()
                .into_iter()
                .filter_map(|order| match order.order {
                    Some(Order::Launch(launch)) => Some((session, launch.attempt)),
                    _ => None,
                });
            running.extend(launches);
        }
        let assigned = running.len() - before;
        let (session, attempt) = running
            .pop_front()
            .unwrap_or((sessions[0], Default::default()));
        let report = AttemptReport {
            attempt,
            state: AttemptState::Succeeded.into(),
            ..Default::default()
        };
        core.heartbeat(session, vec![report]).unwrap();
        core.take_effects();
        assigned
    };
    // The first half is not measured. It gets the jobs through their setup.
    for _ in 0..MEASURED_HEARTBEATS {
        exchange(&mut core);
    }
    let started = Instant::now();
    let assigned: usize = (0..MEASURED_HEARTBEATS).map(|_| exchange(&mut core)).sum();
    assigned as f64 / started.elapsed().as_secs_f64()
}

fn costs() {
    println!(
        "| Waiting maps | Jobs | Assignments a second | Per heartbeat |\n|---:|---:|---:|---:|"
    );
    for (waiting, jobs) in [(10_000, 1), (100_000, 1), (100_000, 100), (900_000, 1)] {
        let mut rates = [(); 3].map(|()| assignments_per_second(waiting, jobs));
        rates.sort_by(f64::total_cmp);
        println!(
            "| {waiting} | {jobs} | {:.0} | {:.1} µs |",
            rates[1],
            1e6 / rates[1]
        );
    }
}

fn rules() {
    let workload = Workload {
        seed: 1,
        nodes: NODES,
        load: 0.9,
        span: Duration::from_secs(1800),
        hog: None,
    };
    println!(
        "\n| Settings | Jobs | Maps | Slots busy | Node-local | Mean job | 95th percentile |\n|---|---:|---:|---:|---:|---:|---:|"
    );
    for settings in [
        "",
        "sengi.scheduler.delay=0",
        "sengi.scheduler.speculation=progress-gap",
        "mapreduce.map.speculative=false mapreduce.reduce.speculative=false",
        "sengi.scheduler.policy=fifo",
    ] {
        let figures = simulate(workload, &format!("sengi.scheduler.policy=fair {settings}"));
        let busy = figures.busy_percent;
        let local = figures.node_local_percent;
        let mean = figures.mean_job_seconds;
        let p95 = figures.p95_job_seconds;
        println!(
            "| `{settings}` | {} | {} | {busy:.0}% | {local:.1}% | {mean:.1} s | {p95:.1} s |",
            figures.jobs, figures.maps
        );
    }
}

fn hogs(nodes: usize, span: Duration) {
    const PREEMPTING: &str = "sengi.scheduler.preempt-after=8s";
    println!(
        "\n| Nodes | The hog's maps | Settings | Small jobs' 95th percentile | Node-local | Lost |"
    );
    println!("|---:|---|---|---:|---:|---:|");
    for (minutes, settings) in [
        (None, PREEMPTING),
        (Some(10), ""),
        (Some(10), PREEMPTING),
        (Some(1), PREEMPTING),
    ] {
        let workload = Workload {
            seed: 1,
            nodes,
            load: 0.5,
            span,
            hog: minutes.map(Duration::from_mins),
        };
        let figures = simulate(workload, &format!("sengi.scheduler.policy=fair {settings}"));
        let hog = minutes.map_or("No hog".to_owned(), |minutes| format!("{minutes} min"));
        println!(
            "| {nodes} | {hog} | `{settings}` | {:.1} s | {:.1}% | {:.1}% |",
            figures.p95_small_job_seconds, figures.node_local_percent, figures.lost_percent
        );
    }
}

fn main() {
    let sections: [(&str, fn()); 4] = [
        ("costs", costs),
        ("rules", rules),
        ("hogs", || hogs(NODES, Duration::from_secs(1800))),
        ("large", || hogs(10 * NODES, Duration::from_secs(600))),
    ];
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    for name in &chosen {
        assert!(
            sections.iter().any(|section| section.0 == name),
            "no section is called {name}"
        );
    }
    for (name, run) in sections {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            run();
        }
    }
}
