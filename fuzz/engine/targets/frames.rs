//! Frames from peers that have the token go into a real ledger and a real store, which are wired as in a server.
//! Neither may panic, and afterwards the ledger has to serve a well-behaved client.
#![no_main]

use headrace_fuzz_engine::deployment::Deployment;
use headrace_fuzz_engine::mutation;
use headrace_fuzz_engine::script::{self, Cue};
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};

fuzz_target!(|bytes: &[u8]| {
    let mut deployment = Deployment::default();
    script::split(bytes).for_each(|(id, body)| deployment.play(Cue::of(id), body));
    deployment.assert_recovery();
});

fuzz_mutator!(|data: &mut [u8], size: usize, size_max: usize, seed: u32| {
    mutation::mutate(data, size, size_max, seed)
});
fuzz_crossover!(|first: &[u8], other: &[u8], out: &mut [u8], seed: u32| { mutation::cross(first, other, out, seed) });
