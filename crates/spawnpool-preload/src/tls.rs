//! The library's words for each thread, in the initial-exec model.
//!
//! A `thread_local!` in a shared library goes through `__tls_get_addr`, which is slow and may call
//! `malloc`. Stable Rust cannot choose the model, hence the assembly.

use std::arch::{asm, global_asm};

use spawnpool::__private::{
    MallocTracker, NOT_STARTED, ThreadCache, ThreadLocals, ThreadState, uncharged,
    use_thread_locals_at,
};

use crate::glibc;

global_asm!(
    ".pushsection .tdata,\"awT\",%progbits",
    ".p2align 3",
    ".globl spawnpool_preload_locals",
    ".hidden spawnpool_preload_locals",
    ".type spawnpool_preload_locals,%object",
    "spawnpool_preload_locals:",
    ".quad {first}, {first}",
    ".zero {rest}",
    ".popsection",
    first = sym NOT_STARTED,
    rest = const size_of::<ThreadLocals>() - 16,
);

/// From the thread pointer to the words.
#[inline(always)]
fn offset() -> isize {
    let offset;
    // SAFETY: the loader puts it there, as the ABI lays down.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {}, qword ptr [rip + spawnpool_preload_locals@GOTTPOFF]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {0}, :gottprel:spawnpool_preload_locals",
            "ldr {0}, [{0}, :gottprel_lo12:spawnpool_preload_locals]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

/// The state in the first word or the second.
#[inline(always)]
fn state<const WORD: usize>() -> &'static ThreadState {
    let state: *const ThreadState;
    // SAFETY: both of this thread's words always point to a state, which lasts for the rest of our call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, qword ptr fs:[{0} + {1}]",
            inout(reg) offset() => state,
            const 8 * WORD,
            options(pure, readonly, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "mrs {0}, tpidr_el0",
            "add {0}, {0}, {1}",
            "ldr {0}, [{0}, {2}]",
            out(reg) state,
            in(reg) offset(),
            const 8 * WORD,
            options(pure, readonly, nostack, preserves_flags),
        );
        &*state
    }
}

/// The cache for the fast paths. It is a closed one while calls may have to be recorded.
#[inline(always)]
pub(crate) fn quick_cache() -> ThreadCache<'static> {
    // SAFETY: here and below, the state is the one that this thread points to.
    unsafe { ThreadCache::of(state::<0>()) }
}

pub(crate) fn has_quick_cache() -> bool {
    !std::ptr::eq(state::<0>(), &NOT_STARTED)
}

#[inline(always)]
pub(crate) fn tracker() -> Option<MallocTracker<'static>> {
    // SAFETY: as above.
    unsafe { MallocTracker::of(state::<1>()) }
}

/// Every call of the library that looks for its thread's state must be within this, or come after one. It keeps
/// `errno`.
#[inline]
pub(crate) fn in_library<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: every thread has such words there, and this comes before the library's first use of its own.
    unsafe { use_thread_locals_at(offset()) };
    glibc::keeping_errno(work)
}

/// Leaves what `work` allocates out of the profile and the list of leaks.
pub(crate) fn uncounted<R>(work: impl FnOnce() -> R) -> R {
    in_library(|| uncharged(work))
}
