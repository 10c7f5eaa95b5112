//! How many chunks of each class a thread's cache may hold.
//!
//! Each class grows to its usual capacity as it is used. It gets more only while it runs empty and
//! full by turns, since only then does more save any work, and all classes share a cap on that.

use core::cell::Cell;

use super::route::{CLASSES, Class};

const MAX_CHUNKS: usize = 127;
const USUAL_BYTES: usize = 32 * 1024;
const MAX_BYTES: usize = 1 << 20;
/// All classes together have this much beyond their usual capacities, which come to under 3 MiB.
const EXTRA_BYTES: usize = 5 << 20;
/// A class starts at this fraction of its usual capacity.
const SLOW_START: usize = 8;
/// A class that runs full this often in a row is being freed for good.
const DRAINING: u8 = 4;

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
    /// Since the last sweep.
    was_used: bool,
    has_missed: bool,
}

const NO_HISTORY: History = History { last: None, in_a_row: 0, was_used: false, has_missed: false };

pub(super) struct Capacities {
    histories: [Cell<History>; CLASSES],
    extra_bytes: Cell<usize>,
    /// The cap has refused a class since the last sweep.
    is_crowded: Cell<bool>,
}

/// None for a span, which is worth keeping only if it comes and goes.
#[inline]
pub(super) fn usual(class: Class) -> usize {
    static USUAL: [u8; CLASSES] = {
        let (mut table, mut index) = ([0; CLASSES], 0);
        while let Some(class) = Class::at(index) {
            table[index] = if class.is_span() { 0 } else { fitting(USUAL_BYTES, class) as u8 };
            index += 1;
        }
        table
    };
    USUAL[class.index()].into()
}

pub(super) const fn most(class: Class) -> usize {
    fitting(MAX_BYTES, class)
}

const fn fitting(bytes: usize, class: Class) -> usize {
    let chunks = bytes / class.bytes();
    if chunks < MAX_CHUNKS { chunks } else { MAX_CHUNKS }
}

impl Capacities {
    pub(super) const fn new() -> Self {
        Self {
            histories: [const { Cell::new(NO_HISTORY) }; CLASSES],
            extra_bytes: Cell::new(0),
            is_crowded: Cell::new(false),
        }
    }

    #[inline]
    pub(super) fn note_use(&self, class: Class) {
        self.histories[class.index()].update(|history| History { was_used: true, ..history });
    }

    /// The capacity that a class should have now.
    #[inline]
    pub(super) fn after_miss(&self, class: Class, capacity: usize, miss: Miss) -> usize {
        let (history, usual) = (&self.histories[class.index()], usual(class));
        let History { last, in_a_row, .. } = history.get();
        let in_a_row = if last == Some(miss) { in_a_row.saturating_add(1) } else { 1 };
        history.set(History { last: Some(miss), in_a_row, was_used: true, has_missed: true });
        if capacity < usual {
            (2 * capacity).max(usual.div_ceil(SLOW_START)).min(usual)
        } else if last.is_some_and(|last| last != miss) {
            self.change(class, capacity, (capacity + capacity / 2 + 1).min(most(class)))
        } else if miss == Miss::Full && in_a_row >= DRAINING && capacity > usual {
            self.change(class, capacity, usual.max(capacity / 2))
        } else {
            capacity
        }
    }

    /// Calls `resize` with each class and a function from its capacity to the one it should have now.
    pub(super) fn sweep(&self, mut resize: impl FnMut(Class, &dyn Fn(usize) -> usize)) {
        let is_crowded = self.is_crowded.take();
        for (class, history) in Class::all().zip(&self.histories) {
            let old = history.get();
            history.set(History { was_used: false, has_missed: false, ..old });
            if !old.was_used {
                resize(class, &|capacity| self.forget(class, capacity));
            } else if is_crowded && !old.has_missed {
                let less = |capacity: usize| (capacity * 3 / 4).max(usual(class).min(capacity));
                resize(class, &|capacity| self.change(class, capacity, less(capacity)));
            }
        }
    }

    /// Starts a class afresh, and gives its capacity, which is 0.
    pub(super) fn forget(&self, class: Class, capacity: usize) -> usize {
        self.histories[class.index()].set(NO_HISTORY);
        self.change(class, capacity, 0)
    }

    /// Gives `new`, or `old` if the cap does not allow that.
    fn change(&self, class: Class, old: usize, new: usize) -> usize {
        let extra = |capacity: usize| capacity.saturating_sub(usual(class)) * class.bytes();
        let extra_bytes = self.extra_bytes.get() - extra(old) + extra(new);
        if extra_bytes > EXTRA_BYTES {
            self.is_crowded.set(true);
            return old;
        }
        self.extra_bytes.set(extra_bytes);
        new
    }
}

#[test]
fn all_classes_together_stay_under_8_mib_and_a_busy_one_gets_the_room_of_quiet_ones() {
    let (capacities, mut now) = (Capacities::new(), [0; CLASSES]);
    let churn = |now: &mut [usize; CLASSES], class: Class| {
        for miss in [Miss::Empty, Miss::Full].repeat(20) {
            now[class.index()] = capacities.after_miss(class, now[class.index()], miss);
        }
    };
    Class::all().for_each(|class| churn(&mut now, class));
    let bytes: usize = Class::all().map(|class| now[class.index()] * class.bytes()).sum();
    assert!((7 << 20..=8 << 20).contains(&bytes), "{bytes}");

    let last = Class::all().last().unwrap();
    assert!(now[last.index()] < most(last));
    for _ in 0..3 {
        Class::all().for_each(|class| capacities.note_use(class));
        capacities.sweep(|class, new| now[class.index()] = new(now[class.index()]));
        churn(&mut now, last);
    }
    assert_eq!(now[last.index()], most(last));
}
