//! Leasing user ids from a range, one to each user who has something on this node.
//!
//! An id must never stand for two users at once, and a host may have several TaskTrackers. So a
//! TaskTracker first *claims* an id, by a file of that name which names its own folder and the id's latest
//! user. A claim outlasts the process, as the files of its jobs do after a crash, and ends when the folder
//! is deleted.
//!
//! An id comes back when its user's last job folder and process are gone. It goes to another user only
//! once the range has no unclaimed id left, and never while any process on the host has it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sengi_base::settings::TASK_IDS;
use sengi_base::{Context, Error, Result, durable, fail, linux};
use serde::{Deserialize, Serialize};

/// Where a host's TaskTrackers keep their claims.
pub const CLAIMS: &str = "/run/sengi-task-ids";

#[derive(Clone)]
pub struct Lease(Arc<u32>);

impl Lease {
    pub fn id(&self) -> u32 {
        *self.0
    }
}

/// What the file holds.
#[derive(Serialize, Deserialize)]
struct Claim {
    owner: PathBuf,
    user: String,
}

struct Claimed {
    id: u32,
    user: String,
    lease: Weak<u32>,
}

pub struct IdPool {
    range: RangeInclusive<u32>,
    claims: PathBuf,
    /// The TaskTracker's folder, which must hold nothing of an earlier run's jobs.
    owner: PathBuf,
    /// The least recently leased first.
    claimed: Mutex<Vec<Claimed>>,
}

impl IdPool {
    pub fn new(range: RangeInclusive<u32>, claims: &Path, owner: &Path) -> Result<Self> {
        let mut builder = fs::DirBuilder::new();
        builder
            .recursive(true)
            .mode(0o700)
            .create(claims)
            .context(claims.display())?;
        let mut pool = Self {
            range,
            claims: claims.to_owned(),
            owner: owner.to_owned(),
            claimed: Mutex::default(),
        };
        for entry in fs::read_dir(claims).context(claims.display())?.flatten() {
            if let Ok(id) = entry.file_name().to_string_lossy().parse()
                && let Some(claim) = pool.read_claim(id)
                && claim.owner == owner
                && pool.range.contains(&id)
                && !is_an_accounts(id)
            {
                pool.claimed.get_mut().push(Claimed {
                    id,
                    user: claim.user,
                    lease: Weak::new(),
                });
            }
        }
        Ok(pool)
    }

    /// This blocks.
    pub fn lease(&self, user: &str) -> Result<Lease> {
        if let Some(lease) = self.renew(user) {
            return Ok(lease);
        }
        // The folder's lock keeps this process's other threads out too.
        let lock = File::open(&self.claims).context(self.claims.display())?;
        lock.lock().context(self.claims.display())?;
        if let Some(lease) = self.renew(user) {
            return Ok(lease);
        }
        let running = linux::user_ids_in_use();
        let Some(id) = self
            .find_unclaimed(&running)
            .or_else(|| self.take_back(&running))
        else {
            fail!(
                Busy,
                "every id in {}={}-{} is taken, by other users' tasks or by accounts; widen the range",
                TASK_IDS.name,
                self.range.start(),
                self.range.end()
            );
        };
        self.write_claim(id, user)?;
        let lease = Arc::new(id);
        self.claimed.lock().push(Claimed {
            id,
            user: user.to_owned(),
            lease: Arc::downgrade(&lease),
        });
        Ok(Lease(lease))
    }

    /// Gives the user's id, if they still have one.
    fn renew(&self, user: &str) -> Option<Lease> {
        let mut all = self.claimed.lock();
        let position = all.iter().position(|claimed| claimed.user == user)?;
        let mut claimed = all.remove(position);
        let lease = claimed
            .lease
            .upgrade()
            .unwrap_or_else(|| Arc::new(claimed.id));
        claimed.lease = Arc::downgrade(&lease);
        all.push(claimed);
        Some(Lease(lease))
    }

    fn find_unclaimed(&self, running: &BTreeSet<u32>) -> Option<u32> {
        self.range.clone().find(|&id| {
            let is_claimed = self
                .read_claim(id)
                .is_some_and(|claim| claim.owner.exists());
            !is_claimed && !running.contains(&id) && !is_an_accounts(id)
        })
    }

    fn take_back(&self, running: &BTreeSet<u32>) -> Option<u32> {
        let mut all = self.claimed.lock();
        let is_free =
            |claimed: &Claimed| claimed.lease.strong_count() == 0 && !running.contains(&claimed.id);
        let position = all.iter().position(is_free)?;
        Some(all.remove(position).id)
    }

    fn read_claim(&self, id: u32) -> Option<Claim> {
        let content = fs::read(self.claims.join(id.to_string())).ok()?;
        serde_json::from_slice(&content).ok()
    }

    fn write_claim(&self, id: u32, user: &str) -> Result<()> {
        let claim = Claim {
            owner: self.owner.clone(),
            user: user.to_owned(),
        };
        let content = serde_json::to_vec(&claim).map_err(Error::other)?;
        durable::replace(&self.claims.join(id.to_string()), &content)
    }
}

fn is_an_accounts(id: u32) -> bool {
    uzers::get_user_by_uid(id).is_some() || uzers::get_group_by_gid(id).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: u32 = 1_900_000_000;

    fn pool(host: &Path, tracker: &str) -> IdPool {
        let owner = host.join(tracker);
        fs::create_dir_all(&owner).unwrap();
        IdPool::new(FIRST..=FIRST + 1, &host.join("claims"), &owner).unwrap()
    }

    #[test]
    fn an_id_passes_to_another_user_only_when_nothing_holds_it() {
        let host = tempfile::tempdir().unwrap();
        let pool = pool(host.path(), "tracker");
        assert_eq!(pool.lease("ann").unwrap().id(), FIRST);
        let bobs = pool.lease("bob").unwrap();
        assert_eq!(bobs.id(), FIRST + 1);
        let anns = [pool.lease("ann").unwrap(), pool.lease("ann").unwrap()];
        assert_eq!(anns.each_ref().map(Lease::id), [FIRST; 2]);
        let refusal = pool.lease("cat").err().unwrap().to_string();
        assert!(refusal.contains("sengi.task.ids"), "{refusal}");
        drop(anns);
        let cats = pool.lease("cat").unwrap();
        assert_eq!(cats.id(), FIRST);
        assert!(pool.lease("ann").is_err());
    }

    #[test]
    fn a_user_has_the_same_id_after_a_restart() {
        let host = tempfile::tempdir().unwrap();
        let lease = |user| pool(host.path(), "tracker").lease(user).unwrap().id();
        assert_eq!(
            [lease("ann"), lease("bob"), lease("ann")],
            [FIRST, FIRST + 1, FIRST]
        );
    }

    #[test]
    fn a_claim_keeps_other_tasktrackers_out_until_its_folder_is_gone() {
        let host = tempfile::tempdir().unwrap();
        let lease = |tracker| {
            pool(host.path(), tracker)
                .lease("ann")
                .map(|lease| lease.id())
        };
        assert_eq!(lease("first").unwrap(), FIRST);
        assert_eq!(lease("second").unwrap(), FIRST + 1);
        assert_eq!(lease("second").unwrap(), FIRST + 1);
        assert!(lease("third").is_err());
        fs::remove_dir(host.path().join("first")).unwrap();
        assert_eq!(lease("third").unwrap(), FIRST);
    }
}
