//! The holes in an arena's blocks: the space that no scope or thread has taken.
//!
//! ```text
//! | header | a scope's | hole ..... note | the arena's own | hole ... note |
//! ```
//!
//! Each block lists its holes in address order, and neighbours merge. So space comes back whole, in whatever order
//! scopes end. A hole's *note* holds its size and the link to the next hole. The note is in the hole's last granule, so
//! it need not move when space is taken from the bottom.

#![allow(unsafe_code)]

use core::ptr::{NonNull, null_mut};

use super::blocks::{ArenaBlock, ArenaHeader, Extent, GRANULE};
use crate::checks::{self, poison};
use crate::raw::BlockStack;
use crate::sys::invariant;

/// A request for an extent of `least` to `most` bytes. Both are multiples of `GRANULE`, and neither `enough` nor `most`
/// is below `least`.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) least: usize,
    /// The search stops at the first hole that has this many bytes. If none has, the largest hole serves.
    pub(super) enough: usize,
    pub(super) most: usize,
    pub(super) place: Placement,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    /// From the bottom of a hole, so that the extent can later be lengthened.
    Low,
    /// From the top of a hole, out of the way of scopes that end sooner.
    High,
    /// Only from a hole that starts here.
    At(*mut u8),
}

impl Request {
    pub(super) fn exactly(bytes: usize) -> Self {
        Self { least: bytes, enough: bytes, most: bytes, place: Placement::Low }
    }

    pub(super) fn takes_whole_hole(self) -> bool {
        self.most == usize::MAX
    }

    pub(super) fn at_most(self, bytes: usize) -> Self {
        let most = self.most.min(bytes & !(GRANULE - 1)).max(self.least);
        Self { most, ..self }
    }
}

#[derive(Clone, Copy)]
struct HoleNote {
    /// The end of the next hole, or null.
    next: *mut u8,
    bytes: usize,
}

#[derive(Clone, Copy)]
struct ListedHole {
    /// The end of the hole before, or null.
    before: *mut u8,
    end: *mut u8,
    note: HoleNote,
}

pub(super) struct FreeSpace {
    /// The blocks, smallest first, so that small values leave the large blocks whole.
    blocks: BlockStack<ArenaHeader>,
    spread: checks::IfOn<usize>,
    /// The bytes that have been taken and not yet given back.
    taken: usize,
}

impl FreeSpace {
    pub(super) fn new() -> Self {
        Self { blocks: BlockStack::default(), spread: [1; _], taken: 0 }
    }

    #[inline(always)]
    fn spread(&self) -> usize {
        self.spread.first().copied().unwrap_or(1)
    }

    pub(super) fn taken(&self) -> usize {
        self.taken
    }

    #[inline(always)]
    fn holes(block: &ArenaBlock) -> impl Iterator<Item = ListedHole> {
        let (mut before, mut end) = (null_mut(), block.first_hole());
        core::iter::from_fn(move || {
            // SAFETY: every link but null is the end of a hole, which has its note.
            let note = (!end.is_null()).then(|| unsafe { poison::read_note(note_at(end)) })?;
            let hole = ListedHole { before, end, note };
            (before, end) = (end, note.next);
            Some(hole)
        })
    }

    #[inline(always)]
    fn extent_of(&self, hole: ListedHole) -> Extent {
        let bytes = hole.note.bytes;
        Extent { start: hole.end.wrapping_sub(bytes * self.spread()), bytes }
    }

    #[inline(always)]
    fn block_of(&self, address: *mut u8) -> Option<&ArenaBlock> {
        self.blocks.iter().find(|block| {
            let Extent { start, bytes } = block.extent();
            address.addr().wrapping_sub(start.addr()) < bytes * self.spread()
        })
    }

    #[inline]
    fn find(&self, request: Request) -> Option<(&ArenaBlock, ListedHole)> {
        if let Placement::At(start) = request.place {
            let block = self.block_of(start)?;
            let hole = Self::holes(block).find(|hole| hole.end > start)?;
            let fits = self.extent_of(hole).start == start && hole.note.bytes >= request.least;
            return fits.then_some((block, hole));
        }
        let (mut largest, mut to_beat) = (None, request.least - 1);
        for block in self.blocks.iter() {
            for hole in Self::holes(block) {
                if hole.note.bytes >= request.enough {
                    return Some((block, hole));
                } else if hole.note.bytes > to_beat {
                    (largest, to_beat) = (Some((block, hole)), hole.note.bytes);
                }
            }
        }
        largest
    }

    /// Takes an extent from a hole. The extent is poisoned, and is the caller's until `give_back`.
    pub(super) fn take(&mut self, request: Request) -> Option<Extent> {
        invariant!(request.least >= GRANULE, "an extent can hold a hole's note");
        let (block, hole) = self.find(request)?;
        let (whole, spread) = (self.extent_of(hole), self.spread());
        let bytes = whole.bytes.min(request.most);
        let rest = HoleNote { bytes: whole.bytes - bytes, ..hole.note };
        // SAFETY: `find` gave a hole of `block`. Each note that is written or erased is in that hole, or in the one
        // before it.
        let taken = unsafe {
            if rest.bytes == 0 {
                erase_note(hole.end);
                link(block, hole.before, rest.next);
                whole
            } else if request.place == Placement::High {
                let (low, high) = whole.split_at(rest.bytes, spread);
                erase_note(hole.end);
                poison::write_note(note_at(high.start), rest);
                link(block, hole.before, low.end(spread));
                high
            } else {
                poison::write_note(note_at(hole.end), rest);
                whole.split_at(bytes, spread).0
            }
        };
        self.taken += bytes;
        Some(taken)
    }

    /// # Safety
    /// `extent` is not empty, was taken from here, and is not used again. With checks, it is poisoned.
    pub(super) unsafe fn give_back(&mut self, extent: Extent) {
        self.taken -= extent.bytes;
        // SAFETY: a block stays listed while any of it is taken.
        let block = unsafe { self.block_of(extent.start).unwrap_unchecked() };
        let (mut before, mut end) = (null_mut(), extent.end(self.spread()));
        let mut note = HoleNote { next: null_mut(), bytes: extent.bytes };
        for hole in Self::holes(block) {
            if hole.end < extent.start {
                before = hole.end;
            } else if hole.end == extent.start {
                note.bytes += hole.note.bytes;
                // SAFETY: the note has been read, and the merged hole gets another.
                unsafe { erase_note(hole.end) };
            } else if self.extent_of(hole).start == end {
                (end, note.next) = (hole.end, hole.note.next);
                note.bytes += hole.note.bytes;
                break;
            } else {
                invariant!(self.extent_of(hole).start > end, "no granule is given back twice");
                note.next = hole.end;
                break;
            }
        }
        // SAFETY: `end` is the end of the merged hole, and `before` is null or the end of the hole below it.
        unsafe {
            poison::write_note(note_at(end), note);
            link(block, before, end);
        }
    }

    /// Makes all of a new block a hole. Every block of an arena has the same `spread`.
    pub(super) fn add(&mut self, block: ArenaBlock, spread: usize) {
        let extent = block.extent();
        self.spread = [spread; _];
        self.blocks.insert(block, |other| other.extent().bytes > extent.bytes);
        self.taken += extent.bytes;
        // SAFETY: nobody has had the block's space, which `ArenaBlock::new` has poisoned.
        unsafe { self.give_back(extent) };
    }

    fn is_spare(block: &ArenaBlock) -> bool {
        Self::holes(block).next().is_some_and(|hole| hole.note.bytes == block.extent().bytes)
    }

    /// The bytes that are charged for the *spare* blocks, which are those that are all one hole.
    pub(super) fn spare_bytes(&self) -> usize {
        self.blocks.iter().filter(|block| Self::is_spare(block)).map(ArenaBlock::bytes).sum()
    }

    /// The size of the largest hole in any block that is not spare.
    pub(super) fn largest_gap(&self) -> usize {
        let holes = self.blocks.iter().filter(|block| !Self::is_spare(block)).flat_map(Self::holes);
        holes.map(|hole| hole.note.bytes).fold(0, usize::max)
    }

    /// Takes a spare block off the list. All of the block's space is poisoned.
    pub(super) fn remove_spare(&mut self) -> Option<ArenaBlock> {
        let block = self.blocks.remove_first(Self::is_spare)?;
        // SAFETY: nothing leads to the block's only hole any more.
        unsafe { erase_note(block.first_hole()) };
        Some(block)
    }
}

/// # Safety
/// A granule of a block ends at `end`.
#[inline(always)]
unsafe fn note_at(end: *mut u8) -> NonNull<HoleNote> {
    // SAFETY: the granule that ends at `end` is in a block, so its start is in bounds and not null.
    unsafe { NonNull::new_unchecked(end.sub(GRANULE)).cast() }
}

/// # Safety
/// A hole ends at `end`, and its note is not read again.
#[inline(always)]
unsafe fn erase_note(end: *mut u8) {
    // SAFETY: the note's granule is free.
    unsafe { poison::poison(note_at(end).cast(), GRANULE) }
}

/// # Safety
/// `before` is null or the end of a hole of `block`, and so is `next`.
#[inline(always)]
unsafe fn link(block: &ArenaBlock, before: *mut u8, next: *mut u8) {
    if before.is_null() {
        return block.set_first_hole(next);
    }
    // SAFETY: `before` is the end of a hole, whose last granule holds a note.
    unsafe {
        let note = note_at(before);
        poison::write_note(note, HoleNote { next, ..poison::read_note(note) });
    }
}
