//! What only Linux lets us do with the pages behind a mapping: move them, look at them, and choose their size.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::time::Duration;

use super::Move;
use super::memory::{map_at, page_bytes, unmap};

/// Lengthens a mapping, and moves it without a copy if it must. What is added is zeroed.
///
/// # Safety
/// The range is whole OS pages of a mapping of ours. On success only the result is used.
pub(crate) unsafe fn remap(memory: NonNull<u8>, old: usize, new: usize) -> Option<NonNull<u8>> {
    // SAFETY: the mapping is ours to move.
    let moved = unsafe { libc::mremap(memory.as_ptr().cast(), old, new, libc::MREMAP_MAYMOVE) };
    NonNull::new(moved.cast()).filter(|_| moved != libc::MAP_FAILED)
}

/// Moves the memory behind one range to another, and unmaps the first.
///
/// # Safety
/// Both are whole OS pages of mappings of ours that nothing uses, and the second is fresh.
pub(crate) unsafe fn move_pages(from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> Move {
    // SAFETY: both ranges are ours to replace. Afterwards `to` is only a hint, and only what that gives is unmapped.
    unsafe {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        if libc::mremap(from.as_ptr().cast(), bytes, bytes, flags, to.as_ptr()) != libc::MAP_FAILED
        {
            return Move::Done;
        }
        // Older kernels unmap the destination, and only then find that the source is two mappings.
        match map_at(to.as_ptr(), bytes, 0) {
            Some(again) if again == to => Move::Refused,
            elsewhere => {
                elsewhere.inspect(|&memory| unmap(memory, bytes));
                Move::Lost
            }
        }
    }
}

/// How long `work` holds the calling thread up. If the thread is preempted meanwhile, only its processor time counts.
pub(crate) fn time_of(work: impl FnOnce()) -> Duration {
    // SAFETY: zeroes are valid for both types, and the pointers are to our own variables.
    let read = || unsafe {
        let (mut usage, mut time) = core::mem::zeroed::<(libc::rusage, libc::timespec)>();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time);
        (usage.ru_nivcsw, Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    };
    let ((preemptions, processor_time), start) = (read(), std::time::Instant::now());
    work();
    match (start.elapsed(), read()) {
        (elapsed, (later, _)) if later == preemptions => elapsed,
        (_, (_, later)) => later.saturating_sub(processor_time),
    }
}

/// Whether three quarters of a range of up to 2 MiB are resident. `None` if that cannot be known.
pub(crate) fn is_mostly_resident(addresses: core::ops::Range<usize>) -> Option<bool> {
    let (page, mut flags) = (page_bytes(), [0u8; 512]);
    let start = addresses.start.next_multiple_of(page);
    let flags = flags.get_mut(..addresses.end.checked_sub(start)? / page)?;
    let first = core::ptr::without_provenance_mut(start);
    // SAFETY: there is a flag for each page, and the addresses are only looked up.
    let is_known = unsafe { libc::mincore(first, flags.len() * page, flags.as_mut_ptr()) } == 0;
    let resident = flags.iter().filter(|&flag| flag & 1 == 1).count();
    (is_known && !flags.is_empty()).then_some(4 * resident >= 3 * flags.len())
}

/// Only advice: it changes no contents.
pub(crate) fn prefer_huge_pages(memory: NonNull<u8>, bytes: usize, are_wanted: bool) {
    // SAFETY: neither kind of advice changes what any address holds.
    unsafe {
        libc::madvise(
            memory.as_ptr().cast(),
            bytes,
            if are_wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE },
        );
    }
}

/// Takes a range's page faults now, where the OS can. It changes no contents.
pub(crate) fn populate(memory: NonNull<u8>, bytes: usize) {
    // SAFETY: this advice does not change what any address holds.
    unsafe {
        let before = memory.addr().get() % page_bytes();
        libc::madvise(
            memory.as_ptr().wrapping_sub(before).cast(),
            before + bytes,
            libc::MADV_POPULATE_WRITE,
        );
    }
}
