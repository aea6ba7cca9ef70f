//! Connections to the controller and to the storage units.

mod backlog;
mod connection;
mod outage;
mod reattaching;
mod reopening;
mod retry;
mod session;
mod unit;

pub use connection::Hold;
pub use outage::{Attempts, Patience};
pub use reattaching::has_restarted;
pub use reopening::Reopening;
pub use session::{LastRetrier, Session};
pub use unit::{Placed, Reservation, Unit, UnitStatus, whole_millis};
