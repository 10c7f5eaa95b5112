//! How shards share their regions.

#![allow(unsafe_code)]

use std::sync::mpsc::channel;
use std::time::Duration;

use super::super::process::{HEAP, with_open_cache};
use super::*;
use crate::heap::route::Shape;

/// Whether shard 0 gets a free span of this shard while another thread has its lock for a moment.
fn gets_the_span_of(shard: usize, is_reserved: bool) -> bool {
    let world = World::new(1);
    let (heap, shape) = (&*world.heap, Shape { units: 100, align: 1 });
    let free = heap.alloc_span(shard, shape, 8).unwrap().memory;
    // SAFETY: it was just allocated with these units.
    unsafe { heap.free_span(free, shape.units) };
    assert!(!is_reserved || heap.reserve(shard, 1, false));
    let ((locked, is_locked), (done, is_done)) = (channel(), channel::<()>());
    let patience = Duration::from_millis(if is_reserved || shard == 0 { 30 } else { 20_000 });
    let span = std::thread::scope(|scope| {
        scope.spawn(move || {
            let _spans = heap.shard(shard).spans.lock();
            locked.send(()).unwrap();
            is_done.recv_timeout(patience).ok();
        });
        is_locked.recv().unwrap();
        (heap.alloc_span(0, shape, 8).unwrap().memory, drop(done)).0
    });
    // SAFETY: as above.
    unsafe { heap.free_span(span, shape.units) };
    world.end();
    span == free
}

#[test]
fn a_thread_waits_for_another_shard_only_after_a_reserve() {
    assert!(gets_the_span_of(0, false) && gets_the_span_of(1, true) && !gets_the_span_of(1, false));
}

#[test]
fn a_reserve_is_spread_over_shards_that_all_threads_and_a_trim_reach() {
    let (heap, cache) = (Box::new(Heap::new()), Cache::new());
    drop(heap.shard(0).pages.lock());
    assert_eq!(heap.lock_acquisitions(), 1);
    assert!(heap.reserve(0, 20 << 20, false));
    let has_region = |shard| heap.shard(shard).spans.lock().ranks(View::Free) != 0;
    assert_eq!([0, 1, 2, 3].map(has_region), [false, true, true, false]);
    heap.trim(&cache);
    assert_eq!(heap.stats().reserved_bytes, 0);
}

#[test]
fn only_a_large_heap_has_huge_pages_until_it_refuses_them_or_gives_some_back() {
    let mut world = World::new(1);
    let has_them = |world: &World, at: usize| {
        // SAFETY: the block is in use.
        let region = unsafe { Region::of(world.blocks[at].0) };
        world.heap.shard(0).spans.lock().state(region).has_huge_pages
    };
    (0..4).for_each(|_| world.alloc(0, MAX_SPAN, 8));
    world.heap.refuses_huge_pages.store(true, core::sync::atomic::Ordering::Relaxed);
    (0..3).for_each(|_| world.alloc(0, MAX_SPAN, 8));
    assert_eq!([0, 3, 6].map(|at| has_them(&world, at)), [false, true, false]);
    world.free_where(0, |at| at == 4);
    world.heap.purge_idle(crate::sys::os::milliseconds());
    assert!(has_them(&world, 3));
    world.heap.trim(&world.caches[0]);
    assert!(!has_them(&world, 3));
    world.end();
}

#[test]
fn huge_pages_can_be_refused_and_allowed_again() {
    let are_refused = || HEAP.refuses_huge_pages.load(core::sync::atomic::Ordering::Relaxed);
    crate::heap::Global::new().set_huge_pages(false);
    assert!(are_refused());
    crate::heap::Global::new().set_huge_pages(true);
    assert!(!are_refused());
}

#[test]
fn a_thread_that_ends_leaves_its_shard_to_the_next() {
    let home = |_| std::thread::spawn(|| with_open_cache(Cache::home)).join().unwrap();
    assert_eq!(BTreeSet::from_iter((0..5).map(home)).len(), 1);
}

#[test]
fn a_new_thread_keeps_its_cache_open() {
    let is_open = || with_open_cache(|cache| cache.phase.get() == super::super::cache::Phase::Open);
    assert!(std::thread::spawn(is_open).join().unwrap());
}

#[test]
fn a_fork_with_a_change_under_way_waits_for_its_end() {
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
    crate::sys::fork::register();
    let ((locked, is_locked), is_whole) = (channel(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _pages = HEAP.shard(0).pages.lock();
            locked.send(()).unwrap();
            std::thread::sleep(Duration::from_millis(50));
            is_whole.store(true, Relaxed);
        });
        is_locked.recv().unwrap();
        let mut status = -1;
        // SAFETY: the child only reads a flag and exits.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(i32::from(!is_whole.load(Relaxed))),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
    });
}
