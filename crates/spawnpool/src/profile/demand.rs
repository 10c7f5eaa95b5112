//! While a run is recorded: the most values of each size that a named allocator has held.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::ptr::NonNull;
use std::sync::Mutex;

use super::sampler;
use super::state::{is_fork_child, is_recording, lock};
use crate::backing::SizeWatch;
use crate::budget::Budget;
use crate::classes::CLASS_STEP;
use crate::stats::OwnerKind;
use crate::tracked::uncharged;

/// A size and an alignment, each at least 8.
pub(super) type Shape = (usize, usize);

/// Sizes above 1 KiB are rounded to an eighth of a doubling, so that their number is bounded.
pub(super) fn shape_of(layout: Layout) -> Shape {
    let step = match layout.size() {
        ..=1024 => CLASS_STEP,
        size => 1 << (size.ilog2() - 3),
    };
    (layout.size().next_multiple_of(step), layout.align().max(CLASS_STEP))
}

/// The highest mark of any one allocator of each name, for each shape.
pub(super) type Peaks = BTreeMap<(String, OwnerKind, Shape), usize>;

/// Those that have risen since the recorder last took them.
pub(super) static RISEN: Mutex<Peaks> = Mutex::new(Peaks::new());

/// The classes of the newest pool of each name.
pub(super) static CLASSES: Mutex<BTreeMap<String, Vec<usize>>> = Mutex::new(BTreeMap::new());

pub(super) fn note_peak(name: &str, kind: OwnerKind, shape: Shape, count: usize) {
    if is_recording() && count > 0 {
        uncharged(|| {
            let mut risen = lock(&RISEN);
            let peak = risen.entry((name.into(), kind, shape)).or_default();
            *peak = count.max(*peak);
        });
    }
}

/// The live and highest count of each shape in one pool.
#[derive(Default)]
struct PoolWatch(Mutex<BTreeMap<Shape, (usize, usize)>>);

pub(super) fn new_watch() -> Box<dyn SizeWatch> {
    uncharged(Box::<PoolWatch>::default)
}

impl SizeWatch for PoolWatch {
    fn note_classes(&self, pool: &str, sizes: &mut dyn Iterator<Item = usize>) {
        uncharged(|| lock(&CLASSES).insert(pool.into(), sizes.collect()));
    }

    fn allocated(&self, pool: &str, budget: &Budget, memory: NonNull<u8>, layout: Layout) {
        if layout.size() == 0 || is_fork_child() {
            return;
        }
        let mut shapes = lock(&self.0);
        let (live, peak) = uncharged(|| shapes.entry(shape_of(layout)).or_default());
        *live += 1;
        if *live > *peak {
            *peak = *live;
            note_peak(pool, OwnerKind::Pool, shape_of(layout), *peak);
        }
        drop(shapes);
        sampler::consider(memory.addr().get(), layout.size(), &|| budget.node().path());
    }

    fn freed(&self, memory: NonNull<u8>, layout: Layout) {
        if layout.size() == 0 || is_fork_child() {
            return;
        }
        if let Some((live, _)) = lock(&self.0).get_mut(&shape_of(layout)) {
            *live = live.saturating_sub(1);
        }
        sampler::forget(memory.addr().get());
    }
}

#[test]
fn sizes_round_up_to_8_bytes_and_above_a_kib_to_an_eighth_of_a_doubling() {
    let shape = |(size, align)| shape_of(Layout::from_size_align(size, align).unwrap());
    let shapes = [(1, 1), (1017, 32), (1025, 8), (5000, 8)].map(shape);
    assert_eq!(shapes, [(8, 8), (1024, 32), (1152, 8), (5120, 8)]);
}
