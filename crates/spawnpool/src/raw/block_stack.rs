//! Blocks that are linked through their own headers, so that listing one never allocates.

#![allow(unsafe_code)]

use core::ops::Deref;
use core::ptr::NonNull;

#[repr(C)]
struct StackNode<H> {
    next: Option<OwnedHeader<H>>,
    header: H,
}

/// Owns the header at the start of some memory. Dropping it leaks that memory.
pub(crate) struct OwnedHeader<H>(NonNull<StackNode<H>>);

impl<H> OwnedHeader<H> {
    /// The bytes that the header takes, with its link.
    pub(crate) const BYTES: usize = size_of::<StackNode<H>>();
    pub(crate) const ALIGN: usize = align_of::<StackNode<H>>();

    /// # Safety
    /// `memory` has `BYTES` at `ALIGN`, which nothing else uses while the result lives.
    pub(crate) unsafe fn write(memory: NonNull<u8>, header: H) -> Self {
        // SAFETY: the caller vouches for the space.
        unsafe { memory.cast().write(StackNode { next: None, header }) };
        Self(memory.cast())
    }

    /// The pointer that `write` was given.
    pub(crate) fn memory(&self) -> NonNull<u8> {
        self.0.cast()
    }

    /// A pointer to the header that also reaches what follows it.
    #[inline(always)]
    pub(crate) fn header_pointer(&self) -> NonNull<H> {
        // SAFETY: the header is a field of the node.
        unsafe { NonNull::new_unchecked(&raw mut (*self.0.as_ptr()).header) }
    }

    fn node(&self) -> &StackNode<H> {
        // SAFETY: we own the node, and the reference covers nothing after it.
        unsafe { self.0.as_ref() }
    }

    fn next_mut(&mut self) -> &mut Option<Self> {
        // SAFETY: as above.
        unsafe { &mut (*self.0.as_ptr()).next }
    }
}

impl<H> Deref for OwnedHeader<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.node().header
    }
}

/// A stack of blocks. As an iterator, it pops them.
pub(crate) struct BlockStack<H>(Option<OwnedHeader<H>>);

impl<H> Default for BlockStack<H> {
    fn default() -> Self {
        Self(None)
    }
}

impl<H> BlockStack<H> {
    pub(crate) fn push(&mut self, mut block: OwnedHeader<H>) {
        *block.next_mut() = self.0.take();
        self.0 = Some(block);
    }

    /// Puts it above the topmost block that is to be below it, or else at the bottom.
    pub(crate) fn insert(
        &mut self,
        mut block: OwnedHeader<H>,
        mut is_below: impl FnMut(&OwnedHeader<H>) -> bool,
    ) {
        let mut link = &mut self.0;
        while link.as_ref().is_some_and(|other| !is_below(other)) {
            let Some(above) = link else { return };
            link = above.next_mut();
        }
        *block.next_mut() = link.take();
        *link = Some(block);
    }

    /// Unlinks the topmost block that is wanted.
    pub(crate) fn remove_first(
        &mut self,
        mut is_wanted: impl FnMut(&OwnedHeader<H>) -> bool,
    ) -> Option<OwnedHeader<H>> {
        let mut link = &mut self.0;
        while !is_wanted(link.as_ref()?) {
            link = link.as_mut()?.next_mut();
        }
        let mut found = link.take()?;
        *link = found.next_mut().take();
        Some(found)
    }

    /// From the top down.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &OwnedHeader<H>> {
        core::iter::successors(self.0.as_ref(), |block| block.node().next.as_ref())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl<H> Iterator for BlockStack<H> {
    type Item = OwnedHeader<H>;

    #[inline]
    fn next(&mut self) -> Option<OwnedHeader<H>> {
        self.remove_first(|_| true)
    }
}
