//! Keeps a partition that has a limit as small as it was, at any speed.
//!
//! A real limit could let the puts in by another order, and then keep out the one that every clear is waiting for. So
//! each put waits instead for the clears that came before it.

use std::collections::{HashMap, HashSet};

use headrace_trace::{Operation, Record};

use super::rows::RowName;
use super::{in_order, moment_of};
use crate::plan::{Action, Number, Step};

pub fn is_set_by(record: &Record) -> bool {
    record.limit_rows.or(record.limit_bytes).is_some()
}

/// One that adds rows may have waited for the limit. So it counts from its end, or else from the next call on its rows.
pub fn delay_writes(records: Vec<Record>) -> Vec<Record> {
    let limited =
        HashSet::<_>::from_iter(records.iter().filter(|it| is_set_by(it)).map(|it| (it.deployment, &it.partition)));
    if limited.is_empty() {
        return records;
    }
    let mut written = HashSet::new();
    let may_have_waited = |record: &Record| {
        let is_limited = record.operation.writes_cells() && limited.contains(&(record.deployment, &record.partition));
        is_limited && record.ids.iter().filter(|&&id| written.insert((record.deployment, id))).count() > 0
    };
    let delayed = Vec::from_iter(records.iter().map(may_have_waited));
    let mut moments = Vec::from_iter(records.iter().map(moment_of));
    // A partition's drop is noted under no row.
    let mut next_calls = HashMap::new();
    for ((record, moment), is_delayed) in records.iter().zip(&mut moments).zip(delayed).rev() {
        let own = record.partition.as_deref().unwrap_or_default();
        let place = |partition, row| (record.deployment, partition, row);
        let rows = RowName::all_in(record).flat_map(RowName::each).map(|row| (own, row));
        let sources =
            record.source.iter().flat_map(|it| it.keys.iter().map(|&key| (&it.partition[..], RowName::by_key(key))));
        let rows = Vec::from_iter(rows.chain(sources));
        if is_delayed {
            let places =
                rows.iter().flat_map(|&(partition, row)| [place(partition, Some(row)), place(partition, None)]);
            *moment = places.filter_map(|place| next_calls.get(&place).copied()).fold(record.end_us(), u64::min);
        }
        next_calls.extend(rows.into_iter().map(|(partition, row)| (place(partition, Some(row)), *moment)));
        next_calls.extend((record.operation == Operation::Drop).then_some((place(own, None), *moment)));
    }
    let mut records = Vec::from_iter(moments.into_iter().zip(records));
    records.sort_by_key(|&(moment, _)| moment);
    records.into_iter().map(|(_, record)| record).collect()
}

/// Has each of `puts` wait for the earlier clears of its partition.
pub fn wait_for_room(steps: Vec<Step>, puts: &HashSet<Number>) -> Vec<Step> {
    if puts.is_empty() {
        return steps;
    }
    let limited = HashSet::<_>::from_iter(puts.iter().map(|&put| steps[put as usize].partition));
    let mut steps = Vec::from_iter((0..).zip(steps));
    // The clears that stand for a lifetime were added last.
    steps.sort_by_key(|(number, step)| match step {
        Step { action: Action::Clear(_), is_request: false, after, .. } => after.last().copied().unwrap_or(*number),
        _ => *number,
    });
    let mut places = vec![0; steps.len()];
    (0..).zip(&steps).for_each(|(place, &(number, _))| places[number as usize] = place);

    // Each clear waits for the one before, so the last stands for all.
    let mut last_clears = HashMap::new();
    let renumber = |(number, step): (Number, Step)| {
        let clear = match step.action {
            Action::Clear(_) | Action::ClearFields { .. } if limited.contains(&step.partition) => {
                last_clears.insert(step.partition, number)
            }
            _ => last_clears.get(&step.partition).copied().filter(|_| puts.contains(&number)),
        };
        let after = step.after.iter().copied().chain(clear).map(|earlier| places[earlier as usize]);
        Step { after: in_order(after.collect()), ..step }
    };
    steps.into_iter().map(renumber).collect()
}
