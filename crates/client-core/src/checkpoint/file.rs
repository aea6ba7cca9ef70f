//! The checkpoint file. `docs/formats/checkpoint.md` describes its format.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use headrace_protocol::{Error, ErrorKind, Result, ensure, error};
use prost::Message;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::draft::Draft;

const MAGIC: &[u8; 8] = b"HEADRACE";
/// Each has only added to the one before.
const VERSION: u64 = 2;
const BUFFER_BYTES: usize = 1 << 20;

/// What follows the version.
pub struct Contents {
    pub has_cells: bool,
    pub chunk_count: u64,
}

fn from_io(cause: io::Error) -> Error {
    use io::ErrorKind::*;
    let kind = match cause.kind() {
        NotFound => ErrorKind::NotFound,
        StorageFull | QuotaExceeded | FileTooLarge => ErrorKind::StoreFull,
        PermissionDenied | IsADirectory | NotADirectory | ReadOnlyFilesystem | InvalidInput => ErrorKind::InvalidInput,
        UnexpectedEof => return damaged("it is cut short"),
        _ => return Error::from(cause).lasting(),
    };
    Error::new(kind, cause.to_string())
}

pub(super) fn damaged(how: impl std::fmt::Display) -> Error {
    error!(CorruptData, "the file is damaged: {how}")
}

/// The target is untouched until `finish`.
pub struct Writer {
    file: BufWriter<Draft>,
    /// Seeds the next section's checksum, so that sections cannot be swapped, or taken from another file.
    last_checksum: u64,
}

impl Writer {
    pub fn create(target: &Path) -> Result<Self> {
        ensure!(!target.is_dir(), InvalidInput, "it is a folder, and a checkpoint is one file");
        let draft = Draft::create(target).map_err(from_io)?;
        Ok(Self { file: BufWriter::with_capacity(BUFFER_BYTES, draft), last_checksum: 0 })
    }

    pub fn begin(&mut self, contents: &Contents) -> Result<()> {
        let start = [*MAGIC, VERSION.to_le_bytes()].concat();
        self.file.write_all(&[&start[..], &xxh3_64(&start).to_le_bytes()].concat()).map_err(from_io)?;
        self.section(&[&u64::from(contents.has_cells).to_le_bytes(), &contents.chunk_count.to_le_bytes()])
    }

    pub fn message(&mut self, message: &impl Message) -> Result<()> {
        self.section(&[&message.encode_to_vec()])
    }

    pub fn section(&mut self, parts: &[&[u8]]) -> Result<()> {
        let length = parts.iter().map(|part| part.len() as u64).sum::<u64>().to_le_bytes();
        let mut checksum = Xxh3::with_seed(self.last_checksum);
        for part in [&length[..]].iter().chain(parts) {
            checksum.update(part);
            self.file.write_all(part).map_err(from_io)?;
        }
        self.last_checksum = checksum.digest();
        self.file.write_all(&self.last_checksum.to_le_bytes()).map_err(from_io)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.file.flush().and_then(|()| self.file.get_mut().publish()).map_err(from_io)
    }
}

pub struct Reader {
    file: BufReader<File>,
    /// An allocator may promise more than there is.
    memory_limit: u64,
    bytes_left: u64,
    last_checksum: u64,
}

/// Where a section starts.
#[derive(Clone, Copy)]
pub struct Bookmark {
    offset: u64,
    bytes_left: u64,
    last_checksum: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<(Self, Contents)> {
        // Opening a pipe would block.
        ensure!(fs::metadata(path).map_err(from_io)?.is_file(), InvalidInput, "it is not a file");
        let file = File::open(path).map_err(from_io)?;
        let bytes_left = file.metadata().map_err(from_io)?.len();
        let (file, memory_limit) =
            (BufReader::with_capacity(BUFFER_BYTES, file), headrace_memory::host::memory_limit());
        let mut reader = Self { file, memory_limit, bytes_left, last_checksum: 0 };

        let (magic, version, checksum) = (reader.number()?.to_le_bytes(), reader.number()?, reader.number()?);
        ensure!(magic == *MAGIC, CorruptData, "the file is damaged, or is no Headrace checkpoint");
        if xxh3_64(&[magic, version.to_le_bytes()].concat()) != checksum {
            return Err(damaged("its header fails its checksum"));
        }
        ensure!(
            (1..=VERSION).contains(&version),
            InvalidInput,
            "it has format version {version}, and this Headrace reads versions up to {VERSION}; install a newer one"
        );
        let section = reader.section()?;
        let (&[has_cells, chunk_count], []) = section.as_chunks() else {
            return Err(damaged("its header is malformed"));
        };
        Ok((reader, Contents { has_cells: has_cells != [0; 8], chunk_count: u64::from_le_bytes(chunk_count) }))
    }

    pub fn message<M: Message + Default>(&mut self) -> Result<M> {
        M::decode(&self.section()?[..]).map_err(damaged)
    }

    pub fn section(&mut self) -> Result<Vec<u8>> {
        let (length, mut bytes) = (self.length()?, Vec::new());
        if length > self.memory_limit || bytes.try_reserve_exact(length as usize).is_err() {
            return Err(damaged("a section is larger than this host's memory"));
        }
        self.read_checked(length, |part| bytes.extend_from_slice(part)).map(|()| bytes)
    }

    pub fn bookmark(&mut self) -> Result<Bookmark> {
        let offset = self.file.stream_position().map_err(from_io)?;
        Ok(Bookmark { offset, bytes_left: self.bytes_left, last_checksum: self.last_checksum })
    }

    pub fn go_to(&mut self, Bookmark { offset, bytes_left, last_checksum }: Bookmark) -> Result<()> {
        (self.bytes_left, self.last_checksum) = (bytes_left, last_checksum);
        self.file.seek(SeekFrom::Start(offset)).map(drop).map_err(from_io)
    }

    /// Returns its length. Nothing in it is checked.
    pub fn skip_section(&mut self) -> Result<u64> {
        let length = self.length()?;
        self.file.seek_relative(length as i64).map_err(from_io)?;
        self.last_checksum = self.number()?;
        Ok(length)
    }

    pub fn check_section(&mut self) -> Result<()> {
        let length = self.length()?;
        self.read_checked(length, |_| ())
    }

    /// From a section that has been checked.
    pub fn read_part(&self, section: Bookmark, offset: u64, part: &mut [u8]) -> Result<()> {
        self.file.get_ref().read_exact_at(part, section.offset + 8 + offset).map_err(from_io)
    }

    pub fn check_end(&self) -> Result<()> {
        if self.bytes_left == 0 { Ok(()) } else { Err(damaged("it goes on after its end")) }
    }

    fn length(&mut self) -> Result<u64> {
        let length = self.number()?;
        self.bytes_left = self.bytes_left.checked_sub(length).ok_or_else(|| damaged("it is cut short"))?;
        Ok(length)
    }

    fn read_checked(&mut self, length: u64, mut keep: impl FnMut(&[u8])) -> Result<()> {
        let (mut checksum, mut section) = (Xxh3::with_seed(self.last_checksum), self.file.by_ref().take(length));
        checksum.update(&length.to_le_bytes());
        while let part @ [_, ..] = section.fill_buf().map_err(from_io)? {
            checksum.update(part);
            keep(part);
            let read = part.len();
            section.consume(read);
        }
        self.last_checksum = self.number()?;
        if checksum.digest() == self.last_checksum { Ok(()) } else { Err(damaged("a section fails its checksum")) }
    }

    fn number(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        self.file.read_exact(&mut bytes).map_err(from_io)?;
        self.bytes_left = self.bytes_left.saturating_sub(8);
        Ok(u64::from_le_bytes(bytes))
    }
}
