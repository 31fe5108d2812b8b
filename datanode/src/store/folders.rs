//! Opening the data folders at a start: which hold a disk, which lack one, and whose they are.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use sengi_base::{ErrorKind, Result, fail};
use sengi_proto::NodeId;

use super::identity::{IDENTITY_FILE, Identity};
use super::location::Location;
use super::roster::Roster;
use super::volume::{SUBFOLDER_PREFIX, Service, Volume};
use super::volumes::Volumes;
use sengi_server::disk::LocalDisk;

/// The file by which the operator says that an empty folder is a new disk.
const NEW_DISK_MARK: &str = "new-disk";

/// What a folder looks like before it is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    /// It has an identity or replicas.
    Used,
    Unreadable,
    /// It holds nothing of a DataNode's, or does not exist.
    Blank,
    MarkedAsNew,
}

impl Content {
    fn of(root: &Path) -> Self {
        let entries = match fs::read_dir(root) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Self::Blank,
            Err(_) => return Self::Unreadable,
        };
        let mut content = Self::Blank;
        for entry in entries {
            let Ok(entry) = entry else {
                return Self::Unreadable;
            };
            let name = entry.file_name();
            if name == IDENTITY_FILE || name.to_string_lossy().starts_with(SUBFOLDER_PREFIX) {
                return Self::Used;
            }
            if name == NEW_DISK_MARK {
                content = Self::MarkedAsNew;
            }
        }
        content
    }
}

/// What has been found so far, while the folders are opened.
#[derive(Default)]
struct Survey {
    volumes: Vec<Arc<Volume<LocalDisk>>>,
    identities: Vec<Identity>,
    failures: Vec<String>,
}

impl Survey {
    /// A folder that cannot be used takes out only itself.
    fn open(&mut self, root: &Path, reserved: u64, service: Service) -> Result<()> {
        for volume in &self.volumes {
            if volume.root.canonicalize().ok() == root.canonicalize().ok() {
                let root = root.display();
                fail!(InvalidInput, "dfs.datanode.data.dir names {root} twice");
            }
        }
        match self.add_volume(root, reserved, service) {
            Ok(()) => {}
            Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unsupported) => {
                return Err(error);
            }
            Err(error) => self.note_failure(error.to_string()),
        }
        Ok(())
    }

    fn add_volume(&mut self, root: &Path, reserved: u64, service: Service) -> Result<()> {
        let volume = Volume::open(LocalDisk::acquire(root)?, root, reserved, service)?;
        self.identities.extend(Identity::read(root)?);
        self.volumes.push(Arc::new(volume));
        Ok(())
    }

    fn note_failure(&mut self, reason: String) {
        tracing::error!("a folder is out of service: {reason}");
        self.failures.push(reason);
    }

    /// A disk that has been moved here from another node takes this one's id, wherever it is listed.
    fn node_id(&self, roster: Option<&Roster>, any_is_missing: bool) -> NodeId {
        let ids: Vec<NodeId> = self.identities.iter().map(|it| it.node).collect();
        if let Some(roster) = roster
            && (ids.contains(&roster.node) || any_is_missing)
        {
            return roster.node;
        }
        ids.first().copied().unwrap_or(NodeId(fastrand::u64(..)))
    }

    fn identity(&self, node: NodeId) -> Result<Identity> {
        let mut clusters = BTreeSet::new();
        let mut highest_edit = 0;
        for identity in &self.identities {
            clusters.extend(identity.cluster_id.clone());
            highest_edit = highest_edit.max(identity.highest_edit);
        }
        if clusters.len() > 1 {
            fail!(
                InvalidInput,
                "the folders of dfs.datanode.data.dir belong to different clusters: {clusters:?}"
            );
        }
        Ok(Identity {
            node,
            cluster_id: clusters.pop_first(),
            highest_edit,
        })
    }
}

/// Keeps the identities in the data folders, and the roster that lists those folders.
pub struct DataFolders {
    own_folder: PathBuf,
    enrolment: Mutex<Enrolment>,
}

struct Enrolment {
    roster: Roster,
    /// The folders that join the roster once they have an identity.
    new_folders: Vec<PathBuf>,
}

pub struct OpenedFolders {
    pub folders: DataFolders,
    pub volumes: Volumes<LocalDisk>,
    pub identity: Identity,
}

impl DataFolders {
    /// Opens the folders that these entries of `dfs.datanode.data.dir` name.
    pub fn open(own_folder: &Path, entries: &[String], reserved: u64) -> Result<OpenedFolders> {
        let locations: Vec<_> = entries
            .iter()
            .map(|entry| Location::of(entry, own_folder))
            .collect::<Result<_>>()?;
        let old_roster = Roster::read(own_folder)?;
        let any_is_used = locations
            .iter()
            .flat_map(|location| [&location.folder, &location.misplaced])
            .flatten()
            .any(|folder| Content::of(&own_folder.join(folder)) == Content::Used);

        let mut survey = Survey::default();
        let mut known_folders = BTreeSet::new();
        let mut new_folders = Vec::new();
        let mut any_is_missing = false;
        for Location { folder, misplaced } in locations {
            if let Some(misplaced) = &misplaced {
                let root = own_folder.join(misplaced);
                tracing::warn!("{} is served, but takes no new replicas", root.display());
                survey.open(&root, reserved, Service::NoNewReplicas)?;
            }
            let Some(folder) = folder else { continue };
            let root = own_folder.join(&folder);
            let was_in_use = match &old_roster {
                Some(roster) => roster.folders.contains(&folder),
                // Without a roster, a folder beside a used one is taken to have been used with it.
                None => any_is_used && misplaced.is_none(),
            };
            let content = Content::of(&root);
            if was_in_use && content == Content::Blank {
                let root = root.display();
                survey.note_failure(format!(
                    "{root} is empty, so its disk counts as missing; mount that and restart the \
                     DataNode, or for a new disk first make the file {root}/{NEW_DISK_MARK}"
                ));
                any_is_missing = true;
            } else {
                survey.open(&root, reserved, Service::Full)?;
            }
            if was_in_use || content == Content::Used {
                known_folders.insert(folder);
            } else {
                new_folders.push(folder);
            }
        }
        if survey.volumes.is_empty() && !any_is_missing {
            fail!(
                InvalidInput,
                "no folder of dfs.datanode.data.dir can be used: {}",
                survey.failures.join("; ")
            );
        }

        let identity = survey.identity(survey.node_id(old_roster.as_ref(), any_is_missing))?;
        let roster = Roster {
            node: identity.node,
            folders: known_folders,
        };
        if old_roster.as_ref() != Some(&roster) {
            write_roster(&roster, own_folder);
        }
        let any_lacks_identity = survey.identities.len() < survey.volumes.len();
        let volumes = Volumes::new(survey.volumes, survey.failures);
        let folders = Self {
            own_folder: own_folder.to_owned(),
            enrolment: Mutex::new(Enrolment {
                roster,
                new_folders,
            }),
        };
        // A new disk is on the roster before it has replicas. After a failure, the node's upkeep
        // tries again.
        if any_lacks_identity && identity.cluster_id.is_some() {
            let _ = folders.write_identity(&volumes, &identity);
        }
        Ok(OpenedFolders {
            folders,
            volumes,
            identity,
        })
    }

    /// Succeeds if any volume takes it, or if there is none, since no replica can be stored then.
    pub fn write_identity(&self, volumes: &Volumes<LocalDisk>, identity: &Identity) -> Result<()> {
        let mut written = Vec::new();
        let mut failure = None;
        for volume in volumes.in_service() {
            match identity.write(&volume.root) {
                Ok(()) => {
                    // The mark has done its work, if there is one.
                    let _ = fs::remove_file(volume.root.join(NEW_DISK_MARK));
                    written.push(volume.root.clone());
                }
                Err(error) => failure = Some(error),
            }
        }
        self.enrol(&written);
        match failure {
            Some(error) if written.is_empty() => Err(error),
            _ => Ok(()),
        }
    }

    /// Adds folders to the roster. That comes after their identity, or a crash would leave them to
    /// count as missing.
    fn enrol(&self, roots: &[PathBuf]) {
        let mut enrolment = self.enrolment.lock();
        let Enrolment {
            roster,
            new_folders,
        } = &mut *enrolment;
        let before = roster.folders.len();
        let has_identity = |folder: &mut PathBuf| roots.contains(&self.own_folder.join(folder));
        let joining = new_folders.extract_if(.., has_identity);
        roster.folders.extend(joining);
        if roster.folders.len() > before {
            let roster = roster.clone();
            drop(enrolment);
            write_roster(&roster, &self.own_folder);
        }
    }
}

/// A node whose own disk is full can still serve. The next start tries again.
fn write_roster(roster: &Roster, own_folder: &Path) {
    if let Err(error) = roster.write(own_folder) {
        tracing::warn!("{error}");
    }
}
