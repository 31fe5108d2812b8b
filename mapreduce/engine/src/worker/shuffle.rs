//! A reducer's copy phase: pulling its part of each map's output from the TaskTrackers, as the maps finish.
//!
//! Everything goes into one local file. The kernel keeps that in memory as long as it has room, so the task
//! needs no budget for it, and thousands of map outputs take one file descriptor. Only large outputs that are on
//! this machine already are read where they lie.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sengi_base::settings::{COMPRESS_MAP_OUTPUT, PARALLEL_COPIES, SOCKET_TIMEOUT};
use sengi_base::{Context, Error, error, parallel};
use sengi_net::Stream;
use sengi_net::rpc::Connection;
use sengi_proto::jobs::{
    FetchFailureRequest, MapOutputsRequest, ShuffleHeader, ShuffleRequest, ShuffledRun,
};
use sengi_proto::{AttemptId, read_message, write_message};
use sengi_spec::SHUFFLE_OPENING;

use crate::formats::{BlockCodec, BlockReader};
use crate::reduce_task::Shuffle;
use crate::sort::{Run, locate_partition, scratch_file};
use crate::{Result, Task};
use sengi_spec::counters;

/// The pauses before a TaskTracker is asked again. After the last, its maps are reported and run again.
const RETRY_PAUSES: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_millis(100),
    Duration::from_millis(500),
];

/// A damaged length must not push later runs past the largest file that the disk allows.
const LONGEST_RUN: u64 = 1 << 40;

/// Each output that is read in place takes a descriptor, so a job with more maps copies them all.
const MOST_MAPS_IN_PLACE: u32 = 256;

pub struct Fetcher {
    pub jobtracker: Connection,
    pub reduce: AttemptId,
    pub maps: u32,
}

struct Landing<'a> {
    task: &'a Task,
    file: Arc<File>,
    end: AtomicU64,
    fetched: AtomicU64,
}

enum Fault {
    /// This node's, which fails the attempt.
    Here(Error),
    /// One map's output is missing or damaged, and the connection can go on.
    Output(Error),
    Connection(Error),
}

fn broken(error: std::io::Error) -> Fault {
    Fault::Connection(error.into())
}

impl Shuffle for Fetcher {
    fn maps(&self) -> u32 {
        self.maps
    }

    fn fetch(&mut self, task: &Task, scratch: &Path) -> Result<Vec<Vec<Run>>> {
        let file = Arc::new(scratch_file(scratch)?);
        let landing = Landing {
            task,
            file,
            end: AtomicU64::new(0),
            fetched: AtomicU64::new(0),
        };
        let (mut runs, mut skip) = (BTreeMap::<u32, Option<Vec<Run>>>::new(), 0);
        task.count(counters::FAILED_SHUFFLES, 0);
        while runs.len() < self.maps as usize {
            let news = self.jobtracker.call(MapOutputsRequest {
                job: self.reduce.job,
                skip,
            })?;
            task.keep_alive();
            skip = news.next;
            let mut by_tracker = BTreeMap::<String, Vec<AttemptId>>::new();
            for output in news.outputs {
                match output.address {
                    _ if runs.contains_key(&output.attempt.index) => {}
                    Some(address) => by_tracker.entry(address).or_default().push(output.attempt),
                    None => drop(runs.insert(output.attempt.index, None)),
                }
            }
            let mut requests: Vec<_> = by_tracker.into_iter().collect();
            fastrand::shuffle(&mut requests);
            let copies = task.setting(&PARALLEL_COPIES) as usize;
            for fetched in parallel::map(requests, copies, |(address, maps)| {
                self.fetch_from(&address, maps, &landing)
            }) {
                runs.extend(fetched?.into_iter().map(|(map, run)| (map, Some(run))));
            }
        }
        Ok(runs.into_values().flatten().collect())
    }
}

impl Fetcher {
    fn fetch_from(
        &self,
        address: &str,
        mut maps: Vec<AttemptId>,
        landing: &Landing,
    ) -> Result<Vec<(u32, Vec<Run>)>> {
        let (mut fetched, mut cause) = (Vec::new(), String::new());
        for pause in RETRY_PAUSES {
            std::thread::sleep(pause);
            let mut stream = self
                .request(address, &maps, landing.task, pause.is_zero())
                .map_err(Error::from);
            let mut failed = Vec::new();
            for map in maps {
                let copied = stream
                    .as_mut()
                    .map_err(|error| Fault::Connection(error.clone()))
                    .and_then(|it| landing.take(it));
                match copied {
                    Ok(run) => {
                        fetched.push((map.index, run));
                        continue;
                    }
                    Err(Fault::Here(error)) => return Err(error.into()),
                    Err(Fault::Output(error)) => cause = error.to_string(),
                    Err(Fault::Connection(error)) => {
                        (cause, stream) = (error.to_string(), Err(error))
                    }
                }
                failed.push(map);
            }
            maps = failed;
            if maps.is_empty() {
                return Ok(fetched);
            }
            landing.task.count(counters::FAILED_SHUFFLES, 1);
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

    /// Only a first try takes paths, since they are of no use across containers that share an address.
    fn request(
        &self,
        address: &str,
        maps: &[AttemptId],
        task: &Task,
        is_first: bool,
    ) -> std::io::Result<BufReader<Stream>> {
        let (mut stream, mut request) = (
            Stream::connect(address, task.setting(&SOCKET_TIMEOUT))?,
            SHUFFLE_OPENING.to_vec(),
        );
        let token = self
            .jobtracker
            .token()
            .map(|token| token.reveal().to_owned());
        let can_stay = self.maps <= MOST_MAPS_IN_PLACE && !task.setting(&COMPRESS_MAP_OUTPUT);
        let (partition, takes_paths) = (
            self.reduce.index,
            Some(is_first && can_stay && stream.is_within_host()),
        );
        write_message(
            &mut request,
            &ShuffleRequest {
                partition,
                maps: maps.to_vec(),
                token,
                takes_paths,
            },
        )?;
        stream.write_all(&request)?;
        Ok(BufReader::with_capacity(128 << 10, stream))
    }
}

impl Landing<'_> {
    fn take(&self, stream: &mut BufReader<Stream>) -> Result<Vec<Run>, Fault> {
        let ShuffleHeader { runs, error, path } = read_message(stream, 64 << 10).map_err(broken)?;
        if let Some(error) = error {
            return Err(Fault::Output(Error::other(error)));
        }
        // Each is read even after a damaged one, so that the connection can go on.
        let landed: Vec<_> = runs
            .into_iter()
            .map(|run| self.copy_run(stream, run))
            .collect();
        let runs = match path {
            Some(path) => self.open_in_place(&path).map_err(Fault::Output)?,
            None => landed.into_iter().collect::<Result<_, _>>()?,
        };
        self.task
            .reach(self.fetched.fetch_add(1, Ordering::Relaxed) + 1);
        Ok(runs)
    }

    /// Damage is looked for now, while it still counts against the map and not against this attempt.
    fn open_in_place(&self, path: &str) -> Result<Vec<Run>, Error> {
        let runs = locate_partition(File::open(path).context(path)?.into(), 0, self.task.index())?;
        runs.iter()
            .try_for_each(|run| run.verify(self.task))
            .map(|()| runs)
    }

    fn copy_run(
        &self,
        stream: &mut BufReader<Stream>,
        ShuffledRun { length, checksum }: ShuffledRun,
    ) -> Result<Run, Fault> {
        let mut sent = stream.take(length);
        let landed = match self.task.setting(&COMPRESS_MAP_OUTPUT) {
            true => self.land_compressed(&mut sent),
            false => self.land(&mut sent, length),
        };
        // If the rest still arrives, it was the output that was at fault and not the connection.
        std::io::copy(&mut sent, &mut std::io::sink()).map_err(broken)?;
        let run = landed?;
        if run.checksum != checksum {
            return Err(Fault::Output(error!(
                Damaged,
                "the map's output fails its checksum"
            )));
        }
        Ok(run)
    }

    fn land_compressed(&self, sent: &mut impl BufRead) -> Result<Run, Fault> {
        let mut length = [0; 8];
        sent.read_exact(&mut length)
            .map_err(|error| Fault::Output(error.into()))?;
        match u64::from_le_bytes(length) {
            length @ ..LONGEST_RUN => {
                self.land(&mut BlockReader::new(BlockCodec::Lz4, sent), length)
            }
            _ => Err(Fault::Output(error!(
                Damaged,
                "the map's output starts with a senseless length"
            ))),
        }
    }

    fn land(&self, plain: &mut impl BufRead, length: u64) -> Result<Run, Fault> {
        let (start, mut copied, mut hasher) = (
            self.end.fetch_add(length, Ordering::Relaxed),
            0,
            crc32fast::Hasher::new(),
        );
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
                .map_err(Fault::Here)?;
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
