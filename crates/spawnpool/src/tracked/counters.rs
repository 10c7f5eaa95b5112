//! Counts heap allocations by owner.
//!
//! An owner is a small number that stands for a budget. Each thread writes counters of its own with
//! plain stores, and a reader adds up those of all threads, so a total is exact without a shared
//! write. Counters are never freed: a new thread goes on counting where an ended one stopped.

use crate::raw::{Table, leak_on_system_heap};
use crate::sys::sync::{Chained, Counter, Gauge, Lock, ThreadRecord, ThreadRecords};

/// A thread tells the budgets above an owner once its bytes have moved this far.
const PUBLISH_BYTES: usize = 16 * 1024;

/// What one thread has done for one owner. The sums of bytes wrap.
#[derive(Default)]
pub(crate) struct Entry {
    pub(super) allocs: Counter,
    allocated_bytes: Gauge,
    pub(super) frees: Counter,
    freed_bytes: Gauge,
    published_bytes: Gauge,
}

impl Entry {
    #[inline(always)]
    fn unpublished_bytes(&self) -> usize {
        let live_bytes = self.allocated_bytes.get().wrapping_sub(self.freed_bytes.get());
        live_bytes.wrapping_sub(self.published_bytes.get())
    }

    /// Whether it would be time to publish after this change in the live bytes.
    #[inline(always)]
    pub(super) fn is_due_after(&self, change: isize) -> bool {
        // One comparison finds a change that is large in either direction.
        self.unpublished_bytes().wrapping_add_signed(change).wrapping_add(PUBLISH_BYTES)
            >= 2 * PUBLISH_BYTES
    }

    #[inline(always)]
    pub(super) fn count_alloc(&self, bytes: usize) {
        self.allocs.increment();
        self.allocated_bytes.add(bytes);
    }

    /// The free itself is counted apart and last, since the owner's budget may end with it.
    #[inline(always)]
    pub(super) fn count_freed_bytes(&self, bytes: usize) {
        self.freed_bytes.add(bytes);
    }

    /// Gives the change in the live bytes since the last call.
    pub(super) fn mark_published(&self) -> isize {
        let change = self.unpublished_bytes();
        self.published_bytes.add(change);
        change.cast_signed()
    }
}

struct Record {
    /// `None` only in a record that never got into the list.
    entries: Option<Table<Entry>>,
    /// Kept locked by the thread that writes the entries.
    claim: Lock,
    rest: ThreadRecords<Record>,
}

impl Default for Record {
    fn default() -> Self {
        Self { entries: Table::new(), claim: Lock::new(), rest: ThreadRecords::empty() }
    }
}

impl Chained for Record {
    fn rest(&self) -> &ThreadRecords<Self> {
        &self.rest
    }
}

impl ThreadRecord for Record {
    fn try_claim(&self) -> bool {
        self.entries.is_some() && self.claim.try_hold().map(|held| held.keep_locked()).is_some()
    }
}

static RECORDS: ThreadRecords<Record> = ThreadRecords::empty();

/// One thread's entry for each owner.
#[derive(Clone, Copy)]
pub(crate) struct ThreadCounters {
    pub(crate) entries: Table<Entry>,
    record: &'static Record,
}

impl ThreadCounters {
    /// Counters that no other thread writes until `unclaim`.
    pub(crate) fn claim() -> Option<Self> {
        let record = RECORDS.claim(|| leak_on_system_heap().map(|[record]| record))?;
        Some(Self { entries: record.entries?, record })
    }

    /// If the caller wrote to them after this, counts could be lost.
    pub(crate) fn unclaim(self) {
        drop(self.record.claim.resume());
    }
}

/// Whether a `Tracked` has counted anything.
pub(super) fn is_tracking() -> bool {
    RECORDS.iter().next().is_some()
}

/// Every thread's entry for an owner.
pub(super) fn entries_of(owner: u32) -> impl Iterator<Item = &'static Entry> {
    RECORDS.iter().filter_map(move |record| record.entries?.get(owner))
}

/// All that was ever counted under one number.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub(super) allocs: u64,
    pub(super) frees: u64,
    pub(super) allocated_bytes: usize,
    pub(super) live_bytes: usize,
}

pub(super) fn sums(owner: u32) -> Sums {
    let (mut sums, mut freed_bytes) = (Sums::default(), 0usize);
    // Frees first: every one that we see has its allocation counted already.
    for entry in entries_of(owner) {
        sums.frees += entry.frees.get();
        freed_bytes = freed_bytes.wrapping_add(entry.freed_bytes.get());
    }
    for entry in entries_of(owner) {
        sums.allocs += entry.allocs.get();
        sums.allocated_bytes = sums.allocated_bytes.wrapping_add(entry.allocated_bytes.get());
    }
    let live_bytes = sums.allocated_bytes.wrapping_sub(freed_bytes).cast_signed();
    Sums { live_bytes: live_bytes.max(0).cast_unsigned(), ..sums }
}
