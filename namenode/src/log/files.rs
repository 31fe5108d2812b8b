//! Whole files on any [`Disk`], as streams.

use std::ffi::OsStr;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use sengi_base::durable::{SYNC_STEP, UNFINISHED_SUFFIX};
use sengi_base::{Context, Result};
use sengi_server::disk::{Access, Disk, DiskFile};

const BUFFER_SIZE: usize = 64 << 10;

/// The name of a numbered file, which sorts as the number does.
pub fn numbered(kind: &str, number: u64) -> String {
    format!("{kind}-{number:020}")
}

/// The numbers of a folder's files of one kind, rising.
pub fn list_numbered(disk: &impl Disk, folder: &Path, kind: &str) -> Result<Vec<u64>> {
    let number_of = |name: &OsStr| {
        name.to_str()?
            .strip_prefix(kind)?
            .strip_prefix('-')?
            .parse()
            .ok()
    };
    let names = disk.list(folder)?;
    let mut numbers: Vec<u64> = names.iter().filter_map(|name| number_of(name)).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub struct Reader<F> {
    file: F,
    offset: u64,
    length: u64,
}

impl<F: DiskFile> Read for Reader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.length - self.offset).min(buffer.len() as u64) as usize;
        self.file.read_exact_at(&mut buffer[..count], self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// `parse` is given the file and its length. Errors name the file.
pub fn read_with<D: Disk, T>(
    disk: &D,
    path: &Path,
    parse: impl FnOnce(BufReader<Reader<D::File>>, u64) -> Result<T>,
) -> Result<T> {
    let file = disk.open(path, Access::Read).context(path.display())?;
    let length = file.length().context(path.display())?;
    let reader = Reader {
        file,
        offset: 0,
        length,
    };
    parse(BufReader::with_capacity(BUFFER_SIZE, reader), length).context(path.display())
}

/// The first `limit` bytes, or all if there are fewer.
pub fn read_start(disk: &impl Disk, path: &Path, limit: u64) -> Result<Vec<u8>> {
    read_with(disk, path, |mut reader, length| {
        let mut bytes = vec![0; length.min(limit) as usize];
        reader.read_exact(&mut bytes)?;
        Ok(bytes)
    })
}

pub struct Writer<F> {
    file: F,
    length: u64,
    synced: u64,
}

impl<F: DiskFile> Write for Writer<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.length - self.synced >= SYNC_STEP as u64 {
            self.flush()?;
        }
        self.file.write_all_at(bytes, self.length)?;
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.synced = self.length;
        self.file.sync_data()
    }
}

/// A new file. A flush syncs it.
pub fn create<D: Disk>(disk: &D, path: &Path) -> Result<BufWriter<Writer<D::File>>> {
    let writer = Writer {
        file: disk.open(path, Access::Create)?,
        length: 0,
        synced: 0,
    };
    Ok(BufWriter::with_capacity(BUFFER_SIZE, writer))
}

/// Gives a synced file its final name, for good.
pub fn publish(disk: &impl Disk, unfinished: &Path, path: &Path) -> Result<()> {
    disk.rename(unfinished, path)?;
    Ok(disk.sync_folder(path.parent().expect("a file is in a folder"))?)
}

/// Gives `path` new content, all of it or none.
pub fn replace<D: Disk>(
    disk: &D,
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<Writer<D::File>>) -> Result<()>,
) -> Result<()> {
    let unfinished = path.with_added_extension(UNFINISHED_SUFFIX);
    let write = || {
        let mut writer = create(disk, &unfinished)?;
        fill(&mut writer)?;
        writer.flush()?;
        publish(disk, &unfinished, path)
    };
    let outcome = write();
    if outcome.is_err() {
        let _ = disk.remove_file(&unfinished);
    }
    outcome.context(path.display())
}

/// Deletes what an interrupted [`replace`] has left.
pub fn remove_unfinished(disk: &impl Disk, folder: &Path) -> Result<()> {
    for name in disk.list(folder)? {
        let path = folder.join(name);
        if path
            .extension()
            .is_some_and(|suffix| suffix == UNFINISHED_SUFFIX)
        {
            disk.remove_file(&path).context(path.display())?;
        }
    }
    Ok(())
}
