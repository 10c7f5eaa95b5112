//! Virtual memory on Windows. A mapping is committed for as long as it lasts.

#![allow(unsafe_code)]

use core::ptr::{NonNull, null};

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, MEM_RESET, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE,
    PAGE_GUARD, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc, VirtualFree, VirtualQuery,
    VirtualUnlock,
};
use windows_sys::Win32::System::SystemInformation::{
    GetSystemInfo, GlobalMemoryStatusEx, MEMORYSTATUSEX, SYSTEM_INFO,
};

/// Another thread would have to take the very addresses each time.
const MAP_ATTEMPTS: usize = 16;

fn system_info() -> SYSTEM_INFO {
    let mut system = SYSTEM_INFO::default();
    // SAFETY: the pointer is to our own variable.
    unsafe { GetSystemInfo(&mut system) };
    system
}

pub(crate) fn page_bytes() -> usize {
    system_info().dwPageSize as usize
}

pub(crate) fn processor_count() -> usize {
    system_info().dwNumberOfProcessors as usize
}

pub(crate) fn physical_bytes() -> Option<usize> {
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the pointer is to our own variable, which has its length.
    let is_known = unsafe { GlobalMemoryStatusEx(&mut status) } != 0;
    status.ullTotalPhys.try_into().ok().filter(|_| is_known)
}

/// Zeroed memory. It declines an alignment above 64 KiB.
pub(crate) fn map(bytes: usize, align: usize) -> Option<NonNull<u8>> {
    // SAFETY: the OS chooses the addresses.
    let map = || unsafe { VirtualAlloc(null(), bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) };
    NonNull::new((align <= 64 * 1024).then(map)?.cast())
}

/// Zeroed memory that is aligned to its size, a power of two.
pub(crate) fn map_aligned(bytes: usize) -> Option<NonNull<u8>> {
    // Part of a reservation cannot be released, so find space for twice as much and map within that.
    for _ in 0..MAP_ATTEMPTS {
        // SAFETY: reserving fails on addresses that are in use, and only our own probe is released.
        let memory = unsafe {
            let probe =
                NonNull::new(VirtualAlloc(null(), 2 * bytes, MEM_RESERVE, PAGE_NOACCESS))?.as_ptr();
            VirtualFree(probe, 0, MEM_RELEASE);
            let start = probe.map_addr(|address| address.next_multiple_of(bytes));
            VirtualAlloc(start, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)
        };
        if !memory.is_null() {
            return NonNull::new(memory.cast());
        }
    }
    None
}

/// # Safety
/// The range came from `map_aligned`, and is not used again.
pub(crate) unsafe fn unmap(memory: NonNull<u8>, _bytes: usize) {
    // SAFETY: the mapping is ours, and the caller has given it up.
    unsafe { VirtualFree(memory.as_ptr().cast(), 0, MEM_RELEASE) };
}

/// Gives the OS the memory behind a range that stays mapped. Its contents are then unknown.
///
/// Decommitting would give zeroes, but at the commit limit the range could not be committed again.
///
/// # Safety
/// The range is whole OS pages of a mapping of ours, and nothing in it is needed.
pub(crate) unsafe fn discard(memory: NonNull<u8>, bytes: usize) -> bool {
    // SAFETY: the pages are ours, and the caller has given up their contents.
    unsafe {
        let is_reset =
            !VirtualAlloc(memory.as_ptr().cast(), bytes, MEM_RESET, PAGE_READWRITE).is_null();
        // For pages that are not locked, this reports an error and takes them out of the working set.
        VirtualUnlock(memory.as_ptr().cast(), bytes);
        is_reset
    }
}

#[cold]
pub(crate) fn is_readable(page: usize) -> bool {
    let mut found = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the address is only looked up, and the result goes to our own variable.
    unsafe { VirtualQuery(core::ptr::without_provenance(page), &mut found, size_of_val(&found)) };
    found.State == MEM_COMMIT && found.Protect & (PAGE_NOACCESS | PAGE_EXECUTE | PAGE_GUARD) == 0
}
