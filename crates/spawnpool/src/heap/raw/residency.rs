//! How much stays resident: `reserve`, `trim`, and the gradual purge of idle memory.
//!
//! Memory is *dirty* if it is free but still resident, and to *purge* it is to give it back to the OS. Time is cut into
//! *windows* of a second, and memory is *idle* if it was free for a whole one. Half of the dirty memory may go back in
//! each window, in steps, and only what is idle does. So a loop that reuses its memory more often than that never
//! faults it in again. A cached chunk keeps its page resident, so the caches of sleeping threads are emptied too.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::cache::{Cache, SlowPath};
use super::heap::Heap;
use super::region::{Page, View};
use super::shard::SHARDS;
use super::spans::PAGE;
use super::tags::{Part, Tags};
use crate::heap::quota::{Age, Quota};
use crate::heap::route::PAGE_BYTES;
use crate::sys::sync::{Chained, Gauge, Mutex};
use crate::sys::{os, relax};

pub(super) const WINDOW_MS: usize = 1000;
const STEP_MS: usize = 10;
/// The least that goes back in a window, so that halving comes to an end.
const LEAST_IN_A_WINDOW: usize = 8 << 20;
/// Dirty memory up to this much is not worth a system call.
const NEGLIGIBLE: usize = 1 << 20;
const WORTH_MAKING_WAY: usize = 128 * 1024;
/// Freed large blocks may pile up to twice this, or twice the most that were in use.
const PILE_BYTES: usize = 64 << 20;
/// How many deferred frees one call carries out. This many take some tens of microseconds.
const DEFERRED_AT_ONCE: usize = 256;

#[repr(align(128))]
pub(super) struct Residency {
    /// Bytes of our regions that are in use or dirty.
    resident: AtomicUsize,
    /// Bytes of the blocks in use outside the regions.
    outside_bytes: AtomicUsize,
    outside_count: AtomicUsize,
    outside_peak: AtomicUsize,
    /// The bytes of the regions that `reserve` asked us to keep resident.
    floor: AtomicUsize,
    /// How large the heap may grow before `make_way_for` purges dirty memory to make up for a new block.
    ceiling: AtomicUsize,
    /// The bytes that `make_way_for` has purged, and that have not been needed again.
    made_way: AtomicUsize,
    /// Only the thread that holds `schedule` writes this field and the next two.
    window: Gauge,
    last_step: Gauge,
    has_work: AtomicBool,
    /// Held by the one thread that is doing the heap's chores.
    pub(super) schedule: Mutex<Schedule>,
}

pub(super) struct Schedule {
    window_start: usize,
    bytes_each_ms: usize,
    /// The shard, the mailbox and the cache at which the last step stopped.
    last_shard: usize,
    last_mailbox: usize,
    pub(super) last_cache: Option<&'static Cache>,
}

impl Residency {
    pub(super) const fn new() -> Self {
        let schedule = Schedule {
            window_start: 0,
            bytes_each_ms: 0,
            last_shard: 0,
            last_mailbox: 0,
            last_cache: None,
        };
        Self {
            resident: AtomicUsize::new(0),
            outside_bytes: AtomicUsize::new(0),
            outside_count: AtomicUsize::new(0),
            outside_peak: AtomicUsize::new(0),
            floor: AtomicUsize::new(0),
            ceiling: AtomicUsize::new(0),
            made_way: AtomicUsize::new(0),
            window: Gauge::new(0),
            last_step: Gauge::new(0),
            has_work: AtomicBool::new(false),
            schedule: Mutex::new(schedule),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.resident.load(Relaxed)
    }

    pub(super) fn outside_bytes(&self) -> usize {
        self.outside_bytes.load(Relaxed)
    }

    #[cfg(feature = "__unsized")]
    pub(super) fn outside_count(&self) -> usize {
        self.outside_count.load(Relaxed)
    }

    pub(super) fn window(&self) -> usize {
        self.window.get()
    }

    /// Whether the last step left something to return.
    pub(super) fn has_work(&self) -> bool {
        self.has_work.load(Relaxed)
    }

    pub(super) fn is_reserved(&self) -> bool {
        self.floor.load(Relaxed) > 0
    }

    /// Keeps purges from making the regions' resident memory smaller than it is now, until a trim.
    pub(super) fn keep_all(&self) {
        self.floor.fetch_max(self.bytes(), Relaxed);
    }

    fn above_floor(&self) -> usize {
        self.bytes().saturating_sub(self.floor.load(Relaxed))
    }
}

impl Heap {
    pub(super) fn reserved_bytes(&self) -> usize {
        let outside =
            self.residency.outside_bytes().saturating_add(self.large.dirty_bytes.load(Relaxed));
        self.residency.bytes().saturating_add(outside)
    }

    /// The bytes that could be purged now. This leaves out the threads' caches, and what a `reserve` keeps.
    pub(super) fn dirty_bytes(&self) -> usize {
        let in_regions: usize =
            self.shards_from(0).map(|(_, shard)| shard.spans.dirty_bytes()).sum();
        in_regions.min(self.residency.above_floor()) + self.large.dirty_bytes.load(Relaxed)
    }

    /// Counts `bytes` of a region that have just become resident. `again` of them had been purged before, which raises
    /// the ceiling if `make_way_for` was the cause.
    pub(super) fn gain(&self, bytes: usize, again: usize) {
        let state = &self.residency;
        state.resident.fetch_add(bytes, Relaxed);
        state.ceiling.fetch_max(self.reserved_bytes(), Relaxed);
        let less =
            |made_way: usize| (made_way > 0 && again > 0).then(|| made_way.saturating_sub(again));
        if let Ok(made_way) = state.made_way.fetch_update(Relaxed, Relaxed, less) {
            state.ceiling.fetch_add(made_way.min(again).saturating_mul(2), Relaxed);
        }
    }

    /// Counts a block outside the regions that goes from `old` to `new` bytes. `old` is 0 for an allocation, and `new`
    /// for a free.
    pub(super) fn count_outside(&self, old: usize, new: usize) {
        let change = usize::from(new > 0).wrapping_sub((old > 0).into());
        self.residency.outside_count.fetch_add(change, Relaxed);
        self.residency.outside_bytes.fetch_add(new.wrapping_sub(old), Relaxed);
        if new > old {
            self.residency.outside_peak.fetch_max(self.residency.outside_bytes(), Relaxed);
            self.residency.ceiling.fetch_max(self.reserved_bytes(), Relaxed);
        }
    }

    /// Gives the OS what the quota allows, and returns how much that was. With a timed quota, a shard that is locked is
    /// skipped.
    pub(super) fn purge(&self, quota: &mut Quota, first_shard: usize) -> usize {
        let (large, mut purged) = (self.large.purge(quota), 0);
        quota.limit_to(self.residency.above_floor());
        for (_, shard) in self.shards_from(first_shard) {
            if !quota.is_spent()
                && shard.spans.dirty_bytes() > 0
                && let Some(mut spans) = shard.spans.lock_if(!quota.is_timed())
            {
                purged += spans.purge(quota);
            }
        }
        self.residency.resident.fetch_sub(purged, Relaxed);
        large + purged
    }

    /// Does whatever chores are due at `now`, in milliseconds.
    pub(super) fn step(&self, now: usize) {
        let state = &self.residency;
        // `now` can be earlier than a time that another thread has stored, which counts as no time passed.
        let since = |then: usize| now.wrapping_sub(then).cast_signed().max(0).cast_unsigned();
        let is_first = state.last_step.get() == 0;
        if !is_first && since(state.last_step.get()) < STEP_MS {
            return;
        }
        // After a `reserve` there must be no system call, unless memory beyond the reserve is waiting to go back.
        let may_call_os = !state.is_reserved() || self.dirty_bytes() > NEGLIGIBLE;
        // A real-time thread leaves the chores to others, unless no thread has done them for two windows.
        if may_call_os && since(state.last_step.get()) < 2 * WINDOW_MS && os::is_real_time() {
            return;
        }
        let Some(mut schedule) = state.schedule.try_lock() else { return };
        if is_first {
            state.last_step.set(now);
            schedule.window_start = now;
        }
        let elapsed = since(state.last_step.get());
        state.last_step.add(elapsed);
        let has_deferred = self.free_deferred(DEFERRED_AT_ONCE, &mut schedule);
        schedule.last_mailbox = self.collect_next_mail(schedule.last_mailbox);
        let has_scavenged = !state.is_reserved() && self.scavenge_a_sleeper(now, &mut schedule);
        let dirty = self.dirty_bytes();
        if since(schedule.window_start) >= WINDOW_MS {
            schedule.window_start = now;
            state.window.add(1);
            let due = if dirty > NEGLIGIBLE { (dirty / 2).max(LEAST_IN_A_WINDOW) } else { 0 };
            schedule.bytes_each_ms = due / WINDOW_MS;
        }
        let bytes = schedule.bytes_each_ms.saturating_mul(elapsed).min(dirty);
        if bytes > 0 && may_call_os && !has_scavenged {
            schedule.last_shard =
                self.shards_from(schedule.last_shard).nth(1).map_or(0, |(index, _)| index);
            self.purge(&mut Quota::brief(bytes, Age::Idle, state.window()), schedule.last_shard);
        }
        state.has_work.store(has_deferred || has_scavenged || dirty > NEGLIGIBLE, Relaxed);
    }

    /// Empties the next mailbox after `last` that has mail, since its shard's threads may sleep. Returns that shard's
    /// index, or `last` if none has mail.
    fn collect_next_mail(&self, last: usize) -> usize {
        let mut shards = self.shards_from(last).skip(1).chain([(last, self.shard(last))]);
        let Some((index, _)) = shards.find(|(_, shard)| shard.mailbox.has_mail()) else {
            return last;
        };
        self.collect_mail(index, false);
        index
    }

    /// Carries out some of the deferred frees. Every slow path calls this, and frees more than a slow path usually
    /// defers, so the list drains.
    #[inline]
    pub(super) fn catch_up(&self) {
        if self.deferred.peek().is_some()
            && let Some(mut schedule) = self.residency.schedule.try_lock()
        {
            self.free_deferred(DEFERRED_AT_ONCE, &mut schedule);
        }
    }

    /// Purges dirty memory before `bytes` of fresh memory take the heap above its ceiling, by as much as they would
    /// exceed it. The ceiling rises a little each time, and by much if the purged memory is needed again, so that a
    /// loop which alternates between sizes soon stops paying for this in page faults.
    pub(super) fn make_way_for(&self, bytes: usize) {
        let state = &self.residency;
        if self.large.dirty_bytes.load(Relaxed) / 2
            > state.outside_peak.load(Relaxed).max(PILE_BYTES)
        {
            // Brief purges are not keeping up, and a pause is better than a heap without bound.
            self.large.purge(&mut Quota::untimed(bytes, state.window()));
        }
        let wanted = self.reserved_bytes().saturating_add(bytes);
        let excess = wanted.saturating_sub(state.ceiling.load(Relaxed)).min(bytes);
        // Blocks in regions can never reuse freed large blocks, so those are purged for any excess, however small.
        let has_large = excess > 0 && self.large.dirty_bytes.load(Relaxed) > 0;
        if (has_large || excess >= WORTH_MAKING_WAY && self.dirty_bytes() > 0)
            && !os::is_real_time()
        {
            let bytes = if has_large { excess.max(NEGLIGIBLE) } else { excess };
            let purged = self.purge(&mut Quota::brief(bytes, Age::Any, state.window()), 0);
            state.made_way.fetch_add(purged, Relaxed);
            state.ceiling.fetch_add(purged / 16, Relaxed);
        }
    }
}

impl SlowPath<'_> {
    /// Ends any `reserve` and purges all free memory. Returns whether any went back.
    pub(super) fn trim(&self) -> bool {
        self.heap.residency.floor.store(0, Relaxed);
        self.purge_all()
    }

    /// Empties the caches, and purges all free memory that a `reserve` does not keep. Returns whether any went back.
    #[cold]
    pub(super) fn purge_all(&self) -> bool {
        self.empty();
        let (heap, mut schedule) = (self.heap, self.heap.residency.schedule.lock());
        heap.scavenge_all(&mut schedule);
        heap.shards_from(0).for_each(|(index, _)| heap.collect_mail(index, true));
        // Other threads may go on deferring frees, so the number of rounds is bounded.
        for round in 0..1000 {
            match heap.free_deferred(usize::from(u16::MAX), &mut schedule) {
                true => relax(round),
                false => break,
            }
        }
        drop(schedule);
        heap.purge(&mut Quota::untimed(usize::MAX, heap.residency.window()), 0) > 0
    }
}

impl Heap {
    /// Makes `bytes` of free memory resident, and keeps the heap at least that large until a trim.
    pub(in crate::heap) fn reserve(&self, own_shard: usize, bytes: usize, has_tags: bool) -> bool {
        // The memory is allocated as pages, so that each page's bookkeeping is touched as well. The pages are chained
        // through their first word, and all freed at the end.
        let (mut chain, mut next_shard) = (None::<NonNull<u8>>, own_shard);
        let was_reserved = self.reserved_bytes();
        let is_complete = os_could_hold(bytes)
            && (0..bytes.div_ceil(PAGE_BYTES)).all(|_| {
                let existing = [View::Dirty, View::Free]
                    .into_iter()
                    .find_map(|view| self.alloc_from_any(own_shard, PAGE, view, || true));
                let Some(span) = existing.or_else(|| {
                    // New regions are spread over the shards, so that the threads that use them do not share a lock.
                    next_shard = (next_shard + 1) % SHARDS;
                    self.alloc_from_new_region(next_shard, PAGE)
                }) else {
                    return false;
                };
                // SAFETY: the page was just allocated, so it and its tags are ours alone. The writes are volatile since
                // their page faults are the purpose.
                unsafe {
                    let page = Page::of(span.memory);
                    page.reset(own_shard);
                    page.dissolve();
                    for offset in (0..PAGE_BYTES).step_by(PAGE_BYTES / 2).filter(|_| has_tags) {
                        Part::all()
                            .filter_map(|part| Tags::make(span.memory.add(offset), part))
                            .for_each(|tags| tags.set(false, 0));
                    }
                    (0..PAGE_BYTES)
                        .step_by(4096)
                        .for_each(|offset| span.memory.add(offset).write_volatile(0));
                    span.memory.cast().write(chain.replace(span.memory));
                }
                true
            });
        while let Some(page) = chain {
            // SAFETY: the page holds the link that was written above, and is not used again.
            unsafe {
                chain = page.cast().read();
                self.free_units(page, PAGE.units);
            }
        }
        match is_complete {
            true => {
                self.residency.keep_all();
                self.shards_from(0).for_each(|(_, shard)| shard.spans.lock().populate());
                self.caches.iter().for_each(Cache::populate);
                // The first reading of the clock faults too.
                os::milliseconds();
            }
            false => {
                let added = self.reserved_bytes().saturating_sub(was_reserved);
                let large = self.large.dirty_bytes.load(core::sync::atomic::Ordering::Relaxed);
                // The reserve has failed, so what it added goes back. A purge takes freed large blocks first, so the
                // quota has to cover those too.
                self.purge(&mut Quota::untimed(added + large, self.residency.window()), 0);
            }
        }
        is_complete
    }
}

/// Whether the machine has this much memory at all. For an absurd size, touching pages until one fails would get the
/// process killed.
fn os_could_hold(bytes: usize) -> bool {
    os::physical_bytes().is_none_or(|physical| bytes <= physical)
}

/// The most caches that one step looks at.
const LOOKS: usize = 64;
/// While the caches' allowance is overdrawn, a thread counts as asleep after a few of a game's frames, and one step
/// empties several caches.
const QUIET_MS_IF_OVERDRAWN: usize = 50;
const MOST_IF_OVERDRAWN: usize = 4;

impl Heap {
    /// Asks the owners of `caches` for their chunks, fences all threads, and frees the chunks of those that are asleep.
    /// Returns false if there were no caches, or the OS has no such fence. Without the fence, each owner empties its
    /// own cache at its next call.
    ///
    /// Taking the `Schedule` ensures that only one thread scavenges at a time.
    fn scavenge<I: Iterator<Item = &'static Cache>>(
        &self,
        caches: impl Fn() -> I,
        _: &mut Schedule,
    ) -> bool {
        let is_any = caches().inspect(|cache| _ = cache.alerts.ask()).count() > 0;
        let is_fenced = is_any && os::try_fence_all_threads();
        if is_fenced {
            // SAFETY: the caches belong to this heap. We hold the schedule, so nobody else scavenges or has asked for a
            // cache since the fence.
            caches().for_each(|cache| unsafe { cache.scavenge(self) });
        }
        is_fenced
    }

    pub(super) fn scavenge_all(&self, schedule: &mut Schedule) {
        self.scavenge(|| self.caches.iter().filter(|cache| cache.is_worth_scavenging()), schedule);
    }

    /// Empties the next cache whose thread has not read the clock for a while, or the next few if the
    /// allowance is overdrawn. Returns what `scavenge` does.
    pub(super) fn scavenge_a_sleeper(&self, now: usize, schedule: &mut Schedule) -> bool {
        let (least_ms, most) = match self.cache_allowance.is_overdrawn() {
            true => (QUIET_MS_IF_OVERDRAWN, MOST_IF_OVERDRAWN),
            false => (2 * WINDOW_MS, 1),
        };
        let is_forgotten = |cache: &Cache| {
            let quiet_ms = now.wrapping_sub(cache.upkeep.last_tick.get()).cast_signed();
            quiet_ms >= least_ms.cast_signed() && !cache.is_busy() && cache.is_worth_scavenging()
        };
        let rest = schedule.last_cache.map_or(&self.caches, Cache::rest).iter();
        let round =
            rest.chain(self.caches.iter()).take(LOOKS.min(self.caches.iter().take(LOOKS).count()));
        let mut found = round
            .inspect(|&cache| schedule.last_cache = Some(cache))
            .filter(|cache| is_forgotten(cache));
        let sleepers: [_; MOST_IF_OVERDRAWN] =
            core::array::from_fn(|index| (index < most).then(|| found.next())?);
        self.scavenge(|| sleepers.into_iter().flatten(), schedule)
    }
}
