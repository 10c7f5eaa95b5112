//! A ratio, and how sure we are of it.

use std::fmt;

/// Student's t for a two-sided 95% interval, by degrees of freedom from 1.
const STUDENT_T: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];

/// The geometric mean of some ratios, with its 95% interval.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    /// The geometric mean.
    pub mean: f64,
    /// The interval is from the mean divided by this to the mean times this.
    spread: f64,
}

impl Ratio {
    /// From one ratio for each round. A single one has no interval, and so an infinite spread.
    pub fn of(ratios: impl IntoIterator<Item = f64>) -> Self {
        let logs = Vec::from_iter(ratios.into_iter().map(f64::ln));
        let (count, freedom) = (logs.len() as f64, logs.len().saturating_sub(1));
        let mean = logs.iter().sum::<f64>() / count;
        let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / freedom as f64;
        // Past the table, this is within 0.02 of the true value.
        let t = |at: usize| STUDENT_T.get(at).copied().unwrap_or(1.96 + 2.6 / freedom as f64);
        let error =
            freedom.checked_sub(1).map_or(f64::INFINITY, |at| t(at) * (variance / count).sqrt());
        Self { mean: mean.exp(), spread: error.exp() }
    }

    /// The two ends of the interval.
    pub fn interval(self) -> (f64, f64) {
        (self.mean / self.spread, self.mean * self.spread)
    }

    /// Whether both ends are within this fraction of the mean.
    pub fn is_within(self, fraction: f64) -> bool {
        self.spread <= 1.0 + fraction
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (low, high) = self.interval();
        write!(f, "{:.2} ({low:.2}–{high:.2})", self.mean)
    }
}

#[test]
fn the_interval_holds_the_truth_19_times_in_20() {
    let mut rng = crate::Rng::new(1);
    let mut noisy =
        || 1.5 * ((0..12).map(|_| rng.below(1001) as f64 / 1e4).sum::<f64>() - 0.6).exp();
    for rounds in [3, 8, 40] {
        let intervals = (0..2000).map(|_| Ratio::of((0..rounds).map(|_| noisy())).interval());
        let hits = intervals.filter(|&(low, high)| low < 1.5 && 1.5 < high).count();
        assert!((1870..1930).contains(&hits), "{hits} with {rounds} rounds");
    }
    assert!(!Ratio::of([1.5]).is_within(100.0));
}
