//! Building the release from the repository's history, optimised if the caller is.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{Run, cargo, program, repository};

/// sengi 0.1.0.
const COMMIT: &str = "eb5d41c";

pub struct Release {
    pub sengi: PathBuf,
    /// The example, as a job program that was compiled against the release.
    pub wordcount: PathBuf,
}

pub static RELEASE: LazyLock<Release> = LazyLock::new(build);

fn build() -> Release {
    let folder = program("../tmp").join(format!("release-{COMMIT}"));
    let (profile, output) = if cfg!(debug_assertions) {
        ("dev", "debug")
    } else {
        ("release", "release")
    };
    let target = folder.join("target");
    let release = Release {
        sengi: target.join(output).join("sengi"),
        wordcount: target.join(output).join("examples/wordcount"),
    };
    // A commit never changes, so what has been built from it once will do for ever.
    let is_built = folder.join(format!("built-{output}"));
    if is_built.exists() {
        return release;
    }

    let source = folder.join("source");
    let archive = folder.join("source.tar");
    std::fs::create_dir_all(&source).unwrap();
    Command::new("git")
        .args(["archive", COMMIT, "--output"])
        .arg(&archive)
        .current_dir(repository())
        .ok();
    Command::new("tar")
        .args(["--extract", "--touch", "--file"])
        .arg(&archive)
        .current_dir(&source)
        .ok();

    let mut cargo = cargo();
    cargo.args([
        "build",
        "--locked",
        "--profile",
        profile,
        "--workspace",
        "--bin",
        "sengi",
        "--example",
        "wordcount",
        "--target-dir",
    ]);
    cargo.arg(&target).current_dir(&source).ok();
    std::fs::write(is_built, "").unwrap();
    release
}
