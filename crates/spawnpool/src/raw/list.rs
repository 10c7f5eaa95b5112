//! A doubly linked list whose links are in its members, so that joining and leaving never allocate.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use crate::sys::invariant;

/// One thread at a time may use it, so a shared one is kept behind a lock.
pub(crate) struct List<T>(Cell<Option<NonNull<T>>>);

/// A member's links. All zeroes is the same as `new`.
pub(crate) struct Links<T> {
    previous: Cell<Option<NonNull<T>>>,
    next: Cell<Option<NonNull<T>>>,
}

// SAFETY: a list only shares its members.
unsafe impl<T: Sync> Send for List<T> {}
// SAFETY: links are touched only through the one list that their member is in, which is not `Sync`.
unsafe impl<T> Sync for Links<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Links<T> {}

pub(crate) trait Linked: Sized {
    fn links(&self) -> &Links<Self>;
}

impl<T> Links<T> {
    pub(crate) const fn new() -> Self {
        Self { previous: Cell::new(None), next: Cell::new(None) }
    }
}

impl<T: Linked> List<T> {
    pub(crate) const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// The newest member.
    pub(crate) fn first(&self) -> Option<NonNull<T>> {
        self.0.get()
    }

    /// # Safety
    /// `member` is in this list.
    pub(crate) unsafe fn after(&self, member: &T) -> Option<NonNull<T>> {
        member.links().next.get()
    }

    /// # Safety
    /// `member` is in this list.
    pub(crate) unsafe fn before(&self, member: &T) -> Option<NonNull<T>> {
        member.links().previous.get()
    }

    /// Newest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = NonNull<T>> {
        // SAFETY: members are valid, and none is removed while an iterator is in use.
        core::iter::successors(self.first(), |member| unsafe { self.after(member.as_ref()) })
    }

    /// # Safety
    /// `member` is in no list, and stays valid until it is removed.
    pub(crate) unsafe fn push(&self, member: NonNull<T>) {
        let next = self.0.replace(Some(member));
        // SAFETY: the caller vouches for `member`, and earlier callers for the others.
        unsafe {
            member.as_ref().links().previous.set(None);
            member.as_ref().links().next.set(next);
            if let Some(next) = next {
                next.as_ref().links().previous.set(Some(member));
            }
        }
    }

    /// # Safety
    /// `member` is in this list, and no iterator of the list is in use.
    pub(crate) unsafe fn remove(&self, member: &T) {
        let (previous, next) = (member.links().previous.get(), member.links().next.get());
        // SAFETY: the neighbours of a member are members.
        unsafe {
            let link = previous.map_or(&self.0, |previous| &previous.as_ref().links().next);
            invariant!(link.get() == Some(NonNull::from(member)), "a member is in its list");
            link.set(next);
            if let Some(next) = next {
                next.as_ref().links().previous.set(previous);
            }
        }
    }
}
