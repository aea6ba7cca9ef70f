//! The steps that change rows through a batch or end its hold on some, whatever has become of its lease.

use headrace_protocol::messages::{Clear, Publish, Renew, Rows};
use headrace_protocol::{ErrorKind, RowId, Ticket};

use super::state::{Claim, Fate, Stage};
use super::writing::{Attempt, require};
use super::{FIELDS, World};
use crate::support::{Entry, Name, Write, kind};

impl Claim {
    /// What a request that names these rows gets, if their fates are among those that it minds.
    fn allows(&self, ids: &[RowId], minds: impl Fn(Fate) -> bool) -> Result<(), ErrorKind> {
        let outcome = if let Stage::Ended(_, outcome) = self.stage { outcome } else { Ok(()) };
        outcome
            .and(require(!ids.iter().filter_map(|id| self.fates.get(id)).any(|&fate| minds(fate)), ErrorKind::NotFound))
    }

    fn allows_change(&self, ids: &[RowId]) -> Result<(), ErrorKind> {
        self.allows(ids, |fate| fate != Fate::Acknowledged)
    }
}

impl World {
    pub fn write_through_batch(&mut self) {
        let Some((claim, ids)) = self.random_part() else { return };
        let ((partition, task), ticket) = (claim.wish.topic(), claim.ticket);
        let entries = ids.iter().map(|_| Entry { length: self.dice.below(4), ..Entry::default() }).collect();
        let (field, acknowledges) = (self.dice.pick(&FIELDS), self.dice.percent(25));
        let write = Write::put(partition, entries, vec![field]).with_random_repeats(&mut self.dice);
        let write = if self.dice.percent(30) { self.vary(write) } else { write };
        let (rows, lease) = (Rows::by_id(ids.clone(), 0), Some(self.bench.leases[&ticket]));
        let (publish, targets) =
            (Publish { rows, lease, acknowledges, ..write.publish() }, ids.iter().copied().map(Some).collect());
        let (connection, allowed) = (ticket.connection, claim.allows_change(&ids));
        if self.attempt(Attempt { write, publish, connection, targets, allowed }).is_none() {
            return;
        }
        let (first, role) = (self.row(ids[0]).unwrap(), self.roles.get(&connection).filter(|role| role.0 == partition));
        let has_had_row = |task: &Name| !first.is_open_to(task) || self.is_held(first, task);
        let is_open = matches!(claim.stage, Stage::Leased(_));
        let writer = if is_open { Some(task) } else { role.map(|role| role.1).filter(has_had_row) };
        writer.into_iter().for_each(|task| self.note_writer(partition, task, &[field]));
        if acknowledges {
            self.settle(partition);
            self.end_part(ticket, &ids, Fate::Acknowledged);
        }
    }

    pub fn clear_through_batch(&mut self) {
        let Some((claim, ids)) = self.random_part() else { return };
        let (rows, lease) = (Some(Rows::by_id(ids.clone(), 0)), Some(self.bench.leases[&claim.ticket]));
        let clear = Clear { partition: claim.wish.partition.into(), rows, lease, ..Clear::default() };
        self.clear_rows(clear, &ids, claim.allows_change(&ids));
    }

    pub fn acknowledge_part(&mut self) {
        let Some((claim, ids)) = self.random_part() else { return };
        let allowed = claim.allows(&ids, |fate| matches!(fate, Fate::Released { .. }));
        assert_eq!(kind(self.bench.acknowledge_rows(claim.ticket, &ids)), allowed, "{claim:?}");
        if allowed.is_ok() {
            self.end_part(claim.ticket, &ids, Fate::Acknowledged);
        }
    }

    pub fn release_part(&mut self) {
        let (Some((claim, ids)), has_failed) = (self.random_part(), self.dice.percent(60)) else { return };
        self.bench.release_rows(claim.ticket, &ids, has_failed);
        self.end_part(claim.ticket, &ids, Fate::Released { has_failed });
    }

    pub fn renew(&mut self) {
        let Some(claim) = self.random_claim().filter(|claim| claim.stage != Stage::Waiting) else { return };
        let renew = Renew { lease: self.bench.leases[&claim.ticket] };
        assert_eq!(kind(self.bench.ask(renew)).map(drop), claim.allows_change(&[]), "{claim:?}");
        let renewed = self.claims.iter_mut().find(|it| it.ticket == claim.ticket).unwrap();
        renewed.deadline_ms = claim.deadline_ms.and(claim.wish.terms.lease_ms).map(|time| self.bench.now_ms + time);
    }

    fn end_part(&mut self, ticket: Ticket, ids: &[RowId], fate: Fate) {
        let claim = self.claims.iter_mut().find(|it| it.ticket == ticket && matches!(it.stage, Stage::Leased(_)));
        let Some(claim) = claim else { return };
        let ended: Vec<_> = claim.held_rows().filter(|id| ids.contains(id)).collect();
        claim.fates.extend(ended.iter().map(|&id| (id, fate)));
        let claim @ Claim { wish, .. } = &claim.clone();
        let share = self.share_held_by(ticket).filter(|&index| self.shares[index].replicas.len() == 1);
        let share = share.filter(|&index| !self.shares[index].is_settled);
        share.into_iter().for_each(|index| self.shares[index].rows.retain(|id| !ended.contains(id)));
        match fate {
            _ if wish.seat.is_some() && share.is_none() => {}
            Fate::Released { has_failed } => {
                self.take_back(Vec::from_iter(ended.iter().map(|&id| (id, has_failed))), wish, share)
            }
            _ => self.succeed(&ended, wish),
        }
        if fate == Fate::Acknowledged {
            self.clear_finished(wish.partition, &ended);
        }
        if claim.held_rows().next().is_none() {
            self.finish(claim);
        }
    }

    /// A batch, with some or all of its rows.
    fn random_part(&mut self) -> Option<(Claim, Vec<RowId>)> {
        let claim = self.random_claim()?;
        let (Stage::Leased(ids) | Stage::Ended(ids, _)) = &claim.stage else { return None };
        let ids = (!ids.is_empty()).then(|| self.dice.some(ids, 1, ids.len() as u64))?;
        Some((claim, ids))
    }
}
