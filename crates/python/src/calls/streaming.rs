//! Taking rows, and following what happens to them.

use headrace::Partition;
use headrace_client_core::{EncodedPartition, Reading, TAKE_TIMEOUT, Tensors, whole_millis};
use headrace_protocol::messages::{Count, ListGroups, ListLost, ListSetAside, Mark, Seat, Take};
use headrace_protocol::{ensure, error};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::client::Client;
use super::lease::Lease;
use super::previews::reading_call;
use crate::arguments::{Any, bytes, count, flag, millis, name, names, seconds, text, windows};
use crate::errors::Fallible;
use crate::running::{Call, object};
use crate::staging::Reader;
use crate::values::{Column, Rows, add_tags_by_key, encode_filter, present_group, present_rows};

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
    /// With `defers`, the reader has the tensors. It is for the caller to note the delivery. `asker` is the
    /// `consumer`, `stream`, `prefetch` and `cancelled_prefetches` of a [`Take`].
    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn take(
        &self,
        task: Any,
        fields: Any,
        rows: Option<Any>,
        options: &Bound<'_, PyDict>,
        defers: bool,
        previews: bool,
        asker: (u64, u64, Option<u64>, Vec<u64>),
    ) -> Fallible<Call> {
        let (task, fields) = (name("task", task)?.into(), names("field", fields)?);
        let (consumer, stream, prefetch, cancelled_prefetches) = asker;
        let row_count = rows.map(|rows| count("`rows`", rows)).transpose()?;
        let take = Take {
            task,
            fields,
            row_count,
            consumer,
            stream,
            prefetch,
            cancelled_prefetches,
            ..parse_options(options)?
        };
        let tensors = if defers { Tensors::Deferred } else { Tensors::Read };
        let windows = windows(options.get_item("slices")?.as_ref().filter(|slices| !slices.is_none()))?;
        let wants_views = !options.get_item("copy")?.map_or(Ok(true), |copy| flag("`copy`", &copy))?;
        let taking =
            |previewer| EncodedPartition::of(&self.0).take(take, Reading { tensors, windows, wants_views, previewer });
        reading_call(previews, taking, move |py, (list, mut columns, lease)| {
            let described = present_rows(py, &list);
            // Tags that cannot be rebuilt are the rows' own fault, so that attempt counts.
            if described.is_err() {
                lease.note_delivery();
            }
            let reader = defers.then(|| Reader::out_of(&mut columns));
            let rows = Rows::of(&list, Some(lease.id()));
            object(py, (Lease(lease), rows, described?, Column::all(columns), reader))
        })
    }

    fn seal(&self) -> Call {
        Call::void(self.0.seal())
    }

    fn set_lifetime(&self, tasks: Any, ttl: Option<Any>) -> Fallible<Call> {
        let (ttl, tasks) = (ttl.map(|ttl| seconds("`ttl`", ttl)).transpose()?, names("task", tasks)?);
        Ok(Call::void(self.0.set_lifetime(&Vec::from_iter(tasks.iter().map(String::as_str)), ttl)))
    }

    fn set_limit(&self, rows: Option<Any>, size: Option<Any>) -> Fallible<Call> {
        let rows = rows.map(|rows| count("`rows`", rows)).transpose()?;
        Ok(Call::void(self.0.set_limit(rows, size.map(|size| bytes("`size`", size)).transpose()?)))
    }

    fn count(&self, filter: Option<Any>, fields: Any) -> Fallible<Call> {
        let (filter, fields) = (encode_filter(filter)?, names("field", fields)?);
        let counting = EncodedPartition::of(&self.0).ask(|partition| Count { partition, filter, fields });
        Ok(Call::new(counting, |py, counted| object(py, counted.rows)))
    }

    /// Gives the keys, groups and tags.
    fn set_aside(&self, task: Any, retry: bool) -> Fallible<Call> {
        let task = name("task", task)?.into();
        let listing = EncodedPartition::of(&self.0).ask(|partition| ListSetAside { partition, task, retry });
        Ok(Call::new(listing, |py, list| present_rows(py, &list)))
    }

    /// `finished` are the rows of batches that count as acknowledged.
    fn mark(&self, task: Any, mark: Any, keep: Any, finished: Vec<PyRef<'_, Rows>>) -> Fallible<Call> {
        let (task, name, keep) = (name("task", task)?.into(), name("mark", mark)?.into(), count("`keep`", keep)?);
        let finished = finished.iter().filter_map(|rows| rows.lease).collect();
        let mark = |partition| Mark { partition, task, name, keep, finished };
        Ok(Call::void(EncodedPartition::of(&self.0).ask_and_await_cleared(mark)))
    }

    fn rewind(&self, task: Any, mark: Option<Any>) -> Fallible<Call> {
        let mark = mark.map(|mark| name("mark", mark)).transpose()?;
        Ok(Call::new(self.0.rewind(name("task", task)?, mark), |py, rows| object(py, rows)))
    }

    fn marks(&self, task: Any) -> Fallible<Call> {
        Ok(Call::new(self.0.marks(name("task", task)?), |py, names| object(py, names)))
    }

    /// Gives the keys, groups and tags.
    fn lost(&self, clear: bool) -> Call {
        let listing = EncodedPartition::of(&self.0).ask(|partition| ListLost { partition, clear });
        Call::new(listing, |py, list| present_rows(py, &list))
    }

    /// Gives `{group: count}`.
    fn incomplete_groups(&self, group_size: Any, fields: Any) -> Fallible<Call> {
        let (group_size, fields) = (count("`group_size`", group_size)?, names("field", fields)?);
        let listing = EncodedPartition::of(&self.0).ask(|partition| ListGroups { partition, group_size, fields });
        Ok(Call::new(listing, |py, groups| {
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
            let changed = PyDict::new(py);
            add_tags_by_key(&changed, &changes.changed.keys, &changes.changed.tags)?;
            object(py, (changed, changes.cleared.keys()?, &changes.cursor))
        }))
    }
}

/// An option that is `None` counts as not given.
fn parse_options(options: &Bound<'_, PyDict>) -> Fallible<Take> {
    let mut take = Take { timeout_ms: whole_millis(TAKE_TIMEOUT), ..Take::default() };
    let [mut rank, mut ranks, mut replica, mut replicas] = [None; 4];
    for (option, value) in options {
        let (option, given) = (text("an option's name", &option)?, (!value.is_none()).then_some(&value));
        let what = format_args!("`{option}`");
        let number = || given.map(|value| count(what, value)).transpose();
        let string = || given.map(|value| text(what, value).map(str::to_owned)).transpose();
        match option {
            "timeout" => take.timeout_ms = millis("timeout", &value)?,
            "where" => take.filter = encode_filter(given)?,
            "group_size" => take.group_size = number()?,
            "seed" => take.order.seed = number()?,
            "weight_by" => take.order.weight_tag = string()?,
            "uses" => take.terms.uses = number()?,
            "lease" => take.terms.lease_ms = given.map(|value| millis("`lease`", value)).transpose()?,
            "max_attempts" => take.terms.attempts_max = number()?,
            "max_tokens" => take.tokens_max = number()?,
            "token_field" => take.token_field = string()?,
            "token_tag" => take.token_tag = string()?,
            "order_by" => take.order.by_tag = string()?,
            "descending" => take.order.descending = flag(what, &value)?,
            "min_rows" => take.rows_enough = number()?,
            // They say how the rows are read.
            "jagged" => _ = flag(what, &value)?,
            "slices" | "copy" => {}
            "rank" => rank = number()?,
            "ranks" => ranks = number()?,
            "replica" => replica = number()?,
            "replicas" => replicas = number()?,
            _ => return Err(error!(InvalidInput, "a take has no option {option:?}").into()),
        }
    }
    ensure!(rank.is_some() == ranks.is_some(), InvalidInput, "give `rank` and `ranks` together");
    ensure!(replica.is_some() == replicas.is_some(), InvalidInput, "give `replica` and `replicas` together");
    let [(rank, ranks), (replica, replicas)] = match [rank.zip(ranks), replica.zip(replicas)] {
        [None, None] => return Ok(take),
        places => places.map(|place| place.unwrap_or((0, 1))),
    };
    Ok(Take { seat: Some(Seat { rank, ranks, replica, replicas }), ..take })
}
