//! Where one value lies, and what it is.

mod pool;
mod spot;

use std::borrow::Borrow;
use std::sync::Arc;

use headrace_protocol::{Format, Slice, UnitId};
use smallvec::SmallVec;

pub use self::pool::Pool;
use self::spot::{Region, Spot};

/// A field's position in its table.
pub type FieldIndex = u32;
pub type Shape = SmallVec<[u64; 2]>;
/// Where a piece is.
pub type Place = (UnitId, Slice);

/// What each piece after the first takes of the controller's memory, in a list that doubles as it grows.
pub const PIECE_BYTES: u64 = 3 * size_of::<Place>() as u64 / 2;
/// What a cell takes if it is not plain, with traits and an owner's count of its own.
pub const EXTRA_BYTES: u64 = 224;
/// A cell that a backend keeps has traits and a format of its own.
const ELSEWHERE_BYTES: u64 = 192;

#[derive(Clone, PartialEq, Eq, Hash)]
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

/// In a table it is two words long, since it shares its traits through the table's [`Pool`].
pub struct Cell<T = Arc<Traits>> {
    traits: T,
    /// Of the first piece.
    spot: Spot,
}

const _: () = assert!(size_of::<Cell>() == 16);

/// A cell outside a table. It owns its traits, and so can be changed.
pub type Draft = Cell<Traits>;

/// All that is known of a cell but its spot.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Traits {
    field: FieldIndex,
    form: Form,
    /// Of the first piece, whose unit is 0 if the cell has no bytes.
    region: Region,
    /// `None` for a plain cell, as nearly all are.
    extra: Option<Box<Extra>>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Extra {
    later_pieces: Vec<Place>,
    later_bytes: u64,
    is_unfinished: bool,
    is_copy: bool,
    tether: Option<Arc<str>>,
}

impl Traits {
    /// Whether it is not worth looking for another cell that has them.
    fn are_unique(&self) -> bool {
        self.form.format.is_elsewhere()
            || self.extra.as_ref().is_some_and(|extra| extra.is_unfinished || !extra.later_pieces.is_empty())
    }
}

pub fn plain_footprint(format: &Format) -> u64 {
    size_of::<Cell>() as u64 + if format.is_elsewhere() { ELSEWHERE_BYTES + format.dtype.len() as u64 } else { 0 }
}

impl<T: Borrow<Traits>> Cell<T> {
    #[inline]
    pub fn field(&self) -> FieldIndex {
        self.traits().field
    }

    #[inline]
    pub fn form(&self) -> &Form {
        &self.traits().form
    }

    #[inline]
    pub fn pieces(&self) -> impl Iterator<Item = Place> {
        self.first_piece().into_iter().chain(self.later_pieces().iter().copied())
    }

    /// Those from that position on.
    pub fn pieces_from(&self, position: usize) -> impl Iterator<Item = Place> {
        let later = self.later_pieces().get(position.saturating_sub(1)..).unwrap_or_default();
        self.pieces().take(usize::from(position == 0)).chain(later.iter().copied())
    }

    pub fn piece_count(&self) -> usize {
        usize::from(self.first_piece().is_some()) + self.later_pieces().len()
    }

    /// In bytes.
    #[inline]
    pub fn length(&self) -> u64 {
        let (_, first) = spot::join(&self.traits().region, self.spot);
        first.length.saturating_add(self.extra().map_or(0, |extra| extra.later_bytes))
    }

    pub fn is_plain(&self) -> bool {
        self.extra().is_none()
    }

    #[inline]
    pub fn is_unfinished(&self) -> bool {
        self.extra().is_some_and(|extra| extra.is_unfinished)
    }

    /// Of the cells that have a piece in common, all but one at most are copies. So a recovery knows where to look.
    pub fn is_copy(&self) -> bool {
        self.extra().is_some_and(|extra| extra.is_copy)
    }

    /// The public key that it is linked to.
    pub fn tether(&self) -> Option<&Arc<str>> {
        self.extra()?.tether.as_ref()
    }

    /// What it takes of the controller's budget.
    pub fn footprint(&self) -> u64 {
        let extra = self.extra().map_or(0, |extra| {
            let tether = extra.tether.as_deref().map_or(0, str::len);
            EXTRA_BYTES + PIECE_BYTES * extra.later_pieces.len() as u64 + tether as u64
        });
        plain_footprint(&self.form().format) + extra
    }

    pub fn to_draft(&self) -> Draft {
        Draft { traits: self.traits().clone(), spot: self.spot }
    }

    #[inline]
    fn traits(&self) -> &Traits {
        self.traits.borrow()
    }

    #[inline]
    fn extra(&self) -> Option<&Extra> {
        self.traits().extra.as_deref()
    }

    #[inline]
    fn first_piece(&self) -> Option<Place> {
        Some(spot::join(&self.traits().region, self.spot)).filter(|&(unit, _)| unit != 0)
    }

    #[inline]
    fn later_pieces(&self) -> &[Place] {
        self.extra().map_or(&[], |extra| &extra.later_pieces)
    }
}

impl Cell {
    /// A copy with traits of its own, since a pool counts on being told of each cell that shares them.
    pub fn detached(&self) -> Self {
        Self { traits: Arc::new(Traits::clone(&self.traits)), spot: self.spot }
    }
}

impl Draft {
    /// It has no bytes yet.
    #[inline]
    pub fn new(field: FieldIndex, form: Form) -> Self {
        let traits = Traits { field, form, region: Region::default(), extra: None };
        Self { traits, spot: Spot::default() }
    }

    pub fn set_field(&mut self, field: FieldIndex) {
        self.traits.field = field;
    }

    pub fn set_form(&mut self, form: Form) {
        self.traits.form = form;
    }

    #[inline]
    pub fn push(&mut self, place @ (_, slice): Place) {
        if self.first_piece().is_none() {
            self.set_first_piece(place);
        } else {
            let extra = self.traits.extra.get_or_insert_default();
            extra.later_pieces.push(place);
            extra.later_bytes = extra.later_bytes.saturating_add(slice.length);
        }
    }

    /// `new_place` is asked for each piece, and must keep its length.
    pub fn relocate(&mut self, mut new_place: impl FnMut(Place) -> Option<Place>) {
        if let Some(place) = self.first_piece().and_then(&mut new_place) {
            self.set_first_piece(place);
        }
        for place in self.traits.extra.iter_mut().flat_map(|extra| &mut extra.later_pieces) {
            *place = new_place(*place).unwrap_or(*place);
        }
    }

    /// Keeps the first `count` pieces, which must be at least one.
    pub fn truncate(&mut self, count: usize) {
        if let Some(Extra { later_pieces, later_bytes, .. }) = self.traits.extra.as_deref_mut() {
            let dropped = later_pieces.drain(later_pieces.len().min(count - 1)..);
            *later_bytes = dropped.fold(*later_bytes, |bytes, (_, slice)| bytes.saturating_sub(slice.length));
        }
    }

    pub fn set_unfinished(&mut self, is_unfinished: bool) {
        if is_unfinished != self.is_unfinished() {
            let extra = self.traits.extra.get_or_insert_default();
            extra.is_unfinished = is_unfinished;
            extra.later_pieces.shrink_to_fit();
            self.traits.extra.take_if(|extra| **extra == Extra::default());
        }
    }

    pub fn note_copy(&mut self) {
        self.traits.extra.get_or_insert_default().is_copy = true;
    }

    pub fn set_tether(&mut self, key: Option<Arc<str>>) {
        if key.is_some() || self.tether().is_some() {
            self.traits.extra.get_or_insert_default().tether = key;
        }
    }

    #[inline]
    fn set_first_piece(&mut self, place: Place) {
        (self.traits.region, self.spot) = spot::split(place, self.form().format.has_shape());
    }
}
