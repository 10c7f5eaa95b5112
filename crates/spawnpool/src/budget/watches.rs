//! Finds what budgets and allocators have done since the last frame, at the cost of those that did
//! anything. The tracked heap has its own way.
//!
//! Once frames have begun, each has a watch, with its counts as they were last read. Only those that
//! are awake are read.
//!
//! A budget changes under its latch, so it falls asleep at once. An allocator's thread takes no lock,
//! and may be in a call at any moment, so it goes in two steps:
//!
//! ```text
//! read: changed     it stays awake
//! read: unchanged   it is told that it is asleep, and its fast paths are shut
//! read: unchanged   they are shut again, in case a racing call opened one, and it is left alone
//! ```
//!
//! Counts are cumulative. So if a call is held up across both steps, it is only late.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::hooks::TrackerHook;
use super::locks::TreeLock;
use super::node::{Node, NodeRef, Registration, TreeCell};
use super::watched::Watched;
use crate::raw::{Group, MarkedSet, Numbers, Table};
use crate::stats::{Activity, Stats};
use crate::sys::Hooks;

pub(super) static AWAKE: MarkedSet = MarkedSet::new();
/// The budgets whose alarm has rung.
pub(super) static ALARMED: MarkedSet = MarkedSet::new();
static WATCHES: Table<TreeCell<Watch>> = Table::new();
/// Used under the tree's lock.
static NUMBERS: Numbers = Numbers::new();

#[derive(Clone, Copy, Default)]
enum Target {
    #[default]
    Nothing,
    Budget(NonNull<Node>),
    Allocator(NonNull<Registration>),
}

// SAFETY: it is followed only under the tree's lock, and is cleared before what it points to leaves.
unsafe impl Send for Target {}

#[derive(Default)]
struct Watch {
    target: Cell<Target>,
    /// What frames call it. An allocator has its budget's.
    label: Cell<u32>,
    /// An allocator's counts, or what a budget has borrowed.
    seen: Cell<Activity>,
    /// For a budget: what its allocators did between their last reading and their end.
    left_over: Cell<Activity>,
}

/// What a watch has found.
#[derive(Clone, Copy, Default)]
pub(crate) struct News {
    pub(crate) label: u32,
    /// It counts for the budget and all above it.
    pub(crate) own: Activity,
    /// It counts for this budget alone, since each above it has its own.
    pub(crate) borrowed: Activity,
}

impl Watch {
    fn of<'a>(watched: &Watched, lock: &'a TreeLock) -> Option<&'a Self> {
        Some(WATCHES.get(watched.number.get()?)?.get(lock))
    }

    fn begin<'a>(
        watched: &Watched,
        target: Target,
        label: u32,
        lock: &'a TreeLock,
    ) -> Option<&'a Self> {
        let prepare = |number| {
            WATCHES.get_or_make(number).and(AWAKE.reserve(number)).and(ALARMED.reserve(number))
        };
        let Some(number) = NUMBERS.alloc(prepare) else {
            NUMBERS.complain("budgets and pools in frames; the others are left out of them");
            return None;
        };
        let watch = WATCHES.get(number)?.get(lock);
        watch.target.set(target);
        watch.label.set(label);
        watched.number.set(number);
        watched.wake();
        Some(watch)
    }

    fn end(&self, watched: &Watched) {
        self.target.take();
        self.seen.take();
        watched.number.get().inspect(|&number| NUMBERS.free(number));
    }

    fn advance_to(&self, now: &Stats) -> Activity {
        let now = Activity::of(now);
        now - self.seen.replace(now)
    }

    fn read_budget(&self, node: &Node) -> News {
        let held = node.latch.hold();
        node.watched.is_asleep.store(true, Relaxed);
        let borrowed = self.advance_to(&node.balance.borrowed.stats());
        drop(held);
        News { label: self.label.get(), own: self.left_over.take(), borrowed }
    }
}

impl Node {
    pub(crate) fn label(&self, lock: &TreeLock) -> Option<u32> {
        Some(Watch::of(&self.watched, lock)?.label.get())
    }

    /// Gives it and its allocators a watch. Their first news is all that they have done so far.
    /// Returns false if there is no room.
    pub(crate) fn watch(&self, label: u32, lock: &TreeLock) -> bool {
        let target = Target::Budget(self.into());
        let Some(watch) = Watch::begin(&self.watched, target, label, lock) else { return false };
        if self.alarm.is_unheard() {
            self.watched.note_alarm();
        }
        let heap_bytes = self.owner.get().map_or(0, Hooks::inherited_heap_bytes);
        watch.left_over.set(Activity { heap_bytes, ..Activity::of(&self.inherited(lock)) });
        // SAFETY: they are listed in this budget.
        self.registrations
            .get(lock)
            .iter()
            .for_each(|at| unsafe { self.watch_allocator(at, lock) });
        true
    }

    /// Gives its last news.
    pub(crate) fn unwatch(&self, lock: &TreeLock) -> Option<News> {
        let watch = Watch::of(&self.watched, lock)?;
        let news = watch.read_budget(self);
        watch.end(&self.watched);
        Some(news)
    }

    /// # Safety
    /// `at` is listed in this budget, and `unwatch_allocator` is called before it leaves.
    pub(super) unsafe fn watch_allocator(&self, at: NonNull<Registration>, lock: &TreeLock) {
        if let Some(label) = self.label(lock) {
            // SAFETY: a listed allocator stays while the lock is held.
            let watched = unsafe { Registration::allocator(at) }.watched();
            Watch::begin(watched, Target::Allocator(at), label, lock);
        }
    }

    pub(super) fn unwatch_allocator(&self, watched: &Watched, last: &Stats, lock: &TreeLock) {
        if let (Some(watch), Some(own)) = (Watch::of(watched, lock), Watch::of(&self.watched, lock))
        {
            own.left_over.set(own.left_over.get() + watch.advance_to(last));
            watch.end(watched);
            self.watched.note_use();
        }
    }
}

/// The watches that are awake, in groups for `read`.
pub(crate) fn take_awake() -> impl Iterator<Item = Group> {
    AWAKE.take()
}

/// The budgets whose alarm has rung for other than the heap. It must be run to its end.
pub(crate) fn take_alarmed() -> impl Iterator<Item = NodeRef> {
    ALARMED.take().flat_map(Group::numbers).filter_map(|number| {
        let lock = &TreeLock::hold();
        let Target::Budget(node) = WATCHES.get(number)?.get(lock).target.get() else { return None };
        // SAFETY: a watch ends before its target leaves the tree.
        unsafe { node.as_ref() }.upgrade(lock)
    })
}

/// `tell` runs under the tree's lock.
#[inline]
pub(crate) fn read(group: Group, mut tell: impl FnMut(News)) {
    let lock = &TreeLock::hold_after_others();
    let still_awake = group.filter(|number| {
        let Some(watch) = WATCHES.get(number).map(|watch| watch.get(lock)) else { return false };
        match watch.target.get() {
            Target::Nothing => false,
            Target::Budget(node) => {
                // SAFETY: a watch ends before its target leaves the tree.
                tell(watch.read_budget(unsafe { node.as_ref() }));
                false
            }
            Target::Allocator(at) => {
                // SAFETY: as above.
                let allocator = unsafe { Registration::allocator(at) };
                let own = watch.advance_to(&allocator.read().stats);
                if own != Activity::default() {
                    tell(News { label: watch.label.get(), own, ..News::default() });
                    allocator.watched().is_asleep.store(false, Relaxed);
                    return true;
                }
                let was_asleep = allocator.watched().is_asleep.swap(true, Relaxed);
                allocator.shut_fast_paths();
                !was_asleep
            }
        }
    });
    AWAKE.mark_group(still_awake);
}
