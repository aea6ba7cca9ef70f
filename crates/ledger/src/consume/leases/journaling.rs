//! Leases in the journal.

use std::collections::BTreeMap;

use headrace_protocol::limits::ROWS_PER_CALL_MAX;
use headrace_protocol::messages::journal::{EndedLease, Entry, OpenLease, PastLeases, Set};
use headrace_protocol::{Result, RowId, Ticket};
use roaring::RoaringTreemap;

use super::{Lease, Leases, State};
use crate::sets::{self, malformed};

fn set_of(rows: impl IntoIterator<Item = RowId>) -> Set {
    sets::encode(&rows.into_iter().collect())
}

fn describe_end(outcome: State, numbers: &RoaringTreemap) -> EndedLease {
    let (outcome, lease_ms) = match outcome {
        State::Held | State::Acknowledged => (0, 0),
        State::Released | State::Returned | State::SetAside => (1, 0),
        State::TimedOut { lease_ms } => (2, lease_ms),
        State::Disconnected => (3, 0),
        State::Rewound => (4, 0),
    };
    EndedLease { numbers: sets::encode(numbers), outcome, lease_ms, ..EndedLease::default() }
}

impl Lease {
    fn describe(&self, number: u64) -> OpenLease {
        OpenLease {
            number,
            session: self.ticket.connection,
            request: self.ticket.request,
            consumer: self.holder.1,
            partition: self.partition.clone(),
            task: self.task.clone(),
            rows: self.rows.clone(),
            set_aside: set_of(self.rows_in(State::SetAside)),
            acknowledged: set_of(self.rows_in(State::Acknowledged)),
            released: set_of(self.rows_in(State::Released)),
            returned: set_of(self.rows_in(State::Returned)),
            seat: self.share.map(|(seat, _)| seat),
            round: self.share.map_or(0, |(_, round)| round),
            terms: self.terms,
            prefetched_by: self.prefetched_by,
        }
    }

    fn replay(entry: OpenLease) -> Result<Self> {
        let OpenLease { session, request, partition, task, rows, terms, prefetched_by, .. } = entry;
        let ended = [
            (sets::decode(&entry.set_aside)?, State::SetAside),
            (sets::decode(&entry.acknowledged)?, State::Acknowledged),
            (sets::decode(&entry.released)?, State::Released),
            (sets::decode(&entry.returned)?, State::Returned),
        ];
        let states =
            rows.iter().map(|&row| ended.iter().find(|(set, _)| set.contains(row)).map_or(State::Held, |it| it.1));
        let (ticket, holder) = (Ticket { connection: session, request }, (session, entry.consumer));
        let (states, share) = (states.collect(), entry.seat.map(|seat| (seat, entry.round)));
        Ok(Self { ticket, holder, partition, task, rows, states, share, terms, prefetched_by })
    }
}

impl Leases {
    pub fn have_changed(&self) -> bool {
        self.changed.as_ref().is_none_or(|changed| !changed.is_empty())
    }

    pub fn restate(&mut self) {
        self.changed = None;
    }

    pub fn write_changes(&mut self, entry: &mut Entry) {
        entry.last_lease = self.last_number;
        let changed = self.changed.replace(Default::default()).unwrap_or_else(|| {
            entry.past_leases = Some(PastLeases { run: self.run, last_outdated: self.last_outdated });
            entry.ended_leases.extend(self.failed.iter().map(|(&outcome, numbers)| describe_end(outcome, numbers)));
            self.open.keys().chain(self.exceptions.keys()).copied().collect()
        });
        let mut ended = BTreeMap::<State, RoaringTreemap>::new();
        for number in changed {
            if let Some(lease) = self.open.get(&number) {
                entry.open_leases.push(lease.describe(number));
            } else if let Some(rows) = self.exceptions.get(&number) {
                let plain = describe_end(State::Acknowledged, &[number].into());
                let [set_aside, released] = [true, false].map(|is_set_aside| {
                    set_of(
                        rows.iter()
                            .filter(|(_, state)| (*state == State::SetAside) == is_set_aside)
                            .map(|&(row, _)| row),
                    )
                });
                entry.ended_leases.push(EndedLease { set_aside, released, ..plain });
            } else {
                let failed = self.failed.iter().find(|(_, numbers)| numbers.contains(number));
                ended.entry(failed.map_or(State::Acknowledged, |(&outcome, _)| outcome)).or_default().insert(number);
            }
        }
        entry.ended_leases.extend(ended.iter().map(|(&outcome, numbers)| describe_end(outcome, numbers)));
    }

    /// Takes its part out of the entry.
    pub fn replay(&mut self, entry: &mut Entry) -> Result<()> {
        if let Some(PastLeases { run, last_outdated }) = entry.past_leases {
            *self = Self { last_outdated, changed: Some(Default::default()), ..Self::new(run) };
        }
        self.last_number = entry.last_lease;
        for lease in entry.open_leases.drain(..) {
            self.open.insert(lease.number, Lease::replay(lease)?);
        }
        for ended in &entry.ended_leases {
            let numbers = sets::decode(&ended.numbers)?;
            let (set_aside, released) = (sets::decode(&ended.set_aside)?, sets::decode(&ended.released)?);
            match numbers.len() < self.open.len() as u64 {
                true => numbers.iter().for_each(|number| _ = self.open.remove(&number)),
                false => self.open.retain(|&number, _| !numbers.contains(number)),
            }
            let outcome = match ended.outcome {
                0 if set_aside.len().max(released.len()) <= ROWS_PER_CALL_MAX as u64 => {
                    let rows = set_aside.iter().map(|row| (row, State::SetAside));
                    let rows: Vec<_> = rows.chain(released.iter().map(|row| (row, State::Released))).collect();
                    self.exceptions.extend(numbers.min().filter(|_| !rows.is_empty()).map(|number| (number, rows)));
                    continue;
                }
                1 => State::Released,
                2 => State::TimedOut { lease_ms: ended.lease_ms },
                3 => State::Disconnected,
                4 => State::Rewound,
                _ => return Err(malformed("the end of a lease")),
            };
            *self.failed.entry(outcome).or_default() |= numbers;
        }
        Ok(())
    }
}
