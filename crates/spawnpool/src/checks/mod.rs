//! What the allocators use to catch a game's memory bugs. `docs/checks.md` says what is caught.

#[cfg(feature = "checks")]
pub(crate) mod guarded;
#[cfg(feature = "checks")]
pub(crate) mod off_limits;
#[cfg(feature = "std")]
pub(crate) mod sanitizers;

/// Whether the `checks` feature is on.
pub const ARE_ON: bool = cfg!(feature = "checks");

#[cfg(feature = "std")]
#[cfg_attr(
    not(feature = "checks"),
    expect(dead_code, reason = "only a foreign pointer is always caught")
)]
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    DoubleFree,
    Foreign,
    WrongSize { allocated: usize, freed: usize },
    Overrun { written: usize },
    WriteAfterFree { written: usize },
}

/// Ends the process, since its memory can no longer be trusted.
#[cfg(feature = "std")]
#[cold]
pub(crate) fn stop(fault: Fault, memory: core::ptr::NonNull<u8>, budget: &str) -> ! {
    let say = |fault: core::fmt::Arguments<'_>| {
        crate::os::say(format_args!("spawnpool: {fault}; budget {budget:?}"))
    };
    match fault {
        Fault::DoubleFree => say(format_args!("double free of {memory:p}")),
        Fault::Foreign => say(format_args!(
            "foreign pointer {memory:p}: it is not ours, is from another pool, or was freed long ago"
        )),
        Fault::WrongSize { allocated, freed } => say(format_args!(
            "wrong size on free of {memory:p}: {allocated} B were allocated, and {freed} B freed"
        )),
        Fault::Overrun { written } => {
            say(format_args!("overrun past {memory:p}: {written:#x} was written"))
        }
        Fault::WriteAfterFree { written } => {
            say(format_args!("write after free to {memory:p}: {written:#x} was written"))
        }
    }
    std::process::abort()
}
