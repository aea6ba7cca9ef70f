//! What a trace is turned into, and when each step is due.

use std::time::Duration;

use headrace_replay::plan::{Action, Assignment, Plan, Schedule};
use headrace_replay::read::Trace;

const ASSIGNMENT: Assignment = Assignment { workers: 4, seed: 1 };

fn plan_of(text: &str) -> Plan {
    Plan::new(Trace::parse(text.as_bytes()).unwrap(), ASSIGNMENT).unwrap()
}

/// Each call is a worker, a start, an operation, and the rest of the record.
fn recorded(calls: &[(u64, u64, &str, &str)]) -> Plan {
    let lines = calls.iter().map(|(worker, start, operation, rest)| {
        format!(
            r#"{{"headrace_trace":1,"deployment":1,"worker":{worker},"number":0,"start_us":{start},"duration_us":0,"operation":"{operation}","partition":"p"{rest}}}"#
        )
    });
    plan_of(&Vec::from_iter(lines).join("\n"))
}

fn outline(plan: &Plan) -> Vec<(&str, &[u32])> {
    plan.steps.iter().map(|step| (step.action.name(), &step.after[..])).collect()
}

/// In the order of the plan, for a window of a second.
fn due_ms(plan: &Plan, is_per_worker: bool) -> Vec<u128> {
    let Schedule { entries, places } = Schedule::new(plan, Duration::from_secs(1), is_per_worker);
    places.iter().map(|&place| entries[place as usize].0.as_millis()).collect()
}

const X_BY_BOTH: &str = r#","ids":[0],"keys":[77],"columns":[{"field":"x","bytes":[8]}]"#;
const X_BY_KEY: &str = r#","keys":[77],"columns":[{"field":"x","bytes":[8]}]"#;
const X_BY_ID: &str = r#","task":"t","ids":[0],"columns":[{"field":"x","bytes":[8]}]"#;
const Y_BY_ID: &str = r#","ids":[0],"columns":[{"field":"y","bytes":[4]}]"#;

#[test]
fn workers_share_a_clock_unless_each_is_given_its_own() {
    let plan = recorded(&[
        (1, 10, "list", ""),
        (1, 20, "list", ""),
        (3, 510, "list", ""),
        (2, 1000, "list", ""),
        (2, 1010, "list", ""),
    ]);
    assert_eq!(due_ms(&plan, false), [0, 10, 500, 990, 1000]);
    assert_eq!(due_ms(&plan, true), [0, 1000, 0, 0, 1000]);
}

#[test]
fn a_read_is_never_due_before_its_write() {
    let plan =
        recorded(&[(1, 0, "list", ""), (1, 10, "put", X_BY_BOTH), (2, 20, "get", X_BY_KEY), (2, 30, "list", "")]);
    assert_eq!(due_ms(&plan, true), [0, 1000, 1000, 1000]);
}

#[test]
fn steps_wait_only_for_those_that_they_could_disturb() {
    let plan = recorded(&[
        (1, 0, "put", X_BY_BOTH),
        (2, 1, "take", X_BY_ID),
        (3, 2, "put", Y_BY_ID),
        (3, 3, "get", X_BY_KEY),
        (1, 4, "put", X_BY_BOTH),
        (2, 5, "take", X_BY_ID),
        (1, 6, "clear", r#","keys":[77]"#),
    ]);
    let expected: [(_, &[u32]); _] = [
        ("put", &[]),
        ("take", &[0]),
        ("put", &[0]),
        ("get", &[0]),
        ("put", &[0, 1, 2, 3]),
        ("get", &[0, 4]),
        ("clear", &[4, 5]),
    ];
    assert_eq!(outline(&plan), expected);
}

#[test]
fn writes_that_a_trace_lacks_are_filled_in() {
    let plan = recorded(&[(1, 0, "get", X_BY_KEY), (1, 1, "get", X_BY_KEY)]);
    assert_eq!(outline(&plan), [("put", &[][..]), ("get", &[0]), ("get", &[0])]);
    assert_eq!((plan.requests(), plan.filled_in), (2, 1));
}

#[test]
fn rows_that_the_server_removed_go_after_their_last_use() {
    let by_lifetime = recorded(&[(1, 0, "set_lifetime", ""), (1, 1, "put", X_BY_BOTH), (1, 2, "take", X_BY_ID)]);
    assert_eq!((outline(&by_lifetime)[3], by_lifetime.requests()), (("clear", &[1, 2][..]), 3));

    let by_filter = recorded(&[
        (1, 0, "put", X_BY_BOTH),
        (1, 1, "clear_where", ""),
        (1, 2, "get", X_BY_KEY),
        (1, 3, "clear_where", ""),
    ]);
    assert_eq!(by_filter.steps[1].action, Action::Clear([].into()));
    assert_eq!((&by_filter.steps[3].action, &by_filter.steps[3].after[..]), (&Action::Clear([0].into()), &[0, 2][..]));
}

#[test]
fn a_session_stays_with_one_worker_and_tokens_become_bytes() {
    let rows = (0..200).map(|row| format!("{row},s{},100,10\n", row % 40));
    let plan = plan_of(&format!("Timestamp,Session ID,Request tokens,Response tokens\n{}", String::from_iter(rows)));
    let workers = Vec::from_iter(plan.steps.iter().map(|step| step.worker));
    assert_eq!(workers, workers[..40].repeat(5));
    assert!((0..ASSIGNMENT.workers).all(|worker| workers.contains(&worker)));
    assert_eq!([1.0, 2.5].map(|scale| plan.bytes_moved(&plan.steps[0].action, scale)), [920, 2300]);
}

#[test]
fn a_put_within_a_limit_waits_for_the_clears_before_its_end() {
    let line = |start, duration, operation: &str, rest: &str| {
        format!(
            r#"{{"headrace_trace":2,"deployment":1,"worker":1,"number":0,"start_us":{start},"duration_us":{duration},"operation":"{operation}","partition":"p"{rest}}}"#
        )
    };
    let lines = [
        line(0, 0, "set_limit", r#","limit_rows":1"#),
        line(1, 0, "set_lifetime", ""),
        line(2, 0, "put", X_BY_BOTH),
        // It waits for the first row to go, and its own is taken before its answer has come.
        line(3, 9, "put", &X_BY_BOTH.replace("[0]", "[1]").replace("77", "78")),
        line(4, 0, "take", X_BY_ID),
        line(10, 0, "take", &X_BY_ID.replace("[0]", "[1]")),
    ];
    let plan = plan_of(&lines.join("\n"));
    let expected: [(_, &[u32]); _] =
        [("put", &[]), ("take", &[2]), ("clear", &[2, 3]), ("put", &[4]), ("take", &[3, 5]), ("clear", &[4, 5, 6])];
    assert_eq!((&outline(&plan)[2..], plan.filled_in), (&expected[..], 0));
}

#[test]
fn a_source_that_a_trace_lacks_is_as_large_as_its_links_are_read() {
    let link = r#","ids":[0,1],"keys":[77,78],"fields":["x"],"source":{"partition":"q","keys":[5]}"#;
    let plan = recorded(&[(1, 0, "link", link), (1, 1, "get", X_BY_KEY)]);
    assert_eq!(outline(&plan), [("put", &[][..]), ("link", &[0]), ("get", &[1])]);
    assert_eq!(Vec::from_iter(plan.steps.iter().map(|step| plan.bytes_moved(&step.action, 1.0))), [8, 0, 8]);
}

#[test]
fn fields_that_a_filter_removed_go_after_their_last_use() {
    let clear = |start| (1, start, "clear_fields_where", r#","fields":["x"]"#);
    let plan =
        recorded(&[(1, 0, "put", X_BY_BOTH), clear(1), (1, 2, "get", X_BY_KEY), (1, 3, "put", Y_BY_ID), clear(4)]);
    assert_eq!(plan.steps[1].action, Action::ClearFields { rows: [].into(), fields: [0].into() });
    assert_eq!(plan.steps[4].action, Action::ClearFields { rows: [0].into(), fields: [0].into() });
    assert_eq!(plan.steps[4].after[..], [0, 2]);
}

#[test]
fn a_write_waits_for_the_clear_of_a_field_that_was_not_there() {
    let clear = r#","ids":[0],"fields":["y"]"#;
    let plan = recorded(&[(1, 0, "put", X_BY_BOTH), (1, 1, "clear_fields", clear), (1, 2, "put", Y_BY_ID)]);
    assert_eq!(outline(&plan), [("put", &[][..]), ("clear", &[0]), ("put", &[0, 1])]);
}
