//! Credit: room under the limits that a share may spend without asking its budgets.
//!
//! The pool's budget has paid for the blocks, so a share's values are charged only to the budgets
//! below that one. Those are not told of each call. They book a window, and the share's live bytes
//! move freely within it:
//!
//! ```text
//! 0 ............. floor ........ live ........ ceiling
//! | surely live   |            slack           |
//!
//! a budget's credit = the sum of the ceilings below it; this is what its limit binds
//! a budget's slack  = the sum of the widths; its true bytes are at most this much lower
//! ```
//!
//! No window is given that could carry a budget across a limit. When something else could, such as a
//! request that seems not to fit, the slack is *recalled*: each window below shrinks to its live bytes.
//! So a limit binds to the chunk, and a refusal or an overrun is never false.

use super::chain::{Chain, Span};
use super::limits::{self, Obstacle};
use super::locks::TreeLock;
use super::node::{Allocator, Node, NodeRef};
use crate::error::Result;
use crate::stats::Stats;
use crate::sys::os;
use crate::sys::sync::{Counter, Gauge, Window};

/// A ceiling is at least this, so that a small actor asks once.
const LEAST_CEILING: usize = 512;
/// Each bound is at most this far from the live bytes, so that a share which shrinks gives room back.
const REACH: usize = 32 * 1024;
/// What a recall costs beyond its walk, in slow calls. It is mostly the fence on every thread.
const FIXED_COST_OF_A_RECALL: usize = 64;

/// What the fast paths of a share write. `spawnpool/share_paths.h` has this layout.
#[repr(C)]
pub(crate) struct Usage {
    pub(crate) window: Window,
    /// The most that has been live since its budget's peak was reset.
    pub(crate) high: Gauge,
}

impl Usage {
    pub(crate) const fn new() -> Self {
        Self { window: Window::new(), high: Gauge::new(0) }
    }
}

/// The rest of a share's numbers.
#[derive(Default)]
pub(crate) struct Books {
    /// The window as its budgets know it, which stays so while the real one is shut. The latch of the
    /// share's budget guards both.
    floor: Gauge,
    ceiling: Gauge,
    /// The highest `high` before the last reset.
    earlier_peak: Gauge,
    pub(crate) borrowed: Borrowed,
}

/// A share's values that are not in its runs, but in the pool's own chunks or its fallback. The pool
/// counts these too, so only the budgets below the pool's take them from the share.
#[derive(Default)]
pub(crate) struct Borrowed {
    allocs: Counter,
    frees: Counter,
    pub(crate) bytes: Gauge,
}

impl Borrowed {
    #[inline]
    pub(crate) fn add(&self, bytes: usize) {
        self.bytes.add(bytes);
        self.allocs.increment();
    }

    #[inline]
    pub(crate) fn remove(&self, bytes: usize) {
        self.bytes.sub(bytes);
        self.frees.increment();
    }

    #[inline]
    pub(crate) fn stats(&self) -> Stats {
        // Frees first: every one that we see has its allocation counted already.
        let frees = self.frees.get();
        Stats { frees, allocs: self.allocs.get(), live_bytes: self.bytes.get(), ..Stats::default() }
    }
}

/// One share's credit. One thread at a time may call the methods that move its window.
#[derive(Clone, Copy)]
pub(crate) struct Credit<'a> {
    pub(crate) usage: &'a Usage,
    pub(crate) books: &'a Books,
    pub(crate) budget: &'a NodeRef,
    /// The share's own budget, or one above it.
    pub(crate) pools_budget: &'a NodeRef,
}

/// Which windows a share can use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Terms {
    Free,
    /// It has no handle left, and so must notice its last free.
    AboveZero,
    /// Its slack could not be recalled, so it gets none.
    NoSlack,
}

/// Set if a budget may have crossed a limit. Finding out takes the tree's lock, so the caller must
/// let go of its share first.
#[must_use]
pub(crate) struct Review(Option<NodeRef>);

impl Review {
    pub(crate) const NONE: Self = Self(None);

    #[inline(always)]
    pub(crate) fn carry_out(self) {
        #[cold]
        fn review(budget: NodeRef) {
            limits::review(&budget);
        }
        if let Some(budget) = self.0 {
            review(budget);
        }
    }
}

impl<'a> Credit<'a> {
    #[inline]
    pub(super) fn span(self) -> Span<'a> {
        Span { first: self.budget, end: Some(self.pools_budget) }
    }

    /// From any thread. An allocation that is still asking for credit is left out.
    #[inline]
    pub(crate) fn live(self) -> usize {
        self.usage.window.live().min(self.books.ceiling.get())
    }

    /// The most that has ever been live.
    pub(crate) fn peak(self) -> usize {
        self.usage.high.get().max(self.books.earlier_peak.get())
    }

    pub(super) fn unspent(self) -> usize {
        self.books.ceiling.get().saturating_sub(self.usage.window.live())
    }

    fn slack(self) -> usize {
        self.books.ceiling.get().saturating_sub(self.books.floor.get())
    }

    /// Tells the budgets of a new window. Their latches are held.
    #[inline(always)]
    fn book(self, floor: usize, ceiling: usize) {
        let before = (self.books.ceiling.get(), self.slack());
        if before != (ceiling, ceiling - floor) {
            let credit = ceiling.wrapping_sub(before.0);
            let slack = (ceiling - floor).wrapping_sub(before.1);
            for node in self.span().nodes() {
                node.change_credit(credit, slack);
            }
            self.books.floor.set(floor);
            self.books.ceiling.set(ceiling);
        }
    }

    /// Whether the limits below the pool's budget would admit `bytes` more now.
    pub(crate) fn check(self, bytes: usize) -> Result<()> {
        limits::check_span(self.span(), bytes)
    }

    /// Takes the latches, and books the live bytes with no slack. The window is about to move by up to `bytes`.
    #[inline(always)]
    fn begin_move(self, bytes: usize) -> Chain<'a> {
        let (span, live) = (self.span(), self.usage.window.live());
        for node in span.nodes() {
            node.publish_if_near_limit(bytes.saturating_add(REACH));
        }
        let chain = span.latch();
        self.book(live, live);
        // The window stays shut after a refusal, so that frames notice the next call, whatever that is.
        self.usage.window.shut();
        chain
    }

    /// `begin_move`, if the limits admit `bytes` more.
    #[inline(always)]
    fn begin_rise(self, bytes: usize) -> Result<Chain<'a>, Obstacle<'a>> {
        let chain = self.begin_move(bytes);
        limits::find_obstacle(self.span(), bytes)?;
        Ok(chain)
    }

    /// Adds `bytes` to what is live, if the limits admit them, and moves the window there.
    pub(crate) fn spend(self, bytes: usize, terms: Terms) -> Result<Review, Obstacle<'a>> {
        let _chain = self.begin_rise(bytes)?;
        Ok(self.open(bytes, terms))
    }

    /// Whether `spend` would admit `bytes`. It leaves the window shut.
    pub(crate) fn admits(self, bytes: usize) -> Result<(), Obstacle<'a>> {
        self.begin_rise(bytes).map(drop)
    }

    /// Holds room for a value that has no memory yet. The room binds, but is in no count or peak. `end_hold`
    /// must follow.
    pub(crate) fn hold(self, bytes: usize) -> Result<(), Obstacle<'a>> {
        let _chain = self.begin_rise(bytes)?;
        self.span().nodes().for_each(|node| node.balance.pending.add(bytes));
        Ok(())
    }

    /// Makes the bytes that `hold` admitted live, or gives their room back.
    pub(crate) fn end_hold(self, bytes: usize, is_placed: bool, terms: Terms) -> Review {
        let _chain = self.begin_move(0);
        self.span().nodes().for_each(|node| node.balance.pending.sub(bytes));
        self.open(if is_placed { bytes } else { 0 }, terms)
    }

    /// Moves the window to the live bytes, which have left it.
    pub(crate) fn follow(self, terms: Terms) -> Review {
        let _chain = self.begin_move(0);
        self.open(0, terms)
    }

    /// Adds `more` to the live bytes, and books the widest window that crosses no limit. It follows `begin_move`.
    fn open(self, more: usize, terms: Terms) -> Review {
        let live = self.usage.window.live() + more;
        self.usage.window.set_live(live);
        // A ceiling far past the share's own peak would show in the peaks above it.
        let wanted = self.usage.high.get().max(live + live / 4).max(LEAST_CEILING);
        let reach = if terms == Terms::NoSlack { 0 } else { REACH };
        let (mut down, mut up) = (reach.min(live), reach.min(wanted - live));
        for node in self.span().nodes() {
            let (may_fall, may_rise) = node.leeway(more);
            (down, up) = (down.min(may_fall), up.min(may_rise));
        }
        let (floor, ceiling) = (live - down, live + up);
        self.book(floor, ceiling);
        self.usage.window.open(floor.max((terms == Terms::AboveZero).into()), ceiling);
        self.review()
    }

    #[inline(always)]
    fn review(self) -> Review {
        Review(self.span().nodes().any(|node| node.needs_review()).then(|| self.budget.clone()))
    }

    /// Takes an ending share off the books, and leaves its budgets what they need of its history.
    pub(super) fn close(self) -> Review {
        let _chain = self.span().latch();
        self.book(0, 0);
        let (high, borrowed) = (self.usage.high.get(), self.books.borrowed.frees.get());
        self.span().nodes().for_each(|node| node.balance.inherit_from_share(high, borrowed));
        self.review()
    }

    /// Shrinks the window to the live bytes, unless its share has opened it again. The share's thread
    /// has had time to see that it was shut.
    fn settle(self, resets_peak: bool) {
        let _chain = self.span().latch();
        let live = self.live();
        if self.usage.window.is_shut() {
            self.book(live, live);
        }
        if resets_peak {
            // The budgets above the one that is being reset keep the old peak.
            let high = self.usage.high.get();
            self.span().nodes().for_each(|node| node.balance.inherit_from_share(high, 0));
            self.books.earlier_peak.set(self.peak());
            self.usage.high.set(live);
        }
    }
}

/// Why slack is recalled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RecallFor {
    /// A request needs the room. That can happen again and again.
    Room,
    /// A limit has been changed or passed.
    Limit,
    /// The shares also start their peaks again.
    Peak,
}

/// Takes back the slack of every share at or below `top`.
#[cold]
pub(super) fn recall(top: &Node, reason: RecallFor) {
    let lock = &TreeLock::hold();
    let shares = || {
        let allocators = top.subtree_upwards(lock).flat_map(|node| node.allocators(lock));
        allocators.filter_map(|allocator: &dyn Allocator| Some((allocator, allocator.credit()?)))
    };
    if reason == RecallFor::Room {
        let size = |node: &Node| 1 + node.allocators(lock).count();
        let steps = top.subtree_upwards(lock).map(size).sum::<usize>();
        let _held = top.latch.hold();
        top.balance.contention.begin(steps + FIXED_COST_OF_A_RECALL, shares().count());
    }
    let mut needs_fence = false;
    for (share, credit) in shares() {
        credit.usage.window.shut();
        needs_fence |= !share.wait_for_call();
    }
    if needs_fence {
        os::fence_other_threads();
    }
    shares().for_each(|(_, credit)| credit.settle(reason == RecallFor::Peak));
}
