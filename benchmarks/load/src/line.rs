//! A connection on which requests go in volleys.

use headrace_net::{Inbox, Outbox, Socket};
use headrace_protocol::Result;
use headrace_protocol::limits::{REPLY_BYTES_MAX, REQUEST_BYTES_MAX};
use headrace_protocol::messages::{Heard, Identify, Query, Reply, Request, RequestBody};

pub struct Line {
    outbox: Outbox,
    inbox: Inbox,
    last_id: u64,
    /// Over TCP: the changes whose replies the controller still keeps.
    kept: Option<Vec<u64>>,
}

impl Line {
    pub fn to_unit(socket: Socket) -> Self {
        let (outbox, inbox) = (Outbox::new(socket, REQUEST_BYTES_MAX), Inbox::new(REPLY_BYTES_MAX));
        Self { outbox, inbox, last_id: 0, kept: None }
    }

    /// As a client does, it has the controller keep its replies over TCP.
    pub async fn to_controller(socket: Socket) -> Result<Self> {
        let mut line = Self::to_unit(socket);
        if line.outbox.socket().peer().is_some() {
            line.ask([Identify { name: u64::from_ne_bytes(headrace_net::random()), replaces: None }]).await?;
            line.kept = Some(Vec::new());
        }
        Ok(line)
    }

    /// Sends all of them at once. The answers are in the order of their arrival.
    pub async fn ask<Q: Query>(&mut self, queries: impl IntoIterator<Item = Q>) -> Result<Vec<Q::Answer>> {
        let first_id = self.last_id;
        for request in queries.into_iter().map(Into::<Request>::into) {
            self.last_id += 1;
            if let Some(kept) = self.kept.as_mut().filter(|_| request.body.as_ref().is_some_and(RequestBody::is_change))
            {
                if kept.first().is_some_and(|&id| id <= first_id) {
                    self.outbox.queue(0, &Request::from(Heard { requests: std::mem::take(kept) }))?;
                }
                kept.push(self.last_id);
            }
            self.outbox.queue(self.last_id, &request)?;
        }
        self.outbox.flush().await?;
        let mut answers = Vec::new();
        while answers.len() < (self.last_id - first_id) as usize {
            match self.inbox.pop::<Reply>()? {
                // A sign of life.
                Some((0, _)) => {}
                Some((_, reply)) => answers.push(reply.into_result()?),
                None => self.inbox.fill(self.outbox.socket()).await?,
            }
        }
        Ok(answers)
    }
}
