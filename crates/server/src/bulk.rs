//! Moves cell bytes between TCP clients and the arena, on connections of their own so that no request waits for them.

use headrace_net::Socket;
use headrace_protocol::limits::REQUEST_BYTES_MAX;
use headrace_protocol::messages::{Done, Pinned, Read, Reply, Request, RequestBody, Write};
use headrace_protocol::{Result, Ticket};

use crate::session::unknown_request;
use crate::unit::Unit;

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
    socket.send_frame(&Reply::from(Done {})).await
}

async fn send(unit: &Unit, ticket: Ticket, socket: &Socket, read: Read) -> Result<()> {
    let Pinned { stale, extents, .. } = unit.pin(ticket, &read.slices)?;
    socket.send_frame(&Reply::from(Pinned { stale, ..Pinned::default() })).await?;
    Ok(socket.send_from_arena(&unit.arena, &extents).await?)
}
