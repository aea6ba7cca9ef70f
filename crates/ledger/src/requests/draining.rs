//! Emptying a unit.

use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::limits::{check_batch, check_distinct};
use headrace_protocol::messages::{ListPieces, PieceCursor, PieceList, Relocate, RequestBody, RowPiece, Stretch};
use headrace_protocol::{Result, Slice, Ticket, ensure, error};

use super::routing::{Routed, done, reply};
use crate::ledger::Ledger;
use crate::open_requests::Claim;
use crate::rows::Moves;

impl Ledger {
    pub(super) fn route_draining(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        let units = &mut self.shared.units;
        Break(match request {
            AskToDrain(request) => done(units.ask_to_drain(request.unit, request.timeout_ms)),
            BeginDrain(request) => done(
                units
                    .begin_drain(request.unit)
                    .map(|()| self.shared.open_requests.open(ticket, Claim::Drain(request.unit), None)),
            ),
            ListPieces(request) => reply(self.list_pieces(ticket, &request)),
            Relocate(request) => done(self.relocate(&request)),
            EndDrain(request) => {
                units.note_drain_outcome(request.unit, request.outcome);
                done(Ok(()))
            }
            ShowDrain(request) => reply(units.show_drain(request.unit)),
            other => return Continue(other),
        })
    }

    fn list_pieces(&mut self, ticket: Ticket, &ListPieces { unit, from, bytes_max }: &ListPieces) -> Result<PieceList> {
        self.shared.units.check_present(unit)?;
        let Some((name, partition)) = self.partitions.get_index_mut(from.partition as usize) else {
            // Here the cursor's row is an allocation.
            let stretches = self.weights.models.values().flat_map(|model| model.stretches());
            let first =
                stretches.filter(|it| it.unit == unit && it.allocation >= from.row).min_by_key(|it| it.allocation);
            let piece = first.map(|Stretch { allocation, length, .. }| RowPiece {
                row: 0,
                home: unit,
                allocation,
                offset: 0,
                length,
            });
            let next = first.map(|it| PieceCursor { partition: u64::MAX, row: it.allocation + 1 });
            return Ok(PieceList { partition: None, pieces: piece.into_iter().collect(), next });
        };
        let (pieces, next_row) = partition.table.list_pieces(unit, from.row, bytes_max, &self.shared.units);
        let reading = self.shared.units.hold_places(pieces.iter().map(|piece| (unit, piece.slice())).collect());
        self.shared.open_requests.open(ticket, Claim::Reading(reading), None);
        let next =
            next_row.map_or(PieceCursor { partition: from.partition + 1, row: 0 }, |row| PieceCursor { row, ..from });
        Ok(PieceList { partition: Some(name.clone()), pieces, next: Some(next) })
    }

    fn relocate(&mut self, Relocate { unit, partition, pieces, to }: &Relocate) -> Result<()> {
        self.finish_cuts();
        if !self.shared.units.owners.is_empty() {
            self.shared.demolish_all();
        }
        let units = &mut self.shared.units;
        units.check_present(*unit)?;
        check_batch(pieces.len(), 0)?;
        check_distinct("the piece", pieces.iter().map(|piece| (piece.home, piece.slice())))?;
        let is_there = |piece: &RowPiece| piece.length > 0 && units.server_of(piece.home) == *unit;
        let is_sound = pieces.iter().all(is_there) && (pieces.len() == 1 || partition.is_some() && !pieces.is_empty());
        ensure!(is_sound, InvalidInput, "the pieces are not those of storage unit {unit}");
        let length = pieces.iter().try_fold(0u64, |length, piece| length.checked_add(piece.length));
        let length = length.ok_or_else(|| error!(InvalidInput, "the pieces are too long"))?;
        units.check_unsettled(to.unit, to.allocation)?;
        self.shared.budget.check_disk()?;

        units.seal_one(to.unit, to.allocation);
        units.note_moved(*unit, length);
        let Some(name) = partition else {
            let old = Stretch { unit: *unit, allocation: pieces[0].allocation, length };
            let new = Stretch { unit: to.unit, allocation: to.allocation, length };
            if !self.weights.models.values_mut().any(|model| model.relocate(old, new, units)) {
                units.order_free(to.unit, Slice::new(to.allocation, 0..length));
            }
            return Ok(());
        };
        let (mut moves, mut end, mut sharing_tables) = (Moves::new(), 0, 0);
        for piece in pieces {
            let (old, new) =
                ((piece.home, piece.slice()), (to.unit, Slice::new(to.allocation, end..end + piece.length)));
            end += piece.length;
            // Its cells count as lost, which a new place would not change.
            if units.is_damaged(old) {
                units.order_free(new.0, new.1);
            } else {
                sharing_tables += units.owners.rename(old, new);
                moves.insert(old, (new, false));
            }
        }
        let mut likely = Vec::from_iter(pieces.iter().map(|piece| piece.row));
        likely.dedup();
        let mut touched = Vec::new();
        let (first, count) = (self.partitions.get_index_of(name), self.partitions.len());
        // Only pieces that several tables have had can be in another.
        for index in (0..count).map(|step| (first.unwrap_or(0) + step) % count) {
            let is_first = Some(index) == first;
            if !is_first && sharing_tables == 0 {
                break;
            }
            let (other, partition) = self.partitions.get_index_mut(index).expect("it is below the count");
            let owners = &partition.table.holdings.owners;
            if !owners.is_empty() {
                let is_here = |&(&old, &(new, _)): &_| owners.count(old) > 0 && units.owners.count(new) > 0;
                sharing_tables -= moves.iter().filter(is_here).count() as u64;
            }
            let changed = partition.table.relocate(&mut moves, if is_first { &likely } else { &[] });
            if !changed.is_empty() {
                partition.census.note_written(&changed, &partition.table, units);
                touched.push(other.clone());
            }
        }
        for (old, (new, is_named)) in moves {
            units.free(if is_named { old } else { new });
        }
        touched.iter().for_each(|name| self.settle(name));
        Ok(())
    }
}
