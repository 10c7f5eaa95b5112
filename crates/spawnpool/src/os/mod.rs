//! The only code that knows which system it runs on.

#[cfg(feature = "std")]
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(any(unix, windows)), path = "portable.rs")]
mod system;

#[cfg(feature = "std")]
#[cfg_attr(unix, path = "unix_memory.rs")]
#[cfg_attr(windows, path = "windows_memory.rs")]
#[cfg_attr(not(any(unix, windows)), path = "portable_memory.rs")]
mod memory;

#[cfg(not(all(feature = "std", unix)))]
mod not_unix;

#[cfg(not(all(feature = "std", unix)))]
pub(crate) use not_unix::*;
#[cfg(feature = "std")]
pub(crate) use {memory::*, system::*};

/// What `Global` maps at once. Without virtual memory, all of that costs.
#[cfg(feature = "std")]
pub(crate) const REGION_BYTES: usize = if cfg!(any(unix, windows)) { 16 << 20 } else { 2 << 20 };

/// The end of a mapping that is not ours. The system allocator needs room there for the next one's
/// header, or it would leave a gap as large as a mapping.
#[cfg(feature = "std")]
pub(crate) const MISSING_TAIL_BYTES: usize = if cfg!(any(unix, windows)) { 0 } else { 64 };

/// Writes a line to standard error. There is nobody left to tell if that fails.
#[cfg(feature = "std")]
pub(crate) fn say(line: core::fmt::Arguments<'_>) {
    with_stderr(|out| writeln!(out, "{line}")).ok();
}

#[cfg(all(feature = "std", any(unix, windows)))]
#[cold]
fn give_up(cause: &str) -> ! {
    say(format_args!("spawnpool: {cause}"));
    std::process::abort()
}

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
