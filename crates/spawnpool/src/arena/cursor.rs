//! A cursor and a count of values in one word, so that exact counts cost no second store.

use core::sync::atomic::Ordering::Relaxed;

use crate::sys::sync::{Counter, Gauge};

/// The cursor's offset stays within this. Each value moves it, so the count cannot wrap unseen.
pub(super) const MAX_OFFSET: usize = 1 << 30;

/// The low 32 bits of the count, above the offset.
#[derive(Clone, Copy)]
pub(super) struct Position(u64);

impl Position {
    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub(super) fn with_offset(self, offset: usize) -> Self {
        Self(self.0 >> 32 << 32 | offset as u64)
    }

    #[inline(always)]
    pub(super) fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }

    /// `align` is a power of two.
    #[inline(always)]
    pub(super) fn aligned_to(self, align: usize) -> Self {
        Self(self.plus(align - 1).0 & !(align as u64 - 1))
    }

    #[inline(always)]
    pub(super) fn counted(self) -> Self {
        Self(self.0.wrapping_add(1 << 32))
    }

    #[inline(always)]
    fn counted_since(self, earlier: u64) -> u64 {
        ((self.0 >> 32) as u32).wrapping_sub(earlier as u32).into()
    }
}

/// One thread at a time writes it, and any may read it.
/// `spawnpool/fast_paths.hpp` has its first two words.
#[derive(Default)]
#[repr(C)]
pub(super) struct Cursor {
    #[cfg(target_pointer_width = "64")]
    word: core::sync::atomic::AtomicU64,
    #[cfg(not(target_pointer_width = "64"))]
    halves: [core::sync::atomic::AtomicU32; 2],
    /// The fast path may go up to this offset. Any thread may set it to 0.
    pub(super) limit: Gauge,
    /// The whole count when it was last settled.
    settled: Counter,
}

impl Cursor {
    #[inline(always)]
    pub(super) fn get(&self) -> Position {
        #[cfg(target_pointer_width = "64")]
        return Position(self.word.load(Relaxed));
        #[cfg(not(target_pointer_width = "64"))]
        Position(
            u64::from(self.halves[0].load(Relaxed)) | u64::from(self.halves[1].load(Relaxed)) << 32,
        )
    }

    #[inline(always)]
    pub(super) fn set(&self, position: Position) {
        #[cfg(target_pointer_width = "64")]
        self.word.store(position.0, Relaxed);
        #[cfg(not(target_pointer_width = "64"))]
        {
            self.halves[0].store(position.0 as u32, Relaxed);
            self.halves[1].store((position.0 >> 32) as u32, Relaxed);
        }
    }

    /// Moves the cursor, and gives the number of values since the last call.
    #[inline(always)]
    pub(super) fn settle_at(&self, offset: usize) -> u64 {
        let (settled, position) = (self.settled.get(), self.get());
        let values = position.counted_since(settled);
        self.settled.advance_to(settled + values);
        self.set(position.with_offset(offset));
        values
    }

    pub(super) fn allocs(&self) -> u64 {
        let settled = self.settled.get();
        settled + self.get().counted_since(settled)
    }
}
