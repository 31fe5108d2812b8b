//! Serving map outputs to reducers, many to a request, straight from their files.
//!
//! A reducer sends its partition's number and a list of maps. For each map in turn it gets a
//! header, which holds one of three things:
//!
//! - the lengths and checksums of the partition's sorted runs, whose bytes then follow;
//! - the path of the output, if the reducer can read it in place and a run is large;
//! - an error, which concerns that map alone.
//!
//! The checksums are left for the reducer to verify.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;

use sengi_base::{Result, fail};
use sengi_engine::locate_partition;
use sengi_net::Stream;
use sengi_net::rpc::MESSAGE_LIMIT;
use sengi_net::security::{Scope, Token};
use sengi_proto::jobs::{ShuffleHeader, ShuffleRequest, ShuffledRun};
use sengi_proto::{AttemptId, read_message, write_message};
use sengi_server::{audit, metrics};
use sengi_spec::{CHANNEL_OPENING, SHUFFLE_OPENING};

use crate::channels;
use crate::jobs::Jobs;
use crate::node::Node;
use crate::sandbox::Account;

const ROUTE: &str = "shuffle";
/// A smaller part of an output is quicker to send than to open.
const LEAST_IN_PLACE: u64 = 1 << 20;

pub fn server(node: Arc<Node>, jobs: Arc<Jobs>) -> impl Fn(Stream, IpAddr) {
    let counter = metrics::route_counter(ROUTE);
    move |mut stream, peer| {
        counter.inc();
        if let Err(error) = serve_request(&node, &jobs, &mut stream, peer) {
            tracing::debug!("a shuffle ended: {error}");
        }
    }
}

fn serve_request(node: &Node, jobs: &Jobs, stream: &mut Stream, peer: IpAddr) -> Result<()> {
    let mut opening = [0; SHUFFLE_OPENING.len()];
    stream.read_exact(&mut opening)?;
    if opening == CHANNEL_OPENING {
        return channels::connect(node, jobs, stream, peer);
    }
    if opening != SHUFFLE_OPENING {
        fail!(
            Unsupported,
            "the reducer speaks another version of the protocol"
        );
    }
    let request: ShuffleRequest = read_message(stream, MESSAGE_LIMIT / 16)?;
    let token = node
        .security
        .verify(request.token.as_ref().map(String::as_bytes));
    for &map in &request.maps {
        let located = open_output(node, jobs, &token, map, peer)
            .and_then(|file| locate_partition(file.into(), 0, request.partition));
        let mut header = ShuffleHeader::default();
        let runs = match located {
            Ok(runs) => runs,
            Err(error) => {
                header.error = Some(error.to_string());
                write_message(stream, &header)?;
                continue;
            }
        };
        let is_large = runs.iter().any(|run| run.length >= LEAST_IN_PLACE);
        if is_large && can_read_in_place(jobs, &request, map) {
            let path = node.folders.map_output(map);
            header.path = Some(path.to_string_lossy().into_owned());
            write_message(stream, &header)?;
            continue;
        }
        header.runs = runs
            .iter()
            .map(|run| ShuffledRun {
                length: run.length,
                checksum: run.checksum,
            })
            .collect();
        write_message(stream, &header)?;
        for run in &runs {
            stream.send_file(&run.file, run.start, run.length)?;
        }
    }
    Ok(())
}

/// Under another TaskTracker of this host, the same user's reducer has another account.
fn can_read_in_place(jobs: &Jobs, request: &ShuffleRequest, map: AttemptId) -> bool {
    let Ok(job) = jobs.get(map.job) else {
        return false;
    };
    let is_open = matches!(job.account(), Some(Account::Same));
    request.takes_paths() && (is_open || job.runs_reducer(request.partition))
}

/// In a secure cluster, the request's token must be one for the map's job.
fn open_output(
    node: &Node,
    jobs: &Jobs,
    verified: &Result<Option<Token>>,
    map: AttemptId,
    peer: IpAddr,
) -> Result<File> {
    let admission = match verified {
        Ok(None) => Ok(()),
        Ok(Some(token)) => token.claims().require(Scope::job(map.job)),
        Err(error) => Err(error.clone()),
    };
    if let Err(error) = admission {
        audit::refusal(Some(peer), ROUTE, &error);
        return Err(error);
    }
    jobs.account_of(map.job)?
        .open_its_file(&node.folders.map_output(map))
}
