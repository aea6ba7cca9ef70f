//! Any bytes give either an error that is fit for a terminal, or a plan that can be played.
#![no_main]

use std::time::Duration;

use headrace_replay::plan::{Assignment, Plan, Schedule};
use headrace_replay::read::Trace;

const WINDOW: Duration = Duration::from_secs(10);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Trace::parse(bytes) {
        Ok(trace) => check_plan(trace),
        Err(error) => {
            let message = error.to_string();
            assert!(!message.contains(char::is_control), "{message:?}");
            let names_no_line = ["the file is empty", "the trace has no requests"].contains(&&message[..]);
            assert!(message.starts_with("line ") || names_no_line, "{message:?}");
        }
    }
});

fn check_plan(trace: Trace) {
    let requests = match &trace {
        Trace::Serving { requests, .. } => requests.len(),
        Trace::Recorded(recording) => {
            recording.missing();
            recording.records.len()
        }
    };
    let plan = Plan::new(trace, Assignment { workers: 3, seed: 1 }).unwrap();
    assert_eq!(plan.requests(), requests as u64);
    for is_per_worker in [false, true] {
        let Schedule { entries, places } = Schedule::new(&plan, WINDOW, is_per_worker);
        assert!(entries.is_sorted() && entries.iter().all(|&(due, _)| due <= WINDOW));
        for (step, &place) in plan.steps.iter().zip(&places) {
            assert!(step.after.iter().all(|&earlier| places[earlier as usize] < place));
            assert!(step.partition < plan.partitions);
            assert!(plan.bytes_moved(&step.action, 1.0) <= plan.bytes_moved(&step.action, 2.0));
        }
    }
}
