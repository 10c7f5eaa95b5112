//! What happens inside a pool's lock: one hot chunk in front of the classes, and the counts.
//!
//! ```text
//! live bytes = allocated bytes of the classes - hot chunk + fallback bytes
//! peak       = live bytes + hot chunk + slack
//! ```
//!
//! The hot chunk is the one freed last, and is probably still in the cache. It stays counted as
//! allocated and below the peak, so freeing into it and reusing it have no sum to keep.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::block::Group;
use super::class::Class;
use super::index::Index;
use super::lock_policy::{Inside, LockPolicy};
use super::table::ClassTable;
use crate::backing::{AllocatorState, Policy};
use crate::checks::{self, Blame, Fault};
use crate::classes::{CLASS_STEP, chunk_align};
use crate::stats::{ClassStats, OwnerKind, Stats};
use crate::sys::prefetch;
use crate::sys::sync::{Counter, Gauge};

/// In place of the hot chunk's size: every call takes the slow path, since the pool is an orphan or
/// its sizes are being recorded. No class has this size.
const DIVERTED: usize = 1;

/// The cells belong to whoever is holding the lock.
#[repr(C)]
pub(in crate::pool) struct State<G> {
    pub(in crate::pool) lock: G,
    pub(in crate::pool) policy: Policy,
    /// Made by `fixed`: its first block stays through a trim.
    pub(in crate::pool) is_fixed: bool,
    /// No handle is left, so the last free ends the pool.
    is_orphan: Cell<bool>,
    hot: Cell<(NonNull<u8>, NonNull<Group>)>,
    /// The size of the hot chunk's class, 0 if there is none, or `DIVERTED`.
    hot_size: Gauge,
    allocs: Counter,
    frees: Counter,
    slack: Cell<usize>,
    pub(in crate::pool) classes: ClassTable,
    peak: Gauge,
    /// Of the values in the fallback.
    pub(in crate::pool) fallback_bytes: Gauge,
    /// If there is one, it has every block.
    pub(in crate::pool) index: Cell<Option<Index>>,
}

// SAFETY: other threads call only what `AllocatorState` has. That touches counters, gauges, the sizes
// of the classes and `set_frozen`, while every cell needs an `Inside`.
unsafe impl<G> Sync for State<G> {}

impl<G: LockPolicy> AllocatorState for State<G> {
    const KIND: OwnerKind = OwnerKind::Pool;

    fn set_frozen(&self, is_frozen: bool) {
        self.lock.set_frozen(is_frozen);
    }

    fn counts(&self) -> Stats {
        // Frees first: every one that we see has its allocation counted already.
        let frees = self.frees.get();
        let mut stats = Stats { frees, allocs: self.allocs.get(), ..Stats::default() };
        stats.live_bytes = self.fallback_bytes.get();
        for class in self.class_stats() {
            stats.live_bytes += class.live * class.chunk_size;
            stats.overflows += class.overflows;
        }
        stats.peak_bytes = self.peak.get();
        stats.live_bytes = stats.live_bytes.min(stats.peak_bytes);
        stats
    }
}

impl<G> State<G> {
    pub(in crate::pool) fn new(
        lock: G,
        classes: ClassTable,
        policy: Policy,
        is_fixed: bool,
    ) -> Self {
        Self {
            lock,
            policy,
            is_fixed,
            is_orphan: Cell::new(false),
            hot_size: Gauge::default(),
            hot: Cell::new((NonNull::dangling(), NonNull::dangling())),
            allocs: Counter::default(),
            frees: Counter::default(),
            slack: Cell::new(0),
            classes,
            peak: Gauge::default(),
            fallback_bytes: Gauge::default(),
            index: Cell::new(None),
        }
    }

    /// Works from outside the lock.
    pub(in crate::pool) fn class_stats(&self) -> impl Iterator<Item = ClassStats> {
        self.classes.iter().map(|class| ClassStats {
            chunk_size: class.size(),
            live: self.live_in(class),
            peak: class.peak.get(),
            capacity: class.capacity.get(),
            overflows: class.overflows.get(),
        })
    }

    pub(in crate::pool) fn live_in(&self, class: &Class) -> usize {
        class.allocated.get().saturating_sub(usize::from(self.hot_size.get() == class.size()))
    }

    /// A chunk from the blocks that there are. The layout's size is not zero.
    #[inline(always)]
    pub(in crate::pool) fn alloc_from_blocks(
        &self,
        pool: &impl Blame,
        layout: Layout,
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> Option<(NonNull<u8>, NonNull<Group>)> {
        let allocated = self.alloc_unchecked(layout, is_slow_path, inside)?;
        // SAFETY: it has just been allocated from this group, for this size.
        unsafe {
            allocated.1.as_ref().class.as_ref().shape.on_alloc(allocated.0, layout.size(), pool)
        };
        Some(allocated)
    }

    #[inline(always)]
    fn alloc_unchecked(
        &self,
        layout: Layout,
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> Option<(NonNull<u8>, NonNull<Group>)> {
        let hot_size = self.hot_size.get();
        // No class can be a better fit than this, so there is nothing to look up.
        let is_exact = hot_size == layout.size().next_multiple_of(CLASS_STEP)
            && layout.align() <= chunk_align(hot_size);
        if !is_exact {
            let class =
                self.classes.find(layout).filter(|_| is_slow_path || hot_size != DIVERTED)?;
            if class.size() != hot_size {
                let chunk = class.alloc(inside)?;
                self.spend_slack(class.size(), inside);
                self.allocs.increment();
                return Some(chunk);
            }
        }
        self.hot_size.set(0);
        self.allocs.increment();
        Some(self.hot.get())
    }

    /// The common case of `alloc` for a layout that is not known when compiling. It calls nothing,
    /// so it declines where a new peak is due.
    #[inline(always)]
    pub(in crate::pool) fn alloc_from_first(
        &self,
        size: usize,
        align: usize,
        inside: Inside<'_>,
    ) -> Option<NonNull<u8>> {
        let (class, hot_size) = (self.classes.first(), self.hot_size.get());
        // Only a power of two that divides the class, up to 64, has no bit in common with both.
        if checks::ARE_ON
            || size.wrapping_sub(1) >= class.size()
            || align.wrapping_sub(1) & (align | class.size() | 64) != 0
        {
            return None;
        }
        let chunk = if hot_size == class.size() {
            self.hot_size.set(0);
            self.hot.get().0
        } else {
            let slack =
                self.slack.get().checked_sub(class.size()).filter(|_| hot_size != DIVERTED)?;
            let (chunk, _) = class.alloc(inside)?;
            self.slack.set(slack);
            chunk
        };
        self.allocs.increment();
        Some(chunk)
    }

    /// Returns false, having done nothing, if the pool is diverted and not `is_slow_path`.
    ///
    /// # Safety
    /// The pair came from `alloc`, and the chunk is not used again.
    #[inline(always)]
    pub(in crate::pool) unsafe fn free(
        &self,
        pool: &impl Blame,
        chunk: NonNull<u8>,
        group: NonNull<Group>,
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> bool {
        // SAFETY: passed on from the caller; a chunk in use keeps its group and class alive.
        unsafe {
            self.free_in(pool, chunk, (group, group.as_ref().class.as_ref()), is_slow_path, inside)
        }
    }

    /// # Safety
    /// As for `free`, and the class is the group's.
    #[inline(always)]
    pub(in crate::pool) unsafe fn free_in(
        &self,
        pool: &impl Blame,
        chunk: NonNull<u8>,
        (group, class): (NonNull<Group>, &Class),
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> bool {
        let size = class.size();
        if checks::ARE_ON && (is_slow_path || self.hot_size.get() != DIVERTED) {
            // SAFETY: the chunk is within this group, and is in use unless a check stops the process.
            unsafe {
                class.check_is_start(chunk, group.as_ref(), pool);
                class.check_in_use(chunk, group.as_ref(), pool);
                if self.hot_size.get() == size && self.hot.get().0 == chunk {
                    pool.stop(Fault::DoubleFree, chunk);
                }
                class.shape.on_free(chunk, pool);
            }
        }
        match self.hot_size.get() {
            0 => {
                // It is about to be written, and stores wait for the cache one after another.
                prefetch(chunk.as_ptr());
                self.hot.set((chunk, group));
                self.hot_size.set(size);
            }
            DIVERTED if !is_slow_path => return false,
            _ => {
                // SAFETY: passed on from the caller.
                unsafe { class.free(chunk, group, inside) };
                self.slack.set(self.slack.get() + size);
            }
        }
        self.frees.increment();
        true
    }

    #[inline(always)]
    fn spend_slack(&self, bytes: usize, inside: Inside<'_>) {
        match self.slack.get().checked_sub(bytes) {
            Some(slack) => self.slack.set(slack),
            None => self.reach_peak(bytes, inside),
        }
    }

    #[cold]
    #[inline(never)]
    fn reach_peak(&self, bytes: usize, inside: Inside<'_>) {
        self.flush_hot(inside);
        self.peak.add(bytes.saturating_sub(self.slack.get()));
        self.slack.set(self.slack.get().saturating_sub(bytes));
    }

    /// Hands the hot chunk back to its class.
    pub(in crate::pool) fn flush_hot(&self, inside: Inside<'_>) {
        let (size, (chunk, group)) = (self.hot_size.get(), self.hot.get());
        if size != 0 && size != DIVERTED {
            self.hot_size.set(0);
            // SAFETY: the hot chunk is allocated from its group's class, and nobody uses it.
            unsafe { group.as_ref().class.as_ref().free(chunk, group, inside) };
            self.slack.set(self.slack.get() + size);
        }
    }

    /// # Safety
    /// No chunk is used again.
    pub(in crate::pool) unsafe fn free_all(&self, pool: &impl Blame, inside: Inside<'_>) {
        self.flush_hot(inside);
        for class in self.classes.iter() {
            if checks::ARE_ON {
                // SAFETY: we hold the lock, and the caller has given up every chunk.
                unsafe { class.each_allocated(&mut |chunk| class.shape.on_free(chunk, pool)) };
            }
            // SAFETY: passed on from the caller.
            let allocated = unsafe { class.free_all(inside) };
            self.slack.set(self.slack.get() + allocated * class.size());
            self.frees.advance_to(self.frees.get() + allocated as u64);
        }
    }

    /// The group and class of the chunk that `address` is in, if the pool has an index.
    #[inline(always)]
    pub(in crate::pool) fn find(
        &self,
        address: NonNull<u8>,
        _inside: Inside<'_>,
    ) -> Option<(NonNull<Group>, &Class)> {
        // SAFETY: the class is borrowed from this pool, and the group is only a pointer.
        unsafe { self.index.get()?.find(address) }
    }

    /// Lists the blocks anew. The index has room for them.
    pub(in crate::pool) fn fill_index(&self, inside: Inside<'_>) {
        if let Some(index) = self.index.get() {
            index.clear();
            self.classes
                .iter()
                .for_each(|class| class.each_block(|block| index.insert(block, class), inside));
        }
    }

    pub(in crate::pool) fn count_fallback_alloc(&self, bytes: usize, inside: Inside<'_>) {
        self.spend_slack(bytes, inside);
        self.fallback_bytes.add(bytes);
        self.allocs.increment();
    }

    pub(in crate::pool) fn count_fallback_free(&self, bytes: usize, _inside: Inside<'_>) {
        self.slack.set(self.slack.get() + bytes);
        self.fallback_bytes.sub(bytes);
        self.frees.increment();
    }

    pub(in crate::pool) fn orphan(&self, inside: Inside<'_>) {
        self.is_orphan.set(true);
        self.divert(inside);
    }

    pub(in crate::pool) fn divert(&self, inside: Inside<'_>) {
        self.flush_hot(inside);
        self.hot_size.set(DIVERTED);
    }

    /// No handle and no value is left.
    pub(in crate::pool) fn is_dead(&self, _inside: Inside<'_>) -> bool {
        self.is_orphan.get() && self.allocs.get() == self.frees.get()
    }
}
