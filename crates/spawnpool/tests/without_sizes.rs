//! The hidden calls that our C library and `malloc` replacement are built on.

#![cfg(all(feature = "__unsized", feature = "sites"))]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;

use spawnpool::__private::{
    HAS_CHECKS, Headed, MallocTracker, ThreadCache, alloc_aligned, end_frame, layout_of,
    tracked_layout_of,
};
use spawnpool::{Budget, Tracked};
use support::Rng;

fn any_layout(rng: &mut Rng) -> Layout {
    let bits = [6, 6, 10, 10, 13, 13, 16, 23][rng.below(8)];
    Layout::from_size_align(1 + rng.below(1 << bits), 16 << rng.below(40).saturating_sub(26))
        .unwrap()
}

/// One test, since it reads the totals.
#[test]
fn a_blocks_address_gives_a_layout_that_frees_it() {
    as_malloc_does();
    as_the_c_heap_does();
}

fn as_malloc_does() {
    let (mut rng, mut held, mut bytes) = (Rng(8), Vec::<(NonNull<u8>, usize)>::new(), 0);
    let live_bytes = || end_frame().live_bytes;
    // SAFETY: each block is used within the layout that is found, and freed once with it.
    unsafe {
        for step in (0..9000).rev() {
            let mut asked = any_layout(&mut rng);
            let memory = if held.len() > rng.below(step / 4 + 1) {
                let (memory, size) = held.swap_remove(rng.below(held.len()));
                let layout = layout_of(memory).unwrap();
                assert_eq!((layout.size(), memory.read()), (size, size as u8));
                (!HAS_CHECKS).then(|| MallocTracker::with(|tracker| tracker.freeing(memory, size)));
                bytes -= size;
                if step % 4 != 1 || step < 200 {
                    if !MallocTracker::with(|tracker| tracker.cache().push(memory.as_ptr())) {
                        ThreadCache::free(memory, layout);
                    }
                    continue;
                }
                asked = Layout::from_size_align(asked.size(), 16).unwrap();
                ThreadCache::realloc(memory, layout, asked)
                    .inspect(|moved| assert_eq!(moved.read(), size as u8))
            } else if step > 200 {
                let popped = (asked.align() == 16 && step % 2 == 0)
                    .then(|| MallocTracker::with(|tracker| tracker.cache().pop(asked.size())))
                    .flatten();
                popped.or_else(|| {
                    ThreadCache::alloc(asked, true).inspect(|fresh| assert_eq!(fresh.read(), 0))
                })
            } else {
                continue;
            };
            let (memory, size) =
                memory.map(|memory| (memory, layout_of(memory).unwrap().size())).unwrap();
            assert!(memory.addr().get().is_multiple_of(asked.align()));
            assert!((asked.size()..asked.size() + 1024).contains(&size), "{size} for {asked:?}");
            memory.write(size as u8);
            (!HAS_CHECKS)
                .then(|| MallocTracker::with(|tracker| tracker.allocated(memory, asked, false)));
            held.push((memory, size));
            bytes += size;
            assert!(HAS_CHECKS || live_bytes() == bytes);
        }
    }
    ThreadCache::trim();
    let (total, heap) = (end_frame(), spawnpool::Global::new().stats());
    assert!(held.is_empty() && total.allocs == total.frees && (total.allocs > 3000) != HAS_CHECKS);
    assert_eq!((heap.live_bytes, heap.reserved_bytes), (0, 0));
}

fn as_the_c_heap_does() {
    let (heap, budget, mut rng) =
        (Tracked::with_fallback(Headed(System)), Budget::new("c"), Rng(9));
    // SAFETY: each block is used within the layout that is found, and freed once with it.
    unsafe {
        let take = |_| {
            let layout = any_layout(&mut rng);
            NonNull::new(budget.scope(|| alloc_aligned(&heap, layout)))
                .map(|memory| (memory, layout))
                .unwrap()
        };
        for (memory, asked) in Vec::from_iter((0..500).map(take)) {
            let found = tracked_layout_of(memory);
            assert!((asked.size()..asked.size() + 1024).contains(&found.size()));
            heap.dealloc(memory.as_ptr(), found);
        }
    }
    assert_eq!((budget.stats().frees, budget.stats().live_bytes), (500, 0));
}
