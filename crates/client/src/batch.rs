use headrace_protocol::messages::{RowList, Rows};
use headrace_protocol::{ErrorKind, Result};

use crate::raw::{Gathered, Lease, run_here};
use crate::{Call, Data, Partition, Put, Row, Take};

/// Rows that a task has taken. Unless it is [acknowledged](Self::acknowledge), they are offered again once it is
/// dropped, its process dies, or its [lease](Take::lease) runs out.
pub struct Batch {
    partition: Partition,
    handle: Rows,
    rows: Vec<Row>,
    data: Data,
    lease: Lease,
}

impl Batch {
    pub(crate) fn new(partition: Partition, rows: &RowList, columns: Vec<Gathered>, lease: Lease) -> Result<Self> {
        lease.note_delivery();
        Ok(Self { partition, handle: rows.handle(), rows: Row::list(rows)?, data: Data::new(columns), lease })
    }

    /// Each row's key, group and tag, as they were when it was taken.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The fields that the take asked for.
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// Writes more columns or tags to these rows.
    pub fn put(&self, put: Put) -> Call<()> {
        self.partition.put_rows(put, Some(self.handle.clone()))
    }

    /// Removes these rows, for all tasks.
    pub fn clear(&self) -> Call<()> {
        self.partition.clear_rows(self.handle.clone())
    }

    /// Marks the rows as done, so that this task is not offered them again.
    pub fn acknowledge(self) -> Call<()> {
        self.lease.acknowledge()
    }
}

/// One take after another, until the partition is [sealed](Partition::seal) and drained.
///
/// As an iterator it blocks. Acknowledge each batch before asking for the next: the stream does not end while one is
/// held, since its rows could still come back.
pub struct Stream {
    pub(crate) partition: Partition,
    pub(crate) take: Take,
}

impl Stream {
    /// The next batch, or `None` at the end.
    pub fn next_batch(&self) -> Call<Option<Batch>> {
        let mut taking = self.partition.take(self.take.clone());
        Call::new(async move {
            match run_here(&mut taking).await {
                Err(error) if error.kind() == ErrorKind::Drained => Ok(None),
                taken => taken.map(Some),
            }
        })
    }
}

impl Iterator for Stream {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.next_batch().wait().transpose()
    }
}
