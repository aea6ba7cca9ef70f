//! Moves cell bytes between TCP clients or peers and the arena, on connections of their own so that no request waits for them.

use std::sync::Arc;

use headrace_net::{Socket, TICK};
use headrace_protocol::limits::REQUEST_BYTES_MAX;
use headrace_protocol::messages::{Done, Ping, Pinned, Read, Reply, Request, RequestBody, Write};
use headrace_protocol::{Result, Slice, Ticket};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::platform::crashed;
use crate::session::unknown_request;
use crate::unit::{LOAD_TIME_MAX, Unit};

/// Serves one transfer after another, until the connection ends.
pub async fn serve(unit: &Arc<Unit>, connection: u64, socket: &Socket) -> Result<()> {
    let ticket = Ticket { connection, request: 0 };
    loop {
        let outcome = match socket.receive_frame::<Request>(REQUEST_BYTES_MAX).await?.body {
            Some(RequestBody::Write(write)) => receive(unit, ticket, socket, write).await,
            Some(RequestBody::Read(read)) => send(unit, ticket, socket, read).await,
            _ => Err(unknown_request()),
        };
        unit.change(|state| state.bulk_readers.remove(&ticket));
        unit.release(ticket);
        outcome?;
    }
}

async fn receive(unit: &Unit, ticket: Ticket, socket: &Socket, write: Write) -> Result<()> {
    let slice = Slice::new(write.allocation, write.offset..write.offset.saturating_add(write.length));
    let extents = unit.change(|state| state.store.pin_reservation(ticket, slice))?;
    socket.receive_into_arena(&unit.arena, &extents).await?;
    unit.change(|state| state.traffic.tcp_written += extents.total_bytes());
    socket.send_frame(&Reply::from(Done {})).await
}

async fn send(unit: &Arc<Unit>, ticket: Ticket, socket: &Socket, read: Read) -> Result<()> {
    let (started, confirms) = (Instant::now(), read.confirms);
    let mut pinned = keeping_alive(socket, pin(unit, ticket, read)).await?;
    unit.meter.record("GET_DATA", started.into_std(), pinned.as_ref().map_or(true, |pinned| pinned.damage.is_some()));
    let extents = pinned.as_mut().map(|pinned| std::mem::take(&mut pinned.extents)).unwrap_or_default();
    unit.change(|state| state.traffic.tcp_read += extents.total_bytes());
    let awaits_receipt = confirms && pinned.as_ref().is_ok_and(Pinned::has_bytes);
    socket.send_frame(&Reply::from(pinned)).await?;
    socket.send_from_arena(&unit.arena, &extents, awaits_receipt).await?;
    if awaits_receipt {
        socket.receive_request::<Ping>().await?;
        socket.send_frame(&Reply::from(Done {})).await?;
    }
    Ok(())
}

/// Tells the reader to go on waiting for as long as the disk or a peer takes.
async fn keeping_alive<T>(socket: &Socket, work: impl Future<Output = T>) -> Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(outcome) => return Ok(outcome),
            Err(_) => socket.send_frame(&Reply::from(Done {})).await?,
        }
    }
}

async fn pin(unit: &Arc<Unit>, ticket: Ticket, Read { slices, origin, .. }: Read) -> Result<Pinned> {
    let (slices, _kept_until_pinned) = match origin {
        Some(origin) => unit.mirror(origin, &slices).await?,
        None => (slices, Vec::new()),
    };
    let (sender, mut loaded) = oneshot::channel();
    let pinned = unit.change(|state| {
        state.bulk_readers.insert(ticket, sender);
        state.pin(ticket, slices)
    });
    if let Some(pinned) = pinned? {
        return Ok(pinned);
    }
    loop {
        match tokio::time::timeout(LOAD_TIME_MAX, &mut loaded).await {
            Ok(pinned) => return pinned.unwrap_or_else(|_| Err(crashed())),
            Err(_) => unit.change(|state| state.store.refuse(ticket)).map_or(Ok(()), Err)?,
        }
    }
}
