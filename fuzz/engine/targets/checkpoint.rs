//! A real client loads the input into a real server. An input that is a run of frames is first made into a file with
//! one section for each and with the right checksums, so that it reaches the loader behind them.
//!
//! Nothing may panic. A load that fails must change nothing, and what has loaded must save and load again.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use headrace::{Client, Column, ErrorKind, Options, Put, Take};
use headrace_client_core::WireClient;
use headrace_fuzz_engine::{mutation, script, sections};
use headrace_protocol::messages::{Summarize, Summary};
use headrace_server::{Config, Server, SpillConfig};
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};

const TOKEN: &str = "fuzz";

struct Bench {
    _server: Server,
    folder: PathBuf,
    client: Client,
}

static BENCH: LazyLock<Bench> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join("headrace-fuzz-checkpoint");
    // With a disk, the client also cuts chunks into stripes.
    let spill = SpillConfig { folders: vec![folder.clone()], budget: Some(64 << 20), eager_bytes: None };
    let server = Server::start(Config { memory: Some(1 << 20), spill, token: Some(TOKEN.into()), ..Config::default() });
    let server = server.unwrap();
    let client = Client::connect_with(&server.address().to_string(), Options::default().token(TOKEN)).wait().unwrap();
    Bench { _server: server, folder, client }
});

fn summarize(client: &Client) -> Summary {
    WireClient::of(client).ask(Summarize {}).wait().unwrap()
}

fuzz_target!(|bytes: &[u8]| {
    let Bench { folder, client, .. } = &*BENCH;
    let (path, frames) = (folder.join("input"), script::split(bytes).collect::<Vec<_>>());
    match frames.is_empty() {
        true => std::fs::write(&path, bytes).unwrap(),
        false => sections::wrap(&frames, &path).unwrap(),
    }
    summarize(client).partitions.iter().for_each(|it| client.partition(&it.name).remove().wait().unwrap());
    client.partition("before").put(Put::new().keys(["a"]).column("x", Column::texts(["kept"]))).wait().unwrap();
    let before = summarize(client);

    if let Err(refusal) = client.load_checkpoint(&path).wait() {
        assert!(refusal.kind() != ErrorKind::Unavailable, "{refusal}");
        assert!(summarize(client) == before, "{refusal}");
        client.partition("before").get(["a"]).wait().unwrap();
        return;
    }
    client.save_checkpoint(&path).wait().unwrap();
    client.load_checkpoint(&path).wait().unwrap();
    for summary in summarize(client).partitions {
        let partition = client.partition(&summary.name);
        // Any error will do: a tag may hold what only Python reads, and rows may have expired.
        let keys: Vec<_> = partition.list().wait().into_iter().flatten().map(|(key, _)| key).collect();
        _ = partition.get(&keys).wait();
        for (task, field) in summary.tasks.iter().zip(summary.fields.keys().cycle()) {
            let batch = partition.take(Take::new(&task.name, [field], 1).timeout(Duration::ZERO)).wait();
            _ = batch.map(|batch| batch.acknowledge().wait());
        }
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, size_max: usize, seed: u32| {
    mutation::mutate(data, size, size_max, seed)
});
fuzz_crossover!(|first: &[u8], other: &[u8], out: &mut [u8], seed: u32| { mutation::cross(first, other, out, seed) });
