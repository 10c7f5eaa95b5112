//! How many chunks of each class a thread's cache may hold.
//!
//! Each class grows to its usual capacity as it is used. It gets more only while it runs empty and
//! full by turns, since only then does more save any work, and all classes share a cap on that.

use core::cell::Cell;

use super::route::{CLASSES, HeapClass};
use crate::sys::os;

const USUAL_CHUNKS: usize = 127;
const USUAL_BYTES: usize = 32 * 1024;
/// Without virtual memory, space for longer stacks would be resident whether it is used or not.
const MAX_CHUNKS: usize = if os::HAS_VIRTUAL_MEMORY { 1023 } else { USUAL_CHUNKS };
const MAX_BYTES: usize = 1 << 20;
/// All classes together have this much beyond their usual capacities, which come to under 3 MiB.
const EXTRA_BYTES: usize = 5 << 20;
/// A class starts at this fraction of its usual capacity.
const SLOW_START: usize = 8;
/// A class that runs full this often in a row is being freed for good.
const DRAINING: u8 = 12;
/// A class that turns this often between two sweeps is worth more space.
const CHURNING: u8 = 4;
/// The refusals by the cap for each time that another class gives way.
const REFUSALS_FOR_SPACE: usize = 16;

/// Why a call could not be served from a stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Miss {
    Empty,
    Full,
}

#[derive(Clone, Copy)]
struct History {
    last: Option<Miss>,
    in_a_row: u8,
    /// Since the last sweep: how often one kind of miss has followed the other, and any use at all.
    turns: u8,
    was_used: bool,
}

const NO_HISTORY: History = History { last: None, in_a_row: 0, turns: 0, was_used: false };

pub(super) struct Capacities {
    histories: [Cell<History>; CLASSES],
    extra_bytes: Cell<usize>,
    /// How often the cap has refused a class, and the class that last had to give way.
    refusals: Cell<usize>,
    hand: Cell<usize>,
}

/// None for a span, which is worth keeping only if it comes and goes.
#[inline]
pub(super) const fn usual(class: HeapClass) -> usize {
    LIMITS[class.index()][0] as usize
}

#[inline]
pub(super) const fn most(class: HeapClass) -> usize {
    LIMITS[class.index()][1] as usize
}

const LIMITS: &[[u16; 2]; CLASSES] = &{
    const fn fitting(class: HeapClass, bytes: usize, most: usize) -> u16 {
        (if bytes / class.bytes() < most { bytes / class.bytes() } else { most }) as u16
    }
    let (mut table, mut index) = ([[0; 2]; CLASSES], 0);
    while let Some(class) = HeapClass::at(index) {
        let usual = if class.is_span() { 0 } else { fitting(class, USUAL_BYTES, USUAL_CHUNKS) };
        table[index] = [usual, fitting(class, MAX_BYTES, MAX_CHUNKS)];
        index += 1;
    }
    table
};

impl Capacities {
    pub(super) const fn new() -> Self {
        Self {
            histories: [const { Cell::new(NO_HISTORY) }; CLASSES],
            extra_bytes: Cell::new(0),
            refusals: Cell::new(0),
            hand: Cell::new(0),
        }
    }

    #[inline]
    pub(super) fn note_use(&self, class: HeapClass) {
        self.histories[class.index()].update(|history| History { was_used: true, ..history });
    }

    /// The capacity that a class should have now.
    #[inline]
    pub(super) fn after_miss(&self, class: HeapClass, capacity: usize, miss: Miss) -> usize {
        let (history, usual) = (&self.histories[class.index()], usual(class));
        let History { last, in_a_row, turns, .. } = history.get();
        let in_a_row = if last == Some(miss) { in_a_row.saturating_add(1) } else { 1 };
        let has_turned = last.is_some_and(|last| last != miss);
        let turns = turns.saturating_add(has_turned.into());
        history.set(History { last: Some(miss), in_a_row, turns, was_used: true });
        if capacity < usual {
            (2 * capacity).max(usual.div_ceil(SLOW_START)).min(usual)
        } else if has_turned && turns >= CHURNING {
            let is_crowded = self.extra_bytes.get() > EXTRA_BYTES * 3 / 4;
            let more = if is_crowded { 1 } else { capacity / 2 + 1 };
            self.change(class, capacity, (capacity + more).min(most(class)))
        } else if miss == Miss::Full && in_a_row >= DRAINING && capacity > usual {
            self.change(class, capacity, usual.max(capacity / 2))
        } else {
            capacity
        }
    }

    /// Now and then while the cap refuses, each class in turn gives up an eighth of its extra capacity.
    /// Those that miss most win it back. Gives such a class, and the capacity that it should have now.
    #[inline]
    pub(super) fn make_space(
        &self,
        capacity: impl Fn(HeapClass) -> usize,
    ) -> Option<(HeapClass, usize)> {
        if self.refusals.get() < REFUSALS_FOR_SPACE {
            return None;
        }
        self.refusals.set(0);
        let mut classes =
            (1..=CLASSES).filter_map(|step| HeapClass::at((self.hand.get() + step) % CLASSES));
        let class = classes.find(|&class| capacity(class) > usual(class))?;
        self.hand.set(class.index());
        let old = capacity(class);
        Some((class, self.change(class, old, old - (old - usual(class)).div_ceil(8))))
    }

    /// Whether it has been used since this was last asked.
    pub(super) fn take_use(&self, class: HeapClass) -> bool {
        let history = &self.histories[class.index()];
        history.replace(History { turns: 0, was_used: false, ..history.get() }).was_used
    }

    /// Starts a class afresh, and gives its capacity, which is 0.
    pub(super) fn forget(&self, class: HeapClass, capacity: usize) -> usize {
        self.histories[class.index()].set(NO_HISTORY);
        self.change(class, capacity, 0)
    }

    /// Gives `new`, or `old` if the cap does not allow that.
    fn change(&self, class: HeapClass, old: usize, new: usize) -> usize {
        let extra = |capacity: usize| capacity.saturating_sub(usual(class)) * class.bytes();
        let extra_bytes = self.extra_bytes.get() - extra(old) + extra(new);
        if extra_bytes > EXTRA_BYTES {
            self.refusals.update(|refusals| refusals + 1);
            return old;
        }
        self.extra_bytes.set(extra_bytes);
        new
    }
}

#[test]
fn all_classes_together_stay_under_8_mib_and_a_busy_one_gets_the_space_of_quiet_ones() {
    let (capacities, mut now) = (Capacities::new(), [0; CLASSES]);
    let churn = |now: &mut [usize; CLASSES], class: HeapClass| {
        for miss in [Miss::Empty, Miss::Full].repeat(20) {
            now[class.index()] = capacities.after_miss(class, now[class.index()], miss);
            if let Some((other, capacity)) = capacities.make_space(|class| now[class.index()]) {
                now[other.index()] = capacity;
            }
        }
    };
    HeapClass::all().for_each(|class| churn(&mut now, class));
    let bytes: usize = HeapClass::all().map(|class| now[class.index()] * class.bytes()).sum();
    assert!((7 << 20..=8 << 20).contains(&bytes), "{bytes}");

    let last = HeapClass::all().last().unwrap();
    assert!(now[last.index()] < most(last));
    (0..200).for_each(|_| churn(&mut now, last));
    assert_eq!(now[last.index()], most(last));
}
