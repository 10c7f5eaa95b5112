//! The iterators that borrow a pool or a handle map.

#![allow(unsafe_code)]

use core::fmt;
use core::iter::FusedIterator;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::{NonNull, null_mut};

use super::map_slots::{MapGroup, MapSlot, MapSlots, MapValue};
use super::slots::Slots;
use super::tables::{GROUP_SLOTS, Tables};
use super::walk::{Stretch, StretchSlot, Stretches, Walk};
use crate::object_pool::handle::Handle;

/// A walk that gives an `R`, which is `&'a V` or `&'a mut V`, for each live slot of `from`. `from` is borrowed as `R`
/// is: shared or mutably, for `'a`.
#[derive(Clone)]
pub(in crate::object_pool) struct Borrowing<S, R> {
    walk: Walk,
    from: S,
    gives: PhantomData<R>,
}

// SAFETY: the values that the walk gives are `Send`. Beside them it reads only the tables or the groups, which nobody
// changes while they are borrowed.
unsafe impl<S, R: Send> Send for Borrowing<S, R> {}
// SAFETY: a shared reference can at most clone the walk. That needs `R: Clone`, so `R` is then a `&V` with `V: Sync`.
unsafe impl<S, R: Sync> Sync for Borrowing<S, R> {}

impl<'a, R> Borrowing<&'a Tables, R> {
    /// # Safety
    /// Each live slot holds what `R` refers to, and is borrowed as `R` needs.
    #[inline(always)]
    pub(super) unsafe fn new(slots: &'a Slots) -> Self {
        Self { walk: slots.walk(), from: &slots.tables, gives: PhantomData }
    }

    /// Splits off the later half of the walk's groups, if it has several. The walk must not have begun.
    #[cfg(feature = "rayon")]
    pub(in crate::object_pool) fn split(mut self) -> (Self, Option<Self>) {
        let Range { start, end } = self.walk.rest;
        let middle = start.midpoint(end) / GROUP_SLOTS * GROUP_SLOTS;
        if middle <= start {
            return (self, None);
        }
        self.walk.rest.end = middle;
        let later = Self { walk: Walk::new(middle..end), from: self.from, gives: PhantomData };
        (self, Some(later))
    }
}

/// # Safety
/// The slot is one of a pool's, and is live.
#[inline(always)]
pub(super) unsafe fn handle_of<T>(slot: StretchSlot) -> Handle<T> {
    // SAFETY: a pool's live slot has a generation, which is odd.
    let generation = unsafe { *slot.generation };
    Handle::new(slot.index as u32, generation)
}

/// A map's groups, as a source of stretches. A walk may change their values if `IS_MUT`.
struct MapGroups<'a, V, const IS_MUT: bool> {
    groups: NonNull<MapGroup<V>>,
    indexed: usize,
    far_numbers: &'a [u32],
}

impl<V, const IS_MUT: bool> Clone for MapGroups<'_, V, IS_MUT> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V, const IS_MUT: bool> Copy for MapGroups<'_, V, IS_MUT> {}

impl<'a, V, const IS_MUT: bool> MapGroups<'a, V, IS_MUT> {
    #[inline(always)]
    fn walk<R>(groups: NonNull<[MapGroup<V>]>, far_numbers: &'a [u32]) -> Borrowing<Self, R> {
        let indexed = groups.len() - far_numbers.len();
        let from = Self { groups: groups.cast(), indexed, far_numbers };
        Borrowing { walk: Walk::new(0..groups.len()), from, gives: PhantomData }
    }

    #[inline(always)]
    fn stretch(self, position: usize) -> Stretch {
        let far = self.far_numbers.get(position.wrapping_sub(self.indexed));
        let first = far.map_or(position, |&number| number as usize) * GROUP_SLOTS;
        // SAFETY: the position is one of the map's, which is borrowed as `IS_MUT` says. A walk comes to each group
        // once, so no value in it is borrowed yet.
        let (live, slots) = unsafe {
            let mut group = self.groups.add(position);
            let slots = if IS_MUT {
                group.as_mut().slots.as_deref_mut().map(NonNull::from)
            } else {
                group.as_ref().slots.as_deref().map(NonNull::from)
            };
            ((*group.as_ptr()).live, slots.map_or(null_mut(), NonNull::as_ptr))
        };
        Stretch { slots: live, memory: slots.cast(), generations: null_mut(), first }
    }
}

/// Here `rest` is a range of positions in the map's list of groups.
impl<V, const IS_MUT: bool> Stretches for MapGroups<'_, V, IS_MUT> {
    #[inline(always)]
    fn take_first(self, rest: &mut Range<usize>, _size: usize) -> Stretch {
        rest.start += 1;
        self.stretch(rest.start - 1)
    }

    #[inline(always)]
    fn take_last(self, rest: &mut Range<usize>, _size: usize) -> Stretch {
        rest.end -= 1;
        self.stretch(rest.end)
    }
}

/// Defines a public iterator over a `Borrowing`. `$Slot` is the type that a slot holds, and `$item` turns a slot into
/// the iterator's item.
macro_rules! define_iterator {
    (
        $(#[$doc:meta])* $Name:ident<$($T:ident),*>, $From:ty, $Reference:ty, $Slot:ty,
        |$slot:ident| $item:expr
    ) => {
        $(#[$doc])*
        #[must_use = "iterators are lazy"]
        pub struct $Name<'a, $($T),*> {
            rest: Borrowing<$From, $Reference>,
            remaining: usize,
            of: PhantomData<fn() -> T>,
        }

        impl<'a, $($T),*> $Name<'a, $($T),*> {
            #[inline(always)]
            fn item($slot: StretchSlot) -> (Handle<T>, $Reference) {
                // SAFETY: the slot is live, comes up once, and is borrowed as the reference needs.
                unsafe { $item }
            }
        }

        impl<'a, $($T),*> Iterator for $Name<'a, $($T),*> {
            type Item = (Handle<T>, $Reference);

            #[inline(always)]
            fn next(&mut self) -> Option<Self::Item> {
                let slot = self.rest.walk.next(self.rest.from, size_of::<$Slot>())?;
                self.remaining -= 1;
                Some(Self::item(slot))
            }

            #[inline]
            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.remaining, Some(self.remaining))
            }

            #[inline]
            fn fold<B, F: FnMut(B, Self::Item) -> B>(self, first: B, mut fold: F) -> B {
                let Borrowing { walk, from, .. } = self.rest;
                walk.fold(from, size_of::<$Slot>(), first, |folded, slot| fold(folded, Self::item(slot)))
            }
        }

        impl<$($T),*> DoubleEndedIterator for $Name<'_, $($T),*> {
            #[inline(always)]
            fn next_back(&mut self) -> Option<Self::Item> {
                let slot = self.rest.walk.next_back(self.rest.from, size_of::<$Slot>())?;
                self.remaining -= 1;
                Some(Self::item(slot))
            }
        }

        impl<$($T),*> ExactSizeIterator for $Name<'_, $($T),*> {}
        impl<$($T),*> FusedIterator for $Name<'_, $($T),*> {}

        impl<$($T),*> fmt::Debug for $Name<'_, $($T),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($Name)).field("remaining", &self.remaining).finish()
            }
        }
    };
}

define_iterator! {
    /// The iterator of [`ObjectPool::iter`](crate::ObjectPool::iter).
    Objects<T>, &'a Tables, &'a T, T,
    |slot| (handle_of(slot), NonNull::new_unchecked(slot.address).cast().as_ref())
}

define_iterator! {
    /// The iterator of [`ObjectPool::iter_mut`](crate::ObjectPool::iter_mut).
    ObjectsMut<T>, &'a Tables, &'a mut T, T,
    |slot| (handle_of(slot), NonNull::new_unchecked(slot.address).cast().as_mut())
}

define_iterator! {
    /// The iterator of [`HandleMap::iter`](crate::HandleMap::iter).
    MapEntries<T, V>, MapGroups<'a, V, false>, &'a V, MapSlot<V>,
    |slot| {
        let MapValue { generation, value } = (*slot.address.cast::<MapSlot<V>>()).as_ref().unwrap_unchecked();
        (Handle::new(slot.index as u32, generation.get()), value)
    }
}

define_iterator! {
    /// The iterator of [`HandleMap::iter_mut`](crate::HandleMap::iter_mut).
    MapEntriesMut<T, V>, MapGroups<'a, V, true>, &'a mut V, MapSlot<V>,
    |slot| {
        let MapValue { generation, value } = (*slot.address.cast::<MapSlot<V>>()).as_mut().unwrap_unchecked();
        (Handle::new(slot.index as u32, generation.get()), value)
    }
}

impl<T> Clone for Objects<'_, T> {
    fn clone(&self) -> Self {
        Self { rest: self.rest.clone(), ..*self }
    }
}

impl<T, V> Clone for MapEntries<'_, T, V> {
    fn clone(&self) -> Self {
        Self { rest: self.rest.clone(), ..*self }
    }
}

macro_rules! of_a_pool {
    ($Name:ident, $slice:ident, $($mutability:tt)?) => {
        impl<'a, T> $Name<'a, T> {
            /// # Safety
            /// Each live slot holds a `T`, which is borrowed as the items are.
            #[inline(always)]
            pub(super) unsafe fn new(slots: &'a Slots) -> Self {
                // SAFETY: the caller vouches for the slots and their borrow.
                Self { rest: unsafe { Borrowing::new(slots) }, remaining: slots.len(), of: PhantomData }
            }

            /// The remaining objects, as slices of neighbours.
            #[inline(always)]
            pub(in crate::object_pool) fn slices(
                self,
            ) -> impl FusedIterator<Item = &'a $($mutability)? [T]> {
                let mut rest = self.rest;
                core::iter::from_fn(move || {
                    let rest = &mut rest;
                    let (first, len) = rest.walk.next_neighbours(rest.from, size_of::<T>())?;
                    // SAFETY: these slots are live, adjacent and in one block. The walk gives each once, and the pool
                    // is borrowed as the slice is.
                    Some(unsafe { core::slice::$slice(first.address.cast(), len) })
                })
                .fuse()
            }

            /// Gives the inner walk, for rayon to split. The iterator must not have begun.
            #[cfg(feature = "rayon")]
            pub(in crate::object_pool) fn into_part(self) -> Borrowing<&'a Tables, &'a $($mutability)? T> {
                self.rest
            }

            #[cfg(feature = "rayon")]
            pub(in crate::object_pool) fn of_part(rest: Borrowing<&'a Tables, &'a $($mutability)? T>) -> Self {
                let groups = rest.walk.rest.clone().step_by(GROUP_SLOTS);
                let remaining = groups.map(|first| rest.from.group(first).live.count_ones() as usize).sum();
                Self { rest, remaining, of: PhantomData }
            }
        }
    };
}

of_a_pool!(Objects, from_raw_parts,);
of_a_pool!(ObjectsMut, from_raw_parts_mut, mut);

impl<'a, T, V> MapEntries<'a, T, V> {
    #[inline(always)]
    pub(in crate::object_pool) fn new(slots: &'a MapSlots<V>) -> Self {
        let (groups, far_numbers) = slots.parts();
        let rest = MapGroups::walk(groups.into(), far_numbers);
        Self { rest, remaining: slots.len(), of: PhantomData }
    }
}

impl<'a, T, V> MapEntriesMut<'a, T, V> {
    #[inline(always)]
    pub(in crate::object_pool) fn new(slots: &'a mut MapSlots<V>) -> Self {
        let (remaining, (groups, far_numbers)) = (slots.len(), slots.parts_mut());
        Self { rest: MapGroups::walk(groups.into(), far_numbers), remaining, of: PhantomData }
    }
}
