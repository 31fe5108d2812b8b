//! Keeping web pages from using a browser to reach a daemon that believes whoever calls.
//!
//! A page can try that in two ways. It can point its own name at the daemon's address (DNS
//! rebinding), which shows in `Host`. Or it can send a request across sites, which shows in
//! `Origin`.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode, Uri, Version, header};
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
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_address || host.eq_ignore_ascii_case("localhost") || host.eq_ignore_ascii_case(own)
    }
}

pub async fn guard(State(hosts): State<Hosts>, request: Request, next: Next) -> Response {
    let host = host_of(&request);
    // Browsers speak HTTP/2 only under TLS, where the certificate settles the name.
    if request.version() < Version::HTTP_2 {
        let is_accepted = host.as_ref().is_some_and(|host| hosts.accept(host.host()));
        if !is_accepted {
            return forbidden("this Host is not the daemon's; name it with --advertise\n");
        }
    }
    if let Some(origin) = header_text(&request, header::ORIGIN)
        && !is_same_site(origin, host.as_ref())
    {
        return forbidden("requests from another site's pages are refused\n");
    }
    next.run(request).await
}

/// A header that is not text counts as present and empty.
fn header_text(request: &Request, name: HeaderName) -> Option<&str> {
    let value = request.headers().get(name)?;
    Some(value.to_str().unwrap_or_default())
}

fn host_of(request: &Request) -> Option<Authority> {
    if let Some(text) = header_text(request, header::HOST)
        && let Ok(host) = text.parse()
    {
        return Some(host);
    }
    request.uri().authority().cloned()
}

fn is_same_site(origin: &str, host: Option<&Authority>) -> bool {
    let Ok(origin) = origin.parse::<Uri>() else {
        return false;
    };
    host.is_some() && origin.authority() == host
}

fn forbidden(reason: &'static str) -> Response {
    (StatusCode::FORBIDDEN, reason).into_response()
}
