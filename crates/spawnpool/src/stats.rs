//! The numbers that every allocator and budget gives.

/// Counts and bytes of a pool, arena or budget. Reading them never allocates.
///
/// They are exact. While another thread is allocating, each field is a value that it had during
/// the read, or lies between two such values, and `frees` never passes `allocs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Values allocated so far.
    pub allocs: u64,
    /// Values freed so far. A reset or clear counts one for each value.
    pub frees: u64,
    /// Requests that were answered with an error.
    pub refused: u64,
    /// Values that went to the fallback because the capacity was used up.
    /// A value that is too large for every class is not an overflow.
    pub overflows: u64,
    /// Bytes in use, padding included.
    pub live_bytes: usize,
    /// The highest `live_bytes`; for a budget, the highest `reserved_bytes`.
    pub peak_bytes: usize,
    /// All the bytes that it holds, live or spare: blocks, fallback values, charges and the tracked heap. This is what
    /// a limit binds.
    pub reserved_bytes: usize,
}

impl Stats {
    /// Adds what a parent sums from below. It tracks its reserved and peak bytes itself.
    pub(crate) fn add_activity(&mut self, other: &Stats) {
        self.allocs += other.allocs;
        self.frees += other.frees;
        self.refused += other.refused;
        self.overflows += other.overflows;
        self.live_bytes = self.live_bytes.saturating_add(other.live_bytes);
    }

    /// Adds every field, to show several owners as one.
    pub(crate) fn add(&mut self, other: &Stats) {
        self.add_activity(other);
        self.peak_bytes = self.peak_bytes.saturating_add(other.peak_bytes);
        self.reserved_bytes = self.reserved_bytes.saturating_add(other.reserved_bytes);
    }
}

/// Counts that add up over owners and over frames. They wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub(crate) allocs: u64,
    pub(crate) frees: u64,
    /// Allocated on the tracked heap, whether or not they were freed again.
    pub(crate) heap_bytes: u64,
    pub(crate) live_bytes: isize,
}

impl Activity {
    #[inline]
    pub(crate) fn of(&Stats { allocs, frees, live_bytes, .. }: &Stats) -> Self {
        Self { allocs, frees, heap_bytes: 0, live_bytes: live_bytes.cast_signed() }
    }

    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn of_alloc(bytes: usize) -> Self {
        Self { allocs: 1, frees: 0, heap_bytes: bytes as u64, live_bytes: bytes.cast_signed() }
    }

    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn of_free(bytes: usize) -> Self {
        Self { allocs: 0, frees: 1, heap_bytes: 0, live_bytes: -bytes.cast_signed() }
    }

    /// While threads are at work, a reader may have added up a free before its allocation.
    pub(crate) fn stats(self) -> Stats {
        let live_bytes = self.live_bytes.max(0).cast_unsigned();
        let (allocs, frees) = (self.allocs, self.frees.min(self.allocs));
        Stats { allocs, frees, live_bytes, ..Stats::default() }
    }
}

impl core::ops::Add for Activity {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            allocs: self.allocs.wrapping_add(other.allocs),
            frees: self.frees.wrapping_add(other.frees),
            heap_bytes: self.heap_bytes.wrapping_add(other.heap_bytes),
            live_bytes: self.live_bytes.wrapping_add(other.live_bytes),
        }
    }
}

impl core::ops::Sub for Activity {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self {
            allocs: self.allocs.wrapping_sub(other.allocs),
            frees: self.frees.wrapping_sub(other.frees),
            heap_bytes: self.heap_bytes.wrapping_sub(other.heap_bytes),
            live_bytes: self.live_bytes.wrapping_sub(other.live_bytes),
        }
    }
}

/// How full one class of a pool is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassStats {
    /// Bytes in each chunk.
    pub chunk_size: usize,
    /// Chunks in use.
    pub live: usize,
    /// The high-water mark of `live`.
    pub peak: usize,
    /// Chunks in the class's blocks, in use or not.
    pub capacity: usize,
    /// Values of this class that went to the fallback because it was full.
    pub overflows: u64,
}

/// What a line of a [`Report`](crate::Report) stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OwnerKind {
    /// A [`Budget`](crate::Budget).
    Budget,
    /// A named [`Pool`](crate::Pool) or [`SyncPool`](crate::SyncPool).
    Pool,
    /// A named [`ObjectPool`](crate::ObjectPool).
    ObjectPool,
    /// A named [`Arena`](crate::Arena).
    Arena,
}
