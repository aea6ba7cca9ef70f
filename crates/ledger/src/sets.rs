//! Sets of numbers, and how the journal stores them.

use headrace_protocol::messages::journal::Set;
use headrace_protocol::{Error, Result, error};
use roaring::RoaringTreemap;

/// Removes up to `count` of the lowest, and returns them.
pub fn take_first(numbers: &mut RoaringTreemap, count: usize) -> Vec<u64> {
    let first = Vec::from_iter(numbers.iter().take(count));
    first.last().into_iter().for_each(|&last| _ = numbers.remove_range(..=last));
    first
}

pub fn encode(numbers: &RoaringTreemap) -> Set {
    let mut bytes = Vec::new();
    if !numbers.is_empty() {
        let mut compact = numbers.clone();
        compact.optimize();
        compact.serialize_into(&mut bytes).expect("a vector takes any bytes");
    }
    bytes
}

pub fn decode(bytes: &[u8]) -> Result<RoaringTreemap> {
    if bytes.is_empty() {
        return Ok(RoaringTreemap::new());
    }
    RoaringTreemap::deserialize_from(bytes).map_err(|_| malformed("a set of numbers"))
}

pub fn malformed(what: &str) -> Error {
    error!(CorruptData, "{what} is malformed")
}
