//! Python's values, from and to what goes on the wire.

mod decode;
mod encode;
mod loans;
mod memory;
mod pickler;
mod rows;
mod tag_decoding;
mod tag_encoding;
mod tensors;

pub use decode::Column;
pub use encode::{Columns, SHARED_BYTES_MIN};
pub use loans::{Loans, Outstanding, lend_all_for_writing, lend_for_writing, release_returned};
pub use memory::Memory;
pub use pickler::install_pickler;
pub use rows::{Rows, Tags, given_tags, present_group, present_rows, present_written};
pub use tag_decoding::{add_tags_by_key, decode_tags, read_tags};
pub use tag_encoding::{encode_filter, encode_tags};
pub use tensors::names as names_in_torch;
