//! `sengi admin snapshot`.

use std::time::Duration;

use clap::Subcommand;
use humantime::format_duration;
use sengi_base::Result;
use sengi_client::FileSystem;
use sengi_dfs::Internals;
use sengi_proto::snapshots::{ListSnapshottableRequest, Schedule, ScheduleSnapshotsRequest};

use crate::terminal::{print_table, say};

#[derive(Subcommand)]
pub enum Command {
    /// Let a folder's owner make snapshots of it
    Allow { folder: String },
    /// Take that back, from a folder that has no snapshots
    Disallow { folder: String },
    /// Allow snapshots, and have the masters take one now and one in each period, and delete the oldest
    Schedule {
        folder: String,
        /// The period, such as 1h
        #[arg(long, value_parser = humantime::parse_duration, required_unless_present = "off", requires = "keep")]
        every: Option<Duration>,
        /// How many of them to keep. Snapshots that were made or renamed by hand are never deleted
        #[arg(long, value_name = "N")]
        keep: Option<u32>,
        /// End the schedule, and keep its snapshots
        #[arg(long, conflicts_with_all = ["every", "keep"])]
        off: bool,
    },
    /// List the snapshottable folders, with their schedules
    List,
}

fn describe(schedule: Option<Schedule>) -> String {
    match schedule {
        Some(Schedule { every_ms, keep }) => {
            format!(
                "every {}, keeping {keep}",
                format_duration(Duration::from_millis(every_ms))
            )
        }
        None => "off".to_owned(),
    }
}

pub fn run(fs: &FileSystem, command: Command) -> Result<()> {
    let namenode = fs.cluster()?.namenode();
    match command {
        Command::Allow { folder } => {
            fs.allow_snapshots(&folder)?;
            say!("{folder} is snapshottable")
        }
        Command::Disallow { folder } => {
            fs.disallow_snapshots(&folder)?;
            say!("{folder} is not snapshottable")
        }
        Command::Schedule {
            folder,
            every,
            keep,
            ..
        } => {
            let schedule = every.zip(keep).map(|(every, keep)| Schedule {
                every_ms: every.as_millis().try_into().unwrap_or(u64::MAX),
                keep,
            });
            let request = ScheduleSnapshotsRequest {
                folder: fs.resolve(&folder)?,
                schedule,
            };
            namenode.call(request)?;
            say!("snapshots of {folder}: {}", describe(schedule))
        }
        Command::List => {
            let mut rows = Vec::new();
            for folder in namenode.call(ListSnapshottableRequest {})?.folders {
                rows.push([
                    folder.path,
                    folder.snapshots.to_string(),
                    describe(folder.schedule),
                ]);
            }
            print_table(["FOLDER", "SNAPSHOTS", "SCHEDULE"], rows)
        }
    }
}
