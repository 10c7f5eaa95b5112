//! The tables that turn a slot's index into a generation and an address.
//!
//! ```text
//! slot      a generation
//! piece     8 slots: their origin, if they are in one block
//! group     64 slots: masks with a bit for each, and one bit that says whether it may have a vacant slot
//! segment   up to 2^20 slots: one allocation with all of the above
//! ```
//!
//! A block's *origin* is where slot 0 would be if the block reached that far, so a slot is at its origin plus its
//! index times its size. Only the last segment is ever moved, which bounds the time of one insert. The tables outlive
//! the blocks, so generations survive a trim.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::{NonNull, null_mut};

use crate::backing::Source;
use crate::raw::MASK_BITS;
use crate::sys::unlikely;

/// A pool's first blocks are smaller than a group. With an origin for each piece, a lookup there takes the same
/// branches as anywhere else. `spawnpool/handle_paths.h` has this number too.
pub(super) const PIECE_SLOTS: usize = 8;
pub(super) const GROUP_SLOTS: usize = MASK_BITS;
pub(super) const GROUP_PIECES: usize = GROUP_SLOTS / PIECE_SLOTS;
/// The slots whose groups have one word of the set of open groups.
const WORD_SLOTS: usize = GROUP_SLOTS * MASK_BITS;
const SEGMENT_SLOTS: usize = if cfg!(miri) { WORD_SLOTS } else { 1 << 20 };
/// A slot that reaches this generation is never used again.
pub(super) const RETIRED: u32 = u32::MAX - 1;
pub(super) const MAX_SLOTS: usize = u32::MAX as usize / GROUP_SLOTS * GROUP_SLOTS;

/// Each is odd while its slot holds an object.
pub(super) type Generations = [u32; GROUP_SLOTS];
pub(super) type SlotOrigins = [*mut u8; GROUP_SLOTS];

/// All zeroes is one that has no memory.
pub(super) struct SlotGroup {
    /// Holds an object, or is a recent slot that has not been settled.
    pub(super) live: u64,
    /// Null unless all its memory is in one block, which is no overflow.
    pub(super) origin: *mut u8,
    /// Has memory, and has not retired.
    pub(super) available: u64,
    /// Is kept for a handle whose object is elsewhere. Its generation is the one after the handle's.
    pub(super) detached: u64,
    pub(super) backed: u64,
    /// Is the first of a block.
    pub(super) starts: u64,
    pub(super) overflows: u64,
    /// For the slots of each piece whose own origin is null, since it is in several blocks or has an overflow.
    pub(super) slot_origins: Option<NonNull<SlotOrigins>>,
}

impl SlotGroup {
    #[inline(always)]
    pub(super) fn vacant(&self) -> u64 {
        self.available & !self.in_use()
    }

    #[inline(always)]
    pub(super) fn in_use(&self) -> u64 {
        self.live | self.detached
    }
}

/// A slot's bit in its group's masks.
#[inline(always)]
pub(super) fn bit_of(index: usize) -> u64 {
    1 << (index % GROUP_SLOTS)
}

/// The first slot of this one's group.
#[inline(always)]
pub(super) fn group_start(index: usize) -> usize {
    index - index % GROUP_SLOTS
}

/// Each pointer is to where slot 0's entry would be. The methods need an index that the segment covers.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Segment {
    generations: *mut u32,
    origins: *mut *mut u8,
    groups: *mut SlotGroup,
    open: *mut u64,
}

impl Segment {
    const NONE: Self =
        Self { generations: null_mut(), origins: null_mut(), groups: null_mut(), open: null_mut() };

    /// For this many slots. The offsets are of the open set, the origins and the generations.
    fn layout(capacity: usize) -> (Layout, [usize; 3]) {
        let open = capacity / GROUP_SLOTS * size_of::<SlotGroup>();
        let origins = open + capacity.div_ceil(WORD_SLOTS) * size_of::<u64>();
        let generations = origins + capacity / PIECE_SLOTS * size_of::<*mut u8>();
        let layout = Layout::from_size_align(generations + capacity * 4, align_of::<SlotGroup>());
        (layout.expect("a segment is small"), [open, origins, generations])
    }

    /// Only its open set is initialised.
    fn new(first: usize, capacity: usize, source: &Source) -> Option<Self> {
        let (layout, offsets) = Self::layout(capacity);
        let memory = source.alloc(layout)?.as_ptr();
        let [open, origins, generations] = offsets.map(|offset| memory.wrapping_add(offset));
        // SAFETY: the open set is within the fresh memory.
        unsafe { open.write_bytes(0, offsets[1] - offsets[0]) };
        Some(Self {
            generations: generations.cast::<u32>().wrapping_sub(first),
            origins: origins.cast::<*mut u8>().wrapping_sub(first / PIECE_SLOTS),
            groups: memory.cast::<SlotGroup>().wrapping_sub(first / GROUP_SLOTS),
            open: open.cast::<u64>().wrapping_sub(first / WORD_SLOTS),
        })
    }

    /// # Safety
    /// `new` made it with these arguments, and it is not used again.
    unsafe fn free(self, first: usize, capacity: usize, source: &Source) {
        // SAFETY: the allocation starts with its first group.
        unsafe {
            source.free(NonNull::new_unchecked(self.group(first)).cast(), Self::layout(capacity).0);
        }
    }

    #[inline(always)]
    pub(super) fn generation(self, index: usize) -> *mut u32 {
        self.generations.wrapping_add(index)
    }

    #[inline(always)]
    pub(super) fn piece_origin(self, index: usize) -> *mut *mut u8 {
        self.origins.wrapping_add(index / PIECE_SLOTS)
    }

    #[inline(always)]
    pub(super) fn group(self, index: usize) -> *mut SlotGroup {
        self.groups.wrapping_add(index / GROUP_SLOTS)
    }

    /// The word of the open set that has this slot's group.
    #[inline(always)]
    pub(super) fn open_word(self, index: usize) -> *mut u64 {
        self.open.wrapping_add(index / WORD_SLOTS)
    }

    /// # Safety
    /// The slot is in this segment, and has memory.
    #[inline(always)]
    pub(super) unsafe fn origin(self, index: usize) -> *mut u8 {
        // SAFETY: a slot that has memory has an origin in its piece, or else one of its own.
        unsafe {
            let origin = *self.piece_origin(index);
            if !origin.is_null() {
                return origin;
            }
            (*self.group(index)).slot_origins.unwrap_unchecked().as_ref()[index % GROUP_SLOTS]
        }
    }
}

/// They can be in the caller's buffer. `spawnpool/handle_paths.h` reads the first three words. A copy is
/// only for reading, while the original is borrowed.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::object_pool) struct Tables {
    /// `slots` while there is one segment, and then 0, so that the test of it is predictable at any size.
    direct_slots: usize,
    first: Segment,
    /// The entries of this many are initialised. It is a multiple of `GROUP_SLOTS`.
    slots: usize,
    /// The slots that the segments have space for. All but the last are whole.
    capacity: usize,
    /// All the segments, if there are several.
    directory: *mut Segment,
}

impl Tables {
    pub(super) const fn new() -> Self {
        Self { direct_slots: 0, first: Segment::NONE, slots: 0, capacity: 0, directory: null_mut() }
    }

    #[inline(always)]
    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    /// The first slot of each group.
    pub(super) fn group_starts(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.slots / GROUP_SLOTS).map(|group| group * GROUP_SLOTS)
    }

    /// The only segment, if there is one and it covers this slot. The inlined paths serve no other.
    #[inline(always)]
    pub(super) fn direct(&self, index: usize) -> Option<Segment> {
        (index < self.direct_slots).then_some(self.first)
    }

    #[inline(always)]
    pub(super) fn first_segment(&self) -> Segment {
        self.first
    }

    #[inline(always)]
    pub(super) fn segment(&self, index: usize) -> Option<Segment> {
        // SAFETY: the tables cover the slot.
        (index < self.direct_slots || index < self.slots).then(|| unsafe { self.covering(index) })
    }

    /// # Safety
    /// The tables cover this slot.
    #[inline(always)]
    pub(super) unsafe fn covering(&self, index: usize) -> Segment {
        if index < self.direct_slots {
            return self.first;
        }
        unlikely();
        // SAFETY: there are several segments, so there is a directory.
        unsafe { *self.directory.add(index / SEGMENT_SLOTS) }
    }

    #[inline]
    fn checked(&self, index: usize) -> Segment {
        self.segment(index).expect("the tables cover the slot")
    }

    /// That of this slot, here and below.
    #[inline]
    pub(super) fn group(&self, index: usize) -> &SlotGroup {
        // SAFETY: the tables own the entries of each slot that they cover, and all are initialised.
        unsafe { &*self.checked(index).group(index) }
    }

    #[inline]
    pub(super) fn group_mut(&mut self, index: usize) -> &mut SlotGroup {
        // SAFETY: as in `group`.
        unsafe { &mut *self.checked(index).group(index) }
    }

    #[inline]
    pub(super) fn generations(&self, index: usize) -> &Generations {
        // SAFETY: as in `group`. A segment has whole groups.
        unsafe { &*self.checked(index).generation(group_start(index)).cast() }
    }

    #[inline]
    pub(super) fn generations_mut(&mut self, index: usize) -> &mut Generations {
        // SAFETY: as in `generations`.
        unsafe { &mut *self.checked(index).generation(group_start(index)).cast() }
    }

    pub(super) fn piece_origins_mut(&mut self, index: usize) -> &mut [*mut u8; GROUP_PIECES] {
        // SAFETY: as in `generations`.
        unsafe { &mut *self.checked(index).piece_origin(group_start(index)).cast() }
    }

    /// The first slot from this one on whose bit is set in `mask`, if it is in the tables.
    pub(super) fn find_from(&self, from: usize, mask: impl Fn(&SlotGroup) -> u64) -> Option<usize> {
        let mut wanted = u64::MAX << (from % GROUP_SLOTS);
        (from / GROUP_SLOTS..self.slots / GROUP_SLOTS).find_map(|at| {
            let first = at * GROUP_SLOTS;
            let bits = mask(self.group(first)) & core::mem::replace(&mut wanted, u64::MAX);
            (bits != 0).then(|| first + bits.trailing_zeros() as usize)
        })
    }

    /// The lowest vacant slot in the open groups, none of which is below this slot's. It closes those that it passes.
    #[inline]
    pub(super) fn lowest_vacant(&mut self, from: usize) -> Option<usize> {
        let mut first = from - from % WORD_SLOTS;
        loop {
            let segment = self.segment(first)?;
            // SAFETY: the tables cover this slot, and each group that is open.
            unsafe {
                let word = &mut *segment.open_word(first);
                while *word != 0 {
                    let group = first + word.trailing_zeros() as usize * GROUP_SLOTS;
                    if let vacant @ 1.. = (*segment.group(group)).vacant() {
                        return Some(group + vacant.trailing_zeros() as usize);
                    }
                    *word &= *word - 1;
                }
            }
            first = first.checked_add(WORD_SLOTS)?;
        }
    }

    /// The slots to take space for when a pool outgrows them: twice as many as now. A buffer gets tables for all that it
    /// can hold at once, since those that were outgrown would leave holes in it.
    pub(super) fn next_capacity(&self, slot_size: usize, source: &Source) -> usize {
        let group_bytes = slot_size
            .max(1)
            .saturating_mul(GROUP_SLOTS)
            .saturating_add(Segment::layout(GROUP_SLOTS).0.size());
        let space = source.buffer_space(align_of::<SlotGroup>()).unwrap_or(0);
        match space.div_ceil(group_bytes) * GROUP_SLOTS {
            most if most > self.capacity => most,
            _ => self.capacity.saturating_mul(2),
        }
    }

    /// Makes them cover this many slots. If they need more space for that, they try for `capacity`, which is whole groups.
    ///
    /// # Safety
    /// Every call of this and of `free` gets the same source.
    pub(super) unsafe fn extend_to(
        &mut self,
        slots: usize,
        capacity: usize,
        source: &Source,
    ) -> Option<()> {
        let slots = (slots <= MAX_SLOTS).then(|| slots.next_multiple_of(GROUP_SLOTS))?;
        while self.slots < slots {
            let (from, first) = (self.slots, self.slots - self.slots % SEGMENT_SLOTS);
            let needed = (slots - first).min(SEGMENT_SLOTS);
            // SAFETY: the source is the same as ever. The segment then has space for the new entries, in all of
            // which zeroes are valid.
            unsafe {
                if first + needed > self.capacity {
                    let wanted =
                        capacity.min(MAX_SLOTS).saturating_sub(first).clamp(needed, SEGMENT_SLOTS);
                    (self.replace_last(first, wanted, source))
                        .or_else(|| self.replace_last(first, needed, source))?;
                }
                self.slots = first + needed;
                self.direct_slots = if first == 0 { needed } else { 0 };
                let (segment, count) = (self.covering(from), self.slots - from);
                segment.generation(from).write_bytes(0, count);
                segment.piece_origin(from).write_bytes(0, count / PIECE_SLOTS);
                segment.group(from).write_bytes(0, count / GROUP_SLOTS);
            }
        }
        Some(())
    }

    /// Makes the segment that starts at `first` larger, or adds it. If the source refuses, nothing has changed.
    ///
    /// # Safety
    /// As for `extend_to`, and no segment follows that one.
    unsafe fn replace_last(
        &mut self,
        first: usize,
        capacity: usize,
        source: &Source,
    ) -> Option<()> {
        let (new, position) = (Segment::new(first, capacity, source)?, first / SEGMENT_SLOTS);
        // SAFETY: the new segment is larger than the old and apart from it, and so is a new directory.
        unsafe {
            if let count @ 1.. = self.slots - first {
                let old = self.covering(first);
                old.generation(first).copy_to_nonoverlapping(new.generation(first), count);
                let (pieces, words) = (count / PIECE_SLOTS, count.div_ceil(WORD_SLOTS));
                old.piece_origin(first).copy_to_nonoverlapping(new.piece_origin(first), pieces);
                old.group(first).copy_to_nonoverlapping(new.group(first), count / GROUP_SLOTS);
                old.open_word(first).copy_to_nonoverlapping(new.open_word(first), words);
                old.free(first, self.capacity - first, source);
            } else if position > 0 {
                let Some(directory) = source.alloc(directory_layout(position + 1)) else {
                    new.free(first, capacity, source);
                    return None;
                };
                let directory = directory.cast::<Segment>().as_ptr();
                (0..position).for_each(|at| *directory.add(at) = self.covering(at * SEGMENT_SLOTS));
                self.free_directory(source);
                self.directory = directory;
            }
            *(if position == 0 { &raw mut self.first } else { self.directory.add(position) }) = new;
        }
        self.capacity = first + capacity;
        Some(())
    }

    /// # Safety
    /// `source` is the source that `extend_to` was given, and the directory is not used again.
    unsafe fn free_directory(&self, source: &Source) {
        if let Some(directory) = NonNull::new(self.directory) {
            let layout = directory_layout(self.capacity.div_ceil(SEGMENT_SLOTS));
            // SAFETY: it has an entry for each segment.
            unsafe { source.free(directory.cast(), layout) };
        }
    }

    /// # Safety
    /// `source` is the source that `extend_to` was given.
    pub(super) unsafe fn free(&mut self, source: &Source) {
        let old = core::mem::replace(self, Self::new());
        // SAFETY: all came from this source, and each segment covers its first slot.
        unsafe {
            for first in (0..old.capacity).step_by(SEGMENT_SLOTS) {
                old.covering(first).free(first, (old.capacity - first).min(SEGMENT_SLOTS), source);
            }
            old.free_directory(source);
        }
    }
}

fn directory_layout(segments: usize) -> Layout {
    Layout::array::<Segment>(segments).expect("there are few segments")
}
