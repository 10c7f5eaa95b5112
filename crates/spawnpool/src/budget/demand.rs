//! While a run is recorded: the most values of each size that a named allocator has held, and
//! what else a sample would miss.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::uncharged;
use crate::classes::CLASS_STEP;
use crate::stats::{OwnerKind, Stats};

pub(crate) static IS_RECORDING: AtomicBool = AtomicBool::new(false);
/// Sizes are recorded or stacks sampled, so every call takes the slow path.
pub(crate) static IS_WATCHING: AtomicBool = AtomicBool::new(false);

pub(crate) fn update_watching() {
    let is_watching = IS_RECORDING.load(Relaxed);
    #[cfg(feature = "sites")]
    let is_watching = is_watching || super::sites::INTERVAL.load(Relaxed) > 0;
    IS_WATCHING.store(is_watching && !is_fork_child(), Relaxed);

    extern "C" fn stop_watching() {
        IS_FORK_CHILD.store(true, Relaxed);
        IS_RECORDING.store(false, Relaxed);
        IS_WATCHING.store(false, Relaxed);
    }
    static GUARDS_FORKS: AtomicBool = AtomicBool::new(false);
    if is_watching && !GUARDS_FORKS.swap(true, Relaxed) {
        crate::os::in_fork_child(stop_watching);
    }
}

static IS_FORK_CHILD: AtomicBool = AtomicBool::new(false);

/// If so, a thread that it does not have may hold the watchers' locks, so it leaves them alone.
pub(crate) fn is_fork_child() -> bool {
    IS_FORK_CHILD.load(Relaxed)
}

/// A size and an alignment, each at least 8.
pub(crate) type Shape = (usize, usize);

/// Sizes above 1 KiB are rounded to an eighth of a doubling, so that their number is bounded.
pub(crate) fn shape_of(layout: Layout) -> Shape {
    let step = match layout.size() {
        ..=1024 => CLASS_STEP,
        size => 1 << (size.ilog2() - 3),
    };
    (layout.size().next_multiple_of(step), layout.align().max(CLASS_STEP))
}

/// The highest mark of any one allocator of each name, for each shape.
pub(crate) type Peaks = BTreeMap<(String, OwnerKind, Shape), usize>;

/// Those that have risen since the recorder last took them.
pub(crate) static RISEN: std::sync::Mutex<Peaks> = std::sync::Mutex::new(Peaks::new());

/// The classes of the newest pool of each name.
pub(crate) static CLASSES: std::sync::Mutex<BTreeMap<String, Vec<usize>>> =
    std::sync::Mutex::new(BTreeMap::new());

pub(super) fn note_classes(name: &str, sizes: impl Iterator<Item = usize>) {
    let mut classes = CLASSES.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    uncharged(|| classes.insert(name.into(), sizes.collect()));
}

pub(crate) fn note_peak(name: &str, kind: OwnerKind, shape: Shape, count: usize) {
    if IS_RECORDING.load(Relaxed) && count > 0 {
        uncharged(|| {
            let mut risen = RISEN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            let peak = risen.entry((name.into(), kind, shape)).or_default();
            *peak = count.max(*peak);
        });
    }
}

/// The last counts of budgets at the top that have ended, which have no parent to show them.
pub(crate) static ENDED_TOPS: std::sync::Mutex<BTreeMap<String, Stats>> =
    std::sync::Mutex::new(BTreeMap::new());

pub(super) fn note_ended_top(name: &str, stats: &Stats) {
    if IS_RECORDING.load(Relaxed) {
        let mut ended = ENDED_TOPS.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        uncharged(|| ended.entry(name.into()).or_default().add(stats));
    }
}

/// The live and highest count of each shape in one pool.
#[derive(Default)]
pub(super) struct Watch(std::sync::Mutex<BTreeMap<Shape, (usize, usize)>>);

impl Watch {
    pub(super) fn if_wanted() -> Option<Box<Self>> {
        IS_WATCHING.load(Relaxed).then(|| uncharged(Box::default))
    }

    pub(super) fn count(&self, name: &str, layout: Layout, change: isize) {
        let mut shapes = self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let (live, peak) = uncharged(|| shapes.entry(shape_of(layout)).or_default());
        *live = live.saturating_add_signed(change);
        if *live > *peak {
            *peak = *live;
            note_peak(name, OwnerKind::Pool, shape_of(layout), *peak);
        }
    }
}

#[test]
fn sizes_round_up_to_8_bytes_and_above_a_kib_to_an_eighth_of_a_doubling() {
    let shape = |(size, align)| shape_of(Layout::from_size_align(size, align).unwrap());
    let shapes = [(1, 1), (1017, 32), (1025, 8), (5000, 8)].map(shape);
    assert_eq!(shapes, [(8, 8), (1024, 32), (1152, 8), (5120, 8)]);
}
