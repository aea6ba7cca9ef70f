//! Requests that wait for more rows than the store can hold.

use headrace_protocol::{Result, ensure, size};

use super::marks::Marks;
use super::queue::{Queue, Want};
use crate::rows::Table;
use crate::units::Units;

/// Sizes alone prove nothing, since later rows may be smaller or the partition may be sealed. So a request is refused
/// only once a put has found no room, in a store that is mostly filled with rows that the task has yet to get.
pub fn check_can_fit(want: &Want, queue: &Queue, marks: &Marks, table: &Table, units: &Units) -> Result<()> {
    let Some((put, [memory, disk])) =
        table.crowded.as_ref().filter(|_| !table.is_sealed).and_then(|put| Some((put, units.total_budgets()?)))
    else {
        return Ok(());
    };
    let (capacity, stored) = (memory.saturating_add(disk), table.rows.len() as u64);
    let row_bytes = table.bytes / stored.max(1);
    let waiting_rows = stored - marks.acknowledged.len() - marks.leased.len() - marks.set_aside.len();
    let wanted = match want {
        Want::Take(take) if take.tokens_max.is_some() => take.rows_min().max(queue.ready.len() + 1),
        _ => want.rows_min(),
    };
    let has = wanted.min(waiting_rows);
    let needed =
        (has * row_bytes).saturating_add((wanted - has).saturating_mul(row_bytes.min(put.bytes / put.rows.max(1))));
    let [needed_size, capacity_size] = [needed, capacity].map(size::display);
    ensure!(
        needed <= capacity || (waiting_rows * row_bytes).saturating_add(put.bytes) <= capacity / 2,
        StoreFull,
        "the batch can never fit: {wanted} rows of partition {:?} take about {needed_size}, all budgets together are \
         {capacity_size}, and puts find no room; take fewer rows, or raise `memory`",
        put.partition
    );
    Ok(())
}
