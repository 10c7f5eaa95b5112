//! Opens and closes lanes, so that the peaks stay exact. `pool/peaks.rs` has the idea.
//!
//! A lane is listed when a slow path opens it, and closing all lanes visits only those listed. So
//! that costs no more than the slow paths before it did.

use super::bin::Stack;
use super::class::Class;
use super::lanes::{Lane, LaneId};
use super::lock_policy::{Inside, LockPolicy};
use super::state::State;

impl<G: LockPolicy> State<G> {
    #[inline]
    pub(super) fn grant(&self, class: &Class<G>, chunks: usize, _inside: Inside<'_>) {
        class.peak.grant(chunks);
        self.peak.grant(chunks * class.counted_bytes());
    }

    #[inline]
    pub(super) fn take_back(&self, class: &Class<G>, chunks: usize, _inside: Inside<'_>) {
        class.peak.take_back(chunks);
        self.peak.take_back(chunks * class.counted_bytes());
    }

    /// Every slow path starts with this, for the lane that it holds.
    #[inline]
    pub(super) fn close(&self, class: &Class<G>, stack: Stack<'_>, inside: Inside<'_>) {
        self.take_back(class, stack.close(), inside);
    }

    /// Afterwards what is granted is live, the peaks are up to date, and the pool is not rising.
    /// `held` is a lane that the caller holds and has closed.
    pub(super) fn close_all(&self, held: Option<LaneId>, inside: Inside<'_>) {
        let lane_of = |id: LaneId| self.class_numbered(id.class).lanes.get(id.lane);
        let first = self.first_listed.take();
        let listed = || core::iter::successors(first, |&id| lane_of(id).next_listed.get());
        for id in listed().filter(|&id| Some(id) != held) {
            self.close(self.class_numbered(id.class), lane_of(id).hold(inside).stack(), inside);
        }
        for id in listed() {
            lane_of(id).is_listed.set(false);
            self.class_numbered(id.class).peak.settle();
        }
        self.earlier_listed_count.set(self.listed_count.take());
        self.peak.settle();
        self.rising.set(false);
    }

    /// Grants one chunk of a class, or these bytes of the fallback, even past the peaks.
    #[inline]
    pub(super) fn make_way(
        &self,
        class: Option<&Class<G>>,
        bytes: usize,
        held: Option<LaneId>,
        inside: Inside<'_>,
    ) {
        let fits =
            || bytes <= self.peak.spare() && class.is_none_or(|class| class.peak.spare() > 0);
        if !self.rising.get() && !fits() {
            self.close_all(held, inside);
            self.rising.set(!fits());
        }
        class.inspect(|class| class.peak.grant(1));
        self.peak.grant(bytes);
    }

    /// Must come before anything is freed on a slow path.
    #[inline]
    pub(super) fn stop_rising(&self, held: Option<LaneId>, inside: Inside<'_>) {
        if self.rising.get() {
            self.close_all(held, inside);
        }
    }

    /// Lets the fast path go on in a closed lane, as far as the peaks allow.
    #[inline]
    pub(super) fn open(
        &self,
        class: &Class<G>,
        lane: &Lane<G>,
        stack: Stack<'_>,
        inside: Inside<'_>,
    ) {
        if !lane.is_listed.replace(true) {
            lane.next_listed.set(self.first_listed.replace(Some(lane.id)));
            self.listed_count.set(self.listed_count.get() + 1);
        }
        if self.is_orphan.get() {
            return;
        }
        let chunks =
            if self.rising.get() { stack.len() } else { self.fair_share(class, stack.len()) };
        self.grant(class, chunks, inside);
        stack.open(chunks, !self.rising.get());
    }

    /// How many of `wanted` chunks a lane gets, so that the other busy lanes get some too.
    #[inline]
    fn fair_share(&self, class: &Class<G>, wanted: usize) -> usize {
        let rivals = usize::from(self.listed_count.get().max(self.earlier_listed_count.get()));
        let wanted = wanted.min(class.peak.spare().div_ceil(class.lanes.count().min(rivals)));
        match self.peak.spare() {
            spare if (wanted * class.counted_bytes()).saturating_mul(rivals) <= spare => wanted,
            spare => wanted.min((spare / class.counted_bytes()).div_ceil(rivals)),
        }
    }
}
