use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_protocol::messages::{Clear, Fields, LeaseId};
use headrace_protocol::{Error, ErrorKind, Result};

use super::{Data, Put, Row, Take};
use crate::calls::{EncodedPartition, Lease};
use crate::runtime::{Call, run_here};

/// Rows that a task has taken. Unless it is [acknowledged](Self::acknowledge), they are offered again once it is
/// dropped, its process dies, or its [lease](Take::lease) runs out.
pub struct Batch {
    partition: EncodedPartition,
    rows: Vec<Row>,
    data: Data,
    lease: Lease,
}

impl Batch {
    pub(super) fn take(partition: &EncodedPartition, take: Take) -> Call<Self> {
        let partition = partition.clone();
        Call::or_failed(take.send(&partition)).map(|(rows, columns, lease)| {
            lease.note_delivery();
            Ok(Self { partition, rows: Row::list(&rows)?, data: Data::new(columns), lease })
        })
    }

    /// Each row's key, group and tag, as they were when it was taken.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The fields that the take asked for.
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// Writes more columns or tags to these rows. Like a clear, it is refused once they have been taken back.
    pub fn put(&self, put: Put) -> Call<()> {
        put.send(&self.partition, Some(&self.lease))
    }

    /// As [`Partition::append`](super::Partition::append), for these rows.
    pub fn append(&self, put: Put, finish: bool) -> Call<()> {
        self.put(put.appending(finish))
    }

    /// Removes these rows, for all tasks.
    pub fn clear(&self) -> Call<()> {
        self.remove(None, None)
    }

    /// Removes the rows at these positions.
    pub fn clear_rows(&self, positions: &[usize]) -> Call<()> {
        self.remove(Some(positions), None)
    }

    /// Removes some fields of these rows.
    pub fn clear_fields(&self, fields: &[&str]) -> Call<()> {
        self.remove(None, Some(Fields { names: fields.iter().map(|&name| name.into()).collect() }))
    }

    fn remove(&self, positions: Option<&[usize]>, fields: Option<Fields>) -> Call<()> {
        let clear = |rows| Clear { rows: Some(rows), lease: Some(self.lease.id()), fields, ..Clear::default() };
        Call::or_failed(self.lease.rows_at(positions).map(|rows| self.partition.clear(clear(rows))))
    }

    pub(super) fn lease_id(&self) -> LeaseId {
        self.lease.id()
    }

    /// Marks the rows as done, apart from any that were released, so that this task is not offered them again.
    ///
    /// Once the call has begun, it takes effect even if it is cancelled.
    pub fn acknowledge(self) -> Call<()> {
        let lease = self.lease;
        Call::new(async move { run_here(&mut lease.acknowledge(Duration::ZERO)).await })
    }

    /// Marks only the rows at these positions as done.
    pub fn acknowledge_rows(&self, positions: &[usize]) -> Call<()> {
        Call::or_failed(self.lease.acknowledge_rows(positions))
    }

    /// Has the rows offered again, as dropping it does. That counts as an [attempt](Take::max_attempts) only if it `failed`.
    pub fn release(self, failed: bool) {
        self.lease.release(failed);
    }

    /// As [`release`](Self::release), for only the rows at these positions.
    pub fn release_rows(&self, positions: &[usize], failed: bool) -> Result<()> {
        self.lease.release_rows(positions, failed)
    }

    /// Starts its [lease](Take::lease) again.
    pub fn renew(&self) -> Call<()> {
        self.lease.renew()
    }
}

/// One take after another, until the partition is [sealed](super::Partition::seal) and drained.
///
/// As an iterator it blocks. It does not end while another consumer holds a batch, whose rows could still come back.
pub struct Stream {
    partition: EncodedPartition,
    take: Take,
    left_over: Arc<Mutex<Option<Error>>>,
}

impl Stream {
    pub(crate) fn new(partition: EncodedPartition, take: Take) -> Self {
        Self { partition, take: take.for_new_stream(), left_over: Arc::default() }
    }

    /// The next batch, or `None` at the end.
    pub fn next_batch(&self) -> Call<Option<Batch>> {
        let mut taking = Batch::take(&self.partition, self.take.clone());
        let left_over = Arc::clone(&self.left_over);
        Call::new(async move {
            match run_here(&mut taking).await {
                Err(end) if end.kind() == ErrorKind::Drained => {
                    let end = (end.rows_left_over() > 0).then_some(end);
                    end.iter().for_each(|end| _ = writeln!(io::stderr(), "headrace: {end}"));
                    *left_over.lock().unwrap() = end;
                    Ok(None)
                }
                taken => taken.map(Some),
            }
        })
    }

    /// If it has ended without some of the stored rows, says [how many](Error::rows_left_over) and why. So does
    /// a line on stderr.
    pub fn left_over(&self) -> Option<Error> {
        self.left_over.lock().unwrap().clone()
    }
}

impl Iterator for Stream {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.next_batch().wait().transpose()
    }
}
