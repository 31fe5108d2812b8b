//! Hadoop's built-in counters, by group and name. The stray spaces are Hadoop's.

pub type Name = (&'static str, &'static str);

const FRAMEWORK: &str = "Map-Reduce Framework";
pub const MAP_INPUT_RECORDS: Name = (FRAMEWORK, "Map input records");
pub const MAP_OUTPUT_RECORDS: Name = (FRAMEWORK, "Map output records");
pub const MAP_OUTPUT_BYTES: Name = (FRAMEWORK, "Map output bytes");
pub const MAP_OUTPUT_MATERIALIZED_BYTES: Name = (FRAMEWORK, "Map output materialized bytes");
pub const INPUT_SPLIT_BYTES: Name = (FRAMEWORK, "Input split bytes");
pub const COMBINE_INPUT_RECORDS: Name = (FRAMEWORK, "Combine input records");
pub const COMBINE_OUTPUT_RECORDS: Name = (FRAMEWORK, "Combine output records");
pub const REDUCE_INPUT_GROUPS: Name = (FRAMEWORK, "Reduce input groups");
pub const REDUCE_SHUFFLE_BYTES: Name = (FRAMEWORK, "Reduce shuffle bytes");
pub const REDUCE_INPUT_RECORDS: Name = (FRAMEWORK, "Reduce input records");
pub const REDUCE_OUTPUT_RECORDS: Name = (FRAMEWORK, "Reduce output records");
pub const SPILLED_RECORDS: Name = (FRAMEWORK, "Spilled Records");
pub const SHUFFLED_MAPS: Name = (FRAMEWORK, "Shuffled Maps ");
pub const FAILED_SHUFFLES: Name = (FRAMEWORK, "Failed Shuffles");
pub const MERGED_MAP_OUTPUTS: Name = (FRAMEWORK, "Merged Map outputs");
pub const CPU_TIME: Name = (FRAMEWORK, "CPU time spent (ms)");

pub const BYTES_READ: Name = ("File Input Format Counters ", "Bytes Read");
pub const BYTES_WRITTEN: Name = ("File Output Format Counters ", "Bytes Written");
pub const FILE_SYSTEM_BYTES_READ: Name = ("File System Counters", "HDFS: Number of bytes read");
pub const FILE_SYSTEM_BYTES_WRITTEN: Name =
    ("File System Counters", "HDFS: Number of bytes written");

pub const CACHED_SPLITS: Name = ("sengi", "Splits read from memory");
pub const QUICK_JOB_TIME: Name = ("sengi", "Time spent as one task of a graph (ms)");
pub const JVMS: Name = ("sengi", "JVMs started");
pub const BAD_RECORDS: Name = ("sengi", "Bad records set aside");
pub const EMPTY_REDUCERS: Name = ("sengi", "Reducers without input");
pub const JOB: &str = "Job Counters ";
pub const NODE_LOCAL_MAPS: Name = (JOB, "Data-local map tasks");
pub const RACK_LOCAL_MAPS: Name = (JOB, "Rack-local map tasks");
pub const OTHER_MAPS: Name = (JOB, "Other local map tasks");
pub const LAUNCHED_MAPS: Name = (JOB, "Launched map tasks");
pub const LAUNCHED_REDUCES: Name = (JOB, "Launched reduce tasks");
pub const FAILED_MAPS: Name = (JOB, "Failed map tasks");
pub const FAILED_REDUCES: Name = (JOB, "Failed reduce tasks");
pub const KILLED_MAPS: Name = (JOB, "Killed map tasks");
pub const KILLED_REDUCES: Name = (JOB, "Killed reduce tasks");
pub const MAP_TIME: Name = (JOB, "Total time spent by all map tasks (ms)");
pub const REDUCE_TIME: Name = (JOB, "Total time spent by all reduce tasks (ms)");

/// Scripts name a built-in counter by its class and constant, as in
/// `org.apache.hadoop.mapreduce.TaskCounter MAP_INPUT_RECORDS`. No two classes share a constant.
pub fn by_java_name(class: &str, constant: &str) -> Option<Name> {
    if !class.starts_with("org.apache.hadoop.mapred") {
        return None;
    }
    Some(match constant {
        "MAP_INPUT_RECORDS" => MAP_INPUT_RECORDS,
        "MAP_OUTPUT_RECORDS" => MAP_OUTPUT_RECORDS,
        "MAP_OUTPUT_BYTES" => MAP_OUTPUT_BYTES,
        "MAP_OUTPUT_MATERIALIZED_BYTES" => MAP_OUTPUT_MATERIALIZED_BYTES,
        "COMBINE_INPUT_RECORDS" => COMBINE_INPUT_RECORDS,
        "COMBINE_OUTPUT_RECORDS" => COMBINE_OUTPUT_RECORDS,
        "REDUCE_INPUT_GROUPS" => REDUCE_INPUT_GROUPS,
        "REDUCE_SHUFFLE_BYTES" => REDUCE_SHUFFLE_BYTES,
        "REDUCE_INPUT_RECORDS" => REDUCE_INPUT_RECORDS,
        "REDUCE_OUTPUT_RECORDS" => REDUCE_OUTPUT_RECORDS,
        "SPILLED_RECORDS" => SPILLED_RECORDS,
        "SHUFFLED_MAPS" => SHUFFLED_MAPS,
        "MERGED_MAP_OUTPUTS" => MERGED_MAP_OUTPUTS,
        "BYTES_READ" => BYTES_READ,
        "BYTES_WRITTEN" => BYTES_WRITTEN,
        "SPLIT_RAW_BYTES" => INPUT_SPLIT_BYTES,
        "FAILED_SHUFFLE" => FAILED_SHUFFLES,
        "CPU_MILLISECONDS" => CPU_TIME,
        "HDFS_BYTES_READ" => FILE_SYSTEM_BYTES_READ,
        "HDFS_BYTES_WRITTEN" => FILE_SYSTEM_BYTES_WRITTEN,
        "DATA_LOCAL_MAPS" => NODE_LOCAL_MAPS,
        "RACK_LOCAL_MAPS" => RACK_LOCAL_MAPS,
        "OTHER_LOCAL_MAPS" => OTHER_MAPS,
        "MILLIS_MAPS" => MAP_TIME,
        "MILLIS_REDUCES" => REDUCE_TIME,
        "TOTAL_LAUNCHED_MAPS" => LAUNCHED_MAPS,
        "TOTAL_LAUNCHED_REDUCES" => LAUNCHED_REDUCES,
        "NUM_FAILED_MAPS" => FAILED_MAPS,
        "NUM_FAILED_REDUCES" => FAILED_REDUCES,
        "NUM_KILLED_MAPS" => KILLED_MAPS,
        "NUM_KILLED_REDUCES" => KILLED_REDUCES,
        _ => return None,
    })
}
