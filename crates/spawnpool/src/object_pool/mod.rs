//! Pools of one type, whose objects are named by handles.

mod counts;
mod handle;
mod handle_map;
mod iter;
mod map_entry;
#[cfg(feature = "rayon")]
mod parallel;
mod raw;
#[cfg(feature = "serde")]
mod saved_form;
#[cfg(feature = "serde")]
mod saves;
mod span;

use core::fmt;
use core::ops::{Index, IndexMut};
use core::panic::{RefUnwindSafe, UnwindSafe};

use crate::backing::Config;
use crate::error::{Result, or_panic};
use crate::plan::Planned;
use crate::stats::{OwnerKind, Stats};
pub use handle::Handle;
pub use handle_map::{HandleMap, IntoMapEntries};
pub use iter::{DrainObjects, IntoObjects};
pub use map_entry::{MapEntry, OccupiedMapEntry, VacantMapEntry};
#[cfg(feature = "rayon")]
pub use parallel::{ParObjects, ParObjectsMut};
use raw::RawObjects;
#[cfg(feature = "__unsized")]
pub(crate) use raw::for_c;
pub use raw::{MapEntries, MapEntriesMut, Objects, ObjectsMut};

/// Objects of one type, named by generational [`Handle`]s. An object never moves.
///
/// The handles that a pool gives depend only on the calls made to it, and not on the size of `T`, the machine or the
/// budget, for as long as no memory is refused. So copies and saves suit lockstep and rollback.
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
pub struct ObjectPool<T>(RawObjects<T>);

impl<T: UnwindSafe> UnwindSafe for ObjectPool<T> {}
impl<T: RefUnwindSafe> RefUnwindSafe for ObjectPool<T> {}

impl<T> ObjectPool<T> {
    /// A pool with space for `count` objects, which is allocated now. The pool never grows and has no fallback.
    pub fn fixed(count: usize) -> Result<Self> {
        Self::fixed_with(count, Config::new())
    }

    /// [`fixed`](Self::fixed) with a budget, a name, a source or a buffer.
    pub fn fixed_with(count: usize, config: Config) -> Result<Self> {
        config.require(count > 0, "a fixed pool needs at least one chunk", count)?;
        Self::reserving(count, true, config.no_growth().no_fallback())
    }

    /// A pool that takes blocks as it needs them.
    ///
    /// Bookkeeping takes about 6 bytes a slot, and an insert moves at most 3 MiB of it, however large the pool is. With
    /// `no_growth`, each object that overflows to the fallback is a block of its own, so reserve enough to make that
    /// rare.
    pub fn new(config: Config) -> Result<Self> {
        Self::reserving(0, false, config)
    }

    /// A pool that grows, with the default [`Config`] and space for `count` objects.
    ///
    /// # Panics
    /// If there is no such memory. [`new`](Self::new) and [`reserve`](Self::reserve) give an error instead.
    #[track_caller]
    pub fn with_capacity(count: usize) -> Self {
        or_panic(Self::reserving(count, false, Config::new()))
    }

    fn reserving(count: usize, is_fixed: bool, config: Config) -> Result<Self> {
        let count = match config.planned(OwnerKind::ObjectPool) {
            Some(Planned::Objects(planned)) => planned.max(usize::from(is_fixed)),
            _ => count,
        };
        let mut objects = RawObjects::new(is_fixed, config)?;
        objects.slots.reserve(count)?;
        Ok(Self(objects))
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
        self.insert_with(|_| value)
    }

    /// Makes an object that knows its own handle. `make` is not called if the pool refuses.
    #[inline(always)]
    pub fn try_insert_with(&mut self, make: impl FnOnce(Handle<T>) -> T) -> Result<Handle<T>> {
        self.0.insert_with(make)
    }

    /// Like [`try_insert_with`](Self::try_insert_with), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn insert_with(&mut self, make: impl FnOnce(Handle<T>) -> T) -> Handle<T> {
        self.0.insert_or_panic(make)
    }

    /// Whether the handle's object is still here.
    #[inline]
    pub fn contains(&self, handle: Handle<T>) -> bool {
        self.get(handle).is_some()
    }

    /// The object, or `None` if it was removed.
    #[inline]
    pub fn get(&self, handle: Handle<T>) -> Option<&T> {
        self.0.get(handle)
    }

    /// The object, or `None` if it was removed.
    #[inline]
    pub fn get_mut(&mut self, handle: Handle<T>) -> Option<&mut T> {
        self.0.get_mut(handle)
    }

    /// Several objects at once, or `None` if one was removed or is named twice.
    #[inline]
    pub fn get_disjoint_mut<const N: usize>(
        &mut self,
        handles: [Handle<T>; N],
    ) -> Option<[&mut T; N]> {
        self.0.get_disjoint_mut(handles)
    }

    /// Moves the object out, or gives `None` if it was removed before. It also frees the slot of a
    /// [detached](Self::detach) handle, and then gives `None`.
    #[inline(always)]
    pub fn remove(&mut self, handle: Handle<T>) -> Option<T> {
        self.0.remove(handle)
    }

    /// Takes the object out and keeps its slot, so that the object can change the others and then be [put
    /// back](Self::reattach) under the same handle.
    ///
    /// Meanwhile the handle finds nothing, and [`len`](Self::len) and the walks leave it out. The slot's memory stays
    /// in use until [`remove`](Self::remove) or [`clear`](Self::clear). A copy has the handle detached too, and a save
    /// is refused.
    ///
    /// ```
    /// let mut units = spawnpool::ObjectPool::default();
    /// let [healer, orc] = [5, 20].map(|health| units.insert(health));
    /// let health = units.detach(healer).unwrap();
    /// units.values_mut().for_each(|other| *other += health);
    /// units.reattach(healer, health).unwrap();
    /// assert_eq!((units[healer], units[orc]), (5, 25));
    /// ```
    #[inline]
    pub fn detach(&mut self, handle: Handle<T>) -> Option<T> {
        self.0.detach(handle)
    }

    /// Makes a handle whose object does not exist yet. The handle is [detached](Self::detach) until
    /// [`reattach`](Self::reattach) gives it an object. The slot's memory is taken now, so no limit can refuse that
    /// call.
    ///
    /// ```
    /// use spawnpool::{Handle, ObjectPool};
    ///
    /// struct Portal { exit: Handle<Portal> }
    ///
    /// let mut portals = ObjectPool::default();
    /// let blue = portals.try_insert_detached()?;
    /// let orange = portals.insert(Portal { exit: blue });
    /// assert!(portals.reattach(blue, Portal { exit: orange }).is_ok());
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    #[inline]
    pub fn try_insert_detached(&mut self) -> Result<Handle<T>> {
        self.0.insert_detached()
    }

    /// Like [`try_insert_detached`](Self::try_insert_detached), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn insert_detached(&mut self) -> Handle<T> {
        or_panic(self.try_insert_detached())
    }

    /// Gives a [detached](Self::detach) handle this object. The object comes back if the handle is not detached,
    /// such as after a `remove`.
    #[inline(always)]
    pub fn reattach(&mut self, handle: Handle<T>, value: T) -> Result<(), T> {
        self.0.reattach(handle, value)
    }

    /// Every handle that is [detached](Self::detach), in the order of their slots.
    pub fn detached(&self) -> impl Iterator<Item = Handle<T>> {
        let slots = &self.0.slots;
        core::iter::successors(slots.next_detached(0), |handle| {
            slots.next_detached(handle.index() + 1)
        })
    }

    /// Every object with its handle, in the order of their slots.
    ///
    /// With this and the pool's other walks, `for_each`, `fold` and `sum` are faster than a `for` loop where nearly all
    /// slots are live.
    #[inline]
    pub fn iter(&self) -> Objects<'_, T> {
        self.0.iter()
    }

    /// Every object with its handle, in the order of their slots.
    #[inline]
    pub fn iter_mut(&mut self) -> ObjectsMut<'_, T> {
        self.0.iter_mut()
    }

    /// The handle of every object, in the order of their slots.
    #[inline]
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Handle<T>> + DoubleEndedIterator + Clone {
        self.iter().map(|(handle, _)| handle)
    }

    /// Every object, in the order of their slots.
    #[inline]
    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> + DoubleEndedIterator + Clone {
        self.iter().map(|(_, object)| object)
    }

    /// Every object, in the order of their slots.
    #[inline]
    pub fn values_mut(&mut self) -> impl ExactSizeIterator<Item = &mut T> + DoubleEndedIterator {
        self.iter_mut().map(|(_, object)| object)
    }

    /// The objects of [`values`](Self::values) as slices of up to 64 neighbours, for SIMD. Where the slices end
    /// depends on the blocks, so a copy may be cut differently.
    #[inline]
    pub fn slices(&self) -> impl Iterator<Item = &[T]> {
        self.iter().slices()
    }

    /// The objects of [`values_mut`](Self::values_mut) as mutable slices, cut as [`slices`](Self::slices) cuts them.
    ///
    /// ```
    /// let mut heights = spawnpool::ObjectPool::from_iter([1.0f32; 100]);
    /// for neighbours in heights.slices_mut() {
    ///     neighbours.iter_mut().for_each(|height| *height *= 0.5);
    /// }
    /// assert_eq!(heights.values().sum::<f32>(), 50.0);
    /// ```
    #[inline]
    pub fn slices_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        self.iter_mut().slices()
    }

    /// Drops each object for which `keep` returns false.
    #[inline]
    pub fn retain(&mut self, keep: impl FnMut(Handle<T>, &mut T) -> bool) {
        self.0.retain(keep);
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
        self.0.clear();
    }

    /// The number of objects.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.slots.len()
    }

    /// Whether there are no objects.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many objects the pool can hold without more memory, those that are detached included.
    pub fn capacity(&self) -> usize {
        self.0.slots.capacity()
    }

    /// Makes sure that `count` more objects fit without growing.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        self.0.slots.reserve(count)
    }

    /// Returns every empty block to the source, except the one that a fixed pool was made with.
    ///
    /// The generations stay, at about 6 bytes a slot, so that old handles stay dead.
    pub fn trim(&mut self) {
        self.0.slots.trim();
    }

    /// This pool's counts and bytes.
    pub fn stats(&self) -> Stats {
        self.0.slots.stats()
    }
}

impl<T: Clone> ObjectPool<T> {
    /// A copy that goes on exactly as this pool does: the same handles are live and dead, iteration
    /// has the same order, and the same calls give the same handles.
    ///
    /// A copy of a pool that grows has memory for its objects, and none of the spare capacity. The copy has the same
    /// budget, name and source. A buffer cannot be shared, so a copy of a pool in one takes the default source. To
    /// choose, make a pool and call [`try_clone_from`](Self::try_clone_from).
    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self(RawObjects::new(false, self.0.slots.config())?);
        copy.try_clone_from(self)?;
        Ok(copy)
    }

    /// Makes this pool a copy of `source`, as [`try_clone`](Self::try_clone) describes one, for a snapshot or a
    /// rollback. This pool keeps its own budget, name and source of memory, but grows and overflows as `source` does.
    ///
    /// The copy takes memory only for the objects whose slots have none here yet, whatever `source` once held. Objects
    /// that are in both pools are copied by their own `clone_from`. But if `source` does not grow and its blocks
    /// differ, this pool first gives up all of its own, so that both become full at the same point. If memory is
    /// refused or a clone panics, this pool is left with some of its old objects and some of the new.
    ///
    /// ```
    /// let mut units = spawnpool::ObjectPool::default();
    /// let orc = units.insert(100);
    /// let snapshot = units.clone();
    /// units.remove(orc);
    /// units.try_clone_from(&snapshot)?;
    /// assert_eq!(units[orc], 100);
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    pub fn try_clone_from(&mut self, source: &Self) -> Result<()> {
        self.0.copy_from(&source.0)
    }
}

/// Like [`ObjectPool::try_clone`] and [`ObjectPool::try_clone_from`], but panics if refused.
impl<T: Clone> Clone for ObjectPool<T> {
    #[track_caller]
    fn clone(&self) -> Self {
        or_panic(self.try_clone())
    }

    #[track_caller]
    fn clone_from(&mut self, source: &Self) {
        or_panic(self.try_clone_from(source));
    }
}

/// Two pools are equal if the same handles name equal objects.
impl<T: PartialEq> PartialEq for ObjectPool<T> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other)
    }
}

impl<T: Eq> Eq for ObjectPool<T> {}

/// Panics if the object was removed.
impl<T> Index<Handle<T>> for ObjectPool<T> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, handle: Handle<T>) -> &T {
        self.get(handle).expect("the handle names no object")
    }
}

impl<T> IndexMut<Handle<T>> for ObjectPool<T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, handle: Handle<T>) -> &mut T {
        self.get_mut(handle).expect("the handle names no object")
    }
}

impl<'a, T> IntoIterator for &'a ObjectPool<T> {
    type Item = (Handle<T>, &'a T);
    type IntoIter = Objects<'a, T>;

    #[inline]
    fn into_iter(self) -> Objects<'a, T> {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut ObjectPool<T> {
    type Item = (Handle<T>, &'a mut T);
    type IntoIter = ObjectsMut<'a, T>;

    #[inline]
    fn into_iter(self) -> ObjectsMut<'a, T> {
        self.iter_mut()
    }
}

impl<T: fmt::Debug> fmt::Debug for ObjectPool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}
