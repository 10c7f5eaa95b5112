//! Chooses the classes that waste least.
//!
//! A class serves the values of its own alignment and of all lower ones. So between two neighbouring
//! classes of some alignment, the classes of lower ones can be chosen without regard to any others. The
//! best choice for each such stretch, and each number of classes, is found once, from the lowest
//! alignment up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use crate::profile::fits;

const ALIGNMENTS: [u64; 4] = [8, 16, 32, 64];
/// The size of a last class that serves what is left, at a cost that no table can bear.
const BEYOND: u64 = 1 << 62;

/// For each size and alignment, how many values there are. Alignments are among those above.
pub(super) type Demand = BTreeMap<(u64, u64), u64>;

/// A position in `ALIGNMENTS`, and the two classes at the ends.
type Stretch = (usize, u64, u64);

/// The best way to serve a stretch with some number of classes within it.
#[derive(Clone, Copy)]
struct Choice {
    bytes: u128,
    /// The last of those that has the stretch's alignment, or else its start.
    last: u64,
    /// How many come before that.
    before_last: u16,
}

/// For one alignment: its candidates for a class, and its sizes, each with the values up to it.
type Level = (Vec<u64>, Vec<(u64, u128)>);

struct Search {
    most: usize,
    levels: [Level; ALIGNMENTS.len()],
    /// By the number of classes.
    known: HashMap<Stretch, Rc<[Choice]>, foldhash::fast::RandomState>,
}

impl Search {
    /// The bytes of a stretch that has no class of its own alignment within it, by its number of classes.
    fn undivided(
        &mut self,
        (level, start, end): Stretch,
    ) -> impl Iterator<Item = u128> + Clone + use<> {
        let sizes = &self.levels[level].1;
        let up_to = |class| {
            sizes[..sizes.partition_point(|&(size, _)| size <= class)]
                .last()
                .map_or(0, |last| last.1)
        };
        let own = (up_to(end) - up_to(start)).saturating_mul(if end == BEYOND {
            u128::MAX
        } else {
            end.into()
        });
        let lower = level.checked_sub(1).map(|lower| self.best((lower, start, end)));
        let counts = 0..lower.as_ref().map_or(1, |lower| lower.len());
        counts.map(move |count| {
            lower.as_ref().map_or(0, |lower| lower[count].bytes).saturating_add(own)
        })
    }

    fn best(&mut self, stretch @ (level, start, end): Stretch) -> Rc<[Choice]> {
        if let Some(known) = self.known.get(&stretch) {
            return Rc::clone(known);
        }
        let choice = |bytes| Choice { bytes, last: start, before_last: 0 };
        let mut best = Vec::from_iter(self.undivided(stretch).map(choice));
        let within =
            self.levels[level].0.iter().copied().filter(|class| (start + 1..end).contains(class));
        for last in Vec::from_iter(within) {
            let after = self.undivided((level, last, end));
            for (before_last, before) in (0..).zip(self.best((level, start, last)).iter()) {
                for (count, bytes) in (usize::from(before_last) + 1..=self.most).zip(after.clone())
                {
                    let choice =
                        Choice { bytes: before.bytes.saturating_add(bytes), last, before_last };
                    match best.get_mut(count) {
                        Some(known) if known.bytes <= choice.bytes => {}
                        Some(known) => *known = choice,
                        None => best.push(choice),
                    }
                }
            }
        }
        Rc::clone(self.known.entry(stretch).or_insert(best.into()))
    }

    /// Adds the classes of the best choice of `count` within a stretch.
    fn collect(
        &mut self,
        stretch @ (level, start, end): Stretch,
        count: usize,
        classes: &mut Vec<u64>,
    ) {
        let Choice { last, before_last, .. } = self.best(stretch)[count];
        let mut left = count;
        if last != start {
            self.collect((level, start, last), before_last.into(), classes);
            classes.push(last);
            left -= usize::from(before_last) + 1;
        }
        if level > 0 {
            self.collect((level - 1, last, end), left, classes);
        }
    }
}

/// At most `most` classes, which serve all of the demand in the fewest bytes.
pub(super) fn best_classes(demand: &Demand, most: usize) -> Vec<u64> {
    // A class that is larger than its largest value and strictest alignment need could be smaller.
    let aligns: BTreeSet<u64> = demand.keys().map(|&(_, align)| align).collect();
    let candidates: BTreeSet<u64> = demand
        .keys()
        .flat_map(|&(size, _)| aligns.iter().map(move |&align| size.next_multiple_of(align)))
        .collect();
    let levels = ALIGNMENTS.map(|align| {
        let has_alignment = |class: &u64| 1 << (class | 64).trailing_zeros() == align;
        let mut values = 0;
        let own = demand.iter().filter(|((_, own), _)| *own == align);
        let sizes = own.map(|(&(size, _), &count)| (size, (values += u128::from(count), values).1));
        (candidates.iter().copied().filter(has_alignment).collect(), sizes.collect())
    });
    let (mut search, whole) =
        (Search { most, levels, known: HashMap::default() }, (ALIGNMENTS.len() - 1, 0, BEYOND));
    let (best, mut classes) = (search.best(whole), Vec::new());
    let count = (0..best.len()).min_by_key(|&count| best[count].bytes).unwrap_or(0);
    search.collect(whole, count, &mut classes);
    classes
}

/// How many values each class gets. `None` if one fits no class.
pub(super) fn loads(demand: &Demand, classes: &[u64]) -> Option<Vec<u64>> {
    let mut loads = vec![0u64; classes.len()];
    for (&shape, &count) in demand {
        let load = &mut loads[classes.iter().position(|&class| fits(class, shape))?];
        *load = load.saturating_add(count);
    }
    Some(loads)
}

pub(super) fn bytes(classes: &[u64], counts: &[u64]) -> u64 {
    classes
        .iter()
        .zip(counts)
        .map(|(class, &count)| class.saturating_mul(count))
        .fold(0, u64::saturating_add)
}

#[test]
fn no_table_is_better_than_the_one_chosen() {
    let mut state = 1u64;
    let mut below = |n: u64| {
        state = state.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
        (state >> 33) % n
    };
    for _ in 0..60 {
        let shape = |_| {
            ((8 + 8 * below(16), ALIGNMENTS[below(7).saturating_sub(3) as usize]), 1 + below(1000))
        };
        let demand: Demand = (0..9).map(shape).collect();
        let cost = |classes: &[u64]| loads(&demand, classes).map(|loads| bytes(classes, &loads));
        for most in 1..=5 {
            let table = |set: u32| {
                (0..16)
                    .filter(|bit| set >> bit & 1 == 1)
                    .map(|bit| 8 + 8 * bit)
                    .collect::<Vec<u64>>()
            };
            let tables =
                (1..1 << 16).filter(|set: &u32| set.count_ones() as usize <= most).map(table);
            let chosen = best_classes(&demand, most);
            assert!(chosen.len() <= most);
            assert_eq!(cost(&chosen), tables.filter_map(|table| cost(&table)).min(), "{demand:?}");
        }
    }
}

#[test]
fn every_size_at_every_alignment_gets_the_classes_that_waste_nothing() {
    let shapes = ALIGNMENTS
        .into_iter()
        .flat_map(|align| (1..=1024 / align).map(move |len| (len * align, align)));
    let demand: Demand = shapes.map(|shape| (shape, 1 + shape.0 % 50)).collect();
    assert_eq!(best_classes(&demand, 16).len(), 16);
    assert_eq!(best_classes(&demand, 256), Vec::from_iter((8..=1024).step_by(8)));
}
