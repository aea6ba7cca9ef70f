//! Reserves space in a unit, and fills it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use headrace_net::Socket;
use headrace_protocol::limits::{ENCLOSED_BYTES_MAX, HANDSHAKE_BYTES_MAX};
use headrace_protocol::messages::{Done, Persist, Reply, Request, Reserve, Reserved, Stripe, Write};
use headrace_protocol::{AllocationId, ErrorKind, Result};

use super::bulk::BulkPool;
use super::{Path, Unit};
use crate::link::connection::Hold;
use crate::runtime::{self, lanes};

/// Space in a unit that belongs to one put.
pub struct Reservation {
    unit: Arc<Unit>,
    path: Path,
    reserved: Reserved,
    length: u64,
    goes_to_folder: bool,
    hold: Hold,
}

/// Where a stripe lies, and what keeps its space until it is published.
pub type Placed = (Stripe, Hold);

impl Unit {
    /// If `parts` are given and few, they go along where that saves a round trip.
    pub async fn reserve(self: &Arc<Self>, mut request: Reserve, parts: &[Bytes]) -> Result<Reservation> {
        let reserving = async {
            let (control, path) = self.connect().await?;
            let is_tiny = request.length <= ENCLOSED_BYTES_MAX && !request.stays_in_memory;
            if is_tiny && (self.is_durable || matches!(path, Path::Tcp(_))) {
                request.bytes = parts.concat();
            }
            let (length, goes_to_folder) = (request.length, self.is_durable && !request.stays_in_memory);
            let (reserved, hold) = control.hold(request).await?;
            self.stored.store(reserved.stored, Relaxed);
            Ok(Reservation { unit: Arc::clone(self), path, reserved, length, goes_to_folder, hold })
        };
        let outcome: Result<_> = reserving.await;
        let has_failed = outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::StoreFull);
        // With a data folder, it has yet to show that it can write.
        if has_failed || !self.is_durable || outcome.as_ref().is_ok_and(|it| it.reserved.is_filled) {
            self.note_health(has_failed);
        }
        outcome
    }

    async fn write(&self, pool: &BulkPool, allocation: AllocationId, offset: u64, parts: Vec<Bytes>) -> Result<()> {
        let length = parts.iter().map(|part| part.len() as u64).sum();
        let transfer = |socket: Socket| async move {
            let write = Request::from(Write { allocation, offset, length });
            // Lent bytes can change on their way only if this fails, and the space is then never published.
            match lanes::is_current() {
                true => socket.send_lent(&write, &parts).await?,
                false => socket.send(&write, &parts).await?,
            }
            socket.receive_frame::<Reply>(HANDSHAKE_BYTES_MAX).await?.into_result::<Done>()?;
            Ok((socket, ()))
        };
        self.in_bulk(pool, transfer).await
    }
}

impl Reservation {
    /// Copies `parts`, the stripe that begins with `first_row`, into the space, and on into a data folder.
    pub async fn fill(self, first_row: usize, parts: Vec<Bytes>) -> Result<Placed> {
        let (unit, has_to_persist) = (Arc::clone(&self.unit), self.goes_to_folder && !self.reserved.is_filled);
        let (stripe, hold) = self.copy_in(first_row, parts).await?;
        if has_to_persist {
            let persisted = hold.connection.ask(Persist { request: hold.request }).await;
            unit.note_health(persisted.is_err());
            persisted?;
        }
        Ok((stripe, hold))
    }

    async fn copy_in(self, first_row: usize, parts: Vec<Bytes>) -> Result<Placed> {
        let Self { unit, path, reserved, length, hold, .. } = self;
        let placed = (Stripe { first_row: first_row as u64, unit: unit.id, allocation: reserved.allocation }, hold);
        match path {
            _ if reserved.is_filled => Ok(placed),
            Path::Shared(arena) => {
                let copy = move |cancel: &_| {
                    arena.observe_page_epoch(reserved.page_epoch);
                    arena.write(reserved.extents.iter(), &parts, cancel).map(|()| placed)
                };
                Ok(runtime::copy(length, copy).await??)
            }
            Path::Tcp(pool) => {
                let write = |(offset, parts)| {
                    let (unit, pool) = (Arc::clone(&unit), Arc::clone(&pool));
                    async move { unit.write(&pool, reserved.allocation, offset, parts).await }
                };
                match lanes::part_bytes(length) {
                    None => write((0, parts)).await?,
                    Some(bytes) => _ = lanes::run_all(cut(parts, bytes).into_iter().map(write).collect()).await?,
                }
                Ok(placed)
            }
        }
    }
}

/// Each run has where it starts.
fn cut(parts: Vec<Bytes>, run_bytes: u64) -> Vec<(u64, Vec<Bytes>)> {
    let (mut runs, mut offset) = (Vec::<(u64, Vec<Bytes>)>::new(), 0u64);
    for mut part in parts {
        while !part.is_empty() {
            runs.extend(offset.is_multiple_of(run_bytes).then_some((offset, Vec::new())));
            let length = (part.len() as u64).min(run_bytes - offset % run_bytes);
            runs.last_mut().expect("there is one by now").1.push(part.split_to(length as usize));
            offset += length;
        }
    }
    runs
}
