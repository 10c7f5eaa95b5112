//! Tracks, during a recording, the most blocks of each small size that the heap has held at once.
//!
//! A thread adds to the shared counts in batches of `STEP` blocks. So a peak is exact with one thread, and may be off
//! by a batch for each further thread.

use core::alloc::Layout;
use core::cell::Cell;
use core::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use super::demand::ValueShape;
use crate::classes::CLASS_STEP;

pub(crate) const LARGEST_SIZE: usize = 512;
const SIZES: usize = LARGEST_SIZE / CLASS_STEP;
/// Each size has the alignments 8, 16, 32 and 64.
const ALIGNS: usize = 4;
const SHAPES: usize = ALIGNS * SIZES;
const STEP: u8 = 32;

static LIVE: [AtomicIsize; SHAPES] = [const { AtomicIsize::new(0) }; SHAPES];
static PEAKS: [AtomicIsize; SHAPES] = [const { AtomicIsize::new(0) }; SHAPES];

/// Returns the index of a layout in the counts, or `None` if its size or alignment is too large to be counted.
#[inline(always)]
pub(crate) fn number_of(layout: Layout) -> Option<u8> {
    let size = layout.size().wrapping_sub(1) / CLASS_STEP;
    let align = layout.align().trailing_zeros().saturating_sub(CLASS_STEP.ilog2()) as usize;
    (size < SIZES && align < ALIGNS).then(|| (size * ALIGNS + align) as u8)
}

/// Returns a number above the `number_of` any layout that fits in a block of `bytes`.
#[cfg(all(feature = "__unsized", feature = "sites"))]
#[inline(always)]
pub(crate) fn bound_for(bytes: usize) -> usize {
    bytes.div_ceil(CLASS_STEP) * ALIGNS
}

/// One thread's changes to the counts, which it has not yet added to `LIVE`.
pub(super) struct SizeChanges([Cell<i8>; SHAPES]);

impl SizeChanges {
    pub(super) const fn new() -> Self {
        Self([const { Cell::new(0) }; SHAPES])
    }

    #[inline(always)]
    pub(super) fn count(&self, number: u8, change: i8) {
        let at = usize::from(number);
        let own = self.0[at].get() + change;
        self.0[at].set(own);
        if change > 0 {
            let live = LIVE[at].load(Relaxed) + isize::from(own);
            if live > PEAKS[at].load(Relaxed) {
                PEAKS[at].fetch_max(live, Relaxed);
            }
        }
        if own.unsigned_abs() >= STEP {
            self.publish(at);
        }
    }

    /// Returns false, having done nothing, if the shared counts would have to change.
    #[cfg(all(feature = "__unsized", feature = "sites"))]
    #[inline(always)]
    pub(super) fn count_quickly(&self, number: u8, change: i8) -> bool {
        let at = usize::from(number);
        let own = self.0[at].get() + change;
        let is_plain = match change {
            1.. => {
                own < STEP as i8
                    && LIVE[at].load(Relaxed) + isize::from(own) <= PEAKS[at].load(Relaxed)
            }
            _ => own > -(STEP as i8),
        };
        is_plain && (self.0[at].set(own), true).1
    }

    #[cold]
    fn publish(&self, at: usize) {
        // A block from before the recording began is freed without having been counted, so the count is clamped at 0.
        let own = isize::from(self.0[at].take());
        LIVE[at].fetch_update(Relaxed, Relaxed, |live| Some((live + own).max(0))).ok();
    }

    pub(super) fn publish_all(&self) {
        (0..SHAPES).filter(|&at| self.0[at].get() != 0).for_each(|at| self.publish(at));
    }
}

pub(super) fn restart() {
    LIVE.iter().chain(&PEAKS).for_each(|count| count.store(0, Relaxed));
}

pub(super) fn peaks() -> impl Iterator<Item = (ValueShape, usize)> {
    let shape = |at| ((at / ALIGNS + 1) * CLASS_STEP, CLASS_STEP << (at % ALIGNS));
    (0..SHAPES).map(move |at| (shape(at), PEAKS[at].load(Relaxed).cast_unsigned()))
}

/// Returns the chunk sizes, up to `LARGEST_SIZE`, that the heap rounds requests to.
pub(super) fn classes() -> impl Iterator<Item = usize> {
    let chunk = |size| crate::heap::block_bytes(Layout::from_size_align(size, 1).ok()?);
    (1..=SIZES).map(|steps| steps * CLASS_STEP).filter(move |&size| chunk(size) == Some(size))
}

#[test]
fn a_peak_is_exact_for_one_thread_and_shared_in_steps() {
    let number = |size, align| number_of(Layout::from_size_align(size, align).unwrap());
    assert_eq!([number(513, 8), number(8, 128)], [None; 2]);
    let (ours, theirs, shape) = (SizeChanges::new(), SizeChanges::new(), number(505, 64).unwrap());
    let peak = || peaks().find(|&(shape, _)| shape == (512, 64)).unwrap().1;
    let count = |changes: &SizeChanges, times, change| {
        (0..times).for_each(|_| changes.count(shape, change))
    };
    count(&ours, 300, 1);
    count(&ours, 290, -1);
    ours.publish_all();
    assert_eq!(peak(), 300);
    count(&theirs, 300, 1);
    assert_eq!(peak(), 310);
    restart();
    assert_eq!(peak(), 0);
    assert!(classes().eq((16..=512).step_by(16)));
}
