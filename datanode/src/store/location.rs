//! What the entries of `dfs.datanode.data.dir` mean.
//!
//! As in Hadoop, an entry is a path or a `file:` URI, perhaps after a storage type:
//! `[SSD]file:///disk1`. Nothing in it is percent-decoded. sengi has no storage policies, so all
//! lasting types count alike.
//!
//! sengi 0.1.0 took every entry for a plain path, and so made folders with names such as `file:` in
//! the DataNode's own. The replicas there are still served, and no new ones go there.

use std::path::{Path, PathBuf};

use sengi_base::{Result, fail};

const LASTING_TYPES: [&str; 5] = ["", "DISK", "SSD", "ARCHIVE", "NVDIMM"];

/// One entry. Relative paths lie in the DataNode's own folder.
#[derive(Debug, PartialEq, Eq)]
pub struct Location {
    /// Absent if the entry names nothing that can be used, which is let pass only beside a
    /// `misplaced` folder.
    pub folder: Option<PathBuf>,
    /// The folder whose name is the entry itself, if that is another and it exists.
    pub misplaced: Option<PathBuf>,
}

impl Location {
    pub fn of(entry: &str, own_folder: &Path) -> Result<Self> {
        let literal = PathBuf::from(entry);
        let literal_exists = own_folder.join(&literal).is_dir();
        match parse(entry) {
            Ok(folder) if folder != literal && literal_exists => Ok(Self {
                folder: Some(folder),
                misplaced: Some(literal),
            }),
            Ok(folder) => Ok(Self {
                folder: Some(folder),
                misplaced: None,
            }),
            Err(error) if literal_exists => {
                tracing::warn!("{error}");
                Ok(Self {
                    folder: None,
                    misplaced: Some(literal),
                })
            }
            Err(error) => Err(error),
        }
    }
}

fn parse(entry: &str) -> Result<PathBuf> {
    let mut rest = entry;
    if let Some(tagged) = entry.strip_prefix('[')
        && let Some((storage_type, after)) = tagged.split_once(']')
    {
        if !LASTING_TYPES
            .iter()
            .any(|known| known.eq_ignore_ascii_case(storage_type))
        {
            fail!(
                InvalidInput,
                "dfs.datanode.data.dir has {entry}, but the types are DISK, SSD, ARCHIVE and NVDIMM"
            );
        }
        rest = after.trim();
    }
    if rest.is_empty() {
        fail!(
            InvalidInput,
            "dfs.datanode.data.dir has {entry}, which names no folder"
        );
    }
    let Some((scheme, after_scheme)) = split_scheme(rest) else {
        return Ok(rest.into());
    };
    let path = after_scheme
        .strip_prefix("//localhost")
        .or(after_scheme.strip_prefix("//"))
        .unwrap_or(after_scheme);
    if !scheme.eq_ignore_ascii_case("file") || !path.starts_with('/') {
        fail!(
            InvalidInput,
            "dfs.datanode.data.dir has {entry}, which is not a local folder such as file:///disk1"
        );
    }
    Ok(path.into())
}

/// A colon that no slash follows is taken for part of a name.
fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let is_uri =
        !scheme.contains('/') && (rest.starts_with('/') || scheme.eq_ignore_ascii_case("file"));
    is_uri.then_some((scheme, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hadoops_spellings_name_one_folder() {
        for entry in [
            "/d",
            "file:/d",
            "file:///d",
            "file://localhost/d",
            "[DISK]file:///d",
            "[ssd] /d",
            "[]/d",
        ] {
            assert_eq!(parse(entry).unwrap(), Path::new("/d"), "{entry}");
        }
        for plain in ["data", "disk:1", "/mnt/a:/b", "/a%20b"] {
            assert_eq!(parse(plain).unwrap(), Path::new(plain));
        }
    }

    #[test]
    fn what_is_no_lasting_local_folder_is_refused() {
        for entry in [
            "hdfs://host/d",
            "file://disk1/d",
            "file:d",
            "[RAM_DISK]/d",
            "[TAPE]/d",
            "[DISK]",
        ] {
            assert!(
                parse(entry).unwrap_err().to_string().contains(entry),
                "{entry}"
            );
        }
    }
}
