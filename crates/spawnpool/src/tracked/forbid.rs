//! Code that must not allocate.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::counters::SHUT;
use super::culprit::Culprit;
use super::scope::uncharged;
use super::slots::NOBODY;
use super::thread::with_current;
use crate::raw::Guard;
use crate::sys::thread;

/// Runs `work`, and panics if it allocated or reallocated on the heap, on this thread.
///
/// The message has the size and the call stack of the first such allocation. With debug information,
/// that has files and lines.
///
/// A pool or arena counts only when it takes a block or overflows. It also panics if
/// [`Tracked`](crate::Tracked) is not the global allocator, since it could then never fail.
#[track_caller]
pub fn assert_no_alloc<R>(work: impl FnOnce() -> R) -> R {
    assert!(
        is_tracked_global(),
        "`assert_no_alloc` needs `spawnpool::Tracked` as the global allocator"
    );
    let (result, allocations, culprit) = count(work);
    if allocations > 0 {
        fail(allocations, culprit);
    }
    result
}

#[cold]
#[track_caller]
fn fail(allocations: u32, culprit: Option<Box<Culprit>>) -> ! {
    panic!("{}", uncharged(|| describe(allocations, culprit)))
}

fn describe(allocations: u32, culprit: Option<Box<Culprit>>) -> String {
    let times = if allocations == 1 { "time" } else { "times" };
    let first = culprit.map_or(String::new(), |culprit| format!(", first for {culprit}"));
    format!("code that must not allocate did so {allocations} {times}{first}")
}

/// Starts an `assert_no_alloc` that no closure can hold. The result is for `end_forbidding`.
#[cfg(feature = "__unsized")]
pub fn begin_forbidding() -> u64 {
    with_current(|current| {
        current.for_allocs.set(&SHUT);
        current.counters().inspect(|counters| counters.admitted.store(NOBODY, Relaxed));
        current.forbidden.replace(Some(0)).map_or(u64::MAX, u64::from)
    })
}

/// Says what was allocated, if anything.
#[cfg(feature = "__unsized")]
pub fn end_forbidding(outer: u64) -> Option<String> {
    let (allocations, culprit) = with_current(|current| {
        let inner = current.forbidden.get().unwrap_or(0);
        current.forbidden.set(u32::try_from(outer).ok().map(|outer| outer.saturating_add(inner)));
        (inner > 0).then(|| (inner, current.culprit.take()))
    })?;
    Some(uncharged(|| describe(allocations, culprit)))
}

/// `work` may go on in another thread, so the state is looked up again after it.
fn count<R>(work: impl FnOnce() -> R) -> (R, u32, Option<Box<Culprit>>) {
    let outer = with_current(|current| {
        current.for_allocs.set(&SHUT);
        (current.forbidden.replace(Some(0)), current.culprit.take())
    });
    let restore = |(outer, culprit): &mut (Option<u32>, Option<Box<Culprit>>)| {
        let sum = |inner: Option<u32>| outer.map(|outer| outer.saturating_add(inner.unwrap_or(0)));
        let inner = with_current(|current| {
            current.forbidden.update(sum);
            current.culprit.replace(culprit.take())
        });
        drop(inner);
    };
    let _outer = Guard::new(outer, restore);
    let result = work();
    with_current(|current| (result, current.forbidden.get().unwrap_or(0), current.culprit.take()))
}

/// Notes a call to the heap, in case this is inside `assert_no_alloc`.
#[inline]
pub(super) fn count_heap_call(bytes: usize) {
    let is_first = with_current(|current| {
        current.has_allocated.set(true);
        let count = current.forbidden.get().filter(|_| current.owner.get() != NOBODY);
        count.inspect(|count| current.forbidden.set(Some(count.saturating_add(1)))) == Some(0)
    });
    if is_first {
        note_culprit(bytes);
    }
}

#[cold]
#[inline(never)]
fn note_culprit(bytes: usize) {
    if thread::lasting().is_some() {
        let culprit = uncharged(|| Box::new(Culprit::capture(bytes)));
        drop(with_current(|current| current.culprit.replace(Some(culprit))));
    }
}

/// Whether a `Box` goes through a `Tracked`. One may also be in use as a mere source.
pub fn is_tracked_global() -> bool {
    static IS_GLOBAL: AtomicBool = AtomicBool::new(false);
    let probe = || {
        with_current(|current| (current.for_allocs.set(&SHUT), current.has_allocated.set(false)));
        drop(black_box(Box::new(0u8)));
        with_current(|current| current.has_allocated.get())
    };
    if !IS_GLOBAL.load(Relaxed) {
        // A thread that is ending keeps one state for all of this only inside `with`.
        IS_GLOBAL.fetch_or(thread::with(|_| uncharged(probe)), Relaxed);
    }
    IS_GLOBAL.load(Relaxed)
}
