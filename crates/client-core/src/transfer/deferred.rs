//! Tensor columns that are read later, part by part, into memory of the caller's choice.
//!
//! The controller frees none of their cells until they are dropped. So the parts make up one consistent read, whatever
//! is written meanwhile.

use std::sync::Arc;

use headrace_memory::Piece;
use headrace_memory::fork::Uninherited;
use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{Error, Result, Slice, UnitId, ensure, error};

use super::read_plan::ReadPlan;
use crate::link::{Hold, Session};
use crate::runtime::Call;

pub struct KeptCells {
    pub session: Arc<Session>,
    pub _hold: Hold,
}

/// The bytes of one column, whose cells lie end to end.
pub struct Deferred {
    kept: Uninherited<Arc<KeptCells>>,
    /// The cells that have bytes, each with where it ends in the column.
    cells: Vec<(usize, UnitId, Slice)>,
}

impl KeptCells {
    /// A kept cell is freed only if the connection that keeps it has ended.
    pub fn loss(&self) -> Error {
        error!(Unavailable, "lost {}", self.session.controller.name())
    }
}

impl Deferred {
    pub(super) fn new(kept: &Arc<KeptCells>, column: &LocatedColumn) -> Self {
        let mut end = 0usize;
        let cells = column.slices().map(|(_, unit, slice)| {
            end = end.saturating_add(slice.length as usize);
            (end, unit, slice)
        });
        Self { kept: Uninherited::new(Arc::clone(kept)), cells: cells.collect() }
    }

    pub fn length(&self) -> usize {
        self.cells.last().map_or(0, |&(end, ..)| end)
    }

    /// Fills each piece with its column's bytes from the given start on. The read begins at once, in the background.
    pub fn read(parts: Vec<(&Self, usize, Piece)>) -> Result<Call<()>> {
        let Some((first, ..)) = parts.first() else { return Ok(Call::new(async { Ok(()) })) };
        let kept = first.kept.get().cloned();
        let kept = kept.ok_or_else(|| error!(Unavailable, "the read began before the process forked"))?;
        let mut plan = ReadPlan::default();
        parts.into_iter().try_for_each(|(column, start, target)| column.plan(start, target, &mut plan))?;
        let mut call =
            Call::new(async move { plan.read(&kept.session).await?.then_some(()).ok_or_else(|| kept.loss()) });
        call.move_to_background()?;
        Ok(call)
    }

    fn plan(&self, mut start: usize, mut target: Piece, plan: &mut ReadPlan) -> Result<()> {
        ensure!(start.saturating_add(target.length()) <= self.length(), InvalidInput, "a part lies outside its column");
        for (end, unit, cell) in &self.cells[self.cells.partition_point(|&(end, ..)| end <= start)..] {
            let length = (end - start).min(target.length());
            if length == 0 {
                break;
            }
            let offset = cell.offset + cell.length - (end - start) as u64;
            let slice = Slice { allocation: cell.allocation, offset, length: length as u64 };
            plan.add(*unit, slice, target.split_to(length));
            start += length;
        }
        Ok(())
    }
}
