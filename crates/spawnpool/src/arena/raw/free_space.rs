//! Where a scope's space comes from, and where it goes back to.
//!
//! The arena's spaces are blocks. A scope borrows its space from the top of its parent's, so that both
//! can allocate, and takes blocks of its own only when the parent has too little.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::blocks::{ArenaBlock, BLOCK_ALIGN, HEADER_BYTES};
use super::bump::{Bump, NOWHERE, padding};
use crate::arena::counts::{ALL_IDLE, FAST_DEPTHS};
use crate::checks::arena::GUARD_BYTES;
use crate::checks::{self, poison};
use crate::error::{Cause, Result};
use crate::sys::invariant;

/// What a scope starts with, if its parent has twice that.
const FIRST_BORROWED_BYTES: usize = 4096;

impl Bump {
    #[inline(always)]
    fn parent(&self) -> Option<&Self> {
        // SAFETY: a scope outlives the scopes that are opened on it.
        self.parent.map(|parent| unsafe { parent.as_ref() })
    }

    /// Enters a space that holds `layout`. Or the value overflows, and this gives its memory.
    pub(super) fn next_space(&self, layout: Layout) -> Result<Option<NonNull<u8>>> {
        let (arena, account) = (self.arena(), &self.arena().account);
        let space = layout.size() + layout.align().saturating_sub(BLOCK_ALIGN);
        self.needs_only_rewind.set(false);
        self.leave_if_unused();
        let is_fixed = !arena.policy.grows || account.source().buffer_space(BLOCK_ALIGN).is_some();
        if !self.wants_guards() && self.borrow(space, space, is_fixed) {
            return Ok(None);
        }
        let block = match arena.spare_with(space) {
            Some(block) => block,
            None if arena.policy.grows => match arena
                .grow(space, self.free_bytes() + self.lent_bytes())
            {
                Ok(block) => block,
                Err(error) => return self.borrow(space, space, true).then_some(None).ok_or(error),
            },
            None if arena.policy.falls_back => return self.overflow(layout, space).map(Some),
            None => {
                let (asked, reserved) = (layout.size(), account.reserved());
                return Err(account.error(Cause::ArenaFull { asked, reserved }));
            }
        };
        // This may be the only block that there can be, so a scope leaves it to an arena that has none.
        let root =
            core::iter::successors(Some(self), |scope| scope.parent()).last().unwrap_or(self);
        let is_for_root = self.parent.is_some() && root.filled.is_empty() && !self.wants_guards();
        if is_for_root {
            root.enter_block(block);
            if !self.borrow(space, space, is_fixed) {
                // It holds the value, but not along with what the arena must keep.
                root.leave_block().into_iter().for_each(|block| self.enter_block(block));
            }
        } else {
            self.enter_block(block);
        }
        Ok(None)
    }

    /// Only a whole block has space for guards.
    #[inline(always)]
    fn wants_guards(&self) -> bool {
        self.arena().account.has_guards() && self.arena().policy.grows
    }

    fn enter_block(&self, block: ArenaBlock) {
        let start = block.start().as_ptr();
        // SAFETY: the block is free, and stays in `filled` until the reset or the scope's end.
        unsafe {
            self.enter((start, start.add(block.space())), block.guard_bytes(&self.arena().account))
        };
        self.filled.push(block);
    }

    /// Gives up the current space, if it is a block that has no value and is not lent.
    fn leave_block(&self) -> Option<ArenaBlock> {
        let start = self.start.get();
        let is_unused = self.top() == start && self.lent_bytes() == 0;
        let block = self.filled.pop_if(|block| is_unused && block.start().as_ptr() == start)?;
        // SAFETY: there is no memory to vouch for.
        unsafe { self.enter((NOWHERE, NOWHERE), 0) };
        Some(block)
    }

    fn leave_if_unused(&self) {
        // SAFETY: it is our block, and has had no value since it was last poisoned.
        self.leave_block().into_iter().for_each(|block| unsafe { self.arena().keep(block) });
    }

    fn overflow(&self, layout: Layout, space: usize) -> Result<NonNull<u8>> {
        let block = ArenaBlock::new(space.saturating_add(HEADER_BYTES), &self.arena().account)?;
        // SAFETY: `space` allows for the most padding that this can be.
        let memory = unsafe { block.start().add(padding(block.start().as_ptr(), layout.align())) };
        self.overflows.push(block);
        self.add_other_bytes(space);
        self.arena().counts.overflows.increment();
        Ok(memory)
    }

    /// Enters a space of at least this size from the parent, if that or its own parents have one.
    ///
    /// Unless this is the last resort, a parent keeps as much as it lends. It would otherwise move on
    /// for a small value, and leave behind a space that is nearly empty once the scope has ended.
    fn borrow(&self, least: usize, wanted: usize, is_last_resort: bool) -> bool {
        let Some(parent) = self.parent() else { return false };
        let spare = |parent: &Self| match is_last_resort {
            true => parent.free_bytes().saturating_sub(BLOCK_ALIGN),
            false => parent.free_bytes().saturating_sub(parent.lent_bytes() + BLOCK_ALIGN) / 2,
        };
        if spare(parent) < least {
            // Twice the space, so that the parent need not borrow again for each scope that it opens.
            let doubled = least.saturating_add(BLOCK_ALIGN).saturating_mul(2);
            let needed = if is_last_resort { doubled / 2 } else { doubled };
            if !parent.borrow(needed, needed.saturating_add(least), is_last_resort) {
                return false;
            }
        }
        let (low, high) = self.borrowed.get();
        // If a younger scope has borrowed since, its part is stuck behind this one until this scope
        // ends. Taking as much again makes that rare.
        let so_far = if parent.top.get() == low {
            (high.addr() - low.addr()) / 8
        } else {
            parent.lent_bytes()
        };
        let wanted = wanted.max(so_far).max(FIRST_BORROWED_BYTES);
        let space = parent.lend(wanted.min(spare(parent)).min(parent.free_bytes() / 2).max(least));
        self.borrowed.set((space.0, if space.1 == low { high } else { space.1 }));
        self.needs_only_rewind.set(false);
        // SAFETY: the parent has given it up until this scope ends.
        unsafe { self.enter(space, 0) };
        true
    }

    /// Gives up at least this many bytes from the top. There must be `BLOCK_ALIGN` more than that.
    #[inline(always)]
    fn lend(&self, bytes: usize) -> (*mut u8, *mut u8) {
        invariant!(bytes + BLOCK_ALIGN <= self.free_bytes(), "only free space is lent");
        let high = self.top.get();
        let low = high.wrapping_sub(bytes).map_addr(|address| address & !(BLOCK_ALIGN - 1));
        self.set_top(low);
        // A guard would move the top.
        self.guards.begin_block(0);
        (low, high)
    }

    /// # Safety
    /// This scope stays where it is, and is not reset, while the scope is used.
    #[inline(always)]
    pub(super) unsafe fn open_scope(&self) -> Self {
        let idle = &self.arena().idle_cursors;
        let depth = (idle.get() | 1 << FAST_DEPTHS).trailing_zeros() as usize;
        idle.set(idle.get() & idle.get().wrapping_sub(1));
        self.open_scopes.set(self.open_scopes.get() + 1);
        // SAFETY: the cursor was idle, so its offset is 0, and the space is the scope's until it ends.
        unsafe {
            let scope = Self::new(self.arena(), depth, Some(self));
            let bytes = (self.free_bytes() / 2).min(FIRST_BORROWED_BYTES);
            if bytes >= BLOCK_ALIGN && !self.wants_guards() {
                scope.borrowed.set(self.lend(bytes));
                scope.enter_at(0, scope.borrowed.get(), 0);
                self.note_use();
            }
            scope
        }
    }

    /// # Safety
    /// It came from `open_scope`, and neither it nor any of its values is used again.
    #[inline(always)]
    pub(super) unsafe fn close_scope(&self) {
        let (arena, Some(parent)) = (self.arena(), self.parent()) else { return };
        let (low, high) = self.borrowed.get();
        parent.open_scopes.set(parent.open_scopes.get() - 1);
        let top = match parent.open_scopes.get() {
            0 => parent.end.get(),
            _ if parent.top.get() == low => {
                parent.top.get().wrapping_add((high.addr() - low.addr()).min(parent.lent_bytes()))
            }
            _ => parent.top.get(),
        };
        if checks::ARE_ON {
            self.check_and_poison();
            // SAFETY: these bytes are in the parent's space, and no open scope has them.
            unsafe {
                poison::poison(
                    NonNull::new_unchecked(parent.top.get()),
                    top.addr() - parent.top.get().addr(),
                )
            };
        }
        parent.set_top(top);
        match (parent.depth, self.depth, arena.idle_cursors.get()) == (0, 1, ALL_IDLE & !0b10) {
            // The usual case, in which no other scope has any bytes.
            true => arena.counts.earlier_peak.raise_to(
                arena.counts.other_bytes.get().wrapping_add(parent.offset() + self.offset()),
            ),
            false => arena.counts.note_peak(),
        }
        self.rewind();
        if !self.needs_only_rewind.get() {
            // SAFETY: no value is used again.
            unsafe { self.return_blocks(parent) };
        }
        arena.idle_cursors.set((arena.idle_cursors.get() | 1 << self.depth) & ALL_IDLE);
    }

    /// # Safety
    /// No value of this scope is used again.
    #[inline(never)]
    unsafe fn return_blocks(&self, parent: &Self) {
        // An arena that is used only for scopes gets the largest block, so that the next has space.
        if parent.parent.is_none() && !self.wants_guards() && !self.filled.is_empty() {
            parent.leave_if_unused();
            if parent.filled.is_empty() {
                self.filled.pop().into_iter().for_each(|block| parent.enter_block(block));
            }
        }
        // SAFETY: the two contracts are the same.
        unsafe { self.release() };
    }

    /// Frees every value, and starts again in the first block.
    ///
    /// # Safety
    /// It is no scope. No value, and no scope that was opened on it, is used again.
    #[inline(always)]
    pub(super) unsafe fn reset(&self) {
        if checks::ARE_ON || !self.needs_only_rewind.get() {
            // SAFETY: the two contracts are the same.
            return unsafe { self.reset_slow() };
        }
        self.arena().counts.earlier_peak.raise_to(self.offset());
        self.rewind();
    }

    /// # Safety
    /// As for `reset`.
    #[inline(never)]
    unsafe fn reset_slow(&self) {
        if checks::ARE_ON {
            self.check_and_poison();
        }
        self.arena().counts.note_peak();
        self.rewind();
        // SAFETY: no value is used again, and there is no memory to vouch for.
        unsafe {
            self.release();
            self.enter((NOWHERE, NOWHERE), 0);
        }
        self.open_scopes.set(0);
        self.arena().spare_with(0).into_iter().for_each(|block| self.enter_block(block));
    }

    /// Gives up every block. The offset has been rewound.
    ///
    /// # Safety
    /// No value is used again, and nor is the current space.
    unsafe fn release(&self) {
        self.rewind_the_rest();
        // SAFETY: the blocks are ours, and with checks they have just been poisoned.
        unsafe {
            while let Some(block) = self.overflows.pop() {
                block.free(&self.arena().account);
            }
            while let Some(block) = self.filled.pop() {
                self.arena().keep(block);
            }
        }
    }

    /// Checks every guard, and poisons what the values took in its blocks. They have all ended.
    fn check_and_poison(&self) {
        self.guard_last_value(1);
        let account = &self.arena().account;
        // SAFETY: the blocks are ours, and their guards have been poisoned since they were made.
        unsafe {
            self.guards.check_all(account);
            self.overflows.with(|blocks| {
                for block in blocks.iter() {
                    let (guard, bytes) =
                        (block.start().add(block.space()), block.guard_bytes(account));
                    poison::check_guard(block.start(), guard, bytes.min(GUARD_BYTES), account);
                }
            });
            // The current block is used up to the cursor. Guards may have pushed any other to its very end.
            self.filled.with(|blocks| {
                for block in blocks.iter() {
                    let used = match block.start().as_ptr() == self.start.get()
                        && self.lent_bytes() == 0
                    {
                        true => self.top().addr() - block.start().addr().get(),
                        false => block.space() + block.guard_bytes(account),
                    };
                    poison::poison(block.start(), used);
                }
            });
        }
    }

    pub(in crate::arena) fn reserve(&self, bytes: usize) -> Result<()> {
        if bytes <= self.free_bytes() {
            return Ok(());
        }
        self.leave_if_unused();
        self.arena().reserve(bytes).map_err(|error| self.refuse(error))
    }

    pub(in crate::arena) fn trim(&self) {
        self.leave_if_unused();
        self.arena().trim();
    }
}
