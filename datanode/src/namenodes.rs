//! Keeping a stream open to each NameNode, as masters come and go.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use sengi_base::Result;
use sengi_proto::datanode::Orders;
use sengi_proto::fs;
use sengi_server::worker::keep_registered;
use tokio::sync::watch;

use crate::heartbeat::BlockReporter;
use crate::node::DataNode;

/// The addresses to report to. They start as the node was told, and then follow the NameNodes' word.
pub struct NameNodes(watch::Sender<BTreeSet<String>>);

impl NameNodes {
    pub fn new(addresses: Vec<String>) -> Self {
        Self(watch::Sender::new(addresses.into_iter().collect()))
    }

    /// Takes in the list in a message from this address.
    pub fn learn(&self, source: &str, message: &Orders) {
        let is_active = message.term.is_some();
        self.0.send_if_modified(|known| {
            let before = known.clone();
            match &message.masters[..] {
                [] => {}
                // The only master may be behind a published port, under another address than its own.
                [_] if is_active => *known = BTreeSet::from([source.to_owned()]),
                masters if is_active => *known = masters.iter().cloned().collect(),
                // A standby's list may be out of date.
                masters => {
                    known.remove(source);
                    known.extend(masters.iter().cloned());
                }
            }
            *known != before
        });
    }
}

pub async fn report_for_ever(node: Arc<DataNode>, info: fs::Node) -> Result<()> {
    let mut wanted = node.namenodes.0.subscribe();
    let mut handles = HashMap::<String, AbortHandle>::new();
    let mut streams = FuturesUnordered::new();
    loop {
        let addresses = wanted.borrow_and_update().clone();
        for (_, handle) in handles.extract_if(|address, _| !addresses.contains(address)) {
            handle.abort();
        }
        for address in addresses {
            if let Entry::Vacant(place) = handles.entry(address) {
                let reporter = BlockReporter::new(node.clone(), info.clone(), place.key());
                let (stream, handle) = abortable(async move { keep_registered(&reporter).await });
                streams.push(stream);
                place.insert(handle);
            }
        }
        tokio::select! {
            _ = wanted.changed() => {}
            Some(ended) = streams.next() => {
                // One that was aborted has no outcome.
                if let Ok(outcome) = ended {
                    outcome?;
                }
            }
        }
    }
}
