//! Scopes that are opened and closed by separate calls, with no closure: those of C, and of a Bevy system's parameter.

#![allow(unsafe_code)]

use core::mem::{ManuallyDrop, MaybeUninit};
use core::ptr::NonNull;

use super::bump::Bump;
use super::job::Job;
use super::owners::scratch_on;
use super::workers::Worker;
use crate::arena::{Arena, SyncArena};
use crate::budget::Budget;
use crate::error::Result;
use crate::raw::Guard;
use crate::sys::sync::Position;

/// One open scope, at the start of a *place*: memory that the caller provides for it. Every function that opens a scope
/// has this contract:
///
/// # Safety
/// `place` is unused memory for a `ScopePlace`, or for a [`JobPlace`] if the function takes a budget. Until the scope
/// is closed, that memory does not move, and the arena is not reset or dropped.
#[repr(C)]
pub struct ScratchScope {
    /// This field is first, so that a scope's address is also that of its scratch.
    scratch: ManuallyDrop<Arena>,
    kind: ScopeKind,
}

/// The memory for an ordinary scope, with space for a bump in case the scope is deep.
#[cfg_attr(not(feature = "__unsized"), expect(unreachable_pub, reason = "it is public for C"))]
#[repr(C)]
pub struct ScopePlace(ScratchScope, MaybeUninit<Bump>);

/// The memory for a scope under a budget, with space for the job and for the scope that the job runs in.
#[repr(C)]
pub struct JobPlace(ScratchScope, MaybeUninit<JobInScope>);

#[repr(C)]
struct JobInScope {
    lender: ScopePlace,
    job: Job,
}

enum ScopeKind {
    Nested,
    Marked(Position),
    Claimed(NonNull<Worker>),
    /// The reference keeps the budget alive.
    Charged(#[expect(dead_code)] Budget),
}

#[expect(clippy::missing_safety_doc, reason = "the type has the contract")]
impl ScratchScope {
    /// # Safety
    /// `place` is writable, and holds no open scope.
    #[inline(always)]
    unsafe fn write(place: NonNull<Self>, bump: &Bump, kind: ScopeKind) {
        // SAFETY: the caller gives us the place.
        unsafe { place.write(Self { scratch: scratch_on(bump), kind }) }
    }

    /// The address of the second field of a `ScopePlace` or a `JobPlace`, whose type is `T`.
    #[inline(always)]
    fn storage<T>(place: NonNull<Self>) -> NonNull<T> {
        let offset = size_of::<Self>().next_multiple_of(align_of::<T>());
        place.map_addr(|address| address.saturating_add(offset)).cast()
    }

    /// Opens a scope at `place`, as `Arena::scope` does.
    #[inline]
    pub unsafe fn open(place: NonNull<Self>, arena: &Arena) {
        let parent = arena.0.bumps();
        // SAFETY: the caller keeps the place and the parent until the scope is closed.
        unsafe {
            Self::write(
                place,
                parent.scopes().open(parent, Self::storage(place)),
                ScopeKind::Nested,
            )
        }
    }

    /// Opens a scope at `place`, as `Arena::scope_mut` does. Until the scope is closed, the caller must not use
    /// `arena`, which must have no open scope but those within this one.
    #[inline]
    pub unsafe fn open_exclusive(place: NonNull<Self>, arena: &Arena) {
        let bump = arena.0.bumps();
        // SAFETY: the caller keeps the place and the arena until the scope is closed.
        unsafe {
            match bump.scopes().is_plain_arena(bump).then(|| bump.mark()).flatten() {
                Some(mark) => {
                    bump.scopes().has_mark.set(true);
                    Self::write(place, bump, ScopeKind::Marked(mark));
                }
                None => Self::open(place, arena),
            }
        }
    }

    /// Opens a scope at `place`, as `Arena::scope_in` does.
    pub unsafe fn open_in(place: NonNull<Self>, arena: &Arena, budget: &Budget) {
        // SAFETY: the caller keeps the place and the arena until the scope is closed.
        unsafe {
            Self::open(Self::parts_of_job(place).0, arena);
            Self::open_job(place, budget);
        }
    }

    /// Opens a scope at `place`, as `SyncArena::scope` does.
    #[inline]
    pub unsafe fn open_shared(place: NonNull<Self>, arena: &SyncArena) -> Result<()> {
        let worker = arena.0.bumps().claim_for_scope()?;
        // SAFETY: the caller gives us the place.
        unsafe { Self::write(place, worker.scopes.outermost(), ScopeKind::Claimed(worker.into())) };
        Ok(())
    }

    /// Opens a scope at `place`, as `SyncArena::scope_in` does.
    pub unsafe fn open_shared_in(
        place: NonNull<Self>,
        arena: &SyncArena,
        budget: &Budget,
    ) -> Result<()> {
        // SAFETY: the caller keeps the place and the arena until the scope is closed.
        unsafe {
            Self::open_shared(Self::parts_of_job(place).0, arena)?;
            Self::open_job(place, budget);
        }
        Ok(())
    }

    /// The lender and the job of a `JobPlace`.
    fn parts_of_job(place: NonNull<Self>) -> (NonNull<Self>, NonNull<Job>) {
        let both = Self::storage::<JobInScope>(place);
        let job =
            both.map_addr(|address| address.saturating_add(core::mem::offset_of!(JobInScope, job)));
        (both.cast(), job.cast())
    }

    /// Opens the job of the `JobPlace` at `place`. The lender's scope in that place must have just been opened.
    unsafe fn open_job(place: NonNull<Self>, budget: &Budget) {
        let (lender, job) = Self::parts_of_job(place);
        // SAFETY: the scope keeps the budget and the lender, which nothing else uses.
        unsafe {
            let bump = Job::open(job, Self::scratch(lender).0.bumps(), budget);
            Self::write(place, bump, ScopeKind::Charged(budget.clone()));
        }
    }

    /// # Safety
    /// As for `close`, and the scope at `place` is a job.
    #[inline(never)]
    unsafe fn close_job(place: NonNull<Self>) {
        let (lender, job) = Self::parts_of_job(place);
        // SAFETY: the lender is closed once, after the job, even if a destructor panics.
        let _lender = Guard::new((), |()| unsafe { Self::close(lender) });
        // SAFETY: the caller has given up the job's values.
        unsafe { job.as_ref().close() };
    }

    /// # Safety
    /// A scope is open at `place`. The result is not used once the scope is closed.
    #[inline(always)]
    pub unsafe fn scratch<'a>(place: NonNull<Self>) -> &'a Arena {
        // SAFETY: the scratch is the first field.
        unsafe { place.cast().as_ref() }
    }

    /// # Safety
    /// A scope is open at `place`, and the scopes within it are closed. Neither the scope nor its values are used
    /// again.
    #[inline]
    pub unsafe fn close(place: NonNull<Self>) {
        // SAFETY: each kind is ended as it was opened, and the caller has given up its values.
        unsafe {
            let bump = Self::scratch(place).0.bumps();
            match (&raw const (*place.as_ptr()).kind).read() {
                ScopeKind::Nested => bump.scopes().close(bump),
                ScopeKind::Marked(mark) => {
                    bump.scopes().has_mark.set(false);
                    bump.rewind_to(mark);
                }
                ScopeKind::Claimed(worker) => worker.as_ref().end_scope(),
                ScopeKind::Charged(_) => Self::close_job(place),
            }
        }
    }
}

/// Untyped allocation for the C library, whose callers write their values themselves.
#[cfg(feature = "__unsized")]
pub(crate) mod for_c {
    use core::{alloc::Layout, ptr::NonNull};

    pub use super::super::ring::Stamp;
    use super::super::values::Bumps;
    use crate::arena::{Arena, RingArena, SyncArena};
    use crate::error::Result;

    /// The fast path of `try_alloc_layout`, which calls nothing.
    #[inline(always)]
    pub fn alloc_quickly(arena: &Arena, layout: Layout) -> Option<NonNull<u8>> {
        arena.0.bumps().try_alloc(layout)
    }

    /// The fast path of `SyncArena::try_alloc_layout`.
    #[inline(always)]
    pub fn alloc_quickly_in_shared(arena: &SyncArena, layout: Layout) -> Option<NonNull<u8>> {
        arena.0.bumps().quickly(|bump| bump.try_alloc(layout))
    }

    /// Uninitialised memory, which is valid while its stamp is live.
    #[inline]
    pub fn alloc_in_ring(ring: &RingArena, layout: Layout) -> Result<(Stamp, NonNull<u8>)> {
        Ok((ring.0.now, ring.0.owner().bumps().alloc_layout(layout)?))
    }

    /// Whether the stamp is of this ring, and of a frame that has not expired.
    #[inline]
    pub fn is_live_in_ring(ring: &RingArena, stamp: Stamp) -> bool {
        ring.0.is_live(stamp)
    }
}
