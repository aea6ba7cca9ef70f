//! Writes well-formed inputs into `corpus/`, for the fuzzer to start from.

mod basics;
mod parts;
mod pipelines;

use std::fs;
use std::path::Path;

use headrace_fuzz_engine::deployment::Deployment;
use headrace_fuzz_engine::forgery::Part;
use headrace_fuzz_engine::script::{self, Cue, ENTRY};
use headrace_fuzz_engine::sections;
use headrace_protocol::messages::journal::Batch;
use headrace_protocol::spans::SpanRecord;
use headrace_protocol::{Slice, Slices};
use prost::Message;

use self::parts::Script;

/// The entries that the script's first requests cause, and then the other requests.
fn restarted(script: &Script, after: usize) -> Vec<(u64, Vec<u8>)> {
    let (mut deployment, (before, rest)) = (Deployment::default(), script.0.split_at(after));
    deployment.ledger.restate();
    let entries = before.iter().filter_map(|(id, body)| {
        deployment.play(Cue::of(*id), body);
        let (entry, has_news) = deployment.ledger.take_entry(usize::MAX);
        has_news.then(|| (ENTRY, entry.encode_to_vec()))
    });
    entries.chain(rest.iter().cloned()).collect()
}

/// A label, and a chain of two files after one that no longer counts, with a torn write.
fn folder() -> Vec<u8> {
    let entries = restarted(&basics::marks(), 4).into_iter().filter(|(id, _)| *id == ENTRY).map(|(_, entry)| entry);
    let label = b"Headrace data folder\nformat 1\ndeployment 0000000000000007\n";
    let mut parts = vec![(Part::Raw.of(0), label.to_vec()), (Part::Header.of(1), vec![7, 1, 1, 0])];
    parts.push((Part::Header.of(2), vec![7, 2, 1, 1]));
    parts.extend(entries.map(|entry| (Part::Frame.of(2), entry)));
    parts.extend([(Part::Receipt.of(2), vec![0, 1]), (Part::Header.of(3), vec![7, 3, 2, 2])]);
    parts.extend([(Part::Receipt.of(3), vec![0, 0]), (Part::Raw.of(3), vec![9; 20])]);
    script::join(&parts)
}

/// Two segments that share a span, and what is live of them.
fn index(span_bytes: u64) -> Vec<u8> {
    let slice = |number| Slice::new(1 + number / 4, number % 4 * span_bytes..(number % 4 + 1) * span_bytes);
    let batch = |offset, numbers: std::ops::Range<u64>| {
        let spans = numbers.map(|number| SpanRecord { slice: slice(number), checksum: 0, starts_cell: true });
        Batch::new(offset, spans).encode_to_vec()
    };
    let live = Slices::from_iter([0, 2, 5, 6, 7, 11].map(slice));
    script::join(&[
        (Part::Raw.of(0), live.encode_to_vec()),
        (Part::Frame.of(1), batch(0, 0..3)),
        (Part::Frame.of(1), batch((3 * span_bytes).next_multiple_of(4096), 3..6)),
        (Part::Frame.of(2), batch(0, 5..9)),
    ])
}

fn write(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let folder = Path::new("corpus").join(target);
    fs::create_dir_all(&folder).unwrap();
    (0..).zip(seeds).for_each(|(number, seed)| fs::write(folder.join(format!("seed-{number}")), seed).unwrap());
}

fn main() {
    let scripts = [basics::scripts(), pipelines::scripts()];
    write("frames", scripts.iter().flatten().map(|it| script::join(&it.0)));
    let restarts =
        scripts.iter().flatten().flat_map(|it| (3..=it.0.len()).step_by(2).map(|after| restarted(it, after)));
    write("journal", restarts.map(|frames| script::join(&frames)));
    write("folder", [folder()]);
    write("index", [100, 5000, 200_000].map(index));

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/native/checkpoints");
    let files = ["version1/everything.headrace", "version1/books_only.headrace", "version2/pipelines.headrace"]
        .map(|name| folder.join(name));
    write("checkpoint", files.iter().flat_map(|path| [fs::read(path).unwrap(), sections::unwrap(path).unwrap()]));

    write("segment", [(0..=u8::MAX).collect()]);
}
