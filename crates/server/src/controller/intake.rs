//! How requests get from the threads that read them to the ledger.
//!
//! Those that find it idle are decided on the spot, which saves two thread switches. The others queue, and the ledger's
//! own thread decides all that have gathered. So the busier it is, the more that thread does nothing else.

use std::sync::{Arc, Mutex};

use headrace_protocol::messages::{Done, Reply, Request, RequestBody};
use headrace_protocol::{Result, Ticket};
use tokio::sync::{Notify, oneshot};

use super::clients::Replies;
use super::{Controller, State};
use crate::platform::{Platform, crashed};
use crate::session::unknown_request;

/// What one client has sent. Each request has its id.
#[derive(Default)]
pub struct Batch {
    pub connection: u64,
    pub requests: Vec<(u64, Request)>,
}

#[derive(Default)]
pub struct Intake {
    queue: Mutex<Vec<(Batch, oneshot::Sender<Replies>)>>,
    has_batches: Notify,
}

impl Controller {
    /// Returns the replies that need not wait. A connection's next batch, and its end, have to wait for this.
    pub async fn decide(&self, batch: Batch, platform: &dyn Platform) -> Result<Replies> {
        if !platform.feigns_contention()
            && self.intake.queue.lock().unwrap().is_empty()
            && let Some(mut state) = self.lock_if_idle()
        {
            let replies = self.decide_batch(&mut state, batch);
            state.send_orders();
            return Ok(replies);
        }
        let (sender, replies) = oneshot::channel();
        self.intake.queue.lock().unwrap().push((batch, sender));
        self.intake.has_batches.notify_one();
        replies.await.map_err(|_| crashed())
    }

    /// Decides the batches that have queued, on the ledger's thread.
    pub async fn keep_deciding(self: Arc<Self>, platform: Arc<dyn Platform>) {
        loop {
            self.intake.has_batches.notified().await;
            if let Some(lag) = platform.lag() {
                tokio::time::sleep(lag).await;
            }
            let (decided, has_work) = {
                let mut state = self.lock();
                let queued = std::mem::take(&mut *self.intake.queue.lock().unwrap());
                let decide = |(batch, sender)| (self.decide_batch(&mut state, batch), sender);
                let decided = Vec::from_iter(queued.into_iter().map(decide));
                state.send_orders();
                (decided, state.ledger.has_work())
            };
            // All at once, so that each thread is woken once.
            decided.into_iter().for_each(|(replies, sender)| _ = sender.send(replies));
            // The steps of long work, and the clock, have their turns on this thread too.
            if has_work { tokio::task::yield_now().await } else { tokio::task::consume_budget().await }
        }
    }

    fn decide_batch(&self, state: &mut State, Batch { connection, requests }: Batch) -> Replies {
        let decide = |(request, Request { body })| {
            let reply: Reply = match body {
                // Here, and not where it was read, so that a ledger which is stuck falls silent.
                Some(RequestBody::Ping(_)) => Done {}.into(),
                Some(body) => self.apply(state, |state| self.handle(state, Ticket { connection, request }, body))?,
                None => unknown_request().into(),
            };
            Some((request, reply))
        };
        requests.into_iter().filter_map(decide).collect()
    }
}
