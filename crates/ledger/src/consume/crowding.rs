//! Requests that wait for more rows than a budget can hold.

use headrace_protocol::{Result, ensure, size};

use super::queue::{Queue, Want};
use crate::cell::{Cell, Place};
use crate::rows::{Row, Scarce, Shortage, Table};

/// Sizes alone prove nothing, since later rows may be smaller or the partition may be sealed. So a request is refused
/// only once a put has found no room, in a budget that is mostly filled with rows that the request itself is to get.
pub fn check_can_fit(want: &Want, queue: &Queue, table: &Table) -> Result<()> {
    let Some(Shortage { scarce, capacity, put_rows, put_bytes }) = table.shortage.filter(|_| !table.is_sealed) else {
        return Ok(());
    };
    let wanted = match want {
        Want::Take(take) if take.tokens_max.is_some() => take.rows_min().max(queue.ready.len() + 1),
        _ => want.rows_min(),
    };
    if scarce == Scarce::Limit {
        let (fewest, stored) = (want.rows_min(), table.rows.len() as u64);
        let limit = table.limit.rows.unwrap_or(u64::MAX);
        ensure!(
            fewest <= limit.max(stored),
            StoreFull,
            "the batch can never fit: it needs {fewest} rows, the partition's limit is {limit}, and puts wait for that; take \
             fewer rows, or raise the limit"
        );
        // The limit does not keep the rows that are there from getting ready.
        if wanted <= stored {
            return Ok(());
        }
    }
    let is_most = |bytes: u64| bytes.saturating_add(put_bytes) > capacity / 2;
    // The mean size spares most requests a look at their rows.
    let stored_bytes = if scarce == Scarce::Controller { table.footprint } else { table.holdings.bytes };
    let row_bytes = stored_bytes / (table.rows.len() as u64).max(1);
    if wanted.saturating_mul(row_bytes) <= capacity / 2 || !is_most(queue.ready.len() * row_bytes) {
        return Ok(());
    }
    // A shared piece is divided among its owners.
    let share_of = |place @ (_, slice): Place| slice.length / table.holdings.owners.count(place).max(1);
    let size_of = |row: &Row| match scarce {
        Scarce::Controller => row.footprint(),
        _ => row.cells().iter().flat_map(Cell::pieces).map(share_of).sum(),
    };
    let rows = queue.ready.iter().map(|id| &table.rows[&id]).filter(|row| queue.rule.passes(row));
    let (count, bytes) =
        rows.take(wanted as usize).fold((0, 0), |(count, bytes), row| (count + 1, bytes + size_of(row)));
    let next_row_bytes = (put_bytes / put_rows.max(1)).min(bytes / count.max(1));
    let needed = (wanted - count).saturating_mul(next_row_bytes).saturating_add(bytes);
    ensure!(
        needed <= capacity || !is_most(bytes),
        StoreFull,
        "the batch can never fit: {wanted} rows take about {}, there is room for {}, and puts find none; take fewer \
         rows, or raise {}",
        size::display(needed),
        size::display(capacity),
        match scarce {
            Scarce::Units => "the units' `memory` or `disk`",
            Scarce::Controller => "`controller_memory`",
            Scarce::Limit => "the partition's limit",
        }
    );
    Ok(())
}
