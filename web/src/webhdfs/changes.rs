//! The operations that change names and attributes.

use axum::response::{IntoResponse, Response};
use sengi_base::settings::{Configure, REPLICATION};
use sengi_base::{Result, error};
use sengi_proto::fs::{self, SetAttributesRequest};
use sengi_server::hadoop::{
    DELETE_FAILURES, RENAME_FAILURES, REPLICATION_FAILURES, false_on, wanting_a_file,
};

use super::{Operation, json_reply};
use crate::threads::unblock;

fn flag(value: bool) -> Response {
    json_reply(serde_json::json!({"boolean": value}))
}

pub async fn make_directories(it: &Operation) -> Result<Response> {
    let mode = it.parameters.mode()?.unwrap_or(0o755);
    it.ask(fs::MakeDirectoryRequest {
        path: it.path.clone(),
        mode,
        parents: true,
    })
    .await
    .map(|_| flag(true))
}

pub async fn rename(it: &Operation) -> Result<Response> {
    let (from, to, options) = (
        it.path.clone(),
        it.parameters.required("destination")?.to_owned(),
        it.parameters.text("renameoptions"),
    );
    let overwrite = options.is_some_and(|options| options.to_uppercase().contains("OVERWRITE"));
    let outcome = it
        .ask(fs::RenameRequest {
            from,
            to,
            overwrite,
            into_folder: options.is_none(),
        })
        .await;
    if options.is_some() {
        outcome.map(|_| ().into_response())
    } else {
        false_on(RENAME_FAILURES, outcome).map(flag)
    }
}

pub async fn delete(it: &Operation) -> Result<Response> {
    let recursive = it.parameters.flag("recursive")?.unwrap_or(false);
    false_on(
        DELETE_FAILURES,
        it.ask(fs::DeleteRequest {
            path: it.path.clone(),
            recursive,
        })
        .await,
    )
    .map(flag)
}

/// It answers once the file is closed again, so the flag that says so is always true.
pub async fn truncate(it: &Operation) -> Result<Response> {
    let length = it
        .parameters
        .number("newlength")?
        .ok_or_else(|| error!(InvalidInput, "the parameter newlength is missing"))?;
    let (fs, path) = (it.fs(), it.path.clone());
    unblock(move || fs.truncate(&path, length))
        .await
        .map(|()| flag(true))
        .map_err(wanting_a_file)
}

pub async fn concat(it: &Operation) -> Result<()> {
    let sources = it
        .parameters
        .required("sources")?
        .split(',')
        .map(str::to_owned)
        .collect();
    it.ask(fs::ConcatRequest {
        target: it.path.clone(),
        sources,
    })
    .await
    .map(drop)
}

async fn set(it: &Operation, attributes: SetAttributesRequest) -> Result<()> {
    it.ask(SetAttributesRequest {
        path: it.path.clone(),
        ..attributes
    })
    .await
    .map(drop)
}

pub async fn set_replication(it: &Operation) -> Result<Response> {
    let replication = it
        .parameters
        .number("replication")?
        .or(Some(it.cluster.settings().get(&REPLICATION)));
    false_on(
        REPLICATION_FAILURES,
        set(
            it,
            SetAttributesRequest {
                replication,
                ..Default::default()
            },
        )
        .await,
    )
    .map(flag)
}

pub async fn set_permission(it: &Operation) -> Result<()> {
    set(
        it,
        SetAttributesRequest {
            mode: it.parameters.mode()?.or(Some(0o755)),
            ..Default::default()
        },
    )
    .await
}

pub async fn set_owner(it: &Operation) -> Result<()> {
    let [owner, group] = ["owner", "group"].map(|name| it.parameters.text(name).map(str::to_owned));
    set(
        it,
        SetAttributesRequest {
            owner,
            group,
            ..Default::default()
        },
    )
    .await
}

/// A time of -1 is left as it is.
pub async fn set_times(it: &Operation) -> Result<()> {
    let time = |name| {
        it.parameters
            .number::<i64>(name)
            .map(|time| time?.try_into().ok())
    };
    let (modified_ms, accessed_ms) = (time("modificationtime")?, time("accesstime")?);
    set(
        it,
        SetAttributesRequest {
            modified_ms,
            accessed_ms,
            ..Default::default()
        },
    )
    .await
}
