//! Unpacking an archive, within its folder and within a size.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use sengi_base::settings::ARCHIVE_LIMIT;
use sengi_base::{Context, Error, Result, error, fail};

use crate::formats::Codec;

/// What even an empty file takes on disk.
const LEAST_ENTRY: u64 = 4096;

pub enum Kind {
    Zip,
    Tar(Option<Codec>),
}

impl Kind {
    pub fn of(name: &str) -> Result<Self> {
        let lower = name.to_lowercase();
        let codec = Codec::of_file(&lower);
        let plain = lower.trim_end_matches(codec.map_or("", Codec::suffix));
        match plain.rsplit('.').next() {
            Some("zip" | "jar" | "whl" | "egg") if codec.is_none() => Ok(Self::Zip),
            Some("tgz") => Ok(Self::Tar(Some(Codec::Gzip))),
            Some("tar") => Ok(Self::Tar(codec)),
            _ => fail!(
                InvalidInput,
                "{name}: an archive's name ends in .zip, .jar, .tar, .tar.gz or .tgz"
            ),
        }
    }
}

/// The bytes that an archive may still unpack to.
struct Allowance(u64);

impl Allowance {
    fn spend(&mut self, bytes: u64) -> Result<()> {
        let Some(left) = self.0.checked_sub(bytes.max(LEAST_ENTRY)) else {
            fail!(
                Unsupported,
                "it unpacks to more than {} allows",
                ARCHIVE_LIMIT.name
            );
        };
        self.0 = left;
        Ok(())
    }

    /// Copies no more than it takes to see that the allowance is passed.
    fn copy(&mut self, from: impl Read, to: &mut impl Write) -> Result<()> {
        let copied = io::copy(&mut from.take(self.0.saturating_add(1)), to)?;
        self.spend(copied)
    }
}

fn escapes(entry: &str) -> Error {
    error!(
        Unsupported,
        "its entry {entry:?} would lie outside its folder"
    )
}

/// `name` gives the archive's kind, and `limit` the most bytes that it may unpack to. `folder` must
/// not exist.
pub fn unpack(archive: &Path, name: &str, folder: &Path, limit: u64) -> Result<()> {
    let file = BufReader::new(File::open(archive).context(name)?);
    let allowance = Allowance(limit);
    fs::create_dir(folder).context(folder.display())?;
    match Kind::of(name)? {
        Kind::Zip => unpack_zip(file, folder, allowance),
        Kind::Tar(None) => unpack_tar(file, folder, allowance),
        Kind::Tar(Some(codec)) => unpack_tar(codec.decode(file)?, folder, allowance),
    }
    .with_context(|| format!("cannot unpack {name}"))
}

fn unpack_tar(file: impl BufRead, folder: &Path, mut allowance: Allowance) -> Result<()> {
    let mut archive = tar::Archive::new(file);
    let inside = folder.canonicalize()?;
    for entry in archive.entries()? {
        let mut entry = entry?;
        allowance.spend(entry.size())?;
        if !entry.unpack_in(folder)? {
            return Err(escapes(&String::from_utf8_lossy(&entry.path_bytes())));
        }
        // A folder that is stored as read-only still has to take its files.
        if let Ok(made) = folder.join(entry.path()?).canonicalize()
            && made.is_dir()
            && made.starts_with(&inside)
        {
            fs::set_permissions(made, fs::Permissions::from_mode(0o755))?;
        }
    }
    // The codec's own checksum comes last.
    allowance.copy(archive.into_inner(), &mut io::sink())
}

/// As in Hadoop, a symbolic link becomes a plain file.
fn unpack_zip(file: BufReader<File>, folder: &Path, mut allowance: Allowance) -> Result<()> {
    let mut archive = zip::ZipArchive::new(file).map_err(Error::other)?;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(Error::other)?;
        let path = folder.join(entry.enclosed_name().ok_or_else(|| escapes(entry.name()))?);
        if entry.is_dir() {
            allowance.spend(0)?;
            fs::create_dir_all(&path)?;
            continue;
        }
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        let mode = entry.unix_mode().unwrap_or(0) & 0o111 | 0o644;
        let mut target = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(&path)?;
        // The size that an entry claims is not trusted.
        allowance.copy(entry, &mut target)?;
    }
    Ok(())
}
