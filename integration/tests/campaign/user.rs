//! Somebody with a token, on the clients' host.

use std::path::PathBuf;
use std::process::Command;

use sengi_base::clock::wall_ms;
use sengi_client::{FileSystem, Result, Settings};
use sengi_integration::hosts::Hosts;
use sengi_integration::{program, wait_until};
use sengi_net::security::{
    AUTHORITY_FILE, AUTHORITY_VARIABLE, Claims, Credentials, Keys, Scope, Security, TOKEN_VARIABLE,
};

use crate::rack::{CLIENT, namenodes};
use crate::site::Site;

/// Longer than any campaign, and than any clock's jump.
const TOKEN_LIFETIME_MS: u64 = 30 * 24 * 3_600_000;

pub struct User<'a> {
    hosts: &'a Hosts,
    authority: PathBuf,
    credentials: Credentials,
}

impl<'a> User<'a> {
    pub fn new(name: &str, site: &Site, hosts: &'a Hosts) -> Self {
        let keys = site.keys_of(0);
        let claims = Claims::new(name, Scope::User, wall_ms(), TOKEN_LIFETIME_MS);
        let token = Keys::load(&keys).unwrap().sign(&claims).unwrap();
        let anonymous = Security::load(Some(&keys)).unwrap().anonymous_credentials();
        Self {
            hosts,
            authority: keys.join(AUTHORITY_FILE),
            credentials: anonymous.with_token(Some(token)),
        }
    }

    pub fn command(&self, program: PathBuf) -> Command {
        let mut command = self.hosts.command(CLIENT, program);
        command
            .env("SENGI_CLUSTER", namenodes())
            .env(AUTHORITY_VARIABLE, &self.authority)
            .env(TOKEN_VARIABLE, self.credentials.token().unwrap().reveal())
            .env_remove("HADOOP_USER_NAME");
        command
    }

    pub fn sengi(&self, words: &str) -> Command {
        let mut command = self.command(program("sengi-under-test"));
        command.args(words.split_whitespace());
        command
    }

    /// `wait` is how long its calls wait for a daemon that is away.
    pub fn try_to_connect(&self, wait: &str) -> Result<FileSystem> {
        let mut settings = Settings::default();
        settings.set("sengi.client.wait", wait)?;
        let credentials = self.credentials.clone();
        let name = credentials.user();
        Ok(sengi_dfs::Cluster::connect_as(&namenodes(), &name, credentials, &settings)?.into())
    }

    pub fn connect(&self, wait: &str) -> FileSystem {
        let mut fs = None;
        wait_until("the NameNode answers", || {
            fs = self.try_to_connect(wait).ok();
            fs.is_some()
        });
        fs.unwrap()
    }
}
