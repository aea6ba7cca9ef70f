use bytes::Bytes;

use crate::{Result, ensure, error, limits};

/// A list of byte strings in one buffer, so that a million keys cost two allocations.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Blobs {
    #[prost(uint32, repeated, tag = "1")]
    lengths: Vec<u32>,
    #[prost(bytes = "bytes", tag = "2")]
    data: Bytes,
}

impl Blobs {
    /// Unlike collecting, this allocates once.
    pub fn joining(blobs: &[&[u8]]) -> Self {
        Self { lengths: blobs.iter().map(|blob| blob.len() as u32).collect(), data: blobs.concat().into() }
    }

    pub fn concatenating<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let (lengths, data): (Vec<_>, Vec<_>) = parts.map(|part| (&part.lengths[..], &part.data[..])).unzip();
        Self { lengths: lengths.concat(), data: data.concat().into() }
    }

    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// Fails if the lengths that a peer sent do not add up.
    pub fn iter(&self) -> Result<impl ExactSizeIterator<Item = &[u8]>> {
        let total: u64 = self.lengths.iter().map(|&length| u64::from(length)).sum();
        ensure!(total == self.data.len() as u64, InvalidInput, "a list's lengths do not match its bytes");
        let mut rest = &self.data[..];
        Ok(self.lengths.iter().map(move |&length| {
            let blob;
            (blob, rest) = rest.split_at(length as usize);
            blob
        }))
    }

    /// The blobs as keys: text, within the size limit.
    pub fn keys(&self) -> Result<Vec<&str>> {
        let checked = self.iter()?.enumerate().map(|(row, key)| {
            limits::check_key(row, key)?;
            str::from_utf8(key).map_err(|_| error!(InvalidInput, "the key of row {row} is not UTF-8"))
        });
        checked.collect()
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Blobs {
    fn from_iter<I: IntoIterator<Item = T>>(blobs: I) -> Self {
        let mut builder = BlobsBuilder::default();
        blobs.into_iter().for_each(|blob| builder.push(blob.as_ref()));
        builder.finish()
    }
}

#[derive(Default)]
pub struct BlobsBuilder {
    lengths: Vec<u32>,
    data: Vec<u8>,
}

impl BlobsBuilder {
    pub fn push(&mut self, blob: &[u8]) {
        self.lengths.push(blob.len() as u32);
        self.data.extend_from_slice(blob);
    }

    /// Adds a caller's key, unless that passes a limit.
    pub fn push_key(&mut self, key: &str) -> Result<()> {
        limits::check_key(self.lengths.len(), key.as_bytes())?;
        self.push_within_limits(key.as_bytes())
    }

    /// Adds one row's blob to a request, unless that passes a limit.
    pub fn push_within_limits(&mut self, blob: &[u8]) -> Result<()> {
        limits::check_batch(self.lengths.len() + 1, 0)?;
        limits::check_request_bytes(self.data.len() + blob.len())?;
        self.push(blob);
        Ok(())
    }

    pub fn finish(self) -> Blobs {
        Blobs { lengths: self.lengths, data: self.data.into() }
    }
}
