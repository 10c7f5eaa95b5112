//! Two thread-local pointers, in the initial-exec model.
//!
//! A `thread_local!` in a shared library goes through `__tls_get_addr`, which is slow and may call
//! `malloc`. Stable Rust cannot choose the model, hence the assembly.

use std::arch::{asm, global_asm};

use spawnpool::__private::ThreadCache;

use crate::thread::{NOT_STARTED, ThreadState};

global_asm!(
    ".pushsection .tdata,\"awT\",%progbits",
    ".p2align 3",
    ".globl spawnpool_preload_state",
    ".hidden spawnpool_preload_state",
    ".type spawnpool_preload_state,%object",
    "spawnpool_preload_state:",
    ".quad {first}",
    // The cache is a state's first field.
    ".quad {first}",
    ".popsection",
    first = sym NOT_STARTED,
);

#[repr(C)]
struct Slots {
    quick_cache: &'static ThreadCache,
    state: &'static ThreadState,
}

#[inline(always)]
fn slots() -> *mut Slots {
    let slot;
    // SAFETY: this adds the variable's offset to the thread pointer, as the ABI lays down.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {slot}, qword ptr fs:[0]",
            "add {slot}, qword ptr [rip + spawnpool_preload_state@GOTTPOFF]",
            slot = out(reg) slot,
            options(pure, nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "mrs {slot}, tpidr_el0",
            "adrp {offset}, :gottprel:spawnpool_preload_state",
            "ldr {offset}, [{offset}, :gottprel_lo12:spawnpool_preload_state]",
            "add {slot}, {slot}, {offset}",
            slot = out(reg) slot,
            offset = out(reg) _,
            options(pure, nomem, nostack),
        );
    }
    slot
}

/// The cache for the fast paths. It is a closed one while calls may have to be recorded, so that those
/// paths need not ask.
#[inline(always)]
pub(crate) fn quick_cache() -> &'static ThreadCache {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this reads the first of this thread's slots, which always holds a cache.
    unsafe {
        let cache: *const ThreadCache;
        asm!(
            "mov {cache}, qword ptr [rip + spawnpool_preload_state@GOTTPOFF]",
            "mov {cache}, qword ptr fs:[{cache}]",
            cache = out(reg) cache,
            options(pure, readonly, nostack, preserves_flags),
        );
        &*cache
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the slots are this thread's own.
    unsafe {
        (*slots()).quick_cache
    }
}

pub(crate) fn set_quick_cache(cache: &'static ThreadCache) {
    // SAFETY: here and below, the slots are this thread's own.
    unsafe { (*slots()).quick_cache = cache };
}

#[inline(always)]
pub(crate) fn get() -> &'static ThreadState {
    // SAFETY: as above.
    unsafe { (*slots()).state }
}

pub(crate) fn set(state: &'static ThreadState) {
    // SAFETY: as above.
    unsafe { (*slots()).state = state };
}
