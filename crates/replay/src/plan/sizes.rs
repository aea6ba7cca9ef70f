//! Which bytes a step writes or reads, once sizes are scaled.

use std::collections::HashSet;

use super::steps::{Action, Batch, Cell, Column, Manner, Plan};

/// Some of the bytes of one piece.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stretch {
    pub seed: u64,
    pub start: u64,
    pub length: u64,
}

pub fn scaled(bytes: u64, scale: f64) -> u64 {
    (bytes as f64 * scale).round() as u64
}

fn total(stretches: impl Iterator<Item = Stretch>) -> u64 {
    stretches.map(|stretch| stretch.length).fold(0, u64::saturating_add)
}

impl Cell {
    fn last_piece(&self, scale: f64) -> Stretch {
        Stretch { seed: self.seed, start: 0, length: scaled(self.bytes, scale) }
    }
}

impl Column {
    /// Those that a put or an append brings.
    pub fn new_pieces(&self, scale: f64) -> impl Iterator<Item = Stretch> {
        let mut repeats = self.repeats.iter().peekable();
        let is_first = move |&(position, _): &_| repeats.next_if(|repeat| repeat.0 == position).is_none();
        self.cells.iter().enumerate().filter(is_first).map(move |(_, cell)| cell.last_piece(scale))
    }
}

impl Plan {
    /// What a read gives for the row at a position, from its end to its start.
    pub fn stretches(&self, column: &Column, position: usize, scale: f64) -> impl Iterator<Item = Stretch> + Clone {
        let before = |cell: &Cell| Some(self.grown[cell.before? as usize]);
        let pieces = std::iter::successors(Some(column.cells[position]), before).map(move |it| it.last_piece(scale));
        let wanted =
            column.slices.get(position).map_or([0, u64::MAX], |it| [it.start, it.end].map(|at| scaled(at, scale)));
        pieces.clone().scan(total(pieces), move |offset, piece| {
            *offset = offset.saturating_sub(piece.length);
            let [start, end] = wanted.map(|at| at.saturating_sub(*offset).min(piece.length));
            Some(Stretch { start, length: end - start, ..piece })
        })
    }

    /// Between the client and the units.
    pub fn bytes_moved(&self, action: &Action, scale: f64) -> u64 {
        match action {
            &Action::Sample { row, prompt_tokens, response_tokens } => {
                self.bytes_of(&Batch::sample(row, prompt_tokens, response_tokens), scale)
            }
            Action::Put { batch, manner: Manner::Replace | Manner::Append, .. } => {
                total(batch.columns.iter().flat_map(|column| column.new_pieces(scale)))
            }
            Action::Get(batch) | Action::Take { batch, .. } => self.bytes_read(batch, scale),
            _ => 0,
        }
    }

    /// In the client's memory, where each row that is read has its own.
    pub fn bytes_held(&self, action: &Action, scale: f64) -> u64 {
        match action {
            Action::Get(batch) | Action::Take { batch, .. } => self.bytes_of(batch, scale),
            _ => self.bytes_moved(action, scale),
        }
    }

    /// What a read gives.
    pub fn bytes_of(&self, batch: &Batch, scale: f64) -> u64 {
        total(batch.columns.iter().flat_map(|column| self.all_stretches(column, scale)))
    }

    /// What a read fetches, which is a shared piece once.
    pub fn bytes_read(&self, batch: &Batch, scale: f64) -> u64 {
        let mut seen = HashSet::new();
        let stretches = batch.columns.iter().flat_map(|column| self.all_stretches(column, scale));
        total(stretches.filter(|&stretch| !self.has_sharing || seen.insert(stretch)))
    }

    fn all_stretches(&self, column: &Column, scale: f64) -> impl Iterator<Item = Stretch> {
        (0..column.cells.len()).flat_map(move |position| self.stretches(column, position, scale))
    }
}
