//! Puts that find no room: in the controller, in the units, or within a partition's limit.

use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{Admit, Crowded, Crowding, RequestBody, SetLimit};
use headrace_protocol::{Result, Ticket, ensure};

use super::routing::{Routed, done, later, reply};
use crate::ledger::Ledger;
use crate::open_requests::Claim;
use crate::partition::{Applicant, Partition};
use crate::rows::{Scarce, Shortage};

impl Ledger {
    pub(super) fn route_limiting(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            AwaitRoom(request) => {
                self.shared.open_requests.open(ticket, Claim::AwaitingRoom, Some(request.timeout_ms));
                self.shared.budget.add_waiter(ticket, request.bytes);
                None
            }
            Crowded(put) => reply(self.note_crowding(&put)),
            SetLimit(request) => done(self.set_limit(&request)),
            Admit(request) => later(self.admit(ticket, request)),
            other => return Continue(other),
        })
    }

    pub(super) fn note_shortage(&mut self, name: &str, shortage: Shortage) {
        self.partitions.get_mut(name).into_iter().for_each(|partition| partition.table.shortage = Some(shortage));
        self.settle(name);
    }

    fn note_crowding(&mut self, put: &Crowded) -> Crowding {
        // With a journal, all cells are on disk.
        let room =
            |[memory, disk]: [u64; 2]| disk.saturating_add(if self.shared.touched.is_some() { 0 } else { memory });
        let budgets = self.shared.units.total_budgets().filter(|_| self.shared.units.elastic.is_empty());
        let (capacity, now_ms) = (budgets.map_or(u64::MAX, room), self.now_ms());
        let adds_rows = self.table(&put.partition).count_new(&put.rows, put.row_count, &self.shared.history) > 0;
        if let Some(partition) = self.partitions.get_mut(&put.partition).filter(|_| !adds_rows) {
            partition.blocked_ms = Some(now_ms);
        }
        self.note_shortage(
            &put.partition,
            Shortage { scarce: Scarce::Units, capacity, put_rows: put.row_count, put_bytes: put.bytes },
        );
        let last_blocked = self.shared.shortlists.blocked.last().map(|(_, name)| &self.partitions[name]);
        let is_deadlocked = last_blocked.is_some_and(|it| it.has_blocked_writes(now_ms));
        let sparing_task = self.partitions.get(&put.partition).and_then(Partition::sparing_task).map(Into::into);
        Crowding { adds_rows, is_deadlocked, sparing_task }
    }

    fn set_limit(&mut self, SetLimit { partition: name, limit }: &SetLimit) -> Result<()> {
        ensure!(limit.rows != Some(0), InvalidInput, "`rows` must be more than 0");
        ensure!(limit.bytes != Some(0), InvalidInput, "`size` must be more than 0");
        self.establish(name)?.0.table.limit = *limit;
        self.settle(name);
        Ok(())
    }

    fn admit(
        &mut self,
        ticket: Ticket,
        Admit { partition: name, row_count, bytes, rows, link, timeout_ms }: Admit,
    ) -> Result<()> {
        let sources = link.as_ref().map_or(0, |link| link.keys.len());
        check_batch(
            rows.len().max(row_count as usize).max(sources),
            link.as_ref().map_or(0, |link| link.fields.len()),
        )?;
        let table = self.table(&name);
        let linked = link.as_ref().map(|link| self.copy_cells(link, link.keys.len())).transpose()?;
        let from_elsewhere = linked.filter(|_| link.as_ref().is_some_and(|link| link.partition != name));
        let bytes = bytes.saturating_add(from_elsewhere.map_or(0, |(_, columns)| table.bytes_new_in(&columns)));
        let applicant = Applicant { ticket, rows, row_count, bytes, timeout_ms };
        let (partition, shared) = self.open(&name)?;
        let serial = shared.serial();
        if applicant.answer_out_of_turn(&name, &partition.table, shared).is_some() {
            partition.door.add(serial, applicant);
            shared.open_requests.open(ticket, Claim::AtDoor { partition: name.clone(), serial }, Some(timeout_ms));
        }
        self.settle(&name);
        if timeout_ms == 0 && self.partitions.get(&name).is_some_and(|it| it.door.is_waiting(serial)) {
            self.expire(ticket);
        }
        Ok(())
    }
}
