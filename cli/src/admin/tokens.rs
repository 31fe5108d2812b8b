//! `sengi admin token`.

use std::time::Duration;

use clap::Subcommand;
use jiff::tz::TimeZone;
use sengi_base::Result;
use sengi_net::rpc::Connection;
use sengi_net::security::Token;
use sengi_proto::fs;

use crate::terminal::{format_time, note, say};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token for a user, to be set as SENGI_TOKEN
    Issue {
        user: String,
        /// How long it holds
        #[arg(long, default_value = "30d", value_parser = humantime::parse_duration)]
        lifetime: Duration,
    },
    /// End one token, or all that a user has
    Revoke {
        /// The id that `issue` and the audit log show
        #[arg(required_unless_present = "user", value_parser = |text: &str| u64::from_str_radix(text, 16))]
        id: Option<u64>,
        /// Every token that this user has been given so far
        #[arg(long)]
        user: Option<String>,
    },
}

pub fn run(namenode: &Connection, command: Command) -> Result<()> {
    match command {
        Command::Issue { user, lifetime } => {
            let lifetime_ms = lifetime.as_millis().min(i64::MAX as u128 / 2) as u64;
            let issued = namenode.call(fs::IssueTokenRequest { user, lifetime_ms })?;
            let token = Token::parse(&issued.token)?;
            let claims = token.claims();
            let expiry = format_time(claims.expires_ms, &TimeZone::system(), "%F %T %Z");
            note(&format!(
                "{token:?} for {} holds until {expiry}",
                claims.user
            ));
            say!("{}", token.reveal())
        }
        Command::Revoke { id, user } => {
            namenode.call(fs::RevokeTokensRequest { id, user })?;
            say!("revoked")
        }
    }
}
