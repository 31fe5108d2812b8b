//! What all pages share.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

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
        (
            [
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::CACHE_CONTROL, "no-store"),
            ],
            axum::response::Html(self.0),
        )
            .into_response()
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
                            a href=(target) aria-current=[(section == self.section).then_some("page")] { (name) }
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

pub fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub fn size(bytes: u64) -> String {
    sengi_base::text::binary_size(bytes) + if bytes < 1024 { " B" } else { "iB" }
}

pub fn time(epoch_ms: u64) -> String {
    jiff::Timestamp::from_millisecond(epoch_ms as i64)
        .unwrap_or(jiff::Timestamp::MAX)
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
