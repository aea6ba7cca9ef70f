use std::time::Duration;

use headrace_protocol::messages::{
    self, Clear, Lifetime, ListGroups, ListLost, ListMarks, ListSetAside, Rewind, Seal, SetLifetime,
};

use super::rows::{encode_groups, encode_keys};
use super::{Batch, Changes, Data, Filter, Group, Mark, Put, Row, Stream, Tag, Take};
use crate::calls::EncodedPartition;
use crate::link::whole_millis;
use crate::runtime::Call;
use crate::transfer::Tensors;

/// A table of samples. Clones are cheap.
#[derive(Clone)]
pub struct Partition(pub(super) EncodedPartition);

impl EncodedPartition {
    pub fn of(partition: &Partition) -> &Self {
        &partition.0
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl Partition {
    /// The name that it was opened by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Writes keys, columns and tags, which appear together or not at all.
    pub fn put(&self, put: Put) -> Call<()> {
        put.send(&self.0)
    }

    /// Reads the fields that all of the keys have. An unknown key is an error.
    pub fn get(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Call<Data> {
        self.read(keys, None)
    }

    /// Reads some fields. An unknown key is an error, and so is a field that one of the keys lacks.
    pub fn get_fields(&self, keys: impl IntoIterator<Item: AsRef<str>>, fields: &[&str]) -> Call<Data> {
        self.read(keys, Some(owned(fields)))
    }

    /// The key and tag of each row that has a key, oldest first.
    pub fn list(&self) -> Call<Vec<(String, Tag)>> {
        self.list_where(&Filter::new())
    }

    /// As [`list`](Self::list), for the rows that pass.
    pub fn list_where(&self, filter: &Filter) -> Call<Vec<(String, Tag)>> {
        Call::or_failed(filter.encode().map(|filter| self.0.client.list(Some(self.name()), filter))).map(|listing| {
            let Some(listed) = listing.partitions.first() else { return Ok(Vec::new()) };
            let rows = listed.keys.keys()?.into_iter().zip(listed.tags.iter()?);
            rows.map(|(key, tag)| Ok((key.to_owned(), Tag::decode(tag)?))).collect()
        })
    }

    /// Removes rows and frees their space. Unknown keys are ignored.
    pub fn clear(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Call<()> {
        Call::or_failed(encode_keys(keys).map(|rows| self.0.clear(Clear { rows: Some(rows), ..Clear::default() })))
    }

    /// Removes the rows that pass. The filter must have a condition.
    pub fn clear_where(&self, filter: &Filter) -> Call<()> {
        Call::or_failed(filter.encode().map(|filter| self.0.clear(Clear { filter, ..Clear::default() })))
    }

    /// Removes all rows of these groups.
    pub fn clear_groups(&self, groups: impl IntoIterator<Item: Into<Group>>) -> Call<()> {
        Call::or_failed(encode_groups(groups).map(|it| self.0.clear(Clear { groups: Some(it), ..Clear::default() })))
    }

    /// Removes the partition with all of its rows. A later put starts it afresh.
    pub fn remove(&self) -> Call<()> {
        self.0.ask(|partition| messages::Drop { partition }).void()
    }

    /// Waits for rows, and leases them to the caller.
    pub fn take(&self, take: Take) -> Call<Batch> {
        Batch::take(&self.0, take.for_this_thread())
    }

    /// Repeats a take until the partition is sealed and drained.
    pub fn stream(&self, take: Take) -> Stream {
        Stream::new(self.0.clone(), take)
    }

    /// Declares that no more rows will come. Columns and tags can still be written.
    pub fn seal(&self) -> Call<()> {
        self.0.ask(|partition| Seal { partition }).void()
    }

    /// Has each row cleared once all of `tasks` have acknowledged it, or `ttl` after it was created, whichever is first.
    pub fn set_lifetime(&self, tasks: &[&str], ttl: Option<Duration>) -> Call<()> {
        let lifetime = Lifetime { tasks: owned(tasks), time_to_live_ms: ttl.map(whole_millis) };
        self.0.ask(|partition| SetLifetime { partition, lifetime }).void()
    }

    /// The labels whose rows with all of `fields` are not whole groups, oldest first, with how many are left over.
    pub fn incomplete_groups(&self, group_size: usize, fields: &[&str]) -> Call<Vec<(Group, usize)>> {
        let (group_size, fields) = (group_size as u64, owned(fields));
        self.0.ask(|partition| ListGroups { partition, group_size, fields }).map(|groups| {
            let counted = groups.labels.iter()?.zip(groups.counts);
            Ok(counted.filter_map(|(label, count)| Some((Group::decode(label)?, count as usize))).collect())
        })
    }

    /// The rows on which a task has used up its [attempts](Take::max_attempts).
    pub fn list_set_aside(&self, task: &str) -> Call<Vec<Row>> {
        self.0.ask(|partition| ListSetAside { partition, task: task.into(), retry: false }).map(|rows| Row::list(&rows))
    }

    /// Offers a task the rows that were set aside.
    pub fn retry(&self, task: &str) -> Call<()> {
        self.0.ask(|partition| ListSetAside { partition, task: task.into(), retry: true }).void()
    }

    /// Notes what a task has acknowledged. A [lifetime](Self::set_lifetime) by tasks spares the rows that come after.
    pub fn mark(&self, mark: Mark) -> Call<()> {
        self.0.ask(|partition| messages::Mark { partition, ..mark.0 }).void()
    }

    /// Offers a task again what it has had since a mark, in the order in which it had it, or with `None` every stored
    /// row. That ends its leases and drops its later marks. Returns how many rows it is offered again.
    pub fn rewind(&self, task: &str, mark: Option<&str>) -> Call<u64> {
        let (task, mark) = (task.into(), mark.map(Into::into));
        self.0.ask(|partition| Rewind { partition, task, mark }).map(|rewound| Ok(rewound.rows))
    }

    /// The names of a task's marks, oldest first.
    pub fn marks(&self, task: &str) -> Call<Vec<String>> {
        self.0.ask(|partition| ListMarks { partition, task: task.into() }).map(|marks| Ok(marks.names))
    }

    /// The rows that have a cell in a storage unit that is dead or out of reach, or one that was found damaged.
    pub fn list_lost(&self) -> Call<Vec<Row>> {
        self.0.ask(|partition| ListLost { partition, clear: false }).map(|rows| Row::list(&rows))
    }

    /// Removes the rows that [`list_lost`](Self::list_lost) gives, and returns them.
    pub fn clear_lost(&self) -> Call<Vec<Row>> {
        self.0.ask(|partition| ListLost { partition, clear: true }).map(|rows| Row::list(&rows))
    }

    /// What has changed since `cursor`, waiting up to `timeout` for something to. Without a cursor, all keyed rows.
    ///
    /// The filter applies to the changed rows. A cursor that is too old is [`NotFound`](super::ErrorKind::NotFound).
    pub fn changes(&self, cursor: Option<&str>, filter: &Filter, timeout: Duration) -> Call<Changes> {
        Call::or_failed(filter.encode().map(|filter| self.0.changes(cursor, filter, timeout))).map(Changes::decode)
    }

    fn read(&self, keys: impl IntoIterator<Item: AsRef<str>>, fields: Option<Vec<String>>) -> Call<Data> {
        let reading = encode_keys(keys).map(|rows| self.0.get(rows, fields, false, Tensors::Read));
        Call::or_failed(reading).map(|(_, columns)| Ok(Data::new(columns)))
    }
}
