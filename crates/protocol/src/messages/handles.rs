//! Ways to name rows, fields and leases in a request, and to present rows in a reply.

use crate::limits::check_batch;
use crate::{Blobs, Result, ensure};

/// Rows of a partition, by key or by id. At most one of those lists has entries.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Rows {
    #[prost(message, required, tag = "1")]
    pub keys: Blobs,
    #[prost(uint64, repeated, tag = "2")]
    pub ids: Vec<u64>,
    /// The [issuer](RowList::issuer) of each id, or one for all of them. An id whose issuer is 0 is taken on trust.
    #[prost(fixed64, repeated, tag = "3")]
    pub issuers: Vec<u64>,
}

impl Rows {
    pub fn by_key(keys: Blobs) -> Self {
        Self { keys, ..Self::default() }
    }

    pub fn by_id(ids: Vec<u64>, issuer: u64) -> Self {
        Self { keys: Blobs::default(), ids, issuers: vec![issuer] }
    }

    pub fn len(&self) -> usize {
        self.keys.len() + self.ids.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn ids_with_issuers(&self) -> impl Iterator<Item = (u64, u64)> {
        let issuer = |position| self.issuers.get(position).or(self.issuers.first()).copied().unwrap_or(0);
        self.ids.iter().enumerate().map(move |(position, &id)| (id, issuer(position)))
    }
}

/// What the controller knows of some rows, apart from their cells. Checkpoints store it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RowList {
    #[prost(uint64, repeated, tag = "1")]
    pub ids: Vec<u64>,
    #[prost(bool, repeated, tag = "2")]
    pub has_key: Vec<bool>,
    /// Empty where a row has none.
    #[prost(message, required, tag = "3")]
    pub keys: Blobs,
    #[prost(message, required, tag = "4")]
    pub tags: Blobs,
    /// Each label is encoded like a value in a tag. Empty where a row has none.
    #[prost(message, required, tag = "5")]
    pub groups: Blobs,
    /// Names the history in which the ids were given out. It changes when a controller starts or loads a checkpoint.
    #[prost(fixed64, tag = "6")]
    pub issuer: u64,
}

impl RowList {
    pub fn check(&self) -> Result<()> {
        let lengths = [self.has_key.len(), self.keys.len(), self.tags.len(), self.groups.len()];
        ensure!(lengths == [self.ids.len(); 4], InvalidInput, "a list of rows is malformed");
        check_batch(self.ids.len(), 0)
    }

    pub fn optional_keys(&self) -> Result<impl Iterator<Item = Option<&str>>> {
        Ok(self.keys.keys()?.into_iter().zip(&self.has_key).map(|(key, has_key)| has_key.then_some(key)))
    }

    pub fn handle(&self) -> Rows {
        Rows::by_id(self.ids.clone(), self.issuer)
    }
}

/// Names a lease on any connection, also after it has ended.
#[derive(Copy, Clone, PartialEq, prost::Message)]
pub struct LeaseId {
    /// Drawn when the controller starts.
    #[prost(fixed64, tag = "1")]
    pub run: u64,
    /// Counts up from 1.
    #[prost(uint64, tag = "2")]
    pub number: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Fields {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}
