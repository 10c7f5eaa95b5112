//! What all threads have published for each owner. Any thread writes it, and none waits.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::charging::SamplerHook;
use super::roster;
use crate::budget::{BUILT_IN_OWNER, Meter, NodeRef};
use crate::raw::{MarkedSet, Table};
use crate::stats::Activity;
use crate::sys::Hooks;
use crate::sys::sync::{Marks, Mutex, SharedSum};

/// The owner of our own bookkeeping, and of blocks that a pool has charged already. It is shown
/// nowhere. It is also the parent of those at the top.
pub(crate) const NOBODY: u32 = 1;
pub(super) const FIRST_OWNER: u32 = 2;
/// In the count of frees: only its blocks keep the budget alive, so each free may be the last.
const IS_ORPHAN: u64 = 1 << 63;

/// The owners whose counts have changed since the last frame.
pub(crate) static CHANGED: MarkedSet = MarkedSet::new();
/// Those that have gone over their limit since then, or that a frame has to look at to be sure.
pub(crate) static ALARMED: MarkedSet = MarkedSet::new();
/// Those that seem to have crossed their limit, by too little to be sure.
pub(super) static NEAR_LIMIT: MarkedSet = MarkedSet::new();
/// Those whose budget may have no use left.
pub(super) static UNUSED: MarkedSet = MarkedSet::new();

static BUILT_IN_SLOTS: [Slot; FIRST_OWNER as usize] = [const { Slot::new() }; _];
static SLOTS: Table<Slot> = Table::new();

/// A frame reads only the first cache line.
#[repr(C, align(64))]
pub(crate) struct Slot {
    allocs: SharedSum,
    frees: SharedSum,
    heap_bytes: SharedSum,
    live_bytes: SharedSum,
    pub(super) parent: AtomicU32,
    /// Tells the number's budget from its earlier ones.
    pub(super) generation: AtomicU32,
    /// The threads that may have unpublished allocations here or below.
    pub(super) threads: Marks,
    /// The `heap_bytes` of the children that have ended.
    pub(crate) inherited_heap_bytes: SharedSum,
    heap_bytes_below: SharedSum,
    pub(crate) meter: Meter,
    /// Keeps the budget alive for its blocks.
    pub(super) budget: Mutex<Option<NodeRef>>,
}

impl Default for Slot {
    fn default() -> Self {
        Self::new()
    }
}

#[inline]
pub(crate) fn get(owner: u32) -> Option<&'static Slot> {
    BUILT_IN_SLOTS.get(owner as usize).or_else(|| SLOTS.get(owner))
}

/// Must come before a number is used. `None` if there is no memory.
pub(super) fn prepare(owner: u32) -> Option<()> {
    [&CHANGED, &ALARMED, &NEAR_LIMIT, &UNUSED]
        .into_iter()
        .try_for_each(|set| set.reserve(owner))?;
    get(owner).or_else(|| SLOTS.get_or_make(owner)).map(drop)
}

/// An owner and those above it.
#[inline]
pub(super) fn ancestry(owner: u32) -> impl Iterator<Item = (u32, &'static Slot)> {
    let with_slot = |owner| Some((owner, get(owner).filter(|_| owner != NOBODY)?));
    core::iter::successors(with_slot(owner), move |(_, slot)| with_slot(slot.parent.load(Relaxed)))
}

impl Slot {
    const fn new() -> Self {
        Self {
            allocs: SharedSum::new(),
            frees: SharedSum::new(),
            heap_bytes: SharedSum::new(),
            live_bytes: SharedSum::new(),
            parent: AtomicU32::new(NOBODY),
            generation: AtomicU32::new(0),
            threads: Marks::new(),
            inherited_heap_bytes: SharedSum::new(),
            heap_bytes_below: SharedSum::new(),
            meter: Meter::new(),
            budget: Mutex::new(None),
        }
    }

    /// Without those below it.
    #[inline]
    pub(crate) fn activity(&self) -> Activity {
        let frees = self.frees.get() & !IS_ORPHAN;
        let (heap_bytes, live_bytes) = (self.heap_bytes.get(), self.live_bytes.get() as isize);
        Activity { frees, allocs: self.allocs.get(), heap_bytes, live_bytes }
    }

    /// All the bytes that have been allocated here and below. The meter never has more of them.
    pub(super) fn turnover(&self) -> u64 {
        self.heap_bytes.get().wrapping_add(self.heap_bytes_below.get())
    }

    /// Only the bytes of `below` count. The frees come last, since the budget may end with them.
    #[inline]
    pub(super) fn add(&self, owner: u32, own: Activity, below: Activity) {
        self.heap_bytes.add(own.heap_bytes);
        self.heap_bytes_below.add(below.heap_bytes);
        let change = own.live_bytes.wrapping_add(below.live_bytes);
        if change != 0 {
            self.meter.add_heap_bytes(change);
            if let Some(path) = self.meter.path.get() {
                Hooks::note_published(path, change, self.parent.load(Relaxed) == NOBODY);
            }
            self.check_limit(owner);
        }
        if own != Activity::default() {
            self.allocs.add(own.allocs);
            self.live_bytes.add(own.live_bytes as u64);
            if self.frees.add(own.frees) & IS_ORPHAN != 0 {
                UNUSED.mark(owner);
            }
            CHANGED.mark(owner);
        }
    }

    /// Tells the alarm what is sure without asking any thread.
    #[inline]
    pub(super) fn check_limit(&self, owner: u32) {
        if self.meter.has_crossed_limit() {
            let (bytes, doubt) = (self.meter.heap_bytes(), roster::doubt());
            self.meter.update_alarm([bytes.saturating_sub(doubt), bytes.saturating_add(doubt)]);
            if self.meter.has_crossed_limit() { &NEAR_LIMIT } else { &ALARMED }.mark(owner);
        }
    }

    /// Has every later free mark it as unused. One thread at a time may call it.
    pub(super) fn make_orphan(&self) {
        self.frees.add(!self.frees.get() & IS_ORPHAN);
    }

    /// For when its budget has ended.
    pub(super) fn clear(&self) {
        let sums = [&self.allocs, &self.frees, &self.heap_bytes, &self.live_bytes];
        sums.into_iter()
            .chain([&self.inherited_heap_bytes, &self.heap_bytes_below])
            .for_each(SharedSum::clear);
        self.parent.store(NOBODY, Relaxed);
        self.generation.fetch_add(1, Relaxed);
        self.threads.take();
        self.meter.clear();
    }
}

/// For a thread that has no counters, or cannot get at them without waiting.
#[cold]
pub(super) fn publish_directly(owner: u32, activity: Activity) {
    prepare(BUILT_IN_OWNER);
    for (owner, slot) in ancestry(owner).skip(1) {
        slot.add(owner, Activity::default(), activity);
    }
    get(owner).inspect(|slot| slot.add(owner, activity, Activity::default()));
}
