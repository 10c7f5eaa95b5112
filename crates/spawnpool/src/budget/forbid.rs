//! `assert_no_alloc`, which checks that a stretch of code does not allocate.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use core::cell::Cell;
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::culprit::Culprit;
use super::scope::uncharged;
use crate::raw::Guard;
use crate::sys::NOBODY;
use crate::sys::thread::{self, ThreadState};

/// This module's part of a thread's state.
pub(crate) struct HeapCalls {
    /// The first allocation inside `assert_no_alloc`.
    culprit: Cell<Option<Box<Culprit>>>,
    /// Set by each allocation that takes the slow path.
    has_allocated: Cell<bool>,
}

impl HeapCalls {
    pub(crate) const fn new() -> Self {
        Self { culprit: Cell::new(None), has_allocated: Cell::new(false) }
    }
}

/// Runs `work`, and panics if it allocated or reallocated on the heap, on this thread.
///
/// The message has the size and the call stack of the first such allocation. With debug information,
/// that has files and lines.
///
/// A pool or arena counts only when it takes a block or overflows. This function also panics if
/// [`Tracked`](crate::Tracked) is not the global allocator, since the check could then never fail.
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

/// Starts a stretch in which allocating is forbidden. Returns the count of allocations in the enclosing one, if any.
fn begin(state: &ThreadState) -> Option<u32> {
    state.parts.credits.disable_fast_paths();
    state.forbidden.replace(Some(0))
}

/// Ends a stretch, and returns its count of allocations, which is also added to the enclosing stretch.
fn end(state: &ThreadState, outer: Option<u32>) -> u32 {
    let inner = state.forbidden.get().unwrap_or(0);
    state.forbidden.set(outer.map(|outer| outer.saturating_add(inner)));
    inner
}

/// Starts an `assert_no_alloc` for a caller that has no closure, such as C. Pass the result to `end_forbidding`.
#[cfg(feature = "__unsized")]
pub fn begin_forbidding() -> u64 {
    thread::with(begin).map_or(u64::MAX, u64::from)
}

/// Ends what `begin_forbidding` began, and describes what was allocated, if anything.
#[cfg(feature = "__unsized")]
pub fn end_forbidding(outer: u64) -> Option<String> {
    let (allocations, culprit) = thread::with(|state| {
        let inner = end(state, outer.try_into().ok());
        (inner > 0).then(|| (inner, state.parts.heap_calls.culprit.take()))
    })?;
    Some(uncharged(|| describe(allocations, culprit)))
}

/// Runs `work`, and counts its allocations. A fiber may change threads in `work`, so the thread's state is looked up
/// again afterwards.
fn count<R>(work: impl FnOnce() -> R) -> (R, u32, Option<Box<Culprit>>) {
    let outer = thread::with(|state| (begin(state), state.parts.heap_calls.culprit.take()));
    let restore = |(outer, culprit): &mut (Option<u32>, Option<Box<Culprit>>)| {
        drop(thread::with(|state| {
            end(state, *outer);
            state.parts.heap_calls.culprit.replace(culprit.take())
        }));
    };
    let _outer = Guard::new(outer, restore);
    let result = work();
    thread::with(|state| {
        (result, state.forbidden.get().unwrap_or(0), state.parts.heap_calls.culprit.take())
    })
}

/// Notes a call to the heap, in case this is inside `assert_no_alloc`.
#[inline]
pub(crate) fn count_heap_call(bytes: usize) {
    let is_first = thread::with(|state| {
        state.parts.heap_calls.has_allocated.set(true);
        let count = state.forbidden.get().filter(|_| state.scope.get() != NOBODY);
        count.inspect(|count| state.forbidden.set(Some(count.saturating_add(1)))) == Some(0)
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
        drop(thread::with(|state| state.parts.heap_calls.culprit.replace(Some(culprit))));
    }
}

/// Whether `Tracked` is the global allocator. A `Box` is allocated to find out, since a `Tracked` may also be in use as
/// a mere source.
pub fn is_tracked_global() -> bool {
    static IS_GLOBAL: AtomicBool = AtomicBool::new(false);
    let probe = |state: &ThreadState| {
        state.parts.credits.disable_fast_paths();
        state.parts.heap_calls.has_allocated.set(false);
        drop(black_box(Box::new(0u8)));
        state.parts.heap_calls.has_allocated.get()
    };
    if !IS_GLOBAL.load(Relaxed) {
        IS_GLOBAL.fetch_or(thread::with(|state| uncharged(|| probe(state))), Relaxed);
    }
    IS_GLOBAL.load(Relaxed)
}
