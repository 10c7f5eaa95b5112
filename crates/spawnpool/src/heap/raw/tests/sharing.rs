//! How shards share their regions.

#![allow(unsafe_code)]

use std::sync::mpsc::channel;
use std::time::Duration;

use super::super::cache::Cache;
use super::super::deferred::MAX_DEFERRED_BYTES;
use super::super::process::{HEAP, OwnCache};
use super::super::region::View;
use super::super::tiers::Caches;
use super::*;
use crate::heap::route::Shape;

/// Whether shard 0 gets a free span of this shard while another thread has its lock for a moment.
fn gets_the_span_of(shard: usize, is_reserved: bool) -> bool {
    let world = World::new(1);
    let (heap, shape) = (&*world.heap, Shape { units: 100, align: 1 });
    let free = heap.alloc_span(shard, shape, 8).unwrap().memory;
    // SAFETY: the span was just allocated with these units.
    unsafe { heap.free_span(free, shape.units) };
    assert!(!is_reserved || heap.reserve(shard, 1, false));
    let ((locked, is_locked), (done, is_done)) = (channel(), channel::<()>());
    let timeout = Duration::from_millis(if is_reserved { 30 } else { 20_000 });
    let span = std::thread::scope(|scope| {
        scope.spawn(move || {
            let _spans = heap.shard(shard).spans.lock();
            locked.send(()).unwrap();
            is_done.recv_timeout(timeout).ok();
        });
        is_locked.recv().unwrap();
        (heap.alloc_span(0, shape, 8).unwrap().memory, drop(done)).0
    });
    // SAFETY: the span was just allocated with these units.
    unsafe { heap.free_span(span, shape.units) };
    world.end();
    span == free
}

#[test]
fn a_thread_waits_for_a_shard_only_after_a_reserve() {
    assert!(
        !gets_the_span_of(0, false) && gets_the_span_of(1, true) && !gets_the_span_of(1, false)
    );
}

#[test]
fn another_shards_chunks_are_posted_without_its_lock_and_serve_its_next_refill() {
    let mut world = World::new(1);
    let first = BTreeSet::from_iter((0..2_000).map(|_| world.place(0, 64)));
    let locks = world.heap.lock_acquisitions();
    world.free_where(1, |_| true);
    assert!(world.heap.lock_acquisitions() - locks < 3 && world.heap.shard(0).mailbox.has_mail());
    let reserved = world.reserved();
    let again = (0..4_000).filter(|_| first.contains(&world.place(0, 64))).count();
    assert!(again > 1_000 && world.reserved() <= reserved + 3 * PAGE_BYTES, "{again}");
    world.end();
}

#[test]
fn chunks_of_a_shard_whose_thread_sleeps_go_back_all_the_same() {
    let mut world = World::new(1);
    (0..200_000).for_each(|_| world.alloc(0, 64, 8));
    world.free_where(1, |_| true);
    assert!(world.heap.shard(0).mailbox.has_mail());
    assert!(world.heap.dirty_bytes() > 200_000 * 64 - (1 << 20));
    world.heap.step(crate::sys::os::milliseconds() + 100);
    assert!(!world.heap.shard(0).mailbox.has_mail());
    world.end();
}

/// The locks stay held here as they do when a real-time thread has preempted their holder.
#[test]
fn no_call_waits_for_locks_that_stay_held_and_nothing_is_lost() {
    let mut world = World::new(1);
    let sizes = || [16, 700, 5_000, 20_000, 300_000, 5 << 20].into_iter();
    sizes().for_each(|size| (0..3 + 200_000 / size).for_each(|_| world.alloc(0, size, 8)));
    // SAFETY: the guards are dropped before the heap.
    let heap = unsafe { &*core::ptr::from_ref(&*world.heap) };
    let held = (heap.shard(0).pages.lock(), heap.shard(0).spans.lock());
    let also_held = (heap.large.state.lock(), heap.residency.schedule.lock());
    world.free(0, 10_000);
    sizes().for_each(|size| (0..3 + 100_000 / size).for_each(|_| world.alloc(0, size, 8)));
    (0..200).for_each(|_| world.realloc(0));
    world.free(0, usize::MAX);
    drop((held, also_held));
    assert!(heap.deferred.peek().is_some());
    let now = crate::sys::os::milliseconds();
    (1..100).for_each(|step| heap.step(now + 20 * step));
    world.check();
    world.end();
}

#[test]
fn an_ordinary_thread_waits_once_much_has_been_deferred() {
    use core::sync::atomic::Ordering::Relaxed;
    let mut world = World::new(1);
    (0..100).for_each(|_| world.alloc(0, 1 << 20, 8));
    // SAFETY: the other thread ends before the heap is dropped.
    let heap = unsafe { &*core::ptr::from_ref(&*world.heap) };
    let (locked, is_locked) = channel();
    let deferred = std::thread::scope(|scope| {
        let holder = scope.spawn(move || {
            let _spans = heap.shard(0).spans.lock();
            locked.send(()).unwrap();
            while heap.deferred_bytes.load(Relaxed) <= MAX_DEFERRED_BYTES {
                std::thread::yield_now();
            }
            std::thread::sleep(Duration::from_millis(100));
            heap.deferred_bytes.load(Relaxed)
        });
        is_locked.recv().unwrap();
        world.free_where(1, |_| true);
        holder.join().unwrap()
    });
    assert!(deferred <= MAX_DEFERRED_BYTES + (1 << 20));
    world.end();
}

#[test]
fn a_reserve_is_spread_over_shards_that_all_threads_and_a_trim_reach() {
    let (heap, cache) = (new_heap(), Cache::new());
    drop(heap.shard(0).pages.lock());
    assert_eq!(heap.lock_acquisitions(), 1);
    assert!(heap.reserve(0, 20 << 20, false));
    let has_region = |shard| heap.shard(shard).spans.lock().ranks(View::Free) != 0;
    assert_eq!([0, 1, 2, 3].map(has_region), [false, true, true, false]);
    cache.enter(&heap).trim();
    assert_eq!(heap.stats().reserved_bytes, 0);
}

#[test]
fn a_thread_that_ends_leaves_its_shard_to_the_next() {
    let own_shard =
        |_| std::thread::spawn(|| OwnCache.cache().enter(&HEAP).own_shard).join().unwrap();
    assert_eq!(BTreeSet::from_iter((0..5).map(own_shard)).len(), 1);
}

#[test]
fn a_new_thread_keeps_its_cache_open() {
    let is_open = || OwnCache.cache().is_open();
    assert!(std::thread::spawn(is_open).join().unwrap());
}

#[test]
fn a_fork_with_a_change_under_way_waits_for_its_end() {
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
    crate::sys::fork::guard_forks();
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

#[test]
fn a_fork_from_within_a_call_to_the_heap_does_not_wait_for_that_call() {
    let slow_path = OwnCache.cache().enter_blocking(&HEAP);
    let _pages = HEAP.shard(slow_path.own_shard).pages.lock();
    let mut status = -1;
    // SAFETY: the child only exits.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(0),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!(status, 0);
}
