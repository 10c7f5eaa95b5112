//! Finds what budgets and allocators have done since the last frame, without visiting the idle ones.
//!
//! A frame reads the budgets and allocators that are dirty, and compares their counts with what it last saw. Their
//! threads take no lock, and may be in a call at any moment, so each becomes clean in two steps:
//!
//! ```text
//! read: changed     it stays dirty
//! read: unchanged   its flag says clean, and its fast paths are disabled
//! read: unchanged   they are disabled again, in case a racing call enabled one, and it is left alone
//! ```
//!
//! Counts are cumulative. So a call that is held up across both steps is counted late, but is not lost.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::dirty::{DIRTY, DirtyFlag, Seen};
use super::hooks::Delta;
use super::locks::{TreeCell, TreeLock};
use super::node::{Allocator, Node, Registration};
use crate::raw::{Numbers, Table};
use crate::stats::Activity;
use crate::sys::{prefetch, prefetch_value};

/// How many idle frames a recently busy budget or allocator is still read for. That many reads cost about as much as
/// enabling its fast paths again.
const IDLE_FRAMES: u8 = 8;
/// This many pools and arenas are read in every frame, and so never lose their fast paths. The number covers a game's
/// main allocators, but not a crowd with one for each actor.
const MOST_ALWAYS_READ: usize = 64;
const LEFT_OUT: &str = "pools in frames; further pools and budgets are left out of them";

/// Counts the calls of `read`. It wraps.
static FRAME: AtomicU16 = AtomicU16::new(0);
static ALWAYS_READ: TreeCell<Cell<usize>> = TreeCell::new(Cell::new(0));
static ALLOCATORS: Table<TreeCell<SeenAllocator>> = Table::new();
/// Hands out the places in `ALLOCATORS`, which are used under the tree's lock.
static PLACES: Numbers = Numbers::new();

/// What frames remember of one allocator. This is kept apart from the allocator, so that a game without frames does not
/// pay for it.
#[derive(Default)]
struct SeenAllocator {
    allocator: Cell<Option<NonNull<dyn Allocator>>>,
    line: Cell<u32>,
    is_always_read: Cell<bool>,
    own: Seen,
    borrowed: Cell<Activity>,
}

// SAFETY: the pointer is followed only under the tree's lock, and is cleared before its allocator leaves.
unsafe impl Send for SeenAllocator {}

impl Delta {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.own == Activity::default() && self.borrowed == Activity::default()
    }
}

impl Seen {
    #[inline(always)]
    fn advance_to(&self, now: Activity) -> Activity {
        now - self.counts.replace(now)
    }

    /// Moves a budget or an allocator a step towards being clean, or back to dirty if it was used. Returns whether it
    /// must be read again in the next frame.
    #[inline(always)]
    fn step(&self, flag: &DirtyFlag, is_used: bool, disable_fast_paths: impl FnOnce()) -> bool {
        let idle_frames_left = self.idle_frames_left.get();
        if is_used {
            // If the last two uses were close together, another will probably come soon.
            let frame = FRAME.load(Relaxed);
            let gap = frame.wrapping_sub(self.last_used.replace(frame));
            self.idle_frames_left.set(if gap <= IDLE_FRAMES.into() { IDLE_FRAMES } else { 0 });
        } else {
            self.idle_frames_left.set(idle_frames_left.saturating_sub(1));
        }
        let (was_clean, is_idle) = (flag.is_clean(), !is_used && idle_frames_left == 0);
        flag.set_clean(is_idle);
        if is_idle {
            disable_fast_paths();
        }
        !(is_idle && was_clean)
    }
}

impl SeenAllocator {
    fn at(member: u32, lock: &TreeLock) -> Option<&Self> {
        ALLOCATORS.get(member / 2).filter(|_| member % 2 == 1).map(|seen| seen.get(lock))
    }

    #[inline(always)]
    fn allocator(&self) -> Option<&dyn Allocator> {
        // SAFETY: `self` borrows the tree's lock, under which `end_deltas_of` clears the pointer before the allocator
        // is freed.
        self.allocator.get().map(|allocator| unsafe { allocator.as_ref() })
    }

    #[inline(always)]
    fn prefetch_allocator(&self) {
        let Some(allocator) = self.allocator() else { return };
        let (start, bytes) = (core::ptr::from_ref(allocator).cast::<u8>(), size_of_val(allocator));
        // A large allocator has its counts at its start, and its account at its end.
        let lines = (0..bytes + 63).step_by(64).filter(|&at| at <= 192 || at + 128 >= bytes);
        lines.for_each(|at| prefetch(start.wrapping_add(at.min(bytes - 1))));
    }

    /// The part of a delta that only a share has.
    #[inline(always)]
    fn borrowed_delta(&self, allocator: &dyn Allocator) -> Delta {
        let mut delta = Delta { line: self.line.get(), ..Delta::default() };
        if let Some(share) = allocator.credit() {
            let borrowed = Activity::of(&share.books.borrowed.stats());
            delta.borrowed = borrowed - self.borrowed.replace(borrowed);
            if !delta.is_empty() {
                delta.pools_line = share.pools_budget.line();
            }
        }
        delta
    }

    /// Fills in the allocator's delta. Like `Node::read`, this returns whether to read again in the next frame.
    #[inline(always)]
    fn read(&self, delta: &mut Delta) -> bool {
        let Some(allocator) = self.allocator() else { return false };
        *delta = self.borrowed_delta(allocator);
        delta.own = self.own.advance_to(Activity::of(&allocator.counts()));
        self.is_always_read.get()
            || self
                .own
                .step(allocator.dirty_flag(), !delta.is_empty(), || allocator.disable_fast_paths())
    }
}

impl Node {
    /// Returns the budget's line in the frames' table of paths, or 0 while frames do not know of the budget.
    #[inline]
    pub(crate) fn line(&self) -> u32 {
        self.line.load(Relaxed)
    }

    #[inline(always)]
    fn read(&'static self, delta: &mut Delta, lock: &TreeLock) -> bool {
        let (line, seen, (_held, jobs)) =
            (self.line(), self.seen.get(lock), self.lock_and_read_jobs());
        if line == 0 {
            return false;
        }
        self.record_counts();
        let notable = Some(self).filter(|_| self.alarm.is_unread() || self.has_no_reference());
        *delta = Delta {
            line,
            own: seen.advance_to(self.activity() + jobs),
            notable,
            ..Delta::default()
        };
        if self.threads().next().is_none() {
            // With no thread's credit here, every change takes the budget's lock and marks it dirty. The exception is a
            // job's counts, and a job marks the budget when it ends.
            self.dirty.set_clean(true);
            return false;
        }
        let close = || self.threads().for_each(|credit| credit.usage.window.close());
        seen.step(&self.dirty, !delta.is_empty(), close)
    }

    /// Makes frames read this budget and its allocators, whose first deltas will be all that they have done so far.
    /// Those leave out the values that the budget's ended shares had borrowed, which are returned instead.
    pub(crate) fn begin_deltas(&self, line: u32) -> Activity {
        let lock = &TreeLock::hold();
        if DIRTY.reserve(2 * self.number()).is_none() {
            PLACES.complain(LEFT_OUT);
        }
        self.line.store(line, Relaxed);
        self.dirty.member.store(2 * self.number(), Relaxed);
        self.dirty.notify_frames();
        for at in self.registrations.get(lock).iter() {
            // SAFETY: `at` comes from this budget's list, and `Registered::unlist` calls `end_deltas_of` for it.
            unsafe { self.begin_deltas_of(at, lock) };
        }
        Activity { allocs: self.borrowed.get(), frees: self.borrowed.get(), ..Activity::default() }
    }

    /// Stops frames from reading this budget, and returns its last delta.
    pub(crate) fn end_deltas(&'static self) -> Delta {
        let mut delta = Delta::default();
        self.read(&mut delta, &TreeLock::hold());
        self.line.store(0, Relaxed);
        self.dirty.member.store(0, Relaxed);
        delta
    }

    /// # Safety
    /// `at` is listed in this budget, and `end_deltas_of` is called before it leaves.
    pub(super) unsafe fn begin_deltas_of(&self, at: NonNull<Registration>, lock: &TreeLock) {
        if self.line() == 0 {
            return;
        }
        let prepare = |place| ALLOCATORS.get_or_make(place).and(DIRTY.reserve(2 * place + 1));
        let member = PLACES.alloc(prepare).map_or(0, |place| 2 * place + 1);
        let Some(seen) = SeenAllocator::at(member, lock) else {
            return PLACES.complain(LEFT_OUT);
        };
        // SAFETY: a listed allocator stays while the lock is held.
        let allocator = unsafe { Registration::allocator(at) };
        let always_read = ALWAYS_READ.get(lock);
        seen.allocator.set(Some(allocator.into()));
        seen.line.set(self.line());
        seen.is_always_read
            .set(always_read.get() < MOST_ALWAYS_READ && allocator.credit().is_none());
        always_read.update(|count| count + usize::from(seen.is_always_read.get()));
        allocator.dirty_flag().member.store(member, Relaxed);
        allocator.dirty_flag().notify_frames();
    }
}

/// Stops frames from reading an allocator. Returns the counts of it that they have seen, and any unread delta of the
/// values that it has borrowed.
pub(super) fn end_deltas_of(
    allocator: &dyn Allocator,
    lock: &TreeLock,
) -> (Activity, Option<Delta>) {
    let member = allocator.dirty_flag().member.load(Relaxed);
    let Some(seen) = SeenAllocator::at(member, lock) else { return Default::default() };
    let last = seen.borrowed_delta(allocator);
    ALWAYS_READ.get(lock).update(|count| count - usize::from(seen.is_always_read.take()));
    seen.allocator.take();
    seen.borrowed.take();
    PLACES.free(member / 2);
    (seen.own.take(), Some(last).filter(|last| !last.is_empty()))
}

/// Reads all that is dirty. `add` gets the deltas a batch at a time.
#[inline]
pub(crate) fn read(mut add: impl FnMut(&[Delta])) {
    /// How many members ahead to prefetch. The processor drops prefetches if there are too many at once.
    const AHEAD: usize = 6;
    let mut deltas = [Delta::default(); 64];
    FRAME.store(FRAME.load(Relaxed).wrapping_add(1), Relaxed);
    DIRTY.take_in_batches(|members| {
        let lock = TreeLock::hold_after_others();
        let allocator = |member: u32| SeenAllocator::at(member, &lock);
        let budget =
            |member: u32| Node::with_number(member / 2).filter(|_| member.is_multiple_of(2));
        let prefetch_counts = |&member: &u32| match allocator(member) {
            Some(seen) => seen.prefetch_allocator(),
            None => budget(member).into_iter().for_each(|node| prefetch_value(node)),
        };
        members
            .iter()
            .filter_map(|&member| allocator(member))
            .for_each(|seen| prefetch_value(seen));
        members.iter().take(AHEAD).for_each(prefetch_counts);
        let (mut found, mut still_dirty) = (0, 0);
        for at in 0..members.len() {
            members.get(at + AHEAD).map(prefetch_counts);
            let delta = &mut deltas[found];
            *delta = Delta::default();
            let stays_dirty = match allocator(members[at]) {
                Some(seen) => seen.read(delta),
                None => budget(members[at]).is_some_and(|node| node.read(delta, &lock)),
            };
            found += usize::from(!delta.is_empty() || delta.notable.is_some());
            members[still_dirty] = members[at];
            still_dirty += usize::from(stays_dirty);
        }
        drop(lock);
        DIRTY.mark_all(&members[..still_dirty]);
        add(&deltas[..found]);
    });
}
