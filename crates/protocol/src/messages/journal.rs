//! What a data folder stores. `docs/formats/data-folder.md` describes it, and a field's number and meaning never change.
//!
//! An [`Entry`] says how things are now, not how they came to be so. To say it twice does no harm, which lets a
//! compaction restate the ledger bit by bit between other entries.

use std::collections::BTreeMap;

use super::{Lifetime, Limit, Sampler, SavedField, SavedSample, Seat, Terms};
use crate::Format;

/// Row ids or other numbers, as a 64-bit Roaring bitmap in the portable format. No bytes are no numbers.
pub type Set = Vec<u8>;

messages! {
    /// All that has changed since the last one. What it does not mention is as it was.
    Entry {
        /// The ledger's clock, which stands still between runs.
        now_ms: u64 = 1 (uint64),
        next_row: u64 = 2 (uint64),
        last_serial: u64 = 3 (uint64),
        last_lease: u64 = 4 (uint64),
        common: Option<Common> = 5 (message, optional),
        units: Option<Lineage> = 6 (message, optional),
        removed_partitions: Vec<String> = 7 (string, repeated),
        partitions: Vec<PartitionEntry> = 8 (message, repeated),
        /// If it is there, all earlier leases are forgotten.
        past_leases: Option<PastLeases> = 9 (message, optional),
        open_leases: Vec<OpenLease> = 10 (message, repeated),
        ended_leases: Vec<EndedLease> = 11 (message, repeated),
        fetches: Vec<OpenFetch> = 12 (message, repeated),
        sessions: Vec<SessionEntry> = 13 (message, repeated),
    }

    Common {
        issuer: u64 = 1 (fixed64),
        ancestors: BTreeMap<u64, u64> = 2 (btree_map = "fixed64, uint64"),
        has_loaded_checkpoint: bool = 3 (bool),
        sampler: Sampler = 4 (message, required),
        is_sampler_configured: bool = 5 (bool),
        is_polling: bool = 6 (bool),
        fetch_timeout_ms: u64 = 7 (uint64),
        reserved_rows: u64 = 8 (uint64),
        rows_max: u64 = 9 (uint64),
        /// Sessions.
        settings_owner: Option<u64> = 10 (fixed64, optional),
        sampler_host: Option<u64> = 11 (fixed64, optional),
        unclaimed_sampler_state: Option<Vec<u8>> = 12 (bytes = "vec", optional),
    }

    Lineage {
        /// For each unit that is new or has changed hands, the one that has been given its files, or else itself. That
        /// one's files may have been given on.
        keepers: BTreeMap<u32, u32> = 1 (btree_map = "uint32, uint32"),
    }

    PartitionEntry {
        name: String = 1 (string),
        /// It takes the place of any other of its name.
        is_new: bool = 2 (bool),
        head: Option<PartitionHead> = 3 (message, optional),
        /// By their indexes.
        fields: BTreeMap<u32, SavedField> = 4 (btree_map = "uint32, message"),
        rows: Option<RowEntries> = 5 (message, optional),
        removed_rows: Set = 6 (bytes = "vec"),
        /// For the feed, by their positions in it.
        cleared_keys: BTreeMap<u64, String> = 7 (btree_map = "uint64, string"),
        removed_tasks: Vec<String> = 8 (string, repeated),
        tasks: Vec<TaskEntry> = 9 (message, repeated),
        /// All earlier samples are forgotten.
        has_all_samples: bool = 10 (bool),
        samples: Vec<SavedSample> = 11 (message, repeated),
        /// They are cleared, and have yet to be removed. It adds to earlier ones.
        doomed_rows: Set = 12 (bytes = "vec"),
    }

    PartitionHead {
        /// Orders partitions by their creation. Absent for one that is only being followed.
        birth: Option<u64> = 1 (uint64, optional),
        reserved_start: u64 = 2 (uint64),
        reserved_end: u64 = 3 (uint64),
        is_sealed: bool = 4 (bool),
        lifetime: Lifetime = 5 (message, required),
        feed: Option<String> = 6 (string, optional),
        feed_position: u64 = 7 (uint64),
        /// Cleared keys up to this position are forgotten.
        feed_floor: u64 = 8 (uint64),
        /// Leases with lower numbers are on an earlier partition of its name.
        first_lease: u64 = 9 (uint64),
        limit: Limit = 10 (message, required),
    }

    /// Rows, or parts of them. A message for each would make a recovery several times slower.
    RowEntries {
        formats: Vec<Format> = 1 (message, repeated),
        numbers: Vec<u64> = 2 (uint64, repeated),
        /// Keys, tags and group labels, end to end.
        texts: Vec<u8> = 3 (bytes = "vec"),
    }

    TaskEntry {
        name: String = 1 (string),
        /// It takes the place of any other of its name, and has all of its parts.
        is_whole: bool = 2 (bool),
        head: Option<TaskHead> = 3 (message, optional),
        /// The rows that `progress` speaks of. If absent, all.
        rows: Option<Set> = 4 (bytes = "vec", optional),
        progress: Progress = 5 (message, required),
        marks: Option<MarkEntries> = 6 (message, optional),
        rounds: BTreeMap<u64, RoundEntry> = 7 (btree_map = "uint64, message"),
    }

    /// What a task has had of some rows. The fields are those of a [`SavedTask`](super::SavedTask).
    Progress {
        leased: Set = 1 (bytes = "vec"),
        acknowledged: Set = 2 (bytes = "vec"),
        set_aside: Set = 3 (bytes = "vec"),
        uses: BTreeMap<u64, u64> = 4 (btree_map = "uint64, uint64"),
        failures: BTreeMap<u64, u64> = 5 (btree_map = "uint64, uint64"),
        deliveries: u64 = 6 (uint64),
        turns: BTreeMap<u64, u64> = 7 (btree_map = "uint64, uint64"),
        rewound: Set = 8 (bytes = "vec"),
    }

    /// Oldest first.
    MarkEntries {
        names: Vec<String> = 1 (string, repeated),
        progress: Vec<Progress> = 2 (message, repeated),
    }

    TaskHead {
        /// The rows that its stream has ended without, for want of a whole group.
        without_group: Set = 1 (bytes = "vec"),
        /// The session and the consumer of each that holds batches, and has reached the end of the stream.
        ended_holders: Vec<u64> = 2 (uint64, repeated),
        split: Option<SplitHead> = 3 (message, optional),
    }

    /// How a task's batches are split among ranks.
    SplitHead {
        ranks: u64 = 1 (uint64),
        replicas: u64 = 2 (uint64),
        fields: Vec<String> = 3 (string, repeated),
        /// The rows, the budget of tokens and the group size of the last take, each 0 if it had none.
        size: Vec<u64> = 4 (uint64, repeated),
        /// The numbers of those that are not over.
        rounds: Set = 5 (bytes = "vec"),
        /// By rank and then replica, the session and the loop that last asked.
        askers: Vec<u64> = 6 (uint64, repeated),
        /// The sessions that have had a share, and whether each has since reached the end.
        claimants: BTreeMap<u64, bool> = 7 (btree_map = "fixed64, bool"),
    }

    RoundEntry {
        uses: u64 = 1 (uint64),
        is_disturbed: bool = 2 (bool),
        /// By rank.
        shares: Vec<ShareEntry> = 3 (message, repeated),
        has_seen_end: bool = 4 (bool),
    }

    ShareEntry {
        rows: Vec<u64> = 1 (uint64, repeated),
        is_settled: bool = 2 (bool),
        was_refused: bool = 3 (bool),
        /// By replica.
        turns: Vec<TurnEntry> = 4 (message, repeated),
        /// The rows that a replica has released before it finished, and whether that was a failure.
        returned: BTreeMap<u64, bool> = 5 (btree_map = "uint64, bool"),
    }

    TurnEntry {
        /// 0 open, 1 held, 2 done, 3 done by a process that has gone.
        progress: u32 = 1 (uint32),
        session: u64 = 2 (fixed64),
        consumer: u64 = 3 (uint64),
        lease: u64 = 4 (uint64),
        failures: u64 = 5 (uint64),
        is_through: bool = 6 (bool),
        awaits_retry: bool = 7 (bool),
        is_outdated: bool = 8 (bool),
        has_restarted: bool = 9 (bool),
        has_ended: bool = 10 (bool),
    }

    PastLeases {
        /// As in a [`LeaseId`](super::LeaseId).
        run: u64 = 1 (fixed64),
        /// Those up to this number are from before the last checkpoint was loaded.
        last_outdated: u64 = 2 (uint64),
    }

    OpenLease {
        number: u64 = 1 (uint64),
        session: u64 = 2 (fixed64),
        request: u64 = 3 (uint64),
        consumer: u64 = 4 (uint64),
        partition: String = 5 (string),
        task: String = 6 (string),
        rows: Vec<u64> = 7 (uint64, repeated),
        /// Those of them that another replica has had set aside.
        set_aside: Set = 8 (bytes = "vec"),
        seat: Option<Seat> = 9 (message, optional),
        round: u64 = 10 (uint64),
        terms: Terms = 11 (message, required),
        prefetched_by: Option<u64> = 12 (uint64, optional),
        /// The rows that have left it one by one: in success, in failure, and with neither.
        acknowledged: Set = 13 (bytes = "vec"),
        released: Set = 14 (bytes = "vec"),
        returned: Set = 15 (bytes = "vec"),
    }

    /// Leases that have ended in one way. One that is never mentioned was acknowledged.
    EndedLease {
        numbers: Set = 1 (bytes = "vec"),
        /// 0 acknowledged, 1 released, 2 timed out, 3 its session ended, 4 its task was rewound.
        outcome: u32 = 2 (uint32),
        /// If it timed out.
        lease_ms: u64 = 3 (uint64),
        /// If it was acknowledged: the rows that had been set aside before, and those that had been released.
        set_aside: Set = 4 (bytes = "vec"),
        released: Set = 5 (bytes = "vec"),
    }

    /// Rows that a fetch has consumed, and that are offered again if its reply was lost. With none, it has ended.
    OpenFetch {
        session: u64 = 1 (fixed64),
        request: u64 = 2 (uint64),
        partition: String = 3 (string),
        task: String = 4 (string),
        rows: Vec<u64> = 5 (uint64, repeated),
    }

    SessionEntry {
        name: u64 = 1 (fixed64),
        has_ended: bool = 2 (bool),
        /// By request, as they are on the wire. A client of another protocol version could not ask for them.
        replies: BTreeMap<u64, Vec<u8>> = 3 (btree_map = "uint64, bytes"),
        /// The requests whose replies need not be kept any longer.
        heard: Vec<u64> = 4 (uint64, repeated),
        /// If its grace has run out: when it is forgotten, by the ledger's clock.
        forgotten_at_ms: Option<u64> = 5 (uint64, optional),
    }

    /// In a segment file: the spans that one write has added, which lie end to end.
    Batch {
        /// Of the first, among the segment's cells.
        offset: u64 = 1 (uint64),
        /// For each run of spans that follow each other in an allocation: that, the first one's offset, and their count.
        runs: Vec<u64> = 2 (uint64, repeated),
        /// Twice each span's length, plus 1 if it starts a cell.
        lengths: Vec<u32> = 3 (uint32, repeated),
        checksums: Vec<u32> = 4 (fixed32, repeated),
    }
}
