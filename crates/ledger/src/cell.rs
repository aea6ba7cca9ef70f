//! Where one value lies, and what it is.

use std::sync::Arc;

use headrace_protocol::{Format, Slice, UnitId};
use smallvec::SmallVec;

/// A field's position in its table.
pub type FieldIndex = u32;
pub type Shape = SmallVec<[u64; 2]>;

/// Shared by the cells of a field that are alike.
pub struct Form {
    pub format: Arc<Format>,
    pub shape: Shape,
}

pub struct Cell {
    pub field: FieldIndex,
    /// 0 if the cell has no bytes.
    pub unit: UnitId,
    pub slice: Slice,
    pub form: Arc<Form>,
}
