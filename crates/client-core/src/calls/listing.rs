//! Asks for the pages of a long answer, and hands them out in turn or joined.

use headrace_protocol::messages::{Changes, FollowMore, List, ListMore, Listing, Query, Request, RowList};
use headrace_protocol::{Blobs, Error, Result};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::client::WireClient;
use crate::link::{Patience, Session};
use crate::runtime::{Call, run_here};
use crate::trace::{self, Traced};

pub(super) trait Paged: Sized + Send + 'static {
    type More: Query<Answer = Self> + Send;

    /// The request for the page after this one, if there is one. `first` is the id of the first request.
    fn more(&self, first: u64, pages: u64) -> Option<Self::More>;
    fn join(pages: Vec<Self>) -> Self;
}

pub struct Page<T> {
    pub answer: T,
    /// An answer can start over, and its earlier pages are then void.
    pub is_first: bool,
}

/// An answer that is on its way. The controller makes each page while the caller works on the one before.
pub struct Pages<T> {
    /// `None` once it has ended.
    asking: Option<Call<()>>,
    arrived: UnboundedReceiver<Page<T>>,
}

impl<T: Send + 'static> Pages<T> {
    /// With the rest, unless it is the last.
    pub fn next(self) -> Call<(Page<T>, Option<Self>)> {
        Call::new(self.receive())
    }

    async fn receive(mut self) -> Result<(Page<T>, Option<Self>)> {
        if let Some(asking) = &mut self.asking {
            tokio::select! {
                // First, so that the next page has been asked for.
                biased;
                ended = run_here(asking) => self.asking = ended.map(|()| None)?,
                Some(page) = self.arrived.recv() => return Ok((page, Some(self))),
            }
        }
        let page = self.arrived.try_recv().expect("the last page comes with the end");
        Ok((page, Some(self).filter(|rest| !rest.arrived.is_empty())))
    }
}

pub(super) fn joined<T: Paged>(pages: Pages<T>) -> Call<T> {
    Call::new(async {
        let (mut rest, mut answers) = (Some(pages), Vec::new());
        while let Some(pages) = rest {
            let page;
            (page, rest) = pages.receive().await?;
            if page.is_first {
                answers.clear();
            }
            answers.push(page.answer);
        }
        Ok(if answers.len() == 1 { answers.remove(0) } else { Paged::join(answers) })
    })
}

impl WireClient {
    /// One partition, or all. A long one comes in several parts, one after the other.
    pub fn list(&self, partition: Option<&str>, filter: Vec<u8>) -> Call<Listing> {
        joined(self.list_in_pages(partition, filter))
    }

    pub fn list_in_pages(&self, partition: Option<&str>, filter: Vec<u8>) -> Pages<Listing> {
        self.ask_in_pages(List { partition: partition.map(Into::into), filter }, Patience::FULL)
    }

    pub(super) fn ask_in_pages<Q: Query<Answer: Paged> + 'static>(
        &self,
        query: Q,
        patience: Patience,
    ) -> Pages<Q::Answer> {
        let (request, (arrivals, arrived)) = (query.into(), unbounded_channel());
        let asking = self.call(|client| async move {
            let (session, span) = client.begin(Traced::Plain(&request), patience).await?;
            let asking = async {
                loop {
                    match read_pages::<Q>(&session, &request, &arrivals).await {
                        Err(answer) if answer == Error::ask_again() => {}
                        answer => return answer,
                    }
                }
            };
            trace::end(span, session.outwait(patience, asking).await, |_, _| {})
        });
        Pages { asking: Some(asking), arrived }
    }
}

async fn read_pages<Q: Query<Answer: Paged>>(
    session: &Session,
    request: &Request,
    arrivals: &UnboundedSender<Page<Q::Answer>>,
) -> Result<()> {
    let (mut answer, hold) = session.controller.hold_borrowed::<Q>(request).await?;
    for pages in 1.. {
        let next = answer.more(hold.request, pages);
        _ = arrivals.send(Page { answer, is_first: pages == 1 });
        let Some(more) = next else { break };
        answer = session.controller.ask(more).await?;
    }
    hold.forget();
    Ok(())
}

impl Paged for Listing {
    type More = ListMore;

    fn more(&self, list: u64, pages: u64) -> Option<ListMore> {
        self.has_more.then_some(ListMore { list, pages })
    }

    fn join(pages: Vec<Self>) -> Self {
        Self { partitions: pages.into_iter().flat_map(|page| page.partitions).collect(), has_more: false }
    }
}

impl Paged for Changes {
    type More = FollowMore;

    fn more(&self, follow: u64, pages: u64) -> Option<FollowMore> {
        self.has_more.then_some(FollowMore { follow, pages })
    }

    fn join(pages: Vec<Self>) -> Self {
        let parts = || pages.iter().map(|page| &page.changed);
        let changed = RowList {
            ids: parts().flat_map(|part| &part.ids).copied().collect(),
            has_key: parts().flat_map(|part| &part.has_key).copied().collect(),
            keys: Blobs::concatenating(parts().map(|part| &part.keys)),
            tags: Blobs::concatenating(parts().map(|part| &part.tags)),
            groups: Blobs::concatenating(parts().map(|part| &part.groups)),
            issuer: pages[0].changed.issuer,
        };
        Self { changed, cursor: pages[0].cursor.clone(), ..Self::default() }
    }
}
