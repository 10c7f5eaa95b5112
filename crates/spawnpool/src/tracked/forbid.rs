//! Code that must not allocate.

use alloc::boxed::Box;
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::owners::NOBODY;
use super::scope::uncharged;
use super::thread::with_current;
use crate::raw::Guard;

/// Runs `work`, and panics if it allocated or reallocated on the heap, on this thread.
///
/// A pool or arena counts only when it takes a block or overflows. It also panics if
/// [`Tracked`](crate::Tracked) is not the global allocator, since it could then never fail.
#[track_caller]
pub fn assert_no_alloc<R>(work: impl FnOnce() -> R) -> R {
    assert!(
        is_tracked_global(),
        "`assert_no_alloc` needs `spawnpool::Tracked` as the global allocator"
    );
    let (result, allocations) = count(work);
    let times = if allocations == 1 { "time" } else { "times" };
    assert!(allocations == 0, "code that must not allocate did so {allocations} {times}");
    result
}

/// `work` may go on in another thread, so the state is looked up again after it.
fn count<R>(work: impl FnOnce() -> R) -> (R, u32) {
    let outer = with_current(|current| {
        current.entry.set(None);
        current.forbidden.replace(Some(0))
    });
    let restore = |outer: &mut Option<u32>| {
        let sum = |inner: Option<u32>| outer.map(|outer| outer.saturating_add(inner.unwrap_or(0)));
        with_current(|current| current.forbidden.update(sum));
    };
    let _outer = Guard::new(outer, restore);
    (work(), with_current(|current| current.forbidden.get().unwrap_or(0)))
}

/// Notes a call to the heap, in case this is inside `assert_no_alloc`.
pub(super) fn count_heap_call() {
    with_current(|current| {
        if current.owner.get() != NOBODY {
            current.forbidden.update(|count| count.map(|count| count.saturating_add(1)));
        }
    });
}

/// Whether a `Box` goes through a `Tracked`. One may also be in use as a mere source.
pub fn is_tracked_global() -> bool {
    static IS_GLOBAL: AtomicBool = AtomicBool::new(false);
    if !IS_GLOBAL.load(Relaxed) {
        let before = uncharged_allocs();
        uncharged(|| drop(black_box(Box::new(0u8))));
        IS_GLOBAL.fetch_or(uncharged_allocs() != before, Relaxed);
    }
    IS_GLOBAL.load(Relaxed)
}

/// Those in this thread's counters, which have an entry once they have counted one.
fn uncharged_allocs() -> Option<u64> {
    with_current(|current| Some(current.entry_of(NOBODY)?.allocs.get()))
}
