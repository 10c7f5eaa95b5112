//! The handshake by which any thread takes the chunks from another's cache, whose own thread uses
//! no atomic read-modify-write and never waits.
//!
//! ```text
//! the owner pops          the owner's slow path       the scavenger
//! length -= 1             busy += 1                   alerts |= WANTED
//! compiler fence          compiler fence              fence on every thread (a system call)
//! if alerts != 0          if alerts & WANTED          alerts |= TAKING
//!     length += 1             if alerts & TAKING      if busy == 0
//!     take the slow path          go without              take the chunks below each length
//!                             forget what was taken   alerts &= !TAKING
//!                         work; busy -= 1
//! ```
//!
//! Either the owner sees the alert, or the scavenger sees the shorter length or that it is busy.
//! Pushes go on regardless, since they only add above the length.

use crate::sys::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering, compiler_fence};
use crate::sys::sync::{full_fence, light_fence};

const WANTED: u32 = 1;
const TAKING: u32 = 2;
/// The owner's own wish that each pop take the slow path.
const EAGER: u32 = 4;

/// The top of a stack. A scavenger that reads it also sees what the owner has pushed below it.
pub(crate) struct PublishedPointer<T>(AtomicPtr<T>);

impl<T> PublishedPointer<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> *mut T {
        self.0.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn set(&self, top: *mut T) {
        self.0.store(top, Ordering::Release);
    }

    /// For a scavenger.
    pub(crate) fn observe(&self) -> *mut T {
        self.0.load(Ordering::Acquire)
    }
}

pub(crate) struct Alerts {
    alerts: AtomicU32,
    /// How many sections the owner is in. A signal handler can enter a second.
    busy: AtomicUsize,
}

/// No scavenger is at work while this lives.
pub(crate) struct OwnerSection<'a> {
    busy: &'a AtomicUsize,
    /// A scavenger has asked for the chunks, and may have taken some.
    pub(crate) was_wanted: bool,
}

impl Drop for OwnerSection<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.busy.store(self.busy.load(Ordering::Relaxed) - 1, Ordering::Release);
    }
}

/// No scavenger is at work while this lives.
pub(crate) struct FastSection<'a>(&'a AtomicUsize);

impl Drop for FastSection<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Ordering::Release);
    }
}

impl Alerts {
    pub(crate) const fn new() -> Self {
        Self { alerts: AtomicU32::new(0), busy: AtomicUsize::new(0) }
    }

    /// Lowers a stack's top by one from `old`. Returns false, having changed nothing, if there is an alert.
    #[inline(always)]
    pub(crate) fn try_pop<T>(&self, top: &PublishedPointer<T>, old: *mut T) -> bool {
        top.set(old.wrapping_sub(1));
        compiler_fence(Ordering::SeqCst);
        let is_quiet = self.alerts.load(Ordering::Relaxed) == 0;
        if !is_quiet {
            crate::sys::unlikely();
            top.set(old);
        }
        is_quiet
    }

    /// `None` while a scavenger is at work.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Option<OwnerSection<'_>> {
        self.busy.store(self.busy.load(Ordering::Relaxed) + 1, Ordering::Release);
        compiler_fence(Ordering::SeqCst);
        let was_wanted = self.alerts.load(Ordering::Relaxed) & WANTED != 0;
        let section = OwnerSection { busy: &self.busy, was_wanted };
        (!was_wanted || self.answer()).then_some(section)
    }

    #[cold]
    fn answer(&self) -> bool {
        let clear = |alerts| (alerts & TAKING == 0).then_some(alerts & !WANTED);
        self.alerts.fetch_update(Ordering::Acquire, Ordering::Relaxed, clear).is_ok()
    }

    /// `enter` for a fast path, which is never within another section. `None` if there is any alert.
    #[inline(always)]
    pub(crate) fn try_enter(&self) -> Option<FastSection<'_>> {
        let section = FastSection(&self.busy);
        self.busy.store(1, Ordering::Relaxed);
        light_fence();
        (self.alerts.load(Ordering::Relaxed) == 0).then_some(section)
    }

    /// The same for an eager owner, which runs its own fence. It is not stopped by an alert, so it must look
    /// afterwards at whatever the other thread has changed.
    #[inline]
    pub(crate) fn enter_if_eager(&self) -> Option<FastSection<'_>> {
        (self.alerts.load(Ordering::Relaxed) & EAGER != 0).then(|| {
            self.busy.store(1, Ordering::Relaxed);
            full_fence();
            FastSection(&self.busy)
        })
    }

    /// For other threads.
    pub(crate) fn is_eager(&self) -> bool {
        self.alerts.load(Ordering::Acquire) & EAGER != 0
    }

    /// For the child of a `fork`, which does not have the owner.
    pub(crate) fn forget_owner(&self) {
        self.busy.store(0, Ordering::Relaxed);
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.busy.load(Ordering::Acquire) != 0
    }

    /// For the owner.
    #[inline]
    pub(crate) fn set_eager(&self, is_eager: bool) {
        if (self.alerts.load(Ordering::Relaxed) & EAGER != 0) != is_eager {
            self.alerts.fetch_xor(EAGER, Ordering::Release);
        }
    }

    /// From the next fence on, no pop succeeds until the owner has answered. Returns false if it has yet to
    /// answer an earlier call. When it does, it sees what the caller did before this.
    pub(crate) fn ask(&self) -> bool {
        self.alerts.fetch_or(WANTED, Ordering::Release) & WANTED == 0
    }

    /// Runs `take`, unless the owner is awake: it has then answered, or will at its next call.
    ///
    /// One thread at a time may scavenge, and it must have fenced all threads since the last `ask`.
    pub(crate) fn scavenge(&self, take: impl FnOnce()) {
        let begin = |alerts| (alerts & WANTED != 0).then_some(alerts | TAKING);
        if self.alerts.fetch_update(Ordering::Acquire, Ordering::Relaxed, begin).is_ok() {
            if !self.is_busy() {
                take();
            }
            self.alerts.fetch_and(!TAKING, Ordering::Release);
        }
    }
}
