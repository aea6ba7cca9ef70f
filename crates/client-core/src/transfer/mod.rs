//! Moves the bytes of cells to and from the units.

mod crowding;
mod deferred;
mod gather;
mod placement;
mod read_plan;
mod stripes;
mod viewing;
mod windows;

pub use deferred::{Deferred, KeptCells};
pub use gather::{Gathered, Reading, Tensors, gather, is_uniform};
pub use placement::{Liking, store, store_bare};
pub use read_plan::ReadPlan;
pub use windows::{Window, Windows};
