//! The operations that take a body. Each is asked twice: without the body for a redirect, and then with it.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use sengi_base::{Error, Result, fail};
use sengi_dfs::CreateOptions;
use sengi_dfs::{by_inode, file_id, unfinished_name};
use sengi_proto::fs;
use sengi_server::hadoop::wanting_a_file;

use super::{Operation, json_reply};
use crate::bodies::Upload;
use crate::threads::unblock;

const WRITE: u32 = 2;

/// The same request again, marked as the second.
pub fn redirect(it: &Operation) -> Result<Response> {
    let text = |name: &str| {
        it.head
            .headers
            .get(name)
            .and_then(|value| value.to_str().ok())
    };
    let host = text("host")
        .or(it.head.uri.authority().map(|it| it.as_str()))
        .unwrap_or(it.cluster.namenode().address());
    let scheme =
        if sengi_net::security::keys().is_some() || text("x-forwarded-proto") == Some("https") {
            "https"
        } else {
            "http"
        };
    let query = it
        .head
        .uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter(|pair| !pair.to_lowercase().starts_with("noredirect="));
    let location = format!(
        "{scheme}://{host}{}?{}&data=true",
        it.head.uri.path(),
        query.collect::<Vec<_>>().join("&")
    );
    Ok(match it.parameters.flag("noredirect")? {
        Some(true) => json_reply(serde_json::json!({"Location": location})),
        _ => (
            StatusCode::TEMPORARY_REDIRECT,
            [(header::LOCATION, location)],
        )
            .into_response(),
    })
}

/// Runs the part that has a writer as a task of its own, which a client that goes away does not cancel.
async fn with_body(it: Operation, body: Body, is_new: bool) -> Result<()> {
    let mut upload = Upload::begin(&it.head, body, it.silence_limit).await?;
    let work = async move {
        let outcome = if is_new {
            store_new(&it, &mut upload).await
        } else {
            store_more(&it, &mut upload).await
        };
        if outcome.is_err() {
            upload.discard().await;
        }
        outcome
    };
    tokio::spawn(work).await.map_err(Error::other)?
}

/// Returns whether there is a file to replace.
async fn check_creatable(it: &Operation) -> Result<bool> {
    let flags = it
        .parameters
        .text("createflag")
        .unwrap_or_default()
        .to_lowercase();
    let overwrite =
        it.parameters.flag("overwrite")?.unwrap_or(false) || flags.contains("overwrite");
    match it
        .ask(fs::StatRequest {
            path: it.path.clone(),
        })
        .await?
        .entry
    {
        None => Ok(false),
        Some(old) if old.is_directory || !overwrite => {
            fail!(AlreadyExists, "{} already exists", it.path)
        }
        Some(_) => it
            .ask(fs::CheckAccessRequest {
                path: it.path.clone(),
                access: WRITE,
            })
            .await
            .map(|_| true),
    }
}

pub async fn create(it: Operation, body: Body) -> Result<Response> {
    if it.parameters.flag("data")? != Some(true) {
        return check_creatable(&it).await.and_then(|_| redirect(&it));
    }
    let location = format!(
        "hdfs://{}{}",
        it.cluster.namenode().address(),
        &it.head.uri.path()["/webhdfs/v1".len()..]
    );
    with_body(it, body, true)
        .await
        .map(|()| (StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

/// An upload that breaks leaves nothing, and the file that it was to replace stays.
async fn store_new(it: &Operation, upload: &mut Upload) -> Result<()> {
    let (replaces, parameters) = (check_creatable(it).await?, &it.parameters);
    let mut options = CreateOptions::default()
        .parents(parameters.flag("createparent")?.unwrap_or(true))
        .mode(parameters.mode()?.unwrap_or(0o644));
    options = parameters
        .number("replication")?
        .into_iter()
        .fold(options, CreateOptions::replication);
    options = parameters
        .number("blocksize")?
        .into_iter()
        .fold(options, CreateOptions::block_size);
    let (fs, path) = (
        it.fs(),
        if replaces {
            unfinished_name(&it.path)
        } else {
            it.path.clone()
        },
    );
    let writer = unblock(move || fs.create_with(&path, &options)).await?;
    let written = by_inode(file_id(&writer).unwrap_or_default());
    let mut outcome = upload.store(writer).await;
    if outcome.is_ok() && replaces {
        let request = fs::RenameRequest {
            from: written.clone(),
            to: it.path.clone(),
            overwrite: true,
            into_folder: false,
        };
        outcome = it.ask(request).await.map(drop);
    }
    if outcome.is_err() {
        let _ = it
            .ask(fs::DeleteRequest {
                path: written,
                recursive: false,
            })
            .await;
    }
    outcome
}

pub async fn append(it: Operation, body: Body) -> Result<Response> {
    if it.parameters.flag("data")? != Some(true) {
        it.ask(fs::CheckAccessRequest {
            path: it.path.clone(),
            access: WRITE,
        })
        .await?;
        return redirect(&it);
    }
    with_body(it, body, false)
        .await
        .map(IntoResponse::into_response)
}

async fn store_more(it: &Operation, upload: &mut Upload) -> Result<()> {
    let (fs, path) = (it.fs(), it.path.clone());
    upload
        .store(
            unblock(move || fs.append(&path))
                .await
                .map_err(wanting_a_file)?,
        )
        .await
}
