//! Whole runs in which producers and consumers crash. Only what they can see is checked, so any options can combine.

use std::collections::BTreeMap;

use headrace_protocol::messages::{Seal, Seat, Taken};
use headrace_protocol::{ErrorKind, Ticket};

use crate::support::*;

const FIELDS: [Name; 2] = ["x", "y"];
const GROUP_SIZE: u64 = 3;
const ROWS: u64 = 35;

/// The processes of one rank, which work in step, or one process with no rank.
struct Team {
    wish: Wish,
    /// Each one's connection, take and batch.
    members: Vec<(u64, Option<Ticket>, Option<Vec<usize>>)>,
    started_ms: u64,
    has_ended: bool,
}

struct Run {
    dice: Dice,
    bench: Bench,
    entries: Vec<Entry>,
    /// By task and row.
    successes: BTreeMap<(Name, usize), u64>,
    fault_percent: u64,
}

impl Run {
    fn hire(&mut self, task: Name) -> Vec<Team> {
        let rule = Rule::random(&mut self.dice, &FIELDS, GROUP_SIZE);
        let wish = Wish::random(&mut self.dice, TRAIN, task, rule);
        let (ranks, replicas) = (self.dice.one_to(3), self.dice.maybe(60, |dice| dice.one_to(3)));
        let team = |rank| Team {
            wish: Wish { seat: replicas.map(|replicas| Seat { rank, ranks, replica: 0, replicas }), ..wish.clone() },
            members: (0..replicas.unwrap_or(1)).map(|_| (self.bench.fresh_number(), None, None)).collect(),
            started_ms: 0,
            has_ended: false,
        };
        (0..ranks).map(team).collect()
    }

    fn restart(&mut self, team: &mut Team) {
        for member in &mut team.members {
            self.bench.disconnect(member.0);
            *member = (self.bench.fresh_number(), None, None);
        }
        team.has_ended = false;
    }

    fn work(&mut self, team: &mut Team) {
        if team.members.iter().all(|(_, _, batch)| batch.is_some()) {
            return self.finish_batch(team);
        }
        if team.members.iter().all(|(_, ticket, _)| ticket.is_none()) {
            team.started_ms = self.bench.now_ms;
        }
        let mut ended = 0;
        for (replica, (connection, ticket, batch)) in (0..).zip(&mut team.members) {
            let wish = Wish { seat: team.wish.seat.map(|seat| Seat { replica, ..seat }), ..team.wish.clone() };
            let sent = *ticket.get_or_insert_with(|| self.bench.send(*connection, wish.take()));
            match self.bench.reply::<Taken>(sent).map(kind) {
                Some(Ok(Taken { rows, .. })) => {
                    *batch = Some(rows.keys.keys().unwrap().iter().map(|key| key.parse().unwrap()).collect());
                }
                Some(Err(ErrorKind::Drained)) => (*ticket, ended) = (None, ended + 1),
                Some(Err(ErrorKind::Deadline)) => *ticket = None,
                other => assert_eq!(other, None),
            }
        }
        team.has_ended = ended == team.members.len();
    }

    fn finish_batch(&mut self, team: &mut Team) {
        let (wish, batch) = (team.wish.clone(), team.members[0].2.clone().unwrap());
        wish.check_batch(
            &batch.iter().map(|&row| (self.entries[row].group, self.entries[row].length)).collect::<Vec<_>>(),
        );
        let may_be_late = wish.terms.lease_ms.is_some_and(|lease| self.bench.now_ms > team.started_ms + lease);
        let has_failed = self.dice.percent(self.fault_percent);
        for index in 0..team.members.len() {
            let (ticket, seen) = (team.members[index].1.take().unwrap(), team.members[index].2.take().unwrap());
            if has_failed {
                self.bench.release(ticket, true);
            } else if self.dice.percent(self.fault_percent / 2) {
                return self.restart(team);
            } else if let Err(refusal) = kind(self.bench.acknowledge(ticket)) {
                assert_eq!((refusal, may_be_late), (ErrorKind::Deadline, true));
                return self.restart(team);
            } else {
                assert_eq!(seen, batch, "replicas differ");
            }
        }
        for row in batch.into_iter().filter(|_| !has_failed) {
            *self.successes.entry((wish.task, row)).or_default() += 1;
        }
    }

    fn produce(&mut self, row: usize, field: Name) {
        if self.dice.percent(self.fault_percent) {
            let doomed = self.bench.place(publish(TRAIN, &self.entries[row..=row], &FIELDS));
            self.bench.abandon(&doomed.stripes);
            assert_eq!(kind(self.bench.ask(doomed)).err(), Some(ErrorKind::Unavailable));
        }
        self.bench.put(&self.entries[row..=row], &[field]);
    }

    fn save_and_load(&mut self, teams: &mut [Team]) {
        let (cut, saved) = self.bench.save(&[]).unwrap();
        self.bench.release(cut, false);
        self.bench.load(saved);
        teams.iter_mut().for_each(|team| self.restart(team));
    }

    fn drain(&mut self, teams: &mut [Team]) {
        for _ in 0..1000 {
            teams.iter_mut().filter(|team| !team.has_ended).for_each(|team| self.work(team));
        }
        assert!(teams.iter().all(|team| team.has_ended), "a stream does not end");
    }

    fn is_eligible(&self, rule: &Rule, entry: &Entry) -> bool {
        let members = self.entries.iter().filter(|other| other.group == entry.group && rule.passes(&other.tag));
        rule.passes(&entry.tag) && rule.group_size.is_none_or(|size| members.count() as u64 == size)
    }
}

fn random_entry(dice: &mut Dice, row: u64) -> Entry {
    let (group, length) = (row / GROUP_SIZE, dice.one_to(4));
    let version = if dice.percent(90) { group % 4 } else { dice.below(4) };
    let tag = [("version", version), ("score", dice.below(4)), ("tokens", length)];
    let tag = tag.into_iter().map(|(name, value)| (name.into(), value as i64)).collect();
    Entry { key: Some(row.to_string()), tag, group: Some(group as i64), length }
}

#[test]
fn every_eligible_row_is_acknowledged_as_often_as_it_is_to_be_used() {
    for_each_seed(120, |mut dice| {
        let entries = (0..ROWS).map(|row| random_entry(&mut dice, row)).collect();
        let cells: Vec<_> = (0..ROWS as usize).flat_map(|row| FIELDS.map(|field| (row, field))).collect();
        let cells = dice.some(&cells, 2 * ROWS, 2 * ROWS);
        let mut run = Run { dice, bench: Bench::new(), entries, successes: BTreeMap::new(), fault_percent: 20 };
        let mut teams: Vec<_> = ["s", "t"].into_iter().flat_map(|task| run.hire(task)).collect();

        for (row, field) in cells {
            run.produce(row, field);
            for _ in 0..4 {
                let chosen = run.dice.below(teams.len() as u64) as usize;
                match run.dice.below(200) {
                    0 => run.save_and_load(&mut teams),
                    1..8 => run.restart(&mut teams[chosen]),
                    8..30 => run.bench.pass_time(run.dice.one_to(20)),
                    _ => run.work(&mut teams[chosen]),
                }
            }
        }
        run.bench.ask(Seal { partition: TRAIN.into() }).unwrap();
        run.drain(&mut teams);
        for task in ["s", "t"] {
            run.bench.list_set_aside(TRAIN, task, true);
        }
        run.fault_percent = 0;
        teams.iter_mut().for_each(|team| team.has_ended = false);
        run.drain(&mut teams);

        for Team { wish, .. } in &teams {
            for (row, entry) in run.entries.iter().enumerate() {
                let uses = run.is_eligible(&wish.rule, entry).then(|| wish.terms.uses.unwrap_or(1));
                assert_eq!(run.successes.get(&(wish.task, row)).copied(), uses, "row {row} of {wish:?}");
            }
        }
    });
}
