//! Lists the groups that were incomplete at one moment.

use headrace_protocol::messages::ListGroups;
use headrace_protocol::{Result, Ticket, ensure};

use crate::agenda::Job;
use crate::group_sizes::GroupSizes;
use crate::ledger::{Ledger, snapshot_of};
use crate::open_requests::Claim;

/// Each row may add a group.
const READS_PER_GROUPED_ROW: usize = 4;

impl Ledger {
    pub(super) fn list_groups(&mut self, ticket: Ticket, request: &ListGroups) -> Result<()> {
        ensure!(request.group_size > 0, InvalidInput, "`group_size` must be more than 0");
        let sizes = GroupSizes::new(request.group_size, self.table(&request.partition).ready_in(&request.fields));
        let partition = self.partitions.get(&request.partition).filter(|it| it.table.has_groups());
        let snapshot = snapshot_of(partition.as_slice(), false);
        self.shared.snapshots.0.insert(ticket, snapshot);
        self.shared.open_requests.open(ticket, Claim::Grouping(sizes), None);
        self.go_on_grouping(ticket);
        Ok(())
    }

    pub(crate) fn go_on_grouping(&mut self, ticket: Ticket) {
        let Some(Claim::Grouping(_)) = self.shared.open_requests.get(ticket) else { return };
        let (Some(Claim::Grouping(mut sizes)), Some(mut snapshot)) =
            (self.shared.open_requests.close(ticket), self.shared.snapshots.0.remove(&ticket))
        else {
            unreachable!("it has a snapshot until it is answered")
        };
        if let Some(view) = snapshot.views.front() {
            let mut reads = self.shared.agenda.step_reads.div_ceil(READS_PER_GROUPED_ROW);
            let (rows, next) = snapshot.peek(self.table_of(view), &mut reads);
            sizes.add(&rows);
            snapshot.pass_on_to(next);
        }
        if snapshot.views.is_empty() {
            self.shared.open_requests.answer(ticket, sizes.answer());
            return self.shared.agenda.free(sizes.into_scrap());
        }
        self.shared.snapshots.0.insert(ticket, snapshot);
        self.shared.open_requests.open(ticket, Claim::Grouping(sizes), None);
        self.shared.agenda.add(Job::Group(ticket));
    }
}
