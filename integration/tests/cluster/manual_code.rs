//! The manual's whole examples in Rust, word for word, and the check that they are.

use std::io::Write;

use sengi_client::{AsyncFileSystem, FileSystem, Settings};
use sengi_integration::Cluster;
use sengi_integration::manual::blocks;
use sengi_mapreduce::{Collection, Driver, Result};

#[test]
fn the_page_on_the_client_can_be_followed() -> Result<()> {
    let cluster = Cluster::start("--nodes 1");
    let fs = FileSystem::connect(&cluster.address, &Settings::default())?;
    let mut file = fs.create("/tmp/greeting")?;
    file.write_all(b"hello\n")?;
    file.close()?;
    assert_eq!(fs.open("/tmp/greeting")?.read_at(1, 4)?, b"ello");

    tokio::runtime::Runtime::new()?.block_on(async {
        let fs = AsyncFileSystem::connect(&cluster.address, &Settings::default()).await?;
        let mut copy = fs.create("/tmp/copy").await?;
        tokio::io::copy(&mut fs.open("/tmp/greeting").await?, &mut copy).await?;
        copy.close().await?;
        fs.call(|fs| fs.rename("/tmp/copy", "/tmp/kept")).await?;
        Result::<()>::Ok(())
    })?;
    assert_eq!(fs.read("/tmp/kept")?, b"hello\n");
    Ok(())
}

#[test]
fn doubles() -> Result<()> {
    let mut driver = Driver::local(&Settings::default())?;
    assert_eq!(
        Collection::of([1, 2]).map(|n| n * 2).collect(&mut driver)?,
        [2, 4]
    );
    Ok(())
}

#[test]
fn the_examples_here_are_the_manuals() {
    let without_spaces = |text: &str| text.split_whitespace().collect::<String>();
    let here = without_spaces(include_str!("manual_code.rs"));
    let mut examples = blocks("docs/writing-jobs.md", "rust");
    examples.retain(|example| example.starts_with("#[test]"));
    examples.extend(blocks("docs/rust-client.md", "rust"));
    assert_eq!(examples.len(), 3);
    for example in examples {
        let example = example.replace("\"127.0.0.1:8020\"", "&cluster.address");
        assert!(here.contains(&without_spaces(&example)), "{example}");
    }
}
