//! Everything that orders memory between threads. None of it allocates.
//!
//! `tests/interleavings` compiles these files on loom's atomics, and `tests/structure.rs` fails if
//! any other file uses an order stronger than `Relaxed`.

mod counter;
mod cursor;
#[cfg(feature = "std")]
mod inspection;
mod lock;
#[cfg(feature = "std")]
mod mailbox;
#[cfg(feature = "std")]
mod marks;
#[allow(dead_code, reason = "not every system needs each")]
mod once;
#[cfg(feature = "sites")]
mod queue;
#[cfg(feature = "std")]
mod records;
mod references;
#[cfg(feature = "std")]
mod scavenging;
#[cfg(feature = "std")]
mod summary;
#[cfg(all(feature = "std", unix, not(target_os = "emscripten"), not(miri)))]
#[allow(dead_code, reason = "only some systems unload us, and so close one")]
mod turnstile;
mod window;

/// The loom tests replace these.
pub(crate) use core::sync::atomic;

pub(crate) use counter::{Counter, Gauge, PublishedWord};
pub(crate) use cursor::{Cursor, MAX_OFFSET, Position};
pub(crate) use lock::{Held, Lock, Mutex, PoliteLock, SpinLock};
#[allow(unused_imports, reason = "not every system needs it")]
pub(crate) use once::OnceNumber;
pub(crate) use once::{AtomicRef, GrowingRun, OncePointer, OnceRef};
#[cfg(feature = "sites")]
pub(crate) use queue::Queue;
#[cfg(feature = "std")]
pub(crate) use records::{Chained, ThreadRecords};
pub(crate) use references::{OwnerCounts, References};
#[cfg(all(feature = "std", unix, not(target_os = "emscripten"), not(miri)))]
pub(crate) use turnstile::Turnstile;
pub(crate) use window::{Window, full_fence, light_fence};
#[cfg(feature = "std")]
pub(crate) use {
    inspection::{AtomicBits, AtomicBlock, Inspection},
    lock::{MutexGuard, signal_fence},
    mailbox::MailboxSlots,
    marks::Marks,
    scavenging::{Alerts, FastSection, OwnerSection, PublishedPointer},
    summary::Summary,
    window::HAS_PROCESS_FENCE,
};

/// Runs a test of one thread. The loom tests replace this too.
#[cfg(test)]
fn alone(test: fn()) {
    test();
}
