//! The console: pages that only read, rendered on the server.

mod cluster;
mod files;
mod jobs;
mod layout;
mod login;
mod timeline;

use std::sync::Arc;

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use maud::html;
use sengi_base::{Error, ErrorKind, Result};
use sengi_dfs::Cluster;
use sengi_dfs::FileSystem;
use sengi_net::security;
use sengi_server::Routes;

use self::layout::{Page, Section};
use crate::parameters::Parameters;
use crate::threads::unblock;
use crate::{Web, bodies};

type Refusal = (StatusCode, layout::Html);

/// Paths travel as parameters, since browsers rewrite some names in a URL's own path.
struct Visit {
    cluster: Cluster,
    fs: FileSystem,
    parameters: Parameters,
}

impl Visit {
    /// In open mode the visitor is whoever started the NameNode.
    async fn admit(web: &Web, head: &Parts) -> Result<Self, Refusal> {
        match web
            .admit(
                head,
                login::cookie(&head.headers),
                &sengi_base::linux::account_name(),
            )
            .await
        {
            Ok(cluster) => Ok(Self {
                fs: cluster.clone().into(),
                cluster,
                parameters: Parameters::of(&head.uri),
            }),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(login::form(login::cookie(&head.headers).map(|_| &error)))
            }
            Err(error) => Err(failure(&error, None)),
        }
    }

    /// Never a URI, which would send the visitor's request on to another host.
    fn path(&self) -> String {
        format!("/{}", self.parameters.text("path").unwrap_or_default())
    }

    fn signed_in(&self) -> Option<String> {
        security::keys().map(|_| self.cluster.namenode().user().to_owned())
    }
}

fn failure(error: &Error, user: Option<&str>) -> Refusal {
    let status = match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        ErrorKind::InvalidInput | ErrorKind::IsADirectory => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    let (title, body) = (
        status.canonical_reason().unwrap_or_default().to_owned(),
        html! { p.alert { (error) } },
    );
    (
        status,
        Page {
            section: Section::None,
            title,
            is_live: false,
            body,
        }
        .render(user),
    )
}

fn page(render: fn(&Visit) -> Result<Page>) -> MethodRouter<Arc<Web>> {
    get(async move |State(web): State<Arc<Web>>, head: Parts| {
        let visit = Visit::admit(&web, &head).await?;
        let user = visit.signed_in();
        let page = unblock(move || render(&visit)).await;
        page.map(|page| page.render(user.as_deref()))
            .map_err(|error| failure(&error, user.as_deref()))
    })
}

async fn download(State(web): State<Arc<Web>>, head: Parts) -> Result<Response, Refusal> {
    let visit = Visit::admit(&web, &head).await?;
    let path = &visit.path();
    let disposition = format!(
        "attachment; filename*=UTF-8''{}",
        layout::encode(sengi_dfs::base_name(path))
    );
    let body = bodies::download(
        &head,
        visit.fs.clone(),
        path.to_owned(),
        0,
        None,
        web.silence_limit,
    )
    .await;
    Ok((
        [(header::CONTENT_DISPOSITION, disposition)],
        body.map_err(|it| failure(&it, visit.signed_in().as_deref()))?,
    )
        .into_response())
}

fn asset(kind: &'static str, content: &'static str) -> MethodRouter<Arc<Web>> {
    get(async move || ([(header::CONTENT_TYPE, kind)], content))
}

pub fn add_routes(routes: Routes<Web>) -> Routes<Web> {
    routes
        .page("/", page(cluster::page))
        .page("/files", page(files::page))
        .page("/download", get(download))
        .page("/jobs", page(jobs::list))
        .page("/job", page(jobs::one))
        .page("/log", page(jobs::log))
        .page("/sign-in", post(login::sign_in))
        .page("/sign-out", post(login::sign_out))
        .page(
            "/console.css",
            asset("text/css", include_str!("console.css")),
        )
        .page(
            "/console.js",
            asset("text/javascript", include_str!("console.js")),
        )
}
