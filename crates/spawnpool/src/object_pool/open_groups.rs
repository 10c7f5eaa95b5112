//! The set of groups that have a free slot, as a tree of bitmaps that gives up its lowest first.
//!
//! Each level has a bit for each word of the level below that is not 0. The levels follow each other
//! in one slice, the widest first.

const WORD_BITS: usize = u64::BITS as usize;
/// Enough for all the groups that 32-bit indices can name.
const MAX_LEVELS: usize = 5;

pub(super) struct OpenSlotGroups<'a> {
    pub(super) words: &'a mut [u64],
    pub(super) groups: usize,
}

/// The start of each level, for a set of this many groups, and its length.
fn levels(groups: usize) -> impl Iterator<Item = (usize, usize)> {
    let next =
        |&(start, len): &(usize, usize)| (len > 1).then(|| (start + len, len.div_ceil(WORD_BITS)));
    core::iter::successors(Some((0, groups.div_ceil(WORD_BITS))), next)
}

pub(super) fn words_for(groups: usize) -> usize {
    levels(groups).map(|(_, len)| len).sum()
}

impl OpenSlotGroups<'_> {
    #[inline]
    pub(super) fn insert(&mut self, group: usize) {
        let mut at = group;
        for (start, _) in levels(self.groups) {
            let word = &mut self.words[start + at / WORD_BITS];
            if core::mem::replace(word, *word | 1 << (at % WORD_BITS)) != 0 {
                return;
            }
            at /= WORD_BITS;
        }
    }

    /// Removes the lowest group, which is this one, and gives the next.
    #[inline]
    pub(super) fn remove_lowest(&mut self, group: usize) -> Option<usize> {
        let (mut at, mut starts) = (group, [0; MAX_LEVELS]);
        for (level, (start, _)) in levels(self.groups).enumerate() {
            let word = &mut self.words[start + at / WORD_BITS];
            *word &= !(1 << (at % WORD_BITS));
            (at, starts[level]) = (at / WORD_BITS, start);
            if *word != 0 {
                let descend = |at: usize, start: &usize| {
                    at * WORD_BITS + self.words[start + at].trailing_zeros() as usize
                };
                return Some(starts[..=level].iter().rev().fold(at, descend));
            }
        }
        None
    }
}

#[test]
fn groups_come_out_lowest_first_at_each_depth() {
    for groups in [1, 64, 65, 4096, 4097, 300_000] {
        let mut set = OpenSlotGroups { words: &mut std::vec![0; words_for(groups)], groups };
        let chosen =
            std::collections::BTreeSet::from_iter((0..500usize).map(|n| n * n * 7919 % groups));
        chosen.iter().rev().for_each(|&group| set.insert(group));
        let listed = core::iter::successors(Some(0), |&lowest| set.remove_lowest(lowest));
        assert!(listed.eq(chosen));
        assert!(set.words.iter().all(|&word| word == 0));
    }
}
