//! The public API: all that the crate `headrace` shows.

mod batch;
pub(crate) mod client;
mod column;
mod data;
mod filter;
mod get;
mod link;
pub(crate) mod mark;
mod partition;
mod put;
pub(crate) mod rows;
mod tag;
pub(crate) mod take;

pub use batch::{Batch, Stream};
pub use client::{Client, Options};
pub use column::{Column, Element};
pub use data::{Data, Values};
pub use filter::Filter;
pub use get::Get;
pub use headrace_protocol::{Error, ErrorKind, Result};
pub use link::Link;
pub use mark::Mark;
pub use partition::Partition;
pub use put::Put;
pub use rows::{Changes, Group, Row};
pub use tag::{Tag, TagValue};
pub use take::Take;

pub use crate::runtime::Call;
