//! TransferQueue's way of consuming: a sampler chooses rows, which count as consumed at once.

mod built_in;
mod describing;

pub use built_in::{Samples, note_fetched};
pub use describing::describe;
