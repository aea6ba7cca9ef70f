//! A partition's rows, cells and tags.

mod census;
mod changes;
mod feed;
mod field;
mod filter;
mod groups;
mod holdings;
mod integers;
mod keys;
mod number;
mod packing;
mod paging;
mod reading;
mod record;
mod row;
mod row_map;
mod scanning;
mod staging;
mod table;
mod voided;

pub use census::Census;
pub use changes::{Changes, Part};
pub use feed::{Feed, too_old};
pub use field::Field;
pub use filter::{Filter, Scalar};
pub use groups::Group;
pub use packing::{Packer, Unpacker};
pub use paging::{Pager, Source};
pub use reading::{Picked, describe_rows, list_rows, show_group};
pub use row::Row;
pub use staging::Staging;
pub use table::{LinkedColumn, Moves, Scarce, Shortage, Table};
