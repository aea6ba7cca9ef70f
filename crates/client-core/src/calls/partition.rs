//! The operations that have something for each row, with keys, tags, groups and cells as they are on the wire.
//!
//! A `Partition` converts those from and to Rust's types. The bindings convert them from and to Python's, and would
//! allocate for each row if they went through Rust's.

use std::time::Duration;

use bytes::Bytes;
use headrace_protocol::messages::{Changes, Clear, Follow, LeaseId, Publish, Published, Query, Rows, WrittenColumn};
use headrace_protocol::{Blobs, Result};
use tokio::time::Instant;

use super::client::{PUT_TIMEOUT, WireClient};
use crate::link::{Patience, Session, whole_millis};
use crate::runtime::Call;
use crate::trace::{self, Traced};
use crate::transfer::store;

const PAUSE_ON_FULL_DISK: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct EncodedPartition {
    pub client: WireClient,
    pub name: String,
}

/// As in a [`Publish`].
#[derive(Default)]
pub struct EncodedPut {
    pub rows: Option<Rows>,
    pub lease: Option<LeaseId>,
    pub tags: Option<Blobs>,
    pub groups: Option<Blobs>,
    pub columns: Vec<WrittenColumn>,
    /// The bytes of the cells, column after column.
    pub parts: Vec<Bytes>,
    /// For room, and for a restart. The default for room is [`PUT_TIMEOUT`].
    pub timeout: Option<Duration>,
    pub describe: bool,
    pub collects_voided: bool,
}

impl EncodedPartition {
    pub fn put(&self, put: EncodedPut) -> Result<Call<Published>> {
        let EncodedPut { rows, lease, tags, groups, columns, parts, timeout, describe, collects_voided } = put;
        let publish = Publish::new(&self.name, rows, tags, groups, columns)?;
        Ok(self.client.call(|client| async move {
            let (session, span) = client.begin(Traced::Put(&publish)).await?;
            // A trace needs the ids.
            let publish = Publish { lease, describe: describe || span.is_some(), collects_voided, ..publish };
            let storing = async {
                // The controller checks it too, but only after the bytes have been cut up and copied.
                parts.first().map_or(Ok(()), |_| publish.check())?;
                session.outwait(Patience::of(timeout), write(&session, publish, parts, timeout)).await
            };
            let published = trace::end(span, storing.await, |record, it| record.ids.clone_from(&it.rows.ids))?;
            Ok(if describe || collects_voided { published } else { Published::default() })
        }))
    }

    /// The request's own `partition` is ignored.
    pub fn clear(&self, request: Clear) -> Call<()> {
        self.ask(|partition| Clear { partition, ..request }).void()
    }

    /// `request` is given the partition's name.
    pub fn ask<Q: Query<Answer: Send> + 'static>(&self, request: impl FnOnce(String) -> Q) -> Call<Q::Answer> {
        self.client.ask(request(self.name.clone()))
    }

    pub fn changes(&self, cursor: Option<&str>, filter: Vec<u8>, timeout: Duration) -> Call<Changes> {
        let (partition, cursor, timeout_ms) = (self.name.clone(), cursor.map(Into::into), whole_millis(timeout));
        self.client.await_answer(Follow { partition, cursor, filter, timeout_ms })
    }
}

/// An attempt that fails has had no effect, since a publish whose reply was lost is asked about by the session.
async fn write(
    session: &Session,
    mut publish: Publish,
    mut parts: Vec<Bytes>,
    timeout: Option<Duration>,
) -> Result<Published> {
    let (mut started, mut attempts) = (Instant::now(), session.attempts(Patience::of(timeout)));
    let time_left = |started: Instant| timeout.unwrap_or(PUT_TIMEOUT).saturating_sub(started.elapsed());
    loop {
        let failure = match store(
            session,
            Some(&publish.partition),
            &publish.columns,
            session.spare(&mut parts),
            time_left(started),
        )
        .await
        {
            Ok(stored) => {
                match stored.hand_over(session, |stripes| Publish { stripes, ..session.spare(&mut publish) }).await {
                    Err(failure) => failure,
                    published => return published,
                }
            }
            Err(failure) => failure,
        };
        match failure.awaited_room().filter(|_| session.is_durable && !time_left(started).is_zero()) {
            Some(_) => tokio::time::sleep(PAUSE_ON_FULL_DISK.min(time_left(started))).await,
            // The wait for servers is not one for room.
            None => started = attempts.after(failure).await.map(|()| Instant::now())?,
        }
    }
}
