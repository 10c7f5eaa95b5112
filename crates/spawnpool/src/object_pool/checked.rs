//! An object pool with the `checks` feature: a slot that holds no object is off limits.

use core::ptr::NonNull;

use super::groups::GROUP_SLOTS;
use super::slots::Slots;
use crate::checks::{self, Fault, off_limits};

impl Slots {
    /// # Safety
    /// The slot has memory.
    pub(super) unsafe fn address_of(&self, index: u32) -> NonNull<u8> {
        let (at, slot) = (index as usize / GROUP_SLOTS, index as usize % GROUP_SLOTS);
        // SAFETY: passed on from the caller.
        unsafe { self.groups[at].first_slot.add(slot * self.slot.size()) }
    }

    /// # Safety
    /// These bytes are of slots that have been closed since their last object.
    pub(super) unsafe fn check_unwritten(&self, slots: NonNull<u8>, bytes: usize) {
        // SAFETY: passed on from the caller.
        if let Some(written) = unsafe { off_limits::first_write(slots, bytes) } {
            checks::stop(
                Fault::WriteAfterFree { written },
                slots,
                &self.counts.account().budget_path(),
            );
        }
    }

    /// # Safety
    /// The slot has just been occupied.
    pub(super) unsafe fn check_taken(&self, index: u32) {
        // SAFETY: passed on from the caller, so it has been closed.
        unsafe {
            let slot = self.address_of(index);
            self.check_unwritten(slot, self.slot.size());
            off_limits::open(slot, self.slot.size());
        }
    }
}
