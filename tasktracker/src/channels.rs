//! Connections to a graph's workers, from its coordinator and from each other.
//!
//! A worker has no port and no certificate. So a caller dials the TaskTracker, names the worker's
//! attempt and shows the job's token. The TaskTracker then connects to the worker's local socket.
//! It hands a plain connection over and steps out of the way. One under TLS it relays.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown};
use std::os::unix::net::UnixStream;
use std::thread;

use sengi_base::{Result, linux};
use sengi_net::Stream;
use sengi_net::security::Scope;
use sengi_proto::jobs::ChannelRequest;
use sengi_proto::read_message;
use sengi_server::audit;
use sengi_spec::WORKER_SOCKET;

use crate::jobs::Jobs;
use crate::node::Node;

const ROUTE: &str = "channel";
const REQUEST_LIMIT: usize = 4 << 10;
const RELAY_BUFFER: usize = 64 << 10;

pub fn connect(node: &Node, jobs: &Jobs, stream: &mut Stream, peer: IpAddr) -> Result<()> {
    let ChannelRequest { worker, token } = read_message(stream, REQUEST_LIMIT)?;
    let token = token.as_ref().map(String::as_bytes);
    if let Err(error) = node.security.require(token, Scope::job(worker.job)) {
        audit::refusal(Some(peer), ROUTE, &error);
        return Err(error);
    }
    let path = node.folders.attempt(worker).join(WORKER_SOCKET);
    let local = jobs.account_of(worker.job)?.connect_to_its_socket(&path)?;
    // A channel may be quiet for long. It ends with the worker, or with its other end.
    stream.remove_timeout()?;
    // The caller says no more until the worker has greeted it, so nothing has been read ahead.
    let plain = stream.plain_socket();
    linux::send_descriptor(&local, plain)?;
    if plain.is_none() {
        relay(stream, &local);
    }
    Ok(())
}

/// Each protocol on a channel says where it ends, so the end of one direction is that of both.
fn relay(remote: &Stream, local: &UnixStream) {
    let close_both = || {
        remote.close();
        let _ = local.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        let outward = thread::Builder::new().spawn_scoped(scope, || {
            let _ = copy(local, remote.clone());
            close_both();
        });
        if outward.is_ok() {
            let _ = copy(remote.clone(), local);
        }
        close_both();
    });
}

fn copy(from: impl Read, mut to: impl Write) -> io::Result<u64> {
    io::copy(
        &mut io::BufReader::with_capacity(RELAY_BUFFER, from),
        &mut to,
    )
}
