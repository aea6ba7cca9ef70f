use std::collections::HashMap;

use headrace::Client;
use headrace_client_core::{UnitStatus, WireClient};
use headrace_observe::DEFAULT_ADDRESS;
use headrace_observe::output::{add_holdups, describe_limit, print, to_ascii};
use headrace_protocol::messages::{
    Inspect, Limit, PartitionStatistics, PartitionSummary, Statistics, Summarize, Summary,
};
use headrace_protocol::{Result, size};
use serde_json::{Map, Value, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// The controller's address
    #[arg(env = "HEADRACE_ADDRESS", default_value = DEFAULT_ADDRESS)]
    address: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { address, json }: &Arguments) -> Result<()> {
    let client = Client::connect(address).wait()?;
    let summary = WireClient::of(&client).inspect(Summarize {}).wait()?;
    let units = WireClient::of(&client).measure_units().wait()?;
    let statistics = WireClient::of(&client).inspect(Inspect {}).wait()?;
    print(&match json {
        true => to_ascii(&as_json(address, &summary, &units, &statistics)),
        false => as_text(address, &summary, &units, &statistics),
    })
}

fn transport(is_shared: bool) -> &'static str {
    if is_shared { "shm" } else { "tcp" }
}

fn by_name(statistics: &Statistics) -> HashMap<&String, &PartitionStatistics> {
    statistics.partitions.iter().map(|partition| (&partition.name, partition)).collect()
}

fn as_json(address: &str, summary: &Summary, units: &[UnitStatus], statistics: &Statistics) -> Value {
    let (awaited, details) = (&statistics.awaited_units, by_name(statistics));
    let units = units.iter().map(|UnitStatus { id, address, capacity, usage }| {
        let measured = usage.as_ref().ok();
        json!({
            "id": id,
            "address": address,
            "budget_bytes": capacity,
            "used_bytes": measured.map(|(usage, _)| usage.used),
            "resident_bytes": measured.map(|(usage, _)| usage.resident),
            "spilled_bytes": measured.map(|(usage, _)| usage.spilled),
            "disk_used_bytes": measured.map(|(usage, _)| usage.disk_used),
            "disk_budget_bytes": measured.map(|(usage, _)| usage.disk_capacity),
            "disk_read_bytes": measured.map(|(usage, _)| usage.disk_read),
            "draining": measured.map(|(usage, _)| usage.is_draining),
            "durable": measured.map(|(usage, _)| usage.is_durable),
            "transport": measured.map(|&(_, is_shared)| transport(is_shared)),
            "error": usage.as_ref().err().map(ToString::to_string),
        })
    });
    let partitions = summary.partitions.iter().map(|PartitionSummary { name, rows, bytes, fields, tasks, is_sealed }| {
        let tasks =
            tasks.iter().map(|it| (it.name.clone(), json!({"acknowledged": it.acknowledged, "leased": it.leased, "set_aside": it.set_aside})));
        let mut report = json!({"rows": rows, "bytes": bytes, "sealed": is_sealed, "fields": fields, "tasks": Map::from_iter(tasks)});
        details.get(name).into_iter().for_each(|details| add_holdups(&mut report, details));
        (name.clone(), report)
    });
    json!({
        "address": address,
        "units": Vec::from_iter(units),
        "awaited_units": awaited,
        "partitions": Map::from_iter(partitions),
        "waiting_takes": summary.waiting_takes,
    })
}

/// Users' names are quoted and escaped, so that none can steer the terminal.
fn as_text(address: &str, summary: &Summary, units: &[UnitStatus], statistics: &Statistics) -> String {
    let (awaited, details) = (&statistics.awaited_units, by_name(statistics));
    let mut lines = vec![format!(
        "controller at {}: {} storage units, {} partitions, {} waiting takes",
        address.escape_debug(),
        units.len(),
        summary.partitions.len(),
        summary.waiting_takes
    )];
    lines.extend(units.iter().map(|UnitStatus { id, address, capacity, usage }| match usage {
        Ok((usage, is_shared)) => {
            let [used, budget, resident] = [usage.used, *capacity, usage.resident].map(size::display);
            let [on_disk, disk_budget] = [usage.disk_used, usage.disk_capacity].map(size::display);
            let disk = if usage.has_disk { format!(", {on_disk} of {disk_budget} on disk") } else { String::new() };
            let space = match usage.is_durable {
                true => format!("{on_disk} of {disk_budget} in its data folder, {used} of {budget} cached"),
                false => format!("{used} of {budget} used, {resident} resident{disk}"),
            };
            let draining = if usage.is_draining { ", draining" } else { "" };
            format!("unit {id} at {address} ({}): {space}{draining}", transport(*is_shared))
        }
        Err(error) => format!("unit {id}: {error}"),
    }));
    lines.extend(awaited.iter().map(|id| format!("unit {id}: away; reads of its cells wait for it, or for an heir")));
    for PartitionSummary { name, rows, bytes, fields, tasks, is_sealed } in &summary.partitions {
        let sealed = if *is_sealed { ", sealed" } else { "" };
        lines.push(format!("partition {name:?}: {rows} rows, {}{sealed}", size::display(*bytes)));
        lines.extend(fields.iter().map(|(name, rows)| format!("  field {name:?}: {rows} rows")));
        lines.extend(details.get(name).into_iter().flat_map(|details| holdups(details)));
        lines.extend(tasks.iter().map(|it| {
            format!(
                "  task {:?}: {} acknowledged, {} leased, {} set aside",
                it.name, it.acknowledged, it.leased, it.set_aside
            )
        }));
    }
    lines.join("\n")
}

fn holdups(partition: &PartitionStatistics) -> impl Iterator<Item = String> {
    let PartitionStatistics { fields, limit, waiting_puts, has_blocked_writes, .. } = partition;
    let unfinished = fields.iter().filter(|(_, field)| field.unfinished_rows > 0);
    let limit = (*limit != Limit::default())
        .then(|| format!("  limit: {}, {waiting_puts} waiting puts", describe_limit(*limit)));
    unfinished
        .map(|(name, field)| format!("  field {name:?}: unfinished in {} rows", field.unfinished_rows))
        .chain(limit)
        .chain(has_blocked_writes.then(|| "  a write to its existing rows finds no room".into()))
}
