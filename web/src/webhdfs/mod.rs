//! WebHDFS. Data is relayed through this port, and redirects name the address that the client used.

mod changes;
mod queries;
mod uploads;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use sengi_base::{Error, ErrorKind, Result};
use sengi_dfs::Cluster;
use sengi_dfs::FileSystem;
use sengi_proto::Call;
use sengi_server::hadoop::Exception;
use serde_json::{Value, json};

use crate::Web;
use crate::parameters::{self, Parameters};

/// Who Hadoop takes a nameless caller to be.
const ANONYMOUS: &str = "dr.who";
const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

struct Operation {
    cluster: Cluster,
    path: String,
    parameters: Parameters,
    head: Parts,
    silence_limit: Duration,
}

impl Operation {
    async fn ask<C: Call>(&self, request: C) -> Result<C::Reply> {
        self.cluster.namenode().send(request).await
    }

    fn fs(&self) -> FileSystem {
        self.cluster.clone().into()
    }

    fn home(&self) -> String {
        format!("/user/{}", self.cluster.namenode().user())
    }
}

fn json_reply(value: Value) -> Response {
    (JSON, value.to_string()).into_response()
}

fn refusal(error: Error) -> Response {
    let status = match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::InvalidInput | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
        _ => StatusCode::FORBIDDEN,
    };
    let Exception { class, message } = error.into();
    let exception =
        json!({"exception": class.rsplit('.').next(), "javaClassName": class, "message": message});
    (status, json_reply(json!({"RemoteException": exception}))).into_response()
}

pub async fn serve(State(web): State<Arc<Web>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let outcome = async {
        let (path, parameters) = (
            parameters::path_after("/webhdfs/v1", &head.uri)?,
            Parameters::of(&head.uri),
        );
        let cluster = web
            .admit(
                &head,
                parameters.text("delegation").map(str::as_bytes),
                parameters.text("user.name").unwrap_or(ANONYMOUS),
            )
            .await?;
        // The client library would resolve these, and the NameNode refuses them. Both ways must name one file.
        if path.split('/').any(|name| matches!(name, "." | "..")) {
            return Err(parameters::invalid("path", &path));
        }
        dispatch(
            Operation {
                cluster,
                path,
                parameters,
                head,
                silence_limit: web.silence_limit,
            },
            body,
        )
        .await
    };
    outcome.await.unwrap_or_else(refusal)
}

async fn dispatch(operation: Operation, body: Body) -> Result<Response> {
    let (name, it) = (
        operation.parameters.required("op")?.to_uppercase(),
        &operation,
    );
    Ok(match (operation.head.method.as_str(), name.as_str()) {
        ("GET", "OPEN") => queries::open(it).await?,
        ("GET", "GETFILESTATUS") => json_reply(queries::status(it).await?),
        ("GET", "LISTSTATUS") => queries::list(it).await?,
        ("GET", "LISTSTATUS_BATCH") => json_reply(queries::list_page(it).await?),
        ("GET", "GETCONTENTSUMMARY") => json_reply(queries::summary(it).await?),
        ("GET", "GETQUOTAUSAGE") => json_reply(queries::quota_usage(it).await?),
        ("GET", "GETSERVERDEFAULTS") => json_reply(queries::server_defaults(it)),
        ("GET", "GETSTATUS") => json_reply(queries::space(it).await?),
        ("GET", "GETFILECHECKSUM") => json_reply(queries::checksum(it).await?),
        ("GET", "GETFILEBLOCKLOCATIONS") => json_reply(queries::locations(it).await?),
        ("GET", "GET_BLOCK_LOCATIONS") => json_reply(queries::located_blocks(it).await?),
        ("GET", "CHECKACCESS") => queries::check_access(it).await?.into_response(),
        ("GET", "GETHOMEDIRECTORY") => json_reply(json!({"Path": it.home()})),
        ("GET", "GETTRASHROOT") => json_reply(json!({"Path": it.home() + "/.Trash"})),
        ("GET", "GETTRASHROOTS") => json_reply(queries::trash_roots(it).await?),
        ("GET", "GETDELEGATIONTOKEN") => json_reply(json!({"Token": null})),
        ("PUT", "CREATE") => uploads::create(operation, body).await?,
        ("POST", "APPEND") => uploads::append(operation, body).await?,
        ("PUT", "MKDIRS") => changes::make_directories(it).await?,
        ("PUT", "RENAME") => changes::rename(it).await?,
        ("DELETE", "DELETE") => changes::delete(it).await?,
        ("POST", "TRUNCATE") => changes::truncate(it).await?,
        ("POST", "CONCAT") => changes::concat(it).await?.into_response(),
        ("PUT", "SETREPLICATION") => changes::set_replication(it).await?,
        ("PUT", "SETPERMISSION") => changes::set_permission(it).await?.into_response(),
        ("PUT", "SETOWNER") => changes::set_owner(it).await?.into_response(),
        ("PUT", "SETTIMES") => changes::set_times(it).await?.into_response(),
        (method, _) => {
            return Err(parameters::invalid(
                "op",
                &format!("sengi does not provide {method} {name}"),
            ));
        }
    })
}
