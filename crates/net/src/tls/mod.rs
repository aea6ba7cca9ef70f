//! One TLS 1.3 session, as bytes in and bytes out.

mod settings;

use std::io::{self, BufRead, ErrorKind::WouldBlock, Write};

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, Connection, ServerConnection};

/// The most that one record has.
const RECORD_BYTES: usize = 16 << 10;
/// Enough to spread the cost of a system call, and little enough to stay in a core's cache.
pub const BATCH_BYTES: usize = 256 << 10;

pub struct Tls {
    session: Connection,
    /// Bytes from the socket, of which the session has had the first `fed`.
    received: Vec<u8>,
    fed: usize,
    /// How much of the caller's plaintext is in records that have not all been sent.
    unsent: usize,
}

impl Tls {
    pub fn client() -> io::Result<Self> {
        // No name is sent or checked.
        let name = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
        ClientConnection::new(settings::client()?, name).map(|it| Self::of(it.into())).map_err(io::Error::other)
    }

    pub fn server() -> io::Result<Self> {
        ServerConnection::new(settings::server()?).map(|it| Self::of(it.into())).map_err(io::Error::other)
    }

    fn of(mut session: Connection) -> Self {
        session.set_buffer_limit(None);
        Self { session, received: Vec::new(), fed: 0, unsent: 0 }
    }

    pub fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    /// A secret that the two ends have in common only if nobody has come between them.
    pub fn binding(&self) -> io::Result<[u8; 32]> {
        self.session.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None).map_err(io::Error::other)
    }

    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(socket)?;
        }
        Ok(())
    }

    /// Sends some of what `source` copies into the buffers that it is given, and returns how much. After `WouldBlock`,
    /// the next call has to offer the same bytes again.
    pub fn send(&mut self, socket: &mut impl Write, mut source: impl FnMut(&mut Vec<u8>)) -> io::Result<usize> {
        if self.unsent == 0 {
            let mut record = Vec::with_capacity(RECORD_BYTES);
            while self.unsent < BATCH_BYTES {
                record.clear();
                source(&mut record);
                self.session.writer().write_all(&record)?;
                self.unsent += record.len();
                if record.len() < record.capacity() {
                    break;
                }
            }
        }
        self.flush(socket).map(|()| std::mem::take(&mut self.unsent))
    }

    /// Hands `sink` up to `room` bytes of what has arrived, and returns how many.
    pub fn decrypt(&mut self, room: usize, mut sink: impl FnMut(&[u8])) -> io::Result<usize> {
        let mut given = 0;
        while given < room {
            match self.session.reader().into_first_chunk() {
                Ok([]) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(chunk) => {
                    let length = chunk.len().min(room - given);
                    sink(&chunk[..length]);
                    self.session.reader().consume(length);
                    given += length;
                }
                Err(cause) if cause.kind() != WouldBlock => return Err(cause),
                Err(_) => {
                    if !self.feed()? {
                        break;
                    }
                }
            }
        }
        Ok(given)
    }

    /// Gives the session more of what has arrived. Returns whether there was any.
    pub fn feed(&mut self) -> io::Result<bool> {
        if self.fed == self.received.len() {
            return Ok(false);
        }
        self.fed += self.session.read_tls(&mut &self.received[self.fed..])?;
        let damaged = |cause| io::Error::other(format!("its bytes were changed on their way (TLS: {cause})"));
        self.session.process_new_packets().map(|_| true).map_err(damaged)
    }

    /// An empty buffer for the socket to fill, once all that has arrived has been fed.
    pub fn lend_buffer(&mut self, wanted: usize) -> Vec<u8> {
        let mut buffer = std::mem::take(&mut self.received);
        self.fed = 0;
        buffer.clear();
        buffer.reserve(wanted.clamp(RECORD_BYTES / 4, BATCH_BYTES));
        buffer
    }

    pub fn take_back(&mut self, filled: Vec<u8>) {
        self.received = filled;
    }
}
