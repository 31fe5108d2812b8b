//! The operations on ACLs.

use axum::response::{IntoResponse, Response};
use sengi_base::{Result, error};
use sengi_proto::acls::{Change, ChangeAclRequest, GetAclRequest, parse_entries};
use serde_json::{Value, json};

use super::operation::Operation;

pub async fn status(operation: &Operation) -> Result<Value> {
    let path = operation.path.clone();
    let status = operation.ask(GetAclRequest { path }).await?.status;
    let entries: Vec<String> = status.entries.iter().map(ToString::to_string).collect();
    Ok(json!({"AclStatus": {
        "entries": entries,
        "owner": status.owner,
        "group": status.group,
        "permission": format!("{:o}", status.mode.unwrap_or_default().bits),
        "stickyBit": status.sticky,
    }}))
}

pub async fn change(operation: &Operation, change: Change) -> Result<Response> {
    let spec = match change {
        Change::RemoveDefault | Change::RemoveAll => "",
        Change::Set | Change::Modify | Change::RemoveEntries => {
            operation.parameters.required("aclspec")?
        }
    };
    let request = ChangeAclRequest {
        path: operation.path.clone(),
        entries: parse_entries(spec, change).map_err(|why| error!(InvalidInput, "{why}"))?,
        change: Some(change.into()),
    };
    operation.ask(request).await?;
    Ok(().into_response())
}
