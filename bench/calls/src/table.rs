//! Rows of contestants, and how they are compared and printed.

use measure::{Comparison, Limits, OURS, Ratio, print_header, print_row};

use crate::timing::Timer;

/// It sets up its state for a size.
pub(crate) type Contestant = Box<dyn Fn(usize) -> Timer>;

pub(crate) const SIZES: [usize; 2] = [1_000, 200_000];

pub(crate) struct Table {
    title: &'static str,
    peers: &'static [&'static str],
    /// Ours, and then as many of the peers as have such a call.
    rows: Vec<(String, Vec<Contestant>)>,
}

/// One row at one size.
pub(crate) struct Figures {
    pub(crate) nanoseconds: f64,
    pub(crate) ratios: Vec<Ratio>,
}

impl Table {
    pub(crate) fn new(title: &'static str, peers: &'static [&'static str]) -> Self {
        Self { title, peers, rows: Vec::new() }
    }

    pub(crate) fn add(&mut self, name: impl Into<String>, contestants: Vec<Contestant>) {
        self.rows.push((name.into(), contestants));
    }

    pub(crate) fn compare(&self, word: &str) {
        let is_wanted = |name: &str| self.title.contains(word) || name.contains(word);
        let rows = self.rows.iter().filter(|(name, _)| is_wanted(name));
        let rows = rows.map(|(name, contestants)| {
            (name.clone(), SIZES.map(|size| measure(contestants, size)))
        });
        print(self.title, self.peers, rows);
    }
}

fn measure(contestants: &[Contestant], size: usize) -> Figures {
    let mut timers = Vec::from_iter(contestants.iter().map(|contestant| contestant(size)));
    for timer in &mut timers {
        timer();
    }
    if let [alone] = &mut timers[..] {
        return Figures {
            nanoseconds: measure::median((0..30).map(|_| alone())),
            ratios: Vec::new(),
        };
    }
    let (limits, time) = (Limits::seconds(1).with_least_rounds(10), |&time: &f64| time);
    let comparison = Comparison::run((timers.len(), 1), limits, time, |who, _| timers[who]());
    let ratios = (1..timers.len()).map(|peer| comparison.ratio(peer, 0, time)).collect();
    Figures { nanoseconds: comparison.median(OURS, 0, time), ratios }
}

/// Prints each row as it comes, and then the geometric mean and the lowest of the first peer's ratios.
pub(crate) fn print(
    title: &str,
    peers: &[&str],
    rows: impl Iterator<Item = (String, [Figures; 2])>,
) {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return;
    }
    let columns =
        ["ns"].iter().chain(peers).flat_map(|what| SIZES.map(|size| format!("{what}, {size}")));
    print_header(title, &Vec::from_iter(Vec::from_iter(columns).iter().map(String::as_str)));
    let mut all = Vec::new();
    for (name, figures) in rows {
        let times = figures.iter().map(|figures| format!("{:.2}", figures.nanoseconds));
        let ratio = |figures: &Figures, peer| {
            figures.ratios.get(peer).map_or(String::new(), Ratio::to_string)
        };
        let ratios = (0..peers.len())
            .flat_map(|peer| figures.each_ref().map(|figures| ratio(figures, peer)));
        print_row(&name, times.chain(ratios));
        all.extend(figures.iter().filter_map(|figures| Some(figures.ratios.first()?.mean)));
    }
    if let Some(lowest) = all.iter().copied().reduce(f64::min) {
        println!(
            "\nOver {}: geometric mean {:.2}, lowest {lowest:.2}.",
            peers[0],
            Ratio::of(all).mean
        );
    }
}

/// The contestants of a row whose code is the same for each of these types.
macro_rules! for_each_of {
    ([$($Type:ty),*] as $Name:ident, |$size:ident| $timer:expr) => {
        vec![$(Box::new(move |$size: usize| {
            type $Name = $Type;
            $timer
        }) as $crate::table::Contestant),*]
    };
}

/// The contestants of a row whose code differs.
macro_rules! each {
    (|$size:ident| $($timer:expr),* $(,)?) => {
        vec![$(Box::new(move |$size: usize| $timer) as $crate::table::Contestant),*]
    };
}

pub(crate) use {each, for_each_of};
