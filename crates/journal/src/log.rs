//! A header, a receipt and frames: all of a journal file, and the start of a segment file.
//!
//! The *receipt* says how much of the log has been synced, and is written only afterwards. So a frame that is bad
//! before that point is damaged, and one that is bad after it was torn and never confirmed. Header and
//! receipt share a sector, which is taken to be written whole or not at all.

use std::io;
use std::path::Path;

use headrace_protocol::{Error, error};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::files::File;

pub const RECEIPT_OFFSET: u64 = 64;
pub const FRAMES_OFFSET: u64 = 128;
const FRAME_HEAD_BYTES: usize = 16;
const READ_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    pub deployment: U64,
    /// Seeds all checksums, so that no other file's frames can pass for this one's.
    pub salt: U64,
    /// These three are 0 in a segment. The oldest journal file that is needed, and the one that this follows.
    pub first: U64,
    pub predecessor: U64,
    pub predecessor_length: U64,
    pub checksum: U64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Receipt {
    synced: U64,
    /// 1 once another journal file follows.
    is_closed: U64,
    checksum: U64,
}

/// Of a header or a receipt, which ends with it.
fn checksum_of(bytes: &[u8], salt: u64) -> U64 {
    xxh3_64_with_seed(&bytes[..bytes.len() - size_of::<u64>()], salt).into()
}

impl Receipt {
    fn new(synced: u64, is_closed: bool, salt: u64) -> Self {
        let receipt = Self { synced: synced.into(), is_closed: u64::from(is_closed).into(), checksum: U64::ZERO };
        Self { checksum: checksum_of(receipt.as_bytes(), salt), ..receipt }
    }
}

impl Header {
    pub fn new(magic: [u8; 8], deployment: u64, salt: u64, chain: [u64; 3]) -> Self {
        let ([first, predecessor, predecessor_length], checksum) = (chain.map(U64::new), U64::ZERO);
        let (deployment, salt) = (deployment.into(), salt.into());
        let header = Self { magic, deployment, salt, first, predecessor, predecessor_length, checksum };
        Self { checksum: checksum_of(header.as_bytes(), 0), ..header }
    }

    /// Returns where the first frame goes.
    pub fn write(&self, file: &dyn File) -> io::Result<Tail> {
        let mut start = [0; FRAMES_OFFSET as usize];
        start[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        let salt = self.salt.get();
        start[RECEIPT_OFFSET as usize..][..size_of::<Receipt>()]
            .copy_from_slice(Receipt::new(0, false, salt).as_bytes());
        file.write_at(&start, 0).map(|()| Tail { salt, end: FRAMES_OFFSET })
    }
}

/// Where a log goes on.
#[derive(Clone, Copy)]
pub struct Tail {
    salt: u64,
    pub end: u64,
}

impl Tail {
    /// Returns the tail behind it.
    pub fn write(self, file: &dyn File, message: &impl Message) -> io::Result<Self> {
        let mut frame = Vec::with_capacity(FRAME_HEAD_BYTES + message.encoded_len());
        frame.resize(FRAME_HEAD_BYTES, 0);
        message.encode_raw(&mut frame);
        let (head, body) = frame.split_at_mut(FRAME_HEAD_BYTES);
        head.copy_from_slice([body.len() as u64, self.checksum(body)].map(U64::new).as_bytes());
        file.write_at(&frame, self.end).map(|()| Self { end: self.end + frame.len() as u64, ..self })
    }

    /// To be called once all before the tail is synced. It reaches the disk with the next sync.
    pub fn write_receipt(self, file: &dyn File, is_closed: bool) -> io::Result<()> {
        file.write_at(Receipt::new(self.end, is_closed, self.salt).as_bytes(), RECEIPT_OFFSET)
    }

    fn checksum(self, body: &[u8]) -> u64 {
        xxh3_64_with_seed(body, self.salt ^ self.end)
    }
}

/// Why a log cannot be read.
#[derive(Debug)]
pub enum Flaw {
    Damage(String),
    Io(io::Error),
}

impl From<io::Error> for Flaw {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl Flaw {
    pub fn of(self, path: &Path) -> Error {
        match self {
            Self::Damage(how) => error!(CorruptData, "{path:?} is damaged: {how}"),
            Self::Io(cause) => crate::files::failure_of("read", path)(cause),
        }
    }
}

fn read_start(file: &dyn File, magic: [u8; 8]) -> Result<Option<(Header, Receipt)>, Flaw> {
    let mut start = [0; FRAMES_OFFSET as usize];
    file.read_at(&mut start[..file.length()?.min(FRAMES_OFFSET) as usize], 0)?;
    let (header, _) = Header::read_from_prefix(&start).expect("it fits");
    let (receipt, _) = Receipt::read_from_prefix(&start[RECEIPT_OFFSET as usize..]).expect("it fits");
    if header.magic != magic || header.checksum != checksum_of(header.as_bytes(), 0) {
        return if receipt.synced == 0 { Ok(None) } else { Err(Flaw::Damage("its header is bad".into())) };
    }
    let is_good = receipt.checksum == checksum_of(receipt.as_bytes(), header.salt.get());
    if is_good { Ok(Some((header, receipt))) } else { Err(Flaw::Damage("its receipt is bad".into())) }
}

pub struct Reader {
    file: Box<dyn File>,
    pub header: Header,
    pub is_closed: bool,
    /// The frames up to here have to be good.
    pub synced: u64,
    /// No frame goes past here.
    pub limit: u64,
    pub tail: Tail,
    /// From `buffered_from` on.
    buffer: Vec<u8>,
    buffered_from: u64,
}

impl Reader {
    /// `None` if the header is bad, and nothing says that it ever was synced.
    pub fn open(file: Box<dyn File>, magic: [u8; 8]) -> Result<Option<Self>, Flaw> {
        // Its writer may be running, and have been half way through the receipt.
        let Some((header, receipt)) = read_start(&*file, magic).or_else(|_| read_start(&*file, magic))? else {
            return Ok(None);
        };
        let (limit, synced, is_closed) = (file.length()?, receipt.synced.get(), receipt.is_closed != 0);
        let tail = Tail { salt: header.salt.get(), end: FRAMES_OFFSET };
        Ok(Some(Self {
            file,
            header,
            is_closed,
            synced,
            limit,
            tail,
            buffer: Vec::new(),
            buffered_from: FRAMES_OFFSET,
        }))
    }

    /// The body of the next frame. `None` at the end.
    pub fn next(&mut self) -> Result<Option<&[u8]>, Flaw> {
        let Tail { end: start, .. } = self.tail;
        let head = self.bytes(start, FRAME_HEAD_BYTES as u64)?;
        let head = head.map(|range| <[U64; 2]>::read_from_bytes(&self.buffer[range]).expect("it is that long"));
        let [length, checksum] = head.unwrap_or_default().map(U64::get);
        let body = head.map(|_| self.bytes(start + FRAME_HEAD_BYTES as u64, length)).transpose()?.flatten();
        match body.filter(|body| self.tail.checksum(&self.buffer[body.clone()]) == checksum) {
            Some(body) => {
                self.tail.end += FRAME_HEAD_BYTES as u64 + length;
                Ok(Some(&self.buffer[body]))
            }
            None if start >= self.synced => Ok(None),
            None if self.limit < self.synced => {
                Err(Flaw::Damage(format!("it has {} bytes, and had {}", self.limit, self.synced)))
            }
            None => Err(Flaw::Damage(format!("the record at byte {start} fails its checksum"))),
        }
    }

    /// Where they are in the buffer. `None` if they go past the limit.
    fn bytes(&mut self, start: u64, length: u64) -> io::Result<Option<std::ops::Range<usize>>> {
        let Some(end) = start.checked_add(length).filter(|&end| end <= self.limit) else { return Ok(None) };
        if end > self.buffered_from + self.buffer.len() as u64 {
            // Most logs are much shorter than their limit.
            let ahead = self.synced.saturating_sub(start).clamp(4096, READ_BYTES);
            let wanted = length.max(ahead).min(self.limit - start) as usize;
            self.buffer.clear();
            self.buffer.try_reserve_exact(wanted)?;
            self.buffer.resize(wanted, 0);
            self.file.read_at(&mut self.buffer, start)?;
            self.buffered_from = start;
        }
        Ok(Some((start - self.buffered_from) as usize..(end - self.buffered_from) as usize))
    }
}
