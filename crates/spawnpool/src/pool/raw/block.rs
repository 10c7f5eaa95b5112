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
use core::ops::Deref;
use core::ptr::NonNull;

use super::class::Class;
use super::lock_policy::LockPolicy;
use crate::backing::{Account, Source};
use crate::checks::poison;
use crate::error::{Cause, Result};
use crate::raw::{BlockStack, FreeMask, MASK_BITS, OpenList, OwnedHeader};

pub(super) const GROUP_CHUNKS: usize = MASK_BITS;

/// Up to 64 neighbouring chunks. Only the holder of the pool's lock may use `free`.
pub(super) struct Group {
    pub(super) free: FreeMask<Option<NonNull<Group>>>,
    pub(super) first_chunk: NonNull<u8>,
    /// The mask with a bit set for each chunk that the group has.
    pub(super) all: u64,
}

impl Group {
    #[inline(always)]
    pub(super) fn is_all_free(&self) -> bool {
        self.free.bits() == self.all
    }
}

pub(super) type OpenGroups = OpenList<Option<NonNull<Group>>>;

/// The header of a block, which never changes. The block's groups follow it in memory.
#[repr(C)]
pub(super) struct PoolHeader {
    start: NonNull<u8>,
    bytes: usize,
    /// The `Class` that the block belongs to.
    class: NonNull<()>,
    groups: [Group; 0],
}

impl PoolHeader {
    pub(super) fn start(&self) -> usize {
        self.start.addr().get()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline(always)]
    pub(super) fn class(&self) -> NonNull<()> {
        self.class
    }

    #[inline(always)]
    pub(super) fn offset_of(&self, address: NonNull<u8>) -> usize {
        address.addr().get().wrapping_sub(self.start.addr().get())
    }

    #[inline(always)]
    pub(super) fn contains(&self, address: NonNull<u8>) -> bool {
        self.offset_of(address) < self.bytes
    }
}

/// Owns a header and its chunks. Dropping a `Block` leaks them; `free` returns them to their sources.
pub(super) type Block = OwnedHeader<PoolHeader>;
pub(super) type Blocks = BlockStack<PoolHeader>;

impl Block {
    /// A block of `chunks` free chunks, at least one. Chunks with no space for values are bookkeeping, and
    /// come from `metadata` as the header does.
    pub(super) fn new<G: LockPolicy>(
        class: &Class<G>,
        chunks: usize,
        account: &Account,
        metadata: &Source,
    ) -> Result<Self> {
        let stride = class.chunks.shape.stride();
        let layout = account.array(chunks, stride, class.block_align())?;
        let charged = chunks * class.space();
        account.check(charged)?;
        let header_layout = header_layout(chunks);
        let no_memory = || account.error(Cause::OutOfMemory { asked: layout.size() });
        let header = metadata.alloc(header_layout).ok_or_else(no_memory)?;
        let start = match charged {
            0 => metadata.alloc(layout).ok_or_else(no_memory),
            _ => account.alloc(layout, charged),
        };
        // SAFETY: the header was just allocated with this layout.
        let start = start.inspect_err(|_| unsafe { metadata.free(header, header_layout) })?;
        // SAFETY: both pieces are fresh. The header has space for itself and its groups, and each
        // group's first chunk is within the block.
        unsafe {
            poison::poison(start, layout.size());
            let (bytes, class) = (layout.size(), NonNull::from(class).cast());
            let block = Self::write(header, PoolHeader { start, bytes, class, groups: [] });
            for (index, group) in block.groups(stride).enumerate() {
                let all = u64::MAX >> GROUP_CHUNKS.saturating_sub(chunks - index * GROUP_CHUNKS);
                let first_chunk = start.add(index * GROUP_CHUNKS * stride);
                group.write(Group { free: FreeMask::new(all, None), first_chunk, all });
            }
            Ok(block)
        }
    }

    /// # Safety
    /// The arguments are those of `new`, no chunk is in use, and nothing leads to the block.
    pub(super) unsafe fn free<G: LockPolicy>(
        self,
        class: &Class<G>,
        account: &Account,
        metadata: &Source,
    ) {
        let shape = class.chunks.shape;
        let chunks = self.bytes / shape.stride();
        // SAFETY: `new` checked this layout and allocated both pieces.
        unsafe {
            let layout = Layout::from_size_align_unchecked(self.bytes, class.block_align());
            shape.check_all_free(self.start, chunks, account);
            match chunks * class.space() {
                0 => {
                    poison::unpoison(self.start, self.bytes);
                    metadata.free(self.start, layout);
                }
                charged => account.free(self.start, layout, charged),
            }
            metadata.free(self.memory(), header_layout(chunks));
        }
    }

    /// A pointer to the header that also reaches the groups.
    #[inline]
    pub(super) fn as_ref(&self) -> BlockRef<'_> {
        // SAFETY: `self` owns the header, and the result borrows `self`.
        unsafe { BlockRef::from_raw(self.header_pointer()) }
    }

    /// Returns a pointer to each group. `stride` must be that of the block's class.
    pub(super) fn groups(
        &self,
        stride: usize,
    ) -> impl DoubleEndedIterator<Item = NonNull<Group>> + use<> {
        let (first, chunks) = (self.as_ref().first_group(), self.bytes / stride);
        (0..chunks.div_ceil(GROUP_CHUNKS))
            .map(move |index| NonNull::new(first.as_ptr().wrapping_add(index)).unwrap_or(first))
    }
}

/// A reference to a block that stays allocated for `'a`.
#[derive(Clone, Copy)]
pub(super) struct BlockRef<'a>(NonNull<PoolHeader>, core::marker::PhantomData<&'a PoolHeader>);

impl BlockRef<'_> {
    /// # Safety
    /// `header` came from `as_raw`, and its block is not freed while the result is used.
    #[inline(always)]
    pub(super) unsafe fn from_raw(header: NonNull<PoolHeader>) -> Self {
        Self(header, core::marker::PhantomData)
    }

    pub(super) fn as_raw(self) -> NonNull<PoolHeader> {
        self.0
    }

    #[inline(always)]
    pub(super) fn first_group(self) -> NonNull<Group> {
        // SAFETY: the groups follow the header in one allocation.
        unsafe { self.0.add(1).cast() }
    }
}

impl Deref for BlockRef<'_> {
    type Target = PoolHeader;

    #[inline(always)]
    fn deref(&self) -> &PoolHeader {
        // SAFETY: the contract of `from_raw` keeps the block allocated, and its header never changes.
        unsafe { self.0.as_ref() }
    }
}

fn header_layout(chunks: usize) -> Layout {
    let size = Block::BYTES + chunks.div_ceil(GROUP_CHUNKS) * size_of::<Group>();
    // A group is far smaller than its chunks, whose layout was valid.
    Layout::from_size_align(size, Block::ALIGN).expect("a header is smaller than its block")
}
