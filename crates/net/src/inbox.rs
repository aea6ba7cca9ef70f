use headrace_protocol::Result;
use headrace_protocol::frame::{self, Framed, HEADER_BYTES, Header};

use crate::Socket;

/// What an idle connection keeps.
pub(crate) const IDLE_CAPACITY: usize = 16 << 10;

/// Cuts what arrives on a socket into messages. Its memory follows the bytes received, not the length announced.
pub struct Inbox {
    buffer: Vec<u8>,
    consumed: usize,
    length_max: usize,
}

impl Inbox {
    pub fn new(length_max: usize) -> Self {
        Self { buffer: Vec::new(), consumed: 0, length_max }
    }

    /// The next whole message that has already arrived, with its id.
    pub fn pop<M: Framed>(&mut self) -> Result<Option<(u64, M)>> {
        let Some((header, rest)) = self.buffer[self.consumed..].split_first_chunk() else { return Ok(None) };
        let header = Header::parse(*header, self.length_max)?;
        let Some(body) = rest.get(..header.length()) else { return Ok(None) };
        self.consumed += HEADER_BYTES + body.len();
        Ok(Some((header.id(), frame::decode(body)?)))
    }

    /// Waits for more bytes. Nothing is lost if it is cancelled.
    pub async fn fill(&mut self, socket: &Socket) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        if self.buffer.is_empty() {
            self.buffer.shrink_to(IDLE_CAPACITY);
        }
        self.buffer.reserve(if self.buffer.is_empty() { IDLE_CAPACITY } else { IDLE_CAPACITY / 4 });
        Ok(socket.receive_some(&mut self.buffer).await?)
    }
}
