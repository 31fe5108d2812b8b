//! The loop that keeps a worker registered with its master, for DataNodes and TaskTrackers alike.
//!
//! ```text
//! worker                                   master
//!   |-- registration ----------------------->|
//!   |<-------------- the heartbeat interval -|
//!   |-- a full report ---------------------->|
//!   |-- changes at once, or a sign of life ->|   from here on, each direction
//!   |<------------------------------ orders -|   goes its own pace
//! ```
//!
//! Nothing is acknowledged. When a stream breaks, whatever was on its way is lost, and the next
//! stream makes up for that with its full report. The worker's own work goes on meanwhile.

use std::convert::Infallible;
use std::time::Duration;

use sengi_base::clock::Backoff;
use sengi_base::{Error, ErrorKind, Result};
use sengi_net::rpc::{Link, Sender};
use sengi_proto::Duplex;
use tokio::time::MissedTickBehavior;

/// A master that has said no will not change its mind at once.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

type Orders<R> = <<R as Reporter>::Heartbeat as Duplex>::Reply;

/// A stream whose registration the master has accepted.
pub struct Registered<H: Duplex> {
    pub link: Link<H::Reply, H>,
    pub heartbeat_ms: u64,
}

/// A worker's side of its stream.
#[expect(
    async_fn_in_trait,
    reason = "the loop runs in a daemon's main future, which need not be Send"
)]
pub trait Reporter {
    type Heartbeat: Duplex;

    /// Finds the master, opens a stream, and takes the first answer.
    async fn register(&self) -> Result<Registered<Self::Heartbeat>>;

    async fn send_full_report(&self, sender: &Sender<Self::Heartbeat>) -> Result<()>;

    /// Returns when there may be something to report.
    async fn wait_for_changes(&self);

    /// Sends at least one message, as a sign of life.
    async fn send_changes(&self, sender: &Sender<Self::Heartbeat>) -> Result<()>;

    /// Does not block.
    fn carry_out(&self, orders: Orders<Self>);

    fn note_disconnected(&self);

    /// Returns if the master has been replaced, though its stream may still be open.
    async fn wait_until_replaced(&self) -> Error {
        std::future::pending().await
    }
}

/// Never returns. It has a result so that it can be joined with a daemon's other loops.
pub async fn keep_registered<R: Reporter>(reporter: &R) -> Result<()> {
    let mut backoff = Backoff::default();
    let mut last_complaint = None;
    let mut has_registered = false;
    loop {
        let on_reported = || {
            backoff = Backoff::default();
            last_complaint = None;
            has_registered = true;
        };
        let Err(error) = run_stream(reporter, on_reported).await;
        reporter.note_disconnected();
        let complaint = Some(error.to_string());
        if complaint != last_complaint {
            // At a cluster's start, a worker is often up before its master.
            if has_registered || error.kind() != ErrorKind::Unavailable {
                tracing::warn!("{error}; trying again");
            } else {
                tracing::info!("{error}; trying again");
            }
            last_complaint = complaint;
        }
        let pause = if error.kind() == ErrorKind::Unavailable {
            backoff.next_pause()
        } else {
            PAUSE_AFTER_REFUSAL
        };
        tokio::time::sleep(pause).await;
    }
}

/// One stream, until it fails.
async fn run_stream<R: Reporter>(reporter: &R, on_reported: impl FnOnce()) -> Result<Infallible> {
    let Registered {
        mut link,
        heartbeat_ms,
    } = reporter.register().await?;
    let sender = link.sender();
    let reporting = async {
        reporter.send_full_report(&sender).await?;
        on_reported();
        keep_reporting(reporter, &sender, heartbeat_ms).await
    };
    let taking_orders = async {
        loop {
            reporter.carry_out(link.receive().await?);
        }
    };
    // A master does not read while it sends, so this side must, or both could wait with full queues.
    // The full report begins first, so that what comes of an order is reported after it.
    tokio::select! {
        biased;
        failure = reporting => failure,
        failure = taking_orders => failure,
        replaced = reporter.wait_until_replaced() => Err(replaced),
    }
}

async fn keep_reporting<R: Reporter>(
    reporter: &R,
    sender: &Sender<R::Heartbeat>,
    heartbeat_ms: u64,
) -> Result<Infallible> {
    let mut timer = tokio::time::interval(Duration::from_millis(heartbeat_ms.max(1)));
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = reporter.wait_for_changes() => {}
            _ = timer.tick() => {}
        }
        reporter.send_changes(sender).await?;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sengi_base::Settings;
    use sengi_net::rpc::{Caller, Connection};
    use sengi_net::security::{Credentials, Security};
    use sengi_proto::datanode::{Heartbeat, Orders};
    use sengi_proto::fs::Space;
    use tokio::sync::Notify;

    use super::*;
    use crate::listener::{Hosts, Listener, Server};
    use crate::{Authenticator, BoxFuture, Routes, Trusted};

    /// More messages than a stream's queue holds, with more bytes than the connection's buffers do.
    const FLOOD: u32 = 100;

    fn large_text() -> String {
        "x".repeat(1 << 20)
    }

    /// It reads no report until it has sent all of its orders.
    #[derive(Default)]
    struct BusyMaster {
        has_sent_all: Notify,
    }

    impl Authenticator for BusyMaster {
        fn security(&self) -> &Security {
            &Security::Open
        }

        fn vet<'a>(&'a self, _: &'a Caller) -> BoxFuture<'a, Result<()>> {
            Box::pin(async { Ok(()) })
        }
    }

    async fn send_many_orders(
        master: Arc<BusyMaster>,
        _: Caller,
        mut link: Link<Heartbeat, Orders>,
    ) -> Result<()> {
        for _ in 0..FLOOD {
            let orders = Orders {
                cluster_id: large_text(),
                ..Orders::default()
            };
            link.send(orders).await?;
        }
        master.has_sent_all.notify_one();
        std::future::pending().await
    }

    struct TalkativeWorker(Connection);

    impl Reporter for TalkativeWorker {
        type Heartbeat = Heartbeat;

        async fn register(&self) -> Result<Registered<Heartbeat>> {
            let link = self.0.open(Heartbeat::default()).await?;
            Ok(Registered {
                link,
                heartbeat_ms: 1,
            })
        }

        async fn send_full_report(&self, sender: &Sender<Heartbeat>) -> Result<()> {
            for _ in 0..FLOOD {
                self.send_changes(sender).await?;
            }
            Ok(())
        }

        async fn wait_for_changes(&self) {}

        async fn send_changes(&self, sender: &Sender<Heartbeat>) -> Result<()> {
            let space = Space {
                failed_folders: vec![large_text()],
                ..Space::default()
            };
            sender
                .send(Heartbeat {
                    space,
                    ..Heartbeat::default()
                })
                .await
        }

        fn carry_out(&self, _: Orders) {}

        fn note_disconnected(&self) {}
    }

    #[tokio::test]
    async fn orders_are_read_while_reports_wait_to_be_sent() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let listener = Listener {
            socket,
            hosts: Hosts::Any,
            security: Security::Open,
            trusted: Trusted::new(&Settings::default()).into(),
            silence_limit: Duration::from_secs(3600),
        };
        let master = Arc::new(BusyMaster::default());
        let routes = Routes::new(master.clone()).duplex(send_many_orders);
        tokio::spawn(Server::new(routes).serve(listener));

        let connection = Connection::new("master", &address, Credentials::default()).unwrap();
        let worker = TalkativeWorker(connection);
        tokio::select! {
            () = master.has_sent_all.notified() => {}
            Err(error) = run_stream(&worker, || ()) => panic!("{error}"),
            () = tokio::time::sleep(Duration::from_secs(60)) => panic!("each side waits for the other to read"),
        }
    }
}
