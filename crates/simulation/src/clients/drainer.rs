//! Empties one unit after another, while it, the units and the controller may die at any point.

use headrace_client_core::WireClient;
use headrace_protocol::ErrorKind;
use headrace_protocol::messages::{Directory, ShowDrain};

use super::actor::Actor;
use crate::process::millis;

/// Puts wait meanwhile if no other unit is there.
const DRAIN_MS_MAX: u64 = 3000;

pub async fn work(actor: Actor) {
    let (client, mut dice) = (WireClient::of(&actor.client), actor.dice());
    for _ in 0..dice.within(1..5) {
        actor.pause(600).await;
        let units = Vec::from_iter(actor.insist(client.ask(Directory {})).await.contacts);
        if units.len() < 2 {
            continue;
        }
        let (unit, contact) = dice.pick(&units);
        let room_wait = millis(dice.within(0..2) * 100);
        let draining =
            async { actor.call(actor.call(client.begin_drain(contact.incarnation)).await?.empty(room_wait)).await };
        let outcome = tokio::time::timeout(millis(DRAIN_MS_MAX), draining).await;
        actor.tell(format_args!("the drain of unit {unit} gives {outcome:?}"));
        actor.count(match outcome {
            Ok(Ok(())) if actor.insist(client.ask(ShowDrain { unit })).await.moved_bytes == 0 => {
                "drains: of empty units"
            }
            Ok(Ok(())) => "drains: that moved all",
            Ok(Err(error)) if error.kind() == ErrorKind::StoreFull => "drains: out of room",
            Ok(Err(error)) if error.kind() == ErrorKind::Unavailable => "drains: ended by a death",
            Ok(Err(error)) => panic!("a drain sees an error: {error}"),
            Err(_) => "drains: out of time",
        });
    }
}
