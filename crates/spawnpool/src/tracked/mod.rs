//! `Global`, plus an owner for each allocation.

mod forbid;
mod label;
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub(crate) mod observer;
pub(crate) mod sizes;
mod thread;
#[cfg(feature = "__unsized")]
pub(crate) mod without_sizes;

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::Relaxed;
use std::alloc::System;

use crate::budget::demand::IS_WATCHING;
#[cfg(feature = "sites")]
use crate::budget::sites;
use crate::budget::{self, BUILT_IN, NOBODY, count_forbidden, publish, with_current};
use crate::error::Result;
use crate::global::tags::{self, SHORT};
use crate::global::{self, Global, small_bytes};
use crate::stats::Stats;
pub use forbid::{assert_no_alloc, is_tracked_global};
use label::{Label, Place};

/// [`Global`], knowing each allocation's budget. See [`Budget::scope`](crate::Budget::scope).
///
/// ```
/// #[global_allocator]
/// static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();
///
/// fn main() {
///     let audio = spawnpool::Budget::new("audio");
///     let samples = audio.scope(|| std::hint::black_box(vec![0i16; 512]));
///     assert_eq!(audio.stats().live_bytes, 1024);
///     drop(samples);
///     assert_eq!(audio.stats().live_bytes, 0);
/// }
/// ```
///
/// What is allocated outside every scope goes to the budget `default`. It never refuses on account
/// of a limit, since that would abort the game: see [`is_over_limit`](crate::Budget::is_over_limit).
/// A page whose blocks have several owners takes an eighth more memory, in a table beside it.
pub struct Tracked<F = System>(Global<F>);

impl Tracked {
    /// Large values go to the system allocator.
    pub const fn new() -> Self {
        Self(Global::new())
    }
}

impl Default for Tracked {
    fn default() -> Self {
        Self::new()
    }
}

impl<F> Tracked<F> {
    /// Large values go to `fallback`.
    pub const fn with_fallback(fallback: F) -> Self {
        Self(Global::with_fallback(fallback))
    }

    /// As [`Global::reserve`], with the table of owners included.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.0.reserve_with(bytes, true)
    }

    /// As [`Global::trim`].
    pub fn trim(&self) {
        self.0.trim();
    }

    /// As [`Global::set_huge_pages`].
    pub fn set_huge_pages(&self, allowed: bool) {
        self.0.set_huge_pages(allowed);
    }

    /// As [`Global::stats`].
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

/// Labels a block, and charges its owner. Returns false, having counted nothing, if there is no
/// memory for that.
///
/// # Safety
/// `memory` is fresh from `Global` with the place's layout.
unsafe fn charge(memory: NonNull<u8>, asked: Layout, place: Place, owner: u32) -> bool {
    // SAFETY: passed on from the caller.
    let is_labelled = unsafe { place.write(memory, Label { owner, is_sampled: false }) };
    let count = |entry: &budget::Entry| {
        entry.allocs.increment();
        if entry.take(place.bytes) {
            publish(owner, entry);
        }
    };
    if !is_labelled || thread::with_entry(owner, count).is_none() {
        return false;
    }
    #[cfg(feature = "checks")]
    // SAFETY: passed on from the caller.
    unsafe {
        global::checked::set_owner(memory, owner)
    };
    if owner != NOBODY && IS_WATCHING.load(Relaxed) {
        thread::count_size(asked, 1);
        #[cfg(feature = "sites")]
        if sites::consider(memory.addr().get(), place.bytes, &|| budget::owner_path(owner)) {
            // SAFETY: passed on from the caller.
            unsafe { place.write(memory, Label { owner, is_sampled: true }) };
        }
    }
    true
}

/// Ends the watch on a block that is about to move or go.
#[cfg_attr(not(feature = "sites"), expect(unused_variables))]
fn unwatch(memory: NonNull<u8>, asked: Layout, label: Label) {
    #[cfg(feature = "sites")]
    if label.is_sampled {
        sites::forget(memory.addr().get());
    }
    if label.owner != NOBODY && IS_WATCHING.load(Relaxed) {
        thread::count_size(asked, -1);
    }
}

/// If there is no memory for an entry, the bytes stay charged.
fn credit(owner: u32, bytes: usize) {
    thread::with_entry(owner, |entry| {
        // First, since the budget may end with this free.
        if entry.give_back(bytes) {
            publish(owner, entry);
        }
        entry.frees.increment();
    });
}

impl<F: GlobalAlloc> Tracked<F> {
    // The slow paths are `extern "C"` so that callers know that they cannot unwind, and need no frame.

    /// # Safety
    /// The size is not zero. `memory`, if any, is fresh from `Global` with this layout.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn alloc_slow(
        size: usize,
        align: usize,
        this: &Self,
        memory: Option<NonNull<u8>>,
        zeroed: bool,
    ) -> *mut u8 {
        // SAFETY: they are the parts of a layout.
        let layout = unsafe { Layout::from_size_align_unchecked(size, align) };
        let Some(place) = Place::of(layout) else { return null_mut() };
        budget::start_recorder_once();
        count_forbidden();
        let owner = with_current(|current| current.owner.get());
        // SAFETY: passed on from the caller; a block that could not be charged goes back unused.
        unsafe {
            let take = || {
                NonNull::new(if zeroed {
                    this.0.alloc_zeroed(place.layout)
                } else {
                    this.0.alloc(place.layout)
                })
            };
            let Some(memory) = memory.or_else(take) else { return null_mut() };
            if !charge(memory, layout, place, owner) {
                this.0.dealloc(memory.as_ptr(), place.layout);
                return null_mut();
            }
            memory.as_ptr()
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_slow(memory: NonNull<u8>, size: usize, align: usize, this: &Self) {
        // SAFETY: the block was allocated, so its layout has a place and it has a label.
        unsafe {
            let layout = Layout::from_size_align_unchecked(size, align);
            let place = Place::of(layout).unwrap_unchecked();
            let label = place.read(memory);
            unwatch(memory, layout, label);
            credit(label.owner, place.bytes);
            this.0.dealloc(memory.as_ptr(), place.layout);
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    #[inline(never)]
    unsafe fn realloc_slow(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        let (from, to) = (Place::of(old)?, Place::of(new)?);
        count_forbidden();
        // SAFETY: passed on from the caller. The owner is charged for the new block before it is
        // credited for the old, so it cannot end in between.
        unsafe {
            let label = from.read(memory);
            let current = with_current(|current| current.owner.get());
            let is_adopted =
                label.owner == BUILT_IN && current != NOBODY && new.size() > old.size();
            let owner = if is_adopted { current } else { label.owner };
            if !label.is_sampled
                && owner == label.owner
                && thread::with_entry(label.owner, |_| ()).is_some()
                && let Some(moved) = self.0.resize(memory, from.layout, to.layout)
            {
                // Its label needs no memory: it is the one that was there, or a trailer.
                unwatch(moved, old, label);
                thread::with_entry(label.owner, |entry| entry.give_back(from.bytes));
                charge(moved, new, to, label.owner);
                credit(label.owner, 0);
                return Some(moved);
            }
            let moved = NonNull::new(self.0.alloc(to.layout))?;
            if !charge(moved, new, to, owner) {
                self.0.dealloc(moved.as_ptr(), to.layout);
                return None;
            }
            moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
            self.dealloc(memory.as_ptr(), old);
            Some(moved)
        }
    }
}

// SAFETY: every block comes from `Global` with a layout that holds the one asked for, and goes back
// with the same. Labels are outside the user's bytes.
unsafe impl<F: GlobalAlloc> GlobalAlloc for Tracked<F> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (owner, entry) = with_current(|current| (current.owner.get(), current.entry.get()));
        // SAFETY: passed on from the caller; a chunk that is popped is ours.
        unsafe {
            let slow =
                |memory| Self::alloc_slow(layout.size(), layout.align(), self, memory, false);
            if let (Some(bytes), Some(entry)) = (small_bytes(layout), entry)
                && owner < u32::from(SHORT)
                && !IS_WATCHING.load(Relaxed)
                && !entry.is_due_after(bytes.cast_signed())
                && let Some(memory) = global::pop(layout)
            {
                if !tags::set_quickly(memory, owner as u16) {
                    return slow(Some(memory));
                }
                entry.allocs.increment();
                entry.add_taken(bytes);
                return memory.as_ptr();
            }
            slow(None)
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller; a small block has been labelled, so it has tags.
        unsafe {
            let memory = NonNull::new_unchecked(memory);
            if let Some(bytes) = small_bytes(layout)
                && let owner @ ..SHORT = tags::get(memory)
                && !IS_WATCHING.load(Relaxed)
                && let Some(entry) = with_current(|current| current.entry_of(owner.into()))
                && !entry.is_due_after(-bytes.cast_signed())
                && global::push(memory, layout)
            {
                entry.add_returned(bytes);
                return entry.frees.increment();
            }
            Self::free_slow(memory, layout.size(), layout.align(), self);
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on from the caller; the block is at least the layout's size.
        unsafe {
            match small_bytes(layout) {
                Some(_) => NonNull::new(self.alloc(layout))
                    .inspect(|memory| memory.write_bytes(0, layout.size()))
                    .map_or(null_mut(), NonNull::as_ptr),
                None => Self::alloc_slow(layout.size(), layout.align(), self, None, true),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: passed on from the caller; a small block has tags, and the new one is apart from it.
        unsafe {
            let (block, new) = (
                NonNull::new_unchecked(memory),
                Layout::from_size_align_unchecked(new_size, layout.align()),
            );
            // A small block of the current owner can go by the fast paths.
            if small_bytes(layout).and(small_bytes(new)).is_some()
                && let owner @ ..SHORT = tags::get(block)
                && u32::from(owner) == with_current(|current| current.owner.get())
            {
                let is_plain = with_current(|current| current.entry.get().is_some())
                    && !IS_WATCHING.load(Relaxed);
                if is_plain && small_bytes(layout) == small_bytes(new) {
                    return memory;
                }
                let moved = self.alloc(new);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(memory, layout.size().min(new_size));
                    self.dealloc(memory, layout);
                }
                return moved;
            }
            self.realloc_slow(block, layout, new).map_or(null_mut(), NonNull::as_ptr)
        }
    }
}

impl<F> fmt::Debug for Tracked<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracked").field(&self.0).finish()
    }
}
