//! Between a client and a storage unit, and between a unit and the controller.

use std::collections::BTreeMap;

use super::OperationStatistics;
use crate::{Extents, Slices};

macro_rules! unit_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Join = 10 => Done, Passing;
            Directory = 11 => Units, Passing;
            Blame = 27 => Done, Change;
            Reserve = 40 => Reserved, Passing;
            Pin = 41 => Pinned, Passing;
            Write = 42 => Done, Passing;
            Read = 43 => Pinned, Passing;
            Measure = 44 => Usage, Passing;
            Introduce = 45, Passing;
            Filled = 46, Passing;
            Persist = 47 => Reserved, Passing;
            Insist = 48 => Done, Passing;
            PinView = 99 => Pinned, Passing;
        } replies { Units = 10, Reserved = 40, Pinned = 41, Usage = 42 } }
    };
}

messages! {
    /// Asks for space, which belongs to the connection until the controller seals it or the client releases it.
    Reserve {
        length: u64 = 1 (uint64),
        /// How long to wait for room.
        timeout_ms: u64 = 2 (uint64),
        /// For a unit with a disk, which checksums each piece apart: a count and a length for each run of equal pieces.
        cell_runs: Vec<u64> = 3 (uint64, repeated),
        /// All of them, or none. If there is room at once, the unit fills the space and persists it before it answers.
        bytes: Vec<u8> = 4 (bytes = "vec"),
        /// Its put adds no rows.
        goes_first: bool = 5 (bool),
        /// It is for weights, which never go to a disk.
        stays_in_memory: bool = 6 (bool),
    }

    /// Until it is released or its time is up, the unit keeps the room that comes free for reservations that go first.
    Insist {
        timeout_ms: u64 = 1 (uint64),
    }

    Reserved {
        allocation: u64 = 1 (uint64),
        extents: Extents = 2 (message, required),
        /// Changes when pages go back to the system, which takes them out of the client's mapping too.
        page_epoch: u64 = 3 (uint64),
        /// As in a [`Contact`].
        stored: u64 = 4 (uint64),
        /// It has its bytes, in the data folder too if there is one. There are then no extents.
        is_filled: bool = 5 (bool),
    }

    /// A reservation has all of its bytes, and may be spilled before it is published. It is not answered.
    Filled {
        request: u64 = 1 (uint64),
    }

    /// As [`Filled`], for a unit with a data folder. It is answered once the bytes would survive a power cut.
    Persist {
        request: u64 = 1 (uint64),
    }

    /// Keeps slices from being reused until the client releases them.
    Pin {
        slices: Slices = 1 (message, required),
        origin: Option<Origin> = 2 (message, optional),
    }

    /// As [`Pin`], for a client that goes on using the arena's own pages. Unless the answer has an extent, which is then
    /// its only one, nothing is pinned.
    PinView {
        slices: Slices = 1 (message, required),
        /// Of the extent's start.
        alignment: u64 = 2 (uint64),
    }

    /// Says that slices are of one allocation of weights in another unit. They are then served from a mirror.
    Origin {
        /// The version's id.
        version: u64 = 1 (uint64),
        /// Of the allocation.
        length: u64 = 2 (uint64),
        home: Source = 3 (message, required),
        /// To be asked in this order, before the home. Each is told of those after it.
        relays: Vec<Source> = 4 (message, repeated),
        /// Nobody waits for the bytes yet, so they may not displace others of their version.
        is_early: bool = 5 (bool),
    }

    /// A unit.
    Source {
        address: String = 1 (string),
        incarnation: u64 = 2 (fixed64),
    }

    Pinned {
        /// A slice has been freed since it was resolved. Nothing is pinned, and the client resolves again.
        stale: bool = 1 (bool),
        extents: Extents = 2 (message, required),
        page_epoch: u64 = 3 (uint64),
        /// More than [`LOAD_BYTES_MAX`](crate::limits::LOAD_BYTES_MAX) is on disk. Nothing is pinned, and the client
        /// asks for a part at a time.
        is_too_large: bool = 4 (bool),
        /// Nothing is pinned.
        damage: Option<Damage> = 5 (message, optional),
    }

    /// Spilled bytes that cannot be read back.
    Damage {
        /// Each lies within one cell, or within neighbours that are all damaged.
        slices: Slices = 1 (message, required),
        cause: String = 2 (string),
    }

    /// Asks the controller whose cells a unit has found damaged. The answer is an error that names them, if they still
    /// exist.
    Blame {
        unit: u32 = 1 (uint32),
        damage: Damage = 2 (message, required),
    }

    /// On a bulk connection: these bytes of a reservation follow this frame.
    Write {
        allocation: u64 = 1 (uint64),
        offset: u64 = 2 (uint64),
        length: u64 = 3 (uint64),
    }

    /// On a bulk connection: the bytes of the slices follow the reply, if it [has them](Pinned::has_bytes). While the
    /// disk or a peer keeps the unit waiting, it sends a [`Done`](super::Done) now and then.
    Read {
        slices: Slices = 1 (message, required),
        origin: Option<Origin> = 2 (message, optional),
        /// The unit may lend its pages to the kernel. Once the reader has all bytes it sends a [`Ping`](super::Ping), and
        /// the answer to that says that they were pinned until then.
        confirms: bool = 3 (bool),
    }

    Measure {}

    /// In bytes.
    Usage {
        /// Held by cells, reservations and pins.
        used: u64 = 1 (uint64),
        /// Used, or free and kept warm.
        resident: u64 = 2 (uint64),
        has_disk: bool = 3 (bool),
        /// Of the cells that are on disk.
        spilled: u64 = 4 (uint64),
        /// A count.
        spilled_cells: u64 = 5 (uint64),
        /// What the spill files take up.
        disk_used: u64 = 6 (uint64),
        disk_capacity: u64 = 7 (uint64),
        /// A count of failed writes, since the start like all that follow.
        disk_failures: u64 = 8 (uint64),
        disk_written: u64 = 9 (uint64),
        disk_read: u64 = 10 (uint64),
        /// A count.
        damaged_reads: u64 = 11 (uint64),
        shared_written: u64 = 12 (uint64),
        shared_read: u64 = 13 (uint64),
        tcp_written: u64 = 14 (uint64),
        tcp_read: u64 = 15 (uint64),
        /// A count of those that wait for room now.
        waiting_writers: u64 = 16 (uint64),
        /// Of the unit's process.
        rss: u64 = 17 (uint64),
        operations: BTreeMap<String, OperationStatistics> = 18 (btree_map = "string, message"),
        /// It has a data folder, so its memory only has copies, and what is on its way there.
        is_durable: bool = 19 (bool),
        /// The waiting writers do not all fit into that folder's budget.
        lacks_disk_room: bool = 20 (bool),
        /// Of what is used: mirrors of weights, which give way to any writer.
        mirrored: u64 = 21 (uint64),
        /// What it has fetched for those.
        peer_read: u64 = 22 (uint64),
        is_draining: bool = 23 (bool),
        /// Of what is used: cleared, moved or spilled bytes that only views keep. Those would outlast the unit.
        left_to_views: u64 = 24 (uint64),
    }

    /// How to reach a unit.
    Contact {
        /// An unspecified IP address stands for the controller's host.
        address: String = 1 (string),
        incarnation: u64 = 2 (fixed64),
        /// The byte budget.
        capacity: u64 = 3 (uint64),
        /// 0 without a disk.
        disk_capacity: u64 = 4 (uint64),
        /// The bytes that it held lately, in memory and on disk.
        stored: u64 = 5 (uint64),
        /// It has a data folder. All of its cells are on disk, and its memory only has copies.
        is_durable: bool = 6 (bool),
        /// Its `disk_capacity` follows what is free on its file system.
        is_elastic: bool = 7 (bool),
        is_draining: bool = 8 (bool),
        /// It runs in the controller's process.
        is_beside_controller: bool = 9 (bool),
    }

    /// Has a unit join a controller, unless it has already. From then on it admits that controller's clients too.
    Introduce {
        controller: String = 1 (string),
        incarnation: u64 = 2 (fixed64),
        /// The controller's token, masked with the unit's.
        masked_token: Vec<u8> = 3 (bytes = "vec"),
    }

    /// The first request on a link. After its reply, the link carries [`Report`]s and [`Orders`].
    Join {
        contact: Contact = 1 (message, required),
        /// The unit has joined before, and may hold cells.
        is_back: bool = 2 (bool),
        /// Whose data folder it has, unless that is still empty.
        deployment: Option<u64> = 3 (fixed64, optional),
    }

    /// From a unit to the controller.
    Report {
        /// Reservations whose writer has let go, without the unit knowing whether it published them.
        abandoned: Vec<u64> = 1 (uint64, repeated),
        /// If not 0, asks to have this number sent back, behind all orders given so far.
        barrier: u64 = 2 (uint64),
        /// In a heartbeat; as in a [`Contact`].
        stored: Option<u64> = 3 (uint64, optional),
        /// At the start of a unit with a data folder, and whenever it is asked to look.
        view: Option<View> = 4 (message, optional),
        inherited: Option<Inherited> = 5 (message, optional),
        /// In a heartbeat. With a data folder it can follow what is free.
        disk_capacity: Option<u64> = 6 (uint64, optional),
        /// The number of an [`Inherit`] whose files it cannot read, and has not touched.
        declined: Option<u64> = 7 (uint64, optional),
    }

    View {
        /// Those whose files the unit can see.
        units: Vec<u32> = 1 (uint32, repeated),
    }

    /// Has a unit take over the files of others that are gone. The first also tells it who it is.
    Inherit {
        /// Counts up, so that a repeated order is noticed.
        number: u64 = 1 (uint64),
        deployment: u64 = 2 (fixed64),
        heir: u32 = 3 (uint32),
        ancestors: Vec<u32> = 4 (uint32, repeated),
        /// Ascending. All else in their files is to be freed.
        live: Slices = 5 (message, required),
    }

    /// The unit serves the cells of an [`Inherit`].
    Inherited {
        number: u64 = 1 (uint64),
        /// The live ones that it has not found.
        missing: Slices = 2 (message, required),
    }

    /// From the controller to a unit, to be applied in the order of the fields.
    Orders {
        /// Published allocations, which now outlive their writer.
        seal: Vec<u64> = 1 (uint64, repeated),
        /// Abandoned allocations that will never be published.
        abort: Vec<u64> = 2 (uint64, repeated),
        free: Slices = 3 (message, required),
        barrier: u64 = 4 (uint64),
        /// Cells that are about to be taken.
        read_ahead: Slices = 5 (message, required),
        /// Asks for a [`View`].
        look: bool = 6 (bool),
        inherit: Vec<Inherit> = 7 (message, repeated),
        /// The ids of versions whose mirrors are of no more use.
        unmirror: Vec<u64> = 8 (uint64, repeated),
        /// Whether it is to refuse new reservations from now on.
        is_draining: Option<bool> = 9 (bool, optional),
        /// Asks its process to drain it, within so many milliseconds.
        drain_within_ms: Option<u64> = 10 (uint64, optional),
    }

    /// Asks for the live units.
    Directory {}

    Units {
        contacts: BTreeMap<u32, Contact> = 1 (btree_map = "uint32, message"),
        /// How many absent units have files that a live one can see, and does not serve yet.
        unserved_estates: u64 = 2 (uint64),
        /// Some with a data folder are away, and may yet come back.
        are_some_awaited: bool = 3 (bool),
    }
}

impl Usage {
    /// Of cells, reservations and pins. What is both in memory and in a data folder counts once.
    pub fn held_bytes(&self) -> u64 {
        let in_memory = self.used.saturating_sub(self.mirrored + self.left_to_views);
        if self.is_durable { in_memory.max(self.spilled) } else { in_memory + self.spilled }
    }
}

impl Pinned {
    pub fn has_bytes(&self) -> bool {
        !self.stale && !self.is_too_large && self.damage.is_none()
    }
}
