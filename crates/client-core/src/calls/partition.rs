//! The operations that have something for each row, with keys, tags, groups and cells as they are on the wire.
//!
//! A `Partition` converts those from and to Rust's types. The bindings convert them from and to Python's, and would
//! allocate for each row if they went through Rust's.

use std::time::Duration;

use bytes::Bytes;
use headrace_protocol::messages::{
    Changes, Clear, Follow, Groups, LeaseId, ListGroups, ListLost, ListSetAside, Publish, Published, RowList, Rows,
    WrittenColumn,
};
use headrace_protocol::{Blobs, Result};

use super::client::{PUT_TIMEOUT, WireClient};
use crate::link::whole_millis;
use crate::runtime::Call;
use crate::trace::{self, Traced};
use crate::transfer::store;

#[derive(Clone)]
pub struct EncodedPartition {
    pub client: WireClient,
    pub name: String,
}

/// As in a [`Publish`].
#[derive(Default)]
pub struct EncodedPut {
    pub rows: Option<Rows>,
    pub lease: Option<LeaseId>,
    pub tags: Option<Blobs>,
    pub groups: Option<Blobs>,
    pub columns: Vec<WrittenColumn>,
    /// The bytes of the cells, column after column.
    pub parts: Vec<Bytes>,
    /// The default is [`PUT_TIMEOUT`].
    pub timeout: Option<Duration>,
    pub describe: bool,
    pub collects_voided: bool,
}

impl EncodedPartition {
    pub fn put(&self, put: EncodedPut) -> Result<Call<Published>> {
        let EncodedPut { rows, lease, tags, groups, columns, parts, timeout, describe, collects_voided } = put;
        let publish = Publish::new(&self.name, rows, tags, groups, columns)?;
        Ok(self.client.call(|client| async move {
            let (session, span) = client.begin(Traced::Put(&publish)).await?;
            // A trace needs the ids.
            let publish = Publish { lease, describe: describe || span.is_some(), collects_voided, ..publish };
            let storing = async {
                // The controller checks it too, but only after the bytes have been cut up and copied.
                parts.first().map_or(Ok(()), |_| publish.check())?;
                store(&session, publish, parts, timeout.unwrap_or(PUT_TIMEOUT)).await
            };
            let published = trace::end(span, storing.await, |record, it| record.ids.clone_from(&it.rows.ids))?;
            Ok(if describe || collects_voided { published } else { Published::default() })
        }))
    }

    /// Removes the rows that meet all of the conditions. An empty filter is none.
    pub fn clear(
        &self,
        rows: Option<Rows>,
        lease: Option<LeaseId>,
        filter: Vec<u8>,
        groups: Option<Blobs>,
    ) -> Call<()> {
        self.client.ask(Clear { partition: self.name.clone(), rows, filter, groups, lease }).void()
    }

    pub fn incomplete_groups(&self, group_size: u64, fields: Vec<String>) -> Call<Groups> {
        self.client.ask(ListGroups { partition: self.name.clone(), group_size, fields })
    }

    pub fn set_aside(&self, task: &str, retry: bool) -> Call<RowList> {
        self.client.ask(ListSetAside { partition: self.name.clone(), task: task.into(), retry })
    }

    pub fn lost(&self, clear: bool) -> Call<RowList> {
        self.client.ask(ListLost { partition: self.name.clone(), clear })
    }

    pub fn changes(&self, cursor: Option<&str>, filter: Vec<u8>, timeout: Duration) -> Call<Changes> {
        let (partition, cursor, timeout_ms) = (self.name.clone(), cursor.map(Into::into), whole_millis(timeout));
        self.client.await_answer(Follow { partition, cursor, filter, timeout_ms })
    }
}
