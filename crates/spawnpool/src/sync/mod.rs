//! Everything that orders memory between threads. None of it needs 64-bit atomics or allocates.
//!
//! `tests/interleavings` compiles these files on loom's atomics, and `tests/structure.rs` fails if
//! any other file uses an order stronger than `Relaxed`.

#[cfg(feature = "std")]
mod chain;
mod counter;
#[cfg(feature = "checks")]
mod inspection;
mod lock;
#[cfg(feature = "std")]
mod once;
mod references;
#[cfg(feature = "std")]
mod seat;
#[cfg(feature = "std")]
mod summary;

/// The checker swaps these.
pub(crate) use core::sync::atomic;

#[cfg(feature = "std")]
pub use chain::{Chain, Chained};
pub(crate) use counter::{Counter, Gauge};
#[cfg(feature = "checks")]
pub(crate) use inspection::{Inspection, Marks, Shelf};
pub(crate) use lock::{Held, Lock};
pub(crate) use references::References;
#[cfg(feature = "std")]
pub(crate) use {
    once::{OnceNumber, OncePointer},
    seat::{Seat, Visit},
    summary::Summary,
};

/// Runs a test of one thread. The checker swaps this too.
#[cfg(test)]
fn alone(test: fn()) {
    test();
}
