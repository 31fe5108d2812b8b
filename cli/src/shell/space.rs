//! `count`, `du` and `df`.

use sengi_base::Result;
use sengi_base::text::binary_size;
use sengi_dfs::{Internals, Summary};
use sengi_proto::fs::ReportRequest;

use super::context::{Depth, Shell};
use super::item::Item;
use super::options::Arguments;
use super::outcome::Outcome;

fn amount(arguments: &Arguments, number: u64) -> String {
    if arguments.has("h") {
        binary_size(number)
    } else {
        number.to_string()
    }
}

/// Of the columns after the first, which is always to the left.
#[derive(Clone, Copy, PartialEq)]
enum Alignment {
    Left,
    Right,
}

fn print_rows<const N: usize>(
    shell: &mut Shell,
    rows: &[[String; N]],
    alignment: Alignment,
) -> Result<()> {
    let widths = crate::terminal::column_widths(rows);
    for row in rows {
        let mut cells = Vec::new();
        for (column, cell) in row.iter().enumerate() {
            let width = widths[column];
            if column > 0 && alignment == Alignment::Right {
                cells.push(format!("{cell:>width$}"));
            } else if column == N - 1 {
                cells.push(cell.clone());
            } else {
                cells.push(format!("{cell:width$}"));
            }
        }
        shell.say(cells.join("  "))?;
    }
    Ok(())
}

fn count_line(arguments: &Arguments, quotas: [&str; 4], totals: [&str; 3], path: &str) -> String {
    let [names, names_left, space, space_left] = quotas;
    let [folders, files, bytes] = totals;
    let quotas = format!("{names:>12} {names_left:>15} {space:>15} {space_left:>15} ");
    let totals = format!("{folders:>12} {files:>12} {bytes:>18} ");
    if arguments.has("u") {
        format!("{quotas}{path}")
    } else if arguments.has("q") {
        format!("{quotas}{totals}{path}")
    } else {
        format!("{totals}{path}")
    }
}

pub fn count(shell: &mut Shell, arguments: Arguments) -> Outcome {
    if arguments.has("v") {
        let quotas = ["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"];
        let totals = ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"];
        shell.say(count_line(&arguments, quotas, totals, "PATHNAME"))?;
    }
    shell.visit(&arguments.operands, Depth::Named, |shell, item| {
        let mut quotas = <[String; 4]>::default();
        if arguments.has("q") || arguments.has("u") {
            let usage = item.fs.quota_usage(item.path())?;
            let [names, names_left] = quota_columns(&arguments, usage.name_quota, usage.names);
            let [space, space_left] = quota_columns(&arguments, usage.space_quota, usage.space);
            quotas = [names, names_left, space, space_left];
        }
        let mut totals = <[String; 3]>::default();
        if !arguments.has("u") {
            let summary = summarize(&arguments, item)?;
            totals = [summary.directories, summary.files, summary.length]
                .map(|total| amount(&arguments, total));
        }
        let quotas = quotas.each_ref().map(String::as_str);
        let totals = totals.each_ref().map(String::as_str);
        shell.say(count_line(&arguments, quotas, totals, &item.shown))
    })?;
    Ok(())
}

/// A quota, and what is left of it.
fn quota_columns(arguments: &Arguments, quota: Option<u64>, used: u64) -> [String; 2] {
    let Some(quota) = quota else {
        return ["none".to_owned(), "inf".to_owned()];
    };
    let sign = if used > quota { "-" } else { "" };
    let left = amount(arguments, quota.abs_diff(used));
    [amount(arguments, quota), format!("{sign}{left}")]
}

/// `-x` leaves out what only snapshots hold, except beside quotas, which count it.
fn summarize(arguments: &Arguments, item: &Item) -> Result<Summary> {
    let mut summary = item.fs.summarize(item.path())?;
    if arguments.has("x") && !arguments.has("q") {
        summary.directories = summary
            .directories
            .saturating_sub(summary.snapshot_directories);
        summary.files = summary.files.saturating_sub(summary.snapshot_files);
        summary.length = summary.length.saturating_sub(summary.snapshot_length);
        summary.replicated_length = summary
            .replicated_length
            .saturating_sub(summary.snapshot_replicated_length);
    }
    Ok(summary)
}

/// The bytes in a file or below a folder, without and with replicas.
fn lengths(arguments: &Arguments, item: &Item) -> Result<(u64, u64)> {
    let status = &item.status;
    if !status.is_directory {
        return Ok((status.length, status.length * u64::from(status.replication)));
    }
    let summary = summarize(arguments, item)?;
    Ok((summary.length, summary.replicated_length))
}

pub fn du(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let mut rows = Vec::new();
    if arguments.has("v") {
        let heading = [
            "SIZE",
            "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS",
            "FULL_PATH_NAME",
        ];
        rows.push(heading.map(str::to_owned));
    }
    shell.visit(&arguments.operands_or("."), Depth::Named, |shell, item| {
        let entries = if item.status.is_directory && !arguments.has("s") {
            item.children()?
        } else {
            vec![item.clone()]
        };
        for entry in entries {
            if let Some((length, replicated_length)) =
                shell.tolerate(lengths(&arguments, &entry))?
            {
                rows.push([
                    amount(&arguments, length),
                    amount(&arguments, replicated_length),
                    entry.shown,
                ]);
            }
        }
        Ok(())
    })?;
    Ok(print_rows(shell, &rows, Alignment::Left)?)
}

/// In bytes.
struct Space {
    size: u64,
    used: u64,
    free: u64,
}

fn space(item: &Item) -> Result<Space> {
    if let Some(hdfs) = item.fs.hdfs() {
        let stats = hdfs.stats()?;
        return Ok(Space {
            size: stats.capacity,
            used: stats.used,
            free: stats.remaining,
        });
    }
    let Ok(cluster) = item.fs.cluster() else {
        let disk = rustix::fs::statvfs(item.path()).map_err(std::io::Error::from)?;
        return Ok(Space {
            size: disk.f_blocks * disk.f_frsize,
            used: (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
            free: disk.f_bavail * disk.f_frsize,
        });
    };
    let (size, used, free) = cluster.namenode().call(ReportRequest {})?.totals();
    Ok(Space { size, used, free })
}

pub fn df(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let heading = ["Filesystem", "Size", "Used", "Available", "Use%"];
    let mut rows = vec![heading.map(str::to_owned)];
    shell.visit(&arguments.operands_or("/"), Depth::Named, |_, item| {
        let Space { size, used, free } = space(item)?;
        let root = item.fs.uri("/")?;
        let name = if item.fs.is_local() {
            &root
        } else {
            root.trim_end_matches('/')
        };
        let percent = used as f64 * 100.0 / size.max(1) as f64;
        rows.push([
            name.to_owned(),
            amount(&arguments, size),
            amount(&arguments, used),
            amount(&arguments, free),
            format!("{percent:.0}%"),
        ]);
        Ok(())
    })?;
    Ok(print_rows(shell, &rows, Alignment::Right)?)
}
