use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use headrace_memory::Piece;
use headrace_protocol::{Result, Slice, Slices, UnitId};

use crate::link::Session;

/// An event loop may have to finish a copy that trails, and a longer one has threads enough.
const TRAILING_BYTES_MAX: u64 = 8 << 20;

/// What to read from each unit, and where it goes.
#[derive(Default)]
pub struct ReadPlan(BTreeMap<UnitId, (Slices, Vec<Piece>, u64)>);

impl ReadPlan {
    pub fn add(&mut self, unit: UnitId, slice: Slice, target: Piece) {
        let (slices, targets, length) = self.0.entry(unit).or_default();
        *length += slice.length;
        slices.push(slice);
        let apart = match targets.last_mut() {
            Some(last) => last.join(target),
            None => Some(target),
        };
        targets.extend(apart);
    }

    /// `false` if a cell has been freed or moved.
    pub async fn read(self, session: &Session) -> Result<bool> {
        self.begin(session, false).await
    }

    /// As [`read`](Self::read). With `may_trail`, the buffers' readers can be left to wait for the last copies.
    pub async fn begin(self, session: &Session, may_trail: bool) -> Result<bool> {
        let may_trail = may_trail && self.0.values().map(|(_, _, length)| length).sum::<u64>() < TRAILING_BYTES_MAX;
        let reads = self.0.into_iter().map(|(unit, (slices, targets, length))| async move {
            let read = async { session.unit(unit).await?.read(slices, targets, length, may_trail).await }.await;
            nothing_if_drained(session, unit, read).await
        });
        Ok(!try_join_all(reads).await?.contains(&false))
    }
}

/// A unit that has handed its cells on and left is no failure.
pub async fn nothing_if_drained<T: Default>(session: &Session, unit: UnitId, read: Result<T>) -> Result<T> {
    match read {
        // With a data folder, the call starts over anyway.
        Err(loss) if loss.is_outage() && !session.is_durable && Box::pin(session.has_left(unit)).await => {
            Ok(T::default())
        }
        read => read,
    }
}
