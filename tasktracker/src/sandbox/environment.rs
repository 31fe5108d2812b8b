//! What a task in secure mode sees of the TaskTracker's environment, which may hold secrets.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::account::is_open_to_all;
use super::launcher::PRIVATE_FOLDERS;

/// With them go the locale's, which start with `LC_`.
const USUAL_VARIABLES: [&str; 9] = [
    "PATH",
    "LANG",
    "TZ",
    "JAVA_HOME",
    "HADOOP_HOME",
    "HADOOP_CONF_DIR",
    "SENGI_HADOOP_CLASSPATH",
    "SENGI_LOG",
    "RUST_BACKTRACE",
];

pub type Variables = Vec<(OsString, OsString)>;

pub fn for_tasks(further_names: &[String]) -> Variables {
    let mut variables = Vec::new();
    for (name, value) in env::vars_os() {
        let text = name.to_string_lossy();
        if USUAL_VARIABLES.contains(&&*text)
            || text.starts_with("LC_")
            || further_names.iter().any(|it| *it == text)
        {
            variables.push((name, value));
        }
    }
    variables
}

/// What tasks need, and a private `/tmp` would hide: the TaskTracker's folder, this program, and the paths
/// that their variables name.
pub fn paths_to_keep(own_folder: &Path, variables: &Variables) -> Vec<PathBuf> {
    let mut named = Vec::from_iter(env::current_exe());
    for (_, value) in variables {
        for mut path in env::split_paths(value) {
            // Java's class paths have these.
            if path.ends_with("*") {
                path.pop();
            }
            named.push(path);
        }
    }
    let mut kept = vec![own_folder.to_owned()];
    for path in named {
        // A mount must not open what the folders above it keep closed.
        if let Ok(real) = path.canonicalize()
            && real.parent().is_some_and(is_open_to_all)
            && !PRIVATE_FOLDERS
                .iter()
                .any(|folder| Path::new(folder).starts_with(&real))
        {
            kept.extend([path, real]);
        }
    }
    kept.retain(|path| {
        PRIVATE_FOLDERS
            .iter()
            .any(|folder| path.starts_with(folder))
    });
    kept.sort();
    kept.dedup_by(|inner, outer| inner.starts_with(outer));
    kept
}
