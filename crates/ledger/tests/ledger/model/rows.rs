//! The steps that read and remove rows, and the checks on what is listed.

use std::collections::BTreeSet;

use headrace_protocol::messages::{self, *};
use headrace_protocol::{ErrorKind, RowId};

use super::space::{distinct_bytes, located_bytes, stored_bytes};
use super::state::{Row, Stage};
use super::writing::require;
use super::{FIELDS, GROUP_SIZE, KEYS, PARTITIONS, TASKS, World};
use crate::support::{Name, Tag, by_key, encode_group, kind, strings};

const READER: u64 = 98;

impl World {
    pub fn get(&mut self, partition: Name) {
        let (mut keys, fields) = (self.random_keys(), self.dice.maybe(50, |dice| dice.some(&FIELDS, 0, 2)));
        let (keeps_cells, with_unfinished, is_any) =
            (self.dice.percent(40), self.dice.percent(50), self.dice.percent(20));
        keys.retain(|key| is_any || self.find(partition, key).is_some());
        let (ticket, resolved) = self.bench.hold(
            READER,
            Resolve {
                partition: partition.into(),
                rows: by_key(&keys),
                fields: fields.as_deref().map(|names| Fields { names: strings(names) }),
                lenient: false,
                keeps_cells,
                with_unfinished,
            },
        );
        let expected = || {
            let rows = keys.iter().map(|key| self.find(partition, key));
            let rows: Vec<_> = rows.collect::<Option<_>>().ok_or(ErrorKind::NotFound)?;
            let has = |row: &Row, field| row.cells.get(field).is_some_and(|it| with_unfinished || !it.is_unfinished);
            let is_common = |&field: &Name| rows.iter().all(|row| has(row, field));
            let fields =
                fields.unwrap_or_else(|| FIELDS.into_iter().filter(|it| !rows.is_empty() && is_common(it)).collect());
            match fields.iter().find(|&&it| !rows.iter().all(|row| has(row, it) && !self.is_lost(&row.cells[it]))) {
                Some(field) if is_common(field) => Err(ErrorKind::Unavailable),
                Some(_) => Err(ErrorKind::NotFound),
                None => Ok(stored_bytes(&rows, &fields)),
            }
        };
        let expected = expected();
        assert_eq!(kind(resolved).map(|resolved| located_bytes(&resolved.columns)), expected);
        if let (Ok(columns), true) = (expected, keeps_cells) {
            self.readers.push((ticket, columns.into_iter().flat_map(|it| it.1).flat_map(|it| it.1).collect()));
        }
    }

    pub fn count(&mut self, partition: Name) {
        let rule = self.dice.pick(&self.rules);
        let count = Count { partition: partition.into(), filter: rule.filter(), fields: strings(&rule.fields) };
        let expected =
            self.rows_of(partition).filter(|row| rule.passes(&row.tag) && self.has_fields(row, &rule.fields)).count();
        assert_eq!(self.bench.ask(count).unwrap().rows, expected as u64);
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
                clear.rows = Some(by_key(&keys));
                &|row| row.key.as_ref().is_some_and(|key| keys.contains(key))
            }
        };
        let named = self.rows_of(partition).filter(|row| is_named(row) && rule.passes(&row.tag));
        self.clear_rows(clear, &Vec::from_iter(named.map(|row| row.id)), Ok(()));
    }

    /// Sends a clear of those rows, for all or for some of their fields.
    pub fn clear_rows(&mut self, clear: Clear, ids: &[RowId], allowed: Result<(), ErrorKind>) {
        let fields = self.dice.maybe(40, |dice| dice.some(&FIELDS, 0, 2));
        let clear = Clear { fields: fields.as_deref().map(|names| Fields { names: strings(names) }), ..clear };
        let is_free = !ids.iter().filter_map(|&id| self.row(id)).any(|row| self.is_tethered(row));
        let expected = allowed.and(require(is_free, ErrorKind::InvalidInput));
        assert_eq!(kind(self.bench.ask(clear)).map(drop), expected);
        self.store.rows.retain_mut(|row| {
            let is_named = expected.is_ok() && ids.contains(&row.id);
            row.cells.retain(|field, _| !is_named || fields.as_ref().is_some_and(|it| !it.contains(field)));
            !is_named || fields.is_some()
        });
    }

    pub fn clear_lost(&mut self, partition: Name) {
        let damaged = self.rows_of(partition).filter(|row| row.cells.values().any(|cell| self.is_lost(cell)));
        let ids: Vec<_> = damaged.map(|row| row.id).collect();
        assert_eq!(self.bench.ask(ListLost { partition: partition.into(), clear: true }).unwrap().ids, ids);
        self.store.rows.retain(|row| !ids.contains(&row.id));
    }

    pub fn remove_partition(&mut self, partition: Name) {
        let expected = require(!self.rows_of(partition).any(|row| self.is_tethered(row)), ErrorKind::InvalidInput);
        assert_eq!(kind(self.bench.ask(messages::Drop { partition: partition.into() })).map(drop), expected);
        if expected.is_err() {
            return;
        }
        self.store.limits.remove(partition);
        self.store.bookmarks.retain(|topic, _| topic.0 != partition);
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
        let expected =
            require(partition != PUBLIC_PARTITION || lifetime == Lifetime::default(), ErrorKind::InvalidInput);
        assert_eq!(kind(self.bench.ask(SetLifetime { partition: partition.into(), lifetime })).map(drop), expected);
        self.store.lifetimes.extend(expected.map(|()| (partition, (tasks, time_to_live_ms))));
        self.clear_finished(partition, &self.ids_of(partition));
    }

    pub fn clear_finished(&mut self, partition: Name, ids: &[RowId]) {
        let Some((tasks, _)) = self.store.lifetimes.get(partition).filter(|it| !it.0.is_empty()) else { return };
        let done =
            ids.iter().filter_map(|&id| self.row(id)).filter(|row| tasks.iter().all(|task| row.mark(task).is_done));
        let finished: Vec<_> = done.filter(|row| !self.is_spared(row)).map(|row| row.id).collect();
        self.store.rows.retain(|row| !finished.contains(&row.id));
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

    pub fn check_listing(&mut self, partition: Name) -> Vec<(String, Tag)> {
        let listed = self.bench.list(partition);
        let stored = self.rows_of(partition).filter_map(|row| Some((row.key.clone()?, row.tag.clone())));
        assert_eq!(listed, stored.collect::<Vec<_>>());
        listed
    }

    pub fn check_summary(&mut self) {
        let summary = self.bench.ask(Summarize {}).unwrap();
        for partition in PARTITIONS {
            let told = summary.partitions.iter().find(|it| it.name == partition).cloned().unwrap_or_default();
            let count = |test: &dyn Fn(&Row) -> bool| self.rows_of(partition).filter(|row| test(row)).count() as u64;
            let bytes = distinct_bytes(self.rows_of(partition)).len() as u64;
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

    pub fn random_keys(&mut self) -> Vec<String> {
        self.dice.some(&KEYS, 1, 3).iter().map(u64::to_string).collect()
    }
}
