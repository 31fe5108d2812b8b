//! What all pages share.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use sengi_base::text::binary_size;
use sengi_base::{Error, ErrorKind};

/// Even if a user's text did become markup, it could run or load nothing.
const POLICY: &str = "default-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    None,
    Cluster,
    Files,
    Jobs,
}

pub struct Page {
    pub section: Section,
    pub title: String,
    /// Whether the browser keeps fetching it.
    pub is_live: bool,
    pub body: Markup,
}

pub struct Html(String);

impl IntoResponse for Html {
    fn into_response(self) -> Response {
        let headers = [
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-store"),
        ];
        (headers, axum::response::Html(self.0)).into_response()
    }
}

impl Page {
    pub fn render(self, user: Option<&str>) -> Html {
        let sections = [
            (Section::Cluster, "/", "Cluster"),
            (Section::Files, "/files", "Files"),
            (Section::Jobs, "/jobs", "Jobs"),
        ];
        let markup = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · sengi" }
                    link rel="icon" href="data:,";
                    link rel="stylesheet" href="/console.css";
                    script src="/console.js" defer {}
                }
                body {
                    nav {
                        strong { "sengi" }
                        @for (section, target, name) in sections {
                            @let current = if section == self.section { Some("page") } else { None };
                            a href=(target) aria-current=[current] { (name) }
                        }
                        @if let Some(user) = user {
                            form method="post" action="/sign-out" { (user) " " button { "Sign out" } }
                        }
                    }
                    main data-live[self.is_live] { h1 { (self.title) } (self.body) }
                }
            }
        };
        Html(markup.into_string())
    }
}

/// A page that is shown in place of the one that was asked for.
pub type Refusal = (StatusCode, Html);

pub fn failure(error: &Error, user: Option<&str>) -> Refusal {
    let status = match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        ErrorKind::InvalidInput | ErrorKind::IsADirectory => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    let page = Page {
        section: Section::None,
        title: status.canonical_reason().unwrap_or_default().to_owned(),
        is_live: false,
        body: html! { p.alert { (error) } },
    };
    (status, page.render(user))
}

pub fn size(bytes: u64) -> String {
    let unit = if bytes < 1024 { " B" } else { "iB" };
    binary_size(bytes) + unit
}

pub fn time(epoch_ms: u64) -> String {
    Timestamp::from_millisecond(epoch_ms as i64)
        .unwrap_or(Timestamp::MAX)
        .strftime("%F %T UTC")
        .to_string()
}

pub fn span(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds} ms"),
        1000..120_000 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        _ => format!(
            "{} min {} s",
            milliseconds / 60_000,
            milliseconds / 1000 % 60
        ),
    }
}

pub fn state(name: &str) -> Markup {
    html! { span class={ "state " (name.to_lowercase()) } { (name.to_lowercase()) } }
}

pub fn facts(facts: &[(&str, String)]) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}
