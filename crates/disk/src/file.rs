use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use crate::fallbacks::{self, Fallbacks};
use crate::{ALIGNMENT, Progress};

const VERIFY_STEP_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Allows reading too. Creates the file for its owner alone, and never truncates it.
    Write,
}

/// A file that is open for direct I/O, or for buffered I/O where that is refused.
#[derive(Debug)]
pub struct File {
    fd: OwnedFd,
    direct_refusal: Option<String>,
    pub(crate) progress: Progress,
}

impl File {
    pub fn open(path: &Path, access: Access) -> io::Result<Self> {
        Self::with_fallbacks(path, access, Fallbacks::from_environment()?)
    }

    /// Like [`open`](Self::open), whatever the environment says.
    pub fn with_fallbacks(path: &Path, access: Access, fallbacks: Fallbacks) -> io::Result<Self> {
        let flags = match access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::RDWR | OFlags::CREATE,
        };
        // Opening a pipe would otherwise wait for its other end.
        let fd = fs::open(path, flags | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::RUSR | Mode::WUSR)?;
        match FileType::from_raw_mode(fs::fstat(&fd)?.st_mode) {
            FileType::Directory => return Err(Errno::ISDIR.into()),
            FileType::Fifo => return Err(Errno::SPIPE.into()),
            _ => {}
        }
        let direct_refusal = if fallbacks.buffered { Some(fallbacks::forced()) } else { make_direct(&fd).err() };
        if let Some(refusal) = &direct_refusal {
            fs::fcntl_setfl(&fd, OFlags::empty())?;
            fallbacks::report_buffered(path, refusal);
        }
        Ok(Self { fd, direct_refusal, progress: Progress::default() })
    }

    /// Opens for writing the file that `fd` writes to. The flags and the position of `fd` stay as they are.
    pub fn reopen_for_writing(fd: BorrowedFd<'_>) -> io::Result<Self> {
        Self::open(&path_for_writing(fd)?, Access::Write)
    }

    /// Has each request on this file noted in `progress` when it ends.
    pub fn reporting_to(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }

    /// Why this file goes through the page cache, if it does.
    pub fn direct_refusal(&self) -> Option<&str> {
        self.direct_refusal.as_deref()
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(fs::fstat(&self.fd)?.st_size as u64)
    }

    /// Cuts off whatever lies past `length`.
    pub fn shorten_to(&self, length: u64) -> io::Result<()> {
        if self.length()? > length {
            self.progress.step()?;
            fs::ftruncate(&self.fd, length)?;
        }
        Ok(())
    }

    /// Compares the file with `expected` through plain reads, which share no code with the engine. A difference is
    /// `InvalidData`.
    pub fn verify(&self, offset: u64, expected: &[u8]) -> io::Result<()> {
        let twin = std::fs::File::open(path_of(self.as_fd()))?;
        let mut found = vec![0; expected.len().min(VERIFY_STEP_BYTES)];
        for (expected, start) in expected.chunks(VERIFY_STEP_BYTES).zip((offset..).step_by(VERIFY_STEP_BYTES)) {
            let found = &mut found[..expected.len()];
            twin.read_exact_at(found, start)?;
            self.progress.step()?;
            if found != expected {
                let place = start + found.iter().zip(expected).take_while(|(a, b)| a == b).count() as u64;
                return Err(io::Error::new(io::ErrorKind::InvalidData, format!("validation failed at byte {place}")));
            }
        }
        // Cached pages would slow the next direct write.
        _ = fs::fadvise(&twin, 0, None, fs::Advice::DontNeed);
        Ok(())
    }

    /// What offsets, lengths and addresses must be multiples of.
    pub(crate) fn alignment(&self) -> usize {
        if self.direct_refusal.is_none() { ALIGNMENT } else { 1 }
    }

    /// A second descriptor, which writes through the page cache.
    pub(crate) fn buffered_twin(&self) -> io::Result<std::fs::File> {
        std::fs::File::options().write(true).open(path_for_writing(self.as_fd())?)
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Holds even if the file has been renamed or removed.
fn path_of(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Refuses a descriptor for reading, whose path would grant more than it does.
fn path_for_writing(fd: BorrowedFd<'_>) -> io::Result<PathBuf> {
    if !fs::fcntl_getfl(fd)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        return Err(Errno::BADF.into());
    }
    Ok(path_of(fd))
}

fn make_direct(fd: &OwnedFd) -> Result<(), String> {
    // Kernels before 6.1, and some file systems, do not tell.
    if let Ok(status) = fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        && status.stx_mask & StatxFlags::DIOALIGN.bits() != 0
    {
        let needed = status.stx_dio_offset_align.max(status.stx_dio_mem_align);
        // Such a file may accept the flag, and go through the page cache all the same.
        if needed == 0 {
            return Err("the file system does not offer it for this file".into());
        }
        if needed as usize > ALIGNMENT {
            return Err(format!("the file system needs an alignment of {needed} bytes"));
        }
    }
    fs::fcntl_setfl(fd, OFlags::DIRECT).map_err(|cause| format!("the file system refuses it: {cause}"))
}
