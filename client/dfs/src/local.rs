//! The local file system. Symbolic links are followed, except by a delete or a rename.

use std::collections::HashMap;
use std::fs::{self, File, FileTimes, Metadata, Permissions};
use std::io::{self, BufReader, BufWriter};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use sengi_base::clock::epoch_ms;
use sengi_base::{Context, Result, error, fail};

use crate::backend::{Attributes, Backend};
use crate::files::{Sink, Source};
use crate::{CreateOptions, FileStatus, Reader, Summary, Writer, path};

const BUFFER_SIZE: usize = 256 << 10;
/// Local files have no blocks. This is the size that Hadoop reports for them.
const NOMINAL_BLOCK_SIZE: u64 = 32 << 20;

pub struct Local {
    /// Whether large files are read by mapping them into memory.
    pub maps_files: bool,
}

#[allow(unsafe_code)]
fn map_file(file: &File) -> io::Result<memmap2::Mmap> {
    // SAFETY: this is only for a job's input, which the manual says must not be changed while the job runs. The
    // bytes are only ever treated as bytes, and a file that is cut short ends the process with SIGBUS.
    unsafe { memmap2::Mmap::map(file) }
}

pub fn text_of(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        error!(
            InvalidInput,
            "{}: the name is not UTF-8; rename it",
            path.display()
        )
    })
}

/// Lets the system resolve a path up to its last `..`.
pub fn resolve_dots(base: &str, path: &str) -> Result<String> {
    let names: Vec<&str> = path.split('/').collect();
    let (dotted, rest) = names.split_at(
        names
            .iter()
            .rposition(|name| *name == "..")
            .map_or(0, |last| last + 1),
    );
    let folder = Path::new(base)
        .join(dotted.join("/"))
        .canonicalize()
        .context(path)?;
    path::normalize(text_of(&folder)?, &format!("./{}", rest.join("/")))
}

/// Owners' and groups' names, each looked up once.
#[derive(Default)]
struct Names(HashMap<(u32, u32), (String, String)>);

impl Names {
    fn status(&mut self, path: String, metadata: &Metadata) -> FileStatus {
        let names = self
            .0
            .entry((metadata.uid(), metadata.gid()))
            .or_insert_with_key(|&(uid, gid)| {
                let owner = uzers::get_user_by_uid(uid)
                    .map(|user| user.name().to_string_lossy().into_owned());
                let group = uzers::get_group_by_gid(gid)
                    .map(|group| group.name().to_string_lossy().into_owned());
                (
                    owner.unwrap_or_else(|| uid.to_string()),
                    group.unwrap_or_else(|| gid.to_string()),
                )
            });
        let (owner, group) = names.clone();
        FileStatus {
            path,
            id: metadata.ino(),
            is_directory: metadata.is_dir(),
            length: metadata.len(),
            replication: 1,
            block_size: NOMINAL_BLOCK_SIZE,
            owner,
            group,
            mode: metadata.mode() & 0o1777,
            modified_ms: metadata.modified().map_or(0, epoch_ms),
            accessed_ms: metadata.accessed().map_or(0, epoch_ms),
            ..FileStatus::default()
        }
    }
}

/// Whether a link leads to a folder on the way to itself, which a walk would enter for ever.
fn is_circular(path: &Path, target: &Metadata) -> bool {
    let is_target = |above: &Path| {
        above
            .metadata()
            .is_ok_and(|it| (it.dev(), it.ino()) == (target.dev(), target.ino()))
    };
    target.is_dir() && path.is_symlink() && path.ancestors().skip(1).any(is_target)
}

fn writer(file: io::Result<File>, path: &str) -> Result<Writer> {
    Ok(Writer(Sink::Local {
        file: BufWriter::with_capacity(BUFFER_SIZE, file.context(path)?),
        path: path.to_owned(),
    }))
}

/// An account's or group's number, from its name or its digits.
fn id_of(name: Option<&str>, look_up: impl Fn(&str) -> Option<u32>) -> Result<Option<u32>> {
    let id = |name: &str| look_up(name).or(name.parse().ok());
    name.map(|name| {
        id(name).ok_or_else(|| error!(InvalidInput, "this machine has no user or group {name}"))
    })
    .transpose()
}

impl Backend for Local {
    fn stat(&self, path: &str) -> Result<Option<FileStatus>> {
        match fs::metadata(path) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(None)
            }
            metadata => Ok(Some(
                Names::default().status(path.to_owned(), &metadata.context(path)?),
            )),
        }
    }

    fn list(&self, path: &str, _: bool) -> Result<Vec<FileStatus>> {
        let (mut names, metadata) = (Names::default(), fs::metadata(path).context(path)?);
        if !metadata.is_dir() {
            return Ok(vec![names.status(path.to_owned(), &metadata)]);
        }
        let mut entries = Vec::new();
        for entry in fs::read_dir(path).context(path)? {
            let entry = entry.context(path)?;
            // A broken or circular link is listed as itself, and fails when it is opened.
            let followed = fs::metadata(entry.path())
                .ok()
                .filter(|it| !is_circular(&entry.path(), it));
            match followed.map_or_else(|| entry.metadata(), Ok) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                metadata => entries.push(
                    names.status(text_of(&entry.path())?.to_owned(), &metadata.context(path)?),
                ),
            }
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn summarize(&self, path: &str) -> Result<Summary> {
        let (mut summary, mut pending) = (Summary::default(), Vec::from_iter(self.stat(path)?));
        if pending.is_empty() {
            fail!(NotFound, "{path}: No such file or directory");
        }
        while let Some(next) = pending.pop() {
            if next.is_directory {
                summary.directories += 1;
                pending.extend(self.list(&next.path, false)?);
            } else {
                summary.files += 1;
                summary.length += next.length;
            }
        }
        Ok(Summary {
            replicated_length: summary.length,
            ..summary
        })
    }

    fn make_directory(&self, path: &str, parents: bool) -> Result<FileStatus> {
        if parents {
            fs::create_dir_all(path)
        } else {
            fs::create_dir(path)
        }
        .context(path)?;
        Ok(Names::default().status(path.to_owned(), &fs::metadata(path).context(path)?))
    }

    fn rename(&self, from: &str, to: &str, overwrite: bool) -> Result<()> {
        if !overwrite && fs::symlink_metadata(to).is_ok() {
            fail!(AlreadyExists, "{to}: File exists");
        }
        fs::rename(from, to).with_context(|| format!("{from} to {to}"))
    }

    fn delete(&self, path: &str, recursive: bool) -> Result<()> {
        if path == "/" {
            fail!(InvalidInput, "/: the root cannot be removed or renamed");
        }
        match (
            fs::symlink_metadata(path).context(path)?.is_dir(),
            recursive,
        ) {
            (false, _) => fs::remove_file(path),
            (true, false) => fs::remove_dir(path),
            (true, true) => fs::remove_dir_all(path),
        }
        .context(path)
    }

    fn set_attributes(&self, path: &str, attributes: Attributes) -> Result<()> {
        let Attributes {
            mode,
            owner,
            group,
            modified_ms,
            accessed_ms,
            replication: _,
        } = attributes;
        if modified_ms.is_some() || accessed_ms.is_some() {
            let time = |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
            let times = modified_ms.map_or(FileTimes::new(), |ms| {
                FileTimes::new().set_modified(time(ms))
            });
            let times = accessed_ms.map_or(times, |ms| times.set_accessed(time(ms)));
            File::open(path)
                .and_then(|file| file.set_times(times))
                .context(path)?;
        }
        if let Some(mode) = mode {
            fs::set_permissions(path, Permissions::from_mode(mode)).context(path)?;
        }
        let uid = id_of(owner.as_deref(), |name| {
            Some(uzers::get_user_by_name(name)?.uid())
        })?;
        let gid = id_of(group.as_deref(), |name| {
            Some(uzers::get_group_by_name(name)?.gid())
        })?;
        if uid.is_some() || gid.is_some() {
            std::os::unix::fs::chown(path, uid, gid).context(path)?;
        }
        Ok(())
    }

    fn open(&self, path: &str) -> Result<Reader> {
        let file = File::open(path).context(path)?;
        let metadata = file.metadata().context(path)?;
        if is_circular(Path::new(path), &metadata) {
            fail!(InvalidInput, "{path}: it is a link to a folder above it");
        }
        if metadata.is_dir() {
            fail!(IsADirectory, "{path}: Is a directory");
        }
        if self.maps_files && metadata.len() > BUFFER_SIZE as u64 {
            return Ok(Reader(Source::Mapped(io::Cursor::new(
                map_file(&file).context(path)?,
            ))));
        }
        let file = BufReader::with_capacity(BUFFER_SIZE, file);
        Ok(Reader(Source::Local {
            file,
            path: path.to_owned(),
            length: metadata.len(),
        }))
    }

    fn create(&self, path: &str, options: &CreateOptions) -> Result<Writer> {
        if options.parents {
            fs::create_dir_all(path::parent(path)).context(path::parent(path))?;
        }
        writer(
            if options.overwrite {
                File::create(path)
            } else {
                File::create_new(path)
            },
            path,
        )
    }

    fn append(&self, path: &str) -> Result<Writer> {
        writer(File::options().append(true).open(path), path)
    }

    fn truncate(&self, path: &str, length: u64) -> Result<()> {
        let file = File::options().write(true).open(path).context(path)?;
        let old_length = file.metadata().context(path)?.len();
        if length > old_length {
            fail!(
                InvalidInput,
                "{path}: cannot truncate a file of {old_length} bytes to {length}"
            );
        }
        file.set_len(length).context(path)
    }
}
