//! Taking rows, and following what happens to them.

use headrace::{Partition, Take};
use headrace_client_core::{Asker, EncodedPartition, Tensors, take_of_any_size, with_encoded_filter};
use headrace_protocol::{ensure, error};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::client::Client;
use crate::arguments::{Any, count, name, names, seconds, text};
use crate::errors::{Fallible, wrong_type};
use crate::running::{Call, object};
use crate::staging::Reader;
use crate::values::{Column, Rows, encode_filter, present_group, present_rows, tags_by_key};

/// A client's calls on one partition.
#[pyclass(frozen, module = "headrace._native")]
pub struct Streaming(Partition);

#[pymethods]
impl Streaming {
    #[new]
    fn new(client: &Client, partition: Any) -> Fallible<Self> {
        Ok(Self(client.0.partition(name("partition", partition)?)))
    }

    /// Gives the lease, the rows, their keys, groups and tags, their columns, and a reader.
    ///
    /// With `defers`, the reader has the tensors. It is for the caller to note the delivery. `asker` is an [`Asker`].
    fn take(
        &self,
        task: Any,
        fields: Any,
        rows: Option<Any>,
        options: &Bound<'_, PyDict>,
        defers: bool,
        asker: (u64, u64, bool),
    ) -> Fallible<Call> {
        let (task, fields, (consumer, stream, is_prefetch)) = (name("task", task)?, names("field", fields)?, asker);
        let take = match rows {
            Some(rows) => Take::new(task, fields, count("`rows`", rows)? as usize),
            None => take_of_any_size(task, fields),
        };
        let (take, tensors) = (with_options(take, options)?, if defers { Tensors::Deferred } else { Tensors::Read });
        let taking = EncodedPartition::of(&self.0).take(take, Asker { consumer, stream, is_prefetch }, tensors)?;
        Ok(Call::new(taking, move |py, (list, mut columns, lease)| {
            let described = present_rows(py, &list);
            // Tags that cannot be rebuilt are the rows' own fault, so that attempt counts.
            if described.is_err() {
                lease.note_delivery();
            }
            let reader = defers.then(|| Reader::out_of(&mut columns));
            let rows = Rows::of(&list, Some(lease.id()));
            object(py, (Lease(lease), rows, described?, Column::all(columns), reader))
        }))
    }

    fn seal(&self) -> Call {
        Call::void(self.0.seal())
    }

    fn set_lifetime(&self, tasks: Any, ttl: Option<Any>) -> Fallible<Call> {
        let (ttl, tasks) = (ttl.map(|ttl| seconds("`ttl`", ttl)).transpose()?, names("task", tasks)?);
        Ok(Call::void(self.0.set_lifetime(&Vec::from_iter(tasks.iter().map(String::as_str)), ttl)))
    }

    /// Gives the keys, groups and tags.
    fn set_aside(&self, task: Any, retry: bool) -> Fallible<Call> {
        let listing = EncodedPartition::of(&self.0).set_aside(name("task", task)?, retry);
        Ok(Call::new(listing, |py, list| present_rows(py, &list)))
    }

    /// Gives the keys, groups and tags.
    fn lost(&self, clear: bool) -> Call {
        Call::new(EncodedPartition::of(&self.0).lost(clear), |py, list| present_rows(py, &list))
    }

    /// Gives `{group: count}`.
    fn incomplete_groups(&self, group_size: Any, fields: Any) -> Fallible<Call> {
        let (group_size, fields) = (count("`group_size`", group_size)?, names("field", fields)?);
        Ok(Call::new(EncodedPartition::of(&self.0).incomplete_groups(group_size, fields), |py, groups| {
            let counts = PyDict::new(py);
            for (label, count) in groups.labels.iter()?.zip(groups.counts) {
                counts.set_item(present_group(py, label)?, count)?;
            }
            Ok(counts.into_any())
        }))
    }

    /// Gives `{key: tag}` for the changed rows, the cleared keys, and the cursor.
    fn changes(&self, cursor: Option<Any>, filter: Option<Any>, timeout: Any) -> Fallible<Call> {
        let cursor = cursor.map(|cursor| text("the cursor", cursor)).transpose()?;
        let (filter, timeout) = (encode_filter(filter)?, seconds("timeout", timeout)?);
        Ok(Call::new(EncodedPartition::of(&self.0).changes(cursor, filter, timeout), |py, changes| {
            let changed = tags_by_key(py, &changes.changed.keys, &changes.changed.tags)?;
            object(py, (changed, changes.cleared.keys()?, &changes.cursor))
        }))
    }
}

fn with<T>(take: Take, set: impl Fn(Take, T) -> Take, given: Option<T>) -> Take {
    given.into_iter().fold(take, set)
}

/// An option that is `None` counts as not given.
fn with_options(mut take: Take, options: &Bound<'_, PyDict>) -> Fallible<Take> {
    let ([mut rank, mut ranks, mut replica, mut replicas], mut order_by, mut descending) = ([None; 4], None, false);
    for (option, value) in options {
        let (option, given) = (text("an option's name", &option)?, (!value.is_none()).then_some(&value));
        let what = format_args!("`{option}`");
        let number = || given.map(|value| count(what, value)).transpose();
        let string = || given.map(|value| text(what, value)).transpose();
        match option {
            "timeout" => take = take.timeout(seconds("timeout", &value)?),
            "where" => take = with_encoded_filter(take, encode_filter(given)?),
            "group_size" => take = with(take, Take::group_size, number()?.map(|rows| rows as usize)),
            "seed" => take = with(take, Take::seed, number()?),
            "weight_by" => take = with(take, Take::weight_by, string()?),
            "uses" => take = with(take, Take::uses, number()?),
            "lease" => take = with(take, Take::lease, given.map(|value| seconds(what, value)).transpose()?),
            "max_attempts" => take = with(take, Take::max_attempts, number()?),
            "max_tokens" => take = with(take, Take::max_tokens, number()?),
            "token_field" => take = with(take, Take::token_field, string()?),
            "token_tag" => take = with(take, Take::token_tag, string()?),
            "order_by" => order_by = string()?.map(str::to_owned),
            "descending" => descending = value.extract().map_err(|_| wrong_type(what, "a bool", &value))?,
            "rank" => rank = number()?,
            "ranks" => ranks = number()?,
            "replica" => replica = number()?,
            "replicas" => replicas = number()?,
            _ => return Err(error!(InvalidInput, "a take has no option {option:?}").into()),
        }
    }
    ensure!(rank.is_some() == ranks.is_some(), InvalidInput, "give `rank` and `ranks` together");
    ensure!(replica.is_some() == replicas.is_some(), InvalidInput, "give `replica` and `replicas` together");
    ensure!(order_by.is_some() || !descending, InvalidInput, "`descending` needs `order_by`");
    take = with(take, |take, name| take.order_by(name, descending), order_by.as_deref());
    take = with(take, |take, (rank, ranks)| take.rank(rank, ranks), rank.zip(ranks));
    Ok(with(take, |take, (replica, replicas)| take.replica(replica, replicas), replica.zip(replicas)))
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Lease(headrace_client_core::Lease);

#[pymethods]
impl Lease {
    fn note_delivery(&self) {
        self.0.note_delivery();
    }

    fn acknowledge(&self) -> Call {
        Call::void(self.0.acknowledge())
    }

    fn release(&self) {
        self.0.release();
    }
}
