//! Virtual memory on Linux, macOS and their kin.

#![allow(unsafe_code)]

use core::ptr::{NonNull, null_mut};

fn sysconf(name: libc::c_int) -> Option<usize> {
    // SAFETY: the call takes no pointers.
    usize::try_from(unsafe { libc::sysconf(name) }).ok()
}

pub(crate) fn page_bytes() -> usize {
    sysconf(libc::_SC_PAGESIZE).unwrap_or(64 * 1024)
}

pub(crate) fn processor_count() -> usize {
    sysconf(libc::_SC_NPROCESSORS_ONLN).unwrap_or(1)
}

pub(crate) fn physical_bytes() -> Option<usize> {
    sysconf(libc::_SC_PHYS_PAGES).map(|pages| pages.saturating_mul(page_bytes()))
}

/// # Safety
/// With `MAP_FIXED`, the range is ours and nothing in it is needed.
pub(super) unsafe fn map_at(at: *mut u8, bytes: usize, flags: libc::c_int) -> Option<NonNull<u8>> {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON | flags);
    // SAFETY: with `MAP_FIXED` the caller gives up the range; otherwise the address is only a hint.
    let memory = unsafe { libc::mmap(at.cast(), bytes, access, flags, -1, 0) };
    NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED)
}

/// Zeroed memory. With an alignment above the OS's page, `bytes` is a multiple of that page.
pub(crate) fn map(bytes: usize, align: usize) -> Option<NonNull<u8>> {
    // SAFETY: nothing is mapped at a fixed address, and only what was just mapped is unmapped.
    unsafe {
        // Addresses count against `ulimit -v`, so first try without a surplus: where the OS likes,
        // then at the aligned address below that.
        let mut hint = null_mut();
        for _ in 0..2 {
            let memory = map_at(hint, bytes, 0)?;
            if memory.addr().get().is_multiple_of(align) {
                return Some(memory);
            }
            unmap(memory, bytes);
            hint = memory.as_ptr().map_addr(|address| address & !(align - 1));
        }
        let wide = map_at(null_mut(), bytes.checked_add(align)?, 0)?;
        let before = wide.addr().get().wrapping_neg() % align;
        if before > 0 {
            unmap(wide, before);
        }
        unmap(wide.add(before + bytes), align - before);
        Some(wide.add(before))
    }
}

/// Zeroed memory that is aligned to its size, a power of two.
pub(crate) fn map_aligned(bytes: usize) -> Option<NonNull<u8>> {
    map(bytes, bytes)
}

/// # Safety
/// The range is whole OS pages of mappings of ours that are not used again.
pub(crate) unsafe fn unmap(memory: NonNull<u8>, bytes: usize) {
    // SAFETY: the mapping is ours, and the caller has given it up.
    unsafe {
        // At the OS's limit on mappings, none can be split. Then only the addresses are lost.
        if libc::munmap(memory.as_ptr().cast(), bytes) != 0 {
            discard(memory, bytes);
        }
    }
}

/// Gives the OS the memory behind a range that stays mapped. `DISCARD_ZEROES` says what it then holds.
///
/// # Safety
/// The range is whole OS pages of a mapping of ours, and nothing in it is needed.
pub(crate) unsafe fn discard(memory: NonNull<u8>, bytes: usize) -> bool {
    // SAFETY: the pages are ours, and the caller has given up their contents.
    unsafe {
        if cfg!(target_vendor = "apple") {
            // Advice would leave the pages in the process's footprint. If this fails, XNU keeps the old mapping.
            map_at(memory.as_ptr(), bytes, libc::MAP_FIXED).is_some()
        } else {
            libc::madvise(memory.as_ptr().cast(), bytes, libc::MADV_DONTNEED) == 0
        }
    }
}

/// Asks the kernel, by a call that reads a word and moves no waiter. Every sandbox allows it.
#[cfg(any(target_os = "linux", target_os = "android"))]
#[cold]
pub(crate) fn is_readable(page: usize) -> bool {
    #[cfg(target_os = "android")]
    use libc::__errno as errno_location;
    #[cfg(target_os = "linux")]
    use libc::__errno_location as errno_location;

    let command = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks the address. `errno` is this thread's own, and is put back.
    unsafe {
        let (errno, before) = (errno_location(), *errno_location());
        let status = libc::syscall(libc::SYS_futex, page, command, 0usize, 0usize, page, 0usize);
        let cause = errno.replace(before);
        status == 0 || cause == libc::EAGAIN
    }
}

/// Asks the kernel, by a call that reads a path from there and changes nothing.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
#[cold]
pub(crate) fn is_readable(page: usize) -> bool {
    // SAFETY: the kernel checks the address.
    let status = unsafe { libc::access(core::ptr::without_provenance(page), libc::F_OK) };
    status == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}
