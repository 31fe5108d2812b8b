//! The namespace is linearizable while masters fail. It needs root, loop devices, `ip` and `nft`.
//!
//! Clients change and list one folder during each fault, and Porcupine checks their history.
//! `FAULTS` sets how many there are, and `SEED` their order.

mod history;
mod masters;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fastrand::Rng;
use porcupine_rs::{Operation, check_operations};
use sengi_client::{FileSystem, Settings};
use sengi_integration::workload::Progress;

use crate::history::{Call, Folder};
use crate::masters::{CLIENT, Fault, MASTERS, Masters};

/// Longer than an election, and than a leader holds on without a majority.
const LONGEST_FAULT: Duration = Duration::from_secs(4);

/// The first clients change the folder. The others only list it, so nothing but a refusal to read
/// takes them away from a deposed leader.
const WRITERS: usize = 3;
const READERS: usize = 2;

fn timed(epoch: Instant, call: impl FnOnce() -> Call) -> Operation<Folder> {
    let call_time = epoch.elapsed().as_nanos() as i64;
    let op = call();
    Operation {
        client_id: None,
        call_time,
        return_time: epoch.elapsed().as_nanos() as i64,
        op,
        metadata: None,
    }
}

fn keep_calling(
    fs: &FileSystem,
    is_writer: bool,
    mut random: Rng,
    epoch: Instant,
    progress: &Progress,
) -> Vec<Operation<Folder>> {
    let mut calls = Vec::new();
    while !progress.must_stop.load(Ordering::Relaxed) {
        if is_writer {
            calls.push(timed(epoch, || history::change(fs, &mut random)));
            progress.acknowledged.fetch_add(1, Ordering::Relaxed);
        } else {
            calls.push(timed(epoch, || Call::List(history::list(fs))));
        }
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
    }
    calls
}

/// Most faults last until the writers have got going again, if they can. Some end in the middle of an election.
fn let_fault_last(progress: &Progress, random: &mut Rng) {
    let started = Instant::now();
    let limit = match random.u8(..4) {
        0 => Duration::from_millis(random.u64(..1200)),
        _ => LONGEST_FAULT,
    };
    let enough = progress.acknowledged.load(Ordering::Relaxed) + 40;
    while started.elapsed() < limit && progress.acknowledged.load(Ordering::Relaxed) < enough {
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn histories_are_linearizable() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = Rng::with_seed(number("SEED", 1));
    let mut masters = Masters::new();
    masters.hosts.enter(CLIENT);
    masters.mend();
    let mut active = masters.wait_until_whole();
    let mut settings = Settings::default();
    settings.set("sengi.client.wait", "120s").unwrap();
    let addresses = masters::addresses();
    let clients: Vec<FileSystem> = (0..WRITERS + READERS)
        .map(|client| FileSystem::connect(&addresses[client % MASTERS], &settings).unwrap())
        .collect();

    let epoch = Instant::now();
    let mut listing = history::list(&clients[0]);
    let mut faults = BTreeMap::<Fault, u32>::new();
    let mut calls = 0;
    let mut failovers = 0;
    for round in 0..number("FAULTS", 500) {
        let fault = random.choice(Fault::ALL).unwrap();
        let victim = match random.u8(..4) {
            0 => random.usize(..MASTERS),
            _ => active,
        };
        let mut history = vec![timed(epoch, || Call::Start(listing.clone()))];
        let progress = &Progress::default();
        std::thread::scope(|scope| {
            let stop = progress.stop_on_drop();
            let mut threads = Vec::new();
            for (client, fs) in clients.iter().enumerate() {
                let random = random.fork();
                threads
                    .push(scope.spawn(move || {
                        keep_calling(fs, client < WRITERS, random, epoch, progress)
                    }));
            }
            progress.wait_for_more(random.u64(5..30));
            masters.inject(fault, victim, &mut random);
            let_fault_last(progress, &mut random);
            masters.mend();
            let next_active = masters.wait_until_whole();
            failovers += u32::from(next_active != active);
            active = next_active;
            progress.wait_for_more(10);
            drop(stop);
            for thread in threads {
                history.extend(thread.join().unwrap());
            }
        });
        history.push(timed(epoch, || {
            listing = history::list(&clients[0]);
            Call::List(listing.clone())
        }));

        if !check_operations(&history) {
            history.sort_by_key(|call| call.call_time);
            for call in &history {
                println!("{} to {}: {:?}", call.call_time, call.return_time, call.op);
            }
            panic!("round {round}, with {fault:?} of master {victim}, is not linearizable");
        }
        *faults.entry(fault).or_default() += 1;
        calls += history.len();
        println!(
            "round {round}: {fault:?} of master {victim}, after {:.0?}",
            epoch.elapsed()
        );
    }
    println!("{calls} calls are linearizable under {faults:?}, with {failovers} failovers");
}
