//! The addresses by which pages lead to each other.

use std::fmt::Display;

use maud::Render;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::parameters::Parameters;

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[derive(Clone)]
pub struct Link(String);

impl Link {
    pub fn to(page: &str) -> Self {
        Self(page.to_owned())
    }

    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let separator = if self.0.contains('?') { '&' } else { '?' };
        let value: String = form_urlencoded::byte_serialize(value.to_string().as_bytes()).collect();
        Self(format!("{}{separator}{name}={value}", self.0))
    }

    /// Carries on those of these parameters that the request has.
    pub fn keeping(&self, parameters: &Parameters, names: &[&str]) -> Self {
        let mut link = self.clone();
        for name in names {
            if let Some(value) = parameters.text(name) {
                link = link.with(name, value);
            }
        }
        link
    }
}

impl Render for Link {
    fn render_to(&self, markup: &mut String) {
        self.0.render_to(markup);
    }
}

pub fn file(path: &str) -> Link {
    Link::to("/files").with("path", path)
}

pub fn job(job: impl Display) -> Link {
    Link::to("/job").with("id", job)
}

pub fn attempts(job: impl Display) -> Link {
    Link::to("/attempts").with("id", job)
}

pub fn log(attempt: sengi_proto::AttemptId) -> Link {
    Link::to("/log")
        .with("id", attempt.job)
        .with("attempt", attempt)
}
