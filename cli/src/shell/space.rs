//! `count`, `du` and `df`.

use sengi_base::Result;
use sengi_base::text::binary_size;
use sengi_client::Summary;
use sengi_dfs::Internals;
use sengi_proto::fs::ReportRequest;

use super::item::Item;
use super::options::Arguments;
use super::{Outcome, Shell};

fn amount(arguments: &Arguments, number: u64) -> String {
    if arguments.has("h") {
        binary_size(number)
    } else {
        number.to_string()
    }
}

fn summarize(item: &Item) -> Result<Summary> {
    item.fs.summarize(item.path())
}

/// Columns after the first go to the right if `right_aligned`.
fn print_rows(shell: &mut Shell, rows: &[Vec<String>], right_aligned: bool) -> Result<()> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells =
            row.iter()
                .zip(&widths)
                .enumerate()
                .map(|(column, (cell, &width))| match column {
                    1.. if right_aligned => format!("{cell:>width$}"),
                    _ if column + 1 == row.len() => cell.clone(),
                    _ => format!("{cell:width$}"),
                });
        shell.say(cells.collect::<Vec<_>>().join("  "))
    })
}

pub fn count(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let line = |[a, b, c, d]: [&str; 4], [folders, files, bytes]: [&str; 3], path: &str| {
        let (quotas, totals) = (
            format!("{a:>12} {b:>15} {c:>15} {d:>15} "),
            format!("{folders:>12} {files:>12} {bytes:>18} "),
        );
        match (arguments.has("q"), arguments.has("u")) {
            (_, true) => format!("{quotas}{path}"),
            (true, false) => format!("{quotas}{totals}{path}"),
            (false, false) => format!("{totals}{path}"),
        }
    };
    if arguments.has("v") {
        shell.say(line(
            ["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"],
            ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"],
            "PATHNAME",
        ))?;
    }
    Ok(shell.for_each(&arguments.operands, false, |shell, item| {
        let Summary {
            directories,
            files,
            length,
            ..
        } = summarize(item)?;
        let totals = [directories, files, length].map(|number| amount(&arguments, number));
        shell.say(line(
            ["none", "inf", "none", "inf"],
            totals.each_ref().map(String::as_str),
            &item.shown,
        ))
    })?)
}

pub fn du(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let heading = [
        "SIZE",
        "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS",
        "FULL_PATH_NAME",
    ]
    .map(str::to_owned)
    .to_vec();
    let mut rows = Vec::from_iter(arguments.has("v").then_some(heading));
    shell.for_each(&arguments.operands_or("."), false, |shell, item| {
        for entry in if item.status.is_directory && !arguments.has("s") {
            item.children()?
        } else {
            vec![item.clone()]
        } {
            let (length, replication) = (entry.status.length, u64::from(entry.status.replication));
            let sizes = match entry.status.is_directory {
                true => shell
                    .tolerate(summarize(&entry))?
                    .map(|summary| (summary.length, summary.replicated_length)),
                false => Some((length, length * replication)),
            };
            rows.extend(sizes.map(|(own, all)| {
                vec![
                    amount(&arguments, own),
                    amount(&arguments, all),
                    entry.shown,
                ]
            }));
        }
        Ok(())
    })?;
    Ok(print_rows(shell, &rows, false)?)
}

/// Size, used and free.
fn space(item: &Item) -> Result<[u64; 3]> {
    let Ok(cluster) = item.fs.cluster() else {
        let disk = rustix::fs::statvfs(item.path()).map_err(std::io::Error::from)?;
        return Ok([disk.f_blocks, disk.f_blocks - disk.f_bfree, disk.f_bavail]
            .map(|blocks| blocks * disk.f_frsize));
    };
    Ok(cluster.namenode().call(ReportRequest {})?.totals().into())
}

pub fn df(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let mut rows = vec![
        ["Filesystem", "Size", "Used", "Available", "Use%"]
            .map(str::to_owned)
            .to_vec(),
    ];
    shell.for_each(&arguments.operands_or("/"), false, |_, item| {
        let (sizes, root) = (space(item)?, item.fs.uri("/")?);
        let name = if item.fs.cluster().is_ok() {
            root.trim_end_matches('/')
        } else {
            &root
        };
        let percent = format!("{:.0}%", sizes[1] as f64 * 100.0 / sizes[0].max(1) as f64);
        rows.push(
            [
                &[name.to_owned()][..],
                &sizes.map(|bytes| amount(&arguments, bytes)),
                &[percent],
            ]
            .concat(),
        );
        Ok(())
    })?;
    Ok(print_rows(shell, &rows, true)?)
}
