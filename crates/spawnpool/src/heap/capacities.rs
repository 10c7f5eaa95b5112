//! How many chunks of each class a thread's cache may hold.
//!
//! A *miss* is a call that finds its class's stack empty or full, and so has to go to the pages. A class's capacity
//! grows only while it misses so often that the memory is worth it. Beyond a small amount of its own, each thread
//! borrows that memory from one allowance for the whole heap, so many quiet threads cost little. A thread that makes
//! many calls may overdraw the allowance, and a scavenger is then quicker to empty idle caches.

use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::route::{CLASSES, HeapClass};
use crate::sys::os;
use crate::sys::sync::Gauge;

/// The most that one miss moves to or from the pages. A class that only allocates or only frees has no use for a
/// capacity above one such batch.
const BATCH_BYTES: usize = 32 * 1024;
const SPAN_BATCH_BYTES: usize = 256 * 1024;
/// Without virtual memory, space for longer stacks would be resident whether it is used or not.
const MAX_CHUNKS: usize = if os::HAS_VIRTUAL_MEMORY { 512 } else { 64 };
const MAX_CHUNK_BYTES: usize = 256 * 1024;
const MAX_SPAN_BYTES: usize = 1 << 20;

/// Limits on the capacity of all classes together: what a thread may have without borrowing, the most that one thread
/// may have, and what all threads together may borrow.
const OWN_BYTES: usize = 128 * 1024;
const THREAD_BYTES: usize = 8 << 20;
const SHARED_BYTES: usize = 8 << 20;
const BORROWING_STEP: usize = 32 * 1024;
/// A thread may overdraw the allowance once it has made this many recent calls. Each second halves its count of them.
const HARD_WORK_CALLS: usize = 64 * 1024;

/// Sets when a class grows. Growth costs the added bytes times the calls between two misses. A class may pay this much
/// for each chunk's worth of work that a miss takes.
const WORTH_GROWING: u64 = 16 << 20;
/// The fixed cost of a miss, as the number of chunks that could be moved in the same time.
const MISS_IN_CHUNKS: usize = 8;
/// When a stack is full at this many misses in a row, its values are being freed for good, so its capacity shrinks.
const DRAINING: u8 = 12;
/// Once classes have been refused growth this often, one of them has to shrink.
const REFUSALS_FOR_SPACE: usize = 8;
/// A class is *busy*, and gets pages of its own, once it has taken this many chunks or this many bytes from the pages,
/// beyond what it has given back.
const BUSY_CHUNKS: usize = 128;
const BUSY_BYTES: usize = 32 * 1024;

/// Why a call had to go to the pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Miss {
    Empty,
    Full,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The capacity after the first miss. It is 0 for spans, which are large and so must prove their worth.
    first: u16,
    /// A class in heavy use needs this many chunks in its cache, or its two stacks (see `bin.rs`) change places too
    /// often.
    pub(super) circulating: u16,
    batch: u16,
    pub(super) most: u16,
}

#[inline]
pub(super) const fn limits(class: HeapClass) -> Limits {
    const fn fitting(class: HeapClass, bytes: usize, most: usize) -> u16 {
        let count = if bytes > class.bytes() { bytes / class.bytes() } else { 1 };
        let most = if most < MAX_CHUNKS { most } else { MAX_CHUNKS };
        (if count < most { count } else { most }) as u16
    }
    const TABLE: &[Limits; CLASSES] = &{
        let mut table = [Limits { first: 0, circulating: 1, batch: 0, most: 0 }; CLASSES];
        let mut index = 0;
        while let Some(class) = HeapClass::at(index) {
            if class.is_span() {
                table[index].batch = fitting(class, SPAN_BATCH_BYTES, MAX_CHUNKS);
                table[index].most = fitting(class, MAX_SPAN_BYTES, MAX_CHUNKS);
            } else {
                table[index].most = fitting(class, MAX_CHUNK_BYTES, MAX_CHUNKS);
                table[index].first = fitting(class, 1024, 16);
                table[index].circulating = fitting(class, 8 * 1024, MAX_CHUNKS / 8);
                table[index].batch = fitting(class, BATCH_BYTES, MAX_CHUNKS);
            }
            index += 1;
        }
        table
    };
    TABLE[class.index()]
}

/// The bytes of cache capacity that the threads of a heap have borrowed.
#[repr(align(128))]
pub(super) struct CacheAllowance(AtomicUsize);

impl CacheAllowance {
    pub(super) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub(super) fn try_borrow(&self, bytes: usize, may_overdraw: bool) -> bool {
        let more = |borrowed: usize| {
            Some(borrowed + bytes).filter(|&sum| may_overdraw || sum <= SHARED_BYTES)
        };
        self.0.fetch_update(Relaxed, Relaxed, more).is_ok()
    }

    /// Whether the allowance is overdrawn by more than one thread could borrow alone.
    pub(super) fn is_overdrawn(&self) -> bool {
        self.0.load(Relaxed) > SHARED_BYTES + THREAD_BYTES
    }

    fn repay(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}

#[derive(Clone, Copy)]
struct History {
    last: Option<Miss>,
    in_a_row: u8,
    /// The chunks that the class has taken from the pages, less those that it has given back. The count stops once the
    /// class is busy.
    taken: u16,
    /// How many calls the thread had made at this class's last miss.
    missed_at: u32,
    /// A moving average of the thread's calls between two misses of this class.
    calls_apart: u32,
}

impl History {
    fn after(self, miss: Miss, calls: u32) -> Self {
        let in_a_row = if self.last == Some(miss) { self.in_a_row.saturating_add(1) } else { 1 };
        let apart = if self.last.is_some() { calls.wrapping_sub(self.missed_at) } else { 0 };
        let calls_apart = match self.calls_apart {
            0 => apart,
            average => average - average / 4 + apart / 4,
        };
        Self { last: Some(miss), in_a_row, missed_at: calls, calls_apart, ..self }
    }

    /// Whether the class only allocates or only frees. Spans need a longer streak: they otherwise move one at a time,
    /// and so miss several times in a row by chance.
    fn is_one_way(self, class: HeapClass) -> bool {
        self.in_a_row > if class.is_span() { 8 } else { 2 }
    }
}

const NO_HISTORY: History =
    History { last: None, in_a_row: 0, taken: 0, missed_at: 0, calls_apart: 0 };

pub(super) struct Capacities {
    histories: [Cell<History>; CLASSES],
    /// Whether each class has been used since the cache was last swept for unused classes.
    was_used: [Cell<bool>; CLASSES],
    /// The sum of the capacities in bytes, and how much the thread has borrowed for them from the allowance.
    bytes: Cell<usize>,
    borrowed: Gauge,
    /// The thread's calls beyond this number count as recent work.
    works_since: Cell<usize>,
    /// How often growth has been refused since a class last had to shrink for it, and the index of that class.
    refusals: Cell<usize>,
    hand: Cell<usize>,
}

impl Capacities {
    pub(super) const fn new() -> Self {
        Self {
            histories: [const { Cell::new(NO_HISTORY) }; CLASSES],
            was_used: [const { Cell::new(false) }; CLASSES],
            bytes: Cell::new(0),
            borrowed: Gauge::new(0),
            works_since: Cell::new(0),
            refusals: Cell::new(0),
            hand: Cell::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn note_use(&self, class: HeapClass) {
        self.was_used[class.index()].set(true);
    }

    /// Whether the class has been used since this was last asked.
    pub(super) fn take_use(&self, class: HeapClass) -> bool {
        self.was_used[class.index()].take()
    }

    /// Notes that this many chunks have come from the pages, or have gone back if the number is negative.
    #[inline]
    pub(super) fn note_taken(&self, class: HeapClass, chunks: i16) {
        if !self.is_busy(class) {
            let history = &self.histories[class.index()];
            history.update(|old| History { taken: old.taken.saturating_add_signed(chunks), ..old });
        }
    }

    /// Whether a class has shown that it is likely to fill a page by itself.
    #[inline]
    pub(super) fn is_busy(&self, class: HeapClass) -> bool {
        let taken = usize::from(self.histories[class.index()].get().taken);
        taken >= BUSY_CHUNKS || taken * class.bytes() >= BUSY_BYTES
    }

    /// How many chunks should move to or from the pages for the miss that has just been noted. Half the
    /// capacity leaves room for either kind of call, which a class that goes one way does not need.
    #[inline]
    pub(super) fn batch(&self, class: HeapClass, capacity: usize) -> usize {
        let chunks = match self.histories[class.index()].get().is_one_way(class) {
            true => capacity,
            false if class.is_span() => 1,
            false => capacity.div_ceil(2),
        };
        chunks.min(limits(class).batch.into())
    }

    /// The capacity that a class should have now, when its thread has made this many `calls`.
    #[inline]
    pub(super) fn after_miss(
        &self,
        allowance: &CacheAllowance,
        (class, capacity): (HeapClass, usize),
        miss: Miss,
        calls: usize,
    ) -> usize {
        let Limits { first, batch, most, .. } = limits(class);
        let [first, batch, most] = [first, batch, most].map(usize::from);
        let history = self.histories[class.index()].get();
        let noted @ History { in_a_row, calls_apart, .. } = history.after(miss, calls as u32);
        self.histories[class.index()].set(noted);
        self.note_use(class);

        let has_turned = history.last.is_some_and(|last| last != miss);
        let if_worth_it = |grown: usize| {
            let cost = ((grown - capacity) * class.bytes()) as u64 * u64::from(calls_apart);
            // One cached span also keeps the free memory around it from merging.
            let saving =
                if class.is_span() { MISS_IN_CHUNKS / 4 } else { MISS_IN_CHUNKS + capacity / 2 };
            if cost <= WORTH_GROWING * saving as u64 { grown } else { capacity }
        };
        let wanted = if capacity < first {
            first
        } else if capacity < batch && (!class.is_span() || history.is_one_way(class)) {
            if_worth_it((2 * capacity).clamp(1, batch))
        } else if has_turned {
            if_worth_it((capacity + capacity / 2 + 1).min(most))
        } else if miss == Miss::Full && in_a_row >= DRAINING && capacity > batch {
            batch.max(capacity / 2)
        } else {
            capacity
        };
        if wanted <= capacity {
            return self.shrink(allowance, class, capacity, wanted);
        }
        let bytes = self.bytes.get() + (wanted - capacity) * class.bytes();
        let more = borrowing_for(bytes).saturating_sub(self.borrowed.get());
        let may_overdraw = calls.wrapping_sub(self.works_since.get()) >= HARD_WORK_CALLS;
        if bytes > THREAD_BYTES || more > 0 && !allowance.try_borrow(more, may_overdraw) {
            self.refusals.update(|refusals| refusals + 1);
            return capacity;
        }
        self.borrowed.add(more);
        self.bytes.set(bytes);
        wanted
    }

    /// After every few refusals of growth, the next class in turn gives up a quarter of its capacity. The classes that
    /// miss most win it back. Returns the class whose turn it is, if any, and its new capacity.
    #[inline]
    pub(super) fn make_space(
        &self,
        allowance: &CacheAllowance,
        capacity: impl Fn(HeapClass) -> usize,
    ) -> Option<(HeapClass, usize)> {
        if self.refusals.get() < REFUSALS_FOR_SPACE {
            return None;
        }
        self.refusals.set(0);
        let mut classes =
            (1..=CLASSES).filter_map(|step| HeapClass::at((self.hand.get() + step) % CLASSES));
        let class = classes.find(|&class| capacity(class) > limits(class).first.into())?;
        self.hand.set(class.index());
        let old = capacity(class);
        Some((class, self.shrink(allowance, class, old, old - old.div_ceil(4))))
    }

    /// Halves the count of recent calls once for each of these `seconds`. `calls` is the thread's total so far.
    pub(super) fn age(&self, seconds: usize, calls: usize) {
        let recent = calls.wrapping_sub(self.works_since.get());
        self.works_since.set(calls.wrapping_sub(recent.unbounded_shr(seconds.min(64) as u32)));
    }

    /// Clears a class's history, and gives up the `capacity` that the class had.
    pub(super) fn forget(&self, allowance: &CacheAllowance, class: HeapClass, capacity: usize) {
        self.histories[class.index()].set(NO_HISTORY);
        self.shrink(allowance, class, capacity, 0);
    }

    /// Whether this cache has borrowed from the allowance. Any thread may ask.
    pub(super) fn has_borrowed(&self) -> bool {
        self.borrowed.get() > 0
    }

    /// Repays all that was borrowed, for a scavenger that has taken the cache over. The capacities can stay as they
    /// are, since the owner calls `forget` for every class before any can grow.
    pub(super) fn repay_all(&self, allowance: &CacheAllowance) {
        allowance.repay(self.borrowed.get());
        self.borrowed.set(0);
    }

    /// Counts a class's drop in capacity from `old` to `new`, repays what is no longer needed, and returns `new`.
    #[inline]
    fn shrink(
        &self,
        allowance: &CacheAllowance,
        class: HeapClass,
        old: usize,
        new: usize,
    ) -> usize {
        self.bytes.update(|bytes| bytes - (old - new) * class.bytes());
        let surplus = self.borrowed.get().saturating_sub(borrowing_for(self.bytes.get()));
        if surplus > 0 {
            allowance.repay(surplus);
            self.borrowed.sub(surplus);
        }
        new
    }
}

/// What a thread must borrow to have this much capacity.
fn borrowing_for(bytes: usize) -> usize {
    bytes.saturating_sub(OWN_BYTES).next_multiple_of(BORROWING_STEP)
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    struct Thread<'a>(&'a CacheAllowance, Capacities, [usize; CLASSES], usize);

    impl Thread<'_> {
        fn churn(&mut self, class: HeapClass) {
            let Self(allowance, capacities, now, calls) = self;
            for miss in [Miss::Empty, Miss::Full].repeat(20) {
                now[class.index()] =
                    capacities.after_miss(allowance, (class, now[class.index()]), miss, *calls);
                if let Some((other, capacity)) =
                    capacities.make_space(allowance, |class| now[class.index()])
                {
                    now[other.index()] = capacity;
                }
            }
        }

        fn bytes(&self) -> usize {
            HeapClass::all().map(|class| self.2[class.index()] * class.bytes()).sum()
        }
    }

    fn churning_everything(allowance: &CacheAllowance) -> Thread<'_> {
        let mut thread = Thread(allowance, Capacities::new(), [0; CLASSES], 0);
        HeapClass::all().for_each(|class| thread.churn(class));
        thread
    }

    #[test]
    fn one_thread_stays_under_8_mib_and_a_busy_class_gets_the_space_of_quiet_ones() {
        let allowance = CacheAllowance::new();
        let (mut thread, last) =
            (churning_everything(&allowance), HeapClass::all().last().unwrap());
        assert!((7 << 20..=8 << 20).contains(&thread.bytes()), "{}", thread.bytes());
        assert!(thread.2[last.index()] < limits(last).most.into());
        (0..200).for_each(|_| thread.churn(last));
        assert_eq!(thread.2[last.index()], limits(last).most.into());
    }

    #[test]
    fn many_threads_share_one_allowance_which_only_recent_hard_work_overdraws() {
        let allowance = CacheAllowance::new();
        let mut threads = Vec::from_iter((0..100).map(|_| churning_everything(&allowance)));
        assert!(threads.iter().map(Thread::bytes).sum::<usize>() <= SHARED_BYTES + 100 * OWN_BYTES);
        assert!(threads[99].bytes() <= OWN_BYTES + BORROWING_STEP);

        for (thread, seconds_ago) in threads[98..].iter_mut().zip([1, 0]) {
            thread.3 = HARD_WORK_CALLS;
            thread.1.age(seconds_ago, HARD_WORK_CALLS);
            HeapClass::all().for_each(|class| thread.churn(class));
            assert_eq!(thread.bytes() > 4 << 20, seconds_ago == 0);
        }
        threads.iter().for_each(|thread| thread.1.repay_all(&allowance));
        assert!(churning_everything(&allowance).bytes() > 4 << 20);
    }
}
