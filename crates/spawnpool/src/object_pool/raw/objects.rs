//! Typed objects in slots, and walks over them, 64 slots to a word.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::iter::FusedIterator;
use core::marker::PhantomData;

use super::groups::GROUP_SLOTS;
use super::slots::Slots;
use crate::backing::Config;
use crate::error::Result;
use crate::object_pool::handle::Handle;
use crate::raw::{Guard, set_bits};
use crate::sys::prefetch;

/// Every occupied slot holds a `T`.
pub(in crate::object_pool) struct RawObjects<T> {
    slots: Slots,
    owns: PhantomData<T>,
}

// SAFETY: it owns its objects as a `Vec` does, and its source and budget work from any thread.
unsafe impl<T: Send> Send for RawObjects<T> {}
// SAFETY: a shared reference changes nothing, and gives only `&T`.
unsafe impl<T: Sync> Sync for RawObjects<T> {}

impl<T> RawObjects<T> {
    pub(in crate::object_pool) fn new(is_fixed: bool, config: Config) -> Result<Self> {
        Ok(Self { slots: Slots::new(Layout::new::<T>(), is_fixed, config)?, owns: PhantomData })
    }

    #[inline(always)]
    pub(in crate::object_pool) fn slots(&self) -> &Slots {
        &self.slots
    }

    pub(in crate::object_pool) fn reserve(&mut self, count: usize) -> Result<()> {
        self.slots.reserve(count)
    }

    pub(in crate::object_pool) fn trim(&mut self) {
        self.slots.trim();
    }

    #[inline(always)]
    pub(in crate::object_pool) fn insert_with(
        &mut self,
        make: impl FnOnce(Handle<T>) -> T,
    ) -> Result<Handle<T>> {
        let (index, generation, address) = self.slots.occupy::<T>()?;
        let handle = Handle::new(index, generation);
        // SAFETY: if `make` panics, the slot is occupied and nothing refers to its memory.
        let unfilled = Guard::new(&mut self.slots, |slots| unsafe { slots.vacate(index) });
        let value = make(handle);
        unfilled.dismiss();
        // SAFETY: the slot is ours and has the layout of `T`.
        unsafe { address.write(value) };
        Ok(handle)
    }

    /// A handle's generation is odd, so a slot that matches it is occupied.
    #[inline]
    fn find(&self, handle: Handle<T>) -> Option<*mut T> {
        self.slots.find(handle.index, handle.generation.get())
    }

    #[inline]
    pub(in crate::object_pool) fn get(&self, handle: Handle<T>) -> Option<&T> {
        // SAFETY: the slot holds a `T`, and the pool is borrowed.
        self.find(handle).map(|object| unsafe { &*object })
    }

    #[inline]
    pub(in crate::object_pool) fn get_mut(&mut self, handle: Handle<T>) -> Option<&mut T> {
        // SAFETY: the slot holds a `T`, and the pool is borrowed mutably.
        self.find(handle).map(|object| unsafe { &mut *object })
    }

    pub(in crate::object_pool) fn get_disjoint_mut<const N: usize>(
        &mut self,
        handles: [Handle<T>; N],
    ) -> Option<[&mut T; N]> {
        let mut objects = [core::ptr::null_mut(); N];
        for (at, &handle) in handles.iter().enumerate() {
            objects[at] = self.find(handle).filter(|_| !handles[..at].contains(&handle))?;
        }
        // SAFETY: different live handles name different slots, and the pool is borrowed mutably.
        Some(objects.map(|object| unsafe { &mut *object }))
    }

    #[inline]
    pub(in crate::object_pool) fn remove(&mut self, handle: Handle<T>) -> Option<T> {
        let object = self.find(handle)?;
        // SAFETY: the slot holds a `T`, which is read before the slot is given up.
        unsafe {
            let value = object.read();
            // The next insert may write here, even if the caller never looks at the value.
            prefetch(object.cast());
            self.slots.vacate(handle.index);
            Some(value)
        }
    }

    #[inline]
    pub(in crate::object_pool) fn retain(
        &mut self,
        mut keep: impl FnMut(Handle<T>, &mut T) -> bool,
    ) {
        for at in 0..self.slots.groups.len() {
            for slot in set_bits(self.slots.live_in(at)) {
                let group = &self.slots.groups[at];
                let (index, object) = ((at * GROUP_SLOTS + slot) as u32, group.address::<T>(slot));
                // SAFETY: the slot holds a `T`, and the pool is borrowed mutably.
                if !keep(Handle::new(index, group.generations[slot]), unsafe { &mut *object }) {
                    // SAFETY: this runs after the destructor has returned or panicked.
                    let _slot = Guard::new(&mut self.slots, |slots| unsafe { slots.vacate(index) });
                    // SAFETY: the object is not used again.
                    unsafe { object.drop_in_place() };
                }
            }
        }
    }

    /// If a destructor panics, the rest still run.
    pub(in crate::object_pool) fn clear(&mut self) {
        let mut rest = Guard::new(self, |pool| pool.retain(|_, _| false));
        rest.retain(|_, _| false);
        rest.dismiss();
    }

    pub(in crate::object_pool) fn iter(&self) -> Objects<'_, T> {
        Objects(Walk::new(&self.slots, 0), PhantomData)
    }

    pub(in crate::object_pool) fn iter_mut(&mut self) -> ObjectsMut<'_, T> {
        ObjectsMut(Walk::new(&self.slots, 0), PhantomData)
    }

    /// The first object from the group that holds slot `index` on.
    pub(in crate::object_pool) fn first_from_group_of(&self, index: u32) -> Option<Handle<T>> {
        Some(Walk::new(&self.slots, index as usize / GROUP_SLOTS).next()?.0)
    }
}

impl<T> Drop for RawObjects<T> {
    fn drop(&mut self) {
        self.clear();
    }
}

struct Walk<'a> {
    slots: &'a Slots,
    /// These two are of the group before `next_group`.
    first_slot: *mut u8,
    generations: &'a [u32; GROUP_SLOTS],
    next_group: usize,
    unvisited: u64,
    remaining: usize,
}

impl<'a> Walk<'a> {
    fn new(slots: &'a Slots, next_group: usize) -> Self {
        let (first_slot, generations) = (core::ptr::null_mut(), &[0; GROUP_SLOTS]);
        Self { slots, first_slot, generations, next_group, unvisited: 0, remaining: slots.len() }
    }

    /// Gives each occupied slot once.
    #[inline]
    fn next<T>(&mut self) -> Option<(Handle<T>, *mut T)> {
        while self.unvisited == 0 {
            let group = self.slots.groups.get(self.next_group)?;
            (self.first_slot, self.generations) = (group.first_slot.as_ptr(), &group.generations);
            self.unvisited = self.slots.live_in(self.next_group);
            self.next_group += 1;
        }
        let slot = self.unvisited.trailing_zeros() as usize;
        self.unvisited &= self.unvisited - 1;
        self.remaining -= 1;
        let index = (self.next_group - 1) * GROUP_SLOTS + slot;
        let object = self.first_slot.cast::<T>().wrapping_add(slot);
        Some((Handle::new(index as u32, self.generations[slot]), object))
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

#[cfg(test)]
mod tests {
    use super::super::groups::RETIRED;
    use super::*;

    fn insert(pool: &mut RawObjects<u32>, value: u32) -> Handle<u32> {
        pool.insert_with(|_| value).unwrap()
    }

    #[test]
    fn a_generation_wraps_so_the_slot_retires() {
        let mut pool = RawObjects::new(false, Config::new()).unwrap();
        let (first, oldest) = (insert(&mut pool, 0), insert(&mut pool, 1));
        pool.remove(oldest);
        pool.remove(first);
        pool.slots.groups[0].generations[1] = RETIRED - 2;
        let capacity = pool.slots.capacity();

        let last = insert(&mut pool, 2);
        assert_eq!(last.index, oldest.index);
        assert_eq!(pool.remove(last), Some(2));
        assert_eq!(pool.slots.capacity(), capacity - 1);

        for _ in 0..2 {
            assert!((0..200).all(|value| insert(&mut pool, value).index != oldest.index));
            assert_eq!(pool.iter().count(), 200);
            for dead in [oldest, last, Handle::from_bits(0), Handle::from_bits(u64::MAX << 32)] {
                assert_eq!(pool.get(dead), None);
            }
            pool.clear();
            pool.trim();
            assert_eq!(pool.slots.stats().reserved_bytes, 0);
        }
    }
}
