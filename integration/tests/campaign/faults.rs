//! The faults, and undoing them.

use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use sengi_integration::hosts::Hosts;
use sengi_integration::{Run, data, wait_until};

use crate::rack::{CLIENT, DESCRIPTORS, Daemon, MASTERS, Rack, SERVERS, daemons_of, port_of};
use crate::user::User;

/// In seconds. The largest are past a block token's life, and past the age at which staged jobs count as abandoned.
const CLOCK_JUMPS: [i64; 6] = [-86_400, -7200, -90, 90, 7200, 86_400];
/// A clock that has been put right is still off by up to this many seconds.
const CLOCK_SKEW: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    PowerCut,
    Kill,
    FullDisk,
    Pause,
    Partition,
    FlippedBit,
    /// All daemons are killed, and start in any order, far apart.
    LateStart,
    /// A master is lost with its disk, while the others are sound.
    WipedMaster,
    /// More idle connections than the daemon has descriptors.
    Crowd,
    /// A host's time of day jumps, and then jumps back.
    ClockJump,
}

pub enum Undo {
    Nothing,
    Restore(Vec<usize>),
    Delete(PathBuf),
    Resume(Daemon),
    Reconnect,
    StartInTurn,
    Rejoin,
    HangUp(Vec<TcpStream>),
    ResetClock(usize),
}

pub struct Injector<'a> {
    pub hosts: &'a Hosts,
    pub operator: &'a User<'a>,
    pub random: fastrand::Rng,
    /// Those of the jobs' input, which nobody changes.
    pub blocks: Vec<u64>,
    pub flips: u64,
}

impl Injector<'_> {
    pub fn inject(&mut self, rack: &mut Rack, kind: Kind, host: usize) -> Undo {
        let daemon = daemons_of(host)[self.random.usize(..2)];
        match kind {
            Kind::PowerCut => {
                let victims: Vec<usize> = if self.random.bool() {
                    (0..SERVERS).collect()
                } else {
                    vec![host]
                };
                sengi_base::parallel::map(
                    victims.iter().map(|&host| &rack.disks[host]).collect(),
                    SERVERS,
                    |disk| disk.cut(),
                );
                victims
                    .iter()
                    .flat_map(|&host| daemons_of(host))
                    .for_each(|daemon| rack.kill(daemon));
                return Undo::Restore(victims);
            }
            Kind::Kill => rack.kill(daemon),
            Kind::FullDisk => return Undo::Delete(rack.disks[host].fill()),
            Kind::Pause => {
                rack.signal(daemon, Signal::STOP);
                return Undo::Resume(daemon);
            }
            // It may cut only some links, and only what comes in.
            Kind::Partition => {
                let spared = self.random.usize(..2 * SERVERS);
                self.hosts.drop_from(
                    host,
                    &(0..=CLIENT)
                        .filter(|&other| other != host && other != spared)
                        .collect::<Vec<_>>(),
                );
                return Undo::Reconnect;
            }
            Kind::LateStart => {
                (0..SERVERS)
                    .flat_map(daemons_of)
                    .for_each(|daemon| rack.kill(daemon));
                return Undo::StartInTurn;
            }
            Kind::WipedMaster => {
                self.wait_for_all_masters();
                rack.wipe(host % MASTERS);
                return Undo::Rejoin;
            }
            Kind::Crowd => {
                let address = format!("{}:{}", Hosts::ip(host), port_of(daemon))
                    .parse()
                    .unwrap();
                let crowd = (0..DESCRIPTORS + 50).map_while(|_| {
                    TcpStream::connect_timeout(&address, Duration::from_secs(2)).ok()
                });
                return Undo::HangUp(crowd.collect());
            }
            Kind::ClockJump => {
                rack.site
                    .set_clock(host, self.random.choice(CLOCK_JUMPS).unwrap());
                return Undo::ResetClock(host);
            }
            Kind::FlippedBit => {
                self.random.shuffle(&mut self.blocks);
                let holders = || (host..SERVERS).chain(MASTERS..host);
                let file = self
                    .blocks
                    .iter()
                    .find_map(|&block| holders().find_map(|host| rack.replica_file(host, block)))
                    .unwrap();
                // Each in another chunk, so that the replicas together always hold every byte.
                self.flips += 1;
                data::flip_a_bit(&file, self.flips % 128 * 512);
            }
        }
        Undo::Nothing
    }

    fn wait_for_all_masters(&self) {
        wait_until("all masters vote and answer", || {
            let list = self.operator.sengi("admin masters list").outcome();
            list.text().matches("standby").count() == MASTERS - 1
        });
    }

    pub fn undo(&mut self, rack: &mut Rack, undo: Undo) {
        match undo {
            Undo::Nothing => {}
            Undo::Restore(victims) => victims
                .into_iter()
                .for_each(|host| rack.disks[host].restore()),
            // Unless its removal is synced, the next power cut brings it back.
            Undo::Delete(filler) => {
                std::fs::remove_file(&filler).unwrap();
                sengi_base::durable::sync_folder(filler.parent().unwrap()).unwrap();
            }
            Undo::StartInTurn => {
                let mut daemons: Vec<Daemon> = (0..SERVERS).flat_map(daemons_of).collect();
                self.random.shuffle(&mut daemons);
                for daemon in daemons {
                    rack.start_one(self.hosts, daemon);
                    // Some gaps are longer than a node's timeout.
                    std::thread::sleep(Duration::from_millis(
                        [0, 0, 0, 100, 1900][self.random.usize(..5)],
                    ));
                }
            }
            Undo::Rejoin => {
                rack.start(self.hosts);
                self.wait_for_all_masters();
            }
            Undo::ResetClock(host) => rack
                .site
                .set_clock(host, self.random.i64(-CLOCK_SKEW..=CLOCK_SKEW)),
            Undo::HangUp(crowd) => drop(crowd),
            Undo::Resume(daemon) => rack.signal(daemon, Signal::CONT),
            Undo::Reconnect => (0..SERVERS).for_each(|host| self.hosts.drop_from(host, &[])),
        }
    }
}
