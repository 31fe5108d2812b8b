//! The operations that take a body. Each is asked twice: without the body for a redirect, and then
//! with it.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use sengi_base::{Error, Result, fail};
use sengi_dfs::{CreateOptions, by_inode, file_id, unfinished_name, with_unmasked_mode};
use sengi_proto::fs;
use sengi_server::hadoop::wanting_to_append;

use super::operation::{Operation, PREFIX};
use crate::bodies::Upload;
use crate::parameters::Parameters;
use crate::threads::unblock;

const WRITE: u32 = 2;

enum Kind {
    Create,
    Append,
}

/// What a file that may be created finds at its path.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Free,
    FileToReplace,
}

pub async fn create(operation: Operation, body: Body) -> Result<Response> {
    if !operation.has_data()? {
        check_creatable(&operation).await?;
        return operation.redirect();
    }
    let encoded_path = &operation.head.uri.path()[PREFIX.len()..];
    let location = format!(
        "hdfs://{}{encoded_path}",
        operation.cluster.namenode().address()
    );
    with_body(operation, body, Kind::Create).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub async fn append(operation: Operation, body: Body) -> Result<Response> {
    if !operation.has_data()? {
        check_writable(&operation).await?;
        return operation.redirect();
    }
    with_body(operation, body, Kind::Append).await?;
    Ok(().into_response())
}

async fn check_writable(operation: &Operation) -> Result<()> {
    let request = fs::CheckAccessRequest {
        path: operation.path.clone(),
        access: WRITE,
    };
    operation.ask(request).await?;
    Ok(())
}

async fn check_creatable(operation: &Operation) -> Result<Target> {
    let parameters = &operation.parameters;
    let flags = parameters
        .text("createflag")
        .unwrap_or_default()
        .to_lowercase();
    let overwrite = parameters.flag("overwrite")?.unwrap_or(false) || flags.contains("overwrite");
    let path = operation.path.clone();
    let Some(old) = operation.ask(fs::StatRequest { path }).await?.entry else {
        if flags.contains("overwrite") && !flags.contains("create") {
            fail!(NotFound, "Can't overwrite non-existent {}", operation.path);
        }
        return Ok(Target::Free);
    };
    if old.is_directory || !overwrite {
        fail!(AlreadyExists, "{} already exists", operation.path);
    }
    check_writable(operation).await?;
    Ok(Target::FileToReplace)
}

/// Runs the part that has a writer as a task of its own, which a client that goes away does not
/// cancel.
async fn with_body(operation: Operation, body: Body, kind: Kind) -> Result<()> {
    let mut upload = Upload::begin(&operation.head, body, operation.silence_limit).await?;
    let work = async move {
        let outcome = match kind {
            Kind::Create => store_new(&operation, &mut upload).await,
            Kind::Append => store_more(&operation, &mut upload).await,
        };
        if outcome.is_err() {
            upload.discard().await;
        }
        outcome
    };
    tokio::spawn(work).await.map_err(Error::other)?
}

fn create_options(parameters: &Parameters) -> Result<CreateOptions> {
    let mut options = CreateOptions::default()
        .parents(parameters.flag("createparent")?.unwrap_or(true))
        .mode(parameters.mode()?.unwrap_or(0o644));
    if let Some(replication) = parameters.number("replication")? {
        options = options.replication(replication);
    }
    if let Some(block_size) = parameters.number("blocksize")? {
        options = options.block_size(block_size);
    }
    Ok(with_unmasked_mode(options, parameters.unmasked_mode()?))
}

/// An upload that breaks leaves nothing, and the file that it was to replace stays.
async fn store_new(operation: &Operation, upload: &mut Upload) -> Result<()> {
    let target = check_creatable(operation).await?;
    let options = create_options(&operation.parameters)?;
    let fs = operation.fs();
    let path = match target {
        Target::Free => operation.path.clone(),
        Target::FileToReplace => unfinished_name(&operation.path),
    };
    let writer = unblock(move || fs.create_with(&path, &options)).await?;
    // By its inode, since another file may have taken the name by the end.
    let written = by_inode(file_id(&writer).unwrap_or_default());
    let mut outcome = upload.store(writer).await;
    if outcome.is_ok() && target == Target::FileToReplace {
        let request = fs::RenameRequest {
            from: written.clone(),
            to: operation.path.clone(),
            overwrite: true,
            into_folder: false,
        };
        outcome = operation.ask(request).await.map(drop);
    }
    if outcome.is_err() {
        let request = fs::DeleteRequest {
            path: written,
            recursive: false,
        };
        let _ = operation.ask(request).await;
    }
    outcome
}

async fn store_more(operation: &Operation, upload: &mut Upload) -> Result<()> {
    let fs = operation.fs();
    let path = operation.path.clone();
    let writer = unblock(move || fs.append(&path))
        .await
        .map_err(wanting_to_append)?;
    upload.store(writer).await
}
