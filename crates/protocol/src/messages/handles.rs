//! Ways to name rows, fields and leases in a request, and to present rows in a reply.

use crate::limits::check_batch;
use crate::{Blobs, Result, ensure};

messages! {
    /// Rows of a partition, by key or by id. At most one of those lists has entries.
    Rows {
        keys: Blobs = 1 (message, required),
        ids: Vec<u64> = 2 (uint64, repeated),
        /// The [issuer](RowList::issuer) of each id, or one for all of them. An id whose issuer is 0 is taken on trust.
        issuers: Vec<u64> = 3 (fixed64, repeated),
    }

    /// What the controller knows of some rows, apart from their cells. Checkpoints store it.
    RowList {
        ids: Vec<u64> = 1 (uint64, repeated),
        has_key: Vec<bool> = 2 (bool, repeated),
        /// Empty where a row has none.
        keys: Blobs = 3 (message, required),
        tags: Blobs = 4 (message, required),
        /// Each label is encoded like a value in a tag. Empty where a row has none.
        groups: Blobs = 5 (message, required),
        /// Names the history in which the ids were given out. It changes when a controller starts or loads a
        /// checkpoint.
        issuer: u64 = 6 (fixed64),
    }

    /// Names a lease on any connection, also after it has ended.
    #[derive(Copy)]
    LeaseId {
        /// Drawn when the controller starts.
        run: u64 = 1 (fixed64),
        /// Counts up from 1.
        number: u64 = 2 (uint64),
    }

    Fields {
        names: Vec<String> = 1 (string, repeated),
    }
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
