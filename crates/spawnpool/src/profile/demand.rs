//! Tracks, during a recording, the most values of each size that each named allocator has held at once.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::alloc::Layout;
use core::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::io::{self, Write};
use std::sync::OnceLock;

use super::json::{JsonArray, Text, kind_name};
use super::sizes;
use super::state::{is_fork_child, is_recording};
use crate::budget::uncharged;
use crate::budget::{Demand, DemandCounter};
use crate::classes::CLASS_STEP;
use crate::plan::as_recorded;
use crate::report::Report;
use crate::stats::OwnerKind;
use crate::sys::os;
use crate::sys::sync::Mutex;

/// A size and an alignment, each at least 8.
pub(super) type ValueShape = (usize, usize);

/// Sizes above 1 KiB are rounded to an eighth of a doubling, so that their number is bounded.
pub(super) fn shape_of(layout: Layout) -> ValueShape {
    let step = match layout.size() {
        ..=1024 => CLASS_STEP,
        size => 1 << (size.ilog2() - 3),
    };
    (layout.size().next_multiple_of(step), layout.align().max(CLASS_STEP))
}

/// Rounds `layout` to the shape that it is counted under. Sizes above 1 KiB are rounded up to an eighth of a doubling,
/// so that the number of shapes is bounded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    Values(ValueShape),
    ValuesInRuns(ValueShape),
    Shares,
    SharesOver(usize),
    FurtherRuns,
}

impl From<Demand> for Mark {
    fn from(demand: Demand) -> Self {
        match demand {
            Demand::Value(layout) => Self::Values(shape_of(layout)),
            Demand::ValueInRun(layout) => Self::ValuesInRuns(shape_of(layout)),
            Demand::Share => Self::Shares,
            Demand::ShareOver(bytes) => Self::SharesOver(bytes),
            Demand::FurtherRun => Self::FurtherRuns,
        }
    }
}

/// The most allocator names, and the most marks over all names, that a profile holds. A reader's limits are higher.
const MOST_NAMES: usize = 10_000;
const MOST_SHAPES: usize = 500_000;

/// The highest mark of any one allocator of each name, for each shape.
#[derive(Default)]
struct Peaks {
    names: BTreeMap<(OwnerKind, String), BTreeMap<Mark, usize>>,
    shapes: usize,
    has_left_out: bool,
}

impl Peaks {
    /// Raises one mark of the named allocator to `count`. Returns false if it was that high already, or if a new mark
    /// has no space.
    fn raise(&mut self, (kind, name): (OwnerKind, &str), shape: Mark, count: usize) -> bool {
        let key = (kind, as_recorded(name).into());
        let known = self.names.get(&key).map(|shapes| shapes.get(&shape));
        let (is_new_name, is_new) = (known.is_none(), known.flatten().is_none());
        if count <= known.flatten().copied().unwrap_or(0) {
            return false;
        } else if is_new && self.shapes >= MOST_SHAPES
            || is_new_name && self.names.len() >= MOST_NAMES
        {
            self.has_left_out = true;
            return false;
        }
        self.shapes += usize::from(is_new);
        self.names.entry(key).or_default().insert(shape, count);
        true
    }
}

/// The marks that have risen since the writer last took them.
static RISEN: Mutex<Peaks> =
    Mutex::new(Peaks { names: BTreeMap::new(), shapes: 0, has_left_out: false });

/// The classes of the newest pool of each name.
static CLASSES: Mutex<BTreeMap<String, Vec<usize>>> = Mutex::new(BTreeMap::new());

pub(super) fn note_peak(name: &str, kind: OwnerKind, shape: Mark, count: usize) {
    if is_recording() {
        uncharged(|| RISEN.lock().raise((kind, name), shape, count));
    }
}

pub(super) fn set_frozen(is_frozen: bool) {
    RISEN.set_frozen(is_frozen);
    CLASSES.set_frozen(is_frozen);
    LIVING.set_frozen(is_frozen);
}

/// The demand on one pool. The pool's calls update the counts, and the writer's thread reads their peaks.
struct PoolDemand {
    name: Box<str>,
    is_shared: bool,
    marks: MarkTable,
}

static LIVING: Mutex<Vec<Weak<PoolDemand>>> = Mutex::new(Vec::new());

/// A hash trie of counts that takes no lock to read. If another mark has a mark's place, the search goes on in the
/// child table of that place.
#[derive(Default)]
struct MarkTable {
    places: [MarkCount; 8],
}

#[derive(Default)]
struct MarkCount {
    mark: OnceLock<Mark>,
    live: AtomicIsize,
    peak: AtomicIsize,
    noted_peak: AtomicIsize,
    next: OnceLock<Box<MarkTable>>,
}

impl MarkTable {
    #[inline]
    fn count_of(&self, mark: Mark) -> &MarkCount {
        let number = match mark {
            Mark::Values((size, align)) | Mark::ValuesInRuns((size, align)) => size + 3 * align,
            Mark::SharesOver(bytes) => bytes,
            Mark::Shares | Mark::FurtherRuns => 0,
        };
        let (mut table, mut hash) = (self, (number as u32 / 8).wrapping_mul(0x9E37_79B9));
        loop {
            let place = &table.places[(hash >> 29) as usize];
            if *place.mark.get_or_init(|| mark) == mark {
                return place;
            }
            (table, hash) =
                (place.next.get_or_init(|| uncharged(Box::default)), hash.rotate_left(3));
        }
    }
}

pub(super) fn new_counter(name: &str, is_shared: bool) -> Arc<dyn DemandCounter> {
    uncharged(|| {
        let pool = Arc::new(PoolDemand {
            name: as_recorded(name).into(),
            is_shared,
            marks: MarkTable::default(),
        });
        let mut living = LIVING.lock();
        if living.len() == living.capacity() {
            living.retain(|pool| pool.strong_count() > 0);
            let len = living.len();
            living.reserve(len);
        }
        living.push(Arc::downgrade(&pool));
        pool
    })
}

impl PoolDemand {
    /// Passes each peak that has risen since the last call to `note_peak`.
    fn note_peaks(&self) {
        self.note_peaks_in(&self.marks);
    }

    fn note_peaks_in(&self, table: &MarkTable) {
        for MarkCount { mark, peak, noted_peak, next, .. } in &table.places {
            let peak = peak.load(Relaxed);
            if let Some(&mark) = mark.get().filter(|_| noted_peak.swap(peak, Relaxed) < peak) {
                note_peak(&self.name, OwnerKind::Pool, mark, peak.cast_unsigned());
            }
            next.get().inspect(|next| self.note_peaks_in(next));
        }
    }
}

impl Drop for PoolDemand {
    fn drop(&mut self) {
        self.note_peaks();
    }
}

impl DemandCounter for PoolDemand {
    fn note_classes(&self, sizes: &mut dyn Iterator<Item = usize>) {
        uncharged(|| {
            let mut classes = CLASSES.lock();
            if classes.len() < MOST_NAMES || classes.contains_key(&*self.name) {
                classes.insert((*self.name).into(), sizes.collect());
            }
        });
    }

    fn count(&self, demand: Demand, change: isize) {
        if !is_fork_child() {
            let MarkCount { live, peak, .. } = self.marks.count_of(demand.into());
            let live = if self.is_shared {
                live.fetch_add(change, Relaxed) + change
            } else {
                let sum = live.load(Relaxed) + change;
                live.store(sum, Relaxed);
                sum
            };
            if live > peak.load(Relaxed) {
                peak.fetch_max(live, Relaxed);
            }
        }
    }
}

/// The high-water marks that have been written to the file so far.
#[derive(Default)]
pub(super) struct WrittenSizes(Peaks);

impl WrittenSizes {
    /// Adds a line for each name whose high-water marks have risen.
    pub(super) fn add_risen(&mut self, now: &Report, lines: &mut Vec<u8>) -> io::Result<()> {
        let pools = Vec::from_iter(LIVING.lock().iter().filter_map(Weak::upgrade));
        pools.iter().for_each(|pool| pool.note_peaks());
        let (noted, had_left_out) = (core::mem::take(&mut *RISEN.lock()), self.0.has_left_out);
        self.0.has_left_out |= noted.has_left_out;
        let noted = noted.names.iter().flat_map(|((kind, name), shapes)| {
            shapes.iter().map(move |(&shape, &count)| ((*kind, &**name), shape, count))
        });
        let living = now.entries().iter().filter_map(|entry| {
            entry.demand.map(|(shape, count)| {
                ((entry.kind, as_recorded(&entry.name)), Mark::Values(shape), count)
            })
        });
        // No budget has sizes of its own, so `OwnerKind::Budget` stands for the heap here.
        let heap = sizes::peaks()
            .map(|(shape, count)| ((OwnerKind::Budget, "heap"), Mark::Values(shape), count));
        let mut risen = BTreeMap::<_, Vec<(Mark, usize)>>::new();
        for (key, shape, count) in heap.chain(noted).chain(living).filter(|&(.., count)| count > 0)
        {
            if self.0.raise(key, shape, count) {
                risen.entry(key).or_default().push((shape, count));
            }
        }
        if self.0.has_left_out && !had_left_out {
            os::say(format_args!(
                "spawnpool: a profile holds the sizes of up to {MOST_NAMES} names; give pools of one purpose one name"
            ));
        }
        for ((kind, name), peaks) in risen {
            let (kind, classes) = match kind {
                OwnerKind::Budget => ("heap", sizes::classes().collect()),
                OwnerKind::Pool => ("pool", CLASSES.lock().get(name).cloned().unwrap_or_default()),
                _ => (kind_name(kind), Vec::new()),
            };
            let (name, classes) = (Text(name), JsonArray(classes.iter()));
            write!(lines, r#"{{"type":"sizes","kind":"{kind}","name":{name},"classes":{classes}"#)?;
            write_marks(&peaks, lines)?;
        }
        Ok(())
    }
}

/// Ends a `sizes` line. The part for shares is there only if one of its marks has risen.
fn write_marks(marks: &[(Mark, usize)], line: &mut Vec<u8>) -> io::Result<()> {
    let (mut values, mut in_runs, mut over) = (Vec::new(), Vec::new(), Vec::new());
    let (mut shares, mut further) = (0, 0);
    for &(mark, count) in marks {
        match mark {
            Mark::Values((size, align)) => values.push([size, align, count]),
            Mark::ValuesInRuns((size, align)) => in_runs.push([size, align, count]),
            Mark::Shares => shares = count,
            Mark::SharesOver(bytes) => over.push([bytes, count]),
            Mark::FurtherRuns => further = count,
        }
    }
    write!(line, r#","peaks":{}"#, JsonArray(values.iter().map(|peak| JsonArray(peak.iter()))))?;
    if marks.len() > values.len() {
        let peaks = JsonArray(in_runs.iter().map(|peak| JsonArray(peak.iter())));
        let over = JsonArray(over.iter().map(|peak| JsonArray(peak.iter())));
        write!(
            line,
            r#","runs":{{"peaks":{peaks},"shares":{shares},"over":{over},"further":{further}}}"#
        )?;
    }
    writeln!(line, "}}")
}

#[test]
fn sizes_round_up_to_8_bytes_and_above_a_kib_to_an_eighth_of_a_doubling() {
    let shape = |(size, align)| shape_of(Layout::from_size_align(size, align).unwrap());
    let shapes = [(1, 1), (1017, 32), (1025, 8), (5000, 8)].map(shape);
    assert_eq!(shapes, [(8, 8), (1024, 32), (1152, 8), (5120, 8)]);
}
