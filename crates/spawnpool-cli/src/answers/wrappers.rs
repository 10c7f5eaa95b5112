//! Finds the calls that only pass an allocation on, such as an engine's own `malloc` or a factory.
//!
//! Their names say nothing. But the size and the fate of a wrapper's blocks depend on who called it, and those of any
//! other call do not.

use std::collections::BTreeMap;

use super::{Analysis, CallTree, growth};
use crate::failure::Failure;
use crate::profile::{Listener, Moment, Origin, Profile, Sample, Source};

/// A line has at most this many calls.
const MOST_CALLS: u8 = 5;
/// The callers must explain this part of the variation among the blocks.
const LEAST_EXPLAINED: f64 = 0.3;
/// And the means of two callers must be this far apart: 1.4 times in size, or half of their blocks.
const LEAST_DIFFERENCE: f64 = 0.5;

/// Sums over some samples of three traits: the logarithm of the size, being temporary, and outlasting play.
#[derive(Clone, Copy, Default)]
struct Behaviour {
    samples: f64,
    sums: [f64; 3],
    size_squares: f64,
}

impl Behaviour {
    fn joined(self, other: Self) -> Self {
        Self {
            samples: self.samples + other.samples,
            sums: std::array::from_fn(|at| self.sums[at] + other.sums[at]),
            size_squares: self.size_squares + other.size_squares,
        }
    }

    /// It is taken to last until it is freed.
    fn add(&mut self, size: f64) {
        let size = size.max(1.0).log2();
        *self =
            self.joined(Self { samples: 1.0, sums: [size, 0.0, 1.0], size_squares: size * size });
    }
}

/// An analysis of variance, which allows for what so many callers would seem to explain by chance.
fn callers_differ(callers: &[Behaviour]) -> bool {
    let all = callers.iter().copied().fold(Behaviour::default(), Behaviour::joined);
    let groups = callers.len() as f64;
    (0..3).any(|at| {
        let mean = |caller: &Behaviour| caller.sums[at] / caller.samples;
        let range = callers.iter().map(mean).fold(f64::MIN, f64::max)
            - callers.iter().map(mean).fold(f64::MAX, f64::min);
        let squares = if at == 0 { all.size_squares } else { all.sums[at] };
        let total = squares - all.sums[at] * mean(&all);
        let between = callers.iter().map(|caller| caller.sums[at] * mean(caller)).sum::<f64>()
            - all.sums[at] * mean(&all);
        let chance = (total - between) / (all.samples - groups).max(1.0);
        // One block says what size its caller wants, but little about the fate of that caller's next.
        (at == 0 || all.samples >= 2.0 * groups)
            && range >= LEAST_DIFFERENCE
            && between - (groups - 1.0) * chance >= LEAST_EXPLAINED * (total + chance)
    })
}

struct Observer<'a> {
    profile: &'a Profile,
    tree: &'a CallTree,
    now: Moment,
    is_playing: bool,
    by_node: Vec<Behaviour>,
}

impl Listener for Observer<'_> {
    fn site_of(&mut self, origin: Origin) -> u32 {
        self.tree.of_raw(origin.node).0
    }

    fn advance_to(&mut self, now: Moment) {
        self.now = now;
        self.is_playing = self.profile.time_of(now) < growth::play(self.profile.end())[1];
    }

    fn allocated(&mut self, sample: &Sample) {
        self.by_node[sample.site as usize].add(sample.size as f64);
    }

    fn freed(&mut self, sample: &Sample) {
        let is_temporary = Analysis::is_temporary(self.profile, sample.born, self.now);
        let [_, temporary, lasting] = &mut self.by_node[sample.site as usize].sums;
        *temporary += f64::from(is_temporary);
        *lasting -= f64::from(is_temporary || self.is_playing);
    }

    fn mapped(&mut self, node: u32, _thread: u32, bytes: f64) {
        if bytes > 0.0 {
            self.by_node[node as usize].add(bytes);
        }
    }
}

/// For each node of the tree, how many of its innermost calls make its line.
pub(super) fn line_lengths(
    source: &Source,
    profile: &Profile,
    tree: &CallTree,
) -> Result<Vec<u8>, Failure> {
    let by_node = vec![Behaviour::default(); tree.nodes.len()];
    let mut observer =
        Observer { profile, tree, now: Moment::default(), is_playing: true, by_node };
    profile.replay(source, &mut observer)?;
    let (by_node, mut lengths) = (observer.by_node, vec![1; tree.nodes.len()]);
    // Each stack is its node, and the node of the call that has been reached in it. The root is its own caller.
    let by_place = |stacks: &mut dyn Iterator<Item = (u32, u32)>| {
        let mut groups = BTreeMap::<u32, Vec<(u32, u32)>>::new();
        stacks.for_each(|stack| {
            groups.entry(tree.nodes[stack.1 as usize].1).or_default().push(stack)
        });
        Vec::from_iter(groups.into_values())
    };
    let sampled = (0..).zip(&by_node).filter(|(_, behaviour)| behaviour.samples > 0.0);
    let mut open = by_place(&mut sampled.map(|(node, _)| (node, node)));
    for length in 2..=MOST_CALLS {
        for stacks in std::mem::take(&mut open) {
            let callers =
                by_place(&mut stacks.iter().map(|&(node, at)| (node, tree.nodes[at as usize].0)));
            let behaviour = |stacks: &Vec<(u32, u32)>| {
                let each = stacks.iter().map(|&(node, _)| by_node[node as usize]);
                each.fold(Behaviour::default(), Behaviour::joined)
            };
            // With one caller there is no telling, but that one may turn out to be a wrapper.
            if callers.len() > 1 {
                if !callers_differ(&Vec::from_iter(callers.iter().map(behaviour))) {
                    continue;
                }
                stacks.iter().for_each(|&(node, _)| lengths[node as usize] = length);
            }
            open.extend(callers);
        }
    }
    Ok(lengths)
}

#[test]
fn callers_differ_by_size_or_fate_and_not_by_chance() {
    let caller = |sizes: &mut dyn Iterator<Item = u64>, temporary: f64| {
        let mut behaviour = Behaviour::default();
        sizes.for_each(|size| behaviour.add(size as f64));
        let freed = temporary * behaviour.samples;
        Behaviour { sums: [behaviour.sums[0], freed, behaviour.samples - freed], ..behaviour }
    };
    let of = |size, count, temporary| caller(&mut std::iter::repeat_n(size, count), temporary);
    assert!(callers_differ(&[of(64, 1, 0.0), of(4096, 1, 0.0)]));
    assert!(callers_differ(&[of(64, 10_000, 1.0), of(64, 10, 0.0)]));
    assert!(!callers_differ(&[of(64, 10_000, 1.0), of(72, 10, 0.9)]));
    let any_size = |at: u64| {
        1 + (at
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            .rotate_left(29)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            >> 52)
    };
    let alike = (0..1000).map(|first| caller(&mut (3 * first..3 * first + 3).map(any_size), 0.0));
    assert!(!callers_differ(&Vec::from_iter(alike)));
}
