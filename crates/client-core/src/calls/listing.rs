//! Asks for the pages of a long answer, and joins them.

use headrace_protocol::messages::{Changes, FollowMore, List, ListMore, Listing, Query, Request, RowList};
use headrace_protocol::{Blobs, Error, Result};

use super::client::WireClient;
use crate::link::{Patience, Session};
use crate::runtime::Call;
use crate::trace::{self, Traced};

pub(super) trait Paged: Sized + Send + 'static {
    type More: Query<Answer = Self> + Send;

    /// The request for the page after this one, if there is one. `first` is the id of the first request.
    fn more(&self, first: u64, pages: u64) -> Option<Self::More>;
    fn join(pages: Vec<Self>) -> Self;
}

impl WireClient {
    /// One partition, or all. A long one comes in several parts, one after the other.
    pub fn list(&self, partition: Option<&str>, filter: Vec<u8>) -> Call<Listing> {
        self.ask_in_pages(List { partition: partition.map(Into::into), filter }, Patience::FULL)
    }

    pub(super) fn ask_in_pages<Q: Query<Answer: Paged> + 'static>(
        &self,
        query: Q,
        patience: Patience,
    ) -> Call<Q::Answer> {
        let request = query.into();
        self.call(|client| async move {
            let (session, span) = client.begin(Traced::Plain(&request), patience).await?;
            let asking = async {
                loop {
                    match read_pages::<Q>(&session, &request).await {
                        Err(answer) if answer == Error::ask_again() => {}
                        answer => return answer,
                    }
                }
            };
            trace::end(span, session.outwait(patience, asking).await, |_, _| {})
        })
    }
}

async fn read_pages<Q: Query<Answer: Paged>>(session: &Session, request: &Request) -> Result<Q::Answer> {
    let (first, hold) = session.controller.hold_borrowed::<Q>(request).await?;
    let (mut next, mut pages) = (first.more(hold.request, 1), vec![first]);
    while let Some(more) = next {
        let page = session.controller.ask(more).await?;
        next = page.more(hold.request, pages.len() as u64 + 1);
        pages.push(page);
    }
    hold.forget();
    Ok(if pages.len() == 1 { pages.remove(0) } else { Paged::join(pages) })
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
