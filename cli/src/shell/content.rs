//! Commands that print what files hold.

use std::io::{BufRead, Read, Seek, SeekFrom};
use std::time::Duration;

use sengi_base::{Context, Result};
use sengi_client::Reader;
use sengi_dfs::Internals;
use sengi_engine::{Codec, print_table};

use super::context::{Depth, Shell};
use super::item::Item;
use super::options::Arguments;
use super::outcome::Outcome;

const EXCERPT: u64 = 1024;
const FOLLOW_INTERVAL_MS: u64 = 1000;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

fn open(item: &Item) -> Result<Reader> {
    item.require_file()?;
    item.fs.open(item.path())
}

pub fn cat(shell: &mut Shell, arguments: Arguments) -> Outcome {
    shell.visit(&arguments.operands, Depth::Named, |shell, item| {
        shell.print_bytes(&mut open(item)?)?;
        Ok(())
    })?;
    Ok(())
}

pub fn text(shell: &mut Shell, arguments: Arguments) -> Outcome {
    shell.visit(&arguments.operands, Depth::Named, |shell, item| {
        let mut print = |mut lines: &[u8]| shell.print_bytes(&mut lines).map(drop);
        let unprinted = print_table(&item.fs, item.path(), open(item)?, &mut print);
        let Some(mut reader) = unprinted.context(&item.shown)? else {
            return Ok(());
        };
        let is_gzip = reader.fill_buf()?.starts_with(&GZIP_MAGIC);
        let mut codec = Codec::of_file(item.path());
        if codec.is_none() && is_gzip {
            codec = Some(Codec::Gzip);
        }
        match codec {
            Some(codec) => shell
                .print_bytes(&mut codec.decode(reader)?)
                .context(&item.shown)?,
            None => shell.print_bytes(&mut reader)?,
        };
        Ok(())
    })?;
    Ok(())
}

pub fn head(shell: &mut Shell, arguments: Arguments) -> Outcome {
    shell.visit(&arguments.operands, Depth::Named, |shell, item| {
        let mut reader = open(item)?;
        reader.expect_end(EXCERPT);
        shell.print_bytes(&mut reader.take(EXCERPT))?;
        Ok(())
    })?;
    Ok(())
}

pub fn tail(shell: &mut Shell, arguments: Arguments) -> Outcome {
    let interval = Duration::from_millis(arguments.number("s")?.unwrap_or(FOLLOW_INTERVAL_MS));
    shell.visit(&arguments.operands, Depth::Named, |shell, item| {
        let mut reader = open(item)?;
        let mut position = reader.length().saturating_sub(EXCERPT);
        loop {
            // The file may have been truncated since the last round.
            position = reader.seek(SeekFrom::Start(position.min(reader.length())))?;
            position += shell.print_bytes(&mut reader)?;
            if !arguments.has("f") {
                return Ok(());
            }
            std::thread::sleep(interval);
            reader = open(item)?;
        }
    })?;
    Ok(())
}

pub fn checksum(shell: &mut Shell, arguments: Arguments) -> Outcome {
    shell.visit(&arguments.operands, Depth::Named, |shell, item| {
        item.require_file()?;
        let checksum = match item.fs.checksum(item.path())? {
            Some(checksum) => format!("{}\t{}", checksum.algorithm, hex::encode(checksum.bytes)),
            None => "NONE\t".to_owned(),
        };
        let block_size = if arguments.has("v") {
            format!("\tBlockSize={}", item.status.block_size)
        } else {
            String::new()
        };
        shell.say(format_args!("{}\t{checksum}{block_size}", item.shown))
    })?;
    Ok(())
}
