use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use headrace_memory::Piece;
use headrace_protocol::{Result, Slice, Slices, UnitId};

use crate::link::Session;
use crate::runtime::previews::Curtain;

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

    pub fn length(&self) -> u64 {
        self.0.values().map(|(_, _, length)| length).sum()
    }

    /// `false` if a cell has been freed or moved.
    pub async fn read(self, session: &Session) -> Result<bool> {
        self.read_behind(session, None).await
    }

    /// As [`read`](Self::read). It lifts the curtain once the bytes of all units are on their way.
    pub async fn read_behind(self, session: &Session, curtain: Option<Curtain>) -> Result<bool> {
        let curtains = vec![curtain; self.0.len()];
        let reads = self.0.into_iter().zip(curtains).map(|((unit, (slices, targets, length)), curtain)| async move {
            let read = async { session.unit(unit).await?.read(slices, targets, length, curtain).await }.await;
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
