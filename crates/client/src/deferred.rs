//! Tensor columns that are read later, part by part, into memory of the caller's choice.
//!
//! The controller frees none of their cells until they are dropped. So the parts make up one consistent read, whatever
//! is written meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_memory::Piece;
use headrace_memory::fork::Uninherited;
use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{Kind, Result, Slice, UnitId, ensure, error};

use crate::Call;
use crate::connection::Hold;
use crate::gather::{self, Gathered, Share, is_uniform};
use crate::session::Session;

/// What a get or take does with the columns whose rows are all tensors of one dtype.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tensors {
    Read,
    Deferred,
}

impl Tensors {
    pub(crate) fn defers(self, column: &LocatedColumn) -> bool {
        self == Self::Deferred && is_uniform(&column.cells) && column.cells.formats()[0].kind() == Kind::Tensor
    }
}

struct Keeping {
    session: Arc<Session>,
    _hold: Hold,
}

/// The bytes of one column, whose cells lie end to end.
pub struct Deferred {
    keeping: Uninherited<Arc<Keeping>>,
    /// The cells that have bytes, each with where it ends in the column.
    cells: Vec<(usize, UnitId, Slice)>,
}

/// As [`gather::gather`], for cells that `hold` keeps.
pub(crate) async fn gather_kept(
    session: &Arc<Session>,
    columns: Vec<LocatedColumn>,
    rows: usize,
    hold: Hold,
    tensors: Tensors,
) -> Result<Vec<Gathered>> {
    let keeping = Arc::new(Keeping { session: Arc::clone(session), _hold: hold });
    let defer = |column: &LocatedColumn| tensors.defers(column).then(|| Deferred::new(&keeping, column));
    gather::gather_except(session, columns, rows, defer).await?.ok_or_else(|| keeping.loss())
}

impl Keeping {
    /// A kept cell is freed only if the connection that keeps it has ended.
    fn loss(&self) -> crate::Error {
        error!(Unavailable, "lost {}", self.session.controller.name())
    }
}

impl Deferred {
    fn new(keeping: &Arc<Keeping>, column: &LocatedColumn) -> Self {
        let mut end = 0usize;
        let cells = column.slices().map(|(_, unit, slice)| {
            end = end.saturating_add(slice.length as usize);
            (end, unit, slice)
        });
        Self { keeping: Uninherited::new(Arc::clone(keeping)), cells: cells.collect() }
    }

    pub fn length(&self) -> usize {
        self.cells.last().map_or(0, |&(end, ..)| end)
    }

    /// Fills each piece with its column's bytes from the given start on. The read begins at once, in the background.
    pub fn read(parts: Vec<(&Self, usize, Piece)>) -> Result<Call<()>> {
        let Some((first, ..)) = parts.first() else { return Ok(Call::new(async { Ok(()) })) };
        let keeping = first
            .keeping
            .get()
            .cloned()
            .ok_or_else(|| error!(Unavailable, "the read began before the process forked"))?;
        let mut shares = BTreeMap::new();
        parts.into_iter().try_for_each(|(column, start, target)| column.plan(start, target, &mut shares))?;
        let mut call = Call::new(async move {
            gather::read_shares(&keeping.session, shares).await?.then_some(()).ok_or_else(|| keeping.loss())
        });
        call.move_to_background()?;
        Ok(call)
    }

    fn plan(&self, mut start: usize, mut target: Piece, shares: &mut BTreeMap<UnitId, Share>) -> Result<()> {
        ensure!(start.saturating_add(target.length()) <= self.length(), InvalidInput, "a part lies outside its column");
        for (end, unit, cell) in &self.cells[self.cells.partition_point(|&(end, ..)| end <= start)..] {
            let length = (end - start).min(target.length());
            if length == 0 {
                break;
            }
            let offset = cell.offset + cell.length - (end - start) as u64;
            let slice = Slice { allocation: cell.allocation, offset, length: length as u64 };
            shares.entry(*unit).or_default().add(slice, target.split_to(length));
            start += length;
        }
        Ok(())
    }
}
