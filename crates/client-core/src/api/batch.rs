use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use headrace_protocol::messages::{Clear, LeaseId, Rows};
use headrace_protocol::{Error, ErrorKind, Result};

use super::{Data, Put, Row, Take};
use crate::calls::{EncodedPartition, Lease};
use crate::runtime::{Call, run_here};

/// Rows that a task has taken. Unless it is [acknowledged](Self::acknowledge), they are offered again once it is
/// dropped, its process dies, or its [lease](Take::lease) runs out.
pub struct Batch {
    partition: EncodedPartition,
    handle: Rows,
    rows: Vec<Row>,
    data: Data,
    lease: Lease,
}

impl Batch {
    pub(super) fn take(partition: &EncodedPartition, take: Take) -> Call<Self> {
        let partition = partition.clone();
        Call::or_failed(take.send(&partition)).map(|(rows, columns, lease)| {
            lease.note_delivery();
            Ok(Self { partition, handle: rows.handle(), rows: Row::list(&rows)?, data: Data::new(columns), lease })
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
        put.through_batch(self.handle.clone(), self.lease.id()).send(&self.partition)
    }

    /// Removes these rows, for all tasks.
    pub fn clear(&self) -> Call<()> {
        let (rows, lease) = (Some(self.handle.clone()), Some(self.lease.id()));
        self.partition.clear(Clear { rows, lease, ..Clear::default() })
    }

    pub(super) fn lease_id(&self) -> LeaseId {
        self.lease.id()
    }

    /// Marks the rows as done, so that this task is not offered them again.
    pub fn acknowledge(self) -> Call<()> {
        self.lease.acknowledge()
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
