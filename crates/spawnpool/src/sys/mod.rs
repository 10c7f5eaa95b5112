//! The machine and the OS: system calls, locks and atomics, `fork`, stacks, and per-thread state.

mod cpu;
pub(crate) mod fork;
mod invariant;
#[cfg(feature = "std")]
mod locking;
pub(crate) mod os;
#[cfg(feature = "sites")]
pub(crate) mod stack;
pub(crate) mod sync;
#[cfg(feature = "std")]
pub(crate) mod thread;

pub(crate) use cpu::{prefetch, relax, unlikely};
#[cfg(feature = "std")]
pub(crate) use cpu::{prefetch_value, read_unaligned_word};
pub(crate) use invariant::invariant;
#[cfg(feature = "std")]
pub(crate) use locking::Locking;

/// Stands for the layers above whichever one names it.
///
/// A layer that must call up declares a `...Hook` trait and calls it on this type. The upper layer
/// installs the hook by implementing that trait. So the hook is there from the program's first
/// allocation, and a call through it can be inlined.
pub(crate) struct Hooks;
