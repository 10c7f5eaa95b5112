//! Untyped bump allocation over a chain of blocks.
//!
//! `used` counts every byte since the last reset, across blocks, so it is both the cursor and the
//! live bytes that a budget reads. `origin + used` is the next free address, and the current block
//! ends at `origin + end`.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::blocks::{BLOCK_ALIGN, Block, Blocks, HEADER_BYTES};
use crate::arena::counts::Counts;
use crate::backing::{Account, AllocatorState, Backed, Config, Policy, register};
use crate::budget::Registered;
use crate::checks::arena::{ArenaGuards, GUARD_BYTES};
use crate::checks::{self, poison};
use crate::error::{Cause, Error, Result};
use crate::raw::dangling;
use crate::stats::Stats;
use crate::sys::invariant;

const FIRST_BLOCK_BYTES: usize = 512;
/// Only an oversized value or `reserve` makes a larger block.
const MAX_BLOCK_BYTES: usize = 1 << 20;

pub(in crate::arena) struct Bump {
    counts: Registered<Backed<Counts>>,
    /// A multiple of `BLOCK_ALIGN`, so that aligning `used` aligns the address.
    origin: Cell<*mut u8>,
    end: Cell<usize>,
    /// The blocks that hold values, the current one on top.
    filled: Blocks,
    /// The empty blocks, in the order in which they were last used.
    spare: Blocks,
    /// One block for each overflow.
    overflows: Blocks,
    /// An oversized value fitted no spare block since the last reset.
    outgrew_spares: Cell<bool>,
    policy: Policy,
    guards: ArenaGuards,
}

impl Bump {
    pub(super) fn new(config: Config) -> Result<Self> {
        Ok(Self {
            policy: config.policy,
            counts: register(config, || Some(Counts::default()))?,
            origin: Cell::new(core::ptr::without_provenance_mut(BLOCK_ALIGN)),
            end: Cell::new(0),
            filled: Blocks::default(),
            spare: Blocks::default(),
            overflows: Blocks::default(),
            outgrew_spares: Cell::new(false),
            guards: Default::default(),
        })
    }

    /// The memory is valid until `reset` or the drop.
    #[inline(always)]
    pub(in crate::arena) fn alloc(&self, layout: Layout) -> Result<NonNull<u8>> {
        let counts = &*self.counts;
        self.account().count_down().map_err(|error| self.refuse(error))?;
        self.guard_last_value(layout.align());
        let memory = match self.bump(layout) {
            Some(memory) => memory,
            None => self.alloc_slow(layout)?,
        };
        // SAFETY: these bytes were free room until now.
        unsafe {
            self.guards.after_alloc(memory, (memory, layout.size()), self.cursor(), self.account())
        };
        counts.allocs.increment();
        Ok(memory)
    }

    #[inline(always)]
    fn account(&self) -> &Account {
        &self.counts.account
    }

    /// The next free address.
    #[inline(always)]
    fn cursor(&self) -> *mut u8 {
        self.origin.get().wrapping_add(self.counts.used.get())
    }

    #[inline(always)]
    fn bump(&self, layout: Layout) -> Option<NonNull<u8>> {
        if layout.size() == 0 {
            return Some(dangling(layout));
        }
        let (origin, used, mask) = (self.origin.get(), self.counts.used.get(), layout.align() - 1);
        invariant!(origin.addr() % BLOCK_ALIGN == 0, "aligning `used` aligns the address");
        invariant!(used <= self.end.get(), "the cursor is within the current block");
        // No sum wraps: `used` is at most `isize::MAX`, and so are a layout's size and padding together.
        let start = match layout.align() {
            ..=BLOCK_ALIGN => (used + mask) & !mask,
            _ => used + (origin.addr().wrapping_add(used).wrapping_neg() & mask),
        };
        let end = start + layout.size();
        if end > self.end.get() {
            return None;
        }
        self.counts.used.set(end);
        // SAFETY: the address is within the current block.
        Some(unsafe { NonNull::new_unchecked(origin.wrapping_add(start)) })
    }

    /// Makes a value larger where it is, if it is the last and its block has room.
    ///
    /// # Safety
    /// `memory` is a value of `old` bytes in this arena, and `new` is no less.
    #[cfg(feature = "allocator-api2")]
    pub(super) unsafe fn extend_last(&self, memory: NonNull<u8>, old: usize, new: usize) -> bool {
        let used = self.counts.used.get();
        // A block starts with its header, so only a value in the current one can end at the cursor.
        let is_last = old > 0 && memory.as_ptr().wrapping_add(old) == self.cursor();
        let fits = is_last && new - old <= self.end.get() - used;
        if fits {
            self.counts.used.set(used + (new - old));
            // SAFETY: these bytes follow the value in its block, and were free room until now.
            unsafe {
                self.guards.after_alloc(
                    memory,
                    (memory.add(old), new - old),
                    self.cursor(),
                    self.account(),
                )
            };
        }
        fits
    }

    #[cold]
    #[inline(never)]
    fn alloc_slow(&self, layout: Layout) -> Result<NonNull<u8>> {
        let account = self.account();
        let room = layout.size() + layout.align().saturating_sub(BLOCK_ALIGN);
        let block = match self.spare.remove_first(|block| block.room() >= room) {
            Some(block) => Ok(block),
            None if self.policy.grows => self.grow(room),
            None if self.policy.falls_back => return self.alloc_in_fallback(layout, room),
            None => Err(account
                .error(Cause::ArenaFull { asked: layout.size(), reserved: account.reserved() })),
        };
        self.enter(block.map_err(|error| self.refuse(error))?);
        // Only more than `isize::MAX` live bytes make this fail.
        self.bump(layout)
            .ok_or_else(|| self.refuse(account.error(Cause::OutOfMemory { asked: room })))
    }

    fn enter(&self, block: Block) {
        let most = isize::MAX as usize / BLOCK_ALIGN * BLOCK_ALIGN;
        let used = self.counts.used.get().next_multiple_of(BLOCK_ALIGN);
        self.counts.used.set(used);
        self.origin.set(block.start().as_ptr().wrapping_sub(used));
        self.end.set((used + block.room()).min(most));
        self.guards.begin_block(block.guard_bytes(self.account()));
        self.filled.push(block);
    }

    fn grow(&self, room: usize) -> Result<Block> {
        let account = self.account();
        // A caller's buffer serves nobody else, so it may as well be one block. Any other is a
        // multiple of this value, so that a small block under a tight limit has no useless tail.
        let (unit, bytes) = match account.source().buffer_room(BLOCK_ALIGN) {
            Some(bytes) => (1, bytes),
            None => (room, account.reserved().clamp(FIRST_BLOCK_BYTES, MAX_BLOCK_BYTES)),
        };
        self.make_way_for(room + HEADER_BYTES);
        let wanted = bytes.saturating_sub(HEADER_BYTES) / unit;
        let block = account
            .growth(unit, room / unit, wanted)
            .attempt(|count| Block::new(HEADER_BYTES + count * unit, account))?;
        self.outgrew_spares.set(self.outgrew_spares.get() || block.bytes() > MAX_BLOCK_BYTES);
        Ok(block)
    }

    /// Spare blocks, all too small, must not be why a limit or a buffer has no room for a block.
    fn make_way_for(&self, bytes: usize) {
        let account = self.account();
        let buffer = account.source().buffer_room(BLOCK_ALIGN).unwrap_or(usize::MAX);
        let fits_after_freeing = |freed: usize| {
            account.check(bytes.saturating_sub(freed)).is_ok()
                && bytes <= buffer.saturating_sub(account.reserved() - freed)
        };
        if !fits_after_freeing(0) && fits_after_freeing(self.spare.bytes()) {
            self.trim();
        }
    }

    fn alloc_in_fallback(&self, layout: Layout, room: usize) -> Result<NonNull<u8>> {
        let block =
            Block::new(room + HEADER_BYTES, self.account()).map_err(|error| self.refuse(error))?;
        let padding = block.start().addr().get().wrapping_neg() & (layout.align() - 1);
        // SAFETY: `room` allows for the most padding that this can be.
        let memory = unsafe { block.start().add(padding) };
        self.overflows.push(block);
        self.counts.fallback_bytes.add(room);
        self.counts.overflows.increment();
        Ok(memory)
    }

    pub(in crate::arena) fn reserve(&self, bytes: usize) -> Result<()> {
        if bytes <= self.end.get() - self.counts.used.get() {
            return Ok(());
        }
        let block = match self.spare.remove_first(|block| block.room() >= bytes) {
            Some(block) => block,
            None => {
                let bytes = bytes.saturating_add(HEADER_BYTES);
                self.make_way_for(bytes);
                let block =
                    Block::new(bytes, self.account()).map_err(|error| self.refuse(error))?;
                // It replaces the smaller ones, or a reserve that creeps up would pile up blocks.
                self.trim();
                block
            }
        };
        self.spare.push(block);
        Ok(())
    }

    pub(in crate::arena) fn trim(&self) {
        let next = || {
            let block = self.spare.pop()?;
            let bytes = block.room() + block.guard_bytes(self.account());
            // SAFETY: a spare block has been poisoned since its last value.
            unsafe { poison::check_unwritten(block.start(), bytes, self.account()) };
            Some(block)
        };
        // SAFETY: a spare block has no value.
        unsafe { self.free_all(next) };
    }

    /// Every value ends here; `&mut` shows that none is borrowed.
    pub(super) fn reset(&mut self) {
        if checks::ARE_ON {
            self.check_and_poison();
        }
        self.counts.earlier_peak.set(self.counts.counts().peak_bytes);
        self.counts.frees.advance_to(self.counts.allocs.get());
        self.counts.used.set(0);
        self.counts.fallback_bytes.set(0);
        self.end.set(0);
        // SAFETY: every value has ended.
        unsafe { self.free_all(|| self.overflows.pop()) };
        if self.outgrew_spares.take() {
            // Otherwise a value that grows a little each frame would leave a block behind each time.
            // SAFETY: a spare block has no value.
            unsafe {
                self.free_all(|| self.spare.remove_first(|block| block.bytes() > MAX_BLOCK_BYTES))
            };
        }
        while let Some(block) = self.filled.pop() {
            self.spare.push(block);
        }
    }

    #[inline(always)]
    fn guard_last_value(&self, next_align: usize) {
        if checks::ARE_ON {
            // SAFETY: `enter` began the current block, which the cursor is in.
            let shift =
                unsafe { self.guards.before_alloc(self.cursor(), next_align, self.account()) };
            self.origin.set(self.origin.get().wrapping_add(shift));
        }
    }

    /// Checks every guard, and poisons what the values took. They have all ended.
    fn check_and_poison(&self) {
        self.guard_last_value(1);
        let (account, mut cursor) = (self.account(), Some(self.cursor().addr()));
        // SAFETY: the blocks are ours, and their guards have been poisoned since they were made.
        unsafe {
            self.guards.check_all(account);
            self.overflows.with(|blocks| {
                for block in blocks.iter() {
                    let (guard, bytes) =
                        (block.start().add(block.room()), block.guard_bytes(account));
                    poison::check_guard(block.start(), guard, bytes.min(GUARD_BYTES), account);
                }
            });
            // The top block is used up to the cursor. Guards may have pushed any other to its very end.
            self.filled.with(|blocks| {
                for block in blocks.iter() {
                    let used = cursor.take().map(|cursor| cursor - block.start().addr().get());
                    poison::poison(
                        block.start(),
                        used.unwrap_or(block.room() + block.guard_bytes(account)),
                    );
                }
            });
        }
    }

    /// # Safety
    /// The blocks are this arena's, and have no live value.
    unsafe fn free_all(&self, unused_blocks: impl FnMut() -> Option<Block>) {
        for block in core::iter::from_fn(unused_blocks) {
            // SAFETY: our account made it, and the caller vouches that it is unused.
            unsafe { block.free(self.account()) };
        }
    }

    #[inline]
    pub(super) fn array<T>(&self, len: usize) -> Result<Layout> {
        Layout::array::<T>(len).map_err(|_| {
            self.refuse(self.account().error(Cause::TooLarge { count: len, size: size_of::<T>() }))
        })
    }

    fn refuse(&self, error: Error) -> Error {
        self.account().refuse(error)
    }

    pub(in crate::arena) fn stats(&self) -> Stats {
        self.counts.stats()
    }
}

impl Drop for Bump {
    fn drop(&mut self) {
        self.reset();
        self.trim();
    }
}
