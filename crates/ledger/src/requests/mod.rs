//! Carries out requests, in a file for each topic of the protocol.

mod checkpoint;
mod draining;
mod hosted;
mod leasing;
mod limiting;
mod linking;
mod rewinding;
mod routing;
mod rows;
mod sampling;
mod statistics;
mod streaming;
mod weights;
mod writing;

use headrace_protocol::messages::{Reply, RequestBody};
use headrace_protocol::{Ticket, error};

use self::routing::{Routed, reply};
use crate::Ledger;

impl Ledger {
    /// `None` if the reply, if there is to be one, comes out of [`drain_replies`](Self::drain_replies).
    pub fn handle(&mut self, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        if let Err(reused) = self.shared.open_requests.check_unused(ticket) {
            return reply(reused);
        }
        let refusal = || reply(error!(InvalidInput, "a controller does not take that request"));
        self.route(ticket, request).break_value().unwrap_or_else(refusal)
    }

    fn route(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        let request = self.route_writing(ticket, request)?;
        let request = self.route_limiting(ticket, request)?;
        let request = self.route_linking(request)?;
        let request = self.route_leasing(ticket, request)?;
        let request = self.route_streaming(ticket, request)?;
        let request = self.route_rows(ticket, request)?;
        let request = self.route_sampling(ticket, request)?;
        let request = self.route_checkpoint(ticket, request)?;
        let request = self.route_weights(ticket, request)?;
        let request = self.route_draining(ticket, request)?;
        self.route_statistics(request)
    }
}
