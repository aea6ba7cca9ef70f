//! Tells observers what has changed in a partition.

use headrace_protocol::messages::{Changes, Reply, Version};
use headrace_protocol::{Result, Ticket};

use super::{Observer, Partition};
use crate::rows::{Filter, too_old};
use crate::shared::Shared;

impl Partition {
    pub fn notify_observers(&mut self, shared: &mut Shared) {
        let mut observers = std::mem::take(&mut self.observers);
        observers.retain(|&ticket, observer| {
            self.news(observer, shared).map(|news| shared.open_requests.answer(ticket, news)).is_none()
        });
        self.observers = observers;
    }

    /// For an observer whose time is up: that nothing has changed.
    pub fn last_word(&self, ticket: Ticket, shared: &Shared) -> Option<Reply> {
        Some(match self.observers.get(&ticket)? {
            Observer::Follower { feed, position, filter } => self.changes(feed, *position, filter, shared).into(),
            Observer::Watcher { .. } => Version { number: self.version }.into(),
        })
    }

    fn news(&self, observer: &mut Observer, shared: &Shared) -> Option<Reply> {
        match observer {
            Observer::Follower { feed, position, filter } => match self.changes(feed, *position, filter, shared) {
                Ok(changes) if changes.changed.ids.is_empty() && changes.cleared.is_empty() => {
                    *position = self.feed.as_ref()?.position;
                    None
                }
                news => Some(news.into()),
            },
            Observer::Watcher { seen } => {
                (*seen != Some(self.version)).then(|| Version { number: self.version }.into())
            }
        }
    }

    fn changes(&self, feed_name: &str, since: u64, filter: &Filter, shared: &Shared) -> Result<Changes> {
        let feed = self.feed.as_ref().filter(|feed| feed.name == feed_name);
        let feed = feed.ok_or_else(|| too_old(format!("partition {:?} is not the one it came from", self.name)))?;
        feed.since(since, filter, &self.table, &shared.history)
    }
}
