//! What a local cluster consists of, as `cluster.json` in its folder records it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sengi_base::lock::FolderLock;
use sengi_base::settings::{Configure, KEYS, Settings};
use sengi_base::{Context, Error, Result, durable, fail};
use sengi_net::rpc::Connection;
use sengi_net::security::{CLUSTER_KEY_FILE, Security};
use serde::{Deserialize, Serialize};

use crate::network::Network;

pub const DEFAULT_NODES: u32 = 3;
pub const DEFAULT_RACKS: u32 = 2;

const FILE: &str = "cluster.json";
const OWN_KEYS: &str = "keys";
const FORMAT: &str = "sengi-cluster";
/// A cluster with one master is still described in version 1, which sengi 0.1.0 reads.
const VERSION: u32 = 2;

#[derive(Clone, Copy)]
pub enum History {
    New,
    /// Its daemons have folders, and may have had their ports a moment ago.
    HasRun,
}

/// Where `--secure` makes the keys of the cluster in this folder.
pub fn own_keys_in(folder: &Path) -> PathBuf {
    folder.join(OWN_KEYS)
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    NameNode,
    JobTracker,
    DataNode,
    TaskTracker,
}

impl Role {
    pub fn command(self) -> &'static str {
        match self {
            Self::NameNode => "namenode",
            Self::JobTracker => "jobtracker",
            Self::DataNode => "datanode",
            Self::TaskTracker => "tasktracker",
        }
    }

    pub fn is_master(self) -> bool {
        matches!(self, Self::NameNode | Self::JobTracker)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub role: Role,
    pub node: Option<String>,
    pub rack: Option<String>,
    /// 0 until a free one has been picked.
    pub port: u16,
    /// The name of its folder and its log, if it has been renamed since it was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_name: Option<String>,
    /// A NameNode that has not been seen to vote, and so has no folder to lose.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_joining: bool,
}

impl Member {
    fn stored_name(&self) -> &str {
        self.first_name.as_ref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    format: String,
    version: u32,
    #[serde(skip)]
    pub folder: PathBuf,
    pub network: Network,
    pub racks: u32,
    /// The port that `--port` gave. Later members run on from it, unless it is 0.
    pub first_port: u16,
    pub settings: BTreeMap<String, String>,
    /// Whether the keys that the settings name were the folder's own when it was saved, and so move
    /// with it. sengi 0.1.0 did not record that.
    #[serde(default)]
    has_own_keys: Option<bool>,
    /// A NameNode is the first, and a JobTracker the second.
    pub members: Vec<Member>,
}

impl Layout {
    pub fn new(folder: PathBuf, network: Network, racks: u32, first_port: u16) -> Result<Self> {
        let mut layout = Self {
            format: FORMAT.to_owned(),
            version: 1,
            folder,
            network,
            racks,
            first_port,
            settings: BTreeMap::new(),
            has_own_keys: None,
            members: Vec::new(),
        };
        layout.add(Role::NameNode, None)?;
        layout.add(Role::JobTracker, None)?;
        Ok(layout)
    }

    /// `number` is that of its node or its master.
    fn add(&mut self, role: Role, number: Option<u32>) -> Result<()> {
        let Ok(port) = u16::try_from(usize::from(self.first_port) + self.members.len()) else {
            fail!(
                InvalidInput,
                "the cluster's ports would run past 65535; choose a lower --port"
            );
        };
        let name = match number {
            Some(number) => format!("{}-{number}", role.command()),
            None => role.command().to_owned(),
        };
        let (node, rack) = match number {
            None => (None, None),
            Some(number) if role.is_master() => (Some(format!("master-{number}")), None),
            Some(number) => {
                let rack = format!("/rack-{}", (number - 1) % self.racks + 1);
                (Some(format!("node-{number}")), Some(rack))
            }
        };
        self.members.push(Member {
            name,
            role,
            node,
            rack,
            first_name: None,
            is_joining: role == Role::NameNode && number.is_some(),
            port: if self.first_port == 0 { 0 } else { port },
        });
        Ok(())
    }

    pub fn nodes(&self) -> u32 {
        self.with_role(Role::DataNode).count() as u32
    }

    pub fn masters(&self) -> u32 {
        self.with_role(Role::NameNode).count() as u32
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Member> {
        self.members
            .iter()
            .filter(move |member| member.role == role)
    }

    pub fn grow_masters_to(&mut self, masters: u32, history: History) -> Result<()> {
        if self.masters() == 1 && masters > 1 {
            self.version = VERSION;
            for first in &mut self.members[..2] {
                let name =
                    std::mem::replace(&mut first.name, format!("{}-1", first.role.command()));
                first.node = Some("master-1".to_owned());
                match history {
                    History::New => first.is_joining = first.role == Role::NameNode,
                    History::HasRun => first.first_name = Some(name),
                }
            }
        }
        for master in self.masters() + 1..=masters {
            self.add(Role::NameNode, Some(master))?;
            self.add(Role::JobTracker, Some(master))?;
        }
        Ok(())
    }

    pub fn grow_to(&mut self, nodes: u32) -> Result<()> {
        for node in self.nodes() + 1..=nodes {
            self.add(Role::DataNode, Some(node))?;
            self.add(Role::TaskTracker, Some(node))?;
        }
        Ok(())
    }

    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.context(path.display())?,
        };
        let mut layout: Self = serde_json::from_slice(&bytes)
            .map_err(Error::other)
            .context(path.display())?;
        if layout.format != FORMAT || !(1..=VERSION).contains(&layout.version) || layout.racks == 0
        {
            fail!(
                Unsupported,
                "{} is not a cluster description of version {VERSION} or below; use the sengi that wrote it",
                path.display()
            );
        }
        let roles: Vec<Role> = layout.members.iter().map(|member| member.role).collect();
        if !roles.starts_with(&[Role::NameNode, Role::JobTracker]) {
            fail!(
                InvalidInput,
                "the members in {} must start with a NameNode and a JobTracker",
                path.display()
            );
        }

        layout.folder = folder.to_owned();
        let has_own_keys = layout
            .has_own_keys
            .unwrap_or_else(|| layout.seems_to_have_own_keys());
        if has_own_keys {
            layout.settings.insert(
                KEYS.name.to_owned(),
                layout.own_keys().display().to_string(),
            );
        }
        Ok(Some(layout))
    }

    /// There are keys here, and the recorded ones are gone, or are in the folder that this one was
    /// copied from.
    fn seems_to_have_own_keys(&self) -> bool {
        let Some(recorded) = self.keys() else {
            return false;
        };
        let is_gone = !recorded.exists();
        let is_in_a_cluster = recorded.with_file_name(FILE).exists();
        recorded.ends_with(OWN_KEYS)
            && (is_gone || is_in_a_cluster)
            && self.own_keys().join(CLUSTER_KEY_FILE).exists()
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let Some(layout) = Self::find(folder)? else {
            fail!(
                NotFound,
                "there is no cluster in {}; `sengi cluster start` makes one",
                folder.display()
            );
        };
        Ok(layout)
    }

    pub fn save(&mut self) -> Result<()> {
        self.has_own_keys = Some(self.keys() == Some(self.own_keys()));
        let json = serde_json::to_vec_pretty(self).map_err(Error::other)?;
        durable::replace_with(&self.folder.join(FILE), |writer| {
            if self.keys().is_some() {
                writer
                    .file()
                    .set_permissions(PermissionsExt::from_mode(0o600))?;
            }
            Ok(writer.write_all(&json)?)
        })
    }

    pub fn address(&self, member: &Member) -> String {
        self.network.address(member.port)
    }

    pub fn namenode_member(&self) -> &Member {
        &self.members[0]
    }

    pub fn namenodes(&self) -> Vec<String> {
        self.with_role(Role::NameNode)
            .map(|member| self.address(member))
            .collect()
    }

    /// With the cluster key, to whichever NameNode is active.
    pub fn connect(&self) -> Result<Connection> {
        let credentials = self.security()?.daemon_credentials();
        Connection::new("NameNode", &self.namenodes().join(","), credentials)
    }

    /// The first NameNode's address.
    pub fn namenode(&self) -> String {
        self.address(self.namenode_member())
    }

    pub fn folder_of(&self, member: &Member) -> PathBuf {
        self.folder.join(member.stored_name())
    }

    pub fn settings(&self) -> Settings {
        Settings::from_checked(self.settings.clone())
    }

    /// The folder of keys, if it is secure.
    pub fn keys(&self) -> Option<PathBuf> {
        self.settings().get(&KEYS)
    }

    pub fn security(&self) -> Result<Security> {
        Security::load(self.keys().as_deref())
    }

    pub fn own_keys(&self) -> PathBuf {
        own_keys_in(&self.folder)
    }

    pub fn hadoop_home(&self) -> PathBuf {
        self.folder.join("hadoop")
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.join("logs")
    }

    pub fn log_of(&self, member: &Member) -> PathBuf {
        self.logs().join(format!("{}.log", member.stored_name()))
    }

    /// A process that has died holds no lock, even before it is reaped.
    pub fn pid_of(&self, member: &Member) -> Option<u32> {
        FolderLock::holder(&self.folder_of(member))
    }

    pub fn has_running_daemon(&self) -> bool {
        self.members
            .iter()
            .any(|member| self.pid_of(member).is_some())
    }

    /// The daemons that these names stand for: all of them if there are none.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Member>> {
        let is_named = |member: &Member, name: &String| {
            member.name == *name || member.node.as_ref() == Some(name)
        };
        for name in names {
            if !self.members.iter().any(|member| is_named(member, name)) {
                fail!(
                    NotFound,
                    "the cluster has no node or daemon called {name}; `sengi cluster status` lists them"
                );
            }
        }
        Ok(self
            .members
            .iter()
            .filter(|member| names.is_empty() || names.iter().any(|name| is_named(member, name)))
            .collect())
    }
}
