//! Gives out small numbers, and takes them back.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::table::Table;
use crate::sys::os;

/// One thread at a time may use it.
pub(crate) struct Numbers {
    /// No number from here on has been given.
    end: AtomicU32,
    /// A stack of those that came back.
    returned: Table<AtomicU32>,
    returned_count: AtomicU32,
    has_run_out: AtomicBool,
}

impl Numbers {
    pub(crate) const fn new() -> Self {
        Self {
            end: AtomicU32::new(0),
            returned: Table::new(),
            returned_count: AtomicU32::new(0),
            has_run_out: AtomicBool::new(false),
        }
    }

    /// `prepare` makes space for a number that is new.
    pub(crate) fn alloc(&self, prepare: impl FnOnce(u32) -> Option<()>) -> Option<u32> {
        if let Some(top) = self.returned_count.load(Relaxed).checked_sub(1) {
            self.returned_count.store(top, Relaxed);
            return Some(self.returned.get(top)?.load(Relaxed));
        }
        let number = self.end.load(Relaxed);
        self.returned.get_or_make(number)?;
        prepare(number)?;
        self.end.store(number + 1, Relaxed);
        Some(number)
    }

    pub(crate) fn free(&self, number: u32) {
        let top = self.returned_count.load(Relaxed);
        self.returned.get(top).inspect(|place| place.store(number, Relaxed));
        self.returned_count.store(top + 1, Relaxed);
    }

    /// Says to the user, once, what follows from a failed `alloc`.
    #[cold]
    pub(crate) fn complain(&self, consequence: &str) {
        if !self.has_run_out.swap(true, Relaxed) {
            let count = self.end.load(Relaxed);
            os::say(format_args!("spawnpool: no room for more than {count} {consequence}"));
        }
    }
}

#[test]
fn a_number_that_came_back_is_given_before_a_new_one() {
    static NUMBERS: Numbers = Numbers::new();
    let alloc = || NUMBERS.alloc(|number| (number < 3).then_some(()));
    assert_eq!([(); 4].map(|()| alloc()), [Some(0), Some(1), Some(2), None]);
    [0, 2].into_iter().for_each(|number| NUMBERS.free(number));
    assert_eq!([(); 3].map(|()| alloc()), [Some(2), Some(0), None]);
}
