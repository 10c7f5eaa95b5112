//! Pools of one type, whose objects are named by handles.

#[cfg(feature = "checks")]
mod checked;
mod groups;
mod handle;
mod iter;
mod slots;

use core::alloc::Layout;
use core::fmt;
use core::marker::PhantomData;
use core::ops::{Index, IndexMut};
use core::panic::{RefUnwindSafe, UnwindSafe};

use crate::config::Config;
use crate::error::{Result, or_panic};
use crate::os;
use crate::plan::Planned;
use crate::stats::{OwnerKind, Stats};
use crate::unwind::Guard;
use groups::GROUP_SLOTS;
pub use handle::Handle;
pub use iter::{IntoObjects, Objects, ObjectsMut};
use slots::Slots;

/// Objects of one type, named by generational [`Handle`]s. An object never moves.
///
/// ```
/// use spawnpool::{ErrorKind, ObjectPool};
///
/// struct Bullet { frames_left: u32 }
///
/// let mut bullets = ObjectPool::fixed(2)?;
/// let first = bullets.try_insert(Bullet { frames_left: 1 })?;
/// bullets.try_insert(Bullet { frames_left: 9 })?;
/// let third = bullets.try_insert(Bullet { frames_left: 9 });
/// assert_eq!(third.unwrap_err().kind(), ErrorKind::Full);
///
/// bullets.retain(|_handle, bullet| {
///     bullet.frames_left -= 1;
///     bullet.frames_left > 0
/// });
/// assert!(bullets.get(first).is_none());
/// # Ok::<(), spawnpool::Error>(())
/// ```
pub struct ObjectPool<T> {
    /// Every occupied slot holds a `T`.
    slots: Slots,
    owns: PhantomData<T>,
}

// SAFETY: it owns its objects as a `Vec` does, and its source and budget work from any thread.
unsafe impl<T: Send> Send for ObjectPool<T> {}
// SAFETY: a shared reference changes nothing, and gives only `&T`.
unsafe impl<T: Sync> Sync for ObjectPool<T> {}
impl<T: UnwindSafe> UnwindSafe for ObjectPool<T> {}
impl<T: RefUnwindSafe> RefUnwindSafe for ObjectPool<T> {}

impl<T> ObjectPool<T> {
    /// Room for `count` objects, taken now. It never grows and has no fallback.
    pub fn fixed(count: usize) -> Result<Self> {
        Self::fixed_with(count, Config::new())
    }

    /// [`fixed`](Self::fixed) with a budget, a name, a source or a buffer.
    pub fn fixed_with(count: usize, config: Config) -> Result<Self> {
        config.require(count > 0, "a fixed pool needs at least one chunk", count)?;
        Self::with_capacity(count, true, config.no_growth().no_fallback())
    }

    /// A pool that takes blocks as it needs them.
    ///
    /// Bookkeeping takes about 300 bytes for each 64 slots of a block, or part of 64. An overflow
    /// is a block of one slot, so with `no_growth`, reserve enough to make overflows rare.
    pub fn new(config: Config) -> Result<Self> {
        Self::with_capacity(0, false, config)
    }

    fn with_capacity(count: usize, is_fixed: bool, config: Config) -> Result<Self> {
        let count = match config.planned(OwnerKind::ObjectPool) {
            Some(Planned::Objects(planned)) => planned.max(usize::from(is_fixed)),
            _ => count,
        };
        let mut slots = Slots::new(Layout::new::<T>(), is_fixed, config)?;
        slots.reserve(count)?;
        Ok(Self { slots, owns: PhantomData })
    }

    /// Moves `value` into the pool. If the pool refuses, the value is dropped.
    #[inline(always)]
    pub fn try_insert(&mut self, value: T) -> Result<Handle<T>> {
        self.try_insert_with(|_| value)
    }

    /// Like [`try_insert`](Self::try_insert), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn insert(&mut self, value: T) -> Handle<T> {
        or_panic(self.try_insert(value))
    }

    /// Makes an object that knows its own handle. `make` is not called if the pool refuses.
    #[inline(always)]
    pub fn try_insert_with(&mut self, make: impl FnOnce(Handle<T>) -> T) -> Result<Handle<T>> {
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

    /// Like [`try_insert_with`](Self::try_insert_with), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn insert_with(&mut self, make: impl FnOnce(Handle<T>) -> T) -> Handle<T> {
        or_panic(self.try_insert_with(make))
    }

    /// A handle's generation is odd, so a slot that matches it is occupied.
    #[inline]
    fn find(&self, handle: Handle<T>) -> Option<*mut T> {
        self.slots.find(handle.index, handle.generation.get())
    }

    /// Whether the handle's object is still here.
    #[inline]
    pub fn contains(&self, handle: Handle<T>) -> bool {
        self.find(handle).is_some()
    }

    /// The object, or `None` if it was removed.
    #[inline]
    pub fn get(&self, handle: Handle<T>) -> Option<&T> {
        // SAFETY: the slot holds a `T`, and the pool is borrowed.
        self.find(handle).map(|object| unsafe { &*object })
    }

    /// The object, or `None` if it was removed.
    #[inline]
    pub fn get_mut(&mut self, handle: Handle<T>) -> Option<&mut T> {
        // SAFETY: the slot holds a `T`, and the pool is borrowed mutably.
        self.find(handle).map(|object| unsafe { &mut *object })
    }

    /// Several objects at once, or `None` if one was removed or is named twice.
    pub fn get_disjoint_mut<const N: usize>(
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

    /// Moves the object out, or gives `None` if it was removed before.
    #[inline]
    pub fn remove(&mut self, handle: Handle<T>) -> Option<T> {
        let object = self.find(handle)?;
        // SAFETY: the slot holds a `T`, which is read before the slot is given up.
        unsafe {
            let value = object.read();
            // The next insert may write here, even if the caller never looks at the value.
            os::prefetch(object.cast());
            self.slots.vacate(handle.index);
            Some(value)
        }
    }

    /// Every object with its handle, in the order of their slots.
    pub fn iter(&self) -> Objects<'_, T> {
        // SAFETY: the invariant of `slots`.
        unsafe { Objects::new(&self.slots) }
    }

    /// Every object with its handle, in the order of their slots.
    pub fn iter_mut(&mut self) -> ObjectsMut<'_, T> {
        // SAFETY: the invariant of `slots`.
        unsafe { ObjectsMut::new(&mut self.slots) }
    }

    /// Drops each object for which `keep` returns false.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(Handle<T>, &mut T) -> bool) {
        for at in 0..self.slots.groups.len() {
            let mut unvisited = self.slots.live_in(at);
            while unvisited != 0 {
                let (group, slot) = (&self.slots.groups[at], unvisited.trailing_zeros() as usize);
                unvisited &= unvisited - 1;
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

    /// Drops every object, and keeps the blocks. If a destructor panics, the rest still run.
    ///
    /// ```compile_fail,E0502
    /// let mut names = spawnpool::ObjectPool::fixed(1).unwrap();
    /// let handle = names.insert(String::from("scout"));
    /// let name = &names[handle];
    /// names.clear();
    /// println!("{name}"); // No borrow outlives it.
    /// ```
    pub fn clear(&mut self) {
        let mut rest = Guard::new(self, |pool| pool.retain(|_, _| false));
        rest.retain(|_, _| false);
        rest.dismiss();
    }

    /// The number of objects.
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether there are no objects.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many objects it can hold without more memory.
    pub fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    /// Makes sure that `count` more objects fit without growing.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        self.slots.reserve(count)
    }

    /// Returns every empty block to the source, except the one that a fixed pool was made with.
    ///
    /// The generations stay, at under 5 bytes a slot, so that old handles stay dead.
    pub fn trim(&mut self) {
        self.slots.trim();
    }

    /// This pool's counts and bytes.
    pub fn stats(&self) -> Stats {
        self.slots.counts.stats()
    }
}

impl<T> Drop for ObjectPool<T> {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Panics if the object was removed.
impl<T> Index<Handle<T>> for ObjectPool<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, handle: Handle<T>) -> &T {
        self.get(handle).expect("the handle names no object")
    }
}

impl<T> IndexMut<Handle<T>> for ObjectPool<T> {
    #[track_caller]
    fn index_mut(&mut self, handle: Handle<T>) -> &mut T {
        self.get_mut(handle).expect("the handle names no object")
    }
}

impl<'a, T> IntoIterator for &'a ObjectPool<T> {
    type Item = (Handle<T>, &'a T);
    type IntoIter = Objects<'a, T>;

    fn into_iter(self) -> Objects<'a, T> {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut ObjectPool<T> {
    type Item = (Handle<T>, &'a mut T);
    type IntoIter = ObjectsMut<'a, T>;

    fn into_iter(self) -> ObjectsMut<'a, T> {
        self.iter_mut()
    }
}

impl<T: fmt::Debug> fmt::Debug for ObjectPool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generation_wraps_so_the_slot_retires() {
        let mut pool = ObjectPool::new(Config::new()).unwrap();
        let (first, oldest) = (pool.insert(0), pool.insert(1));
        pool.remove(oldest);
        pool.remove(first);
        pool.slots.groups[0].generations[1] = groups::RETIRED - 2;
        let capacity = pool.capacity();

        let last = pool.insert(2);
        assert_eq!(last.index, oldest.index);
        assert_eq!(pool.remove(last), Some(2));
        assert_eq!(pool.capacity(), capacity - 1);

        for _ in 0..2 {
            assert!((0..200).all(|value| pool.insert(value).index != oldest.index));
            assert_eq!(pool.iter().count(), 200);
            for dead in [oldest, last, Handle::from_bits(0), Handle::from_bits(u64::MAX << 32)] {
                assert_eq!(pool.get(dead), None);
            }
            pool.clear();
            pool.trim();
            assert_eq!(pool.stats().reserved_bytes, 0);
        }
    }
}
