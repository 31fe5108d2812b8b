//! What all pages share.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use sengi_base::text::one_line;
use sengi_base::{Error, ErrorKind};

use super::links::Link;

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
                        @for (section, target, label) in sections {
                            @let current = if section == self.section { Some("page") } else { None };
                            a href=(target) aria-current=[current] { (label) }
                        }
                        span #age {}
                        @if let Some(user) = user {
                            form method="post" action="/sign-out" { (name(user)) " " button { "Sign out" } }
                        }
                    }
                    main data-live[self.is_live] { h1 { (name(&self.title)) } (self.body) }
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
    refusal(status, &error.to_string(), user)
}

pub fn refusal(status: StatusCode, explanation: &str, user: Option<&str>) -> Refusal {
    let page = Page {
        section: Section::None,
        title: status.canonical_reason().unwrap_or_default().to_owned(),
        // It turns into the page that was asked for, once the cluster answers.
        is_live: status == StatusCode::SERVICE_UNAVAILABLE,
        body: html! { p.alert { (explanation) } },
    };
    (status, page.render(user))
}

/// A name that somebody has chosen, with every space in it. Its direction of writing ends with it.
pub fn name(text: &str) -> Markup {
    html! { bdi.name { (one_line(text)) } }
}

/// sengi's own words, in which commands stand between backquotes.
pub fn prose(text: &'static str) -> Markup {
    html! {
        @for (position, part) in text.split('`').enumerate() {
            @if position % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// With commas between the thousands.
pub fn number(value: impl Into<i128>) -> String {
    let value: i128 = value.into();
    let mut text = value.to_string();
    let digits = value.unsigned_abs().to_string().len();
    let end = text.len();
    for from_end in (3..digits).step_by(3) {
        text.insert(end - from_end, ',');
    }
    text
}

pub fn time(epoch_ms: u64) -> String {
    Timestamp::from_millisecond(epoch_ms as i64)
        .unwrap_or(Timestamp::MAX)
        .strftime("%F %T UTC")
        .to_string()
}

pub fn state(name: &str) -> Markup {
    let name = name.rsplit('_').next().unwrap_or(name).to_lowercase();
    html! { span class={ "state " (name) } { (name) } }
}

pub fn facts(facts: &[(&str, String)]) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

/// What may be wider than the screen scrolls by itself, by the keyboard too.
pub fn wide(label: &str, content: Markup) -> Markup {
    html! { div.wide role="region" aria-label=(label) tabindex="0" { (content) } }
}

/// A choice in a form, of which the first means any.
pub fn choice(label: &str, field: &str, options: &[&str], chosen: Option<&str>) -> Markup {
    html! {
        label {
            (label) " "
            select name=(field) {
                option value="" { "any" }
                @for &option in options { option value=(option) selected[chosen == Some(option)] { (option) } }
            }
        }
    }
}

/// The head of a column that a table can be sorted by. `is_descending` is present if the table is.
pub fn sorting_head(title: &str, class: &str, link: Link, is_descending: Option<bool>) -> Markup {
    let (direction, arrow) = match is_descending {
        Some(true) => (Some("descending"), " ▾"),
        Some(false) => (Some("ascending"), " ▴"),
        None => (None, ""),
    };
    html! { th class=(class) aria-sort=[direction] { a href=(link) { (title) } span aria-hidden="true" { (arrow) } } }
}

/// The part of a list that a page shows.
pub struct Pages {
    pub passed: u64,
    pub shown: u64,
    pub total: u64,
}

impl Pages {
    /// The links are to the first, the previous, the next and the last page.
    pub fn draw(&self, links: [Link; 4]) -> Markup {
        let end = self.passed.saturating_add(self.shown);
        let has_earlier = self.passed > 0;
        let has_later = end < self.total;
        let steps = [
            ("First", has_earlier),
            ("Previous", has_earlier),
            ("Next", has_later),
            ("Last", has_later),
        ];
        html! {
            @if has_earlier || has_later {
                p.pages {
                    span {
                        @if self.shown > 0 { (number(self.passed + 1)) " to " (number(end)) } @else { "None" }
                        " of " (number(self.total))
                    }
                    @for ((label, is_possible), link) in steps.into_iter().zip(links) {
                        @if is_possible { a href=(link) { (label) } } @else { span.quiet { (label) } }
                    }
                }
            }
        }
    }

    /// For a list whose pages go by the parameter `skip`, and have `size` rows.
    pub fn draw_by_skip(&self, link: &Link, size: u64) -> Markup {
        let last = self.total.saturating_sub(1) / size * size;
        let skips = [
            0,
            self.passed.saturating_sub(size).min(last),
            self.passed.saturating_add(size),
            last,
        ];
        self.draw(skips.map(|skip| link.with("skip", skip)))
    }
}
