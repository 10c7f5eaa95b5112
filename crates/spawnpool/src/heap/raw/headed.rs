//! A fallback whose blocks can be freed without their size.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::sys::os;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct FallbackHeader {
    size: usize,
    /// A check value made from the block's address and that of one of our statics. It tells our blocks from those of
    /// another allocator, or of another copy of this library.
    seal: u32,
    /// The block's tag. A block in a region has its tag in the side table of `tags.rs` instead.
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
        ((memory.addr().get() ^ AT_PAGE_START.as_ptr().addr()) >> 4) as u32 | 1 << 31
    }

    fn layout(self, memory: NonNull<u8>) -> Option<Layout> {
        let align = 1usize
            .checked_shl(self.align_log.into())
            .filter(|_| self.seal == Self::seal(memory))?;
        Layout::from_size_align(self.size, align).ok()
    }
}

/// The smallest page that any system has.
const PAGE_BYTES: usize = 4096;

/// How many of our live blocks start at the start of an OS page. Other allocators have many such blocks, often with
/// nothing mapped before them, so while this is 0 we do not look for a header there.
static AT_PAGE_START: AtomicUsize = AtomicUsize::new(0);

fn begins_page(memory: *mut u8) -> bool {
    memory.addr().is_multiple_of(PAGE_BYTES)
}

/// The layout of a block outside the regions, if it is ours.
///
/// # Safety
/// `memory` is a block in use, of any allocator.
#[inline]
pub(crate) unsafe fn headed_layout(memory: NonNull<u8>) -> Option<Layout> {
    let address = memory.addr().get();
    let has_header = address.is_multiple_of(size_of::<FallbackHeader>())
        && (!begins_page(memory.as_ptr())
            || AT_PAGE_START.load(Relaxed) > 0 && os::is_readable(address - PAGE_BYTES));
    // SAFETY: the 16 bytes before the block are in its own OS page or in one that can be read, and any bits are a valid
    // header.
    has_header.then(|| unsafe { FallbackHeader::of(memory).read() }.layout(memory))?
}

/// A fallback that keeps each block's layout in front of it.
pub struct Headed<F>(pub F);

/// The layout of a block together with its header. The block's offset in it equals this layout's alignment.
fn with_header(layout: Layout) -> Option<Layout> {
    let align = layout.align().max(size_of::<FallbackHeader>());
    Layout::from_size_align(layout.size().checked_add(align)?, align).ok()
}

/// # Safety
/// `alloc` gives null or memory with the layout that it is passed.
unsafe fn headed(layout: Layout, alloc: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    let Some(whole) = with_header(layout) else { return null_mut() };
    let Some(start) = NonNull::new(alloc(whole)) else { return null_mut() };
    // SAFETY: the block starts `whole.align()` bytes into the allocation, which is at least the size of a header.
    unsafe {
        let (memory, align_log) = (start.add(whole.align()), layout.align().ilog2() as u8);
        FallbackHeader::of(memory).write(FallbackHeader {
            size: layout.size(),
            seal: FallbackHeader::seal(memory),
            tag: 0,
            align_log,
        });
        if begins_page(memory.as_ptr()) {
            AT_PAGE_START.fetch_add(1, Relaxed);
        }
        memory.as_ptr()
    }
}

fn note_gone(memory: *mut u8) {
    if begins_page(memory) {
        AT_PAGE_START.fetch_sub(1, Relaxed);
    }
}

// SAFETY: each block lies within one of `F`'s, which goes back with the layout that it was allocated with.
unsafe impl<F: GlobalAlloc> GlobalAlloc for Headed<F> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `whole` includes the header, so its size is not zero, and `F` returns null or memory with that
        // layout.
        unsafe { headed(layout, |whole| self.0.alloc(whole)) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `whole` includes the header, so its size is not zero, and `F` returns null or memory with that
        // layout.
        unsafe { headed(layout, |whole| self.0.alloc_zeroed(whole)) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the block was allocated with this layout, so `with_header` succeeded then, and gives the layout of
        // `F`'s block again.
        unsafe {
            let whole = with_header(layout).unwrap_unchecked();
            // The seal is erased, since this address may become another allocator's block.
            FallbackHeader::of(NonNull::new_unchecked(memory)).as_mut().seal = 0;
            self.0.dealloc(memory.sub(whole.align()), whole);
        }
        note_gone(memory);
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new) = Layout::from_size_align(new_size, layout.align()) else { return null_mut() };
        // SAFETY: the block was allocated with this layout, so `with_header` gives the layout of `F`'s block again. The
        // alignment, and so the block's offset, stays the same.
        unsafe {
            let old = with_header(layout).unwrap_unchecked();
            let header = FallbackHeader::of(NonNull::new_unchecked(memory)).as_ptr();
            let seal = core::mem::take(&mut (*header).seal);
            let moved =
                headed(new, |whole| self.0.realloc(memory.sub(old.align()), old, whole.size()));
            if moved.is_null() {
                (*header).seal = seal;
            } else {
                note_gone(memory);
            }
            moved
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

#[cfg(all(any(unix, windows), not(miri)))]
#[test]
fn a_foreign_block_with_nothing_before_it_is_not_read() {
    let (heap, page) = (Headed(std::alloc::System), os::page_bytes());
    let layout = Layout::from_size_align(page, page).unwrap();
    let mapping = os::map(2 * page, page).unwrap();
    // SAFETY: the second page stands in for another allocator's block, and ours is freed once.
    unsafe {
        #[cfg(unix)]
        assert_eq!(libc::mprotect(mapping.as_ptr().cast(), page, libc::PROT_NONE), 0);
        #[cfg(windows)]
        {
            use windows_sys::Win32::System::Memory::{MEM_DECOMMIT, VirtualFree};
            assert_ne!(VirtualFree(mapping.as_ptr().cast(), page, MEM_DECOMMIT), 0);
        }
        assert_eq!(headed_layout(mapping.add(page)), None);
        let ours = NonNull::new(heap.alloc(layout)).unwrap();
        assert_eq!(
            [mapping.add(page), ours].map(|block| headed_layout(block)),
            [None, Some(layout)]
        );
        heap.dealloc(ours.as_ptr(), layout);
        os::unmap(mapping, 2 * page);
    }
}
