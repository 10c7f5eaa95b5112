//! A *job* is a scope under a budget, which `scope_in` opens. A job has scopes and counts of its own, and its budget
//! pays for the space that it takes.
//!
//! A job runs within an ordinary scope, its *lender*. The lender's space becomes the job's *stash*, from which the job
//! takes before it asks the arena. So a job that needs no more than the last one takes no lock of the arena.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::blocks::Extent;
use super::bump::Bump;
use super::free_space::{Placement, Request};
use super::scopes::Scopes;
use super::space::BumpSpace;
use crate::budget::{Budget, JobCharge, RecorderHook};
use crate::error::Result;
use crate::stats::{OwnerKind, Stats};
use crate::sys::Hooks;

/// If a job's limits leave it at most this many bytes, it asks for all of them as its stash. Its lists then grow in
/// place, so it can use the whole limit, wherever other users of the arena have left their values.
const LARGEST_PLANNED_STASH: usize = 16 * 1024;

pub(super) struct Job {
    scopes: Scopes,
    /// The charge to the job's budget, which is the peak of `taken`. As with an arena's blocks, the charge does not
    /// fall until the job ends.
    pub(super) charge: JobCharge,
    taken: Cell<usize>,
    lender: NonNull<Bump>,
    /// `planned` is the size of the stash that the job asked its lender for, and `lent` is what it got.
    planned: usize,
    lent: Extent,
    stash: Cell<Extent>,
    /// The live bytes of the lender's scopes when the job began.
    outer_bytes: usize,
}

impl Job {
    /// Makes a job at `place`, and gives its bump.
    ///
    /// # Safety
    /// `place` is writable memory for a job, and `lender` is the bump of a scope that has just been opened. `place`,
    /// `lender` and `budget` stay where they are until `close`.
    #[inline(never)]
    pub(super) unsafe fn open<'a>(
        place: NonNull<Self>,
        lender: &Bump,
        budget: &Budget,
    ) -> &'a Bump {
        let outer = lender.scopes();
        let account = &outer.arena().account;
        let path =
            account.path().and_then(|_| Hooks::path_of(budget, account.name(), OwnerKind::Arena));
        let charge = JobCharge::new(budget, account.budget());
        outer.is_crowded.set(true);
        let most = || LARGEST_PLANNED_STASH.min(4 * outer.arena().piece_bytes());
        let planned = charge.room().map_or(0, |room| room.min(most()));
        let lent = lender.lend_space(planned);
        // SAFETY: the caller gives us the place, and keeps all that the job points to.
        unsafe {
            place.write(Self {
                scopes: Scopes::new(),
                charge,
                taken: Cell::new(0),
                lender: lender.into(),
                planned,
                lent,
                outer_bytes: outer.live_bytes(),
                stash: Cell::new(lent),
            });
            let job = place.as_ref();
            job.scopes.settle(outer.raw_arena(), Some((job, path)));
            job.scopes.outermost()
        }
    }

    /// # Safety
    /// The scopes within the job are closed, and neither the job nor any of its values is used again.
    #[inline(never)]
    pub(super) unsafe fn close(&self) {
        let outer = self.outer();
        outer.earlier_peak.raise_to(outer.live_bytes() + self.scopes.live_bytes());
        let end = || {
            if self.taken.get() > 0 {
                self.scopes.recall_own(0);
            }
            let (stats, wanted) = (self.scopes.stats(), self.charge.bytes().max(self.planned));
            outer.earlier_peak.raise_to(self.outer_bytes + stats.peak_bytes);
            self.charge.end(stats);
            // SAFETY: the stash is from the arena, and the job is not used again.
            unsafe { self.lender().end_lending(self.lent, self.stash.get(), wanted) };
        };
        // SAFETY: the caller has given up the values.
        unsafe { self.scopes.outermost().empty_and(end) };
    }

    pub(super) fn lender(&self) -> &Bump {
        // SAFETY: the caller of `open` keeps the lender alive until the job is closed.
        unsafe { self.lender.as_ref() }
    }

    pub(super) fn outer(&self) -> &Scopes {
        self.lender().scopes()
    }

    #[inline]
    pub(super) fn take_from_stash(&self, request: Request) -> Option<Extent> {
        let stash = self.stash.get();
        let is_in_place = !matches!(request.place, Placement::At(start) if start != stash.start);
        (is_in_place && request.least <= stash.bytes).then(|| {
            let (taken, rest) =
                stash.split_at(request.most.min(stash.bytes), self.scopes.arena().spread());
            self.stash.set(rest);
            taken
        })
    }

    /// Keeps an extent that the job is giving back, if it ends where the stash starts.
    #[inline]
    pub(super) fn try_stash(&self, extent: Extent) -> bool {
        let stash = self.stash.get();
        let is_next_to_it = extent.end(self.scopes.arena().spread()) == stash.start;
        if is_next_to_it {
            self.stash.set(Extent { start: extent.start, bytes: extent.bytes + stash.bytes });
        }
        is_next_to_it
    }

    pub(super) fn give_up_stash(&self) {
        let stash = self.stash.replace(BumpSpace::NONE.extent);
        if stash.bytes > 0 {
            // SAFETY: no bump uses the stash, which came from the arena by way of the lender.
            unsafe { self.scopes.arena().give_back(stash) };
        }
    }

    /// Cuts the request down to what the job's limits allow. Fails if even `request.least` would pass a limit.
    pub(super) fn admit(&self, request: Request) -> Result<Request> {
        let check = || self.charge.check(self.taken.get().saturating_add(request.least));
        if check().is_err() {
            self.scopes.recall_own(0);
            check()?;
        }
        Ok(request.at_most(self.charge.allowance() - self.taken.get()))
    }

    /// Counts `bytes` more as taken, and raises the charge to match. The bytes count as taken even if the charge is
    /// refused, until they are given back.
    pub(super) fn note_taken(&self, bytes: usize) -> Result<()> {
        self.taken.update(|taken| taken + bytes);
        // SAFETY: the job stays where it is until `close`, and the counts of its scopes are atomic.
        unsafe { self.charge.raise_to(self.taken.get(), NonNull::from(&self.scopes)) }
    }

    pub(super) fn note_given_back(&self, bytes: usize) {
        self.taken.update(|taken| taken - bytes);
    }

    pub(super) fn stats(&self) -> Stats {
        Stats {
            refused: self.charge.refused(),
            reserved_bytes: self.charge.bytes(),
            ..self.scopes.stats()
        }
    }
}
