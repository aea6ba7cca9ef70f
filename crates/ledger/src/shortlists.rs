//! The partitions that have to be found by something other than their names, so that no request looks at all of them.

use std::collections::BTreeSet;

/// What puts a partition on the lists.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Standing {
    /// When the next row's time to live ends.
    pub expiry_ms: Option<u64>,
    /// Until when a write to its existing rows counts as waiting for room.
    pub blocked_until_ms: Option<u64>,
    /// A live connection has had a share of a split batch.
    pub has_claimants: bool,
    pub has_tethers: bool,
}

#[derive(Default)]
pub struct Shortlists {
    pub expiries: BTreeSet<(u64, String)>,
    pub blocked: BTreeSet<(u64, String)>,
    pub with_claimants: BTreeSet<String>,
    pub with_tethers: BTreeSet<String>,
}

impl Shortlists {
    /// `listed` is how the partition is listed so far.
    pub fn update(&mut self, name: &str, listed: &mut Standing, now: Standing) {
        let before = std::mem::replace(listed, now);
        relist(&mut self.expiries, before.expiry_ms, now.expiry_ms, |time| (time, name.into()));
        relist(&mut self.blocked, before.blocked_until_ms, now.blocked_until_ms, |time| (time, name.into()));
        let named = || name.to_owned();
        relist(&mut self.with_claimants, before.has_claimants.then_some(()), now.has_claimants.then_some(()), |()| {
            named()
        });
        relist(&mut self.with_tethers, before.has_tethers.then_some(()), now.has_tethers.then_some(()), |()| named());
    }
}

fn relist<T: PartialEq, E: Ord>(list: &mut BTreeSet<E>, before: Option<T>, now: Option<T>, entry: impl Fn(T) -> E) {
    if before != now {
        before.into_iter().for_each(|before| _ = list.remove(&entry(before)));
        list.extend(now.map(entry));
    }
}
