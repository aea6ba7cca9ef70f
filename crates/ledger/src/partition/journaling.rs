//! A partition in the journal.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use headrace_protocol::limits::ROWS_PER_CALL_MAX;
use headrace_protocol::messages::SavedField;
use headrace_protocol::messages::journal::{PartitionEntry, PartitionHead};
use headrace_protocol::{Result, RowId};

use super::Partition;
use super::state::Written;
use crate::cell::Place;
use crate::rows::{Census, Changes, Feed, Packer, Part, Unpacker};
use crate::sampling::Samples;
use crate::sets::{self, malformed};
use crate::shared::Shared;

/// What a compaction has yet to restate of a partition. All that came later is in the journal's new part anyway.
pub struct Restating {
    rows: RangeInclusive<RowId>,
    /// Positions in the feed.
    cleared_keys: RangeInclusive<u64>,
}

impl Restating {
    pub fn is_done(&self) -> bool {
        self.rows.is_empty() && self.cleared_keys.is_empty()
    }
}

impl Partition {
    /// One that does not exist may have cursors that are to stay valid.
    pub fn is_worth_keeping(&self) -> bool {
        self.exists || self.feed.is_some()
    }

    /// Has the next entry say all but the rows and the cleared keys, which can be too many for one.
    pub fn restate(&mut self) -> Restating {
        (self.written.head, self.written.fields) = Default::default();
        self.tasks.values_mut().for_each(|task| task.restate(&self.table));
        self.samples.restate();
        self.table.changes.iter_mut().for_each(|changes| changes.doomed |= &self.doomed);
        let (last_row, last_position) = (self.table.ids.max(), self.feed.as_ref().map_or(0, |feed| feed.position));
        Restating { rows: u64::from(last_row.is_none())..=last_row.unwrap_or(0), cleared_keys: 1..=last_position }
    }

    /// What has changed since the last call, and as much of `restating` as fits into `room`, which is in bytes.
    pub fn take_entry(&mut self, restating: Option<&mut Restating>, room: &mut usize) -> Option<PartitionEntry> {
        let changes = self.table.changes.replace(Changes::default());
        let mut entry = PartitionEntry { is_new: changes.is_none(), ..PartitionEntry::default() };
        let Changes { mut written, removed, doomed, fields } = changes.unwrap_or_else(|| {
            self.written = Written::default();
            self.restate();
            let written = self.table.ids.iter().map(|id| (id, Part::Whole)).collect();
            Changes { written, ..self.table.changes.replace(Changes::default()).unwrap_or_default() }
        });
        written.sort_unstable();
        written.dedup();
        let mut packer = Packer::default();
        for parts in written.chunk_by(|a, b| a.0 == b.0) {
            let id = parts[0].0;
            self.table
                .rows
                .get(&id)
                .into_iter()
                .for_each(|row| packer.add(id, row, parts, &self.table, self.feed.as_ref()));
        }
        restating.into_iter().for_each(|it| self.go_on_restating(it, room, &mut packer, &mut entry.cleared_keys));
        (entry.rows, entry.removed_rows) = (packer.finish(), sets::encode(&removed));
        entry.doomed_rows = sets::encode(&(doomed & &self.doomed));
        if let Some(feed) = &self.feed {
            let cleared = feed.cleared_after(std::mem::replace(&mut self.written.feed_position, feed.position));
            entry.cleared_keys.extend(cleared.map(|(position, key)| (*position, key.to_string())));
        }
        let head = self.head();
        entry.head = (self.written.head.replace(head.clone()).as_ref() != Some(&head)).then_some(head);
        entry.fields = self.take_changed_fields(fields);
        self.write_tasks(&mut entry);
        (entry.samples, entry.has_all_samples) = self.samples.take_changes();
        (entry != PartitionEntry::default()).then(|| PartitionEntry { name: self.name.clone(), ..entry })
    }

    fn head(&self) -> PartitionHead {
        PartitionHead {
            birth: self.exists.then_some(self.birth),
            reserved_start: self.table.reserved.start,
            reserved_end: self.table.reserved.end,
            is_sealed: self.table.is_sealed,
            lifetime: self.lifetime.clone(),
            feed: self.feed.as_ref().map(|feed| feed.name.clone()),
            feed_position: self.feed.as_ref().map_or(0, |feed| feed.position),
            feed_floor: self.feed.as_ref().map_or(0, |feed| feed.floor),
            first_lease: self.first_lease,
            limit: self.table.limit,
        }
    }

    fn take_changed_fields(&mut self, written_to: impl IntoIterator<Item = u32>) -> BTreeMap<u32, SavedField> {
        let (known, mut changed) = (&mut self.written.fields, BTreeMap::new());
        let new = known.len() as u32..self.table.fields.len() as u32;
        known.resize(self.table.fields.len(), SavedField::default());
        for index in new.clone().chain(written_to.into_iter().filter(|index| !new.contains(index))) {
            let (name, field) = self.table.fields.get_index(index as usize).expect("a field is never removed");
            let saved = field.save(name);
            if new.contains(&index) || known[index as usize] != saved {
                known[index as usize] = saved.clone();
                changed.insert(index, saved);
            }
        }
        changed
    }

    fn write_tasks(&mut self, entry: &mut PartitionEntry) {
        entry.removed_tasks.extend(self.written.tasks.iter().filter(|name| !self.tasks.contains_key(*name)).cloned());
        entry.removed_tasks.iter().for_each(|name| _ = self.written.tasks.remove(name));
        entry.tasks.extend(self.tasks.iter_mut().filter_map(|(name, task)| task.take_entry(name)));
        self.written.tasks.extend(entry.tasks.iter().filter(|task| task.is_whole).map(|task| task.name.clone()));
    }

    fn go_on_restating(
        &self,
        left: &mut Restating,
        room: &mut usize,
        packer: &mut Packer,
        keys: &mut BTreeMap<u64, String>,
    ) {
        let before = packer.bytes();
        if !left.rows.is_empty() {
            let mut rows = self.table.rows.range(left.rows.clone());
            while packer.bytes() - before < *room
                && let Some((id, row)) = rows.next()
            {
                packer.add(id, row, &[(id, Part::Whole)], &self.table, self.feed.as_ref());
            }
            left.rows = rows.next().map_or(left.rows.end() + 1, |(id, _)| id)..=*left.rows.end();
        }
        *room = room.saturating_sub(packer.bytes() - before);
        let (first, last) = left.cleared_keys.clone().into_inner();
        let cleared = self.feed.iter().flat_map(|feed| feed.cleared_after(first - 1));
        let mut cleared = cleared.take_while(|(position, _)| *position <= last);
        while *room > 0
            && let Some((position, key)) = cleared.next()
        {
            keys.insert(*position, key.to_string());
            *room = room.saturating_sub(key.len() + 2 * size_of::<u64>());
        }
        left.cleared_keys = cleared.next().map_or(last + 1, |(position, _)| *position)..=last;
    }
}

/// A partition whose entries are being replayed. It has no indexes yet.
#[derive(Default)]
pub struct Replayed {
    partition: Partition,
    fields: BTreeMap<u32, SavedField>,
    cleared_keys: BTreeMap<u64, String>,
}

impl Replayed {
    pub fn replay(&mut self, entry: PartitionEntry, unpacker: &mut Unpacker) -> Result<()> {
        if entry.is_new {
            *self = Self::default();
        }
        entry.head.map_or(Ok(()), |head| self.replay_head(head))?;
        self.fields.extend(entry.fields);
        self.cleared_keys.extend(entry.cleared_keys);
        let Partition { table, feed, tasks, samples, doomed, .. } = &mut self.partition;
        *doomed |= sets::decode(&entry.doomed_rows)?;
        entry.rows.map_or(Ok(()), |rows| unpacker.unpack(rows, table, feed.as_mut()))?;
        let removed = sets::decode(&entry.removed_rows)?;
        match removed.len() < table.rows.len() as u64 {
            true => removed.iter().for_each(|id| _ = table.rows.remove(&id)),
            false => table.rows.retain(|id| !removed.contains(id)),
        }
        entry.removed_tasks.iter().for_each(|name| _ = tasks.remove(name));
        entry.tasks.into_iter().try_for_each(|task| tasks.entry(task.name.clone()).or_default().replay(task))?;
        if entry.has_all_samples {
            *samples = Samples::default();
        }
        samples.replay(entry.samples);
        Ok(())
    }

    fn replay_head(&mut self, head: PartitionHead) -> Result<()> {
        let reserved = head.reserved_end.checked_sub(head.reserved_start);
        if reserved.is_none_or(|count| count > ROWS_PER_CALL_MAX as u64) || head.feed_position > u64::MAX / 2 {
            return Err(malformed("a partition"));
        }
        let partition = &mut self.partition;
        (partition.exists, partition.birth) = (head.birth.is_some(), head.birth.unwrap_or(0));
        (partition.table.reserved, partition.table.is_sealed) =
            (head.reserved_start..head.reserved_end, head.is_sealed);
        (partition.lifetime, partition.first_lease, partition.table.limit) =
            (head.lifetime, head.first_lease, head.limit);
        if let Some(name) = head.feed {
            let feed = partition.feed.get_or_insert_with(|| Feed::new(name));
            (feed.position, feed.floor) = (head.feed_position, head.feed_floor);
            while self.cleared_keys.first_entry().filter(|it| *it.key() <= feed.floor).map(|it| it.remove()).is_some() {
            }
        }
        Ok(())
    }

    /// Its tasks have yet to [regain](crate::consume::Task::regain) their leases, and its table to count the owners of the `copied` pieces.
    pub fn finish(self, name: String, copied: &mut HashSet<Place>, shared: &mut Shared) -> Result<Partition> {
        let Self { mut partition, fields, cleared_keys } = self;
        let (is_worth_keeping, table) = (partition.is_worth_keeping(), &mut partition.table);
        let next_row = table.rows.iter().next_back().map_or(0, |(id, _)| id.saturating_add(1)).max(table.reserved.end);
        let is_reserved_free = table.rows.range(table.reserved.clone()).next().is_none();
        let has_each_field = fields.keys().copied().eq(0..fields.len() as u32);
        if !is_worth_keeping || !has_each_field || next_row > shared.history.next_row || !is_reserved_free {
            return Err(malformed("a partition"));
        }
        let fields = Vec::from_iter(fields.into_values());
        table.finish_recovery(&fields, copied)?;
        partition.doomed &= &table.ids;
        shared.row_count += table.rows.len() as u64;
        partition.census = Census::of(table, &shared.units);
        // All units of the journal are awaited, so only a cell of another can be lost.
        if partition.census.lost_cells > 0 {
            return Err(malformed("a cell's unit"));
        }
        partition.feed.iter_mut().zip([cleared_keys]).for_each(|(feed, keys)| feed.finish_recovery(keys, table));
        partition.samples.take_changes();
        let (head, tasks) = (partition.head(), partition.tasks.keys().cloned().collect());
        let written = Written { feed_position: head.feed_position, head: Some(head), fields, tasks };
        Ok(Partition { name, written, version: shared.serial(), ..partition })
    }
}
