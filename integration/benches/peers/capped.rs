//! A sort that is five times the memory, page cache included. It needs root, for a control group.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use sengi_base::linux::start_writeback;
use sengi_integration::peers::peer;
use sengi_integration::{Cluster, Run};

use crate::figures::{Figure, compare, corpus, seconds, settle};

const MEMORY: u64 = 2_000_000_000;
const SIZE: u64 = 10_000_000_000;

/// A version 1 control group below this process's own. The process, and all that it starts, is in it
/// until this is dropped.
struct MemoryCap(PathBuf);

impl MemoryCap {
    fn enter() -> Self {
        let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let (_, own) = membership
            .lines()
            .find_map(|line| line.split_once(":memory:/"))
            .expect("this row needs the memory controller of cgroup version 1");
        let name = format!("sengi-bench-{}", std::process::id());
        let group = Path::new("/sys/fs/cgroup/memory").join(own).join(name);
        std::fs::create_dir(&group).expect("this row needs root");
        std::fs::write(group.join("memory.limit_in_bytes"), MEMORY.to_string()).unwrap();
        join(&group);
        Self(group)
    }
}

impl Drop for MemoryCap {
    fn drop(&mut self) {
        join(self.0.parent().unwrap());
        let _ = std::fs::remove_dir(&self.0);
    }
}

fn join(group: &Path) {
    std::fs::write(group.join("cgroup.procs"), std::process::id().to_string()).unwrap();
}

/// Pages that were cached before the cap began do not count against it.
fn drop_from_cache(path: &Path) {
    let file = File::open(path).unwrap();
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

/// One pass: every byte is read from the disk, and written to it.
fn copy(from: &Path, to: &Path) {
    let mut source = File::open(from).unwrap();
    let mut target = File::create(to).unwrap();
    let mut buffer = vec![0; 4 << 20];
    let mut offset = 0;
    while let length @ 1.. = source.read(&mut buffer).unwrap() {
        target.write_all(&buffer[..length]).unwrap();
        start_writeback(&target, offset, length as u64);
        offset += length as u64;
    }
    target.sync_data().unwrap();
}

fn time_two_passes(input: &Path) -> Figure {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| folder.path().join(name));
    let time = seconds(|| {
        copy(input, &first);
        copy(&first, &second);
    });
    Figure::of(" s", [time])
}

fn time_sengi(input: &Path) -> Figure {
    let cluster = Cluster::start("-Ddfs.replication=1 -Dmapreduce.job.reduces=2");
    cluster.sengi("fs -put").arg(input).arg("/in").ok();
    settle();
    let time = seconds(|| cluster.sengi("run terasort /in /out").ok());
    cluster.sengi("run teravalidate /out /report").ok();
    assert_eq!(cluster.fs.summarize("/out").unwrap().length, SIZE);
    Figure::of(" s", [time])
}

fn time_clickhouse(input: &Path) -> Figure {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    settle();
    let printed = peer("engine-job")
        .args(["clickhouse", "sort"])
        .args([input, &out])
        .env("SORT_MEMORY", (MEMORY / 8).to_string())
        .ok();
    assert_eq!(std::fs::metadata(out).unwrap().len(), SIZE);
    Figure::printed(" s", &printed, "job_s")
}

pub fn sort() {
    let input = corpus(&format!("--records {}", SIZE / 100));
    drop_from_cache(&input);
    let _cap = MemoryCap::enter();
    let work = "Sort, 10 GB, in 2 GB of memory";
    let ours = time_sengi(&input);
    compare(work, ours, "Limit: two copies", time_two_passes(&input));
    compare(work, ours, "ClickHouse", time_clickhouse(&input));
}
