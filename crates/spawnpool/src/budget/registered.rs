//! Lists an allocator in its budget, which can then read it from any thread.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::ptr::NonNull;

use super::cursor::{self, Leaving};
use super::hooks::{Ended, FrameHook, RecorderHook};
use super::locks::TreeLock;
use super::node::{Allocator, Reading, Registration, ShareCredit, next_serial};
use super::reference::Budget;
use super::share_credit::Review;
use crate::raw::{Links, try_box};
use crate::sys::Hooks;

#[repr(C)]
struct Listed<A> {
    registration: Registration,
    budget: Budget,
    allocator: A,
}

impl<A: Allocator + 'static> Listed<A> {
    /// # Safety
    /// `registration` points to a live `Listed<A>`.
    unsafe fn allocator(registration: NonNull<Registration>) -> NonNull<dyn Allocator> {
        // SAFETY: the caller guarantees a live `Listed<A>`, which is `repr(C)` with the registration as its first
        // field.
        NonNull::from(unsafe { &registration.cast::<Self>().as_ref().allocator })
    }
}

/// Owns an `A` on the heap, listed in a budget until it is dropped. Other threads read it
/// meanwhile, so it is only ever shared.
pub(crate) struct Registered<A: Allocator + 'static>(NonNull<Listed<A>>);

// SAFETY: a `Registered` owns its allocator as a `Box` does, and the tree's lock guards the links.
unsafe impl<A: Allocator + Send> Send for Registered<A> {}
// SAFETY: a shared reference gives only `&A`, and an `Allocator` is `Sync`.
unsafe impl<A: Allocator> Sync for Registered<A> {}
impl<A: Allocator> UnwindSafe for Registered<A> {}
impl<A: Allocator> RefUnwindSafe for Registered<A> {}

impl<A: Allocator> Registered<A> {
    /// `None` if the heap is full.
    pub(crate) fn new(budget: &Budget, allocator: A) -> Option<Self> {
        let registration =
            Registration { links: Links::new(), serial: 0, find: Listed::<A>::allocator };
        let mut entry = try_box(Listed { registration, budget: budget.clone(), allocator })?;
        let lock = &TreeLock::hold();
        entry.registration.serial = next_serial(lock);
        let entry = NonNull::from(Box::leak(entry));
        // SAFETY: the entry is live, and the registration is its first field. `unlist` removes it from the list and
        // calls `end_deltas_of` before the entry is freed.
        unsafe {
            budget.node().registrations.get(lock).push(entry.cast());
            entry.as_ref().allocator.note_listed(entry.cast(), lock);
            #[cfg(feature = "std")]
            budget.node().begin_deltas_of(entry.cast(), lock);
        }
        Some(Self(entry))
    }

    #[inline(always)]
    fn entry(&self) -> &Listed<A> {
        // SAFETY: `self` owns the entry, which only `unlist` frees.
        unsafe { self.0.as_ref() }
    }

    /// Returns a number that is not 0, and that no other allocator of the process has had.
    pub(crate) fn serial(&self) -> u64 {
        self.entry().registration.serial
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.entry().budget
    }

    #[inline(always)]
    pub(crate) fn as_raw(&self) -> NonNull<()> {
        self.0.cast()
    }

    /// # Safety
    /// `raw` came from `as_raw` for this `A`. The result is not used once the original is dropped,
    /// and is itself dropped only in the original's place.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(raw: NonNull<()>) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(raw.cast()))
    }

    /// # Safety
    /// `raw` came from `as_raw` for this `A`. The result is not used once the original is dropped.
    #[inline(always)]
    pub(crate) unsafe fn budget_of_raw<'a>(raw: NonNull<()>) -> &'a Budget {
        // SAFETY: the caller guarantees that `raw` points to a `Listed<A>` that outlives the result.
        unsafe { &raw.cast::<Listed<A>>().as_ref().budget }
    }

    /// # Safety
    /// `raw` came from `as_raw` for this `A`. The result is not used once the original is dropped.
    #[inline(always)]
    pub(crate) unsafe fn borrow_raw<'a>(raw: NonNull<()>) -> &'a A {
        // SAFETY: the caller guarantees that `raw` points to a `Listed<A>` that outlives the result.
        unsafe { &raw.cast::<Listed<A>>().as_ref().allocator }
    }
}

impl<A: Allocator> Deref for Registered<A> {
    type Target = A;

    #[inline(always)]
    fn deref(&self) -> &A {
        &self.entry().allocator
    }
}

impl<A: Allocator> Registered<A> {
    /// Takes the allocator out of its budget, and gives it back.
    pub(crate) fn into_inner(self) -> A {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is never dropped.
        unsafe { this.unlist() }.allocator
    }

    /// # Safety
    /// `self` is not used again.
    unsafe fn unlist(&self) -> Box<Listed<A>> {
        let (node, lock) = (self.budget().node(), TreeLock::hold());
        let (registration, Reading { kind, stats, .. }) = (&self.entry().registration, self.read());
        let whole = self.name().map(|name| (name, self.read_whole(&lock).stats));
        #[cfg(feature = "std")]
        let (seen, last_delta) = super::deltas::end_deltas_of(&**self, &lock);
        #[cfg(not(feature = "std"))]
        let (seen, last_delta) = (Default::default(), None);
        cursor::note_leaving(Leaving::Allocator(registration), Some(node), (&stats, 0), &lock);
        // SAFETY: `new` put the registration in this list. No iterator is in use, since iterators borrow the lock,
        // which was taken just above.
        unsafe { node.registrations.get(&lock).remove(registration) };
        node.inherit_seen(&stats, 0, seen, &lock);
        let review = self.credit().map_or(Review::NONE, ShareCredit::close);
        self.note_unlisted(&lock);
        drop(lock);
        review.carry_out();
        last_delta.into_iter().for_each(Hooks::note_last_delta);
        if let Some((name, stats)) = whole {
            let (parent, limit, has_passed_limit) = (Some(self.budget()), None, false);
            Hooks::note_ended(|| Ended {
                parent,
                name,
                kind,
                stats,
                limit,
                has_passed_limit,
                user_data: 0,
            });
        }
        // SAFETY: `new` leaked the pointer from a `Box`, and the tree no longer leads to it.
        unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

impl<A: Allocator> Drop for Registered<A> {
    fn drop(&mut self) {
        // SAFETY: `self` is being dropped, so it is not used again.
        drop(unsafe { self.unlist() });
    }
}
