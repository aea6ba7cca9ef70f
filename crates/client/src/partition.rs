use std::time::Duration;

use headrace_protocol::Result;
use headrace_protocol::messages::{
    self, Clear, Fields, Follow, LeaseId, Lifetime, List, ListGroups, ListLost, ListSetAside, Query, Resolve, Rows,
    Seal, SetLifetime,
};

use crate::raw::{self, whole_millis};
use crate::rows::{encode_groups, encode_keys};
use crate::{Batch, Call, Changes, Client, Data, Filter, Group, Put, Row, Stream, Tag, Take};

/// A table of samples. Clones are cheap.
#[derive(Clone)]
pub struct Partition {
    client: Client,
    name: String,
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl Partition {
    pub(crate) fn new(client: Client, name: &str) -> Self {
        Self { client, name: name.to_owned() }
    }

    /// The name that it was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Writes keys, columns and tags, which appear together or not at all.
    pub fn put(&self, put: Put) -> Call<()> {
        self.put_rows(put, None)
    }

    /// Reads the fields that all of the keys have. An unknown key is an error.
    pub fn get(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Call<Data> {
        self.read(encode_keys(keys).map(Rows::by_key), None)
    }

    /// Reads some fields. An unknown key is an error, and so is a field that one of the keys lacks.
    pub fn get_fields(&self, keys: impl IntoIterator<Item: AsRef<str>>, fields: &[&str]) -> Call<Data> {
        self.read(encode_keys(keys).map(Rows::by_key), Some(Fields { names: owned(fields) }))
    }

    /// The key and tag of each row that has a key, oldest first.
    pub fn list(&self) -> Call<Vec<(String, Tag)>> {
        self.list_where(&Filter::new())
    }

    /// As [`list`](Self::list), for the rows that pass.
    pub fn list_where(&self, filter: &Filter) -> Call<Vec<(String, Tag)>> {
        let request = filter.encode().map(|filter| List { partition: Some(self.name.clone()), filter });
        self.ask(request).map(|listing| {
            let Some(listed) = listing.partitions.first() else { return Ok(Vec::new()) };
            let rows = listed.keys.keys()?.into_iter().zip(listed.tags.iter()?);
            rows.map(|(key, tag)| Ok((key.to_owned(), Tag::decode(tag)?))).collect()
        })
    }

    /// Removes rows and frees their space. Unknown keys are ignored.
    pub fn clear(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Call<()> {
        encode_keys(keys).map_or_else(Call::failed, |keys| self.clear_rows(Rows::by_key(keys), None))
    }

    /// Removes the rows that pass. The filter must have a condition.
    pub fn clear_where(&self, filter: &Filter) -> Call<()> {
        self.tell(filter.encode().map(|filter| Clear { filter, ..self.clearing() }))
    }

    /// Removes all rows of these groups.
    pub fn clear_groups(&self, groups: impl IntoIterator<Item: Into<Group>>) -> Call<()> {
        self.tell(encode_groups(groups).map(|groups| Clear { groups: Some(groups), ..self.clearing() }))
    }

    /// Removes the partition with all of its rows. A later put starts it afresh.
    pub fn remove(&self) -> Call<()> {
        self.tell(Ok(messages::Drop { partition: self.name.clone() }))
    }

    /// Waits for rows, and leases them to the caller.
    pub fn take(&self, take: Take) -> Call<Batch> {
        let partition = self.clone();
        take.encode(&self.name).map_or_else(Call::failed, |request| {
            raw::take(&self.client, request).map(|(rows, columns, lease)| Batch::new(partition, &rows, columns, lease))
        })
    }

    /// Repeats a take until the partition is sealed and drained.
    pub fn stream(&self, take: Take) -> Stream {
        Stream::new(self.clone(), take)
    }

    /// Declares that no more rows will come. Columns and tags can still be written.
    pub fn seal(&self) -> Call<()> {
        self.tell(Ok(Seal { partition: self.name.clone() }))
    }

    /// Has each row cleared once all of `tasks` have acknowledged it, or `ttl` after it was created, whichever is first.
    pub fn set_lifetime(&self, tasks: &[&str], ttl: Option<Duration>) -> Call<()> {
        let lifetime = Lifetime { tasks: owned(tasks), time_to_live_ms: ttl.map(whole_millis) };
        self.tell(Ok(SetLifetime { partition: self.name.clone(), lifetime }))
    }

    /// The labels whose rows with all of `fields` are not whole groups, oldest first, with how many are left over.
    pub fn incomplete_groups(&self, group_size: usize, fields: &[&str]) -> Call<Vec<(Group, usize)>> {
        let request = ListGroups { partition: self.name.clone(), group_size: group_size as u64, fields: owned(fields) };
        self.ask(Ok(request)).map(|groups| {
            let counted = groups.labels.iter()?.zip(groups.counts);
            Ok(counted.filter_map(|(label, count)| Some((Group::decode(label)?, count as usize))).collect())
        })
    }

    /// The rows on which a task has used up its [attempts](Take::max_attempts).
    pub fn list_set_aside(&self, task: &str) -> Call<Vec<Row>> {
        self.ask(Ok(self.listing_set_aside(task, false))).map(|rows| Row::list(&rows))
    }

    /// Offers a task the rows that were set aside.
    pub fn retry(&self, task: &str) -> Call<()> {
        self.tell(Ok(self.listing_set_aside(task, true)))
    }

    /// The rows that have a cell in a storage unit that is dead or out of reach, or one that was found damaged.
    pub fn list_lost(&self) -> Call<Vec<Row>> {
        self.ask(Ok(ListLost { partition: self.name.clone(), clear: false })).map(|rows| Row::list(&rows))
    }

    /// Removes the rows that [`list_lost`](Self::list_lost) gives, and returns them.
    pub fn clear_lost(&self) -> Call<Vec<Row>> {
        self.ask(Ok(ListLost { partition: self.name.clone(), clear: true })).map(|rows| Row::list(&rows))
    }

    /// What has changed since `cursor`, waiting up to `timeout` for something to. Without a cursor, all keyed rows.
    ///
    /// The filter applies to the changed rows. A cursor that is too old is [`NotFound`](crate::ErrorKind::NotFound).
    pub fn changes(&self, cursor: Option<&str>, filter: &Filter, timeout: Duration) -> Call<Changes> {
        let (partition, cursor, timeout_ms) = (self.name.clone(), cursor.map(Into::into), whole_millis(timeout));
        filter.encode().map_or_else(Call::failed, |filter| {
            raw::await_answer(&self.client, Follow { partition, cursor, filter, timeout_ms }).map(Changes::decode)
        })
    }

    pub(crate) fn put_rows(&self, put: Put, batch: Option<(Rows, LeaseId)>) -> Call<()> {
        put.encode(&self.name, batch).map_or_else(Call::failed, |(publish, parts, timeout)| {
            raw::put(&self.client, publish, parts, timeout).map(|_| Ok(()))
        })
    }

    pub(crate) fn clear_rows(&self, rows: Rows, lease: Option<LeaseId>) -> Call<()> {
        self.tell(Ok(Clear { rows: Some(rows), lease, ..self.clearing() }))
    }

    fn clearing(&self) -> Clear {
        Clear { partition: self.name.clone(), ..Clear::default() }
    }

    fn listing_set_aside(&self, task: &str, retry: bool) -> ListSetAside {
        ListSetAside { partition: self.name.clone(), task: task.into(), retry }
    }

    fn read(&self, rows: Result<Rows>, fields: Option<Fields>) -> Call<Data> {
        rows.map_or_else(Call::failed, |rows| {
            let request = Resolve { partition: self.name.clone(), rows, fields, lenient: false, keeps_cells: false };
            raw::get(&self.client, request).map(|(_, columns)| Ok(Data::new(columns)))
        })
    }

    fn ask<Q: Query<Answer: Send> + Send + 'static>(&self, query: Result<Q>) -> Call<Q::Answer> {
        query.map_or_else(Call::failed, |query| raw::ask(&self.client, query))
    }

    fn tell<Q: Query<Answer: Send> + Send + 'static>(&self, query: Result<Q>) -> Call<()> {
        self.ask(query).map(|_| Ok(()))
    }
}
