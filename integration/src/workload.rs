//! Writers that keep a model of what the file system has promised them, for tests that break things meanwhile.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use sengi_client::{FileSystem, Result};

use crate::data::random_bytes;
use crate::wait_until;

const ACL_ENTRY: &str = "user:auditor:r--";
const SNAPSHOTS_KEPT: usize = 3;

/// A file holds at least `least`, and nothing that is not in `most`. They differ after a call that failed.
#[derive(Clone, Default)]
struct Promise {
    least: usize,
    most: Vec<u8>,
    may_be_absent: bool,
}

pub struct Writer {
    folder: String,
    random: fastrand::Rng,
    files: BTreeMap<String, Promise>,
    next_file: u32,
    /// The files of each snapshot, by its name, if this writer takes any.
    snapshots: Option<BTreeMap<u32, BTreeMap<String, Promise>>>,
}

/// Shared by the writers and the test that disturbs them.
#[derive(Default)]
pub struct Progress {
    pub acknowledged: AtomicU64,
    pub must_stop: AtomicBool,
}

struct StopOnDrop<'a>(&'a Progress);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.must_stop.store(true, Ordering::Relaxed);
    }
}

impl Progress {
    /// So that the threads end even when a check fails.
    pub fn stop_on_drop(&self) -> impl Drop {
        StopOnDrop(self)
    }

    pub fn wait_for_more(&self, operations: u64) {
        let goal = self.acknowledged.load(Ordering::Relaxed) + operations;
        wait_until("the writers get on", || {
            self.acknowledged.load(Ordering::Relaxed) >= goal
        });
    }
}

impl Writer {
    pub fn new(seed: u64) -> Self {
        Self {
            folder: format!("/writer-{seed}"),
            random: fastrand::Rng::with_seed(seed),
            files: BTreeMap::new(),
            next_file: 0,
            snapshots: None,
        }
    }

    /// Has it work under quotas and a default ACL, and take snapshots. It takes the superuser.
    pub fn with_snapshots(mut self, fs: &FileSystem) -> Self {
        fs.create_dir_all(&self.folder).unwrap();
        fs.allow_snapshots(&self.folder).unwrap();
        fs.set_name_quota(&self.folder, Some(100_000)).unwrap();
        fs.set_space_quota(&self.folder, Some(1 << 40)).unwrap();
        fs.modify_acl(&self.folder, &format!("default:{ACL_ENTRY}"))
            .unwrap();
        self.snapshots = Some(BTreeMap::new());
        self
    }

    /// Puts, appends, syncs, truncates and deletes until told to stop.
    pub fn work(&mut self, fs: &FileSystem, progress: &Progress) {
        while !progress.must_stop.load(Ordering::Relaxed) {
            let certain = self
                .files
                .iter()
                .filter(|(_, it)| it.least == it.most.len() && !it.may_be_absent);
            let certain: Vec<String> = certain.map(|(path, _)| path.clone()).collect();
            let outcome = match (self.random.u8(..10), self.random.choice(&certain)) {
                (0, _) if self.snapshots.is_some() => self.snapshot(fs),
                (0..4, Some(path)) => self.write(fs, path, false),
                (4..6, Some(path)) => self.truncate(fs, path),
                (6..9, Some(path)) if certain.len() > 8 => self.delete(fs, path),
                _ => {
                    self.next_file += 1;
                    self.write(fs, &format!("{}/{}", self.folder, self.next_file), true)
                }
            };
            match outcome {
                Ok(()) => drop(progress.acknowledged.fetch_add(1, Ordering::Relaxed)),
                Err(_) => std::thread::sleep(std::time::Duration::from_millis(20)),
            }
        }
    }

    fn write(&mut self, fs: &FileSystem, path: &str, is_new: bool) -> Result<()> {
        let promise = self.files.entry(path.to_owned()).or_insert(Promise {
            may_be_absent: true,
            ..Promise::default()
        });
        let mut writer = if is_new {
            fs.create(path)
        } else {
            fs.append(path)
        }?;
        promise.may_be_absent = false;
        for _ in 0..self.random.u8(1..4) {
            let longest = [700, 100_000][self.random.usize(..2)];
            let bytes = random_bytes(self.random.u64(..), self.random.usize(1..longest));
            promise.most.extend(&bytes);
            writer.write_all(&bytes)?;
            match self.random.u8(..4) {
                0 => writer.flush()?,
                1 => promise.least = writer.sync().map(|()| promise.most.len())?,
                _ => {}
            }
        }
        promise.least = writer.close().map(|()| promise.most.len())?;
        Ok(())
    }

    fn truncate(&mut self, fs: &FileSystem, path: &str) -> Result<()> {
        let promise = self.files.get_mut(path).unwrap();
        promise.least = self.random.usize(..=promise.least);
        fs.truncate(path, promise.least as u64)?;
        promise.most.truncate(promise.least);
        Ok(())
    }

    /// Each snapshot has its own name in an attribute.
    fn snapshot(&mut self, fs: &FileSystem) -> Result<()> {
        let snapshots = self.snapshots.get_or_insert_default();
        if snapshots.len() == SNAPSHOTS_KEPT {
            let doomed = *self.random.choice(snapshots.keys()).unwrap();
            snapshots.remove(&doomed);
            fs.delete_snapshot(&self.folder, &doomed.to_string())?;
        }
        self.next_file += 1;
        let name = self.next_file.to_string();
        fs.set_xattr(&self.folder, "user.snapshot", name.as_bytes())?;
        fs.create_snapshot(&self.folder, Some(&name))?;
        snapshots.insert(self.next_file, self.files.clone());
        Ok(())
    }

    fn delete(&mut self, fs: &FileSystem, path: &str) -> Result<()> {
        self.files.get_mut(path).unwrap().may_be_absent = true;
        fs.remove(path)?;
        self.files.remove(path);
        Ok(())
    }

    /// Asserts every promise, once the cluster is whole again, and takes what it finds as the new ones.
    /// Returns how many bytes it has checked.
    pub fn check(&mut self, fs: &FileSystem) -> usize {
        wait_until("no file is open", || {
            let files = fs.glob(&format!("{}/*", self.folder)).unwrap();
            files.iter().all(|file| !file.is_open)
        });
        let mut checked = check_folder(fs, &self.folder, &self.folder, &mut self.files);
        let Some(snapshots) = &mut self.snapshots else {
            return checked;
        };
        for (name, files) in snapshots.iter_mut() {
            let top = format!("{}/.snapshot/{name}", self.folder);
            checked += check_folder(fs, &top, &self.folder, files);
            assert_eq!(
                fs.xattr(&top, "user.snapshot").unwrap(),
                name.to_string().as_bytes()
            );
        }
        // A call that failed may have left one.
        for found in fs.list(&format!("{}/.snapshot", self.folder)).unwrap() {
            if !snapshots.contains_key(&found.name().parse().unwrap()) {
                fs.delete_snapshot(&self.folder, found.name()).unwrap();
            }
        }
        for path in self.files.keys() {
            assert!(
                fs.acl(path).unwrap().contains(ACL_ENTRY),
                "{path} has lost its ACL"
            );
        }
        wait_until("the quota's counts are those of a walk", || {
            let usage = fs.quota_usage(&self.folder).unwrap();
            let walked = fs.summarize(&self.folder).unwrap();
            (usage.names, usage.space)
                == (walked.files + walked.directories, walked.replicated_length)
        });
        checked
    }
}

/// The promises go by the paths that the files have, or had, in `home`.
fn check_folder(
    fs: &FileSystem,
    folder: &str,
    home: &str,
    promises: &mut BTreeMap<String, Promise>,
) -> usize {
    let mut found = BTreeMap::new();
    for file in fs.glob(&format!("{folder}/*")).unwrap() {
        let path = &file.path;
        let own_path = format!("{home}/{}", file.name());
        let Some(promise) = promises.remove(&own_path) else {
            panic!("{path} is back from the dead");
        };
        let content = fs.read(path).unwrap();
        assert!(
            content.len() >= promise.least,
            "{path} has {} bytes of {}",
            content.len(),
            promise.least
        );
        assert!(
            promise.most.starts_with(&content),
            "{path} holds bytes that nobody wrote there"
        );
        let exact = Promise {
            least: content.len(),
            most: content,
            may_be_absent: false,
        };
        found.insert(own_path, exact);
    }
    let lost = std::mem::replace(promises, found)
        .into_iter()
        .find(|(_, promise)| !promise.may_be_absent);
    assert_eq!(
        lost.map(|(path, _)| path),
        None,
        "a file is lost from {folder}"
    );
    promises.values().map(|promise| promise.least).sum()
}

/// Runs the writers while `disturb` does its work. Their client has gone when this returns.
pub fn while_writing(
    writers: &mut [Writer],
    connect: impl Fn() -> FileSystem,
    disturb: impl FnOnce(&Progress),
) {
    let progress = &Progress::default();
    std::thread::scope(|scope| {
        let _stop = progress.stop_on_drop();
        // With one client between them, their calls go in batches.
        let fs = connect();
        for writer in writers {
            let fs = fs.clone();
            scope.spawn(move || writer.work(&fs, progress));
        }
        disturb(progress);
    });
}

/// Checks what each writer was promised, and that there was something to check.
pub fn check_all(writers: &mut [Writer], fs: &FileSystem) {
    let mut checked = 0;
    for writer in writers {
        checked += writer.check(fs);
    }
    assert!(checked > 0, "nothing was written");
}
