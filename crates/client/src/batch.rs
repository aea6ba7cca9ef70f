use headrace_protocol::Result;
use headrace_protocol::messages::{Rows, Taken};

use crate::raw::{Gathered, Lease};
use crate::{Call, Data, Partition, Put, Tag};

/// Rows that a task has taken. Unless it is [acknowledged](Self::acknowledge), they are offered again once it is
/// dropped, or its process dies.
pub struct Batch {
    partition: Partition,
    ids: Vec<u64>,
    keys: Vec<Option<String>>,
    tags: Vec<Tag>,
    data: Data,
    lease: Lease,
}

impl Batch {
    pub(crate) fn new(partition: Partition, taken: Taken, columns: Vec<Gathered>, lease: Lease) -> Result<Self> {
        let keys = taken.optional_keys()?.map(|key| key.map(str::to_owned)).collect();
        let tags = taken.tags.iter()?.map(Tag::decode).collect::<Result<_>>()?;
        Ok(Self { partition, ids: taken.ids, keys, tags, data: Data::new(columns), lease })
    }

    /// Each row's key, if it has one.
    pub fn keys(&self) -> &[Option<String>] {
        &self.keys
    }

    /// Each row's tag, as it was when the row was taken.
    pub fn tags(&self) -> &[Tag] {
        &self.tags
    }

    /// The fields that the take asked for.
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// Writes more columns or tags to these rows.
    pub fn put(&self, put: Put) -> Call<()> {
        self.partition.put_rows(put, Some(self.ids.clone()), self.lease.issuer())
    }

    /// Removes these rows, for all tasks.
    pub fn clear(&self) -> Call<()> {
        self.partition.clear_rows(Rows::by_id(self.ids.clone()), self.lease.issuer())
    }

    /// Marks the rows as done, so that this task is not offered them again.
    pub fn acknowledge(self) -> Call<()> {
        self.lease.acknowledge()
    }
}
