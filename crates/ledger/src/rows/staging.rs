//! A checkpoint's rows are staged out of sight, and then replace all state in one step.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use headrace_protocol::limits::{CONSUMERS_PER_SPLIT_MAX, FIELDS_PER_PARTITION_MAX, ROWS_PER_CALL_MAX, check_name};
use headrace_protocol::messages::{Chunk, GivenTags, Publish, Rows, SavedState, Stage, WrittenColumn};
use headrace_protocol::{Result, UnitId, ensure, size};

use super::integers::make_exact;
use super::record::{Labels, Origin};
use super::{Census, Row, Table};
use crate::cell::Place;
use crate::history::History;
use crate::settings::Settings;
use crate::units::Units;

/// Leaves the counter room that no run can use up.
const NEXT_ROW_MAX: u64 = 1 << 62;

#[derive(Default)]
pub struct Staging {
    pub tables: BTreeMap<String, Table>,
    /// Of all the tables.
    pub footprint: u64,
    /// The shared pieces, by their numbers.
    shared: HashMap<u64, Place>,
    /// These two are kept up as the rows come, so that the last step need not look at any.
    pub censuses: BTreeMap<String, Census>,
    homes: BTreeSet<UnitId>,
}

impl Staging {
    pub fn discard(self, units: &mut Units) {
        self.tables.into_values().for_each(|table| table.discard(units));
    }

    pub fn add(
        &mut self,
        Stage { chunk, stripes, .. }: Stage,
        history: &mut History,
        units: &mut Units,
        now_ms: u64,
    ) -> Result<()> {
        let Chunk { partition, rows, put_positions, put_sizes, columns } = chunk;
        rows.check()?;
        ensure!([put_positions.len(), put_sizes.len()] == [rows.ids.len(); 2], CorruptData, "a chunk is malformed");
        let (by_id, tags, groups) = (Rows::by_id(rows.ids.clone(), 0), make_exact(&rows.tags)?, rows.groups.clone());
        let publish = Publish {
            stripes,
            ..Publish::new(&partition, Some(by_id), Some(GivenTags::ForEach(tags)), Some(groups), columns)?
        };
        publish.check()?;
        WrittenColumn::check_shares(&publish.columns, |number| Some(self.shared.get(&number)?.1.length))?;
        ensure!(publish.columns.iter().all(can_grow_where_unfinished), CorruptData, "a chunk is malformed");

        let table = self.tables.entry(partition.clone()).or_default();
        self.footprint -= table.footprint;
        for (((&id, key), position), size) in
            rows.ids.iter().zip(rows.optional_keys()?).zip(put_positions).zip(put_sizes)
        {
            let row = Row::new(key, Origin { created_ms: now_ms, position, put_size: size }, Labels::NONE);
            let is_sound = position < size && table.insert_if_new(id, row);
            ensure!(is_sound, CorruptData, "row {id} is malformed, or it or its key is stored twice");
        }
        let plan = table.plan(&publish, Vec::new(), history)?;
        units.check_sealable(&publish)?;
        units.seal(&publish);
        table.apply(plan, &mut self.shared, history, units, now_ms);
        self.footprint += table.footprint;
        self.censuses.entry(partition).or_default().note_written(&rows.ids, table, units);
        self.homes.extend(publish.stripes.iter().map(|stripe| stripe.unit));
        Ok(())
    }

    pub fn check_fits(&self, capacity: u64) -> Result<()> {
        ensure!(
            self.footprint <= capacity,
            StoreFull,
            "its keys, tags and bookkeeping exceed the controller's {}; raise `controller_memory`",
            size::display(capacity)
        );
        Ok(())
    }

    pub fn check(&self, saved: &SavedState, settings: &Settings, units: &Units) -> Result<()> {
        let names: HashSet<_> = saved.partitions.iter().map(|partition| &partition.name).collect();
        let is_sound = saved.next_row <= NEXT_ROW_MAX
            && saved.sampler.is_none_or(|sampler| sampler.ranks <= CONSUMERS_PER_SPLIT_MAX)
            && names.len() == saved.partitions.len()
            && self.tables.keys().all(|name| names.contains(name))
            && saved.partitions.iter().all(|partition| {
                let reserved = partition.reserved_end.checked_sub(partition.reserved_start);
                let last = self.tables.get(&partition.name).and_then(|table| table.ids.max());
                reserved.is_some_and(|count| count <= ROWS_PER_CALL_MAX as u64)
                    && last.is_none_or(|last| last < saved.next_row)
                    && partition.fields.len() <= FIELDS_PER_PARTITION_MAX
            });
        ensure!(is_sound, CorruptData, "the checkpoint's state does not match its rows");
        names.into_iter().try_for_each(|name| check_name("partition", name))?;
        settings.check_room(0, self.tables.values().map(|table| table.rows.len() as u64).sum())?;
        let mut cells = self.tables.values().flat_map(|table| table.rows.values()).flat_map(|row| row.cells());
        let may_have_losses = units.has_damage() || self.homes.iter().any(|&home| units.has_lost(home));
        ensure!(
            !(may_have_losses && cells.any(|cell| units.is_lost_or_damaged(cell))),
            Unavailable,
            "a storage unit was lost during the load"
        );
        Ok(())
    }
}

fn can_grow_where_unfinished(WrittenColumn { cells, unfinished, .. }: &WrittenColumn) -> bool {
    let mut growing = (0..).zip(cells.iter()).filter(|(position, _)| unfinished.binary_search(position).is_ok());
    growing.all(|(_, cell)| cells.formats()[cell.format].is_sequence(cell.shape))
}
