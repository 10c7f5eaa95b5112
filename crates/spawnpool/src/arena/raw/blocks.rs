//! An arena's blocks. Each starts with its header, and the rest is space for values.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use crate::backing::Account;
use crate::checks::{arena::space_for_guards, poison};
use crate::error::{Cause, Result};
use crate::raw::{BlockStack, OwnedHeader};

/// The space in a block starts at a multiple of this.
pub(super) const BLOCK_ALIGN: usize = 16;
pub(super) const HEADER_BYTES: usize = ArenaBlock::BYTES.next_multiple_of(BLOCK_ALIGN);

pub(super) struct ArenaHeader {
    /// What the block is charged, its header included.
    bytes: usize,
}

/// Dropping it leaks it; `free` returns it to the source.
pub(super) type ArenaBlock = OwnedHeader<ArenaHeader>;

/// What a block of `bytes` has for guards, beyond those bytes.
fn guard_bytes(bytes: usize, account: &Account) -> usize {
    if account.has_guards() { space_for_guards(bytes) } else { 0 }
}

impl ArenaBlock {
    /// `bytes` includes the header.
    pub(super) fn new(bytes: usize, account: &Account) -> Result<Self> {
        let bytes = bytes.max(HEADER_BYTES);
        let whole = bytes.saturating_add(guard_bytes(bytes, account));
        let layout = Layout::from_size_align(whole, BLOCK_ALIGN)
            .map_err(|_| account.error(Cause::OutOfMemory { asked: bytes }))?;
        let memory = account.alloc(layout, bytes)?;
        // SAFETY: the memory is fresh, aligned and large enough.
        unsafe {
            poison::poison(memory.add(HEADER_BYTES), whole - HEADER_BYTES);
            Ok(Self::write(memory, ArenaHeader { bytes }))
        }
    }

    /// # Safety
    /// `account` made it, and no value in it is used again.
    pub(super) unsafe fn free(self, account: &Account) {
        let (bytes, whole) = (self.bytes(), self.bytes() + self.guard_bytes(account));
        // SAFETY: `new` checked this layout, and allocated the block with it.
        unsafe {
            account.free(
                self.memory(),
                Layout::from_size_align_unchecked(whole, BLOCK_ALIGN),
                bytes,
            )
        };
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn space(&self) -> usize {
        self.bytes - HEADER_BYTES
    }

    pub(super) fn guard_bytes(&self, account: &Account) -> usize {
        guard_bytes(self.bytes, account)
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        // SAFETY: the space follows the header in one allocation.
        unsafe { self.memory().add(HEADER_BYTES) }
    }
}

/// A stack of blocks that can be changed through a shared reference.
#[derive(Default)]
pub(super) struct ArenaBlocks(Cell<BlockStack<ArenaHeader>>);

impl ArenaBlocks {
    #[inline]
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut BlockStack<ArenaHeader>) -> R) -> R {
        let mut stack = self.0.take();
        let result = work(&mut stack);
        self.0.set(stack);
        result
    }

    pub(super) fn push(&self, block: ArenaBlock) {
        self.with(|stack| stack.push(block));
    }

    pub(super) fn pop(&self) -> Option<ArenaBlock> {
        self.with(Iterator::next)
    }

    pub(super) fn pop_if(&self, is_wanted: impl FnOnce(&ArenaBlock) -> bool) -> Option<ArenaBlock> {
        self.with(|stack| stack.iter().next().is_some_and(is_wanted)).then(|| self.pop())?
    }

    pub(super) fn is_empty(&self) -> bool {
        self.with(|stack| stack.is_empty())
    }

    pub(super) fn remove_first(
        &self,
        is_wanted: impl FnMut(&ArenaBlock) -> bool,
    ) -> Option<ArenaBlock> {
        self.with(|stack| stack.remove_first(is_wanted))
    }

    pub(super) fn bytes(&self) -> usize {
        self.with(|stack| stack.iter().map(ArenaBlock::bytes).sum())
    }
}
