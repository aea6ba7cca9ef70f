//! Moves cell bytes between TCP clients and the arena, on connections of their own so that no request waits for them.

use headrace_net::{Socket, TICK};
use headrace_protocol::limits::REQUEST_BYTES_MAX;
use headrace_protocol::messages::{Done, Pinned, Read, Reply, Request, RequestBody, Write};
use headrace_protocol::{Result, Slices, Ticket};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::session::unknown_request;
use crate::unit::{LOAD_TIME_MAX, Unit};

/// Serves one transfer after another, until the connection ends.
pub async fn serve(unit: &Unit, connection: u64, socket: &Socket) -> Result<()> {
    let ticket = Ticket { connection, request: 0 };
    loop {
        let outcome = match socket.receive_frame::<Request>(REQUEST_BYTES_MAX).await?.body {
            Some(RequestBody::Write(write)) => receive(unit, ticket, socket, write).await,
            Some(RequestBody::Read(read)) => send(unit, ticket, socket, read).await,
            _ => Err(unknown_request()),
        };
        unit.release(ticket);
        outcome?;
    }
}

async fn receive(unit: &Unit, ticket: Ticket, socket: &Socket, write: Write) -> Result<()> {
    let extents = unit.change(|state| state.store.pin_reservation(ticket, write.allocation))?;
    socket.receive_into_arena(&unit.arena, &extents).await?;
    unit.change(|state| state.traffic.tcp_written += extents.total_bytes());
    socket.send_frame(&Reply::from(Done {})).await
}

async fn send(unit: &Unit, ticket: Ticket, socket: &Socket, read: Read) -> Result<()> {
    let started = Instant::now();
    let mut pinned = pin(unit, ticket, socket, read.slices).await;
    unit.meter.record("GET_DATA", started.into_std(), pinned.as_ref().map_or(true, |pinned| pinned.damage.is_some()));
    let extents = pinned.as_mut().map(|pinned| std::mem::take(&mut pinned.extents)).unwrap_or_default();
    unit.change(|state| {
        state.bulk_readers.remove(&ticket);
        state.traffic.tcp_read += extents.total_bytes();
    });
    socket.send_frame(&Reply::from(pinned)).await?;
    Ok(socket.send_from_arena(&unit.arena, &extents).await?)
}

/// Tells the client to go on waiting for as long as the disk takes.
async fn pin(unit: &Unit, ticket: Ticket, socket: &Socket, slices: Slices) -> Result<Pinned> {
    let (sender, mut loaded) = oneshot::channel();
    let pinned = unit.change(|state| {
        state.bulk_readers.insert(ticket, sender);
        state.pin(ticket, slices)
    });
    if let Some(pinned) = pinned? {
        return Ok(pinned);
    }
    let started = Instant::now();
    loop {
        if let Ok(Ok(pinned)) = tokio::time::timeout(TICK, &mut loaded).await {
            return pinned;
        }
        if started.elapsed() > LOAD_TIME_MAX {
            unit.change(|state| state.store.refuse(ticket)).map_or(Ok(()), Err)?;
        }
        socket.send_frame(&Reply::from(Done {})).await?;
    }
}
