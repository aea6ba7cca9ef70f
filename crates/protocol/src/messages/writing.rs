//! Between a client and the controller: putting rows.

use super::{LeaseId, RowList, Rows};
use crate::limits::{KEY_BYTES_MAX, check_batch, check_distinct, check_name};
use crate::tag::{Reader, Token};
use crate::{Blobs, Cells, Result, ensure};

macro_rules! writing_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Publish = 12 => Published, Change;
            AwaitRoom = 28 => Done, Passing;
            Crowded = 29, Passing;
        } replies { Published = 11 } }
    };
}

/// The cells of the rows from one up to the next stripe's first, column after column without gaps.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Stripe {
    #[prost(uint64, tag = "1")]
    pub first_row: u64,
    #[prost(uint32, tag = "2")]
    pub unit: u32,
    #[prost(uint64, tag = "3")]
    pub allocation: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct WrittenColumn {
    #[prost(string, tag = "1")]
    pub field: String,
    #[prost(message, required, tag = "2")]
    pub cells: Cells,
    /// Of a jagged column: the axis of a row on which it was declared ragged.
    #[prost(uint32, optional, tag = "3")]
    pub ragged_axis: Option<u32>,
}

impl WrittenColumn {
    pub fn total_bytes(columns: &[Self]) -> u64 {
        columns.iter().fold(0, |total, column| total.saturating_add(column.cells.total_bytes()))
    }
}

/// Makes a put's keys, cells and tags visible, all at once.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Publish {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(uint64, tag = "2")]
    pub row_count: u64,
    /// Unknown keys are created and unknown ids fail. If empty, the rows are new and have no keys.
    #[prost(message, required, tag = "3")]
    pub rows: Rows,
    /// One for each row, or none.
    #[prost(message, required, tag = "4")]
    pub tags: Blobs,
    #[prost(message, repeated, tag = "5")]
    pub columns: Vec<WrittenColumn>,
    /// Where the cells lie. None if they have no bytes.
    #[prost(message, repeated, tag = "6")]
    pub stripes: Vec<Stripe>,
    /// Asks for a [`Published`] that describes the rows.
    #[prost(bool, tag = "8")]
    pub describe: bool,
    /// One label for each row, or none. An empty one leaves the row's group as it is.
    #[prost(message, required, tag = "9")]
    pub groups: Blobs,
    /// Of a put through a batch, which is refused if the batch has lost its rows.
    #[prost(message, optional, tag = "10")]
    pub lease: Option<LeaseId>,
    /// Asks for the partition's [`Voided`] cells. A put of no rows does only that.
    #[prost(bool, tag = "20")]
    pub collects_voided: bool,
}

impl Publish {
    /// Fails unless the parts that are given agree on the number of rows.
    pub fn new(
        partition: &str,
        rows: Option<Rows>,
        tags: Option<Blobs>,
        groups: Option<Blobs>,
        columns: Vec<WrittenColumn>,
    ) -> Result<Self> {
        let [tag_count, group_count] = [&tags, &groups].map(|given| given.as_ref().map(Blobs::len));
        let count = rows.as_ref().map(Rows::len).or(columns.first().map(|column| column.cells.len()));
        let Some(count) = count.or(tag_count).or(group_count) else {
            return Err(crate::error!(InvalidInput, "a put needs columns, keys or tags"));
        };
        for (what, given) in [("tags", tag_count.unwrap_or(count)), ("groups", group_count.unwrap_or(count))] {
            ensure!(given == count, InvalidInput, "got {given} {what} for {count} rows");
        }
        let (rows, tags, groups) = (rows.unwrap_or_default(), tags.unwrap_or_default(), groups.unwrap_or_default());
        Ok(Self {
            partition: partition.into(),
            row_count: count as u64,
            rows,
            tags,
            groups,
            columns,
            ..Self::default()
        })
    }

    pub fn total_bytes(&self) -> u64 {
        WrittenColumn::total_bytes(&self.columns)
    }

    /// To be called after [`check`](Self::check). Stripes have to cover the rows in order, each with an
    /// allocation of its own. A put without bytes has none.
    pub fn check_stripes(&self) -> Result<()> {
        let stripes = &self.stripes;
        let is_sound = stripes.first().map(|stripe| stripe.first_row) == (self.total_bytes() > 0).then_some(0)
            && stripes.is_sorted_by(|a, b| a.first_row < b.first_row)
            && stripes.last().is_none_or(|last| last.first_row < self.row_count);
        ensure!(is_sound, InvalidInput, "the put's stripes do not match its rows");
        // An allocation that no cell names would never be freed.
        let mut has_bytes = vec![stripes.len() == 1; stripes.len()];
        for column in self.columns.iter().filter(|_| stripes.len() > 1) {
            for (row, _) in (0..).zip(column.cells.iter()).filter(|(_, cell)| cell.length > 0) {
                has_bytes[stripes.partition_point(|stripe| stripe.first_row <= row) - 1] = true;
            }
        }
        ensure!(!has_bytes.contains(&false), InvalidInput, "one of the put's stripes has no bytes");
        check_distinct("allocation", stripes.iter().map(|stripe| (stripe.unit, stripe.allocation)))
    }

    /// Checks all that does not depend on the stored state.
    pub fn check(&self) -> Result<()> {
        let rows = self.row_count as usize;
        check_name("partition", &self.partition)?;
        check_batch(rows, self.columns.len())?;
        let counts = [self.rows.keys.len(), self.rows.ids.len(), self.tags.len(), self.groups.len()];
        for (what, count) in ["keys", "rows", "tags", "groups"].into_iter().zip(counts) {
            ensure!(count == 0 || count == rows, InvalidInput, "got {count} {what} for {rows} rows");
        }
        ensure!(self.rows.len() <= rows, InvalidInput, "rows are named both by key and by id");
        check_distinct("key", self.rows.keys.keys()?)?;
        check_distinct("row", &self.rows.ids)?;
        self.groups.iter()?.filter(|label| !label.is_empty()).try_for_each(check_group)?;
        check_distinct("field", self.columns.iter().map(|column| &column.field))?;
        self.columns.iter().try_for_each(|WrittenColumn { field, cells, .. }| {
            check_name("field", field)?;
            cells.check(rows).map_err(|error| error.context(format_args!("field {field:?}")))
        })
    }
}

fn check_group(label: &[u8]) -> Result<()> {
    let mut reader = Reader::new(label);
    let length = match reader.token()? {
        Token::Text(text) if reader.rest().is_empty() => text.len(),
        Token::Int(_) if reader.rest().is_empty() => 0,
        _ => return Err(crate::error!(InvalidInput, "a group must be a string or an integer")),
    };
    ensure!(length <= KEY_BYTES_MAX, InvalidInput, "a group's label has {length} bytes; the limit is {KEY_BYTES_MAX}");
    Ok(())
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Published {
    #[prost(message, required, tag = "1")]
    pub rows: RowList,
    /// The fields that all of the rows now have, sorted.
    #[prost(string, repeated, tag = "2")]
    pub fields: Vec<String>,
    #[prost(message, repeated, tag = "20")]
    pub voided: Vec<Voided>,
    /// Whether the rest did not fit into this reply.
    #[prost(bool, tag = "21")]
    pub has_more_voided: bool,
}

/// A cell that was cleared or overwritten, whose value a storage backend still keeps. One client gets it, to free that.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Voided {
    #[prost(uint64, tag = "1")]
    pub row: u64,
    #[prost(string, tag = "2")]
    pub field: String,
    #[prost(message, required, tag = "3")]
    pub format: crate::Format,
    #[prost(uint64, repeated, tag = "4")]
    pub shape: Vec<u64>,
    /// Otherwise it was overwritten.
    #[prost(bool, tag = "5")]
    pub was_cleared: bool,
}

/// Waits until this much of the controller's own budget is free. A put waits here, and not with its tags in hand.
#[derive(Clone, PartialEq, prost::Message)]
pub struct AwaitRoom {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    pub timeout_ms: u64,
}

/// A put has found no room in the units. It is not answered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Crowded {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(uint64, tag = "2")]
    pub rows: u64,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
}

/// A request that hands cells over to the controller.
pub trait Striped {
    fn columns(&self) -> &[WrittenColumn];
    fn set_stripes(&mut self, stripes: Vec<Stripe>);
    /// What to tell the controller if there is no room.
    fn crowded(&self) -> Option<Crowded>;
}

impl Striped for Publish {
    fn columns(&self) -> &[WrittenColumn] {
        &self.columns
    }

    fn set_stripes(&mut self, stripes: Vec<Stripe>) {
        self.stripes = stripes;
    }

    fn crowded(&self) -> Option<Crowded> {
        Some(Crowded { partition: self.partition.clone(), rows: self.row_count, bytes: self.total_bytes() })
    }
}
