//! The frames build a label (file 0) and journal files, which a controller then takes over.
//!
//! Nothing may panic. A start that fails must change no file, and after one that works, the journal has to go on.
#![no_main]

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use headrace_fuzz_engine::forgery::{Log, Part};
use headrace_fuzz_engine::{mutation, script};
use headrace_journal::{Folder, Journal, LocalFiles};
use headrace_protocol::messages::journal::Entry;
use headrace_protocol::{ErrorKind, Result};
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};

const FILES: usize = 6;

fn open(folder: &Folder, nonce: u64) -> Result<(Journal, Vec<Entry>)> {
    Journal::open(folder, nonce, |chain| {
        let mut entries = Vec::new();
        chain.replay(|entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    })
}

fn contents(folder: &Folder) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.journal_files().unwrap().into_iter().chain([folder.label_path()]);
    paths.filter_map(|path| Some((path.clone(), fs::read(path).ok()?))).collect()
}

fuzz_target!(|bytes: &[u8]| {
    let mut logs = BTreeMap::<u64, Log>::new();
    for (id, body) in script::split(bytes) {
        let (part, file) = Part::find(id, FILES);
        let mut log = logs.remove(&(file as u64)).unwrap_or_default();
        log.apply(b"HRJOURNL", part, body, |number| logs.get(&number).map_or(0, |it| it.bytes.len() as u64));
        logs.insert(file as u64, log);
    }
    let folder = Folder { files: Arc::new(LocalFiles), path: std::env::temp_dir().join("headrace-fuzz-folder") };
    _ = fs::remove_dir_all(&folder.path);
    fs::create_dir_all(folder.controller()).unwrap();
    for (number, log) in logs {
        let journal_file = folder.controller().join(format!("{number:010}.journal"));
        let path = if number == 0 { folder.label_path() } else { journal_file };
        fs::write(&path, log.bytes).unwrap();
        _ = folder.survey_log(&path, u64::MAX);
    }

    let before = contents(&folder);
    let (mut journal, mut entries) = match open(&folder, 100) {
        Ok(opened) => opened,
        Err(refusal) => {
            assert!(matches!(refusal.kind(), ErrorKind::CorruptData | ErrorKind::InvalidInput), "{refusal}");
            return assert!(contents(&folder) == before, "{refusal}");
        }
    };
    entries.push(Entry { next_row: 1, ..Entry::default() });
    journal.append(&entries[entries.len() - 1]).unwrap();
    journal.take_obsolete().into_iter().for_each(|path| fs::remove_file(path).unwrap());
    assert!(open(&folder, 200).unwrap().1 == entries);
    assert!(journal.append(&Entry::default()).is_err() && journal.is_deposed());
});

fuzz_mutator!(|data: &mut [u8], size: usize, size_max: usize, seed: u32| {
    mutation::mutate(data, size, size_max, seed)
});
fuzz_crossover!(|first: &[u8], other: &[u8], out: &mut [u8], seed: u32| { mutation::cross(first, other, out, seed) });
