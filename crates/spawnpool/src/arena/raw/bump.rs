//! Bump allocation of bytes, for an arena or one of its scopes.
//!
//! ```text
//! | link | values . . . | free . . . . . . . |      the current space
//!                       ^ origin + offset    ^ end
//! ```
//!
//! A *space* is the extent of a block that the bump allocates in. The offset carries on from one space to the next, and
//! the origin moves to match. So the offset is both the cursor and the count of live bytes that a budget reads. Each
//! space but the first starts with a link to the one before.
//!
//! A *rewind* frees values by moving the cursor back, to the start or to a *mark* (an earlier position), and follows
//! the links to give back the spaces that it leaves. A bump is *deep* if it is on the caller's stack; see `scopes.rs`.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::blocks::{Extent, GRANULE, round_up};
use super::free_space::{Placement, Request};
use super::scopes::{LASTING_BUMPS, Scopes};
use super::space::{BumpSpace, LINK_BYTES};
use super::state::SMALLEST_PIECE;
use crate::checks::arena::ArenaGuards;
use crate::checks::{self, poison};
use crate::error::Result;
use crate::raw::{Guard, dangling};
use crate::sys::invariant;
use crate::sys::sync::{Cursor, MAX_OFFSET, Position};

/// If an `Arena`'s frame took no more than this, a reset lets the arena and its idle scopes keep their spaces.
const SMALL_FRAME_BYTES: usize = 4096;

/// The values of `Bump::rewind`, which say how much work a rewind needs. Any change that a move of the cursor cannot
/// undo, such as a new space or a destructor, sets the state back to `SLOW`.
mod rewind {
    pub(super) const SLOW: u8 = 0;
    /// A rewind to a mark that was set in this state only has to move the cursor.
    pub(super) const QUICK_TO_MARK: u8 = 1;
    /// A rewind to the start, too, only has to move the cursor.
    pub(super) const QUICK_TO_START: u8 = 2;
}

/// The header of a value whose destructor has yet to run.
pub(super) struct Finaliser {
    next: Option<NonNull<Finaliser>>,
    run: unsafe fn(NonNull<Finaliser>),
}

/// The allocator of one scope. `spawnpool/fast_paths.hpp` mirrors the layout of `origin` and the start of `cursor`.
#[repr(C)]
pub(in crate::arena) struct Bump {
    /// The address that the offset counts from. On the fast paths it is a multiple of `GRANULE`, so aligning the offset
    /// aligns the address.
    origin: Cell<*mut u8>,
    cursor: Cursor,
    scopes: Cell<NonNull<Scopes>>,
    /// One of the constants in the module `rewind`. Any thread may set it to `SLOW`.
    rewind: AtomicU8,
    /// Whether the bump has taken space from the top of a hole. Once empty, such a bump moves down again, or its next
    /// values would split the free space.
    is_displaced: Cell<bool>,
    /// Whether the current space took all the rest of its hole, so that a search to lengthen it would be wasted.
    is_at_hole_end: Cell<bool>,
    /// The bump's index among the lasting bumps of its `Scopes`, or a higher number if it is deep.
    depth: u32,
    /// The bytes that the last job to borrow this bump's space wanted. The next slow rewind tries to get that many.
    wanted_by_job: Cell<u32>,
    space: Cell<BumpSpace>,
    /// The live bytes that the offset does not hold: all of them in a deep bump, and in any other nearly all, once they
    /// pass `MAX_OFFSET`.
    other_bytes: Cell<usize>,
    /// The list of destructors that have yet to run, newest first.
    finalisers: Cell<Option<NonNull<Finaliser>>>,
    /// If this is a deep scope within another deep scope: the outer one, whose unused space this one has taken over.
    donor: Cell<Option<NonNull<Bump>>>,
    guards: ArenaGuards,
}

/// The fast paths. Where a slow path is needed, those that return an `Option` give `None` and change nothing.
impl Bump {
    /// Like `try_alloc`, for a layout whose size is a constant and a multiple of its alignment. Aligning the value's
    /// end then aligns its start too, so one addition serves for both the size and the padding.
    #[inline(always)]
    pub(super) fn try_alloc_sized(&self, layout: Layout) -> Option<NonNull<u8>> {
        if checks::ARE_ON || !(1..=MAX_OFFSET).contains(&layout.size()) || layout.align() > GRANULE
        {
            return self.try_alloc(layout);
        }
        let end = self.cursor.get().plus(layout.size()).counted().aligned_to(layout.align());
        self.cursor.admits(end).then(|| {
            self.cursor.set(end);
            let memory = self.origin.get().wrapping_add(end.offset()).wrapping_sub(layout.size());
            // SAFETY: the limit admits `end`, so the address is within the current space, and is not null.
            unsafe { NonNull::new_unchecked(memory) }
        })
    }

    #[inline(always)]
    pub(super) fn try_alloc(&self, layout: Layout) -> Option<NonNull<u8>> {
        let position = self.cursor.get().counted();
        let start = match layout.align() {
            _ if checks::ARE_ON => return None,
            align @ ..=GRANULE => position.aligned_to(align),
            align @ ..=MAX_OFFSET => {
                crate::sys::unlikely();
                position.plus(padding(self.top(), align))
            }
            _ => return None,
        };
        // The offset is below 2^31 and the size at most `isize::MAX`, so the sum cannot wrap.
        if start.has_two_laps() || start.offset() + layout.size() >= self.cursor.limit() {
            return None;
        }
        self.cursor.set(start.plus(layout.size()));
        // SAFETY: the address is within the current space, or is that of `BumpSpace::NONE`, and neither is null.
        Some(unsafe { NonNull::new_unchecked(self.origin.get().wrapping_add(start.offset())) })
    }

    /// Resizes a value in place, if it is the last and the new size fits. Before shrinking one, the caller calls
    /// `note_peak` if the old size is to count in the peak.
    ///
    /// # Safety
    /// `memory` is a value of `old` bytes in this arena, whose bytes past `new` are not used again.
    #[inline(always)]
    pub(super) unsafe fn try_resize(
        &self,
        memory: NonNull<u8>,
        old: usize,
        new: usize,
    ) -> Option<()> {
        let position = self.cursor.get();
        let end = position.offset().wrapping_sub(old).wrapping_add(new);
        let fits =
            !checks::ARE_ON && self.ends_at(memory, old, position) && end < self.cursor.limit();
        fits.then(|| self.cursor.set(position.minus(old).plus(new)))
    }

    /// Frees a value at once if it is the last. Any other waits for the rewind.
    ///
    /// # Safety
    /// `memory` is a value of `size` bytes in this arena, and is not used again. The size is not zero.
    #[cfg(any(feature = "allocator-api2", std_allocator))]
    #[inline(always)]
    pub(super) unsafe fn try_free(&self, memory: NonNull<u8>, size: usize) -> Option<()> {
        let position = self.cursor.get();
        if !self.ends_at(memory, size, position) {
            return Some(());
        }
        let is_quick =
            !checks::ARE_ON && position.offset().wrapping_sub(size) < self.cursor.limit();
        is_quick.then(|| {
            self.scopes().note_peak();
            self.cursor.go_back(position, position.minus(size).uncounted());
        })
    }

    /// Whether a value is the last in the current space. The start is tested too, since another thread's value may end
    /// just where this space starts.
    #[inline(always)]
    fn ends_at(&self, memory: NonNull<u8>, size: usize, position: Position) -> bool {
        memory.as_ptr().wrapping_add(size) == self.origin.get().wrapping_add(position.offset())
            && memory.as_ptr() >= self.space.get().extent.start
    }

    #[inline(always)]
    pub(super) fn can_rewind_quickly(&self) -> bool {
        !checks::ARE_ON && self.rewind.load(Relaxed) == rewind::QUICK_TO_START
    }

    /// # Safety
    /// `can_rewind_quickly` has just held, the peak has been noted, and no value is used again.
    #[inline(always)]
    pub(super) unsafe fn empty_quickly(&self) {
        self.cursor.go_back(self.cursor.get(), Position::START);
    }

    /// # Safety
    /// This is the outermost bump, no scope is open, and no value is used again.
    #[inline(always)]
    pub(super) unsafe fn reset(&self) {
        // SAFETY: the caller has given up the values, and with no scope open the offset is all that is live.
        unsafe {
            if self.can_rewind_quickly() {
                self.scopes().earlier_peak.raise_to(self.offset());
                self.empty_quickly();
            } else {
                self.reset_slowly();
            }
        }
    }

    /// Gives the current position, for `rewind_to`. Gives `None` if `rewind_to` could not return there, as when it
    /// would have to tell older destructors from newer ones.
    #[inline(always)]
    pub(super) fn mark(&self) -> Option<Position> {
        let is_possible =
            !checks::ARE_ON && (self.rewind.load(Relaxed) != rewind::SLOW || self.allow_marks());
        is_possible.then(|| self.cursor.get())
    }

    /// # Safety
    /// This is the outermost bump, and no scope is open. `mark` is the last mark that this bump gave. No value from
    /// before the mark has been resized or freed since, and none from after it is used again.
    #[inline(always)]
    pub(super) unsafe fn rewind_to(&self, mark: Position) {
        if self.rewind.load(Relaxed) == rewind::SLOW {
            // SAFETY: the caller has given up the values after the mark.
            return unsafe { self.rewind_slowly_to(mark) };
        }
        let position = self.cursor.get();
        self.scopes().earlier_peak.raise_to(position.offset());
        self.cursor.go_back(position, mark);
    }

    /// # Safety
    /// `finaliser` is fresh memory in this bump. `run` may be called with it once, from the end of this call on.
    #[inline(always)]
    pub(super) unsafe fn add_finaliser(
        &self,
        finaliser: NonNull<Finaliser>,
        run: unsafe fn(NonNull<Finaliser>),
    ) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            finaliser.write(Finaliser { next: self.finalisers.replace(Some(finaliser)), run })
        };
        self.rewind.store(rewind::SLOW, Relaxed);
    }
}

/// Construction, counts, and the position of the cursor.
impl Bump {
    /// Makes a bump that has no space. `settle` must follow before it is used.
    #[inline(always)]
    pub(super) fn new(depth: usize) -> Self {
        Self {
            origin: Cell::new(BumpSpace::NONE.extent.start),
            cursor: Cursor::default(),
            scopes: Cell::new(NonNull::dangling()),
            rewind: AtomicU8::new(rewind::SLOW),
            is_displaced: Cell::new(false),
            is_at_hole_end: Cell::new(false),
            depth: depth.try_into().unwrap_or(u32::MAX),
            wanted_by_job: Cell::new(0),
            space: Cell::new(BumpSpace::NONE),
            other_bytes: Cell::new(0),
            finalisers: Cell::new(None),
            donor: Cell::new(None),
            guards: ArenaGuards::default(),
        }
    }

    /// # Safety
    /// `scopes` stays where it is while this bump is used.
    #[inline]
    pub(super) unsafe fn settle(&self, scopes: &Scopes) {
        self.scopes.set(scopes.into());
    }

    #[inline(always)]
    pub(super) fn scopes(&self) -> &Scopes {
        // SAFETY: the caller of `settle` keeps the scopes in place while this bump is used.
        unsafe { self.scopes.get().as_ref() }
    }

    #[inline(always)]
    pub(super) fn depth(&self) -> usize {
        self.depth as usize
    }

    #[inline(always)]
    fn is_deep(&self) -> bool {
        self.depth() >= LASTING_BUMPS
    }

    #[inline(always)]
    pub(super) fn offset(&self) -> usize {
        self.cursor.get().offset()
    }

    pub(super) fn allocs(&self) -> u64 {
        self.cursor.allocs()
    }

    pub(super) fn frees(&self) -> u64 {
        self.cursor.frees()
    }

    fn live_bytes(&self) -> usize {
        self.other_bytes.get() + self.offset()
    }

    /// The next free address.
    #[inline]
    fn top(&self) -> *mut u8 {
        self.origin.get().wrapping_add(self.offset())
    }

    /// What the values and their padding take of the current space.
    #[inline]
    fn used_bytes(&self) -> usize {
        let space = self.space.get();
        self.top().addr() - space.extent.start.addr() - space.lead_bytes() - self.guards.shift()
    }

    #[inline]
    fn free_bytes(&self) -> usize {
        let space = self.space.get();
        space.extent.bytes - space.lead_bytes() - self.used_bytes()
    }

    #[inline]
    fn spread(&self) -> usize {
        if checks::ARE_ON { self.scopes().arena().spread() } else { 1 }
    }

    /// The key by which the recorder knows this bump's values.
    fn key(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    pub(super) fn disable_fast_paths(&self) {
        self.cursor.set_limit(0);
        self.rewind.store(rewind::SLOW, Relaxed);
    }

    fn has_fast_paths(&self) -> bool {
        !checks::ARE_ON && !self.is_deep() && !self.scopes().is_recorded()
    }

    /// Puts the cursor at `top` in the current space, with this many live bytes. The slow paths end with this call,
    /// which sets the limit for the fast paths.
    #[inline(always)]
    fn move_to(&self, top: *mut u8, live_bytes: usize) {
        let offset = match live_bytes {
            _ if self.is_deep() => 0,
            ..=MAX_OFFSET => live_bytes,
            _ => live_bytes % GRANULE,
        };
        let (scopes, other_bytes) = (self.scopes(), live_bytes - offset);
        scopes.used_bumps.raise_to(self.depth() + 1);
        self.origin.set(top.wrapping_sub(offset));
        self.cursor.set(self.cursor.get().with_offset(offset));
        if other_bytes != self.other_bytes.get() {
            scopes.other_bytes.add(other_bytes.wrapping_sub(self.other_bytes.replace(other_bytes)));
            self.rewind.store(rewind::SLOW, Relaxed);
        }
        if self.has_fast_paths() {
            invariant!(
                self.origin.get().addr().is_multiple_of(GRANULE),
                "aligning the offset aligns the address"
            );
            // A space from the fallback gets no fast path, since the slow path must count each value there as an
            // overflow.
            let limit = (offset + self.free_bytes()).min(MAX_OFFSET) + 1;
            self.cursor.set_limit(if self.space.get().is_overflow { 0 } else { limit });
        }
        scopes.arena().account.dirty.mark();
    }

    #[inline]
    fn move_by(&self, bytes: isize) {
        self.move_to(
            self.top().wrapping_offset(bytes),
            self.live_bytes().wrapping_add_signed(bytes),
        );
    }

    #[inline(always)]
    pub(super) fn count_value(&self) {
        self.cursor.count_slowly();
        if self.cursor.has_laps() {
            self.rewind.store(rewind::SLOW, Relaxed);
        }
        if self.is_deep() {
            self.scopes().deep_allocs.increment();
        }
        self.scopes().arena().account.dirty.mark();
    }

    fn count_deep_frees(&self, values: u64) {
        if self.is_deep() {
            self.scopes().deep_frees.add(values);
        }
    }
}

/// Values, on the slow paths.
impl Bump {
    /// Allocates where the fast paths have declined. The memory is valid until this bump is rewound past it.
    #[inline(always)]
    pub(super) fn alloc_slowly(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.try_alloc_deep(layout).map_or_else(|| self.alloc_anywhere(layout), Ok)
    }

    /// Allocates in a deep scope's current space, in place of a fast path. The offset of a deep bump stays 0, and its
    /// origin moves instead.
    #[inline(always)]
    fn try_alloc_deep(&self, layout: Layout) -> Option<NonNull<u8>> {
        let (scopes, top) = (self.scopes(), self.origin.get());
        let padding = padding(top, layout.align());
        let needed = padding.saturating_add(layout.size());
        let is_plain = self.is_deep()
            && !checks::ARE_ON
            && !scopes.is_recorded()
            && !self.space.get().is_overflow;
        (is_plain && needed <= self.space.get().extent.end(1).addr() - top.addr()).then(|| {
            self.origin.set(top.wrapping_add(needed));
            self.other_bytes.update(|bytes| bytes + needed);
            scopes.other_bytes.add(needed);
            self.count_value();
            // SAFETY: the address is within the current space, or is that of `BumpSpace::NONE`, and neither is null.
            unsafe { NonNull::new_unchecked(top.wrapping_add(padding)) }
        })
    }

    #[inline(never)]
    fn alloc_anywhere(&self, layout: Layout) -> Result<NonNull<u8>> {
        let scopes = self.scopes();
        let placed = scopes.count_down().and_then(|()| self.place(layout, false));
        let memory = placed.map_err(|refusal| scopes.refuse(refusal))?;
        self.count_value();
        Ok(memory)
    }

    /// Finds memory for `layout`, in a new space if need be. The caller counts the value or the refusal.
    #[inline]
    fn place(&self, layout: Layout, will_grow: bool) -> Result<NonNull<u8>> {
        if layout.size() == 0 {
            self.move_by(0);
            return Ok(dangling(layout));
        }
        loop {
            self.guard_last_value(layout.align());
            let padding = padding(self.top(), layout.align());
            let needed = padding.saturating_add(layout.size());
            if needed <= self.free_bytes() {
                // SAFETY: the value is within the current space.
                let memory = unsafe { NonNull::new_unchecked(self.top().add(padding)) };
                self.move_by(needed.cast_signed());
                self.scopes().overflows.add(self.space.get().is_overflow.into());
                // SAFETY: these bytes were free space until now.
                unsafe { self.note_allocated(memory, 0, layout.size()) };
                return Ok(memory);
            }
            self.make_room(layout, needed, will_grow)?;
        }
    }

    /// Notifies the checks and the recorder that `value` has grown.
    ///
    /// # Safety
    /// The bytes of `value` from `old` to `new` were free space until now, and the value ends at the cursor.
    #[inline(always)]
    unsafe fn note_allocated(&self, value: NonNull<u8>, old: usize, new: usize) {
        let scopes = self.scopes();
        // SAFETY: free space is poisoned.
        unsafe {
            self.guards.after_alloc(value, (value.add(old), new - old), &scopes.arena().account)
        };
        scopes.record_value(self.key(), new - old);
    }

    #[inline(always)]
    fn guard_last_value(&self, next_align: usize) {
        if checks::ARE_ON {
            let (room, account) = (self.guard_room(), &self.scopes().arena().account);
            // SAFETY: the current space has that much room for guards, which is poisoned from the cursor on.
            let shift = unsafe { self.guards.before_alloc(self.top(), room, next_align, account) };
            self.origin.set(self.origin.get().wrapping_add(shift));
        }
    }

    /// The room for the debug checks' guards: the addresses that the current space covers beyond its counted bytes.
    fn guard_room(&self) -> usize {
        self.space.get().extent.bytes * (self.spread() - 1)
    }

    /// Makes a value larger: to `wanted` if possible, and at least to `least` bytes. Gives its memory and its size. If
    /// the memory is new, the caller copies the value there. This function counts a refusal, but never a new value.
    ///
    /// # Safety
    /// `memory` is a value of `old` bytes in this arena, and `least` lies between `old` and the size of `wanted`.
    pub(super) unsafe fn grow(
        &self,
        (memory, old): (NonNull<u8>, usize),
        least: usize,
        wanted: Layout,
    ) -> Result<(NonNull<u8>, usize)> {
        let in_place = || {
            let is_aligned = memory.addr().get().is_multiple_of(wanted.align());
            let is_last = || old > 0 && self.ends_at(memory, old, self.cursor.get());
            if !(is_aligned && is_last()) {
                return None;
            }
            if least - old > self.free_bytes() {
                self.extend(least - old, wanted.size() - old);
            }
            // `extend` may have recalled this bump's own free bytes, so they are read again.
            let new = wanted.size().min(old + self.free_bytes());
            (new >= least && is_last()).then(|| {
                self.move_by((new - old).cast_signed());
                // SAFETY: the bytes past the old size were free space.
                unsafe { self.note_allocated(memory, old, new) };
                (memory, new)
            })
        };
        let moved = |size: usize| {
            // SAFETY: the size is at most that of `wanted`, which has the same alignment.
            let layout = unsafe { Layout::from_size_align_unchecked(size, wanted.align()) };
            self.place(layout, true).map(|memory| (memory, size))
        };
        if let Some(grown) = in_place() {
            return Ok(grown);
        }
        // A move that is refused has first recalled all unused space. Some of that may follow the value, so growing in
        // place is worth another try.
        let grown = moved(wanted.size()).or_else(|refusal| match in_place() {
            Some(grown) => Ok(grown),
            None if least < wanted.size() => moved(least),
            None => Err(refusal),
        });
        grown.map_err(|refusal| self.scopes().refuse(refusal))
    }

    /// Gives back the bytes of a value from `new` on, if it is the last value. Returns whether any were given back.
    ///
    /// # Safety
    /// `memory` is a value of `old` bytes in this arena, whose bytes past `new` are not used again.
    pub(super) unsafe fn shrink(&self, memory: NonNull<u8>, old: usize, new: usize) -> bool {
        if new >= old || !self.ends_at(memory, old, self.cursor.get()) {
            return false;
        }
        self.move_by(-(old - new).cast_signed());
        // SAFETY: the caller has given up these bytes.
        unsafe { poison::poison(memory.add(new), old - new) };
        if new == 0 {
            self.guards.forget_last_value();
        }
        self.scopes().record_live_bytes();
        true
    }

    /// # Safety
    /// As for `try_free`.
    #[cfg(any(feature = "allocator-api2", std_allocator))]
    pub(super) unsafe fn free_slowly(&self, memory: NonNull<u8>, size: usize) {
        self.scopes().note_peak();
        // SAFETY: the caller vouches that `memory` is a value of this size, none of whose bytes is used again.
        if unsafe { self.shrink(memory, size, 0) } {
            self.cursor.go_back(self.cursor.get(), self.cursor.get().uncounted());
            self.count_deep_frees(1);
        }
    }
}

/// Taking spaces, and giving them back.
impl Bump {
    /// Whether this bump takes whole holes. The outermost bump of an `Arena` does, while no scope competes for the
    /// blocks.
    #[inline(always)]
    fn is_alone(&self) -> bool {
        let scopes = self.scopes();
        self.depth == 0 && !scopes.is_crowded.get() && scopes.is_of_local_arena()
    }

    /// The request to make when this bump needs `least` more bytes.
    #[inline(always)]
    fn request(&self, least: usize, place: Placement) -> Request {
        let (least, scopes) = (round_up(least), self.scopes());
        if self.is_alone() {
            return Request {
                least,
                enough: least.max(scopes.smallest_hole.get()),
                most: usize::MAX,
                place,
            };
        }
        let most = if !self.is_deep() {
            let smallest = if scopes.job().is_some() { 2 * SMALLEST_PIECE } else { SMALLEST_PIECE };
            self.live_bytes().max(smallest).min(scopes.arena().piece_bytes()).max(least)
        } else {
            // Nothing can recall what a deep scope leaves unused, so it asks for little. It may ask for more if the
            // next scope within it is likely to take the rest over.
            let is_passed_on = self.donor.get().is_some() && place != Placement::High;
            let smallest = if is_passed_on { SMALLEST_PIECE } else { 0 };
            least.saturating_add(self.live_bytes() / 8).max(smallest)
        };
        Request { least, enough: round_up(most), most: round_up(most), place }
    }

    /// Gets `needed` free bytes at the cursor, or else enters a space that holds `layout`.
    #[inline(never)]
    fn make_room(&self, layout: Layout, needed: usize, will_grow: bool) -> Result<()> {
        let scopes = self.scopes();
        if self.depth > 0 {
            scopes.is_crowded.set(true);
        }
        if needed > 4 * SMALLEST_PIECE {
            scopes.has_large_value.set(true);
        }
        if !self.is_at_hole_end.get() && self.extend(needed, needed) {
            return Ok(());
        }
        self.give_up_unused(0);
        let outlasts_others = match self.depth() {
            0 => scopes.is_crowded.get() && scopes.is_of_local_arena(),
            depth => scopes.has_scope_within(depth),
        };
        let place = if outlasts_others && !will_grow { Placement::High } else { Placement::Low };
        let padding = layout.align().saturating_sub(GRANULE);
        let least = (layout.size() + padding).saturating_add(self.next_link_bytes());
        let mut request = self.request(least, place);
        if let Some(room) = scopes.job().and_then(|job| job.charge.room()).filter(|_| will_grow) {
            // The job pays for each copy that a list leaves behind, so ask for a hole in which the list need not move
            // again.
            request.enough = request.enough.max(room);
        }
        let space = scopes.acquire(request, layout.size())?;
        if place == Placement::High {
            self.is_displaced.set(true);
        }
        // SAFETY: the space has just been acquired.
        unsafe { self.enter(space) };
        self.is_at_hole_end.set(scopes.job().is_none() && space.extent.bytes < request.most);
        Ok(())
    }

    fn next_link_bytes(&self) -> usize {
        if self.space.get().extent.bytes > 0 { LINK_BYTES } else { 0 }
    }

    /// Lengthens the current space, if a hole follows it, to have at least `least` free bytes.
    fn extend(&self, least: usize, wanted: usize) -> bool {
        let (space, free) = (self.space.get(), self.free_bytes());
        if space.extent.bytes == 0 || space.is_overflow {
            return false;
        }
        let mut request =
            self.request(least - free, Placement::At(space.extent.end(self.spread())));
        request.most = request.most.max(round_up(wanted - free));
        // SAFETY: the extent has just been taken.
        self.scopes()
            .take(request)
            .map(|extent| unsafe { self.enter(BumpSpace::in_block(extent)) })
            .is_some()
    }

    /// Makes `new` the current space. If `new` starts where the current space ends, the two are joined.
    ///
    /// # Safety
    /// `new` is not empty, and this bump's `Scopes` took it from the arena for this bump alone. `new.skipped` is 0, or
    /// the number of bytes that the current space has used of its last granule.
    #[inline]
    unsafe fn enter(&self, mut new: BumpSpace) {
        self.rewind.store(rewind::SLOW, Relaxed);
        self.is_at_hole_end.set(false);
        let mut old = self.space.get();
        if old.extent.end(self.spread()) == new.extent.start && !old.is_overflow && !new.is_overflow
        {
            old.extent.bytes += new.extent.bytes;
            self.space.set(old);
            return self.move_by(0);
        }
        self.guard_last_value(1);
        // The rest of the old space counts as padding, so that a rewind can tell from the live bytes where a mark is.
        let live_bytes = self.live_bytes() + if new.skipped == 0 { self.free_bytes() } else { 0 };
        new.has_link = old.extent.bytes > 0;
        if new.has_link {
            // SAFETY: the space has at least a granule, which is ours.
            unsafe {
                poison::write_note(NonNull::new_unchecked(new.extent.start).cast(), old.as_link())
            };
        }
        self.space.set(new);
        self.guards.begin_space(0);
        self.move_to(new.extent.start.wrapping_add(new.lead_bytes()), live_bytes);
    }

    /// Leaves the current space and returns it. The cursor goes to the end of the space before, with `live_bytes`.
    ///
    /// # Safety
    /// No value in the current space is used again, and no guard in it is checked again.
    #[inline(always)]
    unsafe fn leave(&self, live_bytes: usize) -> BumpSpace {
        self.rewind.store(rewind::SLOW, Relaxed);
        let (left, spread) = (self.space.get(), self.spread());
        let used = Extent {
            start: left.extent.start,
            bytes: self.top().addr() - left.extent.start.addr(),
        };
        let mut before = BumpSpace::NONE;
        // SAFETY: `enter` wrote the link, and all before the cursor is given up.
        unsafe {
            if left.has_link {
                before = BumpSpace::from_link(poison::read_note(
                    NonNull::new_unchecked(left.extent.start).cast(),
                ));
            }
            used.poison(1);
        }
        self.space.set(before);
        self.guards.begin_space(self.guard_room());
        let unused = usize::from(left.skipped).wrapping_neg() % GRANULE;
        self.move_to(before.extent.end(spread).wrapping_sub(unused), live_bytes);
        left
    }

    /// Cuts the free end off the current space, and returns that part. The bump keeps `margin` free bytes, or half of
    /// its free bytes if that is less.
    #[inline(always)]
    fn cut_unused(&self, margin: usize) -> Option<BumpSpace> {
        let (mut space, spread) = (self.space.get(), self.spread());
        let margin = margin.min(self.free_bytes() / 2) & !(GRANULE - 1);
        if self.used_bytes() + margin == 0 {
            // SAFETY: the current space has no value, and so no guard.
            return (space.extent.bytes > 0).then(|| unsafe { self.leave(self.live_bytes()) });
        }
        let needed = (space.lead_bytes() + self.used_bytes()).max(self.guards.least_bytes(spread));
        let kept = round_up(needed) + margin;
        if kept >= space.extent.bytes || space.is_overflow {
            return None;
        }
        let unused;
        (space.extent, unused) = space.extent.split_at(kept, spread);
        self.space.set(space);
        self.is_at_hole_end.set(false);
        self.rewind.store(rewind::SLOW, Relaxed);
        self.move_by(0);
        Some(BumpSpace::in_block(unused))
    }

    /// Gives the arena the free part of the current space, except for `margin` bytes or half of it, whichever is less.
    #[inline]
    pub(super) fn give_up_unused(&self, margin: usize) {
        if self.space.get().extent.bytes > 0
            && let Some(unused) = self.cut_unused(margin)
        {
            // SAFETY: `cut_unused` has just cut the space from this bump's own, and free space is always poisoned.
            unsafe { self.scopes().give_back(unused) };
        }
    }

    /// Lets a new deep scope take over the unused space of a deep `parent`. So a recursion need not search for a hole
    /// at each level.
    ///
    /// # Safety
    /// `parent` has the same scopes, and stays where it is until this bump has been emptied.
    pub(super) unsafe fn inherit_space(&self, parent: &Self) {
        if parent.is_deep() {
            self.donor.set(Some(parent.into()));
            // SAFETY: `cut_unused` has just taken the space from the parent, so it is not empty and is ours alone.
            parent.cut_unused(0).into_iter().for_each(|space| unsafe { self.enter(space) });
        }
    }

    /// Hands this bump's space to a job, after trying to get a space of `wanted` bytes. The bump must have no value,
    /// and must not be used until `end_lending`.
    #[inline]
    pub(super) fn lend_space(&self, wanted: usize) -> Extent {
        let scopes = self.scopes();
        // Within another job nothing is lent, since that outer job would have to pay for the space.
        if scopes.job().is_some() || self.space.get().is_overflow {
            return BumpSpace::NONE.extent;
        }
        if self.space.get().extent.bytes < wanted {
            self.give_up_unused(0);
            let (arena, request) = (scopes.arena(), Request::exactly(round_up(wanted)));
            let make = || arena.make_space(request, wanted, |margin| scopes.recall(margin)).ok()?;
            if let Some(extent) = arena.take(request).or_else(make) {
                // SAFETY: the extent has just been taken.
                unsafe { self.enter(BumpSpace::in_block(extent)) };
            }
        }
        self.space.replace(BumpSpace::NONE).extent
    }

    /// Takes the space back from a job that has ended. `left` is the job's stash, which this bump keeps only if it is
    /// exactly what was lent. The next job is expected to want `wanted` bytes.
    ///
    /// # Safety
    /// `lent` is what `lend_space` gave. `left` is empty or from the arena, and nothing else uses it.
    #[inline]
    pub(super) unsafe fn end_lending(&self, lent: Extent, left: Extent, wanted: usize) {
        let is_whole = (left.start, left.bytes) == (lent.start, lent.bytes);
        if is_whole && lent.bytes > 0 {
            self.space.set(BumpSpace::in_block(lent));
        } else if !is_whole {
            self.move_to(self.space.get().extent.start, 0);
            if left.bytes > 0 {
                // SAFETY: the caller gives up the extent.
                unsafe { self.scopes().arena().give_back(left) };
            }
        }
        if self.scopes().job().is_none() {
            self.wanted_by_job.set(wanted.try_into().unwrap_or(u32::MAX));
        }
        if !is_whole || wanted > lent.bytes {
            self.rewind.store(rewind::SLOW, Relaxed);
        }
    }

    /// Makes sure that `bytes` more fit at the cursor, or in a hole.
    pub(super) fn reserve(&self, bytes: usize) -> Result<()> {
        let scopes = self.scopes();
        if bytes <= self.free_bytes() || self.extend(bytes, bytes) {
            return Ok(());
        }
        self.give_up_unused(0);
        let reserved = scopes.reserve(bytes.saturating_add(self.next_link_bytes()));
        if self.depth == 0 {
            // The outermost bump must take the reserved hole whole, since the hole has space for only one link.
            scopes.is_crowded.set(false);
        }
        reserved.map_err(|refusal| scopes.refuse(refusal))
    }
}

/// Rewinds, on the slow paths.
impl Bump {
    #[inline(never)]
    fn allow_marks(&self) -> bool {
        let is_possible = self.has_fast_paths()
            && self.other_bytes.get() == 0
            && !self.cursor.has_laps()
            && self.finalisers.get().is_none();
        if is_possible {
            let space = self.space.get();
            let is_at_start = !space.has_link && !space.is_overflow && !self.is_displaced.get();
            let state = if is_at_start { rewind::QUICK_TO_START } else { rewind::QUICK_TO_MARK };
            self.rewind.store(state, Relaxed);
            self.scopes().arena().account.dirty.mark();
        }
        is_possible
    }

    /// # Safety
    /// As for `reset`.
    #[inline(never)]
    unsafe fn reset_slowly(&self) {
        // SAFETY: the caller has given up the values.
        unsafe { self.empty_and(|| ()) }
    }

    /// Frees every value, and then calls `then`, even if a destructor panics.
    ///
    /// # Safety
    /// No value is used again.
    #[inline]
    pub(super) unsafe fn empty_and(&self, mut then: impl FnMut()) {
        // SAFETY: the caller has given up the values.
        unsafe {
            self.finalise_and(|| {
                self.free_down_to(Position::START);
                then();
            })
        }
    }

    /// # Safety
    /// As for `rewind_to`.
    #[inline(never)]
    unsafe fn rewind_slowly_to(&self, mark: Position) {
        // SAFETY: there was no finaliser at the mark, and the offset was all of the live bytes.
        unsafe { self.finalise_and(|| self.free_down_to(mark)) }
    }

    /// Runs every destructor and then `free`, even if one panics.
    ///
    /// # Safety
    /// No value with a finaliser is used again.
    #[inline]
    unsafe fn finalise_and(&self, mut free: impl FnMut()) {
        let finalise = || {
            while let Some(finaliser) = self.finalisers.get() {
                // SAFETY: a listed finaliser is valid until the bump is rewound. It leaves the list before it runs, so
                // it runs once.
                unsafe {
                    let Finaliser { next, run } = finaliser.read();
                    self.finalisers.set(next);
                    run(finaliser);
                }
            }
        };
        let _rest = Guard::new((), |()| {
            finalise();
            free();
        });
        finalise();
    }

    /// Frees the values after `mark`, and gives back the spaces that they took. With checks or a recorder there are no
    /// marks, so `mark` is always the start.
    ///
    /// # Safety
    /// No value from after `mark` is used again.
    #[inline(never)]
    unsafe fn free_down_to(&self, mark: Position) {
        let live_bytes = mark.offset();
        let (scopes, freed) = (self.scopes(), self.live_bytes() - live_bytes);
        scopes.note_peak();
        scopes.record_end(self.key());
        self.guard_last_value(1);
        // SAFETY: every guard is still where it was put.
        unsafe { self.guards.check_all(&scopes.arena().account) };
        self.count_deep_frees(self.cursor.free_values_after(mark));

        let mut has_left_a_space = false;
        while self.space.get().has_link
            && (live_bytes == 0 || self.live_bytes() - live_bytes > self.used_bytes())
        {
            // SAFETY: all values in the current space came after the mark.
            unsafe {
                scopes.give_back(self.leave(self.live_bytes().saturating_sub(self.used_bytes())))
            };
            has_left_a_space = true;
        }
        let (space, top) = (self.space.get(), self.top());
        let start = match live_bytes {
            0 => space.extent.start,
            _ => top.wrapping_sub(self.live_bytes() - live_bytes),
        };
        // SAFETY: these bytes of the current space held only values that are given up.
        unsafe { Extent { start, bytes: top.addr() - start.addr() }.poison(1) };
        self.guards.begin_space(0);
        self.move_to(start, live_bytes);
        scopes.record_live_bytes();

        if self.is_deep() {
            return self.return_last_space();
        }
        if scopes.job().is_some() && self.depth == 0 {
            return self.give_up_unused(0);
        }
        let wanted_by_job = self.wanted_by_job.take() as usize;
        let needs_another =
            has_left_a_space || space.is_overflow || wanted_by_job > self.free_bytes();
        self.prepare_for_next_use(freed.max(wanted_by_job), needs_another);
        self.allow_marks();
    }

    /// Gives the last space of a deep scope that has ended back to its donor, or else to the arena.
    fn return_last_space(&self) {
        let Some(space) = self.cut_unused(0) else { return };
        // SAFETY: the donor outlasts this scope, and the space is unused.
        unsafe {
            match self.donor.get().map(|donor| donor.as_ref()) {
                Some(donor) if donor.can_take_back(space) => donor.enter(space),
                _ => self.scopes().give_back(space),
            }
        }
    }

    fn can_take_back(&self, space: BumpSpace) -> bool {
        let own = self.space.get();
        !own.is_overflow
            && !space.is_overflow
            && own.extent.end(self.spread()) == space.extent.start
            && space.extent.bytes <= 4 * SMALLEST_PIECE
    }

    /// After a rewind of `freed` bytes, finds one space that would hold them, so that the next rewind can be quick.
    fn prepare_for_next_use(&self, freed: usize, needs_another: bool) {
        let (scopes, arena) = (self.scopes(), self.scopes().arena());
        let is_reset = self.depth == 0 && self.live_bytes() == 0;
        let is_whole_arena = self.depth == 0 && !arena.is_shared();
        let was_displaced = (is_reset || self.depth > 0) && self.is_displaced.take();
        let piece = arena.piece_bytes();
        let wanted = round_up(freed + freed / 4).clamp(SMALLEST_PIECE, piece);
        let is_large = freed > if is_whole_arena { piece.min(SMALL_FRAME_BYTES) } else { piece };
        let has_too_much = !is_whole_arena && self.free_bytes() > piece.min(4 * wanted);
        if !(needs_another || was_displaced || is_large || has_too_much) {
            return;
        }
        // The spaces of idle scopes would otherwise stay above the hole that this bump leaves, and split the free
        // space.
        if is_large || was_displaced {
            scopes.recall_from_idle();
            if is_reset {
                scopes.is_crowded.set(false);
            }
        }
        self.give_up_unused(0);
        if self.space.get().is_overflow {
            return;
        }
        // Entering a new space at a mark must not change the live bytes, so the space skips to the same place in a
        // granule.
        let skipped = self.live_bytes() % GRANULE;
        let link = self.next_link_bytes() + round_up(skipped);
        if is_reset {
            // Blocks about double in size, so the next frame can do without those under a quarter of what this frame
            // left unused. Each would cost a slow path. A frame with a large value still uses the small blocks, since
            // that value may fit only the block that was made for it.
            let unused = if scopes.has_large_value.take() {
                0
            } else {
                arena.account.reserved().saturating_sub(freed)
            };
            scopes.smallest_hole.set((unused / 4).clamp(SMALLEST_PIECE, freed.max(SMALLEST_PIECE)));
        }
        let extent = if is_whole_arena {
            let take = |least| scopes.take(self.request(least, Placement::Low));
            take(freed + link + 1).or_else(|| take(link + 1))
        } else if is_large {
            // Keeping a piece would only split the block that the next use of this size needs.
            None
        } else {
            let request = Request::exactly(wanted + link);
            let may_grow = needs_another && scopes.job().is_none();
            scopes
                .take(request)
                .or_else(|| may_grow.then(|| arena.grow_for_speed(request.least))?)
                .or_else(|| scopes.take(Request { least: link + GRANULE, ..request }))
        };
        if let Some(extent) = extent {
            // SAFETY: the extent has just been taken, and the current space ends in the cursor's granule.
            unsafe {
                self.enter(BumpSpace { skipped: skipped as u8, ..BumpSpace::in_block(extent) })
            };
        }
    }
}

#[inline(always)]
fn padding(address: *mut u8, align: usize) -> usize {
    address.addr().wrapping_neg() & (align - 1)
}
