//! Batches of chunks that other threads have freed, on their way to the shard that owns them.
//!
//! The sender copies the addresses and touches neither the chunks nor their pages. So it takes no lock, and the
//! pages' bitmaps stay in the processor cache of the thread that allocates from them.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use super::chunk_ranges::{ChunkRange, MAX_RANGES};
use crate::raw::set_bits;
use crate::sys::os;
use crate::sys::sync::MailboxSlots;

/// How many batches a mailbox holds. Without virtual memory there are none, since their space would be resident in
/// every shard.
const SLOTS: usize = if os::HAS_VIRTUAL_MEMORY { 16 } else { 0 };

#[repr(C, align(64))]
struct Parcel {
    len: usize,
    ranges: [MaybeUninit<ChunkRange>; MAX_RANGES],
}

#[repr(C, align(128))]
pub(super) struct Mailbox {
    slots: MailboxSlots,
    parcels: [UnsafeCell<Parcel>; SLOTS],
}

// SAFETY: `slots` gives each parcel to one thread at a time.
unsafe impl Sync for Mailbox {}
// SAFETY: the chunks belong to the shard, not to a thread.
unsafe impl Send for Mailbox {}

impl Mailbox {
    pub(super) const fn new() -> Self {
        let parcels = [const {
            UnsafeCell::new(Parcel { len: 0, ranges: [MaybeUninit::zeroed(); MAX_RANGES] })
        }; SLOTS];
        Self { slots: MailboxSlots::new(), parcels }
    }

    /// Leaves a copy of `ranges` for the shard. Returns false, having done nothing, if there is no space.
    #[inline]
    pub(super) fn post(&self, ranges: &[ChunkRange]) -> bool {
        let has_space = || ranges.len() <= MAX_RANGES;
        let Some(slot) = has_space().then(|| self.slots.claim(SLOTS as u32)).flatten() else {
            return false;
        };
        // SAFETY: `claim` gave us this slot, which is below `SLOTS`, until we post it. There are at most `MAX_RANGES`
        // ranges.
        unsafe {
            let parcel = self.parcels.get_unchecked(slot).get();
            (*parcel).len = ranges.len();
            let first = (&raw mut (*parcel).ranges).cast::<ChunkRange>();
            first.copy_from_nonoverlapping(ranges.as_ptr(), ranges.len());
        }
        self.slots.post(slot);
        true
    }

    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.slots.has_mail()
    }

    /// Hands each batch to `free`.
    pub(super) fn collect(&self, mut free: impl FnMut(&mut [ChunkRange])) {
        let posted = self.slots.take();
        for slot in set_bits(posted.into()) {
            // SAFETY: `take` gave us this slot until we release it, and `post` has written `len` ranges to its parcel.
            unsafe {
                let parcel = &mut *self.parcels.get_unchecked(slot).get();
                free(core::slice::from_raw_parts_mut(
                    parcel.ranges.as_mut_ptr().cast(),
                    parcel.len,
                ));
            }
        }
        self.slots.release(posted);
    }
}
