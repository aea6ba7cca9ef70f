//! How far the readers of weights are.

use headrace_protocol::messages::{ReaderStatistics, WeightsStatistics};
use serde_json::{Map, Value, json};

/// By how much the newest version's number is above the reader's. `None` unless there are both.
pub fn lag(weights: &WeightsStatistics, reader: &ReaderStatistics) -> Option<i128> {
    Some(i128::from(weights.newest?) - i128::from(reader.version?))
}

pub fn activity(reader: &ReaderStatistics) -> &'static str {
    match reader {
        ReaderStatistics { is_reading: true, .. } => "reading",
        ReaderStatistics { is_waiting: true, .. } => "waiting",
        _ => "idle",
    }
}

pub fn report(weights: &WeightsStatistics) -> Value {
    let readers = weights.readers.iter().map(|(name, it)| {
        let behind = lag(weights, it).and_then(|lag| i64::try_from(lag).ok());
        (name.clone(), json!({"version": it.version, "behind": behind, "state": activity(it)}))
    });
    json!({
        "newest": weights.newest,
        "lost": weights.is_lost,
        "bytes": weights.bytes,
        "missing_parts": weights.missing_parts,
        "readers": Map::from_iter(readers),
    })
}
