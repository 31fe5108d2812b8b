//! `hdfs haadmin`: which NameNode is active.

use std::time::Duration;

use sengi_base::{Result, error, fail};
use sengi_dfs::{NAME_SERVICE, namenodes};
use sengi_net::rpc::Connection;
use sengi_net::security::Credentials;
use sengi_proto::masters::GetRoleRequest;

use crate::generic::Generic;
use crate::hadoop_home::{all_namenodes, namenode_id};
use crate::terminal::say;

const ANSWER_LIMIT: Duration = Duration::from_secs(2);

pub fn run(generic: &Generic, words: &[&str]) -> Result<()> {
    let (service, words) = match words {
        ["-ns", service, rest @ ..] => (*service, rest),
        _ => (NAME_SERVICE, words),
    };
    let masters = masters(generic, service)?;
    match words {
        ["-getAllServiceState"] => {
            for (_, address) in &masters {
                let state =
                    state_at(address).unwrap_or_else(|error| format!("Failed to connect: {error}"));
                say!("{address:<50} {state:<10}")?;
            }
            Ok(())
        }
        ["-getServiceState", id] => {
            let found = masters.iter().find(|(known, _)| known == id);
            let (_, address) = found.ok_or_else(|| {
                let ids: Vec<&str> = masters.iter().map(|(id, _)| id.as_str()).collect();
                error!(
                    InvalidInput,
                    "Unable to determine service address for namenode '{id}'; the ids are {}",
                    ids.join(", ")
                )
            })?;
            say!("{}", state_at(address)?)
        }
        [
            "-failover" | "-transitionToActive" | "-transitionToStandby",
            ..,
        ] => {
            fail!(
                Unsupported,
                "the masters elect the active NameNode; use `sengi admin masters transfer`"
            )
        }
        _ => fail!(
            InvalidInput,
            "usage: hdfs haadmin [-ns NAME] -getServiceState ID | -getAllServiceState"
        ),
    }
}

/// Each NameNode's id and address: those of the site files, or else numbered as `cluster env` would.
fn masters(generic: &Generic, service: &str) -> Result<Vec<(String, String)>> {
    let settings = &generic.settings;
    match settings.text(&format!("dfs.ha.namenodes.{service}")) {
        Some(ids) if generic.cluster.is_none() => {
            let ids = ids.split(',').map(|id| id.trim().to_owned());
            Ok(ids.zip(namenodes(service, settings)).collect())
        }
        _ => {
            let given = namenodes(&generic.default_fs(), settings);
            let addresses = all_namenodes(given, Credentials::from_environment()?)?;
            Ok((0..).map(namenode_id).zip(addresses).collect())
        }
    }
}

fn state_at(address: &str) -> Result<String> {
    let namenode = Connection::new("NameNode", address, Credentials::from_environment()?)?;
    let role = namenode.call_once(GetRoleRequest {}, ANSWER_LIMIT)?;
    Ok(if role.is_active { "active" } else { "standby" }.to_owned())
}
