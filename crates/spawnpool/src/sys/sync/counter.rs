//! Numbers that one thread at a time writes and any thread reads.
//!
//! Writers use a plain load and store. A read-modify-write would cost more than an allocation.

use crate::sys::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

#[cfg(not(target_pointer_width = "64"))]
pub(crate) use narrow::Counter;
#[cfg(target_pointer_width = "64")]
pub(crate) use wide::Counter;

/// A size or count that goes up and down.
#[derive(Default)]
pub(crate) struct Gauge(AtomicUsize);

impl Gauge {
    pub(crate) const fn new(value: usize) -> Self {
        Self(AtomicUsize::new(value))
    }

    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: usize) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, amount: usize) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub(crate) fn sub(&self, amount: usize) {
        self.set(self.get().wrapping_sub(amount));
    }

    #[inline]
    pub(crate) fn raise_to(&self, value: usize) {
        if value > self.get() {
            self.set(value);
        }
    }
}

/// A word whose reader also sees what its writer did before.
pub(crate) struct PublishedWord(AtomicU32);

impl PublishedWord {
    pub(crate) const fn new(word: u32) -> Self {
        Self(AtomicU32::new(word))
    }

    /// For its writer.
    #[inline(always)]
    pub(crate) fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn set(&self, word: u32) {
        self.0.store(word, Ordering::Release);
    }

    /// For other threads.
    #[inline]
    pub(crate) fn observe(&self) -> u32 {
        self.0.load(Ordering::Acquire)
    }
}

#[cfg(target_pointer_width = "64")]
mod wide {
    use super::{AtomicUsize, Ordering};

    /// A count that only rises. A reader who sees a count also sees every count made before it.
    #[derive(Default)]
    pub(crate) struct Counter(AtomicUsize);

    impl Counter {
        pub(crate) const fn new() -> Self {
            Self(AtomicUsize::new(0))
        }

        #[inline]
        pub(crate) fn get(&self) -> u64 {
            self.0.load(Ordering::Acquire) as u64
        }

        /// The low bits, for the writer to take a difference.
        #[inline]
        pub(crate) fn low(&self) -> usize {
            self.0.load(Ordering::Relaxed)
        }

        #[inline]
        pub(crate) fn increment(&self) {
            self.increment_from(self.low());
        }

        /// For a writer that has just read `low`, and so need not read it again.
        #[inline(always)]
        pub(crate) fn increment_from(&self, low: usize) {
            self.0.store(low.wrapping_add(1), Ordering::Release);
        }

        #[inline(always)]
        pub(crate) fn add(&self, amount: u64) {
            self.advance_to((self.low() as u64).wrapping_add(amount));
        }

        #[inline(always)]
        pub(crate) fn advance_to(&self, count: u64) {
            self.0.store(count as usize, Ordering::Release);
        }
    }
}

#[cfg(any(test, not(target_pointer_width = "64")))]
pub(crate) mod narrow {
    use crate::sys::sync::atomic::{AtomicU32, Ordering};

    const HALF_LAP: u32 = 1 << 31;

    /// The same in two 32-bit words. `half_laps` is written after `low` and read before it, so it
    /// can only lag, and the wrapping difference of the two makes up for that.
    #[derive(Default)]
    pub(crate) struct Counter {
        low: AtomicU32,
        half_laps: AtomicU32,
    }

    impl Counter {
        pub(crate) const fn new() -> Self {
            Self { low: AtomicU32::new(0), half_laps: AtomicU32::new(0) }
        }

        pub(crate) fn get(&self) -> u64 {
            let base = u64::from(self.half_laps.load(Ordering::Acquire)) * u64::from(HALF_LAP);
            base + u64::from(self.low.load(Ordering::Acquire).wrapping_sub(base as u32))
        }

        #[inline]
        pub(crate) fn low(&self) -> usize {
            self.low.load(Ordering::Relaxed) as usize
        }

        #[inline]
        pub(crate) fn increment(&self) {
            self.increment_from(self.low());
        }

        #[inline]
        pub(crate) fn increment_from(&self, low: usize) {
            let low = (low as u32).wrapping_add(1);
            self.low.store(low, Ordering::Release);
            if low.is_multiple_of(HALF_LAP) {
                self.advance_to(self.get());
            }
        }

        #[inline]
        pub(crate) fn add(&self, amount: u64) {
            self.advance_to(self.get().wrapping_add(amount));
        }

        #[inline]
        pub(crate) fn advance_to(&self, count: u64) {
            self.low.store(count as u32, Ordering::Release);
            self.half_laps.store((count / u64::from(HALF_LAP)) as u32, Ordering::Release);
        }
    }

    #[test]
    fn a_32_bit_counter_counts_past_its_wrap() {
        crate::sys::sync::alone(|| {
            let counter = Counter::new();
            for half_laps in 1..6u64 {
                let border = half_laps << 31;
                counter.add(border - 2 - counter.get());
                for expected in border - 1..border + 3 {
                    counter.increment();
                    assert_eq!(counter.get(), expected);
                }
                assert_eq!(u64::from(counter.half_laps.load(Ordering::Relaxed)), half_laps);
            }
        });
    }
}
