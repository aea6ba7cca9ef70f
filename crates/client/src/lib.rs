//! The client of Headrace, the data plane for RL post-training.
//!
//! A [`Client`] hands out [`Partition`]s. A partition is a table: producers [`put`](Partition::put) columns into its
//! rows, and each consuming task [`take`](Partition::take)s every row once, as soon as the columns it needs exist.
//! Every operation returns a [`Call`], which is either waited for or awaited.
//!
//! ```no_run
//! use headrace::{Client, Column, Put, Take};
//!
//! let train = Client::connect("127.0.0.1:7733").wait()?.partition("train");
//! train.put(Put::new().keys(["a", "b"]).column("ids", Column::ragged([vec![1i64, 2], vec![3]]))).wait()?;
//!
//! let batch = train.take(Take::new("update", ["ids"], 2)).wait()?;
//! assert_eq!(batch.data().field("ids")?.elements::<i64>(1)?, [3]);
//! batch.acknowledge().wait()?;
//! # Ok::<(), headrace::Error>(())
//! ```
#![forbid(unsafe_code)]

mod batch;
mod checkpoint;
mod checkpoint_file;
mod client;
mod column;
mod connection;
mod data;
mod deferred;
mod filter;
mod gather;
mod lease;
mod partition;
mod placement;
mod polling;
mod put;
#[doc(hidden)]
pub mod raw;
mod retry;
mod rows;
mod runtime;
mod session;
mod stripes;
mod tag;
mod take;
mod trace;
mod unit;

pub use batch::{Batch, Stream};
pub use client::{Client, Options};
pub use column::{Column, Element};
pub use data::{Data, Values};
pub use filter::Filter;
pub use headrace_protocol::{Error, ErrorKind, Result};
pub use partition::Partition;
pub use put::Put;
pub use rows::{Changes, Group, Row};
pub use runtime::Call;
pub use tag::{Tag, TagValue};
pub use take::Take;
