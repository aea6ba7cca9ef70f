//! The steps that write, read and remove rows, and the checks on what is stored.

use std::collections::BTreeSet;

use headrace_protocol::messages::{self, *};
use headrace_protocol::{ErrorKind, RowId};

use super::state::{Byte, Row, Stage, located_bytes, stored_bytes};
use super::{FIELDS, GROUP_SIZE, PARTITIONS, ROWS_MAX, TASKS, TIDY, World};
use crate::support::{Entry, Name, Tag, decode_tag, encode_group, kind, publish, strings};
use headrace_protocol::messages::Stripe;

const READER: u64 = 98;
const KEYS: [u64; 12] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];

impl World {
    /// The producer may have died before its publish arrives.
    pub fn put(&mut self, partition: Name) {
        let (has_keys, is_late) = (self.dice.percent(85), self.dice.percent(8));
        let keys = self.dice.some(&KEYS, 1, 5).into_iter();
        let entries: Vec<_> = keys.map(|key| self.random_entry(partition, has_keys.then_some(key))).collect();
        let fields = self.dice.some(&FIELDS, 0, 3);
        let publish = self.bench.place(publish(partition, &entries, &fields));
        let found: Vec<_> = entries.iter().map(|entry| self.find(partition, entry.key.as_ref()?)).collect();
        let new_rows = found.iter().filter(|id| id.is_none()).count();
        let expected = match () {
            () if is_late && publish.total_bytes() > 0 => Err(ErrorKind::Unavailable),
            () if new_rows > 0 && self.store.sealed.contains(partition) => Err(ErrorKind::InvalidInput),
            () if self.store.rows.len() + new_rows > ROWS_MAX => Err(ErrorKind::StoreFull),
            () => Ok(()),
        };

        let cells = self.occupy(&publish.columns, &publish.stripes);
        if is_late {
            self.bench.abandon(&publish.stripes[publish.stripes.len().saturating_sub(1)..]);
        }
        assert_eq!(kind(self.bench.ask(publish.clone())).map(drop), expected);
        self.bench.abandon(&publish.stripes);
        if expected.is_ok() {
            let ids: Vec<_> = entries.into_iter().zip(found).map(|(it, id)| self.write(partition, it, id)).collect();
            self.lay_out(&ids, cells);
            let holds_first = |task: &Name| new_rows == 0 && self.is_held(self.row(ids[0]).unwrap(), task);
            if let [task] = Vec::from_iter(TASKS.into_iter().filter(holds_first))[..] {
                self.note_writer(partition, task, &fields);
            }
        }
    }

    /// Writes the cells to the unit. Returns the position of each one's row, its field and its bytes.
    pub fn occupy(&mut self, columns: &[WrittenColumn], stripes: &[Stripe]) -> Vec<(usize, String, Vec<Byte>)> {
        let mut bytes: Vec<_> = stripes.iter().map(|it| (0..).map(|offset| (it.unit, it.allocation, offset))).collect();
        let mut cells = Vec::new();
        for column in columns {
            for (row, cell) in column.cells.iter().enumerate() {
                let stripe = stripes.iter().rposition(|stripe| stripe.first_row <= row as u64);
                let held: Vec<_> = (0..cell.length).filter_map(|_| bytes[stripe?].next()).collect();
                self.space.extend(&held);
                cells.push((row, column.field.clone(), held));
            }
        }
        cells
    }

    pub fn lay_out(&mut self, ids: &[RowId], cells: Vec<(usize, String, Vec<Byte>)>) {
        for (position, field, bytes) in cells {
            self.store.rows.iter_mut().find(|row| row.id == ids[position]).unwrap().cells.insert(field, bytes);
        }
    }

    pub fn get(&mut self, partition: Name) {
        let (keys, fields) = (self.random_keys(), self.dice.maybe(60, |dice| dice.some(&FIELDS, 0, 3)));
        let keeps_cells = self.dice.percent(40);
        let (ticket, resolved) = self.bench.hold(
            READER,
            Resolve {
                partition: partition.into(),
                rows: Rows::by_key(keys.iter().collect()),
                fields: fields.as_deref().map(|names| Fields { names: strings(names) }),
                lenient: false,
                keeps_cells,
            },
        );
        let expected = || {
            let rows = keys.iter().map(|key| self.row(self.find(partition, key)?));
            let rows: Vec<_> = rows.collect::<Option<_>>().ok_or(ErrorKind::NotFound)?;
            let is_common = |&field: &Name| rows.iter().all(|row| row.cells.contains_key(field));
            let fields = fields.unwrap_or_else(|| FIELDS.into_iter().filter(is_common).collect());
            match fields.iter().find(|field| !rows.iter().all(|row| self.has_fields(row, &[field]))) {
                Some(field) if is_common(field) => Err(ErrorKind::Unavailable),
                Some(_) => Err(ErrorKind::NotFound),
                None => Ok(stored_bytes(&rows, &fields)),
            }
        };
        let expected = expected();
        assert_eq!(kind(resolved).map(|resolved| located_bytes(&resolved.columns)), expected);
        if let (Ok(columns), true) = (expected, keeps_cells) {
            self.readers.push((ticket, columns.into_iter().flat_map(|(_, cells)| cells.concat()).collect()));
        }
    }

    pub fn end_read(&mut self) {
        if !self.readers.is_empty() {
            let (ticket, _) = self.readers.remove(self.dice.below(self.readers.len() as u64) as usize);
            self.bench.release(ticket, false);
        }
    }

    /// By key, by id or by group, and perhaps with a filter too.
    pub fn clear(&mut self, partition: Name) {
        let (keys, id, group) = (self.random_keys(), self.dice.below(self.next_row + 1), self.dice.below(4) as i64);
        let rule = if self.dice.percent(40) { self.dice.pick(&self.rules) } else { Default::default() };
        let mut clear = Clear { partition: partition.into(), filter: rule.filter(), ..Clear::default() };
        let is_named: &dyn Fn(&Row) -> bool = match self.dice.below(5) {
            0 if rule.condition.is_some() => &|_| true,
            1 => {
                clear.rows = Some(Rows::by_id(vec![id], 0));
                &|row| row.id == id
            }
            2 => {
                clear.groups = Some([encode_group(Some(group))].into_iter().collect());
                &|row| row.group == Some(group)
            }
            _ => {
                clear.rows = Some(Rows::by_key(keys.iter().collect()));
                &|row| row.key.as_ref().is_some_and(|key| keys.contains(key))
            }
        };
        self.bench.ask(clear).unwrap();
        self.store.rows.retain(|row| !(row.partition == partition && is_named(row) && rule.passes(&row.tag)));
    }

    pub fn remove_partition(&mut self, partition: Name) {
        self.bench.ask(messages::Drop { partition: partition.into() }).unwrap();
        self.store.rows.retain(|row| row.partition != partition);
        self.store.sealed.remove(partition);
        self.store.lifetimes.remove(partition);
        self.store.writers.retain(|key, _| key.0 != partition);
        self.shares.retain(|share| share.wish.partition != partition);
        let served = self.claims.iter_mut().filter(|it| it.wish.partition == partition && it.stage != Stage::Waiting);
        served.for_each(|claim| claim.is_void = true);
        self.followers.iter_mut().for_each(|follower| follower.note_removal(partition));
    }

    pub fn seal(&mut self, partition: Name) {
        self.bench.ask(Seal { partition: partition.into() }).unwrap();
        self.store.sealed.insert(partition);
    }

    pub fn set_lifetime(&mut self, partition: Name) {
        let (tasks, time_to_live_ms) = (self.dice.some(&TASKS, 0, 2), self.dice.maybe(50, |dice| dice.one_to(80)));
        let lifetime = Lifetime { tasks: strings(&tasks), time_to_live_ms };
        self.bench.ask(SetLifetime { partition: partition.into(), lifetime }).unwrap();
        self.store.lifetimes.insert(partition, (tasks, time_to_live_ms));
        self.clear_finished(partition, &self.rows_of(partition).map(|row| row.id).collect::<Vec<_>>());
    }

    pub fn clear_finished(&mut self, partition: Name, ids: &[RowId]) {
        let Some((tasks, _)) = self.store.lifetimes.get(partition).filter(|it| !it.0.is_empty()) else { return };
        self.store.rows.retain(|row| !ids.contains(&row.id) || !tasks.iter().all(|task| row.mark(task).is_done));
    }

    pub fn clear_expired(&mut self, partition: Name) {
        let Some(&(_, Some(time_to_live))) = self.store.lifetimes.get(partition) else { return };
        let old = self.rows_of(partition).filter(|row| self.bench.now_ms > row.created_ms + time_to_live);
        let free = old.filter(|row| !TASKS.iter().any(|task| self.is_held(row, task)));
        let expired: Vec<_> = free.map(|row| row.id).collect();
        self.store.rows.retain(|row| !expired.contains(&row.id));
    }

    pub fn list_groups(&mut self, partition: Name) {
        let fields = self.dice.some(&FIELDS, 0, 2);
        let request = ListGroups { partition: partition.into(), group_size: GROUP_SIZE, fields: strings(&fields) };
        let Groups { labels, counts } = self.bench.ask(request).unwrap();
        let mut seen = BTreeSet::new();
        let groups = self.rows_of(partition).filter_map(|row| row.group).filter(|&group| seen.insert(group));
        let counted = groups.map(|group| {
            let ready = self.rows_of(partition).filter(|row| row.group == Some(group) && self.has_fields(row, &fields));
            (encode_group(Some(group)), ready.count() as u64)
        });
        let listed: Vec<_> = labels.iter().unwrap().map(<[u8]>::to_vec).zip(counts).collect();
        let incomplete = counted.filter(|&(_, count)| count == 0 || count % GROUP_SIZE != 0);
        assert_eq!(listed, incomplete.map(|(label, count)| (label, count % GROUP_SIZE)).collect::<Vec<_>>());
    }

    pub fn replace_unit(&mut self) {
        if self.dice.percent(40) && self.claims.iter().all(|claim| !matches!(claim.stage, Stage::Waiting)) {
            self.bench.ledger.lose_unit(self.bench.unit);
            return self.bench.ledger.regain_unit(self.bench.unit);
        }
        self.bench.replace_unit();
        self.space.clear();
    }

    /// The unit holds the bytes of the stored cells, of open reads and of an open cut, and no others.
    pub fn check_space(&mut self) {
        for (unit, orders) in self.bench.ledger.drain_orders() {
            self.space.retain(|(_, allocation, _)| !orders.abort.contains(allocation));
            for slice in orders.free.iter() {
                assert!(slice.range().all(|at| self.space.remove(&(unit, slice.allocation, at))), "freed twice");
            }
        }
        let cut = self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.rows_of_open_cut());
        let rows = self.store.rows.iter().chain(cut.unwrap_or_default());
        let bytes = rows.flat_map(|row| row.cells.values().flatten().copied());
        let read = self.readers.iter().flat_map(|(_, bytes)| bytes).copied();
        let needed: BTreeSet<_> = bytes.chain(read).filter(|byte| byte.0 == self.bench.unit).collect();
        assert!(self.space.is_superset(&needed), "space that is in use was freed");
        assert!(self.space.len() == needed.len(), "space was not freed");
    }

    pub fn check_listing(&mut self, partition: Name) -> Vec<(String, Tag)> {
        let listing = self.bench.ask(List { partition: Some(partition.into()), filter: Vec::new() }).unwrap();
        let listed = listing.partitions.iter().flat_map(|listed| {
            listed.keys.keys().unwrap().into_iter().map(Into::into).zip(listed.tags.iter().unwrap().map(decode_tag))
        });
        let stored = self.rows_of(partition).filter_map(|row| Some((row.key.clone()?, row.tag.clone())));
        let listed: Vec<_> = listed.collect();
        assert_eq!(listed, stored.collect::<Vec<_>>());
        listed
    }

    pub fn check_summary(&mut self) {
        let summary = self.bench.ask(Summarize {}).unwrap();
        for partition in PARTITIONS {
            let told = summary.partitions.iter().find(|it| it.name == partition).cloned().unwrap_or_default();
            let count = |test: &dyn Fn(&Row) -> bool| self.rows_of(partition).filter(|row| test(row)).count() as u64;
            let bytes = self.rows_of(partition).flat_map(|row| row.cells.values()).map(Vec::len).sum::<usize>() as u64;
            let is_sealed = self.store.sealed.contains(partition);
            assert_eq!((told.rows, told.bytes, told.is_sealed), (count(&|_| true), bytes, is_sealed));
            for task in TASKS {
                let told = told.tasks.iter().find(|it| it.name == task).cloned().unwrap_or_default();
                assert_eq!(told.acknowledged, count(&|row| row.mark(task).is_done), "acknowledged");
                assert_eq!(told.leased, count(&|row| self.is_held(row, task)), "leased");
                assert_eq!(told.set_aside, count(&|row| row.mark(task).is_set_aside), "set aside");
            }
        }
    }

    fn find(&self, partition: Name, key: &str) -> Option<RowId> {
        self.rows_of(partition).find(|row| row.key.as_deref() == Some(key)).map(|row| row.id)
    }

    fn random_keys(&mut self) -> Vec<String> {
        self.dice.some(&KEYS, 1, 3).iter().map(u64::to_string).collect()
    }

    fn random_entry(&mut self, partition: Name, key: Option<u64>) -> Entry {
        let names = self.dice.some(&["version", "score"], 0, 2).into_iter().chain(["tokens"]);
        let tag = names.map(|name| (name.into(), self.dice.below(4) as i64)).collect();
        let label = if partition == TIDY { key.map(|key| key / GROUP_SIZE) } else { Some(self.dice.below(3)) };
        let group = label.filter(|_| self.dice.percent(85)).map(|label| label as i64);
        Entry { key: key.map(|key| key.to_string()), tag, group, length: self.dice.below(4) }
    }

    fn write(&mut self, partition: Name, Entry { key, tag, group, .. }: Entry, found: Option<RowId>) -> RowId {
        let id = found.unwrap_or(self.next_row);
        if found.is_none() {
            self.store.rows.push(Row { id, partition, key, created_ms: self.bench.now_ms, ..Row::default() });
            self.next_row += 1;
        }
        let row = self.store.rows.iter_mut().find(|row| row.id == id).unwrap();
        row.tag.extend(tag);
        row.group = group.or(row.group);
        id
    }
}
