//! A quick slice of the schedules. `make simulate` runs many more.

use headrace_simulation::{Plant, Settings, run};

#[test]
fn nothing_that_was_confirmed_is_lost() {
    for seed in 0..60 {
        assert_eq!(run(seed, Settings::default()).failure, None, "seed {seed}");
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    // In the last five, several refusals wait for the controller at once, or a server drops several connections.
    for seed in (0..12).chain([266, 436, 444, 445, 466]) {
        let first = run(seed, Settings::default());
        (0..2).for_each(|_| assert_eq!(run(seed, Settings::default()), first, "seed {seed}"));
    }
}

#[test]
fn planted_faults_are_caught() {
    for plant in [Plant::JournalSync, Plant::SegmentSync, Plant::FolderSync, Plant::IgnoredFailure, Plant::Fence] {
        let settings = Settings { plant: Some(plant), ..Settings::default() };
        assert!((0..200).any(|seed| run(seed, settings).failure.is_some()), "{plant:?} goes unnoticed");
    }
}
