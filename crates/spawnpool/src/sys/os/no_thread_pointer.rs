//! Where we do not know the layout of thread-locals, each use of one takes a call.

pub(crate) const HAS_THREAD_POINTER: bool = false;

pub(crate) fn read_thread_word(_offset: isize) -> *const () {
    core::ptr::null()
}

pub(crate) fn fixed_thread_offset(_address: usize) -> Option<isize> {
    None
}

#[cfg(feature = "__unsized")]
pub(crate) fn early_library_offset(_address: usize) -> Option<isize> {
    None
}
