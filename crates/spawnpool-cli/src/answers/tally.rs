//! What the samples of one site, or one line, add up to.

use std::ops::{Add, AddAssign, Mul, Sub};

use crate::profile::Sample;

/// A sum over samples, with how far it may be from the truth.
#[derive(Clone, Copy, Default)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    pub(crate) variance: f64,
}

impl Estimate {
    /// Of an amount that each call of a sample has.
    pub(super) fn of(sample: &Sample, amount: f64) -> Self {
        let weight = sample.calls();
        Self { value: weight * amount, variance: weight * (weight - 1.0) * amount * amount }
    }

    /// Whether it is above zero by this many standard errors.
    pub(crate) fn is_above_noise(self, errors: f64) -> bool {
        self.value > errors * self.variance.max(0.0).sqrt()
    }

    pub(crate) fn rounded(self) -> u64 {
        self.value.round() as u64
    }
}

impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, variance: self.variance + other.variance }
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// As if the two had no sample in common, which errs towards doubt.
impl Sub for Estimate {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl Mul<f64> for Estimate {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { value: self.value * factor, variance: self.variance * factor * factor }
    }
}

/// The highest of a series of estimates. Noise lifts some of them, and a lone sample of a busy line stands
/// for thousands that never were, so it keeps the one that is surest to be high.
#[derive(Clone, Copy, Default)]
pub(super) struct Highest {
    pub(super) value: f64,
    /// The root of the least that it can have been.
    at_least: f64,
}

impl Highest {
    pub(super) fn raise(&mut self, Estimate { value, variance }: Estimate) {
        // The root of a count has an error of a half, whatever the count. This takes off four of those.
        let weight = variance.max(0.0) / value.max(1.0);
        let at_least = value.sqrt() - 2.0 * weight.sqrt();
        if at_least > self.at_least {
            *self = Self { value, at_least };
        }
    }
}

/// What is live at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Held {
    /// As they were asked for.
    pub(crate) bytes: Estimate,
    pub(crate) padding: f64,
    samples: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// Each writer marks the peak among its own events.
    pub(super) writer: usize,
    /// What is resident of its mappings or thread stacks. Those are no part of the live bytes.
    pub(crate) mapped: f64,
    pub(crate) mapped_at_resident_peak: f64,
    pub(crate) live: Held,
    /// In the whole run.
    pub(crate) highest: Estimate,
    pub(crate) allocated_bytes: f64,
    /// At the peak that the game marked, and at the peak of the samples in the range. Each has the number
    /// of that peak, since it is kept only when the tally next changes.
    at_peaks: [(u64, Held); 2],
    /// From here on, in the range.
    pub(crate) calls: Estimate,
    pub(crate) bytes: f64,
    pub(crate) temporary: f64,
    /// Its variance is that of the samples which were live at one end and not at the other.
    pub(crate) growth: Estimate,
    pub(crate) at_end: Estimate,
    /// At the end of the warm-up, and of play.
    pub(super) in_play: [f64; 2],
}

impl Tally {
    pub(super) fn of_writer(writer: usize) -> Self {
        Self { writer, ..Self::default() }
    }

    /// Its live bytes, or its mapped ones.
    pub(crate) fn held(&self) -> Estimate {
        self.live.bytes + Estimate { value: self.mapped, variance: 0.0 }
    }

    pub(crate) fn growth_in_play(&self) -> f64 {
        self.in_play[1] - self.in_play[0]
    }

    /// `peaks` counts those of each kind so far. `sign` is 1 for an allocation, and -1 for its free.
    pub(super) fn change(&mut self, sample: &Sample, sign: i8, peaks: [u64; 2]) {
        for (kept, peak) in
            self.at_peaks.iter_mut().zip(peaks).filter(|(kept, peak)| kept.0 != *peak)
        {
            *kept = (peak, self.live);
        }
        let (change, Held { bytes, padding, samples }) =
            (Estimate::of(sample, sample.size as f64), self.live);
        let (samples, sign) = (samples.wrapping_add_signed(sign.into()), f64::from(sign));
        let bytes = Estimate {
            value: bytes.value + sign * change.value,
            variance: bytes.variance + sign * change.variance,
        };
        let padding = padding + sign * sample.calls() * f64::from(sample.padding);
        // Rounding would leave a trace of what has gone.
        self.live = if samples == 0 { Held::default() } else { Held { bytes, padding, samples } };
        if self.live.bytes.value > self.highest.value {
            self.highest = self.live.bytes;
        }
    }

    pub(super) fn at_peak(&self, kind: usize, peaks: [u64; 2]) -> Held {
        let (peak, kept) = self.at_peaks[kind];
        if peak == peaks[kind] { kept } else { self.live }
    }
}
