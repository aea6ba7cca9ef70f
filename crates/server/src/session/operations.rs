//! What each request counts as. Where TransferQueue has a name for the operation, it has that name.

use headrace_protocol::messages::{Describe, Reply, ReplyBody, RequestBody};
use headrace_protocol::{Error, ErrorKind};

/// The operation, and the rows that it names. `None` for housekeeping, and for the requests of those who watch.
pub fn classify(request: &RequestBody) -> Option<(&'static str, u64)> {
    use RequestBody::*;
    let (operation, rows) = match request {
        Ping(_) | Release(_) | Directory(_) | Inspect(_) | Measure(_) | ClaimSettings(_) => return None,
        Identify(_) | Heard(_) | Filled(_) | Crowded(_) | AwaitRoom(_) | CheckResumed(_) => return None,
        Attach(_) | Leave(_) | Insist(_) | ShowDrain(_) | LeaveParts(_) => return None,
        ListMore(_) | FollowMore(_) | AwaitCleared(_) => return None,
        Admit(_) => ("ADMIT", 0),
        Persist(_) => ("PERSIST", 0),
        Publish(publish) => ("NOTIFY_DATA_UPDATE", publish.row_count as usize),
        Resolve(resolve) if resolve.rows.ids.is_empty() => ("KV_RETRIEVE_META", resolve.rows.len()),
        Resolve(resolve) => ("RESOLVE", resolve.rows.len()),
        Take(_) | Fetch(_) => ("GET_META", 0),
        Describe(describe) => (name_of_description(describe), 0),
        Retag(retag) => ("SET_CUSTOM_META", retag.rows.len()),
        Clear(clear) => ("CLEAR_META", clear.rows.as_ref().map_or(0, |rows| rows.len())),
        Drop(_) => ("CLEAR_PARTITION", 0),
        Survey(survey) if survey.tasks.as_ref().is_some_and(|it| it.names.is_empty()) => ("GET_PRODUCTION", 0),
        Survey(_) => ("GET_CONSUMPTION", 0),
        Reset(_) => ("RESET_CONSUMPTION", 0),
        Summarize(_) => ("GET_LIST_PARTITIONS", 0),
        List(_) => ("KV_LIST", 0),
        Acknowledge(_) => ("ACKNOWLEDGE", 0),
        Follow(_) | Watch(_) => ("FOLLOW", 0),
        Consult(_) | Verdict(_) => ("SAMPLER", 0),
        Cut(_) | TurnPage(_) | BeginLoad(_) | Stage(_) | Commit(_) => ("CHECKPOINT", 0),
        BeginPart(_) | MakeRoom(_) | PublishPart(_) | OpenVersion(_) | FindNewest(_) | RemoveWeights(_) => {
            ("WEIGHTS", 0)
        }
        AskToDrain(_) | BeginDrain(_) | ListPieces(_) | Relocate(_) | EndDrain(_) => ("DRAIN", 0),
        Scan(_) => ("SCAN", 0),
        Reserve(_) => ("PUT_DATA", 0),
        Pin(_) | PinView(_) => ("GET_DATA", 0),
        _ => ("OTHER", 0),
    };
    Some((operation, rows as u64))
}

fn name_of_description(describe: &Describe) -> &'static str {
    match (&describe.rows, &describe.fields) {
        (None, None) => "GET_PARTITION_META",
        (Some(rows), _) if !rows.keys.is_empty() => "KV_RETRIEVE_META",
        (Some(_), Some(fields)) if fields.names.is_empty() => "KV_RETRIEVE_KEYS",
        _ => "GET_META",
    }
}

/// The rows that a reply hands out, or `None` if it is a failure. The end of a stream is not one.
pub fn rows_delivered(reply: &Reply) -> Option<u64> {
    match &reply.body {
        Some(ReplyBody::Failure(failure)) => (Error::from(failure.clone()).kind() == ErrorKind::Drained).then_some(0),
        Some(ReplyBody::Taken(taken)) => Some(taken.rows.ids.len() as u64),
        Some(ReplyBody::Described(described)) => Some(described.rows.ids.len() as u64),
        _ => Some(0),
    }
}
