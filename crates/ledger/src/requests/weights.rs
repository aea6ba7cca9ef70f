//! Publishing and opening versions of weights.

use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::limits::check_name;
use headrace_protocol::messages::{Newest, OpenVersion, RequestBody};
use headrace_protocol::{Result, Ticket, ensure};

use super::routing::{Routed, done, later, reply};
use crate::ledger::Ledger;
use crate::open_requests::Claim;

impl Ledger {
    pub(super) fn route_weights(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            BeginPart(request) => reply(self.change_model(&request.terms.weights, |model, _, shared| {
                let begun = model.begin(&request.terms, &mut shared.units)?;
                model.begun.insert(ticket);
                shared.open_requests.open(ticket, Claim::Publishing { weights: request.terms.weights.clone() }, None);
                Ok(begun)
            })),
            MakeRoom(request) => done(self.change_model(&request.terms.weights, |model, _, shared| {
                model.keep_only(request.terms.keep.saturating_sub(1).max(1), &shared.units);
                Ok(())
            })),
            LeaveParts(_) => {
                self.weights.models.values_mut().for_each(|model| model.untie_parts(ticket.connection));
                None
            }
            PublishPart(request) => {
                let name = request.terms.weights.clone();
                let published = self.change_model(&name, |model, last_id, shared| {
                    let is_open = shared.open_requests.get(Ticket { request: request.begun, ..ticket }).is_some();
                    ensure!(
                        is_open,
                        Unavailable,
                        "the controller has restarted, or lost its connection to this client"
                    );
                    model.publish(ticket.connection, request, last_id, &mut shared.units)
                });
                self.serve_readers(&name);
                done(published)
            }
            OpenVersion(request) => later(self.open_version(ticket, request)),
            FindNewest(request) => {
                let model = self.weights.models.get(&request.weights);
                reply(Newest { version: model.and_then(|model| model.newest(&self.shared.units)) })
            }
            RemoveWeights(request) => done(self.change_model(&request.weights, |model, _, _| {
                model.remove();
                Ok(())
            })),
            other => return Continue(other),
        })
    }

    fn open_version(&mut self, ticket: Ticket, request: OpenVersion) -> Result<()> {
        let is_clear = request.version.is_none() || request.newer_than.is_none();
        ensure!(is_clear, InvalidInput, "give `version` or `newer_than`, not both");
        check_name("reader", &request.reader)?;
        let (name, timeout_ms) = (request.weights.clone(), request.timeout_ms);
        self.change_model(&name, |model, _, shared| {
            model.note_reader(ticket.connection, &request.reader);
            model.waiting.insert(ticket, request);
            shared.open_requests.open(ticket, Claim::AwaitingVersion { weights: name.clone() }, Some(timeout_ms));
            Ok(())
        })?;
        if !self.serve_reader(&name, ticket) && timeout_ms == 0 {
            self.expire(ticket);
        }
        Ok(())
    }

    pub(crate) fn serve_readers(&mut self, name: &str) {
        let waiting = self.weights.models.get(name).into_iter().flat_map(|model| model.waiting.keys().copied());
        Vec::from_iter(waiting).into_iter().for_each(|ticket| _ = self.serve_reader(name, ticket));
    }

    /// Returns whether its wait is over.
    fn serve_reader(&mut self, name: &str, ticket: Ticket) -> bool {
        let Some(model) = self.weights.models.get_mut(name) else { return false };
        let Some(request) = model.waiting.remove(&ticket) else { return false };
        let Some(opened) = model.open(ticket, &request, &self.shared.units) else {
            model.waiting.insert(ticket, request);
            return false;
        };
        let claim = opened.as_ref().ok().map(|opened| Claim::Version { weights: name.into(), id: opened.id });
        self.shared.open_requests.answer(ticket, opened);
        claim.into_iter().for_each(|claim| self.shared.open_requests.open(ticket, claim, None));
        true
    }
}
