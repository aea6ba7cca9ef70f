//! One binding for each operation of the client.

mod checkpoint;
mod client;
mod lease;
mod listing;
mod previews;
mod receipts;
mod sampling;
mod scanning;
mod streaming;
mod weights;

pub use checkpoint::{Load, Partition};
pub use client::{Client, connect, connect_later};
pub use lease::Lease;
pub use listing::ListPage;
pub use previews::Preview;
pub use sampling::Sampling;
pub use scanning::{Saved, Scan, ScanPage, outline};
pub use streaming::Streaming;
pub use weights::{Publisher, VersionReader, Weights, tensor_names};
