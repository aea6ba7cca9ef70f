//! What a trace keeps of a call: names, row ids and sizes. No value, tag, filter, group or key gets past here.

use headrace_protocol::messages::{Describe, Fetch, Publish, Request, RequestBody, Resolve, Retag, Rows, Take};
use headrace_protocol::{Blobs, Cells};
use headrace_trace::{Column, NUMBER_BITS, Operation, Record};
use siphasher::sip::SipHasher13;

use crate::transfer::Gathered;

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

pub fn sizes_of(columns: &[Gathered]) -> Vec<Column> {
    columns.iter().map(|read| column(&read.field, &read.cells)).collect()
}

fn on(operation: Operation, partition: &str) -> Record {
    Record { operation, partition: Some(partition.into()), ..Record::default() }
}

/// The request that a call begins with.
pub enum Traced<'a> {
    Put(&'a Publish),
    Get(&'a Resolve),
    Take(&'a Take),
    Fetch(&'a Fetch),
    Describe(&'a Describe),
    /// It is the whole call, and the answer adds nothing to the record.
    Plain(&'a Request),
}

impl Traced<'_> {
    /// `None` for a request that the format has no operation for, such as configuring a sampler.
    pub(super) fn summary(self, digester: &Digester) -> Option<Record> {
        let on_rows = |operation, partition, rows: Option<&Rows>| Record {
            ids: rows.map(|rows| rows.ids.clone()).unwrap_or_default(),
            keys: rows.into_iter().flat_map(|rows| blobs(&rows.keys)).map(|key| digester.digest(key)).collect(),
            ..on(operation, partition)
        };
        Some(match self {
            Self::Put(put) => Record {
                columns: put.columns.iter().map(|written| column(&written.field, &written.cells)).collect(),
                tag_bytes: total_bytes(&put.tags),
                ..on_rows(Operation::Put, &put.partition, Some(&put.rows))
            },
            Self::Get(get) => on_rows(Operation::Get, &get.partition, Some(&get.rows)),
            Self::Take(take) => Record { task: Some(take.task.clone()), ..on(Operation::Take, &take.partition) },
            Self::Fetch(fetch) => Record { task: Some(fetch.task.clone()), ..on(Operation::Fetch, &fetch.partition) },
            Self::Describe(describe) => on_rows(Operation::Describe, &describe.partition, describe.rows.as_ref()),
            Self::Plain(request) => match request.body.as_ref()? {
                RequestBody::Retag(Retag { partition, rows, tags }) => {
                    Record { tag_bytes: total_bytes(tags), ..on_rows(Operation::Retag, partition, Some(rows)) }
                }
                RequestBody::Clear(it) if it.rows.is_some() && it.filter.is_empty() && it.groups.is_none() => {
                    on_rows(Operation::Clear, &it.partition, it.rows.as_ref())
                }
                RequestBody::Clear(it) => on(Operation::ClearWhere, &it.partition),
                RequestBody::ListLost(it) if it.clear => on(Operation::ClearWhere, &it.partition),
                RequestBody::List(it) => Record { partition: it.partition.clone(), ..on(Operation::List, "") },
                RequestBody::Reset(it) => Record { task: it.task.clone(), ..on(Operation::Reset, &it.partition) },
                RequestBody::Drop(it) => on(Operation::Drop, &it.partition),
                RequestBody::SetLifetime(it) => on(Operation::SetLifetime, &it.partition),
                RequestBody::Seal(it) => on(Operation::Seal, &it.partition),
                RequestBody::Create(it) => on(Operation::Create, &it.partition),
                RequestBody::Survey(it) => on(Operation::Survey, &it.partition),
                RequestBody::Watch(it) => on(Operation::Watch, &it.partition),
                RequestBody::Follow(it) => on(Operation::Follow, &it.partition),
                RequestBody::ListGroups(it) => on(Operation::ListGroups, &it.partition),
                RequestBody::ListSetAside(it) => on(Operation::ListSetAside, &it.partition),
                _ => return None,
            },
        })
    }
}
