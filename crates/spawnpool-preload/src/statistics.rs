//! glibc's calls that tell of the heap, and `malloc_trim`. Its "mmapped" chunks are our large blocks.

use std::ffi::{c_int, c_uint};

use crate::glibc::set_errno;
use spawnpool::__private::ThreadCache;

use crate::counting::slow_path;

#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_padding: usize) -> c_int {
    slow_path(ThreadCache::trim).into()
}

/// We do not count free chunks, and have no fast bins.
#[unsafe(no_mangle)]
extern "C" fn mallinfo2() -> libc::mallinfo2 {
    let heap = slow_path(ThreadCache::info);
    let [arena, in_use] = [heap.reserved, heap.live].map(|bytes| bytes.saturating_sub(heap.large));
    libc::mallinfo2 {
        arena,
        ordblks: 0,
        smblks: 0,
        hblks: heap.large_count,
        hblkhd: heap.large,
        usmblks: 0,
        fsmblks: 0,
        uordblks: in_use,
        fordblks: arena.saturating_sub(in_use),
        keepcost: heap.dirty,
    }
}

/// Its numbers wrap, as glibc's do.
#[unsafe(no_mangle)]
extern "C" fn mallinfo() -> libc::mallinfo {
    let (info, narrow) = (mallinfo2(), |number: usize| (number as c_uint).cast_signed());
    libc::mallinfo {
        arena: narrow(info.arena),
        ordblks: 0,
        smblks: 0,
        hblks: narrow(info.hblks),
        hblkhd: narrow(info.hblkhd),
        usmblks: 0,
        fsmblks: 0,
        uordblks: narrow(info.uordblks),
        fordblks: narrow(info.fordblks),
        keepcost: narrow(info.keepcost),
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc_stats() {
    unsafe extern "C" {
        static stderr: *mut libc::FILE;
    }
    let info = mallinfo2();
    let format = c"Total (incl. mmap):\nsystem bytes     = %10zu\nin use bytes     = %10zu\n";
    // SAFETY: the arguments match the format.
    unsafe {
        libc::fprintf(
            stderr,
            format.as_ptr(),
            info.arena + info.hblkhd,
            info.uordblks + info.hblkhd,
        )
    };
}

/// The totals of glibc's document, with no heap of its own.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_info(options: c_int, file: *mut libc::FILE) -> c_int {
    if options != 0 {
        set_errno(libc::EINVAL);
        return -1;
    }
    let info = mallinfo2();
    let format = c"<malloc version=\"1\">\n<total type=\"rest\" count=\"0\" size=\"%zu\"/>\n\
        <total type=\"mmap\" count=\"%zu\" size=\"%zu\"/>\n<system type=\"current\" size=\"%zu\"/>\n</malloc>\n";
    // SAFETY: the caller gives an open file, and the arguments match the format.
    unsafe {
        libc::fprintf(file, format.as_ptr(), info.fordblks, info.hblks, info.hblkhd, info.arena)
    };
    0
}
