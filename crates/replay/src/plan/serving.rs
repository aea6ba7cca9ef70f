//! Plans a public trace: each request to a language model becomes one sample.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::steps::{Action, Batch, Cell, Column, Number, Plan, Step};
use crate::read::ServingRequest;

const FIELDS: [&str; 3] = ["prompt_ids", "response_ids", "log_probs"];
const TOKEN_ID_BYTES: u64 = size_of::<i64>() as u64;
const LOG_PROB_BYTES: u64 = size_of::<f32>() as u64;

/// How the requests of a public trace, which names no workers, are dealt to some.
#[derive(Clone, Copy)]
pub struct Assignment {
    pub workers: Number,
    pub seed: u64,
}

pub fn plan(requests: &[ServingRequest], assignment: Assignment) -> Plan {
    let first = requests.iter().map(|request| request.arrival_us).min().unwrap_or(0);
    let steps =
        (0..).zip(requests).map(|(row, &ServingRequest { arrival_us, session, prompt_tokens, response_tokens })| {
            let draw = xxh3_64_with_seed(&session.unwrap_or(u64::from(row)).to_le_bytes(), assignment.seed);
            Step {
                time_us: arrival_us.abs_diff(first),
                worker: (draw % u64::from(assignment.workers)) as Number,
                partition: 0,
                after: Box::default(),
                is_request: true,
                action: Action::Sample { row, prompt_tokens, response_tokens },
            }
        });
    let fields = FIELDS.map(String::from).into();
    Plan { steps: steps.collect(), workers: assignment.workers, partitions: 1, fields, ..Plan::default() }
}

impl Batch {
    pub fn sample(row: Number, prompt_tokens: u32, response_tokens: u32) -> Self {
        let [prompt, response] = [prompt_tokens, response_tokens].map(u64::from);
        let sizes = [prompt * TOKEN_ID_BYTES, response * TOKEN_ID_BYTES, response * LOG_PROB_BYTES];
        let seed = |field| u64::from(row) * FIELDS.len() as u64 + u64::from(field);
        let columns = (0..)
            .zip(sizes)
            .map(|(field, bytes)| Column::new(field, vec![Cell { seed: seed(field), bytes, before: None }]));
        Self { rows: vec![row], columns: columns.collect(), unfinished: false }
    }
}
