//! Calls that read rows, or take them.

use std::sync::Arc;
use std::time::Instant;

use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::messages::{
    Describe, Described, Fetch, Fields, List, Listing, Resolve, Resolved, RowList, Rows, Take, Taken,
};
use headrace_protocol::{ErrorKind, Result};

use super::client::WireClient;
use super::lease::{Fetched, Lease};
use super::partition::EncodedPartition;
use crate::link::{Session, whole_millis};
use crate::runtime::Call;
use crate::trace::{self, Traced, sizes_of};
use crate::transfer::{Gathered, KeptCells, Tensors, gather};

/// The columns of the [`Resolved`] have moved into the [`Gathered`].
type Read = (Resolved, Vec<Gathered>);
/// It is for the caller to [note the delivery](Lease::note_delivery).
pub type Leased = (RowList, Vec<Gathered>, Lease);

impl EncodedPartition {
    pub fn get(&self, rows: Rows, fields: Option<Vec<String>>, lenient: bool, tensors: Tensors) -> Call<Read> {
        let (field_count, fields) = (fields.as_ref().map_or(0, Vec::len), fields.map(|names| Fields { names }));
        let request = Resolve { partition: self.name.clone(), rows, fields, lenient, keeps_cells: false };
        self.client.call(|client| async move {
            let (session, span) = client.begin(Traced::Get(&request)).await?;
            let reading = async {
                check_name("partition", &request.partition)?;
                check_batch(request.rows.len(), field_count)?;
                read(&session, request, tensors).await
            };
            trace::end(span, reading.await, |record, (_, columns)| record.columns = sizes_of(columns))
        })
    }

    /// The request's own `partition` is ignored.
    pub fn take(&self, request: Take, tensors: Tensors) -> Result<Call<Leased>> {
        let request = Take { partition: self.name.clone(), ..request };
        request.check()?;
        Ok(self.client.call(|client| async move {
            let (session, span) = client.begin(Traced::Take(&request)).await?;
            let taken = client.lease_and_read(&session, request, tensors).await;
            trace::end(span, taken, |record, (rows, columns, _)| {
                (record.ids, record.columns) = (rows.ids.clone(), sizes_of(columns));
            })
        }))
    }
}

impl WireClient {
    /// One partition, or all.
    pub fn list(&self, partition: Option<&str>, filter: Vec<u8>) -> Call<Listing> {
        self.ask(List { partition: partition.map(Into::into), filter })
    }

    pub fn fetch(&self, request: Fetch) -> Call<(Described, Fetched)> {
        self.call(|client| async move {
            let (session, span) = client.begin(Traced::Fetch(&request)).await?;
            let fetched = session.controller.hold(request).await.map(|(rows, hold)| (rows, Fetched::new(hold)));
            trace::end(span, fetched, |record, (described, _)| record.ids.clone_from(&described.rows.ids))
        })
    }

    pub fn describe(&self, request: Describe) -> Call<Described> {
        self.call(|client| async move {
            let (session, span) = client.begin(Traced::Describe(&request)).await?;
            trace::end(span, session.controller.ask(request).await, |record, described| {
                (record.ids, record.keys) = (described.rows.ids.clone(), Vec::new());
            })
        })
    }

    async fn lease_and_read(&self, session: &Arc<Session>, mut request: Take, tensors: Tensors) -> Result<Leased> {
        let (started, timeout_ms) = (Instant::now(), request.timeout_ms);
        loop {
            let (Taken { rows, columns, lease }, hold) = session.controller.hold(request.clone()).await?;
            // A lease keeps rows from other consumers, but not their cells from writers.
            let needs_keeping = columns.iter().any(|column| tensors.defers(column));
            let gathered = if needs_keeping { None } else { gather(session, columns, rows.ids.len(), None).await? };
            let columns = match gathered {
                Some(columns) => Ok(columns),
                None => {
                    let (partition, fields) =
                        (request.partition.clone(), Some(Fields { names: request.fields.clone() }));
                    let again = Resolve { partition, rows: rows.handle(), fields, lenient: false, keeps_cells: false };
                    read(session, again, tensors).await.map(|(_, columns)| columns)
                }
            };
            match columns {
                // Somebody cleared one of the rows. The others go back, and the take starts over.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    request.timeout_ms = timeout_ms.saturating_sub(whole_millis(started.elapsed()));
                }
                columns => return Ok((rows, columns?, Lease::new(lease, self.clone(), hold))),
            }
        }
    }
}

/// The first attempt costs the controller nothing. If a writer gets in between, the second has the cells kept for it.
async fn read(session: &Arc<Session>, request: Resolve, tensors: Tensors) -> Result<Read> {
    let rows = request.rows.len();
    // A deferred read cannot start over, so its cells are kept from the outset.
    if tensors == Tensors::Read {
        let mut resolved = session.controller.ask(request.clone()).await?;
        if let Some(columns) = gather(session, std::mem::take(&mut resolved.columns), rows, None).await? {
            return Ok((resolved, columns));
        }
    }
    let (mut resolved, hold) = session.controller.hold(Resolve { keeps_cells: true, ..request }).await?;
    let kept = Arc::new(KeptCells { session: Arc::clone(session), _hold: hold });
    let deferring = (tensors == Tensors::Deferred).then_some(&kept);
    let columns = gather(session, std::mem::take(&mut resolved.columns), rows, deferring).await?;
    Ok((resolved, columns.ok_or_else(|| kept.loss())?))
}
