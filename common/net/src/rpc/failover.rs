//! Finding the active one among a cluster's NameNodes.
//!
//! A client may be given any of their addresses, or a list. Where there are several, each answer
//! names them all, the active one first, so a client learns of the others with its first call.
//!
//! | The NameNode that is called           | The client                                        |
//! |---------------------------------------|---------------------------------------------------|
//! | Answers, or refuses the request       | Stays with it                                     |
//! | Is a standby, or cannot be reached    | Tries the next at once, under the same call id    |
//! | Is silent for half a second           | Asks the others to say when one of them is active |
//!
//! A standby refuses only callers that say that they can fail over. It forwards the calls of any
//! other, such as a program built with sengi 0.1.0.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::{Error, Result, fail, text};
use tokio::runtime::Handle;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use super::batch::Batcher;

/// On a request: the caller can fail over.
pub const FAILS_OVER_KEY: &str = "sengi-fails-over";
/// On an answer: the masters' addresses, with commas between them.
pub const MASTERS_KEY: &str = "sengi-masters";
/// On a refusal: it comes from a NameNode that is not active.
pub const STANDBY_KEY: &str = "sengi-standby";
/// Its values: the standby takes another for active, or knows of none.
pub const REDIRECT: &str = "redirect";
pub const OUTAGE: &str = "outage";

pub(super) const CONNECT_LIMIT: Duration = Duration::from_millis(1500);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEP_ALIVE_LIMIT: Duration = Duration::from_secs(30);

/// One daemon. It is connected to on first use, and again when need be.
#[derive(Clone)]
pub(super) struct Target {
    pub address: String,
    pub channel: Channel,
    pub batcher: Arc<Batcher>,
}

struct Known {
    current: Target,
    /// In the order in which to try them.
    all: Vec<Target>,
    /// The list as a NameNode last gave it.
    announced: String,
    /// Why none is active, as a standby has said during a try that is under way.
    trouble: Option<Error>,
}

/// The daemons that a connection and its clones may turn to. Only NameNodes come in numbers.
pub(super) struct Targets {
    runtime: Handle,
    tls: Option<ClientTlsConfig>,
    known: Mutex<Known>,
}

impl Targets {
    pub fn new(runtime: &Handle, addresses: &str, tls: Option<ClientTlsConfig>) -> Result<Self> {
        let mut all = Vec::new();
        for address in addresses.split(',') {
            all.push(dial(runtime, address.trim(), tls.as_ref())?);
        }
        let known = Known {
            current: all[0].clone(),
            all,
            announced: String::new(),
            trouble: None,
        };
        Ok(Self {
            runtime: runtime.clone(),
            tls,
            known: Mutex::new(known),
        })
    }

    pub fn current(&self) -> Target {
        self.known.lock().current.clone()
    }

    pub fn all_but(&self, addresses: &[String]) -> Vec<Target> {
        let known = self.known.lock();
        let others = known
            .all
            .iter()
            .filter(|target| !addresses.contains(&target.address));
        others.cloned().collect()
    }

    pub fn note_answer(&self, target: &Target, headers: &MetadataMap) {
        let mut known = self.known.lock();
        if known.current.address != target.address {
            known.current = target.clone();
        }
        self.learn(&mut known, headers);
    }

    /// A standby may be behind, or removed, so no address is forgotten on its word.
    pub fn note_refusal(&self, error: Error, headers: &MetadataMap) {
        let mut known = self.known.lock();
        if known.trouble.is_none() || !is_redirect(headers) {
            known.trouble = Some(error);
        }
        let earlier = known.all.clone();
        self.learn(&mut known, headers);
        for target in earlier {
            if !known.all.iter().any(|it| it.address == target.address) {
                known.all.push(target);
                known.announced.clear();
            }
        }
    }

    pub fn take_trouble(&self) -> Option<Error> {
        self.known.lock().trouble.take()
    }

    fn learn(&self, known: &mut Known, headers: &MetadataMap) {
        let Some(Ok(announced)) = headers.get(MASTERS_KEY).map(|value| value.to_str()) else {
            return;
        };
        if announced == known.announced {
            return;
        }
        let earlier = std::mem::take(&mut known.all);
        for address in announced.split(',') {
            match earlier.iter().find(|target| target.address == address) {
                Some(target) => known.all.push(target.clone()),
                None => known
                    .all
                    .extend(dial(&self.runtime, address, self.tls.as_ref())),
            }
        }
        known.announced = announced.to_owned();
    }
}

/// Such a refusal says least about why a call has failed everywhere.
pub(super) fn is_redirect(headers: &MetadataMap) -> bool {
    headers
        .get(STANDBY_KEY)
        .is_some_and(|kind| kind == REDIRECT)
}

fn dial(runtime: &Handle, address: &str, tls: Option<&ClientTlsConfig>) -> Result<Target> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let mut endpoint = parse_endpoint(scheme, address)?;
    if let Some(tls) = tls {
        let tls = tls.clone().domain_name(text::host_of(address));
        endpoint = endpoint.tls_config(tls).map_err(Error::other)?;
    }
    let _context = runtime.enter();
    let channel = endpoint
        .connect_timeout(CONNECT_LIMIT)
        .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_LIMIT)
        .connect_lazy();
    Ok(Target {
        address: address.to_owned(),
        batcher: Arc::new(Batcher::new(runtime.clone(), channel.clone())),
        channel,
    })
}

fn parse_endpoint(scheme: &str, address: &str) -> Result<Endpoint> {
    if let Ok(endpoint) = Endpoint::from_shared(format!("{scheme}://{address}"))
        && endpoint.uri().port().is_some()
        && endpoint.uri().path() == "/"
    {
        return Ok(endpoint);
    }
    fail!(
        InvalidInput,
        "{address:?} is not an address of the form HOST:PORT"
    )
}
