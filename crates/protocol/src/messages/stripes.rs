//! Where the cells of a put lie.

use super::{Crowded, Publish, Stage, WrittenColumn};
use crate::{Result, ensure};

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

impl Striped for Stage {
    fn columns(&self) -> &[WrittenColumn] {
        &self.chunk.columns
    }

    fn set_stripes(&mut self, stripes: Vec<Stripe>) {
        self.stripes = stripes;
    }

    fn crowded(&self) -> Option<Crowded> {
        None
    }
}

impl Publish {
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
        super::controller::check_distinct("allocation", stripes.iter().map(|stripe| (stripe.unit, stripe.allocation)))
    }
}
