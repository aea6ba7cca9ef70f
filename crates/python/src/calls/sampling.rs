//! What TransferQueue's client API needs beyond the native one.

use headrace_client_core::WireClient;
use headrace_protocol::messages::{
    ClaimSettings, Configure, Consult, Create, Describe, Described, Fetch, FieldSchema, Fields, Marked, Reset, Retag,
    Sampler, SamplerKind, Summarize, Survey, Topic, Verdict, Watch,
};
use headrace_protocol::{RowId, error};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use super::client::{Client, encoded};
use super::receipts;
use crate::arguments::{self, Any, count, millis, names, optional_names};
use crate::errors::Fallible;
use crate::running::{Call, object};
use crate::values::{Rows, Tags, decode_tags};

#[pyclass(frozen, module = "headrace._native")]
pub struct Sampling(WireClient);

/// What a built-in sampler reads of a `sampling_config`: rank, batch index, cache name and group size.
type Hints = (Option<i64>, Option<i64>, Option<String>, Option<u64>);

fn name(what: &str, value: Any) -> Fallible<String> {
    Ok(arguments::name(what, value)?.into())
}

fn selection(what: &str, values: Option<Any>) -> Fallible<Option<Fields>> {
    Ok(optional_names(what, values)?.map(|names| Fields { names }))
}

#[pymethods]
impl Sampling {
    #[new]
    fn new(client: &Client) -> Self {
        Self(client.wire().clone())
    }

    /// Gives whether this client is now the one that configures.
    #[pyo3(signature = (force = false))]
    fn claim_settings(&self, force: bool) -> Call {
        Call::new(self.0.ask(ClaimSettings { force }), |py, claimed| object(py, claimed.is_new))
    }

    /// `call_time` limits each call of a hosted sampler.
    fn set_sampler(&self, kind: &str, group_size: u64, ranks: u64, call_time: Any) -> Fallible<Call> {
        use SamplerKind::*;
        let kinds = [Sequential, Groups, RankAware, Balanced, Hosted];
        let found = kinds.into_iter().find(|known| format!("{known:?}") == kind);
        let kind = found.ok_or_else(|| error!(InvalidInput, "no such sampler: {kind:?}"))?.into();
        let sampler = Sampler { kind, group_size, ranks, call_time_max_ms: millis("the time limit", call_time)? };
        Ok(Call::void(self.0.ask(Configure { sampler: Some(sampler), ..Configure::default() })))
    }

    #[pyo3(signature = (*, is_polling = None, timeout = None, reserved_rows = None, rows_max = None))]
    fn configure(
        &self,
        is_polling: Option<bool>,
        timeout: Option<Any>,
        reserved_rows: Option<Any>,
        rows_max: Option<Any>,
    ) -> Fallible<Call> {
        let request = Configure {
            sampler: None,
            // Only the owner sets it, and starts from the defaults.
            resets: is_polling.is_some(),
            is_polling,
            fetch_timeout_ms: timeout.map(|timeout| millis("the timeout", timeout)).transpose()?,
            reserved_rows: reserved_rows.map(|rows| count("TQ_PRE_ALLOC_SAMPLE_NUM", rows)).transpose()?,
            rows_max: rows_max.map(|rows| count("total_storage_size", rows)).transpose()?,
        };
        Ok(Call::void(self.0.ask(request)))
    }

    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn fetch(
        &self,
        partition: Any,
        task: Any,
        fields: Any,
        rows: Any,
        timeout: Option<Any>,
        hints: Hints,
        config: Vec<u8>,
        is_patient: bool,
    ) -> Fallible<Call> {
        let (rank, batch_index, cache_name, group_size) = hints;
        let request = Fetch {
            partition: name("partition", partition)?,
            task: name("task", task)?,
            fields: names("field", fields)?,
            row_count: count("batch_size", rows)?,
            timeout_ms: timeout.map(|timeout| millis("the timeout", timeout)).transpose()?,
            rank,
            batch_index,
            cache_name,
            group_size,
            config,
            is_patient,
        };
        Ok(Call::new(self.0.fetch(request), |py, (mut described, fetched)| {
            // Fetched rows count as ready even if no field was asked for.
            described.is_ready.fill(true);
            let presented = present(py, described)?;
            fetched.confirm();
            Ok(presented)
        }))
    }

    fn describe(&self, partition: Any, rows: Option<&Rows>, fields: Option<Any>, lenient: bool) -> Fallible<Call> {
        let (partition, fields) = (name("partition", partition)?, selection("field", fields)?);
        Ok(Call::new(self.0.describe(Describe { partition, rows: rows.map(Rows::message), fields, lenient }), present))
    }

    /// A put of cells that a storage backend keeps. Gives what `Client.put` does, the cells that the partition has
    /// voided, and whether there are more of those.
    fn put_receipts(
        &self,
        partition: Any,
        rows: Option<&Rows>,
        tags: Option<&Tags>,
        columns: Vec<receipts::Column>,
    ) -> Fallible<Call> {
        receipts::put(&encoded(&self.0, partition)?, rows, tags, columns)
    }

    fn retag(&self, partition: Any, rows: &Rows, tags: &Tags) -> Fallible<Call> {
        let request = Retag { partition: name("partition", partition)?, rows: rows.message(), tags: tags.0.clone() };
        Ok(Call::void(self.0.ask(request)))
    }

    /// Gives the ids, the marks of each field and of each task by name, and whether all marks are set.
    fn survey(&self, partition: Any, fields: Option<Any>, tasks: Option<Any>, is_brief: bool) -> Fallible<Call> {
        let (fields, tasks) = (selection("field", fields)?, selection("task", tasks)?);
        let request = Survey { partition: name("partition", partition)?, fields, tasks, is_brief };
        Ok(Call::new(self.0.ask(request), |py, progress| {
            let named = |Marked { name, marks }| (name, PyByteArray::new(py, &marks));
            let [fields, tasks] =
                [progress.fields, progress.tasks].map(|all| Vec::from_iter(all.into_iter().map(named)));
            object(py, (progress.ids, fields, tasks, progress.is_complete))
        }))
    }

    fn reset(&self, partition: Any, task: Option<Any>) -> Fallible<Call> {
        let task = task.map(|task| name("task", task)).transpose()?;
        Ok(Call::void(self.0.ask(Reset { partition: name("partition", partition)?, task })))
    }

    /// Gives whether it is new.
    fn create(&self, partition: Any) -> Fallible<Call> {
        let creating = self.0.ask(Create { partition: name("partition", partition)? });
        Ok(Call::new(creating, |py, created| object(py, created.is_new)))
    }

    fn partitions(&self) -> Call {
        Call::new(self.0.ask(Summarize {}), |py, summary| {
            object(py, Vec::from_iter(summary.partitions.into_iter().map(|partition| partition.name)))
        })
    }

    /// Gives the partition's version.
    fn watch(&self, partition: Any, seen: Option<u64>, timeout: Any) -> Fallible<Call> {
        let request = Watch { partition: name("partition", partition)?, seen, timeout_ms: millis("timeout", timeout)? };
        Ok(Call::new(self.0.await_answer(request), |py, version| object(py, version.number)))
    }

    /// Gives the next question for a hosted sampler: its number, its topic, and the arguments for that.
    fn consult(&self) -> Call {
        Call::new(self.0.await_answer(Consult {}), |py, question| {
            let Fetch { partition, task, row_count, config, .. } = &question.fetch;
            let (topic, arguments) = match question.topic() {
                Topic::Sample => {
                    ("sample", object(py, (partition, task, row_count, config, &question.ready, &question.puts))?)
                }
                Topic::Forget => ("forget", object(py, (partition,))?),
                Topic::SaveState => ("save", object(py, ())?),
                Topic::LoadState => ("load", object(py, (&question.state,))?),
            };
            object(py, (question.number, topic, arguments))
        })
    }

    #[pyo3(signature = (number, *, failure = None, is_premature = false, sampled = vec![], consumed = vec![], state = vec![]))]
    fn answer(
        &self,
        number: u64,
        failure: Option<String>,
        is_premature: bool,
        sampled: Vec<RowId>,
        consumed: Vec<RowId>,
        state: Vec<u8>,
    ) -> Call {
        Call::void(self.0.ask(Verdict { number, failure, is_premature, sampled, consumed, state }))
    }
}

/// The rows, their keys, their tags, a byte for each that says whether it is ready, and the fields.
fn present(py: Python<'_>, Described { rows, is_ready, fields }: Described) -> Fallible<Bound<'_, PyAny>> {
    let is_ready = PyByteArray::new(py, &Vec::from_iter(is_ready.into_iter().map(u8::from)));
    fields.iter().flat_map(|field| &field.elsewhere).try_for_each(|cells| cells.check(rows.ids.len()))?;
    let (keys, fields) = (Vec::from_iter(rows.optional_keys()?), Vec::from_iter(fields.iter().map(present_field)));
    object(py, (Rows::of(&rows, None), keys, decode_tags(py, &rows.tags)?, is_ready, fields))
}

/// The name; the dtype, if it is a tensor; the shape; each row's shape, if it is nested; and, if a storage backend
/// keeps it, its ragged axis and each row's cell.
type Field<'a> = (&'a str, Option<&'a str>, &'a [u64], Option<Vec<Option<&'a [u64]>>>, Option<Elsewhere<'a>>);
type Elsewhere<'a> = (u32, Vec<Option<receipts::Cell<'a>>>);

fn present_field(field: &FieldSchema) -> Field<'_> {
    let mut sizes = &field.sizes[..];
    let row_shapes = field.ranks.iter().map(|&rank| sizes.split_off(..usize::try_from(rank).ok()?));
    let elsewhere = field.elsewhere.as_ref().map(|cells| (field.ragged_axis, receipts::present_all(cells)));
    (&field.name, field.format.tensor_dtype(), &field.shape, field.is_nested.then(|| row_shapes.collect()), elsewhere)
}
