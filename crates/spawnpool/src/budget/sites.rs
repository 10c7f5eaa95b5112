//! Samples call stacks, to say which line holds or churns memory.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;
use core::cmp::Reverse;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::demand::is_fork_child;
use super::uncharged;

const MAX_DEPTH: usize = 48;
/// Further stacks are summed as one site with no name.
const MAX_STACKS: usize = 100_000;
const SHOWN_CALLERS: usize = 6;

pub(super) static INTERVAL: AtomicUsize = AtomicUsize::new(0);
static SAMPLES: Mutex<Samples> =
    Mutex::new(Samples { stacks: BTreeMap::new(), totals: Vec::new(), live: BTreeMap::new() });

std::thread_local! {
    /// With the interval that it was drawn for.
    static COUNTDOWN: (Countdown, Cell<usize>) = const { (Countdown::new(), Cell::new(0)) };
}

#[derive(Clone, Copy, Default)]
struct Totals {
    live: usize,
    peak: usize,
    allocated: u64,
}

struct Samples {
    /// For a stack and a budget's path, the position in `totals`.
    stacks: BTreeMap<(Vec<usize>, String), usize>,
    totals: Vec<Totals>,
    /// For each sampled address, that position and the bytes that it stands for.
    live: BTreeMap<usize, (usize, usize)>,
}

fn samples() -> MutexGuard<'static, Samples> {
    SAMPLES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A place in the program that allocates, with estimates from the samples.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The function, file and line, then its callers. Those of the standard library are left out.
    pub stack: Vec<String>,
    /// The budget's name, after those above it, joined by `/`.
    pub budget: String,
    /// What it holds now.
    pub live_bytes: usize,
    /// The most that it has held, or somewhat more if several stacks lead to it.
    pub peak_bytes: usize,
    /// What it has allocated in all.
    pub allocated_bytes: u64,
}

/// Records a call stack for about one in each `interval` bytes from [`Tracked`](crate::Tracked),
/// and from named pools made later. `None`, as at the start, costs nothing.
/// Setting `SPAWNPOOL_SAMPLE=BYTES` does the same.
///
/// Files and lines need debug information: `debug = "line-tables-only"` in the cargo profile.
pub fn sample_sites(interval: Option<usize>) {
    INTERVAL.store(interval.map_or(0, |bytes| bytes.clamp(1, 1 << 30)), Relaxed);
    super::demand::update_watching();
}

/// One thread's bytes until its next sample, and the state of its draws.
pub(crate) struct Countdown(Cell<usize>, Cell<u64>);

impl Countdown {
    pub(crate) const fn new() -> Self {
        Self(Cell::new(0), Cell::new(0))
    }

    /// Returns whether the block was sampled.
    #[inline(always)]
    pub(crate) fn consider(
        &self,
        address: usize,
        bytes: usize,
        budget: &dyn Fn() -> String,
    ) -> bool {
        let (left, has_run_out) = self.0.get().overflowing_sub(bytes);
        self.0.set(left);
        has_run_out && self.draw_again(address, bytes, budget)
    }

    /// Intervals are exponentially distributed, so that no rhythm in the program can hide from them.
    #[cold]
    fn draw_again(&self, address: usize, bytes: usize, budget: &dyn Fn() -> String) -> bool {
        let interval = INTERVAL.load(Relaxed) as f64;
        let next = (self.1.get() ^ address as u64).wrapping_mul(0x5851_F42D_4C95_7F2D) | 1;
        self.0.set((-(((next >> 40) + 1) as f64 / f64::from(1 << 24)).ln() * interval) as usize);
        if interval == 0.0 {
            return false;
        } else if self.1.replace(next) == 0 {
            // It ran out only because it had not begun.
            return self.consider(address, bytes, budget);
        }
        take_sample(
            address,
            (bytes as f64 / -(-(bytes as f64) / interval).exp_m1()) as usize,
            budget,
        );
        true
    }
}

/// As `Countdown::consider`, with this thread's.
pub(crate) fn consider(address: usize, bytes: usize, budget: &dyn Fn() -> String) -> bool {
    let interval = INTERVAL.load(Relaxed);
    COUNTDOWN.with(|(countdown, drawn_for)| {
        if drawn_for.replace(interval) != interval {
            countdown.0.set(0);
            countdown.1.set(0);
        }
        interval > 0 && countdown.consider(address, bytes, budget)
    })
}

/// `weight` is the bytes that it stands for.
fn take_sample(address: usize, weight: usize, budget: &dyn Fn() -> String) {
    uncharged(|| {
        let mut stack = Vec::new();
        backtrace::trace(|frame| {
            stack.push(frame.ip().expose_provenance());
            stack.len() < MAX_DEPTH
        });
        let mut key = (stack, budget());
        let Samples { stacks, totals, live } = &mut *samples();
        if stacks.len() >= MAX_STACKS && !stacks.contains_key(&key) {
            key = Default::default();
        }
        let position = *stacks.entry(key).or_insert(totals.len());
        totals.resize(stacks.len(), Totals::default());
        let total = &mut totals[position];
        total.live = total.live.wrapping_add(weight);
        (total.peak, total.allocated) =
            (total.peak.max(total.live), total.allocated + weight as u64);
        live.insert(address, (position, weight));
    });
}

pub(crate) fn forget(address: usize) {
    if is_fork_child() {
        return;
    }
    uncharged(|| {
        let mut samples = samples();
        if let Some((position, weight)) = samples.live.remove(&address) {
            samples.totals[position].live = samples.totals[position].live.wrapping_sub(weight);
        }
    });
}

/// Every sampled site, those that hold the most first.
pub fn sites() -> Vec<Site> {
    static NAMES: Mutex<BTreeMap<usize, Vec<String>>> = Mutex::new(BTreeMap::new());
    if is_fork_child() {
        return Vec::new();
    }
    uncharged(|| {
        let samples = samples();
        let stacks: Vec<_> = samples
            .stacks
            .iter()
            .map(|(key, &position)| (key.clone(), samples.totals[position]))
            .collect();
        drop(samples);
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let mut merged = BTreeMap::<_, Totals>::new();
        for ((addresses, budget), Totals { live, peak, allocated }) in stacks {
            let calls = addresses.iter().flat_map(|&address| {
                names.entry(address).or_insert_with(|| describe(address)).clone()
            });
            let sum = merged.entry((calls.take(SHOWN_CALLERS).collect(), budget)).or_default();
            *sum = Totals {
                live: sum.live.saturating_add(live),
                peak: sum.peak.saturating_add(peak),
                allocated: sum.allocated + allocated,
            };
        }
        let site = |((stack, budget), Totals { live, peak, allocated })| Site {
            stack,
            budget,
            live_bytes: live,
            peak_bytes: peak,
            allocated_bytes: allocated,
        };
        let mut sites: Vec<_> = merged.into_iter().map(site).collect();
        sites.sort_by_key(|site| Reverse((site.live_bytes, site.allocated_bytes)));
        sites
    })
}

/// The program's own calls at an address. There are several where functions were inlined.
fn describe(address: usize) -> Vec<String> {
    const LIBRARIES: &str = "alloc:: core:: std:: hashbrown:: backtrace:: spawnpool:: spawnpool_c:: \
        spawnpool_bevy:: spawnpool_preload:: __rust __libc __gnu_cxx:: _start start_thread";
    const ALLOCATORS: &str = "malloc calloc realloc memalign posix_memalign aligned_alloc";
    const FOLDERS: &str = "/rustc/ /rustlib/ /rust/deps/ /backtrace- spawnpool/src/ spawnpool-c/src/ spawnpool-bevy/src/ /include/c++/";
    // From a registry, our folder has a version in its name.
    let ours = concat!(env!("CARGO_MANIFEST_DIR"), "/src/").replace('\\', "/");
    let (mut calls, mut has_symbol) = (Vec::new(), false);
    backtrace::resolve(core::ptr::with_exposed_provenance_mut(address), |symbol| {
        let Some(name) = symbol.name().map(|name| format!("{name:#}")) else { return };
        has_symbol = true;
        let file = symbol.filename().map(|file| file.to_string_lossy().replace('\\', "/"));
        // A C++ template's name starts with its return type.
        let bare = name.trim_start_matches("void ").trim_start_matches(['<', '&']);
        let is_library = LIBRARIES.split(' ').any(|prefix| bare.starts_with(prefix))
            || ALLOCATORS.split(' ').any(|allocator| name == allocator)
            || name.starts_with("operator new")
            || file.as_ref().is_some_and(|file| {
                FOLDERS.split(' ').chain([&*ours]).any(|part| file.contains(part))
            });
        if !is_library {
            calls.push(
                file.zip(symbol.lineno())
                    .map_or(name.clone(), |(file, line)| format!("{name} at {file}:{line}")),
            );
        }
    });
    if !has_symbol {
        calls.extend(
            crate::os::module_of(address).map(|(file, offset)| format!("{file}+{offset:#x}")),
        );
    }
    calls
}
