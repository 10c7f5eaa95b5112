//! Typed objects in slots, and walks over them, 64 slots to a word.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::iter::FusedIterator;
use core::marker::PhantomData;
use core::ops::Range;

use super::slots::{OccupiedSlot, Slots};
use super::tables::{GROUP_SLOTS, Generations, SlotGroup};
use crate::backing::Config;
use crate::error::Result;
use crate::object_pool::handle::Handle;
use crate::raw::{Guard, set_bits};

/// Every occupied slot holds a `T`.
pub(in crate::object_pool) struct RawObjects<T> {
    pub(super) slots: Slots,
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
        let place = self.slots.occupy(size_of::<T>())?;
        let handle = Handle::new(place.index, place.generation);
        // SAFETY: if `make` panics, the slot is occupied and nothing refers to its memory.
        let unfilled = Guard::new(&mut self.slots, |slots| unsafe { slots.vacate(place) });
        let value = make(handle);
        unfilled.dismiss();
        // SAFETY: the slot is ours and has the layout of `T`.
        unsafe { place.address.cast::<T>().write(value) };
        Ok(handle)
    }

    /// A handle's generation is odd, so a slot that matches it is occupied.
    #[inline(always)]
    fn place(&self, handle: Handle<T>) -> Option<OccupiedSlot> {
        self.slots.find(handle.index, handle.generation.get(), size_of::<T>())
    }

    #[inline(always)]
    fn find(&self, handle: Handle<T>) -> Option<*mut T> {
        Some(self.place(handle)?.address.cast())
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

    #[inline(always)]
    pub(in crate::object_pool) fn remove(&mut self, handle: Handle<T>) -> Option<T> {
        let place = self.place(handle)?;
        // SAFETY: the slot holds a `T`, which is read before the slot is given up.
        unsafe {
            let value = place.address.cast::<T>().read();
            self.slots.vacate(place);
            Some(value)
        }
    }

    #[inline]
    pub(in crate::object_pool) fn retain(
        &mut self,
        mut keep: impl FnMut(Handle<T>, &mut T) -> bool,
    ) {
        let (mut unvisited, mut at) = (self.slots.len(), 0);
        while unvisited > 0 {
            let occupied = self.slots.occupied_in(at);
            for slot in set_bits(occupied) {
                unvisited -= 1;
                // SAFETY: the slot is occupied, since only those before it have been vacated.
                let place = unsafe { self.slots.place_in(at, slot, size_of::<T>()) };
                let handle = Handle::new(place.index, place.generation);
                // SAFETY: the slot holds a `T`, and the pool is borrowed mutably.
                if !keep(handle, unsafe { &mut *place.address.cast() }) {
                    // SAFETY: this runs after the destructor has returned or panicked.
                    let _slot = Guard::new(&mut self.slots, |slots| unsafe { slots.vacate(place) });
                    // SAFETY: the object is not used again.
                    unsafe { place.address.cast::<T>().drop_in_place() };
                }
            }
            at += 1;
        }
    }

    /// If a destructor panics, the rest still run.
    pub(in crate::object_pool) fn clear(&mut self) {
        let mut rest = Guard::new(self, |pool| pool.retain(|_, _| false));
        rest.retain(|_, _| false);
        rest.dismiss();
    }

    pub(in crate::object_pool) fn whole(&self) -> Part<'_, T> {
        Part(Walk::new(&self.slots, 0), PhantomData)
    }

    pub(in crate::object_pool) fn whole_mut(&mut self) -> PartMut<'_, T> {
        PartMut(Walk::new(&self.slots, 0), PhantomData)
    }

    pub(in crate::object_pool) fn iter(&self) -> Objects<'_, T> {
        Objects { remaining: self.slots.len(), rest: self.whole() }
    }

    pub(in crate::object_pool) fn iter_mut(&mut self) -> ObjectsMut<'_, T> {
        ObjectsMut { remaining: self.slots.len(), rest: self.whole_mut() }
    }

    /// The first object from this slot on.
    pub(in crate::object_pool) fn first_from(&self, index: usize) -> Option<Handle<T>> {
        let mut walk = Walk::new(&self.slots, index / GROUP_SLOTS);
        walk.enter_next_group()?;
        walk.unvisited &= u64::MAX << (index % GROUP_SLOTS);
        Some(walk.next()?.0)
    }
}

impl<T> Drop for RawObjects<T> {
    fn drop(&mut self) {
        self.clear();
    }
}

struct Walk<'a> {
    slots: &'a Slots,
    groups: Range<usize>,
    /// These are of the group before those.
    group: Option<&'a SlotGroup>,
    generations: &'a Generations,
    unvisited: u64,
}

impl<'a> Walk<'a> {
    fn new(slots: &'a Slots, first_group: usize) -> Self {
        let groups = first_group..slots.backed_end.div_ceil(GROUP_SLOTS);
        Self { slots, groups, group: None, generations: &[0; _], unvisited: 0 }
    }

    #[inline]
    fn enter_next_group(&mut self) -> Option<()> {
        let (at, tables) = (self.groups.next()?, &self.slots.tables);
        self.group = Some(tables.groups().get(at)?);
        (self.unvisited, self.generations) =
            (self.slots.occupied_in(at), tables.generations_by_group().get(at)?);
        Some(())
    }

    /// Gives each occupied slot once.
    #[inline]
    fn next<T>(&mut self) -> Option<(Handle<T>, *mut T)> {
        while self.unvisited == 0 {
            self.enter_next_group()?;
        }
        let slot = self.unvisited.trailing_zeros() as usize;
        self.unvisited &= self.unvisited - 1;
        let index = (self.groups.start - 1) * GROUP_SLOTS + slot;
        let object = self.group?.address(slot, size_of::<T>()).cast();
        Some((Handle::new(index as u32, self.generations[slot]), object))
    }

    /// Gives away the later half of the groups that it has not entered.
    #[cfg(feature = "rayon")]
    fn split_off(&mut self) -> Option<Self> {
        let middle =
            (self.groups.len() > 1).then(|| self.groups.start.midpoint(self.groups.end))?;
        let groups = middle..core::mem::replace(&mut self.groups.end, middle);
        Some(Self { groups, ..Self::new(self.slots, 0) })
    }
}

// SAFETY: a walk only reads a table that is borrowed for `'a`. Whether the objects may cross
// threads is decided by the marker beside it.
unsafe impl Send for Walk<'_> {}
// SAFETY: as above.
unsafe impl Sync for Walk<'_> {}

macro_rules! define_iterator {
    ($(#[$doc:meta])* $Name:ident, $Part:ident, $($mutability:tt)?) => {
        /// The objects of some of a pool's groups.
        pub(in crate::object_pool) struct $Part<'a, T>(Walk<'a>, PhantomData<&'a $($mutability)? T>);

        #[cfg(feature = "rayon")]
        impl<T> $Part<'_, T> {
            pub(in crate::object_pool) fn split(mut self) -> (Self, Option<Self>) {
                let later = self.0.split_off().map(|walk| Self(walk, PhantomData));
                (self, later)
            }
        }

        impl<'a, T> Iterator for $Part<'a, T> {
            type Item = (Handle<T>, &'a $($mutability)? T);

            #[inline]
            fn next(&mut self) -> Option<Self::Item> {
                let (handle, object) = self.0.next::<T>()?;
                // SAFETY: the slot holds a `T`, comes up once in all parts, and the pool is borrowed alike.
                Some((handle, unsafe { &$($mutability)? *object }))
            }
        }

        $(#[$doc])*
        #[must_use = "iterators are lazy"]
        pub struct $Name<'a, T> {
            rest: $Part<'a, T>,
            remaining: usize,
        }

        impl<'a, T> Iterator for $Name<'a, T> {
            type Item = (Handle<T>, &'a $($mutability)? T);

            #[inline]
            fn next(&mut self) -> Option<Self::Item> {
                self.rest.next().inspect(|_| self.remaining -= 1)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.remaining, Some(self.remaining))
            }
        }

        impl<T> ExactSizeIterator for $Name<'_, T> {}
        impl<T> FusedIterator for $Name<'_, T> {}
    };
}

define_iterator! {
    /// The iterator of [`ObjectPool::iter`](crate::ObjectPool::iter).
    Objects, Part,
}

define_iterator! {
    /// The iterator of [`ObjectPool::iter_mut`](crate::ObjectPool::iter_mut).
    ObjectsMut, PartMut, mut
}

#[cfg(test)]
mod tests {
    use super::super::tables::RETIRED;
    use super::*;

    fn insert(pool: &mut RawObjects<u32>, value: u32) -> Handle<u32> {
        pool.insert_with(|_| value).unwrap()
    }

    #[test]
    fn a_generation_wraps_so_the_slot_retires() {
        let mut pool = RawObjects::new(false, Config::new()).unwrap();
        let (first, oldest) = (insert(&mut pool, 0), insert(&mut pool, 1));
        pool.remove(first);
        pool.remove(oldest);
        pool.slots.tables.parts().1[1] = RETIRED - 2;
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

    #[test]
    fn a_copy_goes_back_and_forth_across_a_retirement() {
        let new = || RawObjects::new(false, Config::new()).unwrap();
        let (mut pool, mut before, mut after) = (new(), new(), new());
        let first = insert(&mut pool, 0);
        pool.remove(first);
        pool.slots.tables.parts().1[0] = RETIRED - 2;
        let last = insert(&mut pool, 7);
        before.copy_from(&pool).unwrap();
        pool.remove(last);
        pool.trim();
        after.copy_from(&pool).unwrap();
        pool.copy_from(&before).unwrap();
        assert_eq!(pool.get(last), Some(&7));
        pool.copy_from(&after).unwrap();
        assert_eq!([&mut pool, &mut after].map(|pool| insert(pool, 1).index), [1, 1]);
    }
}
