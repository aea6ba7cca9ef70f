//! Large writes into untouched memory, which get huge pages where the kernel has them.

use std::iter::once;
use std::ops::Range;

use headrace_memory::fork::PrivateFd;
use headrace_memory::{Arena, BLOCK_BYTES, Viewer};

const MIB: u64 = 1 << 20;
/// It has eight whole huge pages, and parts of two more.
const LARGE: Range<u64> = MIB + 7..19 * MIB - 5;

fn pattern(range: &Range<u64>) -> Vec<u8> {
    range.clone().map(|offset| (offset % 251 + 1) as u8).collect()
}

fn write(arena: &Arena, range: &Range<u64>) {
    arena.write(once(range.clone()), &[pattern(range)], &false.into()).unwrap();
}

fn has_pattern(arena: &Arena, range: &Range<u64>) -> bool {
    let mut bytes = [vec![0; (range.end - range.start) as usize]];
    arena.read(once(range.clone()), &mut bytes).unwrap();
    bytes[0] == pattern(range)
}

fn resident_bytes(arena: &Arena) -> u64 {
    rustix::fs::fstat(arena.file()).unwrap().st_blocks as u64 * 512
}

fn second_mapping(arena: &Arena) -> Arena {
    Arena::open(PrivateFd::open(|| arena.file().try_clone_to_owned()).unwrap()).unwrap()
}

/// In all of this process's mappings of the arena.
fn hugely_mapped_bytes(arena: &Arena) -> u64 {
    let inode = format!(" {} ", rustix::fs::fstat(arena.file()).unwrap().st_ino);
    let (mut is_the_arena, mut kib) = (false, 0);
    for line in std::fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        is_the_arena |= line.contains("/memfd:") && line.contains(&inode);
        if let Some(figure) = line.strip_prefix("ShmemPmdMapped:").filter(|_| std::mem::take(&mut is_the_arena)) {
            kib += figure.trim_end_matches("kB").trim().parse::<u64>().unwrap();
        }
    }
    kib << 10
}

fn kernel_makes_them() -> bool {
    let setting = |name| std::fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}"));
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version = Vec::from_iter(release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()));
    version[..] >= [6, 1][..]
        && rustix::param::page_size() == 4096
        && [("enabled", "[never]"), ("defrag", "[never]"), ("defrag", "[defer]"), ("shmem_enabled", "[deny]")]
            .iter()
            .all(|(name, refusal)| setting(*name).is_ok_and(|choices| !choices.contains(refusal)))
}

#[test]
fn a_copy_and_a_transfer_both_get_them() {
    let [copied, received] = [(); 2].map(|()| Arena::create(32 * MIB).unwrap());
    write(&copied, &LARGE);
    assert_eq!(received.io_vectors(once(LARGE)).unwrap().count(), 3);
    for arena in [copied, received] {
        // The kernel may pass over a page that is busy.
        assert_eq!(hugely_mapped_bytes(&arena) > 0, kernel_makes_them());
    }
}

#[test]
fn they_take_no_more_memory_than_small_pages_and_leave_the_neighbours_alone() {
    let arena = Arena::create(32 * MIB).unwrap();
    let neighbours = [MIB..LARGE.start, LARGE.end..19 * MIB];
    neighbours.iter().for_each(|range| write(&arena, range));
    write(&second_mapping(&arena), &LARGE);
    assert_eq!(resident_bytes(&arena), 18 * MIB);
    assert!(has_pattern(&second_mapping(&arena), &(MIB..19 * MIB)));
}

#[test]
fn part_of_one_can_be_given_back_while_others_map_it() {
    let arena = Arena::create(32 * MIB).unwrap();
    let client = second_mapping(&arena);
    write(&client, &LARGE);
    let kept = 5 * MIB..5 * MIB + BLOCK_BYTES;
    let view = Viewer::of(&client).map(|mut viewer| viewer.view(kept.clone(), ()).unwrap());
    assert!(view.iter().all(|view| view[..] == pattern(&kept)));

    arena.discard(0..kept.start).unwrap();
    arena.discard(kept.end..32 * MIB).unwrap();
    assert_eq!(resident_bytes(&arena), BLOCK_BYTES);
    assert!(has_pattern(&client, &kept) && view.iter().all(|view| view[..] == pattern(&kept)));
}

#[test]
fn a_cancelled_write_takes_none() {
    let arena = Arena::create(32 * MIB).unwrap();
    assert!(arena.write(once(LARGE), &[pattern(&LARGE)], &true.into()).is_err());
    assert_eq!(hugely_mapped_bytes(&arena), 0);
}
