//! More data for the objects of a pool.

use core::fmt;
use core::iter::FusedIterator;
use core::marker::PhantomData;
use core::ops::{Index, IndexMut, Range};

use super::handle::Handle;
use super::map_entry::MapEntry;
use super::raw::{MapEntries, MapEntriesMut, MapSlots, MapValue};
use crate::raw::{Guard, MASK_BITS};

/// A `V` for some of the objects of an [`ObjectPool<T>`](crate::ObjectPool), by their handles.
///
/// The map does not know when an object is removed from its pool. The value stays until it is removed too, or until a
/// later object in the same slot gets a value. The later object's handle never finds the old value.
///
/// The map is on the global heap, and takes memory for 64 neighbouring slots at a time, as they get values. A value
/// never moves.
///
/// ```
/// use spawnpool::{HandleMap, ObjectPool};
///
/// let (mut units, mut names) = (ObjectPool::default(), HandleMap::new());
/// let orc = units.insert(100);
/// names.insert(orc, "Grok");
/// assert_eq!(names[orc], "Grok");
///
/// units.remove(orc);
/// let elf = units.insert(80);
/// assert_eq!(names.get(elf), None);
/// ```
pub struct HandleMap<T, V> {
    pub(super) slots: MapSlots<V>,
    of: PhantomData<fn() -> T>,
}

impl<T, V> HandleMap<T, V> {
    /// Makes an empty map, without allocating.
    pub const fn new() -> Self {
        Self { slots: MapSlots::new(), of: PhantomData }
    }

    /// An empty map that has memory for the handles of a pool's first `slots` slots.
    pub fn with_capacity(slots: usize) -> Self {
        let mut map = Self::new();
        for index in (0..u32::try_from(slots).unwrap_or(u32::MAX)).step_by(MASK_BITS) {
            map.slots.position_with_memory(index);
        }
        map
    }

    /// Sets the handle's value, and gives the one that the same handle had.
    ///
    /// If the handle is null, or is dead since a later object of its slot has a value, `value` is dropped.
    #[inline(always)]
    pub fn insert(&mut self, handle: Handle<T>, value: V) -> Option<V> {
        match self.entry(handle)? {
            MapEntry::Occupied(mut entry) => Some(entry.insert(value)),
            MapEntry::Vacant(entry) => {
                entry.insert(value);
                None
            }
        }
    }

    /// The handle's place, to read, fill or empty. `None` if the handle is null, or is known to be dead since a later
    /// object of its slot has a value. The call takes memory for the slot, even if the slot stays empty.
    ///
    /// ```
    /// let (mut units, mut hits) = (spawnpool::ObjectPool::default(), spawnpool::HandleMap::new());
    /// let orc = units.insert("orc");
    /// for damage in [3, 4] {
    ///     *hits.entry(orc).unwrap().or_insert(0) += damage;
    /// }
    /// assert_eq!(hits[orc], 7);
    /// ```
    #[inline(always)]
    pub fn entry(&mut self, handle: Handle<T>) -> Option<MapEntry<'_, T, V>> {
        if handle.is_null() {
            return None;
        }
        MapEntry::new(self.slots.slot_mut(handle.index), handle)
    }

    /// Takes the handle's value out.
    #[inline]
    pub fn remove(&mut self, handle: Handle<T>) -> Option<V> {
        self.slots.take(handle.index, handle.generation)
    }

    /// The handle's value.
    #[inline]
    pub fn get(&self, handle: Handle<T>) -> Option<&V> {
        let MapValue { generation, value } = self.slots.get(handle.index)?;
        (*generation == handle.generation).then_some(value)
    }

    /// The handle's value.
    #[inline]
    pub fn get_mut(&mut self, handle: Handle<T>) -> Option<&mut V> {
        let MapValue { generation, value } = self.slots.get_mut(handle.index)?;
        (*generation == handle.generation).then_some(value)
    }

    /// Several values at once, or `None` if a handle has none or is named twice.
    #[inline]
    pub fn get_disjoint_mut<const N: usize>(
        &mut self,
        handles: [Handle<T>; N],
    ) -> Option<[&mut V; N]> {
        self.slots.get_disjoint_mut(handles)
    }

    /// Whether the handle has a value.
    #[inline]
    pub fn contains(&self, handle: Handle<T>) -> bool {
        self.get(handle).is_some()
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Drops each value for which `keep` returns false. With `pool.contains`, that drops those of
    /// removed objects.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(Handle<T>, &mut V) -> bool) {
        self.slots
            .retain(|index, generation, value| keep(Handle::new(index, generation.get()), value));
    }

    /// Drops every value, and keeps the memory. If a destructor panics, the rest still run.
    pub fn clear(&mut self) {
        let mut rest = Guard::new(self, |map| map.retain(|_, _| false));
        rest.retain(|_, _| false);
        rest.dismiss();
    }

    /// Every value with its handle, in the order of their slots.
    #[inline]
    pub fn iter(&self) -> MapEntries<'_, T, V> {
        MapEntries::new(&self.slots)
    }

    /// Every value with its handle, in the order of their slots.
    #[inline]
    pub fn iter_mut(&mut self) -> MapEntriesMut<'_, T, V> {
        MapEntriesMut::new(&mut self.slots)
    }

    /// The handles that have a value, in the order of their slots.
    #[inline]
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Handle<T>> + DoubleEndedIterator + Clone {
        self.iter().map(|(handle, _)| handle)
    }

    /// Every value, in the order of their slots.
    #[inline]
    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> + DoubleEndedIterator + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// Every value, in the order of their slots.
    #[inline]
    pub fn values_mut(&mut self) -> impl ExactSizeIterator<Item = &mut V> + DoubleEndedIterator {
        self.iter_mut().map(|(_, value)| value)
    }

    /// Removes every value, and gives each with its handle. Dropping the iterator drops the rest.
    #[inline]
    pub fn drain(&mut self) -> impl ExactSizeIterator<Item = (Handle<T>, V)> + DoubleEndedIterator {
        DrainMapEntries { positions: self.slots.positions(), map: self }
    }
}

/// The iterator of a [`HandleMap`] that is consumed by `into_iter`.
#[must_use = "iterators are lazy"]
pub struct IntoMapEntries<T, V> {
    map: HandleMap<T, V>,
    positions: Range<usize>,
}

struct DrainMapEntries<'a, T, V> {
    map: &'a mut HandleMap<T, V>,
    positions: Range<usize>,
}

impl<T, V> Drop for DrainMapEntries<'_, T, V> {
    fn drop(&mut self) {
        if !self.map.is_empty() {
            self.map.clear();
        }
    }
}

macro_rules! removing_iterator {
    ($Iterator:ty) => {
        impl<T, V> Iterator for $Iterator {
            type Item = (Handle<T>, V);

            #[inline]
            fn next(&mut self) -> Option<Self::Item> {
                let (index, generation, value) =
                    self.map.slots.take_next(&mut self.positions, false)?;
                Some((Handle::new(index, generation.get()), value))
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.map.len(), Some(self.map.len()))
            }
        }

        impl<T, V> DoubleEndedIterator for $Iterator {
            #[inline]
            fn next_back(&mut self) -> Option<Self::Item> {
                let (index, generation, value) =
                    self.map.slots.take_next(&mut self.positions, true)?;
                Some((Handle::new(index, generation.get()), value))
            }
        }

        impl<T, V> ExactSizeIterator for $Iterator {}
        impl<T, V> FusedIterator for $Iterator {}
    };
}

removing_iterator!(IntoMapEntries<T, V>);
removing_iterator!(DrainMapEntries<'_, T, V>);

impl<'a, T, V> IntoIterator for &'a HandleMap<T, V> {
    type Item = (Handle<T>, &'a V);
    type IntoIter = MapEntries<'a, T, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T, V> IntoIterator for &'a mut HandleMap<T, V> {
    type Item = (Handle<T>, &'a mut V);
    type IntoIter = MapEntriesMut<'a, T, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T, V> IntoIterator for HandleMap<T, V> {
    type Item = (Handle<T>, V);
    type IntoIter = IntoMapEntries<T, V>;

    fn into_iter(self) -> Self::IntoIter {
        IntoMapEntries { positions: self.slots.positions(), map: self }
    }
}

/// Panics if the handle has no value.
impl<T, V> Index<Handle<T>> for HandleMap<T, V> {
    type Output = V;

    #[inline]
    #[track_caller]
    fn index(&self, handle: Handle<T>) -> &V {
        self.get(handle).expect("the handle has no value")
    }
}

impl<T, V> IndexMut<Handle<T>> for HandleMap<T, V> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, handle: Handle<T>) -> &mut V {
        self.get_mut(handle).expect("the handle has no value")
    }
}

impl<T, V> Default for HandleMap<T, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, V: Clone> Clone for HandleMap<T, V> {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    /// Reuses this map's memory, and copies into existing values with their own `clone_from`.
    fn clone_from(&mut self, source: &Self) {
        self.slots.copy_from(&source.slots);
    }
}

impl<T, V: PartialEq> PartialEq for HandleMap<T, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other)
    }
}

impl<T, V: Eq> Eq for HandleMap<T, V> {}

impl<T, V> Extend<(Handle<T>, V)> for HandleMap<T, V> {
    fn extend<I: IntoIterator<Item = (Handle<T>, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(handle, value)| _ = self.insert(handle, value));
    }
}

impl<T, V> FromIterator<(Handle<T>, V)> for HandleMap<T, V> {
    fn from_iter<I: IntoIterator<Item = (Handle<T>, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map
    }
}

impl<T, V: fmt::Debug> fmt::Debug for HandleMap<T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}
