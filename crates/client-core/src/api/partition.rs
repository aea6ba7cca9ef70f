use std::time::Duration;

use headrace_protocol::messages::{
    self, Clear, Count, Fields, Lifetime, Limit, ListGroups, ListLost, ListMarks, ListSetAside, Rewind, Seal,
    SetLifetime, SetLimit,
};

use super::rows::{encode_groups, encode_keys};
use super::{Batch, Changes, Data, Filter, Get, Group, Link, Mark, Put, Row, Stream, Tag, Take};
use crate::calls::EncodedPartition;
use crate::link::whole_millis;
use crate::runtime::Call;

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
        put.send(&self.0, None)
    }

    /// Adds the put's values to the ends of those that its keys have: tensors on their first axis, and strings and bytes.
    /// Takes and plain gets do not see a field until an append has `finish`.
    pub fn append(&self, put: Put, finish: bool) -> Call<()> {
        self.put(put.appending(finish))
    }

    /// A put of keys, and perhaps tags and groups, whose rows then share stored values as those are now.
    pub fn link(&self, put: Put, link: Link) -> Call<()> {
        self.put(put.linking(link, self.name()))
    }

    /// Reads the fields that all of the keys have. An unknown key is an error.
    pub fn get(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Call<Data> {
        self.read(Get::new(keys))
    }

    /// Reads some fields. An unknown key is an error, and so is a field that one of the keys lacks.
    pub fn get_fields(&self, keys: impl IntoIterator<Item: AsRef<str>>, fields: &[&str]) -> Call<Data> {
        self.read(Get::new(keys).fields(owned(fields)))
    }

    /// A get with options.
    pub fn read(&self, get: Get) -> Call<Data> {
        get.send(&self.0)
    }

    /// The number of rows, keyed or not, that pass and have all of `fields`.
    pub fn count(&self, filter: &Filter, fields: &[&str]) -> Call<u64> {
        let counting =
            filter.encode().map(|filter| self.0.ask(|partition| Count { partition, filter, fields: owned(fields) }));
        Call::or_failed(counting).map(|counted| Ok(counted.rows))
    }

    /// The key and tag of each row that has a key, oldest first.
    pub fn list(&self) -> Call<Vec<(String, Tag)>> {
        self.list_where(&Filter::new())
    }

    /// As [`list`](Self::list), for the rows that pass.
    pub fn list_where(&self, filter: &Filter) -> Call<Vec<(String, Tag)>> {
        Call::or_failed(filter.encode().map(|filter| self.0.client.list(Some(self.name()), filter))).map(|listing| {
            let mut rows = Vec::new();
            for part in &listing.partitions {
                for (key, tag) in part.keys.keys()?.into_iter().zip(part.tags.iter()?) {
                    rows.push((key.to_owned(), Tag::decode(tag)?));
                }
            }
            Ok(rows)
        })
    }

    /// Removes rows and frees their space. Unknown keys are ignored.
    pub fn clear(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Call<()> {
        Call::or_failed(encode_keys(keys).map(|rows| self.0.clear(Clear { rows: Some(rows), ..Clear::default() })))
    }

    /// Removes some fields of rows. The rows stay, with their tags and what tasks have had of them.
    pub fn clear_fields(&self, keys: impl IntoIterator<Item: AsRef<str>>, fields: &[&str]) -> Call<()> {
        let clear =
            |rows| Clear { rows: Some(rows), fields: Some(Fields { names: owned(fields) }), ..Clear::default() };
        Call::or_failed(encode_keys(keys).map(|rows| self.0.clear(clear(rows))))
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
        self.0.ask_and_await_cleared(|partition| SetLifetime { partition, lifetime }).void()
    }

    /// Has puts wait that would add rows past either limit. Writes to existing rows never wait for it.
    pub fn set_limit(&self, rows: Option<u64>, bytes: Option<u64>) -> Call<()> {
        self.0.ask(|partition| SetLimit { partition, limit: Limit { rows, bytes } }).void()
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
        self.0.ask_and_await_cleared(|partition| messages::Mark { partition, ..mark.0 }).void()
    }

    /// Offers a task again what it has had since a mark, in the order in which it had it, or with `None` every stored
    /// row. That ends its leases and drops its later marks. Returns how many rows it is offered again.
    pub fn rewind(&self, task: &str, mark: Option<&str>) -> Call<u64> {
        let (task, mark) = (task.into(), mark.map(Into::into));
        self.0.ask_and_await_cleared(|partition| Rewind { partition, task, mark }).map(|rewound| Ok(rewound.rows))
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
}
