//! Moves the bytes of cells to and from the units.

mod deferred;
mod gather;
mod placement;
mod read_plan;
mod stripes;

pub use deferred::{Deferred, KeptCells};
pub use gather::{Gathered, Tensors, gather, is_uniform};
pub use placement::store;
