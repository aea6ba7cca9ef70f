use std::io;

use headrace_memory::fork::ForkMark;

use crate::plan::{Memory, Span};
use crate::{AlignedBuffer, File};

/// One block on its way to or from the device. It takes several requests if one completes short.
pub struct Operation<'a> {
    block: Span<'a>,
    /// Stands in for the block's memory, and covers its aligned window.
    bounce: Option<&'a mut [u8]>,
    /// A fork can move the parent's memory off the pages that a direct read is filling: see `open(2)`.
    started: ForkMark,
    /// Stands in for the block's memory when a fork has spoilt a read into that.
    spare: Option<AlignedBuffer>,
    /// Counted from the start of the window.
    done_bytes: usize,
}

impl<'a> Operation<'a> {
    pub fn start(block: Span<'a>, mut bounce: Option<&'a mut [u8]>) -> Self {
        if let (Memory::Source(source), Some(bounce)) = (&block.memory, &mut bounce) {
            assert_eq!(source.len(), block.window_bytes(), "a write covers its window");
            bounce[..source.len()].copy_from_slice(source);
        }
        Self { block, bounce, started: ForkMark::now(), spare: None, done_bytes: 0 }
    }

    /// What to ask of the kernel next.
    pub fn request(&mut self) -> (&'a File, u64, Memory<'_>) {
        let offset = self.block.offset - self.block.lead() as u64 + self.done_bytes as u64;
        let rest = self.done_bytes..self.block.window_bytes();
        let memory = match (&mut self.block.memory, self.bounce.as_deref_mut().or(self.spare.as_deref_mut())) {
            (Memory::Target(_), Some(bounce)) => Memory::Target(&mut bounce[rest]),
            (Memory::Source(_), Some(bounce)) => Memory::Source(&bounce[rest]),
            (Memory::Target(target), None) => Memory::Target(&mut target[rest]),
            (Memory::Source(source), None) => Memory::Source(&source[rest]),
        };
        (self.block.file, offset, memory)
    }

    /// Takes the kernel's answer to the request, and tells whether the block is done.
    pub fn complete(&mut self, answer: io::Result<usize>) -> io::Result<bool> {
        let reached = match answer {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => return Ok(false),
            answer => self.done_bytes + answer?,
        };
        self.block.file.progress.step()?;
        let wanted = self.block.lead()..self.block.lead() + self.block.len();
        if reached >= wanted.end {
            let is_direct = self.block.file.direct_refusal().is_none();
            match (&mut self.block.memory, self.bounce.as_deref().or(self.spare.as_deref())) {
                (Memory::Target(target), Some(bounce)) => target.copy_from_slice(&bounce[wanted]),
                (Memory::Target(target), None) if is_direct && self.started.has_forked() => {
                    self.spare.insert(AlignedBuffer::new(target.len())?).wipe_on_fork();
                    self.done_bytes = 0;
                    return Ok(false);
                }
                _ => {}
            }
            return Ok(true);
        }
        let resumed = reached - reached % self.block.file.alignment();
        if resumed == self.done_bytes {
            return Err(self.stalled());
        }
        self.done_bytes = resumed;
        Ok(false)
    }

    /// Gives back the bounce buffer.
    pub fn end(self) -> Option<&'a mut [u8]> {
        self.bounce
    }

    fn stalled(&self) -> io::Error {
        let end = self.block.offset + self.block.len() as u64;
        let (kind, problem) = match self.block.memory {
            Memory::Target(_) => (io::ErrorKind::UnexpectedEof, "is shorter than"),
            Memory::Source(_) => (io::ErrorKind::WriteZero, "does not take"),
        };
        io::Error::new(kind, format!("the file {problem} {end} bytes"))
    }
}
