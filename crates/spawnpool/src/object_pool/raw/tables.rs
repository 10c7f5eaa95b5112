//! The tables that turn a slot's index into a generation and an address.
//!
//! Index `i` is slot `i % 64` of group `i / 64`. The tables outlive the blocks, so generations
//! survive a trim.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::backing::Source;
use crate::object_pool::open_groups::{OpenSlotGroups, words_for};
use crate::raw::MASK_BITS;

pub(super) const GROUP_SLOTS: usize = MASK_BITS;
/// A slot that reaches this generation is never used again.
pub(super) const RETIRED: u32 = u32::MAX - 1;
pub(super) const MAX_SLOTS: usize = u32::MAX as usize / GROUP_SLOTS * GROUP_SLOTS;

/// The address of each slot that has one.
pub(super) type Addresses = [*mut u8; GROUP_SLOTS];
/// Each is odd while its slot holds an object.
pub(super) type Generations = [u32; GROUP_SLOTS];

/// All zeroes is one that has no memory. Each mask has a bit for each slot.
pub(super) struct SlotGroup {
    /// Where slot 0 is or would be, if all its memory is in one block.
    pub(super) base: *mut u8,
    /// Used instead, if it is in several blocks or has an overflow.
    pub(super) addresses: Option<NonNull<Addresses>>,
    /// Has memory, and is not occupied, retired or on the stack of recent slots.
    pub(super) free: u64,
    pub(super) backed: u64,
    /// Is the first of a block.
    pub(super) starts: u64,
    pub(super) overflows: u64,
}

impl SlotGroup {
    /// In bounds if the slot is backed, and `size` is that of the pool's type.
    #[inline(always)]
    pub(super) fn address(&self, slot: usize, size: usize) -> *mut u8 {
        match self.addresses {
            None => self.base.wrapping_add(slot * size),
            // SAFETY: the group owns the table, all of which is initialised.
            Some(addresses) => unsafe { addresses.as_ref()[slot % GROUP_SLOTS] },
        }
    }
}

/// A bit for each odd generation among the candidates.
#[inline]
pub(super) fn occupied(generations: &Generations, candidates: u64) -> u64 {
    // In this form the compiler takes several at once. A small pool is done after the first run.
    let odd =
        |run: &[u32; 16]| (0..16).fold(0, |mask, at| mask | (run[at] & 1).wrapping_neg() & 1 << at);
    let runs = generations.as_chunks().0.iter().zip([0, 16, 32, 48]);
    let runs = runs.take_while(|&(_, first)| candidates >> first != 0);
    runs.fold(0, |mask, (run, first)| mask | u64::from(odd(run)) << first) & candidates
}

/// One allocation, which can be in the caller's buffer: the groups, the open set, the generations.
pub(super) struct Tables {
    groups: NonNull<SlotGroup>,
    generations: NonNull<u32>,
    /// A multiple of `GROUP_SLOTS`.
    slots: usize,
    open_words: usize,
}

fn layout(groups: usize) -> Option<(Layout, usize)> {
    let front = Layout::array::<SlotGroup>(groups)
        .ok()?
        .extend(Layout::array::<u64>(words_for(groups)).ok()?);
    front.ok()?.0.extend(Layout::array::<Generations>(groups).ok()?).ok()
}

impl Tables {
    pub(super) const fn new() -> Self {
        Self {
            groups: NonNull::dangling(),
            generations: NonNull::dangling(),
            slots: 0,
            open_words: 0,
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.slots / GROUP_SLOTS
    }

    #[inline(always)]
    pub(super) fn groups(&self) -> &[SlotGroup] {
        // SAFETY: we own that many, and all are initialised.
        unsafe { NonNull::slice_from_raw_parts(self.groups, self.len()).as_ref() }
    }

    #[inline(always)]
    pub(super) fn generations(&self) -> &[u32] {
        // SAFETY: as above.
        unsafe { NonNull::slice_from_raw_parts(self.generations, self.slots).as_ref() }
    }

    #[inline(always)]
    pub(super) fn generations_by_group(&self) -> &[Generations] {
        self.generations().as_chunks().0
    }

    #[inline(always)]
    pub(super) fn parts(&mut self) -> (&mut [SlotGroup], &mut [u32], OpenSlotGroups<'_>) {
        // SAFETY: the three are ours and apart. The words follow the groups, which are as aligned.
        unsafe {
            let mut words =
                NonNull::slice_from_raw_parts(self.groups.add(self.len()).cast(), self.open_words);
            (
                NonNull::slice_from_raw_parts(self.groups, self.len()).as_mut(),
                NonNull::slice_from_raw_parts(self.generations, self.slots).as_mut(),
                OpenSlotGroups { words: words.as_mut(), groups: self.len() },
            )
        }
    }

    /// The first slot from this one on whose bit is set in `mask`, if it is in the tables.
    pub(super) fn find_from(&self, from: usize, mask: impl Fn(&SlotGroup) -> u64) -> Option<usize> {
        let mut wanted = u64::MAX << (from % GROUP_SLOTS);
        self.groups().iter().enumerate().skip(from / GROUP_SLOTS).find_map(|(at, group)| {
            let bits = mask(group) & core::mem::replace(&mut wanted, u64::MAX);
            (bits != 0).then(|| at * GROUP_SLOTS + bits.trailing_zeros() as usize)
        })
    }

    /// Makes them cover this many slots, and if `may_double`, twice what they did. If the source refuses, nothing has changed.
    ///
    /// # Safety
    /// Every call of this and of `free` gets the same source.
    pub(super) unsafe fn extend_to(
        &mut self,
        slots: usize,
        may_double: bool,
        source: &Source,
    ) -> Option<()> {
        if slots <= self.slots {
            return Some(());
        }
        let needed = (slots <= MAX_SLOTS).then(|| slots.div_ceil(GROUP_SLOTS))?;
        let alloc = |groups| {
            let (layout, generations) = layout(groups)?;
            Some((source.alloc(layout)?, groups, layout.size(), generations))
        };
        let doubled = (self.len() << u32::from(may_double)).clamp(needed, MAX_SLOTS / GROUP_SLOTS);
        let (memory, groups, bytes, generations) = alloc(doubled).or_else(|| alloc(needed))?;
        // SAFETY: the new memory is larger and apart, and zeroes are valid in all of it.
        unsafe {
            memory.write_bytes(0, bytes);
            let mut old = core::mem::replace(
                self,
                Self {
                    groups: memory.cast(),
                    generations: memory.add(generations).cast(),
                    slots: groups * GROUP_SLOTS,
                    open_words: words_for(groups),
                },
            );
            self.groups.copy_from_nonoverlapping(old.groups, old.len());
            self.generations.copy_from_nonoverlapping(old.generations, old.slots);
            old.free(source);
        }
        self.list_open_groups();
        Some(())
    }

    /// Builds the open set anew from the free masks, and gives its lowest.
    pub(super) fn list_open_groups(&mut self) -> Option<usize> {
        let (groups, _, mut open) = self.parts();
        open.words.fill(0);
        (0..groups.len())
            .rev()
            .filter(|&at| groups[at].free != 0)
            .inspect(|&at| open.insert(at))
            .last()
    }

    /// # Safety
    /// `source` is the source that `extend_to` was given.
    pub(super) unsafe fn free(&mut self, source: &Source) {
        let old = core::mem::replace(self, Self::new());
        // SAFETY: the tables came from this source, with this layout.
        layout(old.len()).inspect(|&(layout, _)| unsafe { source.free(old.groups.cast(), layout) });
    }
}
