//! Runs random requests on the ledger and on a model that keeps plain lists and rescans them for every answer.

mod batches;
mod batching;
mod checkpoints;
mod ending;
mod follower;
mod leases;
mod rounds;
mod rows;
mod serving;
mod state;
mod statistics;

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::Ticket;
use headrace_protocol::messages::Configure;

use crate::support::{Bench, Dice, Name, Rule, for_each_seed};
use follower::Follower;
use rounds::Share;
use state::{Byte, Claim, Store};

const SEEDS: u64 = 150;
const STEPS: usize = 300;
const ROWS_MAX: usize = 24;
const FIELDS: [Name; 3] = ["x", "y", "z"];
const TASKS: [Name; 2] = ["s", "t"];
const GROUP_SIZE: u64 = 2;
/// No label has more rows than a group here, so which rows make a group is determined.
const TIDY: Name = "tidy";
const PARTITIONS: [Name; 2] = ["loose", TIDY];

/// A partition and its task, a rank and a replica.
type Process = ((Name, Name), u64, u64);

struct World {
    dice: Dice,
    bench: Bench,
    /// Few, so that takes often have the same.
    rules: Vec<Rule>,
    store: Store,
    next_row: u64,
    /// Oldest first.
    claims: Vec<Claim>,
    /// Oldest first.
    shares: Vec<Share>,
    /// The partition, task and connection of each process that has had a share since there last were none, and
    /// whether it has since reached the end.
    claimants: BTreeMap<(Name, Name, u64), bool>,
    /// Of each task's last take by a rank.
    sizes: BTreeMap<(Name, Name), String>,
    /// The fields of each task's last request.
    inputs: BTreeMap<(Name, Name), Vec<Name>>,
    /// The partition and the task that each connection last asked for.
    roles: BTreeMap<u64, (Name, Name)>,
    /// The connection and the loop that last asked.
    askers: BTreeMap<Process, (u64, u64)>,
    /// Those that have their cells kept.
    readers: Vec<(Ticket, Vec<Byte>)>,
    /// What the live unit holds, going by the orders that it was given.
    space: BTreeSet<Byte>,
    checkpoint: Option<checkpoints::Checkpoint>,
    followers: [Follower; 2],
}

impl World {
    fn new(mut dice: Dice) -> Self {
        let mut bench = Bench::new();
        bench.ask(Configure { rows_max: Some(ROWS_MAX as u64), ..Configure::default() }).unwrap();
        let rules = (0..dice.one_to(4)).map(|_| Rule::random(&mut dice, &FIELDS, GROUP_SIZE)).collect();
        let (store, claims, shares, claimants, sizes, inputs, roles, askers, readers, space) = Default::default();
        let followers = PARTITIONS.map(|partition| Follower::new(partition, &mut bench));
        Self {
            dice,
            bench,
            rules,
            store,
            next_row: 0,
            claims,
            shares,
            claimants,
            sizes,
            inputs,
            roles,
            askers,
            readers,
            space,
            checkpoint: None,
            followers,
        }
    }

    fn step(&mut self) {
        let partition = self.dice.pick(&PARTITIONS);
        match self.dice.below(225) {
            0..45 => self.put(partition),
            45..53 => self.get(partition),
            53..61 => self.clear(partition),
            61..63 => self.remove_partition(partition),
            63..65 => self.seal(partition),
            65..68 => self.set_lifetime(partition),
            68..71 => self.list_groups(partition),
            71..120 => self.take(partition),
            120..124 => self.fetch(partition),
            124..152 => self.acknowledge(),
            152..168 => self.release(),
            168..173 => self.disconnect(),
            173..177 => self.list_set_aside(partition),
            177..178 => self.replace_unit(),
            178..182 => self.go_on_with_checkpoint(),
            182..200 => self.pass_time(),
            200..218 => self.put_through_batch(),
            218..221 => self.clear_through_batch(),
            _ => self.end_read(),
        }
        PARTITIONS.into_iter().for_each(|partition| self.settle(partition));
    }

    fn check(&mut self) {
        self.check_space();
        self.check_summary();
        self.check_statistics();
        for (index, partition) in PARTITIONS.into_iter().enumerate() {
            let listing = self.check_listing(partition);
            if self.dice.percent(30) {
                self.followers[index].catch_up(&mut self.bench, listing);
            }
        }
        let unforeseen = self.bench.inbox.iter().find(|(ticket, _)| ticket.connection != follower::CONNECTION);
        assert!(unforeseen.is_none(), "{unforeseen:?} among {:?}", self.claims);
    }
}

#[test]
fn the_ledger_agrees_with_a_naive_model() {
    for_each_seed(SEEDS, |dice| {
        let mut world = World::new(dice);
        for _ in 0..STEPS {
            world.step();
            world.check();
        }
        PARTITIONS.into_iter().for_each(|partition| world.remove_partition(partition));
        assert_eq!(world.bench.ledger.statistics().used, 0, "the controller's budget is not given back");
    });
}
