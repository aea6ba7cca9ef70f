//! What a put does about a full store. One that adds no rows goes first, since rows may be cleared only after it.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use headrace_protocol::messages::{Crowded, Crowding, Publish};
use headrace_protocol::{Error, ErrorKind};

use crate::link::{Hold, Session};

pub struct Standing<'a> {
    /// `None` for the rows of a checkpoint, which wait for nothing.
    put: Option<&'a Publish>,
    /// As the controller has last seen it.
    crowding: Mutex<Option<Crowding>>,
    precedence: tokio::sync::Mutex<Vec<Hold>>,
}

impl<'a> Standing<'a> {
    pub fn of(put: Option<&'a Publish>) -> Self {
        Self { put, crowding: Mutex::default(), precedence: Default::default() }
    }

    pub fn goes_first(&self) -> bool {
        self.crowding.lock().unwrap().as_ref().is_some_and(|crowding| !crowding.adds_rows)
    }

    /// Tells the controller, which can then tell a take that will never be served.
    pub async fn note_no_room(&self, session: &Session, time_left: Duration) {
        let Some(put @ Publish { partition, row_count, rows, .. }) = self.put else { return };
        let crowded = Crowded {
            partition: partition.clone(),
            row_count: *row_count,
            bytes: put.total_bytes(),
            rows: rows.clone(),
        };
        // If a server is gone, the put's next step finds that out.
        let crowding = session.controller.ask(crowded).await.ok();
        *self.crowding.lock().unwrap() = crowding;
        let mut precedence = self.precedence.lock().await;
        if !self.goes_first() {
            // Its rows may have been cleared meanwhile, and it would then be holding itself back.
            precedence.clear();
        } else if precedence.is_empty() && !time_left.is_zero() {
            let units = session.recent_units().await.unwrap_or_default();
            let units = units.iter().filter(|unit| !unit.is_suspect());
            precedence.extend(join_all(units.map(|unit| unit.insist(time_left))).await.into_iter().flatten());
        }
    }

    pub fn explain(&self, failure: Error) -> Error {
        let crowding = self.crowding.lock().unwrap().take();
        match crowding.filter(|_| failure.kind() == ErrorKind::StoreFull) {
            Some(Crowding { adds_rows, is_deadlocked: true, .. }) => failure.remark(format_args!(
                "{}, which is a deadlock if rows are cleared only after that: keep producers from filling the store with \
                 `set_limit`",
                if adds_rows { "a write to existing rows goes first, and finds no room either" } else { "this is a write to existing rows" }
            )),
            Some(Crowding { sparing_task: Some(task), .. }) => failure.remark(format_args!(
                "finished rows are kept for the marks of task {task:?}, so mark more often, or keep fewer"
            )),
            _ => failure,
        }
    }
}
