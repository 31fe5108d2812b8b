//! The calls that only Linux has.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, Signal};

/// This program's file, even after it has been replaced or deleted.
pub fn own_executable() -> &'static Path {
    Path::new("/proc/self/exe")
}

/// Sends a range of a file without copying it through this process.
pub fn send_file(socket: &TcpStream, file: &File, mut offset: u64, length: u64) -> io::Result<()> {
    let end = offset + length;
    while offset < end {
        let remaining = (end - offset).min(1 << 30) as usize;
        match rustix::fs::sendfile(socket, file, Some(&mut offset), remaining) {
            Ok(0) => {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the file is shorter than recorded",
                ));
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Starts writing a range to disk without waiting, so that a later sync has little left to do.
#[allow(unsafe_code)]
pub fn start_writeback(file: &File, offset: u64, length: u64) {
    // SAFETY: the call takes an open descriptor and integers, and touches no memory of this
    // process. Its errors are left to the sync that follows.
    unsafe {
        libc::sync_file_range(
            file.as_raw_fd(),
            offset as i64,
            length as i64,
            libc::SYNC_FILE_RANGE_WRITE,
        )
    };
}

/// Asks for huge pages under a buffer, from its first boundary of one on. They cost a sixth as much
/// to map.
#[allow(unsafe_code)]
pub fn prefer_huge_pages<T>(buffer: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = buffer.as_mut_ptr().cast::<libc::c_void>();
    let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
    let length = size_of_val(buffer).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range lies inside the buffer, and this advice changes no content.
    unsafe {
        libc::madvise(
            start.wrapping_byte_add(skipped),
            length,
            libc::MADV_HUGEPAGE,
        )
    };
}

/// Has the kernel kill this process when the thread that started it ends. False if that has already
/// happened.
pub fn die_with_parent(parent: u32) -> io::Result<bool> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(Pid::as_raw(rustix::process::getppid()) as u32 == parent)
}

/// The value of a line such as `Threads:  4`, in one of the kernel's files of such lines.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().to_owned())
}

/// The value, in bytes, of a line such as `VmRSS:  1234 kB`.
fn kibibytes_field(file: &str, name: &str) -> Option<u64> {
    let value = field(file, name)?;
    let kibibytes: u64 = value.trim_end_matches(" kB").parse().ok()?;
    Some(kibibytes << 10)
}

const OWN_STATUS: &str = "/proc/self/status";

fn status_file(pid: u32) -> String {
    format!("/proc/{pid}/status")
}

/// The memory that this process may use: the machine's, or its control group's limit if that is
/// lower.
pub fn total_memory() -> Option<u64> {
    let machine = kibibytes_field("/proc/meminfo", "MemTotal:")?;
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_memory_limit(Path::new("/sys/fs/cgroup"), &membership);
    Some(machine.min(limit.unwrap_or(u64::MAX)))
}

/// The lowest limit of the process's control group and those above it, which is where systemd puts
/// `MemoryMax`.
///
/// `membership` has a line `ID:CONTROLLERS:PATH` for each hierarchy, and version 2's names no
/// controller. A container may see its own group as the root, under a path that does not exist
/// there. The walk upwards covers that too.
fn cgroup_memory_limit(mount: &Path, membership: &str) -> Option<u64> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let fields: Vec<&str> = line.splitn(3, ':').collect();
        let [_, controllers, group] = fields[..] else {
            continue;
        };
        let controls_memory = controllers.split(',').any(|name| name == "memory");
        let file = if controllers.is_empty() {
            "memory.max"
        } else if controls_memory {
            "memory.limit_in_bytes"
        } else {
            continue;
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            let path = mount.join(controllers).join(ancestor).join(file);
            let text = fs::read_to_string(path).unwrap_or_default();
            // A group without a limit says `max`.
            if let Ok(limit) = text.trim().parse::<u64>() {
                limits.push(limit);
            }
        }
    }
    limits.into_iter().min()
}

/// The most memory that this process has held since it started, or since [`reset_peak_memory`].
pub fn peak_memory() -> Option<u64> {
    kibibytes_field(OWN_STATUS, "VmHWM:")
}

pub fn reset_peak_memory() {
    // Without the reset the peak is only too high.
    let _ = fs::write("/proc/self/clear_refs", "5");
}

pub fn resident_memory(pid: u32) -> u64 {
    kibibytes_field(&status_file(pid), "VmRSS:").unwrap_or(0)
}

/// As [`resident_memory`], but a page that several processes share is divided among them. It is far
/// slower to measure.
pub fn proportional_memory(pid: u32) -> u64 {
    let proportional = kibibytes_field(&format!("/proc/{pid}/smaps_rollup"), "Pss:");
    proportional.unwrap_or_else(|| resident_memory(pid))
}

/// The processor time of a process and of the children that it has waited for.
pub fn cpu_time_ms(pid: u32) -> u64 {
    /// Where `utime` is, after the program's name. `stime`, `cutime` and `cstime` follow.
    const FIRST_FIELD: usize = 11;
    /// Linux counts in hundredths of a second here, whatever its own clock does.
    const TICK_MS: u64 = 10;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let (_, fields) = stat.rsplit_once(") ").unwrap_or_default();
    let times = fields.split(' ').skip(FIRST_FIELD).take(4);
    let ticks: u64 = times.filter_map(|time| time.parse::<u64>().ok()).sum();
    ticks * TICK_MS
}

pub fn open_descriptors(pid: u32) -> u64 {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, |entries| entries.count() as u64)
}

/// Whether a process has let go of its files and ports, reaped or not. It shows as a zombie once
/// its first thread has ended, but has them until the last one has.
pub fn has_ended(pid: u32) -> bool {
    let status = status_file(pid);
    let is_running = field(&status, "State:").is_some_and(|state| !state.starts_with(['Z', 'X']));
    let has_other_threads = field(&status, "Threads:").is_some_and(|count| count != "1");
    !is_running && !has_other_threads
}

/// SIGKILL stays among a process's pending signals until the process is gone.
pub fn has_been_killed(pid: u32) -> bool {
    signal_mask(&status_file(pid), "ShdPnd:") & bit_of(libc::SIGKILL) != 0
}

/// One of the masks of a process's signals, such as `SigIgn:`.
fn signal_mask(status: &str, name: &str) -> u64 {
    let digits = field(status, name).unwrap_or_default();
    u64::from_str_radix(&digits, 16).unwrap_or(0)
}

fn bit_of(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// What `nohup` or a shell's `&` has had ignored is to stay so, and must get no handler.
pub fn without_ignored(signals: &[i32]) -> Vec<i32> {
    let ignored = signal_mask(OWN_STATUS, "SigIgn:");
    let mut heeded = signals.to_vec();
    heeded.retain(|&signal| ignored & bit_of(signal) == 0);
    heeded
}

pub fn is_caught(signal: i32) -> bool {
    signal_mask(OWN_STATUS, "SigCgt:") & bit_of(signal) != 0
}

/// The children of all of a process's threads, with those that have ended and are not yet reaped.
pub fn children(pid: u32) -> Vec<u32> {
    let mut children = Vec::new();
    let Ok(threads) = fs::read_dir(format!("/proc/{pid}/task")) else {
        return children;
    };
    for thread in threads.flatten() {
        let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(
            list.split_whitespace()
                .filter_map(|child| child.parse::<u32>().ok()),
        );
    }
    children
}

/// A process's children, their children, and so on.
pub fn descendants(pid: u32) -> Vec<u32> {
    let mut found = Vec::new();
    let mut pending = children(pid);
    while let Some(next) = pending.pop() {
        found.push(next);
        pending.extend(children(next));
    }
    found
}

/// Those of all the processes that this one can see.
pub fn user_ids_in_use() -> BTreeSet<u32> {
    let mut ids = BTreeSet::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let status = format!("{}/status", entry.path().display());
        let own = field(&status, "Uid:").unwrap_or_default();
        ids.extend(
            own.split_whitespace()
                .filter_map(|id| id.parse::<u32>().ok()),
        );
    }
    ids
}

/// Makes this process, in place of `init`, the new parent of each descendant whose parent ends.
pub fn adopt_orphans() -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

/// The name of the account that runs this process, or its number if it has none.
pub fn account_name() -> String {
    match uzers::get_current_username() {
        Some(name) => name.to_string_lossy().into_owned(),
        None => uzers::get_current_uid().to_string(),
    }
}

/// A file that lives in memory.
pub fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("sengi", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

/// Asks for a larger buffer in a pipe, which only saves time.
pub fn widen_pipe(pipe: impl AsFd, bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
}

/// Holds on to what has this name now, without opening it or following a link.
pub fn pin_path(path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// A name for an open file. It is short enough for the address of a socket, unlike its own.
pub fn path_through(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Sends one byte, and with it a descriptor if there is one.
pub fn send_descriptor(socket: &UnixStream, descriptor: Option<BorrowedFd>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

pub fn receive_descriptor(socket: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut byte)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => Ok(descriptors.next()),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = mount.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        cgroup_memory_limit(mount.path(), membership)
    }

    #[test]
    fn the_memory_limit_of_a_unit_or_of_its_slice_counts() {
        let membership = "0::/system.slice/sengi.service\n";
        let unit = "system.slice/sengi.service/memory.max";
        let slice = "system.slice/memory.max";
        assert_eq!(
            limit_with(membership, &[(unit, "1000\n"), (slice, "max\n")]),
            Some(1000)
        );
        assert_eq!(
            limit_with(membership, &[(unit, "1000\n"), (slice, "500\n")]),
            Some(500)
        );
        assert_eq!(limit_with(membership, &[(unit, "max\n")]), None);
        assert_eq!(limit_with("0::/\n", &[("memory.max", "700\n")]), Some(700));
    }

    #[test]
    fn a_memory_limit_of_cgroup_version_1_counts_on_a_host_and_in_a_container() {
        let membership = "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n";
        let top = "memory/memory.limit_in_bytes";
        let own = "memory/docker/abc/memory.limit_in_bytes";
        assert_eq!(
            limit_with(
                membership,
                &[(top, "9223372036854771712\n"), (own, "1000\n")]
            ),
            Some(1000)
        );
        assert_eq!(limit_with(membership, &[(top, "2000\n")]), Some(2000));
    }
}
