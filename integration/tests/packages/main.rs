//! sengi as it is installed, outside the checkout. This suite needs root, `dpkg-dev` and `systemd-analyze`.

use std::process::Command;

use sengi_integration::manual::{blocks, publish_source};
use sengi_integration::peers::peer;
use sengi_integration::{Run, cargo, data, outside_cargo, repository};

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
    dpkg --path-include '*' -i "$PACKAGE"
    systemd-analyze verify --man=no /lib/systemd/system/sengi-*.service
    id sengi && /usr/lib/sengi/hadoop/bin/hadoop version
    ls /usr/share/man/man1/sengi.1.gz && bash -c '. /usr/share/bash-completion/completions/sengi'"#;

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
    Command::new(folder.path().join("bin/pip"))
        .args([
            "install",
            "pytest",
            "hdfs==2.7.3",
            "hdfs-native==0.14.7",
            source,
        ])
        .env("CARGO_TARGET_DIR", repository().join("target/installed"))
        .ok();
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
fn cargo_installs_from_a_git_url() {
    let folder = tempfile::tempdir().unwrap();
    let url = publish_source(&folder.path().join("source"));
    let mut install = cargo();
    install
        .args(["install", "--locked", "--git", &url, "sengi", "--root"])
        .arg(folder.path());
    install
        .arg("--target-dir")
        .arg(repository().join("target/installed"))
        .ok();
    run_jobs(
        Command::new("sh").env("ROOT", folder.path()),
        "PATH=$ROOT/bin:$PATH",
    );
}

/// These share one test because they share the checkout's release build.
#[test]
fn the_readmes_commands_and_the_debian_package_run_jobs() {
    let folder = tempfile::tempdir().unwrap();
    let in_checkout = |script: &str| {
        outside_cargo("sh")
            .args(["-ec", script])
            .env("ROOT", folder.path())
            .env("CARGO_INSTALL_ROOT", folder.path())
            .current_dir(repository())
            .ok()
    };
    let [job, _tests, session] = blocks("README.md", "sh").try_into().unwrap();
    in_checkout(&job.replace(" out\n", r#" "$ROOT/out""#));
    let readme = std::fs::read(repository().join("README.md")).unwrap();
    let counts = std::fs::read(folder.path().join("out/part-r-00000")).unwrap();
    assert!(counts == data::word_counts(&readme));

    let install = session.lines().next().unwrap();
    in_checkout(install);
    in_checkout(
        r#"scripts/start-cluster --dir "$ROOT/cluster" --port 0
        trap '"$ROOT/bin/sengi" cluster stop --dir "$ROOT/cluster"' EXIT
        eval "$("$ROOT/bin/sengi" cluster env --dir "$ROOT/cluster")"
        "$ROOT/bin/sengi" fs -put README.md"#,
    );

    let package = in_checkout(r#"scripts/make-deb "$ROOT""#);
    run_jobs(
        Command::new("unshare")
            .args(["--mount", "sh"])
            .env("PACKAGE", package.trim()),
        INSTALL_DEB,
    );
}
