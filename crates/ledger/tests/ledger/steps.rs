//! A ledger that takes tiny steps, with other requests in between, answers as a twin does that takes none.

use std::collections::BTreeSet;

use headrace_ledger::{Allowance, Recovery};
use headrace_protocol::messages::journal::Entry as JournalEntry;
use headrace_protocol::messages::*;
use headrace_protocol::tag::Token;
use headrace_protocol::{Blobs, Error, ErrorKind, Ticket};

use crate::support::{Write, *};

const PARTITIONS: [Name; 2] = [TRAIN, "other"];
const KEYS: [Name; 16] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p"];
/// Of the request that takes steps.
const PATIENT: u64 = 7;

struct Twins {
    dice: Dice,
    stepped: Bench,
    whole: Bench,
    has_lifetimes: bool,
    /// These two are the stepped ledger's.
    journal: Vec<JournalEntry>,
    freed: BTreeSet<Byte>,
}

fn stepped_by_hand(reads: usize) -> Bench {
    let mut bench = Bench::new();
    bench.ledger.set_step(reads);
    bench.is_stepped_by_hand = true;
    bench
}

fn freed_bytes(bench: &mut Bench) -> Vec<Byte> {
    let orders = Vec::from_iter(bench.ledger.drain_orders());
    orders.iter().flat_map(|(unit, orders)| orders.free.iter().flat_map(|slice| bytes_at((*unit, slice)))).collect()
}

/// Whatever its pages are: each row with the lengths of its cells, and the bytes that come with them.
fn contents(saved: &Saved) -> (BTreeSet<String>, Vec<Byte>) {
    let rows = saved.pages.iter().flat_map(|Page { chunk, .. }| {
        let Chunk { partition, rows, columns, .. } = chunk;
        rows.keys.iter().unwrap().zip(rows.tags.iter().unwrap()).enumerate().map(move |(position, labels)| {
            let cells = Vec::from_iter(columns.iter().map(|it| (&it.field, it.cells.lengths()[position])));
            format!("{partition} {} {labels:?} {cells:?}", rows.ids[position])
        })
    });
    let mut bytes = Vec::from_iter(saved.pages.iter().flat_map(|page| page.bytes.places().flat_map(bytes_at)));
    bytes.sort_unstable();
    (rows.collect(), bytes)
}

impl Twins {
    fn new(mut dice: Dice) -> Self {
        let (mut stepped, has_lifetimes) = (stepped_by_hand(dice.pick(&[1, 2, 9])), dice.percent(40));
        stepped.ledger.restate();
        Self { dice, stepped, whole: Bench::new(), has_lifetimes, journal: Vec::new(), freed: BTreeSet::new() }
    }

    fn tag(&mut self) -> Tag {
        Tag::from([("v".into(), self.dice.below(5) as i64)])
    }

    fn filter(&mut self) -> Vec<u8> {
        condition("v", ">=", &[Token::Int(self.dice.below(6) as i64)])
    }

    fn random_write(&mut self, partition: Name, keys: &[Name]) -> Publish {
        let entries = keyed(keys)
            .into_iter()
            .map(|entry| Entry { tag: self.tag(), group: self.dice.maybe(50, |dice| dice.below(4) as i64), ..entry })
            .collect();
        let (dice, source) = (&mut self.dice, PARTITIONS[0]);
        let write = Write::put(partition, entries, vec!["x"]).with_random_repeats(dice);
        let sources = Vec::from_iter(self.whole.list(source).into_iter().map(|(key, _)| key));
        let write = match dice.below(5) {
            0 if !sources.is_empty() && !self.has_lifetimes => write.into_random_link(dice, source, &sources),
            1 => Write { fields: vec!["y"], ..write }.into_random_append(dice),
            _ => write,
        };
        self.stepped.place(write.publish())
    }

    /// Both get the same change, and answer it at once.
    fn change(&mut self) {
        let (name, keys) = (self.dice.pick(&PARTITIONS), self.dice.some(&KEYS, 1, 5));
        let (partition, rows) = (String::from(name), by_key(&keys));
        let request: Request = match self.dice.below(40) {
            0 => Drop { partition }.into(),
            1..3 if self.has_lifetimes => {
                let lifetime = Lifetime { time_to_live_ms: self.dice.maybe(90, |_| 20), ..Lifetime::default() };
                SetLifetime { partition, lifetime }.into()
            }
            3..6 => {
                let now_ms = self.whole.now_ms + self.dice.below(25);
                return [&mut self.stepped, &mut self.whole]
                    .into_iter()
                    .for_each(|it| it.pass_time(now_ms - it.now_ms));
            }
            6..11 => {
                let fields = self.dice.maybe(40, |_| Fields { names: strings(&["x"]) });
                Clear { partition, rows: Some(rows), fields, ..Clear::default() }.into()
            }
            11..15 => {
                Retag { partition, rows, tags: Blobs::from_iter(keys.iter().map(|_| encode_tag(&self.tag()))) }.into()
            }
            15..18 => Resolve { partition, rows: by_key(&keys[..1]), ..Resolve::default() }.into(),
            _ => self.random_write(name, &keys).into(),
        };
        let [stepped, whole] = [&mut self.stepped, &mut self.whole].map(|bench| {
            let ticket = bench.send(DRIVER, request.clone());
            bench.inbox.remove(&ticket).expect("it is answered at once").failure()
        });
        assert_eq!(stepped, whole);
    }

    fn go_on(&mut self) {
        if self.dice.percent(40) {
            self.change()
        } else {
            self.stepped.step()
        }
        assert!(freed_bytes(&mut self.stepped).into_iter().all(|byte| self.freed.insert(byte)), "freed twice");
        self.journal.push(self.stepped.ledger.take_entry(usize::MAX).0);
    }

    fn await_reply(&mut self, ticket: Ticket) -> Reply {
        for _ in 0..10_000 {
            if let Some(reply) = self.stepped.inbox.remove(&ticket) {
                return reply;
            }
            self.go_on();
        }
        panic!("a request is never answered")
    }

    /// The twin gets the request at the moment at which it is answered.
    fn ask<Q: Query + Clone>(&mut self, query: Q) -> [(Ticket, Result<Q::Answer, Error>); 2] {
        let ticket = self.stepped.send(PATIENT, query.clone());
        [(ticket, self.await_reply(ticket).into_result()), self.whole.hold(PATIENT, query)]
    }

    fn list(&mut self) {
        let list = List { partition: self.dice.maybe(50, |_| TRAIN.into()), filter: self.filter() };
        let [(ticket, first), (_, expected)] = self.ask(list);
        let mut pages = vec![first.unwrap()];
        while pages[pages.len() - 1].has_more {
            (0..self.dice.below(4)).for_each(|_| self.go_on());
            let more = ListMore { list: ticket.request, pages: pages.len() as u64 };
            pages.push(self.stepped.hold(PATIENT, more).1.unwrap());
        }
        assert_eq!(listed_rows(&pages), listed_rows(&[expected.unwrap()]));
    }

    /// What is asked next is then not put off. A read of the partition can wait one step longer than the clear.
    fn await_cleared(&mut self) {
        let ticket = self.stepped.send(PATIENT, AwaitCleared { partition: TRAIN.into() });
        self.await_reply(ticket);
        let ticket = self.stepped.send(PATIENT, ListLost { partition: TRAIN.into(), clear: false });
        self.await_reply(ticket);
    }

    fn cut(&mut self) {
        self.await_cleared();
        let (twins_cut, mut expected) = self.whole.save(&[]).unwrap();
        let ticket = self.stepped.send(PATIENT, Cut { with_cells: true, finished: Vec::new() });
        let made = self.await_reply(ticket).into_result().unwrap();
        let mut saved = self.stepped.turn_pages(ticket, made);
        // A field's guesses at its layout depend on whether a put comes before or after the last step of a clear.
        for partition in [&mut saved, &mut expected].into_iter().flat_map(|it| &mut it.saved.partitions) {
            partition.fields.iter_mut().for_each(|field| (field.is_nested, field.observed_axis) = (false, None));
        }
        assert_eq!((&saved.saved, contents(&saved)), (&expected.saved, contents(&expected)));
        assert!(contents(&saved).1.iter().all(|byte| !self.freed.contains(byte)), "a cut's bytes were freed");
        Bench::new().load(saved);
        self.stepped.release(ticket, false);
        self.whole.release(twins_cut, false);
    }

    fn list_groups(&mut self) {
        self.await_cleared();
        let request = ListGroups { partition: TRAIN.into(), group_size: 2, fields: strings(&["x"]) };
        let (expected, ticket) = (self.whole.ask(request.clone()), self.stepped.send(PATIENT, request));
        assert_eq!(self.await_reply(ticket).into_result(), expected);
    }

    fn take(&mut self) {
        let order = Order { by_tag: self.dice.maybe(50, |_| "v".into()), ..Order::default() };
        let take = Take { order, filter: self.filter(), ..take(self.dice.one_to(3)) };
        let [(ticket, taken), (twins_ticket, expected)] = self.ask(take);
        assert_eq!(taken.map(|it| it.rows), expected.map(|it| it.rows));
        self.stepped.release(ticket, false);
        self.whole.release(twins_ticket, false);
    }

    fn recover(&mut self) {
        if self.dice.percent(30) {
            self.stepped.ledger.restate();
            self.journal.clear();
        }
        self.journal.push(self.stepped.ledger.take_entry(usize::MAX).0);
        let mut recovery = Recovery::new(1, Allowance::Exactly(u64::MAX));
        self.journal.iter().for_each(|entry| recovery.replay(entry.clone()).unwrap());
        let mut recovered = self.whole.with_ledger(recovery.finish().unwrap());
        assert_eq!(PARTITIONS.map(|it| recovered.list(it)), PARTITIONS.map(|it| self.whole.list(it)));
    }

    fn run(&mut self) {
        for _ in 0..60 {
            (0..self.dice.below(12)).for_each(|_| self.go_on());
            let (partition, filter) = (TRAIN.into(), self.filter());
            match self.dice.below(14) {
                0..3 => self.list(),
                // With lifetimes, the moment of these two is not known.
                10 | 11 if !self.has_lifetimes => self.list_groups(),
                3..6 if !self.has_lifetimes => self.cut(),
                6 | 7 => {
                    let [(_, counted), (_, expected)] = self.ask(Count { partition, filter, fields: strings(&["x"]) });
                    assert_eq!(counted, expected);
                }
                8 => {
                    assert!(self.ask(Clear { partition, filter, ..Clear::default() }).iter().all(|it| it.1.is_ok()));
                    self.dice.percent(30).then(|| self.recover());
                }
                9 => self.recover(),
                _ => self.take(),
            }
        }
        self.stepped.is_stepped_by_hand = false;
        assert_eq!(PARTITIONS.map(|it| self.stepped.list(it)), PARTITIONS.map(|it| self.whole.list(it)));
        self.freed.extend(freed_bytes(&mut self.stepped));
        assert_eq!(self.freed, freed_bytes(&mut self.whole).into_iter().collect());
    }
}

#[test]
fn steps_change_no_answer() {
    for_each_seed(60, |dice| Twins::new(dice).run());
}

fn with_rows() -> Bench {
    let mut bench = stepped_by_hand(1);
    bench.put(&keyed(&KEYS), &["x"]);
    bench
}

#[test]
fn others_are_served_before_each_kind_of_long_work_ends() {
    let (partition, filter) = (String::from(TRAIN), condition("v", "==", &[Token::Int(1)]));
    let order = Order { seed: Some(1), ..Order::default() };
    let requests: [Request; 6] = [
        Take { order, ..take(1) }.into(),
        Take { filter: filter.clone(), ..take(1) }.into(),
        Take { group_size: Some(2), ..take(2) }.into(),
        Count { partition: partition.clone(), filter: filter.clone(), fields: Vec::new() }.into(),
        Clear { partition, filter, ..Clear::default() }.into(),
        Cut::default().into(),
    ];
    for request in requests {
        let mut bench = with_rows();
        let ticket = bench.send(PATIENT, request);
        (0..KEYS.len() / 2).for_each(|_| bench.step());
        assert_eq!(bench.consume(take(1)), Ok(vec![0]));
        assert!(!bench.inbox.contains_key(&ticket));
        (0..2 * KEYS.len()).for_each(|_| bench.step());
        assert!(bench.inbox.contains_key(&ticket) && !bench.ledger.has_work());
    }
}

#[test]
fn a_writer_of_large_puts_holds_up_no_answer_for_long() {
    const PUTS_STORED: u64 = 4;
    let put = |bench: &mut Bench| bench.put(&vec![Entry { length: 1, ..Entry::default() }; 100], &["x"]);
    let take = Take { timeout_ms: 1, ..take(1) };
    let requests: [Request; 3] = [
        Take { order: Order { seed: Some(1), ..Order::default() }, ..take.clone() }.into(),
        take.into(),
        ListLost { partition: TRAIN.into(), clear: false }.into(),
    ];
    for (request, time_to_live_ms) in requests.iter().flat_map(|it| [(it, None), (it, Some(PUTS_STORED))]) {
        let (mut bench, lifetime) = (stepped_by_hand(1), Lifetime { time_to_live_ms, ..Lifetime::default() });
        bench.ask(SetLifetime { partition: TRAIN.into(), lifetime }).unwrap();
        for _ in 0..2 * PUTS_STORED {
            put(&mut bench);
            bench.pass_time(1);
        }
        let ticket = bench.send(PATIENT, request.clone());
        for _ in 0..4 * PUTS_STORED {
            put(&mut bench);
            bench.pass_time(1);
            bench.step();
        }
        assert_eq!(bench.inbox.get(&ticket).map(Reply::failure), Some(None), "{time_to_live_ms:?}");
    }
}

#[test]
fn rows_that_have_expired_are_not_listed_as_set_aside() {
    let (mut bench, lifetime) = (with_rows(), Lifetime { time_to_live_ms: Some(1), ..Lifetime::default() });
    let terms = Terms { attempts_max: Some(1), ..Terms::default() };
    let (held, _) = bench.hold(PATIENT, Take { terms, ..take(KEYS.len() as u64) });
    bench.release(held, true);
    bench.ask(SetLifetime { partition: TRAIN.into(), lifetime }).unwrap();
    bench.pass_time(2);
    bench.is_stepped_by_hand = false;
    assert_eq!(bench.list_set_aside(TRAIN, TASK, false), []);
}

#[test]
fn a_list_whose_page_was_lost_starts_over() {
    let mut bench = with_rows();
    let more = ListMore { list: bench.hold(DRIVER, List::default()).0.request, pages: 1 };
    bench.ask(more.clone()).unwrap();
    assert_eq!(bench.ask(more), Err(Error::ask_again()));
}

#[test]
fn a_clear_comes_before_the_next_put_of_its_caller() {
    let (mut bench, filter) = (with_rows(), condition("v", "!=", &[Token::Null]));
    bench.send(DRIVER, Clear { partition: TRAIN.into(), filter, ..Clear::default() });
    bench.put(&keyed(&["p", "new"]), &["x"]);
    bench.is_stepped_by_hand = false;
    bench.step();
    assert_eq!(bench.list(TRAIN), ["p", "new"].map(|key| (key.into(), Tag::new())));
}

/// Returns once the clear is answered.
fn clear_all(bench: &mut Bench) {
    let filter = condition("v", "!=", &[Token::Null]);
    let ticket = bench.send(PATIENT, Clear { partition: TRAIN.into(), filter, ..Clear::default() });
    while bench.reply::<Done>(ticket).map(Result::unwrap).is_none() {
        bench.step();
    }
}

#[test]
fn a_clear_frees_its_rows_in_steps_that_its_caller_can_wait_for() {
    let mut bench = with_rows();
    clear_all(&mut bench);
    assert_all_are_freed_in_steps(bench);
}

#[test]
fn rows_that_a_lifetime_or_a_dropped_mark_lets_go_are_freed_in_steps_and_not_offered_again() {
    for has_mark in [false, true] {
        let (mut bench, Take { task, .. }) = (with_rows(), take(1));
        let mark = Mark { partition: TRAIN.into(), task: task.clone(), name: "step".into(), keep: 1, finished: vec![] };
        has_mark.then(|| bench.ask(mark.clone()).unwrap());
        assert_eq!(bench.consume(take(KEYS.len() as u64)).unwrap().len(), KEYS.len());
        let lifetime = Lifetime { tasks: vec![task.clone()], time_to_live_ms: None };
        bench.ask(SetLifetime { partition: TRAIN.into(), lifetime }).unwrap();
        if has_mark {
            assert!(!bench.ledger.has_work() && freed_bytes(&mut bench).is_empty());
            bench.ask(mark).unwrap();
        }
        bench.ledger.restate();
        let mut recovery = Recovery::new(1, Allowance::Exactly(u64::MAX));
        recovery.replay(bench.ledger.take_entry(usize::MAX).0).unwrap();
        let mut recovered = Bench::new().with_ledger(recovery.finish().unwrap());
        assert_eq!(recovered.ask(Rewind { partition: TRAIN.into(), task, mark: None }).unwrap().rows, 0);
        assert_all_are_freed_in_steps(bench);
    }
}

#[test]
fn rewound_rows_are_put_in_their_first_order_in_steps_and_ahead_of_new_ones() {
    let (mut bench, Take { task, .. }) = (with_rows(), take(1));
    bench
        .ask(Mark { partition: TRAIN.into(), task: task.clone(), name: "step".into(), keep: 1, finished: vec![] })
        .unwrap();
    bench.is_stepped_by_hand = false;
    let shuffled = Take { order: Order { seed: Some(1), ..Order::default() }, ..take(KEYS.len() as u64) };
    let mut expected = bench.consume(shuffled).unwrap();
    assert!(!expected.is_sorted());
    bench.is_stepped_by_hand = true;

    bench.ask(Rewind { partition: TRAIN.into(), task, mark: Some("step".into()) }).unwrap();
    let (ticket, mut steps) = (bench.send(PATIENT, take(KEYS.len() as u64)), 0);
    bench.put(&keyed(&["new"]), &["x"]);
    bench.ask(Clear { partition: TRAIN.into(), rows: Some(by_key(&["c"])), ..Clear::default() }).unwrap();
    expected.retain(|&row| row != 2);
    expected.push(KEYS.len() as u64);
    while !bench.inbox.contains_key(&ticket) {
        bench.step();
        steps += 1;
    }
    assert!(steps >= KEYS.len());
    assert_eq!(bench.reply::<Taken>(ticket).unwrap().unwrap().rows.ids, expected);
}

#[test]
fn the_end_of_a_sealed_stream_is_found_in_steps_which_outlast_its_timeout() {
    for last_passes in [false, true] {
        let (mut bench, filter) = (with_rows(), condition("v", "==", &[Token::Int(1)]));
        let tag = Tag::from([("v".into(), i64::from(last_passes))]);
        bench.put(&Vec::from_iter(keyed(&["last"]).into_iter().map(|it| Entry { tag: tag.clone(), ..it })), &["x"]);
        bench.ask(Seal { partition: TRAIN.into() }).unwrap();
        let request = Take { fields: strings(&["y"]), filter, timeout_ms: 0, ..take(1) };
        let (ticket, mut steps) = (bench.send(PATIENT, request), 0);
        while !bench.inbox.contains_key(&ticket) {
            bench.step();
            steps += 1;
            let tags = Blobs::from_iter(KEYS.map(|_| encode_tag(&Tag::from([("v".into(), 0)]))));
            bench.ask(Retag { partition: TRAIN.into(), rows: by_key(&KEYS), tags }).unwrap();
            assert!(steps < 100, "a writer outruns it");
        }
        assert!(steps > 4);
        let expected = if last_passes { ErrorKind::Deadline } else { ErrorKind::Drained };
        assert_eq!(kind(bench.reply::<Taken>(ticket).unwrap()).err(), Some(expected));
    }
}

fn assert_all_are_freed_in_steps(mut bench: Bench) {
    let (ticket, mut freed) = (bench.send(PATIENT, AwaitCleared { partition: TRAIN.into() }), 0);
    while !bench.inbox.contains_key(&ticket) {
        bench.step();
        let count = freed_bytes(&mut bench).len();
        assert!(count <= 2);
        freed += count;
    }
    assert_eq!((freed, bench.ledger.statistics().partitions[0].rows), (KEYS.len(), 0));
}

#[test]
fn a_change_that_is_made_once_does_not_wait_for_the_steps_of_a_clear() {
    let clearing = || {
        let (mut bench, terms) = (with_rows(), Terms { attempts_max: Some(1), ..Terms::default() });
        let (held, _) = bench.hold(PATIENT, Take { terms, ..take(KEYS.len() as u64) });
        bench.release(held, true);
        clear_all(&mut bench);
        bench
    };
    assert_eq!(clearing().list_set_aside(TRAIN, TASK, true), []);
    assert_eq!(clearing().ask(ListLost { partition: TRAIN.into(), clear: true }).unwrap().ids, []);
}

#[test]
fn cleared_rows_take_none_of_the_controllers_memory() {
    let put = |partition, keys: &[Name], bytes| Publish {
        tags: keys.iter().map(|_| padding(bytes)).collect(),
        ..publish(partition, &keyed(keys), &[])
    };
    let retag = Retag { partition: "other".into(), rows: by_key(&["a"]), tags: Blobs::from_iter([padding(60_000)]) };
    for request in [Request::from(put("other", &["b"], 60_000)), retag.into()] {
        let mut bench = Bench::with_budget(100_000);
        bench.ledger.set_step(1);
        bench.is_stepped_by_hand = true;
        bench.ask(put("other", &["a"], 0)).unwrap();
        bench.ask(put(TRAIN, &KEYS, 4_000)).unwrap();
        let refusal = |bench: &mut Bench| {
            let ticket = bench.send(DRIVER, request.clone());
            bench.inbox[&ticket].failure().map(|failure| failure.kind())
        };
        assert_eq!(refusal(&mut bench), Some(headrace_protocol::ErrorKind::StoreFull));
        clear_all(&mut bench);
        assert_eq!(refusal(&mut bench), None);
    }
}

#[test]
fn a_count_that_a_load_overtakes_leaves_out_cleared_rows() {
    let mut bench = Bench::new();
    let (cut, saved) = bench.save(&[]).unwrap();
    bench.release(cut, false);
    bench.put(&keyed(&KEYS), &["x"]);
    let (_, commit) = bench.begin_load(saved);
    bench.ledger.set_step(1);
    bench.is_stepped_by_hand = true;
    let filter = condition("v", "!=", &[Token::Null]);
    let clear = bench.send(PATIENT, Clear { partition: TRAIN.into(), filter: filter.clone(), ..Clear::default() });
    (0..4).for_each(|_| bench.step());
    let count = bench.send(PATIENT, Count { partition: TRAIN.into(), filter, ..Count::default() });
    while !bench.inbox.contains_key(&clear) {
        bench.step();
    }
    bench.ask(commit).unwrap();
    assert_eq!(bench.reply(count), Some(Ok(Counted { rows: 0 })));
}

#[test]
fn a_checkpoint_without_cells_does_not_bring_back_those_of_a_clear() {
    let [stepped, whole] = [1, usize::MAX].map(|reads| {
        let mut bench = Bench::new();
        bench.put(&keyed(&KEYS), &["x"]);
        let (cut, saved) = bench.cut(&[], false).unwrap();
        bench.release(cut, false);
        let (stages, commit) = bench.begin_load(saved);
        stages.into_iter().for_each(|stage| _ = bench.ask(stage).unwrap());
        bench.ledger.set_step(reads);
        bench.is_stepped_by_hand = true;
        clear_all(&mut bench);
        bench.ask(Commit { keep_cells: true, ..commit }).unwrap();
        bench.ledger.stored_cells().count()
    });
    assert_eq!((stepped, whole), (0, 0));
}

#[test]
fn a_barrier_follows_the_frees_of_a_removed_partition() {
    let mut bench = with_rows();
    bench.ask(Drop { partition: TRAIN.into() }).unwrap();
    bench.ledger.hear_unit(bench.unit, &Report { barrier: 1, ..Report::default() });
    let mut freed = 0;
    for _ in KEYS {
        for (_, orders) in bench.ledger.drain_orders() {
            freed += orders.free.iter().map(|slice| slice.length as usize).sum::<usize>();
            assert_eq!(orders.barrier == 1, freed == KEYS.len());
        }
        bench.step();
    }
    assert_eq!(freed, KEYS.len());
}

#[test]
fn rows_that_have_expired_take_no_room_and_cannot_be_linked() {
    let expiring = || {
        let (mut bench, lifetime) = (with_rows(), Lifetime { time_to_live_ms: Some(1), ..Lifetime::default() });
        bench.ask(SetLifetime { partition: TRAIN.into(), lifetime }).unwrap();
        bench.pass_time(2);
        assert!(bench.ledger.has_work());
        bench
    };
    let mut bench = expiring();
    bench.ledger.hear_unit(bench.unit, &Report { barrier: 1, ..Report::default() });
    assert_eq!(freed_bytes(&mut bench).len(), KEYS.len());

    let mut bench = expiring();
    bench.ask(Configure { rows_max: Some(KEYS.len() as u64), ..Configure::default() }).unwrap();
    bench.write(&Write::put("other", keyed(&KEYS), vec!["x"])).unwrap();

    let link =
        Link { partition: TRAIN.into(), keys: ["p"].iter().collect(), fields: strings(&["x"]), is_tethered: false };
    let linking = Publish { link: Some(link), ..publish("other", &keyed(&["a"]), &[]) };
    assert_eq!(kind(expiring().ask(linking).map(drop)), Err(headrace_protocol::ErrorKind::NotFound));
}
