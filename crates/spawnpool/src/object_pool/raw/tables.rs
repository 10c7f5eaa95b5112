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

/// The number of slots that share an origin. A pool's first blocks are smaller than a group, but with an origin for
/// each piece, a lookup there takes the same branches as anywhere else. `spawnpool/handle_paths.h` has this number too.
pub(super) const PIECE_SLOTS: usize = 8;
pub(super) const GROUP_SLOTS: usize = MASK_BITS;
pub(super) const GROUP_PIECES: usize = GROUP_SLOTS / PIECE_SLOTS;
/// The number of slots that one word of the *open set* covers. That set has a bit for each group that may have a vacant
/// slot.
const WORD_SLOTS: usize = GROUP_SLOTS * MASK_BITS;
const SEGMENT_SLOTS: usize = if cfg!(miri) { WORD_SLOTS } else { 1 << 20 };
/// A slot that reaches this generation is never used again.
pub(super) const RETIRED: u32 = u32::MAX - 1;
pub(super) const MAX_SLOTS: usize = u32::MAX as usize / GROUP_SLOTS * GROUP_SLOTS;

/// The generations of one group's slots. A generation is odd while its slot holds an object.
pub(super) type Generations = [u32; GROUP_SLOTS];
pub(super) type SlotOrigins = [*mut u8; GROUP_SLOTS];

/// The state of 64 slots, mostly as masks with a bit for each. A group that is all zeroes is valid, and has no memory.
pub(super) struct SlotGroup {
    /// The slots that hold an object, and the recent slots that have not been settled.
    pub(super) live: u64,
    /// The origin of the block that has all of the group's memory. Null if there are several blocks, or an overflow.
    pub(super) origin: *mut u8,
    /// The slots that have memory and have not retired.
    pub(super) available: u64,
    /// The slots that are kept for a handle whose object is elsewhere. Each has the generation after its handle's.
    pub(super) detached: u64,
    pub(super) backed: u64,
    /// The slots at which a block starts.
    pub(super) starts: u64,
    pub(super) overflows: u64,
    /// An origin for each slot. Lookups use it where a piece's origin is null, because the piece is in several blocks
    /// or has an overflow.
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

/// The first slot of the group that `index` is in.
#[inline(always)]
pub(super) fn group_start(index: usize) -> usize {
    index - index % GROUP_SLOTS
}

/// The tables of one segment. Each pointer is to where the entry of the pool's slot 0 would be, so the methods take a
/// slot's index as it is. The segment must cover that index.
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

    /// The layout of a segment for `capacity` slots, with the offsets of its open set, its origins and its generations.
    fn layout(capacity: usize) -> (Layout, [usize; 3]) {
        let open = capacity / GROUP_SLOTS * size_of::<SlotGroup>();
        let origins = open + capacity.div_ceil(WORD_SLOTS) * size_of::<u64>();
        let generations = origins + capacity / PIECE_SLOTS * size_of::<*mut u8>();
        let layout = Layout::from_size_align(generations + capacity * 4, align_of::<SlotGroup>());
        (layout.expect("a segment is small"), [open, origins, generations])
    }

    /// Allocates a segment for `capacity` slots from `first` on. Only its open set is initialised.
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
    /// `new` made the segment with these arguments, and the segment is not used again.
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

/// All segments of one pool, which may be in the caller's buffer. `spawnpool/handle_paths.h` reads the first three
/// words of this struct. A copy of the struct is only for reading, while the original is borrowed.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::object_pool) struct Tables {
    /// Equal to `slots` while there is one segment, and 0 once there are more. So the test against it goes the same way
    /// for every slot of a pool, and is easy to predict.
    direct_slots: usize,
    first: Segment,
    /// The number of slots whose entries are initialised, which is a multiple of `GROUP_SLOTS`.
    slots: usize,
    /// The number of slots that the segments have space for. Every segment but the last has `SEGMENT_SLOTS`.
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

    /// The group that has the slot at `index`. The methods below also take any slot's index, and act on its whole
    /// group.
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
        // SAFETY: the tables own the entries of each slot that they cover, and all are initialised. A segment has whole
        // groups.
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

    /// Finds the lowest vacant slot in the open groups, and closes each group that turns out to have none. No open
    /// group may be below that of `from`.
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

    /// The capacity to ask for when a pool outgrows its tables: twice the present one. A pool in a buffer gets tables
    /// at once for all the slots that the buffer can hold, since outgrown tables would leave gaps in it.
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

    /// Makes the tables cover `slots` slots. If they must be reallocated for that, they try for space for `capacity`
    /// slots, which is a multiple of `GROUP_SLOTS`.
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
            // SAFETY: the caller passes the same source each time. After `replace_last`, the segment has space for the
            // new entries, and zeroes are valid in all of them.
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
    /// As for `extend_to`, and no segment follows the one at `first`.
    unsafe fn replace_last(
        &mut self,
        first: usize,
        capacity: usize,
        source: &Source,
    ) -> Option<()> {
        let (new, position) = (Segment::new(first, capacity, source)?, first / SEGMENT_SLOTS);
        // SAFETY: the new segment is larger than the old one and does not overlap it. A new directory likewise has one
        // more entry than the old one.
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
            // SAFETY: `replace_last` allocated the directory from this source, with an entry for each segment.
            unsafe { source.free(directory.cast(), layout) };
        }
    }

    /// # Safety
    /// `source` is the source that `extend_to` was given.
    pub(super) unsafe fn free(&mut self, source: &Source) {
        let old = core::mem::replace(self, Self::new());
        // SAFETY: every segment and the directory came from this source, and each segment covers its first slot.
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
