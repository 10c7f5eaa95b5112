//! An arena's cursor and its count of live values in one word, so that exact counts cost no second store.
//!
//! A rewind puts back a word that it had before, so the next allocation need not wait for those in between. The values
//! move from the word to `frees` then, in two stores, and a reader that comes between them must not see the sum fall:
//!
//! ```text
//! the owner                          a reader
//! floor = frees + live values        read frees
//! word = the earlier one             read the word
//! frees = floor - live values        read floor, and take it if it is more than the sum
//! ```

use crate::sys::sync::Counter;
use crate::sys::sync::atomic::{AtomicU32, Ordering};

/// The cursor's offset stays within this, so that no sum on a fast path reaches the count.
pub(crate) const MAX_OFFSET: usize = 1 << 30;

const ONE_VALUE: u64 = 1 << 32;
/// A slow path moves this many values out of a word that has twice as many.
const LAP: u64 = 1 << 30;

/// A count of live values, above the offset.
#[derive(Clone, Copy)]
pub(crate) struct Position(u64);

impl Position {
    pub(crate) const START: Self = Self(0);

    #[inline(always)]
    pub(crate) fn offset(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    fn values(self) -> u64 {
        self.0 >> 32
    }

    #[inline(always)]
    pub(crate) fn with_offset(self, offset: usize) -> Self {
        Self(self.0 >> 32 << 32 | offset as u64)
    }

    #[inline(always)]
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }

    #[inline(always)]
    pub(crate) fn minus(self, bytes: usize) -> Self {
        Self(self.0.wrapping_sub(bytes as u64))
    }

    /// `align` is a power of two.
    #[inline(always)]
    pub(crate) fn aligned_to(self, align: usize) -> Self {
        Self(self.plus(align - 1).0 & !(align as u64 - 1))
    }

    #[inline(always)]
    pub(crate) fn counted(self) -> Self {
        Self(self.0.wrapping_add(ONE_VALUE))
    }

    #[cfg(any(feature = "allocator-api2", std_allocator))]
    #[inline(always)]
    pub(crate) fn uncounted(self) -> Self {
        Self(self.0.wrapping_sub(ONE_VALUE))
    }

    /// Whether `count_slowly` has work to do. Empty values never fill a block, so their fast path must ask.
    #[inline(always)]
    pub(crate) fn has_two_laps(self) -> bool {
        self.values() >= 2 * LAP
    }
}

/// One thread at a time writes it, and any may read it. `spawnpool/fast_paths.hpp` has the word and the limit.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Cursor {
    #[cfg(target_pointer_width = "64")]
    word: crate::sys::sync::atomic::AtomicU64,
    #[cfg(not(target_pointer_width = "64"))]
    halves: [AtomicU32; 2],
    /// The fast paths keep the offset below this. Any thread may set it to 0.
    limit: AtomicU32,
    /// The live values that are not in the word.
    laps: AtomicU32,
    frees: Counter,
    /// The allocations when values last left the word.
    floor: Counter,
}

impl Cursor {
    #[inline(always)]
    fn load(&self, order: Ordering) -> Position {
        #[cfg(target_pointer_width = "64")]
        return Position(self.word.load(order));
        #[cfg(not(target_pointer_width = "64"))]
        Position(
            u64::from(self.halves[0].load(order)) | u64::from(self.halves[1].load(order)) << 32,
        )
    }

    #[inline(always)]
    fn store(&self, position: Position, order: Ordering) {
        #[cfg(target_pointer_width = "64")]
        self.word.store(position.0, order);
        #[cfg(not(target_pointer_width = "64"))]
        {
            self.halves[0].store(position.0 as u32, order);
            self.halves[1].store((position.0 >> 32) as u32, order);
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Position {
        self.load(Ordering::Relaxed)
    }

    /// The count does not fall.
    #[inline(always)]
    pub(crate) fn set(&self, position: Position) {
        self.store(position, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Ordering::Relaxed) as usize
    }

    /// Whether a position's offset is below the limit.
    #[inline(always)]
    pub(crate) fn admits(&self, position: Position) -> bool {
        (position.0 as u32) < self.limit.load(Ordering::Relaxed)
    }

    /// It is at most one more than `MAX_OFFSET`.
    #[inline(always)]
    pub(crate) fn set_limit(&self, limit: usize) {
        self.limit.store(limit as u32, Ordering::Relaxed);
    }

    /// Goes from `now` to `earlier`, and counts the values in between as freed.
    #[inline(always)]
    pub(crate) fn go_back(&self, now: Position, earlier: Position) {
        let allocs = self.frees.get() + now.values();
        self.floor.advance_to(allocs);
        self.store(earlier, Ordering::Release);
        self.frees.advance_to(allocs - earlier.values());
    }

    /// Counts as freed all values but those of `earlier`, at which there was no lap. Gives how many those are.
    pub(crate) fn free_values_after(&self, earlier: Position) -> u64 {
        let (allocs, frees) = (self.allocs(), self.frees.get());
        self.floor.advance_to(allocs);
        self.store(earlier.with_offset(self.get().offset()), Ordering::Release);
        self.laps.store(0, Ordering::Release);
        self.frees.advance_to(allocs - earlier.values());
        allocs - earlier.values() - frees
    }

    #[inline]
    pub(crate) fn count_slowly(&self) {
        let mut position = self.get().counted();
        if position.has_two_laps() {
            self.floor.advance_to(self.allocs());
            position.0 -= LAP * ONE_VALUE;
            self.store(position, Ordering::Release);
            self.laps.store(self.laps.load(Ordering::Relaxed) + 1, Ordering::Release);
        }
        self.set(position);
    }

    #[inline]
    pub(crate) fn has_laps(&self) -> bool {
        self.laps.load(Ordering::Relaxed) > 0
    }

    #[inline]
    pub(crate) fn frees(&self) -> u64 {
        self.frees.get()
    }

    /// It never falls, and is at least what `frees` gave before.
    #[inline]
    pub(crate) fn allocs(&self) -> u64 {
        let earlier = self.frees.get() + u64::from(self.laps.load(Ordering::Acquire)) * LAP;
        (earlier + self.load(Ordering::Acquire).values()).max(self.floor.get())
    }
}

#[test]
fn a_cursor_counts_past_what_its_word_holds() {
    crate::sys::sync::alone(|| {
        let cursor = Cursor::default();
        for laps in 1..6 {
            cursor.set(Position((2 * LAP - 1) * ONE_VALUE + 8));
            cursor.count_slowly();
            assert_eq!((cursor.allocs(), cursor.get().offset()), ((laps + 1) * LAP, 8));
        }
        assert_eq!(cursor.free_values_after(Position::START.counted()), 6 * LAP - 1);
        assert_eq!((cursor.allocs(), cursor.frees()), (6 * LAP, 6 * LAP - 1));
    });
}
