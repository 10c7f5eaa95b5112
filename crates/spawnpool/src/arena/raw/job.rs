//! A scope under a budget. It has scopes and counts of its own, and pays for the space that it takes from the arena.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::bump::Bump;
use super::free_space::Request;
use super::scopes::Scopes;
use super::state::RawArena;
use crate::budget::{Budget, JobCharge, RecorderHook, Registered};
use crate::error::Result;
use crate::stats::{OwnerKind, Stats};
use crate::sys::Hooks;

pub(super) struct Job {
    scopes: Scopes,
    /// The most that it has had at once. As with an arena's blocks, it pays for that until it ends.
    pub(super) charge: JobCharge,
    taken: Cell<usize>,
    /// What it was opened on, unless that is a `SyncArena`. The same thread has that.
    outer: Option<NonNull<Scopes>>,
}

impl Job {
    /// Makes a job at `place`, and gives its bump.
    ///
    /// # Safety
    /// `place` is free for a job, and `arena` is from `Registered::as_raw`. Both, `outer` and `budget` stay as they
    /// are until `close`.
    #[inline(never)]
    pub(super) unsafe fn open<'a>(
        place: NonNull<Self>,
        arena: NonNull<()>,
        outer: Option<&Scopes>,
        budget: &Budget,
    ) -> &'a Bump {
        // SAFETY: the caller keeps the arena alive.
        let account = unsafe { &Registered::<RawArena>::borrow_raw(arena).account };
        let path =
            account.path().and_then(|_| Hooks::path_of(budget, account.name(), OwnerKind::Arena));
        outer.inspect(|outer| outer.is_crowded.set(true));
        // SAFETY: the caller gives us the place, and keeps all that the job points to.
        unsafe {
            place.write(Self {
                scopes: Scopes::new(),
                charge: JobCharge::new(budget, account.budget()),
                taken: Cell::new(0),
                outer: outer.map(NonNull::from),
            });
            let job = place.as_ref();
            job.scopes.settle(arena, Some((job, path)));
            job.scopes.outermost()
        }
    }

    /// # Safety
    /// Its scopes are closed, and neither it nor any of its values is used again.
    #[inline(never)]
    pub(super) unsafe fn close(&self) {
        let (scopes, taken) = (&self.scopes, self.taken.get());
        scopes.note_peak();
        if let peak @ 1.. = scopes.earlier_peak.get() {
            scopes.arena().note_peak_of_job(peak, taken, self.outer());
        }
        let end = || {
            if self.taken.get() > 0 {
                scopes.recall_own(0);
            }
            self.charge.end(scopes.stats());
        };
        // SAFETY: the caller has given up the values.
        unsafe { scopes.outermost().empty_and(end) };
    }

    pub(super) fn outer(&self) -> Option<&Scopes> {
        // SAFETY: the caller of `open` keeps it alive.
        self.outer.map(|outer| unsafe { outer.as_ref() })
    }

    /// Gives as much of the request as the limits allow, or refuses the least of it.
    pub(super) fn admit(&self, request: Request) -> Result<Request> {
        let check = || self.charge.check(self.taken.get().saturating_add(request.least));
        if check().is_err() {
            self.scopes.recall_own(0);
            check()?;
        }
        Ok(request.at_most(self.charge.allowance() - self.taken.get()))
    }

    /// The bytes count as taken even if this fails, until they are given back.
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
