//! sengi as it is installed, outside the checkout. This suite needs root, `dpkg-dev`, `ip`, `runc`
//! and `mmdebstrap`.

mod checkout;
mod docker;
mod kubernetes;
mod machine;
mod systemd;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use sengi_integration::manual::{blocks, inline_code, publish_source};
use sengi_integration::peers::peer;
use sengi_integration::{Run, data, outside_cargo, repository};

/// Runs the README's job and an mrjob job with the `sengi` on `PATH`.
const JOBS: &str = r#"
    sengi run --mini-cluster wordcount README.md out
    sengi cluster start --dir cluster --port 0
    trap 'sengi cluster stop --dir cluster' EXIT
    eval "$(sengi cluster env --dir cluster)"
    "$PYTHON" mrjob_jobs.py Raw README.md -r hadoop --no-conf >sizes"#;

/// Installs over the system's folders in a view that only this shell has.
const INSTALL_DEB: &str = r#"
    mkdir layers && mount -t tmpfs none layers
    for top in etc usr var; do
        mkdir layers/$top layers/$top.work
        mount -t overlay none -o lowerdir=/$top,upperdir=layers/$top,workdir=layers/$top.work /$top
    done
    # The package would find the real machine's systemd there.
    mount -t tmpfs none /run
    dpkg --path-include '*' -i "$PACKAGE"
    id sengi
    /usr/lib/sengi/hadoop/bin/hadoop version
    ls /usr/share/man/man1/sengi.1.gz
    bash -c '. /usr/share/bash-completion/completions/sengi'"#;

// Tests that build in one folder take turns, since each build links the program anew. A lock that
// another test's failure has poisoned still holds, so none is unwrapped.
static RELEASE_BUILD: Mutex<()> = Mutex::new(());
static INSTALLERS_BUILD: Mutex<()> = Mutex::new(());

fn run_installer(command: &mut Command) {
    let _alone = INSTALLERS_BUILD.lock();
    command
        .env("CARGO_TARGET_DIR", repository().join("target/installed"))
        .ok();
}

fn make_deb(folder: &Path) -> PathBuf {
    let _alone = RELEASE_BUILD.lock();
    let printed = outside_cargo("scripts/make-deb")
        .arg(folder)
        .current_dir(repository())
        .ok();
    PathBuf::from(printed.trim())
}

fn run_jobs(shell: &mut Command, preparation: &str) {
    let home = tempfile::tempdir().unwrap();
    let readme = std::fs::read(repository().join("README.md")).unwrap();
    std::fs::write(home.path().join("README.md"), &readme).unwrap();
    std::fs::copy(
        repository().join("integration/tests/peers/mrjob_jobs.py"),
        home.path().join("mrjob_jobs.py"),
    )
    .unwrap();
    shell
        .args(["-ec", &format!("{preparation}{JOBS}")])
        .env("PYTHON", peer("python").get_program())
        .current_dir(&home)
        .ok();
    assert!(
        std::fs::read(home.path().join("out/part-r-00000")).unwrap() == data::word_counts(&readme)
    );
    assert_eq!(
        std::fs::read_to_string(home.path().join("sizes")).unwrap(),
        format!("\"REA\"\t{}\n", readme.len())
    );
}

/// Installs the package into a new environment, which then runs the jobs and a user's pytest tests.
fn try_python_package(source: &str) {
    let folder = tempfile::tempdir().unwrap();
    Command::new("python3")
        .args(["-m", "venv"])
        .arg(folder.path())
        .ok();
    // The clients get the versions that the peers have.
    let versions = folder.path().join("versions.txt");
    let of_the_peers = peer("python").args(["-m", "pip", "freeze"]).ok();
    std::fs::write(&versions, of_the_peers).unwrap();
    let pip = folder.path().join("bin/pip");
    run_installer(
        outside_cargo(pip.to_str().unwrap())
            .args(["install", "pytest", "hdfs", "hdfs-native", source])
            .arg("--constraint")
            .arg(versions)
            .current_dir(repository()),
    );
    let tests = repository().join("integration/tests/packages/test_installed.py");
    let example = blocks("docs/clients.md", "python").pop().unwrap();
    let example = format!("import hdfs, hdfs_native, sengi\n{example}");
    run_jobs(
        Command::new("sh")
            .env("ROOT", folder.path())
            .env("TESTS", tests)
            .env("EXAMPLE", example),
        r#"cp "$TESTS" .; printf %s "$EXAMPLE" >test_manual.py; "$ROOT/bin/pytest" -q; PATH=$ROOT/bin:$PATH"#,
    );
}

#[test]
fn the_wheel_runs_jobs_and_tests() {
    let folder = tempfile::tempdir().unwrap();
    Command::new(repository().join("scripts/make-wheel"))
        .arg(folder.path())
        .ok();
    let wheel = folder
        .path()
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let wheel = wheel.to_str().unwrap();
    assert!(wheel.contains("manylinux2014"), "{wheel}");
    try_python_package(wheel);
}

#[test]
fn pip_builds_from_a_git_url() {
    let folder = tempfile::tempdir().unwrap();
    let url = publish_source(&folder.path().join("source"));
    try_python_package(&format!("git+{url}"));
}

#[test]
fn pip_builds_the_checkout() {
    try_python_package(".");
}

#[test]
fn cargo_installs_from_a_git_url() {
    let folder = tempfile::tempdir().unwrap();
    let url = publish_source(&folder.path().join("source"));
    run_installer(
        outside_cargo("sh")
            .args(["-ec", &inline_code("docs/hosts.md", "cargo install")])
            .env("SENGI_GIT_URL", url)
            .env("CARGO_INSTALL_ROOT", folder.path()),
    );
    run_jobs(
        Command::new("sh").env("ROOT", folder.path()),
        "PATH=$ROOT/bin:$PATH",
    );
}

#[test]
fn the_debian_package_runs_jobs_where_there_is_no_systemd() {
    let folder = tempfile::tempdir().unwrap();
    run_jobs(
        Command::new("unshare")
            .args(["--mount", "sh"])
            .env("PACKAGE", make_deb(folder.path())),
        INSTALL_DEB,
    );
}
