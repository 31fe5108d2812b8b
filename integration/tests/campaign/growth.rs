//! Checks that what the daemons take of their hosts levels off.

/// The most that any daemon has, or any disk.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub memory_mib: u64,
    pub descriptors: u64,
    pub threads: u64,
    pub disk_mib: u64,
}

const LIMITS: Usage = Usage {
    memory_mib: 150,
    descriptors: 150,
    threads: 100,
    disk_mib: 150,
};

/// Rounds differ by about this much of each kind, with no growth.
const NOISE: u64 = 15;

impl Usage {
    fn by_kind(self) -> [(&'static str, u64); 4] {
        [
            ("memory", self.memory_mib),
            ("descriptors", self.descriptors),
            ("threads", self.threads),
            ("disk", self.disk_mib),
        ]
    }
}

/// The usage after each of a series of like rounds.
#[derive(Default)]
pub struct Growth(Vec<Usage>);

impl Growth {
    pub fn record(&mut self, usage: Usage) {
        for ((kind, used), (_, limit)) in usage.by_kind().into_iter().zip(LIMITS.by_kind()) {
            assert!(used <= limit, "{kind} is over its limit: {usage:?}");
        }
        self.0.push(usage);
    }

    /// Caches and the history fill in the first third. The last must then take no more than the second.
    pub fn check_that_it_levels_off(&self) {
        let third = self.0.len().div_ceil(3);
        let last = &self.0[self.0.len() - third..];
        let second = &self.0[self.0.len() / 3..][..third];
        for (position, (kind, _)) in LIMITS.by_kind().into_iter().enumerate() {
            let mean = |rounds: &[Usage]| {
                let values = rounds.iter().map(|usage| usage.by_kind()[position].1);
                values.sum::<u64>() / third.max(1) as u64
            };
            let (before, after) = (mean(second), mean(last));
            println!("{kind}: {before} in the second third, and {after} in the last");
            assert!(after <= before + NOISE, "{kind} grows");
        }
    }
}
