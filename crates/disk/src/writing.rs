//! What a batch of writes needs before and after its aligned blocks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate, fdatasync, fstat, fstatfs};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::geteuid;

use crate::File;
use crate::plan::Span;

pub struct Write<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub source: &'a [u8],
}

/// Long calls are made in steps, so that their progress shows.
const ALLOCATION_STEP_BYTES: u64 = 1 << 30;
const WRITE_BACK_STEP_BYTES: u64 = 16 << 20;

/// Gives each file its space and its new length. A full disk then shows before any byte changes, and ext4, which
/// takes direct writes that extend a file one at a time, sees none.
pub fn extend_files(writes: &[Write<'_>]) -> io::Result<()> {
    let mut writes = Vec::from_iter(writes.iter().filter(|write| !write.source.is_empty()));
    writes.sort_unstable_by_key(|write| (write.file.as_fd().as_raw_fd(), write.offset));
    let end_of = |write: &Write<'_>| write.offset + write.source.len() as u64;
    let mut new_lengths = Vec::new();
    for of_file in writes.chunk_by(|a, b| std::ptr::eq(a.file, b.file)) {
        let file = of_file[0].file;
        let length = file.length()?;
        let mut new_length = length;
        for adjacent in of_file.chunk_by(|a, b| end_of(a) == b.offset) {
            let (start, end) = (adjacent[0].offset.max(length), end_of(adjacent[adjacent.len() - 1]));
            if start < end {
                check_room_on_ext4(file, end - start)?;
                // Running out of space halfway would otherwise leave the file longer.
                allocate(file, FallocateFlags::KEEP_SIZE, start, end - start).inspect_err(|_| {
                    // What it did get would keep the disk full.
                    _ = fallocate(file, FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE, start, end - start);
                })?;
                new_length = new_length.max(end);
            }
        }
        if new_length > length {
            new_lengths.push((file, new_length));
        }
    }
    // Unlike truncation, this cannot cut off what another writer has added meanwhile.
    new_lengths.into_iter().try_for_each(|(file, length)| allocate(file, FallocateFlags::empty(), length - 1, 1))
}

/// ext4 ignores a hole punched past a file's end, so it would keep what a failed allocation got. Truncating frees that,
/// but could cut off what another writer adds.
fn check_room_on_ext4(file: &File, bytes: u64) -> io::Result<()> {
    let Some(system) = fstatfs(file).ok().filter(|system| system.f_type == libc::EXT4_SUPER_MAGIC) else {
        return Ok(());
    };
    let status = fstat(file)?;
    let free_blocks = if geteuid().is_root() { system.f_bfree } else { system.f_bavail };
    let held_past_end = (status.st_blocks as u64 * 512).saturating_sub(status.st_size as u64);
    if bytes > free_blocks * system.f_bsize as u64 + held_past_end { Err(Errno::NOSPC.into()) } else { Ok(()) }
}

fn allocate(file: &File, flags: FallocateFlags, offset: u64, length: u64) -> io::Result<()> {
    for (offset, length) in steps(offset, length, ALLOCATION_STEP_BYTES) {
        match retry_on_intr(|| fallocate(file, flags, offset, length)) {
            Ok(()) => file.progress.note(),
            Err(cause @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG | Errno::IO)) => return Err(cause.into()),
            // Not every file system can, and the writes do without.
            Err(_) => break,
        }
    }
    Ok(())
}

/// The offset and the length of each.
fn steps(offset: u64, length: u64, step: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..length).step_by(step as usize).map(move |done| (offset + done, step.min(length - done)))
}

/// Writes the unaligned ends through the page cache. There the kernel merges them with their neighbours under its own
/// lock, which reading and rewriting the page here could not do while others write to the file.
pub fn write_fragments(mut fragments: Vec<Span<'_>>) -> io::Result<()> {
    fragments.retain(|fragment| fragment.len() > 0);
    fragments.sort_by_key(|fragment| fragment.file.as_fd().as_raw_fd());
    for of_file in fragments.chunk_by(|a, b| std::ptr::eq(a.file, b.file)) {
        let twin = of_file[0].file.buffered_twin()?;
        for fragment in of_file {
            fragment.file.progress.step()?;
            twin.write_all_at(fragment.bytes(), fragment.offset)?;
        }
        write_back(&twin, 0, 0)?;
    }
    Ok(())
}

/// A write through the page cache succeeds before the device has seen it.
pub fn write_back_buffered(writes: &[Write<'_>]) -> io::Result<()> {
    for Write { file, offset, source } in writes.iter().filter(|write| write.file.direct_refusal().is_some()) {
        for (offset, length) in steps(*offset, source.len() as u64, WRITE_BACK_STEP_BYTES) {
            write_back(file, offset, length)?;
            file.progress.step()?;
        }
    }
    Ok(())
}

/// Waits for the device, so that its errors are seen as they are for a direct write. A length of 0 reaches to the end.
fn write_back(file: impl AsFd, offset: u64, length: u64) -> io::Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes no pointers, and the descriptor is open.
    if unsafe { libc::sync_file_range(file.as_fd().as_raw_fd(), offset as i64, length as i64, flags) } == 0 {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    match cause.raw_os_error() {
        // A character device has no cache.
        Some(libc::ESPIPE) => Ok(()),
        // Some sandboxes lack the call.
        Some(libc::ENOSYS | libc::EPERM) => Ok(fdatasync(file)?),
        _ => Err(cause),
    }
}
