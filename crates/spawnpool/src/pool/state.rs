//! What happens inside a pool's gate: one hot chunk in front of the classes, and the counts.
//!
//! ```text
//! live bytes = taken bytes of the classes - hot chunk + loose bytes
//! peak       = live bytes + hot chunk + slack
//! ```
//!
//! The hot chunk is the one freed last, and is probably still in the cache. It stays counted as
//! taken and below the peak, so freeing into it and reusing it have no sum to keep.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::block::Group;
use super::class::Class;
use super::gate::{Gate, Inside};
use super::index::Index;
use super::table::ClassTable;
use crate::budget::Meter;
use crate::classes::{CLASS_STEP, chunk_align};
use crate::config::Policy;
use crate::os;
use crate::stats::{ClassStats, OwnerKind, Stats};
use crate::sync::{Counter, Gauge, Held, Lock};

/// In place of the hot chunk's size: every call takes the slow path, since the pool is an orphan or
/// its sizes are being recorded. No class has this size.
const DIVERTED: usize = 1;

/// The cells belong to whoever is inside the gate.
#[repr(C)]
pub(super) struct State<G> {
    pub(super) gate: G,
    pub(super) policy: Policy,
    /// Made by `fixed`: its first block stays through a trim.
    pub(super) is_fixed: bool,
    /// No handle is left, so the last free ends the pool.
    is_orphan: Cell<bool>,
    hot: Cell<(NonNull<u8>, NonNull<Group>)>,
    /// The size of the hot chunk's class, 0 if there is none, or `DIVERTED`.
    hot_size: Gauge,
    allocs: Counter,
    frees: Counter,
    slack: Cell<usize>,
    pub(super) classes: ClassTable,
    peak: Gauge,
    /// Of the values in the fallback.
    pub(super) loose_bytes: Gauge,
    /// If there is one, it has every block.
    pub(super) index: Cell<Option<Index>>,
}

// SAFETY: `read` touches only counters, gauges and the sizes of the classes, and the gate's two
// calls are for any thread.
unsafe impl<G: Gate> Meter for State<G> {
    const KIND: OwnerKind = OwnerKind::Pool;

    fn freeze(&self) -> Option<Held<'_>> {
        self.gate.freeze()
    }

    fn lock(&self) -> Option<&Lock> {
        self.gate.lock()
    }

    fn read(&self) -> Stats {
        // Frees first: every one that we see has its allocation counted already.
        let frees = self.frees.get();
        let mut stats = Stats { frees, allocs: self.allocs.get(), ..Stats::default() };
        stats.live_bytes = self.loose_bytes.get();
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
    pub(super) fn new(gate: G, classes: ClassTable, policy: Policy, is_fixed: bool) -> Self {
        Self {
            gate,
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
            loose_bytes: Gauge::default(),
            index: Cell::new(None),
        }
    }

    /// Works from outside the gate.
    pub(super) fn class_stats(&self) -> impl Iterator<Item = ClassStats> {
        self.classes.iter().map(|class| ClassStats {
            chunk_size: class.size(),
            live: self.live_in(class),
            peak: class.peak.get(),
            capacity: class.capacity.get(),
            overflows: class.overflows.get(),
        })
    }

    pub(super) fn live_in(&self, class: &Class) -> usize {
        class.taken.get().saturating_sub(usize::from(self.hot_size.get() == class.size()))
    }

    /// A chunk from the blocks that there are. The layout's size is not zero.
    #[inline(always)]
    pub(super) fn take(
        &self,
        layout: Layout,
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> Option<(NonNull<u8>, NonNull<Group>)> {
        let taken = self.take_unchecked(layout, is_slow_path, inside)?;
        #[cfg(feature = "checks")]
        // SAFETY: it has just been taken from this group.
        unsafe {
            taken.1.as_ref().class.as_ref().check_taken(taken.0, layout.size())
        };
        Some(taken)
    }

    #[inline(always)]
    fn take_unchecked(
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
                let chunk = class.take(inside)?;
                self.spend_slack(class.size(), inside);
                self.allocs.increment();
                return Some(chunk);
            }
        }
        self.hot_size.set(0);
        self.allocs.increment();
        Some(self.hot.get())
    }

    /// The common case of `take` for a layout that is not known when compiling. It calls nothing,
    /// so it declines where a new peak is due.
    #[inline(always)]
    pub(super) fn take_from_first(
        &self,
        size: usize,
        align: usize,
        inside: Inside<'_>,
    ) -> Option<NonNull<u8>> {
        let (class, hot_size) = (self.classes.first(), self.hot_size.get());
        // Only a power of two that divides the class, up to 64, has no bit in common with both.
        if crate::checks::ARE_ON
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
            let (chunk, _) = class.take(inside)?;
            self.slack.set(slack);
            chunk
        };
        self.allocs.increment();
        Some(chunk)
    }

    /// Returns false, having done nothing, if the pool is diverted and not `is_slow_path`.
    ///
    /// # Safety
    /// The pair came from `take`, and the chunk is not used again.
    #[inline(always)]
    pub(super) unsafe fn put(
        &self,
        chunk: NonNull<u8>,
        group: NonNull<Group>,
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> bool {
        // SAFETY: passed on from the caller; a chunk in use keeps its group and class alive.
        unsafe { self.put_in(chunk, (group, group.as_ref().class.as_ref()), is_slow_path, inside) }
    }

    /// # Safety
    /// As for `put`, and the class is the group's.
    #[inline(always)]
    pub(super) unsafe fn put_in(
        &self,
        chunk: NonNull<u8>,
        (group, class): (NonNull<Group>, &Class),
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> bool {
        let size = class.size();
        #[cfg(feature = "checks")]
        if is_slow_path || self.hot_size.get() != DIVERTED {
            let is_hot = self.hot_size.get() == size && self.hot.get().0 == chunk;
            // SAFETY: passed on from the caller.
            unsafe { class.check_freed(chunk, group.as_ref(), is_hot) };
        }
        match self.hot_size.get() {
            0 => {
                // It is about to be written, and stores wait for the cache one after another.
                os::prefetch(chunk.as_ptr());
                self.hot.set((chunk, group));
                self.hot_size.set(size);
            }
            DIVERTED if !is_slow_path => return false,
            _ => {
                // SAFETY: passed on from the caller.
                unsafe { class.put(chunk, group, inside) };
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
        self.cool(inside);
        self.peak.add(bytes.saturating_sub(self.slack.get()));
        self.slack.set(self.slack.get().saturating_sub(bytes));
    }

    /// Hands the hot chunk back to its class.
    pub(super) fn cool(&self, inside: Inside<'_>) {
        let (size, (chunk, group)) = (self.hot_size.get(), self.hot.get());
        if size != 0 && size != DIVERTED {
            self.hot_size.set(0);
            // SAFETY: the hot chunk is taken from its group's class, and nobody uses it.
            unsafe { group.as_ref().class.as_ref().put(chunk, group, inside) };
            self.slack.set(self.slack.get() + size);
        }
    }

    /// # Safety
    /// No chunk is used again.
    pub(super) unsafe fn put_all(&self, inside: Inside<'_>) {
        self.cool(inside);
        for class in self.classes.iter() {
            #[cfg(feature = "checks")]
            // SAFETY: passed on from the caller, and we are inside the gate.
            unsafe {
                class.each_taken(&mut |chunk| class.close(chunk))
            };
            // SAFETY: passed on from the caller.
            let taken = unsafe { class.put_all(inside) };
            self.slack.set(self.slack.get() + taken * class.size());
            self.frees.advance_to(self.frees.get() + taken as u64);
        }
    }

    /// Lists the blocks anew. The index has room for them.
    pub(super) fn fill_index(&self, inside: Inside<'_>) {
        if let Some(index) = self.index.get() {
            index.clear();
            self.classes
                .iter()
                .for_each(|class| class.each_block(|block| index.insert(block, class), inside));
        }
    }

    pub(super) fn count_loose_alloc(&self, bytes: usize, inside: Inside<'_>) {
        self.spend_slack(bytes, inside);
        self.loose_bytes.add(bytes);
        self.allocs.increment();
    }

    pub(super) fn count_loose_free(&self, bytes: usize, _inside: Inside<'_>) {
        self.slack.set(self.slack.get() + bytes);
        self.loose_bytes.sub(bytes);
        self.frees.increment();
    }

    pub(super) fn orphan(&self, inside: Inside<'_>) {
        self.is_orphan.set(true);
        self.divert(inside);
    }

    pub(super) fn divert(&self, inside: Inside<'_>) {
        self.cool(inside);
        self.hot_size.set(DIVERTED);
    }

    /// No handle and no value is left.
    pub(super) fn is_dead(&self, _inside: Inside<'_>) -> bool {
        self.is_orphan.get() && self.allocs.get() == self.frees.get()
    }
}
