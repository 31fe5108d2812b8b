//! One end of a copy: a file system that the driver and every map can reach by this description.

use sengi_base::{Context, Result, Settings};
use sengi_client::FileSystem;
use sengi_dfs::{Internals, Location, check_plain_is_allowed, connect_to_any, host_and_port};
use sengi_net::security::Credentials;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum End {
    /// The cluster that runs the job.
    Own,
    /// As in Hadoop, each node has to have these files.
    Local,
    Other {
        address: String,
    },
}

impl End {
    /// Where a path or URI lies, and its path there.
    pub fn of<'a>(argument: &'a str, own: &FileSystem) -> Result<(Self, &'a str)> {
        let (location, path) = Location::split(argument)?;
        let cluster = own.cluster()?;
        let address = match location {
            Location::Unspecified | Location::Cluster("") => return Ok((Self::Own, path)),
            Location::Local => return Ok((Self::Local, path)),
            Location::Cluster(address) => address,
        };
        // An error only says that it is no cluster that takes this one's credentials.
        if cluster.is_at(address).unwrap_or(false) {
            return Ok((Self::Own, path));
        }
        let address = host_and_port(address);
        Ok((Self::Other { address }, path))
    }

    /// Another cluster is shown no token, and is told the user's name. `given` holds only what the
    /// user has set, so that the other cluster's defaults hold for the rest.
    pub fn connect(&self, own: &FileSystem, given: &Settings) -> Result<FileSystem> {
        match self {
            Self::Own => Ok(own.clone()),
            Self::Local => FileSystem::local(),
            Self::Other { address } => {
                let namenode = own.cluster()?.namenode();
                check_plain_is_allowed(namenode.credentials(), given).context(address)?;
                connect_to_any(address, namenode.user(), Credentials::default(), given)
            }
        }
    }
}
