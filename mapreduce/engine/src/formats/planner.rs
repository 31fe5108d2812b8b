//! Finding a job's input files, and cutting them into splits by Hadoop's rules.

use sengi_base::settings::{
    BLOCK_SIZE, Configure, LOCAL_THREADS, MAPS, NEW_API, RECURSIVE_INPUT, SPLIT_MAX, SPLIT_MIN,
};
use sengi_base::{error, parallel};
use sengi_dfs::Internals;
use sengi_dfs::{FileStatus, FileSystem, Settings};

use super::{Codec, FileSplit, Split};
use crate::{Error, Result};
use sengi_spec::MAP_LIMIT;

/// The last split of a file may be this much longer than the others.
const SLOP: f64 = 1.1;

fn is_hidden(file: &FileStatus) -> bool {
    file.name().starts_with(['_', '.'])
}

/// How many tasks a local job runs at once.
pub fn local_threads(settings: &Settings) -> usize {
    match settings.get(&LOCAL_THREADS) {
        Some(threads) => threads as usize,
        None => std::thread::available_parallelism().map_or(1, usize::from),
    }
}

/// What an [`Input`] makes its splits from.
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

    /// The files that the job's input paths name, with their blocks. Patterns are expanded and folders listed.
    /// Names that start with `_` or `.` are left out.
    pub fn files(&self) -> Result<Vec<FileStatus>> {
        let mut named = Vec::new();
        for pattern in self.paths.iter().flatten() {
            let (hidden, visible): (Vec<_>, Vec<_>) =
                self.fs.glob(pattern)?.into_iter().partition(is_hidden);
            if visible.is_empty() {
                let path = self.fs.resolve(pattern)?;
                return Err(match (hidden.is_empty(), pattern.contains(['*', '?', '[', '{'])) {
                    (false, _) => {
                        error!(NotFound, "Input path {path} is hidden: jobs skip names that start with _ or .")
                    }
                    (true, true) => error!(NotFound, "Input Pattern {path} matches 0 files"),
                    (true, false) => error!(NotFound, "Input path does not exist: {path}"),
                }
                .into());
            }
            named.extend(visible);
        }
        let mut files = Vec::new();
        while !named.is_empty() {
            let listings = parallel::map(std::mem::take(&mut named), 8, |it| {
                self.fs.list_with_blocks(&it.path)
            });
            for listing in listings {
                for mut entry in listing?.into_iter().filter(|entry| !is_hidden(entry)) {
                    if !entry.is_directory {
                        if entry.is_open {
                            entry.length = self.fs.open(&entry.path)?.length();
                        }
                        files.push(entry);
                    } else if self.settings.get(&RECURSIVE_INPUT) {
                        named.push(entry);
                    } else {
                        let (path, setting) = (entry.path, RECURSIVE_INPUT.name);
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

    /// Cuts the files into splits of a block each, or as `split.minsize` and `split.maxsize` say. A compressed file
    /// is one split.
    pub fn split_files(&self, files: &[FileStatus]) -> Result<Vec<Split<FileSplit>>> {
        self.split_files_if(files, |_| Ok(true))
    }

    /// `can_split` is asked only of the files that would be cut.
    pub(super) fn split_files_if(
        &self,
        files: &[FileStatus],
        can_split: impl Fn(&FileStatus) -> Result<bool> + Sync,
    ) -> Result<Vec<Split<FileSplit>>> {
        let most = match self.settings.get(&NEW_API) {
            true => self.settings.get(&SPLIT_MAX).unwrap_or(u64::MAX),
            false => {
                files.iter().map(|file| file.length).sum::<u64>()
                    / u64::from(self.settings.get(&MAPS).max(1))
            }
        };
        // Local files have no blocks, and fewer maps combine more.
        let threads_share =
            files.iter().map(|file| file.length).sum::<u64>() / local_threads(self.settings) as u64;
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
        let are_cut = parallel::map(files.iter().collect(), threads, |it| {
            Ok::<_, Error>(is_long(it) && can_split(it)?)
        });
        let mut splits = Vec::new();
        for (file, is_cut) in files.iter().zip(are_cut) {
            if !is_cut? {
                splits.push(FileSplit::whole(file).placed(file));
                continue;
            }
            let part = |(start, length)| FileSplit::part(file, start, length);
            splits.extend(cut(file.length, size_for(file)).map(|range| part(range).placed(file)));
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
        Some(start + length_at(start)).filter(|&it| it < file_length)
    });
    starts.map(move |start| (start, length_at(start)))
}

/// Every file that a pattern names or that lies below those, with all that changes when its content does.
pub fn describe_tree(fs: &FileSystem, pattern: &str) -> Result<String> {
    let (mut pending, mut description) = (fs.glob(pattern)?, String::new());
    while let Some(FileStatus {
        path,
        is_directory,
        id,
        length,
        modified_ms,
        is_open,
        ..
    }) = pending.pop()
    {
        if is_directory {
            pending.extend(fs.list(&path)?);
        } else {
            let length = if is_open {
                fs.open(&path)?.length()
            } else {
                length
            };
            description += &format!("{path:?} {id} {length} {modified_ms}\n");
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
