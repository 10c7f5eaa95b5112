//! A set of numbers that any thread adds to, and that costs its reader only what was added.
//!
//! Each number has a bit, each word of those has a bit in a summary, and each summary one in a top word.
//! They come out in order, so the reader goes through its own tables in order too.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::free_mask::set_bits;
use super::table::{Table, runs_for_groups_of};
use crate::sys::sync::Marks;

pub(crate) struct MarkedSet {
    words: Table<Marks, { runs_for_groups_of(64) }>,
    summaries: Table<Marks, { runs_for_groups_of(64 * 64) }>,
    tops: Table<Marks, { runs_for_groups_of(64 * 64 * 64) }>,
    top_count: AtomicU32,
}

impl MarkedSet {
    pub(crate) const fn new() -> Self {
        Self {
            words: Table::new(),
            summaries: Table::new(),
            tops: Table::new(),
            top_count: AtomicU32::new(0),
        }
    }

    /// Must come before the number is marked. `None` if there is no memory.
    pub(crate) fn reserve(&self, number: u32) -> Option<()> {
        self.words.get_or_make(number / 64)?;
        self.summaries.get_or_make(number / 64 / 64)?;
        self.tops.get_or_make(number / 64 / 64 / 64)?;
        self.top_count.fetch_max(number / 64 / 64 / 64 + 1, Relaxed);
        Some(())
    }

    /// Whoever takes the number sees what this thread did before.
    #[inline]
    pub(crate) fn mark(&self, number: u32) {
        self.mark_word(number / 64, 1 << (number % 64));
    }

    /// The same for many, with one write for each run of neighbours.
    pub(crate) fn mark_all(&self, numbers: &[u32]) {
        for run in numbers.chunk_by(|one, next| one / 64 == next / 64) {
            self.mark_word(
                run[0] / 64,
                run.iter().fold(0, |bits, number| bits | 1 << (number % 64)),
            );
        }
    }

    #[inline]
    fn mark_word(&self, word: u32, bits: u64) {
        let (summary, top) = (word / 64, word / 64 / 64);
        self.words.get(word).inspect(|marks| marks.add(bits));
        self.summaries.get(summary).inspect(|marks| marks.add_if_missing(1 << (word % 64)));
        self.tops.get(top).inspect(|marks| marks.add_if_missing(1 << (summary % 64)));
    }

    /// Takes the numbers out. It must be run to its end. It is one pass, however fast others mark: a
    /// number that is marked meanwhile comes in this pass or the next.
    #[inline]
    pub(crate) fn take(&self) -> impl Iterator<Item = u32> {
        let take = |marks: Option<&Marks>, at: u32| {
            set_bits(marks.map_or(0, Marks::take)).map(move |bit| at * 64 + bit as u32)
        };
        (0..self.top_count.load(Relaxed))
            .flat_map(move |top| take(self.tops.get(top).filter(|marks| marks.get() != 0), top))
            .flat_map(move |summary| take(self.summaries.get(summary), summary))
            .flat_map(move |word| take(self.words.get(word), word))
    }

    /// The same in batches. A few numbers out of many each miss the cache, and a reader that fetches
    /// for a whole batch first has those misses overlap.
    #[inline]
    pub(crate) fn take_in_batches(&self, mut read: impl FnMut(&mut [u32])) {
        let (mut batch, mut len) = ([0; 64], 0);
        self.take().for_each(|number| {
            (batch[len], len) = (number, len + 1);
            if len == batch.len() {
                read(&mut batch[..core::mem::take(&mut len)]);
            }
        });
        if len > 0 {
            read(&mut batch[..len]);
        }
    }
}

#[test]
fn each_number_comes_out_once_and_in_order() {
    static SET: MarkedSet = MarkedSet::new();
    let numbers = [0, 63, 64, 4095, 4096, 70_000, 4_000_000];
    for number in numbers.into_iter().rev().chain(numbers) {
        SET.reserve(number).unwrap();
        SET.mark(number);
    }
    assert!(SET.take().eq(numbers));
    assert_eq!(SET.take().count(), 0);
    let (many, mut taken) =
        (alloc::vec::Vec::from_iter((0..1000).step_by(7)), alloc::vec::Vec::new());
    SET.mark_all(&many);
    SET.take_in_batches(|batch| taken.extend_from_slice(batch));
    assert_eq!(taken, many);
    assert_eq!(SET.reserve(1 << 27), None);
}
