//! What the fast paths of one thread count.
//!
//! They count for one owner at a time, in two words. A free for any other owner goes into a journal,
//! so that the fast path needs no lookup and no branch on the owner, which has often just missed the cache.
//!
//! Each word has its count above its bytes, so one addition does for both, and one test against the
//! gate finds every reason for the slow path. The thread then drains the words into its `Pending`. A
//! reader does the same from its own thread, under the same lock, and notes how far it got. The thread
//! itself never waits for that lock.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::pending::{PUBLISH_BYTES, Pending};
use super::roster::{self, Patience};
use super::slots::{self, NOBODY};
use crate::stats::Activity;
use crate::sys::sync::{Alerts, Gauge, Mutex, MutexGuard, StackState};

/// A word stays below this many bytes.
const DRAIN_BYTES: usize = 8 * 1024;
/// The most that one thread can have left unpublished for a budget, either way.
pub(super) const DOUBT_BYTES: usize = 2 * DRAIN_BYTES + PUBLISH_BYTES;
const BYTE_BITS: u32 = 16;
/// A gate has the bits that a word must not get.
const OPEN: u32 = (1 << BYTE_BITS) - DRAIN_BYTES as u32;
const CLOSED: u32 = u32::MAX;
const JOURNAL_LEN: usize = 128;
/// A free in the journal counts as this much larger, so that the gate also bounds their number.
const JOURNAL_WEIGHT: usize = DRAIN_BYTES / JOURNAL_LEN;

/// For a thread whose fast paths are shut.
pub(super) static SHUT: Counters = Counters::new(0, None);

#[repr(C, align(128))]
pub(crate) struct Counters {
    /// `OPEN`, or `CLOSED` to send every call to the slow path.
    gate: AtomicU32,
    allocated: StackState,
    freed: StackState,
    journaled: StackState,
    /// Whose the first two words are. It changes under the lock.
    owner: AtomicU32,
    /// The owner, while the rest of the first word is known to fit under its limits. Each drain ends that.
    pub(super) admitted: AtomicU32,
    /// The thread's current scope, whose budget must not end.
    pub(super) scope: AtomicU32,
    /// Its place in the roster.
    pub(super) number: u32,
    /// Its thread's id, and whether that is draining. A signal handler must not then wait for the lock.
    pub(super) thread: Gauge,
    pub(super) draining: Alerts,
    drained: Mutex<Option<Drained>>,
    /// The owner and size of each free.
    journal: [[AtomicU32; 2]; JOURNAL_LEN],
}

pub(super) struct Drained {
    /// The three words, as far as they are in `pending`.
    words: [u32; 3],
    pub(super) pending: Pending,
}

/// A word with one more block, which has yet to be stored.
#[must_use]
pub(crate) struct Raised<'a>(&'a StackState, u32);

impl Raised<'_> {
    #[inline(always)]
    pub(crate) fn store(self) {
        self.0.set(self.1);
    }
}

/// `bytes` are at most `DRAIN_BYTES` and the journal's weight.
#[inline(always)]
fn raise(word: &StackState, bytes: usize, gate: u32) -> Option<Raised<'_>> {
    let raised = word.get() + bytes as u32 + (1 << BYTE_BITS);
    (raised & gate == 0).then_some(Raised(word, raised))
}

fn count_and_bytes(word: u32) -> (usize, usize) {
    ((word >> BYTE_BITS) as usize, usize::from(word as u16))
}

impl Default for Counters {
    fn default() -> Self {
        Self::new(0, None)
    }
}

impl Counters {
    pub(super) const fn new(number: u32, pending: Option<Pending>) -> Self {
        Self {
            gate: AtomicU32::new(CLOSED),
            allocated: StackState::new(),
            freed: StackState::new(),
            journaled: StackState::new(),
            owner: AtomicU32::new(NOBODY),
            admitted: AtomicU32::new(NOBODY),
            scope: AtomicU32::new(NOBODY),
            number,
            thread: Gauge::new(0),
            draining: Alerts::new(),
            drained: Mutex::new(match pending {
                Some(pending) => Some(Drained { words: [0; 3], pending }),
                None => None,
            }),
            journal: [const { [AtomicU32::new(0), AtomicU32::new(0)] }; JOURNAL_LEN],
        }
    }

    #[inline(always)]
    pub(super) fn owner(&self) -> u32 {
        self.owner.load(Relaxed)
    }

    #[inline]
    pub(super) fn are_fast_paths_open(&self) -> bool {
        self.gate.load(Relaxed) == OPEN
    }

    /// Any thread may shut them.
    #[inline]
    pub(super) fn set_fast_paths(&self, are_open: bool) {
        self.gate.store(if are_open { OPEN } else { CLOSED }, Relaxed);
        if !are_open {
            self.admitted.store(NOBODY, Relaxed);
        }
    }

    /// The fast path for a small block of its owner, here and below.
    #[inline(always)]
    pub(super) fn with_alloc(&self, bytes: usize) -> Option<Raised<'_>> {
        raise(&self.allocated, bytes, self.gate.load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn with_free(&self, bytes: usize) -> Option<Raised<'_>> {
        raise(&self.freed, bytes, self.gate.load(Relaxed))
    }

    /// The fast path for a small block of any owner.
    #[inline(always)]
    pub(super) fn with_free_of(&self, owner: u32, bytes: usize) -> Option<Raised<'_>> {
        self.write_journal(owner, bytes, self.gate.load(Relaxed))
    }

    #[inline(always)]
    fn write_journal(&self, owner: u32, bytes: usize, gate: u32) -> Option<Raised<'_>> {
        let raised = raise(&self.journaled, bytes + JOURNAL_WEIGHT, gate)?;
        let line = &self.journal[count_and_bytes(raised.1).0 % JOURNAL_LEN];
        line[0].store(owner, Relaxed);
        line[1].store(bytes as u32, Relaxed);
        Some(raised)
    }

    /// The fast path for a small block of its owner, whatever the gate.
    #[cfg(feature = "__unsized")]
    #[inline(always)]
    pub(crate) fn with_block(&self, bytes: usize, is_freed: bool) -> Option<Raised<'_>> {
        raise(if is_freed { &self.freed } else { &self.allocated }, bytes, OPEN)
    }

    /// Counts any allocation, whatever the gate.
    #[inline(always)]
    pub(super) fn count_alloc(&self, owner: u32, bytes: usize) {
        let fits = owner == self.owner() && bytes < DRAIN_BYTES;
        match fits.then(|| raise(&self.allocated, bytes, OPEN)).flatten() {
            Some(raised) => raised.store(),
            None => self.count(owner, Activity::of_alloc(bytes)),
        }
    }

    #[inline(always)]
    pub(super) fn count_free(&self, owner: u32, bytes: usize) {
        let raised = match bytes {
            DRAIN_BYTES.. => None,
            _ if owner == self.owner() => raise(&self.freed, bytes, OPEN),
            _ => self.write_journal(owner, bytes, OPEN),
        };
        match raised {
            Some(raised) => raised.store(),
            None => self.count(owner, Activity::of_free(bytes)),
        }
    }

    /// Drains the words, and then counts past them.
    #[inline(never)]
    pub(super) fn count(&self, owner: u32, activity: Activity) {
        let is_counted = self.empty_and(0, |pending| {
            if activity.live_bytes > 0 {
                self.sign_in(owner);
            }
            pending.add(owner, activity);
            pending.publish_if_due(owner);
        });
        if !is_counted {
            slots::publish_directly(owner, activity);
        }
    }

    /// It asks under the lock, so that whoever takes the room later also ends the admission.
    #[cfg(feature = "__unsized")]
    pub(super) fn admit_if(&self, has_room: impl FnOnce() -> bool) {
        let _draining = self.draining.enter();
        if let Some(_guard) = self.drained.try_lock().filter(|_| has_room()) {
            self.admitted.store(self.owner(), Relaxed);
        }
    }

    /// Drains the words, and makes them `owner`'s. Returns false if a reader is in the way.
    pub(crate) fn begin(&self, owner: u32) -> bool {
        self.empty_and(0, |_| {
            self.sign_in(owner);
            self.owner.store(owner, Relaxed);
        })
    }

    /// Drains the words, and lets the fast path allocate no more than this before the next slow one.
    pub(super) fn stop_after(&self, bytes: usize) {
        self.empty_and((DRAIN_BYTES - 1).saturating_sub(bytes) as u32, |_| {});
    }

    /// `allocated` starts again at `head_start` bytes, which are never counted but make it fill sooner.
    #[inline(always)]
    fn empty_and(&self, head_start: u32, work: impl FnOnce(&mut Pending)) -> bool {
        let _draining = self.draining.enter();
        let Some(mut guard) = self.drained.try_lock() else { return false };
        let Some(drained) = &mut *guard else { return false };
        self.drain(drained);
        drained.words = [head_start, 0, 0];
        self.allocated.set(head_start);
        [&self.freed, &self.journaled].into_iter().for_each(|word| word.set(0));
        work(&mut drained.pending);
        drop(guard);
        roster::check_limits(Patience::None);
        true
    }

    /// Lets a limit at or above `owner` know that this thread has to be asked.
    #[inline]
    fn sign_in(&self, owner: u32) {
        slots::ancestry(owner).for_each(|(_, slot)| slot.threads.add_if_missing(self.bit()));
    }

    /// Threads after the 63rd share the last one.
    #[inline]
    pub(super) fn bit(&self) -> u64 {
        1 << self.number.min(63)
    }

    fn drain(&self, Drained { words, pending }: &mut Drained) {
        self.admitted.store(NOBODY, Relaxed);
        // Frees first: every one that we see has its allocation counted already.
        let (freed, journaled) = (self.freed.observe(), self.journaled.observe());
        let now = [self.allocated.observe(), freed, journaled];
        let before = core::mem::replace(words, now);
        let [(allocs, allocated), (frees, freed)] =
            [0, 1].map(|at| count_and_bytes(now[at] - before[at]));
        let (owner, is_active) = (self.owner(), allocs + frees > 0);
        if is_active {
            let (allocs, frees, heap_bytes) = (allocs as u64, frees as u64, allocated as u64);
            let live_bytes = allocated.cast_signed() - freed.cast_signed();
            pending.add(owner, Activity { allocs, frees, heap_bytes, live_bytes });
        }
        let [first, last] = [before[2], now[2]].map(|word| count_and_bytes(word).0);
        let lines = self.journal.get(first + 1..last + 1).unwrap_or_default().iter();
        pending
            .add_frees(lines.map(|line| (line[0].load(Relaxed), line[1].load(Relaxed) as usize)));
        // Only now, so that no peak has the allocations without the frees.
        if is_active {
            pending.publish_if_due(owner);
        }
    }

    /// Shows `work` all that the thread has counted and not published. Any thread may call it.
    pub(super) fn read(&self, work: impl FnOnce(&mut Pending)) {
        self.read_in(self.drained.lock(), work);
    }

    /// The same, unless that would take waiting.
    pub(super) fn try_read(&self, work: impl FnOnce(&mut Pending)) -> bool {
        self.drained.try_lock().map(|guard| self.read_in(guard, work)).is_some()
    }

    fn read_in(&self, mut guard: MutexGuard<'_, Option<Drained>>, work: impl FnOnce(&mut Pending)) {
        if let Some(drained) = &mut *guard {
            self.drain(drained);
            work(&mut drained.pending);
        }
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) {
        self.drained.set_frozen(is_frozen);
    }
}
