//! What an `Arena` and a `SyncArena` own, and the scopes that a closure holds.

#![allow(unsafe_code)]

use core::mem::{ManuallyDrop, MaybeUninit};
use core::ptr::NonNull;

use super::blocks::round_up;
use super::bump::Bump;
use super::free_space::Request;
use super::job::Job;
use super::scopes::Scopes;
use super::state::{ArenaState, RawArena, Users};
use super::workers::Workers;
use crate::arena::Arena;
use crate::backing::Config;
use crate::budget::{Budget, Registered};
use crate::error::{Result, or_panic};
use crate::raw::Guard;
use crate::stats::Stats;

/// The inside of an `Arena`: a pointer to the outermost bump, through which it owns the whole arena.
///
/// A scope's scratch is a `LocalOwner` too, but points to that scope's bump and owns nothing. So a scratch is never
/// dropped or lent mutably.
#[repr(transparent)]
pub(in crate::arena) struct LocalOwner(NonNull<Bump>);

// SAFETY: the owner can move to another thread only while no value is borrowed. The arena then holds only plain bytes,
// and the values of `alloc_owned`, which are `Send`.
unsafe impl Send for LocalOwner {}

pub(super) fn scratch_on(bump: &Bump) -> ManuallyDrop<Arena> {
    ManuallyDrop::new(Arena(LocalOwner(bump.into())))
}

/// Calls `work` on `bump`, and then `end`, even if `work` panics. Nothing that borrows from the scratch outlives
/// `work`.
#[inline(always)]
fn with_scratch<R>(bump: &Bump, work: impl FnOnce(&Arena) -> R, end: impl Fn() + Copy) -> R {
    let on_panic = Guard::new(
        (),
        #[inline(always)]
        move |()| end(),
    );
    let result = work(&scratch_on(bump));
    on_panic.dismiss();
    end();
    result
}

/// # Safety
/// `lender` is a scope that has just been opened, and that nothing else uses.
#[inline(always)]
unsafe fn with_job<R>(lender: &Arena, budget: &Budget, work: impl FnOnce(&Arena) -> R) -> R {
    let mut place = MaybeUninit::<Job>::uninit();
    let job = NonNull::from(&mut place).cast();
    // SAFETY: the place, the lender and the budget outlast the job, which is closed once, after `work`.
    unsafe { with_scratch(Job::open(job, lender.0.bumps(), budget), work, || job.as_ref().close()) }
}

/// # Safety
/// `arena` is from `Registered::as_raw`, the caller owns that registration, and nothing uses the arena again.
unsafe fn unregister(arena: NonNull<()>) {
    // SAFETY: the caller owns the registration, whose original `Registered` is never dropped, so this is its only drop.
    drop(ManuallyDrop::into_inner(unsafe { Registered::<RawArena>::from_raw(arena) }));
}

impl LocalOwner {
    pub(in crate::arena) fn new(config: Config) -> Result<Self> {
        let arena =
            ManuallyDrop::new(ArenaState::register(config, || Some(Users::One(Scopes::new())))?);
        let Users::One(scopes) = &arena.users else { unreachable!() };
        // SAFETY: the scopes are a part of the arena, which stays on the heap until we are dropped.
        unsafe { scopes.settle(arena.as_raw(), None) };
        Ok(Self(scopes.outermost().into()))
    }

    #[inline(always)]
    pub(in crate::arena) fn bumps(&self) -> &Bump {
        // SAFETY: an arena owns its bump. A scratch does not, but is borrowed only while its scope is open.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(in crate::arena) fn scope<R>(&self, work: impl FnOnce(&Arena) -> R) -> R {
        let (parent, mut deep) = (self.bumps(), MaybeUninit::uninit());
        let scopes = parent.scopes();
        // SAFETY: `parent` and `deep` outlast the scope, which is closed once, after `work`.
        unsafe {
            let bump = scopes.open(parent, NonNull::from(&mut deep));
            with_scratch(
                bump,
                work,
                #[inline(always)]
                move || scopes.close(bump),
            )
        }
    }

    #[inline(always)]
    pub(in crate::arena) fn scope_mut<R>(&mut self, work: impl FnOnce(&Arena) -> R) -> R {
        let bump = self.bumps();
        match bump.mark() {
            // SAFETY: a scratch is never lent mutably, so `&mut` shows that the bump is the outermost, that no scope is
            // open, and that `work` has no older value.
            Some(mark) => with_scratch(
                bump,
                work,
                #[inline(always)]
                move || unsafe { bump.rewind_to(mark) },
            ),
            None => super::values::cold(|| self.scope(work)),
        }
    }

    #[inline(always)]
    pub(in crate::arena) fn scope_in<R>(
        &self,
        budget: &Budget,
        work: impl FnOnce(&Arena) -> R,
    ) -> R {
        // SAFETY: `lender` has just been opened, and `work` gets only the job's scratch, so nothing else uses `lender`.
        self.scope(|lender| unsafe { with_job(lender, budget, work) })
    }

    #[inline(always)]
    pub(in crate::arena) fn reset(&mut self) {
        // SAFETY: a scratch is never lent mutably, so `&mut` shows that the bump is the outermost, that no scope is
        // open, and that nothing borrows a value.
        unsafe { self.bumps().reset() }
    }

    pub(in crate::arena) fn reserve(&self, bytes: usize) -> Result<()> {
        self.bumps().reserve(bytes)
    }

    pub(in crate::arena) fn trim(&self) {
        let scopes = self.bumps().scopes();
        self.bumps().give_up_unused(0);
        scopes.recall(0);
        scopes.arena().trim();
    }

    pub(in crate::arena) fn stats(&self) -> Stats {
        let scopes = self.bumps().scopes();
        scopes.job().map_or_else(|| scopes.arena().stats(), Job::stats)
    }
}

impl Drop for LocalOwner {
    fn drop(&mut self) {
        let end = |owner: &mut &mut Self| {
            owner.trim();
            // SAFETY: `new` left us the registration, and this is the last use of it.
            unsafe { unregister(owner.bumps().scopes().raw_arena()) };
        };
        Guard::new(self, end).reset();
    }
}

/// The inside of a `SyncArena` or a ring: a pointer to the workers, through which it owns the whole arena.
pub(in crate::arena) struct SharedOwner(NonNull<Workers>);

// SAFETY: the owner can move to another thread only while no value is borrowed. The only values that the arena then
// touches are those of `alloc_owned`, which are `Send`.
unsafe impl Send for SharedOwner {}
// SAFETY: each thread allocates in a worker that it has claimed, and gets only its own values from there.
unsafe impl Sync for SharedOwner {}

impl SharedOwner {
    pub(in crate::arena) fn new(config: Config) -> Result<Self> {
        let arena =
            ManuallyDrop::new(ArenaState::register(config, || Workers::new().map(Users::Many))?);
        let Users::Many(workers) = &arena.users else { unreachable!() };
        // SAFETY: the arena owns the workers, and stays on the heap until we are dropped.
        unsafe { workers.settle(arena.as_raw()) };
        Ok(Self(NonNull::from(&**workers)))
    }

    #[inline(always)]
    pub(in crate::arena) fn bumps(&self) -> &Workers {
        // SAFETY: the workers are a part of the arena, which stays until we are dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    #[track_caller]
    pub(in crate::arena) fn scope<R>(&self, work: impl FnOnce(&Arena) -> R) -> R {
        let worker = or_panic(self.bumps().claim_for_scope());
        // SAFETY: the scope is ended once, after `work`.
        with_scratch(
            worker.scopes.outermost(),
            work,
            #[inline(always)]
            move || unsafe { worker.end_scope() },
        )
    }

    #[inline(always)]
    #[track_caller]
    pub(in crate::arena) fn scope_in<R>(
        &self,
        budget: &Budget,
        work: impl FnOnce(&Arena) -> R,
    ) -> R {
        // SAFETY: `lender` has just been opened, and `work` gets only the job's scratch, so nothing else uses `lender`.
        self.scope(|lender| unsafe { with_job(lender, budget, work) })
    }

    /// Frees the values that have now lived through `frames` frames.
    pub(super) fn end_frame(&mut self, frames: usize) {
        // SAFETY: `&mut` shows that no call is under way, that no scope is open, and that nothing borrows a value.
        unsafe { self.bumps().end_frame(frames) }
    }

    pub(in crate::arena) fn reset(&mut self) {
        self.end_frame(1);
    }

    pub(in crate::arena) fn reserve(&self, bytes: usize) -> Result<()> {
        let arena = self.bumps().arena();
        if bytes > 0 {
            let extent = arena.reserve(Request::exactly(round_up(bytes)), |_| ());
            // SAFETY: the extent has just been taken from this arena, and holds no value.
            unsafe { arena.give_back(extent.inspect_err(|_| arena.count_refusal())?) };
        }
        Ok(())
    }

    pub(in crate::arena) fn trim(&self) {
        self.bumps().arena().trim();
    }

    pub(in crate::arena) fn stats(&self) -> Stats {
        self.bumps().arena().stats()
    }

    /// A number that no other arena of the process has had.
    pub(super) fn serial(&self) -> u64 {
        // SAFETY: `new` left us the registration, and the copy is not dropped.
        unsafe { Registered::<RawArena>::from_raw(self.bumps().raw_arena()) }.serial()
    }
}

impl Drop for SharedOwner {
    fn drop(&mut self) {
        let end = |owner: &mut &mut Self| {
            owner.trim();
            // SAFETY: `new` left us the registration, and this is the last use of it.
            unsafe { unregister(owner.bumps().raw_arena()) };
        };
        Guard::new(self, end).reset();
    }
}
