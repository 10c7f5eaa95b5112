//! Seeded random use of a private heap, with every invariant checked after each step.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use std::alloc::System;
use std::boxed::Box;
use std::collections::{BTreeMap, BTreeSet};
use std::vec::Vec;

use crate::heap::global::Role;
use crate::heap::raw::cache::{Cache, SlowPath};
use crate::heap::raw::heap::Heap;
use crate::heap::raw::large::IS_POSSIBLE;
use crate::heap::raw::lists::{Lists, Member};
use crate::heap::raw::pages::{LISTS, PAGE_UNITS};
use crate::heap::raw::region::{Page, Region, View};
use crate::heap::raw::residency::WINDOW_MS;
use crate::heap::raw::span_calls::CHUNK_UNITS_IN_A_SPAN_UNIT;
use crate::heap::raw::spans::{PAGE, USABLE, VIEWS, rank_of};
use crate::heap::raw::tiers::Tiers;
use crate::heap::route::{CHUNK_UNIT, MAX_SPAN, PAGE_BYTES, Route, SPAN_UNIT};

/// Caches that stand for threads, and the blocks that they have been given.
pub(super) struct World {
    pub(super) heap: Box<Heap>,
    pub(super) caches: [&'static Cache; 3],
    pub(super) blocks: Vec<(NonNull<u8>, Layout, u8)>,
    random: u64,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let world = Self {
            heap: super::new_heap(),
            caches: [(); 3].map(|()| &*Box::leak(Box::new(Cache::new()))),
            blocks: Vec::new(),
            random: seed,
        };
        // SAFETY: a world has one heap.
        world.caches.iter().for_each(|cache| unsafe { cache.open(&world.heap) });
        world
    }

    pub(super) fn below(&mut self, n: usize) -> usize {
        self.random = self.random.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
        (((self.random >> 32) * n as u64) >> 32) as usize
    }

    pub(super) fn tiers(&self, thread: usize) -> Tiers<'_, &Cache> {
        let role = if IS_POSSIBLE { Role::Unused } else { Role::Foreign };
        Tiers { heap: &self.heap, caches: self.caches[thread], fallback: &System, role }
    }

    pub(super) fn slow_path(&self, thread: usize) -> SlowPath<'_> {
        self.caches[thread].enter(&self.heap)
    }

    pub(super) fn size(&mut self) -> usize {
        let most = [64, 64, 300, 300, 1100, 1100, 9000, 9000, 70_000, 400_000][self.below(10)];
        if self.below(300) == 0 { MAX_SPAN - 1500 + self.below(3000) } else { 1 + self.below(most) }
    }

    pub(super) fn keep(&mut self, memory: NonNull<u8>, layout: Layout) {
        assert!(memory.addr().get().is_multiple_of(layout.align()));
        let tag = 1 + self.below(255) as u8;
        // SAFETY: callers pass a block that they have just been given with this layout.
        unsafe { memory.write_bytes(tag, layout.size()) };
        self.blocks.push((memory, layout, tag));
    }

    pub(super) fn alloc(&mut self, thread: usize, size: usize, align: usize) {
        let (layout, zeroed) = (Layout::from_size_align(size, align).unwrap(), self.below(4) == 0);
        // SAFETY: the size is not zero.
        let memory = unsafe { self.tiers(thread).alloc(layout, zeroed) }.unwrap();
        assert!(!zeroed || is_filled(memory, size, 0));
        self.keep(memory, layout);
    }

    /// Allocates a block, and returns its address.
    pub(super) fn place(&mut self, thread: usize, size: usize) -> usize {
        self.alloc(thread, size, 8);
        self.blocks[self.blocks.len() - 1].0.addr().get()
    }

    /// Gives the address of a block that is never freed, and of which only the start is written.
    #[cfg(target_os = "linux")]
    pub(super) fn place_sparse(&self, size: usize, written: usize) -> usize {
        let layout = Layout::from_size_align(size, 8).unwrap();
        // SAFETY: the size is not zero, and the writes are within it.
        unsafe {
            let memory = self.tiers(0).alloc(layout, false).unwrap();
            memory.write_bytes(1, written.min(size));
            memory.addr().get()
        }
    }

    /// Allocates a block, writes its last byte, and frees it.
    pub(super) fn come_and_go(&self, size: usize, zeroed: bool) {
        let layout = Layout::from_size_align(size, 8).unwrap();
        // SAFETY: the size is not zero, and the block is used within it and freed once.
        unsafe {
            let memory = self.tiers(0).alloc(layout, zeroed).unwrap();
            assert!(!zeroed || memory.add(size - 1).read() == 0);
            memory.add(size - 1).write(1);
            self.tiers(0).free(memory, layout);
        }
    }

    /// Frees the blocks for which `is_freed` holds, given each one's position.
    pub(super) fn free_where(&mut self, thread: usize, mut is_freed: impl FnMut(usize) -> bool) {
        for (at, block @ (memory, layout, _)) in
            core::mem::take(&mut self.blocks).into_iter().enumerate()
        {
            match is_freed(at) {
                // SAFETY: the block came from this heap with this layout, and has left `blocks`.
                true => unsafe { self.tiers(thread).free(memory, layout) },
                false => self.blocks.push(block),
            }
        }
    }

    pub(super) fn reserved(&self) -> usize {
        self.heap.stats().reserved_bytes
    }

    pub(super) fn pick(&mut self) -> Option<(NonNull<u8>, Layout, u8)> {
        let at = self.below(self.blocks.len());
        let block = (at < self.blocks.len()).then(|| self.blocks.swap_remove(at));
        block.inspect(|&(memory, layout, tag)| assert!(is_filled(memory, layout.size(), tag)))
    }

    pub(super) fn free(&mut self, thread: usize, count: usize) {
        for _ in 0..count {
            let Some((memory, layout, _)) = self.pick() else { return };
            // SAFETY: the block came from this heap with this layout, and `pick` has removed it from `blocks`.
            unsafe { self.tiers(thread).free(memory, layout) };
        }
    }

    /// Frees a block as C does.
    #[cfg(feature = "__unsized")]
    pub(super) fn free_without_size(&mut self, thread: usize) {
        let Some((memory, layout, _)) = self.pick() else { return };
        // SAFETY: the block came from this heap with this layout, and `pick` has removed it from `blocks`.
        unsafe {
            let class = crate::heap::raw::extents::class_of(memory.as_ptr());
            if !class.is_some_and(|class| self.caches[thread].push_for_later(class, memory)) {
                let found = class.and_then(|_| crate::heap::layout_of(memory));
                self.tiers(thread).free(memory, found.unwrap_or(layout));
            }
        }
    }

    pub(super) fn realloc(&mut self, thread: usize) {
        let Some((memory, old, tag)) = self.pick() else { return };
        let size = if self.below(2) == 0 { self.size() } else { 1 + self.below(2 * old.size()) };
        let new = Layout::from_size_align(size, old.align()).unwrap();
        // SAFETY: the block is ours, and the size is not zero.
        let moved = unsafe { self.tiers(thread).realloc(memory, old, new) }.unwrap();
        assert!(is_filled(moved, size.min(old.size()), tag));
        self.keep(moved, new);
    }

    pub(super) fn step(&mut self, now: &mut usize) {
        let (thread, size) = (self.below(3), self.size());
        match self.below(100) {
            0..30 => self.alloc(thread, size, 8),
            30..38 => {
                let align = 1 << self.below(18);
                self.alloc(thread, size, align);
            }
            38..46 => {
                (0..self.below(200_000 / size.max(300))).for_each(|_| self.alloc(thread, size, 8))
            }
            46..66 => self.realloc(thread),
            66..85 => self.free(thread, 1),
            #[cfg(feature = "__unsized")]
            85..93 if size % 2 == 0 => {
                (0..self.below(self.blocks.len())).for_each(|_| self.free_without_size(thread))
            }
            85..93 => {
                let count = self.below(self.blocks.len());
                self.free(thread, count);
            }
            93..97 => {
                *now += self.below(WINDOW_MS);
                self.slow_path(thread).tick_at(*now);
            }
            97 => _ = self.slow_path(thread).trim(),
            98 => assert!(self.heap.reserve(thread, size * 10, true)),
            _ => {
                // The thread ends and allocates once more, and another starts.
                self.caches[thread].close(&self.heap);
                self.alloc(thread, size, 8);
                self.free(thread, 1);
                // SAFETY: a world has one heap.
                unsafe { self.caches[thread].open(&self.heap) };
            }
        }
    }

    /// Checks that every unit of every page and region is either free or held, never both, and that all counts agree.
    pub(super) fn check(&self) {
        self.heap.shards_from(0).for_each(|(index, _)| self.heap.collect_mail(index, true));
        let cached = self.caches.iter().flat_map(|cache| cache.holdings());
        let cached = cached.map(|(memory, class)| (memory, Route::Cached(class), None));
        let live = self
            .blocks
            .iter()
            .map(|&(memory, layout, _)| (memory, Route::of(layout), Some(layout)));
        let (mut chunks, mut spans, mut live_bytes, mut fallback_bytes) =
            (Vec::new(), Vec::new(), 0, 0);
        for (memory, route, layout) in cached.chain(live) {
            #[cfg(feature = "__unsized")]
            if route != Route::Outside {
                // SAFETY: the block is live or cached, so its region still has it as allocated.
                let found = unsafe { crate::heap::layout_of(memory) }.unwrap();
                assert_eq!(Route::of(found).bytes(), route.bytes());
                assert!(found.align() != 64 || memory.addr().get().is_multiple_of(64));
            }
            let (holdings, units, unit) = match route.span().map_or(route, Route::Span) {
                Route::Cached(class) => (&mut chunks, class.shape().units, CHUNK_UNIT),
                Route::Uncached(shape) => (&mut chunks, shape.units, CHUNK_UNIT),
                // SAFETY: the block is in use.
                Route::Span(shape) if unsafe { Page::contains(memory) } => {
                    (&mut chunks, shape.units * CHUNK_UNITS_IN_A_SPAN_UNIT, CHUNK_UNIT)
                }
                Route::Span(shape) => (&mut spans, shape.units, SPAN_UNIT),
                Route::Outside => {
                    fallback_bytes += layout.unwrap().size();
                    continue;
                }
            };
            holdings.push((memory, units));
            live_bytes += layout.map_or(0, |_| units * unit);
        }
        spans.extend(self.check_pages(chunks).into_iter().map(|page| (page, PAGE.units)));
        let resident = self.check_regions(spans);

        let resident = resident + self.heap.large.dirty_bytes.load(Relaxed);
        let stats = self.heap.stats();
        assert_eq!(
            (stats.live_bytes, stats.reserved_bytes),
            (live_bytes + fallback_bytes, resident + fallback_bytes)
        );
        assert_eq!(stats.allocs - stats.frees, self.blocks.len() as u64);
    }

    /// Checks the pages against the chunks that are held, and returns the start of each page.
    pub(super) fn check_pages(&self, chunks: Vec<(NonNull<u8>, usize)>) -> Vec<NonNull<u8>> {
        let mut held: BTreeMap<NonNull<u8>, Vec<Range<usize>>> = BTreeMap::new();
        for (chunk, units) in chunks {
            let start = chunk.addr().get() % PAGE_BYTES / CHUNK_UNIT;
            // SAFETY: the chunk is live or cached, so its page exists.
            held.entry(unsafe { Page::of(chunk) }.start()).or_default().push(start..start + units);
        }
        let mut placed = BTreeSet::new();
        for (index, shard) in self.heap.shards_from(0) {
            let pages = shard.pages.lock();
            let current = pages.cursors.iter().filter_map(|cursor| cursor.page);
            for page in members(&pages.lists, 0).into_iter().chain(current) {
                assert!(held.contains_key(&page.start()), "an empty page was kept");
                assert!(
                    page.owner() == index && placed.insert(page.start()),
                    "a page is in two places"
                );
            }
        }
        for (&start, held) in &held {
            // SAFETY: a chunk of the page is live or cached, so the page exists.
            let page = unsafe { Page::of(start) };
            let mut pages = self.heap.shard(page.owner()).pages.lock();
            let (state, bits) = pages.state(page);
            assert_tiles(0..PAGE_UNITS, bits.runs().chain(held.iter().cloned()));
            assert!(state.free_units() == bits.count(0..PAGE_UNITS) && state.until_wake > 0);
            assert!(
                placed.contains(&start) || state.free_units() < PAGE_UNITS / 4,
                "a spacious page sleeps"
            );
        }
        held.into_keys().collect()
    }

    /// Checks the regions against the spans and pages that are held, and returns the resident bytes.
    pub(super) fn check_regions(&self, spans: Vec<(NonNull<u8>, usize)>) -> usize {
        let mut held: BTreeMap<NonNull<u8>, Vec<Range<usize>>> = BTreeMap::new();
        for (_, shard) in self.heap.shards_from(0) {
            let regions =
                members(&shard.spans.lock().regions[View::Free as usize], View::Free as usize);
            held.extend(regions.into_iter().map(|region| (region.address(0), Vec::new())));
        }
        let mut resident = 0;
        for (memory, units) in spans {
            let start = Region::unit_of(memory);
            // SAFETY: the span is still allocated, so its region is mapped.
            held.entry(unsafe { Region::of(memory) }.address(0))
                .or_default()
                .push(start..start + units);
            resident += units * SPAN_UNIT;
        }
        let mut dirty_bytes = 0;
        for (start, held) in held {
            // SAFETY: the region is mapped.
            let region = unsafe { Region::of(start) };
            let mut spans = self.heap.shard(region.owner()).spans.lock();
            for view in [View::Dirty as usize, View::Free as usize] {
                let (listed, state) = (spans.listed_rank(region, VIEWS[view]), spans.state(region));
                assert!(listed >= state.units[view].runs().map(rank_of).max(), "a rank is too low");
                assert_eq!(state.counts[view], state.units[view].count(0..USABLE.end));
            }
            let is_purgeable = members(&spans.purgeable, 2).contains(&region);
            let [dirty, free] = &spans.state(region).units;
            let os_page = crate::sys::os::page_bytes() / SPAN_UNIT;
            let can_go = |unit| {
                let page = unit / os_page * os_page..(unit / os_page + 1) * os_page;
                free.first_clear(page.clone()) == page.end && cfg!(unix)
            };
            assert!(
                is_purgeable || !dirty.runs().flatten().any(can_go),
                "dirty memory is forgotten"
            );
            assert_tiles(USABLE, free.runs().chain(held));
            assert!(dirty.runs().all(|run| free.count(run.clone()) == run.len()));
            dirty_bytes += dirty.count(USABLE) * SPAN_UNIT;
        }
        assert_eq!(
            dirty_bytes,
            self.heap.shards_from(0).map(|(_, shard)| shard.spans.dirty_bytes()).sum::<usize>()
        );
        resident + dirty_bytes
    }

    /// Frees everything, and checks that nothing stays mapped.
    pub(super) fn end(mut self) {
        self.free(0, usize::MAX);
        self.caches.iter().for_each(|cache| cache.close(&self.heap));
        self.slow_path(0).trim();
        self.check();
        assert!(
            self.heap.shards_from(0).all(|(_, shard)| shard.spans.lock().ranks(View::Free) == 0
                && shard.pages.hint.get() == 0)
        );
    }
}

fn is_filled(memory: NonNull<u8>, size: usize, byte: u8) -> bool {
    // SAFETY: callers pass memory that is theirs and has been written.
    let bytes = unsafe { core::slice::from_raw_parts(memory.as_ptr(), size) };
    bytes[0] == byte && bytes[1..] == bytes[..size - 1]
}

fn members<T: Member, const COUNT: usize>(lists: &Lists<T, COUNT>, view: usize) -> Vec<T> {
    let mut all = Vec::new();
    for list in 0..LISTS {
        // SAFETY: each comes from these very lists.
        let (next, list_of) = unsafe {
            (|&member: &T| lists.next(member, view), |member| lists.list_of(member, view))
        };
        let members: Vec<T> = core::iter::successors(lists.first(list), next).collect();
        assert!(members.iter().all(|&member| list_of(member) == Some(list)));
        assert_eq!(
            (lists.len(list), lists.occupied() >> list & 1 == 0),
            (members.len(), members.is_empty())
        );
        all.extend(members);
    }
    all
}

#[track_caller]
fn assert_tiles(whole: Range<usize>, pieces: impl Iterator<Item = Range<usize>>) {
    let mut pieces: Vec<_> = pieces.collect();
    pieces.sort_by_key(|piece| piece.start);
    let end =
        pieces.iter().try_fold(whole.start, |end, piece| (piece.start == end).then_some(piece.end));
    assert_eq!(end, Some(whole.end), "a gap or an overlap");
}

fn play(seed: u64, steps: usize, steps_between_checks: usize) {
    let (mut world, mut now) = (World::new(seed), crate::sys::os::milliseconds());
    for _ in 0..steps / steps_between_checks {
        (0..steps_between_checks).for_each(|_| world.step(&mut now));
        world.check();
    }
    world.end();
}

#[test]
fn the_invariants_hold_after_every_random_step() {
    (0..12).for_each(|seed| play(seed, 1_500, 1));
}

/// This run is short enough for mutation testing, which repeats it for each mutant.
#[test]
fn the_invariants_hold_in_a_short_run() {
    play(99, 1_200, 10);
}
