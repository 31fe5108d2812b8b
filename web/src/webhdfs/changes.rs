//! The operations that change names and attributes.

use axum::response::{IntoResponse, Response};
use sengi_base::settings::{Configure, REPLICATION};
use sengi_base::{Result, fail};
use sengi_proto::fs::{self, SetAttributesRequest};
use sengi_proto::quotas::{SetQuotaRequest, UNCHANGED};
use sengi_server::hadoop::{
    DELETE_FAILURES, RENAME_FAILURES, REPLICATION_FAILURES, false_on, wanting_a_file,
};
use serde_json::json;

use super::operation::{Operation, json_reply};
use crate::threads::unblock;

const DEFAULT_MODE: u32 = 0o755;

fn flag(value: bool) -> Response {
    json_reply(json!({"boolean": value}))
}

pub async fn make_directories(operation: &Operation) -> Result<Response> {
    let request = fs::MakeDirectoryRequest {
        path: operation.path.clone(),
        mode: operation.parameters.mode()?.unwrap_or(DEFAULT_MODE),
        unmasked_mode: operation.parameters.unmasked_mode()?,
        parents: true,
    };
    operation.ask(request).await?;
    Ok(flag(true))
}

/// Hadoop has two renames. The one with options fails with an exception. The one without moves
/// into a folder that is in the way, and answers most failures with false.
pub async fn rename(operation: &Operation) -> Result<Response> {
    let options = operation.parameters.text("renameoptions");
    let request = fs::RenameRequest {
        from: operation.path.clone(),
        to: operation.parameters.required("destination")?.to_owned(),
        overwrite: options.is_some_and(|options| options.to_uppercase().contains("OVERWRITE")),
        into_folder: options.is_none(),
    };
    let outcome = operation.ask(request).await;
    if options.is_none() {
        return Ok(flag(false_on(RENAME_FAILURES, outcome)?));
    }
    outcome?;
    Ok(().into_response())
}

pub async fn delete(operation: &Operation) -> Result<Response> {
    let request = fs::DeleteRequest {
        path: operation.path.clone(),
        recursive: operation.parameters.flag("recursive")?.unwrap_or(false),
    };
    let outcome = operation.ask(request).await;
    Ok(flag(false_on(DELETE_FAILURES, outcome)?))
}

/// It answers once the file is closed again, so the flag that says so is always true.
pub async fn truncate(operation: &Operation) -> Result<Response> {
    let Some(length) = operation.parameters.number("newlength")? else {
        fail!(InvalidInput, "the parameter newlength is missing");
    };
    let fs = operation.fs();
    let path = operation.path.clone();
    unblock(move || fs.truncate(&path, length))
        .await
        .map_err(wanting_a_file)?;
    Ok(flag(true))
}

pub async fn concat(operation: &Operation) -> Result<()> {
    let sources = operation.parameters.required("sources")?;
    let request = fs::ConcatRequest {
        target: operation.path.clone(),
        sources: sources.split(',').map(str::to_owned).collect(),
    };
    operation.ask(request).await.map_err(wanting_a_file)?;
    Ok(())
}

/// A request for the operation's path that changes nothing yet.
fn attributes_request(operation: &Operation) -> SetAttributesRequest {
    SetAttributesRequest {
        path: operation.path.clone(),
        ..Default::default()
    }
}

pub async fn set_replication(operation: &Operation) -> Result<Response> {
    let wanted = operation.parameters.number("replication")?;
    let default = operation.cluster.settings().get(&REPLICATION);
    let mut request = attributes_request(operation);
    request.replication = Some(wanted.unwrap_or(default));
    let outcome = operation.ask(request).await;
    Ok(flag(false_on(REPLICATION_FAILURES, outcome)?))
}

pub async fn set_permission(operation: &Operation) -> Result<()> {
    let mut request = attributes_request(operation);
    request.mode = Some(operation.parameters.mode()?.unwrap_or(DEFAULT_MODE));
    operation.ask(request).await?;
    Ok(())
}

pub async fn set_owner(operation: &Operation) -> Result<()> {
    let mut request = attributes_request(operation);
    request.owner = operation.parameters.text("owner").map(str::to_owned);
    request.group = operation.parameters.text("group").map(str::to_owned);
    operation.ask(request).await?;
    Ok(())
}

pub async fn set_quota(operation: &Operation) -> Result<()> {
    let parameters = &operation.parameters;
    let request = SetQuotaRequest {
        path: operation.path.clone(),
        names: parameters.number("namespacequota")?.unwrap_or(UNCHANGED),
        space: parameters.number("storagespacequota")?.unwrap_or(UNCHANGED),
        storage_type: None,
    };
    operation.ask(request).await?;
    Ok(())
}

/// A time of -1 is left as it is.
pub async fn set_times(operation: &Operation) -> Result<()> {
    let time = |name| -> Result<Option<u64>> {
        let signed: Option<i64> = operation.parameters.number(name)?;
        Ok(signed.and_then(|time| u64::try_from(time).ok()))
    };
    let mut request = attributes_request(operation);
    request.modified_ms = time("modificationtime")?;
    request.accessed_ms = time("accesstime")?;
    operation.ask(request).await?;
    Ok(())
}
