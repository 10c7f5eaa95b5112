//! glibc's own allocator. `System` would lead back to us.

use std::alloc::{GlobalAlloc, Layout};

/// What `malloc` aligns to.
pub(crate) const ALIGN: usize = 16;

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut u8;
    safe fn __libc_calloc(count: usize, size: usize) -> *mut u8;
    safe fn __libc_memalign(align: usize, size: usize) -> *mut u8;
    pub(crate) fn __libc_realloc(memory: *mut u8, size: usize) -> *mut u8;
    pub(crate) fn __libc_free(memory: *mut u8);
}

pub(crate) struct Glibc;

// SAFETY: glibc gives blocks of at least the size and alignment that it is asked for.
unsafe impl GlobalAlloc for Glibc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match layout.align() {
            ..=ALIGN => __libc_malloc(layout.size()),
            align => __libc_memalign(align, layout.size()),
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.align() <= ALIGN {
            return __libc_calloc(1, layout.size());
        }
        let memory = __libc_memalign(layout.align(), layout.size());
        if !memory.is_null() {
            // SAFETY: it is fresh, and this large.
            unsafe { memory.write_bytes(0, layout.size()) };
        }
        memory
    }

    unsafe fn dealloc(&self, memory: *mut u8, _layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { __libc_free(memory) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: passed on from the caller; the new block is apart from the old.
        unsafe {
            if layout.align() <= ALIGN {
                return __libc_realloc(memory, new_size);
            }
            let moved = __libc_memalign(layout.align(), new_size);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(memory, layout.size().min(new_size));
                __libc_free(memory);
            }
            moved
        }
    }
}

/// # Safety
/// `memory` is a block of glibc's that is in use.
pub(crate) unsafe fn usable_size(memory: *mut u8) -> usize {
    type UsableSize = unsafe extern "C" fn(*mut u8) -> usize;
    // SAFETY: this is glibc's function of that name, which it exports under no other.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"malloc_usable_size".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<UsableSize>>(next)
            .map_or(0, |size| size(memory))
    }
}

pub(crate) fn set_errno(value: libc::c_int) {
    // SAFETY: the pointer is to this thread's own variable.
    unsafe { *libc::__errno_location() = value };
}

/// Our system calls must not show in the caller's `errno`.
#[inline]
pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: as above.
    unsafe {
        let (errno, before) = (libc::__errno_location(), *libc::__errno_location());
        let result = work();
        *errno = before;
        result
    }
}
