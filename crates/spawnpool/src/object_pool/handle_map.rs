//! More data for the objects of a pool.

use alloc::vec::Vec;
use core::fmt;
use core::iter::{Enumerate, FusedIterator};
use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::ops::{Index, IndexMut};

use super::handle::Handle;

/// A value, and the generation of the handle that it is for.
pub(super) type MapSlot<V> = Option<(NonZeroU32, V)>;

/// A `V` for some of the objects of an [`ObjectPool<T>`](crate::ObjectPool), by their handles.
///
/// It does not know when an object is removed. The value stays until it is removed too, or until a
/// later object in the same slot gets one; the later object's handle never finds it.
///
/// It is a `Vec` on the global heap, as long as the highest slot that has had a value.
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
    pub(super) entries: Vec<MapSlot<V>>,
    len: usize,
    of: PhantomData<fn() -> T>,
}

impl<T, V> HandleMap<T, V> {
    /// An empty map. It does not allocate.
    pub const fn new() -> Self {
        Self { entries: Vec::new(), len: 0, of: PhantomData }
    }

    #[cfg(feature = "serde")]
    pub(super) fn from_entries(entries: Vec<MapSlot<V>>) -> Self {
        Self { len: entries.iter().flatten().count(), entries, of: PhantomData }
    }

    /// Sets the handle's value, and gives the one that the same handle had.
    ///
    /// If a later object of its slot has a value, the handle is dead, and `value` is dropped.
    pub fn insert(&mut self, handle: Handle<T>, value: V) -> Option<V> {
        if handle.names_nothing() {
            return None;
        }
        let index = handle.index as usize;
        if index >= self.entries.len() {
            self.entries.resize_with(index.saturating_add(1), || None);
        }
        let entry = &mut self.entries[index];
        if entry.as_ref().is_some_and(|(generation, _)| *generation > handle.generation) {
            return None;
        }
        self.len += usize::from(entry.is_none());
        let (generation, old) = entry.replace((handle.generation, value))?;
        (generation == handle.generation).then_some(old)
    }

    /// Takes the handle's value out.
    pub fn remove(&mut self, handle: Handle<T>) -> Option<V> {
        let entry = self.entries.get_mut(handle.index as usize)?;
        let (_, value) = entry.take_if(|(generation, _)| *generation == handle.generation)?;
        self.len -= 1;
        Some(value)
    }

    /// The handle's value.
    #[inline]
    pub fn get(&self, handle: Handle<T>) -> Option<&V> {
        let (generation, value) = self.entries.get(handle.index as usize)?.as_ref()?;
        (*generation == handle.generation).then_some(value)
    }

    /// The handle's value.
    #[inline]
    pub fn get_mut(&mut self, handle: Handle<T>) -> Option<&mut V> {
        let (generation, value) = self.entries.get_mut(handle.index as usize)?.as_mut()?;
        (*generation == handle.generation).then_some(value)
    }

    /// Whether the handle has a value.
    #[inline]
    pub fn contains(&self, handle: Handle<T>) -> bool {
        self.get(handle).is_some()
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Drops each value for which `keep` returns false. With `pool.contains`, that drops those of
    /// removed objects.
    pub fn retain(&mut self, mut keep: impl FnMut(Handle<T>, &mut V) -> bool) {
        for (index, entry) in self.entries.iter_mut().enumerate() {
            let gone = entry.take_if(|(generation, value)| {
                !keep(Handle::new(index as u32, generation.get()), value)
            });
            self.len -= usize::from(gone.is_some());
        }
    }

    /// Drops every value, and keeps the memory.
    pub fn clear(&mut self) {
        self.len = 0;
        self.entries.clear();
    }

    /// Every value with its handle, in the order of their slots.
    pub fn iter(&self) -> MapEntries<'_, T, V> {
        MapEntries {
            entries: self.entries.iter().enumerate(),
            remaining: self.len,
            of: PhantomData,
        }
    }

    /// Every value with its handle, in the order of their slots.
    pub fn iter_mut(&mut self) -> MapEntriesMut<'_, T, V> {
        MapEntriesMut {
            entries: self.entries.iter_mut().enumerate(),
            remaining: self.len,
            of: PhantomData,
        }
    }

    /// The handles that have a value, in the order of their slots.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Handle<T>> {
        self.iter().map(|(handle, _)| handle)
    }

    /// Every value, in the order of their slots.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// Every value, in the order of their slots.
    pub fn values_mut(&mut self) -> impl ExactSizeIterator<Item = &mut V> {
        self.iter_mut().map(|(_, value)| value)
    }

    /// Removes every value, and gives each with its handle. Dropping the iterator drops the rest.
    pub fn drain(&mut self) -> impl Iterator<Item = (Handle<T>, V)> {
        self.len = 0;
        self.entries.drain(..).enumerate().filter_map(|(index, entry)| {
            entry.map(|(generation, value)| (Handle::new(index as u32, generation.get()), value))
        })
    }
}

macro_rules! map_iterator {
    ($(#[$doc:meta])* $Name:ident<$($a:lifetime)?>, $Inner:ty, $Value:ty) => {
        $(#[$doc])*
        #[must_use = "iterators are lazy"]
        pub struct $Name<$($a,)? T, V> {
            entries: Enumerate<$Inner>,
            remaining: usize,
            of: PhantomData<fn() -> T>,
        }

        impl<$($a,)? T, V> Iterator for $Name<$($a,)? T, V> {
            type Item = (Handle<T>, $Value);

            #[inline]
            fn next(&mut self) -> Option<Self::Item> {
                loop {
                    if let (index, Some((generation, value))) = self.entries.next()? {
                        self.remaining -= 1;
                        return Some((Handle::new(index as u32, generation.get()), value));
                    }
                }
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.remaining, Some(self.remaining))
            }
        }

        impl<$($a,)? T, V> ExactSizeIterator for $Name<$($a,)? T, V> {}
        impl<$($a,)? T, V> FusedIterator for $Name<$($a,)? T, V> {}
    };
}

map_iterator! {
    /// The iterator of [`HandleMap::iter`].
    MapEntries<'a>, core::slice::Iter<'a, MapSlot<V>>, &'a V
}

map_iterator! {
    /// The iterator of [`HandleMap::iter_mut`].
    MapEntriesMut<'a>, core::slice::IterMut<'a, MapSlot<V>>, &'a mut V
}

map_iterator! {
    /// The iterator of a [`HandleMap`] that is given up.
    IntoMapEntries<>, alloc::vec::IntoIter<MapSlot<V>>, V
}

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
        IntoMapEntries {
            entries: self.entries.into_iter().enumerate(),
            remaining: self.len,
            of: PhantomData,
        }
    }
}

/// Panics if the handle has no value.
impl<T, V> Index<Handle<T>> for HandleMap<T, V> {
    type Output = V;

    #[track_caller]
    fn index(&self, handle: Handle<T>) -> &V {
        self.get(handle).expect("the handle has no value")
    }
}

impl<T, V> IndexMut<Handle<T>> for HandleMap<T, V> {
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
        Self { entries: self.entries.clone(), len: self.len, of: PhantomData }
    }

    /// Reuses the memory, that of the values too.
    fn clone_from(&mut self, source: &Self) {
        // Empty meanwhile, in case a clone panics.
        let mut entries = core::mem::take(self).entries;
        entries.resize_with(source.entries.len(), || None);
        for (entry, theirs) in entries.iter_mut().zip(&source.entries) {
            match (entry, theirs) {
                (Some((generation, value)), Some(theirs)) => {
                    *generation = theirs.0;
                    value.clone_from(&theirs.1);
                }
                (entry, theirs) => entry.clone_from(theirs),
            }
        }
        (self.entries, self.len) = (entries, source.len);
    }
}

impl<T, V: PartialEq> PartialEq for HandleMap<T, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other)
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
