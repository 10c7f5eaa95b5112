//! Hints to the processor and the scheduler.

#![allow(unsafe_code)]

/// Lets another thread run, after `round` earlier calls failed to help.
pub(crate) fn relax(round: u32) {
    const SPIN_ROUNDS: u32 = 9;
    #[cfg(feature = "std")]
    if round >= SPIN_ROUNDS {
        // Yielding does nothing for a holder of lower priority; sleeping does.
        match round {
            ..64 => std::thread::yield_now(),
            _ => std::thread::sleep(core::time::Duration::from_micros(50)),
        }
        return;
    }
    for _ in 0..2u32 << round.min(SPIN_ROUNDS) {
        core::hint::spin_loop();
    }
}

/// Starts loading the cache line at `address`, which need not be valid.
#[cfg(feature = "std")]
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
