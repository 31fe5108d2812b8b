//! Following the manual as a reader would.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Run, outside_cargo, own_loopback_address, program, repository};

/// The home folder of somebody who types the manual's commands, and starts a cluster there.
pub struct Home {
    folder: TempDir,
    host: String,
}

impl Home {
    pub fn make() -> Self {
        let folder = TempDir::new().unwrap();
        std::os::unix::fs::symlink(program("sengi-under-test"), folder.path().join("sengi"))
            .unwrap();
        Self {
            folder,
            host: own_loopback_address(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The one change to the script is that a new cluster gets an address of its own.
    pub fn follow(&self, script: &str) -> Command {
        let mut script = script.to_owned();
        if !self.path(".sengi").exists() {
            let start = format!("sengi cluster start --bind {}", self.host);
            script = script.replacen("sengi cluster start", &start, 1);
        }
        let prelude =
            "PATH=$PWD:$PATH; unset HADOOP_USER_NAME HADOOP_CONF_DIR SENGI_CLUSTER SENGI_MASTERS";
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("{prelude}\n{script}")])
            .env("HOME", self.folder.path())
            .current_dir(&self.folder);
        command
    }

    /// The same, after `eval "$(sengi cluster env)"`.
    pub fn go_on(&self, script: &str) -> Command {
        self.follow(&format!("eval \"$(sengi cluster env)\"\n{script}"))
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.follow("sengi cluster stop").outcome();
    }
}

/// A script that is typed at the root of the checkout, and may build.
pub fn in_checkout(script: &str) -> Command {
    let mut command = outside_cargo("sh");
    command.args(["-ec", script]).current_dir(repository());
    command
}

/// The code blocks of one language on a page.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

/// The first code within a page's text that starts with these words.
pub fn inline_code(page: &str, start: &str) -> String {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    let Some((_, after_start)) = text.split_once(&format!("`{start}")) else {
        panic!("{page} has no `{start}`");
    };
    let (rest, _) = after_start.split_once('`').unwrap();
    format!("{start}{rest}")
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
