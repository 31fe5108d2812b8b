//! Files as HTTP bodies. They move a piece at a time, and no thread waits for a slow client.

use std::io::{BufRead, Seek, SeekFrom, Write};

use axum::body::{Body, BodyDataStream};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sengi_client::{FileSystem, Reader, Writer};
use sengi_common::{Error, Result, fail};

use crate::threads::unblock;

const SILENCE_LIMIT: std::time::Duration = std::time::Duration::from_secs(60);
const PIECE_SIZE: usize = 256 << 10;

/// The first piece is read before the status goes out, since some clients take any body for the file. A later
/// failure cuts the connection.
pub async fn download(fs: FileSystem, path: String, offset: u64, length: Option<u64>) -> Result<Response> {
    let (reader, length) = unblock(move || {
        let mut reader = fs.open(&path)?;
        let Some(rest) = reader.length().checked_sub(offset) else {
            fail!(Other, "Offset={offset} is past the end of {path}, which has {} bytes", reader.length());
        };
        let length = rest.min(length.unwrap_or(rest));
        reader.seek(SeekFrom::Start(offset))?;
        reader.expect_end(offset + length);
        if length > 0 {
            reader.fill_buf()?;
        }
        Ok((reader, length))
    })
    .await?;
    let pieces = stream::try_unfold((reader, length), |(reader, left)| unblock(move || next_piece(reader, left)));
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, length.to_string()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
    ];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

fn next_piece(mut reader: Reader, left: u64) -> Result<Option<(Bytes, (Reader, u64))>> {
    if left == 0 {
        return Ok(None);
    }
    let buffered = reader.fill_buf()?;
    let piece = Bytes::copy_from_slice(&buffered[..(buffered.len() as u64).min(left) as usize]);
    if piece.is_empty() {
        fail!(Other, "the file ended early");
    }
    reader.consume(piece.len());
    let left = left - piece.len() as u64;
    Ok(Some((piece, (reader, left))))
}

pub struct Upload(BodyDataStream);

impl Upload {
    pub fn new(body: Body) -> Self {
        Self(body.into_data_stream())
    }

    /// Empty at the end.
    async fn next_piece(&mut self) -> Result<Vec<u8>> {
        let mut piece = Vec::new();
        while piece.len() < PIECE_SIZE {
            let next = tokio::time::timeout(SILENCE_LIMIT, self.0.next())
                .await
                .map_err(|_| Error::other("the upload has stalled"))?;
            let Some(bytes) = next.transpose().map_err(Error::other)? else { break };
            piece.extend_from_slice(&bytes);
        }
        Ok(piece)
    }

    /// Writes the whole body and closes the file. This must not be cancelled, since dropping a writer blocks.
    pub async fn store(&mut self, mut writer: Writer) -> Result<()> {
        loop {
            match self.next_piece().await {
                Ok(piece) if !piece.is_empty() => {
                    writer = unblock(move || Ok(writer.write_all(&piece).map(|()| writer)?)).await?
                }
                ending => return unblock(move || ending.and_then(|_| writer.close())).await,
            }
        }
    }

    /// Most clients read no answer before they have sent everything.
    pub async fn discard(mut self) {
        while self.next_piece().await.is_ok_and(|piece| !piece.is_empty()) {}
    }
}
