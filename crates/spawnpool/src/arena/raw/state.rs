//! What an arena shares with its scopes: the counts, and the blocks that hold no value.

#![allow(unsafe_code)]

use core::cell::Cell;

use super::blocks::{ArenaBlock, ArenaBlocks, BLOCK_ALIGN, HEADER_BYTES};
use crate::arena::counts::{ALL_IDLE, ArenaCounts};
use crate::backing::{AllocatorState, Backed, Policy};
use crate::checks::poison;
use crate::error::Result;
use crate::stats::{OwnerKind, Stats};

const FIRST_BLOCK_BYTES: usize = 512;
/// Only an oversized value or `reserve` makes a larger block.
const MAX_BLOCK_BYTES: usize = 1 << 20;

pub(super) type RawArena = Backed<ArenaState>;

pub(super) struct ArenaState {
    pub(super) counts: ArenaCounts,
    /// A bit for each cursor that no scope has.
    pub(super) idle_cursors: Cell<usize>,
    pub(super) policy: Policy,
    /// In the order in which they were last used.
    spare: ArenaBlocks,
    /// The most that `reserve` was asked for.
    promised: Cell<usize>,
    /// What a scope with a cursor has as its own.
    pub(super) max_limit: Cell<usize>,
    /// The live bytes as the recorder has them.
    recorded_bytes: Cell<usize>,
}

// SAFETY: other threads use only the counts, which are atomic.
unsafe impl Sync for ArenaState {}

impl AllocatorState for ArenaState {
    const KIND: OwnerKind = OwnerKind::Arena;

    fn unit(&self) -> Option<(usize, usize)> {
        Some((1, 1))
    }

    fn counts(&self) -> Stats {
        self.counts.stats()
    }

    fn disable_fast_paths(&self) {
        self.counts.cursors.iter().for_each(|cursor| cursor.limit.set(0));
    }
}

impl ArenaState {
    pub(super) fn new(policy: Policy) -> Self {
        let (idle_cursors, promised) = (Cell::new(ALL_IDLE), Cell::new(0));
        let (counts, spare, max_limit, recorded_bytes) = Default::default();
        Self { counts, idle_cursors, policy, spare, promised, max_limit, recorded_bytes }
    }
}

impl RawArena {
    /// # Safety
    /// Our account made the block, and no value in it is used again. With checks, it is poisoned.
    pub(super) unsafe fn keep(&self, block: ArenaBlock) {
        self.spare.push(block);
    }

    pub(super) fn spare_with(&self, space: usize) -> Option<ArenaBlock> {
        self.spare.remove_first(|block| block.space() >= space)
    }

    /// A new block, for when no spare one has this space. The last one has `left_behind` bytes unused.
    pub(super) fn grow(&self, space: usize, left_behind: usize) -> Result<ArenaBlock> {
        let (account, live) = (&self.account, self.counts.live_bytes());
        self.make_way_for(space.saturating_add(HEADER_BYTES));
        let spare = self.spare.bytes();
        let doubled = account.reserved().min(live.saturating_mul(2));
        let wanted = doubled.clamp(FIRST_BLOCK_BYTES, MAX_BLOCK_BYTES) - HEADER_BYTES;
        let (unit, wanted) = match account.source().buffer_space(BLOCK_ALIGN) {
            // A caller's buffer serves nobody else, so it may as well be one block.
            Some(bytes) => (1, bytes.saturating_sub(HEADER_BYTES)),
            // A large value that is freed again would otherwise miss the next block by as little.
            None if left_behind > space / 2 && space > wanted / 2 => (1, space.saturating_mul(2)),
            // It will probably be larger still in the next frame.
            None if spare > 0 => (1, wanted.max(space.saturating_add(space / 8))),
            // A multiple of this value, so that a small block under a tight limit has no useless tail.
            None => (space, wanted),
        };
        let growth = account.growth(unit, space / unit, wanted / unit);
        let block = growth
            .attempt(|count| ArenaBlock::new(HEADER_BYTES.saturating_add(count * unit), account))?;
        // Values that grow from frame to frame would otherwise leave every smaller block behind.
        let most_spare = self.counts.earlier_peak.get().max(self.promised.get() + HEADER_BYTES);
        self.free_spares(spare.saturating_sub(most_spare));
        Ok(block)
    }

    /// Spare blocks, all too small, must not be why a limit or a buffer has no space for a block.
    fn make_way_for(&self, bytes: usize) {
        let account = &self.account;
        let buffer = account.source().buffer_space(BLOCK_ALIGN).unwrap_or(usize::MAX);
        let fits_after_freeing = |freed: usize| {
            account.check(bytes.saturating_sub(freed)).is_ok()
                && bytes <= buffer.saturating_sub(account.reserved() - freed)
        };
        if !fits_after_freeing(0) && fits_after_freeing(self.spare.bytes()) {
            self.trim();
        }
    }

    /// Makes sure that the next spare block has this space.
    pub(super) fn reserve(&self, space: usize) -> Result<()> {
        let block = match self.spare_with(space) {
            Some(block) => block,
            None => {
                let bytes = space.saturating_add(HEADER_BYTES);
                self.make_way_for(bytes);
                let block = ArenaBlock::new(bytes, &self.account)?;
                // It replaces the smaller ones, or a reserve that creeps up would pile up blocks.
                self.trim();
                block
            }
        };
        self.promised.set(self.promised.get().max(space));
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
            let poisoned = block.space() + block.guard_bytes(&self.account);
            // SAFETY: a spare block is ours, and has been poisoned since its last value.
            unsafe {
                poison::check_unwritten(block.start(), poisoned, &self.account);
                block.free(&self.account);
            }
        }
    }
}

impl RawArena {
    /// Must come before its first scope is made.
    pub(super) fn open_fast_paths(&self) {
        self.max_limit.set(if self.account.is_recorded() {
            0
        } else {
            crate::arena::cursor::MAX_OFFSET
        });
    }

    /// How far the live bytes have moved since the last call. The caller notifies the recorder.
    pub(super) fn unrecorded_bytes(&self) -> isize {
        let live = self.counts.live_bytes();
        live.wrapping_sub(self.recorded_bytes.replace(live)).cast_signed()
    }

    #[inline]
    pub(super) fn record_live_bytes(&self) {
        if self.account.is_recorded() {
            self.account.note_live_bytes(self.unrecorded_bytes());
        }
    }
}
