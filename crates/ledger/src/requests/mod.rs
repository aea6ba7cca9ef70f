//! Carries out requests, in a file for each topic of the protocol.

mod checkpoint;
mod draining;
mod grouping;
mod hosted;
mod leasing;
mod limiting;
mod linking;
mod listing;
mod overtaking;
mod rewinding;
mod routing;
mod rows;
mod sampling;
mod sifting;
mod statistics;
mod streaming;
mod weights;
mod writing;

use headrace_protocol::messages::{Reply, RequestBody};
use headrace_protocol::{Ticket, error};

use self::routing::{Routed, reply};
use crate::Ledger;
use crate::open_requests::Claim;

impl Ledger {
    /// `None` if the reply, if there is to be one, comes out of [`drain_replies`](Self::drain_replies).
    pub fn handle(&mut self, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        if let Err(reused) = self.shared.open_requests.check_unused(ticket) {
            return reply(reused);
        }
        if self.has_work()
            && let Some(partition) = self.clear_the_way(ticket, &request)
        {
            self.shared.open_requests.open(ticket, Claim::Postponed(request.into()), None);
            self.shared.agenda.hold_up(&partition, Some(ticket));
            return None;
        }
        let refusal = || reply(error!(InvalidInput, "a controller does not take that request"));
        self.route(ticket, request).break_value().unwrap_or_else(refusal)
    }

    /// For a change whose reply cannot come later. It takes no steps, however long that keeps others waiting.
    pub fn handle_at_once(&mut self, ticket: Ticket, change: RequestBody) -> Option<Reply> {
        let step_reads = std::mem::replace(&mut self.shared.agenda.step_reads, usize::MAX);
        let reply = self.handle(ticket, change);
        self.shared.agenda.step_reads = step_reads;
        reply
    }

    /// If so, [`step`](Self::step) has to be called, once the requests that have arrived are served.
    pub fn has_work(&self) -> bool {
        !self.shared.agenda.is_empty()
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
