//! The setup and cleanup tasks. Each can run twice, at once or in turn, and can be cut off at any step.
//!
//! They reach the output folder only by its inode, so they never touch another folder that has taken its name.

use sengi_base::settings::MARK_SUCCESS;
use sengi_base::{ErrorKind, Result, fail, parallel, tolerating};
use sengi_dfs::{CreateOptions, FileSystem};
use sengi_dfs::{join, parent};
use sengi_proto::jobs::{JobSpec, Winner};

use crate::Task;
use sengi_spec::{SUCCESS, Staging, TEMPORARY};

/// How many renames are under way at once, so that they share the NameNode's syncs.
const PARALLEL_MOVES: usize = 16;

/// Moves the staged output folder into place. Of two jobs with one output, only one can do that.
pub fn set_up(fs: &FileSystem, staging: &Staging, spec: &JobSpec) -> Result<()> {
    let moved = fs.rename(&staging.output(), &spec.output).or_else(|error| {
        if error.kind() != ErrorKind::NotFound || fs.find(&staging.output())?.is_none() {
            return Err(error);
        }
        fs.create_dir_all(parent(&spec.output))?;
        fs.rename(&staging.output(), &spec.output)
    });
    let Err(error) = moved else { return Ok(()) };
    match fs.find(&spec.output)? {
        Some(existing) if existing.id == spec.output_inode.0 => Ok(()),
        Some(_) => {
            fail!(
                AlreadyExists,
                "Output directory {} already exists; another job or user has made it",
                spec.output
            )
        }
        None => Err(error),
    }
}

pub fn publish(task: &Task, output: &str, winners: &[Winner]) -> Result<()> {
    let (fs, spec) = (task.fs(), task.spec());
    let temporary = join(output, TEMPORARY);
    // What is not found has been moved by an earlier cleanup, or else the count below comes out short.
    let moves = parallel::map(winners.to_vec(), PARALLEL_MOVES, |winner| {
        task.keep_alive();
        let files = tolerating(
            ErrorKind::NotFound,
            fs.list(&join(&temporary, &winner.attempt.to_string())),
        )?;
        files.iter().try_for_each(
            |file| match fs.rename(&file.path, &join(output, file.name())) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    fail!(
                        AlreadyExists,
                        "two tasks have written {}",
                        join(&spec.output, file.name())
                    )
                }
                moved => tolerating(ErrorKind::NotFound, moved),
            },
        )
    });
    moves.into_iter().collect::<Result<()>>()?;
    let entries = match fs.list(output) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fail!(NotFound, "{} was deleted while the job ran", spec.output)
        }
        entries => entries?,
    };
    let present = entries
        .iter()
        .filter(|entry| ![TEMPORARY, SUCCESS].contains(&entry.name()))
        .count();
    let expected: usize = winners
        .iter()
        .map(|winner| winner.output_files as usize)
        .sum();
    if present < expected {
        fail!(
            NotFound,
            "{} of the job's files were deleted from {} while it ran",
            expected - present,
            spec.output
        );
    }
    tolerating(ErrorKind::NotFound, fs.remove_all(&temporary))?;
    if task.setting(&MARK_SUCCESS) {
        let marker = fs.create_with(
            &join(output, SUCCESS),
            &CreateOptions::default().overwrite(true).parents(false),
        )?;
        // A twin of this task may have replaced the marker with its own.
        tolerating(ErrorKind::LeaseLost, marker.close())?;
    }
    Ok(())
}
