//! Whatever is asked of a ledger, its entries give the same ledger back, however they are grouped and compacted.

use std::collections::BTreeSet;

use headrace_ledger::{Allowance, Ledger, Recovery};
use headrace_protocol::messages::journal::{EndedLease, Entry as JournalEntry};
use headrace_protocol::messages::*;
use headrace_protocol::{Blobs, Ticket};
use prost::Message;
use roaring::RoaringTreemap;

use crate::support::{Write, *};

const PARTITIONS: [Name; 3] = [TRAIN, "other", PUBLIC_PARTITION];
const TASKS: [Name; 2] = [TASK, "late"];
const KEYS: [Name; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

struct Run {
    dice: Dice,
    bench: Bench,
    /// Of takes and fetches.
    tickets: Vec<Ticket>,
    saved: Option<Saved>,
    /// Encoded, from the start of the last restatement that has ended.
    journal: Vec<Vec<u8>>,
    /// Where in the journal the one under way has begun.
    restating_from: Option<usize>,
}

/// All that a ledger would journal. It has to have no changes that are not in an entry.
fn image(ledger: &mut Ledger) -> JournalEntry {
    ledger.restate();
    let mut image = JournalEntry { last_serial: 0, ..ledger.take_entry(usize::MAX).0 };
    // A set can have two encodings of the same length, and keeps the one that it was read in.
    for EndedLease { numbers, .. } in &mut image.ended_leases {
        *numbers = RoaringTreemap::deserialize_from(&numbers[..]).unwrap().iter().flat_map(u64::to_le_bytes).collect();
    }
    image
}

fn stored_bytes(ledger: &Ledger) -> BTreeSet<Byte> {
    ledger.stored_cells().flat_map(|piece| bytes_at((piece.unit, piece.slice))).collect()
}

/// Who shares a piece is counted anew by a recovery. Each byte has to be freed with the last row that has it.
fn check_owners(mut bench: Bench) {
    for partition in PARTITIONS {
        let clears =
            KEYS.map(|key| Clear { partition: partition.into(), rows: Some(by_key(&[key])), ..Clear::default() });
        for request in clears.map(Request::from).into_iter().chain([Drop { partition: partition.into() }.into()]) {
            let before = stored_bytes(&bench.ledger);
            bench.send(0, request);
            let mut freed = Vec::new();
            for (unit, orders) in bench.ledger.drain_orders() {
                freed.extend(orders.free.iter().flat_map(|slice| bytes_at((unit, slice))));
            }
            assert_eq!(freed, Vec::from_iter(&before - &stored_bytes(&bench.ledger)));
        }
    }
    assert_eq!((stored_bytes(&bench.ledger).len(), bench.ledger.footprint()), (0, 0));
}

/// The rows, the bytes and each field's ready and unfinished rows, by partition.
fn counts(ledger: &mut Ledger) -> Vec<(u64, u64, Vec<[u64; 2]>)> {
    let existing = ledger.statistics().partitions.into_iter().filter(|it| it.exists);
    existing
        .map(|it| (it.rows, it.bytes, it.fields.values().map(|it| [it.rows, it.unfinished_rows]).collect()))
        .collect()
}

impl Run {
    fn new(dice: Dice) -> Self {
        let (mut bench, (tickets, saved, journal)) = (Bench::new(), Default::default());
        bench.ledger.restate();
        Self { dice, bench, tickets, saved, journal, restating_from: Some(0) }
    }

    fn random_write(&mut self, partition: Name, keys: Vec<Name>) -> Write {
        let (dice, has_keys) = (&mut self.dice, self.bench.now_ms % 5 != 1);
        let entries = Vec::from_iter(keys.into_iter().map(|key| Entry {
            key: has_keys.then(|| key.into()),
            tag: Tag::from_iter(dice.maybe(50, |dice| (dice.pick(&KEYS).into(), dice.below(9) as i64))),
            group: dice.maybe(50, |dice| dice.below(3) as i64),
            length: dice.below(3),
        }));
        let write = Write::put(partition, entries, dice.some(&["x", "y"], 0, 2)).with_random_repeats(dice);
        let (source, field) = (dice.pick(&PARTITIONS), dice.pick(&["x", "y", "z", "z"]));
        let pieces = self.bench.ledger.stored_cells().filter(|it| (it.partition, it.field) == (source, field));
        let sources: Vec<_> = pieces.filter_map(|piece| piece.key.map(String::from)).collect();
        match dice.below(10) {
            0..3 => Write { fields: vec![field], ..write }.into_random_append(dice),
            3..7 if !sources.is_empty() => {
                Write { fields: vec![field], ..write }.into_random_link(dice, source, &sources)
            }
            _ => write,
        }
    }

    fn write(&mut self, partition: Name) {
        let keys = self.dice.some(&KEYS, 1, 3);
        let write = self.random_write(partition, keys);
        let mut put = self.bench.place(write.publish());
        if self.dice.percent(40) {
            (put.tags, put.groups) = Default::default();
        }
        self.bench.send(self.dice.one_to(3), put);
    }

    fn work_on_rows_of(&mut self, ticket: Ticket, partition: Name) {
        let Some(Ok(Taken { rows, lease, .. })) = self.bench.inbox.get(&ticket).cloned().map(Reply::into_result) else {
            return;
        };
        let ids = Vec::from_iter(rows.ids.into_iter().filter(|_| self.dice.percent(60)));
        match self.dice.below(4) {
            0 => _ = self.bench.acknowledge_rows(ticket, &ids),
            1 if !ids.is_empty() => {
                let write = self.random_write(partition, KEYS[..ids.len()].to_vec());
                let put =
                    Publish { rows: Rows::by_id(ids, 0), lease: Some(lease), acknowledges: true, ..write.publish() };
                let put = self.bench.place(put);
                self.bench.send(ticket.connection, put);
            }
            _ => self.bench.release_rows(ticket, &ids, self.dice.percent(50)),
        }
    }

    fn take(&mut self, partition: String, task: String) {
        let dice = &mut self.dice;
        let replicas = if partition == TRAIN { 2 } else { 1 };
        let seat =
            (task == TASK).then(|| Seat { rank: dice.below(2), ranks: 2, replica: dice.below(replicas), replicas });
        let [lease_ms, attempts_max, uses] = [50, 2, 2].map(|most| dice.maybe(30, |dice| dice.one_to(most)));
        let (terms, group_size) = (Terms { lease_ms, attempts_max, uses }, dice.maybe(20, |_| 2));
        let (seat, timeout_ms, consumer) = (seat.filter(|_| dice.percent(90)), dice.below(30), dice.below(2));
        let request = Take {
            partition,
            task,
            seat,
            terms,
            group_size,
            timeout_ms,
            consumer,
            rows_enough: dice.maybe(30, |_| 1),
            ..take(2)
        };
        self.tickets.push(self.bench.send(dice.one_to(3), request));
    }

    fn step(&mut self) {
        let dice = &mut self.dice;
        let (name, task) = (PARTITIONS[dice.pick(&[0, 0, 0, 1, 1, 2])], String::from(dice.pick(&TASKS)));
        let (partition, keys) = (String::from(name), Blobs::from_iter(dice.some(&KEYS, 1, 3)));
        let (ticket, mark) = (self.tickets.iter().rev().nth(dice.below(6) as usize).copied(), dice.pick(&KEYS[..3]));
        let lease = ticket.and_then(|ticket| self.bench.leases.get(&ticket)).copied();
        let request: Request = match dice.below(145) {
            0..22 | 100..122 => return self.write(name),
            122..134 => return ticket.into_iter().for_each(|ticket| self.work_on_rows_of(ticket, name)),
            134..139 => {
                let fields = Some(Fields { names: strings(&dice.some(&["x", "y", "z"], 1, 2)) });
                Clear { partition, rows: Some(Rows::by_key(keys)), fields, ..Clear::default() }.into()
            }
            139 | 140 => ClearUntethered { stale: Rows::by_key(keys) }.into(),
            141 | 142 => {
                let [rows, bytes] = [12, 60].map(|most| dice.maybe(40, |dice| dice.one_to(most)));
                SetLimit { partition, limit: Limit { rows, bytes } }.into()
            }
            143 | 144 => Renew { lease: lease.unwrap_or_default() }.into(),
            22..45 => return self.take(partition, task),
            45..57 => Acknowledge { lease: lease.unwrap_or_default(), rows: None }.into(),
            57..63 => return ticket.into_iter().for_each(|ticket| self.bench.release(ticket, dice.percent(70))),
            63..65 => return self.bench.disconnect(dice.one_to(3)),
            65..70 => return self.bench.pass_time(dice.below(40)),
            70..74 => Clear { partition, rows: Some(Rows::by_key(keys)), ..Clear::default() }.into(),
            74..78 => Mark { partition, task, name: mark.into(), keep: 2, finished: Vec::from_iter(lease) }.into(),
            78..81 => Rewind { partition, task, mark: dice.maybe(80, |_| mark.into()) }.into(),
            81..86 => {
                let (rank, batch_index) = (dice.maybe(70, |it| it.below(2) as i64), Some(dice.below(4) as i64));
                let fetch = Fetch {
                    partition,
                    task,
                    fields: strings(&["x"]),
                    row_count: 1,
                    rank,
                    batch_index,
                    ..Fetch::default()
                };
                return self.tickets.push(self.bench.send(dice.one_to(3), Fetch { timeout_ms: Some(20), ..fetch }));
            }
            86..88 => {
                let sampler = Sampler { kind: dice.below(4) as i32, group_size: 1, ranks: 2, call_time_max_ms: 0 };
                Configure { sampler: Some(sampler), reserved_rows: Some(dice.below(3)), ..Configure::default() }.into()
            }
            88 => Drop { partition }.into(),
            89 => Seal { partition }.into(),
            90 | 91 => {
                let lifetime =
                    Lifetime { tasks: strings(&dice.some(&TASKS, 0, 2)), time_to_live_ms: dice.maybe(40, |_| 60) };
                SetLifetime { partition, lifetime }.into()
            }
            92 => Reset { partition, task: dice.maybe(50, |_| task) }.into(),
            93 => ListSetAside { partition, task, retry: true }.into(),
            94 | 95 => Follow { partition, ..Follow::default() }.into(),
            96 => {
                let tags = Blobs::from_iter((0..keys.len()).map(|_| encode_tag(&Tag::from([("new".into(), 1)]))));
                Retag { partition, rows: Rows::by_key(keys), tags }.into()
            }
            97 => ClaimSettings::default().into(),
            _ => {
                return match self.saved.take() {
                    Some(saved) => {
                        let (stages, commit) = self.bench.begin_load(saved);
                        stages.into_iter().for_each(|stage| _ = self.bench.ask(stage).unwrap());
                        self.bench.ask(Commit { keep_cells: true, ..commit }).unwrap();
                    }
                    None => self.saved = self.bench.cut(&[], dice.percent(60)).ok().map(|(_, saved)| saved),
                };
            }
        };
        self.bench.send(dice.one_to(3), request);
    }

    fn commit(&mut self) {
        let ledger = &mut self.bench.ledger;
        let was_announced = ledger.may_have_changed() || ledger.is_restating();
        let restates = self.restating_from.is_none() && self.dice.percent(15);
        if restates {
            self.restating_from = Some(self.journal.len());
            ledger.restate();
        }
        let (entry, has_news) = ledger.take_entry(self.dice.one_to(60) as usize);
        assert!(was_announced || restates || !has_news, "a change would have been shown before it was on disk");
        self.journal.push(entry.encode_to_vec());
        self.restating_from.take_if(|_| !ledger.is_restating()).map(|start| self.journal.drain(..start));
    }

    fn recover(&self) -> Ledger {
        let mut recovery = Recovery::new(1, Allowance::Exactly(u64::MAX));
        self.journal.iter().for_each(|entry| recovery.replay(JournalEntry::decode(&entry[..]).unwrap()).unwrap());
        recovery.finish().unwrap()
    }
}

#[test]
fn a_recovered_ledger_is_the_one_that_wrote_the_entries() {
    for_each_seed(80, |dice| {
        let mut run = Run::new(dice);
        for _ in 0..300 {
            run.step();
            if run.dice.percent(60) {
                run.commit();
                if run.restating_from.is_none() && run.dice.percent(20) {
                    let mut recovered = run.recover();
                    assert_eq!(recovered.footprint(), run.bench.ledger.footprint());
                    assert_eq!(image(&mut recovered), image(&mut run.bench.ledger));
                    assert_eq!(counts(&mut recovered), counts(&mut run.bench.ledger));
                    recovered.regain_unit(run.bench.unit);
                    match run.dice.below(5) {
                        0 => run.bench.ledger = recovered,
                        1 => check_owners(run.bench.with_ledger(recovered)),
                        _ => {}
                    }
                }
            }
        }
    });
}

#[test]
fn an_append_adds_only_its_own_piece() {
    let (mut bench, mut recovery) = (Bench::new(), Recovery::new(1, Allowance::Exactly(u64::MAX)));
    bench.ledger.restate();
    let append = Write { appends: true, ..Write::put(TRAIN, keyed(&["a"]), vec!["x"]) };
    let numbers = (0..1000).map(|turn| {
        bench.write(&Write { finishes: turn == 999, ..append.clone() }).unwrap();
        let (entry, _) = bench.ledger.take_entry(usize::MAX);
        let count = entry.partitions[0].rows.as_ref().unwrap().numbers.len();
        recovery.replay(entry).unwrap();
        count
    });
    let numbers: Vec<_> = numbers.collect();
    assert_eq!(numbers[1..], [numbers[1]; 999]);
    let pieces = |ledger: &Ledger| Vec::from_iter(ledger.stored_cells().map(|piece| piece.slice));
    assert_eq!(pieces(&bench.ledger).len(), 1000);
    assert_eq!(pieces(&recovery.finish().unwrap()), pieces(&bench.ledger));
}

#[test]
fn entries_that_no_ledger_writes_are_refused() {
    let mut bench = Bench::new();
    bench.ledger.restate();
    bench.write(&Write::put(TRAIN, keyed(&["a"]), vec!["x"])).unwrap();
    let (sound, _) = bench.ledger.take_entry(usize::MAX);
    let refusal = |change: fn(&mut JournalEntry)| {
        let (mut entry, mut recovery) = (sound.clone(), Recovery::new(1, Allowance::Exactly(u64::MAX)));
        change(&mut entry);
        recovery.replay(entry).and_then(|()| recovery.finish()).err().map(|it| it.to_string()).unwrap_or_default()
    };
    assert_eq!(refusal(|_| {}), "");
    assert!(refusal(|entry| entry.units = None).ends_with("a cell's unit is malformed"));
    assert!(refusal(|entry| entry.partitions[0].head = None).ends_with("a partition is malformed"));
}
