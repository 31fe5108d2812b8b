//! A file system's quotas.

use sengi_base::{ErrorKind, Result, fail};
use sengi_proto::hadoop::{ContentSummaryReply, Text};
use sengi_proto::quotas::{self as wire, GetQuotaUsageRequest, NONE, SetQuotaRequest, UNCHANGED};

use crate::filesystem::{FileSystem, Internals};

/// A folder's quotas, and how much of each is taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaUsage {
    /// Files and folders. The folder itself is counted.
    pub names: u64,
    /// The most that it may have.
    pub name_quota: Option<u64>,
    /// The bytes of every replica. A block that is being written counts as full.
    pub space: u64,
    /// The most that it may have.
    pub space_quota: Option<u64>,
}

impl FileSystem {
    /// A folder's quotas and usage. Unlike [`Self::summarize`], it takes no longer for a large one.
    pub fn quota_usage(&self, path: &str) -> Result<QuotaUsage> {
        let path = self.resolve(path)?;
        let request = GetQuotaUsageRequest { path: path.clone() };
        let usage = match self.call("getQuotaUsage", request) {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.count_usage(path)?,
            reply => reply?.usage,
        };
        Ok(QuotaUsage {
            names: usage.names as u64,
            name_quota: usage.name_quota.try_into().ok(),
            space: usage.space as u64,
            space_quota: usage.space_quota.try_into().ok(),
        })
    }

    /// For local files, and for an HDFS before 2.8.
    fn count_usage(&self, path: String) -> Result<wire::QuotaUsage> {
        let summary = self.summarize(&path)?;
        let mut usage = wire::QuotaUsage {
            names: (summary.files + summary.directories) as i64,
            name_quota: NONE,
            space: summary.replicated_length as i64,
            space_quota: NONE,
        };
        if let Some(hdfs) = self.hdfs() {
            let reply: ContentSummaryReply =
                hdfs.call("getContentSummary", Text { value: path })?;
            usage.name_quota = reply.summary.quota;
            usage.space_quota = reply.summary.space_quota;
        }
        Ok(usage)
    }

    /// Limits how many files and folders a folder may have, or lifts the limit. It takes the superuser.
    pub fn set_name_quota(&self, folder: &str, names: Option<u64>) -> Result<()> {
        self.set_quota(folder, limit(names)?, UNCHANGED)
    }

    /// Limits the bytes of all replicas below a folder, or lifts the limit. It takes the superuser.
    pub fn set_space_quota(&self, folder: &str, bytes: Option<u64>) -> Result<()> {
        self.set_quota(folder, UNCHANGED, limit(bytes)?)
    }

    fn set_quota(&self, folder: &str, names: i64, space: i64) -> Result<()> {
        let request = SetQuotaRequest {
            path: self.resolve(folder)?,
            names,
            space,
            storage_type: None,
        };
        self.call("setQuota", request)?;
        Ok(())
    }
}

fn limit(quota: Option<u64>) -> Result<i64> {
    match quota.map(i64::try_from) {
        None => Ok(NONE),
        Some(Ok(limit)) if limit != UNCHANGED => Ok(limit),
        Some(_) => fail!(InvalidInput, "a quota is less than {UNCHANGED}"),
    }
}
