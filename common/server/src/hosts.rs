//! Keeping web pages from using a browser to reach a daemon that believes whoever calls.

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

/// The names that a request's `Host` may have, besides `localhost` and any IP address.
#[derive(Clone)]
pub enum Hosts {
    Advertised(String),
    Any,
}

impl Hosts {
    fn accept(&self, host: &str) -> bool {
        let Self::Advertised(own) = self else {
            return true;
        };
        host.trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok()
            || ["localhost", own]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(host))
    }
}

/// Browsers speak HTTP/2 only under TLS, where the certificate settles the name.
pub async fn guard(State(hosts): State<Hosts>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let text = move |name| {
        headers
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    let host = text(header::HOST)
        .and_then(|host| host.parse::<Authority>().ok())
        .or(request.uri().authority().cloned());
    let origin = text(header::ORIGIN).map(|origin| {
        origin
            .parse::<Uri>()
            .ok()
            .and_then(|uri| uri.into_parts().authority)
    });
    if request.version() < Version::HTTP_2
        && !host.as_ref().is_some_and(|host| hosts.accept(host.host()))
    {
        return (
            StatusCode::FORBIDDEN,
            "this Host is not the daemon's; name it with --advertise\n",
        )
            .into_response();
    }
    if origin.is_some_and(|origin| origin.is_none() || origin != host) {
        return (
            StatusCode::FORBIDDEN,
            "requests from another site's pages are refused\n",
        )
            .into_response();
    }
    next.run(request).await
}
