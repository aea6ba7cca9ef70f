//! Memory that Headrace manages itself: the shared [`Arena`] and views of it, pooled result [`Buffer`]s, the [`ReleaseQueue`] for
//! buffers that a device reads, and what must not cross a [`fork`].

mod aligned;
#[cfg(feature = "allocator")]
mod allocator;
mod arena;
mod buffer;
mod copy;
pub mod fork;
pub mod host;
mod huge_pages;
mod joint_copy;
mod mapping;
mod pool;
mod release;
mod streaming;
mod threads;
mod view;

pub use aligned::AlignedBuffer;
#[cfg(feature = "allocator")]
pub use allocator::{Allocator, keep_purging};
pub use arena::{Arena, BLOCK_BYTES};
pub use buffer::{Buffer, Filling, Piece, Site};
pub use copy::copy_in_parallel;
pub use joint_copy::JointCopy;
pub use pool::release_idle_buffers;
pub use release::{Fence, ReleaseLimits, ReleaseQueue, Tally};
pub use view::Viewer;

/// A program with its own allocator has nothing of ours to purge.
#[cfg(not(feature = "allocator"))]
pub fn keep_purging() {}
