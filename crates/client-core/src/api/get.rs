use std::ops::{Bound, RangeBounds};

use headrace_protocol::Result;
use headrace_protocol::messages::{Fields, Resolve, Rows};

use super::Data;
use super::rows::encode_keys;
use crate::calls::EncodedPartition;
use crate::runtime::Call;
use crate::transfer::{Reading, Window};

/// A request for the fields of some rows.
#[derive(Clone)]
#[must_use]
pub struct Get {
    rows: Result<Rows>,
    request: Resolve,
    reading: Reading,
}

pub(super) fn window(range: impl RangeBounds<i64>) -> Window {
    let after = |index: &i64| index.checked_add(1).filter(|&it| it != 0).unwrap_or(i64::MAX);
    let start = match range.start_bound() {
        Bound::Included(&index) => Some(index),
        Bound::Excluded(index) => Some(after(index)),
        Bound::Unbounded => None,
    };
    let stop = match range.end_bound() {
        Bound::Included(index) => Some(after(index)),
        Bound::Excluded(&index) => Some(index),
        Bound::Unbounded => None,
    };
    Window { start, stop }
}

impl Get {
    /// The fields that all of the keys have. An unknown key is an error.
    pub fn new(keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { rows: encode_keys(keys), request: Resolve::default(), reading: Reading::default() }
    }

    /// Only these. One that a key lacks is an error.
    pub fn fields(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.request.fields = Some(Fields { names: fields.into_iter().map(Into::into).collect() });
        self
    }

    /// Values that are still being [appended](super::Partition::append) to count too.
    pub fn unfinished(mut self) -> Self {
        self.request.with_unfinished = true;
        self
    }

    /// Only this part of a field's values: of a tensor's first axis, of bytes, or of a string's characters. As in Python,
    /// negative bounds count from the end, and a range may reach past it.
    pub fn slice(self, field: &str, range: impl RangeBounds<i64>) -> Self {
        self.slices(field, [range])
    }

    /// As [`slice`](Self::slice), with a range for each row.
    pub fn slices(mut self, field: &str, ranges: impl IntoIterator<Item: RangeBounds<i64>>) -> Self {
        self.reading.windows.0.insert(field.into(), ranges.into_iter().map(window).collect());
        self
    }

    /// Large tensor and array columns are views of a storage unit's memory, where that is possible. Such a view keeps
    /// its bytes in the unit until it is dropped.
    pub fn views(mut self) -> Self {
        self.reading.wants_views = true;
        self
    }

    pub(super) fn send(self, partition: &EncodedPartition) -> Call<Data> {
        let getting = self.rows.map(|rows| partition.get(Resolve { rows, ..self.request }, self.reading));
        Call::or_failed(getting).map(|(_, columns)| Ok(Data::new(columns)))
    }
}
