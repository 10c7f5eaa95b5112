//! A cursor and a count of values in one word, so that exact counts cost no second store.

use core::sync::atomic::Ordering::Relaxed;

use crate::sys::sync::{Counter, Gauge};

/// The cursor's offset stays within this, so that no sum on a fast path reaches the count.
pub(super) const MAX_OFFSET: usize = 1 << 30;

const ONE_VALUE: u64 = 1 << 32;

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
        Self(self.0.wrapping_add(bytes as u64))
    }

    #[inline(always)]
    pub(super) fn minus(self, bytes: usize) -> Self {
        Self(self.0.wrapping_sub(bytes as u64))
    }

    /// `align` is a power of two.
    #[inline(always)]
    pub(super) fn aligned_to(self, align: usize) -> Self {
        Self(self.plus(align - 1).0 & !(align as u64 - 1))
    }

    #[inline(always)]
    pub(super) fn counted(self) -> Self {
        Self(self.0.wrapping_add(ONE_VALUE))
    }

    /// `None` if the count would wrap. Empty values never fill a block, so nothing else would make them settle it.
    #[inline(always)]
    pub(super) fn counted_without_wrapping(self) -> Option<Self> {
        self.0.checked_add(ONE_VALUE).map(Self)
    }

    #[inline(always)]
    pub(super) fn counted_since(self, earlier: u64) -> u64 {
        ((self.0 >> 32) as u32).wrapping_sub(earlier as u32).into()
    }

    /// The values since an earlier position whose offset is no higher.
    #[inline(always)]
    pub(super) fn counted_after(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0) >> 32
    }
}

/// One thread at a time writes it, and any may read it. `spawnpool/fast_paths.hpp` has its first two words.
#[derive(Default)]
#[repr(C)]
pub(super) struct Cursor {
    #[cfg(target_pointer_width = "64")]
    word: core::sync::atomic::AtomicU64,
    #[cfg(not(target_pointer_width = "64"))]
    halves: [core::sync::atomic::AtomicU32; 2],
    /// The fast paths keep the offset below this. Any thread may set it to 0.
    pub(super) limit: Gauge,
    pub(super) frees: Counter,
    /// The whole count at the last slow path. Either this or `frees` is recent enough to give the count's high bits.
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

    /// Counts a value on a slow path.
    #[inline]
    pub(super) fn count_and_settle(&self) {
        self.settled.advance_to(self.allocs());
        self.set(self.get().counted());
    }

    #[inline]
    pub(super) fn allocs(&self) -> u64 {
        let recent = self.settled.get().max(self.frees.get());
        recent + self.get().counted_since(recent)
    }
}
