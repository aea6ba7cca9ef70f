//! Memory that Headrace manages itself: the shared [`Arena`], pooled result [`Buffer`]s, and what must not cross a
//! [`fork`].

mod arena;
mod buffer;
mod copy;
pub mod fork;
pub mod host;
mod mapping;
mod pool;

pub use arena::{Arena, BLOCK_BYTES};
pub use buffer::{Buffer, Filling, Piece};
pub use pool::release_idle_buffers;
