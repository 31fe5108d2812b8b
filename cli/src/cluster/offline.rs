//! Work on the folders of stopped masters. Each function takes a local cluster's folder, or one daemon's.

use std::path::{Path, PathBuf};

use sengi_base::text::count;
use sengi_base::{Context, Result, fail};
use sengi_namenode::{Home, inspect_home, lock_home};
use sengi_server::disk::LocalDisk;

use super::layout::{Layout, Role};
use crate::terminal::{self, say};

/// The NameNodes of a folder, none of which can start while this exists.
struct Stopped {
    layout: Option<Layout>,
    homes: Vec<(PathBuf, Home<LocalDisk>)>,
}

impl Stopped {
    fn lock(folder: &Path) -> Result<Self> {
        let layout = Layout::find(folder)?;
        let folders = match &layout {
            Some(layout) => layout
                .with_role(Role::NameNode)
                .map(|member| layout.folder_of(member))
                .collect(),
            None => vec![folder.to_owned()],
        };
        let mut homes = Vec::new();
        for folder in folders {
            let home = lock_home(&folder)?;
            homes.push((folder, home));
        }
        Ok(Self { layout, homes })
    }

    /// One master has begun a new log. The others are to join it afresh.
    fn empty_all_but(self, founder: usize) -> Result<()> {
        for (index, (_, home)) in self.homes.iter().enumerate() {
            if index != founder && home.has_namespace()? {
                print_replaced(home.start_empty()?)?;
            }
        }
        let Some(mut layout) = self.layout else {
            return Ok(());
        };
        let namenodes = layout
            .members
            .iter_mut()
            .filter(|member| member.role == Role::NameNode);
        for (index, member) in namenodes.enumerate() {
            member.is_joining = index != founder;
        }
        layout.save()
    }
}

/// Locking a folder would make it.
fn check_exists(folder: &Path) -> Result<()> {
    folder.metadata().context(folder.display()).map(drop)
}

fn print_replaced(aside: Option<PathBuf>) -> Result<()> {
    match aside {
        Some(aside) => say!("the files that it replaced are in {}", aside.display()),
        None => Ok(()),
    }
}

pub fn restore(folder: &Path, backup: &Path) -> Result<()> {
    let stopped = Stopped::lock(folder)?;
    let (folder, home) = &stopped.homes[0];
    let replaced = home.restore(backup)?;
    say!("restored {} into {}", backup.display(), folder.display())?;
    print_replaced(replaced)?;
    stopped.empty_all_but(0)?;
    say!(
        "blocks written since the backup stay until `sengi admin recover-orphans` or `delete-orphans`"
    )
}

/// Of several survivors it takes the one whose log goes furthest.
pub fn recover(folder: &Path) -> Result<()> {
    check_exists(folder)?;
    let stopped = Stopped::lock(folder)?;
    let mut ends = Vec::new();
    for (index, (_, home)) in stopped.homes.iter().enumerate() {
        match home.end_of_log() {
            Ok(Some(end)) => ends.push((end.last_entry.term, end.last_entry.index, index)),
            Ok(None) => {}
            Err(error) if stopped.homes.len() > 1 => {
                terminal::note(&format!("passing over {error}"))
            }
            Err(error) => return Err(error),
        }
    }
    let Some(&(_, _, survivor)) = ends.iter().max() else {
        fail!(
            NotFound,
            "no master in {} has a log; use `sengi admin restore`",
            folder.display()
        );
    };
    let (folder, home) = &stopped.homes[survivor];
    let replaced = home.recover()?;
    say!(
        "{} is the only master now, and others join it from empty folders",
        folder.display()
    )?;
    print_replaced(replaced)?;
    stopped.empty_all_but(survivor)?;
    say!(
        "changes that only the lost masters had are gone; their blocks stay until `sengi admin recover-orphans` or `delete-orphans`"
    )
}

pub fn roll_back(folder: &Path) -> Result<()> {
    check_exists(folder)?;
    let Some(layout) = Layout::find(folder)? else {
        if sengi_jobtracker::roll_back(folder)? || sengi_tasktracker::roll_back(folder)? {
            return say!("sengi 0.1.0 can start on {}", folder.display());
        }
        return roll_back_namenode(folder);
    };
    if layout.has_running_daemon() {
        fail!(
            Busy,
            "the cluster in {} is running; stop it first",
            folder.display()
        );
    }
    for member in layout.with_role(Role::NameNode) {
        roll_back_namenode(&layout.folder_of(member))?;
    }
    for member in layout.with_role(Role::JobTracker) {
        sengi_jobtracker::roll_back(&layout.folder_of(member))?;
    }
    for member in layout.with_role(Role::TaskTracker) {
        sengi_tasktracker::roll_back(&layout.folder_of(member))?;
    }
    Ok(())
}

fn roll_back_namenode(folder: &Path) -> Result<()> {
    let jobs = lock_home(folder)?.roll_back()?;
    if jobs > 0 {
        terminal::note(&format!(
            "{} may have to be submitted again",
            count(jobs, "unfinished job")
        ));
    }
    say!("sengi 0.1.0 can start on {}", folder.display())
}

/// A master whose folder is gone can join only through a majority of those that had one.
pub(super) fn check_majority(layout: &Layout) -> Result<()> {
    let mut members = 0;
    let mut lost = Vec::new();
    for member in layout.with_role(Role::NameNode) {
        let folder = layout.folder_of(member);
        if !member.is_joining {
            members += 1;
            if !folder.exists() || !inspect_home(&folder)?.has_namespace()? {
                lost.push(member.name.as_str());
            }
        }
    }
    if layout.masters() > 1 && !lost.is_empty() && 2 * lost.len() >= members {
        fail!(
            Damaged,
            "no majority of the masters is left, since the folders of {} are gone; put one back, or stop the cluster and \
             run `sengi admin masters recover` or `sengi admin restore` with --dir {}",
            lost.join(" and "),
            layout.folder.display()
        );
    }
    Ok(())
}
