//! The steps that change rows through a batch, whatever has become of its lease.

use headrace_protocol::messages::{Clear, Publish, Rows};
use headrace_protocol::{ErrorKind, RowId};

use super::state::{Claim, Stage};
use super::{FIELDS, World};
use crate::support::{Entry, Name, kind, publish};

impl World {
    pub fn put_through_batch(&mut self) {
        let Some((claim, ids, allowed)) = self.random_batch() else { return };
        let (partition, task) = claim.wish.topic();
        let (entry, field) = (Entry { length: self.dice.below(4), ..Entry::default() }, self.dice.pick(&FIELDS));
        let (rows, lease) = (Rows::by_id(ids.clone(), 0), Some(self.bench.leases[&claim.ticket]));
        let publish =
            self.bench.place(Publish { rows, lease, ..publish(partition, &vec![entry; ids.len()], &[field]) });
        let expected = allowed.and(ids.iter().try_for_each(|&id| self.row(id).map(drop).ok_or(ErrorKind::NotFound)));

        let connection = claim.ticket.connection;
        let cells = self.occupy(&publish.columns, &publish.stripes);
        assert_eq!(kind(self.bench.hold(connection, publish.clone()).1).map(drop), expected, "{claim:?}");
        self.bench.abandon(&publish.stripes);
        if expected.is_ok() {
            self.lay_out(&ids, cells);
            let Some(first) = ids.first().and_then(|&id| self.row(id)) else { return };
            let role = self.roles.get(&connection).filter(|role| role.0 == partition).map(|role| role.1);
            let has_had_row = |task: &Name| !first.is_open_to(task) || self.is_held(first, task);
            let writer = if matches!(claim.stage, Stage::Leased(_)) { Some(task) } else { role.filter(has_had_row) };
            writer.into_iter().for_each(|task| self.note_writer(partition, task, &[field]));
        }
    }

    pub fn note_writer(&mut self, partition: Name, task: Name, fields: &[Name]) {
        for &field in fields {
            self.store.writers.insert((partition, field, task), self.inputs[&(partition, task)].clone());
        }
    }

    pub fn clear_through_batch(&mut self) {
        let Some((claim, ids, allowed)) = self.random_batch() else { return };
        let (rows, lease) = (Some(Rows::by_id(ids.clone(), 0)), Some(self.bench.leases[&claim.ticket]));
        let clear = Clear { partition: claim.wish.partition.into(), rows, lease, ..Clear::default() };
        assert_eq!(kind(self.bench.ask(clear)).map(drop), allowed, "{claim:?}");
        self.store.rows.retain(|row| allowed.is_err() || !ids.contains(&row.id));
    }

    /// With its rows, and whether they may be changed through it.
    fn random_batch(&mut self) -> Option<(Claim, Vec<RowId>, Result<(), ErrorKind>)> {
        let claim = self.random_claim()?;
        let (ids, outcome) = match claim.stage.clone() {
            Stage::Waiting => return None,
            Stage::Leased(ids) => (ids, Ok(())),
            Stage::Ended(ids, outcome) => (ids, outcome),
        };
        let allowed = outcome.and(if claim.set_aside.is_empty() { Ok(()) } else { Err(ErrorKind::NotFound) });
        Some((claim, ids, allowed))
    }
}
