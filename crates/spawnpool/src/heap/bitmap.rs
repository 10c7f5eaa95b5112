//! One bit for each unit of memory. Neighbouring holes merge by being runs of set bits.

use core::ops::Range;

/// A bitmap of `WORDS` words, a power of two. An index past the end wraps around, since an allocator must not panic.
#[repr(C, align(64))]
pub(super) struct Bitmap<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Bitmap<WORDS> {
    pub(super) const BITS: usize = WORDS * 64;

    #[inline(always)]
    pub(super) fn from_fn(word: impl FnMut(usize) -> u64) -> Self {
        Self(core::array::from_fn(word))
    }

    #[inline(always)]
    pub(super) fn word(&self, index: usize) -> u64 {
        self.0[index % WORDS]
    }

    #[inline(always)]
    pub(super) fn word_mut(&mut self, index: usize) -> &mut u64 {
        &mut self.0[index % WORDS]
    }

    /// Calls `visit` with the index of each word that `bits` touches, and a mask of the range's bits in that word. The
    /// range must not be empty.
    #[inline(always)]
    pub(super) fn each_word(bits: Range<usize>, mut visit: impl FnMut(usize, u64)) {
        let (first, last) = (bits.start / 64, bits.end.wrapping_sub(1) / 64);
        let (head, tail) =
            (u64::MAX << (bits.start % 64), u64::MAX >> (bits.end.wrapping_neg() % 64));
        if first == last {
            return visit(first, head & tail);
        }
        visit(first, head);
        (first + 1..last).for_each(|index| visit(index, u64::MAX));
        visit(last, tail);
    }

    #[inline(always)]
    pub(super) fn set(&mut self, bits: Range<usize>) {
        Self::each_word(bits, |index, mask| *self.word_mut(index) |= mask);
    }

    #[inline(always)]
    pub(super) fn clear(&mut self, bits: Range<usize>) {
        Self::each_word(bits, |index, mask| *self.word_mut(index) &= !mask);
    }

    /// Sets the bits of `ones`, shifted so that its bit 0 lands on bit `start`, without a branch.
    #[inline(always)]
    pub(super) fn set_short(&mut self, start: usize, ones: u64) {
        *self.word_mut(start / 64) |= ones << (start % 64);
        *self.word_mut(start / 64 + 1) |= ones >> 1 >> (!start % 64);
    }

    pub(super) fn count(&self, bits: Range<usize>) -> usize {
        let mut count = 0;
        Self::each_word(bits, |index, mask| {
            // Most words are all zeroes or all ones, and not every processor can count bits in one step.
            count += match self.word(index) & mask {
                0 => 0,
                u64::MAX => 64,
                word => word.count_ones() as usize,
            };
        });
        count
    }

    /// The first bit of the range that is set in `word ^ flip`, or else the range's end.
    #[inline(always)]
    fn scan(&self, bits: Range<usize>, flip: u64) -> usize {
        let mut index = bits.start / 64;
        let mut word = (self.word(index) ^ flip) & u64::MAX << (bits.start % 64);
        while word == 0 {
            index += 1;
            if index * 64 >= bits.end {
                return bits.end;
            }
            word = self.word(index) ^ flip;
        }
        (index * 64 + word.trailing_zeros() as usize).min(bits.end)
    }

    /// The first set bit of the range, or its end.
    #[inline(always)]
    pub(super) fn first_set(&self, bits: Range<usize>) -> usize {
        self.scan(bits, 0)
    }

    /// The first clear bit of the range, or its end.
    #[inline(always)]
    pub(super) fn first_clear(&self, bits: Range<usize>) -> usize {
        self.scan(bits, u64::MAX)
    }

    /// The last bit of the range that is set in `word ^ flip`.
    #[inline(always)]
    fn scan_back(&self, bits: Range<usize>, flip: u64) -> Option<usize> {
        let mut index = bits.end.checked_sub(1)? / 64;
        let mut word = (self.word(index) ^ flip) & u64::MAX >> (bits.end.wrapping_neg() % 64);
        while word == 0 && index * 64 > bits.start {
            index -= 1;
            word = self.word(index) ^ flip;
        }
        Some(index * 64 + word.checked_ilog2()? as usize).filter(|&bit| bit >= bits.start)
    }

    pub(super) fn last_set(&self, bits: Range<usize>) -> Option<usize> {
        self.scan_back(bits, 0)
    }

    #[inline(always)]
    pub(super) fn last_clear(&self, bits: Range<usize>) -> Option<usize> {
        self.scan_back(bits, u64::MAX)
    }

    /// The first whole run of set bits from `from` on.
    pub(super) fn next_run(&self, from: usize) -> Option<Range<usize>> {
        let start = self.first_set(from..Self::BITS);
        (start < Self::BITS).then(|| start..self.first_clear(start..Self::BITS))
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        core::iter::successors(self.next_run(0), |run| self.next_run(run.end))
    }
}

#[test]
fn every_range_of_a_small_bitmap_is_set_found_and_cleared() {
    for (start, end) in (0..256).flat_map(|start| (start + 1..=256).map(move |end| (start, end))) {
        let mut bitmap = Bitmap([0; 4]);
        bitmap.set(start..end);
        assert!(
            (0..256)
                .all(|bit| (bitmap.0[bit / 64] >> (bit % 64) & 1 == 1)
                    == (start..end).contains(&bit))
        );
        assert!(bitmap.runs().eq(core::iter::once(start..end)));
        assert_eq!(bitmap.first_set(0..start + 1), start);
        assert_eq!(bitmap.count(0..256), end - start);
        if end - start <= 64 {
            let mut short = Bitmap([0; 4]);
            short.set_short(start, u64::MAX >> (64 - (end - start)));
            assert_eq!(short.0, bitmap.0);
        }
        assert_eq!([0..256, 0..start].map(|bits| bitmap.last_set(bits)), [Some(end - 1), None]);
        assert_eq!(
            [start, 0].map(|from| bitmap.last_clear(from..end)),
            [None, start.checked_sub(1)]
        );
        let others = Bitmap::<4>::from_fn(|word| !bitmap.word(word));
        assert_eq!(
            (others.count(0..256), others.first_set(start..end)),
            (256 - (end - start), end)
        );
        bitmap.clear(start..end);
        assert_eq!(bitmap.0, [0; 4]);
    }
}
