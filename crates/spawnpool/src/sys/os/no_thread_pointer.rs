//! Where we do not know the layout of thread-locals, each use of one takes a call.

use core::ptr::NonNull;

pub(crate) const HAS_THREAD_POINTER: bool = false;

pub(crate) fn read_thread_word(_offset: isize) -> Option<NonNull<()>> {
    None
}

pub(crate) fn expose_thread_word(_word: *mut *const (), _known_offset: isize) -> Option<isize> {
    None
}

pub(crate) fn thread_local_at(_offset: isize) -> Option<NonNull<()>> {
    None
}

#[allow(dead_code, reason = "only the C library and systems that unload us ask")]
pub(crate) fn early_library_offset(_address: usize) -> Option<isize> {
    None
}
