//! Frees that found their shard's lock held, and did not wait.
//!
//! A real-time thread may have taken the processor from the lock's holder, so it would wait for long.
//! Each block goes on a list instead, which is linked through the blocks, for a later call to free.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::heap::Heap;
use super::large::MappedBlocks;
use super::residency::Schedule;
use crate::heap::route::CHUNK_UNIT;
use crate::sys::os;

#[derive(Clone, Copy)]
pub(super) enum Piece {
    Chunk { units: u32 },
    OfRegion { units: u32 },
    Large { pages: u32 },
}

struct DeferredNode {
    next: Option<NonNull<u8>>,
    piece: Piece,
}

impl Heap {
    /// # Safety
    /// `memory` could be freed as this piece, and is not used again.
    #[cold]
    pub(super) unsafe fn defer(&self, memory: NonNull<u8>, piece: Piece) {
        const { assert!(size_of::<DeferredNode>() <= CHUNK_UNIT) };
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
    /// Only the holder of the schedule takes nodes, so none can leave and come back under its eyes.
    pub(super) fn free_deferred(&self, most: usize, _only_taker: &mut Schedule) -> bool {
        for _ in 0..most {
            let Some(memory) = self.deferred.inspect() else { break };
            // SAFETY: a listed block holds its node, and once it is unlisted it is ours to free.
            unsafe {
                let DeferredNode { next, piece } = memory.cast().read();
                let is_freed = !self.deferred.replace(Some(memory), next)
                    || match piece {
                        Piece::Chunk { units } => self.free_chunk(memory, units as usize),
                        Piece::OfRegion { units } => self.free_units(memory, units as usize),
                        Piece::Large { pages } => {
                            let start = memory.addr().get();
                            MappedBlocks(self)
                                .release(start..start + pages as usize * os::page_bytes())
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
