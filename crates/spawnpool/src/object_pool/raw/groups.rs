//! The table that turns a slot's index into an address and a generation.
//!
//! Index `i` is slot `i % 64` of group `i / 64`. A block is one group or a chain of them. Groups
//! outlive their blocks, so generations survive a trim.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::backing::Source;
use crate::raw::{FreeMask, MASK_BITS};

pub(super) const GROUP_SLOTS: usize = MASK_BITS;
/// The end of a list of groups. No table is this long.
pub(super) const NONE: u32 = u32::MAX;
/// A slot that reaches this generation is never used again.
pub(super) const RETIRED: u32 = u32::MAX - 1;
const MAX_GROUPS: usize = u32::MAX as usize / GROUP_SLOTS;

#[repr(C)]
pub(super) struct Group {
    pub(super) first_slot: NonNull<u8>,
    pub(super) free: FreeMask<u32>,
    /// The slots that have memory and have not retired.
    pub(super) usable: u64,
    /// The next group of its block or, if this one has no block, the next without.
    pub(super) next: u32,
    /// In the first group of a block, its number of slots. Otherwise 0.
    pub(super) block_slots: u32,
    /// A slot that is vacated into this generation or a later one goes out of use. It is `RETIRED`,
    /// or 0 for a single slot in the fallback.
    pub(super) withdrawn_from: u32,
    /// Odd while the slot holds an object.
    pub(super) generations: [u32; GROUP_SLOTS],
}

impl Group {
    /// One that has no block.
    pub(super) fn vacant(generations: [u32; GROUP_SLOTS]) -> Self {
        Self {
            first_slot: NonNull::dangling(),
            free: FreeMask::new(0, NONE),
            usable: 0,
            next: NONE,
            block_slots: 0,
            withdrawn_from: RETIRED,
            generations,
        }
    }

    /// In bounds if `slot` is usable and `T` is the pool's type.
    #[inline]
    pub(super) fn address<T>(&self, slot: usize) -> *mut T {
        self.first_slot.as_ptr().cast::<T>().wrapping_add(slot)
    }
}

/// A `Vec` that can live in the caller's buffer.
pub(super) struct Groups {
    first: NonNull<Group>,
    len: usize,
    capacity: usize,
}

impl Groups {
    pub(super) const fn new() -> Self {
        Self { first: NonNull::dangling(), len: 0, capacity: 0 }
    }

    /// The group of a slot, and its position there.
    ///
    /// # Safety
    /// The index is within the table.
    #[inline(always)]
    pub(super) unsafe fn locate(&mut self, index: u32) -> (&mut Group, usize) {
        // SAFETY: the caller vouches for the index.
        (
            unsafe { self.get_unchecked_mut(index as usize / GROUP_SLOTS) },
            index as usize % GROUP_SLOTS,
        )
    }

    /// Makes room for `more` pushes, if `proceed` then succeeds. Any failure leaves all as it was.
    ///
    /// # Safety
    /// Every call of this and of `free` gets the same source.
    pub(super) unsafe fn reserve<R, E>(
        &mut self,
        more: usize,
        source: &Source,
        proceed: impl FnOnce() -> Result<R, E>,
    ) -> Option<Result<R, E>> {
        let needed = self.len.checked_add(more).filter(|&needed| needed <= MAX_GROUPS)?;
        if needed <= self.capacity {
            return Some(proceed());
        }
        let alloc =
            |capacity| Some((source.alloc(Layout::array::<Group>(capacity).ok()?)?, capacity));
        let (memory, capacity) = alloc(needed.max(self.capacity * 2)).or_else(|| alloc(needed))?;
        let mut other = Self { first: memory.cast(), len: self.len, capacity };
        let result = proceed();
        // SAFETY: the new memory is larger and apart, and both came from `source`.
        unsafe {
            if result.is_ok() {
                other.first.copy_from_nonoverlapping(self.first, self.len);
                core::mem::swap(self, &mut other);
            }
            other.free(source);
        }
        Some(result)
    }

    /// Adds an unused group, in room that was reserved, and returns its index.
    pub(super) fn push(&mut self) -> u32 {
        assert!(self.len < self.capacity, "room for the group was reserved");
        // SAFETY: just checked.
        unsafe { self.first.add(self.len).write(Group::vacant([0; GROUP_SLOTS])) };
        self.len += 1;
        self.len as u32 - 1
    }

    /// # Safety
    /// `source` is the source that `reserve` was given.
    pub(super) unsafe fn free(&mut self, source: &Source) {
        let old = core::mem::replace(self, Self::new());
        if let Ok(layout) = Layout::array::<Group>(old.capacity) {
            // SAFETY: the table came from this source, with this layout.
            unsafe { source.free(old.first.cast(), layout) };
        }
    }
}

impl Deref for Groups {
    type Target = [Group];

    #[inline]
    fn deref(&self) -> &[Group] {
        // SAFETY: the first `len` are initialised, and we own them.
        unsafe { core::slice::from_raw_parts(self.first.as_ptr(), self.len) }
    }
}

impl DerefMut for Groups {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Group] {
        // SAFETY: as above.
        unsafe { core::slice::from_raw_parts_mut(self.first.as_ptr(), self.len) }
    }
}
