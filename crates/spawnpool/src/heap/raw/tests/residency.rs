//! How much memory stays resident.

#![allow(unsafe_code)]

use super::*;

const MIB: usize = 1 << 20;

#[test]
fn idle_memory_goes_back_gradually_but_a_reserve_or_a_busy_loop_keeps_its_own() {
    let mut world = World::new(1);
    // The test's time is far ahead of the real clock, so that steps which the real clock prompts do nothing.
    let mut now = crate::sys::os::milliseconds() + 1000 * WINDOW_MS;
    world.heap.step(now);
    let mut play = |world: &mut World, frames: usize, blocks: usize| {
        let mut frame = |_| {
            (0..blocks).for_each(|_| world.alloc(0, 1 << 20, 8));
            world.free(0, usize::MAX);
            now += WINDOW_MS / 20;
            world.slow_path(0).tick_at(now);
            world.heap.stats().reserved_bytes >> 20
        };
        (0..frames).map(&mut frame).collect::<Vec<_>>()
    };
    assert_eq!(play(&mut world, 3, 100), [100; 3]);
    let falling = play(&mut world, 160, 4);
    assert!(
        falling[10] == 100 && falling.is_sorted_by(|a, b| (0..=4).contains(&a.wrapping_sub(*b))),
        "{falling:?}"
    );
    assert!((4..=5).contains(&falling[159]), "{falling:?}");

    assert!(world.heap.reserve(0, 30 << 20, false));
    assert_eq!(play(&mut world, 100, 0), [30; 100]);
    world.end();
}

#[test]
fn half_of_what_was_idle_for_a_second_goes_in_the_next_but_for_the_last_mib() {
    let mut world = World::new(1);
    let start = crate::sys::os::milliseconds() + 1000 * WINDOW_MS;
    let idle = |world: &mut World, mib| {
        (0..mib).for_each(|_| world.alloc(0, MIB, 8));
        world.free(0, usize::MAX);
    };
    let after_second = |world: &World, second| {
        let steps = (second * WINDOW_MS..(second + 1) * WINDOW_MS).step_by(5);
        steps.for_each(|now| world.heap.step(start + now));
        (world.reserved() + MIB / 2) / MIB
    };
    world.heap.step(start);
    idle(&mut world, 64);
    for (second, mib) in [64, 64, 32, 16, 8, 0, 0].into_iter().enumerate() {
        // Each of a second's hundred steps is rounded up to OS pages.
        let (left, rounding) =
            (after_second(&world, second), 150 * crate::sys::os::page_bytes() / MIB);
        assert!(left <= mib && mib <= left + rounding, "{left} MiB after {second} s");
    }
    idle(&mut world, 1);
    assert_eq!([7, 8, 9, 10].map(|second| after_second(&world, second)), [1; 4]);
    world.end();
}

#[test]
fn free_memory_makes_way_for_a_large_block_less_and_less_often() {
    let mut world = World::new(1);
    let mut alternate = |_| {
        (0..6).for_each(|_| world.alloc(0, MIB, 8));
        world.free(0, 6);
        world.alloc(0, 5 * MIB, 8);
        (world.reserved(), world.free(0, 1)).0
    };
    let peaks = [(); 4].map(&mut alternate);
    assert!((6 * MIB - PAGE_BYTES..=6 * MIB).contains(&peaks[0]), "{peaks:?}");
    assert!(peaks.is_sorted() && (10 * MIB..=11 * MIB).contains(&peaks[3]), "{peaks:?}");
    world.end();
}

#[test]
fn holes_that_are_too_short_for_a_span_make_way_for_it() {
    let mut world = World::new(1);
    (0..8).for_each(|_| world.alloc(0, MIB / 2, 8));
    world.free_where(0, |at| at % 2 == 0);
    world.alloc(0, MIB, 8);
    assert!(world.reserved() < 4 * MIB + MIB / 4);
    world.end();
}

#[test]
fn a_free_os_page_goes_back_though_only_a_part_of_it_was_used() {
    let mut world = World::new(1);
    world.alloc(0, PAGE_BYTES, 8);
    (0..10).for_each(|_| world.alloc(0, 9 * 1024, PAGE_BYTES));
    world.free_where(0, |at| at > 0);
    world.slow_path(0).trim();
    assert_eq!(world.reserved(), PAGE_BYTES);
    world.end();
}

#[test]
fn a_call_that_is_out_of_time_purges_one_piece_however_much_is_idle() {
    use crate::heap::quota::{PIECE_BYTES, Quota};
    for size in [60_000, MIB, 20 * MIB] {
        let mut world = World::new(1);
        (0..60 * MIB / size).for_each(|_| world.alloc(0, size, 8));
        world.free(0, usize::MAX);
        world.slow_path(0).empty();
        let mut calls = 0;
        while world.reserved() > 0 {
            let purged = world.heap.purge(&mut Quota::already_late(0), 0);
            assert!(purged <= PIECE_BYTES + PAGE_BYTES && calls < 50, "{purged} B of {size} B");
            calls += 1;
        }
        world.end();
    }
}

/// If such regions stayed in the purge list, each purge would look at every region of the heap.
#[test]
fn a_region_with_nothing_that_can_go_back_is_not_looked_at_again() {
    let mut world = World::new(1);
    (0..3000).for_each(|_| world.alloc(0, 9 * 1024, 8));
    world.free_where(0, |at| at % 2 == 0);
    assert!(world.heap.shard(0).spans.lock().purgeable.total() > 1);
    world.slow_path(0).trim();
    assert!(
        world.heap.dirty_bytes() > 0 && world.heap.shard(0).spans.lock().purgeable.total() == 0
    );
    world.end();
}

#[test]
fn large_blocks_are_reused_whatever_their_sizes_and_go_back_when_idle() {
    let mut world = World::new(1);
    let first = world.place(0, 24 * MIB);
    world.free(0, 1);
    assert_eq!([5, 8, 11].map(|mib| world.place(0, mib * MIB) - first), [0, 5 * MIB, 13 * MIB]);
    world.free(0, 3);
    assert_eq!((world.place(0, 20 * MIB), world.reserved()), (first, 24 * MIB));
    world.free(0, 1);
    let start = crate::sys::os::milliseconds() + 1000 * WINDOW_MS;
    (0..7 * WINDOW_MS).step_by(10).for_each(|now| world.heap.step(start + now));
    assert!(world.reserved() <= MIB);
    world.end();
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_block_that_fits_no_hole_is_gathered_from_several_and_can_be_zeroed_and_resized() {
    for zeroed in [false, true] {
        let mut world = World::new(1);
        (0..8).for_each(|_| world.alloc(0, 6 * MIB, 8));
        world.free_where(0, |at| at % 2 == 0);
        let [layout, longer] = [21, 40].map(|mib| Layout::from_size_align(mib * MIB, 8).unwrap());
        // SAFETY: the block is used within its size, which is not zero.
        unsafe {
            let memory = world.tiers(0).alloc(layout, zeroed).unwrap();
            // Fresh memory would read as zeroes.
            let is_used = |at: usize| memory.add(at * MIB).read_volatile() != 0;
            assert_eq!((0..21).filter(|&at| is_used(at)).count(), if zeroed { 0 } else { 21 });
            assert_eq!((world.reserved(), world.heap.dirty_bytes()), (48 * MIB, 3 * MIB));
            memory.write_bytes(7, layout.size());
            let moved = world.tiers(0).realloc(memory, layout, longer).unwrap();
            assert!((0..21).all(|at| moved.add(at * MIB).read() == 7));
            world.keep(moved, longer);
        }
        world.check();
        world.end();
    }
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[test]
fn a_very_large_block_takes_no_freed_frames_and_so_grows_without_a_copy() {
    let mut world = World::new(1);
    world.alloc(0, 6 * MIB, 8);
    world.free(0, 1);
    let [old, new] = [200, 300].map(|mib| Layout::from_size_align(mib * MIB, 8).unwrap());
    // SAFETY: the sizes are not zero, and the block is freed once.
    unsafe {
        let memory = world.tiers(0).alloc(old, false).unwrap();
        let grown = world.tiers(0).realloc(memory, old, new).unwrap();
        let is_resident = |at: usize| crate::sys::os::is_mostly_resident(at..at + MIB);
        assert_eq!(
            [0, 100].map(|mib| is_resident(grown.addr().get() + mib * MIB)),
            [Some(false); 2]
        );
        world.tiers(0).free(grown, new);
    }
    world.end();
}

#[test]
fn large_blocks_that_are_freed_never_pile_up() {
    let world = World::new(1);
    for (zeroed, growth) in [(true, 0), (false, MIB)] {
        for step in 0..150 {
            world.come_and_go(20 * MIB + step * growth, zeroed);
            assert!(world.heap.dirty_bytes() <= 3 * (world.heap.stats().peak_bytes + 64 * MIB));
        }
        assert!(!zeroed || world.heap.dirty_bytes() <= 40 * MIB);
    }
    world.end();
}
