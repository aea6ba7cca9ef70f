//! One client's connection to a unit.

use std::sync::Arc;

use headrace_net::{Inbox, Outbox};
use headrace_protocol::limits::REQUEST_BYTES_MAX;
use headrace_protocol::messages::Request;
use headrace_protocol::{Error, Result, Ticket};

use super::Unit;
use crate::session::{BACKLOG_BYTES_MAX, queue_reply, unknown_request};

impl Unit {
    /// Serves one client until it goes away, and returns why it did.
    pub async fn serve(self: &Arc<Self>, connection: u64, outbox: Arc<Outbox>) -> Error {
        self.change(|state| state.clients.add(connection, Arc::clone(&outbox)));
        let cause = tokio::select! {
            biased;
            Err(cause) = self.answer_requests(connection, &outbox) => cause,
            cause = outbox.run() => cause,
        };
        // A local client may be copying to or from the arena, so what it holds stays held until it has closed its end.
        if outbox.socket().peer().is_none() {
            outbox.socket().await_hangup().await;
        }
        self.report_abandoned(self.change(|state| {
            state.clients.remove(connection);
            state.store.disconnect(connection)
        }));
        self.meter.note_disconnection(connection);
        cause
    }

    async fn answer_requests(self: &Arc<Self>, connection: u64, outbox: &Outbox) -> Result<()> {
        let mut inbox = Inbox::new(REQUEST_BYTES_MAX);
        loop {
            while let Some((request, Request { body })) = inbox.pop()? {
                let ticket = Ticket { connection, request };
                body.iter().for_each(|body| self.meter.note_request(ticket, body));
                if let Some(reply) = body.map_or_else(|| Some(unknown_request().into()), |it| self.handle(ticket, it)) {
                    self.meter.note_reply(ticket, &reply);
                    queue_reply(outbox, request, &reply);
                }
                if outbox.queued_bytes() > BACKLOG_BYTES_MAX {
                    outbox.flush().await?;
                }
            }
            outbox.flush_now();
            inbox.fill(outbox.socket()).await?;
            tokio::task::consume_budget().await;
        }
    }
}
