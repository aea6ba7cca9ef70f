//! Which bytes of the arena are being copied, and so must not be reused yet.
//!
//! Most pins end before anything near them is given up. So a pin is only listed at first, and its extents are counted
//! once, when that happens. This takes one search for each extent, and at most one step for each cell in it.

use std::collections::BTreeMap;
use std::ops::Range;

use headrace_protocol::Extents;

use crate::allocation::length_of;

#[derive(Clone, Copy, Default, PartialEq)]
struct Use {
    pins: usize,
    is_given_up: bool,
}

/// Pins are known by their serial numbers.
#[derive(Default)]
pub struct Pins {
    listed: BTreeMap<u64, Extents>,
    counted: BTreeMap<u64, Extents>,
    /// Each address at which the use by the counted pins changes.
    uses: BTreeMap<u64, Use>,
    pub given_up_bytes: u64,
}

impl Pins {
    pub fn count(&self) -> usize {
        self.listed.len() + self.counted.len()
    }

    pub fn add(&mut self, serial: u64, extents: Extents) {
        self.listed.insert(serial, extents);
    }

    /// Hands `free` what was given up, and held by this pin alone.
    pub fn remove(&mut self, serial: u64, mut free: impl FnMut(Range<u64>)) {
        self.listed.remove(&serial);
        let mut freed_bytes = 0;
        for extent in self.counted.remove(&serial).iter().flat_map(Extents::iter) {
            self.change(extent, |part, used| {
                used.pins -= 1;
                if used.pins == 0 && std::mem::take(&mut used.is_given_up) {
                    freed_bytes += length_of(&part);
                    free(part);
                }
            });
        }
        self.given_up_bytes -= freed_bytes;
    }

    /// Hands `free` the parts of the extent that no pin holds. The others follow as their pins are removed.
    pub fn give_up(&mut self, extent: Range<u64>, mut free: impl FnMut(Range<u64>)) {
        while let Some((serial, extents)) = self.listed.pop_first() {
            extents.iter().for_each(|extent| self.change(extent, |_, used| used.pins += 1));
            self.counted.insert(serial, extents);
        }
        let mut kept_bytes = 0;
        self.change(extent, |part, used| match used.pins {
            0 => free(part),
            _ => (used.is_given_up, kept_bytes) = (true, kept_bytes + length_of(&part)),
        });
        self.given_up_bytes += kept_bytes;
    }

    /// Visits each part of the extent that has one use throughout.
    fn change(&mut self, extent: Range<u64>, mut change: impl FnMut(Range<u64>, &mut Use)) {
        let use_before = |address| self.uses.range(..address).next_back().map_or(Use::default(), |(_, &used)| used);
        let (mut previous, last) = (use_before(extent.start), use_before(extent.end));
        self.uses.entry(extent.start).or_insert(previous);
        self.uses.entry(extent.end).or_insert(last);

        let (mut bounds, mut needless) = (self.uses.range_mut(extent.start..=extent.end).peekable(), Vec::new());
        while let Some((&start, used)) = bounds.next() {
            if let Some(&(&end, _)) = bounds.peek() {
                change(start..end, used);
            }
            if std::mem::replace(&mut previous, *used) == *used {
                needless.push(start);
            }
        }
        needless.iter().for_each(|address| _ = self.uses.remove(address));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_kept_of_pins_that_have_ended() {
        let mut pins = Pins::default();
        for serial in 0..50 {
            let mut extents = Extents::default();
            [serial..serial + 7, 3 * serial..4 * serial].into_iter().for_each(|extent| extents.push(extent));
            pins.add(serial, extents);
            pins.give_up(2 * serial..2 * serial + 1, drop);
        }
        (0..50).for_each(|turn| pins.remove(turn * 7 % 50, drop));
        assert!(pins.listed.is_empty() && pins.counted.is_empty() && pins.uses.is_empty());
        assert_eq!(pins.given_up_bytes, 0);
    }
}
