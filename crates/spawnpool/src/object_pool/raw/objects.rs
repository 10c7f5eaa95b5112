//! Typed objects in slots.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::borrow::BorrowMut;
use core::marker::PhantomData;
use core::mem::needs_drop;
use core::ptr::NonNull;

use super::iterators::{Objects, ObjectsMut, handle_of};
use super::slots::{Slots, UsedSlot};
use super::walk::{Stretches, Walk};
use crate::backing::Config;
use crate::error::{Result, or_panic};
use crate::object_pool::handle::Handle;
use crate::raw::{Guard, allocating_for};

/// Every live slot holds a `T`.
pub(in crate::object_pool) struct RawObjects<T> {
    pub(in crate::object_pool) slots: Slots,
    owns: PhantomData<T>,
}

// SAFETY: the pool owns its objects as a `Vec` does, and its source and budget work from any thread.
unsafe impl<T: Send> Send for RawObjects<T> {}
// SAFETY: a shared reference gives only `&T`. Its only writes are those of `Slots::settle`, which takes a lock.
unsafe impl<T: Sync> Sync for RawObjects<T> {}

impl<T> RawObjects<T> {
    pub(in crate::object_pool) fn new(is_fixed: bool, config: Config) -> Result<Self> {
        Ok(Self { slots: Slots::new(Layout::new::<T>(), is_fixed, config)?, owns: PhantomData })
    }

    #[inline(always)]
    pub(in crate::object_pool) fn insert_with(
        &mut self,
        make: impl FnOnce(Handle<T>) -> T,
    ) -> Result<Handle<T>> {
        let slot = self.occupy()?;
        // SAFETY: `occupy` has just given this slot, which is live and has no object yet.
        Ok(unsafe { self.fill(slot, make) })
    }

    /// Like `insert_with`, but panics if refused. The fast path's result then has no error in it, and stays in
    /// registers.
    #[inline(always)]
    #[track_caller]
    pub(in crate::object_pool) fn insert_or_panic(
        &mut self,
        make: impl FnOnce(Handle<T>) -> T,
    ) -> Handle<T> {
        let slot = or_panic(self.occupy());
        // SAFETY: `occupy` has just given this slot, which is live and has no object yet.
        unsafe { self.fill(slot, make) }
    }

    #[inline(always)]
    fn occupy(&mut self) -> Result<UsedSlot> {
        allocating_for::<T, _>(
            #[inline(always)]
            || self.slots.occupy(size_of::<T>()),
        )
    }

    /// # Safety
    /// The slot has just been occupied.
    #[inline(always)]
    unsafe fn fill(&mut self, slot: UsedSlot, make: impl FnOnce(Handle<T>) -> T) -> Handle<T> {
        let handle = slot.handle();
        // SAFETY: if `make` panics, the slot is live and nothing refers to its memory.
        let unfilled = Guard::new(&mut self.slots, |slots| unsafe { slots.vacate(slot) });
        // SAFETY: the slot is ours and has the layout of `T`.
        unsafe { slot.address.cast::<T>().write(make(handle)) };
        unfilled.dismiss();
        handle
    }

    /// A handle's generation is odd, so a slot that matches it is live.
    #[inline(always)]
    fn slot(&self, handle: Handle<T>) -> Option<UsedSlot> {
        self.slots.find(handle.index, handle.generation.get(), size_of::<T>())
    }

    #[inline(always)]
    fn find(&self, handle: Handle<T>) -> Option<NonNull<T>> {
        Some(self.slot(handle)?.address.cast())
    }

    #[inline(always)]
    pub(in crate::object_pool) fn get(&self, handle: Handle<T>) -> Option<&T> {
        // SAFETY: the slot holds a `T`, and the pool is borrowed.
        self.find(handle).map(|object| unsafe { object.as_ref() })
    }

    #[inline(always)]
    pub(in crate::object_pool) fn get_mut(&mut self, handle: Handle<T>) -> Option<&mut T> {
        // SAFETY: the slot holds a `T`, and the pool is borrowed mutably.
        self.find(handle).map(|mut object| unsafe { object.as_mut() })
    }

    #[inline]
    pub(in crate::object_pool) fn get_disjoint_mut<const N: usize>(
        &mut self,
        handles: [Handle<T>; N],
    ) -> Option<[&mut T; N]> {
        let mut objects = [NonNull::dangling(); N];
        for (at, &handle) in handles.iter().enumerate() {
            objects[at] = self.find(handle).filter(|_| !handles[..at].contains(&handle))?;
        }
        // SAFETY: different live handles name different slots, and the pool is borrowed mutably.
        Some(objects.map(|mut object| unsafe { object.as_mut() }))
    }

    #[inline(always)]
    pub(in crate::object_pool) fn remove(&mut self, handle: Handle<T>) -> Option<T> {
        let Some(slot) = self.slot(handle) else {
            if self.slots.detached != 0 {
                self.slots.release(handle.index, handle.generation.get());
            }
            return None;
        };
        // SAFETY: the slot holds a `T`.
        Some(unsafe { self.take_out(slot) })
    }

    /// # Safety
    /// The slot is live.
    #[inline(always)]
    unsafe fn take_out(&mut self, slot: UsedSlot) -> T {
        // SAFETY: the slot holds a `T`, which is read before the slot is given up.
        unsafe {
            let value = slot.address.cast::<T>().read();
            self.slots.vacate(slot);
            value
        }
    }

    #[inline]
    pub(in crate::object_pool) fn detach(&mut self, handle: Handle<T>) -> Option<T> {
        let slot = self.slot(handle)?;
        // SAFETY: the slot holds a `T`, and a detached one holds none.
        unsafe {
            self.slots.detach(slot);
            Some(slot.address.cast::<T>().read())
        }
    }

    #[inline]
    pub(in crate::object_pool) fn insert_detached(&mut self) -> Result<Handle<T>> {
        let slot = self.slots.occupy(size_of::<T>())?;
        // SAFETY: `occupy` has just given this slot, which is live and has no object yet.
        unsafe { self.slots.detach(slot) };
        Ok(slot.handle())
    }

    #[inline(always)]
    pub(in crate::object_pool) fn reattach(
        &mut self,
        handle: Handle<T>,
        value: T,
    ) -> Result<(), T> {
        let Some(slot) = self.slots.reattach(handle.index, handle.generation.get(), size_of::<T>())
        else {
            return Err(value);
        };
        // SAFETY: the slot is ours and has the layout of `T`.
        unsafe { slot.address.cast::<T>().write(value) };
        Ok(())
    }

    #[inline]
    pub(in crate::object_pool) fn retain(
        &mut self,
        mut keep: impl FnMut(Handle<T>, &mut T) -> bool,
    ) {
        self.slots.settle_mut();
        let mut rest = self.slots.walk().rest;
        while !rest.is_empty() {
            let stretch = (&self.slots.tables).take_first(&mut rest, size_of::<T>());
            // The slots are vacated together, also if `keep` or a destructor panics.
            let mut gone = Guard::new(0, |&mut gone| {
                if gone != 0 {
                    // SAFETY: these slots are live, and their objects have been dropped.
                    unsafe { self.slots.vacate_in_group(stretch.first, gone) }
                }
            });
            stretch.fold(
                size_of::<T>(),
                (),
                #[inline(always)]
                |(), slot| {
                    // SAFETY: the slot holds a `T`, and the pool is borrowed mutably. An object that is dropped is not
                    // used again.
                    unsafe {
                        if !keep(handle_of(slot), &mut *slot.address.cast()) {
                            *gone |= 1 << (slot.index - stretch.first);
                            slot.address.cast::<T>().drop_in_place();
                        }
                    }
                },
            );
        }
    }

    /// Drops every object, and frees the detached slots. If a destructor panics, the rest still run.
    pub(in crate::object_pool) fn clear(&mut self) {
        self.slots.release_detached();
        if !needs_drop::<T>() {
            // SAFETY: `T` has no destructor, and the pool is borrowed mutably, so no object is used again.
            return unsafe { self.slots.vacate_live() };
        }
        let mut rest = Guard::new(self, |pool| pool.retain(|_, _| false));
        rest.retain(|_, _| false);
        rest.dismiss();
    }

    #[inline(always)]
    pub(in crate::object_pool) fn iter(&self) -> Objects<'_, T> {
        // SAFETY: every live slot holds a `T`, and the pool is borrowed.
        unsafe { Objects::new(&self.slots) }
    }

    #[inline(always)]
    pub(in crate::object_pool) fn iter_mut(&mut self) -> ObjectsMut<'_, T> {
        self.slots.settle_mut();
        // SAFETY: every live slot holds a `T`, and the pool is borrowed mutably.
        unsafe { ObjectsMut::new(&self.slots) }
    }
}

impl<T> Drop for RawObjects<T> {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Takes the objects out of the pool that `P` owns or borrows, from either end.
pub(in crate::object_pool) struct Removing<P> {
    pool: P,
    walk: Walk,
}

// SAFETY: the walk points only into the pool.
unsafe impl<P: Send> Send for Removing<P> {}
// SAFETY: a shared reference leads only to the pool.
unsafe impl<P: Sync> Sync for Removing<P> {}

impl<P> Removing<P> {
    #[inline]
    pub(in crate::object_pool) fn new<T>(pool: P) -> Self
    where
        P: BorrowMut<RawObjects<T>>,
    {
        Self { walk: pool.borrow().slots.walk(), pool }
    }

    #[inline]
    pub(in crate::object_pool) fn pool(&self) -> &P {
        &self.pool
    }

    #[inline(always)]
    pub(in crate::object_pool) fn next<T>(&mut self, is_from_back: bool) -> Option<(Handle<T>, T)>
    where
        P: BorrowMut<RawObjects<T>>,
    {
        let (pool, size) = (self.pool.borrow_mut(), size_of::<T>());
        let next = if is_from_back {
            self.walk.next_back(&pool.slots.tables, size)
        } else {
            self.walk.next(&pool.slots.tables, size)
        }?;
        // SAFETY: the slot is live, since only those that the walk has given have been vacated.
        unsafe {
            let slot = pool.slots.walked(next);
            Some((handle_of(next), pool.take_out(slot)))
        }
    }

    /// Drops the objects that have not been taken out.
    pub(in crate::object_pool) fn clear<T>(&mut self)
    where
        P: BorrowMut<RawObjects<T>>,
    {
        self.walk = Walk::new(0..0);
        self.pool.borrow_mut().clear();
    }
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
        pool.slots.tables.generations_mut(0)[1] = RETIRED - 2;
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
            pool.slots.trim();
            assert_eq!(pool.slots.stats().reserved_bytes, 0);
        }
    }

    #[test]
    fn slots_retire_in_a_clear_and_not_while_they_are_detached() {
        let mut pool = RawObjects::new(false, Config::new()).unwrap();
        pool.slots.reserve(128).unwrap();
        for index in [3, 40, 100] {
            pool.slots.tables.generations_mut(index)[index % 64] = RETIRED - 2;
        }
        let handles = std::vec::Vec::from_iter((0..128).map(|value| insert(&mut pool, value)));
        assert_eq!(pool.detach(handles[40]), Some(40));
        pool.remove(handles[3]);
        let mut copy = RawObjects::new(false, Config::new()).unwrap();
        copy.copy_from(&pool).unwrap();
        for pool in [&mut pool, &mut copy] {
            assert_eq!((pool.reattach(handles[40], 7), pool.get(handles[40])), (Ok(()), Some(&7)));
            pool.clear();
            assert_eq!(pool.slots.capacity(), 125);
            assert!((0..200).all(|value| ![3, 40, 100].contains(&insert(pool, value).index)));
        }
    }

    #[test]
    fn a_copy_goes_back_and_forth_across_a_retirement() {
        let new = || RawObjects::new(false, Config::new()).unwrap();
        let (mut pool, mut before, mut after) = (new(), new(), new());
        let first = insert(&mut pool, 0);
        pool.remove(first);
        pool.slots.tables.generations_mut(0)[0] = RETIRED - 2;
        let last = insert(&mut pool, 7);
        before.copy_from(&pool).unwrap();
        pool.remove(last);
        pool.slots.trim();
        after.copy_from(&pool).unwrap();
        pool.copy_from(&before).unwrap();
        assert_eq!(pool.get(last), Some(&7));
        pool.copy_from(&after).unwrap();
        assert_eq!([&mut pool, &mut after].map(|pool| insert(pool, 1).index), [1, 1]);
    }
}
