//! Marks, and rewinds to them.

use std::collections::BTreeMap;

use headrace_protocol::limits::{MARKS_PER_TASK_MAX, check_name};
use headrace_protocol::messages::{Fields, ListMarks, Mark, Rewind, Rewound};
use headrace_protocol::{Error, Result, ensure};

use crate::Ledger;
use crate::consume::{State, Task};
use crate::open_requests::Claim;

impl Ledger {
    pub(super) fn mark(
        &mut self,
        connection: u64,
        Mark { partition: name, task, name: mark, keep, finished }: Mark,
    ) -> Result<()> {
        check_name("task", &task)?;
        check_name("mark", &mark)?;
        ensure!(
            (1..=MARKS_PER_TASK_MAX).contains(&keep),
            InvalidInput,
            "`keep` must be from 1 to {MARKS_PER_TASK_MAX}"
        );
        let (partition, shared) = self.establish(&name)?;
        let mut finished = shared.leases.numbers_of(&finished);
        let marked = partition.tasks.entry(task.clone()).or_default();
        // A step that the caller has made is in the mark for all ranks, whose acknowledgements may be a moment behind.
        finished.extend(marked.split.iter().flat_map(|split| split.leases_finished_by(connection)));
        marked.add_bookmark([&name, &task], mark, keep as usize, &finished, &shared.leases);
        partition.clear_all_finished(shared);
        self.settle(&name);
        Ok(())
    }

    pub(super) fn list_marks(&self, request: &ListMarks) -> Fields {
        Fields {
            names: self.task(&request.partition, &request.task).map(|it| it.bookmarks.names()).unwrap_or_default(),
        }
    }

    pub(super) fn rewind(&mut self, Rewind { partition: name, task, mark }: &Rewind) -> Result<Rewound> {
        let unknown = Task::default();
        let position = mark.as_ref().map(|mark| self.task(name, task).unwrap_or(&unknown).bookmarks.position(mark));
        let place = format_args!("task {task:?} of partition {name:?}");
        let position = position.transpose().map_err(|error| error.context(place))?;
        self.end_holds([name, task]);
        let Some(partition) = self.partitions.get_mut(name) else { return Ok(Rewound::default()) };
        let Some(rewound) = partition.tasks.get_mut(task) else { return Ok(Rewound::default()) };
        let rows = rewound.rewind(position, &partition.table);
        partition.samples.forget_unless(task, |row| rewound.marks.has(row) || !partition.table.ids.contains(row));
        partition.version = self.shared.serial();
        partition.clear_all_finished(&mut self.shared);
        self.settle(name);
        Ok(Rewound { rows })
    }

    fn task(&self, partition: &str, task: &str) -> Option<&Task> {
        self.partitions.get(partition)?.tasks.get(task)
    }

    /// Ends a task's leases, fetches and waits, and leaves it to the caller to see to their rows.
    fn end_holds(&mut self, place: [&str; 2]) {
        let leases = self.shared.leases.of_task(place).map(|(number, lease)| (number, lease.ticket));
        for (number, ticket) in Vec::from_iter(leases) {
            self.shared.leases.end(number, State::Rewound);
            self.shared.open_requests.close(ticket);
        }
        let fetches = self.shared.open_requests.claims().filter(
            |(_, claim)| matches!(claim, Claim::Fetched { partition, task, .. } if [&partition[..], task] == place),
        );
        for ticket in Vec::from_iter(fetches.map(|(ticket, _)| ticket)) {
            self.shared.open_requests.close(ticket);
        }
        // One of them may be from a host that has just lost power, and would get the first rows.
        let queues = self.task(place[0], place[1]).into_iter().flat_map(|task| &task.queues);
        let waiters = BTreeMap::from_iter(queues.flat_map(|it| &it.waiters).map(|(&serial, it)| (serial, it.ticket)));
        for ticket in waiters.into_values() {
            self.end_claim(ticket, None);
            self.shared.open_requests.answer(ticket, Error::ask_again());
        }
    }
}
