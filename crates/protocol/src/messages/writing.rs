//! Between a client and the controller: putting rows.

use super::{LeaseId, Link, RowList, Rows, WrittenColumn};
use crate::limits::{KEY_BYTES_MAX, check_batch, check_distinct, check_name, check_request_bytes};
use crate::tag::{Reader, Token};
use crate::{Blobs, Result, ensure};

macro_rules! writing_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Publish = 12 => Published, Change;
            AwaitRoom = 28 => Done, Passing;
            Crowded = 29 => Crowding, Passing;
            SetLimit = 33 => Done, Change;
            Admit = 34 => Admitted, Passing;
        } replies { Published = 11, Crowding = 32, Admitted = 33 } }
    };
}

messages! {
    /// The bytes that come with the rows from one up to the next stripe's first, column after column without gaps.
    #[derive(Copy)]
    Stripe {
        first_row: u64 = 1 (uint64),
        unit: u32 = 2 (uint32),
        allocation: u64 = 3 (uint64),
    }


    /// Makes a put's keys, cells and tags visible, all at once.
    Publish {
        partition: String = 1 (string),
        row_count: u64 = 2 (uint64),
        /// Unknown keys are created and unknown ids fail. If empty, the rows are new and have no keys.
        rows: Rows = 3 (message, required),
        /// One for each row, or none.
        tags: Blobs = 4 (message, required),
        columns: Vec<WrittenColumn> = 5 (message, repeated),
        /// Where the cells lie. None if they have no bytes.
        stripes: Vec<Stripe> = 6 (message, repeated),
        /// Asks for a [`Published`] that describes the rows.
        describe: bool = 8 (bool),
        /// One label for each row, or none. An empty one leaves the row's group as it is.
        groups: Blobs = 9 (message, required),
        /// Of a put through a batch, which is refused if the batch has lost its rows.
        lease: Option<LeaseId> = 10 (message, optional),
        /// It ends the lease's hold on the rows, in success.
        acknowledges: bool = 11 (bool),
        /// The cells are added to the ends of those that the rows have, which are unfinished until an append `finishes`.
        appends: bool = 12 (bool),
        finishes: bool = 13 (bool),
        link: Option<Link> = 14 (message, optional),
        /// The [`Admit`] that holds room for it.
        admission: Option<u64> = 15 (uint64, optional),
        /// Asks for the partition's [`Voided`] cells. A put of no rows does only that.
        collects_voided: bool = 20 (bool),
    }

    Published {
        rows: RowList = 1 (message, required),
        /// The fields that all of the rows now have, sorted.
        fields: Vec<String> = 2 (string, repeated),
        voided: Vec<Voided> = 20 (message, repeated),
        /// Whether the rest did not fit into this reply.
        has_more_voided: bool = 21 (bool),
    }

    /// A cell that was cleared or overwritten, whose value a storage backend still keeps. One client gets it, to free
    /// that.
    Voided {
        row: u64 = 1 (uint64),
        field: String = 2 (string),
        format: crate::Format = 3 (message, required),
        shape: Vec<u64> = 4 (uint64, repeated),
        /// Otherwise it was overwritten.
        was_cleared: bool = 5 (bool),
    }

    /// Waits until this much of the controller's own budget is free. A put waits here, and not with its tags in hand.
    AwaitRoom {
        bytes: u64 = 1 (uint64),
        timeout_ms: u64 = 2 (uint64),
    }

    /// A put has found no room in the units.
    Crowded {
        partition: String = 1 (string),
        /// As in its [`Publish`].
        row_count: u64 = 2 (uint64),
        bytes: u64 = 3 (uint64),
        rows: Rows = 4 (message, required),
    }

    Crowding {
        /// If not, it goes first.
        adds_rows: bool = 1 (bool),
        /// A put that adds no rows finds no room, be it this one or another.
        is_deadlocked: bool = 2 (bool),
        /// A task whose marks keep the partition's lifetime from clearing rows.
        sparing_task: Option<String> = 3 (string, optional),
    }

    /// How much a partition may hold before puts that add rows have to wait. Checkpoints store it.
    #[derive(Copy)]
    Limit {
        rows: Option<u64> = 1 (uint64, optional),
        /// Of cells.
        bytes: Option<u64> = 2 (uint64, optional),
    }

    SetLimit {
        partition: String = 1 (string),
        limit: Limit = 2 (message, required),
    }

    /// Waits until a put is within its partition's limit, and holds that room. A put waits here with no space in the units,
    /// which writes to existing rows may need. The fields are those of its [`Publish`].
    Admit {
        partition: String = 1 (string),
        row_count: u64 = 2 (uint64),
        bytes: u64 = 3 (uint64),
        rows: Rows = 4 (message, required),
        link: Option<Link> = 5 (message, optional),
        timeout_ms: u64 = 6 (uint64),
    }

    Admitted {
        /// If not, later puts need not ask.
        is_limited: bool = 1 (bool),
    }
}

#[derive(Clone)]
pub enum GivenTags {
    ForEach(Blobs),
    /// The same for all rows.
    ForAll(Blobs),
}

impl GivenTags {
    fn for_rows(self, count: usize) -> Result<Blobs> {
        match self {
            Self::ForEach(tags) => Ok(tags),
            Self::ForAll(tags) => {
                let tag = tags.iter()?.next().unwrap_or_default();
                check_request_bytes(tag.len().saturating_mul(count))?;
                Ok(std::iter::repeat_n(tag, count).collect())
            }
        }
    }
}

impl Publish {
    /// Fails unless the parts that are given agree on the number of rows.
    pub fn new(
        partition: &str,
        rows: Option<Rows>,
        tags: Option<GivenTags>,
        groups: Option<Blobs>,
        columns: Vec<WrittenColumn>,
    ) -> Result<Self> {
        let tag_count = if let Some(GivenTags::ForEach(tags)) = &tags { Some(tags.len()) } else { None };
        let group_count = groups.as_ref().map(Blobs::len);
        let count = rows.as_ref().map(Rows::len).or(columns.first().map(|column| column.cells.len()));
        let Some(count) = count.or(tag_count).or(group_count) else {
            return Err(crate::error!(InvalidInput, "a put needs columns, keys or a list of tags"));
        };
        for (what, given) in [("tags", tag_count.unwrap_or(count)), ("groups", group_count.unwrap_or(count))] {
            ensure!(given == count, InvalidInput, "got {given} {what} for {count} rows");
        }
        let tags = tags.map(|tags| tags.for_rows(count)).transpose()?;
        let (rows, tags, groups) = (rows.unwrap_or_default(), tags.unwrap_or_default(), groups.unwrap_or_default());
        let (partition, row_count) = (partition.into(), count as u64);
        Ok(Self { partition, row_count, rows, tags, groups, columns, ..Self::default() })
    }

    pub fn total_bytes(&self) -> u64 {
        WrittenColumn::total_bytes(&self.columns)
    }

    /// Those that it writes.
    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|column| &column.field).chain(self.link.iter().flat_map(|link| &link.fields))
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
            for (row, ..) in column.pieces().filter(|(.., share)| share.has_bytes()) {
                has_bytes[stripes.partition_point(|stripe| stripe.first_row <= row as u64) - 1] = true;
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
        check_distinct("key", &self.rows.keys.keys()?)?;
        check_distinct("row", &self.rows.ids)?;
        self.groups.iter()?.filter(|label| !label.is_empty()).try_for_each(check_group)?;
        check_distinct("field", self.columns.iter().map(|column| &column.field))?;
        self.columns.iter().try_for_each(|column| column.check(rows))?;
        ensure!(!self.acknowledges || self.lease.is_some(), InvalidInput, "only a put through a batch can acknowledge");
        if self.appends {
            ensure!(!self.columns.is_empty(), InvalidInput, "an append needs a column");
            ensure!(self.rows.len() == rows, InvalidInput, "an append needs keys");
            self.columns.iter().try_for_each(check_can_grow)?;
        }
        self.link.as_ref().map_or(Ok(()), |link| self.check_link(link))
    }

    fn check_link(&self, Link { partition, keys, fields, .. }: &Link) -> Result<()> {
        let (rows, sources) = (self.row_count as usize, keys.len());
        ensure!(self.columns.is_empty() && !self.appends, InvalidInput, "a link has no columns of its own");
        ensure!(!fields.is_empty(), InvalidInput, "a link needs a field");
        ensure!(sources == 1 || sources == rows, InvalidInput, "got {sources} keys to link to for {rows} rows");
        check_name("partition", partition)?;
        check_batch(rows, fields.len())?;
        fields.iter().try_for_each(|field| check_name("field", field))?;
        check_distinct("field", fields)
    }
}

fn check_can_grow(WrittenColumn { field, cells, .. }: &WrittenColumn) -> Result<()> {
    let mut rows = cells.iter().enumerate();
    rows.try_for_each(|(row, cell)| cells.formats()[cell.format].check_sequence(cell.shape, field, row, "appended"))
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
