//! Publishes and reads versions of weights, as streams of bytes. What a tensor is, only the bindings know.

mod publisher;
mod reader;
mod route;
mod stream;

pub use publisher::Publisher;
pub use reader::{VersionReader, Wish};
