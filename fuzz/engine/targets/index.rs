//! The frames for file 0 are the live slices, and the others build the indexes of segments, which a real store inherits.
//!
//! Nothing may panic. Each live slice has to be read or be missing, and no space may stay held once all are freed.
#![no_main]

use std::fs;
use std::sync::Arc;

use headrace_fuzz_engine::forgery::{Log, Part};
use headrace_fuzz_engine::heir::Heir;
use headrace_fuzz_engine::{mutation, script};
use headrace_journal::{Folder, LocalFiles, cells_offset};
use headrace_protocol::{Slice, Slices};
use headrace_store::{FoundSegment, Located};
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};
use prost::Message;

const MAGIC: &[u8; 8] = b"HRSEGMNT";
const DEPLOYMENT: u8 = 7;
/// As in a journal.
const OFFSET_MAX: u64 = 1 << 60;

/// Ascending and apart, as a controller gives them.
fn tidy(mut slices: Vec<Slice>) -> Vec<Slice> {
    slices.retain(|it| it.length > 0 && it.range().end <= OFFSET_MAX && it.allocation < u64::MAX);
    slices.sort();
    slices.dedup_by(|next, last| next.allocation == last.allocation && next.offset < last.range().end);
    slices
}

fuzz_target!(|bytes: &[u8]| {
    let (mut logs, mut live) = (<[Log; 4]>::default(), Vec::new());
    logs.iter_mut().for_each(|log| log.apply(MAGIC, Part::Header, &[DEPLOYMENT], |_| 0));
    for (id, body) in script::split(bytes) {
        match Part::find(id, logs.len()) {
            (_, 0) => live.extend(Slices::decode(body).unwrap_or_default().iter()),
            (part, file) => logs[file].apply(MAGIC, part, body, |_| 0),
        }
    }
    let folder = Folder { files: Arc::new(LocalFiles), path: std::env::temp_dir() };
    let (mut heir, path, live) = (Heir::default(), folder.path.join("headrace-fuzz-index"), tidy(live));
    // Of a damaged index, the part before the damage is as good an input as any.
    let found = logs[1..].iter().zip([0, 5000, 1 << 40]).map(|(log, length)| {
        fs::write(&path, &log.bytes).unwrap();
        fs::File::options().write(true).open(&path).unwrap().set_len(cells_offset(length)).unwrap();
        let index = folder.read_index(&path, DEPLOYMENT.into()).unwrap();
        FoundSegment { number: heir.0.new_segment_number(), length: index.length, batches: index.batches }
    });
    let found = found.collect();
    let missing = heir.inherit(found, &live.iter().copied().collect());
    let overlap =
        |a: Slice, b: Slice| a.allocation == b.allocation && a.offset < b.range().end && b.offset < a.range().end;
    live.iter().for_each(|&slice| match heir.read(slice) {
        Located::Here(_) => {}
        Located::Damaged(_) => assert!(missing.iter().any(|it| overlap(it, slice))),
        other => panic!("{other:?} for {slice:?}"),
    });
    live.into_iter().for_each(|slice| heir.free(slice));
    assert_eq!(heir.0.usage().disk_used, 0);
});

fuzz_mutator!(|data: &mut [u8], size: usize, size_max: usize, seed: u32| {
    mutation::mutate(data, size, size_max, seed)
});
fuzz_crossover!(|first: &[u8], other: &[u8], out: &mut [u8], seed: u32| { mutation::cross(first, other, out, seed) });
