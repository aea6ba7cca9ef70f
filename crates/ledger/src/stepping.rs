//! Goes on with long work, one step at a time.

use crate::Ledger;
use crate::agenda::Job;
use crate::open_requests::Claim;

impl Ledger {
    /// How many rows one step may read, at least 1. It changes when requests are answered, and not how.
    pub fn set_step(&mut self, reads: usize) {
        self.shared.agenda.step_reads = reads;
    }

    pub fn step(&mut self) {
        let Some((job, rows)) = self.shared.agenda.next_job() else { return };
        match job {
            Job::Resume(name) => self.resume_partition(&name, rows),
            Job::Cut(ticket) => self.go_on_cutting(ticket, self.shared.agenda.step_reads),
            Job::Group(ticket) => self.go_on_grouping(ticket),
            Job::Sift(ticket) => self.go_on_sifting(ticket, self.shared.agenda.step_reads),
            Job::Demolish if self.shared.demolish(rows) => {}
            Job::Demolish => self.shared.agenda.add(Job::Demolish),
            Job::Free(scrap) => self.shared.agenda.free(scrap),
        }
    }

    fn resume_partition(&mut self, name: &str, rows: usize) {
        let tickets = self.shared.agenda.take_held_up(name);
        self.partitions.get_mut(name).into_iter().for_each(|partition| partition.resume(rows, &mut self.shared));
        self.settle(name);
        for ticket in tickets {
            let requests = &mut self.shared.open_requests;
            match requests.get(ticket) {
                Some(Claim::Postponed(_)) => {
                    let Some(Claim::Postponed(request)) = requests.close(ticket) else { continue };
                    let reply = self.handle(ticket, *request);
                    self.shared.open_requests.replies.extend(reply.map(|reply| (ticket, reply)));
                }
                // A request that was made afresh under the same id has its whole time again.
                Some(Claim::Waiting { .. } | Claim::AtDoor { .. }) if !requests.has_deadline(ticket) => {
                    self.expire(ticket)
                }
                _ => {}
            }
        }
    }
}
