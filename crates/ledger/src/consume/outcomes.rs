//! What becomes of a task's rows when they leave a lease, all at once or one by one.

use headrace_protocol::RowId;
use roaring::RoaringTreemap;

use super::leases::{Lease, Leases, State};
use super::round::Round;
use super::task::Task;
use crate::rows::Table;

impl Task {
    /// `serial` is one that no round has.
    pub fn acknowledge(&mut self, lease: &Lease, serial: u64, table: &Table) {
        let Some((seat, round)) = lease.share else {
            self.drop_holder(lease);
            return self.end_hold(&lease.held_rows(), State::Acknowledged, lease, table);
        };
        let Some(split) = &mut self.split else { return };
        let Some(share) = split.share(seat, round) else { return };
        let released = lease.forfeited_rows().filter(|&(_, state)| seat.replicas > 1 && state != State::SetAside);
        released.for_each(|(row, state)| *share.returned.entry(row).or_default() |= state == State::Released);
        let returned = share.returned.clone();
        let sequel = if returned.is_empty() { None } else { split.sequel_to(round) };
        let Some((rows, was_had_by_all)) = split.finish(seat, round, lease.holder.0) else { return };

        let (released, kept): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| returned.contains_key(row));
        self.end_hold(&kept, if was_had_by_all { State::Acknowledged } else { State::Returned }, lease, table);
        let failed: Vec<_> = released.iter().copied().filter(|row| returned[row]).collect();
        self.marks.fail(&failed, lease.terms.attempts_max);
        self.offer_again(&released, lease, sequel, serial, table);
    }

    /// For rows that have just left a lease. All replicas of a rank have the same rows, so theirs wait for the share's end.
    pub fn end_part(&mut self, lease: &Lease, rows: &[RowId], outcome: State, serial: u64, table: &Table) {
        let Some((seat, round)) = lease.share else { return self.end_hold(rows, outcome, lease, table) };
        let Some(split) = self.split.as_mut().filter(|_| seat.replicas == 1) else { return };
        let Some(share) = split.share(seat, round).filter(|share| !share.is_settled) else { return };
        let ended = RoaringTreemap::from_iter(rows);
        share.rows.retain(|&row| !ended.contains(row));
        if outcome == State::Acknowledged {
            return self.end_hold(rows, outcome, lease, table);
        }
        if outcome == State::Released {
            self.marks.fail(rows, lease.terms.attempts_max);
        }
        let sequel = split.sequel_to(round);
        self.offer_again(rows, lease, sequel, serial, table);
    }

    pub fn give_back(&mut self, lease: &Lease, has_failed: bool, table: &Table, leases: &mut Leases) {
        let Some((seat, round)) = lease.share else {
            self.drop_holder(lease);
            return self.end_hold(&lease.held_rows(), State::of_release(has_failed), lease, table);
        };
        if let Some(share) = self.split.as_mut().and_then(|split| split.give_back(seat, round, has_failed)) {
            self.marks.fail(&share.rows, lease.terms.attempts_max);
            // After a retry they may be leased again, and then not to this share.
            let is_set_aside = |row| self.marks.set_aside.contains(row);
            share.rows.retain(|&row| !is_set_aside(row));
            for number in share.leases() {
                leases.get_mut(number).into_iter().for_each(|peer| _ = peer.end_rows(is_set_aside, State::SetAside));
            }
        }
    }

    /// For rows that were released from a share. They go to any rank, unless one that has left its loop could get them.
    fn offer_again(&mut self, rows: &[RowId], lease: &Lease, sequel: Option<Round>, serial: u64, table: &Table) {
        let held: Vec<_> = rows.iter().copied().filter(|&row| self.marks.leased.contains(row)).collect();
        match (sequel, lease.share, &mut self.split) {
            (Some(mut sequel), Some((seat, _)), Some(split)) if !held.is_empty() => {
                sequel.share(seat).rows = held;
                split.add_sequel(serial, sequel);
                self.marks.deliveries = self.marks.deliveries.saturating_add(1);
            }
            _ => self.let_go(rows, table),
        }
    }

    fn end_hold(&mut self, rows: &[RowId], outcome: State, lease: &Lease, table: &Table) {
        match outcome {
            State::Acknowledged => {
                let held = self.marks.leased.len();
                self.marks.succeed(rows, lease.terms.uses.unwrap_or(1));
                self.tally.consumed_rows += held - self.marks.leased.len();
            }
            State::Released => self.marks.fail(rows, lease.terms.attempts_max),
            _ => {}
        }
        self.let_go(rows, table);
    }

    fn drop_holder(&mut self, Lease { holder, ticket, .. }: &Lease) {
        let Some(held) = self.holders.get_mut(holder) else { return };
        if held.requests.remove(&ticket.request) && held.requests.is_empty() {
            self.holders.remove(holder);
        }
    }
}
