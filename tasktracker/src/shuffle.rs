//! Serving map outputs to reducers, many to a request, straight from their files.

use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;

use sengi_base::{Result, fail};
use sengi_engine::locate_partition;
use sengi_net::Stream;
use sengi_net::rpc::MESSAGE_LIMIT;
use sengi_net::security::{self, Scope};
use sengi_proto::jobs::{ShuffleHeader, ShuffleRequest, ShuffledRun};
use sengi_proto::{read_message, write_message};
use sengi_server::{audit, monitoring};
use sengi_spec::SHUFFLE_OPENING;

use crate::TaskTracker;

const ROUTE: &str = "shuffle";
/// A smaller part of an output is quicker to send than to open.
const LEAST_IN_PLACE: u64 = 1 << 20;

pub fn server(tracker: Arc<TaskTracker>) -> impl Fn(Stream, IpAddr) {
    let counter = monitoring::route_counter(ROUTE);
    move |mut stream, peer| {
        counter.increment(1);
        if let Err(error) = serve_request(&tracker, &mut stream, peer) {
            tracing::debug!("a shuffle ended: {error}");
        }
    }
}

fn serve_request(tracker: &TaskTracker, stream: &mut Stream, peer: IpAddr) -> Result<()> {
    let mut opening = [0; SHUFFLE_OPENING.len()];
    stream.read_exact(&mut opening)?;
    if opening != SHUFFLE_OPENING {
        fail!(
            Unsupported,
            "the reducer speaks another version of the protocol"
        );
    }
    let ShuffleRequest {
        partition,
        maps,
        token,
        takes_paths,
    } = read_message(stream, MESSAGE_LIMIT / 16)?;
    for map in maps {
        let admitted = security::require(token.as_ref().map(String::as_bytes), Scope::job(map.job));
        let path = tracker.folders.map_output(map);
        let file = admitted
            .inspect_err(|error| audit::refusal(Some(peer), ROUTE, error))
            .and_then(|()| tracker.account.open_its_file(&path));
        match file.and_then(|file| locate_partition(file.into(), 0, partition)) {
            Ok(runs)
                if takes_paths == Some(true)
                    && runs.iter().any(|run| run.length >= LEAST_IN_PLACE) =>
            {
                let path = Some(path.to_string_lossy().into_owned());
                write_message(
                    stream,
                    &ShuffleHeader {
                        path,
                        ..Default::default()
                    },
                )?
            }
            Ok(runs) => {
                let described = runs.iter().map(|run| ShuffledRun {
                    length: run.length,
                    checksum: run.checksum,
                });
                write_message(
                    stream,
                    &ShuffleHeader {
                        runs: described.collect(),
                        ..Default::default()
                    },
                )?;
                runs.iter()
                    .try_for_each(|run| stream.send_file(&run.file, run.start, run.length))?;
            }
            Err(error) => write_message(
                stream,
                &ShuffleHeader {
                    error: Some(error.to_string()),
                    ..Default::default()
                },
            )?,
        }
    }
    Ok(())
}
