//! Getting a call to the active NameNode. [`sengi_net::rpc::failover`] has the client's side.
//!
//! | This NameNode                  | A caller that can fail over | Any other              |
//! |--------------------------------|-----------------------------|------------------------|
//! | Is active                      | Is served                   | Is served              |
//! | Hears from the active one      | Is refused, and told where  | Is forwarded           |
//! | Knows of none within a second  | Is refused, and told why    | The same, within five  |
//!
//! Each refusal is of the kind `Unavailable`, since programs built with sengi 0.1.0 take any new kind
//! for fatal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sengi_base::{CallId, Error, Result, error};
use sengi_net::rpc::failover::{FAILS_OVER_KEY, MASTERS_KEY, OUTAGE, REDIRECT, STANDBY_KEY};
use sengi_net::rpc::{BATCHES_KEY, to_status};
use sengi_proto::masters::AwaitActiveRequest;
use sengi_server::authentication::caller_of_call;

use crate::consensus::Active;
use crate::server::NameNode;

const ELECTION_WAIT: Duration = Duration::from_secs(1);
/// A program built with sengi 0.1.0 does not repeat its first call.
const FORWARDING_WAIT: Duration = Duration::from_secs(5);
const ANSWER_LIMIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How often a forwarded call looks whether its NameNode has been replaced.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub async fn route_to_active(
    State(namenode): State<Arc<NameNode>>,
    request: Request,
    next: Next,
) -> Response {
    let is_active = namenode.core().standing().is_active;
    let mut response = if is_active {
        let mut response = next.run(request).await;
        response.headers_mut().insert(BATCHES_KEY, 1.into());
        response
    } else {
        serve_as_standby(&namenode, request, next).await
    };
    if let Ok(masters) = HeaderValue::try_from(namenode.masters().join(","))
        && !masters.is_empty()
    {
        response.headers_mut().insert(MASTERS_KEY, masters);
    }
    response
}

async fn serve_as_standby(namenode: &NameNode, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    if let Err(error) = caller_of_call(&namenode.config().security, &head) {
        return to_status(error).into_http();
    }
    let can_fail_over = head.headers.contains_key(FAILS_OVER_KEY);
    let request = Request::from_parts(head, body);
    let active = if can_fail_over {
        namenode.consensus().find_active(ELECTION_WAIT).await
    } else {
        find_live_active(namenode, Instant::now() + FORWARDING_WAIT).await
    };
    match active {
        Ok(Active::Here) => next.run(request).await,
        Ok(Active::At(active)) if can_fail_over => {
            refusal(standing_by(namenode, &active), REDIRECT)
        }
        Ok(Active::At(active)) => forward(namenode, &active, request)
            .await
            .unwrap_or_else(|error| refusal(error, OUTAGE)),
        Err(error) => refusal(error, OUTAGE),
    }
}

/// For callers that get only one try. The NameNode that was last heard of may have died a moment ago,
/// so it is asked.
pub async fn find_live_active(namenode: &NameNode, deadline: Instant) -> Result<Active> {
    let consensus = namenode.consensus();
    loop {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let active = consensus.find_active(time_left).await?;
        let Active::At(address) = &active else {
            return Ok(active);
        };
        let request = AwaitActiveRequest { wait_ms: 0 };
        let answer = consensus
            .connection_to(address)?
            .try_once(request, CallId::next(), ANSWER_LIMIT)
            .await;
        if answer.is_ok_and(|reply| reply.is_active) || time_left.is_zero() {
            return Ok(active);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

pub fn standing_by(namenode: &NameNode, active: &str) -> Error {
    let own = namenode.consensus().address();
    error!(
        Unavailable,
        "the NameNode at {own} is in state standby, and the one at {active} is active"
    )
}

fn refusal(error: Error, kind: &'static str) -> Response {
    let mut response: Response = to_status(error).into_http();
    response
        .headers_mut()
        .insert(STANDBY_KEY, HeaderValue::from_static(kind));
    response
}

async fn forward(namenode: &NameNode, active: &str, mut request: Request) -> Result<Response> {
    // So it is not forwarded a second time, which could go in a circle.
    request.headers_mut().insert(FAILS_OVER_KEY, 1.into());
    let consensus = namenode.consensus();
    let connection = consensus.connection_to(active)?;
    let replaced = async {
        loop {
            match consensus.find_active(FORWARDING_WAIT).await {
                Ok(Active::At(now)) if now == active => tokio::time::sleep(WATCH_INTERVAL).await,
                Ok(_) => {
                    return error!(Unavailable, "the NameNode at {active} is no longer active");
                }
                Err(error) => return error,
            }
        }
    };
    tokio::select! {
        response = connection.forward(request.map(tonic::body::Body::new)) => Ok(response?.into_response()),
        error = replaced => Err(error),
    }
}
