//! The commands of `hdfs dfsadmin` that set and clear quotas.

use sengi_base::settings::parse;
use sengi_base::{Result, error, fail};

use crate::generic::Generic;
use crate::terminal;

/// It goes on past a folder that fails, and returns the last failure.
pub fn run(generic: &Generic, command: &str, operands: &[&str]) -> Result<()> {
    if operands.contains(&"-storageType") {
        fail!(
            Unsupported,
            "every replica is on a disk, so there are no quotas by storage type"
        );
    }
    let (quota, folders) = match (command, operands) {
        ("-setQuota", [names, folders @ ..]) => (
            parse::number(names, 1..=i64::MAX as u64 - 1).map(Some),
            folders,
        ),
        ("-setSpaceQuota", [size, folders @ ..]) => (parse::size(size).map(Some), folders),
        (_, folders) => (Ok(None), folders),
    };
    let quota = quota.map_err(|why| error!(InvalidInput, "{}: {why}", operands[0]))?;
    if folders.is_empty() {
        let number = if command.starts_with("-set") {
            " QUOTA"
        } else {
            ""
        };
        fail!(
            InvalidInput,
            "usage: hdfs dfsadmin {command}{number} FOLDER..."
        );
    }
    let fs = generic.connect()?;
    let mut failure = None;
    for folder in folders {
        let outcome = if command.ends_with("SpaceQuota") {
            fs.set_space_quota(folder, quota)
        } else {
            fs.set_name_quota(folder, quota)
        };
        if let Err(error) = outcome
            && let Some(earlier) = failure.replace(error)
        {
            terminal::fail(&command[1..], &earlier);
        }
    }
    failure.map_or(Ok(()), Err)
}
