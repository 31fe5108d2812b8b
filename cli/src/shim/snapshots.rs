//! The commands of `hdfs` about snapshots, with Hadoop's output.

use jiff::tz::TimeZone;
use sengi_base::text::{mode_letters, one_line};
use sengi_base::{Result, fail};
use sengi_client::Difference;
use sengi_dfs::{Internals, join};
use sengi_proto::fs::Entry;
use sengi_proto::snapshots::{
    DOT_SNAPSHOT, ListSnapshotsRequest, ListSnapshottableRequest, SNAPSHOT_LIMIT,
};

use crate::generic::Generic;
use crate::terminal::{format_time, say};

pub fn allow_or_disallow(generic: &Generic, command: &str, operands: &[&str]) -> Result<()> {
    let [folder] = operands else {
        fail!(InvalidInput, "usage: hdfs dfsadmin {command} FOLDER");
    };
    let fs = generic.connect()?;
    if command == "-allowSnapshot" {
        fs.allow_snapshots(folder)?;
        say!("Allowing snapshot on {folder} succeeded")
    } else {
        fs.disallow_snapshots(folder)?;
        say!("Disallowing snapshot on {folder} succeeded")
    }
}

/// A snapshot may be given by its name or its path, and the present as `.`.
fn name_in(word: &str) -> &str {
    match word.trim_end_matches('/').rsplit_once('/') {
        Some((above, name)) if above.ends_with(DOT_SNAPSHOT) => name,
        _ if word == "." => "",
        _ => word,
    }
}

pub fn diff(generic: &Generic, words: &[&str]) -> Result<()> {
    let [folder, from, to] = *words else {
        fail!(
            InvalidInput,
            "usage: hdfs snapshotDiff FOLDER FROM TO, where . stands for the present"
        );
    };
    let (from, to) = (name_in(from), name_in(to));
    let fs = generic.connect()?;
    let differences = fs.snapshot_diff(folder, from, to)?;
    let title = |name: &str| match name {
        "" => "current directory".to_owned(),
        name => format!("snapshot {name}"),
    };
    say!(
        "Difference between {} and {} under directory {}:",
        title(from),
        title(to),
        fs.resolve(folder)?
    )?;
    let shown = |path: &str| match path {
        "" => ".".to_owned(),
        path => format!("./{}", one_line(path)),
    };
    for difference in differences {
        match difference {
            Difference::Modified(path) => say!("M\t{}", shown(&path))?,
            Difference::Created(path) => say!("+\t{}", shown(&path))?,
            Difference::Deleted(path) => say!("-\t{}", shown(&path))?,
            Difference::Renamed(old, new) => say!("R\t{} -> {}", shown(&old), shown(&new))?,
        }
    }
    say!("")
}

/// A line of either listing.
struct Row {
    entry: Entry,
    number: u32,
    rest: String,
}

fn print_rows(rows: &[Row]) -> Result<()> {
    if rows.is_empty() {
        return say!("");
    }
    let widest = |width: fn(&Row) -> usize| rows.iter().map(width).max().unwrap_or(0);
    let owner_width = widest(|row| row.entry.owner.chars().count());
    let group_width = widest(|row| row.entry.group.chars().count());
    let number_width = widest(|row| row.number.to_string().len());
    for Row {
        entry,
        number,
        rest,
    } in rows
    {
        say!(
            "{} 0 {:owner_width$} {:group_width$} 0 {} {number:number_width$} {}",
            mode_letters(true, entry.mode),
            entry.owner,
            entry.group,
            format_time(entry.modified_ms, &TimeZone::system(), "%Y-%m-%d %H:%M"),
            one_line(rest)
        )?;
    }
    Ok(())
}

pub fn list_snapshottable(generic: &Generic, words: &[&str]) -> Result<()> {
    if !words.is_empty() {
        fail!(InvalidInput, "usage: hdfs lsSnapshottableDir");
    }
    let fs = generic.connect()?;
    let mut rows = Vec::new();
    for folder in fs
        .cluster()?
        .namenode()
        .call(ListSnapshottableRequest {})?
        .folders
    {
        rows.push(Row {
            entry: folder.entry,
            number: folder.snapshots,
            rest: format!("{SNAPSHOT_LIMIT} {}", folder.path),
        });
    }
    print_rows(&rows)
}

pub fn list(generic: &Generic, words: &[&str]) -> Result<()> {
    let [folder] = words else {
        fail!(InvalidInput, "usage: hdfs lsSnapshot FOLDER");
    };
    let fs = generic.connect()?;
    let folder = fs.resolve(folder)?;
    let snapshots = join(&folder, DOT_SNAPSHOT);
    let mut rows = Vec::new();
    for snapshot in fs
        .cluster()?
        .namenode()
        .call(ListSnapshotsRequest { folder })?
        .snapshots
    {
        rows.push(Row {
            rest: format!("ACTIVE {}", join(&snapshots, &snapshot.entry.name)),
            entry: snapshot.entry,
            number: snapshot.id,
        });
    }
    print_rows(&rows)
}
