//! A partition's rows, cells and tags.

mod field;
mod filter;
mod number;
mod reading;
mod requests;
mod row;
mod table;
mod voided;

pub use filter::{Filter, Scalar};
pub use reading::{Picked, list_rows, show_group};
pub use row::{Cell, FieldIndex, Group, Row};
pub use table::Table;
