//! The shuffle, from the reducer's side: it pulls its partition of each map's output from the
//! TaskTrackers, as the maps finish.
//!
//! ```text
//! reducer                             JobTracker            TaskTracker
//!   |-- which maps have finished? ------->|                      |
//!   |<- their attempts and addresses -----|                      |
//!   |-- my partition of these attempts ------------------------->|
//!   |<- for each: a header, then its runs -----------------------|
//!   |-- these cannot be fetched --------->| runs them again      |
//! ```
//!
//! The reducer keeps asking for the maps that have finished since its last call, until it has an
//! output of each. It opens one connection to each TaskTracker for all the maps there, and
//! `mapreduce.reduce.shuffle.parallelcopies` of those at once. A header gives the length and
//! checksum of each run that follows, or an error, or the path of a large output on the reducer's
//! own machine, which is then read where it lies.
//!
//! Checksums are compared during the copy, while damage still counts against the map and not
//! against this attempt. What fails is tried three times and then reported. The JobTracker runs
//! such a map again, and announces its new attempt like any other. An output that has been fetched
//! stays, even if its map runs again for another reducer.
//!
//! Everything goes into one local file. The kernel keeps that in memory as long as it has room, so
//! the task needs no budget for it, and thousands of map outputs take one file descriptor.
//!
//! Left out: Hadoop's shuffle buffer, its merges and combining during the copy, and HTTP. A failed
//! reducer keeps nothing, and its next attempt fetches all again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sengi_base::settings::{COMPRESS_MAP_OUTPUT, PARALLEL_COPIES, SOCKET_TIMEOUT};
use sengi_base::{Context, Error, error, parallel};
use sengi_dfs::JobTracker;
use sengi_net::Stream;
use sengi_proto::jobs::{
    Assignment, FetchFailureRequest, MapOutputsRequest, ShuffleHeader, ShuffleRequest, ShuffledRun,
};
use sengi_proto::{AttemptId, read_message, write_message};
use sengi_spec::{SHUFFLE_OPENING, counters};

use crate::formats::{BlockCodec, BlockReader};
use crate::reduce_task::Shuffle;
use crate::sort::{Run, locate_partition, scratch_file};
use crate::{Result, Task};

/// The pauses before a TaskTracker is asked again. After the last, its maps are reported and run
/// again.
const RETRY_PAUSES: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_millis(100),
    Duration::from_millis(500),
];

/// A damaged length must not push later runs past the largest file that the disk allows.
const LONGEST_RUN: u64 = 1 << 40;

/// Each output that is read in place takes a descriptor, so a job with more maps copies them all.
const MOST_MAPS_IN_PLACE: u32 = 256;

const HEADER_LIMIT: usize = 64 << 10;

pub struct Fetcher {
    jobtracker: JobTracker,
    reduce: AttemptId,
    maps: u32,
}

/// The local file that all of a reducer's threads copy into.
struct Copies<'a> {
    task: &'a Task,
    file: Arc<File>,
    /// Where the next run goes. A thread reserves a run's whole length before it copies.
    end: AtomicU64,
    fetched_maps: AtomicU64,
}

/// Why a map's output could not be fetched.
enum Fault {
    /// This node is at fault, which fails the attempt.
    Local(Error),
    /// One map's output is missing or damaged, and the connection can go on.
    Output(Error),
    Connection(Error),
}

fn broken(error: io::Error) -> Fault {
    Fault::Connection(error.into())
}

impl Shuffle for Fetcher {
    fn maps(&self) -> u32 {
        self.maps
    }

    fn fetch(&mut self, task: &Task, scratch: &Path) -> Result<Vec<Vec<Run>>> {
        let copies = Copies {
            task,
            file: Arc::new(scratch_file(scratch)?),
            end: AtomicU64::new(0),
            fetched_maps: AtomicU64::new(0),
        };
        // By the map's index. A map that the JobTracker has given up on has no address, and no
        // runs.
        let mut runs = BTreeMap::<u32, Option<Vec<Run>>>::new();
        let mut skip = 0;
        let mut run = None;
        task.count(counters::FAILED_SHUFFLES, 0);
        while runs.len() < self.maps as usize {
            let finished = self.jobtracker.call(MapOutputsRequest {
                job: self.reduce.job,
                skip,
                run,
            })?;
            task.keep_alive();
            skip = finished.next;
            run = finished.run;
            let mut by_tracker = BTreeMap::<String, Vec<AttemptId>>::new();
            for output in finished.outputs {
                if runs.contains_key(&output.attempt.index) {
                    continue;
                }
                if let Some(address) = output.address {
                    by_tracker.entry(address).or_default().push(output.attempt);
                } else {
                    runs.insert(output.attempt.index, None);
                }
            }
            // In a random order, so that the reducers do not all start on one TaskTracker.
            let mut requests: Vec<_> = by_tracker.into_iter().collect();
            fastrand::shuffle(&mut requests);
            let threads = task.setting(&PARALLEL_COPIES) as usize;
            let outcomes = parallel::map(requests, threads, |(address, maps)| {
                self.fetch_from(&address, maps, &copies)
            });
            for fetched in outcomes {
                for (map, its_runs) in fetched? {
                    runs.insert(map, Some(its_runs));
                }
            }
        }
        Ok(runs.into_values().flatten().collect())
    }
}

impl Fetcher {
    pub fn new(task: &Task, assignment: &Assignment) -> Result<Self> {
        Ok(Self {
            jobtracker: JobTracker::at(task.own_fs(), &assignment.jobtracker)?,
            reduce: task.attempt(),
            maps: task.spec().maps,
        })
    }

    /// Returns the runs of each map that could be fetched, by its index, and reports the other
    /// maps.
    fn fetch_from(
        &self,
        address: &str,
        mut maps: Vec<AttemptId>,
        copies: &Copies,
    ) -> Result<Vec<(u32, Vec<Run>)>> {
        let mut fetched = Vec::new();
        let mut cause = String::new();
        for pause in RETRY_PAUSES {
            std::thread::sleep(pause);
            let mut stream = self
                .request(address, &maps, copies.task, pause.is_zero())
                .map_err(Error::from);
            let mut failed = Vec::new();
            for map in maps {
                let copied = match &mut stream {
                    Ok(stream) => copies.receive(stream),
                    Err(error) => Err(Fault::Connection(error.clone())),
                };
                match copied {
                    Ok(runs) => fetched.push((map.index, runs)),
                    Err(Fault::Local(error)) => return Err(error.into()),
                    Err(Fault::Output(error)) => {
                        cause = error.to_string();
                        failed.push(map);
                    }
                    Err(Fault::Connection(error)) => {
                        cause = error.to_string();
                        stream = Err(error);
                        failed.push(map);
                    }
                }
            }
            maps = failed;
            if maps.is_empty() {
                return Ok(fetched);
            }
            copies.task.count(counters::FAILED_SHUFFLES, 1);
        }
        tracing::warn!(
            "cannot fetch {} map outputs from {address}: {cause}",
            maps.len()
        );
        self.jobtracker.call(FetchFailureRequest {
            reduce: self.reduce,
            maps,
            cause,
        })?;
        Ok(fetched)
    }

    /// Only a first try takes paths, since they are of no use across containers that share an
    /// address.
    fn request(
        &self,
        address: &str,
        maps: &[AttemptId],
        task: &Task,
        is_first: bool,
    ) -> io::Result<BufReader<Stream>> {
        let jobtracker = self.jobtracker.connection();
        let credentials = jobtracker.credentials();
        let mut stream = Stream::connect(address, credentials, task.setting(&SOCKET_TIMEOUT))?;
        let can_read_in_place =
            self.maps <= MOST_MAPS_IN_PLACE && !task.setting(&COMPRESS_MAP_OUTPUT);
        let request = ShuffleRequest {
            partition: self.reduce.index,
            maps: maps.to_vec(),
            token: credentials.token().map(|token| token.reveal().to_owned()),
            takes_paths: Some(is_first && can_read_in_place && stream.is_within_host()),
        };
        let mut bytes = SHUFFLE_OPENING.to_vec();
        write_message(&mut bytes, &request)?;
        stream.write_all(&bytes)?;
        Ok(BufReader::with_capacity(128 << 10, stream))
    }
}

impl Copies<'_> {
    /// Reads the answer for one map.
    fn receive(&self, stream: &mut BufReader<Stream>) -> Result<Vec<Run>, Fault> {
        let ShuffleHeader { runs, error, path } =
            read_message(stream, HEADER_LIMIT).map_err(broken)?;
        if let Some(error) = error {
            return Err(Fault::Output(Error::other(error)));
        }
        // Each is read even after a damaged one, so that the connection can go on.
        let copied: Vec<_> = runs
            .into_iter()
            .map(|run| self.copy_run(stream, run))
            .collect();
        let runs = match path {
            Some(path) => self.open_in_place(&path).map_err(Fault::Output)?,
            None => copied.into_iter().collect::<Result<_, _>>()?,
        };
        self.task
            .reach(self.fetched_maps.fetch_add(1, Ordering::Relaxed) + 1);
        Ok(runs)
    }

    /// Damage is looked for now, while it still counts against the map and not against this
    /// attempt.
    fn open_in_place(&self, path: &str) -> Result<Vec<Run>, Error> {
        let file = File::open(path).context(path)?;
        let runs = locate_partition(file.into(), 0, self.task.index())?;
        for run in &runs {
            run.verify(self.task)?;
        }
        Ok(runs)
    }

    fn copy_run(
        &self,
        stream: &mut BufReader<Stream>,
        ShuffledRun { length, checksum }: ShuffledRun,
    ) -> Result<Run, Fault> {
        let mut sent = stream.take(length);
        let copied = if self.task.setting(&COMPRESS_MAP_OUTPUT) {
            self.append_compressed(&mut sent)
        } else {
            self.append(&mut sent, length)
        };
        // If the rest still arrives, it was the output that was at fault and not the connection.
        io::copy(&mut sent, &mut io::sink()).map_err(broken)?;
        let run = copied?;
        if run.checksum != checksum {
            return Err(Fault::Output(error!(
                Damaged,
                "the map's output fails its checksum"
            )));
        }
        Ok(run)
    }

    fn append_compressed(&self, sent: &mut impl BufRead) -> Result<Run, Fault> {
        let mut length = [0; 8];
        sent.read_exact(&mut length)
            .map_err(|error| Fault::Output(error.into()))?;
        let length = u64::from_le_bytes(length);
        if length >= LONGEST_RUN {
            return Err(Fault::Output(error!(
                Damaged,
                "the map's output starts with a senseless length"
            )));
        }
        self.append(&mut BlockReader::new(BlockCodec::Lz4, sent), length)
    }

    fn append(&self, plain: &mut impl BufRead, length: u64) -> Result<Run, Fault> {
        let start = self.end.fetch_add(length, Ordering::Relaxed);
        let mut copied = 0;
        let mut hasher = crc32fast::Hasher::new();
        while copied < length {
            let buffered = plain
                .fill_buf()
                .map_err(|error| Fault::Output(error.into()))?;
            let part = &buffered[..(buffered.len() as u64).min(length - copied) as usize];
            if part.is_empty() {
                return Err(Fault::Output(error!(
                    Damaged,
                    "the map's output ends too early"
                )));
            }
            hasher.update(part);
            self.file
                .write_all_at(part, start + copied)
                .context("the task's local disk")
                .map_err(Fault::Local)?;
            let size = part.len();
            plain.consume(size);
            copied += size as u64;
            self.task.keep_alive();
        }
        Ok(Run {
            file: self.file.clone(),
            start,
            length,
            checksum: hasher.finalize(),
        })
    }
}
