//! A handle's place in a handle map, whether or not it has a value.

use core::fmt;

use super::handle::Handle;
use super::raw::MapSlotMut;

const HAS_VALUE: &str = "an occupied entry has a value";

/// What [`HandleMap::entry`](crate::HandleMap::entry) gives.
pub enum MapEntry<'a, T, V> {
    /// The handle has a value.
    Occupied(OccupiedMapEntry<'a, T, V>),
    /// The handle has no value.
    Vacant(VacantMapEntry<'a, T, V>),
}

/// The place of a handle that has a value.
pub struct OccupiedMapEntry<'a, T, V> {
    slot: MapSlotMut<'a, V>,
    handle: Handle<T>,
}

/// The place of a handle that has no value.
pub struct VacantMapEntry<'a, T, V> {
    slot: MapSlotMut<'a, V>,
    handle: Handle<T>,
}

impl<'a, T, V> MapEntry<'a, T, V> {
    /// `None` if a later object of the handle's slot has a value.
    #[inline(always)]
    pub(super) fn new(slot: MapSlotMut<'a, V>, handle: Handle<T>) -> Option<Self> {
        match slot.get().map(|stored| stored.generation) {
            Some(own) if own == handle.generation => {
                Some(Self::Occupied(OccupiedMapEntry { slot, handle }))
            }
            Some(later) if later > handle.generation => None,
            _ => Some(Self::Vacant(VacantMapEntry { slot, handle })),
        }
    }

    /// The handle.
    pub fn key(&self) -> Handle<T> {
        match self {
            Self::Occupied(entry) => entry.handle,
            Self::Vacant(entry) => entry.handle,
        }
    }

    /// The value, which is `value` if there was none.
    #[inline(always)]
    pub fn or_insert(self, value: V) -> &'a mut V {
        self.or_insert_with(|| value)
    }

    /// The value, which is made now if there was none.
    #[inline(always)]
    pub fn or_insert_with(self, make: impl FnOnce() -> V) -> &'a mut V {
        match self {
            Self::Occupied(entry) => entry.into_mut(),
            Self::Vacant(entry) => entry.insert(make()),
        }
    }

    /// The value, which is the default if there was none.
    #[inline(always)]
    pub fn or_default(self) -> &'a mut V
    where
        V: Default,
    {
        self.or_insert_with(V::default)
    }

    /// Changes the value, if there is one.
    #[inline(always)]
    pub fn and_modify(mut self, change: impl FnOnce(&mut V)) -> Self {
        if let Self::Occupied(entry) = &mut self {
            change(entry.get_mut());
        }
        self
    }
}

impl<'a, T, V> OccupiedMapEntry<'a, T, V> {
    /// The handle.
    pub fn key(&self) -> Handle<T> {
        self.handle
    }

    /// The value.
    #[inline(always)]
    pub fn get(&self) -> &V {
        &self.slot.get().expect(HAS_VALUE).value
    }

    /// The value.
    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut V {
        &mut self.slot.get_mut().expect(HAS_VALUE).value
    }

    /// The value, for as long as the map is borrowed.
    #[inline(always)]
    pub fn into_mut(self) -> &'a mut V {
        &mut self.slot.into_mut().expect(HAS_VALUE).value
    }

    /// Sets the value, and gives the one that it had.
    #[inline(always)]
    pub fn insert(&mut self, value: V) -> V {
        core::mem::replace(self.get_mut(), value)
    }

    /// Takes the value out.
    #[inline(always)]
    pub fn remove(self) -> V {
        self.slot.take().expect(HAS_VALUE).value
    }
}

impl<'a, T, V> VacantMapEntry<'a, T, V> {
    /// The handle.
    pub fn key(&self) -> Handle<T> {
        self.handle
    }

    /// Sets the value. If an earlier object in the same slot left a value, that one is dropped.
    #[inline(always)]
    pub fn insert(self, value: V) -> &'a mut V {
        self.slot.set(self.handle.generation, value)
    }
}

macro_rules! debug_as_key {
    ($($Entry:ident),*) => {$(
        impl<T, V> fmt::Debug for $Entry<'_, T, V> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($Entry)).field(&self.key()).finish()
            }
        }
    )*};
}

debug_as_key!(MapEntry, OccupiedMapEntry, VacantMapEntry);
