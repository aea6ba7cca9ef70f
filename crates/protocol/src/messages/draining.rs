//! Between the controller and the process of a unit that moves its cells to others, as any client could.

use super::Stripe;
use crate::Slice;

macro_rules! draining_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            AskToDrain = 100 => Done, Change;
            BeginDrain = 101 => Done, Passing;
            ListPieces = 102 => PieceList, Passing;
            Relocate = 103 => Done, Change;
            EndDrain = 104 => Done, Passing;
            ShowDrain = 105 => DrainState, Passing;
        } replies { PieceList = 100, DrainState = 101 } }
    };
}

messages! {
    /// Has the unit's own process drain it.
    AskToDrain {
        unit: u32 = 1 (uint32),
        timeout_ms: u64 = 2 (uint64),
    }

    /// The unit takes no new cells until this is released.
    BeginDrain {
        unit: u32 = 1 (uint32),
    }

    /// Gives the next pieces that the unit has, and keeps them from being freed until it is released.
    ListPieces {
        unit: u32 = 1 (uint32),
        from: PieceCursor = 2 (message, required),
        /// A row's pieces come together, so this may be exceeded.
        bytes_max: u64 = 3 (uint64),
    }

    /// Partitions may change places meanwhile, so a pass can miss some.
    #[derive(Copy)]
    PieceCursor {
        /// Its position. Weights come after the last.
        partition: u64 = 1 (uint64),
        row: u64 = 2 (uint64),
    }

    PieceList {
        /// `None` for a stretch of weights, which comes alone.
        partition: Option<String> = 1 (string, optional),
        pieces: Vec<RowPiece> = 2 (message, repeated),
        next: Option<PieceCursor> = 3 (message, optional),
    }

    #[derive(Copy)]
    RowPiece {
        /// One that has it.
        row: u64 = 1 (uint64),
        /// The unit that it was put in.
        home: u32 = 2 (uint32),
        allocation: u64 = 3 (uint64),
        offset: u64 = 4 (uint64),
        length: u64 = 5 (uint64),
    }

    /// The pieces lie end to end in a new allocation too. All cells that still have them are to name that.
    Relocate {
        unit: u32 = 1 (uint32),
        partition: Option<String> = 2 (string, optional),
        pieces: Vec<RowPiece> = 3 (message, repeated),
        to: Stripe = 4 (message, required),
    }

    EndDrain {
        unit: u32 = 1 (uint32),
        outcome: DrainOutcome = 2 (message, required),
    }

    DrainOutcome {
        left_bytes: u64 = 1 (uint64),
        /// Why any are left.
        cause: String = 2 (string),
        /// The unit is about to stop.
        is_leaving: bool = 3 (bool),
    }

    ShowDrain {
        unit: u32 = 1 (uint32),
    }

    DrainState {
        is_under_way: bool = 1 (bool),
        moved_bytes: u64 = 2 (uint64),
        outcome: Option<DrainOutcome> = 3 (message, optional),
    }
}

impl RowPiece {
    pub fn slice(&self) -> Slice {
        Slice { allocation: self.allocation, offset: self.offset, length: self.length }
    }
}
