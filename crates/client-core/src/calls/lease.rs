//! The client's hold on rows that it has taken or fetched.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use headrace_memory::fork::Uninherited;
use headrace_protocol::messages::{Acknowledge, LeaseId, Query, Release, Renew, Rows};
use headrace_protocol::{Result, RowId, ensure};

use self::Acknowledgement::{Accepted, Lacking, Unanswered};
use super::client::WireClient;
use crate::link::{Hold, Patience, whole_millis};
use crate::runtime::Call;

/// Keeps taken rows from other consumers. They are offered again if it is dropped. A forked child cannot end it.
pub struct Lease {
    id: LeaseId,
    rows: Rows,
    client: WireClient,
    held: Uninherited<Mutex<Held>>,
    acknowledgement: Arc<Mutex<Acknowledgement>>,
}

/// Of the whole batch.
#[derive(Clone, Copy, Default, PartialEq)]
enum Acknowledgement {
    /// None has been made, or the last was refused.
    #[default]
    Lacking,
    Unanswered,
    Accepted,
}

struct Held {
    hold: Option<Hold>,
    /// No release is answered, so an acknowledgement of the rest does not count on theirs having arrived.
    released: BTreeSet<RowId>,
}

impl Lease {
    pub(crate) fn new(id: LeaseId, rows: Rows, client: WireClient, hold: Hold) -> Self {
        let held = Uninherited::new(Mutex::new(Held { hold: Some(hold), released: BTreeSet::new() }));
        Self { id, rows, client, held, acknowledgement: Arc::default() }
    }

    /// A change that names it is refused once the rows have been taken back.
    pub fn id(&self) -> LeaseId {
        self.id
    }

    /// The rows at these positions, or else all.
    pub fn rows_at(&self, positions: Option<&[usize]>) -> Result<Rows> {
        let Some(positions) = positions else { return Ok(self.rows.clone()) };
        let (count, mut seen) = (self.rows.ids.len(), BTreeSet::new());
        for &position in positions {
            ensure!(position < count, InvalidInput, "there is no row {position} in a batch of {count}");
            ensure!(seen.insert(position), InvalidInput, "row {position} is repeated");
        }
        Ok(self.with_ids(positions.iter().map(|&position| self.rows.ids[position])))
    }

    /// The consumer has got the rows. Only from now on does a release count as an attempt that failed.
    pub fn note_delivery(&self) {
        self.change(|held| held.hold.iter_mut().for_each(|hold| hold.has_failed = true));
    }

    /// For all rows that it still holds. During an outage it waits as a take with that `timeout` does.
    ///
    /// The work is done, so this takes effect even if the call is dropped or gives up. Another attempt is told how the
    /// lease has ended.
    pub fn acknowledge(&self, timeout: Duration) -> Call<()> {
        let ending = self.change(|held| {
            let rest = self.rows.ids.iter().copied().filter(|row| !held.released.contains(row));
            (held.hold.take(), (!held.released.is_empty()).then(|| self.with_ids(rest)))
        });
        let Some((mut hold, rows)) = ending.filter(|_| advance(&self.acknowledgement, Unanswered)) else {
            return nothing();
        };
        let acknowledgement = Arc::clone(&self.acknowledgement);
        hold.iter_mut().for_each(|hold| hold.is_done = true);
        let patience = Patience::for_news(whole_millis(timeout));
        self.ask("acknowledge", Acknowledge { lease: self.id, rows }, patience, move |is_accepted| {
            advance(&acknowledgement, if is_accepted { Accepted } else { Lacking });
            hold.into_iter().for_each(|mut hold| if is_accepted { hold.forget() } else { hold.is_done = false });
        })
    }

    /// Whether the last call to [`acknowledge`](Self::acknowledge) has yet to hear how the lease has ended.
    pub fn is_unanswered(&self) -> bool {
        self.held.get().is_some() && *self.acknowledgement.lock().unwrap() == Unanswered
    }

    pub fn acknowledge_rows(&self, positions: &[usize]) -> Result<Call<()>> {
        let request = Acknowledge { lease: self.id, rows: Some(self.rows_at(Some(positions))?) };
        let has_effect = self.held.get().is_some() && !positions.is_empty();
        Ok(if has_effect { self.ask("acknowledge", request, Patience::FULL, drop) } else { nothing() })
    }

    pub fn renew(&self) -> Call<()> {
        self.ask("renew", Renew { lease: self.id }, Patience::FULL, drop)
    }

    /// It can have failed only if it was delivered.
    pub fn release(&self, has_failed: bool) {
        self.change(|held| held.hold.take()).flatten().into_iter().for_each(|mut hold| hold.has_failed &= has_failed);
    }

    pub fn release_rows(&self, positions: &[usize], has_failed: bool) -> Result<()> {
        let rows = self.rows_at(Some(positions))?.ids;
        self.change(|held| {
            if let Some(hold) = held.hold.as_ref().filter(|_| !rows.is_empty()) {
                held.released.extend(&rows);
                hold.connection.tell(Release { has_failed, ..hold.release_of(rows) });
            }
        });
        Ok(())
    }

    /// `None` in a forked child.
    fn change<T>(&self, change: impl FnOnce(&mut Held) -> T) -> Option<T> {
        Some(change(&mut self.held.get()?.lock().unwrap()))
    }

    fn with_ids(&self, ids: impl Iterator<Item = RowId>) -> Rows {
        Rows { ids: ids.collect(), issuers: self.rows.issuers.clone(), ..Rows::default() }
    }

    /// `on_answer` is told whether it has succeeded, unless the call is cancelled or gives up on an outage.
    fn ask<Q: Query<Answer: Send> + Send + 'static>(
        &self,
        verb: &'static str,
        request: Q,
        patience: Patience,
        on_answer: impl FnOnce(bool) + Send + 'static,
    ) -> Call<()> {
        self.client.call(|client| async move {
            let asking = async {
                let session = client.session_within(patience).await?;
                let answer = session.controller.ask(request).inspect(|answer| on_answer(answer.is_ok()));
                session.outwait(patience, answer).await
            };
            asking.await.map(drop).map_err(|error| error.context(format_args!("cannot {verb} the batch")))
        })
    }
}

/// Returns false if it had been accepted, which is final.
fn advance(acknowledgement: &Mutex<Acknowledgement>, next: Acknowledgement) -> bool {
    let state = &mut *acknowledgement.lock().unwrap();
    (*state != Accepted).then(|| *state = next).is_some()
}

fn nothing() -> Call<()> {
    Call::new(async { Ok(()) })
}

/// Rows that count as consumed already. They are offered again if this is dropped unconfirmed.
pub struct Fetched(Uninherited<Option<Hold>>);

impl Fetched {
    pub(super) fn new(hold: Hold) -> Self {
        Self(Uninherited::new(Some(hold)))
    }

    /// The caller has got the rows.
    pub fn confirm(mut self) {
        if let Some(mut hold) = self.0.get_mut().and_then(Option::take) {
            hold.has_failed = true;
            hold.release_later();
        }
    }
}
