//! Moves the bytes of cells to and from the units.

mod crowding;
mod deferred;
mod gather;
mod gathered;
mod placement;
mod read_plan;
mod stripes;
mod viewing;
mod windows;

pub use deferred::{Deferred, KeptCells};
pub use gather::{Reading, Tensors, gather};
pub use gathered::{Gathered, Preview, is_uniform};
pub use placement::{Liking, store, store_bare};
pub use read_plan::ReadPlan;
pub use windows::{Window, Windows};
