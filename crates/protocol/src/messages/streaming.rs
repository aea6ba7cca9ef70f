//! Between a client and the controller: taking rows, and following what happens to them.

use super::{LeaseId, LocatedColumn, RowList, Rows};
use crate::limits::{CONSUMERS_PER_SPLIT_MAX, check_batch, check_distinct, check_name};
use crate::{Blobs, Result, ensure};

macro_rules! streaming_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Take = 17 => Taken, Passing;
            Acknowledge = 18 => Done, Change;
            Renew = 35 => Done, Passing;
            Seal = 20 => Done, Change;
            SetLifetime = 21 => Done, Change;
            ListSetAside = 22 => RowList, Change if |it| it.retry;
            ListGroups = 23 => Groups, Passing;
            Follow = 24 => Changes, Passing;
            FollowMore = 49 => Changes, Passing;
            ListLost = 26 => RowList, Change if |it| it.clear;
            Mark = 30 => Done, Change;
            Rewind = 31 => Rewound, Change;
            ListMarks = 32 => Fields, Passing;
        } replies { Taken = 14, Groups = 17, Changes = 18, Rewound = 30, Fields = 31 } }
    };
}

messages! {
    /// Waits for rows that have all of `fields` and that `task` has not had, and leases them to the connection.
    Take {
        partition: String = 1 (string),
        task: String = 2 (string),
        fields: Vec<String> = 3 (string, repeated),
        /// For each rank. With `tokens_max`, an upper bound.
        row_count: Option<u64> = 4 (uint64, optional),
        timeout_ms: u64 = 5 (uint64),
        /// A tag whose entries say what a row's entries must be: a scalar, or a map from operator to operand. Empty for
        /// none.
        filter: Vec<u8> = 6 (bytes = "vec"),
        group_size: Option<u64> = 7 (uint64, optional),
        order: Order = 8 (message, required),
        /// For each rank.
        tokens_max: Option<u64> = 9 (uint64, optional),
        /// A row's tokens are its size on this field's ragged axis. By default, the greatest in any of `fields`.
        token_field: Option<String> = 10 (string, optional),
        /// A row's tokens are this entry of its tag.
        token_tag: Option<String> = 11 (string, optional),
        seat: Option<Seat> = 12 (message, optional),
        terms: Terms = 13 (message, required),
        /// Tells the connection's consumers apart. The end of a stream does not wait for a consumer that waits for it.
        consumer: u64 = 14 (uint64),
        /// Its number among the connection's, if its consumer is still at work on earlier batches. It does not wait for
        /// the end of a stream, but is told `Drained` as soon as that is near, upon which the consumer asks again.
        prefetch: Option<u64> = 15 (uint64, optional),
        /// Tells the connection's loops over streams apart; 0 outside of any. A rank that begins another has restarted.
        stream: u64 = 16 (uint64),
        /// For each rank. With this many it does not wait for a full batch.
        rows_enough: Option<u64> = 17 (uint64, optional),
        /// Those of `fields` of which only parts will be read, and which are therefore not read ahead.
        sliced_fields: Vec<String> = 18 (string, repeated),
        /// The prefetches that its loop has cancelled, whose releases may come later than this.
        cancelled_prefetches: Vec<u64> = 20 (uint64, repeated),
    }

    /// The default is arrival.
    #[derive(Eq, PartialOrd, Ord)]
    Order {
        by_tag: Option<String> = 1 (string, optional),
        descending: bool = 2 (bool),
        /// Draws at random.
        seed: Option<u64> = 3 (uint64, optional),
        weight_tag: Option<String> = 4 (string, optional),
    }

    /// One process's place among the consumers that split each batch. All replicas of a rank get the same rows.
    #[derive(Copy)]
    Seat {
        rank: u64 = 1 (uint64),
        ranks: u64 = 2 (uint64),
        replica: u64 = 3 (uint64),
        replicas: u64 = 4 (uint64),
    }

    /// What becomes of taken rows.
    #[derive(Copy)]
    Terms {
        /// They are offered again unless they are acknowledged within this time.
        lease_ms: Option<u64> = 1 (uint64, optional),
        /// They are set aside after this many deliveries that failed.
        attempts_max: Option<u64> = 2 (uint64, optional),
        /// They are offered until they have been acknowledged this many times. The default is once.
        uses: Option<u64> = 3 (uint64, optional),
    }

    Taken {
        rows: RowList = 1 (message, required),
        columns: Vec<LocatedColumn> = 2 (message, repeated),
        lease: LeaseId = 3 (message, required),
    }

    /// Ends a lease in success. It can be repeated, and fails if the lease has ended in any other way.
    Acknowledge {
        lease: LeaseId = 1 (message, required),
        /// Only for these rows, by id. The lease ends once it holds no others.
        rows: Option<Rows> = 2 (message, optional),
    }

    /// Gives a lease its whole time again.
    Renew {
        lease: LeaseId = 1 (message, required),
    }

    /// Ends the adding of rows to a partition.
    Seal {
        partition: String = 1 (string),
    }

    /// When a partition's rows are cleared without being asked. Checkpoints store it.
    Lifetime {
        /// Once all of these have acknowledged a row, if there are any.
        tasks: Vec<String> = 1 (string, repeated),
        /// This long after a row was created, or as soon after that as no task holds it.
        time_to_live_ms: Option<u64> = 2 (uint64, optional),
    }

    SetLifetime {
        partition: String = 1 (string),
        lifetime: Lifetime = 2 (message, required),
    }

    /// Asks for the rows that a task has failed on too often.
    ListSetAside {
        partition: String = 1 (string),
        task: String = 2 (string),
        /// Also has them offered again.
        retry: bool = 3 (bool),
    }

    /// Asks for the groups whose rows with all of `fields` are no whole, positive multiple of `group_size`.
    ListGroups {
        partition: String = 1 (string),
        group_size: u64 = 2 (uint64),
        fields: Vec<String> = 3 (string, repeated),
    }

    /// Oldest first.
    Groups {
        labels: Blobs = 1 (message, required),
        /// How many such rows each has left over.
        counts: Vec<u64> = 2 (uint64, repeated),
    }

    /// Waits for changes to a partition's keyed rows.
    Follow {
        partition: String = 1 (string),
        /// From the last [`Changes`]. If absent, every row counts as changed, and they come in pages as a list's do.
        cursor: Option<String> = 2 (string, optional),
        /// Applies to the changed rows, as in a [`Take`].
        filter: Vec<u8> = 3 (bytes = "vec"),
        timeout_ms: u64 = 4 (uint64),
    }

    /// As a [`ListMore`](super::ListMore).
    FollowMore {
        follow: u64 = 1 (uint64),
        pages: u64 = 2 (uint64),
    }

    Changes {
        /// Rows that were written, in their present state, in the order of their last write.
        changed: RowList = 1 (message, required),
        /// Keys that were cleared. One that is among the changed too has since been put again.
        cleared: Blobs = 2 (message, required),
        /// Only on the first page.
        cursor: String = 3 (string),
        has_more: bool = 4 (bool),
    }

    /// Asks for the rows that have a cell in a unit that is gone.
    ListLost {
        partition: String = 1 (string),
        /// Also removes them.
        clear: bool = 2 (bool),
    }

    /// Gives a name to what a task has had so far. An earlier mark of that name is dropped.
    Mark {
        partition: String = 1 (string),
        task: String = 2 (string),
        name: String = 3 (string),
        /// How many of its newest marks the task keeps.
        keep: u64 = 4 (uint64),
        /// As in a [`Cut`](super::Cut).
        finished: Vec<LeaseId> = 5 (message, repeated),
    }

    /// Takes a task back to one of its marks, or else to its start.
    Rewind {
        partition: String = 1 (string),
        task: String = 2 (string),
        mark: Option<String> = 3 (string, optional),
    }

    Rewound {
        /// Those that are offered again.
        rows: u64 = 1 (uint64),
    }

    /// Asks for the names of a task's marks, oldest first.
    ListMarks {
        partition: String = 1 (string),
        task: String = 2 (string),
    }
}

impl Take {
    pub fn check(&self) -> Result<()> {
        check_name("partition", &self.partition)?;
        check_name("task", &self.task)?;
        self.fields.iter().try_for_each(|field| check_name("field", field))?;
        check_distinct("field", &self.fields)?;
        let Terms { lease_ms, attempts_max, uses } = self.terms;
        let counts = [self.row_count, self.group_size, self.tokens_max, lease_ms, attempts_max, uses, self.rows_enough];
        let names = ["rows", "group_size", "max_tokens", "lease", "max_attempts", "uses", "min_rows"];
        for (name, count) in names.iter().zip(counts) {
            ensure!(count != Some(0), InvalidInput, "`{name}` must be more than 0");
        }
        self.seat.iter().try_for_each(Seat::check)?;
        self.order.check()?;
        self.check_size()
    }

    pub fn ranks(&self) -> u64 {
        self.seat.map_or(1, |seat| seat.ranks)
    }

    /// The fewest rows that it settles for, for all ranks.
    pub fn rows_min(&self) -> u64 {
        let for_each = self.row_count.filter(|_| self.tokens_max.is_none()).or(self.group_size).unwrap_or(1);
        for_each.saturating_mul(self.ranks()).min(self.rows_enough_for_all().unwrap_or(u64::MAX))
    }

    /// In whole groups.
    pub fn rows_enough_for_all(&self) -> Option<u64> {
        let for_each = self.rows_enough?.checked_next_multiple_of(self.group_size.unwrap_or(1));
        Some(for_each.unwrap_or(u64::MAX).saturating_mul(self.ranks()))
    }

    fn check_size(&self) -> Result<()> {
        ensure!(
            self.row_count.or(self.tokens_max).is_some(),
            InvalidInput,
            "a take needs `rows`, `max_tokens` or both"
        );
        check_batch(self.row_count.or(self.group_size).unwrap_or(1) as usize, self.fields.len())?;
        if let (Some(rows), Some(group_size)) = (self.row_count, self.group_size) {
            ensure!(rows % group_size == 0, InvalidInput, "{rows} rows are not whole groups of {group_size}");
        }
        if let (Some(rows), Some(enough)) = (self.row_count, self.rows_enough) {
            ensure!(
                enough <= rows,
                InvalidInput,
                "`min_rows` is {enough}, which is more than the {rows} rows asked for"
            );
        }
        if let Some(field) = &self.token_field {
            ensure!(self.token_tag.is_none(), InvalidInput, "give `token_field` or `token_tag`, not both");
            ensure!(self.fields.contains(field), InvalidInput, "`token_field` {field:?} is not among the fields");
        }
        let can_count = self.token_tag.is_some() || !self.fields.is_empty();
        ensure!(self.tokens_max.is_none() || can_count, InvalidInput, "`max_tokens` needs a field or `token_tag`");
        Ok(())
    }
}

impl Order {
    fn check(&self) -> Result<()> {
        ensure!(self.by_tag.is_none() || self.seed.is_none(), InvalidInput, "give `order_by` or `seed`, not both");
        ensure!(self.by_tag.is_some() || !self.descending, InvalidInput, "`descending` needs `order_by`");
        ensure!(self.seed.is_some() || self.weight_tag.is_none(), InvalidInput, "`weight_by` needs a `seed`");
        Ok(())
    }
}

impl Seat {
    fn check(&self) -> Result<()> {
        let Self { rank, ranks, replica, replicas } = *self;
        ensure!(rank < ranks, InvalidInput, "there is no rank {rank} among {ranks} ranks");
        ensure!(replica < replicas, InvalidInput, "there is no replica {replica} among {replicas} replicas");
        ensure!(
            ranks.saturating_mul(replicas) <= CONSUMERS_PER_SPLIT_MAX,
            InvalidInput,
            "{ranks} ranks of {replicas} replicas; the limit is {CONSUMERS_PER_SPLIT_MAX} processes"
        );
        Ok(())
    }
}
