//! The client's hold on rows that it has taken or fetched.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use headrace_memory::fork::Uninherited;
use headrace_protocol::messages::{Acknowledge, LeaseId};

use super::client::WireClient;
use crate::link::{Hold, Patience};
use crate::runtime::Call;

/// Keeps taken rows from other consumers. They are offered again if it is dropped. A forked child cannot end it.
pub struct Lease {
    id: LeaseId,
    client: WireClient,
    hold: Uninherited<Mutex<Option<Hold>>>,
    is_acknowledged: Arc<AtomicBool>,
}

impl Lease {
    pub(crate) fn new(id: LeaseId, client: WireClient, hold: Hold) -> Self {
        Self { id, client, hold: Uninherited::new(Mutex::new(Some(hold))), is_acknowledged: Arc::default() }
    }

    /// A change that names it is refused once the rows have been taken back.
    pub fn id(&self) -> LeaseId {
        self.id
    }

    /// The consumer has got the rows. Only from now on does a release count as an attempt that failed.
    pub fn note_delivery(&self) {
        if let Some(hold) = self.hold.get() {
            hold.lock().unwrap().iter_mut().for_each(|hold| hold.has_failed = true);
        }
    }

    /// The controller knows how the lease has ended, also if an earlier attempt got no answer.
    pub fn acknowledge(&self) -> Call<()> {
        if self.hold.get().is_none() || self.is_acknowledged.load(SeqCst) {
            return Call::new(async { Ok(()) });
        }
        let (hold, is_acknowledged, lease) = (self.end(), Arc::clone(&self.is_acknowledged), self.id);
        self.client.call(|client| async move {
            let asking = async {
                let session = client.session().await?;
                session.outwait(Patience::FULL, session.controller.ask(Acknowledge { lease })).await
            };
            asking.await.map_err(|error| error.context("cannot acknowledge the batch"))?;
            is_acknowledged.store(true, SeqCst);
            hold.into_iter().for_each(Hold::forget);
            Ok(())
        })
    }

    pub fn release(&self) {
        drop(self.end());
    }

    fn end(&self) -> Option<Hold> {
        self.hold.get()?.lock().unwrap().take()
    }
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
