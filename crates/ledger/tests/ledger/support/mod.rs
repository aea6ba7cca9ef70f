//! What the tests share.

mod bench;
mod dice;
mod requests;
mod wish;
mod write;

pub use bench::{Bench, DRIVER, Saved};
pub use dice::{Dice, for_each_seed};
pub use requests::*;
pub use wish::{Rule, Wish};
pub use write::{Source, Write};
