//! The link between a unit and its controller: reports go up it and orders come down.
//!
//! While it is broken, the unit's cells count as lost. The unit keeps them and tries to come back, so a pause or a
//! network partition costs nothing once it is over. With a data folder they are awaited instead, and may go to an heir.

mod carrier;
mod controller_end;
mod unit_end;

pub use controller_end::serve;
pub use unit_end::{Joining, Link, is_forgotten, join_in_process};
