//! The global allocator. `docs/global.md` says how it works.

mod bitmap;
mod cache;
#[cfg(feature = "checks")]
mod census;
#[cfg(feature = "checks")]
pub(crate) mod checked;
#[cfg(feature = "__unsized")]
pub(crate) mod extents;
mod heap;
mod lists;
#[cfg(feature = "__unsized")]
pub(crate) mod malloc;
mod pages;
mod process;
mod region;
mod release;
mod route;
mod shard;
mod spans;
pub(crate) mod tags;
// They look at bare blocks, on heaps of their own.
#[cfg(all(test, not(feature = "checks")))]
mod tests;
mod tiers;
mod totals;
mod warmth;

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::Relaxed;
use std::alloc::System;

use crate::error::{Cause, Error, Result};
use crate::stats::Stats;
pub(crate) use process::guard_forks;
use process::{HEAP, with_cache, with_open_cache};
use route::{CHUNK_UNIT, Class, Route};
use tiers::Tiers;

/// A global allocator for every `Box`, `Vec` and `String` of a program.
///
/// ```
/// #[global_allocator]
/// static HEAP: spawnpool::Global = spawnpool::Global::new();
///
/// fn main() {
///     let before = HEAP.stats().live_bytes;
///     let path = std::hint::black_box(vec![0u8; 100]);
///     assert_eq!(HEAP.stats().live_bytes - before, 112);
/// }
/// ```
///
/// Sizes up to 4 MiB (512 KiB on wasm) with alignments up to 64 KiB come from its own pages. The
/// rest go to the fallback, `F`.
///
/// A process has one set of pages: every `Global` shares it, and so do their
/// [`stats`](Self::stats), [`reserve`](Self::reserve) and [`trim`](Self::trim).
pub struct Global<F = System> {
    fallback: F,
}

impl Global {
    /// Large values go to the system allocator.
    pub const fn new() -> Self {
        Self::with_fallback(System)
    }
}

impl Default for Global {
    fn default() -> Self {
        Self::new()
    }
}

impl<F> Global<F> {
    /// Large values go to `fallback`. If that is a `Global` too, the stats count them twice.
    pub const fn with_fallback(fallback: F) -> Self {
        Self { fallback }
    }

    /// Maps and touches `bytes` of free memory now, and keeps it until a [`trim`](Self::trim).
    ///
    /// A loop that stays within it, with sizes up to 4 MiB, then makes no system call and takes no
    /// page fault on the heap. Allow a quarter more than its peak, for holes and thread caches.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.reserve_with(bytes, false)
    }

    pub(crate) fn reserve_with(&self, bytes: usize, has_tags: bool) -> Result<()> {
        match with_open_cache(|cache| HEAP.reserve(cache.home(), bytes, has_tags)) {
            true => Ok(()),
            false => Err(Error::without_budget(Cause::OutOfMemory { asked: bytes })),
        }
    }

    /// Returns every free page to the OS now, and ends a [`reserve`](Self::reserve).
    ///
    /// It empties the calling thread's cache first. Other threads empty theirs as they go on allocating.
    pub fn trim(&self) {
        #[cfg(feature = "checks")]
        empty_quarantine();
        with_open_cache(|cache| HEAP.trim(cache));
    }

    /// Whether memory mapped from now on may use transparent huge pages, on Linux.
    ///
    /// By default it does once the heap has passed 12 MiB. That is faster, and can cost 2 MiB for
    /// each thread that is growing the heap.
    pub fn set_huge_pages(&self, allowed: bool) {
        HEAP.refuses_huge_pages.store(!allowed, Relaxed);
    }

    /// The counts and bytes of the whole heap. It takes no lock, unless checks are on.
    ///
    /// - `allocs`, `frees` and `live_bytes` are exact for the calling thread and for threads that
    ///   have ended. Each other thread may be behind by 64 KiB, plus up to 32 KiB for each size that
    ///   it uses. A `realloc` that moves within our pages counts as an allocation and a free.
    /// - `peak_bytes` is the highest of such readings, taken whenever a thread catches up.
    /// - `reserved_bytes` is what is in use or kept for reuse, the fallback's share included. It
    ///   leaves out the bookkeeping, about 1%.
    /// - `refused` counts null results.
    pub fn stats(&self) -> Stats {
        #[cfg(feature = "checks")]
        empty_quarantine();
        with_cache(|cache| cache.publish_all(&HEAP));
        HEAP.stats()
    }
}

impl<F: GlobalAlloc> Global<F> {
    #[inline(always)]
    fn with_tiers<R>(&self, work: impl FnOnce(Tiers<'_>) -> R) -> R {
        with_open_cache(|cache| work(Tiers { heap: &HEAP, cache, fallback: &self.fallback }))
    }

    /// The part of `realloc` that needs no new block of ours.
    ///
    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    pub(crate) unsafe fn resize(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: passed on from the caller.
        self.with_tiers(|tiers| unsafe { tiers.resize(memory, old, new) })
    }

    // The slow paths are `extern "C"` so that callers know that they cannot unwind, and need no frame.

    /// # Safety
    /// As for `GlobalAlloc::alloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn alloc_slow(
        size: usize,
        align: usize,
        this: &Self,
        zeroed: bool,
    ) -> *mut u8 {
        // SAFETY: passed on from the caller.
        let memory = this.with_tiers(|tiers| unsafe {
            tiers.alloc(Layout::from_size_align_unchecked(size, align), zeroed)
        });
        memory.map_or(null_mut(), NonNull::as_ptr)
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_slow(memory: NonNull<u8>, size: usize, align: usize, this: &Self) {
        // SAFETY: passed on from the caller.
        this.with_tiers(|tiers| unsafe {
            tiers.free(memory, Layout::from_size_align_unchecked(size, align))
        });
    }

    /// Copies `bytes` and frees `old`.
    ///
    /// # Safety
    /// `old` is a small chunk of this size that is not used again, and both have that many bytes.
    #[inline(never)]
    unsafe extern "C" fn finish_move(
        old: NonNull<u8>,
        size: usize,
        new: NonNull<u8>,
        bytes: usize,
        this: &Self,
    ) -> *mut u8 {
        // SAFETY: passed on from the caller; every small alignment leads to the same class.
        unsafe {
            new.copy_from_nonoverlapping(old, bytes);
            this.dealloc(old.as_ptr(), Layout::from_size_align_unchecked(size, 1));
        }
        new.as_ptr()
    }

    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn realloc_slow(
        memory: NonNull<u8>,
        size: usize,
        align: usize,
        new_size: usize,
        this: &Self,
    ) -> *mut u8 {
        // SAFETY: passed on from the caller.
        let moved = this.with_tiers(|tiers| unsafe {
            let [old, new] =
                [size, new_size].map(|size| Layout::from_size_align_unchecked(size, align));
            tiers.realloc(memory, old, new)
        });
        moved.map_or(null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: each tier hands out memory of at least the layout's size and alignment that nobody else
// has, a layout always leads to the same tier, and nothing here unwinds.
unsafe impl<F: GlobalAlloc> GlobalAlloc for Global<F> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        if let Some(chunk) = pop(layout) {
            return chunk.as_ptr();
        }
        // SAFETY: passed on from the caller.
        unsafe { Self::alloc_slow(size, align, self, false) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        let (size, align) = (layout.size(), layout.align());
        // SAFETY: passed on from the caller; a small layout was served from its class.
        unsafe {
            let memory = NonNull::new_unchecked(memory);
            if !push(memory, layout) {
                Self::free_slow(memory, size, align, self);
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        // SAFETY: passed on from the caller; a chunk is at least the layout's size.
        unsafe {
            let Some(chunk) = pop(layout) else {
                return Self::alloc_slow(size, align, self, true);
            };
            chunk.write_bytes(0, size);
            chunk.as_ptr()
        }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        // SAFETY: passed on from the caller; both chunks hold the smaller size, rounded up to 16.
        unsafe {
            let old = NonNull::new_unchecked(memory);
            let (Some(from), Some(to)) = (Class::small(size, align), Class::small(new_size, align))
            else {
                return Self::realloc_slow(old, size, align, new_size, self);
            };
            if from == to {
                return memory;
            }
            let Some(new) = with_cache(|cache| cache.pop(to)) else {
                return Self::realloc_slow(old, size, align, new_size, self);
            };
            // Short copies are two moves that may overlap, which is cheaper than a call.
            let bytes = (size.min(new_size) + 15) & !15;
            match bytes {
                ..=32 => copy_ends::<16>(old, new, bytes),
                33..=64 => copy_ends::<32>(old, new, bytes),
                65..=128 => copy_ends::<64>(old, new, bytes),
                _ => return Self::finish_move(old, size, new, bytes, self),
            }
            match with_cache(|cache| cache.push(from, old)) {
                true => new.as_ptr(),
                false => Self::finish_move(old, size, new, 0, self),
            }
        }
    }
}

/// # Safety
/// As for `copy_nonoverlapping`, and `bytes` is from `N` to twice that.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(from: NonNull<u8>, to: NonNull<u8>, bytes: usize) {
    for at in [0, bytes - N] {
        // SAFETY: passed on from the caller; each move is within `bytes`.
        unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), N) };
    }
}

/// Frees what the checks have kept aside, so that the counts are as without them.
#[cfg(feature = "checks")]
fn empty_quarantine() {
    Global::new().with_tiers(|tiers| tiers.empty_quarantine());
}

/// The fast path of an allocation.
#[inline(always)]
pub(crate) fn pop(layout: Layout) -> Option<NonNull<u8>> {
    Class::small(layout.size(), layout.align())
        .and_then(|class| with_cache(|cache| cache.pop(class)))
}

/// The fast path of a free. Returns false, having done nothing, if the slow one is needed.
///
/// # Safety
/// As for `GlobalAlloc::dealloc`.
#[inline(always)]
pub(crate) unsafe fn push(memory: NonNull<u8>, layout: Layout) -> bool {
    // SAFETY: passed on from the caller; a small layout was served from its class.
    let push = |class| with_cache(|cache| unsafe { cache.push(class, memory) });
    Class::small(layout.size(), layout.align()).is_some_and(push)
}

/// The size of a layout's chunk, if it has the fast path.
#[inline(always)]
pub(crate) fn small_bytes(layout: Layout) -> Option<usize> {
    Class::small(layout.size(), layout.align()).map(|class| (class.index() + 1) * CHUNK_UNIT)
}

/// The size of a layout's block, unless it goes to the fallback.
pub(crate) fn block_bytes(layout: Layout) -> Option<usize> {
    #[cfg(feature = "checks")]
    Route::of(crate::checks::guarded::whole(layout)?).bytes()?;
    Route::of(layout).bytes()
}

impl<F> fmt::Debug for Global<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stats, locks) = (self.stats(), HEAP.lock_acquisitions());
        f.debug_struct("Global").field("stats", &stats).field("lock_acquisitions", &locks).finish()
    }
}
