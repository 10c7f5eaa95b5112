//! An arena's blocks, linked through a header at the start of each.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use crate::budget::Account;
use crate::error::{Cause, Result};

/// The room in a block starts at a multiple of this.
pub(super) const BLOCK_ALIGN: usize = 16;
pub(super) const HEADER_BYTES: usize = size_of::<Header>();

#[repr(align(16))]
struct Header {
    next: Option<Block>,
    bytes: usize,
}

/// Owns a header and the room after it. Dropping it leaks them; `release` gives them back.
pub(super) struct Block(NonNull<Header>);

impl Block {
    /// `bytes` includes the header.
    pub(super) fn new(bytes: usize, account: &Account) -> Result<Self> {
        let bytes = bytes.max(HEADER_BYTES);
        let layout = Layout::from_size_align(
            bytes.saturating_add(Self::extra_bytes(bytes, account)),
            BLOCK_ALIGN,
        )
        .map_err(|_| account.error(Cause::OutOfMemory { asked: bytes }))?;
        let header = account.take_charging(layout, bytes)?.cast::<Header>();
        // SAFETY: the memory is fresh, aligned and large enough.
        unsafe {
            header.write(Header { next: None, bytes });
            #[cfg(feature = "checks")]
            crate::checks::off_limits::close(header.add(1).cast(), layout.size() - HEADER_BYTES);
        }
        Ok(Self(header))
    }

    /// What a block has for guards, beyond its counted bytes.
    pub(super) fn extra_bytes(bytes: usize, account: &Account) -> usize {
        // Enough for values of 4 B, or in a long block of 16 B.
        if account.has_guards() { bytes.saturating_add(512 + 3 * bytes.min(1 << 20)) } else { 0 }
    }

    /// # Safety
    /// `account` made it, and no value in it is used again.
    pub(super) unsafe fn release(self, account: &Account) {
        // SAFETY: `new` checked this layout; the rest is passed on from the caller.
        unsafe {
            let whole = self.bytes() + Self::extra_bytes(self.bytes(), account);
            account.give_back_charged(
                self.0.cast(),
                Layout::from_size_align_unchecked(whole, BLOCK_ALIGN),
                self.bytes(),
            )
        };
    }

    pub(super) fn bytes(&self) -> usize {
        // SAFETY: we own the header.
        unsafe { (*self.0.as_ptr()).bytes }
    }

    pub(super) fn room(&self) -> usize {
        self.bytes() - HEADER_BYTES
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        // SAFETY: the room follows the header in one allocation.
        unsafe { self.0.add(1).cast() }
    }

    fn next(&mut self) -> &mut Option<Block> {
        // SAFETY: we own the header, and values lie only after it.
        unsafe { &mut (*self.0.as_ptr()).next }
    }
}

/// A stack of blocks.
#[derive(Default)]
pub(super) struct Blocks(Cell<Option<Block>>);

impl Blocks {
    pub(super) fn push(&self, mut block: Block) {
        *block.next() = self.0.take();
        self.0.set(Some(block));
    }

    pub(super) fn pop(&self) -> Option<Block> {
        self.remove_first(|_| true)
    }

    /// `is_wanted` must not use this stack.
    pub(super) fn remove_first(&self, mut is_wanted: impl FnMut(&Block) -> bool) -> Option<Block> {
        let mut top = self.0.take();
        let mut link = &mut top;
        while link.as_ref().is_some_and(|block| !is_wanted(block)) {
            link = link.as_mut()?.next();
        }
        let mut found = link.take();
        *link = found.as_mut().and_then(|block| block.next().take());
        self.0.set(top);
        found
    }

    pub(super) fn bytes(&self) -> usize {
        let mut sum = 0;
        self.remove_first(|block| {
            sum += block.bytes();
            false
        });
        sum
    }
}
