//! What the targets and the seed writer share.

pub mod deployment;
pub mod forgery;
pub mod heir;
pub mod mutation;
pub mod script;
pub mod sections;
