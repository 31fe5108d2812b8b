//! `sengi admin token`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;
use jiff::tz::TimeZone;
use sengi_base::{Context, Result};
use sengi_dfs::NAME_SERVICE;
use sengi_net::rpc::Connection;
use sengi_net::security::{Token, delegation, worker_user};
use sengi_proto::fs;

use crate::terminal::{format_time, note, print_table, say};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token for a user, to be set as SENGI_TOKEN
    Issue {
        user: String,
        /// How long it holds
        #[arg(long, default_value = "30d", value_parser = humantime::parse_duration)]
        lifetime: Duration,
        /// Also write it to a file, to be named in HADOOP_TOKEN_FILE_LOCATION
        #[arg(long, value_name = "FILE")]
        hadoop: Option<PathBuf>,
    },
    /// List the tokens that `issue` has given, and that have not expired
    List,
    /// End one token, all that a user has, or a worker's key
    Revoke {
        /// The id that `issue`, `list` and the audit log show
        #[arg(required_unless_present_any = ["user", "worker"], value_parser = |text: &str| u64::from_str_radix(text, 16))]
        id: Option<u64>,
        /// Every token that this user has been given so far
        #[arg(long)]
        user: Option<String>,
        /// Every key that has been made for this node so far
        #[arg(long, value_name = "NODE", conflicts_with = "user")]
        worker: Option<String>,
    },
}

pub fn run(namenode: &Connection, command: Command) -> Result<()> {
    match command {
        Command::Issue {
            user,
            lifetime,
            hadoop,
        } => {
            let lifetime_ms = lifetime.as_millis().min(i64::MAX as u128 / 2) as u64;
            let issued = namenode.call(fs::IssueTokenRequest { user, lifetime_ms })?;
            let token = Token::parse(&issued.token)?;
            if let Some(file) = hadoop {
                write_token_file(&file, &token, namenode)?;
            }
            let claims = token.claims();
            let expiry = format_time(claims.expires_ms, &TimeZone::system(), "%F %T %Z");
            note(&format!(
                "{token:?} for {} holds until {expiry}",
                claims.user
            ));
            say!("{}", token.reveal())
        }
        Command::List => {
            let time = |epoch_ms| format_time(epoch_ms, &TimeZone::system(), "%F %T %Z");
            let mut rows = Vec::new();
            for token in namenode.call(fs::ListTokensRequest {})?.tokens {
                let state = if token.is_revoked { "revoked" } else { "valid" };
                rows.push([
                    format!("{:016x}", token.id),
                    token.user,
                    time(token.issued_ms),
                    time(token.expires_ms),
                    state.to_owned(),
                ]);
            }
            print_table(["ID", "USER", "ISSUED", "EXPIRES", "STATE"], rows)
        }
        Command::Revoke { id, user, worker } => {
            let user = user.or(worker.as_deref().map(worker_user));
            namenode.call(fs::RevokeTokensRequest { id, user })?;
            say!("revoked")
        }
    }
}

/// Only its owner can read it, whatever file had that name before.
pub fn write_token_file(file: &Path, token: &Token, namenode: &Connection) -> Result<()> {
    let mut names = namenode.addresses();
    names.push(NAME_SERVICE.to_owned());
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    let mut unfinished = tempfile::NamedTempFile::new_in(folder).context(folder.display())?;
    unfinished.write_all(&delegation::token_file(token, &names))?;
    std::fs::rename(unfinished.path(), &file).context(file.display())
}
