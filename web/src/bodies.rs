//! Files as HTTP bodies. They move a piece at a time, and no thread waits for a slow client.
//!
//! The listener hangs up on a client that goes silent, which ends its transfer. Under HTTP/2 other
//! requests may keep the connection alive, so a transfer also keeps the silence limit itself.

use std::io::{BufRead, Seek, SeekFrom, Write};
use std::pin::pin;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::request::Parts;
use axum::http::{HeaderName, Version, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sengi_base::{Error, Result, fail};
use sengi_dfs::{FileSystem, Reader, Writer, check_room};
use sengi_server::connections::Place;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::load;
use crate::threads::unblock;

const PIECE_SIZE: usize = 256 << 10;

/// The first piece is read before the status goes out, since some clients take any body for the
/// file. A later failure cuts the connection.
pub async fn download(
    head: &Parts,
    fs: FileSystem,
    path: String,
    offset: u64,
    length: Option<u64>,
    silence_limit: Duration,
) -> Result<Response> {
    let place = load::begin_transfer(head).await?;
    let (reader, length) = unblock(move || open_range(&fs, &path, offset, length)).await?;
    let download = Download {
        reader,
        left: length,
        _place: place,
    };
    let pieces = stream::try_unfold(download, |download| unblock(move || download.next_piece()));

    let body = if head.version == Version::HTTP_2 {
        Body::from_stream(abandon_if_unread(pieces, silence_limit))
    } else {
        Body::from_stream(pieces)
    };
    Ok((download_headers(length), body).into_response())
}

pub fn download_headers(length: u64) -> [(HeaderName, String); 3] {
    [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, length.to_string()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
    ]
}

/// How much of a file comes after an offset. The refusal is in Hadoop's words.
pub fn length_after(offset: u64, path: &str, length: u64) -> Result<u64> {
    if offset > length {
        fail!(
            Other,
            "Offset={offset} is past the end of {path}, which has {length} bytes"
        );
    }
    Ok(length - offset)
}

/// A reader at `offset` that has read its first piece, and how many bytes are to come from it.
fn open_range(
    fs: &FileSystem,
    path: &str,
    offset: u64,
    length: Option<u64>,
) -> Result<(Reader, u64)> {
    let mut reader = fs.open(path)?;
    let rest = length_after(offset, path, reader.length())?;
    let length = rest.min(length.unwrap_or(rest));
    reader.seek(SeekFrom::Start(offset))?;
    reader.expect_end(offset + length);
    if length > 0 {
        reader.fill_buf()?;
    }
    Ok((reader, length))
}

/// A body that the client does not read is not polled, so it takes a task to notice the silence.
fn abandon_if_unread(
    pieces: impl Stream<Item = Result<Bytes>> + Send + 'static,
    silence_limit: Duration,
) -> impl Stream<Item = Result<Bytes>> {
    // It carries the end too, so that a download that was abandoned cannot pass for a whole one.
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut pieces = pin!(pieces);
        while let Ok(Ok(room)) = timeout(silence_limit, sender.reserve()).await {
            let next = pieces.next().await;
            let is_last = !matches!(next, Some(Ok(_)));
            room.send(next);
            if is_last {
                return;
            }
        }
    });
    let abandoned = || Some(Err(Error::other("the download has stalled")));
    stream::poll_fn(move |context| {
        receiver
            .poll_recv(context)
            .map(|next| next.unwrap_or_else(abandoned))
    })
    .fuse()
}

struct Download {
    reader: Reader,
    left: u64,
    _place: Place,
}

impl Download {
    fn next_piece(mut self) -> Result<Option<(Bytes, Self)>> {
        if self.left == 0 {
            return Ok(None);
        }
        let buffered = self.reader.fill_buf()?;
        let length = self.left.min(buffered.len() as u64);
        if length == 0 {
            fail!(Other, "the file ended early");
        }
        let piece = Bytes::copy_from_slice(&buffered[..length as usize]);
        self.reader.consume(piece.len());
        self.left -= length;
        Ok(Some((piece, self)))
    }
}

pub struct Upload {
    body: BodyDataStream,
    /// What the client has said that it will send, or 0.
    announced: u64,
    silence_limit: Duration,
    _place: Place,
}

impl Upload {
    pub async fn begin(head: &Parts, body: Body, silence_limit: Duration) -> Result<Self> {
        let place = load::begin_transfer(head).await?;
        let announced = body.size_hint().lower();
        Ok(Self {
            body: body.into_data_stream(),
            announced,
            silence_limit,
            _place: place,
        })
    }

    /// Empty at the end.
    async fn next_piece(&mut self) -> Result<Vec<u8>> {
        let mut piece = Vec::new();
        while piece.len() < PIECE_SIZE {
            let next = timeout(self.silence_limit, self.body.next())
                .await
                .map_err(|_| Error::other("the upload has stalled"))?;
            let Some(bytes) = next.transpose().map_err(Error::other)? else {
                break;
            };
            piece.extend_from_slice(&bytes);
        }
        Ok(piece)
    }

    /// Writes the whole body and closes the file. This must not be cancelled, since dropping a
    /// writer blocks.
    pub async fn store(&mut self, writer: Writer) -> Result<()> {
        // The writer goes to a blocking thread for each step, and is dropped there if that fails.
        let announced = self.announced;
        let mut writer = unblock(move || {
            check_room(&writer, announced)?;
            Ok(writer)
        })
        .await?;
        loop {
            let piece = match self.next_piece().await {
                Ok(piece) => piece,
                Err(error) => {
                    return unblock(move || {
                        drop(writer);
                        Err(error)
                    })
                    .await;
                }
            };
            if piece.is_empty() {
                return unblock(move || writer.close()).await;
            }
            writer = unblock(move || {
                writer.write_all(&piece)?;
                Ok(writer)
            })
            .await?;
        }
    }

    /// Most clients read no answer before they have sent everything.
    pub async fn discard(mut self) {
        while self.next_piece().await.is_ok_and(|piece| !piece.is_empty()) {}
    }
}
