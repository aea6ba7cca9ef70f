//! Whatever is asked of a ledger, its entries give the same ledger back, however they are grouped and compacted.

use headrace_ledger::{Allowance, Ledger, Recovery};
use headrace_protocol::messages::journal::Entry as JournalEntry;
use headrace_protocol::messages::*;
use headrace_protocol::{Blobs, Ticket};
use prost::Message;

use crate::support::*;

const PARTITIONS: [Name; 2] = [TRAIN, "other"];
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
    JournalEntry { last_serial: 0, ..ledger.take_entry(usize::MAX).0 }
}

impl Run {
    fn put(&mut self, partition: Name) {
        let (dice, has_keys) = (&mut self.dice, !self.bench.now_ms.is_multiple_of(3));
        let entries = Vec::from_iter(dice.some(&KEYS, 1, 4).into_iter().map(|key| Entry {
            key: has_keys.then(|| key.into()),
            tag: Tag::from_iter(dice.maybe(50, |dice| (dice.pick(&KEYS).into(), dice.below(9) as i64))),
            group: dice.maybe(50, |dice| dice.below(3) as i64),
            length: dice.below(3),
        }));
        let mut put = self.bench.place(publish(partition, &entries, &dice.some(&["x", "y"], 0, 2)));
        if dice.percent(40) {
            (put.tags, put.groups) = Default::default();
        }
        self.bench.send(dice.one_to(3), put);
    }

    fn take(&mut self, partition: String, task: String) {
        let dice = &mut self.dice;
        let seat = (task == TASK).then(|| Seat { rank: dice.below(2), ranks: 2, replica: dice.below(2), replicas: 2 });
        let [lease_ms, attempts_max, uses] = [50, 2, 2].map(|most| dice.maybe(30, |dice| dice.one_to(most)));
        let (terms, group_size) = (Terms { lease_ms, attempts_max, uses }, dice.maybe(20, |_| 2));
        let (seat, timeout_ms, consumer) = (seat.filter(|_| dice.percent(90)), dice.below(30), dice.below(2));
        let request = Take { partition, task, seat, terms, group_size, timeout_ms, consumer, ..take(2) };
        self.tickets.push(self.bench.send(dice.one_to(3), request));
    }

    fn step(&mut self) {
        let dice = &mut self.dice;
        let (name, task) = (dice.pick(&[TRAIN, TRAIN, PARTITIONS[1]]), String::from(dice.pick(&TASKS)));
        let (partition, keys) = (String::from(name), Blobs::from_iter(dice.some(&KEYS, 1, 3)));
        let (ticket, mark) = (self.tickets.iter().rev().nth(dice.below(6) as usize).copied(), dice.pick(&KEYS[..3]));
        let lease = ticket.and_then(|ticket| self.bench.leases.get(&ticket)).copied();
        let request: Request = match dice.below(100) {
            0..22 => return self.put(name),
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
                    Some(saved) => self.bench.load(saved),
                    None => self.saved = self.bench.save(&[]).ok().map(|(_, saved)| saved),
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
    for_each_seed(200, |dice| {
        let (bench, (tickets, saved, journal)) = (Bench::new(), Default::default());
        let mut run = Run { dice, bench, tickets, saved, journal, restating_from: Some(0) };
        run.bench.ledger.restate();
        for _ in 0..200 {
            run.step();
            if run.dice.percent(60) {
                run.commit();
                if run.restating_from.is_none() && run.dice.percent(20) {
                    let mut recovered = run.recover();
                    assert_eq!(recovered.footprint(), run.bench.ledger.footprint());
                    assert_eq!(image(&mut recovered), image(&mut run.bench.ledger));
                    if run.dice.percent(20) {
                        recovered.regain_unit(run.bench.unit);
                        run.bench.ledger = recovered;
                    }
                }
            }
        }
    });
}
