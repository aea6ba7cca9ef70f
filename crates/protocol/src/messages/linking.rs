//! Between a client and the controller: cells that share the values of others.

use std::collections::BTreeMap;

use super::Rows;
use crate::Blobs;

macro_rules! linking_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            ListFields = 37 => FieldLists, Passing;
            ClearUntethered = 38 => RowList, Change;
        } replies { FieldLists = 35 } }
    };
}

/// Has the values that tethered cells are linked to.
pub const PUBLIC_PARTITION: &str = "__public__";

messages! {
    /// Where the cells of a [`Publish`](super::Publish) come from, if it brings none.
    Link {
        partition: String = 1 (string),
        /// One for all rows, or one for each.
        keys: Blobs = 2 (message, required),
        fields: Vec<String> = 3 (string, repeated),
        /// As in TransferQueue: the cells remember their public key. That cannot be written or cleared while any does, and
        /// they can be replaced only by another such link.
        is_tethered: bool = 4 (bool),
    }

    ListFields {
        partition: String = 1 (string),
        rows: Rows = 2 (message, required),
    }

    /// Those of one row, sorted.
    FieldList {
        exists: bool = 1 (bool),
        ready: Vec<String> = 2 (string, repeated),
        unfinished: Vec<String> = 3 (string, repeated),
        /// With the public key of each.
        tethered: BTreeMap<String, String> = 4 (btree_map = "string, string"),
    }

    FieldLists {
        rows: Vec<FieldList> = 1 (message, repeated),
    }

    /// Removes the public rows to which no cell is tethered, if one has been since they were written or they are named.
    ClearUntethered {
        stale: Rows = 1 (message, required),
    }
}
