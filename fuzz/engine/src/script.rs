//! An input is a run of frames. In the `frames` target, each id says who sends the frame, to whom and when.

use headrace_protocol::frame::{HEADER_BYTES, Header, VERSION};
use headrace_protocol::limits::REQUEST_BYTES_MAX;

/// In the `journal` target, a frame whose id has this bit is an entry.
pub const ENTRY: u64 = 1 << 32;

/// The ids and bodies of the frames, up to the first that is malformed.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let header = Header::parse(*header, REQUEST_BYTES_MAX).ok()?;
        let body;
        (body, bytes) = rest.split_at_checked(header.length())?;
        Some((header.id(), body))
    })
}

pub fn join(frames: &[(u64, Vec<u8>)]) -> Vec<u8> {
    let framed = frames.iter().map(|(id, body)| {
        [&b"HR"[..], &VERSION.to_le_bytes(), &(body.len() as u32).to_le_bytes(), &id.to_le_bytes(), body].concat()
    });
    framed.flatten().collect()
}

#[derive(Clone, Copy)]
pub enum Event {
    ToController,
    ToUnit,
    Report,
    Orders,
    Disconnect,
    LoseOrRegainUnit,
    DiskWorks,
    DiskFails,
}

/// The meaning of a frame's id, one byte for each field.
pub struct Cue {
    pub request: u8,
    pub connection: u8,
    pub event: Event,
    /// Its square is the milliseconds that pass first.
    pub delay: u8,
}

impl Cue {
    pub fn of(id: u64) -> Self {
        use Event::*;
        let [request, connection, event, delay, ..] = id.to_le_bytes();
        let events = [ToController, ToUnit, Report, Orders, Disconnect, LoseOrRegainUnit, DiskWorks, DiskFails];
        Self { request, connection: connection % 4, event: events[usize::from(event) % events.len()], delay }
    }

    pub fn id(&self) -> u64 {
        u32::from_le_bytes([self.request, self.connection, self.event as u8, self.delay]).into()
    }
}
