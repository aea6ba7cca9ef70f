use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use headrace_disk::{Access, AlignedBuffer, Engine, File, Read, Write};

/// Where in a page torch's allocator starts a large tensor.
const UNPINNED_SKEW_BYTES: usize = 64;

/// One buffer, and the file that it goes to and comes from.
pub struct Worker {
    pub folder: PathBuf,
    pub file: File,
    buffer: AlignedBuffer,
    skew: usize,
    /// Stands for the contents, which no other worker or round has.
    seed: u64,
}

impl Worker {
    pub fn new(index: usize, folder: &Path, bytes: usize, is_unpinned: bool) -> io::Result<Self> {
        let skew = if is_unpinned { UNPINNED_SKEW_BYTES } else { 0 };
        let (file, buffer) = (nameless_file(folder)?, AlignedBuffer::new(skew + bytes)?);
        let mut worker = Self { folder: folder.to_owned(), file, buffer, skew, seed: (index as u64) << 32 };
        worker.change_contents();
        Ok(worker)
    }

    pub fn change_file(&mut self) -> io::Result<()> {
        self.file = nameless_file(&self.folder)?;
        Ok(())
    }

    pub fn change_contents(&mut self) {
        self.seed += 1;
        let (whole, rest) = self.buffer[self.skew..].as_chunks_mut();
        let mut words = words(self.seed);
        whole.iter_mut().zip(&mut words).for_each(|(chunk, word)| *chunk = word);
        rest.iter_mut().zip(words.flatten()).for_each(|(byte, value)| *byte = value);
    }

    /// So that a read which does nothing cannot pass validation.
    pub fn erase_buffer(&mut self) {
        self.buffer.fill(0);
    }

    pub fn transfer(&mut self, engine: &mut Engine, access: Access) -> io::Result<Duration> {
        let (file, bytes, started) = (&self.file, &mut self.buffer[self.skew..], Instant::now());
        match access {
            Access::Read => engine.read(&mut [Read { file, offset: 0, target: bytes }]),
            Access::Write => engine.write(&[Write { file, offset: 0, source: bytes }]),
        }?;
        Ok(started.elapsed())
    }

    pub fn validate(&self, access: Access) -> io::Result<()> {
        let bytes = &self.buffer[self.skew..];
        if access == Access::Write {
            return self.file.verify(0, bytes);
        }
        match bytes.chunks(8).zip(words(self.seed)).position(|(chunk, word)| chunk != &word[..chunk.len()]) {
            Some(index) => {
                Err(io::Error::new(io::ErrorKind::InvalidData, format!("validation failed near byte {}", index * 8)))
            }
            None => Ok(()),
        }
    }
}

/// It is removed at once, so nothing is left however the process ends.
fn nameless_file(folder: &Path) -> io::Result<File> {
    // The temporary file's own error would name that file, and unescaped.
    std::fs::read_dir(folder)?;
    let named = tempfile::Builder::new().prefix(".headrace-io-").tempfile_in(folder).map_err(|cause| cause.kind())?;
    File::open(named.path(), Access::Write)
}

/// Bytes that a drive can neither compress nor deduplicate.
fn words(seed: u64) -> impl Iterator<Item = [u8; 8]> {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let mix = |value: u64| (value ^ (value >> 29)).wrapping_mul(ODD);
    let start = mix(mix(seed));
    (0..).map(move |index| mix(mix(start.wrapping_add(index))).to_le_bytes())
}
