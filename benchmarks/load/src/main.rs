//! Does for a controller what `redis-benchmark` does for Redis: one thread keeps many connections busy, at a small
//! part of what a client costs. The rows' bytes are in a unit before the clock starts, and are not read.
//!
//! It prints a line when it starts, and then the number of requests that were answered.

mod line;

use clap::Parser;
use futures_util::future::try_join_all;
use headrace_net::Dialer;
use headrace_protocol::messages::{
    Acknowledge, Clear, Directory, Fields, GivenTags, Publish, Reserve, Resolve, Rows, Service, Stripe, Take,
    WrittenColumn,
};
use headrace_protocol::tag::{Token, Writer};
use headrace_protocol::{Blobs, Cells, Format, Kind, Result};

use self::line::Line;

const PARTITION: &str = "train";
const FIELDS: [&str; 4] = ["field0", "field1", "field2", "field3"];
const CELL_BYTES: u64 = 64;
const TAG: [Token; 5] =
    [Token::Map(2), Token::Text("status"), Token::Text("finished"), Token::Text("version"), Token::Int(7)];
/// The rows that each connection puts first.
const BACKLOG: usize = 256;
const REQUESTS_PER_ROW: usize = 5;

#[derive(Parser)]
struct Arguments {
    /// Of a controller that has a unit.
    address: String,
    #[arg(long)]
    connections: usize,
    /// Requests of each connection.
    #[arg(long)]
    in_flight: usize,
    /// For each connection.
    #[arg(long)]
    rows: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { address, connections, in_flight, rows } = Arguments::parse();
    let (dialer, unit_dialer) = (Dialer::new(None, false)?, Dialer::new(None, true)?);
    let mut lines = Vec::new();
    for _ in 0..connections {
        lines.push(Line::to_controller(dialer.dial(&address, Service::Controller).await?.socket).await?);
    }
    let (unit, contact) = lines[0].ask([Directory {}]).await?.remove(0).contacts.pop_first().expect("there is a unit");
    let mut store = Line::to_unit(unit_dialer.dial(&contact.address, Service::Unit).await?.socket);
    let mut shares = Vec::new();
    for (connection, line) in lines.iter_mut().enumerate() {
        let mut puts = Vec::new();
        for row in 0..BACKLOG + rows {
            puts.push(store_row(&mut store, unit, &format!("sample-{connection}-{row}")).await?);
        }
        line.ask(puts.drain(..BACKLOG)).await?;
        shares.push(puts);
    }
    println!("started");
    let passes = lines.into_iter().zip(shares).map(|(line, puts)| tokio::spawn(pass_rows(line, puts, in_flight)));
    try_join_all(passes).await.expect("every answer is right").into_iter().collect::<Result<()>>()?;
    println!("{}", connections * rows * REQUESTS_PER_ROW);
    Ok(())
}

/// Returns the put that would make the row known.
async fn store_row(store: &mut Line, unit: u32, key: &str) -> Result<Publish> {
    let length = CELL_BYTES * FIELDS.len() as u64;
    let reserve = Reserve { length, bytes: vec![b'v'; length as usize], ..Reserve::default() };
    let stripes = vec![Stripe { first_row: 0, unit, allocation: store.ask([reserve]).await?[0].allocation }];
    let cells = Cells::alike(1, Format::plain(Kind::Bytes), &[], CELL_BYTES);
    let columns = FIELDS.map(|field| WrittenColumn::new(field.into(), cells.clone(), None)).into();
    let mut tag = Writer::default();
    TAG.into_iter().try_for_each(|token| tag.push(token))?;
    let (rows, tags) = (Rows::by_key(Blobs::from_iter([key])), GivenTags::ForEach(Blobs::from_iter([tag.as_bytes()])));
    Ok(Publish { stripes, ..Publish::new(PARTITION, Some(rows), Some(tags), None, columns)? })
}

/// Puts a row, takes and acknowledges the oldest, locates that and clears it, over and over.
async fn pass_rows(mut line: Line, mut puts: Vec<Publish>, in_flight: usize) -> Result<()> {
    let names = Vec::from(FIELDS.map(String::from));
    let (partition, task, fields) = (PARTITION.into(), "update".into(), names.clone());
    let take = Take { partition, task, fields, row_count: Some(1), timeout_ms: 60_000, ..Take::default() };
    let resolve = Resolve { partition: PARTITION.into(), fields: Some(Fields { names }), ..Resolve::default() };
    let clear = Clear { partition: PARTITION.into(), ..Clear::default() };
    while !puts.is_empty() {
        let count = line.ask(puts.drain(puts.len().saturating_sub(in_flight)..)).await?.len();
        let batches = line.ask(std::iter::repeat_n(take.clone(), count)).await?;
        line.ask(batches.iter().map(|batch| Acknowledge { lease: batch.lease, rows: None })).await?;
        let rows = || batches.iter().map(|batch| Rows::by_key(batch.rows.keys.clone()));
        let located = line.ask(rows().map(|rows| Resolve { rows, ..resolve.clone() })).await?;
        for (batch, located) in batches.iter().zip(located) {
            assert!(located.columns.len() == FIELDS.len() && located.columns == batch.columns);
        }
        line.ask(rows().map(|rows| Clear { rows: Some(rows), ..clear.clone() })).await?;
    }
    Ok(())
}
