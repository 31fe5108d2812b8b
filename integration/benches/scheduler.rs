//! The scheduler's speed, and what its policies achieve in the simulator.

use std::time::{Duration, Instant};

use sengi_base::Settings;
use sengi_integration::simulator::{self, NODES, SUPERUSER, simulate};
use sengi_jobtracker::core::Core;
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{AttemptReport, AttemptState};

const MEASURED_HEARTBEATS: usize = 20_000;

/// Each heartbeat reports one finished map and is answered with the next. At least `waiting` maps wait throughout.
fn assignments_per_second(waiting: usize, jobs: usize) -> f64 {
    let (settings, mut random) = (Settings::default(), fastrand::Rng::with_seed(1));
    let mut core = Core::new(&settings, SUPERUSER.to_owned());
    let sessions: Vec<_> = (0..NODES)
        .map(|node| {
            core.register(SUPERUSER, simulator::registration(node, 1))
                .unwrap()
        })
        .collect();
    let maps = (waiting + 2 * MEASURED_HEARTBEATS + NODES * simulator::MAP_SLOTS as usize) / jobs;
    for number in 0..jobs {
        let blocks: Vec<_> = (0..maps)
            .map(|_| simulator::place_block(&mut random))
            .collect();
        core.submit(simulator::submission(
            number as u32,
            "user".to_owned(),
            &blocks,
            0,
            &settings,
        ));
    }
    let mut running = std::collections::VecDeque::new();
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
        let (assigned, (session, attempt)) = (
            running.len() - before,
            running
                .pop_front()
                .unwrap_or((sessions[0], Default::default())),
        );
        core.heartbeat(
            session,
            vec![AttemptReport {
                attempt,
                state: AttemptState::Succeeded.into(),
                ..Default::default()
            }],
        )
        .unwrap();
        core.take_effects();
        assigned
    };
    (0..MEASURED_HEARTBEATS).for_each(|_| _ = exchange(&mut core));
    let started = Instant::now();
    (0..MEASURED_HEARTBEATS)
        .map(|_| exchange(&mut core))
        .sum::<usize>() as f64
        / started.elapsed().as_secs_f64()
}

fn main() {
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
        let it = simulate(
            1,
            0.9,
            Duration::from_secs(1800),
            &format!("sengi.scheduler.policy=fair {settings}"),
        );
        let (busy, local, mean, p95) = (
            it.busy_percent,
            it.node_local_percent,
            it.mean_job_seconds,
            it.p95_job_seconds,
        );
        println!(
            "| `{settings}` | {} | {} | {busy:.0}% | {local:.1}% | {mean:.1} s | {p95:.1} s |",
            it.jobs, it.maps
        );
    }
}
