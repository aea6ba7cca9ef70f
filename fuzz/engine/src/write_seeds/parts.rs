//! What scripts of requests are made of.

use headrace_fuzz_engine::deployment::ISSUER;
use headrace_fuzz_engine::script::{Cue, Event};
use headrace_protocol::messages::*;
use headrace_protocol::{Blobs, CellsBuilder, Format, Kind, Layout};
use prost::Message;

/// `{"n": {">=": 1}}`
pub const FILTER: &[u8] = b"\x81\xa1n\x81\xa2>=\x01";
/// `{"n": {"in": [1, 2.5, "a"]}}`
pub const CHOICE: &[u8] = b"\x81\xa1n\x81\xa2in\x93\x01\xca\x40\x20\x00\x00\xa1a";
pub const ROWS: u64 = 4;
/// The id of the put that every script starts with. The next request gets the next.
pub const PUT: u64 = 2;

/// Requests are numbered from 1.
#[derive(Default)]
pub struct Script(pub Vec<(u64, Vec<u8>)>);

impl Script {
    pub fn then(mut self, connection: u8, event: Event, message: impl Message) -> Self {
        let cue = Cue { request: self.0.len() as u8 + 1, connection, event, delay: 1 };
        self.0.push((cue.id(), message.encode_to_vec()));
        self
    }

    pub fn ask(self, request: impl Into<Request>) -> Self {
        self.then(0, Event::ToController, request.into())
    }

    pub fn ask_as(self, connection: u8, request: impl Into<Request>) -> Self {
        self.then(connection, Event::ToController, request.into())
    }

    pub fn ask_unit(self, request: impl Into<Request>) -> Self {
        self.then(0, Event::ToUnit, request.into())
    }

    pub fn event(self, event: Event) -> Self {
        self.then(0, event, ())
    }
}

pub fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

pub fn keys() -> Rows {
    Rows::by_key(["a", "b", "c", "d"].into_iter().collect())
}

pub fn ids() -> Rows {
    Rows::by_id((0..ROWS).collect(), ISSUER)
}

pub fn tags() -> Blobs {
    (0..ROWS as u8).map(|row| [0x81, 0xa1, b'n', row]).collect()
}

pub fn groups() -> Blobs {
    [[1], [1], [2], [2]].into_iter().collect()
}

/// It has 400 bytes.
pub fn column(field: &str) -> WrittenColumn {
    let mut cells = CellsBuilder::default();
    let format = cells.format(&Format::new(Kind::Tensor, Layout::Jagged, "int32", 4));
    (1..=ROWS).for_each(|row| cells.push(format, &[row, 10], 40 * row));
    WrittenColumn::new(field.into(), cells.finish(), Some(0))
}

pub fn reserve() -> Reserve {
    Reserve {
        length: 400,
        timeout_ms: 5,
        cell_runs: (1..=ROWS).flat_map(|row| [1, 40 * row]).collect(),
        ..Reserve::default()
    }
}

pub fn stripes(allocation: u64) -> Vec<Stripe> {
    vec![Stripe { first_row: 0, unit: 1, allocation }]
}

pub fn put(rows: Option<Rows>, field: &str, stripes: Vec<Stripe>) -> Publish {
    let publish =
        Publish::new("p", rows, Some(GivenTags::ForEach(tags())), Some(groups()), vec![column(field)]).unwrap();
    Publish { stripes, describe: true, ..publish }
}

pub fn stocked() -> Script {
    Script::default().ask_unit(reserve()).ask(put(Some(keys()), "x", stripes(1)))
}

pub fn take() -> Take {
    let (partition, task, fields) = ("p".into(), "t".into(), names(&["x"]));
    Take { partition, task, fields, row_count: Some(2), timeout_ms: 20, ..Take::default() }
}

pub fn lease(number: u64) -> LeaseId {
    LeaseId { run: ISSUER, number }
}
