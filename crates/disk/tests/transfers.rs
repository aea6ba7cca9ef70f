//! The engine against a model of a file, on every fallback.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use headrace_disk::{ALIGNMENT, Access, AlignedBuffer, Engine, Fallbacks, File, Read, Settings, Write};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

const MODES: [Fallbacks; 4] = [
    Fallbacks { threads: false, buffered: false },
    Fallbacks { threads: true, buffered: false },
    Fallbacks { threads: false, buffered: true },
    Fallbacks { threads: true, buffered: true },
];

/// Beside the build, since the system's temporary folder is often in memory.
fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn open(path: &Path, settings: Settings, mode: Fallbacks) -> (Engine, File) {
    (Engine::with_fallbacks(settings, mode).unwrap(), File::with_fallbacks(path, Access::Write, mode).unwrap())
}

/// Bytes that do not repeat with any power of two.
fn pattern(length: usize, salt: usize) -> AlignedBuffer {
    let period = Vec::from_iter((0..251).map(|index| (index + salt) as u8));
    let mut buffer = AlignedBuffer::new(length).unwrap();
    buffer.chunks_mut(period.len()).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
    buffer
}

/// On, next to and between multiples of the alignment.
fn size(pages_max: usize) -> impl Strategy<Value = usize> {
    let rest = prop_oneof![3 => Just(0), 1 => Just(1), 1 => Just(ALIGNMENT - 1), 2 => 0..ALIGNMENT];
    (prop_oneof![Just(0), 0..=pages_max], rest).prop_map(|(pages, rest)| pages * ALIGNMENT + rest)
}

prop_compose! {
    fn settings()(block_bytes in 1..200_000usize, queue_depth in 1..9usize, threads in 1..4usize, flags: [bool; 2]) -> Settings {
        Settings { block_bytes, queue_depth, threads, single_submit: flags[0], overlap: flags[1] }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_batch_changes_exactly_its_ranges_and_reads_back(
        settings in settings(),
        mode in prop::sample::select(&MODES[..]),
        old_length in size(60),
        gaps_lengths_and_skews in prop::collection::vec((size(2), size(50), size(0), size(0)), 0..5),
    ) {
        let folder = folder();
        let path = folder.path().join("file");
        let mut model = pattern(old_length, 0).to_vec();
        std::fs::write(&path, &model).unwrap();
        let (mut engine, file) = open(&path, settings, mode);

        let mut end = 0;
        let mut transfers = Vec::new();
        for (index, (gap, length, source_skew, target_skew)) in gaps_lengths_and_skews.into_iter().enumerate() {
            let source = pattern(source_skew + length, index + 1);
            let offset = end + gap;
            end = offset + length;
            if length > 0 {
                model.resize(model.len().max(end), 0);
                model[offset..end].copy_from_slice(&source[source_skew..]);
            }
            let target = AlignedBuffer::new(target_skew + length + 1).unwrap();
            transfers.push((offset as u64, source, source_skew, target, target_skew..target_skew + length));
        }
        let writes = transfers.iter().map(|(offset, source, skew, ..)| Write { file: &file, offset: *offset, source: &source[*skew..] });
        engine.write(&Vec::from_iter(writes)).unwrap();
        let reads = transfers.iter_mut().map(|(offset, .., target, range)| Read { file: &file, offset: *offset, target: &mut target[range.clone()] });
        engine.read(&mut Vec::from_iter(reads)).unwrap();

        prop_assert!(std::fs::read(&path).unwrap() == model);
        for (_, source, skew, target, range) in &transfers {
            prop_assert!(target[range.clone()] == source[*skew..]);
            prop_assert!(target[..range.start].iter().all(|&byte| byte == 0) && target[range.end] == 0);
        }
    }
}

#[test]
fn a_transfer_may_outgrow_the_bounce_buffers() {
    let source = pattern((40 << 20) + 77, 0);
    for mode in MODES {
        let folder = folder();
        let settings = Settings { block_bytes: 8 << 20, ..Settings::default() };
        let (mut engine, file) = open(&folder.path().join("file"), settings, mode);
        engine.write(&[Write { file: &file, offset: 5, source: &source[64..] }]).unwrap();
        for skew in [5, 64] {
            let mut target = AlignedBuffer::new(skew + source.len() - 64).unwrap();
            engine.read(&mut [Read { file: &file, offset: 5, target: &mut target[skew..] }]).unwrap();
            assert!(target[skew..] == source[64..], "{mode:?}");
        }
    }
}

#[test]
fn a_read_past_the_end_fails_and_the_engine_goes_on() {
    for (mode, length) in MODES.into_iter().flat_map(|mode| [0, 100, ALIGNMENT, 70_000].map(|it| (mode, it))) {
        let folder = folder();
        let settings = Settings { block_bytes: ALIGNMENT, queue_depth: 4, ..Settings::default() };
        let (mut engine, file) = open(&folder.path().join("file"), settings, mode);
        let source = pattern(length, 0);
        engine.write(&[Write { file: &file, offset: 0, source: &source }]).unwrap();
        let mut target = AlignedBuffer::new(1 << 20).unwrap();
        for (offset, wanted) in [(0, length + 1), (0, 1 << 20), (length as u64, 1), (1 << 40, ALIGNMENT)] {
            let outcome = engine.read(&mut [Read { file: &file, offset, target: &mut target[..wanted] }]);
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::UnexpectedEof, "{mode:?} {length} {offset} {wanted}");
            target.fill(0);
            engine.read(&mut [Read { file: &file, offset: 0, target: &mut target[..length] }]).unwrap();
            assert!(target[..length] == *source && target[length..] == vec![0; target.len() - length]);
        }
    }
}

#[test]
fn writers_that_share_pages_keep_each_others_bytes() {
    const WRITERS: usize = 4;
    const RECORD_BYTES: usize = 5000;
    let whole = pattern(RECORD_BYTES * WRITERS * 25, 0);
    for mode in MODES {
        let folder = folder();
        let path = folder.path().join("file");
        std::thread::scope(|scope| {
            for writer in 0..WRITERS {
                let (mut engine, file) = open(&path, Settings::default(), mode);
                let records = whole.chunks(RECORD_BYTES).enumerate().skip(writer).step_by(WRITERS);
                scope.spawn(move || {
                    for (index, source) in records {
                        engine.write(&[Write { file: &file, offset: (index * RECORD_BYTES) as u64, source }]).unwrap();
                    }
                });
            }
        });
        assert!(std::fs::read(&path).unwrap() == *whole, "{mode:?}");
    }
}

#[test]
fn errors_keep_their_codes() {
    let source = pattern(1 << 20, 0);
    for mode in MODES {
        let settings = Settings { block_bytes: ALIGNMENT, threads: 2, ..Settings::default() };
        let (mut engine, full) = open(Path::new("/dev/full"), settings, mode);
        let error = engine.write(&[Write { file: &full, offset: 0, source: &source }]).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ENOSPC));
        let error = engine.write(&[Write { file: &full, offset: u64::MAX, source: &source }]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_file_that_is_open_for_reading_takes_no_write() {
    for (mode, length) in MODES.into_iter().flat_map(|mode| [(mode, 3), (mode, ALIGNMENT)]) {
        let folder = folder();
        let path = folder.path().join("file");
        let (mut engine, _) = open(&path, Settings::default(), mode);
        let file = File::with_fallbacks(&path, Access::Read, mode).unwrap();
        let error = engine.write(&[Write { file: &file, offset: 0, source: &pattern(length, 0) }]).unwrap_err();
        assert_eq!((error.raw_os_error(), file.length().unwrap()), (Some(libc::EBADF), 0));
        assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
