//! The ledger's part in checkpoints. A client does the reading and writing, of cells and of files.

mod cutting;
mod integers;
mod loading;

pub use cutting::Cut;
pub use loading::Staging;
