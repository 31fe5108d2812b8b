//! TLS over a blocking socket that one thread may read while another writes. No lock is held while
//! either waits.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use parking_lot::Mutex;

pub const PIECE_SIZE: usize = 64 << 10;

pub struct Tls {
    session: Mutex<rustls::Connection>,
    /// Bytes from the socket that the session has not taken yet.
    received: Mutex<io::Cursor<Vec<u8>>>,
}

impl Tls {
    /// The handshake is over.
    pub fn new(mut session: rustls::Connection) -> Self {
        session.set_buffer_limit(None);
        Self {
            session: Mutex::new(session),
            received: Mutex::default(),
        }
    }

    pub fn read(&self, socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        let mut received = std::mem::take(&mut *self.received.lock());
        let outcome = self.read_through(socket, &mut received, buffer);
        *self.received.lock() = received;
        outcome
    }

    fn read_through(
        &self,
        mut socket: &TcpStream,
        received: &mut io::Cursor<Vec<u8>>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        loop {
            let mut session = self.session.lock();
            match session.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
            if received.position() < received.get_ref().len() as u64 {
                session.read_tls(received)?;
                session.process_new_packets().map_err(io::Error::other)?;
                continue;
            }
            drop(session);
            let mut bytes = std::mem::take(received).into_inner();
            bytes.resize(PIECE_SIZE, 0);
            match socket.read(&mut bytes)? {
                0 => return Ok(0),
                count => bytes.truncate(count),
            }
            *received = io::Cursor::new(bytes);
        }
    }

    pub fn write(&self, mut socket: &TcpStream, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_SIZE)];
        let mut encrypted = Vec::new();
        let mut session = self.session.lock();
        let count = session.writer().write(piece)?;
        while session.wants_write() {
            session.write_tls(&mut encrypted)?;
        }
        drop(session);
        socket.write_all(&encrypted)?;
        Ok(count)
    }
}
