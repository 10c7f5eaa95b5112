//! The addresses that the heap has mapped, so that the OS can be asked how much of them is resident.

#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::raw::set_bits;
use crate::sys::resident::CAN_SURVEY;
use crate::sys::sync::OncePointer;
use crate::sys::{lasting_memory, link};

/// The addresses of all regions and large blocks.
pub(super) static BLOCKS: AddressSet = AddressSet::new();
pub(super) static TAG_TABLES: AddressSet = AddressSet::new();

const UNIT: usize = 64 * 1024;
const WORD_BITS: usize = usize::BITS as usize;
const LEAF_UNITS: usize = 1 << 19;
const LEAVES: usize = match (CAN_SURVEY, usize::BITS) {
    (false, _) => 0,
    (true, 64) => ((1u64 << 48) / UNIT as u64 / LEAF_UNITS as u64) as usize,
    (true, _) => 1,
};

type Leaf = [AtomicUsize; LEAF_UNITS / WORD_BITS];

/// A set of addresses, with a bit for each `UNIT` whose first byte is in the set. So ranges can be cut and joined
/// anywhere, with no lock.
pub(super) struct AddressSet([OncePointer<Leaf>; LEAVES]);

impl AddressSet {
    const fn new() -> Self {
        Self([const { OncePointer::new() }; _])
    }

    fn leaf(&self, index: usize) -> Option<&Leaf> {
        // SAFETY: a leaf is never unmapped, and zeroes are valid atomics.
        Some(unsafe { self.0.get(index)?.get()?.as_ref() })
    }

    fn leaf_or_new(&self, index: usize) -> Option<&Leaf> {
        self.leaf(index).or_else(|| {
            self.0.get(index)?.set(lasting_memory::map(size_of::<Leaf>())?.cast());
            self.leaf(index)
        })
    }

    fn change(&self, addresses: Range<usize>, apply: fn(&AtomicUsize, usize)) {
        let (mut unit, end) = (addresses.start.div_ceil(UNIT), addresses.end.div_ceil(UNIT));
        while unit < end {
            let count = (end - unit).min(WORD_BITS - unit % WORD_BITS);
            if let Some(leaf) = self.leaf_or_new(unit / LEAF_UNITS) {
                let mask = usize::MAX >> (WORD_BITS - count) << (unit % WORD_BITS);
                apply(&leaf[unit % LEAF_UNITS / WORD_BITS], mask);
            }
            unit += count;
        }
    }

    /// Adds addresses that have just been mapped.
    pub(super) fn add(&self, addresses: Range<usize>) {
        link::disown(addresses.clone());
        self.change(addresses, |word, mask| _ = word.fetch_or(mask, Relaxed));
    }

    /// Removes addresses. Call this before they are unmapped, since another thread may then map them.
    pub(super) fn remove(&self, addresses: Range<usize>) {
        self.change(addresses, |word, mask| _ = word.fetch_and(!mask, Relaxed));
    }

    pub(super) fn contains(&self, address: usize) -> bool {
        let unit = address / UNIT;
        let word = |leaf: &Leaf| leaf[unit % LEAF_UNITS / WORD_BITS].load(Relaxed);
        self.leaf(unit / LEAF_UNITS).is_some_and(|leaf| word(leaf) >> (unit % WORD_BITS) & 1 != 0)
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let leaves = (0..LEAVES).filter_map(|index| Some((index * LEAF_UNITS, self.leaf(index)?)));
        let words = leaves.flat_map(|(first, leaf)| (first..).step_by(WORD_BITS).zip(leaf));
        let units = words.flat_map(|(first, word)| {
            set_bits(word.load(Relaxed) as u64).map(move |bit| first + bit)
        });
        let mut units = units.peekable();
        core::iter::from_fn(move || {
            let first = units.next()?;
            let mut end = first + 1;
            while units.next_if_eq(&end).is_some() {
                end += 1;
            }
            Some(first * UNIT..end.saturating_mul(UNIT))
        })
    }
}

#[cfg(all(target_os = "linux", target_pointer_width = "64", not(miri)))]
#[test]
fn ranges_are_cut_and_joined_across_words_and_leaves() {
    static SET: AddressSet = AddressSet::new();
    let border = LEAF_UNITS * UNIT;
    SET.add(border - 70 * UNIT..border + 1);
    SET.add(border + 1..border + 200 * UNIT);
    SET.remove(border + 3 * UNIT - 5..border + 130 * UNIT);
    let expected =
        [border - 70 * UNIT..border + 3 * UNIT, border + 130 * UNIT..border + 200 * UNIT];
    assert!(SET.ranges().eq(expected));
    assert_eq!([border, border + 3 * UNIT].map(|address| SET.contains(address)), [true, false]);
}
