//! `OPEN`, with HTTP's ranges and validators, so that a file can be read by its URL alone.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_range_header::parse_range_header;
use sengi_base::{Error, Result};
use sengi_dfs::by_inode;
use sengi_proto::fs;
use sengi_server::hadoop::wanting_a_file;

use super::operation::Operation;
use crate::bodies;
use crate::threads::unblock;

/// The first day of the year 9999, after which HTTP has no dates.
const LATEST_DATE_MS: u64 = 253_370_764_800_000;

/// Which of the bytes that `offset` and `length` select a `Range` header asks for.
enum Wanted {
    All,
    Part(Range<u64>),
    Unsatisfiable,
}

/// All that can be refused is refused before a redirect, since some clients take whatever comes
/// after one for the file.
pub async fn open(operation: &Operation) -> Result<Response> {
    let offset = operation.parameters.number("offset")?.unwrap_or(0);
    let length = operation.parameters.number("length")?.unwrap_or(u64::MAX);
    let file = look_up(operation).await.map_err(wanting_a_file)?;
    let rest = bodies::length_after(offset, &operation.path, file.length)?;
    if operation.wants_redirect()? {
        return operation.redirect();
    }

    let size = rest.min(length);
    let tag = format!("\"{}-{}-{}\"", file.id.0, file.modified_ms, file.length);
    let modified = UNIX_EPOCH + Duration::from_millis(file.modified_ms.min(LATEST_DATE_MS));
    let date = httpdate::fmt_http_date(modified);
    let mut headers = HeaderMap::new();
    add(&mut headers, header::ACCEPT_RANGES, "bytes")?;
    add(&mut headers, header::ETAG, &tag)?;
    add(&mut headers, header::LAST_MODIFIED, &date)?;

    let is_same_version = operation
        .header("if-range")
        .is_none_or(|known| known == tag || known == date);
    let wanted = match operation.header("range") {
        Some(range) if is_same_version => parse_range(range, size),
        _ => Wanted::All,
    };
    let (status, part) = match wanted {
        Wanted::All => (StatusCode::OK, 0..size),
        Wanted::Part(part) => {
            add(
                &mut headers,
                header::CONTENT_RANGE,
                &format!("bytes {}-{}/{size}", part.start, part.end - 1),
            )?;
            (StatusCode::PARTIAL_CONTENT, part)
        }
        Wanted::Unsatisfiable => {
            add(
                &mut headers,
                header::CONTENT_RANGE,
                &format!("bytes */{size}"),
            )?;
            return Ok((StatusCode::RANGE_NOT_SATISFIABLE, headers).into_response());
        }
    };
    let length = part.end - part.start;
    if operation.head.method == Method::HEAD {
        return Ok((status, headers, bodies::download_headers(length)).into_response());
    }
    // By its inode, so that the bytes are those of the file that the headers describe.
    let path = by_inode(file.id.0);
    let download = bodies::download(
        &operation.head,
        operation.fs(),
        path.clone(),
        offset + part.start,
        Some(length),
        operation.silence_limit,
    );
    let by_name = |error: Error| error.reworded(|message| message.replace(&path, &operation.path));
    Ok((status, headers, download.await.map_err(by_name)?).into_response())
}

/// The file, if the caller may read it, with as many bytes as a reader would get.
pub async fn look_up(operation: &Operation) -> Result<fs::Entry> {
    let request = fs::LocateRequest {
        path: operation.path.clone(),
        ..Default::default()
    };
    let mut file = operation.ask(request).await?;
    if file.is_open {
        let fs = operation.fs();
        let path = operation.path.clone();
        file.length = unblock(move || Ok(fs.open(&path)?.length())).await?;
    }
    Ok(file)
}

fn add(headers: &mut HeaderMap, name: HeaderName, value: &str) -> Result<()> {
    headers.insert(name, HeaderValue::from_str(value).map_err(Error::other)?);
    Ok(())
}

/// As HTTP allows, a header that is malformed or has several ranges counts as none.
fn parse_range(text: &str, size: u64) -> Wanted {
    let ranges = match parse_range_header(text) {
        Ok(ranges) if ranges.len() == 1 && size > 0 => ranges,
        _ => return Wanted::All,
    };
    match ranges.validate(size).as_deref() {
        Ok([range]) if *range.start() < size => Wanted::Part(*range.start()..range.end() + 1),
        _ => Wanted::Unsatisfiable,
    }
}
