//! How a share moves its own window. `booking.rs` explains credit.

use super::chain::LockedChain;
use super::limits::{self, Obstacle};
use super::node::{Node, ShareCredit};
use super::recall;
use crate::error::Result;

/// A ceiling is at least this, so that a small actor asks once.
const LEAST_CEILING: usize = 512;
/// Each bound is at most this far from the live bytes, so that a share which shrinks gives credit back.
const REACH: usize = 32 * 1024;

/// The restriction, if any, on the windows that a share may be given.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Terms {
    Free,
    /// The share has no handle left, so its floor stays above zero, which sends its last free down the slow path.
    AboveZero,
    /// The share's slack could not be recalled, so it gets none.
    NoSlack,
}

/// Holds a budget that may have crossed a limit. Finding out takes the tree's lock, so the caller must let go of its
/// share before it calls `carry_out`.
#[must_use]
pub(crate) struct Review(Option<&'static Node>);

impl Review {
    pub(crate) const NONE: Self = Self(None);

    #[inline(always)]
    pub(crate) fn carry_out(self) {
        #[cold]
        fn review(budget: &'static Node) {
            recall::review(budget);
        }
        if let Some(budget) = self.0 {
            review(budget);
        }
    }
}

impl ShareCredit<'_> {
    /// Whether the limits below the pool's budget would admit `bytes` more now.
    pub(crate) fn check(self, bytes: usize) -> Result<()> {
        limits::check_chain(self.chain(), bytes)
    }

    /// Takes the locks, and books the live bytes with no slack.
    #[inline(always)]
    fn begin_move(self) -> LockedChain {
        let (locked, live) = (self.chain().lock(), self.usage.window.live());
        self.book(live, live);
        // The window stays closed after a refusal, so that frames notice the next call, whatever that is.
        self.usage.window.close();
        locked
    }

    /// Does what `begin_move` does, and fails unless the limits admit `bytes` more.
    #[inline(always)]
    fn begin_rise(self, bytes: usize) -> Result<LockedChain, Obstacle> {
        let locked = self.begin_move();
        limits::find_obstacle(self.chain(), bytes)?;
        Ok(locked)
    }

    /// Adds `bytes` to what is live, if the limits admit them, and moves the window there.
    pub(crate) fn spend(self, bytes: usize, terms: Terms) -> Result<Review, Obstacle> {
        let _locked = self.begin_rise(bytes)?;
        Ok(self.open(bytes, terms))
    }

    /// Checks whether `spend` would admit `bytes`, and leaves the window closed.
    pub(crate) fn admits(self, bytes: usize) -> Result<(), Obstacle> {
        self.begin_rise(bytes).map(drop)
    }

    /// Holds bytes for a value that has no memory yet. The bytes count against the limits, but are in no count or peak.
    /// `end_hold` must follow.
    pub(crate) fn hold(self, bytes: usize) -> Result<(), Obstacle> {
        let _locked = self.begin_rise(bytes)?;
        self.chain().nodes().for_each(|node| node.balance.pending.add(bytes));
        Ok(())
    }

    /// Makes the bytes that `hold` admitted live, or gives them back.
    pub(crate) fn end_hold(self, bytes: usize, is_placed: bool, terms: Terms) -> Review {
        let _locked = self.begin_move();
        self.chain().nodes().for_each(|node| node.balance.pending.sub(bytes));
        self.open(if is_placed { bytes } else { 0 }, terms)
    }

    /// Moves the window to the live bytes, which have left it.
    pub(crate) fn follow(self, terms: Terms) -> Review {
        let _locked = self.begin_move();
        self.open(0, terms)
    }

    /// Adds `more` to the live bytes, and books the widest window that crosses no limit. `begin_move` must come first.
    fn open(self, more: usize, terms: Terms) -> Review {
        let live = self.usage.window.live() + more;
        self.usage.window.set_live(live);
        // A ceiling far past the share's own peak would show in the peaks above it.
        let wanted = self.usage.high.get().max(live + live / 4).max(LEAST_CEILING);
        let reach = if terms == Terms::NoSlack { 0 } else { REACH };
        let (mut down, mut up) = (reach.min(live), reach.min(wanted - live));
        for node in self.chain().nodes() {
            let (may_fall, may_rise) = node.leeway_of_a_share(more);
            (down, up) = (down.min(may_fall), up.min(may_rise));
        }
        let (floor, ceiling) = (live - down, live + up);
        self.book(floor, ceiling);
        self.usage.window.open(floor.max((terms == Terms::AboveZero).into()), ceiling);
        self.review()
    }

    #[inline(always)]
    fn review(self) -> Review {
        Review(self.chain().nodes().any(|node| node.needs_review()).then_some(self.budget))
    }

    /// Takes an ending share off the books, and leaves its budgets what they need of its history.
    pub(super) fn close(self) -> Review {
        let _locked = self.chain().lock();
        self.book(0, 0);
        let (high, borrowed) = (self.usage.high.get(), self.books.borrowed.stats().frees);
        self.chain().nodes().for_each(|node| node.inherit_from_share(high, borrowed));
        self.review()
    }
}
