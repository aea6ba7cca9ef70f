use headrace_protocol::Result;
use headrace_protocol::messages::{self, Clear, Fields, List, Resolve, Rows};

use crate::raw::{self, Issuer};
use crate::requests::encode_keys;
use crate::{Batch, Call, Client, Data, Put, Tag, Take};

/// A table of samples. Clones are cheap.
#[derive(Clone)]
pub struct Partition {
    client: Client,
    name: String,
}

impl Partition {
    pub(crate) fn new(client: Client, name: &str) -> Self {
        Self { client, name: name.to_owned() }
    }

    /// The name that it was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Writes keys, columns and tags, which appear together or not at all.
    pub fn put(&self, put: Put) -> Call<()> {
        self.put_rows(put, None, None)
    }

    /// Reads the fields that all of the keys have. An unknown key is an error.
    pub fn get(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Call<Data> {
        self.read(encode_keys(keys).map(Rows::by_key), None)
    }

    /// Reads some fields. An unknown key is an error, and so is a field that one of the keys lacks.
    pub fn get_fields(&self, keys: impl IntoIterator<Item: AsRef<str>>, fields: &[&str]) -> Call<Data> {
        let names = fields.iter().map(|&name| name.to_owned()).collect();
        self.read(encode_keys(keys).map(Rows::by_key), Some(Fields { names }))
    }

    /// The key and tag of each row that has a key, oldest first.
    pub fn list(&self) -> Call<Vec<(String, Tag)>> {
        raw::ask(&self.client, List { partition: Some(self.name.clone()) }, None).map(|listing| {
            let Some(listed) = listing.partitions.first() else { return Ok(Vec::new()) };
            let rows = listed.keys.keys()?.into_iter().zip(listed.tags.iter()?);
            rows.map(|(key, tag)| Ok((key.to_owned(), Tag::decode(tag)?))).collect()
        })
    }

    /// Removes rows and frees their space. Unknown keys are ignored.
    pub fn clear(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Call<()> {
        encode_keys(keys).map_or_else(Call::failed, |keys| self.clear_rows(Rows::by_key(keys), None))
    }

    /// Removes the partition with all of its rows. A later put starts it afresh.
    pub fn remove(&self) -> Call<()> {
        raw::ask(&self.client, messages::Drop { partition: self.name.clone() }, None).map(|_| Ok(()))
    }

    /// Waits for rows, and leases them to the caller.
    pub fn take(&self, take: Take) -> Call<Batch> {
        let (partition, request) = (self.clone(), messages::Take { partition: self.name.clone(), ..take.0 });
        raw::take(&self.client, request).map(|(taken, columns, lease)| Batch::new(partition, taken, columns, lease))
    }

    pub(crate) fn put_rows(&self, put: Put, ids: Option<Vec<u64>>, issuer: Issuer) -> Call<()> {
        put.encode(&self.name, ids).map_or_else(Call::failed, |(publish, parts, timeout)| {
            raw::put(&self.client, publish, parts, timeout, issuer).map(|_| Ok(()))
        })
    }

    pub(crate) fn clear_rows(&self, rows: Rows, issuer: Issuer) -> Call<()> {
        raw::ask(&self.client, Clear { partition: self.name.clone(), rows }, issuer).map(|_| Ok(()))
    }

    fn read(&self, rows: Result<Rows>, fields: Option<Fields>) -> Call<Data> {
        rows.map_or_else(Call::failed, |rows| {
            let request = Resolve { partition: self.name.clone(), rows, fields, lenient: false };
            raw::get(&self.client, request, None).map(|(_, columns)| Ok(Data::new(columns)))
        })
    }
}
