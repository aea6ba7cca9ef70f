//! The calls in terms of wire messages, for the Python bindings and the command. Not part of the public API.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use headrace_memory::fork::Uninherited;
use headrace_net::Token;
use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::messages::{
    Acknowledge, Fields, Publish, Published, Query, Resolve, Resolved, Rows, Summarize, Summary, Take, Taken, Usage,
};
use headrace_protocol::{ErrorKind, Result, UnitId, ensure};

use crate::connection::Hold;
use crate::gather::gather;
pub use crate::gather::{Gathered, is_uniform};
pub use crate::runtime::{Task, spawn};
use crate::session::Session;
pub use crate::unit::whole_millis;
use crate::{Call, Client};

/// How long a put waits for room, unless the caller says otherwise.
pub const PUT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a take waits for rows, unless the caller says otherwise.
pub const TAKE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a read goes on trying while writers keep replacing its cells.
const REREAD_TIME_MAX: Duration = Duration::from_secs(30);

/// Row ids mean something only to the incarnation of the controller that gave them out. `None` where none are used.
pub type Issuer = Option<u64>;

fn check_issuer(session: &Session, issuer: Issuer) -> Result<()> {
    let is_current = issuer.is_none_or(|incarnation| incarnation == session.incarnation);
    ensure!(is_current, NotFound, "the rows belong to an earlier run of {}", session.controller.name());
    Ok(())
}

/// Asks the controller something that involves no cell bytes.
pub fn ask<Q: Query<Answer: Send> + Send + 'static>(client: &Client, query: Q, issuer: Issuer) -> Call<Q::Answer> {
    client.call(move |session| async move {
        check_issuer(&session, issuer)?;
        session.controller.ask(query).await
    })
}

/// `parts` are the bytes of the cells, column after column.
pub fn put(
    client: &Client,
    mut publish: Publish,
    parts: Vec<Bytes>,
    timeout: Duration,
    issuer: Issuer,
) -> Call<Published> {
    client.call(move |session| async move {
        check_issuer(&session, issuer)?;
        publish.check()?;
        let length = publish.total_bytes();
        let given: u64 = parts.iter().map(|part| part.len() as u64).sum();
        ensure!(given == length, InvalidInput, "the columns have {given} bytes where their shapes call for {length}");
        if length == 0 {
            return session.controller.ask(publish).await;
        }
        let reservation = session.reserve(length, timeout).await?;
        (publish.unit, publish.allocation) = reservation.place();
        let space = reservation.fill(parts).await?;
        // A caller who cancelled during the copy may already have changed the source, so that must be noticed first.
        crate::runtime::notice_cancellation().await;
        let published = session.controller.ask(publish).await?;
        space.forget();
        Ok(published)
    })
}

/// The columns of the [`Resolved`] are moved into the [`Gathered`].
pub fn get(client: &Client, request: Resolve, issuer: Issuer) -> Call<(Resolved, Vec<Gathered>)> {
    client.call(move |session| async move {
        check_issuer(&session, issuer)?;
        check_name("partition", &request.partition)?;
        check_batch(request.rows.len(), request.fields.as_ref().map_or(0, |fields| fields.names.len()))?;
        read(&session, request).await
    })
}

async fn read(session: &Session, request: Resolve) -> Result<(Resolved, Vec<Gathered>)> {
    let started = Instant::now();
    loop {
        let mut resolved = session.controller.ask(request.clone()).await?;
        if let Some(columns) = gather(session, std::mem::take(&mut resolved.columns), request.rows.len()).await? {
            return Ok((resolved, columns));
        }
        ensure!(started.elapsed() < REREAD_TIME_MAX, Deadline, "the rows are overwritten faster than they can be read");
    }
}

/// The columns of the [`Taken`] are moved into the [`Gathered`].
pub fn take(client: &Client, mut request: Take) -> Call<(Taken, Vec<Gathered>, Lease)> {
    client.call(move |session| async move {
        request.check()?;
        let (started, timeout_ms) = (Instant::now(), request.timeout_ms);
        loop {
            let (mut taken, hold) = session.controller.hold(request.clone()).await?;
            let columns = match gather(&session, std::mem::take(&mut taken.columns), taken.ids.len()).await? {
                Some(columns) => Ok(columns),
                None => {
                    let (partition, rows) = (request.partition.clone(), Rows::by_id(taken.ids.clone()));
                    let fields = Some(Fields { names: request.fields.clone() });
                    read(&session, Resolve { partition, rows, fields, lenient: false })
                        .await
                        .map(|(_, columns)| columns)
                }
            };
            match columns {
                // Somebody cleared one of the rows. The others go back, and the take starts over.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    request.timeout_ms = timeout_ms.saturating_sub(whole_millis(started.elapsed()));
                }
                columns => {
                    let hold = Uninherited::new(Mutex::new(Some(hold)));
                    return Ok((taken, columns?, Lease { hold, incarnation: session.incarnation }));
                }
            }
        }
    })
}

/// Keeps taken rows from other consumers. They are offered again if it is dropped. A forked child cannot end it.
pub struct Lease {
    hold: Uninherited<Mutex<Option<Hold>>>,
    incarnation: u64,
}

impl Lease {
    pub fn issuer(&self) -> Issuer {
        Some(self.incarnation)
    }

    /// Does nothing if the lease was already acknowledged or released.
    pub fn acknowledge(&self) -> Call<()> {
        let hold = self.end();
        Call::new(async move {
            let Some((request, hold)) = hold.and_then(|hold| Some((hold.request()?, hold))) else { return Ok(()) };
            let acknowledged = hold.connection().ask(Acknowledge { request }).await;
            acknowledged.map_err(|error| error.context("cannot acknowledge the batch"))?;
            hold.forget();
            Ok(())
        })
    }

    pub fn release(&self) {
        drop(self.end());
    }

    fn end(&self) -> Option<Hold> {
        self.hold.get()?.lock().unwrap().take()
    }
}

/// Has unattached units, each given by its address and token, join the client's controller.
pub fn introduce(client: &Client, units: Vec<(String, String)>) -> Call<()> {
    client.call(|session| async move {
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
    client.call(|session| async move {
        let summary = session.controller.ask(Summarize {}).await?;
        let units = session.fetch_units().await?.into_iter().map(|unit| async move {
            UnitStatus { id: unit.id, address: unit.address, capacity: unit.capacity, usage: unit.measure().await }
        });
        Ok((summary, join_all(units).await))
    })
}
