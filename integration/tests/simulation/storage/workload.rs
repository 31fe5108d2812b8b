//! What two users and an operator do to the cluster, and what they have been promised.

use sengi_base::{ErrorKind, Result, tolerating};
use sengi_proto::{acls, fs, xattrs};

use super::Storage;
use super::calls::Account;
use super::writer::Writer;
use crate::world::{CLIENTS, FAULTS_END_MS, WORKERS};

/// A few chunks, so that writes end inside them and on their boundaries.
const SMALL_BLOCK: u64 = 1536;
/// Enough for the checksums to reach beyond the header's sector, which takes one more sync.
const LARGE_BLOCK: u64 = 96 << 10;

/// A file holds at least `least` bytes, and nothing that is not in `most`.
#[derive(Clone, Default)]
pub struct Promise {
    pub least: usize,
    pub most: Vec<u8>,
    pub may_be_absent: bool,
    owner: Account,
    /// No call on it is under way or has failed.
    is_certain: bool,
    /// How many changes have begun on it.
    changes: u32,
}

impl Promise {
    /// What a snapshot has of a file, if that was made between these two states of the promise.
    pub fn in_snapshot(before: &Self, after: &Self) -> Option<Self> {
        let longer = if before.most.len() > after.most.len() {
            before
        } else {
            after
        };
        (before.changes == after.changes).then(|| Self {
            least: before.least.min(after.least),
            most: longer.most.clone(),
            may_be_absent: before.may_be_absent || after.may_be_absent,
            ..Self::default()
        })
    }
}

impl Storage {
    fn promise<T>(&self, path: &str, change: impl FnOnce(&mut Promise) -> T) -> T {
        change(self.promises.borrow_mut().get_mut(path).unwrap())
    }

    /// Returns a new path, at which such a file may appear.
    fn expect_file(&self, promise: Promise) -> String {
        let mut promises = self.promises.borrow_mut();
        let path = format!(
            "/{}",
            self.files_expected.replace(self.files_expected.get() + 1)
        );
        let promise = Promise {
            may_be_absent: true,
            is_certain: false,
            ..promise
        };
        promises.insert(path.clone(), promise);
        path
    }

    fn choose_certain_file(&self) -> Option<String> {
        let promises = self.promises.borrow();
        let certain: Vec<&String> = promises
            .iter()
            .filter(|(_, promise)| promise.is_certain && !promise.may_be_absent)
            .map(|(path, _)| path)
            .collect();
        self.world.random().choice(certain).cloned()
    }

    fn new_holder(&self) -> String {
        format!("writer-{}", self.world.below(u64::MAX))
    }

    pub async fn keep_writing(self, host: usize) {
        let world = &self.world;
        // As /tmp is: anybody may add files, and remove only their own.
        let share_root = fs::SetAttributesRequest {
            path: "/".to_owned(),
            mode: Some(0o1777),
            ..Default::default()
        };
        let _ = self.ask(host, Account::Superuser, share_root).await;
        while world.now() < FAULTS_END_MS {
            let (path, outcome) = match self.choose_certain_file() {
                Some(path) if world.below(5) > 0 => {
                    self.promise(&path, |promise| {
                        promise.is_certain = false;
                        promise.changes += 1;
                    });
                    let outcome = self.change(host, &path).await;
                    (path, outcome)
                }
                _ => {
                    let owner = [Account::Superuser, Account::Guest][world.below(2) as usize];
                    let path = self.expect_file(Promise {
                        owner,
                        ..Promise::default()
                    });
                    let outcome = self.create(host, owner, &path).await;
                    (path, outcome)
                }
            };
            world.note(|| format!("host {host} ends on {path} with {outcome:?}"));
            self.promise(&path, |promise| promise.is_certain = outcome.is_ok());
            world.sleep(world.below(400)).await;
        }
    }

    async fn change(&self, host: usize, path: &str) -> Result<()> {
        let owner = self.promise(path, |promise| promise.owner);
        let choice = self.world.below(15);
        self.world
            .note(|| format!("host {host} begins step {choice} on {path}"));
        match choice {
            0..5 => self.append(host, owner, path).await,
            5..8 => self.truncate(host, owner, path).await,
            8 => self.set_replication(host, owner, path).await,
            9 => self.rename(host, owner, path).await,
            10 => self.concatenate(host, path).await,
            11 if owner == Account::Superuser => {
                self.trespass(host, path).await;
                Ok(())
            }
            12 => self.set_acl_and_attribute(host, owner, path).await,
            13 => self.swap(host, owner, path).await,
            _ => self.delete(host, owner, path).await,
        }
    }

    async fn create(&self, host: usize, account: Account, path: &str) -> Result<()> {
        // As scripts do, with `-rm -f`. A late copy of that call must not remove the new file.
        if self.world.below(4) == 0 {
            let deletion = self.delete(host, account, path).await;
            tolerating(ErrorKind::NotFound, deletion)?;
        }
        let holder = self.new_holder();
        let is_large = self.world.below(20) == 0;
        let request = fs::CreateRequest {
            path: path.to_owned(),
            holder: holder.clone(),
            mode: 0o644,
            replication: 1 + self.world.below(3) as u32,
            block_size: if is_large { LARGE_BLOCK } else { SMALL_BLOCK },
            ..Default::default()
        };
        let entry = self.ask(host, account, request).await?;
        self.promise(path, |promise| promise.may_be_absent = false);
        self.write(host, path, entry, &holder).await
    }

    async fn append(&self, host: usize, account: Account, path: &str) -> Result<()> {
        let holder = self.new_holder();
        let request = fs::AppendRequest {
            path: path.to_owned(),
            holder: holder.clone(),
            new_block: false,
        };
        let entry = self.ask(host, account, request).await?;
        self.write(host, path, entry, &holder).await
    }

    async fn write(&self, host: usize, path: &str, entry: fs::Entry, holder: &str) -> Result<()> {
        let world = &self.world;
        let longest_write = entry.block_size * 3 / 4;
        let owner = self.promise(path, |promise| promise.owner);
        let mut writer = Writer::new(self, host, owner, entry, holder);
        for _ in 0..1 + world.below(5) {
            let mut bytes = vec![0; 1 + world.below(longest_write) as usize];
            world.random().fill(&mut bytes);
            self.promise(path, |promise| promise.most.extend(&bytes));
            writer.write(&bytes).await?;
            match world.below(3) {
                0 => {
                    writer.sync().await?;
                    self.promise(path, |promise| promise.least = promise.most.len());
                }
                // Without a sync nothing is promised, since all the nodes may lose their power.
                1 => writer.wait_for_acknowledgements().await?,
                _ => {}
            }
        }
        writer.close().await?;
        self.promise(path, |promise| promise.least = promise.most.len());
        Ok(())
    }

    async fn truncate(&self, host: usize, account: Account, path: &str) -> Result<()> {
        let old_length = self.promise(path, |promise| promise.least);
        let length = self.world.below(old_length as u64 + 1);
        self.promise(path, |promise| promise.least = length as usize);
        let request = fs::TruncateRequest {
            path: path.to_owned(),
            length,
        };
        self.ask(host, account, request).await?;
        self.promise(path, |promise| promise.most.truncate(promise.least));
        Ok(())
    }

    async fn set_replication(&self, host: usize, account: Account, path: &str) -> Result<()> {
        let request = fs::SetAttributesRequest {
            path: path.to_owned(),
            // Not down to one, since nothing protects a lone replica from rot.
            replication: Some(2 + self.world.below(3) as u32),
            ..Default::default()
        };
        self.ask(host, account, request).await?;
        Ok(())
    }

    async fn set_acl_and_attribute(&self, host: usize, account: Account, path: &str) -> Result<()> {
        let request = acls::ChangeAclRequest {
            path: path.to_owned(),
            // The guest may read, and no more.
            entries: acls::parse_entries("user:guest:rw-,mask::r--", acls::Change::Modify).unwrap(),
            change: Some(acls::Change::Modify.into()),
        };
        self.ask(host, account, request).await?;
        let request = xattrs::SetXattrRequest {
            path: path.to_owned(),
            xattr: xattrs::Xattr::named(&format!("user.{}", self.world.below(u64::MAX))).unwrap(),
            flags: xattrs::CREATE,
        };
        let outcome = self.ask(host, account, request).await;
        // Checker: a repeat of the call does not find its own attribute in the way.
        assert!(
            !format!("{outcome:?}").contains("already exists"),
            "{outcome:?}"
        );
        outcome.map(drop)
    }

    async fn rename(&self, host: usize, account: Account, path: &str) -> Result<()> {
        let new_path = self.expect_file(self.promise(path, |promise| promise.clone()));
        self.promise(path, |promise| promise.may_be_absent = true);
        let request = fs::RenameRequest {
            from: path.to_owned(),
            to: new_path.clone(),
            ..Default::default()
        };
        self.ask(host, account, request).await?;
        self.promise(&new_path, |promise| {
            promise.may_be_absent = false;
            promise.is_certain = true;
        });
        Ok(())
    }

    /// Swaps the file with a new, empty one.
    async fn swap(&self, host: usize, account: Account, path: &str) -> Result<()> {
        let before = self.promise(path, |promise| promise.clone());
        let other = self.expect_file(Promise {
            least: 0,
            ..before.clone()
        });
        let holder = self.new_holder();
        let request = fs::CreateRequest {
            path: other.clone(),
            holder: holder.clone(),
            mode: 0o644,
            replication: 2,
            block_size: SMALL_BLOCK,
            ..Default::default()
        };
        let empty = self.ask(host, account, request).await?;
        let inode = empty.id;
        Writer::new(self, host, account, empty, &holder)
            .close()
            .await?;
        self.promise(path, |promise| promise.least = 0);
        let request = fs::ExchangeRequest {
            path: other.clone(),
            inode,
            other: path.to_owned(),
        };
        self.ask(host, account, request).await?;
        self.promise(path, |promise| promise.most.clear());
        self.promise(&other, |promise| {
            promise.least = before.least;
            promise.may_be_absent = false;
            promise.is_certain = true;
        });
        Ok(())
    }

    /// Moves another file's blocks to the end of this one, if one is found that suits.
    async fn concatenate(&self, host: usize, path: &str) -> Result<()> {
        let Some(source) = self.choose_certain_file() else {
            return Ok(());
        };
        let (Some(to), Some(from)) = (self.locate(path), self.locate(&source)) else {
            return Ok(());
        };
        // The blocks take on the target's replication, which must not leave a lone replica.
        if to.replication < 2 || from.block_size > to.block_size {
            return Ok(());
        }
        let bytes = self.promise(&source, |promise| {
            promise.may_be_absent = true;
            promise.most.clone()
        });
        self.promise(path, |promise| promise.most.extend(bytes));
        let request = fs::ConcatRequest {
            target: path.to_owned(),
            sources: vec![source],
        };
        self.ask(host, Account::Superuser, request).await?;
        self.promise(path, |promise| promise.least = promise.most.len());
        Ok(())
    }

    async fn delete(&self, host: usize, account: Account, path: &str) -> Result<()> {
        self.promise(path, |promise| promise.may_be_absent = true);
        let request = fs::DeleteRequest {
            path: path.to_owned(),
            recursive: false,
        };
        self.ask(host, account, request).await?;
        Ok(())
    }

    /// Checker: the guest can neither empty nor delete the superuser's file.
    async fn trespass(&self, host: usize, path: &str) {
        let path = path.to_owned();
        let refusal = if self.world.below(2) == 0 {
            let request = fs::TruncateRequest { path, length: 0 };
            self.ask(host, Account::Guest, request).await.unwrap_err()
        } else {
            let request = fs::DeleteRequest {
                path,
                recursive: false,
            };
            self.ask(host, Account::Guest, request).await.unwrap_err()
        };
        assert!(
            matches!(
                refusal.kind(),
                ErrorKind::PermissionDenied | ErrorKind::Unavailable
            ),
            "the guest is refused for another reason: {refusal}"
        );
    }

    /// Decommissions one node after another for a while, and in the end takes them all back.
    pub async fn keep_decommissioning(self) {
        let world = &self.world;
        let request = |host: usize, cancel: bool| {
            let node = format!("node-{host}");
            let request = fs::DecommissionRequest { node, cancel };
            self.ask(CLIENTS.start, Account::Superuser, request)
        };
        while world.now() < FAULTS_END_MS {
            world.sleep(world.below(20_000)).await;
            let host = world.random().usize(WORKERS);
            let _ = request(host, false).await;
            world.sleep(world.below(8000)).await;
            let _ = request(host, true).await;
        }
        // Some calls have failed, and others may arrive late.
        loop {
            for host in WORKERS {
                let _ = request(host, true).await;
            }
            world.sleep(20_000).await;
        }
    }
}
