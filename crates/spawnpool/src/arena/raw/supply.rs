//! What an arena shares with its scopes: the counts, and the blocks that hold no value.

#![allow(unsafe_code)]

use core::cell::Cell;

use super::blocks::{BLOCK_ALIGN, Block, Blocks, HEADER_BYTES};
use crate::arena::counts::{ALL_IDLE, Counts};
use crate::backing::{AllocatorState, Backed, Policy};
use crate::checks::poison;
use crate::error::Result;
use crate::stats::{OwnerKind, Stats};

const FIRST_BLOCK_BYTES: usize = 512;
/// Only an oversized value or `reserve` makes a larger block.
const MAX_BLOCK_BYTES: usize = 1 << 20;

pub(super) type Supply = Backed<Shared>;

pub(super) struct Shared {
    pub(super) counts: Counts,
    /// A bit for each tally that no scope has.
    pub(super) idle_tallies: Cell<usize>,
    pub(super) policy: Policy,
    /// In the order in which they were last used.
    spare: Blocks,
    /// The most that `reserve` was asked for.
    promised: Cell<usize>,
    /// What a level with a tally has as its own.
    pub(super) max_limit: Cell<usize>,
    /// The live bytes as the recorder has them.
    told_bytes: Cell<usize>,
}

// SAFETY: other threads use only the counts, which are atomic.
unsafe impl Sync for Shared {}

impl AllocatorState for Shared {
    const KIND: OwnerKind = OwnerKind::Arena;

    fn unit(&self) -> Option<(usize, usize)> {
        Some((1, 1))
    }

    fn counts(&self) -> Stats {
        self.counts.stats()
    }

    fn disable_fast_paths(&self) {
        self.counts.tallies.iter().for_each(|tally| tally.limit.set(0));
    }
}

impl Shared {
    pub(super) fn new(policy: Policy) -> Self {
        let (idle_tallies, promised) = (Cell::new(ALL_IDLE), Cell::new(0));
        let (counts, spare, max_limit, told_bytes) = Default::default();
        Self { counts, idle_tallies, policy, spare, promised, max_limit, told_bytes }
    }
}

impl Supply {
    /// # Safety
    /// Our account made the block, and no value in it is used again. With checks, it is poisoned.
    pub(super) unsafe fn keep(&self, block: Block) {
        self.spare.push(block);
    }

    pub(super) fn spare_with(&self, room: usize) -> Option<Block> {
        self.spare.remove_first(|block| block.room() >= room)
    }

    /// A new block, for when no spare one has this room. The last one has `left_behind` bytes unused.
    pub(super) fn grow(&self, room: usize, left_behind: usize) -> Result<Block> {
        let (account, live) = (&self.account, self.counts.live_bytes());
        self.make_way_for(room.saturating_add(HEADER_BYTES));
        let spare = self.spare.bytes();
        let doubled = account.reserved().min(live.saturating_mul(2));
        let wanted = doubled.clamp(FIRST_BLOCK_BYTES, MAX_BLOCK_BYTES) - HEADER_BYTES;
        let (unit, wanted) = match account.source().buffer_room(BLOCK_ALIGN) {
            // A caller's buffer serves nobody else, so it may as well be one block.
            Some(bytes) => (1, bytes.saturating_sub(HEADER_BYTES)),
            // A large value that is freed again would otherwise miss the next block by as little.
            None if left_behind > room / 2 && room > wanted / 2 => (1, room.saturating_mul(2)),
            // It will probably be larger still in the next frame.
            None if spare > 0 => (1, wanted.max(room.saturating_add(room / 8))),
            // A multiple of this value, so that a small block under a tight limit has no useless tail.
            None => (room, wanted),
        };
        let growth = account.growth(unit, room / unit, wanted / unit);
        let block = growth
            .attempt(|count| Block::new(HEADER_BYTES.saturating_add(count * unit), account))?;
        // Values that grow from frame to frame would otherwise leave every smaller block behind.
        let most_spare = self.counts.earlier_peak.get().max(self.promised.get() + HEADER_BYTES);
        self.free_spares(spare.saturating_sub(most_spare));
        Ok(block)
    }

    /// Spare blocks, all too small, must not be why a limit or a buffer has no room for a block.
    fn make_way_for(&self, bytes: usize) {
        let account = &self.account;
        let buffer = account.source().buffer_room(BLOCK_ALIGN).unwrap_or(usize::MAX);
        let fits_after_freeing = |freed: usize| {
            account.check(bytes.saturating_sub(freed)).is_ok()
                && bytes <= buffer.saturating_sub(account.reserved() - freed)
        };
        if !fits_after_freeing(0) && fits_after_freeing(self.spare.bytes()) {
            self.trim();
        }
    }

    /// Makes sure that the next spare block has this room.
    pub(super) fn reserve(&self, room: usize) -> Result<()> {
        let block = match self.spare_with(room) {
            Some(block) => block,
            None => {
                let bytes = room.saturating_add(HEADER_BYTES);
                self.make_way_for(bytes);
                let block = Block::new(bytes, &self.account)?;
                // It replaces the smaller ones, or a reserve that creeps up would pile up blocks.
                self.trim();
                block
            }
        };
        self.promised.set(self.promised.get().max(room));
        self.spare.push(block);
        Ok(())
    }

    pub(super) fn trim(&self) {
        self.promised.set(0);
        self.free_spares(usize::MAX);
    }

    /// Frees at least this many bytes of spare blocks, or all of them.
    fn free_spares(&self, mut bytes: usize) {
        while bytes > 0
            && let Some(block) = self.spare.pop()
        {
            bytes = bytes.saturating_sub(block.bytes());
            let poisoned = block.room() + block.guard_bytes(&self.account);
            // SAFETY: a spare block is ours, and has been poisoned since its last value.
            unsafe {
                poison::check_unwritten(block.start(), poisoned, &self.account);
                block.free(&self.account);
            }
        }
    }
}

impl Supply {
    /// Must come before its first level is made.
    pub(super) fn open_fast_paths(&self) {
        self.max_limit.set(if self.account.is_recorded() {
            0
        } else {
            crate::arena::tally::MAX_OFFSET
        });
    }

    /// How far the live bytes have moved since the last call. The caller tells the recorder.
    pub(super) fn untold_bytes(&self) -> isize {
        let live = self.counts.live_bytes();
        live.wrapping_sub(self.told_bytes.replace(live)).cast_signed()
    }

    #[inline]
    pub(super) fn tell_live_bytes(&self) {
        if self.account.is_recorded() {
            self.account.note_live_bytes(self.untold_bytes());
        }
    }
}
