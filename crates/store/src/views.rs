//! Pins under which a client goes on using the arena's own pages, for as long as it likes.

use std::ops::Range;

use headrace_protocol::{Extents, Result, Slices, Ticket};

use crate::store::{Holding, Pin, Store};

/// Views can be neither freed nor spilled, so they get one part in this many of the budget.
const VIEWS_SHARE: u64 = 2;

#[derive(Default)]
pub struct Views {
    pub count: usize,
    pub bytes: u64,
}

impl Store {
    /// Gives one extent. `None` unless the bytes are in memory, end to end and aligned, and views have room for them.
    pub fn pin_view(&mut self, ticket: Ticket, slices: &Slices, alignment: u64) -> Result<Option<Extents>> {
        self.check_unused(ticket)?;
        let Some(extents) = self.locate_in_memory(slices) else { return Ok(None) };
        let (starts, viewed_bytes) = (Vec::from_iter(extents.iter().map(|it| it.start)), extents.total_bytes());
        if !matches!(starts[..], [start] if start.is_multiple_of(alignment))
            || self.views.bytes + viewed_bytes > self.budget / VIEWS_SHARE
        {
            return Ok(None);
        }
        let pin = self.add_pin(slices.iter().map(|slice| slice.allocation).collect(), extents.clone());
        self.holdings.insert(ticket, Holding::Pin(Pin { viewed_bytes, ..pin }));
        self.views = Views { count: self.views.count + 1, bytes: self.views.bytes + viewed_bytes };
        Ok(Some(extents))
    }

    /// For a unit that has stopped. Gives the parts of the arena that no view shows, unless any bytes are being copied.
    pub fn all_but_views(&mut self) -> Vec<Range<u64>> {
        let mut parts = Vec::new();
        if self.holdings.len() == self.views.count {
            self.pins.give_up(0..self.arena_bytes(), |part| parts.push(part));
        }
        parts
    }

    /// The memory that only views keep in use. While any bytes are being copied, it counts none.
    pub(crate) fn bytes_left_to_views(&self) -> u64 {
        if self.pins.count() == self.views.count { self.pins.given_up_bytes } else { 0 }
    }
}
