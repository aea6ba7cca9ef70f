//! Gives columns as views of a unit's memory, where they lie there as they would in a result.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use headrace_memory::{Buffer, Viewer};
use headrace_protocol::limits::VIEW_BYTES_MIN;
use headrace_protocol::messages::{LocatedColumn, PinView};
use headrace_protocol::{Result, Slices, UnitId};

use super::read_plan::nothing_if_drained;
use crate::link::Session;

/// For each column, a view or else `None`.
pub async fn view_columns(session: &Session, columns: Vec<Option<&LocatedColumn>>) -> Result<Vec<Option<Buffer>>> {
    let pin = |place: Option<(UnitId, PinView)>| async move {
        let Some((unit, request)) = place else { return Ok(None) };
        let pinned = async { session.unit(unit).await?.pin_view(request).await }.await;
        nothing_if_drained(session, unit, pinned).await
    };
    let pins = try_join_all(Vec::from_iter(columns.into_iter().map(|column| pin(column.and_then(place_of))))).await?;
    let mut viewers = BTreeMap::new();
    Ok(Vec::from_iter(pins.into_iter().map(|pin| {
        let (arena, extent, hold) = pin?;
        let viewer = viewers.entry(Arc::as_ptr(&arena)).or_insert_with(|| Viewer::of(&arena));
        viewer.as_mut()?.view(extent, hold)
    })))
}

/// If its cells follow each other in one allocation.
fn place_of(column: &LocatedColumn) -> Option<(UnitId, PinView)> {
    let (unit, _) = column.places().next().filter(|_| column.cells.total_bytes() >= VIEW_BYTES_MIN)?;
    let slices: Slices = column.places().map(|(home, slice)| (home == unit).then_some(slice)).collect::<Option<_>>()?;
    let alignment = column.cells.formats().first()?.element_bytes.checked_next_power_of_two()?.min(16);
    (slices.iter().count() == 1).then_some((unit, PinView { slices, alignment }))
}
