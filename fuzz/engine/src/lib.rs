//! What the targets and the seed writer share.

pub mod mutation;
pub mod script;
pub mod sections;
