//! Signing in to a secure cluster. The browser keeps the user's token in a cookie that scripts
//! cannot read.

use std::sync::Arc;

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use bytes::Bytes;
use maud::html;
use sengi_base::{Error, linux};

use super::Console;
use super::layout::{Page, Refusal, Section};
use crate::parameters::Parameters;

const COOKIE: &str = "__Host-sengi=";
const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Strict";

pub fn cookie(headers: &HeaderMap) -> Option<&[u8]> {
    let cookies = headers
        .get_all(header::COOKIE)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies
        .map(<[u8]>::trim_ascii)
        .find_map(|cookie| cookie.strip_prefix(COOKIE.as_bytes()))
}

/// Where a visitor may be sent after signing in. Any other address could be another site's.
const PAGES: [&str; 7] = [
    "/",
    "/files",
    "/download",
    "/jobs",
    "/job",
    "/attempts",
    "/log",
];

/// `place` is where the visitor was going.
pub fn form(cause: Option<&Error>, place: &str) -> Refusal {
    let body = html! {
        @if let Some(cause) = cause { p.alert { (cause) } }
        form method="post" action="/sign-in" {
            input type="hidden" name="place" value=(place);
            label { "Your token, as in SENGI_TOKEN " input type="password" name="token" required autofocus; }
            " " button { "Sign in" }
        }
    };
    let page = Page {
        section: Section::None,
        title: "Sign in".to_owned(),
        is_live: false,
        body,
    };
    (StatusCode::FORBIDDEN, page.render(None))
}

pub async fn sign_in(
    State(console): State<Arc<Console>>,
    head: Parts,
    body: Bytes,
) -> Result<Response, Refusal> {
    let fields = Parameters::parse(&body);
    let token = fields.text("token").map(str::as_bytes);
    let place: Option<PathAndQuery> = fields.text("place").and_then(|text| text.parse().ok());
    let place = match &place {
        Some(place) if PAGES.contains(&place.path()) && place.as_str().is_ascii() => place.as_str(),
        _ => "/",
    };
    let admitted = console
        .gateway
        .admit(&head, token, &linux::account_name())
        .await;
    let cluster = admitted.map_err(|error| form(Some(&error), place))?;
    let headers = cluster.namenode().token().map(|token| {
        let cookie = format!("{COOKIE}{}; {ATTRIBUTES}", token.reveal());
        [(header::SET_COOKIE, cookie)]
    });
    Ok((headers, Redirect::to(place)).into_response())
}

pub async fn sign_out() -> impl IntoResponse {
    let expired = format!("{COOKIE}; Max-Age=0; {ATTRIBUTES}");
    ([(header::SET_COOKIE, expired)], Redirect::to("/"))
}
