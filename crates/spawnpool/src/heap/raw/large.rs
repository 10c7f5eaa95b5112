//! Blocks that are too large for a region. Each is mapped by itself.
//!
//! A block that is freed stays mapped for a while, as dirty memory does in a region: it merges with its neighbours and
//! serves other blocks, until it is purged piece by piece. On Linux, a block that fits no free range is *gathered* from
//! the *frames* (aligned 2 MiB pieces) of several, which the kernel moves without a copy or a fault.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{NonNull, null_mut, with_exposed_provenance_mut};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::deferred::Piece;
use super::heap::Heap;
use super::mapped::BLOCKS;
use crate::checks::sanitizers;
use crate::heap::density::{Density, FRAME_BYTES};
use crate::heap::free_ranges::FreeRanges;
use crate::heap::quota::Quota;
use crate::heap::route::MAX_SPAN;
use crate::sys::os::{self, Move};
use crate::sys::sync::{Mutex, MutexGuard};

/// Whether the OS can unmap part of a mapping. Elsewhere the system allocator serves these blocks.
pub(in crate::heap) const IS_POSSIBLE: bool = cfg!(unix) && os::HAS_VIRTUAL_MEMORY;
const PROBE_BYTES: usize = 128 * 1024;
/// If we wrongly guess that a new block will be filled, all of it can be resident in vain. So a block larger than this
/// gets no huge pages and is not copied just to save faults, and is gathered only if as much memory is free.
const MAX_GUESSED_BYTES: usize = 64 << 20;
/// Each block that starts a frame, and each frame that has been moved, can be a mapping of its own. A process may have
/// about 65,000 mappings, so once this many GiB are in use, blocks are mapped side by side.
const MAX_FRAMED_GIB: usize = 32;

pub(super) struct Large {
    pub(super) state: Mutex<LargeState>,
    /// The bytes of the free ranges.
    pub(super) dirty_bytes: AtomicUsize,
    /// The kernel has failed to move a frame, in a way that cost us the destination's addresses, so no more moves are
    /// tried.
    has_lost_a_move: AtomicBool,
}

pub(super) struct LargeState {
    pub(super) free: FreeRanges,
    density: Density,
}

impl Large {
    pub(super) const fn new() -> Self {
        let state = Mutex::new(LargeState { free: FreeRanges::new(), density: Density::new() });
        Self { state, dirty_bytes: AtomicUsize::new(0), has_lost_a_move: AtomicBool::new(false) }
    }

    /// Unmaps as much of the free ranges as the quota allows, and returns the bytes that went back. The lock is not
    /// held during the system calls.
    pub(super) fn purge(&self, quota: &mut Quota) -> usize {
        // Other threads may free faster than we unmap, so the loop stops at the amount that was free at first.
        let (mut purged, at_first) = (0, self.dirty_bytes.load(Relaxed));
        while !quota.is_spent() && purged < at_first {
            let state =
                if quota.is_timed() { self.state.lock_soon() } else { Some(self.state.lock()) };
            let take = |mut state: MutexGuard<'_, LargeState>| {
                let range = state.free.take_to_purge(quota, os::page_bytes())?;
                self.dirty_bytes.fetch_sub(range.len(), Relaxed);
                Some(range)
            };
            let Some(range) = state.and_then(take) else { break };
            // SAFETY: the range was free, and has left the table, so no other thread can allocate it.
            unsafe { unmap(range.clone()) };
            quota.spend(range.len());
            purged += range.len();
        }
        purged
    }
}

/// The length of a block's mapping.
///
/// The length is rounded up by a 32nd to a 64th of the size, so that a block which grows bit by bit seldom needs a
/// system call. It is also a multiple of the alignment, so that neighbours can touch and count as one mapping.
fn rounded(size: usize, align: usize) -> Option<usize> {
    let step = (size.checked_next_power_of_two()? / 64).clamp(os::page_bytes(), FRAME_BYTES << 4);
    size.checked_next_multiple_of(step.max(align))
}

/// Gives the start of a fresh mapping.
fn map(bytes: usize, align: usize) -> Option<usize> {
    let start = os::map(bytes, align)?.expose_provenance().get();
    BLOCKS.add(start..start + bytes);
    Some(start)
}

/// # Safety
/// These addresses are ours, and are not used again.
unsafe fn unmap(range: Range<usize>) {
    if !range.is_empty() {
        BLOCKS.remove(range.clone());
        // SAFETY: the caller says that the range is mapped by us, and is not used again.
        unsafe { os::unmap(pointer_to(range.start), range.len()) };
    }
}

/// # Safety
/// The address is in a mapping of ours, whose provenance has been exposed.
unsafe fn pointer_to(address: usize) -> NonNull<u8> {
    // SAFETY: no mapping has the address 0.
    unsafe { NonNull::new_unchecked(with_exposed_provenance_mut(address)) }
}

/// Whether the program has touched most of the `PROBE_BYTES` before `end`, leaving out any that are before `start`.
fn is_used_before(start: usize, end: usize) -> bool {
    os::is_mostly_resident(start.max(end.saturating_sub(PROBE_BYTES))..end) == Some(true)
}

/// A heap's large blocks, as an allocator. Calls avoid waiting for the lock: if it stays held, an allocation does
/// without the free ranges, and a free is deferred.
#[derive(Clone, Copy)]
pub(in crate::heap) struct MappedBlocks<'a>(pub(in crate::heap) &'a Heap);

impl MappedBlocks<'_> {
    /// Runs `take` on the free ranges. `None` if they have fewer than `least` bytes, the lock stays held, or `take`
    /// finds nothing.
    fn reuse(
        self,
        least: usize,
        take: impl FnOnce(&mut FreeRanges) -> Option<Range<usize>>,
    ) -> Option<Range<usize>> {
        let large = &self.0.large;
        if large.dirty_bytes.load(Relaxed) < least {
            return None;
        }
        let mut state = large.state.lock_soon()?;
        take(&mut state.free).inspect(|taken| _ = large.dirty_bytes.fetch_sub(taken.len(), Relaxed))
    }

    /// The kernel cannot lengthen a block that was gathered, so `may_gather` is false for one that may go on growing.
    fn allocate(self, layout: Layout, zeroed: bool, may_gather: bool) -> Option<NonNull<u8>> {
        let (size, align) = (layout.size(), layout.align());
        let bytes = rounded(size, align)?;
        let best_fit = |free: &mut FreeRanges| {
            Some(free.take_best_fit(bytes, align)?).map(|start| start..start + bytes)
        };
        let (start, used) = match self.reuse(bytes, best_fit) {
            Some(range) => (range.start, bytes),
            None => {
                let has_few = self.0.residency.outside_bytes() >> 30 < MAX_FRAMED_GIB;
                let in_frames = (os::HAS_MOVABLE_PAGES && size >= MAX_SPAN && has_few)
                    .then(|| self.map_frames(bytes, align, may_gather));
                let plain = || Some((map(bytes, align)?, 0));
                let (start, used) = in_frames.flatten().or_else(plain)?;
                self.0.make_way_for(bytes - used);
                (start, used)
            }
        };
        // SAFETY: the block is ours now, and is whole OS pages. All from `used` on is fresh, and the rest reads as
        // zeroes once it is discarded.
        unsafe {
            let (memory, mut fresh) = (pointer_to(start), used.min(size));
            if zeroed && fresh > 0 {
                // Writing zeroes would touch pages that the program may never use.
                let is_used =
                    [fresh, fresh / 2].iter().all(|end| is_used_before(start, start + end));
                if os::DISCARD_ZEROES && !is_used && os::discard(memory, used) {
                    fresh = 0;
                } else {
                    memory.write_bytes(0, fresh);
                }
            }
            if fresh < size {
                self.advise(memory, bytes, fresh..size);
            }
            Some(memory)
        }
    }

    /// Maps a block at the start of a frame, so that most of it can have huge pages, and can later be moved. Returns
    /// the block's start, and how many of its first bytes were gathered from the free ranges.
    fn map_frames(self, bytes: usize, align: usize, may_gather: bool) -> Option<(usize, usize)> {
        let whole = bytes.checked_next_multiple_of(FRAME_BYTES)?;
        let start = map(whole, align.max(FRAME_BYTES))?;
        let may_gather = may_gather
            && !self.0.large.has_lost_a_move.load(Relaxed)
            && bytes <= MAX_GUESSED_BYTES.max(self.0.large.dirty_bytes.load(Relaxed));
        // SAFETY: the mapping is fresh, and what is beyond the block is used by nobody.
        unsafe {
            let used = if may_gather { self.gather(start..start + whole)? } else { 0 };
            if used > bytes {
                self.release(start + bytes..start + whole);
            } else {
                unmap(start + bytes..start + whole);
            }
            Some((start, used.min(bytes)))
        }
    }

    /// Moves free frames to the start of a mapping, and returns how many bytes it moved. `None` means that a move
    /// failed, and that the mapping has been given up.
    ///
    /// # Safety
    /// The mapping is fresh, and is whole frames.
    unsafe fn gather(self, mapping: Range<usize>) -> Option<usize> {
        let mut to = mapping.start;
        while to < mapping.end
            && let Some(frames) =
                self.reuse(FRAME_BYTES, |free| free.take_aligned(mapping.end - to, FRAME_BYTES))
        {
            // The frames are moved one at a time, since older kernels move from only one mapping in a call.
            for from in frames.clone().step_by(FRAME_BYTES) {
                BLOCKS.remove(from..from + FRAME_BYTES);
                BLOCKS.remove(to..to + FRAME_BYTES);
                // SAFETY: the frames have left the free ranges and the mapping is fresh, so both are ours alone. A
                // destination that a move has lost is never used or unmapped.
                unsafe {
                    let moved = match is_used_before(from, from + FRAME_BYTES / 2) {
                        true => os::move_pages(pointer_to(from), pointer_to(to), FRAME_BYTES),
                        false => Move::Refused,
                    };
                    if !matches!(moved, Move::Lost) {
                        BLOCKS.add(to..to + FRAME_BYTES);
                    }
                    if let Move::Done = moved {
                        to += FRAME_BYTES;
                        continue;
                    }
                    unmap(from..frames.end);
                    if let Move::Refused = moved {
                        return Some(to - mapping.start);
                    }
                    self.0.large.has_lost_a_move.store(true, Relaxed);
                    unmap(mapping.start..to);
                    unmap(to + FRAME_BYTES..mapping.end);
                    return None;
                }
            }
        }
        Some(to - mapping.start)
    }

    /// Gives a block huge pages if the program filled the blocks before it. The block's end becomes the next probe,
    /// whose use is measured later (see `density.rs`).
    ///
    /// # Safety
    /// The block is the caller's and has `bytes`. The bytes at the offsets in `added` are zero, and not in use.
    unsafe fn advise(self, memory: NonNull<u8>, bytes: usize, added: Range<usize>) {
        let (start, fresh, size) = (memory.expose_provenance().get(), added.start, added.end);
        os::prefer_huge_pages(memory, bytes, false);
        if size < MAX_SPAN {
            return;
        }
        let probe = ((start + size) / PROBE_BYTES - 1) * PROBE_BYTES;
        let Some(mut state) = self.0.large.state.lock_soon() else { return };
        let is_dense = state.density.measure(0) >= (size - fresh).max(2 * MAX_SPAN);
        let has_probe = probe >= start + fresh;
        if has_probe {
            state.density.set_probe(probe..probe + PROBE_BYTES, size - fresh);
        }
        drop(state);
        // A growing block may add as much as it already has, even beyond `MAX_GUESSED_BYTES`, since growth shows that
        // it is in use.
        if is_dense && added.len() <= MAX_GUESSED_BYTES.max(fresh) && self.0.allows_huge_pages() {
            if has_probe {
                // The probe must keep small pages, so it is touched first: a frame that has a small page gets no huge
                // one. Advice for a part of the block would do the same, but would split the mapping, which could then
                // no longer be moved.
                // SAFETY: the byte is zero already, and not in use.
                unsafe { memory.add(probe - start).write_volatile(0) };
            }
            os::prefer_huge_pages(memory, bytes, true);
            let first_frame = (start + fresh).next_multiple_of(FRAME_BYTES);
            // SAFETY: this runs only for a frame within `added`, whose bytes are zero and not in use.
            let stalls = || unsafe { self.0.touch_huge_page(memory.add(first_frame - start)) };
            if first_frame + FRAME_BYTES <= probe && stalls() {
                os::prefer_huge_pages(memory, bytes, false);
            }
        }
    }

    /// Adds a range to the free ranges. Returns false if the lock was held, so that the free was deferred.
    ///
    /// # Safety
    /// The range is all or the end of a block, and is not used again.
    pub(super) unsafe fn release(self, range: Range<usize>) -> bool {
        let (large, pages) = (&self.0.large, u32::try_from(range.len() / os::page_bytes()));
        // SAFETY: the caller has given the range up, and an evicted range has left the table, so nobody else has
        // either.
        unsafe {
            let mut state = match (large.state.lock_soon(), pages) {
                (Some(state), _) => state,
                (None, Err(_)) => large.state.lock(),
                (None, Ok(pages)) => {
                    self.0.defer(pointer_to(range.start), Piece::Large { pages });
                    return false;
                }
            };
            if state.density.is_probe_in(range.clone()) {
                state.density.measure(0);
            }
            let evicted = state.free.add(range.clone(), self.0.residency.window());
            let change = range.len().wrapping_sub(evicted.as_ref().map_or(0, Range::len));
            large.dirty_bytes.fetch_add(change, Relaxed);
            drop(state);
            evicted.inspect(|evicted| unmap(evicted.clone()));
        }
        true
    }

    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    unsafe fn resize(
        self,
        memory: NonNull<u8>,
        layout: Layout,
        size: usize,
    ) -> Option<NonNull<u8>> {
        let (start, align) = (memory.addr().get(), layout.align());
        let (old, new) = (rounded(layout.size(), align)?, rounded(size, align)?);
        let take = |free: &mut FreeRanges| {
            free.take_at(start + old, new - old).then_some(start + old..start + new)
        };
        // SAFETY: the block is the caller's, and has `old` bytes. A new block does not overlap it.
        unsafe {
            if new < old {
                self.release(start + new..start + old);
            }
            if new <= old || self.reuse(new - old, take).is_some() {
                return Some(memory);
            }
            // A copy to freed memory is quicker than faults in fresh memory, unless the block grows in small steps.
            let is_long_step = new - old >= old / 4;
            let has_freed_room = is_long_step
                && new <= self.0.large.dirty_bytes.load(Relaxed).min(MAX_GUESSED_BYTES);
            if !has_freed_room && align <= os::page_bytes() {
                self.0.make_way_for(new - old);
                BLOCKS.remove(start..start + old);
                let moved = os::remap(memory, old, new);
                let (now, bytes) = moved.map_or((start, old), |moved| (moved.addr().get(), new));
                BLOCKS.add(now..now + bytes);
                if let Some(moved) = moved {
                    self.advise(moved, new, old..size.max(old));
                    return Some(moved);
                }
            }
            let moved =
                self.allocate(Layout::from_size_align(size, align).ok()?, false, has_freed_room)?;
            moved.copy_from_nonoverlapping(memory, layout.size());
            self.release(start..start + old);
            Some(moved)
        }
    }
}

// SAFETY: a block is fresh from the OS or has been taken out of the free ranges, so nobody else has it. `rounded` gives
// the same length from its layout when it is freed.
unsafe impl GlobalAlloc for MappedBlocks<'_> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        noted(self.allocate(layout, false, true), layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        noted(self.allocate(layout, true, true), layout.size())
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block with this layout, and `rounded` succeeded for that layout when it was
        // allocated.
        unsafe {
            sanitizers::note_mapping(NonNull::new_unchecked(memory), layout.size(), false);
            self.release(
                memory.addr()
                    ..memory.addr() + rounded(layout.size(), layout.align()).unwrap_unchecked(),
            );
        }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller passes a live block of ours, which is not null, with its layout and a valid new size.
        unsafe {
            let memory = NonNull::new_unchecked(memory);
            sanitizers::note_mapping(memory, layout.size(), false);
            let moved = self.resize(memory, layout, new_size);
            if moved.is_none() {
                noted(Some(memory), layout.size());
            }
            noted(moved, new_size)
        }
    }
}

/// Tells the sanitizers of a new block, since a leak checker must look for pointers in it. Returns the block, or null.
fn noted(block: Option<NonNull<u8>>, size: usize) -> *mut u8 {
    block
        .inspect(|&block| sanitizers::note_mapping(block, size, true))
        .map_or(null_mut(), NonNull::as_ptr)
}

#[test]
fn rounding_wastes_under_a_32nd_and_changes_nothing_the_second_time() {
    for size in
        (22..usize::BITS - 2).flat_map(|shift| [1, 12_345, 3 << 19].map(|more| (1 << shift) + more))
    {
        let bytes = rounded(size, 1).unwrap();
        assert!(bytes >= size && bytes - size < size / 32 && rounded(bytes, 1) == Some(bytes));
    }
}
