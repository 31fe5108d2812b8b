//! The tutorial, from `cargo new` on. It is in this suite because it downloads and builds crates.

use sengi_integration::manual::{blocks, inline_code, publish_source};
use sengi_integration::{Cluster, Run, data, repository};

const PAGE: &str = "docs/writing-jobs.md";

#[test]
fn a_crate_of_ones_own_gives_the_same_locally_and_on_a_cluster() {
    let cluster = Cluster::start("");
    let text = data::text(1, 100_000);
    let commands = blocks(PAGE, "sh");
    let source = &blocks(PAGE, "rust")[0];
    assert_eq!(
        *source,
        std::fs::read_to_string(repository().join("examples/rust/counter.rs")).unwrap()
    );
    assert!(source.lines().count() <= 25);

    let url = publish_source(&cluster.local("published"));
    let target = repository().join("target/tutorial");
    let run = |script: &str| {
        cluster
            .script(script)
            .env("SENGI_GIT_URL", &url)
            .env("CARGO_TARGET_DIR", &target)
            .ok()
    };
    run(&commands[0]);
    std::fs::write(cluster.local("counter/src/main.rs"), source).unwrap();
    std::fs::write(cluster.local("counter/book.txt"), &text).unwrap();
    run(&format!("cd counter\n{}", commands[1]));
    assert!(
        std::fs::read(cluster.local("counter/counts/part-r-00000")).unwrap()
            == data::word_counts(&text)
    );
    assert!(cluster.parts("counts") == [data::word_counts(&text)]);

    let features = inline_code(PAGE, "cargo add sengi-mapreduce --features");
    let client = inline_code("docs/rust-client.md", "cargo add");
    let dependencies = run(&format!(
        "cd counter; {features}; {client}; cargo tree --depth 1 --format '{{lib}} {{f}}'"
    ));
    for expected in ["sengi_client", "csv", "parquet"] {
        assert!(dependencies.contains(expected), "{dependencies}");
    }
}
