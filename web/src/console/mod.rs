//! The console: pages that only read, rendered on the server.
//!
//! | Page        | Answers              | In                                                    |
//! |-------------|----------------------|-------------------------------------------------------|
//! | `/`         | Is it healthy?       | `cluster`, with `health`, `history` and `charts`      |
//! | `/files`    | Where is it?         | `files`, with `folder`, `file` and `preview`          |
//! | `/jobs`     | Which job?           | `job_list`                                            |
//! | `/job`      | Why is it slow?      | `job`, with `timeline`, `pipeline` and `graph`        |
//! | `/attempts` | Which task?          | `attempts`                                            |
//! | `/log`      | What did it do?      | `log`                                                 |
//!
//! `console.js` fetches a live page again and patches the one that is shown. It matches elements by their
//! ids, so whatever can come and go on such a page has one.

mod attempts;
mod charts;
mod cluster;
mod file;
mod files;
mod folder;
mod graph;
mod health;
mod history;
mod job;
mod job_list;
mod layout;
mod links;
mod log;
mod login;
mod overview;
mod pipeline;
mod preview;
mod timeline;
mod visit;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use sengi_base::Result;
use sengi_dfs::base_name;
use sengi_server::Routes;

use self::history::History;
use self::layout::{Page, Refusal, failure, refusal};
use self::preview::Previews;
pub use self::preview::TextCommand;
use self::visit::Visit;
use crate::bodies;
use crate::gateway::Gateway;
use crate::threads::unblock;

/// What all pages share.
pub struct Console {
    gateway: Arc<Gateway>,
    history: Arc<History>,
    previews: Previews,
}

fn page(render: fn(&Visit) -> Result<Page>) -> MethodRouter<Arc<Console>> {
    get(
        async move |State(console): State<Arc<Console>>, head: Parts| {
            let visit = Visit::admit(console, &head).await?;
            let user = visit.signed_in();
            match unblock(move || render(&visit)).await {
                Ok(page) => Ok(page.render(user.as_deref())),
                Err(error) => Err(failure(&error, user.as_deref())),
            }
        },
    )
}

async fn download(State(console): State<Arc<Console>>, head: Parts) -> Result<Response, Refusal> {
    let silence_limit = console.gateway.silence_limit();
    let visit = Visit::admit(console, &head).await?;
    let path = visit.path();
    let name = links::encode(base_name(&path));
    let disposition = format!("attachment; filename*=UTF-8''{name}");
    let fs = visit.fs.clone();
    match bodies::download(&head, fs, path, 0, None, silence_limit).await {
        Ok(body) => Ok(([(header::CONTENT_DISPOSITION, disposition)], body).into_response()),
        Err(error) => Err(failure(&error, visit.signed_in().as_deref())),
    }
}

fn asset(kind: &'static str, content: &'static str) -> MethodRouter<Arc<Console>> {
    get(async move || ([(header::CONTENT_TYPE, kind)], content))
}

pub async fn no_such_page(head: Parts) -> Response {
    // A gRPC client takes a bare 404 to mean a call that this version lacks.
    let kind = head.headers.get(header::CONTENT_TYPE);
    if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        return StatusCode::NOT_FOUND.into_response();
    }
    let explanation = format!(
        "There is no page at {}. This is a sengi NameNode; the links above lead to its console.",
        head.uri.path()
    );
    refusal(StatusCode::NOT_FOUND, &explanation, None).into_response()
}

async fn wrong_method(head: Parts) -> Refusal {
    let explanation = if head.method == Method::GET {
        "This address only takes a form. The links above lead to the console's pages."
    } else {
        "The console only shows things, and changes nothing. Programs use WebHDFS, at /webhdfs/v1."
    };
    refusal(StatusCode::METHOD_NOT_ALLOWED, explanation, None)
}

pub fn routes(gateway: Arc<Gateway>, text_command: TextCommand) -> Result<Router> {
    let console = Console {
        history: History::start(gateway.connect_as_daemon()?),
        gateway,
        previews: Previews::new(text_command),
    };
    let handlers = [
        ("/", page(cluster::page)),
        ("/files", page(files::page)),
        ("/download", get(download)),
        ("/jobs", page(job_list::page)),
        ("/job", page(job::page)),
        ("/attempts", page(attempts::page)),
        ("/log", page(log::page)),
        ("/sign-in", post(login::sign_in)),
        ("/sign-out", post(login::sign_out)),
        (
            "/console.css",
            asset("text/css", include_str!("console.css")),
        ),
        (
            "/console.js",
            asset("text/javascript", include_str!("console.js")),
        ),
    ];
    let mut routes = Routes::new(Arc::new(console));
    for (path, handler) in handlers {
        routes = routes.page(path, handler.fallback(wrong_method));
    }
    Ok(routes.into())
}
