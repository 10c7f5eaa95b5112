//! Lets one thread look at listed blocks while others go on freeing.
//!
//! ```text
//! inspector                    a thread that frees
//! inspection.begin()           take the block off its list
//! read a list                  if !inspection.is_on()
//! look at its blocks               reuse the block
//! inspection.end()
//! ```
//!
//! Both sides use a read-modify-write on the list, so one of them comes first: either the inspector
//! misses the block, or the other thread sees the inspection.

use core::ptr::{NonNull, null_mut};

use crate::sys::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

pub(crate) struct Inspection(AtomicBool);

impl Inspection {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn begin(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn end(&self) {
        self.0.store(false, Ordering::Release);
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// Lists up to 64 blocks, by a bit each. All zeroes is an empty one.
#[derive(Default)]
pub(crate) struct AtomicBits(AtomicU64);

impl AtomicBits {
    #[inline]
    pub(crate) fn add(&self, bit: u64) {
        self.0.fetch_or(bit, Ordering::Release);
    }

    #[inline]
    pub(crate) fn has(&self, bit: u64) -> bool {
        self.0.load(Ordering::Relaxed) & bit != 0
    }

    /// Returns whether it was there.
    #[inline]
    pub(crate) fn remove(&self, bit: u64) -> bool {
        self.0.fetch_and(!bit, Ordering::AcqRel) & bit != 0
    }

    pub(crate) fn inspect(&self) -> u64 {
        // Writing to an empty one would make its page resident.
        if self.has(u64::MAX) { self.0.fetch_add(0, Ordering::AcqRel) } else { 0 }
    }
}

/// An atomic pointer that lists one block, or passes it from one thread to another.
pub(crate) struct AtomicBlock(AtomicPtr<u8>);

impl AtomicBlock {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// The block may be another thread's by now, so only its address may be used.
    #[inline]
    pub(crate) fn peek(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn swap(&self, new: Option<NonNull<u8>>) -> Option<NonNull<u8>> {
        NonNull::new(self.0.swap(new.map_or(null_mut(), NonNull::as_ptr), Ordering::AcqRel))
    }

    /// Returns whether it held `old`.
    pub(crate) fn replace(&self, old: Option<NonNull<u8>>, new: Option<NonNull<u8>>) -> bool {
        let raw = |block: Option<NonNull<u8>>| block.map_or(null_mut(), NonNull::as_ptr);
        self.peek() == old
            && self
                .0
                .compare_exchange(raw(old), raw(new), Ordering::AcqRel, Ordering::Relaxed)
                .is_ok()
    }

    pub(crate) fn inspect(&self) -> Option<NonNull<u8>> {
        self.peek().filter(|&block| self.replace(Some(block), Some(block)))
    }
}
