//! The calls that only Linux has.

use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::process::{Pid, Signal};

/// This program's file, even after it has been replaced or deleted.
pub fn own_executable() -> &'static Path {
    Path::new("/proc/self/exe")
}

/// Sends a range of a file without copying it through this process.
pub(crate) fn send_file(socket: &TcpStream, file: &File, mut offset: u64, length: u64) -> io::Result<()> {
    let end = offset + length;
    while offset < end {
        let remaining = (end - offset).min(1 << 30) as usize;
        match rustix::fs::sendfile(socket, file, Some(&mut offset), remaining) {
            Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file is shorter than recorded")),
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Starts writing a range to disk without waiting, so that a later sync has little left to do.
#[allow(unsafe_code)]
pub fn start_writeback(file: &File, offset: u64, length: u64) {
    // SAFETY: the call takes an open descriptor and integers, and touches no memory of this process.
    // Its errors are left to the sync that follows.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as i64, length as i64, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Asks for huge pages under a buffer, from its first boundary of one on. They cost a sixth as much to map.
#[allow(unsafe_code)]
pub fn prefer_huge_pages<T>(buffer: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = buffer.as_mut_ptr().cast::<libc::c_void>();
    let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
    let length = size_of_val(buffer).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range lies inside the buffer, and this advice changes no content.
    unsafe { libc::madvise(start.wrapping_byte_add(skipped), length, libc::MADV_HUGEPAGE) };
}

/// Has the kernel kill this process when the thread that started it ends. False if that has already happened.
pub fn die_with_parent(parent: u32) -> io::Result<bool> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(Pid::as_raw(rustix::process::getppid()) as u32 == parent)
}

fn kibibytes_field(file: &str, field: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim().trim_end_matches(" kB").parse::<u64>().ok()? << 10)
}

/// The memory that this process may use: the machine's, or its control group's limit if that is lower.
pub fn total_memory() -> Option<u64> {
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    Some(kibibytes_field("/proc/meminfo", "MemTotal:")?.min(limit.unwrap_or(u64::MAX)))
}

/// The most memory that this process has held since it started, or since [`reset_peak_memory`].
pub fn peak_memory() -> Option<u64> {
    kibibytes_field("/proc/self/status", "VmHWM:")
}

pub fn reset_peak_memory() {
    // Without the reset the peak is only too high.
    let _ = std::fs::write("/proc/self/clear_refs", "5");
}

pub fn resident_memory(pid: u32) -> u64 {
    kibibytes_field(&format!("/proc/{pid}/status"), "VmRSS:").unwrap_or(0)
}

pub fn open_descriptors(pid: u32) -> u64 {
    std::fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, |entries| entries.count() as u64)
}

/// The resident memory of a process and all its descendants.
pub fn tree_memory(pid: u32) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    let children = lists.collect::<Vec<_>>().join(" ");
    resident_memory(pid)
        + children.split_whitespace().filter_map(|child| child.parse().ok()).map(tree_memory).sum::<u64>()
}

/// A file that lives in memory.
pub fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("sengi", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

/// Asks for a larger buffer in a pipe, which only saves time.
pub fn widen_pipe(pipe: impl std::os::fd::AsFd, bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
}
