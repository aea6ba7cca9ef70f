//! The report as people read it.

use headrace_protocol::{quote_some, size};

use super::bottleneck::{self, Bottleneck};
use super::culprit::Culprit;
use super::table::{Line, Style, duration, figure, name, table};
use super::window::Window;
use crate::output::counted;
use crate::weights::{activity, lag};

pub fn report(address: &str, window: Window<'_>) -> Vec<Line> {
    let controller = &window.now.controller;
    let (uptime, seconds) = (duration(controller.uptime_ms as f64 / 1000.0), duration(window.seconds()));
    let clients = counted(controller.clients, "client");
    let title = format!("headrace at {address}: up {uptime}, {clients}, rates over {seconds}");
    let bottleneck = bottleneck::find(window);
    let culprit = bottleneck.as_ref().map(|it| it.culprit);
    let mut lines = vec![Line::new(Style::Plain, &title), Line::new(Style::Plain, "")];
    lines.extend(verdict(bottleneck));
    lines.extend(
        [
            tasks(window, culprit),
            partitions(window),
            models(window),
            readers(window),
            units(window),
            operations(window),
        ]
        .concat(),
    );
    lines
}

fn verdict(bottleneck: Option<Bottleneck<'_>>) -> Vec<Line> {
    let Some(Bottleneck { culprit, reason, holds_up }) = bottleneck else {
        return vec![Line::new(Style::Plain, "No bottleneck: no task spends most of its time waiting.")];
    };
    let names: Vec<_> = holds_up.iter().map(|stage| stage.name).collect();
    let victims = if names.is_empty() { String::new() } else { format!(", which holds up {}", quote_some(&names)) };
    vec![
        Line::new(Style::Alert, &format!("Bottleneck: {}{victims}", culprit.title())),
        Line::new(Style::Plain, &reason),
    ]
}

fn alert_if(is_alarming: bool) -> Style {
    if is_alarming { Style::Alert } else { Style::Plain }
}

fn tasks(window: Window<'_>, culprit: Option<Culprit<'_>>) -> Vec<Line> {
    let rows = window.stages().map(|stage| {
        let (partition, task) = (stage.partition.name.as_str(), stage.task);
        let row = [
            name(partition),
            name(stage.name),
            figure(window.consumption_rate(stage)),
            task.backlog.to_string(),
            task.leased.to_string(),
            format!("{:.0}%", 100.0 * window.wait_share(stage)),
            task.redelivered_rows.to_string(),
            task.set_aside.to_string(),
        ];
        (alert_if(culprit == Some(Culprit::Task { partition, task: stage.name })), row)
    });
    table(["PARTITION", "TASK", "ROWS/S", "BACKLOG", "HELD", "WAITING", "REDELIVERED", "SET ASIDE"], 2, rows)
}

fn partitions(window: Window<'_>) -> Vec<Line> {
    let rows = window.now.controller.partitions.iter().filter(|it| it.exists).map(|it| {
        let out_of = |limit: Option<String>| limit.map(|limit| format!(" / {limit}")).unwrap_or_default();
        let row = [
            name(&it.name),
            match it.waiting_puts {
                0 => if it.is_sealed { "sealed" } else { "open" }.into(),
                puts => counted(puts, "waiting put"),
            },
            format!("{}{}", it.rows, out_of(it.limit.rows.map(|rows| rows.to_string()))),
            figure(window.creation_rate(it)),
            match it.fields.values().map(|field| field.unfinished_rows).sum() {
                0 => it.fields.len().to_string(),
                cells => format!("{} ({})", it.fields.len(), counted(cells, "unfinished cell")),
            },
            format!("{}{}", size::display(it.bytes), out_of(it.limit.bytes.map(size::display))),
            it.lost_cells.to_string(),
        ];
        (alert_if(it.lost_cells > 0 || it.has_blocked_writes), row)
    });
    table(["PARTITION", "STATE", "ROWS", "NEW/S", "FIELDS", "SIZE", "LOST CELLS"], 2, rows)
}

fn number(number: Option<impl ToString>) -> String {
    number.map_or("-".into(), |number| number.to_string())
}

fn models(window: Window<'_>) -> Vec<Line> {
    let rows = window.now.controller.weights.iter().map(|it| {
        let state = match it.missing_parts.last_key_value() {
            _ if it.is_lost => "lost".into(),
            Some((version, &parts)) => format!("{version} lacks {}", counted(parts, "part")),
            None => if it.newest.is_some() { "whole" } else { "none yet" }.into(),
        };
        (alert_if(it.is_lost), [name(&it.name), state, number(it.newest), size::display(it.bytes)])
    });
    table(["WEIGHTS", "STATE", "NEWEST", "SIZE"], 2, rows)
}

fn readers(window: Window<'_>) -> Vec<Line> {
    let rows = window.now.controller.weights.iter().flat_map(|weights| {
        weights.readers.iter().map(move |(reader, it)| {
            let (version, behind) = (number(it.version), number(lag(weights, it)));
            (Style::Plain, [name(&weights.name), name(reader), activity(it).into(), version, behind])
        })
    });
    table(["WEIGHTS", "READER", "STATE", "VERSION", "BEHIND"], 3, rows)
}

fn units(window: Window<'_>) -> Vec<Line> {
    let awaited = &window.now.controller.awaited_units;
    if window.now.units.is_empty() && awaited.is_empty() {
        return vec![Line::new(Style::Plain, ""), Line::new(Style::Alert, "The controller has no storage unit.")];
    }
    let rows = window.now.units.iter().map(|unit| {
        let (id, address) = (unit.id.to_string(), unit.address.to_string());
        let Ok((usage, _)) = &unit.usage else {
            return (Style::Alert, [id, address, "silent".into(), "-".into(), "-".into(), "-".into()]);
        };
        let [used, on_disk] = [usage.used, usage.disk_used].map(size::display);
        let (memory, disk) = match usage.is_durable {
            true => (format!("{used} cached"), format!("{on_disk} / {}", size::display(usage.disk_capacity))),
            false => (
                format!("{used} / {}", size::display(unit.capacity)),
                if usage.has_disk { on_disk } else { "-".into() },
            ),
        };
        let [written, read] = window.traffic(unit.id, usage).map(|rate| size::display(rate as u64));
        (alert_if(usage.waiting_writers > 0), [id, address, memory, disk, written, read])
    });
    let away = awaited.iter().map(|id| (Style::Alert, [&id.to_string(), "-", "away", "-", "-", "-"].map(String::from)));
    table(["UNIT", "ADDRESS", "MEMORY", "DISK", "IN/S", "OUT/S"], 2, rows.chain(away))
}

fn operations(window: Window<'_>) -> Vec<Line> {
    let rows = window.operations().map(|(operation, it)| {
        let [succeeded, failed, rows] = [it.succeeded_per_second, it.failed_per_second, it.rows_per_second].map(figure);
        (Style::Plain, [name(operation), succeeded, failed, rows, duration(it.mean_seconds)])
    });
    table(["OPERATION", "OK/S", "FAILED/S", "ROWS/S", "MEAN"], 1, rows)
}
