//! The calls in terms of wire messages, for the Python bindings and the command. Not part of the public API.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::try_join_all;
use headrace_memory::fork::Uninherited;
use headrace_net::Token;
use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::messages::{
    Described, Done, Fetch, Fields, Publish, Published, Query, Resolve, Resolved, Retag, RowList, Summarize, Summary,
    Take, Taken, Usage,
};
use headrace_protocol::{ErrorKind, Result, UnitId};

pub use crate::checkpoint::{Load, load_checkpoint, save_checkpoint};
use crate::deferred::gather_kept;
pub use crate::deferred::{Deferred, Tensors};
use crate::gather::gather;
pub use crate::gather::{Gathered, is_uniform};
pub use crate::lease::{Fetched, Lease};
pub use crate::runtime::{Task, map, run_here, spawn, wait_for};
use crate::session::Session;
pub use crate::unit::whole_millis;
use crate::{Call, Client};

/// How long a put waits for room, unless the caller says otherwise.
pub const PUT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a take waits for rows, unless the caller says otherwise.
pub const TAKE_TIMEOUT: Duration = Duration::from_secs(600);

/// Asks the controller something that involves no cell bytes.
pub fn ask<Q: Query<Answer: Send> + Send + 'static>(client: &Client, query: Q) -> Call<Q::Answer> {
    client.recorded_call(query, |session, query| async move { session.controller.ask(query).await })
}

/// As [`ask`], for those who watch a deployment, and go on through its restarts.
pub fn inspect<Q: Query<Answer: Send> + Send + 'static>(client: &Client, query: Q) -> Call<Q::Answer> {
    client.call_any_run(|session| async move { session.controller.ask(query).await })
}

pub fn retag(client: &Client, request: Retag) -> Call<Done> {
    client.recorded_call(request, |session, request| async move {
        session.ask_with_room(request, Instant::now(), PUT_TIMEOUT).await
    })
}

/// As [`ask`], for a request that may be kept waiting. Cancelling the call withdraws it.
pub fn await_answer<Q: Query<Answer: Send> + Send + 'static>(client: &Client, query: Q) -> Call<Q::Answer> {
    client.recorded_call(query, |session, query| async move {
        let (answer, place) = session.controller.hold(query).await?;
        place.forget();
        Ok(answer)
    })
}

pub fn fetch(client: &Client, request: Fetch) -> Call<(Described, Fetched)> {
    client.recorded_call(request, |session, request| async move {
        let (described, hold) = session.controller.hold(request).await?;
        Ok((described, Fetched(Uninherited::new(Mutex::new(Some(hold))))))
    })
}

/// `parts` are the bytes of the cells, column after column.
pub fn put(client: &Client, publish: Publish, parts: Vec<Bytes>, timeout: Duration) -> Call<Published> {
    client.recorded_call(publish, move |session, publish| async move {
        publish.check()?;
        session.store(publish, parts, timeout).await
    })
}

/// The columns of the [`Resolved`] are moved into the [`Gathered`].
pub fn get(client: &Client, request: Resolve) -> Call<(Resolved, Vec<Gathered>)> {
    get_with(client, request, Tensors::Read)
}

pub fn get_with(client: &Client, request: Resolve, tensors: Tensors) -> Call<(Resolved, Vec<Gathered>)> {
    client.recorded_call(request, move |session, request| async move {
        check_name("partition", &request.partition)?;
        check_batch(request.rows.len(), request.fields.as_ref().map_or(0, |fields| fields.names.len()))?;
        read(&session, request, tensors).await
    })
}

/// The first attempt costs the controller nothing. If a writer gets in between, the second has the cells kept for it.
async fn read(session: &Arc<Session>, request: Resolve, tensors: Tensors) -> Result<(Resolved, Vec<Gathered>)> {
    let rows = request.rows.len();
    // A deferred read cannot start over, so its cells are kept from the outset.
    if tensors == Tensors::Read {
        let mut resolved = session.controller.ask(request.clone()).await?;
        if let Some(columns) = gather(session, std::mem::take(&mut resolved.columns), rows).await? {
            return Ok((resolved, columns));
        }
    }
    let (mut resolved, kept) = session.controller.hold(Resolve { keeps_cells: true, ..request }).await?;
    let columns = gather_kept(session, std::mem::take(&mut resolved.columns), rows, kept, tensors).await?;
    Ok((resolved, columns))
}

pub fn take(client: &Client, request: Take) -> Call<(RowList, Vec<Gathered>, Lease)> {
    take_with(client, request, Tensors::Read)
}

pub fn take_with(client: &Client, request: Take, tensors: Tensors) -> Call<(RowList, Vec<Gathered>, Lease)> {
    let holder = client.clone();
    client.recorded_call(request, move |session, mut request| async move {
        request.check()?;
        let (started, timeout_ms) = (Instant::now(), request.timeout_ms);
        loop {
            let (Taken { rows, columns, lease }, hold) = session.controller.hold(request.clone()).await?;
            // A lease keeps rows from other consumers, but not their cells from writers.
            let needs_keeping = columns.iter().any(|column| tensors.defers(column));
            let gathered = if needs_keeping { None } else { gather(&session, columns, rows.ids.len()).await? };
            let columns = match gathered {
                Some(columns) => Ok(columns),
                None => {
                    let (partition, fields) =
                        (request.partition.clone(), Some(Fields { names: request.fields.clone() }));
                    let again = Resolve { partition, rows: rows.handle(), fields, lenient: false, keeps_cells: false };
                    read(&session, again, tensors).await.map(|(_, columns)| columns)
                }
            };
            match columns {
                // Somebody cleared one of the rows. The others go back, and the take starts over.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    request.timeout_ms = timeout_ms.saturating_sub(whole_millis(started.elapsed()));
                }
                columns => return Ok((rows, columns?, Lease::new(lease, holder, hold))),
            }
        }
    })
}

/// Has unattached units, each given by its address and token, join the client's controller.
pub fn introduce(client: &Client, units: Vec<(String, String)>) -> Call<()> {
    client.call_any_run(|session| async move {
        let introductions = units.iter().map(async |(address, token)| {
            let introduced = session.introduce(address, Token::new(token)?).await;
            introduced.map_err(|error| error.context(format_args!("the storage unit at {}", address.escape_debug())))
        });
        try_join_all(introductions.collect::<Vec<_>>()).await.map(drop)
    })
}

pub struct UnitStatus {
    pub id: UnitId,
    pub address: SocketAddr,
    pub capacity: u64,
    /// With whether this client reaches the unit through shared memory.
    pub usage: Result<(Usage, bool)>,
}

pub fn status(client: &Client) -> Call<(Summary, Vec<UnitStatus>)> {
    client.call_any_run(|session| async move {
        let summary = session.controller.ask(Summarize {}).await?;
        Ok((summary, session.measure_units().await?))
    })
}

pub fn measure_units(client: &Client) -> Call<Vec<UnitStatus>> {
    client.call_any_run(|session| async move { session.measure_units().await })
}
