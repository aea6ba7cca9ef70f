//! Trouble in storage stops every stage, so it comes before any of them.

use headrace_protocol::messages::PartitionStatistics;
use headrace_protocol::size;

use super::culprit::Culprit;
use super::table::duration;
use super::window::{Window, keeper_of};

type Blame<'a> = Option<(Culprit<'a>, String)>;

pub fn blame(window: Window<'_>) -> Blame<'_> {
    [silent_unit, full_controller, blocked_writes, full_units, disk, awaited_unit]
        .into_iter()
        .find_map(|check| check(window))
}

fn silent_unit(window: Window<'_>) -> Blame<'_> {
    let (unit, cause) = window.now.units.iter().find_map(|unit| Some((unit.id, unit.usage.as_ref().err()?)))?;
    Some((Culprit::SilentUnit { unit }, format!("It does not answer: {cause}.")))
}

fn awaited_unit(window: Window<'_>) -> Blame<'_> {
    let &unit = window.now.controller.awaited_units.first()?;
    let reason = "It is away. Reads of its cells wait until it is started again, or another unit takes over its files.";
    Some((Culprit::SilentUnit { unit }, reason.into()))
}

fn full_controller(window: Window<'_>) -> Blame<'_> {
    let controller = &window.now.controller;
    if let Some(cause) = &controller.disk_shortage {
        return Some((Culprit::FullStore, format!("The journal's disk has room only for takes and clears: {cause}.")));
    }
    let writers = Some(controller.waiting_writers).filter(|&writers| writers > 0)?;
    let [used, capacity] = [controller.used, controller.capacity].map(size::display);
    let reason = format!(
        "Puts wait for room in the controller: {writers}. Keys, tags and bookkeeping take {used} of its {capacity}."
    );
    Some((Culprit::FullStore, reason))
}

pub fn why_rows_stay(partition: &PartitionStatistics) -> String {
    match keeper_of(partition) {
        Some((_, 0)) => "its tasks are done with its rows, but nobody clears them".into(),
        Some((stage, rows)) => format!("task {:?} has yet to finish {rows} of its {} rows", stage.name, partition.rows),
        None => "no task takes its rows".into(),
    }
}

fn blocked_writes(window: Window<'_>) -> Blame<'_> {
    let name = &window.now.controller.partitions.iter().find(|it| it.has_blocked_writes)?.name;
    let waits = full_units(window).map(|(_, reason)| format!(" {reason}")).unwrap_or_default();
    let reason = format!(
        "A write to existing rows of {name:?} finds no room, which is a deadlock if rows are cleared only after that: \
         keep producers from filling the store with `set_limit`.{waits}"
    );
    Some((Culprit::FullStore, reason))
}

/// With a data folder, memory is a cache, and only the folder can be full.
fn full_units(window: Window<'_>) -> Blame<'_> {
    let full = Vec::from_iter(window.now.usages().map(|(_, it)| it).filter(|it| !it.is_durable || it.lacks_disk_room));
    let writers: u64 = full.iter().map(|usage| usage.waiting_writers).sum();
    let controller = Some(&window.now.controller).filter(|_| writers > 0)?;
    let largest = controller.partitions.iter().max_by_key(|it| it.bytes);
    let model = controller.weights.iter().max_by_key(|it| it.bytes);
    if let Some(model) = model.filter(|model| model.bytes > largest.map_or(0, |it| it.bytes)) {
        let (name, bytes) = (&model.name, size::display(model.bytes));
        let reason = format!("Puts wait for room: {writers}. The versions of the weights {name:?} have {bytes}.");
        return Some((Culprit::FullStore, reason));
    }
    let largest = largest?;
    let keeper = why_rows_stay(largest);
    let place = if full.iter().any(|usage| usage.is_durable) { " in the data folder's budget" } else { "" };
    let (name, bytes) = (&largest.name, size::display(largest.bytes));
    let reason = format!("Puts wait for room{place}: {writers}. Partition {name:?} has {bytes}, and {keeper}.");
    Some((Culprit::FullStore, reason))
}

fn disk(window: Window<'_>) -> Blame<'_> {
    window.now.usages().filter(|(_, usage)| usage.is_durable).find_map(|(unit, usage)| {
        let reason = match usage.waiting_writers {
            _ if window.has_failed_writes(unit.id, usage) => {
                let time = duration(window.seconds());
                format!(
                    "Writes to its data folder have failed in the last {time}; it may be full. Its log has the cause."
                )
            }
            0 => return None,
            writers => {
                format!("Puts wait for memory, which holds cells that are still being written or read: {writers}.")
            }
        };
        Some((Culprit::Disk { unit: unit.id }, reason))
    })
}
