//! What a trace keeps of a call: names, row ids and sizes. No value, tag, filter, group or key gets past here.

use std::any::Any;

use headrace_protocol::messages::{
    self, Clear, Create, Describe, Described, Fetch, Follow, List, ListGroups, ListLost, ListSetAside, Publish,
    Published, Reset, Resolve, Resolved, Retag, RowList, Rows, Seal, SetLifetime, Survey, Take, Watch,
};
use headrace_protocol::{Blobs, Cells};
use headrace_trace::{Column, NUMBER_BITS, Operation, Record};
use siphasher::sip::SipHasher13;

use crate::raw::{Fetched, Gathered, Lease};

/// Keyed with the controller's incarnation, which all of its clients know and the trace does not hold. So equal keys
/// get equal digests in every process, and a reader of the trace cannot test a guess.
pub struct Digester(SipHasher13);

impl Digester {
    pub fn new(incarnation: u64) -> Self {
        Self(SipHasher13::new_with_keys(incarnation, 0))
    }

    pub fn deployment(&self) -> u64 {
        // No key is this, since it is not UTF-8.
        self.digest(&[0xff])
    }

    fn digest(&self, key: &[u8]) -> u64 {
        self.0.hash(key) >> (u64::BITS - NUMBER_BITS)
    }
}

fn blobs(list: &Blobs) -> impl Iterator<Item = &[u8]> {
    list.iter().into_iter().flatten()
}

fn total_bytes(list: &Blobs) -> u64 {
    blobs(list).map(|blob| blob.len() as u64).sum()
}

fn column(field: &str, cells: &Cells) -> Column {
    Column { field: field.to_owned(), bytes: cells.iter().map(|cell| cell.length).collect() }
}

/// `None` for requests that are the library's own business, such as configuring a sampler.
pub fn of_request(request: &dyn Any, digester: &Digester) -> Option<Record> {
    let on = |operation, partition: &str| Record { operation, partition: Some(partition.into()), ..Record::default() };
    let on_rows = |operation, partition, rows: Option<&Rows>| Record {
        ids: rows.map(|rows| rows.ids.clone()).unwrap_or_default(),
        keys: rows.into_iter().flat_map(|rows| blobs(&rows.keys)).map(|key| digester.digest(key)).collect(),
        ..on(operation, partition)
    };
    macro_rules! by_type {
        ($($name:ident: $request:ty => $record:expr,)+) => {
            $(if let Some($name) = request.downcast_ref::<$request>() { return Some($record); })+
        };
    }
    by_type! {
        put: Publish => Record {
            columns: put.columns.iter().map(|written| column(&written.field, &written.cells)).collect(),
            tag_bytes: total_bytes(&put.tags),
            ..on_rows(Operation::Put, &put.partition, Some(&put.rows))
        },
        get: Resolve => on_rows(Operation::Get, &get.partition, Some(&get.rows)),
        take: Take => Record { task: Some(take.task.clone()), ..on(Operation::Take, &take.partition) },
        fetch: Fetch => Record { task: Some(fetch.task.clone()), ..on(Operation::Fetch, &fetch.partition) },
        clear: Clear => match &clear.rows {
            Some(rows) if clear.filter.is_empty() && clear.groups.is_none() => {
                on_rows(Operation::Clear, &clear.partition, Some(rows))
            }
            _ => on(Operation::ClearWhere, &clear.partition),
        },
        describe: Describe => on_rows(Operation::Describe, &describe.partition, describe.rows.as_ref()),
        retag: Retag => Record {
            tag_bytes: total_bytes(&retag.tags),
            ..on_rows(Operation::Retag, &retag.partition, Some(&retag.rows))
        },
        list: List => Record { operation: Operation::List, partition: list.partition.clone(), ..Record::default() },
        drop: messages::Drop => on(Operation::Drop, &drop.partition),
        set: SetLifetime => on(Operation::SetLifetime, &set.partition),
        seal: Seal => on(Operation::Seal, &seal.partition),
        create: Create => on(Operation::Create, &create.partition),
        reset: Reset => Record { task: reset.task.clone(), ..on(Operation::Reset, &reset.partition) },
        survey: Survey => on(Operation::Survey, &survey.partition),
        watch: Watch => on(Operation::Watch, &watch.partition),
        follow: Follow => on(Operation::Follow, &follow.partition),
        list: ListGroups => on(Operation::ListGroups, &list.partition),
        list: ListSetAside => on(Operation::ListSetAside, &list.partition),
    }
    let lost = request.downcast_ref::<ListLost>()?;
    lost.clear.then(|| on(Operation::ClearWhere, &lost.partition))
}

/// Adds the rows and the sizes that only the answer tells.
pub fn add_answer(record: &mut Record, answer: &dyn Any) {
    let read = |columns: &[Gathered]| columns.iter().map(|read| column(&read.field, &read.cells)).collect();
    if let Some(Published { rows, .. }) = answer.downcast_ref() {
        record.ids.clone_from(&rows.ids);
    } else if let Some((_, columns)) = answer.downcast_ref::<(Resolved, Vec<Gathered>)>() {
        record.columns = read(columns);
    } else if let Some((rows, columns, _)) = answer.downcast_ref::<(RowList, Vec<Gathered>, Lease)>() {
        (record.ids, record.columns) = (rows.ids.clone(), read(columns));
    } else if let Some((described, _)) = answer.downcast_ref::<(Described, Fetched)>() {
        record.ids.clone_from(&described.rows.ids);
    } else if let Some(Described { rows, .. }) = answer.downcast_ref() {
        (record.ids, record.keys) = (rows.ids.clone(), Vec::new());
    }
}
