//! Keeps a copy of a partition's listing from its change feed alone.

use std::collections::BTreeMap;

use headrace_protocol::messages::{Changes, Follow, FollowMore};
use headrace_protocol::{ErrorKind, Ticket};

use crate::support::{Bench, Name, Tag, decode_tag, kind};

pub const CONNECTION: u64 = 99;

pub struct Follower {
    partition: Name,
    mirror: BTreeMap<String, Tag>,
    request: Ticket,
    may_be_too_old: bool,
}

fn follow(partition: Name, cursor: Option<String>, bench: &mut Bench) -> Ticket {
    bench.send(CONNECTION, Follow { partition: partition.into(), cursor, filter: Vec::new(), timeout_ms: u64::MAX })
}

impl Follower {
    pub fn new(partition: Name, bench: &mut Bench) -> Self {
        Self { partition, mirror: BTreeMap::new(), request: follow(partition, None, bench), may_be_too_old: false }
    }

    pub fn note_removal(&mut self, partition: Name) {
        self.may_be_too_old |= partition == self.partition;
    }

    fn apply(&mut self, Changes { changed, cleared, .. }: &Changes) {
        cleared.keys().unwrap().into_iter().for_each(|key| _ = self.mirror.remove(key));
        let keys = changed.keys.keys().unwrap().into_iter().map(Into::into);
        self.mirror.extend(keys.zip(changed.tags.iter().unwrap().map(decode_tag)));
    }

    pub fn catch_up(&mut self, bench: &mut Bench, listing: Vec<(String, Tag)>) {
        while let Some(reply) = bench.reply::<Changes>(self.request) {
            let cursor = match kind(reply) {
                Ok(mut page) => {
                    let cursor = page.cursor.clone();
                    for pages in 1.. {
                        self.apply(&page);
                        if !page.has_more {
                            break;
                        }
                        page = bench.hold(CONNECTION, FollowMore { follow: self.request.request, pages }).1.unwrap();
                    }
                    Some(cursor)
                }
                Err(refusal) => {
                    assert_eq!((refusal, std::mem::take(&mut self.may_be_too_old)), (ErrorKind::NotFound, true));
                    self.mirror.clear();
                    None
                }
            };
            self.request = follow(self.partition, cursor, bench);
        }
        assert_eq!(self.mirror, listing.into_iter().collect());
    }
}
