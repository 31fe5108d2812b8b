//! Reading a file from async code.

use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use sengi_base::Result;
use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};
use tokio::task::JoinHandle;

use super::{STEP_SIZE, not_run, unblock};
use crate::Reader;

/// A [`Reader`] for async code. It has its own buffer.
pub struct AsyncReader {
    /// Only blocking threads take the lock, to have their turn.
    reader: Arc<Mutex<Reader>>,
    length: u64,
    position: u64,
    /// The bytes from the position on that have been fetched, or are being fetched.
    buffer: Cursor<Vec<u8>>,
    fetch: Option<JoinHandle<Result<Vec<u8>>>>,
}

impl From<Reader> for AsyncReader {
    /// It goes on from the reader's position.
    fn from(mut reader: Reader) -> Self {
        Self {
            length: reader.length(),
            position: std::io::Seek::stream_position(&mut reader).unwrap_or(0),
            reader: Arc::new(Mutex::new(reader)),
            buffer: Cursor::default(),
            fetch: None,
        }
    }
}

impl AsyncReader {
    /// As [`Reader::length`].
    pub fn length(&self) -> u64 {
        self.length
    }

    /// As [`Reader::read_at`]. Calls on one reader take turns, so open the file again for each that
    /// is to run beside the others.
    pub async fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let reader = self.reader.clone();
        unblock(move || reader.lock().read_at(offset, length)).await
    }

    fn poll_fetch(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let fetch = self.fetch.get_or_insert_with(|| {
            let reader = self.reader.clone();
            let position = self.position;
            tokio::task::spawn_blocking(move || read_step(&mut reader.lock(), position))
        });
        let fetched = ready!(Pin::new(fetch).poll(context));
        self.fetch = None;
        self.buffer = Cursor::new(fetched.map_err(not_run)??);
        Poll::Ready(Ok(()))
    }
}

fn read_step(reader: &mut Reader, position: u64) -> Result<Vec<u8>> {
    reader.seek(SeekFrom::Start(position))?;
    let mut bytes = Vec::with_capacity(STEP_SIZE.min(reader.length() as usize));
    reader.take(STEP_SIZE as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl AsyncRead for AsyncReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        target: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let is_used_up = self.buffer.position() == self.buffer.get_ref().len() as u64;
        if is_used_up && self.position < self.length {
            ready!(self.poll_fetch(context))?;
        }
        let before = target.filled().len();
        ready!(Pin::new(&mut self.buffer).poll_read(context, target))?;
        self.position += (target.filled().len() - before) as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncSeek for AsyncReader {
    fn start_seek(mut self: Pin<&mut Self>, target: SeekFrom) -> io::Result<()> {
        let position = crate::files::sought(target, self.position, self.length)?;
        if position != self.position {
            self.position = position;
            self.buffer = Cursor::default();
            self.fetch = None;
        }
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}
