//! What we ask of the processor and the scheduler beyond plain Rust.

#![allow(unsafe_code)]

/// Lets another thread run, after `round` earlier calls failed to help.
pub(crate) fn relax(round: u32) {
    const SPIN_ROUNDS: u32 = 9;
    // A browser's main thread may not sleep, and wasm cannot tell which thread that is.
    #[cfg(all(feature = "std", not(target_family = "wasm")))]
    if round >= SPIN_ROUNDS {
        // Yielding does nothing for a holder of lower priority; sleeping does.
        match round {
            ..64 => std::thread::yield_now(),
            _ => super::os::sleep(core::time::Duration::from_micros(50)),
        }
        return;
    }
    for _ in 0..2u32 << round.min(SPIN_ROUNDS) {
        core::hint::spin_loop();
    }
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    // SAFETY: a prefetch never faults, and the target has the instruction.
    unsafe {
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: a prefetch never faults.
    unsafe {
        core::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Starts loading each cache line of the `T` at `value`.
#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn prefetch_value<T>(value: *const T) {
    let last = size_of::<T>().saturating_sub(1);
    for offset in (0..last).step_by(64).chain([last]) {
        prefetch(value.cast::<u8>().wrapping_add(offset));
    }
}

/// Keeps the branch that calls it out of the straight line of code.
#[cold]
#[inline(always)]
pub(crate) fn unlikely() {}
