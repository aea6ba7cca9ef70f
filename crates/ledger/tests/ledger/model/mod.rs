//! Runs random requests on the ledger and on a model that keeps plain lists and rescans them for every answer.

mod batches;
mod batching;
mod bookmarks;
mod checkpoints;
mod ending;
mod follower;
mod leases;
mod limits;
mod rounds;
mod rows;
mod serving;
mod space;
mod state;
mod statistics;
mod tethers;
mod writing;

use std::collections::{BTreeMap, BTreeSet};

use headrace_ledger::STEP_READS;
use headrace_protocol::Ticket;
use headrace_protocol::messages::{Clear, Configure, PUBLIC_PARTITION, Rows};

use crate::support::{Bench, Byte, Dice, Name, Rule, for_each_seed};
use follower::Follower;
use limits::Applicant;
use rounds::Share;
use state::{Claim, Store};

const SEEDS: u64 = 64;
const STEPS_PER_SEED: usize = 400;
const ROWS_MAX: usize = 28;
const KEYS: [u64; 12] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];
const FIELDS: [Name; 3] = ["x", "y", "z"];
const TASKS: [Name; 2] = ["s", "t"];
const GROUP_SIZE: u64 = 2;
/// No label has more rows than a group here, so which rows make a group is determined.
const TIDY: Name = "tidy";
const PARTITIONS: [Name; 3] = ["loose", TIDY, PUBLIC_PARTITION];

/// A partition and its task, a rank and a replica.
type Process = ((Name, Name), u64, u64);

/// Each with how often it is taken, on average.
const STEPS: [(u64, Step); 32] = [
    (80, World::write),
    (12, World::get),
    (3, World::count),
    (12, World::clear),
    (1, World::clear_lost),
    (2, World::remove_partition),
    (3, World::seal),
    (3, World::set_lifetime),
    (2, World::list_groups),
    (2, World::retag),
    (4, World::list_fields),
    (3, |world, _| world.clear_untethered()),
    (5, World::set_limit),
    (20, World::ask_for_turn),
    (12, |world, _| world.use_turn()),
    (65, World::take),
    (4, |world, partition| _ = world.has_fetches.then(|| world.fetch(partition))),
    (28, |world, _| world.acknowledge()),
    (10, |world, _| world.acknowledge_part()),
    (12, |world, _| world.release()),
    (12, |world, _| world.release_part()),
    (5, |world, _| world.renew()),
    (5, |world, _| world.disconnect()),
    (4, World::list_set_aside),
    (4, World::mark),
    (3, World::rewind),
    (1, |world, _| world.replace_unit()),
    (6, |world, _| world.go_on_with_checkpoint()),
    (20, |world, _| world.pass_time()),
    (22, |world, _| world.write_through_batch()),
    (3, |world, _| world.clear_through_batch()),
    (4, |world, _| world.end_read()),
];

/// It gets a partition, if it needs one.
type Step = fn(&mut World, Name);

struct World {
    dice: Dice,
    bench: Bench,
    /// Few, so that takes often have the same.
    rules: Vec<Rule>,
    has_fetches: bool,
    step_reads: usize,
    /// The usual ranks and replicas of a job, in the other partitions and in the tidy one.
    jobs: [(u64, u64); 2],
    /// By position in [`STEPS`]. Runs that leave some steps out get further with the others.
    weights: Vec<u64>,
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
    /// Those that wait for a limit, oldest first, and those that hold room.
    applicants: Vec<Applicant>,
    /// Those that have their cells kept.
    readers: Vec<(Ticket, Vec<Byte>)>,
    /// What the live unit holds, going by the orders that it was given.
    space: BTreeSet<Byte>,
    checkpoint: Option<checkpoints::Checkpoint>,
    followers: [Follower; 3],
}

impl World {
    fn new(mut dice: Dice) -> Self {
        let mut bench = Bench::new();
        bench.ask(Configure { rows_max: Some(ROWS_MAX as u64), ..Configure::default() }).unwrap();
        let rules = (0..dice.one_to(4)).map(|_| Rule::random(&mut dice, &FIELDS, GROUP_SIZE)).collect();
        let (store, claims, shares, claimants, sizes, inputs, roles, askers, readers, space) = Default::default();
        let followers = PARTITIONS.map(|partition| Follower::new(partition, &mut bench));
        let jobs = [(); 2].map(|()| dice.pick(&[(2, 2), (1, 2), (2, 1)]));
        let weights =
            STEPS.iter().map(|&(weight, _)| if weight > 10 { weight } else { weight * dice.below(3) }).collect();
        Self {
            dice,
            bench,
            rules,
            has_fetches: true,
            step_reads: STEP_READS,
            jobs,
            weights,
            applicants: Vec::new(),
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

    /// A take that is paused is overtaken by those of other rules, which the model does not foresee. So there are none.
    fn with_tiny_steps(mut self) -> Self {
        self.step_reads = self.dice.pick(&[1, 1, 2, 9]);
        self.bench.ledger.set_step(self.step_reads);
        self.rules.truncate(1);
        self.has_fetches = false;
        self
    }

    fn run(mut self) {
        for _ in 0..STEPS_PER_SEED {
            self.step();
            self.check();
        }
        self.wind_up();
        assert_eq!(self.space, BTreeSet::new(), "bytes are left when all rows are cleared");
        PARTITIONS.into_iter().for_each(|partition| self.remove_partition(partition));
        assert_eq!(self.bench.ledger.statistics().used, 0, "the controller's budget is not given back");
    }

    fn step(&mut self) {
        let partition = PARTITIONS[self.dice.below(7) as usize / 3];
        let mut draw = self.dice.below(self.weights.iter().sum());
        let position = self.weights.iter().position(|&weight| draw.checked_sub(weight).map(|it| draw = it).is_none());
        STEPS[position.unwrap()].1(self, partition);
        self.settle_all();
    }

    fn settle_all(&mut self) {
        PARTITIONS.into_iter().for_each(|partition| self.settle(partition));
    }

    fn check(&mut self) {
        self.check_space();
        if self.dice.percent(15) {
            self.check_thoroughly();
        }
        let unforeseen = self.bench.inbox.iter().find(|(ticket, _)| ticket.connection != follower::CONNECTION);
        assert!(unforeseen.is_none(), "{unforeseen:?} among {:?}", self.claims);
    }

    /// It takes longer than a step, and what it finds mostly lasts for some.
    fn check_thoroughly(&mut self) {
        self.check_cells();
        self.check_summary();
        self.check_statistics();
        for (index, partition) in PARTITIONS.into_iter().enumerate() {
            let listing = self.check_listing(partition);
            self.followers[index].catch_up(&mut self.bench, listing);
        }
    }

    /// Clears all rows, those with tethered cells first, and ends all that could keep their bytes.
    fn wind_up(&mut self) {
        for partition in PARTITIONS {
            let rows = Some(Rows::by_id(self.ids_of(partition), 0));
            self.bench.ask(Clear { partition: partition.into(), rows, ..Clear::default() }).unwrap();
            self.store.rows.retain(|row| row.partition != partition);
            self.settle_all();
        }
        while !self.readers.is_empty() {
            self.end_read();
        }
        if self.checkpoint.as_ref().is_some_and(|checkpoint| !checkpoint.bytes_of_open_cut().is_empty()) {
            self.go_on_with_checkpoint();
        }
        self.check();
        self.check_thoroughly();
    }
}

#[test]
fn the_ledger_agrees_with_a_naive_model() {
    for_each_seed(SEEDS, |dice| World::new(dice).run());
}

#[test]
fn it_does_so_in_tiny_steps_too() {
    for_each_seed(SEEDS / 3, |dice| World::new(dice).with_tiny_steps().run());
}
