//! Which memory is advised to have huge pages.

use std::time::Duration;

use super::*;
use crate::heap::density::FRAME_BYTES;
use crate::heap::stalls::STALL;

const MIB: usize = 1 << 20;

/// Allocates blocks and writes the first `written` bytes of each.
fn add(world: &World, count: usize, size: usize, written: usize) -> Vec<usize> {
    (0..count).map(|_| world.place_sparse(size, written)).collect()
}

/// How many of the blocks start in memory that has the advice, by the kernel's own list.
fn advised(blocks: &[usize]) -> usize {
    let (mappings, mut range) = (std::fs::read_to_string("/proc/self/smaps").unwrap(), 0..0);
    let count = |line: &str| {
        let mut ends = line.split([' ', '-']).map(|word| usize::from_str_radix(word, 16).ok());
        if let (Some(Some(start)), Some(Some(end))) = (ends.next(), ends.next()) {
            range = start..end;
        }
        let is_advised = line.starts_with("VmFlags") && line.contains(" hg");
        blocks.iter().filter(|block| is_advised && range.contains(block)).count()
    };
    mappings.lines().map(count).sum()
}

/// Whether the advice has any effect here. A kernel may be built without huge pages, and an emulator does not pass the
/// advice on.
fn can_advise() -> bool {
    let memory = crate::sys::os::map_aligned(FRAME_BYTES).unwrap();
    crate::sys::os::prefer_huge_pages(memory, FRAME_BYTES, true);
    advised(&[memory.addr().get()]) == 1
}

#[test]
fn buffers_get_huge_pages_only_while_the_program_fills_them() {
    for (size, count, most_wasted) in [(100_000, 1000, 160), (MIB, 100, 15), (6 * MIB, 16, 1)] {
        let world = World::new(1);
        assert_eq!(advised(&add(&world, count, size, 4096)), 0);
        let filled = advised(&add(&world, count, size, size));
        assert!(filled > count / 2 || !can_advise(), "{filled} of {size} B");
        let wasted = advised(&add(&world, count, size, 4096));
        assert!(wasted <= most_wasted, "{wasted} of {size} B");
    }
}

#[test]
fn a_frame_that_spans_cannot_fill_gets_none() {
    let world = World::new(1);
    let spans = add(&world, 30, 4 * MIB, 4 * MIB);
    let ends = |span: usize| {
        Vec::from_iter(spans.iter().skip(span).step_by(3).map(|start| start + 4 * MIB - 1))
    };
    assert!(advised(&ends(1)) > 5 || !can_advise());
    assert_eq!(advised(&ends(2)), 0);
}

#[test]
fn none_are_asked_for_after_a_fault_that_stalled() {
    let mut world = World::new(1);
    add(&world, 6, 6 * MIB, 6 * MIB);
    world.heap.stalls.note_fault(Duration::from_secs(5), crate::sys::os::milliseconds());
    let mut blocks = [MIB, 6 * MIB].map(|size| add(&world, 30 * MIB / size, size, size)).concat();
    blocks.extend((0..8 * 1024).map(|_| world.place(0, 1024)));
    assert_eq!(advised(&blocks), 0);
}

#[test]
fn a_wait_counts_as_time_that_a_fault_has_taken() {
    let sleep = || std::thread::sleep(STALL);
    // The wait does not count if the thread is also preempted, so the test tries many times.
    assert!((0..100).any(|_| crate::sys::os::time_of(sleep) >= STALL));
}

#[test]
fn no_dense_past_earns_a_very_large_block_huge_pages() {
    let world = World::new(1);
    add(&world, 10, 10 * MIB, 10 * MIB);
    assert_eq!(advised(&add(&world, 1, 80 * MIB, 1)), 0);
}

#[test]
fn pages_get_them_in_a_large_heap_until_it_refuses_them_or_gives_some_back() {
    let mut world = World::new(1);
    let mut grow = |mib: usize| Vec::from_iter((0..mib * 1024).map(|_| world.place(0, 1024)));
    let [early, _, late] = [6, 3, 19].map(&mut grow);
    assert_eq!(advised(&early), 0);
    assert!(advised(&late) > late.len() / 2 || !can_advise());

    world.heap.allow_huge_pages(false);
    let refused = Vec::from_iter((0..8 * 1024).map(|_| world.place(0, 1024)));
    assert_eq!(advised(&refused[FRAME_BYTES / 1024..]), 0);
    world.free_where(0, |at| at % 1000 > 0);
    world.slow_path(0).trim();
    assert_eq!(advised(&Vec::from_iter(world.blocks.iter().map(|block| block.0.addr().get()))), 0);
    world.end();
}
