//! A fallback whose blocks can be freed without their size.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct FallbackHeader {
    size: usize,
    /// Made from the address, to tell our blocks from another allocator's.
    seal: u32,
    /// The block's tag. A block in a region has its own in `Tags`.
    pub(crate) tag: u16,
    align_log: u8,
}

impl FallbackHeader {
    /// # Safety
    /// There are 16 bytes before `memory`.
    pub(crate) unsafe fn of(memory: NonNull<u8>) -> NonNull<Self> {
        // SAFETY: the header is those 16 bytes.
        unsafe { memory.cast::<Self>().sub(1) }
    }

    fn seal(memory: NonNull<u8>) -> u32 {
        (memory.addr().get() >> 4) as u32 | 1 << 31
    }

    pub(super) fn layout(self, memory: NonNull<u8>) -> Option<Layout> {
        let align = 1usize
            .checked_shl(self.align_log.into())
            .filter(|_| self.seal == Self::seal(memory))?;
        Layout::from_size_align(self.size, align).ok()
    }
}

/// Whether a block outside the regions is ours.
///
/// # Safety
/// There are 16 readable bytes before `memory`.
pub(crate) unsafe fn is_headed(memory: NonNull<u8>) -> bool {
    // SAFETY: the caller vouches for those bytes, and any bits are a header.
    unsafe { FallbackHeader::of(memory).read_unaligned() }.layout(memory).is_some()
}

/// A fallback that keeps each block's layout in front of it.
pub struct Headed<F>(pub F);

/// The whole allocation. The block starts one alignment into it.
fn with_header(layout: Layout) -> Option<Layout> {
    let align = layout.align().max(size_of::<FallbackHeader>());
    Layout::from_size_align(layout.size().checked_add(align)?, align).ok()
}

/// # Safety
/// `alloc` gives null or memory with the layout that it is passed.
unsafe fn headed(layout: Layout, alloc: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    let Some(whole) = with_header(layout) else { return null_mut() };
    let Some(start) = NonNull::new(alloc(whole)) else { return null_mut() };
    // SAFETY: there is space for the header before the block.
    unsafe {
        let (memory, align_log) = (start.add(whole.align()), layout.align().ilog2() as u8);
        FallbackHeader::of(memory).write(FallbackHeader {
            size: layout.size(),
            seal: FallbackHeader::seal(memory),
            tag: 0,
            align_log,
        });
        memory.as_ptr()
    }
}

// SAFETY: each block lies within one of `F`'s, which goes back with the layout that it was allocated with.
unsafe impl<F: GlobalAlloc> GlobalAlloc for Headed<F> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the whole has a size.
        unsafe { headed(layout, |whole| self.0.alloc(whole)) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { headed(layout, |whole| self.0.alloc_zeroed(whole)) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: it was allocated with this layout, which therefore has a whole.
        unsafe {
            let whole = with_header(layout).unwrap_unchecked();
            self.0.dealloc(memory.sub(whole.align()), whole);
        }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new) = Layout::from_size_align(new_size, layout.align()) else { return null_mut() };
        // SAFETY: as above; the alignment, and so the block's offset, stays the same.
        unsafe {
            let old = with_header(layout).unwrap_unchecked();
            headed(new, |whole| self.0.realloc(memory.sub(old.align()), old, whole.size()))
        }
    }
}

#[test]
fn a_seal_holds_for_one_address() {
    let address =
        |offset: usize| NonNull::new(core::ptr::without_provenance_mut(0x1000 + offset)).unwrap();
    let header =
        FallbackHeader { size: 100, seal: FallbackHeader::seal(address(0)), tag: 0, align_log: 4 };
    assert_eq!([0, 16].map(|offset| header.layout(address(offset)).is_some()), [true, false]);
    assert!(header.seal >= 1 << 31, "a small number of another allocator is no seal");
}
