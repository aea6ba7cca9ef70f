//! Between a client and the controller: taking rows, and following what happens to them.

use super::{LeaseId, LocatedColumn, RowList};
use crate::limits::{CONSUMERS_PER_SPLIT_MAX, check_batch, check_distinct, check_name};
use crate::{Blobs, Result, ensure};

macro_rules! streaming_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Take = 17 => Taken, Passing;
            Acknowledge = 18 => Done, Change;
            Seal = 20 => Done, Change;
            SetLifetime = 21 => Done, Change;
            ListSetAside = 22 => RowList, Change if |it| it.retry;
            ListGroups = 23 => Groups, Passing;
            Follow = 24 => Changes, Passing;
            ListLost = 26 => RowList, Change if |it| it.clear;
        } replies { Taken = 14, Groups = 17, Changes = 18 } }
    };
}

/// Waits for rows that have all of `fields` and that `task` has not had, and leases them to the connection.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Take {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(string, tag = "2")]
    pub task: String,
    #[prost(string, repeated, tag = "3")]
    pub fields: Vec<String>,
    /// For each rank. With `tokens_max`, an upper bound.
    #[prost(uint64, optional, tag = "4")]
    pub row_count: Option<u64>,
    #[prost(uint64, tag = "5")]
    pub timeout_ms: u64,
    /// A tag whose entries say what a row's entries must be: a scalar, or a map from operator to operand. Empty for none.
    #[prost(bytes = "vec", tag = "6")]
    pub filter: Vec<u8>,
    #[prost(uint64, optional, tag = "7")]
    pub group_size: Option<u64>,
    #[prost(message, required, tag = "8")]
    pub order: Order,
    /// For each rank.
    #[prost(uint64, optional, tag = "9")]
    pub tokens_max: Option<u64>,
    /// A row's tokens are its size on this field's ragged axis. By default, the greatest in any of `fields`.
    #[prost(string, optional, tag = "10")]
    pub token_field: Option<String>,
    /// A row's tokens are this entry of its tag.
    #[prost(string, optional, tag = "11")]
    pub token_tag: Option<String>,
    #[prost(message, optional, tag = "12")]
    pub seat: Option<Seat>,
    #[prost(message, required, tag = "13")]
    pub terms: Terms,
    /// Tells the connection's consumers apart. The end of a stream does not wait for a consumer that waits for it.
    #[prost(uint64, tag = "14")]
    pub consumer: u64,
    /// Its consumer is still at work on earlier batches. It does not wait for the end of a stream, but is told
    /// `Drained` as soon as that is near, upon which the consumer asks again.
    #[prost(bool, tag = "15")]
    pub is_prefetch: bool,
    /// Tells the connection's loops over streams apart; 0 outside of any. A rank that begins another has restarted.
    #[prost(uint64, tag = "16")]
    pub stream: u64,
}

/// The default is arrival.
#[derive(Eq, PartialOrd, Ord, Clone, PartialEq, prost::Message)]
pub struct Order {
    #[prost(string, optional, tag = "1")]
    pub by_tag: Option<String>,
    #[prost(bool, tag = "2")]
    pub descending: bool,
    /// Draws at random.
    #[prost(uint64, optional, tag = "3")]
    pub seed: Option<u64>,
    #[prost(string, optional, tag = "4")]
    pub weight_tag: Option<String>,
}

/// One process's place among the consumers that split each batch. All replicas of a rank get the same rows.
#[derive(Copy, Clone, PartialEq, prost::Message)]
pub struct Seat {
    #[prost(uint64, tag = "1")]
    pub rank: u64,
    #[prost(uint64, tag = "2")]
    pub ranks: u64,
    #[prost(uint64, tag = "3")]
    pub replica: u64,
    #[prost(uint64, tag = "4")]
    pub replicas: u64,
}

/// What becomes of taken rows.
#[derive(Copy, Clone, PartialEq, prost::Message)]
pub struct Terms {
    /// They are offered again unless they are acknowledged within this time.
    #[prost(uint64, optional, tag = "1")]
    pub lease_ms: Option<u64>,
    /// They are set aside after this many deliveries that failed.
    #[prost(uint64, optional, tag = "2")]
    pub attempts_max: Option<u64>,
    /// They are offered until they have been acknowledged this many times. The default is once.
    #[prost(uint64, optional, tag = "3")]
    pub uses: Option<u64>,
}

impl Take {
    pub fn check(&self) -> Result<()> {
        check_name("partition", &self.partition)?;
        check_name("task", &self.task)?;
        self.fields.iter().try_for_each(|field| check_name("field", field))?;
        check_distinct("field", &self.fields)?;
        let Terms { lease_ms, attempts_max, uses } = self.terms;
        let counts = [self.row_count, self.group_size, self.tokens_max, lease_ms, attempts_max, uses];
        for (name, count) in ["rows", "group_size", "max_tokens", "lease", "max_attempts", "uses"].iter().zip(counts) {
            ensure!(count != Some(0), InvalidInput, "`{name}` must be more than 0");
        }
        self.seat.iter().try_for_each(Seat::check)?;
        self.order.check()?;
        self.check_size()
    }

    pub fn ranks(&self) -> u64 {
        self.seat.map_or(1, |seat| seat.ranks)
    }

    /// The fewest rows that make a full batch for all ranks.
    pub fn rows_min(&self) -> u64 {
        let for_each = self.row_count.filter(|_| self.tokens_max.is_none()).or(self.group_size).unwrap_or(1);
        for_each.saturating_mul(self.ranks())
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

#[derive(Clone, PartialEq, prost::Message)]
pub struct Taken {
    #[prost(message, required, tag = "1")]
    pub rows: RowList,
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<LocatedColumn>,
    #[prost(message, required, tag = "3")]
    pub lease: LeaseId,
}

/// Ends a lease in success. It can be repeated, and fails if the lease has ended in any other way.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Acknowledge {
    #[prost(message, required, tag = "1")]
    pub lease: LeaseId,
}

/// Ends the adding of rows to a partition.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Seal {
    #[prost(string, tag = "1")]
    pub partition: String,
}

/// When a partition's rows are cleared without being asked. Checkpoints store it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Lifetime {
    /// Once all of these have acknowledged a row, if there are any.
    #[prost(string, repeated, tag = "1")]
    pub tasks: Vec<String>,
    /// This long after a row was created, or as soon after that as no task holds it.
    #[prost(uint64, optional, tag = "2")]
    pub time_to_live_ms: Option<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SetLifetime {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(message, required, tag = "2")]
    pub lifetime: Lifetime,
}

/// Asks for the rows that a task has failed on too often.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ListSetAside {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(string, tag = "2")]
    pub task: String,
    /// Also has them offered again.
    #[prost(bool, tag = "3")]
    pub retry: bool,
}

/// Asks for the groups whose rows with all of `fields` are no whole, positive multiple of `group_size`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ListGroups {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(uint64, tag = "2")]
    pub group_size: u64,
    #[prost(string, repeated, tag = "3")]
    pub fields: Vec<String>,
}

/// Oldest first.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Groups {
    #[prost(message, required, tag = "1")]
    pub labels: Blobs,
    /// How many such rows each has left over.
    #[prost(uint64, repeated, tag = "2")]
    pub counts: Vec<u64>,
}

/// Waits for changes to a partition's keyed rows.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Follow {
    #[prost(string, tag = "1")]
    pub partition: String,
    /// From the last [`Changes`]. If absent, every row counts as changed.
    #[prost(string, optional, tag = "2")]
    pub cursor: Option<String>,
    /// Applies to the changed rows, as in a [`Take`].
    #[prost(bytes = "vec", tag = "3")]
    pub filter: Vec<u8>,
    #[prost(uint64, tag = "4")]
    pub timeout_ms: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Changes {
    /// Rows that were written, in their present state, in the order of their last write.
    #[prost(message, required, tag = "1")]
    pub changed: RowList,
    /// Keys that were cleared. One that is among the changed too has since been put again.
    #[prost(message, required, tag = "2")]
    pub cleared: Blobs,
    #[prost(string, tag = "3")]
    pub cursor: String,
}

/// Asks for the rows that have a cell in a unit that is gone.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ListLost {
    #[prost(string, tag = "1")]
    pub partition: String,
    /// Also removes them.
    #[prost(bool, tag = "2")]
    pub clear: bool,
}
