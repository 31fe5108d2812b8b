//! A disk in memory, for the production replica store.
//!
//! It models a power cut, between two calls of the store or in the middle of one. Of all that was
//! not synced:
//!
//! - each sector has its old bytes or its latest ones, whatever became of its neighbours;
//! - each file has its old length, its latest, or one between, with zeros where nothing arrived;
//! - each name that was made, moved or removed is as it was or as it became, on its own.
//!
//! It also lets a stored byte rot. It leaves out torn sectors, a full disk, a disk that vanishes,
//! writes or syncs that fail while the power is on, and a folder's move that does not last.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use sengi_base::Result;
use sengi_server::disk::{Access, Disk, DiskFile, SECTOR_SIZE, Space};

pub const ROOT: &str = "/data";
const SPACE: Space = Space {
    capacity: 1 << 40,
    free: 1 << 39,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Folder,
    /// An index into [`State::files`].
    File(usize),
}

#[derive(Default)]
struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
}

impl Content {
    fn lose_unsynced(&mut self, random: &mut Rng) {
        let old_length = self.durable.len();
        let new_length = self.cached.len();
        let length = match random.u8(..3) {
            0 => old_length,
            1 => new_length,
            _ => random.usize(old_length.min(new_length)..=old_length.max(new_length)),
        };
        self.durable.resize(length, 0);
        let old_sectors = self.durable.chunks_mut(SECTOR_SIZE as usize);
        for (old, new) in old_sectors.zip(self.cached.chunks(SECTOR_SIZE as usize)) {
            if random.bool() {
                let common = old.len().min(new.len());
                old[..common].copy_from_slice(&new[..common]);
            }
        }
        self.cached.clone_from(&self.durable);
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Power {
    #[default]
    On,
    /// This many more changes succeed.
    Failing(u64),
    Off,
}

#[derive(Default)]
struct State {
    power: Power,
    names: BTreeMap<PathBuf, Entry>,
    durable_names: BTreeMap<PathBuf, Entry>,
    files: Vec<Content>,
}

impl State {
    fn file_at(&self, path: &Path) -> io::Result<usize> {
        match self.names.get(path) {
            Some(Entry::File(index)) => Ok(*index),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn check_parent(&self, path: &Path) -> io::Result<()> {
        let parent = path.parent().unwrap();
        if parent == Path::new(ROOT) || self.names.get(parent) == Some(&Entry::Folder) {
            return Ok(());
        }
        Err(ErrorKind::NotFound.into())
    }
}

fn move_folder(names: &mut BTreeMap<PathBuf, Entry>, from: &Path, to: &Path) {
    for (path, entry) in std::mem::take(names) {
        let moved = path.strip_prefix(from).map(|below| to.join(below));
        names.insert(moved.unwrap_or(path), entry);
    }
}

/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct FakeDisk(Arc<Mutex<State>>);

impl FakeDisk {
    fn state(&self) -> MutexGuard<'_, State> {
        // A failed check unwinds through the store, which still removes temporary files.
        self.0.lock().unwrap_or_else(|poison| poison.into_inner())
    }

    /// The state, for one change, unless the power has gone.
    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.power = match state.power {
            Power::On => Power::On,
            Power::Failing(0) | Power::Off => Power::Off,
            Power::Failing(changes) => Power::Failing(changes - 1),
        };
        if state.power == Power::Off {
            return Err(io::Error::other("the power is off"));
        }
        Ok(state)
    }

    pub fn cut_power_after(&self, changes: u64) {
        self.state().power = Power::Failing(changes);
    }

    pub fn is_off(&self) -> bool {
        self.state().power == Power::Off
    }

    pub fn power_on(&self) {
        self.state().power = Power::On;
    }

    /// What a power cut does.
    pub fn lose_unsynced(&self, random: &mut Rng) {
        let state = &mut *self.state();
        for content in &mut state.files {
            if content.cached != content.durable {
                content.lose_unsynced(random);
            }
        }
        let new_names = std::mem::take(&mut state.names);
        let old_names = std::mem::take(&mut state.durable_names);
        // In order, so that a folder's fate is known before that of its entries.
        let paths: BTreeSet<&PathBuf> = old_names.keys().chain(new_names.keys()).collect();
        for path in paths {
            let names = if random.bool() {
                &old_names
            } else {
                &new_names
            };
            if let Some(&entry) = names.get(path)
                && state.check_parent(path).is_ok()
            {
                state.names.insert(path.clone(), entry);
            }
        }
        state.durable_names = state.names.clone();
    }

    /// Changes one synced byte.
    pub fn rot(&self, path: &Path, offset: usize) {
        let mut state = self.state();
        let index = state.file_at(path).unwrap();
        let content = &mut state.files[index];
        content.cached[offset] ^= 1;
        if let Some(byte) = content.durable.get_mut(offset) {
            *byte ^= 1;
        }
    }
}

impl Disk for FakeDisk {
    type File = FakeFile;

    fn open(&self, path: &Path, access: Access) -> io::Result<FakeFile> {
        if access == Access::Create {
            let mut state = self.change()?;
            state.check_parent(path)?;
            if let Ok(index) = state.file_at(path) {
                state.files[index].cached.clear();
            } else {
                let entry = Entry::File(state.files.len());
                state.files.push(Content::default());
                state.names.insert(path.to_owned(), entry);
            }
        }
        Ok(FakeFile {
            disk: self.clone(),
            index: self.state().file_at(path)?,
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        state.check_parent(to)?;
        if state.names.get(from) == Some(&Entry::Folder) {
            move_folder(&mut state.names, from, to);
            move_folder(&mut state.durable_names, from, to);
            return Ok(());
        }
        let entry = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), entry);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.change()?
            .names
            .remove(path)
            .ok_or(ErrorKind::NotFound)?;
        Ok(())
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        state.check_parent(folder)?;
        if state.names.contains_key(folder) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        state.names.insert(folder.to_owned(), Entry::Folder);
        Ok(())
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        state.names.retain(|path, _| !path.starts_with(folder));
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let state = &mut *self.change()?;
        let is_inside = |path: &Path| path.parent() == Some(folder);
        state.durable_names.retain(|path, _| !is_inside(path));
        for (path, &entry) in &state.names {
            if is_inside(path) {
                state.durable_names.insert(path.clone(), entry);
            }
        }
        Ok(())
    }

    fn list(&self, folder: &Path) -> Result<Vec<OsString>> {
        let state = self.state();
        let from_folder_on = state.names.range(folder.to_owned()..);
        let names = from_folder_on
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(folder))
            .filter(|path| path.parent() == Some(folder))
            .map(|path| path.file_name().unwrap().to_owned());
        Ok(names.collect())
    }

    fn device(&self) -> u64 {
        0
    }

    fn space(&self) -> io::Result<Space> {
        Ok(SPACE)
    }

    fn check_writable(&self) -> io::Result<()> {
        self.change().map(drop)
    }

    fn check_present(&self) -> io::Result<()> {
        Ok(())
    }
}

pub struct FakeFile {
    disk: FakeDisk,
    index: usize,
}

impl DiskFile for FakeFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.disk.state().files[self.index].cached.len() as u64)
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        let mut state = self.disk.change()?;
        state.files[self.index].cached.resize(length as usize, 0);
        Ok(())
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let state = self.disk.state();
        let start = offset as usize;
        let stored = state.files[self.index]
            .cached
            .get(start..start + bytes.len());
        bytes.copy_from_slice(stored.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.change()?;
        let cached = &mut state.files[self.index].cached;
        let start = offset as usize;
        let end = start + bytes.len();
        cached.resize(cached.len().max(end), 0);
        cached[start..end].copy_from_slice(bytes);
        Ok(())
    }

    fn start_writeback(&self, _: u64, _: u64) {}

    fn sync_data(&self) -> io::Result<()> {
        let mut state = self.disk.change()?;
        let content = &mut state.files[self.index];
        content.durable.clone_from(&content.cached);
        Ok(())
    }
}
