//! The stated limits. Clients check them before they allocate, and servers check them again.

use std::time::Duration;

use crate::{Result, ensure};

/// Of a key, or of a group's label.
pub const KEY_BYTES_MAX: usize = 4096;
/// Of a partition, field, task, mark, model or tensor.
pub const NAME_BYTES_MAX: usize = 1024;
/// Of one row's whole tag, encoded.
pub const TAG_BYTES_MAX: usize = 1 << 20;
/// Containers within containers, the tag itself included.
pub const TAG_DEPTH_MAX: usize = 64;
pub const ROWS_PER_CALL_MAX: usize = 1 << 22;
/// Rows times fields.
pub const CELLS_PER_CALL_MAX: usize = 1 << 24;
/// Data-parallel ranks times the processes of each.
pub const CONSUMERS_PER_SPLIT_MAX: u64 = 1 << 16;
pub const FIELDS_PER_PARTITION_MAX: usize = 1 << 16;
pub const MARKS_PER_TASK_MAX: u64 = 1024;
/// Of one version of weights.
pub const PARTS_MAX: u64 = 1 << 16;
/// Of one allocation of weights.
pub const STRETCH_BYTES_MAX: u64 = 64 << 20;
/// A smaller column is copied, since that takes no longer than making a view of it.
pub const VIEW_BYTES_MIN: u64 = 256 << 10;
/// Enough for any element type, and what torch gives its own tensors.
pub const CELL_ALIGNMENT: u64 = 64;
/// Dimensions of one row's tensor.
pub const RANK_MAX: usize = 64;
/// The description of a dtype; NumPy's structured ones are long.
pub const DTYPE_BYTES_MAX: usize = 1 << 16;

/// A message from a peer that has not yet proved who it is.
pub const HANDSHAKE_BYTES_MAX: usize = 4096;
/// The keys, tags and shapes of one call. Cell bytes do not count.
pub const REQUEST_BYTES_MAX: usize = 256 << 20;
pub const REPLY_BYTES_MAX: usize = 2 << 30;

/// A put of no more has its bytes in its request for space, which saves round trips.
pub const ENCLOSED_BYTES_MAX: u64 = 4096;
/// What a unit brings back from disk for one request. Clients read more than this in parts.
pub const LOAD_BYTES_MAX: u64 = 4 << 20;
/// How long a call with no timeout waits for servers that have a data folder. A unit's cells then count as lost, until
/// somebody has them.
pub const RESTART_TIME_MAX: Duration = Duration::from_secs(120);

/// `what` is "partition", "field", "task", "mark", "model" or "tensor".
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let length = name.len();
    ensure!(length <= NAME_BYTES_MAX, InvalidInput, "a {what} name has {length} bytes; the limit is {NAME_BYTES_MAX}");
    Ok(())
}

pub fn check_key(row: usize, key: &[u8]) -> Result<()> {
    let length = key.len();
    ensure!(
        length <= KEY_BYTES_MAX,
        InvalidInput,
        "the key of row {row} has {length} bytes; the limit is {KEY_BYTES_MAX}"
    );
    Ok(())
}

pub fn check_batch(rows: usize, fields: usize) -> Result<()> {
    ensure!(rows <= ROWS_PER_CALL_MAX, InvalidInput, "{rows} rows in one call; the limit is {ROWS_PER_CALL_MAX}");
    ensure!(
        rows.saturating_mul(fields) <= CELLS_PER_CALL_MAX,
        InvalidInput,
        "{rows} rows of {fields} fields in one call; the limit is {CELLS_PER_CALL_MAX} cells"
    );
    Ok(())
}

pub fn check_request_bytes(length: usize) -> Result<()> {
    ensure!(
        length <= REQUEST_BYTES_MAX,
        InvalidInput,
        "the keys, tags and shapes of one call exceed the limit of {REQUEST_BYTES_MAX} bytes; split the call"
    );
    Ok(())
}

pub fn check_distinct<T, I>(what: &str, items: I) -> Result<()>
where
    T: Copy + Eq + std::hash::Hash + std::fmt::Debug,
    I: IntoIterator<Item = T, IntoIter: ExactSizeIterator + Clone>,
{
    let mut items = items.into_iter();
    // For a put's few fields, comparing them all costs less than hashing them.
    let repeated = if items.len() <= 16 {
        items.clone().enumerate().find(|(at, item)| items.clone().take(*at).any(|it| it == *item)).map(|it| it.1)
    } else {
        let mut seen = std::collections::HashSet::with_capacity(items.len());
        items.find(|&item| !seen.insert(item))
    };
    repeated.map_or(Ok(()), |repeated| Err(crate::error!(InvalidInput, "{what} {repeated:?} is repeated")))
}
