//! Bump allocation of bytes, for an arena or one of its scopes.
//!
//! ```text
//! | link | values . . . | free . . . . . . . |      the current space
//!                       ^ origin + offset    ^ end
//! ```
//!
//! The offset goes on from space to space, so it is both the cursor and the live bytes that a budget reads. Each
//! space but the first starts with a link to the one before, by which a rewind gives them back.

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

/// An arena whose frame took less than this keeps its space, and lets its scopes keep theirs.
const SMALL_FRAME_BYTES: usize = 4096;

/// How much a rewind has to do. Anything but a move of the cursor brings it back to `SLOW`.
mod rewind {
    pub(super) const SLOW: u8 = 0;
    /// Going back to a mark that was set since is only a move of the cursor.
    pub(super) const QUICK_TO_MARK: u8 = 1;
    /// So is going back to the start.
    pub(super) const QUICK_TO_START: u8 = 2;
}

/// Precedes a value whose destructor has yet to run.
pub(super) struct Finaliser {
    next: Option<NonNull<Finaliser>>,
    run: unsafe fn(NonNull<Finaliser>),
}

/// `spawnpool/fast_paths.hpp` has its origin and the start of its cursor.
#[repr(C)]
pub(in crate::arena) struct Bump {
    /// On the fast paths it is a multiple of `GRANULE`, so aligning the offset aligns the address.
    origin: Cell<*mut u8>,
    cursor: Cursor,
    scopes: Cell<NonNull<Scopes>>,
    /// One of `rewind`. Any thread may set it to `SLOW`.
    rewind: AtomicU8,
    /// It has taken space from the top of a hole. Once empty it moves down again, or its next values would split the hole.
    is_displaced: Cell<bool>,
    /// Its space took all the rest of a hole, so trying to lengthen it is not worth a search.
    is_at_hole_end: Cell<bool>,
    /// Its index in its scopes, or a higher number if it is deep.
    depth: u32,
    /// What the last job that it lent its space to wanted, which its next slow rewind provides for.
    wanted_by_job: Cell<u32>,
    space: Cell<BumpSpace>,
    /// Its live bytes that are not in the offset: all of them if it is deep, and else those past `MAX_OFFSET`.
    other_bytes: Cell<usize>,
    /// Newest first.
    finalisers: Cell<Option<NonNull<Finaliser>>>,
    /// For a deep scope within another: that one, whose unused space it has taken over.
    donor: Cell<Option<NonNull<Bump>>>,
    guards: ArenaGuards,
}

/// The fast paths. Each declines, and changes nothing, if there is more to do.
impl Bump {
    /// For a layout whose size is a constant multiple of its alignment, so that one addition does for both.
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
            // SAFETY: the address is within the current space.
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
        // SAFETY: the address is within the current space, or is that of `BumpSpace::NONE`.
        Some(unsafe { NonNull::new_unchecked(self.origin.get().wrapping_add(start.offset())) })
    }

    /// Changes the size of the last value where it is. A smaller one needs `note_peak` first, if its bytes are to
    /// have been part of the peak.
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

    /// Whether a value is the last in the current space. Another thread's may end where this space starts.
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
    /// It is the outermost bump, no scope is open, and no value is used again.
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

    /// `None` if going back would take more than `rewind_to` does, such as telling older destructors from newer.
    #[inline(always)]
    pub(super) fn mark(&self) -> Option<Position> {
        let is_possible =
            !checks::ARE_ON && (self.rewind.load(Relaxed) != rewind::SLOW || self.allow_marks());
        is_possible.then(|| self.cursor.get())
    }

    /// # Safety
    /// It is the outermost bump, and no scope is open. It gave `mark`, and has given no other since. No value from
    /// before that has been resized or freed, and none from after it is used again.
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

/// Its numbers.
impl Bump {
    /// One with no space. `settle` must follow before it is used.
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
        // SAFETY: the caller of `settle` keeps them alive.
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

    /// What the recorder knows its values by.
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

    /// Puts the cursor at `top` in the current space, with this many live bytes. Every slow path ends with it.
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
            // Each value in the fallback is counted as an overflow, on the slow path.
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
    /// The memory is valid until this bump goes back past it.
    #[inline(always)]
    pub(super) fn alloc_slowly(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.try_alloc_deep(layout).map_or_else(|| self.alloc_anywhere(layout), Ok)
    }

    /// What a deep scope has in place of a fast path. Its offset stays 0, and its origin moves.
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
            // SAFETY: the address is within the current space, or is that of `BumpSpace::NONE`.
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

    /// Finds memory, and counts neither a value nor a refusal.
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
    /// Its bytes from `old` to `new` were free space until now, and it ends at the cursor.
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

    /// The addresses that the current space covers beyond its bytes.
    fn guard_room(&self) -> usize {
        self.space.get().extent.bytes * (self.spread() - 1)
    }

    /// Makes a value larger: to `wanted` if possible, and at least to `least` bytes. Gives its memory and its size.
    /// If that is other memory, the caller copies the value. A refusal is counted, but no value.
    ///
    /// # Safety
    /// `memory` is a value of `old` bytes in this arena, and `least` lies between that and the size of `wanted`.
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
            // Taking space may have recalled this bump's own.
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
        // The first refusal has recalled all unused space, of which some may follow the value.
        let grown = moved(wanted.size()).or_else(|refusal| match in_place() {
            Some(grown) => Ok(grown),
            None if least < wanted.size() => moved(least),
            None => Err(refusal),
        });
        grown.map_err(|refusal| self.scopes().refuse(refusal))
    }

    /// Gives back the bytes of a value from `new` on, if it is the last. Returns whether it was.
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
        // SAFETY: none of its bytes is used again.
        if unsafe { self.shrink(memory, size, 0) } {
            self.cursor.go_back(self.cursor.get(), self.cursor.get().uncounted());
            self.count_deep_frees(1);
        }
    }
}

/// Spaces.
impl Bump {
    /// Whether it takes whole holes, as an arena does that has its blocks to itself.
    #[inline(always)]
    fn is_alone(&self) -> bool {
        let scopes = self.scopes();
        self.depth == 0 && !scopes.is_crowded.get() && scopes.is_of_local_arena()
    }

    /// What to ask for when it needs `least` more bytes.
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
            // Nothing can recall what a deep scope leaves unused, but the next one within it takes that over.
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
            // The job pays for each copy that a list leaves behind, so the list is to move only once.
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

    /// Goes on in `new`, which joins the current space if it follows that.
    ///
    /// # Safety
    /// It is not empty, and its scopes have it from the arena for this bump alone. If it skips bytes, they are as many as
    /// the current space has used of its last granule.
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

    /// Goes back to the end of the space before the current one, with `live_bytes`, and gives the space that it left.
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

    /// Cuts the current space short, to `margin` free bytes or half of them, and gives the part that it lost.
    #[inline(always)]
    fn cut_unused(&self, margin: usize) -> Option<BumpSpace> {
        let (mut space, spread) = (self.space.get(), self.spread());
        let margin = margin.min(self.free_bytes() / 2) & !(GRANULE - 1);
        if self.used_bytes() + margin == 0 {
            // SAFETY: it has no value, and so no guard.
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

    /// Gives the arena the free part of the current space, but for `margin` bytes or half of it.
    #[inline]
    pub(super) fn give_up_unused(&self, margin: usize) {
        if self.space.get().extent.bytes > 0
            && let Some(unused) = self.cut_unused(margin)
        {
            // SAFETY: this bump had it, and it has been poisoned since its last value.
            unsafe { self.scopes().give_back(unused) };
        }
    }

    /// For a new deep scope. In a recursion, each takes over what the one before has left, and searches no hole.
    ///
    /// # Safety
    /// `parent` has the same scopes, and stays where it is until this bump has been emptied.
    pub(super) unsafe fn inherit_space(&self, parent: &Self) {
        if parent.is_deep() {
            self.donor.set(Some(parent.into()));
            // SAFETY: the parent has given it up.
            parent.cut_unused(0).into_iter().for_each(|space| unsafe { self.enter(space) });
        }
    }

    /// Hands its space to a job, after getting one of `wanted` bytes if it can. It has no value, and is not used until
    /// `end_lending`.
    #[inline]
    pub(super) fn lend_space(&self, wanted: usize) -> Extent {
        let scopes = self.scopes();
        // A job that this scope is in would have to pay for the space.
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

    /// Takes back what the job has left in one piece. The next job is expected to want `wanted` bytes.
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
            // It is to take that hole whole, with one link.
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
                // SAFETY: it is live until the bump goes back, and leaves the list before it runs.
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

    /// Goes back to a mark. With checks or a recorder, that is the start.
    ///
    /// # Safety
    /// No value from after that is used again.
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

    /// For a deep scope that has ended.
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

    /// After a rewind of `freed` bytes, finds one space that would hold them, so that the next can be quick.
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
        // What idle scopes keep would otherwise stay above the hole that this leaves, and split the free space.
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
        // Going on from a mark must not change the live bytes.
        let skipped = self.live_bytes() % GRANULE;
        let link = self.next_link_bytes() + round_up(skipped);
        if is_reset {
            // Each block is at least twice the one before, so those under a quarter of what the frame left unused are
            // not needed, and each costs a slow path. A frame with a large value keeps to them, since that value may
            // fit only the block that was made for it.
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
            // A piece would only split the block that the next such use needs.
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
