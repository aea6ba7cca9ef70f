use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fastrand::Rng;
use headrace_disk::{Access, AlignedBuffer, Engine, File, Progress, Read, Write};

/// Where in a page torch's allocator starts a large tensor.
const UNPINNED_SKEW_BYTES: usize = 64;
/// Work on the buffer counts as progress in steps of this size, so that a huge one is not taken for a stuck disk.
const STEP_BYTES: usize = 16 << 20;

/// One buffer, and the file that it goes to and comes from.
pub struct Worker {
    pub folder: PathBuf,
    pub file: File,
    buffer: AlignedBuffer,
    skew: usize,
    /// Of the contents: noise that no other worker or round has, so a drive can neither compress nor deduplicate it.
    seed: u64,
    progress: Progress,
}

impl Worker {
    pub fn new(index: usize, folder: &Path, bytes: usize, is_unpinned: bool, progress: &Progress) -> io::Result<Self> {
        let skew = if is_unpinned { UNPINNED_SKEW_BYTES } else { 0 };
        let (file, buffer) = (nameless_file(folder, progress)?, AlignedBuffer::new(skew + bytes)?);
        let mut worker = Self {
            folder: folder.to_owned(),
            file,
            buffer,
            skew,
            seed: (index as u64) << 32,
            progress: progress.clone(),
        };
        worker.change_contents();
        Ok(worker)
    }

    pub fn change_file(&mut self) -> io::Result<()> {
        self.file = nameless_file(&self.folder, &self.progress)?;
        Ok(())
    }

    pub fn change_contents(&mut self) {
        self.seed += 1;
        let mut noise = Rng::with_seed(self.seed);
        for step in self.buffer[self.skew..].chunks_mut(STEP_BYTES) {
            noise.fill(step);
            self.progress.note();
        }
    }

    /// So that a read which does nothing cannot pass validation.
    pub fn erase_buffer(&mut self) {
        for step in self.buffer.chunks_mut(STEP_BYTES) {
            step.fill(0);
            self.progress.note();
        }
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
        let (mut noise, mut expected) = (Rng::with_seed(self.seed), Vec::new());
        for (index, step) in bytes.chunks(STEP_BYTES).enumerate() {
            expected.resize(step.len(), 0);
            noise.fill(&mut expected);
            if step != expected {
                let place = index * STEP_BYTES + step.iter().zip(&expected).take_while(|(a, b)| a == b).count();
                return Err(io::Error::new(io::ErrorKind::InvalidData, format!("validation failed at byte {place}")));
            }
            self.progress.note();
        }
        Ok(())
    }
}

/// It is removed at once, so nothing is left however the process ends.
fn nameless_file(folder: &Path, progress: &Progress) -> io::Result<File> {
    // The temporary file's own error would name that file, and unescaped.
    std::fs::read_dir(folder)?;
    let named = tempfile::Builder::new().prefix(".headrace-io-").tempfile_in(folder).map_err(|cause| cause.kind())?;
    Ok(File::open(named.path(), Access::Write)?.reporting_to(progress))
}
