//! Loads a checkpoint that Python has read, such as one of TransferQueue's.

use std::collections::BTreeMap;
use std::sync::Mutex;

use headrace_client_core::Load as StagedLoad;
use headrace_protocol::messages::{Chunk, RowList, SavedField, SavedPartition, SavedSample, SavedState, SavedTask};
use headrace_protocol::{RowId, error};
use pyo3::prelude::*;

use crate::errors::Fallible;
use crate::running::Call;
use crate::values::{Columns, Tags};

#[derive(FromPyObject)]
pub struct Partition {
    name: String,
    /// In the order in which they were first written, each with whether it is nested.
    fields: Vec<(String, bool)>,
    /// How many ids are set aside for its next rows.
    reserved: u64,
    /// By task.
    consumed: BTreeMap<String, Vec<RowId>>,
    samples: Vec<Sample>,
}

/// A built-in sampler's cached batch: task, batch index, rank, rows, and whether the rank has yet to fetch them.
type Sample = (String, Option<i64>, i64, Vec<RowId>, bool);

impl From<Partition> for SavedPartition {
    fn from(Partition { name, fields, reserved, consumed, samples }: Partition) -> Self {
        let fields = fields.into_iter().map(|(name, is_nested)| SavedField { name, is_nested, ..Default::default() });
        let tasks =
            consumed.into_iter().map(|(name, acknowledged)| SavedTask { name, acknowledged, ..Default::default() });
        let samples = samples.into_iter().map(|(cache_name, batch_index, rank, rows, is_promised)| SavedSample {
            promised_to: is_promised.then(|| cache_name.clone()),
            cache_name,
            batch_index,
            rank,
            rows,
        });
        let (fields, tasks, samples) = (fields.collect(), tasks.collect(), samples.collect());
        Self { name, fields, tasks, samples, reserved_end: reserved, ..Self::default() }
    }
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Load(pub Mutex<Option<StagedLoad>>);

impl Load {
    fn open(&self) -> Fallible<StagedLoad> {
        Ok(self.0.lock().unwrap().clone().ok_or_else(|| error!(NotFound, "the load has ended"))?)
    }
}

#[pymethods]
impl Load {
    /// Adds rows that all have the same fields.
    fn stage(
        &self,
        partition: String,
        ids: Vec<RowId>,
        keys: Vec<Option<String>>,
        tags: &Tags,
        columns: &mut Columns,
    ) -> Fallible<Call> {
        let (count, (columns, (parts, loans))) = (ids.len(), columns.finish());
        let rows = RowList {
            ids,
            has_key: keys.iter().map(Option::is_some).collect(),
            keys: keys.iter().map(|key| key.as_deref().unwrap_or_default()).collect(),
            tags: tags.0.clone(),
            groups: std::iter::repeat_n("", count).collect(),
            issuer: 0,
        };
        let chunk = Chunk { partition, rows, put_positions: vec![0; count], put_sizes: vec![1; count], columns };
        Ok(Call::void(self.open()?.stage(chunk, parts)).borrowing(loans))
    }

    fn commit(&self, next_row: RowId, partitions: Vec<Partition>, sampler_state: Option<Vec<u8>>) -> Fallible<Call> {
        let partitions = partitions.into_iter().map(Into::into).collect();
        let saved = SavedState { next_row, partitions, sampler_state, ..SavedState::default() };
        Ok(Call::void(self.open()?.commit(saved, false)))
    }

    /// Drops whatever was staged and not committed.
    fn close(&self) {
        self.0.lock().unwrap().take();
    }
}
