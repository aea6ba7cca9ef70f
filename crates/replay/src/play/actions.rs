//! Turns steps into calls, and checks what they read.

use std::time::Duration;

use futures_util::future::try_join_all;
use headrace::Client;
use headrace::raw::{self, Gathered, run_here};
use headrace_protocol::messages::{
    self, Clear, Describe, Directory, Fields, List, Order, Publish, Query, Resolve, Rows, Take, WrittenColumn,
};
use headrace_protocol::tag::{Token, Writer};
use headrace_protocol::{Blobs, BlobsBuilder, CellsBuilder, Format, Kind, Result, ensure, error};

use super::Player;
use super::contents::Contents;
use crate::plan::{Action, Batch, Cell, Number, Step};

/// How long a put waits for room before the run is given up.
const PUT_TIMEOUT: Duration = Duration::from_secs(10);
/// Checking more than this would hold up the other steps, so it gets a thread.
const INLINE_CHECK_BYTES_MAX: u64 = 1 << 20;

/// One worker at work in one partition.
struct Actor<'a> {
    player: &'a Player,
    client: &'a Client,
    partition: String,
    copy: Number,
}

impl Player {
    /// Returns the bytes that were written and read.
    pub(super) async fn act(&self, step: &Step, copy: Number) -> Result<u64> {
        let worker = copy as usize * self.plan.workers as usize + step.worker as usize;
        let (client, partition) = (&self.clients[worker % self.clients.len()], self.partition(copy, step.partition));
        let actor = Actor { player: self, client, partition, copy };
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

impl Actor<'_> {
    async fn act(&self, action: &Action) -> Result<u64> {
        let partition = self.partition.clone();
        match action {
            &Action::Sample { row, prompt_tokens, response_tokens } => {
                let batch = Batch::sample(row, prompt_tokens, response_tokens);
                Ok(self.put(&batch, None).await? + self.get(&batch).await? + self.clear(&batch.rows).await?)
            }
            Action::Put { batch, tag_bytes } => self.put(batch, *tag_bytes).await,
            Action::Get(batch) => self.get(batch).await,
            Action::Take { task, batch } => self.take(*task, batch).await,
            Action::Clear(rows) => self.clear(rows).await,
            Action::Describe(rows) if !rows.is_empty() => {
                self.ask(Describe { partition, rows: Some(Rows::by_key(keys(rows))), fields: None, lenient: true })
                    .await
            }
            Action::List => self.ask(List { partition: Some(partition), filter: Vec::new() }).await,
            Action::Drop => self.ask(messages::Drop { partition }).await,
            Action::Ask | Action::Describe(_) => self.ask(Directory {}).await,
        }
    }

    async fn ask<Q: Query<Answer: Send> + Send + 'static>(&self, query: Q) -> Result<u64> {
        run_here(&mut raw::ask(self.client, query)).await.map(|_| 0)
    }

    async fn clear(&self, rows: &[Number]) -> Result<u64> {
        let rows = Some(Rows::by_key(keys(rows)));
        self.ask(Clear { partition: self.partition.clone(), rows, ..Clear::default() }).await
    }

    async fn put(&self, batch: &Batch, tag_bytes: Option<u32>) -> Result<u64> {
        let (Player { contents, load, .. }, mut parts) = (self.player, Vec::new());
        let columns = self.fields(batch).into_iter().zip(&batch.columns).map(|(field, (_, cells))| {
            let mut described = CellsBuilder::default();
            let format = described.format(&Format::plain(Kind::Bytes));
            for &cell in cells {
                described.push(format, &[], cell.length(load.size_scale));
                parts.extend(contents.parts(cell, self.copy));
            }
            WrittenColumn { field, cells: described.finish(), ragged_axis: None }
        });
        let (columns, tags) = (columns.collect(), tag_bytes.map(|bytes| self.tags(&batch.rows, bytes)).transpose()?);
        let publish = Publish::new(&self.partition, Some(Rows::by_key(keys(&batch.rows))), tags, None, columns)?;
        let bytes = publish.total_bytes();
        run_here(&mut raw::put(self.client, publish, parts, PUT_TIMEOUT)).await.map(|_| bytes)
    }

    /// Each has its row's turns, and padding in place of what the recorded tag held.
    fn tags(&self, rows: &[Number], bytes: u32) -> Result<Blobs> {
        let (mut tags, mut tag, padding) = (BlobsBuilder::default(), Writer::default(), vec![0; bytes as usize]);
        for &row in rows {
            let turns = &self.player.plan.turns[row as usize];
            tag.clear();
            [Token::Map(turns.len() + 1), Token::Text(""), Token::Bytes(&padding)]
                .into_iter()
                .try_for_each(|token| tag.push(token))?;
            for turn in turns {
                tag.push(Token::Text(&turn.task.to_string()))?;
                tag.push(Token::Int(turn.place.into()))?;
            }
            tags.push_within_limits(tag.as_bytes())?;
        }
        Ok(tags.finish())
    }

    async fn get(&self, batch: &Batch) -> Result<u64> {
        let request = Resolve {
            partition: self.partition.clone(),
            rows: Rows::by_key(keys(&batch.rows)),
            fields: Some(Fields { names: self.fields(batch) }),
            ..Resolve::default()
        };
        let (_, columns) = run_here(&mut raw::get(self.client, request)).await?;
        self.verify(batch, columns).await
    }

    /// It does not wait, since the steps that write its rows have ended.
    async fn take(&self, task: Number, batch: &Batch) -> Result<u64> {
        let request = Take {
            partition: self.partition.clone(),
            task: task.to_string(),
            fields: self.fields(batch),
            row_count: Some(batch.rows.len() as u64),
            order: Order { by_tag: Some(task.to_string()), ..Order::default() },
            ..Take::default()
        };
        let (rows, columns, lease) = run_here(&mut raw::take(self.client, request)).await?;
        run_here(&mut lease.acknowledge()).await?;
        ensure!(rows.keys == keys(&batch.rows), CorruptData, "got other rows than were next");
        self.verify(batch, columns).await
    }

    fn fields(&self, batch: &Batch) -> Vec<String> {
        batch.columns.iter().map(|&(field, _)| self.player.plan.fields[field as usize].clone()).collect()
    }

    async fn verify(&self, batch: &Batch, columns: Vec<Gathered>) -> Result<u64> {
        let fields = columns.iter().map(|column| &column.field);
        ensure!(fields.eq(&self.fields(batch)), CorruptData, "got other fields than were asked for");
        let (contents, copy, bytes) = (self.player.contents, self.copy, batch.bytes(self.player.load.size_scale));
        if bytes <= INLINE_CHECK_BYTES_MAX {
            return verify_columns(contents, copy, &batch.columns, &columns).map(|()| bytes);
        }
        let expected = batch.columns.clone();
        let checking = tokio::task::spawn_blocking(move || verify_columns(contents, copy, &expected, &columns));
        checking.await.map_err(|cause| error!(Unavailable, "a check failed: {cause}"))?.map(|()| bytes)
    }
}

fn verify_columns(contents: Contents, copy: Number, expected: &[(Number, Vec<Cell>)], read: &[Gathered]) -> Result<()> {
    for ((_, expected), Gathered { field, cells, buffer, starts, .. }) in expected.iter().zip(read) {
        for ((&cell, found), &start) in expected.iter().zip(cells.iter()).zip(starts) {
            let verdict = contents.verify(cell, copy, &buffer[start..start + found.length as usize]);
            verdict.map_err(|cause| cause.context(format_args!("field {field:?}")))?;
        }
    }
    Ok(())
}
