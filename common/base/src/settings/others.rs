//! The rest of Hadoop's settings: those that sengi does not read.
//!
//! | A name that is          | Is                                                       |
//! |-------------------------|----------------------------------------------------------|
//! | In `known.rs`           | Honoured                                                 |
//! | In [`UNHEEDED`]         | Warned of, unless its value asks for nothing             |
//! | Nearly one that is read | Warned of, with that one                                 |
//! | In [`HARMLESS`]         | Passed over                                              |
//! | Any other of Hadoop's   | Warned of                                                |
//! | Not Hadoop's            | The user's own, for tasks to read                        |

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::known::ALL;
use super::setting::Reader::{self, Client, Daemon, Job};
use super::values::{Configure, Settings, describe};

/// On Hadoop it would change what happens.
pub struct Unheeded {
    pub reader: Reader,
    /// A `*` at the end of one stands for any ending.
    pub names: &'static [&'static str],
    /// The values that ask for nothing, besides an empty one.
    neutral: &'static [&'static str],
    pub instead: &'static str,
}

impl Unheeded {
    /// Whether it has this name, and Hadoop's classes in a Java job would not follow it either.
    pub fn matters_in_java(&self, name: &str) -> bool {
        self.reader == Job && is_among(name, self.names) && !is_among(name, READ_IN_JAVA)
    }
}

/// Those of [`UNHEEDED`] that Hadoop's tasks and input formats read by themselves.
const READ_IN_JAVA: &[&str] = &[
    "mapreduce.input.*",
    "mapred.input.*",
    "mapreduce.job.output.*",
    "mapred.output.*",
    "mapreduce.output.*",
    "mapreduce.job.max.map",
    "mapreduce.job.cache.limit.*",
];

const fn unheeded(
    reader: Reader,
    names: &'static [&'static str],
    neutral: &'static [&'static str],
    instead: &'static str,
) -> Unheeded {
    Unheeded {
        reader,
        names,
        neutral,
        instead,
    }
}

const NO_LIMIT: &[&str] = &["0", "-1"];

#[rustfmt::skip]
pub const UNHEEDED: &[Unheeded] = &[
    unheeded(Client, &["hadoop.security.authentication"], &["simple"], "there is no Kerberos; use secure mode"),
    unheeded(Client, &["dfs.encrypt.data.transfer", "dfs.data.transfer.protection", "hadoop.rpc.protection"],
        &["false", "authentication"], "secure mode encrypts all traffic"),
    unheeded(Client, &["dfs.user.home.dir.prefix"], &["/user"], "home folders are in /user"),
    unheeded(Client, &["dfs.checksum.combine.mode"], &["MD5MD5CRC"], "file checksums are MD5s of CRCs"),
    unheeded(Client, &["fs.protected.directories"], &[], "protect folders by their modes"),
    unheeded(Daemon, &["dfs.namenode.name.dir", "dfs.name.dir", "dfs.namenode.edits.dir"], &[],
        "the NameNode keeps its files in --dir"),
    unheeded(Daemon, &["dfs.hosts"], &[], "any DataNode may join, or in secure mode any with a key"),
    unheeded(Daemon, &["net.topology.script.file.name", "net.topology.table.file.name"], &[], "use sengi.racks"),
    unheeded(Daemon, &["dfs.namenode.replication.min"], &["1"], "a write needs one replica"),
    unheeded(Daemon, &["dfs.namenode.heartbeat.recheck-interval"], &["300000"], "use sengi.node.timeout"),
    unheeded(Daemon, &["dfs.namenode.acls.enabled", "dfs.namenode.xattrs.enabled", "dfs.namenode.posix.acl.inheritance.enabled"],
        &["true"], "ACLs and extended attributes are always on"),
    unheeded(Daemon, &["dfs.namenode.fs-limits.*"], &["0", "32", "255", "10000", "16384", "1048576"], "the limits are fixed"),
    unheeded(Daemon, &["dfs.datanode.du.reserved.pct"], &["0"], "use dfs.datanode.du.reserved"),
    unheeded(Daemon, &["dfs.datanode.failed.volumes.tolerated"], &["0", "-1"], "a DataNode goes on while it has a disk"),
    unheeded(Daemon, &["dfs.webhdfs.enabled"], &["true"], "WebHDFS is always served"),
    unheeded(Daemon, &["dfs.block.access.token.enable", "hadoop.security.authorization"], &["false"], "use secure mode"),
    unheeded(Job, &["mapreduce.job.max.map", "mapreduce.task.local-fs.write-limit.bytes",
        "mapreduce.job.local-fs.single-disk-limit.bytes", "mapreduce.task.spill.files.count.limit",
        "mapreduce.job.cache.limit.*", "mapred.child.ulimit"], NO_LIMIT, "there is no such limit"),
    unheeded(Job, &["mapreduce.map.skip.maxrecords", "mapreduce.reduce.skip.maxgroups",
        "mapred.skip.map.max.skip.records", "mapred.skip.reduce.max.skip.groups"], &["0"],
        "bad records are not skipped; see mapreduce.map.failures.maxpercent"),
    unheeded(Job, &["mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs",
        "mapreduce.input.pathFilter.class", "mapred.input.pathFilter.class"], &["false"], "pick files with a pattern"),
    unheeded(Job, &["mapreduce.job.output.group.comparator.class", "mapred.output.value.groupfn.class"], &[],
        "keys are grouped as they are sorted"),
    unheeded(Job, &["mapreduce.output.basename"], &["part"], "output files are called part-*"),
    unheeded(Job, &["mapreduce.job.committer.setup.cleanup.needed"], &["true"], "output is always committed"),
    unheeded(Job, &["mapreduce.job.end-notification.url", "job.end.notification.url"], &[], "no address is notified"),
    unheeded(Job, &["mapreduce.task.files.preserve.failedtasks", "mapreduce.task.files.preserve.filepattern",
        "keep.failed.task.files"], &["false"], "only logs are kept; see `sengi job logs`"),
    unheeded(Job, &["mapreduce.task.profile", "mapred.task.profile"], &["false"], "tasks are not profiled"),
    unheeded(Job, &["mapreduce.job.encrypted-intermediate-data"], &["false"], "spills are not encrypted"),
    unheeded(Job, &["mapreduce.job.acl-view-job", "mapreduce.job.acl-modify-job"], &[],
        "a job belongs to its user and the superuser"),
    unheeded(Job, &["mapreduce.job.node-label-expression", "mapreduce.map.node-label-expression",
        "mapreduce.reduce.node-label-expression"], &[], "nodes have no labels"),
    unheeded(Job, &["mapreduce.admin.user.env"], &[], "use mapreduce.map.env and mapreduce.reduce.env"),
];

/// They tune what sengi does in another way, or describe daemons that it does not have. A few are
/// read by the one job or format that they are for.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    // Daemons, and the client's tuning.
    "dfs.namenode.*", "dfs.datanode.*", "dfs.client*", "dfs.ha.*", "dfs.journal*", "dfs.qjournal.*", "dfs.secondary.*",
    "dfs.name.*", "dfs.nameservice*", "dfs.internal.*", "dfs.federation.*", "dfs.http*", "dfs.web*", "dfs.image.*",
    "dfs.block*", "dfs.balance*", "dfs.mover.*", "dfs.disk.*", "dfs.encrypt*", "dfs.data.transfer.*", "dfs.domain.*",
    "dfs.short.*", "dfs.storage.*", "dfs.cachereport.*", "dfs.cluster.*", "dfs.content-summary.*", "dfs.default.*",
    "dfs.heartbeat.*", "dfs.lock.*", "dfs.metrics.*", "dfs.replication.*", "dfs.support.*", "dfs.trustedchannel.*",
    "dfs.bytes-per-checksum", "dfs.stream-buffer-size",
    "mapreduce.jobhistory.*", "mapreduce.jobtracker.*", "mapreduce.tasktracker.*", "mapreduce.shuffle.*",
    "mapreduce.cluster.*", "mapreduce.client.*", "mapred.job.tracker*", "mapred.local.dir", "mapred.system.dir",
    // Java and YARN.
    "mapreduce.am.*", "mapreduce.admin.*", "mapreduce.app*",
    "mapreduce.jvm.*", "mapreduce.job.jvm.*", "mapreduce.job.am.*",
    "mapreduce.job.classloader*", "mapreduce.job.user.classpath.first", "mapreduce.job.heap.*",
    "mapreduce.job.ubertask.*", "mapreduce.job.log4j*", "mapreduce.job.emit-timeline-data", "mapreduce.job.tags",
    "mapreduce.job.sharedcache.*", "mapreduce.job.token.*", "mapreduce.job.send-token-conf",
    "mapreduce.job.hdfs-servers", "mapreduce.job.complete.*", "mapreduce.job.redacted-properties",
    // A job's tuning.
    "mapreduce.reduce.shuffle.*", "mapreduce.reduce.merge.*", "mapreduce.reduce.input.*",
    "mapreduce.reduce.markreset.*", "mapreduce.job.reduce.shuffle.*", "mapreduce.job.reducer.*",
    "mapreduce.job.speculative.*", "mapreduce.job.split.*", "mapreduce.job.max.split.locations",
    "mapreduce.job.map.output.collector.class", "mapreduce.job.counters.*", "mapreduce.job.finish-when*",
    "mapreduce.job.dfs.*", "mapreduce.job.local-fs.*", "mapreduce.job.encrypted-intermediate-data*",
    "mapreduce.job.end-notification.*", "mapreduce.job.skip.*", "mapreduce.map.skip.*", "mapreduce.reduce.skip.*",
    "mapreduce.task.skip.*", "mapreduce.task.profile.*", "mapreduce.task.exit.*", "mapreduce.task.stuck.*",
    "mapreduce.task.ping*", "mapreduce.task.merge.*", "mapreduce.task.combine.*", "mapreduce.ifile.*",
    "mapreduce.fileoutputcommitter.*", "mapreduce.outputcommitter.factory.*", "mapreduce.local.*",
    "mapreduce.input.fileinputformat.list-status.*",
    "mapreduce.map.output.compress.codec", "mapred.map.output.compression.codec",
    "mapred.create.symlink", "mapreduce.job.cache.symlink.create",
    // Read elsewhere.
    "mapreduce.terasort.*", "stream.map.input", "stream.map.output", "stream.reduce.input", "stream.reduce.output",
    "stream.map.input.field.separator", "stream.map.output.field.separator", "stream.reduce.input.field.separator",
    "stream.reduce.output.field.separator",
    "stream.minRecWrittenToEnableSkip_",
];

/// Where Hadoop's names lie, and who would read them.
const FAMILIES: [(&str, Reader); 4] = [
    ("dfs.", Client),
    ("mapreduce.", Job),
    ("mapred.", Job),
    ("stream.", Job),
];

fn is_among(name: &str, patterns: &[&str]) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == *pattern,
        })
}

/// The setting that a name misses by a slip of the hand.
fn nearly(name: &str, readers: &[Reader]) -> Option<&'static str> {
    const SLIPS: usize = 2;
    for known in ALL.iter().filter(|known| readers.contains(&known.reader)) {
        for &candidate in [known.name].iter().chain(known.old_names) {
            if candidate.len().abs_diff(name.len()) <= SLIPS
                && strsim::osa_distance(candidate, name) <= SLIPS
            {
                return Some(candidate);
            }
        }
    }
    None
}

fn warning(name: &str, value: &str, readers: &[Reader]) -> Option<String> {
    let is_variable = is_among(name, &["mapreduce.map.env.*", "mapreduce.reduce.env.*"]);
    if describe(name).is_some() || HARMLESS.contains(&name) || is_variable {
        return None;
    }
    if let Some(entry) = UNHEEDED.iter().find(|entry| is_among(name, entry.names)) {
        let value = value.trim();
        let is_neutral = value.is_empty()
            || entry
                .neutral
                .iter()
                .any(|neutral| neutral.eq_ignore_ascii_case(value));
        let matters = readers.contains(&entry.reader) && !is_neutral;
        return matters.then(|| format!("{name} has no effect: {}", entry.instead));
    }
    if let Some(meant) = nearly(name, readers) {
        return Some(format!("{name} has no effect; did you mean {meant}?"));
    }
    let is_hadoops = FAMILIES
        .iter()
        .any(|(start, reader)| name.starts_with(start) && readers.contains(reader));
    let is_unknown = is_hadoops && !is_among(name, HARMLESS);
    is_unknown.then(|| format!("{name} has no effect: sengi does not read it"))
}

/// Warns of the settings that these readers would heed on Hadoop, each once in a process.
pub fn warn_of_unheeded(settings: &Settings, readers: &[Reader]) {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    for (name, value) in settings.values() {
        if let Some(warning) = warning(name, value, readers)
            && WARNED.lock().insert(name.clone())
        {
            tracing::warn!("{}", crate::text::one_line(&warning));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_change_the_outcome_is_warned_of() {
        let for_job = |name, value| warning(name, value, &[Client, Job]).unwrap_or_default();
        assert!(
            for_job("mapreduce.job.reduce", "3").ends_with("did you mean mapreduce.job.reduces?")
        );
        assert!(for_job("mapreduce.job.max.map", "3").ends_with("no such limit"));
        assert!(for_job("mapreduce.job.invention", "3").ends_with("does not read it"));
        assert!(for_job("stream.map.output.field.seperator", ",").contains("no effect"));
        for (name, value) in [
            ("mapreduce.job.max.map", "0"),
            ("mapreduce.map.java.opts", "-Xmx1g"),
            ("dfs.namenode.name.dir", "/name"),
            ("my.own", "1"),
            ("mapreduce.job.tags", "x"),
            ("mapreduce.map.env.A", "1"),
            ("stream.map.output.field.separator", ","),
        ] {
            assert_eq!(for_job(name, value), "");
        }
        assert_eq!(warning("mapreduce.job.reduce", "3", &[Client]), None);
    }
}
