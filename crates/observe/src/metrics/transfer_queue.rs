//! The metrics that TransferQueue has, with its names, types and labels.

use headrace_protocol::messages::{BUCKET_BOUNDS_MICROS, OperationStatistics, PartitionStatistics, Statistics, Usage};

use super::exposition::{Exposition, Metric};
use crate::snapshot::Snapshot;

/// Its histogram has our buckets from this bound up.
const LEAST_BOUND_MICROS: u64 = 1000;
/// The task under which production is reported even when there is no other.
const ALL_TASKS: &str = "all";

pub fn write(page: &mut Exposition, snapshot: &Snapshot) {
    write_requests(page, &snapshot.controller);
    write_partitions(page, &snapshot.controller);
    write_unit_rows(page, snapshot);
    write_unit_usage(page, snapshot);
    write_unit_requests(page, snapshot);
}

fn write_requests(page: &mut Exposition, controller: &Statistics) {
    let counters: [Metric<OperationStatistics>; 3] = [
        ("tq_controller_request_total", "Requests that have reached the controller", |it| it.arrived),
        ("tq_controller_request_errors_total", "Requests that failed or ran out of time", |it| it.failed),
        ("tq_controller_request_samples_total", "Rows that successful requests named or got", |it| it.rows),
    ];
    for (name, help, read) in counters {
        let mut family = page.counter(name, help);
        controller.operations.iter().for_each(|(operation, it)| family.set(&[("op_type", operation)], read(it)));
    }

    let help = "Time from a request's arrival to its answer, with any wait for rows";
    let mut family = page.histogram("tq_controller_request_duration_seconds", help);
    for (operation, it) in &controller.operations {
        let (label, mut count) = (("op_type", operation.as_str()), 0);
        for (&bound, within) in BUCKET_BOUNDS_MICROS.iter().zip(&it.buckets) {
            count += within;
            if bound >= LEAST_BOUND_MICROS {
                family.set_part("_bucket", &[label, ("le", &format!("{:?}", bound as f64 / 1e6))], count);
            }
        }
        family.set_part("_bucket", &[label, ("le", "+Inf")], it.ended);
        family.set_part("_count", &[label], it.ended);
        family.set_part("_sum", &[label], it.total_micros / 1e6);
    }
}

/// TransferQueue counts a reserved id as a sample.
fn samples(partition: &PartitionStatistics) -> u64 {
    partition.rows + partition.reserved_rows
}

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

fn write_partitions(page: &mut Exposition, controller: &Statistics) {
    let partitions = || controller.partitions.iter().filter(|partition| partition.exists);
    let uptime = controller.uptime_ms as f64 / 1000.0;
    page.gauge("tq_controller_uptime_seconds", "Time since the controller started").set(&[], uptime);
    page.gauge("tq_controller_memory_rss_bytes", "Resident memory of the controller's process")
        .set(&[], controller.rss);
    page.gauge("tq_partitions_total", "Partitions that exist").set(&[], partitions().count());
    page.gauge("tq_global_index_allocated_total", "Row ids in use").set(&[], partitions().map(samples).sum::<u64>());
    page.gauge("tq_global_index_reusable_total", "Always 0, since row ids are never reused").set(&[], 0);

    let mut family = page.gauge("tq_partition_samples_total", "Rows that are stored or reserved");
    partitions().for_each(|it| family.set(&[("partition_id", &it.name)], samples(it)));

    let mut family = page.gauge("tq_partition_production_progress", "The share of rows that have any field");
    for it in partitions() {
        for task in it.tasks.keys().map(String::as_str).filter(|&task| task != ALL_TASKS).chain([ALL_TASKS]) {
            family.set(&[("partition_id", &it.name), ("task_name", task)], ratio(it.rows - it.bare_rows, samples(it)));
        }
    }
    let mut family = page.gauge("tq_partition_consumption_progress", "The share of rows that a task has consumed");
    for it in partitions() {
        for (name, task) in &it.tasks {
            family.set(&[("partition_id", &it.name), ("task_name", name)], ratio(task.acknowledged, samples(it)));
        }
    }
}

fn write_unit_rows(page: &mut Exposition, Snapshot { controller, units }: &Snapshot) {
    let rows_of = |unit| controller.rows_by_unit.get(unit).copied().unwrap_or(0);
    let rows: Vec<_> = units.iter().map(|unit| (unit.id.to_string(), rows_of(&unit.id))).collect();
    let mut family = page.gauge("tq_storage_active_keys_total", "Rows whose first field is in the unit");
    rows.iter().for_each(|(unit, rows)| family.set(&[("storage_unit_id", unit)], rows));

    let capacity = controller.rows_max.map(|limit| limit.div_ceil(units.len().max(1) as u64));
    let limited = || rows.iter().filter_map(|(unit, rows)| Some((unit, *rows, capacity?)));
    let mut family = page.gauge("tq_storage_capacity_total", "The unit's even share of the row limit, if there is one");
    limited().for_each(|(unit, _, capacity)| family.set(&[("storage_unit_id", unit)], capacity));
    let mut family = page.gauge("tq_storage_utilization_ratio", "The unit's rows over its share of the row limit");
    limited().for_each(|(unit, rows, capacity)| family.set(&[("storage_unit_id", unit)], ratio(rows, capacity)));
}

fn write_unit_usage(page: &mut Exposition, snapshot: &Snapshot) {
    let gauges: [Metric<Usage>; 6] = [
        ("tq_storage_memory_rss_bytes", "Resident memory of the unit's process", |it| it.rss),
        ("tq_storage_ssd_offload_enabled", "Whether the unit can spill to disk", |it| it.has_disk.into()),
        ("tq_storage_ssd_active_values", "Cells on disk", |it| it.spilled_cells),
        ("tq_storage_ssd_active_bytes", "Bytes of the cells on disk", |it| it.spilled),
        ("tq_storage_ssd_fallback_values_total", "Spills that failed, so that cells stayed in memory", |it| {
            it.disk_failures
        }),
        ("tq_storage_requests_arrived", "Requests that have reached the unit", |it| {
            it.operations.values().map(|it| it.arrived).sum()
        }),
    ];
    for (name, help, read) in gauges {
        let mut family = page.gauge(name, help);
        snapshot.usages().for_each(|(unit, it)| family.set(&[("storage_unit_id", &unit.id.to_string())], read(it)));
    }
}

fn write_unit_requests(page: &mut Exposition, snapshot: &Snapshot) {
    type Read = fn(&OperationStatistics) -> f64;
    let gauges: [(_, _, Read); 5] = [
        ("tq_storage_arrivals_by_op", "Requests that have reached the unit", |it| it.arrived as f64),
        ("tq_storage_request_ops", "Requests that the unit has finished", |it| it.ended as f64),
        ("tq_storage_request_latency_avg", "Their mean time, in seconds", |it| {
            it.total_micros / 1e6 / it.ended.max(1) as f64
        }),
        ("tq_storage_request_latency_p50", "Their median time, in seconds", |it| quantile(&it.buckets, 0.5)),
        ("tq_storage_request_latency_p99", "The time that 99% stayed within, in seconds", |it| {
            quantile(&it.buckets, 0.99)
        }),
    ];
    for (name, help, read) in gauges {
        let mut family = page.gauge(name, help);
        for (unit, usage) in snapshot.usages() {
            for (operation, it) in &usage.operations {
                family.set(&[("storage_unit_id", &unit.id.to_string()), ("op_type", operation)], read(it));
            }
        }
    }
}

/// In seconds. Like Prometheus, it interpolates within a bucket, and gives the last bound for what lies beyond.
fn quantile(buckets: &[u64], share: f64) -> f64 {
    let (mut wanted, mut lower) = (share * buckets.iter().sum::<u64>() as f64, 0.0);
    for (upper, count) in BUCKET_BOUNDS_MICROS.iter().zip(buckets).map(|(&bound, &count)| (bound as f64, count as f64))
    {
        if wanted <= count {
            return (lower + (upper - lower) * wanted / count.max(1.0)) / 1e6;
        }
        (wanted, lower) = (wanted - count, upper);
    }
    lower / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_interpolated_within_its_bucket() {
        assert_eq!(quantile(&[2, 0, 4], 0.5), 31.25e-6);
        assert_eq!((quantile(&[], 0.5), quantile(&[0; 17], 0.5)), (0.0, 0.0));
        assert_eq!(quantile(&[&[0; 16][..], &[3]].concat(), 0.99), 5.0);
    }
}
