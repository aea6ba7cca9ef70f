//! One file's bytes: as they read back, and as they would be after a power cut.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::dice::Dice;
use crate::world::HostId;

pub const PAGE_BYTES: u64 = 4096;
/// A write is torn at multiples of this.
pub const SECTOR_BYTES: u64 = 512;
const ZEROS: [u8; PAGE_BYTES as usize] = [0; PAGE_BYTES as usize];

#[derive(Clone)]
pub enum Change {
    Write(u64, Vec<u8>),
    /// Writes zeros.
    Clear(Range<u64>),
    Truncate(u64),
    Punch(Range<u64>),
}

#[derive(Clone, Default)]
pub struct Image {
    pub length: u64,
    /// Those that take up space. `None` holds zeros.
    pub pages: BTreeMap<u64, Option<Arc<[u8; PAGE_BYTES as usize]>>>,
}

/// The page, and the range within it, of each part of a range.
fn by_page(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    (range.start / PAGE_BYTES..range.end.div_ceil(PAGE_BYTES)).map(move |page| {
        let start = page * PAGE_BYTES;
        (page, range.start.saturating_sub(start) as usize..(range.end - start).min(PAGE_BYTES) as usize)
    })
}

impl Image {
    pub fn read(&self, mut target: &mut [u8], offset: u64) {
        for (page, range) in by_page(offset..offset + target.len() as u64) {
            let bytes = self.pages.get(&page).and_then(Option::as_deref).unwrap_or(&ZEROS);
            target.split_off_mut(..range.len()).expect("the parts add up").copy_from_slice(&bytes[range]);
        }
    }

    /// How many pages a write there would add.
    pub fn growth(&self, range: Range<u64>) -> u64 {
        by_page(range).filter(|(page, _)| !self.pages.contains_key(page)).count() as u64
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => {
                let mut rest = &bytes[..];
                for (page, range) in by_page(*offset..offset + bytes.len() as u64) {
                    let page = Arc::make_mut(self.pages.entry(page).or_default().get_or_insert_with(|| ZEROS.into()));
                    page[range.clone()].copy_from_slice(rest.split_off(..range.len()).expect("the parts add up"));
                }
                self.length = self.length.max(offset + bytes.len() as u64);
            }
            Change::Clear(range) => {
                for (page, range) in by_page(range.clone()) {
                    self.pages
                        .entry(page)
                        .or_default()
                        .iter_mut()
                        .for_each(|it| Arc::make_mut(it)[range.clone()].fill(0));
                }
                self.length = self.length.max(range.end);
            }
            Change::Truncate(length) => {
                self.pages.split_off(&length.div_ceil(PAGE_BYTES));
                self.apply(&Change::Clear(*length..length.next_multiple_of(PAGE_BYTES)));
                self.length = *length;
            }
            Change::Punch(range) => {
                assert!(range.start % PAGE_BYTES == 0 && range.end % PAGE_BYTES == 0, "holes are whole blocks");
                self.pages.retain(|page, _| !range.contains(&(page * PAGE_BYTES)));
            }
        }
    }

    /// Applies all of it, none of it, or some of its sectors. Returns whether it was torn.
    fn apply_by_chance(&mut self, change: &Change, dice: &mut Dice) -> bool {
        match (change, dice.within(0..3)) {
            (_, 0) => self.apply(change),
            (Change::Write(offset, bytes), 1) => {
                let end = offset + bytes.len() as u64;
                for sector in (offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES)).filter(|_| dice.percent(50)) {
                    let [start, end] = [sector, sector + 1].map(|it| (it * SECTOR_BYTES).clamp(*offset, end) - offset);
                    self.apply(&Change::Write(offset + start, bytes[start as usize..end as usize].into()));
                }
                return true;
            }
            _ => {}
        }
        false
    }
}

#[derive(Default)]
pub struct Contents {
    pub cached: Image,
    on_disk: Image,
    unsynced: Vec<(HostId, Change)>,
}

impl Contents {
    pub fn change(&mut self, host: HostId, change: Change) {
        self.cached.apply(&change);
        self.unsynced.push((host, change));
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|(_, change)| self.on_disk.apply(&change));
    }

    /// As Linux does, it forgets what was to be written. That still reads back, and the next sync succeeds.
    pub fn fail_sync(&mut self, dice: &mut Dice) {
        self.unsynced.drain(..).for_each(|(_, change)| _ = self.on_disk.apply_by_chance(&change, dice));
    }

    /// Of one host, or of all. Returns how many writes were torn.
    pub fn lose_power(&mut self, host: Option<HostId>, dice: &mut Dice) -> usize {
        let lost = self.unsynced.extract_if(.., |(writer, _)| host.is_none_or(|host| host == *writer));
        let torn = lost.filter(|(_, change)| self.on_disk.apply_by_chance(change, dice)).count();
        self.cached = self.on_disk.clone();
        self.unsynced.iter().for_each(|(_, change)| self.cached.apply(change));
        torn
    }
}
