//! Shared bytes count once, and go with the last row that has them.

use headrace_client_core::WireClient;
use headrace_client_core::api::Filter;
use headrace_protocol::messages::Summarize;

use super::actor::Actor;

/// For dead clients' holds to end, and for files to be inherited and removed.
const TIDYING_MS_MAX: u64 = 60_000;

/// Clears the partitions in that order. Each comes with the distinct bytes that it has to have until then.
pub async fn audit(actor: &Actor, mut expected: Vec<(&str, u64)>) {
    let (client, removes) = (WireClient::of(&actor.client), actor.dice().percent(30));
    check_bytes(actor, &expected).await;
    for (name, bytes) in &mut expected {
        let (partition, all) = (actor.client.partition(name), Filter::new().not_equal("absent", 0));
        actor.insist(if removes { partition.remove() } else { partition.clear_where(&all) }).await;
        *bytes = 0;
    }
    check_bytes(actor, &expected).await;
    let started_ms = actor.now_ms();
    loop {
        let units = actor.call(client.measure_units()).await.unwrap_or_default();
        let held = units.into_iter().map(|unit| unit.usage.map(|(it, _)| [it.used, it.spilled, it.disk_used]));
        let held = Vec::from_iter(held);
        if !held.is_empty() && held.iter().all(|bytes| *bytes == Ok([0; 3])) {
            return;
        }
        let waited_ms = actor.now_ms() - started_ms;
        assert!(waited_ms < TIDYING_MS_MAX, "all is cleared, and the units have {held:?} in memory, cells and files");
        actor.sleep(20 + waited_ms).await;
    }
}

async fn check_bytes(actor: &Actor, expected: &[(&str, u64)]) {
    let summary = actor.insist(WireClient::of(&actor.client).ask(Summarize {})).await;
    for &(name, bytes) in expected {
        let counted = summary.partitions.iter().find(|it| it.name == name).map_or(0, |it| it.bytes);
        assert_eq!(counted, bytes, "{name} counts other bytes than the model");
    }
}
