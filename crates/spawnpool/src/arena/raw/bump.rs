//! Bump allocation of bytes in one scope. The arena itself is the scope at depth 0.
//!
//! ```text
//! | values . . . | free . . . . . . . | inner scopes   |      the scope's current space
//! ^ start        ^ origin + offset    ^ top            ^ end
//! ```
//!
//! The offset goes on from space to space, so it is both the cursor and the live bytes that a budget
//! reads. `free_space.rs` finds the next space.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::blocks::{ArenaBlocks, BLOCK_ALIGN};
use super::state::RawArena;
use crate::arena::counts::FAST_DEPTHS;
use crate::arena::cursor::{Cursor, MAX_OFFSET, Position};
use crate::checks::arena::ArenaGuards;
use crate::checks::{self, poison};
use crate::error::{Cause, Error, Result};
use crate::raw::dangling;
use crate::stats::{OwnerKind, Stats};
use crate::sys::invariant;

pub(super) const NOWHERE: *mut u8 = core::ptr::without_provenance_mut(BLOCK_ALIGN);

pub(in crate::arena) struct Bump {
    cursor: NonNull<Cursor>,
    /// On the fast path it is a multiple of `BLOCK_ALIGN`, so aligning the offset aligns the address.
    origin: Cell<*mut u8>,
    /// The highest that the cursor's limit may be. It is 0 for a scope with no cursor of its own, and for
    /// one whose every value the recorder must see.
    max_limit: usize,
    pub(super) start: Cell<*mut u8>,
    pub(super) top: Cell<*mut u8>,
    pub(super) end: Cell<*mut u8>,
    arena: NonNull<RawArena>,
    /// Which cursor it has. A byte would make a scope a sixth slower on Zen 3.
    pub(super) depth: usize,
    /// Since the last reset, only the fast path has allocated.
    pub(super) needs_only_rewind: Cell<bool>,
    /// Its share of the counts' other bytes.
    other_bytes: Cell<usize>,
    /// Its live values, other than those that its cursor has not settled.
    values: Cell<u64>,
    /// The scopes that may be using the bytes from the top to the end.
    pub(super) open_scopes: Cell<usize>,
    /// For an inner scope: the one that it was opened on, and the start and end of the last space from there.
    pub(super) parent: Option<NonNull<Bump>>,
    pub(super) borrowed: Cell<(*mut u8, *mut u8)>,
    /// The blocks that it has entered, the last on top.
    pub(super) filled: ArenaBlocks,
    /// One block for each overflow.
    pub(super) overflows: ArenaBlocks,
    pub(super) guards: ArenaGuards,
}

impl Bump {
    /// One with no space.
    ///
    /// # Safety
    /// `arena` and `parent` outlive its use, and stay where they are. No other scope uses the cursor
    /// of `depth` meanwhile, unless that is `FAST_DEPTHS`.
    #[inline(always)]
    pub(super) unsafe fn new(arena: &RawArena, depth: usize, parent: Option<&Self>) -> Self {
        arena.counts.cursors[depth].limit.set(0);
        Self {
            cursor: NonNull::from(&arena.counts.cursors[depth]),
            origin: Cell::new(NOWHERE),
            max_limit: if depth < FAST_DEPTHS { arena.max_limit.get() } else { 0 },
            start: Cell::new(NOWHERE),
            top: Cell::new(NOWHERE),
            arena: NonNull::from(arena),
            depth,
            needs_only_rewind: Cell::new(true),
            other_bytes: Cell::new(0),
            values: Cell::new(0),
            end: Cell::new(NOWHERE),
            open_scopes: Cell::new(0),
            parent: parent.map(NonNull::from),
            borrowed: Cell::new((NOWHERE, NOWHERE)),
            filled: ArenaBlocks::default(),
            overflows: ArenaBlocks::default(),
            guards: ArenaGuards::default(),
        }
    }

    #[inline(always)]
    pub(super) fn arena(&self) -> &RawArena {
        // SAFETY: it outlives this scope.
        unsafe { self.arena.as_ref() }
    }

    #[inline(always)]
    fn cursor(&self) -> &Cursor {
        // SAFETY: it is part of the arena.
        unsafe { self.cursor.as_ref() }
    }

    /// The addresses of what the fast path uses: the cursor and the origin.
    #[cfg(feature = "__unsized")]
    pub(super) fn fast_path(&self) -> [NonNull<()>; 2] {
        [self.cursor.cast(), NonNull::from(&self.origin).cast()]
    }

    /// The next free address.
    #[inline(always)]
    pub(super) fn top(&self) -> *mut u8 {
        self.origin.get().wrapping_add(self.cursor().get().offset())
    }

    #[inline(always)]
    pub(super) fn free_bytes(&self) -> usize {
        self.top.get().addr() - self.top().addr()
    }

    #[inline(always)]
    pub(super) fn lent_bytes(&self) -> usize {
        self.end.get().addr() - self.top.get().addr()
    }

    /// The memory is valid until this scope is reset or ends.
    #[inline(always)]
    pub(in crate::arena) fn alloc(&self, layout: Layout) -> Result<NonNull<u8>> {
        let (origin, position) = (self.origin.get(), self.cursor().get());
        if !checks::ARE_ON
            && (1..=MAX_OFFSET).contains(&layout.size())
            && layout.align() <= MAX_OFFSET
        {
            // No part is over `MAX_OFFSET`, so no sum reaches the count.
            let after = |start: Position| start.plus(layout.size()).counted();
            let end = match layout.align() {
                // So it is for every type, and then one addition does for both steps.
                align @ ..=BLOCK_ALIGN if layout.size().is_multiple_of(align) => {
                    after(position).aligned_to(align)
                }
                align @ ..=BLOCK_ALIGN => after(position.aligned_to(align)),
                align => {
                    after(position.plus(padding(origin.wrapping_add(position.offset()), align)))
                }
            };
            if end.offset() <= self.cursor().limit.get() {
                invariant!(
                    origin.addr() % BLOCK_ALIGN == 0,
                    "aligning the offset aligns the address"
                );
                self.cursor().set(end);
                let memory = origin.wrapping_add(end.offset()).wrapping_sub(layout.size());
                // SAFETY: the address is within the current space.
                return Ok(unsafe { NonNull::new_unchecked(memory) });
            }
        }
        self.alloc_slow(layout)
    }

    #[cold]
    #[inline(never)]
    fn alloc_slow(&self, layout: Layout) -> Result<NonNull<u8>> {
        let placed = self.arena().account.count_down().and_then(|()| self.place(layout));
        // A frame may have disabled the fast path.
        self.set_top(self.top.get());
        self.note_use();
        let memory = placed.map_err(|error| self.refuse(error))?;
        self.cursor().set(self.cursor().get().counted());
        self.move_cursor(0);
        Ok(memory)
    }

    /// What the recorder knows this scope's values by. Only an inner scope can lack a cursor, and it never moves.
    fn key(&self) -> usize {
        match self.depth {
            FAST_DEPTHS => core::ptr::from_ref(self).addr(),
            _ => self.cursor.addr().get(),
        }
    }

    /// Finds memory, and counts neither a value nor a refusal.
    pub(super) fn place(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.guard_last_value(layout.align());
        if layout.size() == 0 {
            return Ok(dangling(layout));
        }
        let needed = || padding(self.top(), layout.align()).saturating_add(layout.size());
        let memory = match needed() > self.free_bytes() {
            true => self.next_space(layout)?,
            false => None,
        };
        let memory = memory.unwrap_or_else(|| {
            self.move_cursor(needed().cast_signed());
            // SAFETY: the value ends at the cursor, within the current space.
            unsafe { NonNull::new_unchecked(self.top().sub(layout.size())) }
        });
        // SAFETY: these bytes were free space until now.
        unsafe { self.note_allocated(memory, 0, layout.size()) };
        Ok(memory)
    }

    /// Notifies the checks and the recorder that `value` has grown.
    ///
    /// # Safety
    /// Its bytes from `old` to `new` were free space until now.
    #[inline(always)]
    unsafe fn note_allocated(&self, value: NonNull<u8>, old: usize, new: usize) {
        if self.arena().account.is_recorded() && new > old {
            let bytes = self.arena().unrecorded_bytes().cast_unsigned();
            self.arena().account.note_value(OwnerKind::Arena, self.key(), new - old, bytes);
        }
        // SAFETY: free space is poisoned.
        unsafe {
            self.guards.after_alloc(
                value,
                (value.add(old), new - old),
                self.top(),
                &self.arena().account,
            )
        };
    }

    /// Moves the cursor within the current space, and the live bytes with it.
    fn move_cursor(&self, bytes: isize) {
        let wanted = self.cursor().get().offset().wrapping_add_signed(bytes);
        let offset = match wanted {
            _ if self.depth == FAST_DEPTHS => 0,
            ..=MAX_OFFSET => wanted,
            _ => wanted % BLOCK_ALIGN,
        };
        self.needs_only_rewind.set(false);
        self.values.set(self.values.get() + self.cursor().settle_at(offset));
        if offset != wanted {
            self.add_other_bytes(wanted.wrapping_sub(offset));
            self.origin.set(self.origin.get().wrapping_add(wanted.wrapping_sub(offset)));
            self.set_top(self.top.get());
        }
        self.note_use();
    }

    /// Must follow a change in the counts, other than by the fast path, and a call of `set_top`.
    #[inline(always)]
    pub(super) fn note_use(&self) {
        self.arena().account.dirty.mark();
    }

    /// It wraps, so it can also subtract.
    pub(super) fn add_other_bytes(&self, bytes: usize) {
        self.other_bytes.set(self.other_bytes.get().wrapping_add(bytes));
        self.arena().counts.other_bytes.add(bytes);
    }

    #[inline(always)]
    pub(super) fn set_top(&self, top: *mut u8) {
        self.top.set(top);
        self.cursor()
            .limit
            .set(top.addr().wrapping_sub(self.origin.get().addr()).min(self.max_limit));
    }

    /// Goes on in other memory.
    ///
    /// # Safety
    /// It is free, starts at a multiple of `BLOCK_ALIGN`, and is this scope's until it is reset or ends.
    #[inline(always)]
    pub(super) unsafe fn enter(&self, (start, end): (*mut u8, *mut u8), space_for_guards: usize) {
        let position = self.cursor().get().aligned_to(BLOCK_ALIGN);
        self.cursor().set(position);
        // SAFETY: the two contracts are the same.
        unsafe { self.enter_at(position.offset(), (start, end), space_for_guards) };
        self.note_use();
    }

    /// # Safety
    /// As for `enter`. `offset` is the cursor's, and is a multiple of `BLOCK_ALIGN`.
    #[inline(always)]
    pub(super) unsafe fn enter_at(
        &self,
        offset: usize,
        (start, end): (*mut u8, *mut u8),
        space_for_guards: usize,
    ) {
        self.origin.set(start.wrapping_sub(offset));
        self.start.set(start);
        self.set_top(end);
        self.end.set(end);
        self.guards.begin_block(space_for_guards);
    }

    #[inline]
    fn is_last(&self, memory: NonNull<u8>, size: usize) -> bool {
        let cursor = self.top();
        size > 0
            && memory.as_ptr().wrapping_add(size) == cursor
            && memory.as_ptr() >= self.start.get()
    }

    /// Changes the size of a value where it is, if it is the last and there is space. Bytes that it
    /// gives up are free again.
    ///
    /// # Safety
    /// `memory` is a value of `old` bytes in this scope, whose bytes past `new` are not used again.
    #[inline]
    pub(super) unsafe fn resize_last(&self, memory: NonNull<u8>, old: usize, new: usize) -> bool {
        if !self.is_last(memory, old) || new.saturating_sub(old) > self.free_bytes() {
            return false;
        }
        if new < old {
            self.arena().counts.note_peak();
        }
        self.move_cursor(new.wrapping_sub(old).cast_signed());
        // SAFETY: the bytes between the two sizes are in the current space, and have changed hands.
        unsafe {
            match new.checked_sub(old) {
                Some(_) => self.note_allocated(memory, old, new),
                None => poison::poison(memory.add(new), old - new),
            }
        }
        if new == 0 {
            self.guards.forget_last_value();
        }
        self.arena().record_live_bytes();
        true
    }

    /// Frees a value at once, if it is the last. Any other waits for the reset.
    ///
    /// # Safety
    /// `memory` is a value of `size` bytes in this scope, and is not used again.
    #[cfg(feature = "allocator-api2")]
    #[inline]
    pub(super) unsafe fn free(&self, memory: NonNull<u8>, size: usize) {
        // SAFETY: none of its bytes is used again.
        if unsafe { self.resize_last(memory, size, 0) } {
            self.values.set(self.values.get() - 1);
            self.arena().counts.add_frees(1);
        }
    }

    /// Counts every value as freed, and moves the offset back to 0.
    #[inline(always)]
    pub(super) fn rewind(&self) {
        self.arena().counts.add_frees(self.cursor().settle_at(0));
        self.note_use();
    }

    /// What must follow `rewind` unless `needs_only_rewind`.
    pub(super) fn rewind_the_rest(&self) {
        self.arena().counts.add_frees(self.values.take());
        self.add_other_bytes(self.other_bytes.get().wrapping_neg());
        self.needs_only_rewind.set(true);
        self.arena().account.note_end(OwnerKind::Arena, self.key());
        self.arena().record_live_bytes();
    }

    /// Its live bytes, other than its share of the other bytes.
    #[inline(always)]
    pub(super) fn offset(&self) -> usize {
        self.cursor().get().offset()
    }

    #[inline(always)]
    pub(super) fn guard_last_value(&self, next_align: usize) {
        if checks::ARE_ON {
            // SAFETY: `enter` began the current space, which the cursor is in.
            let shift =
                unsafe { self.guards.before_alloc(self.top(), next_align, &self.arena().account) };
            self.origin.set(self.origin.get().wrapping_add(shift));
            self.top.set(self.top.get().wrapping_add(shift));
            self.end.set(self.end.get().wrapping_add(shift));
        }
    }

    #[inline]
    pub(super) fn array<T>(&self, len: usize) -> Result<Layout> {
        let too_large =
            || self.arena().account.error(Cause::TooLarge { count: len, size: size_of::<T>() });
        Layout::array::<T>(len).map_err(|_| self.refuse(too_large()))
    }

    pub(super) fn refuse(&self, error: Error) -> Error {
        self.arena().account.refuse(error)
    }

    pub(in crate::arena) fn stats(&self) -> Stats {
        self.arena().stats()
    }
}

#[inline(always)]
pub(super) fn padding(address: *mut u8, align: usize) -> usize {
    address.addr().wrapping_neg() & (align - 1)
}
