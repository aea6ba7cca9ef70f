//! Some frames are a journal's entries. If a ledger recovers from them, it gets the others, as in the `frames` target.
//!
//! Nothing may panic. What the ledger journals from then on, through compactions too, has to recover as what it holds.
//! An heir has to be able to take over its cells, and it has to serve a well-behaved client.
#![no_main]

use headrace_fuzz_engine::deployment::{ALLOWANCE, Deployment, ISSUER};
use headrace_fuzz_engine::heir::Heir;
use headrace_fuzz_engine::mutation;
use headrace_fuzz_engine::script::{self, Cue, ENTRY};
use headrace_ledger::{Ledger, Recovery};
use headrace_protocol::Result;
use headrace_protocol::messages::journal::Entry;
use headrace_protocol::messages::{Inherited, PartitionSummary, Report, Request, RequestBody, Summarize};
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};
use prost::Message;

/// About a row, so that a compaction goes on among the requests.
const RESTATED_BYTES: usize = 16;
const COMPACTION_INTERVAL: u8 = 8;

fn recover(entries: &[Entry]) -> Result<Ledger> {
    let mut recovery = Recovery::new(ISSUER, ALLOWANCE);
    entries.iter().try_for_each(|entry| recovery.replay(entry.clone()))?;
    recovery.finish()
}

/// Without the fields' counts, which leave out lost cells. The journal does not say which those are.
fn summarize(deployment: &mut Deployment, with_bytes: bool) -> Vec<PartitionSummary> {
    let partitions = deployment.ask(1, Summarize {}).partitions.into_iter();
    let bytes = |it: &PartitionSummary| if with_bytes { it.bytes } else { 0 };
    partitions.map(|it| PartitionSummary { fields: Default::default(), bytes: bytes(&it), ..it }).collect()
}

fn is_put(body: &[u8]) -> bool {
    matches!(Request::decode(body), Ok(Request { body: Some(RequestBody::Publish(_)) }))
}

/// None of the files is there.
fn bequeath_all(ledger: &mut Ledger) {
    let (mut heir, unit) = (Heir::default(), ledger.join_unit());
    Vec::from_iter(ledger.orphans()).into_iter().for_each(|orphan| ledger.bequeath(Some(orphan), unit, 0));
    for order in ledger.drain_orders().flat_map(|(_, orders)| orders.inherit) {
        let inherited = Inherited { number: order.number, missing: heir.inherit(Vec::new(), &order.live) };
        ledger.hear_unit(unit, &Report { inherited: Some(inherited), ..Report::default() });
    }
}

fuzz_target!(|bytes: &[u8]| {
    let (entries, requests): (Vec<_>, Vec<_>) = script::split(bytes).partition(|(id, _)| id & ENTRY != 0);
    let mut entries = Vec::from_iter(entries.into_iter().filter_map(|(_, body)| Entry::decode(body).ok()));
    let Ok(mut ledger) = recover(&entries) else { return };
    bequeath_all(&mut ledger);
    Deployment::around(ledger).assert_recovery();

    // Each recovery moves the counters on, so one that is made up close to their limit would end up past it.
    if entries.iter().any(|it| [it.now_ms, it.next_row, it.last_serial, it.last_lease].iter().any(|&it| it > 1 << 61)) {
        return;
    }
    // A made-up put can give a shared piece another owner without saying so, which only a recovery then notices.
    let with_bytes = !requests.iter().any(|(_, body)| is_put(body));
    let (mut deployment, mut first) = (Deployment::around(recover(&entries).unwrap()), 0);
    for (id, body) in requests {
        let cue = Cue::of(id);
        if cue.request.is_multiple_of(COMPACTION_INTERVAL) && !deployment.ledger.is_restating() {
            deployment.ledger.restate();
            first = entries.len();
        }
        deployment.play(cue, body);
        entries.push(deployment.ledger.take_entry(RESTATED_BYTES).0);
    }
    let held = summarize(&mut deployment, with_bytes);
    entries.push(deployment.ledger.take_entry(usize::MAX).0);
    for start in [0, first] {
        assert_eq!(summarize(&mut Deployment::around(recover(&entries[start..]).unwrap()), with_bytes), held);
    }
    deployment.assert_recovery();
});

fuzz_mutator!(|data: &mut [u8], size: usize, size_max: usize, seed: u32| {
    mutation::mutate(data, size, size_max, seed)
});
fuzz_crossover!(|first: &[u8], other: &[u8], out: &mut [u8], seed: u32| { mutation::cross(first, other, out, seed) });
