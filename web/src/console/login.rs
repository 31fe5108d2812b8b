//! Signing in to a secure cluster. The browser keeps the user's token in a cookie that scripts cannot read.

use std::sync::Arc;

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use sengi_base::Error;

use super::Refusal;
use super::layout::{Page, Section};
use crate::Web;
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

pub fn form(cause: Option<&Error>) -> Refusal {
    let body = html! {
        @if let Some(cause) = cause { p.alert { (cause) } }
        form method="post" action="/sign-in" {
            label { "Your token, as in SENGI_TOKEN " input type="password" name="token" required autofocus; }
            " " button { "Sign in" }
        }
    };
    (
        StatusCode::FORBIDDEN,
        Page {
            section: Section::None,
            title: "Sign in".to_owned(),
            is_live: false,
            body,
        }
        .render(None),
    )
}

pub async fn sign_in(
    State(web): State<Arc<Web>>,
    head: Parts,
    body: bytes::Bytes,
) -> Result<Response, Refusal> {
    let fields = Parameters::parse(&body);
    let cluster = web
        .admit(
            &head,
            fields.text("token").map(str::as_bytes),
            &sengi_base::linux::account_name(),
        )
        .await;
    let cluster = cluster.map_err(|error| form(Some(&error)))?;
    let cookie = cluster.namenode().token().map(|token| {
        [(
            header::SET_COOKIE,
            format!("{COOKIE}{}; {ATTRIBUTES}", token.reveal()),
        )]
    });
    Ok((cookie, Redirect::to("/")).into_response())
}

pub async fn sign_out() -> impl IntoResponse {
    (
        [(
            header::SET_COOKIE,
            format!("{COOKIE}; Max-Age=0; {ATTRIBUTES}"),
        )],
        Redirect::to("/"),
    )
}
