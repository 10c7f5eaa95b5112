//! The caller's own functions, as the source of a pool's blocks.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;

#[repr(C)]
pub(crate) struct Source {
    alloc: unsafe extern "C" fn(usize, usize, *mut c_void) -> *mut u8,
    free: unsafe extern "C" fn(*mut u8, usize, usize, *mut c_void),
    user: *mut c_void,
}

// SAFETY: the header asks that it may be called by every thread that uses the pool.
unsafe impl Sync for Source {}

// SAFETY: the header asks the same of the two functions.
unsafe impl GlobalAlloc for Source {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { (self.alloc)(layout.size(), layout.align(), self.user) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { (self.free)(memory, layout.size(), layout.align(), self.user) }
    }
}
