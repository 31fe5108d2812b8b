//! Every setting that sengi reads. The settings page of the manual is made from this list.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use sengi_proto::jobs::Priority;
use sengi_proto::{CHUNK_SIZE, ChecksumKind};

use super::parse::*;
use super::setting::{Description, Reader, Setting};

pub const MAX_REPLICATION: u32 = 512;
const MAX_BLOCK_SIZE: u64 = 64 << 30;
/// Partitions are numbered in 16 bits in the sort index.
pub const MAX_REDUCES: u32 = 65_535;
const MAX_QUEUES: usize = 100;
/// It is there whatever other queues are.
pub const DEFAULT_QUEUE: &str = "default";
/// The settings that start so can be changed on a running cluster.
pub const SCHEDULER_PREFIX: &str = "sengi.scheduler.";

pub fn check_block_size(size: u64) -> Parsed<u64> {
    if !(1..=MAX_BLOCK_SIZE).contains(&size) || !size.is_multiple_of(CHUNK_SIZE as u64) {
        return Err("a block size is a multiple of 512, up to 64g".to_owned());
    }
    Ok(size)
}

/// Each user's groups.
pub type GroupMapping = BTreeMap<String, Vec<String>>;

pub fn group_mapping(text: &str) -> Parsed<GroupMapping> {
    let checked = |role, name: &str| match crate::text::check_name(role, name.trim()) {
        Ok(()) => Ok(name.trim().to_owned()),
        Err(error) => Err(error.to_string()),
    };
    let mut mapping = GroupMapping::new();
    for part in text.split(';').filter(|part| !part.trim().is_empty()) {
        let (user, list) = part.split_once('=').unwrap_or((part, ""));
        if list.contains('=') {
            return Err("expected USER=GROUP,GROUP with a ; before the next user".to_owned());
        }
        let mut groups = Vec::new();
        for group in list.split(',').filter(|group| !group.trim().is_empty()) {
            groups.push(checked("group", group)?);
        }
        mapping.insert(checked("user", user)?, groups);
    }
    Ok(mapping)
}

/// Such as `etl=3,adhoc=1`.
fn number_for_each_queue(text: &str, highest: u32) -> Parsed<BTreeMap<String, u32>> {
    let mut numbers = BTreeMap::new();
    for item in list(text)? {
        let Some((name, value)) = item.split_once('=') else {
            return Err("expected QUEUE=NUMBER,QUEUE=NUMBER".to_owned());
        };
        let name = queue_name(name.trim())?;
        if numbers.contains_key(&name) {
            return Err(format!("{name} is named twice"));
        }
        numbers.insert(name, number(value.trim(), 1..=highest)?);
    }
    if numbers.len() > MAX_QUEUES {
        return Err(format!("there are at most {MAX_QUEUES} queues"));
    }
    Ok(numbers)
}

/// YARN takes `root.etl` for `etl`.
fn queue_name(text: &str) -> Parsed<String> {
    let name = text.strip_prefix("root.").unwrap_or(text);
    crate::text::check_name("queue", name).map_err(|error| error.to_string())?;
    Ok(name.to_owned())
}

fn submitters_for_each_queue(text: &str) -> Parsed<BTreeMap<String, Vec<String>>> {
    let mut submitters = BTreeMap::new();
    for part in text.split(';').filter(|part| !part.trim().is_empty()) {
        let Some((name, users)) = part
            .split_once('=')
            .filter(|(_, users)| !users.contains('='))
        else {
            return Err("expected QUEUE=USER,@GROUP with a ; before the next queue".to_owned());
        };
        let name = queue_name(name.trim())?;
        if submitters.contains_key(&name) {
            return Err(format!("{name} is named twice"));
        }
        submitters.insert(name, list(users)?);
    }
    Ok(submitters)
}

fn csv_character(text: &str) -> Parsed<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        &[byte] if byte != b'"' => Ok(byte),
        _ => Err("expected one ASCII character other than a quote, or tab, or space".to_owned()),
    }
}

fn field_names(text: &str) -> Parsed<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    for name in text.split_terminator(',').map(str::trim) {
        if name.is_empty() || name.starts_with('.') || names.iter().any(|other| other == name) {
            return Err("expected different names that do not start with a dot".to_owned());
        }
        names.push(name.to_owned());
    }
    Ok(names)
}

pub fn priority(text: &str) -> Parsed<Priority> {
    let all = [
        Priority::VeryHigh,
        Priority::High,
        Priority::Normal,
        Priority::Low,
        Priority::VeryLow,
    ];
    // Hadoop's numbers, of which 0 is the default.
    let text = match text.parse::<i32>() {
        Ok(5..) => "VERY_HIGH",
        Ok(4) => "HIGH",
        Ok(3 | 0) => "NORMAL",
        Ok(2) => "LOW",
        Ok(_) => "VERY_LOW",
        Err(_) if text.eq_ignore_ascii_case("DEFAULT") => "NORMAL",
        Err(_) => text,
    };
    let by_name = all.map(|priority| (priority.as_str_name(), priority));
    choice(text, &by_name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Fifo,
    Fair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speculation {
    Late,
    ProgressGap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audit {
    Off,
    Changes,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Hourly,
    Daily,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionHash {
    Hadoop,
    Even,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redirect {
    Auto,
    Always,
    Never,
}

/// Declares a constant for each setting, and lists them all in `ALL`. They are grouped by who reads
/// them. An entry reads `CONSTANT: Type = "name" | "old name", "default", parser;`, under one line
/// of documentation.
macro_rules! settings {
    ($($reader:ident {$(
        #[doc = $about:literal]
        $constant:ident: $type:ty = $name:literal $(| $old:literal)*, $default:literal, $parse:expr;
    )*})*) => {
        $($(
            #[doc = $about]
            pub const $constant: Setting<$type> = Setting { name: $name, default: $default, parse: $parse };
        )*)*
        pub const ALL: &[Description] = &[$($(Description {
            name: $name,
            old_names: &[$($old),*],
            default: $default,
            about: $about,
            reader: Reader::$reader,
            check: |text| ($constant.parse)(text).map(drop),
        },)*)*];
    };
}

settings! {
    Client {
        /// The cluster, as `hdfs://HOST:PORT`, when `--cluster` is not given. It comes before `SENGI_CLUSTER`.
        DEFAULT_FS: Option<String> = "fs.defaultFS" | "fs.default.name", "",
            |text| optional(text, |uri| Ok(uri.to_owned()));
        /// The NameNodes of a cluster that has several, each as the `HOST:PORT` that it advertises.
        MASTERS: Vec<String> = "sengi.masters", "",
            |text| list_of(text, "HOST:PORT", |item| crate::text::has_port(item).then(|| item.to_owned()));
        /// The block size of new files.
        BLOCK_SIZE: u64 = "dfs.blocksize" | "dfs.block.size", "128m", |text| size(text).and_then(check_block_size);
        /// How many replicas each block of a new file gets.
        REPLICATION: u32 = "dfs.replication", "3", |text| number(text, 1..=MAX_REPLICATION);
        /// `CRC32C` or `CRC32`, for new blocks. Stored bytes always have checksums, so `NULL` is `CRC32C`.
        CHECKSUM: ChecksumKind = "dfs.checksum.type", "CRC32C",
            |text| choice(text, &[("CRC32C", ChecksumKind::Crc32c), ("CRC32", ChecksumKind::Crc32),
                ("NULL", ChecksumKind::Crc32c)]);
        /// Mode bits that new files and folders do not get, or in letters those that they may get: `u=rwx,g=rx,o=`.
        UMASK: u32 = "fs.permissions.umask-mode" | "dfs.umaskmode", "022", umask;
        /// How long `fs -rm` keeps files in the trash, in minutes. 0 deletes at once. The cluster's value, unless 0, wins.
        TRASH_INTERVAL: Duration = "fs.trash.interval", "0", |text| minutes(zero_if_negative(text));
        /// How often the NameNode makes trash checkpoints and deletes old ones. By default, at `fs.trash.interval`.
        TRASH_CHECKPOINT_INTERVAL: Duration = "fs.trash.checkpoint.interval", "0",
            |text| minutes(zero_if_negative(text));
        /// `fs -rm -safely` asks before it deletes more files than this for good.
        SAFE_DELETE_LIMIT: u64 = "hadoop.shell.safely.delete.limit.num.files", "100",
            |text| number(zero_if_negative(text), 0..=u64::MAX);
        /// How long a client waits for a master to come back or to leave safe mode.
        CLIENT_WAIT: Duration = "sengi.client.wait", "60s", seconds;
        /// How long a transfer waits for a silent DataNode or TaskTracker before it turns to another. 0 is a year.
        SOCKET_TIMEOUT: Duration = "dfs.client.socket-timeout" | "dfs.socket.timeout", "20s",
            |text| milliseconds(if text == "0" { "1year" } else { text }).and_then(not_instant);
        /// Whether sengi's client reads a replica on its own host from the file. No timeout then covers a disk that hangs.
        SHORT_CIRCUIT: bool = "dfs.client.read.shortcircuit", "true", flag;
        /// Whether a user of a secure cluster may reach another cluster without TLS, as a real HDFS needs.
        PLAIN_FALLBACK: bool = "ipc.client.fallback-to-simple-auth-allowed", "false", flag;
        /// A file that names DataNodes, which `hdfs dfsadmin -refreshNodes` decommissions.
        EXCLUDED_HOSTS: Option<PathBuf> = "dfs.hosts.exclude", "", |text| optional(text, |path| Ok(path.into()));
        /// The node that a client runs on, whose replicas it prefers. Tasks set it themselves.
        CLIENT_NODE: Option<String> = "sengi.client.node", "", |text| optional(text, |name| Ok(name.to_owned()));
    }

    Daemon {
        /// The address that daemons listen on, when `--bind` is not given.
        BIND: Option<IpAddr> = "sengi.bind", "",
            |text| optional(text, |ip| ip.parse().map_err(|_| "expected an IP address".to_owned()));
        /// A list of `NODE=RACK`, for workers that are not given `--rack`.
        RACKS: Vec<(String, String)> = "sengi.racks", "",
            |text| list_of(text, "NODE=RACK",
                |item| item.split_once('=').map(|(node, rack)| (node.trim().into(), rack.trim().into())));
        /// The folder that `sengi admin keys` made. It turns secure mode on.
        KEYS: Option<PathBuf> = "sengi.security.keys", "", |text| optional(text, |path| Ok(path.into()));
        /// In secure mode, the networks from which Hadoop's clients are served, without TLS or tokens.
        TRUSTED_NETWORKS: Vec<IpNet> = "sengi.security.trusted-networks", "",
            |text| list_of(text, "10.1.0.0/16", |item| item.parse().ok());
        /// In secure mode, whether Hadoop's clients are served from any address, by token and without TLS. Java jobs need it.
        HADOOP_TOKENS: bool = "sengi.security.hadoop-tokens", "false", flag;
        /// In secure mode, the user ids that a TaskTracker that runs as root leases to users' tasks. No account may need them.
        TASK_IDS: RangeInclusive<u32> = "sengi.task.ids", "60800-61183", id_range;
        /// In place of those, one account for all users' tasks, which can then read each other.
        TASK_USER: Option<String> = "sengi.task.user", "", |text| optional(text, |name| Ok(name.to_owned()));
        /// In secure mode, the TaskTracker's variables that tasks get, beside the [usual ones](security.md#tasks).
        TASK_VARIABLES: Vec<String> = "yarn.nodemanager.env-whitelist", "", list;
        /// In secure mode, the most processes and threads that an attempt may have at once.
        TASK_PROCESS_LIMIT: u32 = "sengi.task.process-limit", "4096", |text| number(text, 64..=4_000_000);
        /// In secure mode, the most scratch space that one job may hold on a node. By default half of the disk.
        SCRATCH_LIMIT: Option<u64> = "sengi.task.scratch-limit", "", |text| optional(text, size);
        /// What goes to the audit log: `off`, `changes` and refusals, or `all`. By default `changes` in secure mode.
        AUDIT: Option<Audit> = "sengi.audit", "",
            |text| optional(text,
                |text| choice(text, &[("off", Audit::Off), ("changes", Audit::Changes), ("all", Audit::All)]));
        /// How long a daemon waits for a client that has stopped sending or reading, before it hangs up.
        SILENCE_TIMEOUT: Duration = "sengi.server.silence-limit", "60s", |text| seconds(text).and_then(not_instant);
        /// Whether a WebHDFS read is redirected first: `always`, `never`, or `auto` for the clients that demand it.
        WEBHDFS_REDIRECT: Redirect = "sengi.webhdfs.redirect", "auto",
            |text| choice(text, &[("auto", Redirect::Auto), ("always", Redirect::Always), ("never", Redirect::Never)]);
        /// Whether daemons log JSON, an object to a line.
        LOG_JSON: bool = "sengi.log.json", "false", flag;
        /// With `hourly` or `daily`, a daemon logs to files in `logs/` in its folder, and not to stderr.
        LOG_ROTATION: Option<Period> = "sengi.log.rotation", "",
            |text| optional(text, |text| choice(text, &[("hourly", Period::Hourly), ("daily", Period::Daily)]));
        /// How many such files are kept, and how many of the audit log.
        LOG_FILES: u32 = "sengi.log.files", "30", |text| number(text, 1..=100_000);
        /// Whether the NameNode enforces owners and modes. In secure mode, `admin` and a change of owner need the superuser all the same.
        PERMISSIONS: bool = "dfs.permissions.enabled" | "dfs.permissions", "true", flag;
        /// The group of the root folder. Its members are superusers.
        SUPERGROUP: String = "dfs.permissions.superusergroup" | "dfs.permissions.supergroup", "supergroup",
            |text| crate::text::check_name("group", text).map(|()| text.to_owned()).map_err(|error| error.to_string());
        /// Users' groups, as in `ann=staff,etl;bob=`. Other users have those of their account on the NameNode's host.
        STATIC_GROUPS: GroupMapping = "hadoop.user.group.static.mapping.overrides", "", group_mapping;
        /// The widest mode of a new folder in `/user`. By default 700 in a cluster that was made secure, otherwise any.
        HOME_MODE: Option<u32> = "sengi.home.mode", "", |text| optional(text, octal_mode);
        /// How long a DataNode or TaskTracker may be silent before it counts as dead.
        NODE_TIMEOUT: Duration = "sengi.node.timeout", "60s", |text| seconds(text).and_then(not_instant);
        /// How long a writer may be silent before another may take over its file.
        LEASE_SOFT_LIMIT: Duration = "sengi.lease.soft-limit", "60s", |text| seconds(text).and_then(not_instant);
        /// How long a writer may be silent before the NameNode closes its files.
        LEASE_HARD_LIMIT: Duration = "dfs.namenode.lease-hard-limit-sec", "20m",
            |text| seconds(text).and_then(not_instant);
        /// For how long of its running time the NameNode knows a retry from a new call.
        RETRY_CACHE_EXPIRY: Duration = "dfs.namenode.retrycache.expirytime.millis", "10m",
            |text| milliseconds(text).and_then(not_instant);
        /// How many edits lead to a checkpoint, which bounds the replay at a restart. By default a million, or one for each file and folder if those are more.
        CHECKPOINT_EDITS: Option<u64> = "dfs.namenode.checkpoint.txns", "",
            |text| optional(text, |text| number(text, 1..=u64::MAX));
        /// How many replicas one DataNode sends, and how many it receives, at a time for repair and balancing.
        REPAIR_STREAMS: u32 = "dfs.namenode.replication.max-streams" | "dfs.max-repl-streams", "4",
            |text| number(text, 1..=256);
        /// A DataNode's folders for replicas, separated by commas. Relative ones lie in its own folder.
        DATA_FOLDERS: Vec<String> = "dfs.datanode.data.dir" | "dfs.data.dir", "data", list;
        /// Bytes that a DataNode leaves free on each disk.
        RESERVED_SPACE: u64 = "dfs.datanode.du.reserved", "0", size;
        /// Whether a replica is synced to disk when its block is closed.
        SYNC_ON_CLOSE: bool = "dfs.datanode.synconclose", "true", flag;
        /// How often the scrubber reads each replica. 0 or less turns it off.
        SCRUB_PERIOD: Duration = "dfs.datanode.scan.period.hours", "168",
            |text| time(zero_if_negative(text), Duration::from_secs(3600));
        /// How many bytes a second the scrubber reads.
        SCRUB_RATE: u64 = "dfs.block.scanner.volume.bytes.per.second", "8m", |text| size(zero_if_negative(text));

        /// `fifo` runs jobs by priority and then by age. `fair` shares slots equally between users, and is the default once queues or preemption are set.
        POLICY: Policy = "sengi.scheduler.policy", "fifo",
            |text| choice(text, &[("fifo", Policy::Fifo), ("fair", Policy::Fair)]);
        /// Queues and their weights, as in `etl=3,adhoc=1`. `default` is always there. With none set, a job may name any.
        QUEUES: BTreeMap<String, u32> = "sengi.scheduler.queues", "", |text| number_for_each_queue(text, 1_000_000);
        /// The percentage of the slots that a queue may use at most, as in `adhoc=25`.
        QUEUE_CAPS: BTreeMap<String, u32> = "sengi.scheduler.queue-caps", "",
            |text| number_for_each_queue(&text.replace('%', ""), 100);
        /// The users and groups who may submit to a queue, as in `etl=ann,@ops;default=`. A queue that is left out is open to all.
        QUEUE_SUBMITTERS: BTreeMap<String, Vec<String>> = "sengi.scheduler.queue-submitters", "",
            submitters_for_each_queue;
        /// How long a user or queue waits below its share before attempts of others are killed. By default none are.
        PREEMPT_AFTER: Option<Duration> = "sengi.scheduler.preempt-after", "", |text| optional(text, seconds);
        /// How long a job passes up distant slots before it takes one in the rack, and as long again for any.
        LOCALITY_DELAY: Duration = "sengi.scheduler.delay", "5s", seconds;
        /// `late` backs up the attempt with the longest time left. `progress-gap` is Hadoop 1's rule.
        SPECULATION: Speculation = "sengi.scheduler.speculation", "late",
            |text| choice(text, &[("late", Speculation::Late), ("progress-gap", Speculation::ProgressGap)]);
        /// How many finished jobs the JobTracker remembers.
        HISTORY_JOBS: u32 = "mapreduce.jobtracker.retiredjobs.cache.size" | "mapred.job.tracker.retiredjobs.cache.size",
            "1000", |text| number(text, 1..=100_000);
        /// A TaskTracker's map slots. By default they follow from cores and memory, and are at least two.
        MAP_SLOTS: Option<u32> = "mapreduce.tasktracker.map.tasks.maximum" | "mapred.tasktracker.map.tasks.maximum", "",
            |text| optional(text, |text| number(text, 1..=1024));
        /// A TaskTracker's reduce slots, likewise.
        REDUCE_SLOTS: Option<u32> =
            "mapreduce.tasktracker.reduce.tasks.maximum" | "mapred.tasktracker.reduce.tasks.maximum", "",
            |text| optional(text, |text| number(text, 1..=1024));
        /// The MiB that a TaskTracker's tasks may ask for together. By default its machine's memory.
        NODE_MEMORY_MB: Option<u32> = "yarn.nodemanager.resource.memory-mb", "",
            |text| optional(text, |text| number(text, 1..=u32::MAX));
        /// The same for cores. By default its machine's, or one for each slot if those are more.
        NODE_CORES: Option<u32> = "yarn.nodemanager.resource.cpu-vcores", "",
            |text| optional(text, |text| number(text, 1..=u32::MAX));
        /// How long a TaskTracker keeps a finished job's logs.
        LOG_RETENTION: Duration = "mapreduce.job.userlog.retain.hours" | "mapred.userlog.retain.hours", "24",
            |text| time(text, Duration::from_secs(3600));
    }

    Job {
        /// The KiB kept of an attempt's log, half from each end, or 0 for all. A job can only lower a TaskTracker's.
        TASK_LOG_LIMIT_KB: u32 = "mapreduce.task.userlog.limit.kb" | "mapred.userlog.limit.kb", "65536",
            |text| number(zero_if_negative(text), 0..=u32::MAX);
        /// The name under which a job is listed.
        JOB_NAME: Option<String> = "mapreduce.job.name" | "mapred.job.name", "",
            |text| optional(text, |name| Ok(name.to_owned()));
        /// `VERY_HIGH`, `HIGH`, `NORMAL`, `LOW` or `VERY_LOW`, or a number from 5 down to 1.
        PRIORITY: Priority = "mapreduce.job.priority" | "mapred.job.priority", "NORMAL", priority;
        /// How many reducers a job has. With 0, maps write the output.
        REDUCES: u32 = "mapreduce.job.reduces" | "mapred.reduce.tasks", "1", |text| number(text, 0..=MAX_REDUCES);
        /// `hadoop` sends a key to the reducer that Hadoop would. `even` also spreads keys that follow a pattern.
        PARTITION_HASH: PartitionHash = "sengi.partition.hash", "hadoop",
            |text| choice(text, &[("hadoop", PartitionHash::Hadoop), ("even", PartitionHash::Even)]);
        /// How many maps a job without input files has, and how many a Streaming job aims for.
        MAPS: u32 = "mapreduce.job.maps" | "mapred.map.tasks", "2", |text| number(text, 0..=1_000_000);
        /// The smallest split size.
        SPLIT_MIN: u64 = "mapreduce.input.fileinputformat.split.minsize" | "mapred.min.split.size", "0", size;
        /// The largest split size. By default a split is a block.
        SPLIT_MAX: Option<u64> = "mapreduce.input.fileinputformat.split.maxsize" | "mapred.max.split.size", "",
            |text| limit(text, size);
        /// Whether folders inside an input folder are read too.
        RECURSIVE_INPUT: bool = "mapreduce.input.fileinputformat.input.dir.recursive" | "mapred.input.dir.recursive",
            "false", flag;
        /// The longest line of input. A longer one fails the job.
        LINE_LIMIT: u64 = "mapreduce.input.linerecordreader.line.maxlength" | "mapred.linerecordreader.maxlength",
            "2147483647", size;
        /// What ends a record of text, in place of LF, CRLF and CR.
        RECORD_DELIMITER: Verbatim = "textinputformat.record.delimiter", "", verbatim;
        /// What parts the key from the value in key-value input.
        KEY_VALUE_SEPARATOR: Verbatim = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
            | "key.value.separator.in.input.line", "\t", verbatim;
        /// How many lines each map of N-line input gets.
        LINES_PER_MAP: u64 = "mapreduce.input.lineinputformat.linespermap" | "mapred.line.input.format.linespermap", "1",
            |text| number(text, 1..=u64::MAX);
        /// The size of a record of Streaming's fixed-length input.
        RECORD_LENGTH: Option<u32> = "fixedlengthinputformat.record.length", "",
            |text| optional(text, |text| number(text, 1..=1 << 30));
        /// Whether small splits are packed together, by node and rack, up to `split.maxsize` or a block.
        COMBINE_INPUT: bool = "sengi.input.combine", "false", flag;
        /// Whether text input takes a SequenceFile, or a Parquet, ORC or Avro file, as lines. Otherwise it fails the job.
        BINARY_AS_TEXT: bool = "sengi.input.binary-as-text", "false", flag;
        /// How many records that do not fit their type each map may set aside. One more fails the job.
        BAD_RECORDS: u64 = "sengi.input.bad-records", "0", |text| number(text, 0..=u64::MAX);
        /// What parts the fields of CSV, read or written: one character, or `tab`. By default a comma.
        CSV_SEPARATOR: Option<u8> = "sengi.csv.separator", "", |text| optional(text, csv_character);
        /// What may come before a quote within quotes in CSV that is read, as `\` does in Spark's.
        CSV_ESCAPE: Option<u8> = "sengi.csv.escape", "", |text| optional(text, csv_character);
        /// Whether the first line of a CSV file names its columns.
        CSV_HEADER: bool = "sengi.csv.header", "true", flag;
        /// The longest record of CSV. A map may have to read this much before its split.
        CSV_RECORD_LIMIT: u64 = "sengi.csv.record.limit", "8m", size;
        /// False, as in Streaming jobs, picks the older split size and part file names.
        NEW_API: bool = "mapred.mapper.new-api", "true", flag;
        /// What parts the key from the value in text output.
        OUTPUT_SEPARATOR: Verbatim = "mapreduce.output.textoutputformat.separator" | "mapred.textoutputformat.separator",
            "\t", verbatim;
        /// What a compressed SequenceFile packs at a time: each `RECORD`, a `BLOCK` of them, or `NONE`.
        COMPRESSION_TYPE: Verbatim =
            "mapreduce.output.fileoutputformat.compress.type" | "mapred.output.compression.type", "RECORD", verbatim;
        /// The size of such a block before it is packed.
        SEQUENCE_BLOCK_SIZE: u64 = "io.seqfile.compress.blocksize", "1000000", size;
        /// Whether part files are compressed.
        COMPRESS_OUTPUT: bool = "mapreduce.output.fileoutputformat.compress" | "mapred.output.compress", "false", flag;
        /// Their codec: one of Hadoop's classes, or `gzip`, `deflate`, `bzip2`, `zstd`, `snappy` or `lz4`.
        OUTPUT_CODEC: Verbatim = "mapreduce.output.fileoutputformat.compress.codec" | "mapred.output.compression.codec",
            "DefaultCodec", verbatim;
        /// Whether a task that writes nothing leaves no part file.
        LAZY_OUTPUT: bool = "sengi.output.lazy", "false", flag;
        /// Whether a job that succeeds replaces its output folder, as with `--overwrite`.
        OVERWRITE: bool = "sengi.output.overwrite", "false", flag;
        /// The fields that output is partitioned by, into folders `NAME=VALUE`, with commas between them.
        PARTITION_BY: Vec<String> = "sengi.output.partition-by", "", field_names;
        /// The columns of Parquet output, such as `word string, n long`. By default, those of a Rust job's type.
        OUTPUT_SCHEMA: Option<String> = "sengi.output.schema", "",
            |text| optional(text, |schema| Ok(schema.to_owned()));
        /// Whether map output is stored and shuffled as LZ4.
        COMPRESS_MAP_OUTPUT: bool = "mapreduce.map.output.compress" | "mapred.compress.map.output", "false", flag;
        /// The most that an archive may unpack to, at 4 KiB or more for each entry. A job can only lower a TaskTracker's.
        ARCHIVE_LIMIT: u64 = "sengi.archive.limit", "8g", size;
        /// The memory in which each node, or a `--local` run, keeps a loop's parsed input.
        LOOP_CACHE: u64 = "sengi.loop.cache", "1g", size;
        /// While the tasks of each job in a collection's loop take less than this, small jobs run as one task each. 0 is never.
        QUICK_JOB: Duration = "sengi.loop.quick-job", "100ms", milliseconds;
        /// The most workers of a graph of tasks. Each holds a map slot.
        GRAPH_WORKERS: u32 = "sengi.graph.workers", "256", |text| number(text, 1..=256);
        /// The most tasks, values and splits of one graph. Each takes a few hundred bytes of its driver's memory.
        GRAPH_TASKS: u32 = "sengi.graph.max-tasks", "1000000", |text| number(text, 1..=100_000_000);
        /// How long a graph's task passes up idle workers before it takes one a step further from its input.
        GRAPH_DELAY: Duration = "sengi.graph.delay", "1s", seconds;
        /// The longest chain of tasks in which each spawns the next.
        GRAPH_DEPTH: u32 = "sengi.graph.max-depth", "10000", |text| number(text, 1..=100_000_000);
        /// The largest result of a task, value that is put into a graph, or message on a channel.
        GRAPH_VALUE: u64 = "sengi.graph.max-value", "2g", size;
        /// The memory in which each of a graph's workers keeps results. The rest goes to its local disk.
        GRAPH_MEMORY: u64 = "sengi.graph.memory", "512m", size;
        /// The memory in which a `--local` job keeps map output. The rest goes to temporary files.
        LOCAL_SHUFFLE: u64 = "sengi.local.shuffle.memory", "1g", size;
        /// How many tasks of a `--local` job run at once. By default, one for each core.
        LOCAL_THREADS: Option<u32> = "mapreduce.local.map.tasks.maximum", "",
            |text| optional(text, |text| number(text, 1..=1024));
        /// A task's buffer for sorting and for shuffled data, in MiB.
        SORT_MB: u32 = "mapreduce.task.io.sort.mb" | "io.sort.mb", "100", |text| number(text, 1..=2047);
        /// How full the buffer is when a spill starts.
        SPILL_PERCENT: f64 = "mapreduce.map.sort.spill.percent" | "io.sort.spill.percent", "0.80",
            |text| number(text, 0.01..=1.0);
        /// How many sorted runs are merged at once.
        SORT_FACTOR: u32 = "mapreduce.task.io.sort.factor" | "io.sort.factor", "128", |text| number(text, 2..=100_000);
        /// How many TaskTrackers a reducer fetches from at once.
        PARALLEL_COPIES: u32 = "mapreduce.reduce.shuffle.parallelcopies" | "mapred.reduce.parallel.copies", "5",
            |text| number(text, 1..=256);
        /// The share of maps that finish before reducers start.
        SLOW_START: f64 = "mapreduce.job.reduce.slowstart.completedmaps" | "mapred.reduce.slowstart.completed.maps",
            "0.05", |text| number(text, 0.0..=1.0);
        /// Whether a finished job leaves `_SUCCESS`.
        MARK_SUCCESS: bool = "mapreduce.fileoutputcommitter.marksuccessfuljobs", "true", flag;
        /// How many failed attempts fail a map.
        MAP_ATTEMPTS: u32 = "mapreduce.map.maxattempts" | "mapred.map.max.attempts", "4", |text| number(text, 1..=100);
        /// How many failed attempts fail a reduce.
        REDUCE_ATTEMPTS: u32 = "mapreduce.reduce.maxattempts" | "mapred.reduce.max.attempts", "4",
            |text| number(text, 1..=100);
        /// The percentage of maps that may fail without failing the job.
        MAP_FAILURES: u32 = "mapreduce.map.failures.maxpercent" | "mapred.max.map.failures.percent", "0",
            |text| number(text, 0..=100);
        /// The percentage of reduces that may fail without failing the job.
        REDUCE_FAILURES: u32 = "mapreduce.reduce.failures.maxpercent" | "mapred.max.reduce.failures.percent", "0",
            |text| number(text, 0..=100);
        /// How many failures on a node make a job avoid it.
        NODE_FAILURES: u32 = "mapreduce.job.maxtaskfailures.per.tracker" | "mapred.max.tracker.failures", "3",
            |text| number(text, 1..=1_000_000);
        /// How long an attempt may go without reading, writing or reporting. 0 turns the limit off.
        TASK_TIMEOUT: Duration = "mapreduce.task.timeout" | "mapred.task.timeout", "10m",
            |text| milliseconds(zero_if_negative(text));
        /// Whether slow maps get a backup attempt.
        MAP_SPECULATIVE: bool = "mapreduce.map.speculative" | "mapred.map.tasks.speculative.execution", "true", flag;
        /// Whether slow reduces get a backup attempt.
        REDUCE_SPECULATIVE: bool = "mapreduce.reduce.speculative" | "mapred.reduce.tasks.speculative.execution", "true",
            flag;
        /// The most resident memory, in MiB, for a map and the processes it starts. Its node sets that much aside. No limit by default.
        MAP_MEMORY_MB: Option<u32> = "mapreduce.map.memory.mb" | "mapred.job.map.memory.mb", "",
            |text| limit(text, |text| number(text, 1..=u32::MAX));
        /// The same for a reduce.
        REDUCE_MEMORY_MB: Option<u32> = "mapreduce.reduce.memory.mb" | "mapred.job.reduce.memory.mb", "",
            |text| limit(text, |text| number(text, 1..=u32::MAX));
        /// The cores that a map's node sets aside for it. By default it takes only a slot.
        MAP_CORES: Option<u32> = "mapreduce.map.cpu.vcores", "", |text| limit(text, |text| number(text, 1..=u32::MAX));
        /// The same for a reduce.
        REDUCE_CORES: Option<u32> = "mapreduce.reduce.cpu.vcores", "", |text| limit(text, |text| number(text, 1..=u32::MAX));
        /// The job's queue.
        QUEUE_NAME: String = "mapreduce.job.queuename" | "mapred.job.queue.name", "default",
            |text| queue_name(if text.is_empty() { DEFAULT_QUEUE } else { text });
        /// How many of the job's maps may run at once. 0 is no limit.
        RUNNING_MAP_LIMIT: Option<u32> = "mapreduce.job.running.map.limit", "0",
            |text| limit(zero_if_negative(text), |text| number(text, 1..=u32::MAX));
        /// The same for its reduces.
        RUNNING_REDUCE_LIMIT: Option<u32> = "mapreduce.job.running.reduce.limit", "0",
            |text| limit(zero_if_negative(text), |text| number(text, 1..=u32::MAX));

        /// Files for each task's folder, as `PATH` or `PATH#NAME`. A path without a scheme is sought on the cluster first.
        CACHE_FILES: Vec<String> = "mapreduce.job.cache.files" | "mapred.cache.files", "", list;
        /// Archives that are unpacked there, likewise.
        CACHE_ARCHIVES: Vec<String> = "mapreduce.job.cache.archives" | "mapred.cache.archives", "", list;

        /// Java: Hadoop's jars, as a class path. It comes before `SENGI_HADOOP_CLASSPATH`.
        JAVA_CLASSPATH: Option<String> = "sengi.java.classpath", "", |text| optional(text, |path| Ok(path.to_owned()));
        /// Java: options for a map's JVM. Its heap is 1 GiB by default, or four fifths of `mapreduce.map.memory.mb`.
        MAP_JAVA_OPTIONS: Verbatim = "mapreduce.map.java.opts" | "mapred.map.child.java.opts", "", verbatim;
        /// Java: the same for a reducer's.
        REDUCE_JAVA_OPTIONS: Verbatim = "mapreduce.reduce.java.opts" | "mapred.reduce.child.java.opts", "", verbatim;
        /// Java: the same for tasks that have no options of their own.
        CHILD_JAVA_OPTIONS: Verbatim = "mapred.child.java.opts", "", verbatim;
        /// Java: the level of a map's log. By default `INFO` for the job's classes, and `WARN` for Hadoop's.
        MAP_LOG_LEVEL: Option<String> = "mapreduce.map.log.level", "", |text| optional(text, |level| Ok(level.to_owned()));
        /// Java: the same for a reducer's.
        REDUCE_LOG_LEVEL: Option<String> = "mapreduce.reduce.log.level", "",
            |text| optional(text, |level| Ok(level.to_owned()));
        /// Java: how many attempts of a job one JVM serves. -1 is any number.
        JVM_TASKS: Option<u32> = "mapreduce.job.jvm.numtasks" | "mapred.job.reuse.jvm.num.tasks", "200",
            |text| limit(zero_if_negative(text), |text| number(text, 1..=u32::MAX));

        /// Streaming: with `local`, tasks run on threads of the command. Paths still follow the default file system.
        FRAMEWORK: Verbatim = "mapreduce.framework.name", "", verbatim;
        /// Streaming and Java: variables for mappers, as `A=1,B=$B:2`. `mapreduce.map.env.NAME` sets one that holds commas.
        MAP_ENVIRONMENT: Verbatim = "mapreduce.map.env" | "mapred.map.child.env", "", verbatim;
        /// Streaming and Java: the same for reducers.
        REDUCE_ENVIRONMENT: Verbatim = "mapreduce.reduce.env" | "mapred.reduce.child.env", "", verbatim;
        /// Streaming and Java: the same for tasks that have no list of their own.
        CHILD_ENVIRONMENT: Verbatim = "mapred.child.env", "", verbatim;
        /// Streaming: as `-inputformat`.
        INPUT_FORMAT: Verbatim = "mapreduce.job.inputformat.class" | "mapred.input.format.class", "TextInputFormat",
            verbatim;
        /// Streaming: as `-outputformat`.
        OUTPUT_FORMAT: Verbatim = "mapreduce.job.outputformat.class" | "mapred.output.format.class", "TextOutputFormat",
            verbatim;
        /// Streaming: as `-partitioner`.
        PARTITIONER: Verbatim = "mapreduce.job.partitioner.class" | "mapred.partitioner.class", "HashPartitioner", verbatim;
        /// Streaming: `KeyFieldBasedComparator`, to sort by fields and not by bytes.
        COMPARATOR: Verbatim = "mapreduce.job.output.key.comparator.class" | "mapred.output.key.comparator.class", "",
            verbatim;
        /// Streaming: the fields that `KeyFieldBasedComparator` sorts by, such as `-k1,1 -k2,2nr`.
        COMPARATOR_OPTIONS: Verbatim = "mapreduce.partition.keycomparator.options" | "mapred.text.key.comparator.options",
            "", verbatim;
        /// Streaming: the fields that `KeyFieldBasedPartitioner` hashes.
        PARTITIONER_OPTIONS: Verbatim = "mapreduce.partition.keypartitioner.options"
            | "mapred.text.key.partitioner.options", "", verbatim;
        /// Streaming: N stands for the partitioner options `-k1,N`.
        PARTITION_FIELDS: Option<u32> = "num.key.fields.for.partition", "",
            |text| optional(text, |text| number(text, 0..=u32::MAX));
        /// Streaming: what parts the fields of a key.
        KEY_FIELD_SEPARATOR: Verbatim = "mapreduce.map.output.key.field.separator" | "map.output.key.field.separator", "\t",
            verbatim;
        /// Streaming: whether the mapper is given values alone. By default it is with `TextInputFormat`.
        IGNORE_KEY: Option<bool> = "stream.map.input.ignoreKey", "", |text| optional(text, flag);
        /// Streaming: how many fields of a mapper's line are its key.
        MAP_KEY_FIELDS: u32 = "stream.num.map.output.key.fields", "1", |text| number(text, 1..=u32::MAX);
        /// Streaming: the same for a reducer or combiner. By default 1, and for a combiner as for the mapper.
        REDUCE_KEY_FIELDS: Option<u32> = "stream.num.reduce.output.key.fields", "",
            |text| optional(text, |text| number(text, 1..=u32::MAX));
        /// Streaming: whether a command that exits with another status than 0 fails its attempt.
        EXIT_IS_FAILURE: bool = "stream.non.zero.exit.is.failure", "true", flag;
        /// Streaming: what starts a line of stderr that sets a counter or the status.
        REPORTER_PREFIX: Verbatim = "stream.stderr.reporter.prefix", "reporter:", verbatim;
        /// Streaming: how many characters of each setting go into the environment.
        ENVIRONMENT_LIMIT: Option<u32> = "stream.jobconf.truncate.limit", "",
            |text| optional(text, |text| number(text, 0..=u32::MAX));
    }
}
