//! TransferQueue's way of consuming: a sampler chooses rows, which count as consumed at once.

mod built_in;
mod describing;
mod hosted;
mod requests;

pub use built_in::{Samples, first_groups};
pub use describing::describe;
pub use hosted::{Host, Item};
