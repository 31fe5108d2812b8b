//! Two users' writers, readers and jobs on a secure cluster of real processes, under random faults. It needs root,
//! loop devices, `ip`, `nft` and the peers.
//!
//! `ROUNDS` sets its length, and `SEED` the order of the faults.

mod clients;
mod faults;
mod growth;
mod rack;
mod site;
mod user;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clients::StreamedJob;
use faults::{Injector, Kind};
use growth::Growth;
use rack::{CLIENT, MASTERS, Rack, SERVERS};
use sengi_base::clock::wall_ms;
use sengi_client::{FileSystem, JobKind, JobState, Jobs};
use sengi_integration::hosts::Hosts;
use sengi_integration::workload::{Progress, Writer, while_writing};
use sengi_integration::{Run, data, java, wait_until};
use site::Site;
use user::User;

/// A round's faults. Those of one step overlap, on different hosts.
const HARSH_ROUND: [&[Kind]; 11] = {
    use Kind::*;
    [
        &[PowerCut],
        &[Kill, Partition],
        &[FlippedBit, Pause],
        &[PowerCut],
        &[FullDisk, Kill],
        &[Kill, FlippedBit],
        &[Partition, Pause, ClockJump],
        &[LateStart],
        &[WipedMaster],
        &[Crowd, Crowd],
        &[ClockJump, Kill],
    ]
};
/// The last rounds leave the daemons alive, so that growth would show.
const GENTLE_ROUND: [&[Kind]; 3] = [
    &[Kind::Pause, Kind::Partition],
    &[Kind::FlippedBit, Kind::Pause],
    &[Kind::Partition],
];

/// Each file's name and content.
type Output = Vec<(String, Vec<u8>)>;

struct Users<'a> {
    operator: User<'a>,
    ann: User<'a>,
    bob: User<'a>,
    revoked: User<'a>,
}

/// The paths that a round's clients were told are written.
#[derive(Default)]
struct Promised {
    streamed: Vec<StreamedJob>,
    counted: Vec<String>,
    copied: Vec<String>,
}

#[derive(Debug, Default)]
struct Tally {
    faults: BTreeMap<Kind, u32>,
    acknowledged_changes: u64,
    jobs_under_faults: usize,
    java_jobs: usize,
    graphs: usize,
    preemptions: usize,
    refused_by_quota: usize,
    refused_to_other_user: usize,
    refused_to_revoked_user: usize,
}

struct Campaign<'a> {
    hosts: &'a Hosts,
    users: &'a Users<'a>,
    rack: Rack<'a>,
    injector: Injector<'a>,
    /// The operator's.
    fs: FileSystem,
    input: &'a [u8],
    /// What the Streaming job gives without faults.
    quiet: Output,
    /// When this round's faults were in force.
    spans: Vec<RangeInclusive<u64>>,
    checked_jobs: BTreeSet<String>,
    tally: Tally,
}

fn output_of(fs: &FileSystem, folder: &str) -> Output {
    let mut output = Vec::new();
    for file in fs.list(folder).unwrap() {
        output.push((file.name().to_owned(), fs.read(&file.path).unwrap()));
    }
    output
}

fn is_whole(operator: &User, fs: &FileSystem) -> bool {
    let report = operator.sengi("admin report --json").outcome().stdout;
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap_or_default();
    (0..SERVERS - MASTERS).all(|node| report["nodes"][node]["state"] == "live")
        && report["under_replicated"] == 0
        && report["missing"] == 0
        && Jobs::of(fs).is_ok_and(|jobs| jobs.list().is_ok())
}

/// Or else the jumps would test nothing.
fn check_that_clocks_can_be_set(site: &Site, fs: &FileSystem) {
    for host in 0..MASTERS {
        site.set_clock(host, 600);
    }
    fs.create_dir("/ahead").unwrap();
    assert!(fs.status("/ahead").unwrap().modified_ms > wall_ms() + 300_000);
    for host in 0..MASTERS {
        site.set_clock(host, 0);
    }
}

fn prepare_files(users: &Users, fs: &FileSystem, input: &[u8]) {
    fs.write("/in", input).unwrap();
    for name in ["ann", "bob"] {
        let home = format!("/user/{name}");
        fs.create_dir_all(&home).unwrap();
        fs.set_owner(&home, Some(name), None).unwrap();
    }
    fs.create_dir(clients::CAPPED).unwrap();
    fs.set_owner(clients::CAPPED, Some("bob"), None).unwrap();
    fs.set_name_quota(clients::CAPPED, Some(clients::NAME_QUOTA))
        .unwrap();
    fs.set_space_quota(clients::CAPPED, Some(clients::SPACE_QUOTA))
        .unwrap();
    users
        .ann
        .connect("60s")
        .write(clients::SECRET, b"secret")
        .unwrap();
    users.operator.sengi("admin token revoke --user eve").ok();
    fs.create_dir("/out").unwrap();
    fs.set_mode("/out", 0o1777).unwrap();
    // These snapshots catch tasks in mid-write, and the files of those that are then killed.
    users
        .operator
        .sengi("admin snapshot schedule /out --every 3s --keep 2")
        .ok();
}

impl<'a> Campaign<'a> {
    fn start(
        hosts: &'a Hosts,
        site: &'a Site,
        users: &'a Users,
        input: &'a [u8],
        seed: u64,
    ) -> Self {
        let mut rack = Rack::new(site);
        hosts.enter(CLIENT);
        rack.start(hosts);
        let fs = users.operator.connect("60s");
        wait_until("the cluster is up", || is_whole(&users.operator, &fs));
        check_that_clocks_can_be_set(site, &fs);
        prepare_files(users, &fs, input);
        clients::streaming_job(&users.ann, "/user/ann/quiet").ok();
        clients::sorting(&users.bob).ok();
        let blocks = &fs.list_with_blocks("/in").unwrap()[0].blocks;
        let injector = Injector {
            hosts,
            operator: &users.operator,
            random: fastrand::Rng::with_seed(seed),
            blocks: blocks.iter().map(|block| block.id).collect(),
            flips: 0,
        };
        Self {
            hosts,
            users,
            rack,
            injector,
            quiet: output_of(&fs, "/user/ann/quiet"),
            fs,
            input,
            spans: Vec::new(),
            checked_jobs: BTreeSet::new(),
            tally: Tally::default(),
        }
    }

    fn take_step(&mut self, kinds: &[Kind]) {
        let started = wall_ms();
        let mut victims = Vec::from_iter(0..SERVERS);
        self.injector.random.shuffle(&mut victims);
        let mut undos = Vec::new();
        for (&kind, host) in kinds.iter().zip(victims) {
            undos.push(self.injector.inject(&mut self.rack, kind, host));
            *self.tally.faults.entry(kind).or_default() += 1;
        }
        // A quarter of them last longer than a node's timeout.
        let duration_ms = self.injector.random.choice([0, 100, 400, 1900]).unwrap();
        std::thread::sleep(Duration::from_millis(duration_ms));
        for undo in undos {
            self.injector.undo(&mut self.rack, undo);
        }
        self.rack.start(self.hosts);
        self.spans.push(started..=wall_ms());
    }

    fn disturb_clients(&mut self, steps: &[&[Kind]], progress: &Progress) -> Promised {
        let Users {
            ann, bob, revoked, ..
        } = self.users;
        let site = self.rack.site;
        let input = self.input;
        std::thread::scope(|scope| {
            let stop = progress.stop_on_drop();
            scope.spawn(|| clients::keep_reading(bob, input, progress));
            scope.spawn(|| clients::keep_sorting(bob, progress));
            let of_bob = scope.spawn(|| {
                clients::keep_prying(bob, clients::SECRET, "Permission denied", progress)
            });
            let of_revoked =
                scope.spawn(|| clients::keep_prying(revoked, "/in", "revoked", progress));
            let by_quota = scope.spawn(|| clients::keep_filling_quotas(bob, progress));
            let graphs = scope.spawn(|| clients::keep_spawning(bob, progress));
            let counted = scope.spawn(|| clients::keep_counting_in_java(ann, site, progress));
            let copied = scope.spawn(|| clients::keep_copying(ann, progress));
            let streamed = [ann, bob]
                .map(|user| scope.spawn(move || clients::keep_submitting(user, progress)));
            for kinds in steps {
                progress.wait_for_more(self.injector.random.u64(1..12));
                self.take_step(kinds);
            }
            drop(stop);
            self.tally.refused_to_other_user += of_bob.join().unwrap();
            self.tally.refused_to_revoked_user += of_revoked.join().unwrap();
            self.tally.refused_by_quota += by_quota.join().unwrap();
            self.tally.graphs += graphs.join().unwrap();
            self.tally.acknowledged_changes += progress.acknowledged.load(Ordering::Relaxed);
            Promised {
                streamed: streamed.map(|thread| thread.join().unwrap()).concat(),
                counted: counted.join().unwrap(),
                copied: copied.join().unwrap(),
            }
        })
    }

    fn run_round(&mut self, steps: &[&[Kind]], writers: &mut [Writer]) {
        let mut steps = steps.to_vec();
        self.injector.random.shuffle(&mut steps);
        self.spans.clear();
        let operator = &self.users.operator;
        let mut promised = Promised::default();
        while_writing(
            writers,
            || operator.connect("3s"),
            |progress| promised = self.disturb_clients(&steps, progress),
        );
        wait_until("the cluster is whole again", || {
            self.rack.start(self.hosts);
            is_whole(operator, &self.fs)
        });
        for writer in writers {
            writer.check(&self.fs);
        }
        self.check_jobs();
        self.check_streamed(promised.streamed);
        self.check_counted(promised.counted);
        self.check_copies(promised.copied);
        self.check_sorted();
    }

    /// Every Streaming job must succeed, whether or not its client has seen that.
    fn check_jobs(&mut self) {
        let jobs = Jobs::of(&self.fs).unwrap();
        for listed in jobs.list().unwrap() {
            if !self.checked_jobs.insert(listed.id.clone()) {
                continue;
            }
            let job = jobs.get(&listed.id).unwrap();
            let status = job.wait_at_most(Duration::from_secs(120)).unwrap();
            for attempt in job.attempts().unwrap() {
                self.tally.preemptions += usize::from(attempt.message.contains("preempted"));
            }
            if status.name == "distcp"
                || status.name.contains("sort")
                || status.kind != JobKind::MapReduce
            {
                continue;
            }
            assert_eq!(status.state, JobState::Succeeded, "{status:?}");
            assert!(
                output_of(&self.fs, &status.output) == self.quiet,
                "{status:?}"
            );
        }
    }

    fn check_streamed(&mut self, promised: Vec<StreamedJob>) {
        let mut outputs = BTreeSet::new();
        for job in promised {
            let overlaps = |span: &RangeInclusive<u64>| {
                span.start() <= job.span.end() && job.span.start() <= span.end()
            };
            self.tally.jobs_under_faults += usize::from(self.spans.iter().any(overlaps));
            outputs.insert(job.output);
        }
        for folder in self.fs.glob("/out/*").unwrap() {
            outputs.insert(folder.path);
        }
        for output in outputs {
            assert!(output_of(&self.fs, &output) == self.quiet, "{output}");
            self.fs.remove_all(&output).unwrap();
        }
        for file in self.fs.glob("/out/.snapshot/*/*/part-*").unwrap() {
            // The schedule may delete it at any moment.
            if let Ok(content) = self.fs.read(&file.path) {
                assert!(
                    self.quiet.contains(&(file.name().to_owned(), content)),
                    "{}",
                    file.path
                );
            }
        }
    }

    fn check_counted(&mut self, promised: Vec<String>) {
        for output in promised {
            let expected = [
                ("_SUCCESS".to_owned(), Vec::new()),
                ("part-r-00000".to_owned(), data::word_counts(self.input)),
            ];
            assert!(output_of(&self.fs, &output) == expected, "{output}");
            self.fs.remove_all(&output).unwrap();
            self.tally.java_jobs += 1;
        }
    }

    /// Whatever became of its job, a copy that has its name is whole.
    fn check_copies(&self, promised: Vec<String>) {
        let mut copies = BTreeSet::from_iter(promised);
        for file in self.fs.glob("/user/ann/copies/[0-9a-f]*").unwrap() {
            copies.insert(file.path);
        }
        for copy in copies {
            assert!(self.fs.read(&copy).unwrap() == self.input, "{copy}");
            self.fs.remove(&copy).unwrap();
        }
    }

    fn check_sorted(&self) {
        let parts = output_of(&self.fs, "/user/bob/sorted");
        let lines: Vec<u8> = parts.into_iter().flat_map(|(_, content)| content).collect();
        let input = [self.input.strip_suffix(b"\n").unwrap_or(self.input), b"\n"].concat();
        assert!(data::sorted_lines(&lines) == data::sorted_lines(&input));
    }
}

#[test]
fn nothing_is_lost_and_every_job_is_exact() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    // The peers are installed while this thread still has the machine's network.
    java::own_jobs();
    let site = Site::new();
    let hosts = Hosts::new(CLIENT + 1);
    let users = Users {
        operator: User::new("root", &site, &hosts),
        ann: User::new("ann", &site, &hosts),
        bob: User::new("bob", &site, &hosts),
        revoked: User::new("eve", &site, &hosts),
    };
    let input = &data::text(1, 1 << 20)[..1 << 20];
    let mut campaign = Campaign::start(&hosts, &site, &users, input, number("SEED", 1));
    let mut writers = [Writer::new(1), Writer::new(2).with_snapshots(&campaign.fs)];

    let harsh_rounds = number("ROUNDS", 25);
    let gentle_rounds = (harsh_rounds / 3).max(6);
    let parts: [(&str, u64, &[&[Kind]]); 2] = [
        ("harsh", harsh_rounds, &HARSH_ROUND),
        ("gentle", gentle_rounds, &GENTLE_ROUND),
    ];
    let mut growths = Vec::new();
    for (name, rounds, steps) in parts {
        let mut growth = Growth::default();
        for round in 0..rounds {
            campaign.run_round(steps, &mut writers);
            let usage = campaign.rack.usage();
            println!("{name} round {round}: {usage:?}");
            growth.record(usage);
        }
        growths.push(growth);
    }
    let tally = &campaign.tally;
    println!("{} faults. {tally:#?}", tally.faults.values().sum::<u32>());
    assert!(tally.acknowledged_changes > 0 && tally.jobs_under_faults > 0);
    assert!(tally.graphs > 0 && tally.java_jobs > 0);
    assert!(tally.preemptions > 0 && tally.refused_by_quota > 0);
    assert!(tally.refused_to_other_user > 0 && tally.refused_to_revoked_user > 0);
    for growth in growths {
        growth.check_that_it_levels_off();
    }
}
