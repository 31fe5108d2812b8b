//! One interface over a cluster's file system and the local one.

use std::io::{Read, Write};
use std::sync::Arc;

use sengi_base::{Context, Result, Settings, error, fail};
use sengi_net::security;

use crate::backend::{Attributes, Backend};
use crate::cluster::Cluster;
use crate::local::Local;
use crate::path::{self, Location};
use crate::{FileStatus, Reader, Summary, Writer};

/// How [`FileSystem::create_with`] makes a file.
#[derive(Clone, Debug)]
pub struct CreateOptions {
    pub(crate) overwrite: bool,
    pub(crate) parents: bool,
    pub(crate) replication: Option<u32>,
    pub(crate) block_size: Option<u64>,
    pub(crate) mode: Option<u32>,
}

impl Default for CreateOptions {
    fn default() -> Self {
        Self {
            overwrite: false,
            parents: true,
            replication: None,
            block_size: None,
            mode: None,
        }
    }
}

impl CreateOptions {
    /// Whether an existing file is replaced. By default it is an error.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Whether missing folders are made, as they are by default.
    pub fn parents(self, parents: bool) -> Self {
        Self { parents, ..self }
    }

    /// Overrides `dfs.replication`.
    pub fn replication(self, replication: u32) -> Self {
        Self {
            replication: Some(replication),
            ..self
        }
    }

    /// The permission bits on a cluster, in place of those that the umask leaves.
    pub fn mode(self, mode: u32) -> Self {
        Self {
            mode: Some(mode),
            ..self
        }
    }

    /// Overrides `dfs.blocksize`.
    pub fn block_size(self, bytes: u64) -> Self {
        Self {
            block_size: Some(bytes),
            ..self
        }
    }
}

/// A cluster's file system, or the local one. Clones share a connection, and threads may use it at once.
///
/// A path may be absolute, a URI, or relative: to `/user/NAME` on a cluster, and locally to the working folder.
#[derive(Clone)]
pub struct FileSystem {
    backend: Arc<dyn Backend>,
    cluster: Option<Cluster>,
    home: String,
}

impl FileSystem {
    /// Connects to the NameNode at `HOST:PORT`, as `HADOOP_USER_NAME` or else as the current account.
    /// The cluster's own settings fill in for those not given.
    ///
    /// A secure cluster needs `SENGI_CA` and `SENGI_TOKEN`, and the token names the user.
    pub fn connect(address: &str, settings: &Settings) -> Result<Self> {
        let is_open = security::own()?.token.is_none();
        let named = std::env::var("HADOOP_USER_NAME")
            .ok()
            .filter(|name| is_open && !name.is_empty());
        Self::connect_as(address, &named.unwrap_or_else(security::own_user), settings)
    }

    /// Connects as the given user.
    pub fn connect_as(address: &str, user: &str, settings: &Settings) -> Result<Self> {
        Ok(Cluster::connect(address, user, settings)?.into())
    }

    /// This machine's own files.
    pub fn local() -> Result<Self> {
        let folder = std::env::current_dir().context("the working folder")?;
        Ok(Self {
            backend: Arc::new(Local { maps_files: false }),
            cluster: None,
            home: crate::local::text_of(&folder)?.to_owned(),
        })
    }

    /// The absolute path that `path` stands for, without a scheme.
    pub fn resolve(&self, path: &str) -> Result<String> {
        let (location, plain) = Location::split(path)?;
        let is_own = match (location, &self.cluster) {
            (Location::Unspecified, _) | (Location::Local, None) => true,
            (Location::Cluster(address), Some(cluster)) => cluster.is_at(address)?,
            _ => false,
        };
        if !is_own {
            fail!(InvalidInput, "{path} is not on {}", self.uri("/")?);
        }
        match self.cluster {
            // Locally, `..` after a symbolic link is not the folder that the text suggests.
            None if plain.split('/').any(|name| name == "..") => {
                crate::local::resolve_dots(&self.home, plain)
            }
            _ => path::normalize(&self.home, plain),
        }
    }

    /// The path as a full `hdfs://` or `file://` URI.
    pub fn uri(&self, path: &str) -> Result<String> {
        let prefix = self.cluster.as_ref().map_or("file://".to_owned(), |it| {
            format!("hdfs://{}", it.namenode().address())
        });
        Ok(prefix + &self.resolve(path)?)
    }

    /// Describes a file or folder, if there is one.
    pub fn find(&self, path: &str) -> Result<Option<FileStatus>> {
        self.backend.stat(&self.resolve(path)?)
    }

    /// Describes a file or folder that must exist.
    pub fn status(&self, path: &str) -> Result<FileStatus> {
        self.find(path)?
            .ok_or_else(|| error!(NotFound, "{path}: No such file or directory"))
    }

    /// A folder's entries in name order, or a file itself.
    pub fn list(&self, path: &str) -> Result<Vec<FileStatus>> {
        self.backend.list(&self.resolve(path)?, false)
    }

    /// As [`Self::list`], with each file's blocks. Local files have none.
    pub fn list_with_blocks(&self, path: &str) -> Result<Vec<FileStatus>> {
        self.backend.list(&self.resolve(path)?, true)
    }

    /// What a pattern with `*`, `?`, `[a-z]` or `{a,b}` matches, in path order. If that is nothing, a file of that
    /// very name counts.
    pub fn glob(&self, pattern: &str) -> Result<Vec<FileStatus>> {
        crate::glob::expand(&*self.backend, &self.resolve(pattern)?)
    }

    /// Counts what a folder holds.
    pub fn summarize(&self, path: &str) -> Result<Summary> {
        self.backend.summarize(&self.resolve(path)?)
    }

    /// Makes a new folder in an existing one.
    pub fn create_dir(&self, path: &str) -> Result<FileStatus> {
        self.backend.make_directory(&self.resolve(path)?, false)
    }

    /// Makes a folder and its parents, where they are missing.
    pub fn create_dir_all(&self, path: &str) -> Result<FileStatus> {
        self.backend.make_directory(&self.resolve(path)?, true)
    }

    /// Moves a file or folder to a name that is free.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.backend
            .rename(&self.resolve(from)?, &self.resolve(to)?, false)
    }

    /// Moves a file over any file, or a folder over any empty folder, in one step.
    pub fn rename_over(&self, from: &str, to: &str) -> Result<()> {
        self.backend
            .rename(&self.resolve(from)?, &self.resolve(to)?, true)
    }

    /// Deletes a file or an empty folder.
    pub fn remove(&self, path: &str) -> Result<()> {
        self.backend.delete(&self.resolve(path)?, false)
    }

    /// Deletes a file, or a folder with all that it holds.
    pub fn remove_all(&self, path: &str) -> Result<()> {
        self.backend.delete(&self.resolve(path)?, true)
    }

    /// Sets the permission bits.
    pub fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        self.set_attributes(
            path,
            Attributes {
                mode: Some(mode),
                ..Attributes::default()
            },
        )
    }

    /// Sets the owner, the group or both.
    pub fn set_owner(&self, path: &str, owner: Option<&str>, group: Option<&str>) -> Result<()> {
        let (owner, group) = (owner.map(str::to_owned), group.map(str::to_owned));
        self.set_attributes(
            path,
            Attributes {
                owner,
                group,
                ..Attributes::default()
            },
        )
    }

    /// Sets either time or both, in milliseconds since 1970.
    pub fn set_times(
        &self,
        path: &str,
        modified_ms: Option<u64>,
        accessed_ms: Option<u64>,
    ) -> Result<()> {
        self.set_attributes(
            path,
            Attributes {
                modified_ms,
                accessed_ms,
                ..Attributes::default()
            },
        )
    }

    /// Sets how many replicas a file's blocks should have. The cluster then adds or removes some.
    pub fn set_replication(&self, path: &str, replication: u32) -> Result<()> {
        self.set_attributes(
            path,
            Attributes {
                replication: Some(replication),
                ..Attributes::default()
            },
        )
    }

    /// Opens a file for reading.
    pub fn open(&self, path: &str) -> Result<Reader> {
        self.backend.open(&self.resolve(path)?)
    }

    /// Makes a new file, and any missing folders above it.
    pub fn create(&self, path: &str) -> Result<Writer> {
        self.create_with(path, &CreateOptions::default())
    }

    /// Makes a file.
    pub fn create_with(&self, path: &str, options: &CreateOptions) -> Result<Writer> {
        self.backend.create(&self.resolve(path)?, options)
    }

    /// Opens an existing file to add to its end.
    pub fn append(&self, path: &str) -> Result<Writer> {
        self.backend.append(&self.resolve(path)?)
    }

    /// Shortens a file, and waits until that is done on its replicas.
    pub fn truncate(&self, path: &str, length: u64) -> Result<()> {
        self.backend.truncate(&self.resolve(path)?, length)
    }

    /// Reads a whole file.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.open(path)?.read_to_end(&mut content)?;
        Ok(content)
    }

    /// Makes a new file with this content.
    pub fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        let mut writer = self.create(path)?;
        writer.write_all(content)?;
        writer.close()
    }
}

/// The local file system as `--local` jobs read it.
pub fn mapped_local() -> Result<FileSystem> {
    Ok(FileSystem {
        backend: Arc::new(Local { maps_files: true }),
        ..FileSystem::local()?
    })
}

pub trait Internals {
    /// Fails for the local file system.
    fn cluster(&self) -> Result<&Cluster>;
    fn set_attributes(&self, path: &str, attributes: Attributes) -> Result<()>;
}

impl Internals for FileSystem {
    fn cluster(&self) -> Result<&Cluster> {
        self.cluster.as_ref().ok_or_else(|| {
            error!(
                Unsupported,
                "this needs a cluster, not the local file system"
            )
        })
    }

    fn set_attributes(&self, path: &str, attributes: Attributes) -> Result<()> {
        self.backend
            .set_attributes(&self.resolve(path)?, attributes)
    }
}

#[doc(hidden)]
impl From<Cluster> for FileSystem {
    fn from(cluster: Cluster) -> Self {
        let home = format!("/user/{}", cluster.namenode().user());
        Self {
            backend: Arc::new(cluster.clone()),
            cluster: Some(cluster),
            home,
        }
    }
}
