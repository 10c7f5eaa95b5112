//! Walks the objects of a pool, 64 slots to a word.

use core::iter::FusedIterator;
use core::marker::PhantomData;

use super::ObjectPool;
use super::groups::{GROUP_SLOTS, Group};
use super::handle::Handle;
use super::slots::Slots;

struct Walk<'a> {
    slots: &'a Slots,
    current: &'a Group,
    next_group: usize,
    unvisited: u64,
    remaining: usize,
}

impl<'a> Walk<'a> {
    fn new(slots: &'a Slots) -> Self {
        Self { slots, current: &Group::UNUSED, next_group: 0, unvisited: 0, remaining: slots.len() }
    }

    /// Gives each occupied slot once.
    #[inline]
    fn next<T>(&mut self) -> Option<(Handle<T>, *mut T)> {
        while self.unvisited == 0 {
            self.current = self.slots.groups.get(self.next_group)?;
            self.unvisited = self.slots.live_in(self.next_group);
            self.next_group += 1;
        }
        let slot = self.unvisited.trailing_zeros() as usize;
        self.unvisited &= self.unvisited - 1;
        self.remaining -= 1;
        let index = (self.next_group - 1) * GROUP_SLOTS + slot;
        Some((
            Handle::new(index as u32, self.current.generations[slot]),
            self.current.address(slot),
        ))
    }
}

// SAFETY: a walk only reads a table that is borrowed for `'a`. Whether the objects may cross
// threads is decided by the marker beside it.
unsafe impl Send for Walk<'_> {}
// SAFETY: as above.
unsafe impl Sync for Walk<'_> {}

macro_rules! define_iterator {
    ($(#[$doc:meta])* $Name:ident, $($mutability:tt)?) => {
        $(#[$doc])*
        #[must_use = "iterators are lazy"]
        pub struct $Name<'a, T>(Walk<'a>, PhantomData<&'a $($mutability)? T>);

        impl<'a, T> $Name<'a, T> {
            /// # Safety
            /// Every occupied slot holds a `T`.
            pub(super) unsafe fn new(slots: &'a $($mutability)? Slots) -> Self {
                Self(Walk::new(slots), PhantomData)
            }
        }

        impl<'a, T> Iterator for $Name<'a, T> {
            type Item = (Handle<T>, &'a $($mutability)? T);

            #[inline]
            fn next(&mut self) -> Option<Self::Item> {
                let (handle, object) = self.0.next::<T>()?;
                // SAFETY: the slot holds a `T`, comes up once, and the pool is borrowed alike.
                Some((handle, unsafe { &$($mutability)? *object }))
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.0.remaining, Some(self.0.remaining))
            }
        }

        impl<T> ExactSizeIterator for $Name<'_, T> {}
        impl<T> FusedIterator for $Name<'_, T> {}
    };
}

define_iterator! {
    /// The iterator of [`ObjectPool::iter`](crate::ObjectPool::iter).
    Objects,
}

define_iterator! {
    /// The iterator of [`ObjectPool::iter_mut`](crate::ObjectPool::iter_mut).
    ObjectsMut, mut
}

/// The iterator of an [`ObjectPool`] that is given up. It drops the objects that it has not given.
#[must_use = "iterators are lazy"]
pub struct IntoObjects<T> {
    pool: ObjectPool<T>,
    /// The groups before this one are empty.
    group: usize,
}

impl<T> IntoIterator for ObjectPool<T> {
    type Item = (Handle<T>, T);
    type IntoIter = IntoObjects<T>;

    fn into_iter(self) -> IntoObjects<T> {
        IntoObjects { pool: self, group: 0 }
    }
}

impl<T> Iterator for IntoObjects<T> {
    type Item = (Handle<T>, T);

    fn next(&mut self) -> Option<Self::Item> {
        let mut walk = Walk { next_group: self.group, ..Walk::new(&self.pool.slots) };
        let (handle, _) = walk.next()?;
        self.group = walk.next_group - 1;
        Some((handle, self.pool.remove(handle)?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.pool.len(), Some(self.pool.len()))
    }
}

impl<T> ExactSizeIterator for IntoObjects<T> {}
impl<T> FusedIterator for IntoObjects<T> {}
