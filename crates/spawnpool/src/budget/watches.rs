//! Finds what budgets and allocators have done since the last frame, at the cost of those that did
//! anything. The tracked heap has its own way.
//!
//! Once frames have begun, each has a watch, with its counts as they were last read. Only those that
//! are awake are read.
//!
//! A share is an allocator too, but waking costs it more, so one that is often used stays awake through a few
//! idle frames.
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
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::locks::TreeLock;
use super::node::{Allocator, Node, NodeRef, Registration, TreeCell};
use super::watched::Watched;
use crate::raw::{MarkedSet, Numbers, Table};
use crate::stats::{Activity, Stats};
use crate::sys::{prefetch, prefetch_value};

/// Reading a share in this many frames costs about as much as waking it once.
const IDLE_FRAMES_OF_A_SHARE: u8 = 8;

/// Counts the times that the watches have been read. It wraps.
static FRAME: AtomicU16 = AtomicU16::new(0);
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
    Allocator(NonNull<dyn Allocator>),
}

// SAFETY: it is followed only under the tree's lock, and is cleared before what it points to leaves.
unsafe impl Send for Target {}

#[derive(Default)]
struct Watch {
    target: Cell<Target>,
    /// What frames call it. An allocator has its budget's.
    label: Cell<u32>,
    /// For a share: the frame that last had news of it, and the idle ones that it may still stay awake for.
    last_used: Cell<u16>,
    idle_frames_left: Cell<u8>,
    /// An allocator's counts, or what a budget's ended shares had borrowed.
    seen: Cell<Activity>,
    /// For a budget: what its allocators did between their last reading and their end. For a share: what
    /// it has borrowed.
    other: Cell<Activity>,
}

/// What a watch has found.
#[derive(Clone, Copy, Default)]
pub(crate) struct News {
    pub(crate) label: u32,
    /// It counts for the budget and all above it.
    pub(crate) own: Activity,
    /// It counts for this budget alone or, for a share, up to but without the budget of `pools_label`.
    pub(crate) borrowed: Activity,
    pub(crate) pools_label: Option<u32>,
}

impl News {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.own == Activity::default() && self.borrowed == Activity::default()
    }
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
        self.idle_frames_left.take();
        self.seen.take();
        self.other.take();
        watched.number.get().inspect(|&number| NUMBERS.free(number));
    }

    fn advance_to(&self, now: &Stats) -> Activity {
        let now = Activity::of(now);
        now - self.seen.replace(now)
    }

    fn read_budget(&self, node: &Node) -> News {
        let held = node.latch.hold();
        node.watched.is_asleep.store(true, Relaxed);
        let borrowed = self.advance_to(&node.borrowed_by_ended());
        drop(held);
        News { label: self.label.get(), own: self.other.take(), borrowed, pools_label: None }
    }

    #[inline(always)]
    fn prefetch_target(&self) {
        match self.target.get() {
            Target::Nothing => {}
            Target::Budget(node) => prefetch_value(node.as_ptr()),
            Target::Allocator(allocator) => {
                // SAFETY: a watch ends before its target leaves the tree.
                let bytes = size_of_val(unsafe { allocator.as_ref() });
                let start = allocator.cast::<u8>().as_ptr();
                (0..bytes + 63)
                    .step_by(64)
                    .for_each(|at| prefetch(start.wrapping_add(at.min(bytes - 1))));
            }
        }
    }

    /// A share whose last two uses were close together will probably be used again soon.
    #[inline(always)]
    fn is_share_idle(&self, is_used: bool) -> bool {
        if !is_used {
            return self.idle_frames_left.replace(self.idle_frames_left.get().saturating_sub(1))
                == 0;
        }
        let frame = FRAME.load(Relaxed);
        let gap = frame.wrapping_sub(self.last_used.replace(frame));
        let is_often_used = gap <= IDLE_FRAMES_OF_A_SHARE.into();
        self.idle_frames_left.set(if is_often_used { IDLE_FRAMES_OF_A_SHARE } else { 0 });
        false
    }

    /// Returns whether it must be read again in the next frame.
    #[inline(always)]
    fn read(&self, news: &mut News, lock: &TreeLock) -> bool {
        *news = News { label: self.label.get(), ..News::default() };
        // SAFETY: a watch ends before its target leaves the tree, and `self` borrows the tree's lock.
        let allocator = unsafe {
            match self.target.get() {
                Target::Nothing => return false,
                Target::Budget(node) => {
                    *news = self.read_budget(node.as_ref());
                    return false;
                }
                Target::Allocator(allocator) => allocator.as_ref(),
            }
        };
        let (is_asleep, counts) = (&allocator.watched().is_asleep, allocator.counts());
        news.own = self.advance_to(&counts);
        let mut is_idle = news.is_empty();
        if let Some(share) = allocator.credit() {
            let borrowed = Activity::of(&share.books.borrowed.stats());
            news.borrowed = borrowed - self.other.replace(borrowed);
            if news.borrowed != Activity::default() {
                news.pools_label = share.pools_budget.label(lock);
            }
            is_idle = self.is_share_idle(!news.is_empty());
        }
        let was_asleep = is_asleep.load(Relaxed);
        is_asleep.store(is_idle || allocator.watched().tells_of_each_use, Relaxed);
        if is_idle {
            allocator.shut_fast_paths();
        }
        !(is_idle && was_asleep)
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
        watch.other.set(Activity::of(&self.inherited(lock)));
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
            let allocator = unsafe { Registration::allocator(at) };
            Watch::begin(allocator.watched(), Target::Allocator(allocator.into()), label, lock);
        }
    }

    pub(super) fn unwatch_allocator(
        &self,
        allocator: &dyn Allocator,
        last: &Stats,
        lock: &TreeLock,
    ) {
        let watches = Watch::of(allocator.watched(), lock).zip(Watch::of(&self.watched, lock));
        let Some((watch, own)) = watches else { return };
        own.other.set(own.other.get() + watch.advance_to(last));
        self.watched.note_use();
        // These budgets are about to inherit all that a share has borrowed, of which frames have had a part.
        let share = allocator.credit().filter(|share| share.books.borrowed.stats().allocs > 0);
        for node in share.into_iter().flat_map(|share| share.span().nodes()) {
            if let Some(heir) = Watch::of(&node.watched, lock) {
                heir.seen.set(heir.seen.get() + watch.other.get());
                node.watched.note_use();
            }
        }
        watch.end(allocator.watched());
    }
}

pub(crate) fn has_alarmed() -> bool {
    ALARMED.has_any()
}

/// The budgets whose alarm has rung for other than the heap. It must be run to its end.
pub(crate) fn take_alarmed() -> impl Iterator<Item = NodeRef> {
    ALARMED.take().filter_map(|number| {
        let lock = &TreeLock::hold();
        let Target::Budget(node) = WATCHES.get(number)?.get(lock).target.get() else { return None };
        // SAFETY: a watch ends before its target leaves the tree.
        unsafe { node.as_ref() }.upgrade(lock)
    })
}

/// Reads the watches that are awake. `tell` gets their news a batch at a time.
#[inline]
pub(crate) fn read(mut tell: impl FnMut(&[News])) {
    /// The processor drops fetches if there are too many at once.
    const AHEAD: usize = 6;
    let mut news = [News::default(); 64];
    FRAME.store(FRAME.load(Relaxed).wrapping_add(1), Relaxed);
    AWAKE.take_in_batches(|numbers| {
        let lock = TreeLock::hold_after_others();
        let watch = |number: u32| WATCHES.get(number).map(|watch| watch.get(&lock));
        let watches = || numbers.iter().filter_map(|&number| watch(number));
        watches().for_each(|watch| prefetch_value(watch));
        watches().take(AHEAD).for_each(Watch::prefetch_target);
        let (mut told, mut awake) = (0, 0);
        for at in 0..numbers.len() {
            numbers.get(at + AHEAD).and_then(|&later| watch(later)).map(Watch::prefetch_target);
            let Some(watch) = watch(numbers[at]) else { continue };
            let stays_awake = watch.read(&mut news[told], &lock);
            told += usize::from(!news[told].is_empty());
            numbers[awake] = numbers[at];
            awake += usize::from(stays_awake);
        }
        drop(lock);
        AWAKE.mark_all(&numbers[..awake]);
        tell(&news[..told]);
    });
}
