//! Between a client and the controller: reading and removing rows.

use super::{Fields, LeaseId, LocatedColumn, Rows};
use crate::Blobs;

macro_rules! rows_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Resolve = 13 => Resolved, Passing;
            List = 14 => Listing, Passing;
            Clear = 15 => Done, Change;
            Drop = 16 => Done, Change;
            Count = 36 => Counted, Passing;
            ListMore = 39 => Listing, Passing;
            AwaitCleared = 50 => Done, Passing;
        } replies { Resolved = 12, Listing = 13, RowList = 16, Counted = 34 } }
    };
}

messages! {
    /// Asks where cells are.
    Resolve {
        partition: String = 1 (string),
        rows: Rows = 2 (message, required),
        /// If absent, the fields that all of the rows have, sorted.
        fields: Option<Fields> = 3 (message, optional),
        /// Leave out a named field that some row lacks, instead of failing.
        lenient: bool = 4 (bool),
        /// Keeps the cells from being freed until the request is released.
        keeps_cells: bool = 5 (bool),
        /// Cells that are still growing count too.
        with_unfinished: bool = 6 (bool),
    }


    Resolved {
        columns: Vec<LocatedColumn> = 1 (message, repeated),
        /// Named fields that were left out although some of the rows have them.
        partial_fields: Vec<String> = 2 (string, repeated),
        /// Whether the rows have any field in common, named or not.
        share_a_field: bool = 3 (bool),
    }

    /// Asks for keys and tags as they are now. If they take several pages, it is open until the last, or its release.
    List {
        /// If absent, every partition.
        partition: Option<String> = 1 (string, optional),
        /// As in a [`Take`](super::Take).
        filter: Vec<u8> = 2 (bytes = "vec"),
    }

    /// Asks for the next page.
    ListMore {
        /// The request that began the list.
        list: u64 = 1 (uint64),
        /// How many have arrived.
        pages: u64 = 2 (uint64),
    }

    /// The rows that have keys, oldest first.
    ListedPartition {
        name: String = 1 (string),
        keys: Blobs = 2 (message, required),
        tags: Blobs = 3 (message, required),
    }

    Listing {
        /// The first may go on from the last of the page before.
        partitions: Vec<ListedPartition> = 1 (message, repeated),
        has_more: bool = 2 (bool),
    }

    /// Removes the rows that meet all of the given conditions. Unknown rows and groups are ignored.
    Clear {
        partition: String = 1 (string),
        rows: Option<Rows> = 2 (message, optional),
        /// As in a [`Take`](super::Take).
        filter: Vec<u8> = 3 (bytes = "vec"),
        groups: Option<Blobs> = 4 (message, optional),
        /// As in a [`Publish`](super::Publish).
        lease: Option<LeaseId> = 5 (message, optional),
        /// Removes only these cells of the rows.
        fields: Option<Fields> = 6 (message, optional),
    }

    /// Waits until the rows that a [`Clear`] has found by its filter are freed. No request finds them meanwhile, but
    /// statistics still count them, and followers have not heard of them all.
    AwaitCleared {
        partition: String = 1 (string),
    }

    /// Asks how many rows pass a filter, as in a [`Take`](super::Take), and have all of the fields.
    Count {
        partition: String = 1 (string),
        filter: Vec<u8> = 2 (bytes = "vec"),
        fields: Vec<String> = 3 (string, repeated),
    }

    Counted {
        rows: u64 = 1 (uint64),
    }

    /// Removes a partition with all that is known about it.
    Drop {
        partition: String = 1 (string),
    }
}

impl Clear {
    pub fn searches_partition(&self) -> bool {
        self.rows.is_none() && self.groups.is_none()
    }
}
