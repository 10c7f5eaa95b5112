//! A block's bookkeeping, which lives apart from its chunks.
//!
//! ```text
//! header:  | Block | Group 0 | Group 1 | ...     one group for each 64 chunks
//!                       |         |
//! chunks:               | 0 .. 63 | 64 .. 127 | ...
//! ```
//!
//! A free chunk is a bit in its group, so a free never touches the chunk, and neighbours are handed
//! out in address order however they were freed.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::class::Class;
use crate::backing::Account;
use crate::backing::Source;
use crate::checks::poison;
use crate::classes::chunk_align;
use crate::error::{Cause, Result};
use crate::raw::{BlockStack, FreeMask, MASK_BITS, OwnedHeader};

pub(in crate::pool) const GROUP_CHUNKS: usize = MASK_BITS;

/// Up to 64 neighbouring chunks. The cells belong to whoever is holding the pool's lock.
pub(in crate::pool) struct Group {
    pub(in crate::pool) free: FreeMask<Option<NonNull<Group>>>,
    pub(in crate::pool) first_chunk: NonNull<u8>,
    pub(in crate::pool) class: NonNull<Class>,
}

/// Its groups follow it.
#[repr(C)]
pub(in crate::pool) struct PoolHeader {
    chunks: usize,
    groups: [Group; 0],
}

/// Owns a header and its chunks. Dropping it leaks them; `free` returns them to their sources.
pub(in crate::pool) type Block = OwnedHeader<PoolHeader>;

impl Block {
    /// A block of `chunks` free chunks, at least one.
    pub(in crate::pool) fn new(
        class: &Class,
        chunks: usize,
        account: &Account,
        metadata: &Source,
    ) -> Result<Self> {
        let (size, stride) = (class.size(), class.stride());
        let layout = account.array(chunks, stride, chunk_align(size))?;
        account.check(chunks * size)?;
        let header_layout = header_layout(chunks);
        let no_memory = || account.error(Cause::OutOfMemory { asked: layout.size() });
        let header = metadata.alloc(header_layout).ok_or_else(no_memory)?;
        let memory = account.alloc(layout, chunks * size).inspect_err(|_| {
            // SAFETY: the header was just allocated with this layout.
            unsafe { metadata.free(header, header_layout) }
        })?;
        // SAFETY: both pieces are fresh. The header has room for itself and its groups, and each
        // group's first chunk is within `memory`.
        unsafe {
            poison::poison(memory, layout.size());
            let block = Self::write(header, PoolHeader { chunks, groups: [] });
            for (index, (group, all_free)) in block.groups().enumerate() {
                group.write(Group {
                    free: FreeMask::new(all_free, None),
                    first_chunk: memory.add(index * GROUP_CHUNKS * stride),
                    class: NonNull::from(class),
                });
            }
            Ok(block)
        }
    }

    /// # Safety
    /// The arguments are those of `new`, no chunk is in use, and no class leads to its groups.
    pub(in crate::pool) unsafe fn free(self, class: &Class, account: &Account, metadata: &Source) {
        let (chunks, size) = (self.chunks(), class.size());
        // SAFETY: `new` checked this layout and allocated both pieces.
        unsafe {
            let layout =
                Layout::from_size_align_unchecked(chunks * class.stride(), chunk_align(size));
            class.shape.check_all_free(self.start(), chunks, account);
            account.free(self.start(), layout, chunks * size);
            metadata.free(self.memory(), header_layout(chunks));
        }
    }

    pub(in crate::pool) fn chunks(&self) -> usize {
        self.chunks
    }

    pub(in crate::pool) fn start(&self) -> NonNull<u8> {
        // SAFETY: we own the header, and this field never changes.
        unsafe { self.first_group().as_ref() }.first_chunk
    }

    pub(in crate::pool) fn first_group(&self) -> NonNull<Group> {
        // SAFETY: the groups follow the header in one allocation.
        unsafe { self.memory().add(Self::BYTES).cast() }
    }

    /// Each group, with its bits when all its chunks are free.
    pub(in crate::pool) fn groups(
        &self,
    ) -> impl DoubleEndedIterator<Item = (NonNull<Group>, u64)> + use<> {
        let (first, chunks) = (self.first_group(), self.chunks());
        (0..chunks.div_ceil(GROUP_CHUNKS)).map(move |index| {
            let absent = GROUP_CHUNKS.saturating_sub(chunks - index * GROUP_CHUNKS);
            // SAFETY: the header has this many groups.
            (unsafe { first.add(index) }, u64::MAX >> absent)
        })
    }
}

fn header_layout(chunks: usize) -> Layout {
    let size = Block::BYTES + chunks.div_ceil(GROUP_CHUNKS) * size_of::<Group>();
    // A group is far smaller than its chunks, whose layout was valid.
    Layout::from_size_align(size, Block::ALIGN).expect("a header is smaller than its block")
}

pub(in crate::pool) type Blocks = BlockStack<PoolHeader>;
