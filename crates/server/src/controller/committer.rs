//! Writes the controller's entries, one sync for all that arrived during the last, and has the journal compacted.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use headrace_journal::{Folder, Journal, RESERVE_BYTES, failure_of};
use headrace_ledger::{Allowance, Recovery};
use headrace_net::random;
use headrace_protocol::{Error, Result, error};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::durable::Durable;
use super::sessions::Sessions;
use super::{Controller, State, new_issuer};
use crate::platform::{Platform, crashed, on_disk};

/// Each start adds one.
const FILES_MAX: u64 = 8;
/// A restatement is shorter than the ledger's footprint by about this factor, unless it has long tags.
const FOOTPRINT_PER_BYTE: u64 = 2;
/// For a successor, and for room.
const LOOK_PERIOD: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// To be called on the runtime that the controller is to run on. If the journal or `check` fails, nothing has changed.
pub fn recover(
    folder: &Folder,
    allowance: Allowance,
    check: impl FnOnce() -> Result<()>,
) -> Result<(Arc<Controller>, Journal)> {
    let (journal, (mut ledger, sessions)) = Journal::open(folder, u64::from_ne_bytes(random()), |entries| {
        let (mut recovery, mut sessions) = (Recovery::new(new_issuer(), allowance), Sessions::default());
        entries.replay(|mut entry| {
            entry.sessions.drain(..).for_each(|session| sessions.replay(session));
            recovery.replay(entry)
        })?;
        check()?;
        let ledger =
            recovery.finish().map_err(|it| it.context(format_args!("the journal in {:?}", folder.controller())));
        Ok((ledger?, sessions))
    })?;
    sessions.awaited().for_each(|session| ledger.suspend(session));
    let durable = Durable::new(journal.deployment(), folder.clone(), sessions);
    Ok((Controller::around(ledger, Some(durable))?, journal))
}

/// Stops writing when dropped.
pub struct Committer {
    controller: Arc<Controller>,
    is_stopping: Arc<AtomicBool>,
}

impl Committer {
    /// `failures` is told if another controller takes over.
    pub fn start(
        platform: &Arc<dyn Platform>,
        controller: &Arc<Controller>,
        folder: Folder,
        journal: Journal,
        failures: UnboundedSender<Error>,
    ) -> Result<Self> {
        let (committer, (obsolete, removals)) =
            (Self { controller: Arc::clone(controller), is_stopping: Arc::default() }, unbounded_channel());
        platform.spawn("headrace-sweeper", Box::pin(sweep(Arc::clone(platform), removals)))?;
        let footprint = controller.change(|state| state.ledger.footprint());
        let compaction = Compaction { bytes: footprint / FOOTPRINT_PER_BYTE, footprint, is_under_way: false };
        let (shared, controller, is_stopping) =
            (Arc::clone(platform), Arc::clone(controller), Arc::clone(&committer.is_stopping));
        let mut writer = Writer { platform: shared, controller, folder, journal, compaction, obsolete, is_stopping };
        let writing = async move {
            // If it panics, nothing would ever be answered again.
            let mut failure = scopeguard::guard(crashed(), |failure| _ = failures.send(failure));
            _ = writer.run().await.map_err(|deposition| *failure = deposition);
        };
        platform.spawn("headrace-journal", Box::pin(writing))?;
        Ok(committer)
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.is_stopping.store(true, SeqCst);
        self.controller.has_news.notify_one();
    }
}

/// To remove a long file can take longer than a call should wait.
async fn sweep(platform: Arc<dyn Platform>, mut removals: UnboundedReceiver<Vec<PathBuf>>) {
    while let Some(paths) = removals.recv().await {
        let remove = |path: &PathBuf| match platform.files().remove(path) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(failure_of("remove", path)(cause)),
            _ => Ok(()),
        };
        if let Err(failure) = on_disk(&*platform, || paths.iter().try_for_each(remove)).await {
            tracing::warn!("{failure}");
        }
    }
}

struct Compaction {
    /// Of the journal and of the ledger, when the last one ended.
    bytes: u64,
    footprint: u64,
    is_under_way: bool,
}

impl Compaction {
    /// About how long a restatement would be.
    fn estimate(&self, footprint: u64) -> u64 {
        match footprint.checked_sub(self.footprint) {
            Some(growth) => self.bytes + growth / FOOTPRINT_PER_BYTE,
            None => (u128::from(self.bytes) * u128::from(footprint) / u128::from(self.footprint)) as u64,
        }
    }
}

struct Writer {
    platform: Arc<dyn Platform>,
    controller: Arc<Controller>,
    folder: Folder,
    journal: Journal,
    compaction: Compaction,
    obsolete: UnboundedSender<Vec<PathBuf>>,
    is_stopping: Arc<AtomicBool>,
}

impl Writer {
    async fn run(&mut self) -> Result<()> {
        let mut footprint = self.compaction.footprint;
        let mut next_look = Instant::now() + LOOK_PERIOD;
        while !self.is_stopping.load(SeqCst) {
            let restates = !self.compaction.is_under_way && self.wants_compaction(footprint);
            let shortage = self.journal.shortage().map(ToString::to_string);
            let (entry, is_restating);
            (entry, is_restating, footprint) = self.controller.change(|State { ledger, durable, .. }| {
                let durable = durable.as_mut().expect("only a controller with a data folder has a journal");
                if restates {
                    durable.restate(ledger);
                }
                // The reserve is for takes and clears.
                let has_room = shortage.is_none() || footprint <= RESERVE_BYTES / 2;
                durable.room.start_afresh(shortage, self.journal.reserve_bytes(), ledger);
                let restated_bytes = if has_room { self.platform.scale().restated_bytes } else { 0 };
                (durable.begin_commit(ledger, restated_bytes), ledger.is_restating(), ledger.footprint())
            });
            if restates {
                self.journal.begin_restatement();
                self.compaction.is_under_way = true;
            }
            if let Some(entry) = &entry {
                self.persevere(|journal| journal.append(entry)).await?;
                self.end_commit();
            }
            if self.controller.change(|state| state.durable.as_mut().is_some_and(Durable::begin_look)) {
                self.persevere(Journal::check_is_newest).await?;
                self.end_commit();
            }
            if self.compaction.is_under_way && !is_restating {
                self.journal.end_restatement();
                self.compaction = Compaction { bytes: self.journal.bytes(), footprint, is_under_way: false };
            }
            if entry.is_none() {
                _ = tokio::time::timeout_at(next_look, self.controller.has_news.notified()).await;
            }
            if Instant::now() >= next_look {
                self.look_around().await?;
                next_look = Instant::now() + LOOK_PERIOD;
            }
            let obsolete = self.journal.take_obsolete();
            if !obsolete.is_empty() {
                _ = self.obsolete.send(obsolete);
            }
        }
        // Clients that have just left should not be waited for at the next start.
        let last = self.controller.change(|state| state.durable.as_mut()?.begin_commit(&mut state.ledger, 0));
        last.map_or(Ok(()), |entry| self.journal.append(&entry))
    }

    fn end_commit(&self) {
        self.controller.change(|State { clients, members, durable, .. }| {
            durable.iter_mut().for_each(|durable| durable.end_commit(clients, members));
        });
    }

    /// Nobody waits for it, so it fails only if there is a successor.
    async fn look_around(&mut self) -> Result<()> {
        let look = || (self.journal.look_around(), self.folder.files.free_bytes(&self.folder.path).ok());
        let (looked, free_bytes) = on_disk(&*self.platform, look).await;
        self.controller.change(|state| state.durable.iter_mut().for_each(|it| it.room.free_bytes = free_bytes));
        looked.or_else(|failure| if self.journal.is_deposed() { Err(failure) } else { Ok(()) })
    }

    /// Keeps trying, until the server stops. Even then it tries once, since an entry may have a client's leave.
    async fn persevere(&mut self, step: impl Fn(&mut Journal) -> Result<()> + Sync) -> Result<()> {
        for attempt in (0u64..).take_while(|&attempt| attempt == 0 || !self.is_stopping.load(SeqCst)) {
            match on_disk(&*self.platform, || step(&mut self.journal)).await {
                Ok(()) => {
                    if attempt > 0 {
                        tracing::warn!("the journal can be written again");
                    }
                    return Ok(());
                }
                Err(deposition) if self.journal.is_deposed() => return Err(deposition),
                Err(failure) => {
                    (attempt == 0).then(|| tracing::error!("{failure}; nothing is confirmed until that is mended"));
                    self.controller
                        .change(|state| state.durable.iter_mut().for_each(|it| it.failure = Some(failure.clone())));
                    tokio::time::sleep(PAUSE_AFTER_FAILURE * attempt.min(5) as u32).await;
                }
            }
        }
        Err(error!(Unavailable, "the server has stopped"))
    }

    /// Once the journal is twice as long as it need be, which costs each byte at most one more.
    fn wants_compaction(&self, footprint: u64) -> bool {
        let (bytes, estimate) = (self.journal.bytes(), self.compaction.estimate(footprint));
        let is_long = bytes > (2 * estimate).max(self.platform.scale().compacted_bytes_min);
        let fits = || {
            estimate < RESERVE_BYTES / 8
                || self.folder.files.free_bytes(&self.folder.path).is_ok_and(|it| it > 2 * estimate)
        };
        (is_long || self.journal.file_count() > FILES_MAX) && fits()
    }
}
