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

pub use headrace_client_core::api::*;
