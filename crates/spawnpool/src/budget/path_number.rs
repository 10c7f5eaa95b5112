//! The recorder's number for a path of names.

use core::num::NonZeroU16;
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

const IS_FOLDED: u16 = 1 << 15;

/// A path's number. An owner that found no space has the number of the nearest path above it, marked as *folded*.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PathNumber(NonZeroU16);

impl PathNumber {
    /// The path above the top-level budgets. Its index is 0.
    pub(crate) const ROOT: Self = Self(NonZeroU16::new(IS_FOLDED).unwrap());

    /// Returns `None` if `index` is 0, or does not fit in 15 bits.
    pub(crate) fn new(index: usize) -> Option<Self> {
        Self::from_bits(u16::try_from(index).ok().filter(|&index| index < IS_FOLDED)?)
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u16) -> Option<Self> {
        NonZeroU16::new(bits).map(Self)
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u16 {
        self.0.get()
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        (self.bits() & !IS_FOLDED).into()
    }

    #[inline(always)]
    pub(crate) fn is_folded(self) -> bool {
        self.bits() & IS_FOLDED != 0
    }

    pub(crate) fn folded(self) -> Self {
        Self(self.0 | IS_FOLDED)
    }
}

/// An optional `PathNumber` that any thread may read.
pub(crate) struct SharedPathNumber(AtomicU16);

impl SharedPathNumber {
    pub(crate) const fn new() -> Self {
        Self(AtomicU16::new(0))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<PathNumber> {
        PathNumber::from_bits(self.0.load(Relaxed)).filter(|_| cfg!(feature = "std"))
    }

    pub(crate) fn set(&self, number: Option<PathNumber>) {
        self.0.store(number.map_or(0, PathNumber::bits), Relaxed);
    }
}
