//! Following the manual as a reader would.

use std::path::Path;
use std::process::Command;

use crate::{Run, repository};

/// The code blocks of one language on a page.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

/// Makes a git repository of the source as it is now, and returns its URL. The same source gives the same commit.
pub fn publish_source(folder: &Path) -> String {
    let script = r#"
        git init -q "$0"
        git ls-files -zco --exclude-standard | tar c --null --ignore-failed-read -T - | tar x -C "$0"
        cd "$0" && git add . && git -c user.name=test -c user.email=test@localhost commit -qm source"#;
    let dates =
        ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2026-01-01T00:00:00Z"));
    Command::new("sh")
        .args(["-ec", script])
        .arg(folder)
        .envs(dates)
        .current_dir(repository())
        .ok();
    format!("file://{}", folder.display())
}
