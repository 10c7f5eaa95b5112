//! glibc's own allocator. `System` would lead back to us.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{CStr, c_void};

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use spawnpool::__private::{stop_for_lack_of_memory, without_signals};

/// What `malloc` aligns to.
pub(crate) const ALIGN: usize = 16;

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut u8;
    safe fn __libc_calloc(count: usize, size: usize) -> *mut u8;
    safe fn __libc_memalign(align: usize, size: usize) -> *mut u8;
    fn __libc_realloc(memory: *mut u8, size: usize) -> *mut u8;
    fn __libc_free(memory: *mut u8);
}

/// Enough for the recorder to write what it has, should the game take all the addresses that `ulimit -v` allows.
const RESERVE_BYTES: usize = 3 << 20;
static RESERVE: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());

/// Only we use glibc's allocator, so these settings do not change the game.
pub(crate) fn prepare_for_recording() {
    // SAFETY: the calls take no pointers.
    unsafe {
        // The writer's thread would otherwise reserve 64 MiB of addresses for an arena of its own.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // The reserve must stay with glibc when it is freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, (RESERVE_BYTES + 4096) as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * RESERVE_BYTES as i32);
    }
    RESERVE.store(__libc_malloc(RESERVE_BYTES), Relaxed);
}

/// A failure of our own allocation would abort the game. So the first one frees the reserve, and ends the recording.
fn with_reserve(call: impl Fn() -> *mut u8) -> *mut u8 {
    without_signals(|| {
        let memory = call();
        if !memory.is_null() {
            return memory;
        }
        stop_for_lack_of_memory();
        // SAFETY: it is null or glibc's block, and the swap gives it to one caller.
        unsafe { __libc_free(RESERVE.swap(std::ptr::null_mut(), Relaxed)) };
        call()
    })
}

/// No signal handler runs during a call, since one that forks would wait for the lock that glibc holds for it.
pub(crate) struct Glibc;

// SAFETY: glibc gives blocks of at least the size and alignment that it is asked for.
unsafe impl GlobalAlloc for Glibc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        with_reserve(|| match layout.align() {
            ..=ALIGN => __libc_malloc(layout.size()),
            align => __libc_memalign(align, layout.size()),
        })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.align() <= ALIGN {
            return with_reserve(|| __libc_calloc(1, layout.size()));
        }
        // SAFETY: the layout is the caller's, and the memory is fresh and this large.
        unsafe {
            let memory = self.alloc(layout);
            if !memory.is_null() {
                memory.write_bytes(0, layout.size());
            }
            memory
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, _layout: Layout) {
        // SAFETY: passed on from the caller.
        without_signals(|| unsafe { __libc_free(memory) });
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: passed on from the caller; the new block is apart from the old.
        with_reserve(|| unsafe {
            if layout.align() <= ALIGN {
                return __libc_realloc(memory, new_size);
            }
            let moved = __libc_memalign(layout.align(), new_size);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(memory, layout.size().min(new_size));
                __libc_free(memory);
            }
            moved
        })
    }
}

/// The function of this name that ours hides, or null.
pub(crate) fn hidden(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string. A failure must not show in the program's next `dlerror`.
    unsafe {
        let found = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        if found.is_null() {
            libc::dlerror();
        }
        found
    }
}

/// For the blocks of the allocator that we hide. A library that is bound to glibc's own `malloc` can
/// hand the program one, and so can the `strdup` of an allocator that the program links.
///
/// Each call needs such a block that is in use.
pub(crate) mod foreign {
    use std::ffi::c_void;
    use std::mem::transmute;
    use std::ptr::{NonNull, null_mut};
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

    static KNOWN: [AtomicPtr<c_void>; 3] = [const { AtomicPtr::new(null_mut()) }; 3];

    /// The `operator delete` that ours has replaced, which is stored before ours can be called.
    pub(crate) static DELETE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

    /// The constructor calls it, since a later look could wait for the loader's lock.
    pub(crate) fn find_functions() {
        for (known, name) in KNOWN.iter().zip([c"free", c"realloc", c"malloc_usable_size"]) {
            known.store(super::keeping_errno(|| super::hidden(name)), Relaxed);
        }
    }

    /// glibc has each, so it is never null.
    fn function(index: usize) -> *mut c_void {
        if KNOWN[index].load(Relaxed).is_null() {
            find_functions();
        }
        KNOWN[index].load(Relaxed)
    }

    pub(crate) unsafe fn free(memory: NonNull<u8>) {
        type Free = unsafe extern "C" fn(NonNull<u8>);
        // SAFETY: here and below, the function has this type.
        unsafe { transmute::<*mut c_void, Free>(function(0))(memory) }
    }

    /// The block may be from a plugin's replaced `new`. Such a plugin redirects the `free` that this operator calls.
    pub(crate) unsafe fn delete(memory: NonNull<u8>) {
        type Delete = unsafe extern "C" fn(NonNull<u8>);
        // SAFETY: as above.
        unsafe { transmute::<*mut c_void, Delete>(DELETE.load(Relaxed))(memory) }
    }

    pub(crate) unsafe fn realloc(memory: NonNull<u8>, size: usize) -> *mut u8 {
        type Realloc = unsafe extern "C" fn(NonNull<u8>, usize) -> *mut u8;
        // SAFETY: as above.
        unsafe { transmute::<*mut c_void, Realloc>(function(1))(memory, size) }
    }

    pub(crate) unsafe fn usable_size(memory: NonNull<u8>) -> usize {
        type UsableSize = unsafe extern "C" fn(NonNull<u8>) -> usize;
        // SAFETY: as above.
        unsafe { transmute::<*mut c_void, UsableSize>(function(2))(memory) }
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
