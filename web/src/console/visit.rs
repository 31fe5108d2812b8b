//! One request for a page, from a visitor who has been admitted.

use std::sync::Arc;

use axum::http::request::Parts;
use sengi_base::{ErrorKind, Result, error, linux};
use sengi_dfs::{Cluster, FileSystem};
use sengi_proto::JobId;

use super::layout::{Refusal, failure};
use super::{Console, login};
use crate::parameters::Parameters;

/// Paths travel as parameters, since browsers rewrite some names in a URL's own path.
pub struct Visit {
    pub console: Arc<Console>,
    pub cluster: Cluster,
    pub fs: FileSystem,
    pub parameters: Parameters,
}

impl Visit {
    /// In open mode the visitor is whoever started the NameNode.
    pub async fn admit(console: Arc<Console>, head: &Parts) -> Result<Self, Refusal> {
        let cookie = login::cookie(&head.headers);
        match console
            .gateway
            .admit(head, cookie, &linux::account_name())
            .await
        {
            Ok(cluster) => Ok(Self {
                console,
                fs: cluster.clone().into(),
                cluster,
                parameters: Parameters::of(&head.uri),
            }),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                // A visitor who has not signed in yet has made no mistake.
                let cause = if cookie.is_some() { Some(&error) } else { None };
                let place = head
                    .uri
                    .path_and_query()
                    .map_or("/", |place| place.as_str());
                Err(login::form(cause, place))
            }
            Err(error) => Err(failure(&error, None)),
        }
    }

    /// Never a URI, which would send the visitor's request on to another host.
    pub fn path(&self) -> String {
        let given = self.parameters.text("path").unwrap_or_default();
        format!("/{}", given.trim_start_matches('/'))
    }

    pub fn job(&self) -> Result<JobId> {
        let id = self.parameters.required("id")?;
        id.parse().map_err(|why| error!(InvalidInput, "{why}"))
    }

    /// The visitor's name. In open mode nobody signs in.
    pub fn signed_in(&self) -> Option<String> {
        let namenode = self.cluster.namenode();
        if namenode.token().is_some() {
            Some(namenode.user().to_owned())
        } else {
            None
        }
    }
}
