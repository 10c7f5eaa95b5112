//! The machine and the OS: system calls, locks and atomics, `fork`, stacks, and per-thread state.

#[cfg(all(
    feature = "__bindings",
    any(target_os = "linux", target_os = "android", target_os = "freebsd")
))]
pub(crate) mod bindings;
mod cpu;
#[cfg(feature = "std")]
pub(crate) mod exits;
pub(crate) mod fork;
mod invariant;
#[cfg(feature = "std")]
pub(crate) mod lasting_memory;
#[cfg(feature = "std")]
pub(crate) mod link;
#[cfg(all(
    feature = "std",
    any(target_os = "linux", target_os = "android", target_os = "freebsd")
))]
mod loader;
pub(crate) mod os;
#[cfg(feature = "std")]
pub(crate) mod resident;
#[cfg(feature = "sites")]
pub(crate) mod stack;
pub(crate) mod sync;
#[cfg(feature = "std")]
#[allow(unreachable_pub, reason = "parts of it are public only for the `malloc` replacement")]
pub(crate) mod thread;

#[cfg(feature = "std")]
pub(crate) use cpu::prefetch_value;
pub(crate) use cpu::{prefetch, relax, unlikely};
pub(crate) use invariant::invariant;

/// The number of the built-in budget. No budget has 0.
pub(crate) const BUILT_IN: u32 = 1;
/// The number that our own bookkeeping is charged to, and blocks that a pool has charged already. It is shown
/// nowhere.
pub(crate) const NOBODY: u32 = 2;

/// Stands for the layers above whichever one names it.
///
/// A layer that must call up declares a `...Hook` trait and calls it on this type. The upper layer
/// installs the hook by implementing that trait. So the hook is there from the program's first
/// allocation, and a call through it can be inlined.
pub(crate) struct Hooks;

/// What concerns every layer at once. Installed by `internal`.
pub(crate) trait ProcessHook {
    /// Takes every lock, for a `fork`, or releases them all.
    fn set_frozen(is_frozen: bool);

    /// Whether the calling thread is within a slow path of the heap or of its counting.
    fn is_in_heap() -> bool;

    fn in_child();

    /// Returns to the OS what the heap can, since nothing else ever will.
    #[allow(dead_code, reason = "only some systems unload us")]
    fn before_unload();

    /// A thread has begun to use the heap.
    #[cfg(feature = "std")]
    fn note_heap_in_use();

    /// The budget that the checks blame for a heap block that is allocated now.
    #[cfg(feature = "std")]
    fn current_budget() -> u32;

    /// For the message of a check that has failed.
    #[cfg(feature = "std")]
    fn budget_path(number: u32) -> alloc::string::String;
}
