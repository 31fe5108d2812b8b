//! The start of a file: as text, as a table, or only what kind of file it is.
//!
//! A table is decoded by another process, with limits on its memory and time. A user's file can claim
//! any size, and must not be able to stop the NameNode.

use std::fmt;
use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use maud::{Markup, html};
use rustix::process::{Pid, Resource, Rlimit};
use sengi_base::text::{abridge, byte_size};
use sengi_base::{Error, Result, fail};
use sengi_dfs::{FileStatus, by_inode};
use sengi_engine::{AVRO, PARQUET, SEQUENCE_FILE, format_of};
use sengi_net::rpc::block_on;
use sengi_net::security::{AUTHORITY_VARIABLE, TOKEN_VARIABLE};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::layout;
use super::visit::Visit;

const TEXT_SIZE: u64 = 16 << 10;
const ROWS: usize = 50;
const COLUMNS: usize = 100;
const CELL_LENGTH: usize = 200;
/// The most bytes of JSON that are taken for all rows together.
const ROWS_SIZE: u64 = 4 << 20;
const MESSAGE_SIZE: u64 = 1000;
const DECODERS: usize = 4;
/// A decoder that waits for a DataNode uses no processor time.
const DECODER_TIME: Duration = Duration::from_secs(15);
const TOO_COSTLY: &str =
    "it takes too much memory or time to show here; `sengi fs -text` prints it";
const DECODER_LIMITS: [(Resource, u64); 2] = [(Resource::Data, 1 << 30), (Resource::Cpu, 5)];

/// Gives `sengi fs -text` for a cluster's addresses and a path.
pub type TextCommand = fn(&str, &str) -> Command;

pub struct Previews {
    text_command: TextCommand,
    decoders: Semaphore,
}

impl Previews {
    pub fn new(text_command: TextCommand) -> Self {
        Self {
            text_command,
            decoders: Semaphore::new(DECODERS),
        }
    }
}

pub fn draw(visit: &Visit, file: &FileStatus) -> Result<Markup> {
    let mut reader = visit.fs.open(&file.path)?;
    let mut start = Vec::new();
    reader.expect_end(TEXT_SIZE);
    reader.take(TEXT_SIZE).read_to_end(&mut start)?;
    let markup = match format_of(&visit.fs, &file.path, &start)? {
        Some(format @ (PARQUET | AVRO)) => html! {
            p { "It is " (format) "." }
            @let mut rows = Vec::new();
            @let outcome = read_rows(visit, file, &mut rows);
            @if outcome.is_ok() || !rows.is_empty() { (table(&rows)) }
            @if let Err(error) = outcome { p.alert { (error.to_string().replace(&by_inode(file.id), &file.path)) } }
        },
        Some(SEQUENCE_FILE) => {
            html! { p { "It is a SequenceFile. " code { "sengi fs -text" } " prints it." } }
        }
        Some(format) => html! { p { "It is " (format) "." } },
        None => match binary_kind(&start) {
            Some(kind) => html! { p { "It is " (kind) "." } },
            None if start.is_empty() => html! { p.quiet { "It is empty." } },
            None => html! {
                @if file.length > TEXT_SIZE { p.quiet { "Its first " (byte_size(TEXT_SIZE)) ":" } }
                // A browser drops a line break that follows the tag.
                pre { "\n" (String::from_utf8_lossy(&start)) }
            },
        },
    };
    Ok(markup)
}

/// Some formats start with plain letters, so their marks count only in what cannot be text.
fn binary_kind(start: &[u8]) -> Option<String> {
    let has_nul = start.contains(&0);
    let is_utf8 = !str::from_utf8(start).is_err_and(|error| error.error_len().is_some());
    if is_utf8 && !has_nul {
        return None;
    }
    if matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) && has_nul {
        return Some("text in UTF-16".to_owned());
    }
    match infer::get(start) {
        Some(kind) => Some(format!("a binary file of the type {}", kind.mime_type())),
        None => has_nul.then(|| "a binary file of no known type".to_owned()),
    }
}

/// Each column's name, and its value in JSON.
type Row = Vec<(String, Box<RawValue>)>;

/// A map would lose the order of the columns.
struct RowVisitor;

impl<'de> Visitor<'de> for RowVisitor {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Row, A::Error> {
        let mut row = Row::new();
        while let Some(field) = fields.next_entry()? {
            row.push(field);
        }
        Ok(row)
    }
}

fn parse_row(line: &str) -> Result<Row> {
    if let Ok(row) = serde_json::Deserializer::from_str(line).deserialize_map(RowVisitor) {
        return Ok(row);
    }
    // An Avro file need not hold records.
    let value = serde_json::from_str(line).map_err(Error::other)?;
    Ok(vec![("value".to_owned(), value)])
}

/// It has the visitor's rights, and none of the daemon's variables.
fn decoder(visit: &Visit, file: &FileStatus) -> Command {
    let namenode = visit.cluster.namenode();
    // An inode's number has no character that the shell's commands take for a pattern.
    let mut command =
        (visit.console.previews.text_command)(&namenode.addresses().join(","), &by_inode(file.id));
    command.env_clear().env("HADOOP_USER_NAME", namenode.user());
    if let Some(trust) = namenode.credentials().trust()
        && let Some(token) = namenode.token()
    {
        command
            .env(AUTHORITY_VARIABLE, &trust.file)
            .env(TOKEN_VARIABLE, token.reveal());
    }
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// The decoder is killed when this is dropped.
async fn run_decoder(command: Command, rows: &mut Vec<Row>) -> Result<()> {
    let mut child = tokio::process::Command::from(command)
        .kill_on_drop(true)
        .spawn()?;
    let id = child
        .id()
        .and_then(|id| Pid::from_raw(id as i32))
        .expect("it has not been waited for");
    for (resource, most) in DECODER_LIMITS {
        let limit = Rlimit {
            current: Some(most),
            maximum: Some(most),
        };
        // It may have ended already, or have a lower limit.
        let _ = rustix::process::prlimit(Some(id), resource, limit);
    }
    // This closes the pipe at the limit, so that a longer message cannot block the decoder.
    let mut errors = child.stderr.take().expect("it is piped").take(MESSAGE_SIZE);
    let message = tokio::spawn(async move {
        let mut message = Vec::new();
        errors.read_to_end(&mut message).await.map(|_| message)
    });
    let output = child.stdout.take().expect("it is piped");
    let mut output = BufReader::new(output).take(ROWS_SIZE);
    let mut line = Vec::new();
    while output.read_until(b'\n', &mut line).await? > 0 && line.ends_with(b"\n") {
        rows.push(parse_row(&String::from_utf8_lossy(&line))?);
        if rows.len() == ROWS {
            return Ok(());
        }
        line.clear();
    }
    if output.limit() == 0 {
        fail!(
            Other,
            "its rows are too large to show in full; `sengi fs -text` prints them"
        );
    }
    match child.wait().await?.code() {
        Some(0) => Ok(()),
        Some(_) => {
            let message = message.await.map_err(Error::other)??;
            Err(Error::other(String::from_utf8_lossy(&message).trim()))
        }
        None => Err(Error::other(TOO_COSTLY)),
    }
}

/// The rows before an error are kept.
fn read_rows(visit: &Visit, file: &FileStatus, rows: &mut Vec<Row>) -> Result<()> {
    let Ok(_turn) = visit.console.previews.decoders.try_acquire() else {
        fail!(Busy, "too many tables are being read; load the page again");
    };
    let decoding = run_decoder(decoder(visit, file), rows);
    // The timer has to be made within the runtime.
    let outcome = block_on(async { timeout(DECODER_TIME, decoding).await });
    outcome.map_err(|_| Error::other(TOO_COSTLY))?
}

fn cell(value: &RawValue) -> Markup {
    let json = value.get();
    html! {
        @match serde_json::from_str::<String>(json) {
            Ok(text) => td { (layout::name(&abridge(&text, CELL_LENGTH))) },
            Err(_) if json == "null" => td.quiet { "null" },
            Err(_) => td { (layout::name(&abridge(json, CELL_LENGTH))) },
        }
    }
}

fn table(rows: &[Row]) -> Markup {
    let mut columns: Vec<&String> = Vec::new();
    for (name, _) in rows.iter().flatten() {
        if columns.len() < COLUMNS && !columns.contains(&name) {
            columns.push(name);
        }
    }
    let table = html! {
        table {
            tr { @for column in &columns { th { (layout::name(&abridge(column, CELL_LENGTH))) } } }
            @for row in rows {
                tr {
                    @for &column in &columns {
                        @match row.iter().find(|(name, _)| name == column) {
                            Some((_, value)) => (cell(value)),
                            None => td {},
                        }
                    }
                }
            }
        }
    };
    html! {
        @if rows.is_empty() { p.quiet { "It has no rows." } } @else { (layout::wide("Rows", table)) }
        @if rows.len() == ROWS { p.quiet { "At most its first " (ROWS) " rows are shown." } }
        @if columns.len() == COLUMNS { p.quiet { "At most its first " (COLUMNS) " columns are shown." } }
    }
}
