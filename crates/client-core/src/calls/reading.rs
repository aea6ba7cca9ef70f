//! Calls that read rows, or take them.

use std::sync::Arc;
use std::time::Duration;

use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::messages::{
    Describe, Described, Fetch, Fields, Request, RequestBody, Resolve, Resolved, RowList, Take, Taken,
};
use headrace_protocol::{Error, ErrorKind, Result, quote_some};
use tokio::time::Instant;

use super::client::{PUT_TIMEOUT, WireClient};
use super::lease::{Fetched, Lease};
use super::partition::EncodedPartition;
use crate::link::{Patience, Session, whole_millis};
use crate::runtime::Call;
use crate::trace::{self, Traced, sizes_of};
use crate::transfer::{Gathered, KeptCells, Reading, Tensors, gather};

/// A take whose rows cannot be read for this long gives them back, and sees what there is then.
const UNREADABLE_TIME_MAX: Duration = Duration::from_secs(10);

/// The columns of the [`Resolved`] have moved into the [`Gathered`].
type Read = (Resolved, Vec<Gathered>);
/// It is for the caller to [note the delivery](Lease::note_delivery).
pub type Leased = (RowList, Vec<Gathered>, Lease);

impl EncodedPartition {
    /// The request's own `partition` is ignored.
    pub fn get(&self, request: Resolve, reading: Reading) -> Call<Read> {
        let request = Resolve { partition: self.name.clone(), ..request };
        self.client.call(|client| async move {
            let (session, span) = client.begin(Traced::Get(&request), Patience::FULL).await?;
            let getting = async {
                let (rows, fields) = (request.rows.len(), request.fields.as_ref().map(|fields| &fields.names[..]));
                check_name("partition", &request.partition)?;
                check_batch(rows, fields.map_or(0, <[_]>::len))?;
                reading.windows.check(fields, Some(rows as u64))?;
                session.outwait(Patience::FULL, read_patiently(&session, request, &reading)).await
            };
            trace::end(span, getting.await, |record, (_, columns)| record.columns = sizes_of(columns))
        })
    }

    /// The request's own `partition` is ignored.
    pub fn take(&self, request: Take, reading: Reading) -> Result<Call<Leased>> {
        let sliced_fields = reading.windows.0.keys().cloned().collect();
        let request = Take { partition: self.name.clone(), sliced_fields, ..request };
        request.check()?;
        reading.windows.check(Some(&request.fields), request.row_count)?;
        Ok(self.client.call(|client| async move {
            let patience = Patience::for_news(request.timeout_ms);
            let (session, span) = client.begin(Traced::Take(&request), patience).await?;
            let taken = session.await_news(patience, client.lease_and_read(&session, request, &reading)).await;
            trace::end(span, taken, |record, (rows, columns, _)| {
                (record.ids, record.columns) = (rows.ids.clone(), sizes_of(columns));
            })
        }))
    }
}

impl WireClient {
    pub fn fetch(&self, request: Fetch) -> Call<(Described, Fetched)> {
        self.call(|client| async move {
            let patience = request.timeout_ms.map_or(Patience::FULL, Patience::for_news);
            let (session, span) = client.begin(Traced::Fetch(&request), patience).await?;
            let fetched = session.await_news(patience, fetch(&session, request)).await;
            trace::end(span, fetched, |record, (described, _)| record.ids.clone_from(&described.rows.ids))
        })
    }

    pub fn describe(&self, request: Describe) -> Call<Described> {
        self.call(|client| async move {
            let (session, span) = client.begin(Traced::Describe(&request), Patience::FULL).await?;
            trace::end(
                span,
                session.outwait(Patience::FULL, session.controller.ask(request)).await,
                |record, described| {
                    (record.ids, record.keys) = (described.rows.ids.clone(), Vec::new());
                },
            )
        })
    }

    async fn lease_and_read(&self, session: &Arc<Session>, mut request: Take, reading: &Reading) -> Result<Leased> {
        let (started, timeout_ms) = (Instant::now(), request.timeout_ms);
        let mut attempts = session.attempts(Patience::for_news(timeout_ms));
        loop {
            let taken = session.controller.hold(request.clone()).await;
            request.timeout_ms = timeout_ms.saturating_sub(whole_millis(started.elapsed()));
            let (Taken { rows, columns, lease }, mut hold) = match taken {
                Err(answer) if answer == Error::ask_again() => continue,
                Err(failure) => {
                    attempts.after(failure).await?;
                    continue;
                }
                Ok(taken) => taken,
            };
            // A lease keeps rows from other consumers, but not their cells from writers.
            let needs_keeping = columns.iter().any(|column| reading.tensors.defers(column));
            let mut gathered =
                if needs_keeping { Ok(None) } else { gather(session, columns, rows.ids.len(), reading, None).await };
            let waited_before = attempts.waited();
            loop {
                match gathered {
                    Ok(Some(columns)) => {
                        let lease = Lease::new(lease, rows.handle(), self.clone(), hold);
                        return Ok((rows, columns, lease));
                    }
                    Ok(None) => {}
                    // Somebody cleared one of the rows. The others go back, and the take starts over.
                    Err(failure) if failure.kind() == ErrorKind::NotFound => break,
                    // A value that cannot be sliced is its row's own fault, so that attempt counts.
                    Err(unfit) if unfit.kind() == ErrorKind::InvalidInput => {
                        hold.has_failed = true;
                        let keys = Vec::from_iter(rows.optional_keys()?.flatten());
                        return Err(if keys.is_empty() {
                            unfit
                        } else {
                            unfit.remark(format_args!("the batch has the keys {}", quote_some(&keys)))
                        });
                    }
                    // The take also starts over once a cell counts as lost, and is passed over.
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
                let again = Resolve { partition, rows: rows.handle(), fields, ..Resolve::default() };
                gathered = read(session, again, reading).await.map(|(_, columns)| Some(columns));
            }
            request.timeout_ms = timeout_ms.saturating_sub(whole_millis(started.elapsed()));
        }
    }
}

async fn fetch(session: &Session, request: Fetch) -> Result<(Described, Fetched)> {
    let (started, timeout) = (Instant::now(), request.timeout_ms.map_or(PUT_TIMEOUT, Duration::from_millis));
    let (mut request, time_left) = (Request::from(request), || timeout.saturating_sub(started.elapsed()));
    loop {
        match session.controller.hold_borrowed::<Fetch>(&request).await {
            Err(answer) if answer == Error::ask_again() => {}
            Err(full) if session.pause_for_room(&full, time_left()).await => {}
            fetched => return fetched.map(|(rows, hold)| (rows, Fetched::new(hold))),
        }
        if let Some(RequestBody::Fetch(Fetch { timeout_ms: Some(timeout_ms), .. })) = &mut request.body {
            *timeout_ms = whole_millis(time_left());
        }
    }
}

async fn read_patiently(session: &Arc<Session>, mut request: Resolve, reading: &Reading) -> Result<Read> {
    let mut attempts = session.attempts(Patience::FULL);
    loop {
        match read(session, session.spare(&mut request), reading).await {
            Err(failure) => attempts.after(failure).await?,
            read => return read,
        }
    }
}

/// The first attempt costs the controller nothing. If a writer gets in between, the second has the cells kept for it.
async fn read(session: &Arc<Session>, request: Resolve, reading: &Reading) -> Result<Read> {
    let rows = request.rows.len();
    // A deferred read cannot start over, so its cells are kept from the outset.
    if reading.tensors == Tensors::Read {
        let mut resolved = session.controller.ask(request.clone()).await?;
        if let Some(columns) = gather(session, std::mem::take(&mut resolved.columns), rows, reading, None).await? {
            return Ok((resolved, columns));
        }
    }
    let (mut resolved, hold) = session.controller.hold(Resolve { keeps_cells: true, ..request }).await?;
    let kept = Arc::new(KeptCells { session: Arc::clone(session), _hold: hold });
    let deferring = (reading.tensors == Tensors::Deferred).then_some(&kept);
    let columns = gather(session, std::mem::take(&mut resolved.columns), rows, reading, deferring).await?;
    Ok((resolved, columns.ok_or_else(|| kept.loss())?))
}
