//! One client's connection to the controller: all of its reading, decoding, encoding and writing.

use std::sync::Arc;

use headrace_net::{Inbox, Outbox, Waiter, eagerly};
use headrace_protocol::limits::REQUEST_BYTES_MAX;
use headrace_protocol::messages::Request;
use headrace_protocol::{Error, Result, Ticket};

use super::Controller;
use super::clients::Client;
use super::intake::Batch;
use crate::platform::Platform;
use crate::session::{BACKLOG_BYTES_MAX, queue_reply};

/// The replies to a batch are all in memory at once, and other clients wait while it is decided.
const BATCH_REQUESTS_MAX: usize = 32;

impl Controller {
    /// Serves one client until it goes away, and returns why it did.
    pub async fn serve(&self, connection: u64, outbox: Arc<Outbox>, platform: &dyn Platform) -> Error {
        let client = Client::new(outbox);
        self.change(|state| state.clients.add(connection, Arc::clone(&client)));
        let Err(cause) = self.answer_requests(connection, &client, platform).await;
        self.disconnect(connection, &cause);
        self.meter.note_disconnection(connection);
        cause
    }

    async fn answer_requests(
        &self,
        connection: u64,
        client: &Client,
        platform: &dyn Platform,
    ) -> Result<std::convert::Infallible> {
        let (mut inbox, outbox) = (Inbox::new(REQUEST_BYTES_MAX), &*client.outbox);
        loop {
            let mut batch = Batch { connection, requests: Vec::new() };
            let has_more = self.fill_batch(&mut batch, &mut inbox);
            let replies = if batch.requests.is_empty() { Vec::new() } else { self.decide(batch, platform).await? };
            for (request, reply) in client.take_late_replies().into_iter().chain(replies) {
                self.meter.note_reply(Ticket { connection, request }, &reply);
                queue_reply(outbox, request, &reply);
            }
            if outbox.queued_bytes() > BACKLOG_BYTES_MAX {
                outbox.flush().await?;
            }
            if !has_more? {
                outbox.flush_now();
                tokio::select! {
                    biased;
                    filled = eagerly(Waiter::Server, inbox.fill(outbox.socket())) => filled?,
                    () = client.has_late_replies.notified() => {}
                    cause = outbox.run() => return Err(cause),
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Returns whether more may have arrived than the batch takes.
    fn fill_batch(&self, Batch { connection, requests }: &mut Batch, inbox: &mut Inbox) -> Result<bool> {
        while requests.len() < BATCH_REQUESTS_MAX {
            let Some((id, request)) = inbox.pop::<Request>()? else { return Ok(false) };
            let ticket = Ticket { connection: *connection, request: id };
            request.body.iter().for_each(|body| self.meter.note_request(ticket, body));
            requests.push((id, request));
        }
        Ok(true)
    }
}
