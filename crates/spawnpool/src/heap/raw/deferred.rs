//! Frees that found their shard's lock held, and did not wait.
//!
//! A real-time thread may have preempted the lock's holder, and would then wait a long time. So each such block goes on
//! a list, which is linked through the blocks, for a later call to free. That memory is out of use meanwhile, so once
//! there is much of it, ordinary threads do wait.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::heap::Heap;
use super::large::MappedBlocks;
use super::residency::Schedule;
use super::shard::{Hinted, HintedGuard, HintedMutex};
use crate::heap::route::{CHUNK_UNIT, SPAN_UNIT};
use crate::sys::os;

pub(super) const MAX_DEFERRED_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
pub(super) enum Piece {
    Chunk { units: u32 },
    OfRegion { units: u32 },
    Large { pages: u32 },
}

impl Piece {
    /// What the piece counts against `MAX_DEFERRED_BYTES`. A large block counts nothing, since its lock is held briefly
    /// and seldom.
    fn counted_bytes(self) -> usize {
        match self {
            Self::Chunk { units } => units as usize * CHUNK_UNIT,
            Self::OfRegion { units } => units as usize * SPAN_UNIT,
            Self::Large { .. } => 0,
        }
    }
}

struct DeferredNode {
    next: Option<NonNull<u8>>,
    piece: Piece,
}

impl Heap {
    /// Whether the calling thread should wait for a lock that stays held, so that the heap stops growing.
    pub(super) fn has_deferred_too_much(&self) -> bool {
        self.deferred_bytes.load(Relaxed) > MAX_DEFERRED_BYTES && !os::is_real_time()
    }

    /// Locks a shard's pages or spans for a free. `None` if the free should be deferred.
    #[inline]
    pub(super) fn lock_to_free<'a, T: Hinted>(
        &self,
        part: &'a HintedMutex<T>,
    ) -> Option<HintedGuard<'a, T>> {
        part.lock_soon().or_else(|| self.has_deferred_too_much().then(|| part.lock()))
    }

    /// # Safety
    /// `memory` is an allocated block of the kind and length that `piece` gives, and is not used again.
    #[cold]
    pub(super) unsafe fn defer(&self, memory: NonNull<u8>, piece: Piece) {
        const { assert!(size_of::<DeferredNode>() <= CHUNK_UNIT) };
        self.deferred_bytes.fetch_add(piece.counted_bytes(), Relaxed);
        loop {
            let next = self.deferred.peek();
            // SAFETY: the memory is ours until it is listed, and any piece has space for a node.
            unsafe { memory.cast().write(DeferredNode { next, piece }) };
            if self.deferred.replace(next, Some(memory)) {
                return;
            }
        }
    }

    /// Frees up to `most` pieces, and stops at one whose lock is still held. Returns whether any are left.
    ///
    /// Only the thread that holds the `Schedule` removes nodes. So a node cannot leave the list and come back between
    /// our read and our swap (the ABA problem).
    pub(super) fn free_deferred(&self, most: usize, _only_taker: &mut Schedule) -> bool {
        for _ in 0..most {
            let Some(memory) = self.deferred.inspect() else { break };
            // SAFETY: a listed block holds its node, and once it is unlisted it is ours to free.
            unsafe {
                let DeferredNode { next, piece } = memory.cast().read();
                if !self.deferred.replace(Some(memory), next) {
                    continue;
                }
                self.deferred_bytes.fetch_sub(piece.counted_bytes(), Relaxed);
                let is_freed = match piece {
                    Piece::Chunk { units } => self.free_chunk(memory, units as usize),
                    Piece::OfRegion { units } => self.free_units(memory, units as usize),
                    Piece::Large { pages } => {
                        let start = memory.addr().get();
                        MappedBlocks(self).release(start..start + pages as usize * os::page_bytes())
                    }
                };
                if !is_freed {
                    break;
                }
            }
        }
        self.deferred.peek().is_some()
    }
}
