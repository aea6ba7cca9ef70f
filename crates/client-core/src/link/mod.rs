//! Connections to the controller and to the storage units.

mod connection;
mod reopening;
mod retry;
mod session;
mod unit;

pub use connection::Hold;
pub use reopening::Reopening;
pub use session::{LastRetrier, Session};
pub use unit::{Placed, Reservation, Unit, UnitStatus, whole_millis};
