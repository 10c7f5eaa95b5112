//! A set of numbers that any thread adds to, and that costs its reader only what was added.
//!
//! Each number has a bit, and each word of those has a bit in a summary. They come out in order, so
//! the reader goes through its own tables in order too.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::free_mask::set_bits;
use super::table::{Table, runs_for_groups_of};
use crate::sys::sync::Marks;

pub(crate) struct MarkedSet {
    words: Table<Marks, { runs_for_groups_of(64) }>,
    summaries: Table<Marks, { runs_for_groups_of(64 * 64) }>,
    summary_count: AtomicU32,
}

impl MarkedSet {
    pub(crate) const fn new() -> Self {
        Self { words: Table::new(), summaries: Table::new(), summary_count: AtomicU32::new(0) }
    }

    /// Must come before the number is marked. `None` if there is no memory.
    pub(crate) fn reserve(&self, number: u32) -> Option<()> {
        self.words.get_or_make(number / 64)?;
        self.summaries.get_or_make(number / 64 / 64)?;
        self.summary_count.fetch_max(number / 64 / 64 + 1, Relaxed);
        Some(())
    }

    /// Whoever takes the number sees what this thread did before.
    #[inline]
    pub(crate) fn mark(&self, number: u32) {
        self.mark_group(Group { word: number / 64, bits: 1 << (number % 64) });
    }

    #[inline]
    pub(crate) fn mark_group(&self, Group { word, bits }: Group) {
        if let (Some(marks), Some(summary)) = (self.words.get(word), self.summaries.get(word / 64))
            && bits != 0
        {
            marks.add(bits);
            summary.add_if_missing(1 << (word % 64));
        }
    }

    /// Takes the numbers out, up to 64 at a time. It must be run to its end. It is one pass, however
    /// fast others mark: a number that is marked meanwhile comes in this pass or the next.
    pub(crate) fn take(&self) -> impl Iterator<Item = Group> {
        let take = |marks: Option<&Marks>| marks.map_or(0, Marks::take);
        (0..self.summary_count.load(Relaxed))
            .flat_map(move |at| Group { word: at, bits: take(self.summaries.get(at)) }.numbers())
            .map(move |word| Group { word, bits: take(self.words.get(word)) })
    }
}

/// Some of 64 numbers in a row.
#[derive(Clone, Copy)]
pub(crate) struct Group {
    word: u32,
    bits: u64,
}

impl Group {
    #[inline]
    pub(crate) fn numbers(self) -> impl Iterator<Item = u32> {
        set_bits(self.bits).map(move |bit| self.word * 64 + bit as u32)
    }

    /// `keeps` is called once for each number, in order.
    #[inline]
    pub(crate) fn filter(self, mut keeps: impl FnMut(u32) -> bool) -> Self {
        let kept = self.numbers().filter(|&number| keeps(number));
        Self { bits: kept.fold(0, |bits, number| bits | 1 << (number % 64)), ..self }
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
    assert!(SET.take().flat_map(Group::numbers).eq(numbers));
    assert_eq!(SET.take().count(), 0);
    assert_eq!(SET.reserve(1 << 26), None);
}
