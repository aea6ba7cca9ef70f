//! Saves and loads checkpoints through the client, so that servers need no shared file system and write no files.

mod draft;
pub mod file;
mod scanning;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use headrace_net::{random, simulated};
use headrace_protocol::messages::{BeginLoad, Chunk, Commit, Cut, LeaseId, Page, SavedState, Stage, TurnPage};
use headrace_protocol::{Error, ErrorKind, Result, error};
use tokio::time::Instant;

use self::file::{Contents, Reader, Writer};
pub use self::scanning::SavedRows;
use crate::calls::WireClient;
use crate::link::{Hold, Patience, Session};
use crate::runtime::{Call, run_here};
use crate::transfer::{Reading, gather, store};

const PAUSE_MAX: Duration = Duration::from_secs(5);

/// Runs file I/O on a thread of its own, and hands `file` back.
async fn on_disk<F: Send + 'static, T: Send + 'static>(
    mut file: F,
    work: impl FnOnce(&mut F) -> Result<T> + Send + 'static,
) -> Result<(F, T)> {
    let work = move || work(&mut file).map(|result| (file, result));
    if simulated::is_active() {
        return work();
    }
    crate::runtime::on_thread(work).await.map_err(|_| error!(Unavailable, "file I/O failed on an internal error"))?
}

impl WireClient {
    /// Without cells, the checkpoint holds only keys, tags and what tasks have had. The `finished` batches are saved as
    /// acknowledged.
    pub fn save_checkpoint(&self, path: PathBuf, with_cells: bool, finished: Vec<LeaseId>) -> Call<()> {
        self.call(|client| async move {
            let (session, place) = (client.session().await?, format!("cannot save checkpoint {path:?}"));
            let request = Cut { with_cells, finished };
            until_undisturbed(&session, || save(&session, path.clone(), request.clone()))
                .await
                .map_err(|error| error.context(place))
        })
    }

    pub(crate) fn load_checkpoint(&self, path: PathBuf) -> Call<()> {
        self.call(|client| async move {
            let (session, place) =
                (client.awaited_session(Patience::FULL).await?, format!("cannot load checkpoint {path:?}"));
            until_undisturbed(&session, || load(Arc::clone(&session), path.clone()))
                .await
                .map_err(|error| error.context(place))
        })
    }

    pub fn begin_load(&self) -> Call<Load> {
        self.call(|client| async move { Load::open(client.awaited_session(Patience::FULL).await?).await })
    }
}

/// A cut and a staging end with a restart, and their requests cannot be repeated. So all starts over after an outage.
async fn until_undisturbed<F: Future<Output = Result<()>>>(session: &Session, attempt: impl Fn() -> F) -> Result<()> {
    let mut attempts = session.attempts(Patience::FULL);
    loop {
        let (outages, started) = (session.controller.outages(), Instant::now());
        match session.outwait(Patience::FULL, attempt()).await {
            Err(failure) if session.controller.outages() != outages && failure.kind() != ErrorKind::Unavailable => {
                attempts.after(error!(Unavailable, "{failure}")).await?;
            }
            Err(failure) => attempts.after(failure).await?,
            done => return done,
        }
        // Each cut keeps the controller busy for a time that goes with its rows.
        tokio::time::sleep(started.elapsed().min(PAUSE_MAX)).await;
    }
}

async fn save(session: &Session, path: PathBuf, request: Cut) -> Result<()> {
    let has_cells = request.with_cells;
    let (_, writer) = on_disk(path, |path| Writer::create(path)).await?;
    let (made, cut) = session.controller.hold(request).await?;
    let page_count = made.page_count;
    let contents = Contents { has_cells, chunk_count: page_count };
    let (mut writer, ()) =
        on_disk(writer, move |writer| writer.begin(&contents).and_then(|()| writer.message(&made.into_saved()?)))
            .await?;
    for _ in 0..page_count {
        let Page { chunk, bytes } = session.controller.ask(TurnPage { cut: cut.request }).await?;
        let read = gather(session, vec![bytes], 1, &Reading::default(), None).await?.and_then(|mut it| it.pop());
        let bytes = read.ok_or_else(|| error!(Unavailable, "the cut has ended"))?.buffer;
        (writer, ()) =
            on_disk(writer, move |writer| writer.message(&chunk).and_then(|()| writer.section(&[&bytes]))).await?;
    }
    drop(cut);
    on_disk(writer, Writer::finish).await.map(drop)
}

async fn load(session: Arc<Session>, path: PathBuf) -> Result<()> {
    let (_, (reader, contents)) = on_disk(path, |path| Reader::open(path)).await?;
    let (mut reader, saved) = on_disk(reader, Reader::message).await?;
    let load = Load::open(session).await?;
    for _ in 0..contents.chunk_count {
        let (chunk, cells);
        (reader, (chunk, cells)) = on_disk(reader, |reader| Ok((reader.message()?, reader.section()?))).await?;
        run_here(&mut load.stage(chunk, vec![cells.into()])).await?;
    }
    reader.check_end()?;
    run_here(&mut load.commit(saved, !contents.has_cells)).await
}

/// Rows on their way in from a checkpoint. Nobody sees them until the commit, and they are dropped with the last clone.
#[derive(Clone)]
pub struct Load {
    session: Arc<Session>,
    staging: Arc<Hold>,
}

impl Load {
    /// `parts` are the bytes of the cells, column after column.
    pub fn stage(&self, chunk: Chunk, parts: Vec<Bytes>) -> Call<()> {
        let Self { session, staging } = self.clone();
        Call::new(async move {
            chunk.columns.iter().try_for_each(|column| column.check(chunk.rows.ids.len()))?;
            let storing = async {
                let stored = store(&session, None, &chunk.columns, parts, Duration::ZERO).await?;
                let request = Stage { load: staging.request, chunk, stripes: stored.stripes() }.into();
                stored.hand_over::<Stage>(&session, &request).await
            };
            session.outwait(Patience::FULL, storing).await.map(drop).map_err(explain_lack_of_room)
        })
    }

    pub fn commit(&self, saved: SavedState, keep_cells: bool) -> Call<()> {
        let Self { session, staging } = self.clone();
        let commit = Commit { load: staging.request, saved, issuer: u64::from_ne_bytes(random()).max(1), keep_cells };
        Call::new(async move {
            session.outwait(Patience::FULL, session.controller.hold(commit)).await.map(|_| drop(staging))
        })
    }

    async fn open(session: Arc<Session>) -> Result<Self> {
        let (_, staging) = session.outwait(Patience::FULL, session.controller.hold(BeginLoad {})).await?;
        Ok(Self { session, staging: Arc::new(staging) })
    }
}

fn explain_lack_of_room(error: Error) -> Error {
    match error.kind() {
        ErrorKind::StoreFull => error.remark("a checkpoint has to fit beside the rows that it is to replace"),
        _ => error,
    }
}
