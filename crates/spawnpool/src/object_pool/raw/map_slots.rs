//! Values by their slots' indices, for a handle map. Memory follows the values, and not the highest index.
//!
//! The slots come in groups of 64, each of which is allocated at its first value. A group's *number* is its first index
//! divided by 64, and its *position* is its place in the list of groups. The two are equal up to a bound, the *reach*,
//! which grows with the groups in use. The *far* groups, past the reach, follow in order and are found by binary
//! search. So a huge index from a damaged handle costs only one group.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::num::NonZeroU32;
use core::ops::Range;
use core::ptr::NonNull;

use super::tables::GROUP_SLOTS;
use super::walk::fold_slots;
use crate::object_pool::handle::Handle;
use crate::raw::{Guard, set_bits};
use crate::sys::unlikely;

/// The reach is this many groups, and `REACH_OF_A_GROUP` more for each that has memory.
const LEAST_REACH: usize = 4096;
const REACH_OF_A_GROUP: usize = 32;

/// A value, and the generation of the handle that it is for. With the value first, the compiler copies it in whole
/// words; otherwise it copies pieces that straddle them, and the processor stalls on those.
#[repr(C)]
pub(in crate::object_pool) struct MapValue<V> {
    pub(in crate::object_pool) value: V,
    pub(in crate::object_pool) generation: NonZeroU32,
}

pub(super) type MapSlot<V> = Option<MapValue<V>>;

pub(super) struct MapGroup<V> {
    /// A bit for each slot that has a value. The walks rely on that, and only this file changes either.
    pub(super) live: u64,
    pub(super) slots: Option<Box<[MapSlot<V>; GROUP_SLOTS]>>,
}

impl<V> MapGroup<V> {
    const EMPTY: Self = Self { live: 0, slots: None };

    /// Empties a slot.
    #[inline(always)]
    fn take(&mut self, slot: usize) -> MapSlot<V> {
        self.live &= !(1 << slot);
        self.slots.as_mut()?[slot].take()
    }
}

/// One slot, with all that must change when it is filled or emptied.
pub(in crate::object_pool) struct MapSlotMut<'a, V> {
    slot: &'a mut MapSlot<V>,
    bit: u64,
    live: &'a mut u64,
    len: &'a mut usize,
}

impl<'a, V> MapSlotMut<'a, V> {
    #[inline(always)]
    pub(in crate::object_pool) fn get(&self) -> Option<&MapValue<V>> {
        self.slot.as_ref()
    }

    #[inline(always)]
    pub(in crate::object_pool) fn get_mut(&mut self) -> Option<&mut MapValue<V>> {
        self.slot.as_mut()
    }

    #[inline(always)]
    pub(in crate::object_pool) fn into_mut(self) -> Option<&'a mut MapValue<V>> {
        self.slot.as_mut()
    }

    /// Stores a value for this generation, and drops any value that the slot had.
    #[inline(always)]
    pub(in crate::object_pool) fn set(self, generation: NonZeroU32, value: V) -> &'a mut V {
        let was_empty = self.slot.is_none();
        // The value is stored before the counts change, so that the compiler can build a large value in place.
        let stored = self.slot.insert(MapValue { value, generation });
        if was_empty {
            *self.live |= self.bit;
            *self.len += 1;
        }
        &mut stored.value
    }

    #[inline(always)]
    pub(in crate::object_pool) fn take(self) -> MapSlot<V> {
        let taken = self.slot.take()?;
        *self.live &= !self.bit;
        *self.len -= 1;
        Some(taken)
    }
}

pub(in crate::object_pool) struct MapSlots<V> {
    groups: Vec<MapGroup<V>>,
    /// How many groups, at the start of `groups`, have a position that equals their number.
    indexed: usize,
    /// The numbers of the far groups, which follow those in `groups`, in ascending order.
    far_numbers: Vec<u32>,
    /// How many groups have memory.
    allocated: usize,
    len: usize,
}

impl<V> MapSlots<V> {
    pub(in crate::object_pool) const fn new() -> Self {
        Self { groups: Vec::new(), indexed: 0, far_numbers: Vec::new(), allocated: 0, len: 0 }
    }

    #[inline]
    pub(in crate::object_pool) fn len(&self) -> usize {
        self.len
    }

    /// The groups, and the numbers of the far ones among them.
    #[inline(always)]
    pub(super) fn parts(&self) -> (&[MapGroup<V>], &[u32]) {
        (&self.groups, &self.far_numbers)
    }

    /// Like `parts`, but mutable. The caller may change the values, but must not fill or empty a slot.
    #[inline(always)]
    pub(super) fn parts_mut(&mut self) -> (&mut [MapGroup<V>], &[u32]) {
        (&mut self.groups, &self.far_numbers)
    }

    #[inline(always)]
    fn position(&self, index: u32) -> Option<usize> {
        let number = index as usize / GROUP_SLOTS;
        if number < self.indexed { Some(number) } else { self.far_position(number) }
    }

    #[cold]
    #[inline]
    fn far_position(&self, number: usize) -> Option<usize> {
        Some(self.indexed + self.far_numbers.binary_search(&(number as u32)).ok()?)
    }

    /// The index of the first slot of the group at this position.
    #[inline]
    fn first_index(&self, position: usize) -> u32 {
        let far = self.far_numbers.get(position.wrapping_sub(self.indexed));
        far.copied().unwrap_or(position as u32) * GROUP_SLOTS as u32
    }

    #[inline(always)]
    pub(in crate::object_pool) fn get(&self, index: u32) -> Option<&MapValue<V>> {
        // SAFETY: `position` gives only positions that are within `groups`.
        let group = unsafe { self.groups.get_unchecked(self.position(index)?) };
        group.slots.as_ref()?[index as usize % GROUP_SLOTS].as_ref()
    }

    #[inline(always)]
    pub(in crate::object_pool) fn get_mut(&mut self, index: u32) -> Option<&mut MapValue<V>> {
        self.group_mut(index)?.slots.as_mut()?[index as usize % GROUP_SLOTS].as_mut()
    }

    #[inline(always)]
    fn group_mut(&mut self, index: u32) -> Option<&mut MapGroup<V>> {
        let position = self.position(index)?;
        // SAFETY: `position` gives only positions that are within `groups`.
        Some(unsafe { self.groups.get_unchecked_mut(position) })
    }

    #[inline(always)]
    pub(in crate::object_pool) fn get_disjoint_mut<T, const N: usize>(
        &mut self,
        handles: [Handle<T>; N],
    ) -> Option<[&mut V; N]> {
        let mut values = [NonNull::dangling(); N];
        for (at, &handle) in handles.iter().enumerate() {
            let group =
                self.group_mut(handle.index).filter(|_| !handles[..at].contains(&handle))?;
            let slots = group.slots.as_mut()?;
            // SAFETY: only this one slot is borrowed, so the pointers to its neighbours stay valid. If an earlier
            // handle named the same slot, this one has another generation, and we return `None` without using any
            // pointer.
            let slot = unsafe {
                &mut *(&raw mut **slots).cast::<MapSlot<V>>().add(handle.index() % GROUP_SLOTS)
            };
            let stored = slot.as_mut().filter(|stored| stored.generation == handle.generation)?;
            values[at] = NonNull::from(&mut stored.value);
        }
        // SAFETY: different handles that have values name different slots, and the map is borrowed mutably.
        Some(values.map(|mut value| unsafe { value.as_mut() }))
    }

    /// The slot at `index`, whose group gets memory if it has none.
    #[inline(always)]
    pub(in crate::object_pool) fn slot_mut(&mut self, index: u32) -> MapSlotMut<'_, V> {
        let position = self.position_with_memory(index);
        // SAFETY: there is a group at that position, which has memory.
        let (live, slots) = unsafe {
            let MapGroup { live, slots } = self.groups.get_unchecked_mut(position);
            (live, slots.as_mut().unwrap_unchecked())
        };
        let slot = index as usize % GROUP_SLOTS;
        MapSlotMut { slot: &mut slots[slot], bit: 1 << slot, live, len: &mut self.len }
    }

    /// Takes the value out, if it is of this generation.
    #[inline(always)]
    pub(in crate::object_pool) fn take(&mut self, index: u32, generation: NonZeroU32) -> Option<V> {
        let (group, slot) = (self.group_mut(index)?, index as usize % GROUP_SLOTS);
        let MapValue { value, .. } =
            group.slots.as_mut()?[slot].take_if(|own| own.generation == generation)?;
        group.live &= !(1 << slot);
        self.len -= 1;
        Some(value)
    }

    /// Gives the position of this slot's group, after allocating the group if it has no memory.
    #[inline(always)]
    pub(in crate::object_pool) fn position_with_memory(&mut self, index: u32) -> usize {
        let number = index as usize / GROUP_SLOTS;
        // SAFETY: there is a group at each position below `indexed`.
        if number < self.indexed && unsafe { self.groups.get_unchecked(number) }.slots.is_some() {
            return number;
        }
        unlikely();
        self.allocate(index)
    }

    #[inline(never)]
    fn allocate(&mut self, index: u32) -> usize {
        let position = self.list(index);
        if self.groups[position].slots.is_none() {
            // The group is built as a boxed slice, since an array could be too large for the stack.
            let slots = Box::<[_]>::from_iter((0..GROUP_SLOTS).map(|_| None));
            self.groups[position].slots = Some(slots.try_into().ok().expect("it is a whole group"));
            self.allocated += 1;
        }
        position
    }

    /// Makes sure that this slot's group has a position, and gives that.
    fn list(&mut self, index: u32) -> usize {
        if let Some(position) = self.position(index) {
            return position;
        }
        let number = index / GROUP_SLOTS as u32;
        let reach = LEAST_REACH + REACH_OF_A_GROUP * self.allocated;
        if self.far_numbers.is_empty() && (number as usize) < reach {
            self.indexed = number as usize + 1;
            self.groups.resize_with(self.indexed, || MapGroup::EMPTY);
            return number as usize;
        }
        let at = self.far_numbers.partition_point(|&far| far < number);
        self.groups.insert(self.indexed + at, MapGroup::EMPTY);
        self.far_numbers.insert(at, number);
        // The far groups that are now within reach take their places.
        let near = self.far_numbers.partition_point(|&far| (far as usize) < reach);
        if near > 0 {
            let mut moved = self.groups.split_off(self.indexed).into_iter();
            for (number, group) in self.far_numbers.drain(..near).zip(&mut moved) {
                self.groups.resize_with(number as usize, || MapGroup::EMPTY);
                self.groups.push(group);
            }
            self.indexed = self.groups.len();
            self.groups.extend(moved);
        }
        self.position(index).expect("the group has just been listed")
    }

    /// Takes out the lowest value, or the highest, at these positions. `positions` shrinks as the groups at its ends
    /// are emptied.
    #[inline(always)]
    pub(in crate::object_pool) fn take_next(
        &mut self,
        positions: &mut Range<usize>,
        is_highest: bool,
    ) -> Option<(u32, NonZeroU32, V)> {
        while positions.start < positions.end {
            let position = if is_highest { positions.end - 1 } else { positions.start };
            let group = &mut self.groups[position];
            if group.live != 0 {
                let slot =
                    if is_highest { group.live.ilog2() } else { group.live.trailing_zeros() };
                let MapValue { generation, value } = group.take(slot as usize)?;
                self.len -= 1;
                return Some((self.first_index(position) + slot, generation, value));
            } else if is_highest {
                positions.end -= 1;
            } else {
                positions.start += 1;
            }
        }
        None
    }

    /// The positions of all the groups.
    pub(in crate::object_pool) fn positions(&self) -> Range<usize> {
        0..self.groups.len()
    }

    #[inline]
    pub(in crate::object_pool) fn retain(
        &mut self,
        mut keep: impl FnMut(u32, NonZeroU32, &mut V) -> bool,
    ) {
        for position in self.positions() {
            let first = self.first_index(position);
            let MapGroup { live, slots: Some(slots) } = &mut self.groups[position] else {
                continue;
            };
            // The mask and the count are updated once for each group, even if `keep` or a destructor panics.
            let before = *live;
            let mut gone = Guard::new(0u64, |&mut gone| {
                if gone != 0 {
                    *live &= !gone;
                    self.len -= gone.count_ones() as usize;
                }
            });
            let slots = &mut **slots;
            fold_slots(
                before,
                (),
                #[inline(always)]
                |(), slot| {
                    // SAFETY: the slot is live.
                    let MapValue { generation, value } =
                        unsafe { slots[slot].as_mut().unwrap_unchecked() };
                    if !keep(first + slot as u32, *generation, value) {
                        *gone |= 1 << slot;
                        slots[slot] = None;
                    }
                },
            );
        }
    }
}

impl<V: Clone> MapSlots<V> {
    /// Makes this map a copy of `source`, and allocates only the groups that have a value there. If a clone panics,
    /// this map is left with some of its old values and some of the new.
    pub(in crate::object_pool) fn copy_from(&mut self, source: &Self) {
        for position in self.positions() {
            let theirs = source.position(self.first_index(position));
            let live = theirs.map_or(0, |theirs| source.groups[theirs].live);
            for slot in set_bits(self.groups[position].live & !live) {
                self.len -= 1;
                self.groups[position].take(slot);
            }
        }
        for (position, theirs) in source.groups.iter().enumerate() {
            let MapGroup { live: live @ 1.., slots: Some(from) } = theirs else { continue };
            let first = source.first_index(position);
            let own = self.position_with_memory(first);
            let MapGroup { live: ours, slots: Some(to) } = &mut self.groups[own] else { continue };
            for slot in set_bits(*live) {
                match (&mut to[slot % GROUP_SLOTS], &from[slot % GROUP_SLOTS]) {
                    (Some(ours), Some(theirs)) => {
                        ours.generation = theirs.generation;
                        ours.value.clone_from(&theirs.value);
                    }
                    (_, None) => {}
                    (empty, Some(theirs)) => {
                        *empty = Some(MapValue {
                            value: theirs.value.clone(),
                            generation: theirs.generation,
                        });
                        *ours |= 1 << slot;
                        self.len += 1;
                    }
                }
            }
        }
    }
}
