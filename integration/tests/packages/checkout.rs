//! The manual's commands that are typed in a checkout.

use std::collections::BTreeSet;

use sengi_integration::manual::{blocks, in_checkout, inline_code};
use sengi_integration::{Run, data, repository};

use crate::RELEASE_BUILD;

#[test]
fn the_readmes_commands_run_a_job_and_a_cluster() {
    let _alone = RELEASE_BUILD.lock();
    let folder = tempfile::tempdir().unwrap();
    let follow = |script: &str| {
        in_checkout(script)
            .env("ROOT", folder.path())
            .env("CARGO_INSTALL_ROOT", folder.path())
            .ok()
    };
    let [job, _tests, session] = blocks("README.md", "sh").try_into().unwrap();
    follow(&job.replace(" out\n", r#" "$ROOT/out""#));
    let readme = std::fs::read(repository().join("README.md")).unwrap();
    let counts = std::fs::read(folder.path().join("out/part-r-00000")).unwrap();
    assert!(counts == data::word_counts(&readme));

    // This build is not a cold one, so only its flags are tried.
    follow(&inline_code("docs/performance.md", "cargo build"));

    let install = session.lines().next().unwrap();
    follow(install);
    follow(
        r#"scripts/start-cluster --dir "$ROOT/cluster" --port 0
        trap '"$ROOT/bin/sengi" cluster stop --dir "$ROOT/cluster"' EXIT
        eval "$("$ROOT/bin/sengi" cluster env --dir "$ROOT/cluster")"
        "$ROOT/bin/sengi" fs -put README.md"#,
    );
}

#[test]
fn an_example_runs_from_the_root() {
    let _alone = RELEASE_BUILD.lock();
    let folder = tempfile::tempdir().unwrap();
    let script = inline_code("docs/graphs.md", "cargo run")
        .replace("NAME", "wordcount")
        .replace("ARGS", r#"README.md "$OUT""#);
    in_checkout(&script)
        .env("OUT", folder.path().join("out"))
        .ok();
    let readme = std::fs::read(repository().join("README.md")).unwrap();
    let counts = std::fs::read(folder.path().join("out/part-r-00000")).unwrap();
    assert!(counts == data::word_counts(&readme));
}

#[test]
fn the_references_open() {
    for (page, item) in [
        ("docs/writing-jobs.md", "struct.Collection.html"),
        ("docs/rust-client.md", "struct.FileSystem.html"),
    ] {
        let script = inline_code(page, "cargo doc");
        let shown = in_checkout(&script).env("BROWSER", "cat").ok();
        assert!(shown.contains(item), "{script}");
    }
}

#[test]
fn what_is_generated_comes_out_as_it_is() {
    const PAGE: &str = "docs/contributing.md";
    // Without this, a wrong outcome would be recorded in the checkout as the right one.
    in_checkout("cargo test --workspace --lib --bins -- scenarios the_committed_messages").ok();

    let changes = || in_checkout("git diff -- '*/generated/*' '*/scenarios/*'").ok();
    let before = changes();
    in_checkout(&inline_code(PAGE, "cargo run -p")).ok();
    let recorded = in_checkout(&inline_code(PAGE, "UPDATE_GOLDENFILES")).ok();
    assert!(recorded.contains("test scenarios::"), "{recorded}");
    assert_eq!(changes(), before);
}

#[test]
fn the_public_api_is_printed_in_the_form_of_the_released_one() {
    let printed = in_checkout("scripts/check_public_api.py --print").ok();
    let present = BTreeSet::from_iter(printed.lines());
    let released = std::fs::read_to_string(repository().join("integration/api/released.txt"));
    for item in released.unwrap().lines() {
        assert!(present.contains(item), "{item}");
    }
}
