//! Where blocks go, and which holes are used again.

#![allow(unsafe_code)]

use super::super::spans::ranks_for;
use super::*;

#[test]
fn memory_freed_in_one_size_or_thread_serves_any_other() {
    const LEVEL: usize = 8 << 20;
    let mut world = World::new(1);
    for (level, size) in [48, 700, 3_000, 20_000, 96, 500_000, 16].into_iter().enumerate() {
        (0..LEVEL / size).for_each(|_| world.alloc(level % 3, size, 8));
        assert!(world.heap.stats().reserved_bytes < LEVEL * 5 / 4, "at {size} B");
        world.free(level % 3, usize::MAX);
        world.slow_path(level % 3).empty();
    }
    world.end();
}

#[test]
fn a_span_in_a_hole_of_a_page_keeps_its_alignment() {
    let mut world = World::new(1);
    (0..100_000).for_each(|_| world.alloc(0, 48, 8));
    world.free(0, 99_700);
    world.slow_path(0).trim();
    for align in (0..=12).map(|shift| 1 << shift) {
        (0..10).for_each(|_| world.alloc(0, 9_600, align));
    }
    let is_in_page = |&&(memory, layout, _): &&(_, Layout, _)| {
        // SAFETY: the block is live, and small enough to be in a region.
        layout.align() > 16 && unsafe { Page::contains(memory) }
    };
    assert!(world.blocks.iter().filter(is_in_page).count() >= 40);
    world.check();
    world.end();
}

#[test]
fn holes_in_the_pages_of_another_shard_are_used() {
    let mut world = World::new(1);
    (0..200_000).for_each(|_| world.alloc(0, 96, 8));
    let reserved = world.heap.stats().reserved_bytes;
    world.free(1, 140_000);
    (0..140_000).for_each(|_| world.alloc(1, 96, 8));
    assert!(world.heap.stats().reserved_bytes < reserved * 11 / 10);
    world.end();
}

#[test]
fn each_layout_has_the_tier_and_size_that_the_manual_gives() {
    let of = |(size, align)| match Route::of(Layout::from_size_align(size, align).unwrap()) {
        route @ Route::Cached(_) => ('c', route.bytes()),
        route @ Route::Uncached(_) => ('u', route.bytes()),
        route @ Route::Span(_) => ('s', route.bytes()),
        route @ Route::Outside => ('f', route.bytes()),
    };
    let layouts =
        [(1, 64), (1025, 8), (20, 128), (8192, 1024), (8193, 8), (1, 2048), (MAX_SPAN, PAGE_BYTES)];
    let expected =
        [('c', 64), ('c', 1152), ('u', 32), ('u', 8192), ('c', 9216), ('s', 1024), ('s', MAX_SPAN)];
    assert_eq!(layouts.map(of), expected.map(|(tier, bytes)| (tier, Some(bytes))));
    assert_eq!([(MAX_SPAN + 1, 8), (1, 2 * PAGE_BYTES)].map(of), [('f', None); 2]);
}

#[test]
fn a_run_that_holds_a_shape_has_a_rank_at_which_that_is_sought() {
    for (start, length) in (0..64).flat_map(|start| (1..300).map(move |length| (start, length))) {
        let is_sought = |shape| ranks_for(shape) >> rank_of(start..start + length) & 1 == 1;
        let shape = |units| crate::heap::route::Shape { units, align: 1 };
        assert!(is_sought(shape(length)) && !is_sought(shape(8 * length.max(4))));
        assert_eq!(is_sought(PAGE), start.next_multiple_of(64) + 64 <= start + length);
    }
}

#[test]
fn chunks_come_in_address_order_however_they_were_freed() {
    let mut world = World::new(1);
    (0..1000).for_each(|_| world.alloc(0, 48, 8));
    world.free(0, 999);
    world.slow_path(0).empty();
    let addresses = Vec::from_iter((0..900).map(|_| world.place(0, 48)));
    assert!(addresses.windows(2).filter(|pair| pair[1] != pair[0] + 48).count() <= 4);
    world.end();
}

#[test]
fn little_used_classes_share_a_page_and_a_busy_one_gets_its_own() {
    let mut world = World::new(1);
    (1..=8).for_each(|steps| world.alloc(0, 16 * steps, 8));
    assert_eq!(world.reserved(), PAGE_BYTES);
    let pages = [32, 48].map(|size| (0..300).map(|_| world.place(0, size) / PAGE_BYTES).last());
    assert!(pages[0] != pages[1] && world.reserved() == 3 * PAGE_BYTES);
    world.end();
}

/// Fills 24 pages with values of size `first`, and frees those that `is_freed` picks. Returns how many pages the heap
/// then grows by for `wanted` bytes of values of size `then`.
fn pages_added(first: usize, is_freed: fn(usize) -> bool, then: usize, wanted: usize) -> usize {
    let mut world = World::new(1);
    (0..24 * PAGE_BYTES / first).for_each(|_| world.alloc(0, first, 8));
    world.free_where(0, is_freed);
    let before = world.reserved();
    (0..wanted / then).for_each(|_| world.alloc(0, then, 8));
    let added = (world.reserved() - before) / PAGE_BYTES;
    world.check();
    world.end();
    added
}

#[test]
fn a_page_serves_its_class_from_an_eighth_free_and_any_class_from_three_quarters() {
    assert!(pages_added(256, |at| at % 16 == 0, 256, 4 * PAGE_BYTES) >= 3);
    assert_eq!(pages_added(256, |at| at % 4 == 0, 256, 4 * PAGE_BYTES), 0);
    assert!(pages_added(256, |at| at % 16 < 8, 512, 6 * PAGE_BYTES) >= 5);
    assert_eq!(pages_added(256, |at| at % 16 < 14, 512, 12 * PAGE_BYTES), 0);
}

#[test]
fn a_smaller_class_uses_pages_that_a_larger_leaves_waiting_or_has_passed_over() {
    assert_eq!(pages_added(256, |at| at % 2 == 0, 64, 5 * PAGE_BYTES), 0);
    let mut world = World::new(1);
    (0..6 * PAGE_BYTES / 128).for_each(|_| world.alloc(0, 128, 8));
    world.free_where(0, |at| at % 8 > 0);
    // Chunks of 1 KiB fit none of the holes, so their cursor passes over the pages.
    (0..100).for_each(|_| world.alloc(0, 1024, 8));
    let before = world.reserved();
    (0..3 * PAGE_BYTES / 256).for_each(|_| world.alloc(0, 256, 8));
    assert_eq!(world.reserved(), before);
    world.end();
}

#[test]
fn a_span_takes_the_first_hole_that_fits_and_is_resized_in_place() {
    const KIB: usize = 1024;
    let mut world = World::new(1);
    let [_, short, _, long, _] = [500, 360, 500, 390, 500].map(|size| world.place(0, size * KIB));
    world.free_where(0, |at| at % 2 == 1);
    assert_eq!([390, 350].map(|size| world.place(0, size * KIB)), [long, short]);
    let (memory, mut old, _) = world.blocks.pop().unwrap();
    for (size, stays) in [(360, true), (20, true), (360, true), (361, false)] {
        let new = Layout::from_size_align(size * KIB, 8).unwrap();
        // SAFETY: the block came from this heap, and has the layout `old`.
        assert_eq!(unsafe { world.tiers(0).resize(memory, old, new) }.is_some(), stays);
        old = if stays { new } else { old };
    }
    world.keep(memory, old);
    world.check();
    world.end();
}

#[test]
fn only_the_part_of_a_span_that_was_used_before_needs_zeroing() {
    let world = World::new(1);
    for (units, used_kib, cold_kib) in [(100, 0, 100), (120, 100, 20)] {
        let span =
            world.heap.alloc_span(0, crate::heap::route::Shape { units, align: 1 }, 8).unwrap();
        assert_eq!((span.zero_from, span.clean_bytes), (used_kib * 1024, cold_kib * 1024));
        // SAFETY: the span was just allocated with these units.
        unsafe { world.heap.free_span(span.memory, units) };
    }
    world.end();
}

#[test]
fn tags_come_back_as_they_were_set_until_their_page_is_forgotten() {
    use super::super::tags::{self, IS_SAMPLED, Tags};
    const LONG: u32 = (9 << 14) + 5;
    let part = tags::Part::of(16);
    let mut world = World::new(1);
    let blocks =
        [(); 6].map(|()| (world.alloc(0, 16, 8), world.blocks[world.blocks.len() - 1].0).1);
    // SAFETY: the blocks are live, and no other thread uses this heap, so their whole page is ours.
    unsafe {
        let quickly = |at: usize, number| tags::set_quickly(blocks[at], part, number);
        let set = |at: usize, number| tags::set(blocks[at], part, number);
        assert!(!quickly(0, 5) && set(0, 5));
        assert!(quickly(1, 5) && !quickly(2, 6) && !quickly(2, LONG));
        assert!(set(2, 5) && Tags::of(blocks[0], part).is_none());
        assert!(set(2, 5 | IS_SAMPLED) && set(3, LONG | IS_SAMPLED) && set(4, 6));
        assert!(quickly(5, 7) && quickly(1, LONG + 1));
        assert_eq!(
            blocks.map(|block| tags::get(block, 16)),
            [5, LONG + 1, 5 | IS_SAMPLED, LONG | IS_SAMPLED, 6, 7]
        );
        tags::forget_page(Page::of(blocks[0]).start());
        assert!(set(4, LONG) && set(0, 9));
        assert_eq!([4, 0].map(|at| tags::get(blocks[at], 16)), [LONG, 9]);
    }
    world.end();
}

#[cfg(feature = "__unsized")]
#[test]
fn a_span_where_chunks_were_is_found_with_its_own_size() {
    let mut world = World::new(1);
    (0..5000).for_each(|_| world.alloc(0, 48, 8));
    world.free(0, usize::MAX);
    world.slow_path(0).empty();
    (0..20).for_each(|_| world.alloc(0, 9 * 1024, 8));
    for &(memory, layout, _) in &world.blocks {
        // SAFETY: every block in `world.blocks` is live.
        let found = unsafe { super::super::extents::layout_of(memory) };
        assert_eq!(found.unwrap().size(), layout.size());
    }
    world.end();
}

#[test]
fn a_busy_class_grows_the_heap_by_a_32nd_before_it_moves_in_with_another() {
    let mut world = World::new(1);
    (0..128 * PAGE_BYTES / 512).for_each(|_| world.alloc(0, 512, 8));
    world.free_where(0, |at| at % 2 == 0);
    let (before, survivors) = (world.reserved(), world.blocks.len());
    for _ in 0..3 {
        (0..3 * PAGE_BYTES / 64).for_each(|_| world.alloc(0, 64, 8));
        let last = world.blocks[world.blocks.len() - 1000..].iter();
        assert!(
            last.map(|block| block.0.addr().get() / PAGE_BYTES).collect::<BTreeSet<_>>().len() <= 2
        );
        world.free_where(0, |at| at >= survivors);
    }
    (0..30 * PAGE_BYTES / 64).for_each(|_| world.alloc(0, 64, 8));
    assert!((3..=6).contains(&((world.reserved() - before) / PAGE_BYTES)));
    world.end();
}

#[cfg(unix)]
#[test]
fn a_trim_keeps_the_tags_of_what_is_in_use() {
    use super::super::tags;
    let mut world = World::new(1);
    (0..30).for_each(|at| world.alloc(0, 70_000 + 20_000 * at, 8));
    // SAFETY: every block in `world.blocks` is live and in a region, and gets its tag before that is read.
    unsafe {
        let (long, part) = (40_000 | tags::IS_SAMPLED, tags::Part::of(70_000));
        assert!(world.blocks.iter().all(|block| tags::set(block.0, part, long)));
        world.free_where(0, |at| at % 2 == 1);
        world.slow_path(0).trim();
        for &(memory, ..) in &world.blocks {
            assert_eq!(tags::get(memory, 70_000), long);
        }
    }
    let live = world.heap.stats().live_bytes;
    assert!(world.reserved() < live + 65_536 + 32 * crate::sys::os::page_bytes());
    world.end();
}
