use std::collections::BTreeMap;

use headrace_protocol::messages::journal::{Progress, Set};
use headrace_protocol::messages::{SavedTask, TaskSummary};
use headrace_protocol::{Result, RowId};
use roaring::RoaringTreemap;

use crate::agenda::{Scrap, scrap};
use crate::rows::Table;
use crate::sets;

/// What one task has had of the stored rows. A row is in at most one of the three sets.
#[derive(Clone, Default)]
pub struct Marks {
    /// Held by a consumer, or kept for one.
    pub leased: RoaringTreemap,
    pub acknowledged: RoaringTreemap,
    pub set_aside: RoaringTreemap,
    /// How many batches have been cut.
    pub deliveries: u64,
    /// Acknowledgements so far, of rows that are to be used again.
    uses: BTreeMap<RowId, u64>,
    /// Failed deliveries since the last success.
    failures: BTreeMap<RowId, u64>,
    /// The order in which rows were first delivered, for those that a bookmark can bring back.
    turns: BTreeMap<RowId, u64>,
    last_turn: u64,
    /// Brought back by a rewind, and not acknowledged since.
    rewound: RoaringTreemap,
    /// The rows that the journal has yet to hear of. `None` for all, and so if there is no journal.
    changed: Option<RoaringTreemap>,
}

impl Marks {
    pub fn has(&self, row: RowId) -> bool {
        self.leased.contains(row) || self.is_done_with(row)
    }

    pub fn is_done_with(&self, row: RowId) -> bool {
        self.acknowledged.contains(row) || self.set_aside.contains(row)
    }

    pub fn is_empty(&self) -> bool {
        let sets = [&self.leased, &self.acknowledged, &self.set_aside];
        sets.iter().all(|set| set.is_empty()) && self.uses.is_empty() && self.failures.is_empty()
    }

    pub fn unmarked(&self, rows: RoaringTreemap) -> RoaringTreemap {
        rows - &self.leased - &self.acknowledged - &self.set_aside
    }

    /// How many of the rows failed in their last delivery.
    pub fn count_failed(&self, rows: &[RowId]) -> u64 {
        rows.iter().filter(|row| self.failures.contains_key(row)).count() as u64
    }

    /// How many of the leased rows would be offered again after an acknowledgement.
    pub fn leased_with_uses_left(&self, uses_max: u64) -> u64 {
        let leased = self.leased.iter().take_while(|_| uses_max > 1);
        leased.filter(|row| self.uses.get(row).unwrap_or(&0) + 1 < uses_max).count() as u64
    }

    /// Ends a lease in success.
    pub fn succeed(&mut self, rows: &[RowId], uses_max: u64) {
        for &row in rows.iter().filter(|&&row| self.leased.remove(row)) {
            note(&mut self.changed, row);
            self.failures.remove(&row);
            self.rewound.remove(row);
            match self.uses.remove(&row).unwrap_or(0) + 1 {
                uses if uses < uses_max => _ = self.uses.insert(row, uses),
                _ => _ = self.acknowledged.insert(row),
            }
        }
    }

    /// Counts a failed delivery. Rows that have had too many leave the lease, and are set aside with their uses.
    pub fn fail(&mut self, rows: &[RowId], attempts_max: Option<u64>) {
        for &row in rows {
            if self.leased.contains(row) {
                note(&mut self.changed, row);
                let failures = self.failures.entry(row).or_default();
                *failures = failures.saturating_add(1);
                if attempts_max.is_some_and(|limit| *failures >= limit) {
                    self.failures.remove(&row);
                    self.leased.remove(row);
                    self.set_aside.insert(row);
                }
            }
        }
    }

    pub fn lease(&mut self, rows: &[RowId]) {
        self.leased.extend(rows);
        self.changed.iter_mut().for_each(|changed| changed.extend(rows));
    }

    pub fn unlease(&mut self, rows: &[RowId]) {
        rows.iter().filter(|&&row| self.leased.remove(row)).for_each(|&row| note(&mut self.changed, row));
    }

    /// Returns whether the row was consumed.
    pub fn unconsume(&mut self, row: RowId) -> bool {
        note(&mut self.changed, row);
        self.acknowledged.remove(row)
    }

    pub fn retry_set_aside(&mut self) {
        let rows = std::mem::take(&mut self.set_aside);
        self.changed.iter_mut().for_each(|changed| *changed |= &rows);
    }

    /// To be called with rows in the order in which they are delivered.
    pub fn note_turns(&mut self, rows: &[RowId]) {
        for &row in rows {
            self.last_turn = self.last_turn.saturating_add(1);
            self.turns.entry(row).or_insert(self.last_turn);
            note(&mut self.changed, row);
        }
    }

    /// For rows that no bookmark can bring back any more.
    pub fn forget_turns(&mut self, rows: &RoaringTreemap) {
        remove_all(&mut self.turns, rows, |row| note(&mut self.changed, row));
    }

    /// The place of a row among those that a rewind has brought back.
    pub fn turn_after_rewind(&self, row: RowId) -> Option<u64> {
        self.rewound.contains(row).then(|| self.turns.get(&row).copied().unwrap_or(0))
    }

    pub fn rewound(&self) -> &RoaringTreemap {
        &self.rewound
    }

    /// Those of the rows that going back to `earlier` would offer again, or has.
    pub fn brought_back(&self, earlier: &Self, rows: &RoaringTreemap) -> RoaringTreemap {
        let open = rows.clone() - &earlier.acknowledged - &earlier.set_aside;
        let unmarked = self.unmarked(open.clone()) - &self.rewound;
        let used = unmarked.iter().take_while(|_| !self.uses.is_empty()).filter(|row| self.uses.contains_key(row));
        (open - &unmarked) | RoaringTreemap::from_iter(used)
    }

    /// Only what a rewind goes back to.
    pub fn outcomes(&self) -> Self {
        let (acknowledged, set_aside) = (self.acknowledged.clone(), self.set_aside.clone());
        let (uses, failures) = (self.uses.clone(), self.failures.clone());
        Self { acknowledged, set_aside, uses, failures, deliveries: self.deliveries, ..Self::default() }
    }

    /// Returns how many rows that offers again.
    pub fn go_back_to(&mut self, earlier: &Self, table: &Table) -> u64 {
        let used = self.uses.iter().filter(|(row, count)| earlier.uses.get(row) != Some(count)).map(|(&row, _)| row);
        let had = &self.leased | &self.acknowledged | &self.set_aside | RoaringTreemap::from_iter(used);
        let again = earlier.unmarked(had);
        let (count, rewound) = (again.len(), earlier.unmarked(again | &self.rewound));
        let mut marks = Self { rewound, ..earlier.clone() };
        marks.keep_only(table);
        *self = Self { turns: std::mem::take(&mut self.turns), last_turn: self.last_turn, ..marks };
        count
    }

    /// Marks a row as consumed with no lease, as a sampler does.
    pub fn consume(&mut self, row: RowId) {
        self.forget(row);
        self.acknowledged.insert(row);
        note(&mut self.changed, row);
    }

    pub fn forget(&mut self, row: RowId) {
        let Self { leased, acknowledged, set_aside, rewound, uses, failures, turns, .. } = self;
        [leased, acknowledged, set_aside, rewound].into_iter().for_each(|set| _ = set.remove(row));
        [uses, failures, turns].into_iter().for_each(|counts| _ = counts.remove(&row));
    }

    /// Forgets all but the leases.
    pub fn reset(&mut self) {
        *self = Self { leased: std::mem::take(&mut self.leased), ..Self::default() };
    }

    pub fn into_scrap(self) -> Scrap {
        Box::new(scrap([self.uses, self.failures, self.turns].into_iter().flatten()))
    }

    pub fn summarize(&self, name: &str) -> TaskSummary {
        let (acknowledged, leased, set_aside) = (self.acknowledged.len(), self.leased.len(), self.set_aside.len());
        TaskSummary { name: name.into(), acknowledged, leased, set_aside }
    }

    /// The acknowledged rows go into `sets`, since listing them would take long.
    pub fn save(&self, name: &str, sets: &mut Vec<Set>) -> SavedTask {
        sets.push(sets::encode(&self.acknowledged));
        let set_aside = self.set_aside.iter().collect();
        let (uses, failures, deliveries) = (self.uses.clone(), self.failures.clone(), self.deliveries);
        let (name, turns, rewound) = (name.into(), self.turns.clone(), self.rewound.iter().collect());
        SavedTask { name, set_aside, uses, failures, deliveries, turns, rewound, ..SavedTask::default() }
    }

    pub fn restore(saved: &SavedTask, table: &Table) -> Self {
        let [acknowledged, set_aside, rewound] =
            [&saved.acknowledged, &saved.set_aside, &saved.rewound].map(RoaringTreemap::from_iter);
        let [uses, failures, turns] = [&saved.uses, &saved.failures, &saved.turns].map(Clone::clone);
        let deliveries = saved.deliveries;
        let mut marks = Self { acknowledged, set_aside, rewound, uses, failures, turns, deliveries, ..Self::default() };
        marks.keep_only(table);
        marks
    }

    /// Drops what it says of rows that the table lacks, and what contradicts itself.
    pub fn keep_only(&mut self, table: &Table) {
        let Self { leased, acknowledged, set_aside, rewound, uses, failures, turns, .. } = self;
        [&mut *leased, acknowledged, set_aside, rewound].into_iter().for_each(|set| *set &= &table.ids);
        *set_aside -= &*acknowledged;
        *leased -= &*acknowledged | &*set_aside;
        for counts in [uses, failures, turns] {
            counts.retain(|&row, count| table.ids.contains(row) && *count < u64::MAX);
        }
        self.last_turn = self.turns.values().copied().max().unwrap_or(0);
    }

    /// The rows that have changed since the last call, or `None` for all.
    pub fn take_changed(&mut self) -> Option<RoaringTreemap> {
        self.changed.replace(RoaringTreemap::new())
    }

    /// Of these rows, or of all.
    pub fn progress(&self, rows: Option<&RoaringTreemap>) -> Progress {
        let set = |all: &RoaringTreemap| rows.map_or_else(|| sets::encode(all), |rows| sets::encode(&(rows & all)));
        let counts = |all: &BTreeMap<RowId, u64>| match rows.filter(|_| !all.is_empty()) {
            Some(rows) => rows.iter().filter_map(|row| Some((row, *all.get(&row)?))).collect(),
            None => all.clone(),
        };
        Progress {
            leased: set(&self.leased),
            acknowledged: set(&self.acknowledged),
            set_aside: set(&self.set_aside),
            uses: counts(&self.uses),
            failures: counts(&self.failures),
            deliveries: self.deliveries,
            turns: counts(&self.turns),
            rewound: set(&self.rewound),
        }
    }

    /// The reverse of [`progress`](Self::progress).
    pub fn replay(&mut self, rows: Option<&Set>, progress: Progress) -> Result<()> {
        let rows = rows.map(|rows| sets::decode(rows)).transpose()?;
        if rows.is_none() {
            *self = Self::default();
        }
        let rows = rows.unwrap_or_default();
        let Progress { leased, acknowledged, set_aside, rewound, uses, failures, turns, deliveries } = progress;
        let all = [&mut self.leased, &mut self.acknowledged, &mut self.set_aside, &mut self.rewound];
        for (all, now) in all.into_iter().zip([leased, acknowledged, set_aside, rewound]) {
            *all -= &rows;
            *all |= sets::decode(&now)?;
        }
        for (all, now) in [(&mut self.uses, uses), (&mut self.failures, failures), (&mut self.turns, turns)] {
            remove_all(all, &rows, drop);
            all.extend(now);
        }
        self.deliveries = deliveries;
        Ok(())
    }
}

/// It goes through whichever are fewer.
fn remove_all(counts: &mut BTreeMap<RowId, u64>, rows: &RoaringTreemap, mut on_removal: impl FnMut(RowId)) {
    match rows.len() < counts.len() as u64 {
        true => rows.iter().filter(|row| counts.remove(row).is_some()).for_each(on_removal),
        false => counts.retain(|&row, _| rows.contains(row).then(|| on_removal(row)).is_none()),
    }
}

fn note(changed: &mut Option<RoaringTreemap>, row: RowId) {
    changed.iter_mut().for_each(|changed| _ = changed.insert(row));
}
