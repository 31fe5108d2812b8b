//! How much web clients may have under way at once.

use std::sync::{Arc, LazyLock};

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sengi_base::{Error, Result};
use sengi_net::activity::Activity;
use sengi_server::connections::{Cost, Place, Table};
use tokio::sync::Semaphore;

/// Each download or upload holds buffers here, and a thread on a DataNode.
const MOST_TRANSFERS: usize = 256;

static TRANSFERS: LazyLock<Arc<Table>> = LazyLock::new(Arc::default);
/// Made on first use, by when the daemon has raised its limit on descriptors.
static REQUESTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(Cost::MASTER.capacity() * 3 / 4));

/// Waits for the right to move a file's bytes. If too many have it, a client that has stalled loses
/// its connection.
pub async fn begin_transfer(head: &Parts) -> Result<Place> {
    let Some(activity) = head.extensions.get::<Arc<Activity>>() else {
        return Err(Error::other("the request came over no connection"));
    };
    let capacity = (Cost::MASTER.capacity() / 2).clamp(1, MOST_TRANSFERS);
    Ok(TRANSFERS.enter(activity.clone(), capacity).await)
}

/// Web requests wait for calls to the NameNode, through the port that they came in by. Were they to
/// take all its connections, those calls could not get in.
pub async fn refuse_surplus(request: Request, next: Next) -> Response {
    let Ok(_permit) = REQUESTS.try_acquire() else {
        let message = "the NameNode has too many web requests under way; try again, or raise its limit on open files\n";
        let headers = [(header::RETRY_AFTER, "1")];
        return (StatusCode::SERVICE_UNAVAILABLE, headers, message).into_response();
    };
    next.run(request).await
}
