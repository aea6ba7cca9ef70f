//! Where one value lies, and what it is.

use std::sync::Arc;

use headrace_protocol::{Format, Slice, UnitId};
use smallvec::SmallVec;

/// A field's position in its table.
pub type FieldIndex = u32;
pub type Shape = SmallVec<[u64; 2]>;
/// Where a piece is.
pub type Place = (UnitId, Slice);

/// What each piece after the first takes of the controller's memory, in a list that doubles as it grows.
pub const PIECE_BYTES: u64 = 3 * size_of::<Place>() as u64 / 2;
/// What a cell takes if it is not plain, with a form and an owner's count of its own.
pub const EXTRA_BYTES: u64 = 192;
/// A cell that a backend keeps has a form of its own.
const FORM_BYTES: u64 = 160;

/// Shared by the cells of a field that are alike.
pub struct Form {
    pub format: Arc<Format>,
    pub shape: Shape,
}

impl Form {
    /// After a piece of that shape is appended. `None` if its size could not be counted.
    pub fn grown_by(&self, piece: &[u64]) -> Option<Self> {
        let mut shape = self.shape.clone();
        if let Some((size, more)) = shape.first_mut().zip(piece.first()) {
            *size = size.checked_add(*more)?;
        }
        self.format.bytes_of(&shape).map(|_| Self { format: Arc::clone(&self.format), shape })
    }
}

#[derive(Clone)]
pub struct Cell {
    pub field: FieldIndex,
    pub form: Arc<Form>,
    /// Of the first piece. 0 if the cell has no bytes.
    unit: UnitId,
    slice: Slice,
    /// `None` for a plain cell, as nearly all are.
    extra: Option<Box<Extra>>,
}

#[derive(Clone, Default)]
struct Extra {
    later_pieces: Vec<Place>,
    later_bytes: u64,
    is_unfinished: bool,
    is_copy: bool,
    tether: Option<Arc<str>>,
}

pub fn plain_footprint(format: &Format) -> u64 {
    size_of::<Cell>() as u64 + if format.is_elsewhere() { FORM_BYTES + format.dtype.len() as u64 } else { 0 }
}

impl Cell {
    /// It has no bytes yet.
    pub fn new(field: FieldIndex, form: Arc<Form>) -> Self {
        Self { field, form, unit: 0, slice: Slice::new(0, 0..0), extra: None }
    }

    pub fn field(&self) -> FieldIndex {
        self.field
    }

    pub fn form(&self) -> &Form {
        &self.form
    }

    pub fn pieces(&self) -> impl Iterator<Item = Place> {
        (self.unit != 0).then_some((self.unit, self.slice)).into_iter().chain(self.later_pieces().iter().copied())
    }

    /// Those from that position on.
    pub fn pieces_from(&self, position: usize) -> impl Iterator<Item = Place> {
        let later = self.later_pieces().get(position.saturating_sub(1)..).unwrap_or_default();
        self.pieces().take(usize::from(position == 0)).chain(later.iter().copied())
    }

    pub fn piece_count(&self) -> usize {
        usize::from(self.unit != 0) + self.later_pieces().len()
    }

    /// In bytes.
    pub fn length(&self) -> u64 {
        self.slice.length.saturating_add(self.extra.as_ref().map_or(0, |extra| extra.later_bytes))
    }

    pub fn is_plain(&self) -> bool {
        self.extra.is_none()
    }

    pub fn is_unfinished(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.is_unfinished)
    }

    /// Of the cells that have a piece in common, all but one at most are copies. So a recovery knows where to look.
    pub fn is_copy(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.is_copy)
    }

    /// The public key that it is linked to.
    pub fn tether(&self) -> Option<&Arc<str>> {
        self.extra.as_ref()?.tether.as_ref()
    }

    /// What it takes of the controller's budget.
    pub fn footprint(&self) -> u64 {
        let extra = self.extra.as_ref().map_or(0, |extra| EXTRA_BYTES + PIECE_BYTES * extra.later_pieces.len() as u64);
        plain_footprint(&self.form.format) + extra
    }

    pub fn push(&mut self, place @ (_, slice): Place) {
        if self.unit == 0 {
            (self.unit, self.slice) = place;
        } else {
            let extra = self.extra.get_or_insert_default();
            extra.later_pieces.push(place);
            extra.later_bytes = extra.later_bytes.saturating_add(slice.length);
        }
    }

    /// `new_place` is asked for each piece, and must keep its length. Returns how many it has moved.
    pub fn relocate(&mut self, mut new_place: impl FnMut(Place) -> Option<Place>) -> u64 {
        let mut first = (self.unit, self.slice);
        let later = self.extra.iter_mut().flat_map(|extra| &mut extra.later_pieces);
        let moved = [&mut first].into_iter().chain(later).filter_map(|place| new_place(*place).map(|it| *place = it));
        let count = moved.count() as u64;
        (self.unit, self.slice) = first;
        count
    }

    /// Keeps the first `count` pieces, which must be at least one.
    pub fn truncate(&mut self, count: usize) {
        if let Some(Extra { later_pieces, later_bytes, .. }) = self.extra.as_deref_mut() {
            let dropped = later_pieces.drain(later_pieces.len().min(count - 1)..);
            *later_bytes = dropped.fold(*later_bytes, |bytes, (_, slice)| bytes.saturating_sub(slice.length));
        }
    }

    pub fn set_unfinished(&mut self, is_unfinished: bool) {
        if is_unfinished != self.is_unfinished() {
            let extra = self.extra.get_or_insert_default();
            extra.is_unfinished = is_unfinished;
            extra.later_pieces.shrink_to_fit();
            self.extra
                .take_if(|it| !it.is_unfinished && !it.is_copy && it.later_pieces.is_empty() && it.tether.is_none());
        }
    }

    pub fn note_copy(&mut self) {
        self.extra.get_or_insert_default().is_copy = true;
    }

    pub fn set_tether(&mut self, key: Option<Arc<str>>) {
        if key.is_some() || self.tether().is_some() {
            self.extra.get_or_insert_default().tether = key;
        }
    }

    fn later_pieces(&self) -> &[Place] {
        self.extra.as_ref().map_or(&[], |extra| &extra.later_pieces)
    }
}
