//! One run: clients work through faults, mostly all loses power, and an auditor checks what is left.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::clients;
use crate::cluster::Cluster;
use crate::dice::Dice;
use crate::disk::Plant;
use crate::faults::Faults;
use crate::world::{Death, Shared, World};

/// No call waits this long, so a phase that takes longer hangs.
const PHASE_MS_MAX: u64 = 300_000;
/// For files to be inherited and removed, after everything has been cleared.
const TIDYING_MS_MAX: u64 = 60_000;

#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub plant: Option<Plant>,
    /// Prints what happens.
    pub is_verbose: bool,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub failure: Option<String>,
    /// How often each thing has happened.
    pub counts: BTreeMap<&'static str, u64>,
    /// It is the same for each run of one seed.
    pub digest: u64,
}

thread_local! {
    /// While a schedule runs: its first panic. A runtime would keep that to itself.
    static PANIC: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
}

pub fn run(seed: u64, settings: Settings) -> Outcome {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| match first {
                Some(first) => _ = first.get_or_insert_with(|| panic.to_string()),
                None => usual(panic),
            });
        }));
    });
    PANIC.set(Some(None));
    let world = Shared::new(World { dice: Dice(seed).fork(), is_verbose: settings.is_verbose, ..World::default() });
    _ = panic::catch_unwind(AssertUnwindSafe(|| play(&mut Cluster::new(world.clone(), settings.plant))));
    let world = &mut *world.get();
    Outcome { failure: PANIC.take().flatten(), counts: std::mem::take(&mut world.counts), digest: world.digest }
}

fn play(cluster: &mut Cluster) {
    let mut dice = cluster.world.get().dice.fork();
    // A recovery counts all owners afresh, which would hide bytes that the running servers have failed to free.
    let ends_in_blackout = dice.percent(70);
    let (model, mut faults) = (clients::hire(cluster, &mut dice), Faults::new(dice));
    run_until(cluster, "the clients hang", PHASE_MS_MAX, |cluster| {
        faults.strike_if_due(cluster);
        (!faults.are_over() || !cluster.are_clients_done()).then_some(faults.next_ms)
    });
    let server = cluster.posts.iter().find_map(|post| post.holder).filter(|_| ends_in_blackout);
    server.into_iter().for_each(|server| cluster.kill(server, Death::Blackout));
    clients::hire_auditor(cluster, &model);
    run_until(cluster, "the auditor hangs", PHASE_MS_MAX, |cluster| (!cluster.are_clients_done()).then_some(u64::MAX));
    run_until(cluster, "cells are left on disk", TIDYING_MS_MAX, |cluster| {
        let has_cells = |path: &std::path::Path| path.extension().is_some_and(|it| it == "cells" || it == "draft");
        cluster.volumes.iter().any(|volume| volume.get().files().any(|(path, _)| has_cells(path))).then_some(u64::MAX)
    });
}

/// `goes_on` returns when it wants to be asked again at the latest, or `None` at the end.
fn run_until(
    cluster: &mut Cluster,
    complaint: &str,
    time_ms: u64,
    mut goes_on: impl FnMut(&mut Cluster) -> Option<u64>,
) {
    let started_ms = cluster.world.get().now_ms;
    while let Some(limit_ms) = goes_on(cluster) {
        cluster.step(limit_ms);
        assert!(PANIC.with_borrow(|first| *first == Some(None)));
        let now_ms = cluster.world.get().now_ms;
        assert!(now_ms < started_ms + time_ms, "{complaint}");
    }
}
