//! A bitmap that finds the first run of set bits of a given length, without walking all the shorter runs.
//!
//! Each word has a *bound*: a byte that encodes an upper limit on the length of the runs which start in that word. A
//! bound may be too high, since only a search that fails in that word lowers it. It is never too low.

use core::ops::{Deref, Range};

use super::bitmap::Bitmap;
use super::route::Shape;

/// Up to this length a bound is the length itself. Above it, each step of the bound stands for `COARSE` more bits.
const EXACT: usize = 128;
const COARSE: usize = 32;
/// How many bounds a search compares in one step.
const GROUP: usize = 16;

/// A bitmap and its bounds. All-zero memory is a valid `Runs` with no bit set.
#[repr(C)]
pub(super) struct Runs<const WORDS: usize> {
    bits: Bitmap<WORDS>,
    bounds: [u8; WORDS],
}

fn bound_of(length: usize) -> u8 {
    (length.min(EXACT) + length.saturating_sub(EXACT).div_ceil(COARSE))
        .try_into()
        .unwrap_or(u8::MAX)
}

impl<const WORDS: usize> Deref for Runs<WORDS> {
    type Target = Bitmap<WORDS>;

    fn deref(&self) -> &Bitmap<WORDS> {
        &self.bits
    }
}

impl<const WORDS: usize> Runs<WORDS> {
    const BITS: usize = Bitmap::<WORDS>::BITS;

    #[inline]
    fn raise(&mut self, start: usize, bound: u8) {
        let own = &mut self.bounds[start / 64 % WORDS];
        *own = bound.max(*own);
    }

    /// Sets these bits, and returns the whole run that they are now part of.
    #[inline]
    pub(super) fn set(&mut self, bits: Range<usize>) -> Range<usize> {
        self.bits.set(bits.clone());
        let start = self.bits.last_clear(0..bits.start).map_or(0, |gap| gap + 1);
        let run = start..self.bits.first_clear(bits.end - 1..Self::BITS);
        self.raise(start, bound_of(run.len()));
        run
    }

    #[inline]
    pub(super) fn clear(&mut self, bits: Range<usize>) {
        self.bits.clear(bits.clone());
        if bits.end < Self::BITS {
            // Any set bits after the cleared ones now start a run. A long run is not worth measuring, so it gets the
            // highest bound.
            let far = (bits.end + EXACT).min(Self::BITS);
            let end = self.bits.first_clear(bits.end..far);
            self.raise(
                bits.end,
                if end == bits.end + EXACT { u8::MAX } else { bound_of(end - bits.end) },
            );
        }
    }

    /// A length that no run exceeds.
    pub(super) fn longest(&self) -> usize {
        match self.bounds.iter().fold(0, |most, &bound| bound.max(most)) {
            u8::MAX => Self::BITS,
            bound => {
                usize::from(bound).min(EXACT) + usize::from(bound).saturating_sub(EXACT) * COARSE
            }
        }
    }

    #[inline]
    pub(super) fn first_fit(&mut self, shape: Shape) -> Option<usize> {
        let wanted = bound_of(shape.units);
        for first in (0..WORDS).step_by(GROUP) {
            let group = &self.bounds[first..first + GROUP];
            // With no early exit, this becomes a few vector instructions.
            if group.iter().fold(false, |is_any, &bound| is_any | (bound >= wanted)) {
                let bit = |(at, &bound): (usize, &u8)| u64::from(bound >= wanted) << at;
                let candidates = group.iter().enumerate().map(bit).sum();
                let found =
                    crate::raw::set_bits(candidates).find_map(|at| self.fit_in(first + at, shape));
                if found.is_some() {
                    return found;
                }
            }
        }
        None
    }

    /// Looks at the runs that start in a word, and corrects its bound if none will do.
    #[inline]
    fn fit_in(&mut self, index: usize, shape: Shape) -> Option<usize> {
        let (word, mut longest) = (self.bits.word(index), 0);
        let carried = if index > 0 { self.bits.word(index - 1) >> 63 } else { 0 };
        for start in crate::raw::set_bits(word & !(word << 1 | carried)).map(|bit| 64 * index + bit)
        {
            let wanted = shape.align_up(start)..shape.align_up(start) + shape.units;
            let end = self.bits.first_clear(start..wanted.end.min(Self::BITS));
            if end == wanted.end {
                return Some(wanted.start);
            }
            longest = longest.max(end - start);
        }
        self.bounds[index % WORDS] = bound_of(longest);
        None
    }
}

#[test]
fn it_finds_what_a_walk_over_all_runs_would() {
    let mut runs = Runs::<128> { bits: Bitmap::from_fn(|_| 0), bounds: [0; 128] };
    let mut random = 1u64;
    let mut below = |end: usize| {
        random = random.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
        (random >> 33) as usize % end
    };
    let mut found = 0;
    for _ in 0..20_000 {
        let [length, units] = [(); 2].map(|()| {
            let most = [10, 70, 300, 6000][below(4)];
            1 + below(most)
        });
        let start = below(8192 - length + 1);
        match below(2) {
            0 => assert_eq!(
                runs.set(start..start + length),
                runs.runs().find(|run| run.contains(&start)).unwrap()
            ),
            _ => runs.clear(start..start + length),
        }
        let shape = Shape { units, align: [1, 1, 4, 64][below(4)] };
        let fit = |run: Range<usize>| {
            Some(shape.align_up(run.start)).filter(|start| start + units <= run.end)
        };
        let expected = runs.runs().find_map(fit);
        assert_eq!(runs.first_fit(shape), expected);
        assert!(runs.runs().all(|run| run.len() <= runs.longest()));
        found += usize::from(expected.is_some());
    }
    assert!((5_000..19_000).contains(&found), "{found}");
}
