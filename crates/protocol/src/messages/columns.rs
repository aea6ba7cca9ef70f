//! The cells of one field, on their way in and on their way out.
//!
//! A cell's bytes are one or more *pieces*, end to end. Each append adds one, and cells can have a piece in common.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use crate::limits::{KEY_BYTES_MAX, check_name};
use crate::{Cells, Result, Slice, UnitId, ensure};

messages! {
    /// Checkpoints store it.
    WrittenColumn {
        field: String = 1 (string),
        cells: Cells = 2 (message, required),
        /// Of a jagged column: the axis of a row on which it was declared ragged.
        ragged_axis: Option<u32> = 3 (uint32, optional),
        /// If absent, each cell that has bytes is one piece, which is its own.
        pieces: Option<Pieces> = 4 (message, optional),
        /// Only in a checkpoint, by ascending position: the cells that are still growing, and the public key that each
        /// [tethered](super::Link::is_tethered) one is linked to.
        unfinished: Vec<u32> = 5 (uint32, repeated),
        tethers: BTreeMap<u32, String> = 6 (btree_map = "uint32, string"),
    }

    /// Of all cells of a column, in order. None is empty.
    Pieces {
        lengths: Vec<u64> = 1 (uint64, repeated),
        /// Each is a [`Share`].
        shares: Vec<u64> = 2 (uint64, repeated),
    }

    LocatedColumn {
        field: String = 1 (string),
        cells: Cells = 2 (message, required),
        /// The axis to call ragged when the rows at hand do not differ.
        ragged_axis: u32 = 3 (uint32),
        /// For each piece.
        units: Vec<u32> = 4 (uint32, repeated),
        allocations: Vec<u64> = 5 (uint64, repeated),
        offsets: Vec<u64> = 6 (uint64, repeated),
        lengths: Vec<u64> = 7 (uint64, repeated),
        /// Whether a piece may be there more than once.
        may_repeat: bool = 8 (bool),
        /// If there are no rows: one cell like those of the field, if that has tensors or arrays.
        usual: Option<Cells> = 9 (message, optional),
    }
}

/// Whether others have the same piece. The numbers count from 1, within one put or one checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Share {
    Sole,
    First(u64),
    /// Its bytes came with the first, and do not come again.
    Again(u64),
}

impl Share {
    fn decode(code: u64) -> Self {
        match (code / 2, code % 2) {
            (0, _) => Self::Sole,
            (number, 0) => Self::First(number),
            (number, _) => Self::Again(number),
        }
    }

    pub fn has_bytes(self) -> bool {
        !matches!(self, Self::Again(_))
    }
}

impl Pieces {
    pub fn push(&mut self, length: u64, share: Share) {
        self.lengths.push(length);
        self.shares.push(match share {
            Share::Sole => 0,
            Share::First(number) => 2 * number,
            Share::Again(number) => 2 * number + 1,
        });
    }
}

/// For each piece: the position of its cell, and where it starts in that. It ends early if the lengths do not fit.
fn starts<'a>(cells: &'a [u64], pieces: impl Iterator<Item = u64> + 'a) -> impl Iterator<Item = (usize, u64)> + 'a {
    let (mut position, mut end) = (0, 0u64);
    pieces.map_while(move |length| {
        while *cells.get(position)? == end {
            (position, end) = (position + 1, 0);
        }
        end = end.checked_add(length).filter(|&end| length > 0 && end <= cells[position])?;
        Some((position, end - length))
    })
}

fn make_up(cells: &Cells, pieces: &[u64]) -> bool {
    let total = |lengths: &[u64]| lengths.iter().map(|&length| u128::from(length)).sum::<u128>();
    starts(cells.lengths(), pieces.iter().copied()).count() == pieces.len() && total(pieces) == total(cells.lengths())
}

impl WrittenColumn {
    pub fn new(field: String, cells: Cells, ragged_axis: Option<u32>) -> Self {
        Self { field, cells, ragged_axis, ..Self::default() }
    }

    /// Has the cell at each position share the bytes of an earlier one, which is no repeat itself. `repeats` must
    /// ascend, and no other column of the put may have the same `index`.
    pub fn with_repeats(mut self, index: usize, repeats: &[(usize, usize)]) -> Self {
        if !repeats.is_empty() {
            let (mut shares, before) = (vec![Share::Sole; self.cells.len()], (index * self.cells.len()) as u64);
            for &(position, first) in repeats {
                let number = before + first as u64 + 1;
                (shares[first], shares[position]) = (Share::First(number), Share::Again(number));
            }
            let pieces = self.pieces.insert(Pieces::default());
            let with_bytes = self.cells.lengths().iter().zip(shares).filter(|(length, _)| **length > 0);
            with_bytes.for_each(|(&length, share)| pieces.push(length, share));
        }
        self
    }

    /// The position of each piece's cell, and its length. The column must have passed its check.
    pub fn pieces(&self) -> impl Iterator<Item = (usize, u64, Share)> {
        let (lengths, shares) = match &self.pieces {
            Some(pieces) => (&pieces.lengths[..], &pieces.shares[..]),
            None => (self.cells.lengths(), &[][..]),
        };
        let lengths = lengths.iter().copied().filter(|&length| length > 0);
        let shares = shares.iter().copied().map(Share::decode).chain(std::iter::repeat(Share::Sole));
        let pieces = starts(self.cells.lengths(), lengths.clone()).zip(lengths).zip(shares);
        pieces.map(|(((position, _), length), share)| (position, length, share))
    }

    /// For each cell, how many bytes come with the column.
    pub fn carried_lengths(&self) -> Cow<'_, [u64]> {
        if self.pieces.is_none() {
            return self.cells.lengths().into();
        }
        let mut lengths = vec![0; self.cells.len()];
        self.pieces().filter(|(.., share)| share.has_bytes()).for_each(|(at, length, _)| lengths[at] += length);
        lengths.into()
    }

    /// Those that come with the columns.
    pub fn total_bytes(columns: &[Self]) -> u64 {
        let of = |column: &Self| column.carried_lengths().iter().copied().fold(0, u64::saturating_add);
        columns.iter().map(of).fold(0, u64::saturating_add)
    }

    pub fn check(&self, rows: usize) -> Result<()> {
        let Self { field, cells, pieces, unfinished, tethers, .. } = self;
        check_name("field", field)?;
        cells.check(rows).map_err(|error| error.context(format_args!("field {field:?}")))?;
        let is_sound =
            pieces.as_ref().is_none_or(|it| it.shares.len() == it.lengths.len() && make_up(cells, &it.lengths))
                && unfinished.is_sorted_by(|a, b| a < b)
                && unfinished.iter().chain(tethers.keys()).all(|&position| (position as usize) < rows)
                && tethers.values().all(|key| key.len() <= KEY_BYTES_MAX);
        ensure!(is_sound, InvalidInput, "field {field:?}: its pieces do not match its cells");
        Ok(())
    }

    /// Fails unless each shared piece has come exactly once before it comes again. `earlier` gives the length of one
    /// that came before these columns.
    pub fn check_shares(columns: &[Self], earlier: impl Fn(u64) -> Option<u64>) -> Result<()> {
        let mut lengths = HashMap::new();
        let is_sound = |(_, length, share)| match share {
            Share::Sole => true,
            Share::First(number) => lengths.insert(number, length).or_else(|| earlier(number)).is_none(),
            Share::Again(number) => lengths.get(&number).copied().or_else(|| earlier(number)) == Some(length),
        };
        let mut pieces = columns.iter().filter(|column| column.pieces.is_some()).flat_map(Self::pieces);
        ensure!(pieces.all(is_sound), InvalidInput, "a shared piece does not match its first");
        Ok(())
    }
}

impl LocatedColumn {
    pub fn reserve(&mut self, pieces: usize) {
        self.units.reserve(pieces);
        [&mut self.allocations, &mut self.offsets, &mut self.lengths].into_iter().for_each(|it| it.reserve(pieces));
    }

    pub fn push(&mut self, unit: UnitId, Slice { allocation, offset, length }: Slice) {
        self.units.push(unit);
        self.allocations.push(allocation);
        self.offsets.push(offset);
        self.lengths.push(length);
    }

    pub fn places(&self) -> impl Iterator<Item = (UnitId, Slice)> {
        let numbers = self.units.iter().zip(&self.allocations).zip(self.offsets.iter().zip(&self.lengths));
        numbers.map(|((&unit, &allocation), (&offset, &length))| (unit, Slice { allocation, offset, length }))
    }

    /// Each place, after the position of its cell and where it starts in that.
    pub fn pieces(&self) -> impl Iterator<Item = ((usize, u64), (UnitId, Slice))> {
        starts(self.cells.lengths(), self.lengths.iter().copied()).zip(self.places())
    }

    pub fn check(&self, rows: usize) -> Result<()> {
        self.cells.check(rows)?;
        self.usual.iter().try_for_each(|usual| usual.check(1))?;
        let counts = [self.units.len(), self.allocations.len(), self.offsets.len()];
        let is_sound = counts == [self.lengths.len(); 3] && make_up(&self.cells, &self.lengths);
        ensure!(is_sound, Unavailable, "the controller's reply is malformed");
        Ok(())
    }
}
