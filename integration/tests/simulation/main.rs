//! The masters' production cores among simulated workers, clients, disks and links, with faults from a seed.
//!
//! `SEEDS=N` runs that many seeds, from `FIRST_SEED` or 0. `SEED=N` replays one and prints what happens.

mod jobs;
mod storage;
mod world;

use world::World;

fn check(simulate: fn(&World)) {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().unwrap())
    };
    let first = number("FIRST_SEED").unwrap_or(0);
    let seeds = match number("SEED") {
        Some(seed) => seed..seed + 1,
        None => first..first + number("SEEDS").unwrap_or(1000),
    };
    let run = |seed| {
        let world = World::new(seed, number("SEED").is_some());
        simulate(&world);
        world.end()
    };
    let failed: Vec<u64> = seeds
        .clone()
        .filter(|&seed| std::panic::catch_unwind(|| run(seed)).is_err())
        .take(5)
        .collect();
    assert!(failed.is_empty(), "replay with SEED= and one of {failed:?}");
    for seed in seeds.take(10) {
        assert_eq!(run(seed), run(seed), "seed {seed} does not replay");
    }
}

#[test]
fn storage_keeps_its_promises() {
    check(storage::simulate);
}

#[test]
fn jobs_keep_their_promises() {
    check(|world| jobs::simulate(world, jobs::Workload::MapReduce));
}

#[test]
fn graphs_and_detached_drivers_keep_their_promises() {
    check(|world| jobs::simulate(world, jobs::Workload::Mixed));
}

#[test]
fn the_records_of_live_jobs_keep_their_promises() {
    check(storage::live_jobs::simulate);
}
