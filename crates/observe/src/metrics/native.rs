//! The metrics that TransferQueue lacks.

use super::exposition::{Labels, Page, label};
use super::subjects::{partitions, tasks, unit_label, usages};
use crate::snapshot::Snapshot;
use crate::weights::lag;

pub fn write(page: &mut Page, snapshot: &Snapshot) {
    let mut one = page.about([(Labels::default(), &snapshot.controller)]);
    one.gauge("headrace_clients", "Connections to the controller", |it| it.clients);
    one.counter("headrace_units_lost_total", "Storage units that have left or died", |it| it.units_lost);
    one.gauge("headrace_units_awaited", "Storage units that are away, and whose cells are waited for", |it| {
        it.awaited_units.len()
    });
    one.gauge("headrace_journal_disk_full", "Whether the journal has room only for takes and clears", |it| {
        u8::from(it.disk_shortage.is_some())
    });
    one.gauge("headrace_controller_used_bytes", "Keys, tags and bookkeeping", |it| it.used);
    one.gauge("headrace_controller_capacity_bytes", "The budget for keys, tags and bookkeeping", |it| it.capacity);
    one.gauge("headrace_controller_waiting_writers", "Puts that wait for room in that budget", |it| it.waiting_writers);
    write_partitions(page, snapshot);
    write_tasks(page, snapshot);
    write_weights(page, snapshot);
    write_units(page, snapshot);
    write_traffic(page, snapshot);
}

fn write_partitions(page: &mut Page, snapshot: &Snapshot) {
    let mut each = page.about(partitions(snapshot));
    each.gauge("headrace_partition_rows", "Rows that are stored", |it| it.rows);
    each.gauge("headrace_partition_bytes", "Bytes of the stored cells", |it| it.bytes);
    each.gauge("headrace_partition_lost_cells", "Cells of stored rows whose unit is gone", |it| it.lost_cells);
    each.counter("headrace_partition_created_rows_total", "Rows that were added", |it| it.created_rows);
    each.gauge("headrace_partition_waiting_puts", "Puts that wait for its limit", |it| it.waiting_puts);
    each.gauge("headrace_partition_writes_blocked", "Whether a write to its existing rows finds no room", |it| {
        u8::from(it.has_blocked_writes)
    });
    page.about(partitions(snapshot).filter_map(|(labels, it)| Some((labels, it.limit.rows?)))).gauge(
        "headrace_partition_limit_rows",
        "The rows past which puts wait",
        |rows| rows,
    );
    page.about(partitions(snapshot).filter_map(|(labels, it)| Some((labels, it.limit.bytes?)))).gauge(
        "headrace_partition_limit_bytes",
        "The bytes past which puts of new rows wait",
        |bytes| bytes,
    );

    let fields = partitions(snapshot)
        .flat_map(|(labels, it)| it.fields.iter().map(move |(name, field)| (labels.and("field", name), field)));
    let mut each = page.about(fields);
    each.gauge("headrace_field_rows", "Stored rows that have the field", |it| it.rows);
    each.gauge("headrace_field_unfinished_rows", "Stored rows in which it is still growing", |it| it.unfinished_rows);
}

fn write_tasks(page: &mut Page, snapshot: &Snapshot) {
    let mut each = page.about(snapshot.controller.partitions.iter().flat_map(tasks));
    each.gauge("headrace_task_backlog_rows", "Rows that are ready for the task, and pass its filter", |it| it.backlog);
    each.gauge("headrace_task_leased_rows", "Rows that its consumers hold", |it| it.leased);
    each.gauge("headrace_task_set_aside_rows", "Rows that it has failed on too often", |it| it.set_aside);
    each.gauge("headrace_task_waiting_requests", "Its requests that wait for rows", |it| it.waiting);
    each.counter("headrace_task_consumed_rows_total", "Rows that it has acknowledged or fetched", |it| {
        it.consumed_rows
    });
    each.counter("headrace_task_redelivered_rows_total", "Rows that it got again after a failure", |it| {
        it.redelivered_rows
    });
    each.gauge("headrace_task_starved_seconds", "How long it has now been waiting, with no batch", |it| {
        it.starved_ms as f64 / 1000.0
    });
    each.counter("headrace_task_wait_seconds_total", "Time during which any of its requests waited", |it| {
        it.total_wait_ms as f64 / 1000.0
    });
}

fn write_weights(page: &mut Page, snapshot: &Snapshot) {
    let models = || snapshot.controller.weights.iter().map(|it| (label("weights", &it.name), it));
    let mut each = page.about(models());
    each.gauge("headrace_weights_bytes", "Bytes of all versions, without the hosts' copies", |it| it.bytes);
    each.gauge("headrace_weights_lost", "Whether some of the newest version is in a unit that is gone", |it| {
        u8::from(it.is_lost)
    });
    let newest = models().filter_map(|(labels, it)| Some((labels, it.newest?)));
    page.about(newest).gauge("headrace_weights_version", "The newest whole version", |version| version);
    let lags = models().flat_map(|(labels, weights)| {
        weights.readers.iter().filter_map(move |(name, it)| Some((labels.and("reader", name), lag(weights, it)?)))
    });
    page.about(lags).gauge("headrace_weights_reader_lag", "The newest version less the reader's", |lag| lag);
}

fn write_units(page: &mut Page, snapshot: &Snapshot) {
    let units = snapshot.units.iter().map(|unit| (unit_label(unit.id).and("address", unit.address), unit));
    page.about(units)
        .gauge("headrace_unit_up", "Whether the unit answered this scrape", |it| u8::from(it.usage.is_ok()));

    let mut each = page.about(snapshot.usages().flat_map(|(unit, it)| {
        let tiers = [("memory", (it.used, unit.capacity)), ("disk", (it.disk_used, it.disk_capacity))];
        let tiers = tiers.into_iter().take(if it.has_disk { 2 } else { 1 });
        tiers.map(|(tier, bytes)| (unit_label(unit.id).and("tier", tier), bytes))
    }));
    each.gauge("headrace_unit_used_bytes", "What is in use of a tier", |(used, _)| used);
    each.gauge("headrace_unit_capacity_bytes", "A tier's budget", |(_, capacity)| capacity);

    let mut each = page.about(usages(snapshot));
    each.gauge("headrace_unit_durable", "Whether it has a data folder, so that its memory is a cache", |it| {
        u8::from(it.is_durable)
    });
    each.gauge("headrace_unit_resident_bytes", "Memory that is in use, or kept warm", |it| it.resident);
    each.gauge("headrace_unit_mirrored_bytes", "Memory that has copies of other hosts' weights", |it| it.mirrored);
    each.counter("headrace_unit_fetched_bytes_total", "Bytes that it has had from other units", |it| it.peer_read);
    each.gauge("headrace_unit_waiting_writers", "Puts that wait for room", |it| it.waiting_writers);
    each.counter("headrace_unit_disk_failures_total", "Writes to disk that failed", |it| it.disk_failures);
    each.counter("headrace_unit_damaged_reads_total", "Reads that found damage on disk", |it| it.damaged_reads);
}

fn write_traffic(page: &mut Page, snapshot: &Snapshot) {
    let directions = |labels: Labels, written, read| {
        [(labels.and("direction", "write"), written), (labels.and("direction", "read"), read)]
    };
    let mut each = page.about(usages(snapshot).flat_map(|(unit, it)| {
        let shared = directions(unit.and("transport", "shm"), it.shared_written, it.shared_read);
        shared.into_iter().chain(directions(unit.and("transport", "tcp"), it.tcp_written, it.tcp_read))
    }));
    each.counter("headrace_unit_transferred_bytes_total", "Bytes that clients have written and read", |bytes| bytes);
    let mut each = page.about(usages(snapshot).flat_map(|(unit, it)| directions(unit, it.disk_written, it.disk_read)));
    each.counter("headrace_unit_disk_bytes_total", "Bytes that went to disk, and came back", |bytes| bytes);
}
