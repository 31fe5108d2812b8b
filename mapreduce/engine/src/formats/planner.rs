//! Finding a job's input files, and cutting them into splits by Hadoop's rules.

use sengi_base::settings::{
    BLOCK_SIZE, Configure, LOCAL_THREADS, MAPS, NEW_API, RECURSIVE_INPUT, SPLIT_MAX, SPLIT_MIN,
};
use sengi_base::{error, parallel};
use sengi_dfs::{FileStatus, FileSystem, Internals, Settings, join};
use sengi_spec::MAP_LIMIT;
use sengi_tables::is_partition_folder;

use super::{Codec, FileSplit, Split};
use crate::{Error, Result};

/// The last split of a file may be this much longer than the others.
const SLOP: f64 = 1.1;

/// What becomes of the folders within an input folder, unless all are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Folders {
    Refused,
    /// Those named `NAME=VALUE` are read.
    Partitions,
    /// One that has a file `data` is a MapFile, and that file stands for it.
    MapFiles,
}

impl Folders {
    fn is_partition(self, file: &FileStatus) -> bool {
        self == Self::Partitions && file.is_directory && is_partition_folder(file.name())
    }
}

/// How many tasks a local job runs at once.
pub fn local_threads(settings: &Settings) -> usize {
    match settings.get(&LOCAL_THREADS) {
        Some(threads) => threads as usize,
        None => std::thread::available_parallelism().map_or(1, usize::from),
    }
}

/// What an [`Input`](super::Input) makes its splits from.
pub struct Planner<'a> {
    pub(crate) fs: &'a FileSystem,
    pub(crate) settings: &'a Settings,
    /// One list for each of the job's input formats.
    pub(crate) paths: &'a [Vec<String>],
}

impl Planner<'_> {
    /// The file system that the job runs on.
    pub fn fs(&self) -> &FileSystem {
        self.fs
    }

    /// The job's settings.
    pub fn settings(&self) -> &Settings {
        self.settings
    }

    /// The files that the job's input paths name, with their blocks. Patterns are expanded and
    /// folders listed. Names that start with `_` or `.` are left out.
    pub fn files(&self) -> Result<Vec<FileStatus>> {
        self.files_with(Folders::Refused)
    }

    pub(super) fn files_with(&self, folders: Folders) -> Result<Vec<FileStatus>> {
        let is_hidden =
            |file: &FileStatus| file.name().starts_with(['_', '.']) && !folders.is_partition(file);
        let mut named = Vec::new();
        for pattern in self.paths.iter().flatten() {
            let (hidden, visible): (Vec<_>, Vec<_>) =
                self.fs.glob(pattern)?.into_iter().partition(is_hidden);
            if visible.is_empty() {
                let path = self.fs.resolve(pattern)?;
                let error = if !hidden.is_empty() {
                    error!(
                        NotFound,
                        "Input path {path} is hidden: jobs skip names that start with _ or ."
                    )
                } else if pattern.contains(['*', '?', '[', '{']) {
                    error!(NotFound, "Input Pattern {path} matches 0 files")
                } else {
                    error!(NotFound, "Input path does not exist: {path}")
                };
                return Err(error.into());
            }
            named.extend(visible);
        }
        let mut files = Vec::new();
        while !named.is_empty() {
            let listings = parallel::map(std::mem::take(&mut named), 8, |status| {
                self.fs.list_with_blocks(&status.path)
            });
            for listing in listings {
                for mut entry in listing?.into_iter().filter(|entry| !is_hidden(entry)) {
                    if !entry.is_directory {
                        if entry.is_open {
                            entry.length = self.fs.open(&entry.path)?.length();
                        }
                        files.push(entry);
                    } else if folders == Folders::MapFiles
                        && let Some(data) = self.data_of_map_file(&entry)?
                    {
                        named.push(data);
                    } else if folders.is_partition(&entry) || self.settings.get(&RECURSIVE_INPUT) {
                        named.push(entry);
                    } else {
                        let path = entry.path;
                        let setting = RECURSIVE_INPUT.name;
                        return Err(error!(
                            IsADirectory,
                            "Not a file: {path}; to read it too, set {setting}=true"
                        )
                        .into());
                    }
                }
            }
        }
        Ok(files)
    }

    /// Where all folders are read, one without an index is like any other.
    fn data_of_map_file(&self, folder: &FileStatus) -> Result<Option<FileStatus>> {
        let find = |name| self.fs.find(&join(&folder.path, name));
        if self.settings.get(&RECURSIVE_INPUT) && find("index")?.is_none() {
            return Ok(None);
        }
        Ok(find("data")?.filter(|data| !data.is_directory))
    }

    /// Cuts the files into splits of a block each, or as `split.minsize` and `split.maxsize` say. A
    /// compressed file is one split.
    pub fn split_files(&self, files: &[FileStatus]) -> Result<Vec<Split<FileSplit>>> {
        self.split_files_if(files, |_| Ok(true))
    }

    /// `can_split` is asked only of the files that would be cut.
    pub(super) fn split_files_if(
        &self,
        files: &[FileStatus],
        can_split: impl Fn(&FileStatus) -> Result<bool> + Sync,
    ) -> Result<Vec<Split<FileSplit>>> {
        let total: u64 = files.iter().map(|file| file.length).sum();
        let most = if self.settings.get(&NEW_API) {
            self.settings.get(&SPLIT_MAX).unwrap_or(u64::MAX)
        } else {
            total / u64::from(self.settings.get(&MAPS).max(1))
        };
        // Local files have no blocks, and fewer maps combine more.
        let threads_share = total / local_threads(self.settings) as u64;
        let local_block = if self.fs.cluster().is_ok() {
            0
        } else {
            threads_share.min(self.settings.get(&BLOCK_SIZE))
        };
        let least = self.settings.get(&SPLIT_MIN).max(1);
        let size_for = |file: &FileStatus| match Codec::of_file(&file.path) {
            Some(_) => u64::MAX,
            None => file.block_size.max(local_block).min(most).max(least),
        };
        let count: u64 = files.iter().map(|file| file.length / size_for(file)).sum();
        if count > MAP_LIMIT as u64 {
            let setting = SPLIT_MIN.name;
            return Err(error!(
                InvalidInput,
                "the input makes {count} splits, and the limit is {MAP_LIMIT}; raise {setting}"
            )
            .into());
        }
        let is_long = |file: &FileStatus| cut(file.length, size_for(file)).nth(1).is_some();
        let threads = files.iter().filter(|file| is_long(file)).take(8).count();
        let are_cut = parallel::map(files.iter().collect(), threads, |file| {
            Ok::<_, Error>(is_long(file) && can_split(file)?)
        });
        let mut splits = Vec::new();
        for (file, is_cut) in files.iter().zip(are_cut) {
            if !is_cut? {
                splits.push(FileSplit::whole(file).placed(file));
                continue;
            }
            for (start, length) in cut(file.length, size_for(file)) {
                splits.push(FileSplit::part(file, start, length).placed(file));
            }
        }
        Ok(splits)
    }
}

/// The start and length of each split of a file. An empty file has one.
pub fn cut(file_length: u64, size: u64) -> impl Iterator<Item = (u64, u64)> {
    let length_at = move |start: u64| {
        if (file_length - start) as f64 / size as f64 > SLOP {
            size
        } else {
            file_length - start
        }
    };
    let starts = std::iter::successors(Some(0), move |&start| {
        let next = start + length_at(start);
        if next < file_length { Some(next) } else { None }
    });
    starts.map(move |start| (start, length_at(start)))
}

/// A line with all that changes when a file's content does.
pub fn describe_file(fs: &FileSystem, file: &FileStatus) -> Result<String> {
    let path = &file.path;
    if file.is_directory {
        return Ok(format!("{path:?}\n"));
    }
    let length = if file.is_open {
        fs.open(path)?.length()
    } else {
        file.length
    };
    Ok(format!(
        "{path:?} {} {length} {}\n",
        file.id, file.modified_ms
    ))
}

/// Describes every file that a pattern names or that lies below those.
pub fn describe_tree(fs: &FileSystem, pattern: &str) -> Result<String> {
    let mut pending = fs.glob(pattern)?;
    let mut description = String::new();
    while let Some(file) = pending.pop() {
        if file.is_directory {
            pending.extend(fs.list(&file.path)?);
        } else {
            description += &describe_file(fs, &file)?;
        }
    }
    Ok(description)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_tail_joins_the_split_before_it() {
        assert_eq!(cut(0, 100).collect::<Vec<_>>(), [(0, 0)]);
        assert_eq!(cut(210, 100).collect::<Vec<_>>(), [(0, 100), (100, 110)]);
        assert_eq!(
            cut(211, 100).collect::<Vec<_>>(),
            [(0, 100), (100, 100), (200, 11)]
        );
    }
}
