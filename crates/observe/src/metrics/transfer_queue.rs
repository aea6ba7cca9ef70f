//! The metrics that TransferQueue has, with its names, types and labels.

use headrace_protocol::messages::{BUCKET_BOUNDS_MICROS, PartitionStatistics};

use super::exposition::{Labels, Page, label};
use super::subjects::{partitions, task_labels, tasks, unit_label, usages};
use crate::snapshot::Snapshot;

/// Its histogram has our buckets from this bound up.
const LEAST_BOUND_MICROS: u64 = 1000;
/// The task under which production is reported even when there is no other.
const ALL_TASKS: &str = "all";

pub fn write(page: &mut Page, snapshot: &Snapshot) {
    write_requests(page, snapshot);
    write_partitions(page, snapshot);
    write_unit_rows(page, snapshot);
    write_unit_usage(page, snapshot);
}

fn write_requests(page: &mut Page, snapshot: &Snapshot) {
    let mut each = page.about(snapshot.controller.operations.iter().map(|(name, it)| (label("op_type", name), it)));
    each.counter("tq_controller_request_total", "Requests that have reached the controller", |it| it.arrived);
    each.counter("tq_controller_request_errors_total", "Requests that failed or ran out of time", |it| it.failed);
    each.counter("tq_controller_request_samples_total", "Rows that successful requests named or got", |it| it.rows);
    let help = "Time from a request's arrival to its answer, with any wait for rows";
    each.histogram("tq_controller_request_duration_seconds", help, |it| {
        let mut count = 0;
        let buckets = BUCKET_BOUNDS_MICROS.iter().zip(&it.buckets).filter_map(|(&bound, within)| {
            count += within;
            (bound >= LEAST_BOUND_MICROS).then_some((bound as f64 / 1e6, count))
        });
        (buckets.collect(), it.ended, it.total_micros / 1e6)
    });
}

/// TransferQueue counts a reserved id as a sample.
fn samples(partition: &PartitionStatistics) -> u64 {
    partition.rows + partition.reserved_rows
}

fn ratio((part, whole): (u64, u64)) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

fn write_partitions(page: &mut Page, snapshot: &Snapshot) {
    let existing = Vec::from_iter(snapshot.controller.partitions.iter().filter(|it| it.exists));
    let mut one = page.about([(Labels::default(), &snapshot.controller)]);
    one.gauge("tq_controller_uptime_seconds", "Time since the controller started", |it| it.uptime_ms as f64 / 1000.0);
    one.gauge("tq_controller_memory_rss_bytes", "Resident memory of the controller's process", |it| it.rss);
    one.gauge("tq_partitions_total", "Partitions that exist", |_| existing.len());
    one.gauge("tq_global_index_allocated_total", "Row ids in use", |_| {
        existing.iter().map(|it| samples(it)).sum::<u64>()
    });
    one.gauge("tq_global_index_reusable_total", "Always 0, since row ids are never reused", |_| 0);
    page.about(partitions(snapshot)).gauge("tq_partition_samples_total", "Rows that are stored or reserved", samples);

    let produced = existing.iter().flat_map(|it| {
        let names = it.tasks.keys().map(String::as_str).filter(|&task| task != ALL_TASKS).chain([ALL_TASKS]);
        names.map(|task| (task_labels(it, task), (it.rows - it.bare_rows, samples(it))))
    });
    page.about(produced).gauge("tq_partition_production_progress", "The share of rows that have any field", ratio);
    let consumed =
        existing.iter().flat_map(|it| tasks(it).map(|(labels, task)| (labels, (task.acknowledged, samples(it)))));
    page.about(consumed).gauge(
        "tq_partition_consumption_progress",
        "The share of rows that a task has consumed",
        ratio,
    );
}

fn write_unit_rows(page: &mut Page, Snapshot { controller, units }: &Snapshot) {
    let rows = || units.iter().map(|it| (unit_label(it.id), controller.rows_by_unit.get(&it.id).copied().unwrap_or(0)));
    page.about(rows()).gauge("tq_storage_active_keys_total", "Rows whose first field is in the unit", |rows| rows);

    let share = controller.rows_max.map(|limit| limit.div_ceil(units.len().max(1) as u64));
    let mut each = page.about(rows().filter_map(|(unit, rows)| Some((unit, (rows, share?)))));
    each.gauge("tq_storage_capacity_total", "The unit's even share of the row limit, if there is one", |(_, it)| it);
    each.gauge("tq_storage_utilization_ratio", "The unit's rows over its share of the row limit", ratio);
}

fn write_unit_usage(page: &mut Page, snapshot: &Snapshot) {
    let mut each = page.about(usages(snapshot));
    each.gauge("tq_storage_memory_rss_bytes", "Resident memory of the unit's process", |it| it.rss);
    each.gauge("tq_storage_ssd_offload_enabled", "Whether the unit can spill to disk", |it| u8::from(it.has_disk));
    each.gauge("tq_storage_ssd_active_values", "Cells on disk", |it| it.spilled_cells);
    each.gauge("tq_storage_ssd_active_bytes", "Bytes of the cells on disk", |it| it.spilled);
    each.gauge("tq_storage_ssd_fallback_values_total", "Spills that failed, so that cells stayed in memory", |it| {
        it.disk_failures
    });
    each.gauge("tq_storage_requests_arrived", "Requests that have reached the unit", |it| {
        it.operations.values().map(|it| it.arrived).sum::<u64>()
    });

    let operations = usages(snapshot)
        .flat_map(|(unit, usage)| usage.operations.iter().map(move |(name, it)| (unit.and("op_type", name), it)));
    let mut each = page.about(operations);
    each.gauge("tq_storage_arrivals_by_op", "Requests that have reached the unit", |it| it.arrived);
    each.gauge("tq_storage_request_ops", "Requests that the unit has finished", |it| it.ended);
    each.gauge("tq_storage_request_latency_avg", "Their mean time, in seconds", |it| {
        it.total_micros / 1e6 / it.ended.max(1) as f64
    });
    each.gauge("tq_storage_request_latency_p50", "Their median time, in seconds", |it| quantile(&it.buckets, 0.5));
    each.gauge("tq_storage_request_latency_p99", "The time that 99% stayed within, in seconds", |it| {
        quantile(&it.buckets, 0.99)
    });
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
