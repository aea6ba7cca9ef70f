//! What the tests share.

mod bench;
mod dice;
mod requests;
mod wish;

pub use bench::{Bench, Saved};
pub use dice::{Dice, for_each_seed};
pub use requests::*;
pub use wish::{Rule, Wish};
