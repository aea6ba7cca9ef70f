//! Between a client and the controller: versions of a model's weights.
//!
//! A publisher lays the bytes of its tensors end to end, and stores that stream in allocations of any lengths.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::Blobs;

macro_rules! weights_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            BeginPart = 90 => PartBegun, Passing;
            MakeRoom = 95 => Done, Passing;
            LeaveParts = 96, Passing;
            PublishPart = 91 => Done, Change;
            OpenVersion = 92 => OpenedVersion, Passing;
            FindNewest = 93 => Newest, Passing;
            RemoveWeights = 94 => Done, Change;
        } replies { OpenedVersion = 90, Newest = 91, PartBegun = 92 } }
    };
}

/// As a selection: all tensors.
pub const EVERY_TENSOR: u64 = 0;

messages! {
    /// What one publisher brings.
    PartTerms {
        weights: String = 1 (string),
        version: i64 = 2 (sint64),
        part: u64 = 3 (uint64),
        parts: u64 = 4 (uint64),
        keep: u64 = 5 (uint64),
        /// All versions are removed when its connection ends.
        ends_with_client: bool = 6 (bool),
    }

    /// Checks the terms before anything is copied, and drops an earlier attempt at that part. It is held until the part is
    /// published, so that a removal can refuse that.
    BeginPart {
        terms: PartTerms = 1 (message, required),
    }

    PartBegun {
        /// Of the newest version, which has to stay beside it.
        newest_bytes: u64 = 1 (uint64),
    }

    /// Gives up at once the versions that this one would displace, apart from the newest.
    MakeRoom {
        terms: PartTerms = 1 (message, required),
    }

    /// The client is ending in good order. Otherwise its parts of versions that are not whole end with its connection, or
    /// those of its job's next run could complete them. It is not answered.
    LeaveParts {}

    PublishPart {
        terms: PartTerms = 1 (message, required),
        part: Part = 2 (message, required),
        /// A tag.
        metadata: Vec<u8> = 3 (bytes = "vec"),
        /// The request of its [`BeginPart`].
        begun: u64 = 4 (uint64),
    }

    Part {
        names: Blobs = 1 (message, required),
        /// Encoded [`TensorPlaces`], so that the controller hands them to each reader at the cost of one copy.
        places: Bytes = 2 (bytes = "bytes"),
        stretches: Vec<Stretch> = 3 (message, repeated),
    }

    /// A whole allocation.
    #[derive(Copy)]
    Stretch {
        unit: u32 = 1 (uint32),
        allocation: u64 = 2 (uint64),
        length: u64 = 3 (uint64),
    }

    TensorPlaces {
        tensors: Vec<TensorPlace> = 1 (message, repeated),
    }

    /// Tied tensors have the same bytes of the stream.
    TensorPlace {
        dtype: String = 1 (string),
        shape: Vec<u64> = 2 (uint64, repeated),
        start: u64 = 3 (uint64),
        length: u64 = 4 (uint64),
    }

    /// Waits for a version, and keeps it until it is released. A release that has not failed counts as a load.
    OpenVersion {
        weights: String = 1 (string),
        newer_than: Option<i64> = 2 (sint64, optional),
        version: Option<i64> = 3 (sint64, optional),
        timeout_ms: u64 = 4 (uint64),
        /// What those who watch call the reader.
        reader: String = 5 (string),
        /// The units on the reader's host. It reads through the first.
        near: Vec<u32> = 6 (uint32, repeated),
        /// A hash of the names that it reads, or [`EVERY_TENSOR`].
        selection: u64 = 7 (fixed64),
    }

    OpenedVersion {
        /// Never given to another version.
        id: u64 = 1 (uint64),
        version: i64 = 2 (sint64),
        metadata: Vec<u8> = 3 (bytes = "vec"),
        parts: Vec<Part> = 4 (message, repeated),
        /// The hosts that have asked for the same tensors before, the latest first.
        upstream: Vec<RelayingHost> = 5 (message, repeated),
    }

    RelayingHost {
        /// The first relays.
        units: Vec<u32> = 1 (uint32, repeated),
    }

    FindNewest {
        weights: String = 1 (string),
    }

    Newest {
        version: Option<i64> = 1 (sint64, optional),
    }

    RemoveWeights {
        weights: String = 1 (string),
    }

    WeightsStatistics {
        name: String = 1 (string),
        newest: Option<i64> = 2 (sint64, optional),
        /// A unit that has some of the newest version is gone.
        is_lost: bool = 3 (bool),
        /// Of all versions, whole or not, without the hosts' copies.
        bytes: u64 = 4 (uint64),
        /// For each version that is not whole, how many parts it lacks.
        missing_parts: BTreeMap<i64, u64> = 5 (btree_map = "sint64, uint64"),
        readers: BTreeMap<String, ReaderStatistics> = 6 (btree_map = "string, message"),
    }

    ReaderStatistics {
        /// The last that it has read to the end.
        version: Option<i64> = 1 (sint64, optional),
        is_reading: bool = 2 (bool),
        is_waiting: bool = 3 (bool),
    }
}
