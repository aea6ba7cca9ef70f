//! Calls that read rows, or take them.

use std::sync::Arc;
use std::time::Duration;

use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::messages::{
    Describe, Described, Fetch, Fields, List, Listing, Resolve, Resolved, RowList, Rows, Take, Taken,
};
use headrace_protocol::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::client::WireClient;
use super::lease::{Fetched, Lease};
use super::partition::EncodedPartition;
use crate::link::{Patience, Session, whole_millis};
use crate::runtime::Call;
use crate::trace::{self, Traced, sizes_of};
use crate::transfer::{Gathered, KeptCells, Tensors, gather};

/// A take whose rows cannot be read for this long gives them back, and sees what there is then.
const UNREADABLE_TIME_MAX: Duration = Duration::from_secs(10);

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
                session.outwait(Patience::FULL, read_patiently(&session, request, tensors)).await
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
            let patience = Patience::for_news(request.timeout_ms);
            let taken = session.outwait(patience, client.lease_and_read(&session, request, tensors)).await;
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
            let patience = request.timeout_ms.map_or(Patience::FULL, Patience::for_news);
            let fetched = session.outwait(patience, fetch(&session, request)).await;
            trace::end(span, fetched, |record, (described, _)| record.ids.clone_from(&described.rows.ids))
        })
    }

    pub fn describe(&self, request: Describe) -> Call<Described> {
        self.call(|client| async move {
            let (session, span) = client.begin(Traced::Describe(&request)).await?;
            trace::end(
                span,
                session.outwait(Patience::FULL, session.controller.ask(request)).await,
                |record, described| {
                    (record.ids, record.keys) = (described.rows.ids.clone(), Vec::new());
                },
            )
        })
    }

    async fn lease_and_read(&self, session: &Arc<Session>, mut request: Take, tensors: Tensors) -> Result<Leased> {
        let (started, timeout_ms) = (Instant::now(), request.timeout_ms);
        let mut attempts = session.attempts(Patience::for_news(timeout_ms));
        loop {
            let taken = session.controller.hold(request.clone()).await;
            request.timeout_ms = timeout_ms.saturating_sub(whole_millis(started.elapsed()));
            let (Taken { rows, columns, lease }, hold) = match taken {
                Err(answer) if answer == Error::ask_again() => continue,
                Err(failure) => {
                    attempts.after(failure).await?;
                    continue;
                }
                Ok(taken) => taken,
            };
            // A lease keeps rows from other consumers, but not their cells from writers.
            let needs_keeping = columns.iter().any(|column| tensors.defers(column));
            let mut gathered =
                if needs_keeping { Ok(None) } else { gather(session, columns, rows.ids.len(), None).await };
            let waited_before = attempts.waited();
            loop {
                match gathered {
                    Ok(Some(columns)) => return Ok((rows, columns, Lease::new(lease, self.clone(), hold))),
                    Ok(None) => {}
                    // Somebody cleared one of the rows. The others go back, and the take starts over.
                    Err(failure) if failure.kind() == ErrorKind::NotFound => break,
                    // So it does once a cell counts as lost, and is passed over.
                    Err(lost)
                        if lost.kind() == ErrorKind::Unavailable
                            && !lost.is_outage()
                            && !attempts.waited().is_zero() =>
                    {
                        break;
                    }
                    Err(failure) => {
                        attempts.after(failure).await?;
                        if attempts.waited() > waited_before + UNREADABLE_TIME_MAX {
                            break;
                        }
                    }
                }
                let (partition, fields) = (request.partition.clone(), Some(Fields { names: request.fields.clone() }));
                let again = Resolve { partition, rows: rows.handle(), fields, lenient: false, keeps_cells: false };
                gathered = read(session, again, tensors).await.map(|(_, columns)| Some(columns));
            }
            request.timeout_ms = timeout_ms.saturating_sub(whole_millis(started.elapsed()));
        }
    }
}

async fn fetch(session: &Session, request: Fetch) -> Result<(Described, Fetched)> {
    let request = request.into();
    loop {
        match session.controller.hold_borrowed::<Fetch>(&request).await {
            Err(answer) if answer == Error::ask_again() => {}
            fetched => return fetched.map(|(rows, hold)| (rows, Fetched::new(hold))),
        }
    }
}

async fn read_patiently(session: &Arc<Session>, mut request: Resolve, tensors: Tensors) -> Result<Read> {
    let mut attempts = session.attempts(Patience::FULL);
    loop {
        match read(session, session.spare(&mut request), tensors).await {
            Err(failure) => attempts.after(failure).await?,
            read => return read,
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
