//! The part of a share that its fast paths never touch, and that its budget lists.
//!
//! This record is kept apart from the share's cell, so that cells are mostly values.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::handle::PoolHandle;
use super::lock_policy::LockPolicy;
use super::run::Ring;
use super::share::Share;
use super::shares::Shares;
use super::state::RawPool;
use crate::budget::{
    Allocator, Books, Budget, DirtyFlag, Reading, Registered, ShareCredit, TreeLock,
};
use crate::raw::{Linked, Links};
use crate::stats::{OwnerKind, Stats};
use crate::sys::sync::{Counter, OncePointer};

/// A share's record. Only the thread that is using the share may use the ring.
pub(super) struct ShareRecord<G: LockPolicy> {
    share: Share<G>,
    pub(super) books: Books,
    pub(super) dirty: DirtyFlag,
    /// A handle to the pool that has the blocks, which is never a share itself.
    pub(super) root: PoolHandle<G>,
    pub(super) ring: Ring,
    pub(super) refused: Counter,
    /// A pointer that the C library keeps with the share.
    pub(super) attachment: OncePointer<()>,
    /// The record's links in the pool's list of shares.
    links: Links<Self>,
}

// SAFETY: other threads use only the counters, the gauges and the window, and follow `root` no further
// than to the pool's budget and list of shares. In a shared pool the share's lock guards the ring.
unsafe impl<G: LockPolicy> Sync for ShareRecord<G> {}

impl<G: LockPolicy> Linked for ShareRecord<G> {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl<G: LockPolicy> ShareRecord<G> {
    /// `root` has been prepared for shares, and `share` outlives the result.
    pub(super) fn new(share: Share<G>, root: PoolHandle<G>) -> Self {
        let (books, dirty, ring, refused) = Default::default();
        let (attachment, links) = (OncePointer::new(), Links::new());
        Self { share, books, dirty, root, ring, refused, attachment, links }
    }

    pub(super) fn share(&self) -> Share<G> {
        self.share
    }

    #[inline(always)]
    pub(super) fn pool(&self) -> &RawPool<G> {
        // SAFETY: the root is never a share.
        unsafe { self.root.unshared().unwrap_unchecked() }
    }

    #[inline(always)]
    pub(super) fn shares(&self) -> &Shares<G> {
        // SAFETY: the pool was prepared before the share was made.
        unsafe { self.pool().shares().unwrap_unchecked() }
    }

    #[inline(always)]
    pub(super) fn budget(&self) -> &Budget {
        // SAFETY: this is the share's entry, which is set as the record is listed.
        unsafe { Registered::<Self>::budget_of_raw(self.share.entry.get()) }
    }

    #[inline(always)]
    pub(super) fn own_credit(&self) -> ShareCredit<'_> {
        let (usage, pools_budget) = (&self.share.usage, self.pool().account.budget().node());
        ShareCredit { usage, books: &self.books, budget: self.budget().node(), pools_budget }
    }

    /// Returns the counts of the values in runs, which the pool has not counted itself. The peak is that of the whole
    /// share, or 0 if it has never used a run.
    #[inline]
    pub(super) fn counts_in_runs(&self) -> Stats {
        // The frees are read first, so that each free that we see has its allocation counted too.
        let frees = self.share.frees.get();
        let (allocs, credit) = (self.share.allocs.get(), self.own_credit());
        let live_bytes = credit.live().saturating_sub(self.books.borrowed.bytes.get());
        let peak_bytes = if allocs > 0 { credit.peak() } else { 0 };
        Stats { allocs, frees, live_bytes, peak_bytes, ..Stats::default() }
    }

    pub(super) fn stats(&self) -> Stats {
        let mut stats = self.read().stats;
        stats.add_activity(&self.books.borrowed.stats());
        let peak_bytes = self.own_credit().peak().max(stats.live_bytes);
        Stats { peak_bytes, reserved_bytes: stats.live_bytes, ..stats }
    }
}

impl<G: LockPolicy> Allocator for ShareRecord<G> {
    fn read(&self) -> Reading {
        let stats = Stats { refused: self.refused.get(), ..self.counts_in_runs() };
        Reading { kind: OwnerKind::Pool, stats, demand: None }
    }

    #[cfg(feature = "std")]
    fn is_on_own_heap(&self) -> bool {
        self.pool().account.has_own_heap()
    }

    fn credit(&self) -> Option<ShareCredit<'_>> {
        Some(self.own_credit())
    }

    fn wait_for_call(&self) -> bool {
        self.share.lock().is_some()
    }

    fn note_listed(&self, entry: NonNull<()>, lock: &TreeLock) {
        self.share.entry.set(entry);
        // SAFETY: `note_unlisted` is called before the record goes.
        unsafe { self.shares().list(self.into(), lock) };
    }

    fn note_unlisted(&self, lock: &TreeLock) {
        // SAFETY: `note_listed` put this record in the list, and it is unlisted only once.
        unsafe { self.shares().unlist(self, lock) };
    }

    fn dirty_flag(&self) -> &DirtyFlag {
        &self.dirty
    }

    fn disable_fast_paths(&self) {
        self.share.usage.window.close();
    }

    /// A share is frozen before its pool, as it is newer or further down the tree.
    fn set_frozen(&self, is_frozen: bool) {
        if G::IS_SHARED {
            self.share.call_lock.set_frozen(is_frozen);
        }
    }
}
