//! Tensor columns that are read later, part by part, into memory of the caller's choice.
//!
//! The controller frees none of their cells until they are dropped. So the parts make up one consistent read, whatever
//! is written meanwhile.

use std::sync::Arc;

use headrace_memory::fork::Uninherited;
use headrace_memory::{Buffer, Piece};
use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{Error, Result, Slice, UnitId, ensure, error};

use super::read_plan::ReadPlan;
use crate::link::{Hold, Session};
use crate::runtime::{self, Call};

pub struct KeptCells {
    pub session: Arc<Session>,
    pub _hold: Hold,
}

/// The bytes of one column, whose cells lie end to end.
pub struct Deferred {
    kept: Uninherited<Arc<KeptCells>>,
    /// Each with where it ends in the column.
    pieces: Vec<(usize, UnitId, Slice)>,
    /// If they have been read after all.
    bytes: Option<Arc<Buffer>>,
}

impl KeptCells {
    /// A kept cell is freed only if the connection that keeps it has ended.
    pub fn loss(&self) -> Error {
        error!(Unavailable, "lost {}", self.session.controller.name())
    }
}

impl Deferred {
    pub(super) fn new(kept: &Arc<KeptCells>, column: &LocatedColumn, bytes: Option<Arc<Buffer>>) -> Self {
        let mut end = 0usize;
        let pieces = column.places().map(|(unit, slice)| {
            end = end.saturating_add(slice.length as usize);
            (end, unit, slice)
        });
        Self { kept: Uninherited::new(Arc::clone(kept)), pieces: pieces.collect(), bytes }
    }

    pub fn length(&self) -> usize {
        self.pieces.last().map_or(0, |&(end, ..)| end)
    }

    /// Fills each piece with its column's bytes from the given start on. The read begins at once, in the background.
    pub fn read(parts: Vec<(&Self, usize, Piece)>) -> Result<Call<()>> {
        let Some((first, ..)) = parts.first() else { return Ok(Call::new(async { Ok(()) })) };
        let kept = first.kept.get().cloned();
        let kept = kept.ok_or_else(|| error!(Unavailable, "the read began before the process forked"))?;
        let (mut plan, mut copies) = (ReadPlan::default(), Vec::new());
        for (column, start, target) in parts {
            ensure!(
                start.saturating_add(target.length()) <= column.length(),
                InvalidInput,
                "a part lies outside its column"
            );
            match &column.bytes {
                Some(bytes) => copies.push((Arc::clone(bytes), start, target)),
                None => column.plan(start, target, &mut plan),
            }
        }
        let mut call = Call::new(async move {
            for (bytes, start, mut target) in copies {
                let length = target.length();
                runtime::copy(length as u64, move |_| target.as_mut().copy_from_slice(&bytes[start..][..length]))
                    .await?;
            }
            plan.read(&kept.session).await?.then_some(()).ok_or_else(|| kept.loss())
        });
        call.move_to_background()?;
        Ok(call)
    }

    fn plan(&self, mut start: usize, mut target: Piece, plan: &mut ReadPlan) {
        for (end, unit, cell) in &self.pieces[self.pieces.partition_point(|&(end, ..)| end <= start)..] {
            let length = (end - start).min(target.length());
            if length == 0 {
                break;
            }
            let offset = cell.offset + cell.length - (end - start) as u64;
            let slice = Slice { allocation: cell.allocation, offset, length: length as u64 };
            plan.add(*unit, slice, target.split_to(length));
            start += length;
        }
    }
}
