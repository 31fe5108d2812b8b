//! The last hour of space, traffic and slots.
//!
//! Each NameNode's process keeps its own, in memory. A standby does too, and so has it after a failover.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sengi_net::rpc::Connection;
use sengi_proto::NodeId;

use super::overview::{Compute, Overview};

pub const SPAN: Duration = Duration::from_secs(3600);
pub const INTERVAL: Duration = Duration::from_secs(10);
/// By then a new cluster's daemons have found each other.
const FIRST_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Instant,
    pub stored: u64,
    pub free: u64,
    /// In bytes a second, since the sample before.
    pub sent: u64,
    pub received: u64,
    pub used_slots: u64,
    pub slots: u64,
}

/// The oldest first.
#[derive(Default)]
pub struct History(Mutex<VecDeque<Sample>>);

impl History {
    /// Also starts the thread that fills it.
    pub fn start(namenode: Connection) -> Arc<Self> {
        let history = Arc::new(Self::default());
        let filled = history.clone();
        std::thread::spawn(move || filled.sample_for_ever(&namenode));
        history
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.0.lock().iter().copied().collect()
    }

    fn sample_for_ever(&self, namenode: &Connection) {
        let mut sampler = Sampler {
            time: Instant::now(),
            totals: HashMap::new(),
        };
        std::thread::sleep(FIRST_WAIT);
        loop {
            // Without an active NameNode, the charts have a gap.
            if let Ok(overview) = Overview::ask(namenode) {
                let sample = sampler.take(&overview);
                let mut samples = self.0.lock();
                samples.retain(|old| old.time.elapsed() < SPAN);
                samples.push_back(sample);
            }
            std::thread::sleep(INTERVAL);
        }
    }
}

/// What the last sample was made from.
struct Sampler {
    time: Instant,
    /// The bytes that each DataNode had sent and received.
    totals: HashMap<NodeId, (u64, u64)>,
}

impl Sampler {
    fn take(&mut self, overview: &Overview) -> Sample {
        let earlier = std::mem::take(&mut self.totals);
        let mut sent = 0.0;
        let mut received = 0.0;
        for node in overview.live_nodes() {
            let totals = (node.space.sent(), node.space.received());
            // The totals of a node that has restarted are lower than before.
            if let Some(&(sent_before, received_before)) = earlier.get(&node.node.id) {
                sent += totals.0.saturating_sub(sent_before) as f64;
                received += totals.1.saturating_sub(received_before) as f64;
            }
            self.totals.insert(node.node.id, totals);
        }
        let seconds = self.time.elapsed().as_secs_f64();
        self.time = Instant::now();
        let (_, stored, free) = overview.report.totals();
        let compute = overview.compute.as_ref().ok();
        Sample {
            time: self.time,
            stored,
            free,
            sent: (sent / seconds) as u64,
            received: (received / seconds) as u64,
            used_slots: compute.map_or(0, Compute::used_slots),
            slots: compute.map_or(0, Compute::slots),
        }
    }
}
