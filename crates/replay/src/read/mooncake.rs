//! Mooncake's JSON lines, with the sessions and delays that Dynamo adds.

use std::collections::HashMap;

use headrace_protocol::Result;
use serde_json::{Map, Value};

use super::numbers::{DecimalMark, number, token_count, whole_microseconds};
use super::{Body, Served, at_line, bare_name, json_cause, session_digest};
use crate::text::quoted;

/// What each of `hash_ids` stands for.
const BLOCK_TOKENS: usize = 512;

pub(super) fn parse(body: Body<'_>) -> Result<Vec<Served>> {
    let mut last_turns = HashMap::new();
    let requests = body.json_lines().map(|(number, line)| {
        let request = Entries::parse(line).and_then(|entries| entries.request(&last_turns));
        let request = request.map_err(|cause| at_line(number, cause))?;
        last_turns.extend(request.session.map(|session| (session, request.arrival_us)));
        Ok(request)
    });
    requests.collect()
}

#[derive(Default)]
struct Entries {
    timestamp: Option<String>,
    delay: Option<String>,
    session_id: Option<String>,
    input_length: Option<String>,
    output_length: Option<String>,
    blocks: Option<usize>,
}

impl Entries {
    fn parse(line: &str) -> Result<Self, String> {
        let object: Map<String, Value> = serde_json::from_str(line)
            .map_err(|cause| format!("expected one JSON object on each line: {}", json_cause(&cause)))?;
        let mut entries = Self::default();
        for (name, value) in object {
            let entry = match &bare_name(&name)[..] {
                "timestamp" => &mut entries.timestamp,
                "delay" => &mut entries.delay,
                "sessionid" => &mut entries.session_id,
                "inputlength" => &mut entries.input_length,
                "outputlength" => &mut entries.output_length,
                "hashids" => {
                    entries.blocks = value.as_array().map(Vec::len);
                    continue;
                }
                _ => continue,
            };
            *entry = match value {
                Value::Null => None,
                Value::String(text) => Some(text.trim().to_owned()),
                other => Some(other.to_string()),
            };
        }
        Ok(entries)
    }

    /// `last_turns` has the time of each session's latest request.
    fn request(&self, last_turns: &HashMap<u64, i64>) -> Result<Served, String> {
        let session = self.session_id.as_deref().and_then(session_digest);
        let last_turn = session.and_then(|session| last_turns.get(&session));
        let arrival_us = match (&self.timestamp, &self.delay, last_turn) {
            (Some(timestamp), _, _) => milliseconds("timestamp", timestamp)?,
            (None, Some(delay), Some(&last_turn)) => match milliseconds("delay", delay)? {
                ..0 => return Err(format!("delay {} is negative", quoted(delay))),
                delay => whole_microseconds((last_turn + delay) as f64).ok_or("the delays add up to too much")?,
            },
            (None, Some(_), None) => return Err("the first request of a session needs a timestamp".into()),
            (None, None, _) => return Err("the request has no timestamp".into()),
        };
        let prompt_tokens = match (&self.input_length, self.blocks) {
            (Some(length), _) => token_count("input_length", length)?,
            (None, Some(blocks)) => token_count("the length of hash_ids", &(blocks * BLOCK_TOKENS).to_string())?,
            (None, None) => return Err("the request has neither input_length nor hash_ids".into()),
        };
        let output_length = self.output_length.as_ref().ok_or("the request has no output_length")?;
        Ok(Served { arrival_us, session, prompt_tokens, response_tokens: token_count("output_length", output_length)? })
    }
}

fn milliseconds(name: &str, text: &str) -> Result<i64, String> {
    (number(text, DecimalMark::Point).and_then(|time| whole_microseconds(time * 1e3)))
        .ok_or_else(|| format!("{name} {} is not a time in milliseconds", quoted(text)))
}
