//! Leasing user ids from a range, one to each user who has something on this node.
//!
//! An id must never stand for two users at once, and a host may have several TaskTrackers. So a
//! TaskTracker first *claims* an id, by a link of that name to its own folder. A claim outlasts the
//! process, as the files of its jobs do after a crash, and ends when the folder is deleted.
//!
//! It then lends its ids to users. One comes back when the user's last job folder and process are gone,
//! and goes to another user only once the range has no unclaimed id left.

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sengi_base::settings::TASK_IDS;
use sengi_base::{Context, Result, fail};

/// Where a host's TaskTrackers keep their claims.
pub const CLAIMS: &str = "/run/sengi-task-ids";

#[derive(Clone)]
pub struct Lease(Arc<u32>);

impl Lease {
    pub fn id(&self) -> u32 {
        *self.0
    }
}

struct Claimed {
    id: u32,
    /// Its latest.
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
        Ok(Self {
            range,
            claims: claims.to_owned(),
            owner: owner.to_owned(),
            claimed: Mutex::default(),
        })
    }

    /// This blocks.
    pub fn lease(&self, user: &str) -> Result<Lease> {
        if let Some(lease) = self.lend(user, |claimed| claimed.user == user) {
            return Ok(lease);
        }
        // The folder's lock keeps this process's other threads out too.
        let lock = File::open(&self.claims).context(self.claims.display())?;
        lock.lock().context(self.claims.display())?;
        if let Some(lease) = self.lend(user, |claimed| claimed.user == user) {
            return Ok(lease);
        }
        let new_id = self.claim()?;
        if let Some(id) = new_id {
            let unused = Claimed {
                id,
                user: String::new(),
                lease: Weak::new(),
            };
            self.claimed.lock().insert(0, unused);
        }
        match self.lend(user, |claimed| claimed.lease.strong_count() == 0) {
            Some(lease) => Ok(lease),
            None => fail!(
                Busy,
                "every id in {}={}-{} is taken, by other users' tasks or by accounts; widen the range",
                TASK_IDS.name,
                self.range.start(),
                self.range.end()
            ),
        }
    }

    /// Lends the first id that fits.
    fn lend(&self, user: &str, fits: impl Fn(&Claimed) -> bool) -> Option<Lease> {
        let mut all = self.claimed.lock();
        let position = all.iter().position(fits)?;
        let mut claimed = all.remove(position);
        let lease = claimed
            .lease
            .upgrade()
            .unwrap_or_else(|| Arc::new(claimed.id));
        claimed.user = user.to_owned();
        claimed.lease = Arc::downgrade(&lease);
        all.push(claimed);
        Some(Lease(lease))
    }

    fn claim(&self) -> Result<Option<u32>> {
        let known: Vec<u32> = self
            .claimed
            .lock()
            .iter()
            .map(|claimed| claimed.id)
            .collect();
        for id in self.range.clone() {
            let link = self.claims.join(id.to_string());
            let is_anothers = link
                .read_link()
                .is_ok_and(|owner| owner != self.owner && owner.exists());
            if is_anothers || known.contains(&id) || is_an_accounts(id) {
                continue;
            }
            let _ = fs::remove_file(&link);
            symlink(&self.owner, &link).context(link.display())?;
            return Ok(Some(id));
        }
        Ok(None)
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
