//! Compares one contestant with its peers.
//!
//! The machine's speed drifts within seconds, so each run of a peer has a run of ours right beside
//! it, and only those two are divided. Which goes first alternates.

use std::time::{Duration, Instant};

use crate::{Ratio, median};

/// Contestant 0. The peers follow it.
pub const OURS: usize = 0;
/// A mean is known well enough once its interval is within this fraction of it.
const PRECISION: f64 = 0.03;

/// When to stop adding rounds, if a mean is still not known well enough.
#[derive(Clone, Copy)]
pub struct Limits {
    /// It takes these whatever the time.
    pub least_rounds: usize,
    /// No round starts after this.
    pub time: Duration,
}

impl Limits {
    /// This time, unless the variable `MEASURE_SECONDS` gives another.
    pub fn seconds(seconds: u64) -> Self {
        let given = std::env::var("MEASURE_SECONDS").ok();
        let given = given.map(|text| text.parse().expect("MEASURE_SECONDS is a whole number"));
        Self { least_rounds: 4, time: Duration::from_secs(given.unwrap_or(seconds)) }
    }

    /// For runs so short that a few can agree by chance.
    pub fn with_least_rounds(self, least_rounds: usize) -> Self {
        Self { least_rounds, ..self }
    }
}

/// What every run gave.
pub struct Comparison<R> {
    /// For each peer, round and case: our run, and the peer's.
    pairs: Vec<Vec<Vec<[R; 2]>>>,
}

impl<R> Comparison<R> {
    /// Calls `run(contestant, case)` in rounds. A peer is done once its mean `time` over the cases,
    /// divided by ours, is known well enough.
    pub fn run(
        (contestants, cases): (usize, usize),
        limits: Limits,
        time: impl Fn(&R) -> f64,
        mut run: impl FnMut(usize, usize) -> R,
    ) -> Self {
        let mut this = Self { pairs: (1..contestants).map(|_| Vec::new()).collect() };
        let (start, mut unsure) = (Instant::now(), Vec::from_iter(1..contestants));
        for round in 1usize.. {
            for &peer in &unsure {
                let pair = |case: usize| {
                    if (round + case).is_multiple_of(2) {
                        return [run(OURS, case), run(peer, case)];
                    }
                    let first = run(peer, case);
                    [run(OURS, case), first]
                };
                this.pairs[peer - 1].push((0..cases).map(pair).collect());
            }
            if round >= limits.least_rounds {
                unsure.retain(|&peer| !this.mean(peer, &time).is_within(PRECISION));
                if unsure.is_empty() || start.elapsed() >= limits.time {
                    break;
                }
            }
        }
        this
    }

    /// A peer's figure divided by ours, in one case.
    pub fn ratio(&self, peer: usize, case: usize, figure: impl Fn(&R) -> f64) -> Ratio {
        let pairs = self.pairs[peer - 1].iter().map(|round| &round[case]);
        Ratio::of(pairs.map(|[ours, peers]| figure(peers) / figure(ours)))
    }

    /// The same, as the geometric mean over all cases.
    pub fn mean(&self, peer: usize, figure: impl Fn(&R) -> f64) -> Ratio {
        let of_round = |round: &Vec<[R; 2]>| {
            Ratio::of(round.iter().map(|[ours, peers]| figure(peers) / figure(ours))).mean
        };
        Ratio::of(self.pairs[peer - 1].iter().map(of_round))
    }

    /// Every run of a contestant in one case.
    pub fn runs(&self, contestant: usize, case: usize) -> impl Iterator<Item = &R> {
        let peers =
            self.pairs.iter().zip(1..).filter(move |&(_, peer)| [OURS, peer].contains(&contestant));
        let side = usize::from(contestant != OURS);
        peers.flat_map(move |(rounds, _)| rounds.iter().map(move |round| &round[case][side]))
    }

    /// The median of a figure over those runs.
    pub fn median(&self, contestant: usize, case: usize, figure: impl Fn(&R) -> f64) -> f64 {
        median(self.runs(contestant, case).map(figure))
    }

    /// Whether all contestants' runs of a case give the same `checksum`.
    pub fn agree<C: PartialEq>(&self, case: usize, checksum: impl Fn(&R) -> C) -> bool {
        let mut all = self.pairs.iter().flatten().flat_map(|round| &round[case]).map(checksum);
        all.next().is_some_and(|first| all.all(|other| other == first))
    }
}

#[test]
fn drift_cancels_and_only_a_noisy_peer_gets_more_rounds() {
    let (mut rng, mut slowdown) = (crate::Rng::new(1), 1.0);
    let limits = Limits { least_rounds: 6, time: Duration::MAX };
    let comparison = Comparison::run(
        (3, 2),
        limits,
        |&time| time,
        |contestant, _| {
            slowdown *= 1.02;
            slowdown * [1.0, 2.0, 0.7 + rng.below(600) as f64 / 1e3][contestant]
        },
    );
    let [steady, noisy] = [1, 2].map(|peer| comparison.mean(peer, |&time| time));
    assert!((steady.mean - 2.0).abs() < 1e-9 && noisy.is_within(PRECISION));
    assert!(comparison.runs(1, 0).count() == 6 && comparison.runs(2, 0).count() > 30);
}
