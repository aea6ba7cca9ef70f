//! Mooncake's JSON lines, with the sessions and delays that Dynamo adds.

use std::collections::HashMap;

use headrace_protocol::Result;
use serde_json::{Map, Value};

use super::lines::{Body, at_line, json_cause};
use super::numbers::{DecimalMark, number, token_count, whole_microseconds};
use super::serving::{ServingRequest, bare_name, session_digest};
use crate::text::quoted;

/// What each of `hash_ids` stands for.
const BLOCK_TOKENS: usize = 512;

pub(super) fn parse(body: Body<'_>) -> Result<Vec<ServingRequest>> {
    let mut last_turns = HashMap::new();
    let requests = body.json_lines().map(|(number, line)| {
        let request = request(line, &last_turns).map_err(|cause| at_line(number, cause))?;
        last_turns.extend(request.session.map(|session| (session, request.arrival_us)));
        Ok(request)
    });
    requests.collect()
}

/// `last_turns` has the time of each session's latest request.
fn request(line: &str, last_turns: &HashMap<u64, i64>) -> Result<ServingRequest, String> {
    let object: Map<String, Value> = serde_json::from_str(line)
        .map_err(|cause| format!("expected one JSON object on each line: {}", json_cause(&cause)))?;
    let entries = Vec::from_iter(object.iter().map(|(name, value)| (bare_name(name), value)));
    let entry = |name| entries.iter().find(|it| it.0 == name && !it.1.is_null()).map(|it| it.1);
    let text = |name| entry(name).map(|value| value.as_str().map_or_else(|| value.to_string(), |it| it.trim().into()));

    let session = text("sessionid").as_deref().and_then(session_digest);
    let last_turn = session.and_then(|session| last_turns.get(&session));
    let arrival_us = match (text("timestamp"), text("delay"), last_turn) {
        (Some(timestamp), _, _) => milliseconds("timestamp", &timestamp)?,
        (None, Some(delay), Some(&last_turn)) => match milliseconds("delay", &delay)? {
            ..0 => return Err(format!("delay {} is negative", quoted(&delay))),
            delay => whole_microseconds((last_turn + delay) as f64).ok_or("the delays add up to too much")?,
        },
        (None, Some(_), None) => return Err("the first request of a session needs a timestamp".into()),
        (None, None, _) => return Err("the request has no timestamp".into()),
    };
    let prompt_tokens = match (text("inputlength"), entry("hashids").and_then(Value::as_array)) {
        (Some(length), _) => token_count("input_length", &length)?,
        (None, Some(blocks)) => token_count("the length of hash_ids", &(blocks.len() * BLOCK_TOKENS).to_string())?,
        (None, None) => return Err("the request has neither input_length nor hash_ids".into()),
    };
    let output_length = text("outputlength").ok_or("the request has no output_length")?;
    Ok(ServingRequest {
        arrival_us,
        session,
        prompt_tokens,
        response_tokens: token_count("output_length", &output_length)?,
    })
}

fn milliseconds(name: &str, text: &str) -> Result<i64, String> {
    (number(text, DecimalMark::Point).and_then(|time| whole_microseconds(time * 1e3)))
        .ok_or_else(|| format!("{name} {} is not a time in milliseconds", quoted(text)))
}
