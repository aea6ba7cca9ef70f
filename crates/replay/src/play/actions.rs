//! Turns steps into calls, and checks what they read.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use headrace::{Call, Partition};
use headrace_client_core::{EncodedPartition, EncodedPut, Gathered, Reading, Window, Windows, run_here};
use headrace_protocol::messages::{
    Clear, Count, Describe, Directory, Fields, GivenTags, Link, Order, Resolve, Rows, Take, WrittenColumn,
};
use headrace_protocol::tag::{Token, Writer};
use headrace_protocol::{Blobs, BlobsBuilder, CellsBuilder, Format, Kind, Result, ensure, error};

use super::Player;
use crate::plan::{Action, Batch, Column, Manner, Number, Step, scaled};

/// How long a put waits for room before the run is given up.
const PUT_TIMEOUT: Duration = Duration::from_secs(10);
/// Checking more than this would hold up the other steps, so it gets a thread.
const INLINE_CHECK_BYTES_MAX: u64 = 1 << 20;

/// One worker at work in one partition.
struct Actor<'a> {
    player: &'a Player,
    partition: &'a Partition,
    encoded: &'a EncodedPartition,
    copy: Number,
}

impl Player {
    /// Returns the bytes that were written and read.
    pub(super) async fn act(&self, step: &Step, copy: Number) -> Result<u64> {
        let worker = copy as usize * self.plan.workers as usize + step.worker as usize;
        let partition = &self.clients[worker % self.clients.len()].partition(&self.partition(copy, step.partition));
        let actor = Actor { player: self, partition, encoded: EncodedPartition::of(partition), copy };
        actor.act(&step.action).await.map_err(|cause| cause.context(step.action.name()))
    }

    /// Has each connection reach a storage unit, so that the first requests do not pay for that.
    pub(super) async fn warm_up(&self) -> Result<()> {
        let visits = self.clients.iter().zip(0..).map(async |(client, number)| {
            let probe = self.partition(0, 0);
            let (partition, key) = (client.partition(&probe), [format!("warm-up {number}")]);
            let put = headrace::Put::new().keys(&key).column("warm-up", headrace::Column::bytes([[0]]));
            run_here(&mut partition.put(put.timeout(PUT_TIMEOUT))).await?;
            run_here(&mut partition.get(&key)).await?;
            run_here(&mut partition.clear(&key)).await
        });
        try_join_all(Vec::from_iter(visits)).await.map(drop)
    }
}

fn keys(rows: &[Number]) -> Blobs {
    rows.iter().map(Number::to_string).collect()
}

async fn without_bytes<T: Send + 'static>(mut call: Call<T>) -> Result<u64> {
    run_here(&mut call).await.map(|_| 0)
}

impl Actor<'_> {
    async fn act(&self, action: &Action) -> Result<u64> {
        match action {
            &Action::Sample { row, prompt_tokens, response_tokens } => {
                let batch = Batch::sample(row, prompt_tokens, response_tokens);
                let written = self.put(&batch, None, &Manner::Replace).await?;
                Ok(written + self.get(&batch).await? + self.clear(&batch.rows, None).await?)
            }
            Action::Put { batch, tag_bytes, manner } => self.put(batch, *tag_bytes, manner).await,
            Action::Get(batch) => self.get(batch).await,
            Action::Take { task, batch } => self.take(*task, batch).await,
            Action::Clear(rows) => self.clear(rows, None).await,
            Action::ClearFields { rows, fields } => self.clear(rows, Some(fields)).await,
            Action::Count(fields) => {
                let fields = fields.iter().map(|&field| self.name(field)).collect();
                without_bytes(self.encoded.ask(|partition| Count { partition, fields, filter: Vec::new() })).await
            }
            Action::Describe(rows) if !rows.is_empty() => {
                let (partition, rows) = (self.partition.name().into(), Some(Rows::by_key(keys(rows))));
                without_bytes(self.encoded.client.describe(Describe { partition, rows, fields: None, lenient: true }))
                    .await
            }
            Action::List => without_bytes(self.encoded.client.list(Some(self.partition.name()), Vec::new())).await,
            Action::Drop => without_bytes(self.partition.remove()).await,
            Action::Ask | Action::Describe(_) => without_bytes(self.encoded.client.ask(Directory {})).await,
        }
    }

    async fn clear(&self, rows: &[Number], fields: Option<&[Number]>) -> Result<u64> {
        let fields = fields.map(|fields| Fields { names: fields.iter().map(|&field| self.name(field)).collect() });
        without_bytes(self.encoded.clear(Clear { rows: Some(Rows::by_key(keys(rows))), fields, ..Clear::default() }))
            .await
    }

    async fn put(&self, batch: &Batch, tag_bytes: Option<u32>, manner: &Manner) -> Result<u64> {
        let tags = tag_bytes.map(|bytes| self.tags(&batch.rows, bytes).map(GivenTags::ForEach)).transpose()?;
        let (rows, appends) = (Some(Rows::by_key(keys(&batch.rows))), *manner == Manner::Append);
        let (finishes, timeout) = (appends && !batch.unfinished, Some(PUT_TIMEOUT));
        let mut put = EncodedPut { rows, tags, appends, finishes, timeout, ..EncodedPut::default() };
        if let Manner::Link { partition, rows } = manner {
            let partition = self.player.partition(self.copy, *partition);
            put.link = Some(Link { partition, keys: keys(rows), fields: self.fields(batch), is_tethered: false });
        } else {
            batch.columns.iter().for_each(|column| self.add_column(&mut put, column));
        }
        let bytes = WrittenColumn::total_bytes(&put.columns);
        run_here(&mut self.encoded.put(put)?).await.map(|_| bytes)
    }

    fn add_column(&self, put: &mut EncodedPut, column: &Column) {
        let (Player { contents, load, .. }, mut cells) = (self.player, CellsBuilder::default());
        let format = cells.format(&Format::plain(Kind::Bytes));
        column.cells.iter().for_each(|cell| cells.push(format, &[], scaled(cell.bytes, load.size_scale)));
        put.parts.extend(column.new_pieces(load.size_scale).flat_map(|piece| contents.parts(piece, self.copy)));
        let written = WrittenColumn::new(self.name(column.field), cells.finish(), None);
        put.columns.push(written.with_repeats(put.columns.len(), &column.repeats));
    }

    /// Each has its row's turns, and padding in place of what the recorded tag held.
    fn tags(&self, rows: &[Number], bytes: u32) -> Result<Blobs> {
        let (mut tags, mut tag, padding) = (BlobsBuilder::default(), Writer::default(), vec![0; bytes as usize]);
        for &row in rows {
            let turns = &self.player.plan.turns[row as usize];
            tag.clear();
            tag.push(Token::Map(turns.len() + 1))?;
            tag.push(Token::Text(""))?;
            tag.push(Token::Bytes(&padding))?;
            for turn in turns {
                tag.push(Token::Text(&turn.task.to_string()))?;
                tag.push(Token::Int(turn.place.into()))?;
            }
            tags.push_within_limits(tag.as_bytes())?;
        }
        Ok(tags.finish())
    }

    async fn get(&self, batch: &Batch) -> Result<u64> {
        let (rows, fields) = (Rows::by_key(keys(&batch.rows)), Some(Fields { names: self.fields(batch) }));
        let request = Resolve { rows, fields, with_unfinished: batch.unfinished, ..Resolve::default() };
        let (_, columns) = run_here(&mut self.encoded.get(request, self.reading(batch))).await?;
        self.verify(batch, columns).await
    }

    /// It does not wait, since the steps that write its rows have ended.
    async fn take(&self, task: Number, batch: &Batch) -> Result<u64> {
        let (task, fields, row_count) = (task.to_string(), self.fields(batch), Some(batch.rows.len() as u64));
        let order = Order { by_tag: Some(task.clone()), ..Order::default() };
        let take = Take { task, fields, row_count, order, ..Take::default() };
        let (rows, columns, lease) = run_here(&mut self.encoded.take(take, self.reading(batch))?).await?;
        run_here(&mut lease.acknowledge(Duration::ZERO)).await?;
        ensure!(rows.keys == keys(&batch.rows), CorruptData, "got other rows than were next");
        self.verify(batch, columns).await
    }

    fn name(&self, field: Number) -> String {
        self.player.plan.fields[field as usize].clone()
    }

    fn fields(&self, batch: &Batch) -> Vec<String> {
        batch.columns.iter().map(|column| self.name(column.field)).collect()
    }

    fn reading(&self, batch: &Batch) -> Reading {
        let bound = |bytes| Some(scaled(bytes, self.player.load.size_scale).try_into().unwrap_or(i64::MAX));
        let windows = batch.columns.iter().filter(|column| !column.slices.is_empty()).map(|column| {
            let windows = column.slices.iter().map(|it| Window { start: bound(it.start), stop: bound(it.end) });
            (self.name(column.field), windows.collect())
        });
        Reading { windows: Windows(windows.collect()), ..Reading::default() }
    }

    async fn verify(&self, batch: &Batch, columns: Vec<Gathered>) -> Result<u64> {
        let fields = columns.iter().map(|column| &column.field);
        ensure!(fields.eq(&self.fields(batch)), CorruptData, "got other fields than were asked for");
        let (Player { plan, contents, load, .. }, copy) = (self.player, self.copy);
        let (plan, contents, scale) = (Arc::clone(plan), *contents, load.size_scale);
        let (moved, is_small) = (plan.bytes_read(batch, scale), plan.bytes_of(batch, scale) <= INLINE_CHECK_BYTES_MAX);
        let check = move |expected: &[Column]| {
            for (expected, column @ Gathered { field, buffer, .. }) in expected.iter().zip(&columns) {
                for (position, (_, range)) in column.ranges().enumerate() {
                    let verdict = contents.verify(plan.stretches(expected, position, scale), copy, &buffer[range]);
                    verdict.map_err(|cause| cause.context(format_args!("field {field:?}")))?;
                }
            }
            Ok(moved)
        };
        if is_small {
            return check(&batch.columns);
        }
        let expected = batch.columns.clone();
        let checking = tokio::task::spawn_blocking(move || check(&expected));
        checking.await.map_err(|cause| error!(Unavailable, "a check failed: {cause}"))?
    }
}
