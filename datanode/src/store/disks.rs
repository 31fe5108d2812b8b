//! All of a DataNode's volumes: which are in service, how much room they have, and whose they are.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use sengi_base::{ErrorKind, Result, error, fail};
use sengi_proto::{NodeId, fs};

use super::location::Location;
use super::roster::Roster;
use super::volume::{Content, Identity, NEW_DISK_MARK, Service, Volume};

pub struct Disks {
    volumes: Mutex<Vec<Arc<Volume>>>,
    /// Why each folder that is out of service until a restart is so.
    lost: Mutex<Vec<String>>,
    own_folder: PathBuf,
    enrolment: Mutex<Enrolment>,
    turn: AtomicUsize,
}

struct Enrolment {
    roster: Roster,
    /// The folders that join the roster once they have an identity.
    new_folders: Vec<PathBuf>,
}

/// What has been found so far, while the folders are opened.
#[derive(Default)]
struct Survey {
    volumes: Vec<Arc<Volume>>,
    identities: Vec<Identity>,
    lost: Vec<String>,
}

impl Survey {
    /// A folder that cannot be used takes out only itself.
    fn open(&mut self, root: &Path, reserved: u64, service: Service) -> Result<()> {
        if self
            .volumes
            .iter()
            .any(|volume| volume.root.canonicalize().ok() == root.canonicalize().ok())
        {
            fail!(
                InvalidInput,
                "dfs.datanode.data.dir names {} twice",
                root.display()
            );
        }
        match Volume::open(root, reserved, service)
            .and_then(|volume| Ok((read_identity(&volume)?, volume)))
        {
            Ok((identity, volume)) => {
                self.identities.extend(identity);
                self.volumes.push(Arc::new(volume));
            }
            Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unsupported) => {
                return Err(error);
            }
            Err(error) => self.lose(error.to_string()),
        }
        Ok(())
    }

    fn lose(&mut self, reason: String) {
        tracing::error!("a folder is out of service: {reason}");
        self.lost.push(reason);
    }

    /// `otherwise` is the node's id if no folder has one.
    fn identity(&self, otherwise: NodeId) -> Result<Identity> {
        let mut clusters: BTreeSet<_> = self
            .identities
            .iter()
            .filter_map(|it| it.cluster_id.clone())
            .collect();
        if clusters.len() > 1 {
            fail!(
                InvalidInput,
                "the folders of dfs.datanode.data.dir belong to different clusters: {clusters:?}"
            );
        }
        Ok(Identity {
            node: self
                .identities
                .first()
                .map_or(otherwise, |identity| identity.node),
            cluster_id: clusters.pop_first(),
            highest_edit: self
                .identities
                .iter()
                .map(|identity| identity.highest_edit)
                .max()
                .unwrap_or(0),
        })
    }
}

impl Disks {
    /// Opens the folders that these entries of `dfs.datanode.data.dir` name.
    pub fn open(own_folder: &Path, entries: &[String], reserved: u64) -> Result<(Self, Identity)> {
        let locations: Vec<_> = entries
            .iter()
            .map(|entry| Location::of(entry, own_folder))
            .collect::<Result<_>>()?;
        let old_roster = Roster::read(own_folder)?;
        let is_used = |folder: &PathBuf| Content::of(&own_folder.join(folder)) == Content::Used;
        let any_is_used = locations
            .iter()
            .flat_map(|it| [&it.folder, &it.misplaced])
            .flatten()
            .any(is_used);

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
                // Without a list, a folder beside one that has been used is taken to have been used with it.
                None => any_is_used && misplaced.is_none(),
            };
            let content = Content::of(&root);
            if was_in_use && content == Content::Blank {
                let root = root.display();
                survey.lose(format!(
                    "{root} is empty, so its disk counts as missing; mount that and restart the DataNode, or for a \
                     new disk first make the file {root}/{NEW_DISK_MARK}"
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
                survey.lost.join("; ")
            );
        }

        let fallback_id = match &old_roster {
            Some(roster) if any_is_missing => roster.node,
            _ => NodeId(fastrand::u64(..)),
        };
        let identity = survey.identity(fallback_id)?;
        let roster = Roster {
            node: identity.node,
            folders: known_folders,
        };
        if old_roster.as_ref() != Some(&roster) {
            write_roster(&roster, own_folder);
        }
        let any_lacks_identity = survey.identities.len() < survey.volumes.len();
        let disks = Self {
            volumes: Mutex::new(survey.volumes),
            lost: Mutex::new(survey.lost),
            own_folder: own_folder.to_owned(),
            enrolment: Mutex::new(Enrolment {
                roster,
                new_folders,
            }),
            turn: AtomicUsize::new(0),
        };
        // A new disk is on the roster before it has replicas. A failure is tried again with the node's upkeep.
        if any_lacks_identity && identity.cluster_id.is_some() {
            let _ = disks.write_identity(&identity);
        }
        Ok((disks, identity))
    }

    pub fn volumes(&self) -> Vec<Arc<Volume>> {
        self.volumes.lock().clone()
    }

    pub fn may_lack_a_folder(&self) -> bool {
        !self.lost.lock().is_empty()
    }

    pub fn retire(&self, volume: &Arc<Volume>, reason: String) {
        tracing::error!("a folder is out of service: {reason}");
        self.volumes
            .lock()
            .retain(|other| !Arc::ptr_eq(other, volume));
        self.lost.lock().push(reason);
    }

    /// Succeeds if any volume takes it. So it does if there is none, since no replica can be stored then.
    pub fn write_identity(&self, identity: &Identity) -> Result<()> {
        let mut written = Vec::new();
        let mut failure = None;
        for volume in self.volumes() {
            match volume.write_identity(identity) {
                Ok(()) => written.push(volume.root.clone()),
                Err(error) => failure = Some(error),
            }
        }
        self.enrol(&written);
        match failure {
            Some(error) if written.is_empty() => Err(error),
            _ => Ok(()),
        }
    }

    /// Adds folders to the roster. That comes after their identity, or a crash would leave them to count as missing.
    fn enrol(&self, roots: &[PathBuf]) {
        let mut enrolment = self.enrolment.lock();
        let Enrolment {
            roster,
            new_folders,
        } = &mut *enrolment;
        let before = roster.folders.len();
        roster.folders.extend(
            new_folders.extract_if(.., |folder| roots.contains(&self.own_folder.join(folder))),
        );
        if roster.folders.len() > before {
            let roster = roster.clone();
            drop(enrolment);
            write_roster(&roster, &self.own_folder);
        }
    }

    /// The volumes that take new replicas, each with its size and free bytes.
    fn writable(&self) -> Vec<(Arc<Volume>, u64, u64)> {
        let takes_replicas =
            |volume: &Arc<Volume>| volume.service == Service::Full && volume.fault().is_none();
        let sound = self.volumes().into_iter().filter(takes_replicas);
        sound
            .filter_map(|volume| volume.space().ok().map(|(size, free)| (volume, size, free)))
            .collect()
    }

    /// Takes turns among the volumes with room for `size` bytes, or else picks the emptiest.
    pub fn choose(&self, size: u64) -> Result<Arc<Volume>> {
        let mut volumes = self.writable();
        let enough = volumes
            .iter()
            .map(|(_, _, free)| *free)
            .max()
            .ok_or_else(|| self.no_volume())?
            .min(size.max(1));
        if enough == 0 {
            fail!(NoSpace, "its disks are full");
        }
        volumes.retain(|(_, _, free)| *free >= enough);
        Ok(volumes
            .swap_remove(self.turn.fetch_add(1, Ordering::Relaxed) % volumes.len())
            .0)
    }

    fn no_volume(&self) -> sengi_base::Error {
        error!(
            NoSpace,
            "none of its folders works: {}",
            self.faults().join("; ")
        )
    }

    fn faults(&self) -> Vec<String> {
        let lost = self.lost.lock().clone();
        lost.into_iter()
            .chain(self.volumes().iter().filter_map(|volume| volume.fault()))
            .collect()
    }

    pub fn space(&self) -> fs::Space {
        let (mut space, mut devices) = (
            fs::Space {
                failed_folders: self.faults(),
                ..Default::default()
            },
            BTreeSet::new(),
        );
        for (_, size, free) in self
            .writable()
            .into_iter()
            .filter(|(volume, _, _)| devices.insert(volume.device))
        {
            space.capacity += size;
            space.free += free;
        }
        space
    }
}

/// A node whose own disk is full can still serve. The next start tries again.
fn write_roster(roster: &Roster, own_folder: &Path) {
    if let Err(error) = roster.write(own_folder) {
        tracing::warn!("{error}");
    }
}

/// The replicas matter more than a damaged identity, which is written again.
fn read_identity(volume: &Volume) -> Result<Option<Identity>> {
    match volume.read_identity() {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            tracing::warn!("{error}; replacing it");
            Ok(None)
        }
        identity => identity,
    }
}
