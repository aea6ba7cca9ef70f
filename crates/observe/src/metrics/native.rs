//! The metrics that TransferQueue lacks. They have its labels, so that the two kinds can be joined.

use headrace_protocol::messages::{PartitionStatistics, Statistics, TaskStatistics, Usage};

use super::exposition::{Exposition, Family, Metric};
use crate::snapshot::Snapshot;

pub fn write(page: &mut Exposition, snapshot: &Snapshot) {
    let controller = &snapshot.controller;
    page.gauge("headrace_clients", "Connections to the controller").set(&[], controller.clients);
    page.counter("headrace_units_lost_total", "Storage units that have left or died").set(&[], controller.units_lost);
    let budget: [Metric<Statistics>; 3] = [
        ("headrace_controller_used_bytes", "Keys, tags and bookkeeping", |it| it.used),
        ("headrace_controller_capacity_bytes", "The budget for keys, tags and bookkeeping", |it| it.capacity),
        ("headrace_controller_waiting_writers", "Puts that wait for room in that budget", |it| it.waiting_writers),
    ];
    budget.into_iter().for_each(|(name, help, read)| page.gauge(name, help).set(&[], read(controller)));
    write_partitions(page, controller);
    write_tasks(page, controller);
    write_units(page, snapshot);
    write_traffic(page, snapshot);
}

fn write_partitions(page: &mut Exposition, controller: &Statistics) {
    let partitions = || controller.partitions.iter().filter(|partition| partition.exists);
    let each = |mut family: Family<'_>, read: fn(&PartitionStatistics) -> u64| {
        partitions().for_each(|it| family.set(&[("partition_id", &it.name)], read(it)));
    };
    each(page.gauge("headrace_partition_rows", "Rows that are stored"), |it| it.rows);
    each(page.gauge("headrace_partition_bytes", "Bytes of the stored cells"), |it| it.bytes);
    each(page.gauge("headrace_partition_lost_cells", "Cells of stored rows whose unit is gone"), |it| it.lost_cells);
    each(page.counter("headrace_partition_created_rows_total", "Rows that were added"), |it| it.created_rows);

    let mut family = page.gauge("headrace_field_rows", "Stored rows that have the field");
    for partition in partitions() {
        for (name, field) in &partition.fields {
            family.set(&[("partition_id", &partition.name), ("field", name)], field.rows);
        }
    }
}

fn write_tasks(page: &mut Exposition, controller: &Statistics) {
    let each = |mut family: Family<'_>, read: &dyn Fn(&TaskStatistics) -> f64| {
        for partition in &controller.partitions {
            for (name, task) in &partition.tasks {
                family.set(&[("partition_id", &partition.name), ("task_name", name)], read(task));
            }
        }
    };
    let gauges: [Metric<TaskStatistics>; 4] = [
        ("headrace_task_backlog_rows", "Rows that are ready for the task, and pass its filter", |it| it.backlog),
        ("headrace_task_leased_rows", "Rows that its consumers hold", |it| it.leased),
        ("headrace_task_set_aside_rows", "Rows that it has failed on too often", |it| it.set_aside),
        ("headrace_task_waiting_requests", "Its requests that wait for rows", |it| it.waiting),
    ];
    let counters: [Metric<TaskStatistics>; 2] = [
        ("headrace_task_consumed_rows_total", "Rows that it has acknowledged or fetched", |it| it.consumed_rows),
        ("headrace_task_redelivered_rows_total", "Rows that it got again after a failure", |it| it.redelivered_rows),
    ];
    gauges.into_iter().for_each(|(name, help, read)| each(page.gauge(name, help), &|it| read(it) as f64));
    counters.into_iter().for_each(|(name, help, read)| each(page.counter(name, help), &|it| read(it) as f64));
    let starved = page.gauge("headrace_task_starved_seconds", "How long it has now been waiting, with no batch");
    each(starved, &|it| it.starved_ms as f64 / 1000.0);
    let waited = page.counter("headrace_task_wait_seconds_total", "Time during which any of its requests waited");
    each(waited, &|it| it.total_wait_ms as f64 / 1000.0);
}

fn write_units(page: &mut Exposition, snapshot: &Snapshot) {
    let mut family = page.gauge("headrace_unit_up", "Whether the unit answered this scrape");
    for unit in &snapshot.units {
        let labels = [("storage_unit_id", &*unit.id.to_string()), ("address", &unit.address.to_string())];
        family.set(&labels, u8::from(unit.usage.is_ok()));
    }
    let by_tier = |mut family: Family<'_>, read: fn(u64, &Usage) -> [u64; 2]| {
        for (unit, usage) in snapshot.usages() {
            let tiers = ["memory", "disk"].into_iter().zip(read(unit.capacity, usage));
            for (tier, bytes) in tiers.take(if usage.has_disk { 2 } else { 1 }) {
                family.set(&[("storage_unit_id", &unit.id.to_string()), ("tier", tier)], bytes);
            }
        }
    };
    by_tier(page.gauge("headrace_unit_used_bytes", "What is in use of a tier"), |_, it| [it.used, it.disk_used]);
    by_tier(page.gauge("headrace_unit_capacity_bytes", "A tier's budget"), |memory, it| [memory, it.disk_capacity]);

    let each = |mut family: Family<'_>, read: fn(&Usage) -> u64| {
        snapshot.usages().for_each(|(unit, it)| family.set(&[("storage_unit_id", &unit.id.to_string())], read(it)));
    };
    each(page.gauge("headrace_unit_resident_bytes", "Memory that is in use, or kept warm"), |it| it.resident);
    each(page.gauge("headrace_unit_waiting_writers", "Puts that wait for room"), |it| it.waiting_writers);
    each(page.counter("headrace_unit_disk_failures_total", "Spills that failed"), |it| it.disk_failures);
    each(page.counter("headrace_unit_damaged_reads_total", "Reads that found damage on disk"), |it| it.damaged_reads);
}

fn write_traffic(page: &mut Exposition, snapshot: &Snapshot) {
    let mut family = page.counter("headrace_unit_transferred_bytes_total", "Bytes that clients have written and read");
    for (unit, it) in snapshot.usages() {
        let unit = ("storage_unit_id", &*unit.id.to_string());
        for (transport, written, read) in
            [("shm", it.shared_written, it.shared_read), ("tcp", it.tcp_written, it.tcp_read)]
        {
            family.set(&[unit, ("transport", transport), ("direction", "write")], written);
            family.set(&[unit, ("transport", transport), ("direction", "read")], read);
        }
    }
    let mut family = page.counter("headrace_unit_disk_bytes_total", "Bytes that went to disk, and came back");
    for (unit, it) in snapshot.usages() {
        let unit = ("storage_unit_id", &*unit.id.to_string());
        family.set(&[unit, ("direction", "write")], it.disk_written);
        family.set(&[unit, ("direction", "read")], it.disk_read);
    }
}
