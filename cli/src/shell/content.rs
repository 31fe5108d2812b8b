//! Commands that print what files hold.

use std::io::{BufRead, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use sengi_base::{Context, Result};
use sengi_dfs::{Internals, pour};
use sengi_engine::Codec;

use super::item::Item;
use super::options::Arguments;
use super::{Outcome, Shell};

const EXCERPT: u64 = 1024;
const FOLLOW_INTERVAL_MS: u64 = 1000;

fn open(item: &Item) -> Result<sengi_client::Reader> {
    item.require_file().and_then(|()| item.fs.open(item.path()))
}

/// Writes past the line buffer of the standard library's stdout.
fn print(shell: &mut Shell, reader: &mut dyn BufRead) -> Result<u64> {
    shell.out.flush()?;
    let mut raw =
        std::fs::File::from(std::os::fd::AsFd::as_fd(shell.out.get_ref()).try_clone_to_owned()?);
    pour(reader, &mut raw, |_| {})
}

pub fn cat(shell: &mut Shell, arguments: Arguments) -> Outcome {
    Ok(shell.for_each(&arguments.operands, false, |shell, item| {
        print(shell, &mut open(item)?).map(drop)
    })?)
}

pub fn text(shell: &mut Shell, arguments: Arguments) -> Outcome {
    Ok(shell.for_each(&arguments.operands, false, |shell, item| {
        let mut reader = open(item)?;
        Codec::refuse_java_formats(reader.fill_buf()?).context(&item.shown)?;
        let is_gzip = reader.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        match Codec::of_file(item.path()).or(is_gzip.then_some(Codec::Gzip)) {
            Some(codec) => print(shell, &mut codec.decode(reader)?)
                .context(&item.shown)
                .map(drop),
            None => print(shell, &mut reader).map(drop),
        }
    })?)
}

pub fn head(shell: &mut Shell, arguments: Arguments) -> Outcome {
    Ok(shell.for_each(&arguments.operands, false, |shell, item| {
        let mut reader = open(item)?;
        reader.expect_end(EXCERPT);
        print(shell, &mut reader.take(EXCERPT)).map(drop)
    })?)
}

pub fn tail(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let interval = Duration::from_millis(arguments.number("s")?.unwrap_or(FOLLOW_INTERVAL_MS));
    Ok(shell.for_each(&arguments.operands, false, |shell, item| {
        let mut reader = open(item)?;
        let mut position = reader.length().saturating_sub(EXCERPT);
        loop {
            position = reader.seek(SeekFrom::Start(position.min(reader.length())))?
                + print(shell, &mut reader)?;
            if !arguments.has("f") {
                return Ok(());
            }
            std::thread::sleep(interval);
            reader = open(item)?;
        }
    })?)
}

pub fn checksum(shell: &mut Shell, arguments: Arguments) -> Outcome {
    Ok(shell.for_each(&arguments.operands, false, |shell, item| {
        item.require_file()?;
        let checksum = item
            .fs
            .cluster()
            .ok()
            .map(|cluster| cluster.checksum(item.path()))
            .transpose()?;
        let checksum = checksum.map_or("NONE\t".to_owned(), |it| {
            format!("{}\t{}", it.algorithm, hex::encode(it.bytes))
        });
        let block_size = if arguments.has("v") {
            format!("\tBlockSize={}", item.status.block_size)
        } else {
            String::new()
        };
        shell.say(format_args!("{}\t{checksum}{block_size}", item.shown))
    })?)
}
