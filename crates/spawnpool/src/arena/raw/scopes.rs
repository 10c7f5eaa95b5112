//! `Scopes` holds the bumps and the counts of one user of an arena's blocks, and gets space for those bumps. The user
//! is an `Arena` itself, a worker of a `SyncArena`, or a job.
//!
//! The first few scopes that are open at once each get a *lasting* [`Bump`], which is stored here and keeps its space
//! for the next scope. So opening such a scope only sets a bit. Any further scope is *deep*, and has its bump on the
//! caller's stack. No other thread can read that bump, so it has no fast path, and counts each value in `Scopes`.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::blocks::{ArenaBlock, Extent, round_up};
use super::bump::Bump;
use super::free_space::Request;
use super::job::Job;
use super::space::BumpSpace;
use super::state::{RawArena, SMALLEST_PIECE};
use crate::budget::{PathNumber, ReadCounts, RecorderHook, Registered, Value};
use crate::error::{Cause, Error, Result};
use crate::stats::{OwnerKind, Stats};
use crate::sys::Hooks;
use crate::sys::sync::{Counter, Gauge};

/// The number of lasting bumps: the outermost one, and those of the first scopes.
pub(super) const LASTING_BUMPS: usize = 6;

/// The value of the field `Scopes::open` while only the first scope is open, which is the usual case.
const ONLY_FIRST: usize = 1 << 1;

/// The live bytes of all these scopes are the offsets of the lasting bumps, plus `other_bytes`.
#[repr(C)]
pub(super) struct Scopes {
    /// Bit `n` is set while a scope is using `bumps[n]`. The outermost bump's bit is never set.
    open: Cell<usize>,
    /// The peak of the live bytes, up to the last time that they fell.
    pub(super) earlier_peak: Gauge,
    pub(super) other_bytes: Gauge,
    pub(super) deep_allocs: Counter,
    pub(super) deep_frees: Counter,
    pub(super) overflows: Counter,
    /// Only the first this many bumps have ever been used. A frame's report reads many arenas, and can skip the rest.
    pub(super) used_bumps: Gauge,
    bumps: [Bump; LASTING_BUMPS],
    open_deep: Cell<usize>,
    /// The arena, as `Registered::as_raw` gives it.
    arena: Cell<NonNull<()>>,
    job: Cell<Option<NonNull<Job>>>,
    /// Whether a scope has needed space. If so, the outermost bump no longer takes whole holes.
    pub(super) is_crowded: Cell<bool>,
    /// While the outermost bump takes whole holes, it prefers those that have at least this many bytes. A slow reset
    /// chooses the size for the next frame.
    pub(super) smallest_hole: Cell<usize>,
    /// Whether a value of over 1 KiB has needed more space since a reset last chose `smallest_hole`.
    pub(super) has_large_value: Cell<bool>,
    /// Whether `ScratchScope::open_exclusive` holds a mark in the outermost bump. There can be only one: a second mark
    /// would re-enable the quick rewind, although the first may need the slow one by then.
    #[cfg(feature = "std")]
    pub(super) has_mark: Cell<bool>,
    /// The path under which the recorder files these scopes' values, or `None` if they are not recorded.
    path: Cell<Option<PathNumber>>,
    /// The live bytes that were last reported to the recorder.
    recorded_bytes: Cell<usize>,
}

impl ReadCounts for Scopes {
    fn counts(&self) -> Stats {
        self.stats()
    }
}

impl Scopes {
    /// `settle` must follow before any bump is used.
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self {
            open: Cell::new(0),
            earlier_peak: Gauge::new(0),
            other_bytes: Gauge::new(0),
            bumps: [
                Bump::new(0),
                Bump::new(1),
                Bump::new(2),
                Bump::new(3),
                Bump::new(4),
                Bump::new(5),
            ],
            used_bumps: Gauge::new(1),
            open_deep: Cell::new(0),
            deep_allocs: Counter::new(),
            deep_frees: Counter::new(),
            overflows: Counter::new(),
            arena: Cell::new(NonNull::dangling()),
            job: Cell::new(None),
            is_crowded: Cell::new(false),
            smallest_hole: Cell::new(SMALLEST_PIECE),
            has_large_value: Cell::new(false),
            #[cfg(feature = "std")]
            has_mark: Cell::new(false),
            path: Cell::new(None),
            recorded_bytes: Cell::new(0),
        }
    }

    /// # Safety
    /// `arena` is from `Registered::as_raw`. The arena, `job` and `self` stay where they are while any bump is used.
    #[inline]
    pub(super) unsafe fn settle(
        &self,
        arena: NonNull<()>,
        job: Option<(&Job, Option<PathNumber>)>,
    ) {
        self.arena.set(arena);
        self.job.set(job.map(|(job, _)| job.into()));
        self.path.set(job.map_or(self.arena().account.path(), |(_, path)| path));
        // SAFETY: each bump is a part of `self`.
        self.bumps.iter().for_each(|bump| unsafe { bump.settle(self) });
    }

    #[inline(always)]
    pub(super) fn raw_arena(&self) -> NonNull<()> {
        self.arena.get()
    }

    #[inline(always)]
    pub(super) fn arena(&self) -> &RawArena {
        // SAFETY: the caller of `settle` keeps the arena alive while these scopes are used.
        unsafe { Registered::borrow_raw(self.arena.get()) }
    }

    #[inline(always)]
    pub(super) fn job(&self) -> Option<&Job> {
        // SAFETY: the caller of `settle` keeps the job alive while these scopes are used.
        self.job.get().map(|job| unsafe { job.as_ref() })
    }

    #[inline(always)]
    pub(super) fn outermost(&self) -> &Bump {
        &self.bumps[0]
    }

    #[inline(always)]
    fn used(&self) -> &[Bump] {
        &self.bumps[..self.used_bumps.get().min(LASTING_BUMPS)]
    }

    /// Whether these are an `Arena`'s own scopes, and not a worker's or a job's.
    #[inline(always)]
    pub(super) fn is_of_local_arena(&self) -> bool {
        self.job().is_none() && !self.arena().is_shared()
    }

    /// Whether `bump` is the outermost bump of an `Arena`, and no scope of any kind is open.
    #[cfg(feature = "std")]
    #[inline]
    pub(super) fn is_plain_arena(&self, bump: &Bump) -> bool {
        let has_scope = self.open.get() != 0 || self.open_deep.get() != 0 || self.has_mark.get();
        bump.depth() == 0 && !has_scope && self.is_of_local_arena()
    }

    /// Opens a scope and gives its bump, which has no values and is the caller's until `close`. If the scope is deep,
    /// the bump is built in `deep`.
    ///
    /// # Safety
    /// `parent` is a bump of these scopes. Neither `parent` nor `deep` moves or is freed until the result is closed.
    #[inline(always)]
    pub(super) unsafe fn open(&self, parent: &Bump, deep: NonNull<MaybeUninit<Bump>>) -> &Bump {
        if self.open.get() == 0 {
            self.open.set(ONLY_FIRST);
            return &self.bumps[1];
        }
        // SAFETY: the caller keeps `parent` and `deep` in place until the scope is closed.
        unsafe { self.open_another(parent, deep) }
    }

    /// # Safety
    /// As for `open`.
    #[inline(never)]
    unsafe fn open_another(&self, parent: &Bump, mut deep: NonNull<MaybeUninit<Bump>>) -> &Bump {
        let depth = (self.open.get() | 1).trailing_ones() as usize;
        if let Some(bump) = self.bumps.get(depth) {
            self.open.set(self.open.get() | 1 << depth);
            return bump;
        }
        let depth = LASTING_BUMPS + self.open_deep.replace(self.open_deep.get() + 1);
        // SAFETY: the caller gives us `deep`, and keeps it and `parent` until the scope ends.
        unsafe {
            let bump = &*deep.as_mut().write(Bump::new(depth));
            bump.settle(self);
            bump.inherit_space(parent);
            bump
        }
    }

    /// # Safety
    /// `bump` came from `open`. Its own scopes are closed, and neither it nor any of its values is used again.
    #[inline(always)]
    pub(super) unsafe fn close(&self, bump: &Bump) {
        let first = &self.bumps[1];
        if self.open.get() == ONLY_FIRST && core::ptr::eq(bump, first) && first.can_rewind_quickly()
        {
            self.note_peak_of_two();
            // SAFETY: no value of the scope is used again.
            unsafe { first.empty_quickly() };
            return self.open.set(0);
        }
        // SAFETY: the caller has given the scope up.
        unsafe { self.close_another(bump) }
    }

    /// # Safety
    /// As for `close`.
    #[inline(never)]
    unsafe fn close_another(&self, bump: &Bump) {
        let release = || match bump.depth() {
            depth @ ..LASTING_BUMPS => self.open.set(self.open.get() & !(1 << depth)),
            _ => self.open_deep.set(self.open_deep.get() - 1),
        };
        // SAFETY: no value of the scope is used again.
        unsafe {
            if bump.can_rewind_quickly() {
                self.note_peak();
                bump.empty_quickly();
                release();
            } else {
                bump.empty_and(release);
            }
        }
    }

    /// Whether a scope that is deeper than `depth` seems to be open. A wrong answer is harmless, since it only decides
    /// from which end of a hole space is taken.
    pub(super) fn has_scope_within(&self, depth: usize) -> bool {
        match depth {
            ..LASTING_BUMPS => self.open.get() >> (depth + 1) != 0 || self.open_deep.get() > 0,
            _ => depth + 1 < LASTING_BUMPS + self.open_deep.get(),
        }
    }

    /// Returns to the arena the space that the lasting bumps have not used, but for `margin` bytes each. A job also
    /// gives up its stash, and then recalls from the scopes that it was opened in.
    pub(super) fn recall(&self, margin: usize) {
        for scopes in core::iter::successors(Some(self), |scopes| Some(scopes.job()?.outer())) {
            scopes.recall_own(margin);
            scopes.job().inspect(|job| job.give_up_stash());
        }
    }

    pub(super) fn recall_own(&self, margin: usize) {
        self.used().iter().for_each(|bump| bump.give_up_unused(margin));
    }

    /// Returns to the arena the space of the lasting bumps that no open scope is using.
    pub(super) fn recall_from_idle(&self) {
        let is_idle = |bump: &&Bump| self.open.get() >> bump.depth() & 1 == 0;
        self.bumps[1..].iter().filter(is_idle).for_each(|bump| bump.give_up_unused(0));
    }

    /// Takes an extent from a job's stash or from a hole, if one fits and the job's limits allow it.
    #[inline]
    pub(super) fn take(&self, request: Request) -> Option<Extent> {
        let extent = self.take_unpaid(self.admit(request).ok()?)?;
        self.pay_for(BumpSpace::in_block(extent)).ok().map(|space| space.extent)
    }

    /// Gets space for a value of `asked` bytes, in any way that the arena's policy allows.
    #[inline(always)]
    pub(super) fn acquire(&self, request: Request, asked: usize) -> Result<BumpSpace> {
        let (arena, request) = (self.arena(), self.admit(request)?);
        let extent = match self.take_unpaid(request) {
            None => arena.make_space(request, asked, |margin| self.recall(margin))?,
            extent => extent,
        };
        self.pay_for(match extent {
            Some(extent) => BumpSpace::in_block(extent),
            None => BumpSpace::overflow(arena.new_block(request.least)?.extent()),
        })
    }

    /// Makes sure that a hole has `bytes`, and that a job has paid for them.
    pub(super) fn reserve(&self, bytes: usize) -> Result<()> {
        let request = self.admit(Request::exactly(round_up(bytes)))?;
        let extent = self.arena().reserve(request, |margin| self.recall(margin))?;
        let space = self.pay_for(BumpSpace::in_block(extent))?;
        // SAFETY: the space has just been taken, and holds no value.
        unsafe { self.give_back(space) };
        Ok(())
    }

    /// Cuts the request down to what a job's limits allow, or refuses it. Outside a job, the request is unchanged.
    #[inline(always)]
    fn admit(&self, request: Request) -> Result<Request> {
        self.job().map_or(Ok(request), |job| job.admit(request))
    }

    /// Takes an extent from a job's stash, or else from a hole. `pay_for` must follow.
    #[inline(always)]
    fn take_unpaid(&self, request: Request) -> Option<Extent> {
        let stashed = self.job().and_then(|job| job.take_from_stash(request));
        stashed.or_else(|| self.arena().take(request))
    }

    /// Charges a job for space that has just been taken, or gives that back if the job is refused.
    #[inline(always)]
    fn pay_for(&self, space: BumpSpace) -> Result<BumpSpace> {
        if let Some(job) = self.job()
            && let Err(refusal) = job.note_taken(space.extent.bytes)
        {
            // SAFETY: the space has just been taken, and holds no value.
            unsafe { self.give_back(space) };
            return Err(refusal);
        }
        Ok(space)
    }

    /// # Safety
    /// The space is not empty, came from these scopes, and is not used again. With checks, it is poisoned.
    #[inline]
    pub(super) unsafe fn give_back(&self, space: BumpSpace) {
        self.job().inspect(|job| job.note_given_back(space.extent.bytes));
        // SAFETY: an overflow's space is all of its block, and any other was taken from the arena.
        unsafe {
            if space.is_overflow {
                ArenaBlock::around(space.extent).free(&self.arena().account);
            } else if !self.job().is_some_and(|job| job.try_stash(space.extent)) {
                self.arena().give_back(space.extent);
            }
        }
    }

    #[inline]
    pub(super) fn live_bytes(&self) -> usize {
        self.used().iter().map(Bump::offset).fold(self.other_bytes.get(), usize::wrapping_add)
    }

    /// Raises the peak to the live bytes. Callers do this before they lower the live bytes.
    #[inline(always)]
    pub(super) fn note_peak(&self) {
        if self.open.get() <= ONLY_FIRST {
            self.note_peak_of_two();
        } else {
            self.earlier_peak.raise_to(self.live_bytes());
        }
    }

    #[inline(always)]
    fn note_peak_of_two(&self) {
        let offsets = self.bumps[0].offset() + self.bumps[1].offset();
        self.earlier_peak.raise_to(self.other_bytes.get().wrapping_add(offsets));
    }

    pub(super) fn stats(&self) -> Stats {
        // The frees are read first. Each one that we see has its allocation counted already, so they cannot exceed the
        // allocations.
        let frees = self.deep_frees.get() + self.used().iter().map(Bump::frees).sum::<u64>();
        let live_bytes = self.live_bytes();
        Stats {
            allocs: self.deep_allocs.get() + self.used().iter().map(Bump::allocs).sum::<u64>(),
            frees,
            overflows: self.overflows.get(),
            live_bytes,
            peak_bytes: self.earlier_peak.get().max(live_bytes),
            ..Stats::default()
        }
    }

    pub(super) fn disable_fast_paths(&self) {
        self.used().iter().for_each(Bump::disable_fast_paths);
    }

    /// Fails if this is the allocation that `Budget::fail_allocation` chose.
    #[inline(always)]
    pub(super) fn count_down(&self) -> Result<()> {
        match self.job() {
            _ if !crate::checks::may_fail() => Ok(()),
            Some(job) => job.charge.count_down(),
            None => self.arena().account.count_down(),
        }
    }

    pub(super) fn error(&self, cause: Cause) -> Error {
        match self.job() {
            Some(job) => job.charge.error(cause),
            None => self.arena().account.error(cause),
        }
    }

    /// Counts a refusal, and returns the error for the caller to pass on.
    #[cold]
    pub(super) fn refuse(&self, refusal: Error) -> Error {
        match self.job() {
            Some(job) => job.charge.count_refusal(),
            None => self.arena().count_refusal(),
        }
        refusal
    }

    #[inline(always)]
    pub(super) fn is_recorded(&self) -> bool {
        cfg!(feature = "std") && self.path.get().is_some()
    }

    /// Notifies the recorder of a value, or of bytes that one has gained. All values with the same `key` are freed
    /// together, by `record_end`.
    #[inline]
    pub(super) fn record_value(&self, key: usize, size: usize) {
        if let Some(path) = self.path.get().filter(|_| size > 0) {
            let (kind, bytes) = (OwnerKind::Arena, self.unrecorded_bytes().cast_unsigned());
            Hooks::value_allocated(Value { path, kind, key, size, bytes });
        }
    }

    #[inline]
    pub(super) fn record_end(&self, key: usize) {
        if self.is_recorded() {
            Hooks::values_ended(OwnerKind::Arena, key);
        }
    }

    #[inline]
    pub(super) fn record_live_bytes(&self) {
        if let Some(path) = self.path.get() {
            Hooks::values_changed(path, self.unrecorded_bytes());
        }
    }

    /// How far the live bytes have moved since the last call.
    fn unrecorded_bytes(&self) -> isize {
        let live = self.live_bytes();
        live.wrapping_sub(self.recorded_bytes.replace(live)).cast_signed()
    }
}
