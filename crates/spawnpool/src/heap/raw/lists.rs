//! Sets of numbered lists of pages or regions. A page or a region is in at most one list of a set.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::NonNull;

use crate::raw::{Linked, Links, List};
use crate::sys::invariant;

/// A member's place in one set of lists. All zeroes means that the member is in no list.
pub(super) struct Listing {
    links: Links<Listing>,
    /// One more than the number of the member's list, or 0 if it is in none.
    place: Cell<u8>,
}

impl Linked for Listing {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

/// A handle to a page or a region that can be listed. A member of several sets has a listing for each, and `view` is
/// the index of that listing.
pub(super) trait Member: Copy {
    fn listing(self, view: usize) -> NonNull<Listing>;

    /// # Safety
    /// The pointer came from `Member::listing`, on a handle that is still valid.
    unsafe fn of_listing(listing: NonNull<Listing>) -> Self;
}

pub(super) struct Lists<T, const COUNT: usize> {
    lists: [List<Listing>; COUNT],
    lengths: [u32; COUNT],
    /// A bit for each list that is not empty.
    occupied: u128,
    total: usize,
    members: PhantomData<T>,
}

impl<T: Member, const COUNT: usize> Lists<T, COUNT> {
    pub(super) const fn new() -> Self {
        const { assert!(COUNT <= u128::BITS as usize) };
        let lists = [const { List::new() }; COUNT];
        Self { lists, lengths: [0; COUNT], occupied: 0, total: 0, members: PhantomData }
    }

    pub(super) fn occupied(&self) -> u128 {
        self.occupied
    }

    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn first(&self, list: usize) -> Option<T> {
        // SAFETY: `place` listed it, and a member stays valid while it is listed.
        Some(unsafe { T::of_listing(self.lists.get(list)?.first()?) })
    }

    pub(super) fn len(&self, list: usize) -> usize {
        self.lengths.get(list).map_or(0, |&len| len as usize)
    }

    /// # Safety
    /// This set is the only one that ever lists `member` in this view.
    pub(super) unsafe fn list_of(&self, member: T, view: usize) -> Option<usize> {
        // SAFETY: only this set writes the listing, and it cannot do so while `&self` is borrowed.
        usize::from(unsafe { member.listing(view).as_ref() }.place.get()).checked_sub(1)
    }

    /// # Safety
    /// As for `list_of`.
    pub(super) unsafe fn next(&self, member: T, view: usize) -> Option<T> {
        // SAFETY: the member is in the list that its listing names, and so is the next.
        unsafe {
            let list = self.lists.get(self.list_of(member, view)?)?;
            Some(T::of_listing(list.after(member.listing(view).as_ref())?))
        }
    }

    /// The member that follows `member` in a walk over all lists, or the first of all.
    ///
    /// # Safety
    /// As for `list_of`, and `member` is listed.
    pub(super) unsafe fn after(&self, member: Option<T>, view: usize) -> Option<T> {
        let first_from = |list: usize| (list..COUNT).find_map(|list| self.first(list));
        let Some(member) = member else { return first_from(0) };
        // SAFETY: only this set lists the member in this view.
        unsafe { self.next(member, view).or_else(|| first_from(self.list_of(member, view)? + 1)) }
    }

    /// Removes `member` from its list, if any, and puts it first in `list`, if any.
    ///
    /// # Safety
    /// As for `list_of`, and the member stays valid while it is listed.
    pub(super) unsafe fn place(&mut self, member: T, view: usize, list: Option<usize>) {
        invariant!(list.is_none_or(|list| list < COUNT), "there is such a list");
        let (listing, new) = (member.listing(view), list.map(|list| list % COUNT));
        // SAFETY: the member is in the list that its listing names, and in no other.
        unsafe {
            if let Some(old) = self.list_of(member, view).map(|old| old % COUNT) {
                self.lists[old].remove(listing.as_ref());
                self.lengths[old] -= 1;
                self.total -= 1;
                self.occupied ^= u128::from(self.lengths[old] == 0) << old;
            }
            listing.as_ref().place.set(new.map_or(0, |new| new as u8 + 1));
            if let Some(new) = new {
                self.lists[new].push(listing);
                self.lengths[new] += 1;
                self.total += 1;
                self.occupied |= 1 << new;
            }
        }
    }
}
