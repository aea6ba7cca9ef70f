//! The report as programs read it.

use headrace_client_core::UnitStatus;
use headrace_protocol::messages::PartitionStatistics;
use serde_json::{Map, Value, json};

use super::bottleneck::{self, Bottleneck};
use super::window::{Stage, Window, stages_of};
use crate::output::add_holdups;
use crate::weights;

pub fn report(address: &str, window: Window<'_>) -> Value {
    let controller = &window.now.controller;
    let partitions = controller.partitions.iter().map(|it| (it.name.clone(), partition(window, it)));
    json!({
        "address": address,
        "uptime_seconds": controller.uptime_ms as f64 / 1000.0,
        "window_seconds": window.seconds(),
        "clients": controller.clients,
        "bottleneck": bottleneck::find(window).map(verdict),
        "partitions": Map::from_iter(partitions),
        "weights": Map::from_iter(controller.weights.iter().map(|it| (it.name.clone(), weights::report(it)))),
        "units": Vec::from_iter(window.now.units.iter().map(|it| unit(window, it))),
        "awaited_units": controller.awaited_units,
        "operations": Map::from_iter(window.operations().map(|(name, rates)| (name.to_owned(), json!(rates)))),
    })
}

fn verdict(Bottleneck { culprit, reason, holds_up }: Bottleneck<'_>) -> Value {
    let mut verdict = json!(culprit);
    verdict["reason"] = reason.into();
    verdict["holds_up"] = holds_up.iter().map(|it| json!({"partition": it.partition.name, "task": it.name})).collect();
    verdict
}

fn partition(window: Window<'_>, partition: &PartitionStatistics) -> Value {
    let mut report = json!({
        "exists": partition.exists,
        "sealed": partition.is_sealed,
        "rows": partition.rows,
        "bytes": partition.bytes,
        "lost_cells": partition.lost_cells,
        "new_rows_per_second": window.creation_rate(partition),
        "fields": Map::from_iter(partition.fields.iter().map(|(name, field)| (name.clone(), field.rows.into()))),
        "tasks": Map::from_iter(stages_of(partition).map(|stage| (stage.name.to_owned(), task(window, stage)))),
    });
    add_holdups(&mut report, partition);
    report
}

fn task(window: Window<'_>, stage: Stage<'_>) -> Value {
    json!({
        "rows_per_second": window.consumption_rate(stage),
        "backlog": stage.task.backlog,
        "leased": stage.task.leased,
        "waiting_requests": stage.task.waiting,
        "wait_share": window.wait_share(stage),
        "redelivered": stage.task.redelivered_rows,
        "set_aside": stage.task.set_aside,
    })
}

fn unit(window: Window<'_>, unit: &UnitStatus) -> Value {
    let usage = unit.usage.as_ref().ok().map(|(usage, _)| usage);
    let traffic = usage.map(|usage| window.traffic(unit.id, usage));
    json!({
        "id": unit.id,
        "address": unit.address,
        "budget_bytes": unit.capacity,
        "used_bytes": usage.map(|it| it.used),
        "mirrored_bytes": usage.map(|it| it.mirrored),
        "disk_used_bytes": usage.map(|it| it.disk_used),
        "disk_budget_bytes": usage.map(|it| it.disk_capacity),
        "durable": usage.map(|it| it.is_durable),
        "waiting_writers": usage.map(|it| it.waiting_writers),
        "written_bytes_per_second": traffic.map(|[written, _]| written),
        "read_bytes_per_second": traffic.map(|[_, read]| read),
        "error": unit.usage.as_ref().err().map(ToString::to_string),
    })
}
