//! Puts, appends and links.

use std::time::Duration;

use bytes::Bytes;
use headrace_protocol::messages::{Admit, GivenTags, LeaseId, Link, Publish, Published, Rows, WrittenColumn};
use headrace_protocol::{Blobs, Error, Result};
use tokio::time::Instant;

use super::client::PUT_TIMEOUT;
use super::partition::EncodedPartition;
use crate::link::{Hold, Patience, Session, whole_millis};
use crate::runtime::Call;
use crate::trace::{self, Traced};
use crate::transfer::store;

/// As in a [`Publish`].
#[derive(Default)]
pub struct EncodedPut {
    pub rows: Option<Rows>,
    pub lease: Option<LeaseId>,
    pub tags: Option<GivenTags>,
    pub groups: Option<Blobs>,
    pub columns: Vec<WrittenColumn>,
    /// The bytes that come with the columns, one after the other.
    pub parts: Vec<Bytes>,
    pub link: Option<Link>,
    /// For room, and for a restart. The default for room is [`PUT_TIMEOUT`].
    pub timeout: Option<Duration>,
    pub appends: bool,
    pub finishes: bool,
    pub acknowledges: bool,
    pub describe: bool,
    pub collects_voided: bool,
}

impl EncodedPartition {
    pub fn put(&self, put: EncodedPut) -> Result<Call<Published>> {
        let EncodedPut {
            lease, link, parts, timeout, appends, finishes, acknowledges, describe, collects_voided, ..
        } = put;
        let publish = Publish::new(&self.name, put.rows, put.tags, put.groups, put.columns)?;
        let publish = Publish { lease, link, appends, finishes, acknowledges, collects_voided, ..publish };
        Ok(self.client.call(|client| async move {
            let (session, span) = client.begin(Traced::Put(&publish), Patience::of(timeout)).await?;
            // A trace needs the ids.
            let publish = Publish { describe: describe || span.is_some(), ..publish };
            let storing = async {
                // The controller checks it too, but only after the bytes have been cut up and copied.
                parts.first().map_or(Ok(()), |_| publish.check())?;
                session.outwait(Patience::of(timeout), write(&session, publish, parts, timeout)).await
            };
            let published = trace::end(span, storing.await, |record, it| record.ids.clone_from(&it.rows.ids))?;
            Ok(if describe || collects_voided { published } else { Published::default() })
        }))
    }
}

/// An attempt that fails has had no effect, since a publish whose reply was lost is asked about by the session.
async fn write(
    session: &Session,
    mut publish: Publish,
    parts: Vec<Bytes>,
    timeout: Option<Duration>,
) -> Result<Published> {
    let (mut started, mut attempts) = (Instant::now(), session.attempts(Patience::of(timeout)));
    let time_left = |started: Instant| timeout.unwrap_or(PUT_TIMEOUT).saturating_sub(started.elapsed());
    let mut takes_turn = publish.rows.ids.is_empty() && session.limited.lock().unwrap().contains(&publish.partition);
    loop {
        let attempt = async {
            let admission =
                if takes_turn { Some(await_turn(session, &publish, time_left(started)).await?) } else { None };
            publish.admission = admission.as_ref().map(|admission| admission.request);
            let stored = store(session, Some(&publish), &publish.columns, parts.clone(), time_left(started)).await?;
            let published = stored.publish(session, &mut publish).await?;
            admission.into_iter().for_each(Hold::forget);
            Ok(published)
        };
        let failure: Error = match attempt.await {
            Err(failure) => failure,
            published => return published,
        };
        if failure == Error::over_limit() {
            takes_turn = true;
        } else if !session.pause_for_room(&failure, time_left(started)).await {
            // The wait for servers is not one for room.
            started = attempts.after(failure).await.map(|()| Instant::now())?;
        }
    }
}

/// Until the put is within its partition's limit.
async fn await_turn(session: &Session, put: &Publish, timeout: Duration) -> Result<Hold> {
    let (partition, rows, link) = (put.partition.clone(), put.rows.clone(), put.link.clone());
    let (row_count, bytes, timeout_ms) = (put.row_count, put.total_bytes(), whole_millis(timeout));
    let (admitted, room) =
        session.controller.hold(Admit { partition, row_count, bytes, rows, link, timeout_ms }).await?;
    let mut limited = session.limited.lock().unwrap();
    _ = if admitted.is_limited { limited.insert(put.partition.clone()) } else { limited.remove(&put.partition) };
    Ok(room)
}
