//! `SyncArena`.

#![cfg(not(target_family = "wasm"))]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Arc, Barrier, Mutex, OnceLock, RwLock};
use std::thread;

use spawnpool::{Arena, Budget, Config, SyncArena};

use crate::support::{Rng, Watched, buffer, panics};

/// Keeps `count` threads through all frames, and resets the arena after each.
fn play(
    arena: SyncArena,
    count: usize,
    frames: usize,
    work: impl Fn(&SyncArena, usize, usize) + Sync,
) -> SyncArena {
    let (arena, barrier) = (RwLock::new(arena), Barrier::new(count));
    let worker = |thread: usize| {
        let mut has_failed = false;
        for frame in 0..frames {
            // A thread that stopped would leave the others at the barrier.
            has_failed |= panics(|| work(&arena.read().unwrap(), frame, thread));
            if barrier.wait().is_leader() {
                arena.write().unwrap().reset();
            }
            barrier.wait();
        }
        assert!(!has_failed);
    };
    thread::scope(|threads| {
        (0..count).for_each(|thread| _ = threads.spawn(move || worker(thread)))
    });
    arena.into_inner().unwrap()
}

#[test]
fn what_it_reserves_follows_the_work_and_not_the_threads() {
    let mib = |arena: &Arena| (0..1024).for_each(|_| _ = arena.alloc([0u8; 1024]));
    // One large value needs a second block if a small one has come first in its own.
    for (way, limit) in [(0, 3 << 19), (1, 3 << 19), (2, 3 << 20)] {
        let budget = Budget::new("frame");
        budget.set_limit(Some(limit));
        let arena = SyncArena::new(Config::new().budget(&budget)).unwrap();
        let arena = play(arena, 8, 24, |arena, frame, thread| match way {
            _ if thread != frame % 8 => {
                _ = (arena.alloc(0u8), arena.scope(|scratch| *scratch.alloc(0u8)))
            }
            0 => (0..1024).for_each(|_| _ = arena.alloc([0u8; 1024])),
            1 => arena.scope(mib),
            _ => _ = arena.alloc_layout(Layout::new::<[u8; 1 << 20]>()),
        });
        assert!((1 << 20..=limit).contains(&arena.stats().peak_bytes), "{arena:?}");
        arena.trim();
        assert_eq!(budget.stats().reserved_bytes, 0);
    }
}

#[test]
fn no_two_values_overlap_and_every_one_is_counted() {
    fn fill<'a>(rng: &mut Rng, make: impl Fn(usize, u8) -> &'a mut [u8]) -> (&'a [u8], u8) {
        let (most, tag) = (2 << rng.below(11), rng.below(256) as u8);
        (make(rng.below(most), tag), tag)
    }
    let is_whole = |&(value, tag): &(&[u8], u8)| value.iter().all(|&byte| byte == tag);
    let fixed = SyncArena::new(Config::new().no_growth()).unwrap();
    fixed.reserve(20_000).unwrap();
    let in_buffer = SyncArena::new(Config::new().buffer(buffer(1 << 20))).unwrap();
    for arena in [SyncArena::default(), fixed, in_buffer] {
        let arena = play(arena, 4, 30, |arena, frame, thread| {
            let rng = &mut Rng((frame * 4 + thread + 1) as u64);
            let mut job = |_| {
                arena.scope(|scratch| {
                    let own = [(); 3]
                        .map(|()| fill(rng, |len, tag| scratch.alloc_slice_with(len, |_| tag)));
                    let unknown = |len, tag| (0..len).map(move |_| tag).filter(|_| true);
                    let result = fill(rng, |len, tag| arena.alloc_iter(unknown(len, tag)));
                    assert!(own.iter().all(is_whole));
                    result
                })
            };
            assert!(Vec::from_iter((0..100).map(&mut job)).iter().all(is_whole));
        });
        let stats = arena.stats();
        assert_eq!((stats.allocs, stats.frees, stats.live_bytes), (48_000, 48_000, 0));
    }
}

#[test]
fn threads_that_start_at_once_in_a_buffer_are_not_refused() {
    for _ in 0..100 {
        let arena = SyncArena::new(Config::new().buffer(buffer(8192))).unwrap();
        let barrier = Barrier::new(3);
        let work = || (barrier.wait(), arena.try_alloc(0u64).is_ok()).1;
        thread::scope(|threads| (0..3).for_each(|_| _ = threads.spawn(work)));
        assert_eq!((arena.stats().allocs, arena.stats().refused), (3, 0));
    }
}

#[test]
fn a_warm_arena_never_calls_its_source() {
    let source = Watched::new();
    let mut arena = SyncArena::new(Config::new().source(source)).unwrap();
    let mut frame = || {
        (0..300).for_each(|n| {
            arena.scope(|scratch| _ = arena.alloc(scratch.alloc_slice_with(n, |at| at).len()))
        });
        arena.reset();
    };
    (0..2).for_each(|_| frame());
    let calls = source.calls();
    (0..50).for_each(|_| frame());
    assert_eq!(source.calls(), calls);
}

/// It leaves the thread's own worker in use, as a fiber does that is switched out within the source.
#[test]
fn a_source_may_allocate_in_the_same_arena() {
    static ARENA: OnceLock<SyncArena> = OnceLock::new();
    static NOTES: Mutex<Vec<&u64>> = Mutex::new(Vec::new());
    struct Reentrant;
    // SAFETY: every call goes on to `System`.
    unsafe impl GlobalAlloc for Reentrant {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            if let Ok(mut notes) = NOTES.try_lock() {
                notes.push(ARENA.get().unwrap().alloc(7));
            }
            // SAFETY: the layout is the caller's.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
            // SAFETY: `System` gave the memory, with this layout.
            unsafe { System.dealloc(memory, layout) }
        }
    }
    let arena = ARENA.get_or_init(|| SyncArena::new(Config::new().source(&Reentrant)).unwrap());
    let values = Vec::from_iter((0..5000u64).map(|n| &*arena.alloc(n)));
    let notes = NOTES.lock().unwrap();
    assert!(values.into_iter().copied().eq(0..5000) && notes.iter().all(|&&note| note == 7));
    assert!(notes.len() > 3 && arena.stats().allocs == 5000 + notes.len() as u64);
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "it needs the addresses for many stacks")]
fn more_threads_than_there_are_seats_share_it() {
    let arena = play(SyncArena::default(), 300, 2, |arena, _, thread| {
        let values = Vec::from_iter((0..50).map(|_| &*arena.alloc(thread)));
        assert!(
            arena.scope(|scratch| *scratch.alloc(true))
                && values.iter().all(|&&value| value == thread)
        );
    });
    assert_eq!(arena.stats().frees, 2 * 300 * 51);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_reset_runs_every_threads_destructors_even_if_one_panics() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!();
        }
    }
    let (mut arena, token) = (SyncArena::default(), Arc::new(()));
    arena.alloc_owned(Bomb);
    thread::scope(|threads| {
        (0..3).for_each(|_| _ = threads.spawn(|| _ = arena.alloc_owned(token.clone())))
    });
    assert!(panics(|| arena
        .scope(|scratch| _ = (scratch.alloc_owned(token.clone()), scratch.alloc_owned(Bomb)))));
    assert!(panics(|| arena.reset()));
    assert_eq!((Arc::strong_count(&token), *arena.alloc(1), arena.stats().frees), (1, 1, 6));
}

#[cfg(feature = "allocator-api2")]
#[test]
fn a_list_may_grow_and_go_on_other_threads() {
    let arena = SyncArena::default();
    let mut list = allocator_api2::vec::Vec::new_in(&arena);
    for turn in 0..20 {
        thread::scope(|threads| _ = threads.spawn(|| list.extend(turn * 100..(turn + 1) * 100)));
        list.shrink_to_fit();
    }
    assert!(list.iter().copied().eq(0..2000));
    thread::scope(|threads| _ = threads.spawn(|| drop(list)));
    assert!(arena.stats().frees <= arena.stats().allocs && arena.stats().allocs <= 20);
}
