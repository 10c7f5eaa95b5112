//! The mappings and thread stacks that a game under `spawnpool run` has made, each with the calls that made it.
//!
//! A mapping's size says little, since most of a stack or a reservation is never touched. So a profile records its
//! resident bytes.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use super::encoder::Encoder;
use crate::sys::resident::{PageTable, Survey};

/// `measure_new` skips a mapping larger than this, which is probably mostly untouched and would take long to measure.
const LARGEST_UNSURVEYED: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Maker {
    /// The node of the stack that made the mapping, in the encoder's tree of calls.
    pub(super) node: u64,
    pub(super) thread: u64,
    pub(super) is_stack: bool,
}

#[derive(Clone, Copy)]
struct Mapping {
    end: usize,
    maker: Maker,
    /// The resident bytes, or `None` until the mapping has been measured.
    resident: Option<usize>,
}

#[derive(Default)]
pub(super) struct Mappings {
    /// The mappings by start address. A thread's stack is listed as one byte near its top.
    all: BTreeMap<usize, Mapping>,
    unwritten: BTreeMap<Maker, i64>,
    has_unmeasured: bool,
}

impl Mappings {
    pub(super) fn bytes(&self) -> usize {
        2 * self.all.len() * size_of::<(usize, Mapping)>()
    }

    pub(super) fn add(&mut self, addresses: Range<usize>, maker: Maker) {
        self.remove(addresses.clone());
        self.all.insert(addresses.start, Mapping { end: addresses.end, maker, resident: None });
        self.has_unmeasured = true;
    }

    /// Removes the addresses `gone`. What is left of a mapping keeps a proportional share of its resident bytes, until
    /// it is measured again.
    pub(super) fn remove(&mut self, gone: Range<usize>) {
        while let Some((&start, &old)) = self.all.range(..gone.end).next_back()
            && old.end > gone.start
            && !gone.is_empty()
        {
            self.all.remove(&start);
            let mut lost = old.resident.unwrap_or(0);
            for rest in
                [start..gone.start, gone.end..old.end].into_iter().filter(|rest| !rest.is_empty())
            {
                // In floating point, since MSVC's runtime lacks the function that divides a `u128`.
                let share =
                    |bytes: usize| bytes as f64 * rest.len() as f64 / (old.end - start) as f64;
                let resident = old.resident.map(|bytes| share(bytes) as usize);
                lost -= resident.unwrap_or(0);
                self.all.insert(rest.start, Mapping { end: rest.end, resident, ..old });
            }
            if lost > 0 {
                *self.unwritten.entry(old.maker).or_default() -= lost as i64;
            }
        }
    }

    pub(super) fn measure_all(&mut self, table: &PageTable, survey: &Survey) {
        // The C library unmaps a thread's stack without our seeing it, so stacks that the survey lacks are removed
        // here.
        let mut gone = Vec::new();
        self.measure(|addresses, mapping| {
            if mapping.maker.is_stack {
                let stack = overlapping(&survey.stacks, &addresses).next().cloned();
                gone.extend(stack.is_none().then_some(addresses));
                return stack.map(|stack| table.resident_in(stack));
            }
            let within =
                |area: &Range<usize>| area.start.max(addresses.start)..area.end.min(addresses.end);
            Some(
                overlapping(&survey.accessible, &addresses)
                    .map(|area| table.resident_in(within(area)))
                    .sum(),
            )
        });
        gone.into_iter().for_each(|addresses| self.remove(addresses));
    }

    /// Measures the mappings that are new. This runs at a mark, so that what was mapped before the mark does not seem
    /// to come after it.
    pub(super) fn measure_new(&mut self) {
        if self.has_unmeasured {
            let table = PageTable::open();
            self.measure(|addresses, mapping| {
                let is_new = mapping.resident.is_none() && !mapping.maker.is_stack;
                (is_new && addresses.len() <= LARGEST_UNSURVEYED)
                    .then(|| table.resident_in(addresses))
            });
        }
    }

    fn measure(&mut self, mut resident_in: impl FnMut(Range<usize>, &Mapping) -> Option<usize>) {
        self.has_unmeasured = false;
        for (&start, mapping) in &mut self.all {
            if let Some(bytes) = resident_in(start..mapping.end, mapping) {
                let change = bytes as i64 - mapping.resident.replace(bytes).unwrap_or(0) as i64;
                if change != 0 {
                    *self.unwritten.entry(mapping.maker).or_default() += change;
                }
            }
        }
    }

    pub(super) fn write_changes(&mut self, encoder: &mut Encoder) {
        for (maker, change) in core::mem::take(&mut self.unwritten) {
            if change != 0 {
                encoder.add_resident_change(maker, change);
            }
        }
    }
}

/// Returns the ranges in `all`, which must be sorted, that overlap `with`.
fn overlapping<'a>(
    all: &'a [Range<usize>],
    with: &Range<usize>,
) -> impl Iterator<Item = &'a Range<usize>> {
    let (first, end) = (all.partition_point(|other| other.end <= with.start), with.end);
    all[first..].iter().take_while(move |other| other.start < end)
}

#[test]
fn a_mapping_that_is_cut_or_mapped_over_loses_that_share_of_its_bytes() {
    let [old, new] = [1, 2].map(|node| Maker { node, thread: 0, is_stack: false });
    let mut mappings = Mappings::default();
    mappings.add(1000..2000, old);
    mappings.measure(|_, _| Some(500));
    mappings.remove(1200..1400);
    mappings.add(1900..2100, new);
    let left = mappings.all.iter().map(|(&start, it)| (start..it.end, it.resident));
    assert!(left.eq([(1000..1200, Some(100)), (1400..1900, Some(250)), (1900..2100, None)]));
    assert_eq!(mappings.unwritten[&old], 350);
}
