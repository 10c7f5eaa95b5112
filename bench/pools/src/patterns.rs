//! The four patterns, on values of 32 bytes. Each value is read before it is freed.

use std::hint::black_box;
use std::time::Instant;

use measure::Rng;

/// The allocations of one timed run.
const CALLS: usize = 400_000;
pub(crate) const BURST: usize = 8;

pub(crate) type Value = [u64; 4];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pattern {
    /// Beside the live values, allocate one and free it.
    Pair,
    /// The same, eight at a time.
    Burst,
    /// Replace a live value at random.
    Churn,
    /// Free them all in a random order, and allocate them again.
    Shuffled,
}

/// The loops that a pattern is made of. Those that free give the sum of what they read.
pub(crate) trait Player {
    fn pair(&mut self, count: usize) -> u64;
    fn burst(&mut self, count: usize) -> u64;
    fn fill(&mut self);
    fn free(&mut self, order: &[u32]) -> u64;
    fn churn(&mut self, order: &[u32]) -> u64;
}

/// One timed run.
pub(crate) struct Run {
    /// For one allocation and its free.
    pub(crate) nanoseconds: f64,
    pub(crate) checksum: u64,
}

/// A pattern with its random choices, which are the same for every player.
pub(crate) struct Script {
    pub(crate) pattern: Pattern,
    pub(crate) live: usize,
    /// Several orders, so that the processor cannot learn a short one.
    shuffles: Vec<u32>,
    random: Vec<u32>,
}

impl Script {
    pub(crate) fn new(pattern: Pattern, live: usize) -> Self {
        let mut rng = Rng::new(1);
        let mut shuffles = Vec::from_iter((0..CALLS).map(|at| (at % live) as u32));
        for order in shuffles.chunks_mut(live) {
            (1..live).rev().for_each(|at| order.swap(at, rng.below(at + 1)));
        }
        Self {
            pattern,
            live,
            shuffles,
            random: (0..CALLS).map(|_| rng.below(live) as u32).collect(),
        }
    }

    /// Plays it once to warm up, calls `ready`, and times a second time.
    pub(crate) fn time(&self, player: &mut dyn Player, ready: impl FnOnce()) -> Run {
        player.fill();
        self.play(player);
        ready();
        let start = Instant::now();
        let checksum = self.play(player);
        let nanoseconds = start.elapsed().as_nanos() as f64 / CALLS as f64;
        player.free(&self.shuffles[..self.live]);
        Run { nanoseconds, checksum }
    }

    fn play(&self, player: &mut dyn Player) -> u64 {
        match self.pattern {
            Pattern::Pair => player.pair(CALLS),
            Pattern::Burst => player.burst(CALLS / BURST),
            Pattern::Churn => player.churn(&self.random),
            Pattern::Shuffled => {
                let pass = |order| (player.free(order), player.fill()).0;
                self.shuffles.chunks(self.live).map(pass).sum()
            }
        }
    }
}

/// An allocator written in Rust.
pub(crate) trait Subject {
    type Item;

    fn make(&mut self, value: Value) -> Self::Item;

    /// Makes the compiler assume that the value is used.
    fn escape(&self, item: &Self::Item);

    /// Gives the value's first word.
    fn free(&mut self, item: Self::Item) -> u64;
}

/// A subject and the values that it holds.
pub(crate) struct Holding<S: Subject> {
    held: Vec<Option<S::Item>>,
    subject: S,
}

impl<S: Subject> Holding<S> {
    pub(crate) fn new(subject: S, live: usize) -> Self {
        Self { subject, held: (0..live).map(|_| None).collect() }
    }
}

impl<S: Subject> Player for Holding<S> {
    fn pair(&mut self, count: usize) -> u64 {
        let mut sum = 0;
        for seed in 0..count as u64 {
            let item = self.subject.make([seed; 4]);
            self.subject.escape(&item);
            sum += self.subject.free(item);
        }
        sum
    }

    fn burst(&mut self, count: usize) -> u64 {
        let (mut sum, mut items) = (0, [const { None }; BURST]);
        for seed in 0..count as u64 {
            for slot in &mut items {
                // The slot is empty; not checking that keeps the loop the same as the one in C++.
                std::mem::forget(slot.replace(self.subject.make([seed; 4])));
            }
            for item in black_box(&mut items).iter_mut().filter_map(Option::take) {
                sum += self.subject.free(item);
            }
        }
        sum
    }

    fn fill(&mut self) {
        for (seed, slot) in self.held.iter_mut().enumerate() {
            std::mem::forget(slot.replace(self.subject.make([seed as u64; 4])));
        }
        black_box(&self.held);
    }

    fn free(&mut self, order: &[u32]) -> u64 {
        let (mut sum, held) = (0, &mut self.held[..]);
        for &at in order {
            if let Some(item) = held[at as usize].take() {
                sum += self.subject.free(item);
            }
        }
        sum
    }

    fn churn(&mut self, order: &[u32]) -> u64 {
        let (mut sum, held) = (0, &mut self.held[..]);
        for &at in order {
            let slot = &mut held[at as usize];
            if let Some(item) = slot.take() {
                sum += self.subject.free(item);
            }
            std::mem::forget(slot.replace(self.subject.make([u64::from(at); 4])));
        }
        sum
    }
}
