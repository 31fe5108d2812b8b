//! The trash, laid out as Hadoop's clients lay it out, so that they and sengi share it.
//!
//! `fs -rm` moves a path to `/user/NAME/.Trash/Current/`, below its old parents. Now and then
//! `Current` is renamed to the time, which makes it a checkpoint, and a checkpoint is deleted once
//! it is older than `fs.trash.interval`. The NameNode's process does that for all users, and
//! `fs -expunge` for one. Deleting in any other way skips the trash.

mod emptier;

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use sengi_base::settings::{Configure, TRASH_INTERVAL};
use sengi_base::{ErrorKind, Result, Settings, clock, error, fail, tolerating};
use sengi_client::FileSystem;
use sengi_dfs::{Internals, TRASH, is_within, join, parent};
use sengi_proto::fs::{DescribeRequest, MakeDirectoryRequest, MoveToTrashRequest, RenameRequest};

pub use self::emptier::start_emptier;

const CURRENT: &str = "Current";
/// In local time. A second checkpoint of the same moment has `-1` after it.
const CHECKPOINT_FORMAT: &str = "%y%m%d%H%M%S";
/// How often a name that turns out to be taken is replaced by another.
const NAME_TRIES: u64 = 1000;

/// One user's trash.
pub struct Trash {
    fs: FileSystem,
    root: String,
}

/// The cluster's interval, or the client's own where the cluster has none.
pub fn interval(fs: &FileSystem, own: &Settings) -> Result<Duration> {
    if let Some(hdfs) = fs.hdfs()
        && !hdfs.trash_interval().is_zero()
    {
        return Ok(hdfs.trash_interval());
    }
    // A client has the cluster's settings under its own, so where neither has an interval it need
    // not ask.
    if let Ok(cluster) = fs.cluster()
        && cluster.settings().text(TRASH_INTERVAL.name).is_some()
    {
        let servers = Settings::from_checked(cluster.namenode().call(DescribeRequest {})?.settings);
        if !servers.get(&TRASH_INTERVAL).is_zero() {
            return Ok(servers.get(&TRASH_INTERVAL));
        }
    }
    Ok(own.get(&TRASH_INTERVAL))
}

impl Trash {
    pub fn of(fs: &FileSystem) -> Result<Self> {
        let home = if fs.is_local() {
            let home = std::env::home_dir()
                .ok_or_else(|| error!(NotFound, "there is no home folder for a trash"))?;
            fs.resolve(&home.to_string_lossy())?
        } else {
            fs.resolve(".")?
        };
        Ok(Self {
            fs: fs.clone(),
            root: join(&home, TRASH),
        })
    }

    pub fn holds(&self, path: &str) -> bool {
        is_within(path, &self.root)
    }

    /// Returns where the path is now.
    pub fn move_in(&self, path: &str) -> Result<String> {
        if is_within(&self.root, path) {
            fail!(
                InvalidInput,
                "Cannot move \"{path}\" to the trash, as it contains the trash"
            );
        }
        let mut target = format!("{}/{CURRENT}{path}", self.root);
        for _ in 0..NAME_TRIES {
            let moved = self
                .make_folders(parent(&target))
                .and_then(|()| self.rename(path, &target));
            let Err(error) = moved else {
                return Ok(target);
            };
            match error.kind() {
                ErrorKind::AlreadyExists | ErrorKind::NotADirectory => {
                    target = self.avoid_name_clash(&target)?
                }
                // A checkpoint has taken the folders that were just made.
                ErrorKind::NotFound if self.fs.find(path)?.is_some() => {}
                _ => return Err(error),
            }
        }
        fail!(Other, "{target}: no name is free in the trash")
    }

    /// Folders in the trash are for their user alone.
    fn make_folders(&self, folder: &str) -> Result<()> {
        let Ok(cluster) = self.fs.cluster() else {
            self.fs.create_dir_all(folder)?;
            return self.fs.set_mode(&self.root, 0o700);
        };
        self.fs.create_dir_all(parent(&self.root))?;
        // A mode, and not a umask, which a default ACL would overrule.
        cluster.namenode().call(MakeDirectoryRequest {
            path: folder.to_owned(),
            mode: 0o700,
            unmasked_mode: None,
            parents: true,
        })?;
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let Ok(cluster) = self.fs.cluster() else {
            return self.fs.rename(from, to);
        };
        let rename = RenameRequest {
            from: from.to_owned(),
            to: to.to_owned(),
            overwrite: false,
            into_folder: false,
        };
        cluster.namenode().call(MoveToTrashRequest { rename })?;
        Ok(())
    }

    /// Adds the time to the name that is in the way: the target's own, or that of a file where a
    /// folder has to be.
    fn avoid_name_clash(&self, target: &str) -> Result<String> {
        let mut obstacle = target;
        while tolerating(ErrorKind::NotADirectory, self.fs.find(obstacle))?.is_none() {
            obstacle = parent(obstacle);
        }
        if obstacle.len() <= join(&self.root, CURRENT).len() {
            fail!(NotADirectory, "{obstacle}: Is not a directory");
        }
        let below = &target[obstacle.len()..];
        Ok(format!("{obstacle}{}{below}", clock::wall_ms()))
    }

    /// Deletes the checkpoints that are older than `interval`, and makes a new one. It goes on past
    /// a checkpoint that cannot be deleted, and returns the first error.
    pub fn expunge(&self, interval: Duration) -> Result<()> {
        let zone = TimeZone::system();
        let now = Timestamp::now();
        let mut outcome = Ok(());
        for entry in tolerating(ErrorKind::NotFound, self.fs.list(&self.root))? {
            let Some(made) = checkpoint_time(entry.name(), &zone) else {
                continue;
            };
            if Duration::try_from(now.duration_since(made)).is_ok_and(|age| age >= interval) {
                let removed = tolerating(ErrorKind::NotFound, self.fs.remove_all(&entry.path));
                outcome = outcome.and(removed);
            }
        }
        let time = now.to_zoned(zone).strftime(CHECKPOINT_FORMAT).to_string();
        let checkpointed = self.make_checkpoint(&time);
        outcome.and(checkpointed)
    }

    fn make_checkpoint(&self, time: &str) -> Result<()> {
        for number in 0..NAME_TRIES {
            let name = if number == 0 {
                time.to_owned()
            } else {
                format!("{time}-{number}")
            };
            match self
                .fs
                .rename(&join(&self.root, CURRENT), &join(&self.root, &name))
            {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                renamed => return tolerating(ErrorKind::NotFound, renamed),
            }
        }
        fail!(Other, "{}: no name is free for a checkpoint", self.root)
    }

    /// Deletes all that was ever moved here.
    pub fn empty(&self) -> Result<()> {
        for entry in tolerating(ErrorKind::NotFound, self.fs.list(&self.root))? {
            if entry.name() == CURRENT || checkpoint_time(entry.name(), &TimeZone::UTC).is_some() {
                tolerating(ErrorKind::NotFound, self.fs.remove_all(&entry.path))?;
            }
        }
        Ok(())
    }
}

/// The latest moment that the name can stand for, since an hour comes twice when clocks are put
/// back.
fn checkpoint_time(name: &str, zone: &TimeZone) -> Option<Timestamp> {
    let time = name
        .split('-')
        .next()
        .filter(|time| time.len() == "yyMMddHHmmss".len())?;
    let civil = DateTime::strptime(CHECKPOINT_FORMAT, time).ok()?;
    zone.to_ambiguous_timestamp(civil).later().ok()
}
