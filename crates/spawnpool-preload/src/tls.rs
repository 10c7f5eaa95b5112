//! One thread-local pointer, in the initial-exec model.
//!
//! A `thread_local!` in a shared library goes through `__tls_get_addr`, which is slow and may call
//! `malloc`. Stable Rust cannot choose the model, hence the assembly.

use std::arch::{asm, global_asm};

use crate::thread::{NOT_STARTED, ThreadState};

global_asm!(
    ".pushsection .tdata,\"awT\",%progbits",
    ".p2align 3",
    ".globl spawnpool_preload_state",
    ".hidden spawnpool_preload_state",
    ".type spawnpool_preload_state,%object",
    "spawnpool_preload_state:",
    ".quad {first}",
    ".popsection",
    first = sym NOT_STARTED,
);

#[inline(always)]
fn slot() -> *mut &'static ThreadState {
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

#[inline(always)]
pub(crate) fn get() -> &'static ThreadState {
    // SAFETY: it is this thread's own, and always holds a state.
    unsafe { *slot() }
}

pub(crate) fn set(state: &'static ThreadState) {
    // SAFETY: as above.
    unsafe { *slot() = state };
}
