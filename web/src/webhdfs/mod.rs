//! WebHDFS, Hadoop's REST interface to files.
//!
//! A request names a file by its path below `/webhdfs/v1`, and what to do by its method and `op`
//! parameter. Answers are JSON, and a failure names the Java exception that Hadoop would throw.
//!
//! Hadoop redirects reads and writes to a DataNode. Here all data is relayed through this port: a
//! read is answered at once, unless the client is known to demand a redirect. A write is redirected
//! to the address that the client used, since clients expect that before they send a body. An
//! operation that `dispatch` does not list is refused.

mod acls;
mod changes;
mod downloads;
pub mod operation;
mod queries;
mod snapshots;
mod tokens;
mod uploads;
mod xattrs;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use sengi_base::{Error, ErrorKind, Result};
use sengi_proto::acls::Change;
use sengi_server::hadoop::Exception;
use serde_json::json;

use self::operation::{Operation, PREFIX, json_reply};
use crate::gateway::Gateway;
use crate::parameters::{self, Parameters};

/// Who Hadoop takes a nameless caller to be.
const ANONYMOUS: &str = "dr.who";

pub fn refusal(error: Error) -> Response {
    let status = match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::InvalidInput | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
        _ => StatusCode::FORBIDDEN,
    };
    exception_reply(status, error.into())
}

fn exception_reply(status: StatusCode, Exception { class, message }: Exception) -> Response {
    let exception =
        json!({"exception": class.rsplit('.').next(), "javaClassName": class, "message": message});
    (status, json_reply(json!({"RemoteException": exception}))).into_response()
}

pub async fn serve(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let parameters = Parameters::of(request.uri());
    let is_nameless = parameters.text("user.name").is_none();
    let mut response = match answer(&gateway, request).await {
        Ok(response) => response,
        Err(error) if is_nameless && error.to_string().contains(&format!("user={ANONYMOUS}")) => {
            refusal(error.reworded(|cause| {
                format!("{cause}; no name was sent, so add user.name=NAME to the request")
            }))
        }
        Err(error) => refusal(error),
    };
    // Hadoop's client parses this header with a class that Spark's jars lack, and can do without it.
    let is_json = response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if is_json && tokens::is_in_hadoops_form(&parameters) {
        response.headers_mut().remove(CONTENT_TYPE);
    }
    response
}

async fn answer(gateway: &Gateway, request: Request) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let path = parameters::path_after(PREFIX, &head.uri)?;
    let parameters = Parameters::of(&head.uri);
    let token = if tokens::is_about_token(&parameters) {
        // It speaks for the caller, whatever other token has come.
        head.headers.remove(AUTHORIZATION);
        Some(parameters.required("token")?)
    } else {
        parameters.text("delegation")
    };
    let token = token.map(tokens::own_text);
    let token = token.as_ref().map(String::as_bytes);
    let user = parameters.text("user.name").unwrap_or(ANONYMOUS);
    let mut cluster = gateway.admit(&head, token, user).await?;
    if let Some(other) = parameters.text("doas") {
        cluster = match gateway.impersonate(cluster, &head, other).await {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let class = "java.lang.SecurityException";
                let message = format!("Failed to obtain user group information: {error}");
                return Ok(exception_reply(
                    StatusCode::FORBIDDEN,
                    Exception { class, message },
                ));
            }
            outcome => outcome?,
        };
    }
    // The client library would resolve these, and the NameNode refuses them. Both ways must name
    // one file.
    if path.split('/').any(|name| matches!(name, "." | "..")) {
        return Err(parameters::invalid("path", &path));
    }
    let operation = Operation {
        cluster,
        path,
        parameters,
        head,
        silence_limit: gateway.silence_limit(),
    };
    dispatch(operation, body).await
}

async fn dispatch(operation: Operation, body: Body) -> Result<Response> {
    let name = operation.parameters.required("op")?.to_uppercase();
    Ok(match (operation.head.method.as_str(), name.as_str()) {
        ("GET" | "HEAD", "OPEN") => downloads::open(&operation).await?,
        ("GET", "GETFILESTATUS" | "GETFILELINKSTATUS") => {
            json_reply(queries::status(&operation).await?)
        }
        ("GET", "LISTSTATUS") => queries::list(&operation).await?,
        ("GET", "LISTSTATUS_BATCH") => json_reply(queries::list_page(&operation).await?),
        ("GET", "GETCONTENTSUMMARY") => json_reply(queries::summary(&operation).await?),
        ("GET", "GETQUOTAUSAGE") => json_reply(queries::quota_usage(&operation).await?),
        ("GET", "GETSERVERDEFAULTS") => json_reply(queries::server_defaults(&operation)),
        ("GET", "GETSTATUS") => json_reply(queries::space(&operation).await?),
        ("GET", "GETFILECHECKSUM") => queries::checksum(&operation).await?,
        ("GET", "GETFILEBLOCKLOCATIONS") => json_reply(queries::locations(&operation).await?),
        ("GET", "GET_BLOCK_LOCATIONS") => json_reply(queries::located_blocks(&operation).await?),
        ("GET", "CHECKACCESS") => queries::check_access(&operation).await?.into_response(),
        ("GET", "GETHOMEDIRECTORY") => json_reply(json!({"Path": operation.home()})),
        ("GET", "GETTRASHROOT") => {
            json_reply(json!({"Path": operation.home() + "/" + sengi_dfs::TRASH}))
        }
        ("GET", "GETTRASHROOTS") => json_reply(queries::trash_roots(&operation).await?),
        ("GET", "GETDELEGATIONTOKEN") => json_reply(tokens::get(&operation).await?),
        ("PUT", "RENEWDELEGATIONTOKEN") => json_reply(tokens::renew(&operation)?),
        ("PUT", "CANCELDELEGATIONTOKEN") => tokens::cancel(&operation).await?.into_response(),
        ("PUT", "CREATE") => uploads::create(operation, body).await?,
        ("POST", "APPEND") => uploads::append(operation, body).await?,
        ("PUT", "MKDIRS") => changes::make_directories(&operation).await?,
        ("PUT", "RENAME") => changes::rename(&operation).await?,
        ("DELETE", "DELETE") => changes::delete(&operation).await?,
        ("POST", "TRUNCATE") => changes::truncate(&operation).await?,
        ("POST", "CONCAT") => changes::concat(&operation).await?.into_response(),
        ("PUT", "SETREPLICATION") => changes::set_replication(&operation).await?,
        ("PUT", "SETPERMISSION") => changes::set_permission(&operation).await?.into_response(),
        ("PUT", "SETOWNER") => changes::set_owner(&operation).await?.into_response(),
        ("PUT", "SETTIMES") => changes::set_times(&operation).await?.into_response(),
        ("PUT", "SETQUOTA") => changes::set_quota(&operation).await?.into_response(),
        ("GET", "GETACLSTATUS") => json_reply(acls::status(&operation).await?),
        ("PUT", "SETACL") => acls::change(&operation, Change::Set).await?,
        ("PUT", "MODIFYACLENTRIES") => acls::change(&operation, Change::Modify).await?,
        ("PUT", "REMOVEACLENTRIES") => acls::change(&operation, Change::RemoveEntries).await?,
        ("PUT", "REMOVEDEFAULTACL") => acls::change(&operation, Change::RemoveDefault).await?,
        ("PUT", "REMOVEACL") => acls::change(&operation, Change::RemoveAll).await?,
        ("GET", "GETXATTRS") => json_reply(xattrs::get(&operation).await?),
        ("GET", "LISTXATTRS") => json_reply(xattrs::list(&operation).await?),
        ("PUT", "SETXATTR") => xattrs::set(&operation).await?.into_response(),
        ("PUT", "REMOVEXATTR") => xattrs::remove(&operation).await?.into_response(),
        ("PUT", "ALLOWSNAPSHOT") => snapshots::allow(&operation).await?.into_response(),
        ("PUT", "DISALLOWSNAPSHOT") => snapshots::disallow(&operation).await?.into_response(),
        ("PUT", "CREATESNAPSHOT") => json_reply(snapshots::create(&operation).await?),
        ("PUT", "RENAMESNAPSHOT") => snapshots::rename(&operation).await?.into_response(),
        ("DELETE", "DELETESNAPSHOT") => snapshots::delete(&operation).await?.into_response(),
        ("GET", "GETSNAPSHOTDIFF") => json_reply(snapshots::diff(&operation).await?),
        ("GET", "GETSNAPSHOTLIST") => json_reply(snapshots::list(&operation).await?),
        ("GET", "GETSNAPSHOTTABLEDIRECTORYLIST") => {
            json_reply(snapshots::list_snapshottable(&operation).await?)
        }
        (method, _) => {
            return Err(parameters::invalid(
                "op",
                &format!("sengi does not provide {method} {name}"),
            ));
        }
    })
}
