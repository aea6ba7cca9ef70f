//! What a trace keeps of a call: names, row ids and sizes. No value, tag, filter, group or key gets past here.

use std::collections::HashMap;

use headrace_protocol::Blobs;
use headrace_protocol::messages::{
    Clear, Describe, Fetch, PUBLIC_PARTITION, Publish, Request, RequestBody, Resolve, Retag, Rows, Share, Take,
    WrittenColumn,
};
use headrace_trace::{Column, NUMBER_BITS, Operation, Record, Source};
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

    fn digest_all(&self, keys: &Blobs) -> Vec<u64> {
        blobs(keys).map(|key| self.digest(key)).collect()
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

/// A put's cell is one piece, and is shared only within its column.
fn written(column: &WrittenColumn) -> Column {
    let (mut firsts, mut repeats) = (HashMap::new(), Vec::new());
    for (position, _, share) in column.pieces.iter().flat_map(|_| column.pieces()) {
        match share {
            Share::Sole => {}
            Share::First(number) => _ = firsts.insert(number, position),
            Share::Again(number) => repeats.extend(firsts.get(&number).map(|&first| (position, first))),
        }
    }
    Column { field: column.field.clone(), bytes: column.cells.lengths().into(), repeats, ..Column::default() }
}

pub fn sizes_of(columns: &[Gathered]) -> Vec<Column> {
    let read = |Gathered { field, cells, sliced, .. }: &Gathered| {
        let (starts, bytes) = match sliced {
            Some(ranges) => ranges.iter().map(|range| (range.start, range.end - range.start)).unzip(),
            None => (Vec::new(), cells.lengths().into()),
        };
        Column { field: field.clone(), bytes, starts, ..Column::default() }
    };
    columns.iter().map(read).collect()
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
    /// It is the whole call.
    Plain(&'a Request),
}

impl Traced<'_> {
    /// `None` for a request that the format has no operation for, such as configuring a sampler.
    pub(super) fn summary(self, digester: &Digester) -> Option<Record> {
        let on_rows = |operation, partition, rows: Option<&Rows>| Record {
            ids: rows.map(|rows| rows.ids.clone()).unwrap_or_default(),
            keys: rows.map(|rows| digester.digest_all(&rows.keys)).unwrap_or_default(),
            ..on(operation, partition)
        };
        Some(match self {
            Self::Put(put) => {
                let link = put.link.as_ref();
                let operation = match link {
                    Some(_) => Operation::Link,
                    None if put.appends => Operation::Append,
                    None => Operation::Put,
                };
                Record {
                    columns: put.columns.iter().map(written).collect(),
                    fields: link.map(|it| it.fields.clone()).unwrap_or_default(),
                    source: link
                        .map(|it| Source { partition: it.partition.clone(), keys: digester.digest_all(&it.keys) }),
                    unfinished: put.appends && !put.finishes,
                    tag_bytes: total_bytes(&put.tags),
                    ..on_rows(operation, &put.partition, Some(&put.rows))
                }
            }
            Self::Get(get) => {
                Record { unfinished: get.with_unfinished, ..on_rows(Operation::Get, &get.partition, Some(&get.rows)) }
            }
            Self::Take(take) => Record { task: Some(take.task.clone()), ..on(Operation::Take, &take.partition) },
            Self::Fetch(fetch) => Record { task: Some(fetch.task.clone()), ..on(Operation::Fetch, &fetch.partition) },
            Self::Describe(describe) => on_rows(Operation::Describe, &describe.partition, describe.rows.as_ref()),
            Self::Plain(request) => match request.body.as_ref()? {
                RequestBody::Retag(Retag { partition, rows, tags }) => {
                    Record { tag_bytes: total_bytes(tags), ..on_rows(Operation::Retag, partition, Some(rows)) }
                }
                RequestBody::Clear(Clear { partition, rows, filter, groups, fields, .. }) => {
                    let rows = rows.as_ref().filter(|_| filter.is_empty() && groups.is_none());
                    let operation = match (rows, fields) {
                        (Some(_), None) => Operation::Clear,
                        (None, None) => Operation::ClearWhere,
                        (Some(_), Some(_)) => Operation::ClearFields,
                        (None, Some(_)) => Operation::ClearFieldsWhere,
                    };
                    let fields = fields.as_ref().map(|it| it.names.clone()).unwrap_or_default();
                    Record { fields, ..on_rows(operation, partition, rows) }
                }
                RequestBody::ClearUntethered(_) => on(Operation::Clear, PUBLIC_PARTITION),
                RequestBody::Count(it) => Record { fields: it.fields.clone(), ..on(Operation::Count, &it.partition) },
                RequestBody::ListFields(it) => on_rows(Operation::ListFields, &it.partition, Some(&it.rows)),
                RequestBody::Summarize(_) => Record { operation: Operation::ListPartitions, ..Record::default() },
                RequestBody::SetLimit(it) => Record {
                    limit_rows: it.limit.rows,
                    limit_bytes: it.limit.bytes,
                    ..on(Operation::SetLimit, &it.partition)
                },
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
